//! How a kernel reports a failure of its own without killing the context, as `trap` would.
//!
//! Each device has a word of pinned memory for each host thread that launches. A failing kernel
//! stores there the address of its message, unless another came first. Every wait reads the words,
//! which costs no driver call.
//!
//! The first thread to wait may be about to use the kernel's results, and so may the one that
//! launched it. Neither must go on unawares, so both are told.

mod watch;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use anywarp_device::Context;
use anywarp_sys::CallError;
use parking_lot::Mutex;

pub use self::watch::{Tag, Watch};
use crate::memory::Pinned;
use crate::stream::Roster;
use crate::{Error, Result, Stream};

/// Threads this far apart in number share a word, and the later one hears for both.
const WORDS: usize = 256;
const WORD_BYTES: usize = size_of::<u64>();

/// How many threads have taken a number.
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed);
}

pub(crate) struct Alarm {
    context: Arc<Context>,
    roster: Arc<Roster>,
    /// Made on first use, since pinning memory is slow.
    words: OnceLock<Pinned>,
    /// For each word, the thread that was last given it.
    owners: [AtomicUsize; WORDS],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Failures that were found by one thread, each with the other that launched its kernel.
    unheard: Vec<(usize, &'static str)>,
    /// The memory of the words for watches.
    pages: Vec<Pinned>,
    spare: Vec<u64>,
    /// The words that are lent out and have not been told, each with the thread that took it.
    watched: Vec<(u64, usize)>,
}

impl Alarm {
    pub(crate) fn new(context: &Arc<Context>, roster: &Arc<Roster>) -> Self {
        Self {
            context: Arc::clone(context),
            roster: Arc::clone(roster),
            words: OnceLock::new(),
            owners: [const { AtomicUsize::new(0) }; WORDS],
            state: Mutex::default(),
        }
    }

    /// The address of this thread's word, for a kernel.
    #[inline]
    pub(crate) fn address(&self) -> Result<u64, CallError> {
        let words = match self.words.get() {
            Some(words) => words,
            None => {
                let words = Pinned::zeroed(&self.context, WORDS * WORD_BYTES)?;
                self.words.get_or_init(|| words)
            }
        };
        let thread = THREAD.with(|&thread| thread);
        self.owners[thread % WORDS].store(thread, Ordering::Relaxed);
        Ok(words.address() + (thread % WORDS * WORD_BYTES) as u64)
    }

    fn lend_word(&self) -> Result<u64, CallError> {
        let mut state = self.state.lock();
        let word = match state.spare.pop() {
            Some(word) => word,
            None => {
                let page = Pinned::zeroed(&self.context, WORDS * WORD_BYTES)?;
                let first = page.address();
                let rest = (1..WORDS).map(|index| first + (index * WORD_BYTES) as u64);
                state.spare.extend(rest);
                state.pages.push(page);
                first
            }
        };
        state.watched.push((word, THREAD.with(|&thread| thread)));
        Ok(word)
    }

    fn take_back(&self, word: u64) {
        let mut state = self.state.lock();
        state.watched.retain(|&(watched, _)| watched != word);
        // SAFETY: the word is in one of our pages.
        unsafe { word_at(word) }.store(0, Ordering::Release);
        state.spare.push(word);
    }

    /// Gives a failure that this thread has yet to hear of, if there is one.
    pub(crate) fn check(&self) -> Result<()> {
        let mut state = self.state.lock();
        let State {
            watched, unheard, ..
        } = &mut *state;
        let mut found = None;
        let mut tell = |owner: usize, message| {
            unheard.retain(|&(thread, _)| thread == owner || thread % WORDS != owner % WORDS);
            if unheard.iter().all(|&(thread, _)| thread != owner) {
                unheard.push((owner, message));
            }
            found = Some(message);
        };
        if let Some(words) = self.words.get() {
            let used = THREADS.load(Ordering::Relaxed);
            for (index, owner) in self.owners.iter().enumerate().take(used) {
                // SAFETY: there is a word for each owner.
                let word = unsafe { word_at(words.address() + (index * WORD_BYTES) as u64) };
                // A GPU's atomics are not atomic with the host's, so write only to clear a failure.
                if word.load(Ordering::Acquire) != 0 {
                    // SAFETY: a kernel has stored this.
                    let message = unsafe { message_at(word.swap(0, Ordering::AcqRel)) };
                    tell(owner.load(Ordering::Relaxed), message);
                }
            }
        }
        // A watch's word is never cleared, so it leaves the list once it has been told.
        watched.retain(|&(word, owner)| {
            // SAFETY: the word is in one of our pages.
            let value = unsafe { word_at(word) }.load(Ordering::Acquire);
            if value != 0 {
                // SAFETY: a kernel has stored this, and only its tag is taken off.
                tell(owner, unsafe { message_at(value & watch::ADDRESS) });
            }
            value == 0
        });
        let me = THREAD.with(|&thread| thread);
        let mine = unheard.iter().position(|&(thread, _)| thread == me);
        let message = mine.map(|at| unheard.swap_remove(at).1).or(found);
        message.map_or(Ok(()), |message| Err(Error::Kernel(message)))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut pages = std::mem::take(&mut self.state.get_mut().pages);
        pages.extend(self.words.take());
        if !pages.is_empty() && !self.roster.settle() {
            // Kernels that might store there may still be queued.
            std::mem::forget(pages);
        }
    }
}

/// # Safety
///
/// `address` must be that of an alarm word which outlives `'a`. Every access to one is atomic.
#[inline]
unsafe fn word_at<'a>(address: u64) -> &'a AtomicU64 {
    // SAFETY: the caller vouches for it.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}

/// # Safety
///
/// A kernel must have stored `address` in an alarm word.
unsafe fn message_at(address: u64) -> &'static str {
    // SAFETY: whoever launched the kernel promised that it stores only addresses within the static
    // table that it was given.
    unsafe { *(address as *const &str) }
}

impl Stream {
    /// Two values, `word` and `table`, by which a kernel can report one of `messages`.
    ///
    /// To report message `i`, a thread does `atomicCAS(word, 0, table + 16 * i)`, and must store
    /// nothing else there. The calling thread's next wait or download then gives
    /// [`Error::Kernel`], once. If another thread waits on the device before that, so does its.
    #[inline]
    pub fn alarm(&self, messages: &'static [&'static str]) -> Result<[u64; 2]> {
        const { assert!(size_of::<&str>() == 16) };
        let table = messages.as_ptr() as u64;
        if let Some(values) = Tag(self.queue.tag.load(Ordering::Relaxed)).values(table) {
            return Ok(values);
        }
        let word = self.core.alarm.address();
        Ok([word.map_err(|error| self.core.explain(error))?, table])
    }
}
