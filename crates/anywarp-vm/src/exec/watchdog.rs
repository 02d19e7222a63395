//! Decides that threads which wait through memory will never go on.
//!
//! Polling is not enough: a search may watch a flag for hours. The threads must also stand still in
//! all that could take them out of their loops, and so must those of every launch in the process.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::launch::Release;

/// How long the host has to write what blocks that stand still are waiting for.
const PATIENCE: Duration = Duration::from_secs(2);
/// Time to notice the last store of a launch that has just ended.
const GRACE: Duration = Duration::from_millis(200);
/// The time between two looks at the state of idle blocks.
const INTERVAL: Duration = Duration::from_millis(1);
/// The most states that a loop can go round, and still be seen to stand still.
const STATES: usize = 256;
/// The sleep between two rounds of blocks that stand still.
const PAUSE: Duration = Duration::from_micros(100);

/// Workers, in any launch of the process, that have not given up hope.
static HOPEFUL: AtomicUsize = AtomicUsize::new(0);

/// One worker's judgement of whether its blocks will ever go on.
pub(super) struct Watchdog {
    /// `None` unless the blocks are idle.
    next_look: Option<Instant>,
    /// The states that the blocks were in at recent looks.
    states: Vec<u64>,
    /// Since when there has been no new one.
    still_since: Option<Instant>,
    hopeful: bool,
    /// When this worker first saw that no other was hopeful either.
    hopeless_since: Option<Instant>,
}

impl Watchdog {
    pub(super) fn new() -> Self {
        HOPEFUL.fetch_add(1, Ordering::Relaxed);
        Self {
            next_look: None,
            states: Vec::new(),
            still_since: None,
            hopeful: true,
            hopeless_since: None,
        }
    }

    pub(super) fn note_progress(&mut self) {
        (self.next_look, self.still_since) = (None, None);
        self.states.clear();
        self.set_hopeful(true);
    }

    /// Notes a round in which every block was idle, pauses, and says whether that is a deadlock.
    pub(super) fn note_idle(
        &mut self,
        state: impl FnOnce() -> u64,
        may_be_released: Option<Release<'_>>,
    ) -> bool {
        if self.still_since.is_some() {
            std::thread::sleep(PAUSE);
        }
        let now = Instant::now();
        if now < *self.next_look.get_or_insert(now + INTERVAL) {
            return false;
        }
        let state = state();
        self.next_look = Some(Instant::now() + INTERVAL);
        let is_still = self.states.contains(&state);
        if !is_still {
            if self.states.len() == STATES {
                self.states.clear();
            }
            self.states.push(state);
        }
        self.still_since = is_still.then(|| self.still_since.unwrap_or(now));
        let is_overdue = self.still_since.is_some_and(|since| now - since > PATIENCE);
        self.set_hopeful(!is_overdue || may_be_released.is_some_and(|ask| ask()));
        if HOPEFUL.load(Ordering::Relaxed) > 0 {
            self.hopeless_since = None;
            return false;
        }
        now - *self.hopeless_since.get_or_insert(now) > GRACE
    }

    fn set_hopeful(&mut self, hopeful: bool) {
        match (std::mem::replace(&mut self.hopeful, hopeful), hopeful) {
            (false, true) => drop(HOPEFUL.fetch_add(1, Ordering::Relaxed)),
            (true, false) => drop(HOPEFUL.fetch_sub(1, Ordering::Relaxed)),
            _ => {}
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.set_hopeful(false);
    }
}
