//! Races that the checker's short cuts could hide, and order that they could lose.

use anywarp_vm::{CheckLevel, Instance, Launch, LaunchError, Memory, ReportKind};

use crate::support::{module, run, shape, upload};

fn is_race<T>(outcome: Result<T, LaunchError>) -> bool {
    match outcome {
        Ok(_) => false,
        Err(LaunchError::Fault(reports)) if reports[0].kind == ReportKind::Race => true,
        Err(error) => panic!("{error}"),
    }
}

/// These kernels do not use what they load, so only the strictest level sees their races.
fn races(body: &str, launch: Launch<'_>) -> bool {
    let check = CheckLevel::All;
    let launch = Launch { check, ..launch };
    is_race(run(&module("", body), launch, &[0; 4096], 4096))
}

#[test]
fn a_plain_read_races_with_atomics_before_or_after_it() {
    let add = "red.add.u32 [out], 1;";
    let read = "ld.u32 %r3, [out];";
    assert!(!races(&format!("ld.u32 %r3, [in]; {add}"), shape(1, 2)));
    assert!(races(&format!("{add} {read}"), shape(1, 2)));
    assert!(races(&format!("{read} {add}"), shape(1, 2)));
    assert!(races("red.cta.add.u32 [out], 1;", shape(2, 1)));
}

#[test]
fn a_pointer_is_followed_through_its_halves() {
    let body = "mad.wide.u32 %rd1, thread, 4, in; ld.u32 %r3, [%rd1+4];
                mov.b64 {%r4, %r5}, %rd1; mov.b64 %rd2, {%r4, %r5};
                setp.lt.u32 %p1, thread, 99; selp.b64 %rd3, %rd2, out, %p1; st.u32 [%rd3], 1;";
    assert!(races(body, shape(1, 2)));
}

/// A program may offset a pointer by its rank, which can land it in another allocation.
#[test]
fn a_pointer_may_start_outside_its_allocation() {
    let memory = Memory::default();
    let [own, other] = [(); 2].map(|()| upload(&memory, &[0; 64]).address());
    let distance = own.wrapping_sub(other);
    let body = format!(
        "add.u64 %rd1, out, {distance}; mad.wide.u32 %rd1, thread, 4, %rd1;
         st.u32 [%rd1], 1; ld.u32 %r3, [%rd1+4];"
    );
    let params = [other.to_le_bytes(); 2];
    let launch = Launch {
        params: params.as_flattened(),
        check: CheckLevel::All,
        ..shape(1, 2)
    };
    let instance = Instance::new(&module("", &body), &memory).unwrap();
    assert!(is_race(instance.launch(&launch)));
}

#[test]
fn the_rows_of_a_block_race_when_they_run_apart() {
    let body = "mov.u32 %r3, %ctaid.x; mov.u32 %r4, %tid.x; mad.lo.u32 %r3, %r3, 4, %r4;
                mad.wide.u32 out, %r3, 4, out; st.u32 [out], thread;";
    assert!(!races(body, Launch::new(0, [256, 1, 1], [4, 1, 1], &[])));
    assert!(races(body, Launch::new(0, [256, 1, 1], [4, 2, 1], &[])));
}

/// Each thread publishes a word and takes a ticket; one then reads the word of another.
#[test]
fn a_ticket_orders_a_thread_after_only_those_ahead_of_it() {
    let reads = |reader: u32, writer: u32, between: &str| {
        let body = format!(
            "mad.wide.u32 %rd1, thread, 4, out; st.u32 [%rd1], 1; membar.gl;
             atom.add.u32 %r3, [in], 1; {between} setp.ne.u32 %p1, %r3, {reader}; @%p1 exit;
             membar.gl; ld.u32 %r3, [out+{}];",
            4 * writer
        );
        races(&body, shape(1, 96))
    };
    for (reader, writer) in [
        (5, 4),
        (31, 0),
        (32, 31),
        (95, 40),
        (5, 6),
        (31, 32),
        (0, 95),
    ] {
        assert_eq!(
            reads(reader, writer, ""),
            writer > reader,
            "{reader} reads {writer}"
        );
    }
    // Through a barrier or a vote, a thread may fence for what the others have observed.
    let vote = "vote.sync.any.pred %p2, 1, -1;";
    assert!(!reads(5, 30, vote) && reads(5, 32, vote));
    let all =
        "mad.wide.u32 %rd1, thread, 4, out; st.u32 [%rd1], 1; membar.gl; atom.add.u32 %r3, [in], 1;
               setp.eq.u32 %p1, %r3, 4 * 96 - 1; bar.red.or.pred %p1, 0, %p1; @!%p1 exit;
               membar.gl; mad.wide.u32 %rd1, %r2, 16, out; ld.u32 %r3, [%rd1];";
    assert!(!races(all, shape(4, 96)));
}

/// Thread `t` stores `t` at a place of its own, in no regular order, and then runs `rest`.
#[test]
fn a_scatter_is_remembered_by_whatever_comes_to_its_elements() {
    let after_scatter = |rest: &str| {
        let body = format!(
            "mul.lo.u32 %r3, thread, 613; rem.u32 %r3, %r3, 4096; mad.wide.u32 %rd1, %r3, 4, out;
             st.u32 [%rd1], thread; setp.ne.u32 %p1, thread, 4095; {rest}"
        );
        let launch = Launch {
            check: CheckLevel::All,
            ..shape(16, 256)
        };
        is_race(run(&module("", &body), launch, &[0], 4 * 4096))
    };
    assert!(!after_scatter(""));
    assert!(!after_scatter("ld.u32 %r4, [%rd1]; st.u32 [%rd1], 7;"));
    // The first of these threads is listed in its page, and the others claim their elements.
    for thread in [0, 1000, 3000] {
        let place = format!("[out+{}]", 4 * (thread * 613 % 4096));
        assert!(after_scatter(&format!("@!%p1 ld.u32 %r4, {place};")));
        assert!(after_scatter(&format!("@!%p1 st.u32 {place}, -1;")));
        assert!(after_scatter(&format!("@!%p1 st.u8 {place}, -1;")));
        assert!(!after_scatter(&format!("@!%p1 st.u32 {place}, {thread};")));
    }
}

#[test]
fn two_lanes_of_a_scatter_race_unless_their_values_agree() {
    let scatter = |value: &str| {
        let body = format!(
            "setp.eq.u32 %p1, thread, 4000; selp.u32 %r4, 900, thread, %p1;
             mul.lo.u32 %r3, %r4, 613; rem.u32 %r3, %r3, 4096; mad.wide.u32 %rd1, %r3, 4, out;
             st.u32 [%rd1], {value};"
        );
        is_race(run(&module("", &body), shape(16, 256), &[0], 4 * 4096))
    };
    assert!(scatter("thread"));
    assert!(!scatter("%r4"));
}

/// The first warp fills a stage and the second reads it, for long enough that the lists of their
/// accesses are shortened many times. In one round, a thread may arrive before it has read.
#[test]
fn one_early_arrival_is_found_in_a_long_pipeline() {
    let pipeline = |early_round: i32, index: &str| {
        let body = format!(
            ".shared .align 8 .b8 stage[144]; .reg .b32 round, parity, at, value; .reg .pred early;
             setp.eq.u32 %p1, thread, 0; @%p1 mbarrier.init.shared.b64 [stage+128], 32;
             @%p1 mbarrier.init.shared.b64 [stage+136], 32; bar.sync 0;
             {index} mov.u32 %r4, stage; mad.lo.u32 at, at, 4, %r4; mov.u32 round, 0;
             LOOP: and.b32 parity, round, 1; setp.ge.u32 %p1, thread, 32; @%p1 bra FULL;
             st.shared.u32 [at], round; mbarrier.arrive.shared.b64 %rd1, [stage+128];
             EMPTY: mbarrier.test_wait.parity.shared.b64 %p2, [stage+136], parity;
             @!%p2 bra EMPTY; bra NEXT;
             FULL: mbarrier.test_wait.parity.shared.b64 %p2, [stage+128], parity; @!%p2 bra FULL;
             setp.eq.s32 early, round, {early_round}; setp.eq.and.u32 early, thread, 40, early;
             @early mbarrier.arrive.shared.b64 %rd1, [stage+136];
             ld.shared.u32 value, [at];
             @!early mbarrier.arrive.shared.b64 %rd1, [stage+136];
             NEXT: add.u32 round, round, 1; setp.lt.u32 %p1, round, 1500; @%p1 bra LOOP;"
        );
        races(&body, shape(1, 64))
    };
    let swizzled = "mul.lo.u32 at, thread, 13; and.b32 at, at, 31;";
    for index in ["and.b32 at, thread, 31;", swizzled] {
        assert!(!pipeline(-1, index));
        assert!(pipeline(0, index) && pipeline(1200, index));
    }
}

/// Each thread updates a word under one of five locks, so that the holders' clocks are linked and
/// folded many times. One thread may leave out its fences, or take the wrong lock.
#[test]
fn one_careless_holder_is_found_among_many() {
    let locked = |blocks: u32, scope: &str, guard: &str, lock: &str| {
        let body = format!(
            "setp.ne.u32 %p2, thread, 200; rem.u32 %r3, thread, 5; mad.wide.u32 %rd1, %r3, 8, out;
             mov.u64 %rd2, %rd1; {lock}
             SPIN: atom.global.cas.b32 %r4, [%rd2], 0, 1; setp.ne.u32 %p1, %r4, 0; @%p1 bra SPIN;
             {guard} membar.{scope};
             ld.global.u32 %r5, [%rd1+4]; add.u32 %r5, %r5, 1; st.global.u32 [%rd1+4], %r5;
             {guard} membar.{scope};
             atom.global.exch.b32 %r6, [%rd2], 0;"
        );
        let launch = shape(blocks, 512 / blocks);
        is_race(run(&module("", &body), launch, &[0], 64))
    };
    for (blocks, scope) in [(8, "gl"), (1, "gl"), (1, "cta")] {
        assert!(!locked(blocks, scope, "", ""));
        assert!(locked(blocks, scope, "@%p2", ""));
        assert!(locked(blocks, scope, "", "@!%p2 add.u64 %rd2, out, 56;"));
    }
    assert!(locked(8, "cta", "", ""));
}
