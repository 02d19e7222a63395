//! Vector clocks, which say whether one task is ordered after another.
//!
//! A clock has an entry for each *lane*: a chain of tasks, each ordered after the last. Lanes are
//! not streams. A task continues any lane whose end it is ordered after, so there are only as many
//! as there are tasks that could run at once, however many streams and graphs come and go.

use smallvec::SmallVec;

/// Past this many, unordered tasks share lanes. That can hide a race, but never invents one.
const MAX_LANES: usize = 512;

/// A task's place: the `tick`th of its lane, counting from one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub(crate) lane: usize,
    pub(crate) tick: u64,
}

/// For each lane, how many of its tasks are known to come first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(SmallVec<[u64; 4]>);

impl Clock {
    pub(crate) fn includes(&self, epoch: Epoch) -> bool {
        self.tick(epoch.lane) >= epoch.tick
    }

    pub(crate) fn join(&mut self, other: &Self) {
        self.widen(other.0.len());
        for (ours, &theirs) in self.0.iter_mut().zip(&other.0) {
            *ours = theirs.max(*ours);
        }
    }

    fn tick(&self, lane: usize) -> u64 {
        self.0.get(lane).copied().unwrap_or(0)
    }

    fn widen(&mut self, lanes: usize) {
        if self.0.len() < lanes {
            self.0.resize(lanes, 0);
        }
    }
}

/// The end of every lane.
#[derive(Default)]
pub(crate) struct Lanes {
    ends: Vec<u64>,
    overflows: usize,
}

impl Lanes {
    /// Places a task that comes after `clock`, and adds the task itself to that clock.
    pub(crate) fn place(&mut self, clock: &mut Clock) -> Epoch {
        let continued = (0..self.ends.len()).find(|&lane| clock.tick(lane) >= self.ends[lane]);
        let lane = continued.unwrap_or_else(|| self.another());
        self.ends[lane] += 1;
        clock.widen(lane + 1);
        clock.0[lane] = self.ends[lane];
        Epoch {
            lane,
            tick: self.ends[lane],
        }
    }

    fn another(&mut self) -> usize {
        if self.ends.len() < MAX_LANES {
            self.ends.push(0);
            return self.ends.len() - 1;
        }
        self.overflows += 1;
        self.overflows % MAX_LANES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_forks_and_joins_reuse_their_lanes() {
        let mut lanes = Lanes::default();
        let mut trunk = Clock::default();
        for _ in 0..1000 {
            let mut branch = trunk.clone();
            let on_branch = lanes.place(&mut branch);
            let on_trunk = lanes.place(&mut trunk);
            assert!(!trunk.includes(on_branch) && !branch.includes(on_trunk));
            trunk.join(&branch);
            assert!(trunk.includes(on_branch));
        }
        assert_eq!(lanes.ends.len(), 2);
    }
}
