//! Measures a GPU's bus in about 2 ms, and fits a [`BusProfile`] to it.
//!
//! Each direction copies the same MiB in three ways: whole, in a few separate calls, and as a batch
//! of many entries. The differences give the bus's speed and the cost of a call and of an entry.
//! The host's clock gives what an entry costs the host, which differs the most between machines.
//! No kernel is used, since compiling one would take ten times as long as all this.

use std::time::{Duration, Instant};

use anywarp_runtime::raw::{DeviceExt, SCRATCH_BYTES, StreamExt};
use anywarp_runtime::{Device, Event, Stream, Uses};
use parking_lot::Mutex;

use super::{BusProfile, Direction, DirectionProfile};
use crate::Result;
use crate::rows::{self, Rows};

/// The calls, and the entries of a batch, that the MiB is cut into.
const CALLS: usize = 4;
const ENTRIES: usize = 32;
/// How many times each way is repeated between two events.
const REPEATS: u32 = 3;
/// Copies that keep the device busy while the host queues the timed ones.
const LEAD_COPIES: u32 = 6;
/// Other traffic can only add time, so each figure is the least of this many.
const ROUNDS: usize = 2;
/// A round that takes longer than this is behind other work, and would measure that.
const PATIENCE: Duration = Duration::from_millis(5);
/// How many times a busy device is tried before it is left with the default profile.
const ATTEMPTS: u32 = 3;
/// The speed, in bytes a second, of the bus that [`BusProfile::H100`] describes.
const H100_BUS_SPEED: f64 = 54.5e9;

/// A device's measured profile, as an attachment.
#[derive(Default)]
struct Measured(Mutex<Attempts>);

#[derive(Default)]
struct Attempts {
    made: u32,
    profile: Option<BusProfile>,
}

/// The time to copy [`SCRATCH_BYTES`] in one direction.
#[derive(Clone, Copy, Debug)]
struct Timings {
    whole: Duration,
    in_calls: Duration,
    in_batch: Duration,
    /// The host's time to queue the batch.
    queuing_batch: Duration,
}

impl BusProfile {
    /// The profile of `device`, which is measured on first use. That takes about 2 ms.
    ///
    /// A CPU device has no bus, and gets the default profile. So does a GPU whose bus is too busy
    /// to be measured, and the next two calls try again.
    pub fn of(device: &Device) -> Self {
        if device.info().is_cpu() {
            return Self::default();
        }
        let measured = device.attachment::<Measured>();
        let mut attempts = measured.0.lock();
        if attempts.profile.is_none() && attempts.made < ATTEMPTS {
            attempts.made += 1;
            // A profile changes only speed, so a failure is for the transfers themselves to report.
            attempts.profile = measure(device, PATIENCE).ok().flatten();
            log::debug!("Measured the bus of {device}: {:?}", attempts.profile);
        }
        attempts.profile.clone().unwrap_or_default()
    }

    /// The default profile, with all that the timings tell.
    fn fitted(offload: &Timings, onboard: &Timings) -> Self {
        let default = Self::H100;
        let call_cost = offload.call_cost().midpoint(onboard.call_cost());
        let bus_speed = offload.bus_speed().max(onboard.bus_speed());
        Self {
            offload: default.offload.fitted(offload),
            onboard: default.onboard.fitted(onboard),
            call_cost_bytes: near(default.call_cost_bytes, call_cost * bus_speed),
            ..default
        }
    }
}

impl DirectionProfile {
    fn fitted(&self, timings: &Timings) -> Self {
        let bus_speed = timings.bus_speed();
        let per_entry = |time: Duration| time.as_secs_f64() / ENTRIES as f64 * bus_speed;
        let bus_scale = bus_speed / H100_BUS_SPEED;
        let host_entry_cost_bytes =
            near(self.host_entry_cost_bytes, per_entry(timings.queuing_batch));
        let host_speed = self.host_entry_cost_bytes as f64 / host_entry_cost_bytes as f64;
        // Entries that are scattered over a large pool cost more than those within one MiB, so the
        // measurement can only raise their cost.
        let entry_cost = per_entry(timings.in_batch.saturating_sub(timings.whole));
        let least_entry_cost = scaled(self.batch_entry_cost_bytes, bus_scale);
        let mut fitted = Self {
            bytes_in_flight: scaled(self.bytes_in_flight, bus_scale),
            burst_bytes: scaled(self.burst_bytes, bus_scale),
            batch_entry_cost_bytes: near(least_entry_cost, entry_cost).max(least_entry_cost),
            host_entry_cost_bytes,
            max_entries_per_gib: scaled(self.max_entries_per_gib, host_speed),
            ..*self
        };
        fitted.min_batched_piece_bytes = fitted.smallest_piece_worth_batching();
        fitted
    }

    /// The least power of two for which a batch is estimated to be as fast as a kernel.
    fn smallest_piece_worth_batching(&self) -> usize {
        let speed = |bytes| self.speed(bytes, self.batch_entry_cost_bytes, 1);
        let mut sizes = (12..24).map(|log2| 1 << log2);
        let worth = sizes.find(|&bytes| speed(bytes) >= self.zero_copy_speed);
        worth.unwrap_or(16 << 20)
    }
}

/// A measured size, kept within reach of its default in case the measurement was disturbed.
fn near(default: usize, measured: f64) -> usize {
    (measured as usize).clamp(default / 2, default * 8)
}

/// A default, times the power of two that is nearest to `factor`. Anything finer would make routes
/// differ from one run to the next.
fn scaled(default: usize, factor: f64) -> usize {
    near(default, default as f64 * factor.log2().round().exp2())
}

impl Timings {
    /// In seconds.
    fn call_cost(&self) -> f64 {
        let cost = self.in_calls.saturating_sub(self.whole) / (CALLS as u32 - 1);
        cost.min(self.whole / 2).as_secs_f64()
    }

    /// In bytes a second.
    fn bus_speed(&self) -> f64 {
        SCRATCH_BYTES as f64 / (self.whole.as_secs_f64() - self.call_cost())
    }

    fn least(self, other: Self) -> Self {
        Self {
            whole: self.whole.min(other.whole),
            in_calls: self.in_calls.min(other.in_calls),
            in_batch: self.in_batch.min(other.in_batch),
            queuing_batch: self.queuing_batch.min(other.queuing_batch),
        }
    }
}

/// `None` if the device does not answer in time.
fn measure(device: &Device, patience: Duration) -> Result<Option<BusProfile>> {
    let stream = device.new_high_priority_stream()?;
    let mut memory = stream.alloc_zeros::<u8>(SCRATCH_BYTES)?;
    let local = memory.address();
    let mut uses = Uses::new();
    uses.writes(&mut memory);
    stream.with_scratch(|pinned| {
        let time = |direction: Direction| -> Result<Option<Timings>> {
            let (from, to) = direction.arrange(local, pinned);
            let probe = Probe {
                stream: &stream,
                uses: &uses,
                all: Rows::one(from, to, SCRATCH_BYTES),
            };
            let rounds = (0..ROUNDS).map(|_| probe.round(patience));
            let rounds: Option<Vec<_>> = rounds.collect::<Result<_>>()?;
            Ok(rounds.and_then(|rounds| rounds.into_iter().reduce(Timings::least)))
        };
        let Some(offload) = time(Direction::Offload)? else {
            return Ok(None);
        };
        let onboard = time(Direction::Onboard)?;
        log::trace!("Offload: {offload:?}. Onboard: {onboard:?}");
        Ok(onboard.map(|onboard| BusProfile::fitted(&offload, &onboard)))
    })
}

/// Copies between memory that `uses` lists and the stream's scratch memory.
struct Probe<'a> {
    stream: &'a Stream,
    uses: &'a Uses<'a>,
    all: Rows,
}

impl Probe<'_> {
    fn round(&self, patience: Duration) -> Result<Option<Timings>> {
        let start = self.in_calls(1, LEAD_COPIES)?;
        let whole = self.in_calls(1, REPEATS)?;
        let in_calls = self.in_calls(CALLS, REPEATS)?;
        let queuing = (0..REPEATS).map(|_| self.in_batch());
        let queuing: Vec<_> = queuing.collect::<Result<_>>()?;
        let in_batch = self.stream.record_timed()?;

        let deadline = Instant::now() + patience;
        while !in_batch.is_reached()? {
            if Instant::now() > deadline {
                return Ok(None);
            }
            std::thread::yield_now();
        }
        Ok(Some(Timings {
            whole: whole.since(&start)? / REPEATS,
            in_calls: in_calls.since(&whole)? / REPEATS,
            in_batch: in_batch.since(&in_calls)? / REPEATS,
            queuing_batch: queuing.into_iter().min().unwrap_or_default(),
        }))
    }

    /// Last first, so that the driver cannot join them.
    fn pieces(&self, count: usize) -> Vec<Rows> {
        let mut pieces = Vec::from_iter(self.all.cut(SCRATCH_BYTES / count));
        pieces.reverse();
        pieces
    }

    /// Queues all the bytes `repeats` times, and gives a timed event after that.
    fn in_calls(&self, calls: usize, repeats: u32) -> Result<Event> {
        let pieces = self.pieces(calls);
        let mut repeated = (0..repeats).flat_map(|_| &pieces);
        // SAFETY: one side is listed, and the other is ours until the stream has finished.
        unsafe {
            self.stream.submit(self.uses, |driver, raw| {
                repeated.try_for_each(|piece| piece.queue(driver, raw))
            })?;
        }
        Ok(self.stream.record_timed()?)
    }

    /// Queues all the bytes as a batch, and gives the host's time for that.
    fn in_batch(&self) -> Result<Duration> {
        let pieces = self.pieces(ENTRIES);
        let start = Instant::now();
        // SAFETY: as in `in_calls`, and the pieces do not overlap.
        unsafe {
            self.stream.submit(self.uses, |driver, raw| {
                rows::queue_batches(driver, raw, pieces.into_iter())
            })?;
        }
        Ok(start.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine with this bus, whose calls pause it for 2 µs and whose entries for 0.06 µs.
    fn fitted(gb_per_second: f64, host_micros_per_entry: f64) -> BusProfile {
        let bytes = SCRATCH_BYTES as f64 / gb_per_second / 1e3;
        let micros = |micros: f64| Duration::from_secs_f64(micros / 1e6);
        let timings = Timings {
            whole: micros(bytes + 2.0),
            in_calls: micros(bytes + 2.0 * CALLS as f64),
            in_batch: micros(bytes + 2.0 + 0.06 * ENTRIES as f64),
            queuing_batch: micros(host_micros_per_entry * ENTRIES as f64),
        };
        BusProfile::fitted(&timings, &timings)
    }

    #[test]
    fn a_slow_host_leaves_larger_pieces_to_the_kernel() {
        let smallest = |host| fitted(54.5, host).onboard.min_batched_piece_bytes;
        assert_eq!([0.44, 1.1].map(smallest), [128 << 10, 256 << 10]);
    }

    #[test]
    fn a_slow_bus_has_shorter_bursts() {
        let burst = |speed| fitted(speed, 0.44).offload.burst_bytes;
        let default = BusProfile::H100.offload.burst_bytes;
        assert_eq!(
            [46.0, 54.5, 25.0].map(burst),
            [default, default, default / 2]
        );
    }

    #[test]
    fn any_device_can_be_measured_and_senseless_timings_do_no_harm() -> Result<()> {
        let zero = Timings {
            whole: Duration::ZERO,
            in_calls: Duration::ZERO,
            in_batch: Duration::ZERO,
            queuing_batch: Duration::ZERO,
        };
        let measured = measure(&Device::auto()?, Duration::from_secs(60))?;
        for profile in [measured.unwrap(), BusProfile::fitted(&zero, &zero)] {
            assert!((1 << 20..=64 << 20).contains(&profile.onboard.burst_bytes));
            assert!(profile.offload.min_batched_piece_bytes >= 32 << 10);
        }
        Ok(())
    }
}
