//! Spreads a launch's blocks over host threads.
//!
//! A worker holds whole clusters, which have one block each unless the launch asks for more. They
//! start in order, since one may wait for an earlier one. A worker normally holds one at a time.
//! When every worker's clusters are waiting, more are made resident, up to what the device would
//! hold.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use super::cluster::Cluster;
use super::grid::Grid;
use super::observer::LaunchObserver;
use super::progress::{Turn, mix};
use super::watchdog::Watchdog;
use super::{deadlock, hint, pool, standstill};
use crate::{Report, ReportKind};

/// Under a seed, blocks start in a random order within runs of this many.
const SHUFFLE_RUN: u64 = 8;

/// A worker claims a run of blocks small enough to leave about this many more claims for each
/// core, so that all workers finish at about the same time.
const CLAIMS_PER_CORE: u64 = 8;
const MAX_CLAIMED_BLOCKS: u64 = 256;

/// The most threads and blocks that are resident on one multiprocessor, as on an H100.
const MULTIPROCESSOR_THREADS: u64 = 2048;
const MULTIPROCESSOR_BLOCKS: u64 = 32;

/// The most blocks that the report of a deadlock describes.
const STUCK_BLOCKS: usize = 4;

/// How a launch ended.
pub(crate) struct Outcome {
    /// The fault that stopped it.
    pub fault: Option<Report>,
    /// Whether anything stopped it early: a fault, the observer or the caller.
    pub was_stopped: bool,
}

/// Runs every block of a grid.
pub(crate) fn run(grid: &Grid<'_>, observer: Option<&dyn LaunchObserver>) -> Outcome {
    let dispatch = Dispatch {
        grid,
        clusters: grid.blocks / grid.clusters.blocks as u64,
        observer,
        reports: Mutex::default(),
        claimed: AtomicU64::new(0),
        resident: AtomicU64::new(0),
        moving: AtomicUsize::new(0),
        stopped: AtomicBool::new(false),
        deadlocked: AtomicBool::new(false),
    };
    // Threads that race for an atomic would make a seeded run unrepeatable.
    let is_serial = grid.launch.seed.is_some() && grid.kernel.polls;
    let workers = if is_serial {
        1
    } else {
        dispatch.clusters.min(pool::cores() as u64)
    };
    log::debug!(
        "running `{}` as {} {} of {} threads, on up to {workers} host threads",
        grid.info.name,
        grid.blocks,
        if grid.gangs.are_used() {
            "gangs"
        } else {
            "blocks"
        },
        grid.shape.threads,
    );
    pool::share(workers as usize - 1, &|| Worker::new(&dispatch).run());
    Outcome {
        fault: first_fault(dispatch.reports.into_inner()),
        was_stopped: dispatch.stopped.into_inner(),
    }
}

/// The fault of the lowest block. If that is a deadlock, it also says what the next few wait for.
fn first_fault(mut faults: Vec<(u64, Report)>) -> Option<Report> {
    faults.sort_unstable_by_key(|fault| fault.0);
    let mut faults = faults.into_iter().map(|fault| fault.1).take(STUCK_BLOCKS);
    let mut first = faults.next()?;
    for other in faults.filter(|other| [first.kind, other.kind] == [ReportKind::Deadlock; 2]) {
        let [x, y, z] = other.block.unwrap_or_default();
        let notes = other.notes.iter();
        first
            .notes
            .extend(notes.map(|note| format!("in block ({x}, {y}, {z}), {note}")));
    }
    Some(first)
}

/// What the workers of a launch share.
struct Dispatch<'a> {
    grid: &'a Grid<'a>,
    /// How many there are to run.
    clusters: u64,
    observer: Option<&'a dyn LaunchObserver>,
    /// Faults that stopped a block, each with the number of that.
    reports: Mutex<Vec<(u64, Report)>>,
    claimed: AtomicU64,
    resident: AtomicU64,
    /// Workers that have a block which is not waiting.
    moving: AtomicUsize,
    stopped: AtomicBool,
    deadlocked: AtomicBool,
}

impl Dispatch<'_> {
    fn should_stop(&self) -> bool {
        if self
            .grid
            .launch
            .cancel
            .is_some_and(|cancel| cancel.load(Relaxed))
            || self.observer.is_some_and(LaunchObserver::should_stop)
        {
            self.stopped.store(true, Relaxed);
        }
        self.stopped.load(Acquire)
    }

    /// Claims the next places in the starting order.
    fn claim(&self) -> Range<u64> {
        let left = self.clusters.saturating_sub(self.claimed.load(Relaxed));
        // Neighbouring blocks use neighbouring memory, so runs of them suit the caches. But a block
        // that others may wait for must start as soon as it is claimed.
        let count = if self.grid.kernel.polls {
            1
        } else {
            (left / (CLAIMS_PER_CORE * pool::cores() as u64)).clamp(1, MAX_CLAIMED_BLOCKS)
        };
        let first = self.claimed.fetch_add(count, Relaxed);
        first..(first + count).min(self.clusters)
    }

    /// The cluster that starts at this place in the order.
    fn cluster_at(&self, place: u64) -> u64 {
        let Some(seed) = self.grid.launch.seed else {
            return place;
        };
        let first = place - place % SHUFFLE_RUN;
        let mut order: [u64; SHUFFLE_RUN as usize] =
            std::array::from_fn(|index| first + index as u64);
        let order = &mut order[..(self.clusters - first).min(SHUFFLE_RUN) as usize];
        fastrand::Rng::with_seed(mix(seed, first)).shuffle(order);
        order[(place - first) as usize]
    }

    /// The most clusters that the device would hold at once.
    fn capacity(&self) -> u64 {
        if self.grid.launch.cooperative {
            return self.clusters;
        }
        let per_multiprocessor =
            (MULTIPROCESSOR_THREADS / self.grid.shape.threads as u64).min(MULTIPROCESSOR_BLOCKS);
        let blocks = per_multiprocessor * u64::from(self.grid.launch.multiprocessors);
        (blocks / self.grid.clusters.blocks as u64).max(SHUFFLE_RUN)
    }
}

/// One host thread's share of a launch.
struct Worker<'a> {
    dispatch: &'a Dispatch<'a>,
    places: Range<u64>,
    resident: Vec<Cluster<'a>>,
    finished: Vec<Cluster<'a>>,
    /// Whether this worker is counted in the dispatch's `moving`, and how many in its `resident`.
    moving: bool,
    counted: u64,
}

impl<'a> Worker<'a> {
    fn new(dispatch: &'a Dispatch<'a>) -> Self {
        dispatch.moving.fetch_add(1, Relaxed);
        Self {
            dispatch,
            places: 0..0,
            resident: Vec::new(),
            finished: Vec::new(),
            moving: true,
            counted: 0,
        }
    }

    fn run(mut self) {
        if let Err((block, report)) = self.work() {
            self.dispatch.reports.lock().push((block, *report));
            self.dispatch.stopped.store(true, Relaxed);
        } else if self.dispatch.deadlocked.load(Relaxed) {
            self.resident.sort_unstable_by_key(Cluster::first_block);
            let blocks = self
                .resident
                .iter_mut()
                .flat_map(|cluster| &mut cluster.blocks);
            let blocks = blocks
                .filter(|block| !block.groups.yielded().is_empty())
                .take(STUCK_BLOCKS);
            let stuck = blocks.map(|block| (block.number, *deadlock::report(block)));
            self.dispatch.reports.lock().extend(stuck);
        }
    }

    fn work(&mut self) -> Result<(), (u64, Box<Report>)> {
        let mut watchdog = Watchdog::new();
        while !self.dispatch.should_stop() && (!self.resident.is_empty() || self.admit()?) {
            let round = hint::timed(|| self.round())?;
            self.set_moving(matches!(round, Turn::Finished | Turn::Working));
            let admitted = !self.moving && self.admit_more()?;
            match round {
                Turn::Idle if !admitted => {
                    let blocks = self
                        .resident
                        .iter_mut()
                        .flat_map(|cluster| &mut cluster.blocks);
                    let state = || blocks.map(standstill::fingerprint).fold(0, mix);
                    if watchdog.note_idle(state, self.dispatch.grid.launch.may_be_released) {
                        self.dispatch.deadlocked.store(true, Relaxed);
                        self.dispatch.stopped.store(true, Release);
                    }
                }
                _ => watchdog.note_progress(),
            }
            if !self.moving && !admitted {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// Gives each resident cluster a turn, and returns the outcome with the most progress.
    fn round(&mut self) -> Result<Turn, (u64, Box<Report>)> {
        let mut round = Turn::Idle;
        let mut index = 0;
        while let Some(cluster) = self.resident.get_mut(index) {
            let turn = cluster
                .take_turn()
                .map_err(|report| (cluster.first_block(), report))?;
            if turn == Turn::Finished {
                self.finished.push(self.resident.swap_remove(index));
            } else {
                index += 1;
            }
            round = round.max(turn);
        }
        Ok(round)
    }

    /// Starts the next cluster, if one is left.
    fn admit(&mut self) -> Result<bool, (u64, Box<Report>)> {
        if self.places.is_empty() {
            self.places = self.dispatch.claim();
        }
        let Some(place) = self.places.next() else {
            return Ok(false);
        };
        let mut cluster = self
            .finished
            .pop()
            .unwrap_or_else(|| Cluster::new(self.dispatch.grid, self.dispatch.observer));
        let number = self.dispatch.cluster_at(place);
        cluster
            .start(number)
            .map_err(|report| (cluster.first_block(), report))?;
        self.resident.push(cluster);
        Ok(true)
    }

    /// Doubles this worker's clusters if all are waiting, perhaps for one that has not started.
    fn admit_more(&mut self) -> Result<bool, (u64, Box<Report>)> {
        let dispatch = self.dispatch;
        let held = self.resident.len() as u64;
        dispatch.resident.fetch_add(
            held.wrapping_sub(std::mem::replace(&mut self.counted, held)),
            Relaxed,
        );
        if !dispatch.grid.launch.cooperative && dispatch.moving.load(Relaxed) > 0 {
            return Ok(false);
        }
        let mut admitted = false;
        for _ in 0..held.min(
            dispatch
                .capacity()
                .saturating_sub(dispatch.resident.load(Relaxed)),
        ) {
            admitted |= self.admit()?;
        }
        Ok(admitted)
    }

    fn set_moving(&mut self, moving: bool) {
        if std::mem::replace(&mut self.moving, moving) == moving {
            return;
        }
        if moving {
            self.dispatch.moving.fetch_add(1, Relaxed);
            self.dispatch
                .resident
                .fetch_sub(std::mem::take(&mut self.counted), Relaxed);
        } else {
            self.dispatch.moving.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.set_moving(false);
        if std::thread::panicking() {
            self.dispatch.stopped.store(true, Relaxed);
        }
    }
}
