//! The measuring that `anywarp kv bench` and the project's benchmarks share.
//!
//! [`Sampling`] is the timing loop of them all. The rest times KV transfers against a machine's
//! copy ceilings. Data is random, blocks are scattered, and consecutive calls move different
//! blocks, so that nothing is found in a cache. Times are the device's, for calls queued back to
//! back, which makes them the host's too when the host is the slower.

mod model;
mod pieces;
mod pools;
mod sampling;
mod streams;
mod transfers;

use std::time::Duration;

use anywarp_kv::Error;
use anywarp_runtime::{Buffer, Device, PageableBuffer, PinnedBuffer, Slice, SliceMut, Stream};

pub use self::model::{Disturbance, ModelLoop};
pub use self::pieces::Pieces;
pub use self::pools::{Pool, Scatter};
pub use self::sampling::{Sampling, Statistic, host_time};
pub use self::streams::{latency, time};
pub use self::transfers::{Milestones, Selection, TransferCase};

/// Memory to move data about in, and a stream to do it on.
#[derive(Debug)]
pub struct Meter {
    /// The stream that times are taken on.
    pub stream: Stream,
    /// Device memory to copy from.
    pub source: Buffer<u8>,
    /// As much again, to copy to.
    pub target: Buffer<u8>,
    /// Half as much pinned memory.
    pub host: PinnedBuffer<u8>,
    /// As much pageable memory as that.
    pub pageable: PageableBuffer<u8>,
}

/// Where a transfer reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferKind {
    /// Within the device.
    OnDevice,
    /// From the device to pinned memory.
    Offload,
    /// From pinned memory to the device.
    Onboard,
    /// From the device to pageable memory.
    ToPageable,
    /// From pageable memory to the device.
    FromPageable,
}

impl TransferKind {
    /// Whether it leaves the device.
    pub fn is_out(self) -> bool {
        matches!(self, Self::Offload | Self::ToPageable)
    }
}

impl Meter {
    /// Allocates `bytes` twice on the device, and half of that twice on the host.
    pub fn new(device: &Device, bytes: usize) -> Result<Self, Error> {
        let stream = device.new_stream()?;
        let mut host = device.alloc_pinned::<u8>(bytes.div_ceil(2))?;
        let mut rng = fastrand::Rng::with_seed(0);
        // Read as f16 or bf16, these are of either sign and of the sizes that a model gives.
        for word in host.write()?.chunks_mut(8) {
            let bits = rng.u64(..) & 0x83ff_83ff_83ff_83ff | 0x3c00_3c00_3c00_3c00;
            word.copy_from_slice(&bits.to_le_bytes()[..word.len()]);
        }
        let mut source = stream.alloc(bytes)?;
        let mut target = stream.alloc(bytes)?;
        for buffer in [&mut source, &mut target] {
            for half in buffer.slice_mut(..).chunks_mut(host.len()) {
                stream.copy(host.slice(..half.len()), half)?;
            }
        }
        Ok(Self {
            stream,
            source,
            target,
            pageable: device.pageable(host.to_host()?),
            host,
        })
    }

    /// The memory that a transfer of this kind reads, and the memory that it writes.
    pub fn ends(&mut self, kind: TransferKind) -> (Slice<'_, u8>, SliceMut<'_, u8>) {
        match kind {
            TransferKind::OnDevice => (self.source.slice(..), self.target.slice_mut(..)),
            TransferKind::Offload => (self.source.slice(..), self.host.slice_mut(..)),
            TransferKind::Onboard => (self.host.slice(..), self.target.slice_mut(..)),
            TransferKind::ToPageable => (self.source.slice(..), self.pageable.slice_mut(..)),
            TransferKind::FromPageable => (self.pageable.slice(..), self.target.slice_mut(..)),
        }
    }

    /// The time of the driver's own copy of `bytes` contiguous bytes between the same memories,
    /// but with pinned memory in place of pageable.
    pub fn ceiling(&mut self, kind: TransferKind, bytes: usize) -> Result<Duration, Error> {
        let stream = self.stream.clone();
        let (from, mut to) = self.ends(match kind {
            TransferKind::ToPageable => TransferKind::Offload,
            TransferKind::FromPageable => TransferKind::Onboard,
            kind => kind,
        });
        // The driver is slower from odd addresses, and a ceiling should be its best.
        let pitch = bytes.next_multiple_of(512);
        let places = (from.len().min(to.len()) / pitch).max(1);
        time(&stream, |call| {
            let start = call % places * pitch;
            stream.copy(
                from.slice(start..start + bytes),
                to.slice_mut(start..start + bytes),
            )
        })
        .map_err(Error::from)
    }
}
