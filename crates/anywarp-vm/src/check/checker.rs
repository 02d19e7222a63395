//! What the observers of one launch share.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::asynchronous::Claims;
use super::findings::Findings;
use super::footprint::RegionFootprint;
use super::happens_before::ReleaseClocks;
use super::race::GlobalHistory;
use super::shadow_word::{AccessKind, ShadowLayout};
use super::sites::Sites;
use super::survey::{Allocations, Reach};
use crate::exec::Grid;
use crate::{CheckLevel, LaunchError, Region, RegionKind, Report};

/// The checker's state for one launch.
pub(crate) struct Checker {
    pub(super) sites: Sites,
    pub(super) layout: ShadowLayout,
    /// The widest scope at which any function of the kernel synchronises.
    pub(super) reach: Reach,
    /// Whether blocks can order one another, but only within their clusters.
    pub(super) orders_only_clusters: bool,
    /// Whether all order through global memory is for the whole grid. A block then needs no record
    /// of its own of what it released there.
    pub(super) orders_only_grid: bool,
    pub(super) has_fence: bool,
    pub(super) has_meeting: bool,
    pub(super) uses_async_proxy: bool,
    /// Whether [`LookBack`](super::look_back::LookBack) applies.
    pub(super) looks_back: bool,
    /// Whether the rules of [`benign`](super::benign) apply.
    pub(super) accepts_benign: bool,
    /// The allocations that the kernel may write.
    written: Allocations,
    /// The allocations that it may touch other than atomically.
    plain: Allocations,
    region_states: Mutex<RegionStates>,
    /// Locked for the whole of each strong access to global memory, so that a thread that reads a
    /// value also gets the clock that was released with it.
    pub(super) releases: Mutex<GlobalReleases>,
    pub(super) findings: Findings,
}

/// The clocks that blocks have published to one another, by address in global memory.
#[derive(Default)]
pub(super) struct GlobalReleases {
    pub released: ReleaseClocks,
    /// The separate clocks of [`LookBack`](super::look_back::LookBack).
    pub look_back: ReleaseClocks,
}

/// The checker's state for one allocation in global memory.
pub(super) struct RegionState {
    /// A `Weak` keeps the `Region`'s own address from being reused, so that address can be a key.
    pub region: Weak<Region>,
    pub history: GlobalHistory,
    pub claims: RwLock<Claims>,
    /// Whether the kernel writes the allocation. The survey predicts this, and each access corrects
    /// it, because a pointer that starts outside its allocation misleads the survey.
    is_written: AtomicBool,
    /// Whether the kernel touches it other than atomically, found in the same way.
    is_plain: AtomicBool,
    pub footprint: Option<Arc<RegionFootprint>>,
}

impl RegionState {
    #[inline(always)]
    pub(super) fn note(&self, kind: AccessKind) {
        // Only a change is stored, so that cores can share the line.
        if kind.writes() && !self.is_written() {
            self.is_written.store(true, Relaxed);
        }
        if !kind.is_atomic_everywhere() && !self.is_plain.load(Relaxed) {
            self.is_plain.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn is_written(&self) -> bool {
        self.is_written.load(Relaxed)
    }

    /// Whether the allocation needs shadow memory. One that is only read, or only touched by
    /// atomics, does not.
    #[inline(always)]
    pub(super) fn may_have_races(&self) -> bool {
        self.is_written() && self.is_plain.load(Relaxed)
    }
}

type RegionStates = HashMap<usize, Arc<RegionState>>;

impl Checker {
    /// Returns `None` if checks are off.
    pub(crate) fn new(grid: &Grid<'_>) -> Result<Option<Self>, LaunchError> {
        if grid.launch.check == CheckLevel::Off {
            return Ok(None);
        }
        let sites = Sites::new(grid.program, &grid.kernel.reached);
        let layout = ShadowLayout::new(sites.count(), grid.blocks, grid.clusters.blocks)
            .ok_or_else(|| {
                let grid = grid.launch.grid;
                LaunchError::Invalid(format!(
                    "a grid of {grid:?} is too large to check; turn checks off"
                ))
            })?;
        let functions = grid.kernel.reached.iter();
        let surveys = functions.map(|&id| &grid.program.function(id).survey);
        let written = surveys.clone().map(|survey| survey.written(grid)).collect();
        let plain = match surveys.clone().any(|survey| survey.writes_atomically) {
            true => surveys.clone().map(|survey| survey.plain(grid)).collect(),
            false => Allocations::ANY,
        };
        let reach = surveys
            .clone()
            .fold(Reach::Thread, |reach, survey| reach.max(survey.reach));
        if let Some(footprint) = grid.launch.footprint {
            footprint.synchronises.store(reach == Reach::Grid, Relaxed);
        }
        let orders_only_grid =
            reach == Reach::Grid && !surveys.clone().any(|survey| survey.has_narrow_scope);
        // To the histories, blocks of a cluster are blocks like any others.
        let orders_only_clusters = grid.clusters.are_used() && reach == Reach::Block;
        let reach = if orders_only_clusters || grid.clusters.share_memory {
            Reach::Grid
        } else {
            reach
        };
        Ok(Some(Self {
            layout,
            sites,
            reach,
            orders_only_clusters,
            orders_only_grid,
            has_meeting: surveys.clone().any(|survey| survey.has_meeting),
            looks_back: surveys
                .clone()
                .any(|survey| survey.loads_flags && survey.stores_flags),
            has_fence: surveys.clone().any(|survey| survey.has_fence),
            uses_async_proxy: surveys.clone().any(|survey| survey.uses_async_proxy),
            accepts_benign: grid.launch.check < CheckLevel::All,
            written,
            plain,
            region_states: Mutex::default(),
            releases: Mutex::default(),
            findings: Findings::new(grid.launch.filter.cloned(), grid.abandoned.clone()),
        }))
    }

    /// Whether the launch has gone on for long enough after a finding.
    #[inline]
    pub(crate) fn has_seen_enough(&self) -> bool {
        self.findings.are_overdue()
    }

    /// The findings and the fault that stopped the launch, if any, with the likeliest cause first.
    pub(crate) fn reports(&self, fault: Option<Report>) -> Vec<Report> {
        self.findings.take_with(fault)
    }

    pub(super) fn region_state(&self, grid: &Grid<'_>, region: &Arc<Region>) -> Arc<RegionState> {
        let mut region_states = self.region_states.lock();
        // A kernel may allocate and free without end, so freed regions go before the map grows.
        if region_states.len() == region_states.capacity() {
            region_states.retain(|_, region_state| region_state.region.strong_count() > 0);
            let len = region_states.len();
            region_states.reserve(len);
        }
        let region_state = region_states
            .entry(Arc::as_ptr(region).addr())
            .or_insert_with(|| {
                let addresses = region.addresses();
                let footprint = grid.launch.footprint;
                let footprint = footprint.filter(|_| region.kind() != RegionKind::Heap);
                let is_written = region.is_writable() && self.written.contains(region);
                Arc::new(RegionState {
                    region: Arc::downgrade(region),
                    is_written: is_written.into(),
                    is_plain: self.plain.contains(region).into(),
                    history: GlobalHistory::new(addresses),
                    claims: RwLock::default(),
                    footprint: footprint
                        .map(|footprint| footprint.footprint(grid.instance.module(), region)),
                })
            });
        region_state.clone()
    }
}
