//! Copies within the host's memory, shared among threads: one core moves a sixth of what the bus
//! can.
//!
//! The workers start on first use and stay, since starting them costs as much as a chunk's copy.
//! The caller works too, and waits only for tasks that a worker has begun. So a copy is never
//! held up by workers that are asleep, busy with another's, or were lost in a `fork`.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use crate::rows::Rows;

/// The most threads that share one copy. More gained nothing on a 16-core Xeon.
const MAX_THREADS: usize = 12;
/// The most that a thread takes at once.
pub(crate) const TASK_BYTES: usize = 64 << 10;
/// The bytes that streaming stores must fill together.
const CACHE_LINE: usize = 64;
/// The bytes in one streaming store.
const WORD: usize = 16;
/// Less than this is streamed only if it is whole cache lines, or its ends cost more than is saved.
const MIN_STREAMED_SPAN: usize = 2048;
/// How long a worker polls for the next copy before it sleeps. Waking it takes about as long.
const SPIN_TIME: Duration = Duration::from_micros(200);

static WORKERS: LazyLock<Vec<SyncSender<Arc<SharedCopy>>>> = LazyLock::new(|| {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let spawn = |_| {
        let (sender, queue) = mpsc::sync_channel(1);
        let worker = thread::Builder::new().name("anywarp-kv-copy".into());
        worker
            .spawn(move || run_worker(&queue))
            .ok()
            .map(|_| sender)
    };
    (1..threads.min(MAX_THREADS)).map_while(spawn).collect()
});

/// How the destination is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stores {
    /// Into the caches, for a small buffer that is read at once.
    Cached,
    /// Past them, which spares reading each line before it is written.
    Streamed,
}

impl Rows {
    /// Whether [`Stores::Streamed`] is the faster way to write these rows, in a large copy.
    pub(crate) fn suits_streaming(&self) -> bool {
        let span = if self.fills_words() {
            self.bytes()
        } else {
            self.width
        };
        let low_bits = self.to as usize | self.to_pitch | self.width;
        span >= MIN_STREAMED_SPAN || low_bits.is_multiple_of(CACHE_LINE)
    }

    /// Whether the destination is aligned words with no gap, so that each row completes the cache
    /// line that the one before it began.
    fn fills_words(&self) -> bool {
        self.to_pitch == self.width && (self.to as usize | self.width).is_multiple_of(WORD)
    }
}

/// Makes the copies, in any order, and returns when all are done.
///
/// # Safety
///
/// All the rows must be host memory, whose destinations nothing else is using.
pub(crate) unsafe fn copy(rows: impl IntoIterator<Item = Rows>, stores: Stores) {
    let tasks: Vec<Rows> = rows
        .into_iter()
        .flat_map(|rows| rows.cut(TASK_BYTES))
        .collect();
    let bytes = tasks.iter().map(Rows::bytes).sum();
    // SAFETY: the caller vouches for the rows, and waits for them. `share` runs each task once, and
    // fences.
    share(tasks.len(), bytes, move |task| unsafe {
        copy_here(tasks[task], stores)
    });
}

/// Calls `run_task` with each number below `tasks`, on as many threads as so many bytes are worth,
/// and returns when all are done. Each thread fences its streaming stores.
pub(crate) fn share(tasks: usize, bytes: usize, run_task: impl Fn(usize) + Send + Sync + 'static) {
    let wanted = bytes / (2 * TASK_BYTES);
    let work = Arc::new(SharedCopy {
        tasks,
        run_task: Box::new(run_task),
        taken: AtomicUsize::new(0),
        done: AtomicUsize::new(0),
    });
    if wanted > 1 {
        for worker in WORKERS.iter().take(wanted - 1) {
            let _ = worker.try_send(Arc::clone(&work));
        }
    }
    work.run_tasks();
    while work.done.load(Ordering::Acquire) < work.tasks {
        thread::yield_now();
    }
}

fn run_worker(queue: &Receiver<Arc<SharedCopy>>) {
    while let Ok(work) = queue.recv() {
        let mut next = Some(work);
        while let Some(work) = next {
            work.run_tasks();
            next = spin_for_work(queue);
        }
    }
}

fn spin_for_work(queue: &Receiver<Arc<SharedCopy>>) -> Option<Arc<SharedCopy>> {
    let start = Instant::now();
    loop {
        match queue.try_recv() {
            Err(TryRecvError::Empty) if start.elapsed() < SPIN_TIME => thread::yield_now(),
            received => return received.ok(),
        }
    }
}

/// One call of [`share`], which does not return until every task that was taken is done.
struct SharedCopy {
    tasks: usize,
    run_task: Box<dyn Fn(usize) + Send + Sync>,
    taken: AtomicUsize,
    done: AtomicUsize,
}

impl SharedCopy {
    fn run_tasks(&self) {
        let mut done = 0;
        while let task = self.taken.fetch_add(1, Ordering::Relaxed)
            && task < self.tasks
        {
            (self.run_task)(task);
            done += 1;
        }
        // SAFETY: every x86-64 has SSE. The fence makes the streaming stores visible.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_sfence()
        };
        self.done.fetch_add(done, Ordering::Release);
    }
}

/// Copies rows on this thread.
///
/// # Safety
///
/// As for [`copy`]. After streamed stores, an `sfence` must come before any use of the destination.
#[inline]
pub(crate) unsafe fn copy_here(rows: Rows, stores: Stores) {
    #[inline(always)]
    unsafe fn each_row(rows: Rows, copy: unsafe fn(*const u8, *mut u8, usize), width: usize) {
        for row in 0..rows.count {
            let from = rows.from as usize + row * rows.from_pitch;
            let to = rows.to as usize + row * rows.to_pitch;
            // SAFETY: the caller of `copy_here` vouches for the row, and for the fence.
            unsafe { copy(from as *const u8, to as *mut u8, width) }
        }
    }

    let cached = std::ptr::copy_nonoverlapping::<u8>;
    // SAFETY: the contract is the same. A constant width makes each copy a load and a store.
    unsafe {
        match (rows.width, stores) {
            (1, _) => each_row(rows, cached, 1),
            (2, _) => each_row(rows, cached, 2),
            (4, _) => each_row(rows, cached, 4),
            (16, _) => each_row(rows, cached, 16),
            (width, Stores::Cached) => each_row(rows, cached, width),
            (width, Stores::Streamed) if rows.fills_words() => each_row(rows, stream_words, width),
            (width, Stores::Streamed) => each_row(rows, stream_row, width),
        }
    }
}

/// Copies a row, and streams its whole cache lines.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`], and an `sfence` must come before any use of `to`.
unsafe fn stream_row(from: *const u8, to: *mut u8, bytes: usize) {
    let start = to.align_offset(CACHE_LINE).min(bytes);
    let end = bytes - (bytes - start) % CACHE_LINE;
    // SAFETY: the three spans make up the row, and the second is aligned in the destination.
    unsafe {
        to.copy_from_nonoverlapping(from, start);
        stream_words(from.add(start), to.add(start), end - start);
        to.add(end)
            .copy_from_nonoverlapping(from.add(end), bytes - end);
    }
}

/// # Safety
///
/// As for [`stream_row`], and the destination must be whole, aligned words.
#[cfg(target_arch = "x86_64")]
#[inline]
unsafe fn stream_words(from: *const u8, to: *mut u8, bytes: usize) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
    // SAFETY: each word lies within the row, and is aligned in the destination.
    let stream =
        |at| unsafe { _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast())) };
    let lines = bytes - bytes % CACHE_LINE;
    for line in (0..lines).step_by(CACHE_LINE) {
        for word in 0..CACHE_LINE / WORD {
            stream(line + word * WORD);
        }
    }
    (lines..bytes).step_by(WORD).for_each(stream);
}

#[cfg(not(target_arch = "x86_64"))]
use std::ptr::copy_nonoverlapping as stream_words;
