//! Clusters: their barrier, their distributed shared memory, and what the checks find in them.

use anywarp_vm::{CheckLevel, Launch, LaunchError, ReportKind};

use crate::support::{self, fault, words};

const GLOBALS: &str = ".shared .align 128 .b32 box[64]; .shared .align 8 .b64 landed;";
/// Puts the block's rank in `%r3`, the address of the thread's word in `%r4`, and that of the same
/// word in the next block in `%r5`. `%p0` holds in each block's first thread.
const START: &str = "mov.u32 %r3, %cluster_ctarank; mov.u32 %r6, %tid.x; setp.eq.u32 %p0, %r6, 0;
    mov.u32 %r4, box; mad.lo.u32 %r4, %r6, 4, %r4;
    add.u32 %r7, %r3, 1; rem.u32 %r7, %r7, 3; mapa.shared::cluster.u32 %r5, %r4, %r7;";
const SYNC: &str = "barrier.cluster.arrive; barrier.cluster.wait;";
const WRITE_OWN: &str = "st.shared.u32 [%r4], %ctaid.x;";
const READ_NEXT: &str = "ld.shared::cluster.u32 %r8, [%r5];";
/// Stores one more than `%r8`, as the thread's result.
const OUTPUT: &str =
    "add.u32 %r8, %r8, 1; mad.wide.u32 %rd1, thread, 4, out; st.global.u32 [%rd1], %r8;";
const WAIT: &str = "{ AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p1, [landed], 0;
    @!%p1 bra AGAIN; }";

/// Runs two clusters of three blocks with all checks. Returns each block's first result.
fn run_seeded(body: &str, seed: Option<u64>) -> Result<Vec<u32>, LaunchError> {
    let launch = Launch {
        cluster: Some([3, 1, 1]),
        check: CheckLevel::All,
        seed,
        ..support::shape(6, 64)
    };
    let module = support::module(GLOBALS, &format!("{START} {body}"));
    let input = [41u32.to_le_bytes(); 64];
    let output = support::run(&module, launch, input.as_flattened(), 6 * 256)?;
    Ok(words(&output).into_iter().step_by(64).collect())
}

#[track_caller]
fn assert_gives(body: &str, expected: [u32; 6]) {
    for seed in [None, Some(1), Some(2)] {
        assert_eq!(run_seeded(body, seed).unwrap(), expected);
    }
}

#[track_caller]
fn assert_finds(body: &str, kind: ReportKind, cause: &str) {
    let report = fault(run_seeded(body, None));
    assert!(
        report.kind == kind && report.to_string().contains(cause),
        "{report}"
    );
}

#[test]
fn only_the_clusters_barrier_orders_its_blocks() {
    let exchange = |between: &str| format!("{WRITE_OWN} {between} {READ_NEXT} {OUTPUT} {SYNC}");
    let relaxed = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;";
    assert_gives(&exchange(SYNC), [2, 3, 1, 5, 6, 4]);
    assert_gives(
        &exchange(&format!("fence.acq_rel.cluster; {relaxed}")),
        [2, 3, 1, 5, 6, 4],
    );
    assert_finds(
        &exchange("bar.sync 0;"),
        ReportKind::Race,
        "the cluster's barrier",
    );
    assert_finds(&exchange(relaxed), ReportKind::Race, "in the block of rank");
}

#[test]
fn a_block_must_not_overwrite_what_another_still_reads() {
    let body = |between: &str| {
        format!("{WRITE_OWN} {SYNC} {READ_NEXT} {between} st.shared.u32 [%r4], 77; {OUTPUT} {SYNC}")
    };
    assert_gives(&body(SYNC), [2, 3, 1, 5, 6, 4]);
    assert_finds(&body("bar.sync 0;"), ReportKind::Race, "shared `box`");
}

#[test]
fn what_follows_an_arrival_is_not_ordered_by_it() {
    let body = format!(
        "barrier.cluster.arrive; {WRITE_OWN} barrier.cluster.wait; {READ_NEXT} {OUTPUT} {SYNC}"
    );
    assert_finds(&body, ReportKind::Race, "shared `box`");
}

#[test]
fn an_address_means_the_same_in_every_block() {
    // Each block tells the next where its own word is, and so reads that of the one before.
    let body = format!(
        "{SYNC} @%p0 st.shared.u32 [%r4+4], %ctaid.x; @%p0 st.shared::cluster.u32 [%r5], %r4; {SYNC}
        ld.shared.u32 %r9, [box]; ld.shared::cluster.u32 %r8, [%r9+4]; {OUTPUT} {SYNC}"
    );
    assert_gives(&body, [3, 1, 2, 6, 4, 5]);
}

#[test]
fn remote_memory_has_bounds_and_starts_uninitialised() {
    let past = format!("{SYNC} st.shared::cluster.u32 [%r5+4], 0; {SYNC}");
    assert_finds(&past, ReportKind::OutOfBounds, "offset 256 of shared `box`");
    let stranger = "mapa.shared::cluster.u32 %r5, %r4, 3; st.shared::cluster.u32 [%r5], 0;";
    assert_finds(
        stranger,
        ReportKind::OutOfBounds,
        "rank 3, in a cluster of 3",
    );
    let near = format!("{SYNC} st.shared.u32 [%r5], 0; {SYNC}");
    assert_finds(&near, ReportKind::OutOfBounds, "needs `.shared::cluster`");
    let unwritten = format!("{SYNC} {READ_NEXT} {OUTPUT} {SYNC}");
    assert_finds(&unwritten, ReportKind::Uninitialised, "shared `box`");
}

#[test]
fn a_multicast_is_seen_after_each_blocks_own_barrier() {
    let body = |wait: &str| {
        format!(
            "@%p0 mbarrier.init.shared.b64 [landed], 1;
            @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [landed], 256; fence.proxy.async; {SYNC}
            setp.eq.and.u32 %p2, %r3, 1, %p0;
            @%p2 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
                [box], [in], 256, [landed], 7;
            {wait} ld.shared.u32 %r8, [%r4]; {OUTPUT} {WAIT} {SYNC}"
        )
    };
    assert_gives(&body(WAIT), [42; 6]);
    assert_finds(&body("bar.sync 0;"), ReportKind::Race, "bulk copy's write");
}

#[test]
fn a_clusters_scope_covers_its_own_blocks_and_no_others() {
    let count = |scope: &str, word: &str| {
        format!(
            "mov.u32 %r8, {word}; mad.wide.u32 %rd1, %r8, 256, out; red.{scope}.global.add.u32 [%rd1], 1;"
        )
    };
    assert_gives(&count("cluster", "%clusterid.x"), [192, 192, 0, 0, 0, 0]);
    assert_finds(
        &count("cluster", "0"),
        ReportKind::Race,
        "not atomic to other clusters",
    );
    assert_finds(
        &count("cta", "%clusterid.x"),
        ReportKind::Race,
        "the cluster's scope",
    );
}

#[test]
fn the_barrier_orders_global_memory_within_a_cluster_only() {
    let read_block = |flip: u32| {
        format!(
            "mad.wide.u32 %rd1, thread, 4, out; setp.eq.u32 %p1, %r3, 0; @%p1 st.global.u32 [%rd1], 5; {SYNC}
            mov.u32 %r9, %clusterid.x; xor.b32 %r9, %r9, {flip}; mad.wide.u32 %rd2, %r9, 768, out;
            ld.global.u32 %r8, [%rd2]; @!%p1 st.global.u32 [%rd1], %r8;"
        )
    };
    assert_gives(&read_block(0), [5; 6]);
    assert_finds(&read_block(1), ReportKind::Race, "blocks run in any order");
}

#[test]
fn a_fence_for_a_cluster_orders_nothing_for_another() {
    let hand_over = |writer: u32, scope: &str| {
        format!(
            "@!%p0 exit; mov.u32 %r9, %ctaid.x; setp.eq.u32 %p1, %r9, {writer}; setp.eq.u32 %p2, %r9, 1;
            @%p1 st.global.u32 [out], 8; fence.{scope}; @%p1 st.relaxed.gpu.u32 [out+4], 1; @!%p2 exit;
            AGAIN: ld.relaxed.gpu.u32 %r8, [out+4]; setp.eq.u32 %p1, %r8, 0; @%p1 bra AGAIN;
            fence.{scope}; ld.global.u32 %r8, [out]; {OUTPUT}"
        )
    };
    assert_gives(&hand_over(2, "cluster"), [8, 9, 0, 0, 0, 0]);
    assert_gives(&hand_over(3, "gpu"), [8, 9, 0, 0, 0, 0]);
    assert_finds(
        &hand_over(3, "cluster"),
        ReportKind::Race,
        "device-wide release",
    );
}

#[test]
fn a_thread_that_exits_arrives_but_one_that_waits_elsewhere_does_not() {
    let first_block_does = |what: &str| {
        format!("setp.eq.u32 %p1, %r3, 0; @%p1 {what}; mov.u32 %r8, 0; {SYNC} {OUTPUT}")
    };
    assert_gives(&first_block_does("exit"), [0, 1, 1, 0, 1, 1]);
    let stuck = first_block_does("barrier.cluster.wait");
    assert_finds(
        &stuck,
        ReportKind::Deadlock,
        "64 threads of this block have not arrived",
    );
}

#[test]
fn clusters_must_divide_the_grid() {
    let module = support::module("", "");
    for cluster in [[4, 1, 1], [0, 1, 1], [18, 1, 1], [1, 2, 1]] {
        let launch = Launch {
            cluster: Some(cluster),
            ..support::shape(18, 1)
        };
        let result = support::run(&module, launch, &[], 0);
        assert!(
            matches!(result, Err(LaunchError::Invalid(_))),
            "{cluster:?}"
        );
    }
}
