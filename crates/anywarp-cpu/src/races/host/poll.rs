//! Tells the host's poll of a flag that a copy sets from its early read of a small result.
//!
//! Both are reads of a word that a copy or a memset writes, before any wait. But a poll is ready for
//! the old value, and reads again. So each instruction's first read is shown the old value, as it
//! might be by a GPU. If one comes back, the word is a flag. If none does, the first read was a race.

use std::ops::Range;

use super::Finding;
use crate::host_memory::View;

/// A word that a copy or a memset has changed.
pub(super) struct PossibleFlag {
    bytes: Range<u64>,
    old: Vec<u8>,
    new: Vec<u8>,
    shows_old: bool,
    /// The host's instructions that have been shown the old value.
    readers: Vec<u64>,
    /// The report on the first of them.
    pub(super) early_read: Option<Finding>,
}

impl PossibleFlag {
    /// `None` if the bytes are still `old`, since no poll could notice that.
    pub(super) fn new(view: &View, bytes: Range<u64>, old: Vec<u8>) -> Option<Self> {
        let new = view.read(&bytes).filter(|new| *new != old)?;
        Some(Self {
            bytes,
            old,
            new,
            shows_old: false,
            readers: Vec::new(),
            early_read: None,
        })
    }

    pub(super) fn was_read_by(&self, instruction: u64) -> bool {
        self.readers.contains(&instruction)
    }

    /// Puts the old value back for one instruction, until [`PossibleFlag::show_new`].
    pub(super) fn show_old(&mut self, view: &View, instruction: u64, report: Finding) {
        self.readers.push(instruction);
        self.early_read.get_or_insert(report);
        self.shows_old = true;
        view.write(self.bytes.start, &self.old);
    }

    pub(super) fn show_new(&mut self, view: &View) {
        if std::mem::take(&mut self.shows_old) {
            view.write(self.bytes.start, &self.new);
        }
    }
}
