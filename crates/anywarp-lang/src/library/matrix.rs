//! The products of the tensor cores that one warp computes.

pub fn mma_f16(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    require_whole_warps();
    ptx_matrix!(
        sm_80,
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 \
         {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}",
        a,
        b,
        c
    )
}

pub fn mma_bf16(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    require_whole_warps();
    ptx_matrix!(
        sm_80,
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 \
         {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}",
        a,
        b,
        c
    )
}

pub fn mma_half<T>(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    if is_f16::<T>() {
        mma_f16(a, b, c)
    } else {
        mma_bf16(a, b, c)
    }
}

pub fn mma_f16_k8(a: [u32; 2], b: [u32; 1], c: [f32; 4]) -> [f32; 4] {
    require_whole_warps();
    let d: [f32; 4];
    ptx_asm!(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {}, {}, {}, {};",
        out(reg) d,
        in(reg) a,
        in(reg) b,
        in(reg) c,
        options(whole_warp),
        requires(sm_75),
    );
    d
}

pub fn mma_tf32(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    require_whole_warps();
    let d: [f32; 4];
    ptx_asm!(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {}, {}, {}, {};",
        out(reg) d,
        in(reg) a,
        in(reg) b,
        in(reg) c,
        options(whole_warp),
        requires(sm_80),
    );
    d
}

pub fn to_tf32(x: f32) -> u32 {
    ptx!(sm_80, "cvt.rna.tf32.f32", x)
}

pub fn mma_int8<A, B>(a: [u32; 4], b: [u32; 2], c: [i32; 4]) -> [i32; 4] {
    require_whole_warps();
    let d: [i32; 4];
    ptx_asm!(
        "mma.sync.aligned.m16n8k32.row.col.s32.{a:type}.{b:type}.s32 {}, {}, {}, {};",
        out(reg) d,
        in(reg) a,
        in(reg) b,
        in(reg) c,
        a = const A::ZERO,
        b = const B::ZERO,
        options(whole_warp),
        requires(sm_80),
    );
    d
}

pub fn mma_fp8<A, B>(a: [u32; 4], b: [u32; 2], c: [f32; 4]) -> [f32; 4] {
    require_whole_warps();
    let d: [f32; 4];
    ptx_asm!(
        "mma.sync.aligned.m16n8k32.row.col.f32.{a:type}.{b:type}.f32 {}, {}, {}, {};",
        out(reg) d,
        in(reg) a,
        in(reg) b,
        in(reg) c,
        a = const A::ZERO,
        b = const B::ZERO,
        options(whole_warp),
        requires(sm_89, ptx = 8.4),
    );
    d
}
