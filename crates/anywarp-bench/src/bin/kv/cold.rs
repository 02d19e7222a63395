//! The first calls of a process, which compile their kernels. `CUDA_CACHE_DISABLE=1` makes every
//! process a machine's first.

use anyhow::Result;
use anywarp::Stream;
use anywarp::kv::{self, Dtype, Layout, Mover, PageFormat, Shape};
use anywarp_meter::{Meter, Pool, host_time};

use crate::Libraries;
use crate::abi::check;
use crate::permutes::LLAMA_8B;

pub(crate) fn run(meter: &mut Meter, libraries: &Libraries) -> Result<()> {
    println!(
        "\n{:<46} first ms  second",
        "One block, until it has arrived"
    );
    let Meter {
        stream,
        source,
        target,
        host,
        pageable,
    } = meter;
    let device = stream.device();
    let scale = stream.alloc_from(&[1.0])?;
    let pool = |layout, dtype| Pool {
        layout,
        shape: Shape { dtype, ..LLAMA_8B },
    };
    let universal = pool(Layout::UNIVERSAL, Dtype::Bf16);
    let int8 = Pool {
        layout: Layout::UNIVERSAL.with_format(PageFormat::INT8),
        shape: LLAMA_8B.int8(),
    };
    let src = pool(Layout::VLLM_LBNHC, Dtype::Bf16)
        .source(source.slice(..))?
        .blocks(&[1]);

    for (name, pool) in [
        ("a permute", universal),
        ("to x-packed keys", pool(Layout::VLLM_PAGED, Dtype::Bf16)),
        ("to fp8", pool(Layout::UNIVERSAL, Dtype::F8E4M3)),
        ("to int8", int8),
    ] {
        let mut dst = pool
            .target(target.slice_mut(..))?
            .blocks(&[0])
            .scales(&scale);
        twice(name, stream, || {
            Ok(kv::copy(stream, src.clone(), dst.target())?)
        })?;
    }

    let mut movers = Vec::new();
    twice("Mover::new", stream, || {
        movers.push(Mover::new(&device)?);
        Ok(())
    })?;
    for (name, memory) in [
        ("an offload", host.slice_mut(..)),
        ("an offload to pageable memory", pageable.slice_mut(..)),
    ] {
        let mut dst = universal.target(memory)?.blocks(&[0]);
        twice(name, stream, || {
            Ok(movers[0]
                .copy(stream, src.clone(), dst.target())?
                .all()
                .synchronize()?)
        })?;
    }

    let tables = stream.alloc_from(&[source.address(), target.address()])?;
    for (name, library) in ["C", "the peer"].into_iter().zip(libraries) {
        let Some(library) = library else { continue };
        let src = tables.address();
        let dst = tables.address() + 8;
        twice(&format!("a pair copy, through {name}"), stream, || {
            // SAFETY: the tables list pieces of the meter's memory, which only this stream uses.
            check(unsafe { (library.vectorized_copy)(src, dst, 4096, 1, stream.raw()) })
        })?;
    }
    Ok(())
}

fn twice(name: &str, stream: &Stream, mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let mut milliseconds = || {
        stream.synchronize()?;
        let time = host_time(|| {
            work()?;
            anyhow::Ok(stream.synchronize()?)
        })?;
        anyhow::Ok(time.as_secs_f64() * 1e3)
    };
    println!(
        "{name:<46} {:>8.2} {:>7.2}",
        milliseconds()?,
        milliseconds()?
    );
    Ok(())
}
