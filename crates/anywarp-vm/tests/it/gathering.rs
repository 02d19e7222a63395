//! Loads whose lanes point close together, and stores to local memory from some of a block's lanes.

use anywarp_vm::{CheckLevel, Launch};

use crate::support::{self, scramble};

const THREADS: u32 = 200;

/// An element's index as PTX leaves it in `%r3`, and as the host computes it.
type Index = (&'static str, fn(u32) -> u32);

const INDICES: [Index; 6] = [
    ("div.u32 %r3, thread, 3;", |thread| thread / 3),
    ("xor.b32 %r3, thread, 13;", |thread| thread ^ 13),
    ("min.u32 %r3, thread, 77;", |thread| thread.min(77)),
    // The ends of each warp are close, and its middle is one element too far for a run of words.
    (
        "and.b32 %r3, thread, 31; setp.eq.u32 %p0, %r3, 9; selp.u32 %r3, 32, 0, %p0;",
        |thread| if thread % 32 == 9 { 32 } else { 0 },
    ),
    (
        "mul.lo.u32 %r3, thread, 5; shr.u32 %r3, %r3, 1;",
        |thread| thread * 5 / 2,
    ),
    ("mul.lo.u32 %r3, thread, thread;", |thread| thread * thread),
];

/// The input ends with the last element that is read, so that some runs would pass its end.
#[test]
fn each_lane_gets_its_own_element() {
    for (index_code, index) in INDICES {
        for size in [1, 2, 4] {
            let elements = (0..THREADS).map(index).max().unwrap() as usize + 1;
            let input: Vec<_> = (0..elements * size)
                .map(|at| scramble(at as u64) as u8)
                .collect();
            let element = |thread| {
                let bytes = &input[index(thread) as usize * size..][..size];
                let join = |word: u32, &byte| word << 8 | u32::from(byte);
                bytes.iter().rfold(0, join)
            };
            let expected: Vec<_> = (0..THREADS).map(element).collect();

            let bits = 8 * size;
            let body = format!(
                "{index_code}
                mad.wide.u32 %rd1, %r3, {size}, in; ld.global.u{bits} %r4, [%rd1];
                mad.wide.u32 %rd2, thread, 4, out; st.global.u32 [%rd2], %r4;"
            );
            assert_eq!(run(&body, &input), expected, "{index_code} {size} bytes");
        }
    }
}

#[test]
fn a_local_store_leaves_the_other_lanes_alone() {
    for bits in [8, 32, 64] {
        let body = format!(
            ".local .align 8 .b8 own[8];
            mov.u64 %rd3, 1; mov.u64 %rd4, 2;
            st.local.u{bits} [own], %rd3;
            rem.u32 %r3, thread, 7; setp.ne.u32 %p0, %r3, 3;
            @%p0 st.local.u{bits} [own], %rd4;
            ld.local.u{bits} %rd5, [own];
            mad.wide.u32 %rd2, thread, 4, out; st.global.u32 [%rd2], %rd5;"
        );
        let stored = |thread| if thread % 7 == 3 { 1 } else { 2 };
        let expected: Vec<u32> = (0..THREADS).map(stored).collect();
        assert_eq!(run(&body, &[0]), expected, "{bits} bits");
    }
}

/// Each thread's word of output, which must not depend on the checks.
fn run(body: &str, input: &[u8]) -> Vec<u32> {
    let module = support::module("", body);
    let [unchecked, checked] = [CheckLevel::Off, CheckLevel::All].map(|check| {
        let launch = Launch {
            check,
            ..support::shape(1, THREADS)
        };
        support::words(&support::run(&module, launch, input, 4 * THREADS as usize).unwrap())
    });
    assert_eq!(unchecked, checked);
    checked
}
