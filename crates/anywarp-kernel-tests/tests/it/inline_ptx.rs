//! `ptx_asm!`.

use anywarp::Result;
use anywarp::prelude::*;

#[gpu_kernel(block_size = 1, blocks = 1)]
fn each_kind_of_register(x: u32, out: &mut [f64]) {
    let (sum, is_odd, wide, negated): (u32, bool, u64, i8);
    let mut half = f16::from_f32(x as f32);
    let mut short = x as u16;
    // SAFETY: these only compute.
    unsafe {
        ptx_asm!("mad.lo.u32 {}, {}, {}, {};", out(reg) sum, in(reg) x, in(reg) 3u32, const -2);
        ptx_asm!("setp.eq.u32 {p}, {bit}, 1;", bit = in(reg) x & 1, p = out(reg) is_odd);
        ptx_asm!("mov.b64 {}, {};", out(reg) wide, in(reg) [x, 1], options(pure));
        ptx_asm!("neg.s16 {}, {};", out(reg) negated, in(reg) x as i8, options(pure));
        ptx_asm!("add.{0:type} {0}, {0}, {0};", inout(reg) half, options(pure));
        ptx_asm!("@{} add.u16 {1}, {1}, 65535;", in(reg) is_odd, inout(reg) short);
        ptx_asm!("add.f64 {0}, {0}, {1};", inout(reg) out[5], const 0.25);
    }
    out[0] = sum.into();
    out[1] = wide as f64;
    out[2] = negated.into();
    out[3] = half.to_f64();
    out[4] = short.into();
}

#[anywarp::test]
fn operands_of_every_size(device: Device) -> Result<()> {
    let mut out = device.alloc_from(&[1.0; 6])?;
    each_kind_of_register::launch(&device, 7, &mut out)?;
    assert_eq!(out.to_host()?, [19.0, 4294967303.0, -7.0, 14.0, 6.0, 1.25]);
    Ok(())
}

#[gpu_kernel(block_size = 1, blocks = 1, instances = [<2>, <4>])]
fn each_kind_of_address<const N: usize>(x: &[u32], out: &mut [u32]) {
    let tile = shared_mem![u32; N];
    let mut private = 0;
    let vector: [u32; N];
    // SAFETY: `x` has at least `N` elements, and each array is aligned to 16 bytes.
    unsafe {
        ptx_asm!(
            "ld.global.v{n}.u32 {vector}, [{x}];",
            vector = out(reg) vector,
            x = in(global) x,
            n = const N,
            options(readonly),
        );
        ptx_asm!("st.shared.v{}.u32 [{}], {};", const N, in(shared) tile, in(reg) vector);
        ptx_asm!(
            ".reg .u32 word;",
            "ld.u32 word, [{}];",
            "st.u32 [{}], word;",
            in(generic) &tile[N - 1],
            in(generic) &mut private,
        );
    }
    out[0] = tile[0];
    out[1] = private;
}

#[anywarp::test]
fn addresses_and_vectors(device: Device) -> Result<()> {
    let x = device.alloc_from(&[5, 6, 7, 8])?;
    let mut out = device.alloc_zeros(2)?;
    each_kind_of_address::launch::<2>(&device, &x, &mut out)?;
    assert_eq!(out.to_host()?, [5, 6]);
    each_kind_of_address::launch::<4>(&device, &x, &mut out)?;
    assert_eq!(out.to_host()?, [5, 8]);
    Ok(())
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn tied(rounds: u32, out: &mut [u32]) {
    fn add(mut a: u32, b: u32) -> u32 {
        // SAFETY: this counts `b` into `a`, and touches nothing else.
        unsafe {
            ptx_asm!(
                ".reg .pred more; .reg .u32 count;",
                "mov.u32 count, 0;",
                "$again: add.u32 {a}, {a}, 1; // One at a time.",
                "add.u32 count, count, 1;",
                "setp.lt.u32 more, count, {b};",
                "@more bra $again;",
                a = inout(reg) a,
                b = in(reg) b,
                options(pure),
            );
        }
        a
    }

    let (mut a, mut b, mut doubled) = (1, 1, 1);
    for _ in 0..rounds {
        (a, b) = (add(b, a), a);
        doubled = add(doubled, doubled);
    }
    out[0] = add(a, 1);
    out[1] = add(a, b);
    out[2] = a;
    out[3] = doubled;
}

#[anywarp::test]
fn an_inout_operand_leaves_other_copies_of_its_value_alone(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(4)?;
    tied::launch(&device, 6, &mut out)?;
    assert_eq!(out.to_host()?, [22, 34, 21, 64]);
    Ok(())
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn accumulate(rounds: u32, out: &mut [[f32; 2]]) {
    let mut sums = [0.0; 2];
    for round in 0..rounds {
        // SAFETY: the text is only comments.
        unsafe {
            ptx_asm!("// first {}", inout(reg) sums, requires(sm_90a, ptx = 8.3));
            if round % 3 == 0 {
                ptx_asm!("// second {}", inout(reg) sums, options(whole_warp));
            }
        }
    }
    // SAFETY: the text is only a comment.
    unsafe { ptx_asm!("// third {}", inout(reg) sums) };
    out[thread_idx_x()] = sums;
}

#[test]
fn accumulators_keep_their_registers_through_branches_and_loops() {
    let ptx = accumulate::ptx();
    let operands = ["// first ", "// second ", "// third "]
        .map(|text| ptx.split_once(text).unwrap().1.lines().next().unwrap());
    assert_eq!(operands, [operands[0]; 3], "{ptx}");
    assert!(ptx.starts_with(".version 8.3\n.target sm_90a\n"), "{ptx}");
}
