//! How much later an await ends than a blocking wait, and how much of a core each takes.

use std::time::Duration;

use anyhow::Result;
use anywarp::{Buffer, Device};
use anywarp_meter::{Sampling, Statistic};
use futures_lite::future::block_on;

use crate::clock::{Timer, cpu_time, wall_time};
use crate::patterns::{WORDS, advance};

type Wait = fn(&Buffer<u32>) -> anywarp::Result<()>;

const WAITS: [(&str, Wait); 4] = [
    ("synchronize", |x| {
        x.device().stream().record()?.synchronize()
    }),
    ("await", |x| {
        block_on(x.device().stream().record()?.into_future())
    }),
    ("to_host", |x| x.to_host().map(drop)),
    ("download_async", |x| {
        block_on(x.device().stream().download_async(x)).map(drop)
    }),
];

pub(crate) fn table(device: &Device, rounds_in_a_microsecond: f64, runs: u32) -> Result<()> {
    let heads: String = WAITS
        .iter()
        .map(|(name, _)| format!("{name:>20}"))
        .collect();
    println!("\n{:<28}{heads}", "us in all (of CPU time)");
    let sampling = Sampling::new(Statistic::Median, runs as usize).after_warm_up(1);
    for (microseconds, words) in [(20, WORDS), (1_000, WORDS), (20_000, WORDS), (20, 16 << 20)] {
        let mut memory = device.alloc_zeros::<u32>(words)?;
        let rounds = (f64::from(microseconds) * rounds_in_a_microsecond) as u32;
        let mut medians = |timer: Timer| {
            sampling.compare_by_index(WAITS.len(), |index| {
                timer(&mut || {
                    advance::launch_on(device.stream(), 1, &mut memory, 0, rounds)?;
                    Ok(WAITS[index].1(&memory)?)
                })
            })
        };
        let (times, busy) = (medians(wall_time)?, medians(cpu_time)?);
        let cell = |(time, busy): (&Duration, Duration)| {
            let cell = format!("{} ({})", time.as_micros(), busy.as_micros());
            format!("{cell:>20}")
        };
        let name = format!("{microseconds} us, {} bytes", 4 * words);
        println!(
            "{name:<28}{}",
            times.iter().zip(busy).map(cell).collect::<String>()
        );
    }
    Ok(())
}
