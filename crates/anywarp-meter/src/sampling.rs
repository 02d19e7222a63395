//! The one timing loop, which every benchmark and `anywarp kv bench` use.
//!
//! A *round* takes one sample of each contender in turn, so that a slow spell of the machine falls
//! on all of them alike. What a sample times, and by which clock, is up to the caller.

use std::time::{Duration, Instant};

/// How a contender's samples become one figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    /// The least. It suits steady work, to which other users of the machine can only add time.
    Minimum,
    /// The middle one, or the greater of two. It suits work whose own time varies.
    Median,
}

/// How many samples to take, and what to report of them.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    statistic: Statistic,
    rounds: usize,
    warm_up_rounds: usize,
    min_time: Duration,
}

impl Sampling {
    /// The `statistic` of this many rounds. There is always at least one.
    pub const fn new(statistic: Statistic, rounds: usize) -> Self {
        Self {
            statistic,
            rounds,
            warm_up_rounds: 0,
            min_time: Duration::ZERO,
        }
    }

    /// Starts with this many more rounds, whose samples are discarded.
    #[must_use]
    pub const fn after_warm_up(mut self, rounds: usize) -> Self {
        self.warm_up_rounds = rounds;
        self
    }

    /// Adds rounds until they have taken this long in all.
    #[must_use]
    pub const fn for_at_least(mut self, time: Duration) -> Self {
        self.min_time = time;
        self
    }

    /// The figure of a single contender.
    pub fn measure<E>(
        self,
        mut sample: impl FnMut() -> Result<Duration, E>,
    ) -> Result<Duration, E> {
        let [figure] = self.compare([&mut sample])?;
        Ok(figure)
    }

    /// The figure of each contender, given the function that takes one sample of it.
    pub fn compare<const N: usize, E>(
        self,
        mut contenders: [&mut dyn FnMut() -> Result<Duration, E>; N],
    ) -> Result<[Duration; N], E> {
        let figures = self.compare_by_index(N, |index| contenders[index]())?;
        Ok(std::array::from_fn(|index| figures[index]))
    }

    /// The figures of `count` contenders. `sample` takes one sample of the one with a given index.
    pub fn compare_by_index<E>(
        self,
        count: usize,
        mut sample: impl FnMut(usize) -> Result<Duration, E>,
    ) -> Result<Vec<Duration>, E> {
        for _ in 0..self.warm_up_rounds {
            for index in 0..count {
                sample(index)?;
            }
        }
        let mut samples = vec![Vec::new(); count];
        let mut rounds = 0;
        let start = Instant::now();
        while rounds < self.rounds.max(1) || start.elapsed() < self.min_time {
            for (index, samples) in samples.iter_mut().enumerate() {
                samples.push(sample(index)?);
            }
            rounds += 1;
        }
        Ok(samples.into_iter().map(|s| self.statistic.of(s)).collect())
    }
}

impl Statistic {
    pub(crate) fn of(self, mut samples: Vec<Duration>) -> Duration {
        samples.sort_unstable();
        match self {
            Self::Minimum => samples[0],
            Self::Median => samples[samples.len() / 2],
        }
    }
}

/// How long `work` takes, by the host's clock.
pub fn host_time<E>(work: impl FnOnce() -> Result<(), E>) -> Result<Duration, E> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures of two contenders whose samples, in the order that they are taken, are these.
    fn figures(sampling: Sampling, seconds: &[u64]) -> Result<Vec<u64>, &'static str> {
        let mut samples = seconds.iter().copied().map(Duration::from_secs);
        let figures = sampling.compare_by_index(2, |_| samples.next().ok_or("too many samples"))?;
        assert_eq!(samples.next(), None, "too few samples");
        Ok(figures.iter().map(Duration::as_secs).collect())
    }

    #[test]
    fn contenders_take_turns_and_each_gets_its_own_statistic() {
        let seconds = [3, 40, 1, 10, 2, 30, 4, 20];
        let of = |statistic| figures(Sampling::new(statistic, 4), &seconds);
        assert_eq!(of(Statistic::Minimum), Ok(vec![1, 10]));
        assert_eq!(of(Statistic::Median), Ok(vec![3, 30]));
    }

    #[test]
    fn warm_up_rounds_are_discarded_and_one_round_always_counts() {
        let sampling = Sampling::new(Statistic::Minimum, 0).after_warm_up(1);
        assert_eq!(figures(sampling, &[1, 1, 5, 6]), Ok(vec![5, 6]));
    }

    #[test]
    fn rounds_go_on_until_the_time_is_up_or_a_sample_fails() {
        let sampling = Sampling::new(Statistic::Minimum, 1).for_at_least(Duration::MAX);
        assert_eq!(figures(sampling, &[1; 9]), Err("too many samples"));
    }
}
