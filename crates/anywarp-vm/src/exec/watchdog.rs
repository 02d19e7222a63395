//! Decides that threads which wait through memory will never go on.
//!
//! Polling is not enough: a search may watch a flag for hours. The threads must also stand still in
//! all that could take them out of their loops, and so must those of every launch in the process.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::launch::Release;

/// How long the host has to write what blocks that stand still are waiting for.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Time to notice the last store of a launch that has just ended.
const LAST_STORE_DELAY: Duration = Duration::from_millis(200);
/// The time between two samples of the state of idle blocks.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(1);
/// The most states that a loop can go round, and still be seen to stand still.
const MAX_CYCLE_STATES: usize = 256;
/// The sleep between two rounds of blocks that stand still.
const STALLED_SLEEP: Duration = Duration::from_micros(100);

/// Workers, in any launch of the process, whose blocks may yet go on.
static UNSTALLED_WORKERS: AtomicUsize = AtomicUsize::new(0);

/// One worker's judgement of whether its blocks will ever go on.
pub(super) struct Watchdog {
    /// `None` unless the blocks are idle.
    next_sample: Option<Instant>,
    /// The states that the blocks were in at recent samples.
    states: Vec<u64>,
    /// Since when there has been no new one.
    still_since: Option<Instant>,
    unstalled: bool,
    /// When this worker first saw that every worker was stalled.
    all_stalled_since: Option<Instant>,
}

impl Watchdog {
    pub(super) fn new() -> Self {
        UNSTALLED_WORKERS.fetch_add(1, Ordering::Relaxed);
        Self {
            next_sample: None,
            states: Vec::new(),
            still_since: None,
            unstalled: true,
            all_stalled_since: None,
        }
    }

    pub(super) fn note_progress(&mut self) {
        self.next_sample = None;
        self.still_since = None;
        self.states.clear();
        self.set_unstalled(true);
    }

    /// Notes a round in which every block was idle, pauses, and says whether that is a deadlock.
    pub(super) fn note_idle(
        &mut self,
        state: impl FnOnce() -> u64,
        may_be_released: Option<Release<'_>>,
    ) -> bool {
        if self.still_since.is_some() {
            std::thread::sleep(STALLED_SLEEP);
        }
        let now = Instant::now();
        if now < *self.next_sample.get_or_insert(now + SAMPLE_INTERVAL) {
            return false;
        }
        let state = state();
        self.next_sample = Some(Instant::now() + SAMPLE_INTERVAL);
        let is_still = self.states.contains(&state);
        if !is_still {
            if self.states.len() == MAX_CYCLE_STATES {
                self.states.clear();
            }
            self.states.push(state);
        }
        self.still_since = is_still.then(|| self.still_since.unwrap_or(now));
        let is_overdue = self
            .still_since
            .is_some_and(|since| now - since > STALL_TIMEOUT);
        self.set_unstalled(!is_overdue || may_be_released.is_some_and(|ask| ask()));
        if UNSTALLED_WORKERS.load(Ordering::Relaxed) > 0 {
            self.all_stalled_since = None;
            return false;
        }
        now - *self.all_stalled_since.get_or_insert(now) > LAST_STORE_DELAY
    }

    fn set_unstalled(&mut self, unstalled: bool) {
        match (std::mem::replace(&mut self.unstalled, unstalled), unstalled) {
            (false, true) => drop(UNSTALLED_WORKERS.fetch_add(1, Ordering::Relaxed)),
            (true, false) => drop(UNSTALLED_WORKERS.fetch_sub(1, Ordering::Relaxed)),
            _ => {}
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.set_unstalled(false);
    }
}
