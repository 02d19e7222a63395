//! Batched copies between addresses that the host lists, in any kind of memory.
//!
//! A driver copy costs microseconds however small it is, so small pieces go through one kernel.
//! Pageable memory first passes through pinned scratch memory.

use anywarp_runtime::{Event, Stream, Uses};
use anywarp_sys::{self as sys, Table};

use super::reach::Reach;
use crate::crew::{self, Stores};
use crate::engine::{INLINE_WORDS, Job, Lists, Way};
use crate::rows::{self, Rows};
use crate::{Error, Result, overlap};

/// From this size on, the driver's copies over the bus are as fast as a kernel, and use no SMs.
const LARGE_PIECE: usize = 4 << 20;
/// The same for its batched copies, out and in.
const LARGE_ENTRIES: [usize; 2] = [64 << 10, 32 << 10];
/// Packing pageable pieces pays from this many on, or when they fill the scratch memory.
const FEWEST_PACKED: usize = 8;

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
    let is_captured = stream.is_captured_elsewhere()?;
    if matches!(reach[0], Pageable | Reach::PartlyPageable) && !is_captured {
        // Pageable memory is read at once, and work that is already queued may yet write it.
        stream.synchronize()?;
    }
    if bytes == 0 || (order == Order::Listed && overlap::among_pieces(src, dst, bytes).is_some()) {
        reach = [Reach::Other; 2];
    }
    let is_much =
        src.len() >= FEWEST_PACKED || src.len().saturating_mul(bytes) > Stream::SCRATCH_BYTES;
    let can_pack = is_much && !is_captured;
    let is_created = sys::Stream::from_raw(stream.raw()) > sys::Stream::PER_THREAD;
    let can_batch =
        is_created && !is_captured && rows::can_batch(stream.device().info().driver().table());
    // Another's graph cannot keep uploaded tables alive, so there each launch carries its own.
    let per_launch = if is_captured {
        INLINE_WORDS / 2
    } else {
        Stream::SCRATCH_BYTES / 16
    };
    let crossing = match reach {
        [Device, Pinned] => Some(Way::Out),
        [Pinned, Device] => Some(Way::In),
        _ => None,
    };
    // SAFETY: the caller vouches for the pieces, and each way is given memory that it reaches.
    unsafe {
        match (reach, crossing) {
            ([Pageable, Device], _) if can_pack => batch.upload(),
            ([Device, Pageable], _) if can_pack => batch.download(),
            _ if src.len() < 2 => batch.one_by_one(),
            (_, Some(way)) if can_batch && bytes >= LARGE_ENTRIES[way as usize] => {
                batch.by_driver()
            }
            (_, Some(_)) if bytes >= LARGE_PIECE => batch.one_by_one(),
            (_, Some(_)) | ([Device, Device], _) => batch
                .chunks(per_launch)
                .try_for_each(|chunk| chunk.by_kernel(crossing)),
            _ => batch.one_by_one(),
        }
    }
}

/// The `bytes` bytes from `offset` on of each piece.
#[derive(Clone, Copy)]
struct Batch<'a> {
    stream: &'a Stream,
    src: &'a [u64],
    dst: &'a [u64],
    offset: u64,
    bytes: usize,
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

    /// # Safety
    ///
    /// As for [`copy_batch`].
    unsafe fn one_by_one(self) -> Result<()> {
        // SAFETY: the caller vouches for the pieces, and none of them is the runtime's to order.
        Ok(unsafe {
            self.stream.submit(&Uses::new(), |driver, raw| {
                self.rows().try_for_each(|row| row.queue(driver, raw))
            })
        }?)
    }

    /// # Safety
    ///
    /// As for [`copy_batch`], on a stream that the driver's batched copy takes.
    unsafe fn by_driver(self) -> Result<()> {
        // SAFETY: the caller vouches for the pieces, and none of them is the runtime's to order.
        Ok(unsafe {
            self.stream.submit(&Uses::new(), |driver, raw| {
                rows::queue_batches(driver, raw, self.rows())
            })
        }?)
    }

    /// # Safety
    ///
    /// As for [`copy_batch`], and kernels must be able to reach every piece.
    unsafe fn by_kernel(self, crossing: Option<Way>) -> Result<()> {
        // SAFETY: the caller vouches for the pieces.
        unsafe { launch(self.stream, self.rows(), self.bytes, crossing) }
    }

    /// Parts that each fit in scratch memory: several small pieces, or some of a large one.
    fn trips(self) -> impl Iterator<Item = Self> {
        const ROOM: usize = Stream::SCRATCH_BYTES;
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
        [Way::In, Way::Out].map(|way| {
            let packed = (scratch..).step_by(self.bytes);
            self.rows().zip(packed).map(move |(row, packed)| match way {
                Way::In => Rows { to: packed, ..row },
                Way::Out => Rows {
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
        self.trips().try_for_each(|trip| {
            self.stream.with_scratch(|scratch| {
                let [pack, unpack] = trip.through(scratch);
                // SAFETY: the caller vouches for the pieces. The host and kernels both reach the
                // scratch memory, which is ours until the launch has finished.
                unsafe {
                    crew::copy(pack, Stores::Cached);
                    launch(self.stream, unpack, trip.bytes, Some(Way::In))
                }
            })
        })
    }

    /// The device packs each trip while the host unpacks the one before.
    ///
    /// # Safety
    ///
    /// As for [`copy_batch`], with the sources on the device and the destinations on the host.
    unsafe fn download(self) -> Result<()> {
        let finish = |(packed, unpack): (Event, _)| {
            packed.synchronize()?;
            // SAFETY: the caller vouches for the pieces, and earlier work on the stream is over.
            unsafe { crew::copy(unpack, Stores::Streamed) };
            Ok(())
        };
        let take_turns = |scratches: [u64; 2]| {
            let mut pending = None;
            for (trip, &scratch) in self.trips().zip(scratches.iter().cycle()) {
                let [pack, unpack] = trip.through(scratch);
                // SAFETY: the caller vouches for the pieces, and the trip that last used this
                // scratch memory has been unpacked.
                unsafe { launch(self.stream, pack, trip.bytes, Some(Way::Out))? };
                pending
                    .replace((self.stream.record()?, unpack))
                    .map_or(Ok(()), finish)?;
            }
            pending.map_or(Ok(()), finish)
        };
        self.stream
            .with_scratch(|a| self.stream.with_scratch(|b| take_turns([a, b])))
    }
}

/// Queues one kernel for single rows of `bytes` bytes.
///
/// # Safety
///
/// As for [`copy_batch`], and kernels must be able to reach every row.
unsafe fn launch(
    stream: &Stream,
    rows: impl Iterator<Item = Rows> + Clone,
    bytes: usize,
    trickles: Option<Way>,
) -> Result<()> {
    let addresses = rows
        .clone()
        .map(|row| row.from)
        .chain(rows.map(|row| row.to));
    let mut lists = Lists::default();
    let job = Job::of_listed_pairs(stream, addresses.collect(), bytes, &mut lists)?;
    // SAFETY: the caller vouches for the rows.
    unsafe { super::run(stream, &Job { trickles, ..job }, lists) }
}
