//! Forms of PTX that nvcc seldom emits: vector registers as arguments, and mixed precision.

use anywarp_vm::Module;

use crate::support::{HEADER, module, run, shape, source, words};

#[test]
fn a_function_takes_and_returns_vector_registers() {
    let functions = "
        .func (.reg .v2 .u32 swapped) swap(.reg .v2 .u32 pair) {
            mov.u32 swapped.x, pair.y; mov.u32 swapped.y, pair.x; ret;
        }
        .func (.reg .u32 sum) ends(.reg .u32 bias, .reg .v4 .u16 parts) {
            .reg .u16 both; add.u16 both, parts.x, parts.w;
            cvt.u32.u16 sum, both; add.u32 sum, sum, bias; ret;
        }";
    let body = "
        .reg .v2 .u32 pair; .reg .v4 .u16 parts;
        mov.v2.u32 pair, {1, 2}; mov.v4.u16 parts, {10, 20, 30, 400};
        call (pair), swap, (pair); call (%r3), ends, (pair.x, parts);
        st.v2.u32 [out], pair; st.u32 [out+8], %r3;";
    let output = run(&module(functions, body), shape(1, 1), &[0], 12).unwrap();
    assert_eq!(words(&output), [2, 1, 412]);
}

const SM_100: &str = ".version 8.6\n.target sm_100\n.address_size 64\n";

/// `half` holds 1.5 as an f16, `brain` holds -3 as a bf16, and `tiny` is the least f16.
fn mixed_source(instruction: &str) -> String {
    let body = format!(
        ".reg .b16 half, brain, tiny; mov.b16 half, 0x3e00; mov.b16 brain, 0xc040; mov.b16 tiny, 1;
        {instruction}; st.b32 [out], %r3;"
    );
    source("", &body)
}

#[test]
fn mixed_precision_widens_and_rounds_once() {
    for (instruction, expected) in [
        ("add.f32.f16 %r3, half, 0.25", 1.75),
        ("sub.f32.bf16 %r3, brain, 0.5", -3.5),
        ("add.sat.f32.f16 %r3, half, 0.25", 1.0),
        ("fma.rn.f32.bf16 %r3, brain, brain, 1.0", 10.0),
        ("fma.rn.f32.f16 %r3, tiny, tiny, 0.0", 0.5f32.powi(48)),
        ("fma.rp.f32.f16 %r3, tiny, tiny, 1.0", 1f32.next_up()),
        ("sub.rz.f32.f16 %r3, tiny, 4.0", (-4f32).next_up()),
    ] {
        let text = mixed_source(instruction).replace(HEADER, SM_100);
        let module = Module::parse(text.as_bytes()).unwrap();
        let output = run(&module, shape(1, 1), &[0], 4).unwrap();
        assert_eq!(f32::from_bits(words(&output)[0]), expected, "{instruction}");
    }
}

/// The ISA defines each form as `cvt` to f32 and then the plain instruction, and an H100 has recorded
/// both of those. No H100 can run the mixed forms themselves.
#[test]
fn mixed_precision_is_a_conversion_and_then_the_plain_instruction() {
    let mut body = ".reg .b16 a, b; .reg .f32 x, y, c, mixed, plain; .reg .pred differs;
        mov.u32 %r1, %ctaid.x; mov.u32 %r2, %tid.x; mad.lo.u32 %r1, %r1, 256, %r2; cvt.u16.u32 a, %r1;
        mul.lo.u32 %r1, %r1, 0x9e3779b1; cvt.u16.u32 b, %r1; mov.b32 c, %r1;"
        .to_owned();
    for ty in ["f16", "bf16"] {
        body += &format!("cvt.f32.{ty} x, a; cvt.f32.{ty} y, b;");
        for mode in ["rn", "rz", "rm", "rp", "rn.sat"] {
            for (opcode, narrow, wide) in [
                ("add", "a", "x"),
                ("sub", "a", "x"),
                ("fma", "a, b", "x, y"),
            ] {
                body += &format!(
                    "{opcode}.{mode}.f32.{ty} mixed, {narrow}, c; {opcode}.{mode}.f32 plain, {wide}, c;
                    setp.ne.b32 differs, mixed, plain; @differs red.add.u32 [out], 1;"
                );
            }
        }
    }
    let text = source("", &body).replace(HEADER, SM_100);
    let module = Module::parse(text.as_bytes()).unwrap();
    assert_eq!(words(&run(&module, shape(256, 256), &[0], 4).unwrap()), [0]);

    let flushing = mixed_source("add.ftz.f32.f16 %r3, half, 0.25").replace(HEADER, SM_100);
    let error = Module::parse(flushing.as_bytes()).unwrap_err();
    assert!(error.to_string().contains("ftz"), "{error}");
}

#[test]
fn mixed_precision_needs_sm_100() {
    let text = mixed_source("add.f32.f16 %r3, half, 0.25");
    let error = Module::parse(text.as_bytes()).unwrap_err();
    assert!(error.to_string().contains("sm_100"), "{error}");
}
