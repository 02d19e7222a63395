//! Threads that wait through memory, for one another or for the host.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anywarp_vm::{
    CheckLevel, Instance, Launch, LaunchError, Memory, Region, RegionKind, ReportKind,
};

use crate::support::{fault, module, run, shape, words};

/// Longer than it takes to call a deadlock.
const LONG: Duration = Duration::from_millis(2700);

/// Many more blocks than cores, each of which waits for all the others.
#[test]
fn blocks_that_wait_for_later_blocks_go_on() {
    let body = "red.add.u32 [out], 1;
        WAIT: ld.acquire.gpu.u32 %r3, [out]; setp.lt.u32 %p1, %r3, 200 * 40; @%p1 bra WAIT;";
    for (cooperative, seed) in [(false, None), (true, None), (false, Some(1))] {
        let launch = Launch {
            cooperative,
            seed,
            ..shape(200, 40)
        };
        assert_eq!(
            words(&run(&module("", body), launch, &[], 4).unwrap()),
            [8000]
        );
    }
}

/// With a fence in the loop, a compiler leaves the plain load there.
#[test]
fn a_plain_load_and_a_fence_wait_for_a_later_block() {
    let body = "setp.eq.u32 %p1, thread, 39; @%p1 st.u32 [out], 1;
                WAIT: membar.gl; ld.u32 %r3, [out]; setp.eq.u32 %p1, %r3, 0; @%p1 bra WAIT;";
    let launch = Launch {
        check: CheckLevel::Off,
        ..shape(40, 1)
    };
    assert_eq!(words(&run(&module("", body), launch, &[], 4).unwrap()), [1]);
}

#[test]
fn a_kernel_may_wait_for_the_host_beside_other_launches() {
    let memory = Memory::default();
    let region = memory
        .insert(Region::zeroed(4, RegionKind::Pinned).unwrap())
        .unwrap();
    // SAFETY: the region outlives the reference, and kernels use the word only atomically.
    let flag = unsafe { AtomicU32::from_ptr(region.as_ptr().cast()) };
    let body = "red.add.u32 [in], 1; WAIT: ld.volatile.u32 %r3, [in]; setp.ne.u32 %p1, %r3, 0; @%p1 bra WAIT;";
    let instance = Instance::new(&module("", body), &memory).unwrap();
    let params = [region.address().to_le_bytes(); 2];
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                instance
                    .launch(&Launch {
                        params: params.as_flattened(),
                        ..shape(3, 1)
                    })
                    .unwrap()
            });
        }
        while flag
            .compare_exchange(12, 0, Ordering::SeqCst, Ordering::SeqCst)
            .is_err()
        {
            thread::yield_now();
        }
    });
}

/// Asserts that a kernel is still running after a while, when it is cancelled.
fn runs_for(time: Duration, body: &str, launch: Launch<'_>) {
    let cancel = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(time);
            cancel.store(true, Ordering::Relaxed);
        });
        let launch = Launch {
            cancel: Some(&cancel),
            ..launch
        };
        let outcome = run(&module("", body), launch, &[0; 4], 4);
        assert!(
            matches!(outcome, Err(LaunchError::Cancelled)),
            "{outcome:?}"
        );
    });
}

#[test]
fn an_endless_kernel_can_be_cancelled() {
    runs_for(
        Duration::from_millis(20),
        "AGAIN: bra AGAIN;",
        shape(100, 64),
    );
}

/// Only the second thread's count moves, and it is in local memory, as in a debug build.
#[test]
fn a_search_that_watches_a_flag_is_no_deadlock() {
    let body = ".local .b64 count; cvt.u64.u32 %rd2, thread;
                SEARCH: ld.local.u64 %rd1, [count]; add.u64 %rd1, %rd1, %rd2; st.local.u64 [count], %rd1;
                setp.eq.u64 %p1, %rd1, -1; @%p1 exit;
                ld.volatile.u32 %r3, [in]; setp.eq.u32 %p1, %r3, 0; @%p1 bra SEARCH;";
    runs_for(LONG, body, shape(1, 2));
}

#[test]
fn a_count_that_can_end_a_loop_keeps_it_alive() {
    let body = "mov.u64 %rd1, 0; cvt.u64.u32 %rd2, thread;
                SEARCH: add.u64 %rd1, %rd1, %rd2; setp.eq.u64 %p1, %rd1, -1; @%p1 exit;
                ld.volatile.u32 %r3, [in]; setp.eq.u32 %p1, %r3, 0; @%p1 bra SEARCH;";
    runs_for(LONG, body, shape(1, 2));
}

/// The count of spins changes for ever, but cannot end the loop. The back-off goes round.
const SPIN: &str = "mov.u32 %r4, 0; mov.u32 %r5, 0;
                    SPIN: add.u32 %r4, %r4, 1; add.u32 %r5, %r5, 1; rem.u32 %r5, %r5, 5;
                    setp.eq.u32 %p2, %r5, 0; @%p2 nanosleep.u32 100;
                    ld.volatile.u32 %r3, [in]; setp.eq.u32 %p1, %r3, 0; @%p1 bra SPIN;
                    st.global.u32 [out], %r4;";

#[test]
fn spinning_is_a_deadlock_once_nothing_can_release_it() {
    let start = Instant::now();
    let may_be_released = || start.elapsed() < LONG;
    let launch = Launch {
        may_be_released: Some(&may_be_released),
        ..shape(3, 64)
    };
    let report = fault(run(&module("", SPIN), launch, &[0; 4], 4));
    assert!(start.elapsed() > LONG);
    assert_eq!(
        (report.kind, report.thread),
        (ReportKind::Deadlock, Some([0; 3]))
    );
    assert!(
        report.to_string().contains("for a change at offset 0"),
        "{report}"
    );
}
