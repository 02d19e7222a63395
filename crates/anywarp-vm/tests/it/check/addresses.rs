//! Atomics at addresses that the ISA does not allow, and at which they work on a GPU.

use anywarp_vm::{CheckLevel, Launch, LaunchError, ReportKind};

use crate::support::{fault, module, run, shape, words};

/// Each thread adds 1 to the half at `thread % halves`, as compilers do where there is no such atomic.
fn add_to_halves(halves: u32, load: &str) -> String {
    format!(
        "rem.u32 %r3, thread, {halves}; mad.wide.u32 %rd1, %r3, 2, out; and.b64 %rd1, %rd1, -4;
         and.b32 %r3, %r3, 1; shl.b32 %r3, %r3, 4; shl.b32 %r3, 1, %r3;
         {load}.u32 %r4, [%rd1];
         again: add.u32 %r5, %r4, %r3; atom.cas.b32 %r6, [%rd1], %r4, %r5;
         setp.ne.u32 %p1, %r6, %r4; mov.b32 %r4, %r6; @%p1 bra again;"
    )
}

fn run_on(body: &str, bytes: usize, check: CheckLevel) -> Result<Vec<u8>, LaunchError> {
    let launch = Launch {
        check,
        ..shape(2, 48)
    };
    run(&module("", body), launch, &[0], bytes)
}

#[test]
fn an_atomic_on_the_last_half_may_use_its_whole_word() {
    for load in ["ld", "ld.relaxed.gpu"] {
        let body = add_to_halves(3, load);
        for check in [CheckLevel::Off, CheckLevel::On] {
            assert_eq!(run_on(&body, 6, check).unwrap(), [32, 0, 32, 0, 32, 0]);
        }
        let strict = fault(run_on(&body, 6, CheckLevel::All));
        assert_eq!(strict.kind, ReportKind::OutOfBounds);
    }
    let flags = "red.or.b32 [out+4], 0x30; red.and.b32 [out+4], 0xffffff1f;";
    assert_eq!(run_on(flags, 5, CheckLevel::On).unwrap()[..4], [0; 4]);
}

#[test]
fn nothing_else_may_use_the_bytes_past_the_end() {
    for body in [
        &add_to_halves(4, "ld"),
        "ld.u32 %r3, [out+4]; st.u32 [out], %r3;",
        "red.add.u32 [out+4], 1;",
        "red.or.b32 [out+4], 0x10000;",
        "red.and.b32 [out+4], 0xffff;",
        "atom.cas.b32 %r3, [out+8], 0, 0;",
    ] {
        let report = fault(run_on(body, 6, CheckLevel::On));
        assert_eq!(report.kind, ReportKind::OutOfBounds, "{body}");
    }
}

#[test]
fn a_generic_atomic_works_on_local_memory_within_its_bounds() {
    let body = |offset: u32| {
        format!(
            ".local .align 8 .b8 state[16]; mov.u64 %rd1, state; cvta.local.u64 %rd1, %rd1;
             cvt.u64.u32 %rd2, thread; st.u64 [%rd1+8], 0xffffffff;
             atom.acq_rel.cta.add.u64 %rd3, [%rd1+{offset}], %rd2;
             atom.cas.b32 %r3, [%rd1+12], 1, 7; ld.v2.u32 {{%r4, %r5}}, [%rd1+8];
             cvt.u32.u64 %r6, %rd3; mad.wide.u32 out, thread, 16, out;
             st.v4.u32 [out], {{%r3, %r4, %r5, %r6}};"
        )
    };
    let output = words(&run_on(&body(8), 96 * 16, CheckLevel::All).unwrap());
    assert_eq!(output[..4], [0, u32::MAX, 0, u32::MAX]);
    assert_eq!(output[4 * 95..], [1, 94, 7, u32::MAX]);
    let report = fault(run_on(&body(16), 96 * 16, CheckLevel::On));
    assert_eq!(report.kind, ReportKind::OutOfBounds);
}
