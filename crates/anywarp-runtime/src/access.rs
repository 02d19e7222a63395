//! The bytes that a piece of work uses.

/// A read or write of a range of addresses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) writes: bool,
    /// Whether a failure that poisoned these bytes poisons the work too. It does not if the work only
    /// replaces them, or is a download, which reports that failure itself.
    pub(crate) inherits: bool,
}

impl Access {
    pub(crate) const fn all(writes: bool) -> Self {
        Self {
            start: 0,
            end: u64::MAX,
            writes,
            inherits: true,
        }
    }

    pub(crate) fn uninheriting(self) -> Self {
        Self {
            inherits: false,
            ..self
        }
    }

    /// Whether the two differ in nothing but their ranges.
    pub(crate) fn is_like(self, other: Self) -> bool {
        self.writes == other.writes && self.inherits == other.inherits
    }

    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        (self.writes || other.writes) && self.start < other.end && other.start < self.end
    }

    /// Whether everything that conflicts with `other` conflicts with this too.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.writes >= other.writes && self.start <= other.start && other.end <= self.end
    }

    pub(crate) fn widen(&mut self, other: Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
    }
}
