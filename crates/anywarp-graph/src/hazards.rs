//! The rule that orders tasks: two tasks conflict if they use the same data and either writes it.
//!
//! A task must follow every earlier task that it conflicts with. It is enough to follow each
//! datum's last writer and, if the task writes, the readers since that writer, because those tasks
//! follow all the earlier ones. [`LastUsers`] keeps that much. It is generic in how a task is named:
//! by its place on a stream, by its level in the window, or by its node in a graph.

use std::iter::once;

/// What a task does with a datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessMode {
    /// It needs the contents.
    pub reads: bool,
    /// It changes them.
    pub writes: bool,
}

impl AccessMode {
    pub(crate) const READ: Self = Self {
        reads: true,
        writes: false,
    };
    pub(crate) const WRITE: Self = Self {
        reads: false,
        writes: true,
    };
    pub(crate) const READ_WRITE: Self = Self {
        reads: true,
        writes: true,
    };

    /// Whether two tasks that use the same datum in these modes must run one after the other.
    #[inline]
    pub fn conflicts_with(self, other: Self) -> bool {
        self.writes || other.writes
    }
}

/// The last task to write a datum, and those that have read it since. `T::default()` is no task.
#[derive(Debug, Default)]
pub(crate) struct LastUsers<T, R> {
    writer: T,
    readers: R,
}

/// A set of readers. It may leave out a reader that another of its members is known to follow.
pub(crate) trait Readers<T> {
    fn insert(&mut self, reader: T);
    fn clear(&mut self);
    fn as_slice(&self) -> &[T];
}

/// The tasks that a new use of a datum must follow. Each of the readers follows the writer.
pub(crate) struct Predecessors<'a, T> {
    pub(crate) writer: T,
    pub(crate) readers: &'a [T],
}

impl<T: Copy, R: Readers<T>> LastUsers<T, R> {
    #[inline]
    pub(crate) fn predecessors(&self, mode: AccessMode) -> Predecessors<'_, T> {
        let readers = match mode.conflicts_with(AccessMode::READ) {
            true => self.readers.as_slice(),
            false => &[],
        };
        Predecessors {
            writer: self.writer,
            readers,
        }
    }

    /// Adds a task, which must have been ordered after its predecessors.
    #[inline]
    pub(crate) fn add(&mut self, task: T, mode: AccessMode) {
        if mode.writes {
            self.writer = task;
            self.readers.clear();
        } else {
            self.readers.insert(task);
        }
    }
}

impl<T: Copy> Predecessors<'_, T> {
    #[inline]
    pub(crate) fn all(self) -> impl Iterator<Item = T> {
        once(self.writer).chain(self.readers.iter().copied())
    }
}

impl<T> Readers<T> for Vec<T> {
    fn insert(&mut self, reader: T) {
        self.push(reader);
    }

    fn clear(&mut self) {
        Vec::clear(self);
    }

    fn as_slice(&self) -> &[T] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_follows_the_writer_and_a_writer_also_follows_the_readers_since() {
        let mut users = LastUsers::<u32, Vec<u32>>::default();
        users.add(1, AccessMode::READ);
        users.add(2, AccessMode::WRITE);
        users.add(3, AccessMode::READ);
        users.add(4, AccessMode::READ);
        let before = |mode| users.predecessors(mode).all().collect::<Vec<_>>();
        assert_eq!(before(AccessMode::READ), [2]);
        assert_eq!(before(AccessMode::WRITE), [2, 3, 4]);
    }
}
