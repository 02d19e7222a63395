//! Batched copies between addresses that the host lists, in any kind of memory.
//!
//! A driver copy costs microseconds however small it is, so small pieces go through one kernel.
//! Pageable memory first passes through pinned scratch memory. Large pieces go to the copy engines,
//! in bursts that let other streams' copies pass.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use anywarp_runtime::raw::{DeviceExt, Mode, SCRATCH_BYTES, StreamExt};
use anywarp_runtime::{Buffer, Event, Stream, Uses};
use anywarp_sys::{self as sys, Table};

use super::reach::Reach;
use crate::engine::{CopyJob, INLINE_WORDS, Lists};
use crate::host_copy::{self, Stores};
use crate::pacing::Pacer;
use crate::profile::Direction;
use crate::rows::{self, Rows};
use crate::{BusProfile, Error, Result, overlap};

const MIN_MEASURED_BYTES: usize = 4 << 20;

/// How [`copy_batch_with`] made its copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchRoute {
    /// A driver call for each piece, in order. It suits any memory.
    OneByOne,
    /// The driver's batched copy, between the device and pinned memory.
    Batched,
    /// One kernel for many pieces, within the device or between it and pinned memory.
    Kernel,
    /// A kernel and host threads, which meet in pinned scratch memory. It is for pageable memory.
    Packed,
}

impl fmt::Display for BatchRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OneByOne => "a copy for each piece",
            Self::Batched => "batched copies",
            Self::Kernel => "kernel",
            Self::Packed => "packed in pinned memory",
        })
    }
}

/// What may be assumed about the pieces of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// No destination overlaps another or a source, so they can be copied in any order.
    Any,
    /// The result must be that of copying them one after another.
    Listed,
}

/// Queues copies of `bytes` bytes from each address of `src` to the matching one of `dst`, in the
/// fastest way for their size and place. With pageable memory, it waits for the stream.
///
/// # Safety
///
/// Every piece must be valid memory until its copy has finished, and nothing else may use the
/// destinations meanwhile. The stream must not be one of [`Device::capture`]'s.
///
/// [`Device::capture`]: anywarp_runtime::Device::capture
pub unsafe fn copy_batch(
    stream: &Stream,
    src: &[u64],
    dst: &[u64],
    bytes: usize,
    order: Order,
) -> Result<()> {
    // Smaller batches gain too little from a better route to pay for measuring the bus.
    let is_large = src.len().saturating_mul(bytes) >= MIN_MEASURED_BYTES;
    let profile = match is_large && stream.mode()? == Mode::Running {
        true => BusProfile::of(&stream.device()),
        false => BusProfile::H100,
    };
    // SAFETY: the caller makes the same promises.
    unsafe { copy_batch_with(stream, src, dst, bytes, order, &profile) }.map(drop)
}

/// As [`copy_batch`], but it chooses its route by the thresholds in `profile`, and returns that.
///
/// # Safety
///
/// As for [`copy_batch`].
pub unsafe fn copy_batch_with(
    stream: &Stream,
    src: &[u64],
    dst: &[u64],
    bytes: usize,
    order: Order,
    profile: &BusProfile,
) -> Result<BatchRoute> {
    use Reach::{Device, Pageable, Pinned};
    if src.len() != dst.len() {
        return Err(Error::Mismatch {
            what: "pieces",
            src: src.len(),
            dst: dst.len(),
        });
    }
    let batch = Batch {
        stream,
        src,
        dst,
        offset: 0,
        bytes,
        profile,
    };
    let mut reach = [Reach::Other; 2];
    let inquire = |_: &Table, _| {
        reach = [
            Reach::of(stream, src, bytes)?,
            Reach::of(stream, dst, bytes)?,
        ];
        Ok(())
    };
    // SAFETY: it queues nothing.
    unsafe { stream.submit(&Uses::new(), inquire)? };
    let is_captured = stream.mode()? != Mode::Running;
    if matches!(reach[0], Pageable | Reach::PartlyPageable) && !is_captured {
        // Pageable memory is read at once, and work that is already queued may yet write it.
        stream.synchronize()?;
    }
    if bytes == 0 || (order == Order::Listed && overlap::among_pieces(src, dst, bytes).is_some()) {
        reach = [Reach::Other; 2];
    }
    let is_much =
        src.len() >= profile.min_packed_pieces || src.len().saturating_mul(bytes) > SCRATCH_BYTES;
    let can_pack = is_much && !is_captured;
    let is_created = sys::Stream::from_raw(stream.raw()) > sys::Stream::PER_THREAD;
    let can_batch =
        is_created && !is_captured && rows::can_batch(stream.device().info().driver().table());
    // A graph that other code is capturing cannot keep an uploaded list of addresses alive. There,
    // each launch takes only as many pairs as fit in its own parameter.
    let per_launch = if is_captured {
        INLINE_WORDS / 2
    } else {
        SCRATCH_BYTES / (2 * size_of::<u64>())
    };
    let crossing = match reach {
        [Device, Pinned] => Some(Direction::Offload),
        [Pinned, Device] => Some(Direction::Onboard),
        _ => None,
    };
    let suits_batch = |direction| bytes >= profile.toward(direction).min_batched_piece_bytes;
    let route = match (reach, crossing) {
        ([Pageable, Device] | [Device, Pageable], _) if can_pack => BatchRoute::Packed,
        _ if src.len() < 2 => BatchRoute::OneByOne,
        (_, Some(direction)) if can_batch && suits_batch(direction) => BatchRoute::Batched,
        (_, Some(_)) if bytes >= profile.large_piece_bytes => BatchRoute::OneByOne,
        (_, Some(_)) | ([Device, Device], _) => BatchRoute::Kernel,
        _ => BatchRoute::OneByOne,
    };
    let [from, to] = reach;
    log::debug!(
        "Batch of {} pieces of {bytes} bytes, {from:?} to {to:?}: {route}",
        src.len()
    );
    // SAFETY: the caller vouches for the pieces, and each route is given memory that it reaches.
    unsafe {
        match route {
            BatchRoute::OneByOne | BatchRoute::Batched => {
                batch.by_driver(route, crossing.filter(|_| !is_captured))?
            }
            BatchRoute::Kernel => batch
                .chunks(per_launch)
                .try_for_each(|chunk| chunk.launch(chunk.rows(), crossing))?,
            BatchRoute::Packed if from == Pageable => batch.upload()?,
            BatchRoute::Packed => batch.download()?,
        }
    }
    Ok(route)
}

/// The bytes that a device's batches have queued in each direction since the last pause. They are
/// counted across calls, since many small batches hold a copy engine as one large one does.
#[derive(Default)]
struct UnpausedBytes {
    offload: AtomicUsize,
    onboard: AtomicUsize,
}

/// The `bytes` bytes from `offset` on of each piece.
#[derive(Clone, Copy)]
struct Batch<'a> {
    stream: &'a Stream,
    src: &'a [u64],
    dst: &'a [u64],
    offset: u64,
    bytes: usize,
    profile: &'a BusProfile,
}

impl Batch<'_> {
    fn chunks(self, pairs: usize) -> impl Iterator<Item = Self> {
        let chunks = self.src.chunks(pairs).zip(self.dst.chunks(pairs));
        chunks.map(move |(src, dst)| Self { src, dst, ..self })
    }

    fn rows(self) -> impl Iterator<Item = Rows> + Clone {
        let row = move |(from, to)| Rows::one(from + self.offset, to + self.offset, self.bytes);
        self.src.iter().zip(self.dst).map(row)
    }

    /// Queues the driver's copies. If they cross the bus in a known direction, they are paced.
    ///
    /// # Safety
    ///
    /// As for [`copy_batch`]. For [`BatchRoute::Batched`], the driver must take the stream.
    unsafe fn by_driver(self, route: BatchRoute, crossing: Option<Direction>) -> Result<()> {
        let mut unpaused_bytes = 0;
        let mut burst_bytes = usize::MAX;
        let counters = self.stream.device().attachment::<UnpausedBytes>();
        let counter = crossing.map(|direction| {
            let (counter, _) = direction.arrange(&counters.offload, &counters.onboard);
            unpaused_bytes = counter.load(Ordering::Relaxed);
            burst_bytes = self.profile.toward(direction).burst_bytes;
            counter
        });
        let total = self.bytes.saturating_mul(self.src.len());
        let pauses = unpaused_bytes.saturating_add(total) > burst_bytes;
        let mut word = pauses.then(|| self.stream.alloc::<u32>(1)).transpose()?;
        let address = word.as_ref().map_or(0, Buffer::address);
        let mut uses = Uses::new();
        if let Some(word) = &mut word {
            uses.writes(word);
        }
        let mut pacer = Pacer::new(address, burst_bytes, &mut unpaused_bytes);
        // SAFETY: the caller vouches for the pieces, and none of them is the runtime's to order.
        // The word is listed, and exists if there will be a pause.
        unsafe {
            self.stream.submit(&uses, |driver, raw| match route {
                BatchRoute::Batched => pacer.queue_in_batches(driver, raw, self.rows()),
                _ => pacer.queue_in_calls(driver, raw, self.rows()),
            })?;
        }
        counter.inspect(|counter| counter.store(unpaused_bytes, Ordering::Relaxed));
        Ok(())
    }

    /// Queues one kernel for `rows`, which are single rows of this batch's size. If they cross the
    /// bus, the kernel is throttled.
    ///
    /// # Safety
    ///
    /// As for [`copy_batch`], and kernels must be able to reach every row.
    unsafe fn launch(
        self,
        rows: impl Iterator<Item = Rows> + Clone,
        crossing: Option<Direction>,
    ) -> Result<()> {
        let sources = rows.clone().map(|row| row.from);
        let addresses = sources.chain(rows.map(|row| row.to)).collect();
        let mut lists = Lists::default();
        let mut job = CopyJob::of_listed_pairs(self.stream, addresses, self.bytes, &mut lists)?;
        job.max_bytes_in_flight =
            crossing.map(|direction| self.profile.toward(direction).bytes_in_flight);
        // SAFETY: the caller vouches for the rows.
        unsafe { super::run(self.stream, &job, lists) }
    }

    /// Parts that each fit in scratch memory: several small pieces, or some of a large one.
    fn scratch_loads(self) -> impl Iterator<Item = Self> {
        const ROOM: usize = SCRATCH_BYTES;
        self.chunks((ROOM / self.bytes).max(1)).flat_map(|chunk| {
            let part = move |at| Self {
                offset: at as u64,
                bytes: ROOM.min(chunk.bytes - at),
                ..chunk
            };
            (0..chunk.bytes).step_by(ROOM).map(part)
        })
    }

    /// The copies into scratch memory, with the pieces end to end there, and those out of it.
    fn through(self, scratch: u64) -> [impl Iterator<Item = Rows> + Clone; 2] {
        [Direction::Onboard, Direction::Offload].map(|direction| {
            let packed = (scratch..).step_by(self.bytes);
            self.rows()
                .zip(packed)
                .map(move |(row, packed)| match direction {
                    Direction::Onboard => Rows { to: packed, ..row },
                    Direction::Offload => Rows {
                        from: packed,
                        ..row
                    },
                })
        })
    }

    /// # Safety
    ///
    /// As for [`copy_batch`], with the sources on the host, and ready, and the destinations on the
    /// device.
    unsafe fn upload(self) -> Result<()> {
        self.scratch_loads().try_for_each(|load| {
            self.stream.with_scratch(|scratch| {
                let [pack, unpack] = load.through(scratch);
                // SAFETY: the caller vouches for the pieces. The host and kernels both reach the
                // scratch memory, which is ours until the launch has finished.
                unsafe {
                    host_copy::copy(pack, Stores::Cached);
                    load.launch(unpack, Some(Direction::Onboard))
                }
            })
        })
    }

    /// The device packs each load while the host unpacks the one before.
    ///
    /// # Safety
    ///
    /// As for [`copy_batch`], with the sources on the device and the destinations on the host.
    unsafe fn download(self) -> Result<()> {
        let finish = |(packed, unpack): (Event, _)| {
            packed.synchronize()?;
            // SAFETY: the caller vouches for the pieces, and earlier work on the stream is over.
            unsafe { host_copy::copy(unpack, Stores::Streamed) };
            Ok(())
        };
        let double_buffered = |scratches: [u64; 2]| {
            let mut pending = None;
            for (load, &scratch) in self.scratch_loads().zip(scratches.iter().cycle()) {
                let [pack, unpack] = load.through(scratch);
                // SAFETY: the caller vouches for the pieces, and the load that last used this
                // scratch memory has been unpacked.
                unsafe { load.launch(pack, Some(Direction::Offload))? };
                pending
                    .replace((self.stream.record()?, unpack))
                    .map_or(Ok(()), finish)?;
            }
            pending.map_or(Ok(()), finish)
        };
        self.stream
            .with_scratch(|a| self.stream.with_scratch(|b| double_buffered([a, b])))
    }
}
