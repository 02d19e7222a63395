//! Counts that all the processes under one `anywarp exec` add to.
//!
//! They are in a file that each process maps. So counting a launch costs no system call, and a
//! process that is killed, or calls `_exit`, has left its counts behind.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapRaw;

/// One of the counts.
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    /// CPU devices that were made.
    Devices,
    /// Launches that ran to their end, or to a fault.
    Checked,
    /// Launches that were stopped or dropped because their process was exiting.
    Stopped,
    /// Launches that are queued or running. Those of a process that died are counted for good.
    Unfinished,
}

const BYTES: usize = (Counter::Unfinished as usize + 1) * size_of::<AtomicI64>();

/// The counts of one run.
#[derive(Debug)]
pub struct Tally(MmapRaw);

impl Tally {
    /// Creates the tally of the journal at this path, with every count at zero.
    pub fn create(journal: &Path) -> io::Result<Self> {
        std::fs::write(beside(journal), [0; BYTES])?;
        Self::open(journal)
    }

    /// The tally of the `exec` that this process runs under, if there is one.
    pub fn current() -> Option<&'static Self> {
        static CURRENT: LazyLock<Option<Tally>> =
            LazyLock::new(|| Tally::open(super::path()?).ok());
        CURRENT.as_ref()
    }

    fn open(journal: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).open(beside(journal))?;
        let mapping = MmapRaw::map_raw(&file)?;
        if mapping.len() != BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self(mapping))
    }

    /// Changes a count.
    pub fn add(&self, counter: Counter, amount: i64) {
        self.word(counter).fetch_add(amount, Relaxed);
    }

    /// Reads a count.
    pub fn get(&self, counter: Counter) -> i64 {
        self.word(counter).load(Relaxed)
    }

    fn word(&self, counter: Counter) -> &AtomicI64 {
        // SAFETY: the mapping is aligned to a page, has a word for each counter, and lives as long
        // as `self`. Every process uses those words only atomically.
        unsafe { AtomicI64::from_ptr(self.0.as_mut_ptr().cast::<i64>().add(counter as usize)) }
    }
}

fn beside(journal: &Path) -> PathBuf {
    journal.with_added_extension("tally")
}
