//! A mover as a serving engine uses it: beside the model's steps, on small pages, and layer by layer.

use std::time::Duration;

use anyhow::Result;
use anywarp::kv::raw::{Order, copy_batch};
use anywarp::kv::{Dtype, JobQueue, Layout, Mover, Shape};
use anywarp_meter::Selection::{self, Blocks, BlocksInOrder};
use anywarp_meter::TransferKind::{self, Offload, Onboard};
use anywarp_meter::{
    Disturbance, Meter, ModelLoop, Pieces, Pool, Sampling, Statistic, TransferCase, host_time,
};

use crate::MIB;
use crate::layouts::distinct_presets;
use crate::permutes::LLAMA_8B;
use crate::report::{at_least, at_most, size};

/// 512 blocks, which are 1 GiB of Llama-3 8B.
const TOKENS: usize = 8192;
const GIB: usize = 1024 * MIB;

/// A host pool, and the device's pool that goes with it.
#[derive(Clone, Copy)]
struct Pools {
    device: Layout,
    host: Layout,
    shape: Shape,
    order: Selection,
}

/// What vLLM's offloading connector has.
const VLLM: Pools = Pools {
    device: Layout::VLLM_LBHNC,
    host: Layout::VLLM_BLHNC,
    shape: LLAMA_8B,
    order: Blocks,
};

/// SGLang's defaults: `page_first`, with pages of one token.
const SGLANG: Pools = Pools {
    device: Layout::SGLANG_NHD,
    host: Layout::SGLANG_PAGE_FIRST,
    shape: Shape {
        block_size: 1,
        ..LLAMA_8B
    },
    order: Blocks,
};

const NAMED_POOLS: [(&str, Pools); 5] = [
    ("vLLM", VLLM),
    ("vLLM, pages of 8 KiB", VLLM.with_heads(1)),
    ("UNIVERSAL", VLLM.with_host(Layout::UNIVERSAL)),
    ("SGLang, in order", SGLANG.in_order()),
    ("SGLang, scattered", SGLANG),
];

impl Pools {
    const fn with_heads(mut self, heads: usize) -> Self {
        self.shape.heads = heads;
        self
    }

    const fn with_host(mut self, host: Layout) -> Self {
        self.host = host;
        self
    }

    const fn in_order(mut self) -> Self {
        self.order = BlocksInOrder;
        self
    }

    fn case(self, meter: &mut Meter, kind: TransferKind, tokens: usize) -> Result<TransferCase> {
        let shape = self.shape;
        let mut pools = [self.device, self.host].map(|layout| Pool { layout, shape });
        let mut selections = [Blocks, self.order];
        if kind == Onboard {
            pools.reverse();
            selections.reverse();
        }
        Ok(TransferCase::new(meter, kind, pools, selections, tokens)?)
    }
}

pub(crate) fn run(meter: &mut Meter) -> Result<()> {
    let device = meter.stream.device();
    beside(
        meter,
        "decode",
        ModelLoop::decode(&device, 512 * MIB)?,
        true,
    )?;
    beside(meter, "prefill", ModelLoop::prefill(&device)?, false)?;
    idle(meter)?;
    presets(meter)
}

fn beside(meter: &mut Meter, name: &str, mut model: ModelLoop, has_targets: bool) -> Result<()> {
    println!(
        "\n{:<44}  GB/s  lost ms/GiB  worst step  mean step",
        format!("Beside {name}")
    );
    let stream = meter.stream.clone();
    for (kind, most_lost) in [(Offload, 3.0), (Onboard, 1.8)] {
        let print = |name: &str, bytes, found: Disturbance, has_target: bool| {
            let speed = gb_per_second(bytes, found.transfer);
            let lost = found.lost_ms_per_gib(bytes);
            let targets = [
                at_least(speed, 40.0),
                at_most(lost, most_lost),
                at_most(found.worst_step, 1.3),
            ];
            println!(
                "{:<44} {speed:>5.1} {lost:>12.2} {:>11.2} {:>10.2}  {}",
                format!("{kind:?}, {name}"),
                found.worst_step,
                found.slowdown,
                targets[..if has_target { 3 } else { 0 }].join(", ")
            );
        };
        let (from, mut to) = meter.ends(kind);
        let plain = || stream.copy(from.slice(..GIB), to.slice_mut(..GIB));
        print("one plain copy", GIB, model.beside(&stream, plain)?, false);

        for (index, (name, pools)) in NAMED_POOLS.into_iter().enumerate() {
            let case = pools.case(meter, kind, TOKENS)?;
            let found = case.beside(meter, &mut model)?;
            print(name, case.bytes(), found, has_targets && index == 0);
        }

        for bytes in [32 << 10, 256 << 10] {
            let pieces = Pieces::new(meter, kind, bytes, GIB / bytes, [0, 0]);
            let (from, to) = meter.ends(kind);
            let [src, dst] = pieces.addresses(from, to.into());
            // SAFETY: the pieces are in the meter's memory, which only this stream uses.
            let batch = || unsafe { copy_batch(&stream, &src, &dst, bytes, Order::Any) };
            let name = format!("memcpy_batch of {} pieces", size(bytes));
            print(&name, GIB, model.beside(&stream, batch)?, false);
        }
    }
    Ok(())
}

fn idle(meter: &mut Meter) -> Result<()> {
    println!(
        "\n{:<44}  GB/s  of copy  host ms  layer 0 ms",
        "512 blocks on an idle GPU"
    );
    let mut fp8 = VLLM.with_heads(1);
    fp8.shape.dtype = Dtype::F8E4M3;
    let small_pages = [
        ("vLLM, pages of 16 KiB", VLLM.with_heads(2)),
        ("vLLM, pages of 4 KiB", fp8),
    ];
    for kind in [Offload, Onboard] {
        for (name, pools) in NAMED_POOLS.into_iter().chain(small_pages) {
            let case = pools.case(meter, kind, TOKENS)?;
            let times = case.milestones(meter)?;
            let share = meter
                .ceiling(kind, case.bytes())?
                .div_duration_f64(times.all);
            let [host, first] = [times.call, times.first_layer].map(|t| t.as_secs_f64() * 1e3);
            let least = if pools.shape.heads < 8 { 0.85 } else { 0.83 };
            let mut targets = vec![at_least(share, least), at_most(host, 1.0)];
            targets.extend((kind == Onboard).then(|| at_most(first, 1.5)));
            println!(
                "{:<44} {:>5.1} {share:>8.2} {host:>8.2} {first:>11.2}  {}  ({})",
                format!("{kind:?}, {name}"),
                gb_per_second(case.bytes(), times.all),
                targets.join(", "),
                case.passes(meter)?[0],
            );
        }
    }

    let device = meter.stream.device();
    let queue = JobQueue::new(Mover::new(&device)?)?;
    let submit = Sampling::new(Statistic::Median, 101).measure(|| {
        queue.submit(&device, |_| Ok(()))?.wait();
        host_time(|| queue.submit(&device, |_| Ok(())).map(drop))
    })?;
    println!("Submitting a job to a JobQueue takes the host {submit:.1?}");
    Ok(())
}

/// Every preset on the host, with vLLM's pool on the device.
fn presets(meter: &mut Meter) -> Result<()> {
    for kind in [Offload, Onboard] {
        let copy = meter.ceiling(kind, 256 * MIB)?;
        let mut shares = Vec::new();
        for (name, layout) in distinct_presets() {
            let pools = VLLM.with_host(layout);
            for (order, pools) in [("scattered", pools), ("in order", pools.in_order())] {
                let case = pools.case(meter, kind, TOKENS / 4)?;
                let share = copy.div_duration_f64(case.time(meter)?);
                let route = &case.passes(meter)?[0];
                shares.push((share, format!("{name}, {order} ({route})")));
            }
        }
        shares.sort_by(|a, b| a.0.total_cmp(&b.0));
        let median = shares[shares.len() / 2].0;
        println!(
            "\n{kind:?} of 256 MiB, {} host pools: the median is {median:.2} of a plain copy",
            shares.len()
        );
        for (share, name) in &shares[..5] {
            println!("{share:.2}  {name}  {}", at_least(*share, 0.83));
        }
    }
    Ok(())
}

fn gb_per_second(bytes: usize, time: Duration) -> f64 {
    bytes as f64 / time.as_secs_f64() / 1e9
}
