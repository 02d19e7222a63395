//! Snapshots of the IR, which show what lowering and its passes make of some small kernels.

use crate::syntax;

fn printed(functions: &str) -> String {
    let text = format!(".version 8.4\n.target sm_90\n.address_size 64\n{functions}");
    let tree = syntax::parse(&text).unwrap();
    super::lower(&tree, &text, &|_| false).unwrap().to_string()
}

/// Parameters are read once for all blocks, and a product and its sum become one operation.
#[test]
fn saxpy() {
    let ir = printed(
        ".entry saxpy(.param .u32 n, .param .f32 a, .param .u64 x, .param .u64 y) {
            .reg .pred %p; .reg .b32 %r<5>; .reg .f32 %f<4>; .reg .b64 %rd<5>;
            ld.param.u32 %r0, [n];
            ld.param.f32 %f0, [a];
            ld.param.u64 %rd0, [x];
            ld.param.u64 %rd1, [y];
            mov.u32 %r1, %ctaid.x;
            mov.u32 %r2, %ntid.x;
            mov.u32 %r3, %tid.x;
            mad.lo.s32 %r4, %r1, %r2, %r3;
            setp.ge.s32 %p, %r4, %r0;
            @%p ret;
            mul.wide.s32 %rd2, %r4, 4;
            add.s64 %rd3, %rd0, %rd2;
            mul.wide.s32 %rd4, %r4, 4;
            add.s64 %rd1, %rd1, %rd4;
            ld.global.f32 %f1, [%rd3];
            ld.global.f32 %f2, [%rd1];
            fma.rn.f32 %f3, %f0, %f1, %f2;
            st.global.f32 [%rd1], %f3;
        }",
    );
    insta::assert_snapshot!(ir);
}

#[test]
fn reduction_with_a_loop_and_a_barrier() {
    let ir = printed(
        ".entry sum(.param .u64 total) {
            .shared .u32 partial;
            .reg .pred %p; .reg .b32 value, other, step; .reg .b64 out;
            mov.u32 value, %tid.x;
            mov.u32 step, 16;
        again:
            shfl.sync.bfly.b32 other, value, step, 31, -1;
            add.u32 value, value, other;
            shr.u32 step, step, 1;
            setp.ne.u32 %p, step, 0;
            @%p bra again;
            st.shared.u32 [partial], value;
            bar.sync 0;
            ld.shared.u32 value, [partial];
            ld.param.u64 out, [total];
            red.release.gpu.global.add.u32 [out + 4], value;
        }",
    );
    insta::assert_snapshot!(ir);
}

/// Each of these instructions becomes several operations.
#[test]
fn narrow_types_in_a_call() {
    let ir = printed(
        ".func (.reg .b32 result) mix(.reg .b32 pair) {
            .reg .b16 low, high;
            mov.b32 {low, high}, pair;
            max.s16 low, low, high;
            cvt.rn.f16.s16 high, low;
            mov.b32 result, {low, high};
            add.rn.f16x2 result, result, pair;
        }
        .entry caller() {
            .reg .b32 value;
            mov.u32 value, %laneid;
            call (value), mix, (value);
        }",
    );
    insta::assert_snapshot!(ir);
}

/// A mask goes if the load has cleared its bits, and stays if it clears more, or the load is signed.
#[test]
fn masks_of_narrow_loads() {
    let ir = printed(
        ".entry widen(.param .u64 bytes) {
            .reg .b32 %r<6>; .reg .b64 at;
            ld.param.u64 at, [bytes];
            ld.global.u8 %r0, [at];
            and.b32 %r1, %r0, 0xffff;
            and.b32 %r2, %r1, 0xff;
            and.b32 %r3, %r1, 0x7f;
            ld.global.s8 %r4, [at];
            and.b32 %r5, %r4, 0xff;
            st.global.v4.u32 [at], {%r1, %r2, %r3, %r5};
        }",
    );
    insta::assert_snapshot!(ir);
}

/// Only a saturated value makes a product small enough for the cheaper way to round down.
#[test]
fn range_reduction_of_expf() {
    let ir = printed(
        ".entry reduce(.param .u64 values) {
            .reg .f32 %f<4>; .reg .b64 at;
            ld.param.u64 at, [values];
            ld.global.f32 %f0, [at];
            cvt.sat.f32.f32 %f1, %f0;
            fma.rm.f32 %f2, %f1, 0f437C0000, 0f4B400001;
            fma.rm.f32 %f3, %f0, 0f437C0000, 0f4B400001;
            st.global.v2.f32 [at], {%f2, %f3};
        }",
    );
    insta::assert_snapshot!(ir);
}
