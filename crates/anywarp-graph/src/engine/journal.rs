//! The recent tasks, in program order, so that a failure that is seen late can be traced forward.
//!
//! A kernel's panic is seen only after its task, and those that follow it, have been queued. So is the
//! driver's refusal of a held launch. The journal keeps each task's uses from the oldest task that
//! may yet fail, which is *watched*. When one does fail, [`Journal::spread`] goes through the tasks
//! after it, and finds the data whose present contents come from it:
//!
//! ```text
//! task                   data that come from A
//! A  writes x            x
//! B  reads x, writes y   x, y
//! C  writes x            y          C replaces x, and does not depend on A's result
//! D  updates z           y
//! ```

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use anywarp_runtime::raw::{FailureTag, InputKernels};

use super::DataUse;
use super::ids::WorkId;
use super::replay::ReplayReports;

/// A task's place in the journal. Positions start from one, and are never used again.
pub(super) type Position = u64;

#[derive(Default)]
pub(super) struct Journal {
    entries: Vec<Entry>,
    /// The uses of all the entries, one entry after another.
    uses: Vec<DataUse>,
    /// How many entries, and how many uses, have been dropped from the front.
    dropped_entries: u64,
    dropped_uses: usize,
    /// In the order of their positions.
    watched: Vec<Watched>,
}

struct Entry {
    name: Cow<'static, str>,
    /// Where its uses start, counting those that have been dropped.
    first_use: usize,
    /// Whether it has failed, or depends on a task that has.
    has_failed: bool,
}

/// An entry whose kernels may yet report a failure.
pub(super) struct Watched {
    pub(super) position: Position,
    /// Once this has finished, the report is there if there will ever be one.
    pub(super) work: WorkId,
    pub(super) source: Source,
}

/// Where the failure of an entry's kernels shows.
pub(super) enum Source {
    Task(FailureTag),
    Replay(FailureTag, Arc<ReplayReports>),
    /// The entry stands for the work that wrote a buffer before the flow had it.
    Input(Box<InputKernels>),
}

impl Journal {
    /// The position of the next entry.
    #[inline]
    pub(super) fn end(&self) -> Position {
        self.dropped_entries + self.entries.len() as u64 + 1
    }

    #[inline]
    pub(super) fn push(&mut self, name: Cow<'static, str>, uses: &[DataUse]) -> Position {
        self.entries.push(Entry {
            name,
            first_use: self.dropped_uses + self.uses.len(),
            has_failed: false,
        });
        self.uses.extend_from_slice(uses);
        self.end() - 1
    }

    /// Watches the latest entry.
    #[inline]
    pub(super) fn watch(&mut self, work: WorkId, source: Source) {
        self.watched.push(Watched {
            position: self.end() - 1,
            work,
            source,
        });
    }

    /// Whether any entry is watched.
    #[inline]
    pub(super) fn is_watching(&self) -> bool {
        !self.watched.is_empty()
    }

    pub(super) fn watched(&mut self) -> &mut Vec<Watched> {
        &mut self.watched
    }

    /// The oldest tag that is watched.
    pub(super) fn oldest_tag(&self) -> Option<FailureTag> {
        self.watched.iter().find_map(|entry| match entry.source {
            Source::Task(tag) | Source::Replay(tag, _) => Some(tag),
            Source::Input(_) => None,
        })
    }

    fn index(&self, position: Position) -> usize {
        (position - 1 - self.dropped_entries) as usize
    }

    pub(super) fn name(&self, position: Position) -> &str {
        &self.entries[self.index(position)].name
    }

    pub(super) fn has_failed(&self, position: Position) -> bool {
        self.entries[self.index(position)].has_failed
    }

    /// The index in `uses` at which the uses of an entry start. Past the last entry, it is their end.
    fn first_use(&self, index: usize) -> usize {
        let entry = self.entries.get(index);
        entry.map_or(self.uses.len(), |e| e.first_use - self.dropped_uses)
    }

    /// Marks an entry as failed, and all that depend on it. Gives the data whose contents come from it.
    pub(super) fn spread(&mut self, position: Position) -> HashSet<usize> {
        let first = self.index(position);
        let mut poisoned = HashSet::new();
        for index in first..self.entries.len() {
            let uses = &self.uses[self.first_use(index)..self.first_use(index + 1)];
            let inherits = |using: &DataUse| using.mode.reads && poisoned.contains(&using.datum);
            let has_failed = index == first || uses.iter().any(inherits);
            self.entries[index].has_failed |= has_failed;
            for written in uses.iter().filter(|using| using.mode.writes) {
                match has_failed {
                    true => poisoned.insert(written.datum),
                    false => poisoned.remove(&written.datum),
                };
            }
        }
        poisoned
    }

    /// Drops the entries before the oldest that is watched. No task may be held.
    pub(super) fn trim(&mut self) {
        let oldest = self.watched.first().map_or(self.end(), |w| w.position);
        let entries = self.index(oldest);
        let uses = self.first_use(entries);
        self.entries.drain(..entries);
        self.uses.drain(..uses);
        self.dropped_entries += entries as u64;
        self.dropped_uses += uses;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hazards::AccessMode;

    fn push(journal: &mut Journal, reads: &[usize], writes: usize) -> Position {
        let reads = reads
            .iter()
            .map(|&datum| DataUse::of(datum, AccessMode::READ));
        let uses: Vec<_> = reads
            .chain([DataUse::of(writes, AccessMode::WRITE)])
            .collect();
        journal.push("task".into(), &uses)
    }

    #[test]
    fn a_failure_follows_reads_and_ends_where_data_is_replaced() {
        let mut journal = Journal::default();
        push(&mut journal, &[7, 8], 9);
        let failed = push(&mut journal, &[], 0);
        journal.watch(WorkId::default(), Source::Task(FailureTag::default()));
        let reader = push(&mut journal, &[0], 1);
        journal.trim();
        let replacer = push(&mut journal, &[9], 0);
        push(&mut journal, &[0], 2);
        assert_eq!(journal.spread(failed), HashSet::from([1]));
        assert!(journal.has_failed(reader) && !journal.has_failed(replacer));
    }
}
