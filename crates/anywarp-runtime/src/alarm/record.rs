//! The pinned memory in which a failing kernel leaves its report.

use std::fmt::Write;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use anywarp_sys::CallError;
use parking_lot::Mutex;

use crate::driver::{Context, PinnedMemory};
use crate::timeline::StreamRegistry;

/// Addresses have 48 bits. A kernel adds an offset to the address of its messages and stores the
/// sum, so a number in the other 16 comes back with it, and kernels need know nothing of that.
const ADDRESS_BITS: u32 = 48;
const ADDRESS: u64 = (1 << ADDRESS_BITS) - 1;

/// Messages are aligned to 8 bytes, and these bits of the sum say which details come with one.
const DETAILS: u64 = 7;
const POSITION: u64 = 1;
const INDEX: u64 = 2;
const SIGNED_INDEX: u64 = 3;
const RANGE: u64 = 4;

pub(crate) const RECORD_BYTES: u64 = size_of::<Fields>() as u64;
pub(super) const RECORDS_PER_BLOCK: u64 = 256;
const BLOCKS_PER_PAGE: u64 = 4;

/// Puts `number` in the bits that `address` leaves unused.
#[inline]
pub(crate) fn pack(address: u64, number: u16) -> u64 {
    assert!(address <= ADDRESS, "an address has more than 48 bits");
    address | u64::from(number) << ADDRESS_BITS
}

/// The inverse of [`pack`].
#[inline]
fn unpack(packed: u64) -> (u64, u16) {
    (packed & ADDRESS, (packed >> ADDRESS_BITS) as u16)
}

/// Says where a kernel reports a failure, and under what number. See [`SchedulerStream::tag`](crate::raw::SchedulerStream::tag).
#[derive(Clone, Copy, Debug, Default)]
pub struct FailureTag(pub(crate) u64);

impl FailureTag {
    /// The address of the record and the work's number, unless this is the default.
    #[inline]
    pub(crate) fn parts(self) -> Option<(u64, u16)> {
        (self.0 != 0).then(|| unpack(self.0))
    }
}

/// `anywarp-lang/src/ir/report.rs` names these offsets and the numbers of the details above, and
/// `graph/begin_run.ptx` and `raw/move_report.ptx` know the offsets too.
///
/// A kernel in CUDA C++ sets only `word`. In one from `#[gpu_kernel]`, the thread that wins `claim`
/// writes the details and then releases `word`, so the host may read them as soon as it sees that.
#[repr(C, align(64))]
pub(crate) struct Fields {
    word: AtomicU64,
    /// For a graph, the first of its runs in which the failure can have happened. In a scheduler's
    /// ring, whether the scheduler has taken the report.
    run: AtomicU64,
    /// An index and a length, or the two ends of a range.
    values: [AtomicU64; 2],
    block: [AtomicU32; 3],
    thread: [AtomicU32; 3],
    claim: AtomicU32,
}

const _: () = {
    assert!(offset_of!(Fields, word) == 0 && offset_of!(Fields, run) == 8);
    assert!(offset_of!(Fields, values) == 16 && offset_of!(Fields, block) == 32);
    assert!(offset_of!(Fields, thread) == 44 && offset_of!(Fields, claim) == 56);
};

/// Room for one report. Dropping it frees the room, so no kernel that has its address may be left.
pub(crate) struct Record {
    address: u64,
    pool: Arc<RecordPool>,
}

/// What a kernel has reported.
pub(crate) struct Report {
    /// The number that was packed with its messages.
    pub(crate) number: u16,
    pub(crate) message: String,
}

impl Record {
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    fn fields(&self) -> &Fields {
        // SAFETY: this value keeps the pool.
        unsafe { Fields::at(self.address) }
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.fields().is_raised()
    }

    pub(crate) fn run(&self) -> &AtomicU64 {
        &self.fields().run
    }

    pub(super) fn read(&self) -> Option<Report> {
        self.fields().read()
    }

    /// Makes room for another report.
    pub(crate) fn clear(&self) {
        self.fields().clear();
    }
}

impl Fields {
    /// # Safety
    ///
    /// `address` must be that of a record, whose pool lives for `'a`.
    #[inline]
    pub(crate) unsafe fn at<'a>(address: u64) -> &'a Self {
        // SAFETY: the pool keeps the memory, which is aligned, and every access to it is atomic.
        unsafe { &*(address as *const Self) }
    }

    #[inline]
    pub(super) fn is_raised(&self) -> bool {
        self.word.load(Ordering::Acquire) != 0
    }

    /// In a ring, whether there is a report that has not been taken.
    #[inline]
    pub(crate) fn has_new_report(&self) -> bool {
        self.is_raised() && self.run.load(Ordering::Relaxed) == 0
    }

    /// In a ring, reads the report and marks it as taken. Clearing it would let the kernel's other
    /// threads report again.
    pub(crate) fn take(&self) -> Option<Report> {
        self.read()
            .inspect(|_| self.run.store(1, Ordering::Relaxed))
    }

    /// In a ring, makes it as it was at first.
    pub(super) fn reset(&self) {
        self.run.store(0, Ordering::Relaxed);
        self.clear();
    }

    pub(super) fn read(&self) -> Option<Report> {
        let word = self.word.load(Ordering::Acquire);
        if word == 0 {
            return None;
        }
        let (address, number) = unpack(word & !DETAILS);
        // SAFETY: whoever launched the kernel promised that it stores only addresses within the
        // static table that it was given.
        let mut message = unsafe { *(address as *const &str) }.to_owned();
        let [first, second] = self.values.each_ref().map(|v| v.load(Ordering::Relaxed));
        let _ = match word & DETAILS {
            INDEX => write!(message, ": the len is {second} but the index is {first}"),
            SIGNED_INDEX => {
                let index = first.cast_signed();
                write!(message, ": the len is {second} but the index is {index}")
            }
            RANGE => write!(message, ": it is {first}..{second}"),
            _ => Ok(()),
        };
        if word & DETAILS >= POSITION {
            let block = coordinates(&self.block);
            let thread = coordinates(&self.thread);
            let _ = write!(message, ", in block {block}, thread {thread}");
        }
        Some(Report { number, message })
    }

    fn clear(&self) {
        self.claim.store(0, Ordering::Relaxed);
        self.word.store(0, Ordering::Release);
    }
}

fn coordinates(axes: &[AtomicU32; 3]) -> String {
    let [x, y, z] = axes.each_ref().map(|axis| axis.load(Ordering::Relaxed));
    format!("({x}, {y}, {z})")
}

impl Drop for Record {
    fn drop(&mut self) {
        self.clear();
        self.pool.pages.lock().free.push(self.address);
    }
}

/// A device's records. Pinning memory is slow, so they are made a page at a time, on first use.
pub(super) struct RecordPool {
    context: Arc<Context>,
    streams: Arc<StreamRegistry>,
    pages: Mutex<Pages>,
}

#[derive(Default)]
struct Pages {
    memory: Vec<PinnedMemory>,
    /// The addresses of single records, and of whole blocks of them.
    free: Vec<u64>,
    free_blocks: Vec<u64>,
}

impl RecordPool {
    pub(super) fn new(context: &Arc<Context>, streams: &Arc<StreamRegistry>) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(context),
            streams: Arc::clone(streams),
            pages: Mutex::default(),
        })
    }

    pub(super) fn take(self: &Arc<Self>) -> Result<Arc<Record>, CallError> {
        let reused = self.pages.lock().free.pop();
        let address = match reused {
            Some(address) => address,
            None => {
                let first = self.take_block()?;
                let others = (1..RECORDS_PER_BLOCK).rev();
                let others = others.map(|index| first + index * RECORD_BYTES);
                self.pages.lock().free.extend(others);
                first
            }
        };
        let pool = Arc::clone(self);
        Ok(Arc::new(Record { address, pool }))
    }

    /// The address of the first of [`RECORDS_PER_BLOCK`] consecutive records, which are all zeros.
    pub(super) fn take_block(&self) -> Result<u64, CallError> {
        const BLOCK_BYTES: u64 = RECORDS_PER_BLOCK * RECORD_BYTES;
        let mut pages = self.pages.lock();
        if let Some(first) = pages.free_blocks.pop() {
            return Ok(first);
        }
        let page = PinnedMemory::zeroed(&self.context, (BLOCKS_PER_PAGE * BLOCK_BYTES) as usize)?;
        let first = page.address();
        let others = (1..BLOCKS_PER_PAGE).map(|index| first + index * BLOCK_BYTES);
        pages.free_blocks.extend(others);
        pages.memory.push(page);
        Ok(first)
    }

    pub(super) fn give_back_block(&self, first: u64) {
        self.pages.lock().free_blocks.push(first);
    }
}

impl Drop for RecordPool {
    fn drop(&mut self) {
        let memory = std::mem::take(&mut self.pages.get_mut().memory);
        if !memory.is_empty() && !self.streams.wait_until_safe_to_free() {
            // Kernels that might store there may still be queued.
            std::mem::forget(memory);
        }
    }
}
