//! Batches of equal copies between scattered addresses.

use std::time::Duration;

use anywarp_kv::raw::{BatchRoute, Order, copy_batch, copy_batch_with};
use anywarp_kv::{BusProfile, Result};
use anywarp_runtime::Slice;

use crate::{Meter, Scatter, TransferKind, time};

/// The pieces of a batch, with other ones for each call.
#[derive(Debug)]
pub struct Pieces {
    bytes: usize,
    count: usize,
    /// Offsets in the source and the target, call after call.
    offsets: Vec<(usize, usize)>,
}

impl Pieces {
    /// Batches of `count` pieces of `bytes` bytes in memory that must have room for one.
    /// Each side's pieces start at multiples of their size plus its skew.
    pub fn new(
        meter: &mut Meter,
        kind: TransferKind,
        bytes: usize,
        count: usize,
        skews: [usize; 2],
    ) -> Self {
        let (from, to) = meter.ends(kind);
        let places = (from.len() - skews[0]).min(to.len() - skews[1]) / bytes;
        let [from, to] = [0, 1].map(|side| Scatter::new(places, count, side as u64));
        let offset = |side: usize, place: u32| place as usize * bytes + skews[side];
        let pairs = from.all().iter().zip(to.all());
        let offsets = pairs
            .map(|(&from, &to)| (offset(0, from), offset(1, to)))
            .collect();
        Self {
            bytes,
            count,
            offsets,
        }
    }

    /// The bytes in one batch.
    pub fn total(&self) -> usize {
        self.bytes * self.count
    }

    /// Where in the lists of [`Pieces::addresses`] a call's batch starts.
    pub fn start(&self, call: usize) -> usize {
        call * self.count % self.offsets.len()
    }

    /// The offsets of a call's sources and targets.
    pub fn offsets(&self, call: usize) -> &[(usize, usize)] {
        &self.offsets[self.start(call)..][..self.count]
    }

    /// The sources in `from`, and the targets in `to`, of every batch.
    ///
    /// # Panics
    ///
    /// If a piece is outside its memory.
    pub fn addresses(&self, from: Slice<'_, u8>, to: Slice<'_, u8>) -> [Vec<u64>; 2] {
        let address = |memory: Slice<'_, u8>, at| memory.slice(at..at + self.bytes).address();
        let pairs = self
            .offsets
            .iter()
            .map(|&(a, b)| (address(from, a), address(to, b)));
        pairs.unzip().into()
    }

    /// The time of one [`copy_batch`], which is C's `memcpy_batch`.
    pub fn time(&self, meter: &mut Meter, kind: TransferKind) -> Result<Duration> {
        let stream = meter.stream.clone();
        let (from, to) = meter.ends(kind);
        let addresses = self.addresses(from, to.into());
        stream.device().synchronize()?;
        let time = time(&stream, |call| {
            let [src, dst] = addresses
                .each_ref()
                .map(|list| &list[self.start(call)..][..self.count]);
            // SAFETY: the pieces are in the meter's memory, which is idle, and stays borrowed until
            // the stream has finished.
            unsafe { copy_batch(&stream, src, dst, self.bytes, Order::Any) }
        });
        stream.synchronize()?;
        time
    }

    /// The route that a batch takes, found by making one.
    pub fn route(&self, meter: &mut Meter, kind: TransferKind) -> Result<BatchRoute> {
        let stream = meter.stream.clone();
        let (from, to) = meter.ends(kind);
        let addresses = self.addresses(from, to.into());
        let [src, dst] = addresses.each_ref().map(|list| &list[..self.count]);
        let profile = BusProfile::of(&stream.device());
        stream.device().synchronize()?;
        // SAFETY: the pieces are in the meter's memory, which is idle, and stays borrowed until the
        // stream has finished.
        let route = unsafe { copy_batch_with(&stream, src, dst, self.bytes, Order::Any, &profile) };
        stream.synchronize()?;
        route
    }
}
