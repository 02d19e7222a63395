//! Times KV transfers against a machine's copy ceilings.
//!
//! `anywarp kv bench` and the project's benchmarks share this, so that they measure alike. Data is
//! random, blocks are scattered, and consecutive calls move different blocks, so that nothing is
//! found in a cache. Times are the device's, for calls queued back to back, which makes them the
//! host's too when the host is the slower.

mod decode;
mod pieces;
mod pools;
mod transfers;

use std::time::{Duration, Instant};

use anywarp_kv::Error;
use anywarp_runtime::{Buffer, Device, PageableBuffer, PinnedBuffer, Slice, SliceMut, Stream};

pub use self::decode::Decode;
pub use self::pieces::Pieces;
pub use self::pools::{Pool, Scatter};
pub use self::transfers::{Case, Choice};

/// How many times a measurement is repeated.
const ROUNDS: usize = 7;
/// About how long each round lasts.
const ROUND: Duration = Duration::from_millis(3);

/// A call that takes longer than this is timed only twice.
const SLOW_CALL: Duration = Duration::from_millis(8);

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
pub enum Route {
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

impl Route {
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

    /// The memory that `route` reads, and the memory that it writes.
    pub fn ends(&mut self, route: Route) -> (Slice<'_, u8>, SliceMut<'_, u8>) {
        match route {
            Route::OnDevice => (self.source.slice(..), self.target.slice_mut(..)),
            Route::Offload => (self.source.slice(..), self.host.slice_mut(..)),
            Route::Onboard => (self.host.slice(..), self.target.slice_mut(..)),
            Route::ToPageable => (self.source.slice(..), self.pageable.slice_mut(..)),
            Route::FromPageable => (self.pageable.slice(..), self.target.slice_mut(..)),
        }
    }

    /// The time of the driver's own copy of `bytes` contiguous bytes along `route`, with pinned
    /// memory in place of pageable.
    pub fn ceiling(&mut self, route: Route, bytes: usize) -> Result<Duration, Error> {
        let stream = self.stream.clone();
        let (from, mut to) = self.ends(match route {
            Route::ToPageable => Route::Offload,
            Route::FromPageable => Route::Onboard,
            route => route,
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

/// The time of one call of `work`, which queues on `stream` and is told how many came before it.
/// It is the fastest of several rounds of calls, each behind one call that is not timed.
pub fn time<E: From<anywarp_runtime::Error>>(
    stream: &Stream,
    mut work: impl FnMut(usize) -> Result<(), E>,
) -> Result<Duration, E> {
    let mut done = 0;
    let mut round = |calls: u32| {
        work(done)?;
        let start = stream.record_timed()?;
        (1..=calls as usize).try_for_each(|call| work(done + call))?;
        done += calls as usize + 1;
        Ok::<_, E>(stream.record_timed()?.since(&start)? / calls)
    };
    let once = round(1)?;
    if once > SLOW_CALL {
        return Ok(once.min(round(1)?));
    }
    let calls = ROUND.div_duration_f64(once) as u32;
    fastest(|| round(calls.clamp(2, 256)))
}

/// The host's time from one call of `work`, with nothing else queued, until `stream` is idle again.
/// It is the fastest of several.
pub fn latency<E: From<anywarp_runtime::Error>>(
    stream: &Stream,
    mut work: impl FnMut(usize) -> Result<(), E>,
) -> Result<Duration, E> {
    let mut call = 0;
    stream.synchronize()?;
    fastest(|| {
        let start = Instant::now();
        call += 1;
        work(call)?;
        stream.synchronize()?;
        Ok(start.elapsed())
    })
}

/// Whatever else uses the machine, and above all its bus, can only add time.
fn fastest<E>(round: impl FnMut() -> Result<Duration, E>) -> Result<Duration, E> {
    Ok(sorted_rounds(round)?[0])
}

fn sorted_rounds<E>(round: impl FnMut() -> Result<Duration, E>) -> Result<Vec<Duration>, E> {
    let times = std::iter::repeat_with(round).take(ROUNDS);
    let mut times = times.collect::<Result<Vec<_>, E>>()?;
    times.sort_unstable();
    Ok(times)
}
