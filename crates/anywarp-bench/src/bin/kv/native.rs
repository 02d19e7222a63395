//! Copies between two caches in pageable memory, beside one thread's `memcpy`. They need no GPU.

use anyhow::Result;
use anywarp::kv::{self, Dtype, Layout, PageFormat, Shape};
use anywarp::{Device, PageableBuffer};
use anywarp_meter::{Pool, Sampling, Scatter, Statistic, host_time};

use crate::MIB;
use crate::permutes::LLAMA_8B;

const POOL_BYTES: usize = 256 * MIB;
const BLOCKS: usize = 64;
const SAMPLING: Sampling = Sampling::new(Statistic::Minimum, 7);

/// Copies from the first buffer to the second, or back if the flag is set.
type Copier<'a> = dyn Fn(bool, &mut PageableBuffer<u8>, &mut PageableBuffer<u8>) -> Result<()> + 'a;

pub(crate) fn run(device: &Device) -> Result<()> {
    let bytes = BLOCKS * LLAMA_8B.block_bytes();
    // These bytes make ordinary numbers in every type.
    let mut engine = device.pageable(vec![0x3cu8; POOL_BYTES]);
    let mut other = device.pageable(vec![0x3cu8; POOL_BYTES]);
    let scale = device.pageable(vec![0.037f32]);
    let ids = Scatter::new(POOL_BYTES / LLAMA_8B.block_bytes(), BLOCKS, 0);

    println!(
        "\n{:<46}  GB/s there  back",
        "Within the host, 128 MiB of bf16"
    );
    let mut rates = |name: &str, copy: &Copier<'_>| {
        let mut rate = |is_back| {
            let mut time = || host_time(|| copy(is_back, &mut engine, &mut other));
            let [time] = SAMPLING.compare([&mut time])?;
            anyhow::Ok(bytes as f64 / time.as_secs_f64() / 1e9)
        };
        println!("{name:<46} {:>11.1} {:>5.1}", rate(false)?, rate(true)?);
        anyhow::Ok(())
    };
    rates("memcpy, on one thread", &|is_back, a, b| {
        let (from, to) = if is_back { (b, a) } else { (a, b) };
        to.write()?[..bytes].copy_from_slice(&from.read()?[..bytes]);
        Ok(())
    })?;

    let pool = |layout, shape| Pool { layout, shape };
    let fp8 = Shape {
        dtype: Dtype::F8E4M3,
        ..LLAMA_8B
    };
    let int8 = Layout::VLLM_BLHNC.with_format(PageFormat::INT8);
    let near = pool(Layout::VLLM_LBHNC, LLAMA_8B);
    for (name, far) in [
        (
            "VLLM_LBHNC to VLLM_BLHNC",
            pool(Layout::VLLM_BLHNC, LLAMA_8B),
        ),
        ("to LMCACHE", pool(Layout::LMCACHE, LLAMA_8B)),
        ("to VLLM_PAGED", pool(Layout::VLLM_PAGED, LLAMA_8B)),
        ("to fp8", pool(Layout::LMCACHE, fp8)),
        ("to int8", pool(int8, LLAMA_8B.int8())),
    ] {
        rates(name, &|is_back, a, b| {
            let mut ends = [(near, a), (far, b)];
            ends.rotate_left(is_back.into());
            let [(src, from), (dst, to)] = ends;
            let src = src.source(from.slice(..))?.blocks(ids.set(0));
            let dst = dst.target(to.slice_mut(..))?.blocks(ids.set(1));
            kv::copy(device, src.scales(&scale), dst.scales(&scale))?;
            Ok(device.synchronize()?)
        })?;
    }
    Ok(())
}
