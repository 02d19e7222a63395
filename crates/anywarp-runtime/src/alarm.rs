//! How a kernel reports a failure of its own without killing the context, as `trap` would.
//!
//! Each device has a word of pinned memory for each host thread that launches. A failing kernel
//! stores there the address of its message, unless another came first. Every wait reads the words,
//! which costs no driver call.
//!
//! The first thread to wait may be about to use the kernel's results, and so may the one that
//! launched it. Neither must go on unawares, so both are told.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use anywarp_device::Context;
use anywarp_sys::CallError;
use parking_lot::Mutex;

use crate::memory::Pinned;
use crate::stream::Roster;
use crate::{Error, Result, Stream};

/// Threads this far apart in number share a word, and the later one hears for both.
const WORDS: usize = 256;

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
    /// Failures that were found by one thread, each with the other that launched its kernel.
    unheard: Mutex<Vec<(usize, &'static str)>>,
}

impl Alarm {
    pub(crate) fn new(context: &Arc<Context>, roster: &Arc<Roster>) -> Self {
        Self {
            context: Arc::clone(context),
            roster: Arc::clone(roster),
            words: OnceLock::new(),
            owners: [const { AtomicUsize::new(0) }; WORDS],
            unheard: Mutex::default(),
        }
    }

    /// The address of this thread's word, for a kernel.
    #[inline]
    pub(crate) fn address(&self) -> Result<u64, CallError> {
        let words = match self.words.get() {
            Some(words) => words,
            None => {
                let words = Pinned::zeroed(&self.context, WORDS * size_of::<u64>())?;
                self.words.get_or_init(|| words)
            }
        };
        let thread = THREAD.with(|&thread| thread);
        self.owners[thread % WORDS].store(thread, Ordering::Relaxed);
        Ok(words.address() + (thread % WORDS * size_of::<u64>()) as u64)
    }

    /// Gives a failure that this thread has yet to hear of, if there is one.
    pub(crate) fn check(&self) -> Result<()> {
        let Some(words) = self.words.get() else {
            return Ok(());
        };
        let me = THREAD.with(|&thread| thread);
        let used = THREADS.load(Ordering::Relaxed).min(WORDS);
        // SAFETY: the words are live and aligned, and every access to them is atomic.
        let words =
            unsafe { std::slice::from_raw_parts(words.address() as *const AtomicU64, used) };
        let (mut unheard, mut found) = (self.unheard.lock(), None);
        for (word, owner) in words.iter().zip(&self.owners) {
            // A GPU's atomics are not atomic with the host's, so write only to clear a failure.
            if word.load(Ordering::Acquire) != 0 {
                // SAFETY: whoever launched the kernel promised that it stores only addresses
                // within the static table that it was given.
                let message = unsafe { *(word.swap(0, Ordering::AcqRel) as *const &str) };
                let owner = owner.load(Ordering::Relaxed);
                unheard.retain(|(thread, _)| *thread == owner || thread % WORDS != owner % WORDS);
                if unheard.iter().all(|(thread, _)| *thread != owner) {
                    unheard.push((owner, message));
                }
                found = Some(message);
            }
        }
        let mine = unheard.iter().position(|(thread, _)| *thread == me);
        let message = mine.map(|at| unheard.swap_remove(at).1).or(found);
        message.map_or(Ok(()), |message| Err(Error::Kernel(message)))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if self.words.get().is_some() && !self.roster.settle() {
            // Kernels that might store there may still be queued.
            std::mem::forget(self.words.take());
        }
    }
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
        let word = self
            .core
            .alarm
            .address()
            .map_err(|error| self.core.explain(error))?;
        Ok([word, messages.as_ptr() as u64])
    }
}
