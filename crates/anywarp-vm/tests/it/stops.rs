//! Faults that stop a kernel at every check level.

use anywarp_vm::ReportKind::{self, *};
use anywarp_vm::{CheckLevel, Instance, Launch, Memory, Region, RegionKind, Report};

use crate::support::{self, fault, module, shape, upload};

/// The fault of one block of 64 threads, with 256 bytes of input and of output.
fn stop(globals: &str, body: &str) -> Report {
    let launch = Launch {
        check: CheckLevel::Off,
        dynamic_shared_bytes: 8,
        ..shape(1, 64)
    };
    fault(support::run(&module(globals, body), launch, &[0; 256], 256))
}

#[track_caller]
fn expect(report: &Report, kind: ReportKind, thread: u32, words: &str) {
    assert_eq!(
        (report.kind, report.thread),
        (kind, Some([thread, 0, 0])),
        "{report}"
    );
    assert!(report.to_string().contains(words), "{report}");
}

#[test]
fn bounds_are_exact_however_the_address_varies() {
    let by_thread = "mad.wide.u32 %rd1, thread, 4, in;";
    expect(
        &stop("", &format!("{by_thread} ld.u32 %r3, [%rd1+4];")),
        OutOfBounds,
        63,
        "offset 256",
    );
    expect(
        &stop("", &format!("{by_thread} st.u8 [%rd1-1], 0;")),
        OutOfBounds,
        0,
        "offset -1",
    );
    expect(
        &stop("", "ld.u8 %r3, [in+256];"),
        OutOfBounds,
        0,
        "1-byte read",
    );
    let scattered =
        "xor.b32 %r3, thread, 9; mad.wide.u32 %rd1, %r3, 4, out; red.add.u32 [%rd1+4], 1;";
    expect(&stop("", scattered), OutOfBounds, 63 ^ 9, "atomic");
    let sparse = "and.b32 %r3, thread, 9; setp.eq.u32 %p1, %r3, 9; xor.b32 %r3, thread, 1; mad.wide.u32 %rd1, %r3, 4, out;";
    expect(
        &stop("", &format!("{sparse} @%p1 st.u32 [%rd1+8], 0;")),
        OutOfBounds,
        63,
        "offset 256",
    );
    expect(
        &stop(
            "",
            &format!("{sparse} @%p1 ld.u32 %r3, [%rd1+8]; st.u32 [out], %r3;"),
        ),
        OutOfBounds,
        63,
        "4-byte read",
    );
    let far =
        "xor.b32 %r3, thread, 0; setp.eq.u32 %p1, %r3, 40; selp.b64 %rd1, 0x100000000, 0, %p1;
        add.u64 %rd1, %rd1, in; ld.u32 %r3, [%rd1];";
    expect(&stop("", far), OutOfBounds, 40, "no allocation");
}

#[test]
fn a_kernel_cannot_reach_the_host() {
    let mut secret = 5u32;
    let report = stop("", &format!("st.u32 [{}], 6;", &raw mut secret as usize));
    assert_eq!((report.kind, secret), (OutOfBounds, 5));
    expect(&stop("", "ld.u32 %r3, [0];"), OutOfBounds, 0, "address 0x0");
}

#[test]
fn every_space_has_bounds() {
    let globals =
        ".shared .b32 first[63], second[64]; .extern .shared .b8 dynamic[]; .const .b32 table[2];";
    let shared = "st.shared.u32 [second], 0; mov.u32 %r3, first; mad.lo.u32 %r3, thread, 4, %r3; st.shared.u32 [%r3], 0;";
    expect(&stop(globals, shared), OutOfBounds, 63, "`first`");
    expect(
        &stop(globals, "st.shared.u8 [dynamic+8], 0;"),
        OutOfBounds,
        0,
        "(8 bytes)",
    );
    expect(
        &stop(globals, "ld.const.u32 %r3, [table+8];"),
        OutOfBounds,
        0,
        "`table`",
    );
    expect(
        &stop(globals, "cvta.const.u64 %rd1, table; st.u32 [%rd1], 0;"),
        OutOfBounds,
        0,
        "read-only",
    );
    expect(
        &stop(
            globals,
            "cvta.shared.u64 %rd1, first; ld.global.u32 %r3, [%rd1];",
        ),
        OutOfBounds,
        0,
        "not global",
    );
    expect(
        &stop("", "ld.param.u32 %r3, [output+8];"),
        OutOfBounds,
        0,
        "parameters",
    );
    let local = ".local .b8 digits[10]; mov.u32 %r3, digits; add.u32 %r3, %r3, thread; st.local.u8 [%r3], 0;";
    expect(&stop("", local), OutOfBounds, 10, "`digits`");
}

#[test]
fn a_vector_is_aligned_as_a_whole() {
    expect(
        &stop("", "ld.v2.u32 {%r3, %r4}, [in+4];"),
        Misaligned,
        0,
        "aligned to 8",
    );
    expect(
        &stop("", "mad.wide.u32 %rd1, thread, 2, out; st.u32 [%rd1], 0;"),
        Misaligned,
        1,
        "offset 2",
    );
}

#[test]
fn freed_memory_is_remembered() {
    let memory = Memory::default();
    let region = upload(&memory, &[0; 64]);
    let params = [region.address().to_le_bytes(); 2];
    let instance = Instance::new(&module("", "ld.u32 %r3, [in+60];"), &memory).unwrap();
    let launch = Launch {
        params: params.as_flattened(),
        ..shape(1, 1)
    };
    instance.launch(&launch).unwrap();
    memory.remove(region.address()).unwrap();
    expect(
        &fault(instance.launch(&launch)),
        UseAfterFree,
        0,
        "offset 60",
    );
    memory.insert(region.clone()).unwrap();
    assert!(memory.insert(region).is_err());
    instance.launch(&launch).unwrap();
}

#[test]
fn offsets_may_pass_four_gibibytes() {
    let memory = Memory::default();
    // Only the pages that are touched exist.
    let region = Region::zeroed(5 << 30, RegionKind::Device).unwrap();
    let region = memory.insert(region).unwrap();
    let body =
        "xor.b32 %r3, thread, 1; mad.wide.u32 %rd1, %r3, 0x5000000, out; st.u32 [%rd1], thread;";
    let params = [region.address().to_le_bytes(); 2];
    let launch = Launch {
        params: params.as_flattened(),
        check: CheckLevel::Off,
        ..shape(1, 64)
    };
    Instance::new(&module("", body), &memory)
        .unwrap()
        .launch(&launch)
        .unwrap();
    for thread in 0..64 {
        // SAFETY: the offset is inside the region, and the launch is over.
        let found = unsafe {
            region
                .as_ptr()
                .add((thread ^ 1) * 0x500_0000)
                .cast::<u32>()
                .read()
        };
        assert_eq!(found as usize, thread);
    }
}

#[test]
fn a_fault_in_a_gang_names_its_own_block() {
    let body = "setp.eq.u32 %p1, thread, 32 * 701 + 5; @%p1 trap;";
    let report = fault(support::run(&module("", body), shape(1000, 32), &[], 0));
    assert_eq!(
        (report.kind, report.block, report.thread),
        (Trap, Some([701, 0, 0]), Some([5, 0, 0]))
    );
}

#[test]
fn a_fault_in_a_gang_of_rows_names_its_own_thread() {
    let body = "mov.u32 %r3, %ctaid.y; mad.lo.u32 %r3, %r3, 100000, thread;
                setp.eq.u32 %p1, %r3, 200000 + 256 * 43 + 16 * 9 + 5; @%p1 trap;";
    let launch = Launch::new(0, [50, 4, 1], [16, 16, 1], &[]);
    let report = fault(support::run(&module("", body), launch, &[], 0));
    assert_eq!(
        (report.block, report.thread),
        (Some([43, 2, 0]), Some([5, 9, 0]))
    );
}

#[test]
fn bad_control_transfers_stop() {
    let endless = ".func again() { .local .b8 room[100]; call again; }";
    expect(&stop(endless, "call again;"), StackOverflow, 0, "`again`");
    expect(
        &stop("", "alloca.u64 %rd1, 100000;"),
        StackOverflow,
        63,
        "alloca",
    );
    expect(
        &stop("", "shape: .callprototype _ (); call in, shape;"),
        IllegalInstruction,
        0,
        "not a function",
    );
    expect(
        &stop(
            "",
            "list: .branchtargets END, END; brx.idx thread, list; END:",
        ),
        IllegalInstruction,
        2,
        "2 targets",
    );
    expect(
        &stop("", "bar.sync 16;"),
        IllegalInstruction,
        0,
        "barrier 16",
    );
}

#[test]
fn barriers_that_cannot_open_are_a_deadlock() {
    let report = stop("", "shr.u32 %r3, thread, 5; barrier.sync %r3, 64;");
    expect(&report, Deadlock, 0, "barrier 1, which 32 of 64");
    let absent = "setp.lt.u32 %p1, thread, 8; @%p1 bar.warp.sync 0xffff; barrier.sync 0;";
    expect(&stop("", absent), Barrier, 0, "0x0000ffff");
}
