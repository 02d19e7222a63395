//! Spin loops that space out their polls, or that poll nothing: which are deadlocks, and which end.

use anywarp_vm::{Launch, LaunchError, ReportKind};

use crate::support::{fault, module, run, shape, words};

/// Runs a kernel whose input is zero, and which no host thread will ever release.
fn run_alone(body: &str, threads: u32) -> Result<Vec<u8>, LaunchError> {
    let launch = Launch {
        host_may_write: Some(&|| false),
        ..shape(1, threads)
    };
    run(&module("", body), launch, &[0; 4], 4)
}

fn assert_deadlocks(body: &str) {
    assert_eq!(fault(run_alone(body, 33)).kind, ReportKind::Deadlock);
}

/// As libcu++ does: a few plain spins, then sleeps that grow with the time spent waiting.
#[test]
fn a_back_off_by_the_clock_is_a_deadlock() {
    assert_deadlocks(
        "mov.u32 %r4, 0; mov.u64 %rd1, %globaltimer;
         SPIN: ld.volatile.u32 %r3, [in]; setp.ne.u32 %p1, %r3, 0; @%p1 exit;
         add.u32 %r4, %r4, 1; setp.lt.u32 %p2, %r4, 16; @%p2 bra SPIN;
         mov.u64 %rd2, %globaltimer; sub.u64 %rd2, %rd2, %rd1;
         setp.lt.u64 %p3, %rd2, 40000; @%p3 bra SPIN;
         nanosleep.u32 1000; bra SPIN;",
    );
}

#[test]
fn a_back_off_by_a_delay_loop_is_a_deadlock() {
    assert_deadlocks(
        "SPIN: mov.u64 %rd1, %clock64;
         DELAY: mov.u64 %rd2, %clock64; sub.u64 %rd2, %rd2, %rd1;
         setp.lt.u64 %p3, %rd2, 2000; @%p3 bra DELAY;
         atom.cas.b32 %r3, [in], 1, 2; setp.ne.u32 %p1, %r3, 1; @%p1 bra SPIN;",
    );
}

/// This is what a compiler makes of a spin on a flag that is not volatile.
#[test]
fn a_loop_whose_load_was_hoisted_is_a_deadlock() {
    assert_deadlocks("ld.u32 %r3, [in]; setp.eq.u32 %p1, %r3, 0; SPIN: @%p1 bra SPIN;");
}

/// One thread polls for its block, and tells the others what it saw.
#[test]
fn a_spin_round_a_barrier_is_a_deadlock_under_a_seed() {
    let body = ".shared .b32 seen; setp.eq.u32 %p1, thread, 0;
        SPIN: @%p1 ld.volatile.u32 %r3, [in]; @%p1 st.shared.u32 [seen], %r3; bar.sync 0;
        ld.shared.u32 %r4, [seen]; bar.sync 0; setp.eq.u32 %p2, %r4, 0; @%p2 bra SPIN;";
    let launch = Launch {
        seed: Some(1),
        ..shape(1, 512)
    };
    let report = fault(run(&module("", body), launch, &[0; 4], 4));
    assert_eq!(report.kind, ReportKind::Deadlock);
}

/// The verdict passes through shared memory, where it stays the same until the time is up.
#[test]
fn a_spin_with_a_timeout_is_no_deadlock() {
    let body = ".shared .b32 is_early; mov.u64 %rd1, %globaltimer;
        SPIN: ld.volatile.u32 %r3, [in]; setp.ne.u32 %p1, %r3, 0; @%p1 exit; nanosleep.u32 100;
        mov.u64 %rd2, %globaltimer; sub.u64 %rd2, %rd2, %rd1;
        set.lt.u32.u64 %r4, %rd2, 2700000000; st.shared.u32 [is_early], %r4;
        ld.shared.u32 %r5, [is_early]; setp.ne.u32 %p3, %r5, 0; @%p3 bra SPIN;
        st.u32 [out], 1;";
    assert_eq!(words(&run_alone(body, 1).unwrap()), [1]);
}

/// One warp polls all the while. The other has polled once, and its registers seem to stand still.
#[test]
fn waiting_for_a_thread_in_a_long_delay_is_no_deadlock() {
    let body = "setp.lt.u32 %p1, thread, 32; @%p1 bra SPIN;
        ld.volatile.u32 %r3, [out]; mov.u64 %rd1, %globaltimer;
        DELAY: nanosleep.u32 100; mov.u64 %rd2, %globaltimer; sub.u64 %rd2, %rd2, %rd1;
        setp.lt.u64 %p3, %rd2, 2700000000; @%p3 bra DELAY;
        st.volatile.u32 [out], 1; exit;
        SPIN: ld.volatile.u32 %r3, [out]; setp.eq.u32 %p1, %r3, 0; @%p1 bra SPIN;";
    assert_eq!(words(&run_alone(body, 33).unwrap()), [1]);
}
