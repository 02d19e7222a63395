//! A transfer between two pools, made afresh for each call as an engine would make it.

use std::time::{Duration, Instant};

use anywarp_kv::{Cache, Exclusive, Mover, PassReport, Result};
use anywarp_runtime::{Buffer, Slice, SliceMut};

use crate::streams::ROUNDS;
use crate::{Disturbance, Meter, ModelLoop, Pool, Scatter, Statistic, TransferKind, latency, time};

/// How one side's tokens are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    /// Scattered blocks, by a list on the host.
    Blocks,
    /// Consecutive blocks, by a list on the host.
    BlocksInOrder,
    /// Scattered tokens, by slots on the device.
    Slots,
    /// The tokens of scattered blocks, in order, by slots on the device: as prefill has them.
    SlotsInOrder,
}

/// The times from the start of a [`Mover`]'s call on an idle device, by the host's clock.
#[derive(Clone, Copy, Debug)]
pub struct Milestones {
    /// Until the call returns.
    pub call: Duration,
    /// Until the host has seen that layer 0 has arrived.
    pub first_layer: Duration,
    /// Until it has seen that all have.
    pub all: Duration,
}

/// Work for a meter: some tokens, from one pool to another.
#[derive(Debug)]
pub struct TransferCase {
    kind: TransferKind,
    pools: [Pool; 2],
    tokens: usize,
    /// Blocks, or slots.
    scatters: [Scatter; 2],
    slots: [Option<Buffer<i64>>; 2],
    scales: Buffer<f32>,
}

impl TransferCase {
    /// `tokens` must be whole blocks of both pools, and fit in them.
    pub fn new(
        meter: &mut Meter,
        kind: TransferKind,
        pools: [Pool; 2],
        selections: [Selection; 2],
        tokens: usize,
    ) -> Result<Self> {
        let device = meter.stream.device();
        let (from, to) = meter.ends(kind);
        let bytes = [from.len(), to.len()];
        let scatters = [0, 1].map(|side| {
            let blocks = pools[side].blocks_in(bytes[side]);
            let size = pools[side].shape.block_size;
            match selections[side] {
                Selection::Blocks | Selection::SlotsInOrder => {
                    Scatter::new(blocks, tokens / size, side as u64)
                }
                Selection::BlocksInOrder => Scatter::new(blocks, tokens / size, 0).in_order(),
                Selection::Slots => Scatter::new(blocks * size, tokens, side as u64),
            }
        });
        let [src_slots, dst_slots] = [0, 1].map(|side| {
            let size = match selections[side] {
                Selection::Blocks | Selection::BlocksInOrder => return Ok(None),
                Selection::Slots => 1,
                Selection::SlotsInOrder => pools[side].shape.block_size as i64,
            };
            let firsts = scatters[side].all().iter().map(|&n| i64::from(n) * size);
            let slots: Vec<_> = firsts.flat_map(|first| first..first + size).collect();
            device.alloc_from(&slots).map(Some)
        });
        let shape = pools[0].shape;
        let scales = device.alloc_from(&vec![0.037; shape.layers * shape.parts])?;
        Ok(Self {
            kind,
            pools,
            tokens,
            scatters,
            slots: [src_slots?, dst_slots?],
            scales,
        })
    }

    /// The blocks, or slots, of the source and of the destination.
    pub fn scatters(&self) -> &[Scatter; 2] {
        &self.scatters
    }

    /// The size of the plain copy that has as much traffic: over the bus, if the transfer crosses
    /// it.
    pub fn bytes(&self) -> usize {
        let [read, written] = self
            .pools
            .map(|p| self.tokens / p.shape.block_size * p.shape.block_bytes());
        match self.kind {
            TransferKind::OnDevice => read.midpoint(written),
            TransferKind::Offload | TransferKind::ToPageable => written,
            TransferKind::Onboard | TransferKind::FromPageable => read,
        }
    }

    /// The time of one call of `copy` on the device. Over the bus, a [`Mover`]'s [`latency`].
    pub fn time(&self, meter: &mut Meter) -> Result<Duration> {
        let stream = meter.stream.clone();
        let (from, mut to) = meter.ends(self.kind);
        if self.kind == TransferKind::OnDevice {
            return time(&stream, |call| {
                let (src, dst) = self.sides(from, to.slice_mut(..), call)?;
                anywarp_kv::copy(&stream, src, dst)
            });
        }
        let mut mover = Mover::new(&stream.device())?;
        latency(&stream, |call| {
            let (src, dst) = self.sides(from, to.slice_mut(..), call)?;
            Ok(mover.copy(&stream, src, dst)?.all().synchronize()?)
        })
    }

    /// The median of each of a [`Mover`]'s milestones.
    pub fn milestones(&self, meter: &mut Meter) -> Result<Milestones> {
        let stream = meter.stream.clone();
        let mut mover = Mover::new(&stream.device())?;
        let (from, mut to) = meter.ends(self.kind);
        let mut samples = Vec::new();
        for round in 0..ROUNDS {
            let start = Instant::now();
            let (src, dst) = self.sides(from, to.slice_mut(..), round)?;
            let arrival = mover.copy(&stream, src, dst)?;
            let call = start.elapsed();
            arrival.layer(0).synchronize()?;
            let first_layer = start.elapsed();
            arrival.all().synchronize()?;
            samples.push(Milestones {
                call,
                first_layer,
                all: start.elapsed(),
            });
        }
        let median = |of: fn(&Milestones) -> Duration| {
            Statistic::Median.of(samples.iter().map(of).collect())
        };
        Ok(Milestones {
            call: median(|sample| sample.call),
            first_layer: median(|sample| sample.first_layer),
            all: median(|sample| sample.all),
        })
    }

    /// What a [`Mover`] chooses for this transfer, found by making it once.
    pub fn passes(&self, meter: &mut Meter) -> Result<Vec<PassReport>> {
        let stream = meter.stream.clone();
        let (from, to) = meter.ends(self.kind);
        let (src, dst) = self.sides(from, to, 0)?;
        let mut mover = Mover::new(&stream.device())?;
        let arrival = mover.copy(&stream, src, dst)?;
        arrival.all().synchronize()?;
        Ok(arrival.passes().to_vec())
    }

    /// The [`time`] of one of a [`Mover`]'s calls, among others that are queued back to back.
    pub fn time_queued(&self, meter: &mut Meter) -> Result<Duration> {
        let stream = meter.stream.clone();
        let device = meter.stream.device();
        let mut mover = Mover::new(&device)?;
        let (from, mut to) = meter.ends(self.kind);
        time(&stream, |call| {
            let (src, dst) = self.sides(from, to.slice_mut(..), call)?;
            Ok(stream.wait(mover.copy(&device, src, dst)?.all())?)
        })
    }

    /// What it does to `model` when a [`Mover`] makes this transfer.
    pub fn beside(&self, meter: &mut Meter, model: &mut ModelLoop) -> Result<Disturbance> {
        Self::all_beside(std::slice::from_ref(self), meter, model)
    }

    /// What it does to `model` when a [`Mover`] makes these transfers in turn.
    pub fn all_beside(
        cases: &[Self],
        meter: &mut Meter,
        model: &mut ModelLoop,
    ) -> Result<Disturbance> {
        let stream = meter.stream.clone();
        let mut mover = Mover::new(&stream.device())?;
        model.beside(&stream, || {
            cases.iter().try_for_each(|case| {
                let (from, to) = meter.ends(case.kind);
                let (src, dst) = case.sides(from, to, 0)?;
                Ok(stream.wait(mover.copy(&stream, src, dst)?.all())?)
            })
        })
    }

    fn sides<'a>(
        &'a self,
        from: Slice<'a, u8>,
        to: SliceMut<'a, u8>,
        call: usize,
    ) -> Result<(Cache<'a>, Cache<'a, Exclusive>)> {
        let src = self.choose(0, self.pools[0].source(from)?, call);
        Ok((src, self.choose(1, self.pools[1].target(to)?, call)))
    }

    fn choose<'a, A>(&'a self, side: usize, cache: Cache<'a, A>, call: usize) -> Cache<'a, A> {
        let scatter = &self.scatters[side];
        let converts = self.pools[0].shape.dtype != self.pools[1].shape.dtype;
        let cache = if converts {
            cache.scales(&self.scales)
        } else {
            cache
        };
        match &self.slots[side] {
            Some(slots) => {
                let start = call * self.tokens % slots.len();
                cache.slots(slots.slice(start..start + self.tokens))
            }
            None => cache.blocks(scatter.set(call)),
        }
    }
}
