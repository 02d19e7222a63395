//! Vector clocks, which say whether one task is ordered after another.
//!
//! A clock has an entry for each *chain*: a sequence of tasks, each ordered after the one before. A
//! new task extends any chain whose last task it is ordered after, whatever its stream. So there
//! are only as many chains as there are tasks that could run at once, however many streams and
//! graphs come and go.

use smallvec::SmallVec;

/// Past this many, unordered tasks share chains. That can hide a race, but never invents one.
const MAX_CHAINS: usize = 512;

/// A task's position: it is the `tick`th task of its chain, counting from one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TaskEpoch {
    pub(crate) chain: usize,
    pub(crate) tick: u64,
}

/// For each chain, how many of its tasks are known to come first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TaskClock(SmallVec<[u64; 4]>);

impl TaskClock {
    pub(crate) fn includes(&self, epoch: TaskEpoch) -> bool {
        self.tick(epoch.chain) >= epoch.tick
    }

    pub(crate) fn join(&mut self, other: &Self) {
        self.widen(other.0.len());
        for (ours, &theirs) in self.0.iter_mut().zip(&other.0) {
            *ours = theirs.max(*ours);
        }
    }

    /// What comes before a task, given that task's own clock and epoch.
    pub(crate) fn without(&self, own: TaskEpoch) -> Self {
        let mut before = self.clone();
        if let Some(tick) = before.0.get_mut(own.chain) {
            *tick = own.tick.saturating_sub(1);
        }
        before
    }

    fn tick(&self, chain: usize) -> u64 {
        self.0.get(chain).copied().unwrap_or(0)
    }

    fn widen(&mut self, chains: usize) {
        if self.0.len() < chains {
            self.0.resize(chains, 0);
        }
    }
}

/// The tick of the last task of each chain.
#[derive(Default)]
pub(crate) struct Chains {
    ends: Vec<u64>,
    overflows: usize,
}

impl Chains {
    /// Places a task that comes after `clock`, and adds the task itself to that clock.
    pub(crate) fn place(&mut self, clock: &mut TaskClock) -> TaskEpoch {
        let continued = (0..self.ends.len()).find(|&chain| clock.tick(chain) >= self.ends[chain]);
        let chain = continued.unwrap_or_else(|| self.another());
        self.ends[chain] += 1;
        clock.widen(chain + 1);
        clock.0[chain] = self.ends[chain];
        TaskEpoch {
            chain,
            tick: self.ends[chain],
        }
    }

    fn another(&mut self) -> usize {
        if self.ends.len() < MAX_CHAINS {
            self.ends.push(0);
            return self.ends.len() - 1;
        }
        self.overflows += 1;
        self.overflows % MAX_CHAINS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_forks_and_joins_reuse_their_chains() {
        let mut chains = Chains::default();
        let mut trunk = TaskClock::default();
        for _ in 0..1000 {
            let mut branch = trunk.clone();
            let on_branch = chains.place(&mut branch);
            let on_trunk = chains.place(&mut trunk);
            assert!(!trunk.includes(on_branch) && !branch.includes(on_trunk));
            trunk.join(&branch);
            assert!(trunk.includes(on_branch));
        }
        assert_eq!(chains.ends.len(), 2);
    }
}
