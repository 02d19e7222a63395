//! Finds conflicting accesses by tasks that nothing orders.
//!
//! Each task, once it knows what it touched, is compared with those that ran before it. The verdict
//! comes from their clocks, so it is the same whichever ran first.
//!
//! Tasks of one lane are ordered, so for each byte only a lane's latest access of each mode is
//! kept. History thus grows with the memory touched, not with the number of tasks; and it is
//! dropped once every task, present or future, is sure to be ordered after it.

mod layers;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use anywarp_vm::{InstructionId, Region, RegionKind, Report, ReportKind};
use rustc_hash::FxHashMap;

use self::layers::Layers;
use crate::sync_point::Mark;
use crate::task_clock::Epoch;

/// Room for this many regions is kept in the map of histories, so that small programs never resize it.
const SPARE_HISTORIES: usize = 64;

/// How a task uses some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
    /// An atomic, relaxed or volatile read.
    StrongRead,
    StrongWrite,
    Free,
}

impl Mode {
    fn conflicts_with(self, other: Self) -> bool {
        let writes = |mode| !matches!(mode, Self::Read | Self::StrongRead);
        (writes(self) || writes(other)) && !(self.is_strong() && other.is_strong())
    }

    pub(crate) fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite)
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::StrongRead => "atomically reads",
            Self::StrongWrite => "atomically writes",
            Self::Free => "frees",
        }
    }
}

/// What one task did to one region, in one mode.
pub(crate) struct Touch {
    pub(crate) region: Arc<Region>,
    pub(crate) mode: Mode,
    /// Addresses, sorted and disjoint.
    pub(crate) ranges: Vec<Range<u64>>,
    /// One of the instructions that did it.
    pub(crate) location: Option<InstructionId>,
}

/// A task, as a report names it.
pub(crate) struct Actor {
    pub(crate) mark: Mark,
    pub(crate) noun: &'static str,
    pub(crate) kernel: Option<String>,
    /// Addresses through which a kernel may have synchronised with another that ran beside it.
    /// Sorted by their starts.
    pub(crate) flags: Vec<Range<u64>>,
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kernel {
            Some(name) => write!(f, "kernel `{name}` {}", self.mark.origin),
            None => write!(f, "a {} {}", self.noun, self.mark.origin),
        }
    }
}

struct Access {
    actor: Arc<Actor>,
    mode: Mode,
    location: Option<InstructionId>,
}

/// The accesses of one lane, in one mode, to one region.
struct Trail {
    latest: Arc<Access>,
    accesses: Layers<Arc<Access>>,
}

impl Trail {
    /// An access that races with `new`, and some of the bytes that they share.
    fn race_with(&self, new: &Access, ranges: &[Range<u64>]) -> Option<(&Access, Range<u64>)> {
        let follows = |old: &Access| new.actor.mark.clock.includes(old.actor.mark.epoch);
        if !self.latest.mode.conflicts_with(new.mode) || follows(&self.latest) {
            return None;
        }
        let mut shared = ranges.iter().flat_map(|range| self.accesses.within(range));
        let (bytes, old) = shared
            .find(|(_, old)| !follows(old) && !overlap(&old.actor.flags, &new.actor.flags))?;
        Some((old, bytes))
    }
}

struct History {
    /// Tells the region from a later one at the same address.
    region: Weak<Region>,
    trails: Vec<Trail>,
}

#[derive(Default)]
pub(crate) struct Races {
    /// By the region's address.
    histories: FxHashMap<u64, History>,
    sweep_at: usize,
}

impl Races {
    /// Notes what a task touched. Gives a report for the first race that it has, if any.
    pub(crate) fn record(
        &mut self,
        is_settled: impl Fn(Epoch) -> bool,
        actor: Actor,
        touches: impl IntoIterator<Item = Touch>,
    ) -> Option<Report> {
        let actor = Arc::new(actor);
        for Touch {
            region,
            mode,
            ranges,
            location,
        } in touches
        {
            let access = Arc::new(Access {
                actor: Arc::clone(&actor),
                mode,
                location,
            });
            let trails = self.trails_of(&region);
            trails.retain(|trail| !is_settled(trail.latest.actor.mark.epoch));
            if let Some((old, bytes)) = trails.iter().find_map(|t| t.race_with(&access, &ranges)) {
                return Some(report(&region, bytes, [old, &access]));
            }
            let is_own = |Trail { latest, .. }: &Trail| {
                latest.mode == mode && latest.actor.mark.epoch.lane == actor.mark.epoch.lane
            };
            let own = trails
                .iter()
                .position(is_own)
                .map(|index| trails.swap_remove(index));
            let mut accesses = own.map_or_else(Layers::new, |trail| trail.accesses);
            accesses.assign(ranges, &access);
            trails.push(Trail {
                latest: access,
                accesses,
            });
        }
        None
    }

    /// Drops the history of a region that has been freed.
    pub(crate) fn forget(&mut self, address: u64) {
        self.histories.remove(&address);
    }

    /// Drops the history that can be part of no race.
    pub(crate) fn drop_settled(&mut self, is_settled: impl Fn(Epoch) -> bool) {
        self.histories.retain(|_, History { trails, .. }| {
            trails.retain(|trail| !is_settled(trail.latest.actor.mark.epoch));
            !trails.is_empty()
        });
        self.histories.shrink_to(SPARE_HISTORIES);
    }

    fn trails_of(&mut self, region: &Arc<Region>) -> &mut Vec<Trail> {
        // Variables and the device heap are freed by the vm, which does not tell us.
        if self.histories.len() >= self.sweep_at {
            self.histories
                .retain(|_, history| history.region.strong_count() > 0);
            self.sweep_at = 2 * self.histories.len() + SPARE_HISTORIES;
        }
        let fresh = || History {
            region: Arc::downgrade(region),
            trails: Vec::new(),
        };
        let history = self.histories.entry(region.address()).or_insert_with(fresh);
        if history.region.strong_count() == 0 {
            *history = fresh();
        }
        &mut history.trails
    }
}

/// Whether two lists of ranges, each sorted by its starts, have a byte in common.
fn overlap(mut a: &[Range<u64>], mut b: &[Range<u64>]) -> bool {
    while let (Some(next_a), Some(next_b)) = (a.first(), b.first()) {
        if next_a.end <= next_b.start {
            a = &a[1..];
        } else if next_b.end <= next_a.start {
            b = &b[1..];
        } else {
            return true;
        }
    }
    false
}

fn report(region: &Region, bytes: Range<u64>, mut accesses: [&Access; 2]) -> Report {
    // In the order of the calls, so that the text does not depend on the schedule.
    accesses.sort_by_key(|access| access.actor.mark.task);
    let [first, second] = accesses;
    let what = match (region.name(), region.kind()) {
        (Some(name), _) => &format!("`{name}`"),
        (None, RegionKind::Pinned) => "pinned memory",
        (None, RegionKind::Managed) => "managed memory",
        (None, _) => "an allocation",
    };
    let base = region.address();
    let len = region.len();
    let start = bytes.start - base;
    let end = bytes.end - base;
    let message = format!(
        "{} {} bytes {start}..{end} of {what} ({len} bytes at {base:#x}) that {} {}",
        second.actor,
        second.mode.verb(),
        first.actor,
        first.mode.verb(),
    );
    let is_free = accesses.iter().any(|access| access.mode == Mode::Free);
    let kind = if is_free {
        ReportKind::UseAfterFree
    } else {
        ReportKind::StreamRace
    };
    let mut report = Report::new(kind, message);
    report.kernel.clone_from(&second.actor.kernel);
    report.location = second.location.as_ref().map(InstructionId::location);
    if let Some(location) = first.location.as_ref().map(InstructionId::location) {
        report
            .notes
            .push(format!("{} does so at {location}", first.actor));
    }
    report.notes.push(
        "nothing orders the two: make the second wait for an event recorded after the first, \
         or in a graph add an edge"
            .into(),
    );
    report
}
