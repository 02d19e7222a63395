//! Loads that leave their values in memory, and stores under a mask. Both happen only unchecked.

use anywarp_vm::{CheckLevel, Launch, LaunchError};

use crate::support::{self, scramble};

/// Blocks, and the width and height of each: whole warps, a ragged one, rows, and gangs.
const SHAPES: [[u32; 3]; 5] = [
    [1, 256, 1],
    [3, 70, 1],
    [2, 16, 6],
    [3, 1, 64],
    [700, 48, 1],
];

/// Runs `body` with `%rd1` and `%rd2` at the thread's own element of the input and the output.
/// In it, `BITS` stands for the width of an element and `V` for registers of that width.
fn run(
    body: &str,
    bytes: usize,
    [blocks, width, height]: [u32; 3],
    input: &[u64],
) -> Result<Vec<u64>, LaunchError> {
    let body = format!(
        ".reg .bBITS V<4>;
        mad.wide.u32 %rd1, thread, {bytes}, in; mad.wide.u32 %rd2, thread, {bytes}, out;
        {body}"
    );
    let body = body.replace("BITS", &(8 * bytes).to_string());
    let module = support::module("", &body.replace('V', "%v"));
    let launch = Launch {
        check: CheckLevel::Off,
        ..Launch::new(0, [blocks, 1, 1], [width, height, 1], &[])
    };
    let narrow = |value: &u64| value.to_le_bytes().into_iter().take(bytes);
    let input: Vec<_> = input.iter().flat_map(narrow).collect();
    let output_bytes = (blocks * width * height) as usize * bytes;
    let output = support::run(&module, launch, &input, output_bytes)?;
    let widen = |value: &[u8]| {
        value
            .iter()
            .rfold(0, |all, &byte| all << 8 | u64::from(byte))
    };
    Ok(output.chunks(bytes).map(widen).collect())
}

/// Checks each thread's output, for every shape and width. The input has one element to spare.
fn check(body: &str, expected: impl Fn(usize, &[u64]) -> u64) {
    for shape in SHAPES {
        let threads = shape.iter().product::<u32>() as usize;
        let input: Vec<_> = (0..=threads as u64).map(|at| scramble(at) >> 40).collect();
        let expected: Vec<_> = (0..threads).map(|at| expected(at, &input)).collect();
        for bytes in [4, 8] {
            let body = body.replace("NEXT", &bytes.to_string());
            let output = run(&body, bytes, shape, &input).unwrap();
            assert!(output == expected, "{shape:?}, {bytes} bytes");
        }
    }
}

#[test]
fn arithmetic_reads_two_loads() {
    check(
        "ld.global.bBITS V0, [%rd1]; ld.global.bBITS V1, [%rd1+NEXT];
        mad.lo.uBITS V2, V0, 3, V1; st.global.bBITS [%rd2], V2;",
        |thread, input| 3 * input[thread] + input[thread + 1],
    );
}

#[test]
fn a_load_does_not_see_a_later_store() {
    check(
        "ld.global.bBITS V0, [%rd1]; st.global.bBITS [%rd1], 0;
        add.uBITS V1, V0, 1; st.global.bBITS [%rd2], V1;",
        |thread, input| input[thread] + 1,
    );
}

#[test]
fn a_loaded_value_serves_every_reader() {
    check(
        "ld.global.bBITS V0, [%rd1]; add.uBITS V1, V0, 1;
        and.b32 %r3, thread, 1; setp.eq.u32 %p1, %r3, 0; @%p1 bra skip;
        mov.bBITS V1, V0;
        skip: st.global.bBITS [%rd2], V1;",
        |thread, input| input[thread] + u64::from(thread % 2 == 0),
    );
}

#[test]
fn a_group_with_gaps_touches_only_its_own_elements() {
    check(
        "rem.u32 %r3, thread, 3; setp.eq.u32 %p1, %r3, 0; setp.lt.or.u32 %p1, thread, 37, %p1;
        @%p1 bra skip;
        ld.global.bBITS V0, [%rd1]; add.uBITS V1, V0, 1; st.global.bBITS [%rd2], V1;
        skip: ret;",
        |thread, input| match thread % 3 == 0 || thread < 37 {
            true => 0,
            false => input[thread] + 1,
        },
    );
}

#[test]
fn accesses_past_the_end_still_fault() {
    let load = "ld.global.b32 V0, [%rd1+4]; add.u32 V1, V0, 1; st.global.b32 [%rd2], V1;";
    let store = "and.b32 %r3, thread, 1; setp.eq.u32 %p1, %r3, 1; @%p1 st.global.b32 [%rd2+4], 1;";
    for body in [load, store] {
        let report = support::fault(run(body, 4, [1, 64, 1], &[0; 64]));
        assert_eq!(report.thread, Some([63, 0, 0]));
    }
}
