//! What the observers of one launch share.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::findings::Findings;
use super::footprint::Tracks;
use super::order::Released;
use super::race::GlobalHistory;
use super::stamp::{Layout, Site, Sort};
use super::survey::{Allocations, Reach};
use crate::exec::Grid;
use crate::ir::{Function, FunctionId, Instruction, Pc, Program};
use crate::{CheckLevel, LaunchError, Location, Region, RegionKind, Report};

pub(crate) struct Checker {
    pub(super) sites: Sites,
    pub(super) layout: Layout,
    pub(super) reach: Reach,
    pub(super) has_fence: bool,
    /// Whether [`Staging`](super::staging::Staging) applies.
    pub(super) looks_back: bool,
    /// The allocations that the kernel may write, and those that it may touch other than atomically.
    written: Allocations,
    plain: Allocations,
    watches: Mutex<Watches>,
    /// Held across each strong access to global memory, so that a value and its clock go together.
    pub(super) flags: Mutex<Flags>,
    pub(super) findings: Findings,
}

/// What the blocks have told one another through each address.
#[derive(Default)]
pub(super) struct Flags {
    pub released: Released,
    pub staged: Released,
}

/// What is kept about one allocation.
pub(super) struct Watch {
    /// Also keeps the region's own address from being reused, which makes that a key.
    pub region: Weak<Region>,
    pub history: GlobalHistory,
    /// Whether the kernel writes it, and whether it touches it other than atomically. The survey
    /// foretells both, but can be misled by a pointer that starts outside its allocation.
    is_written: AtomicBool,
    is_plain: AtomicBool,
    pub tracks: Option<Arc<Tracks>>,
}

impl Watch {
    #[inline(always)]
    pub(super) fn note(&self, sort: Sort) {
        // Only a change is stored, so that cores can share the line.
        if sort.writes() && !self.is_written() {
            self.is_written.store(true, Relaxed);
        }
        if !sort.is_atomic_everywhere() && !self.is_plain.load(Relaxed) {
            self.is_plain.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn is_written(&self) -> bool {
        self.is_written.load(Relaxed)
    }

    /// If not, it needs no history.
    #[inline(always)]
    pub(super) fn may_have_races(&self) -> bool {
        self.is_written() && self.is_plain.load(Relaxed)
    }
}

type Watches = HashMap<usize, Arc<Watch>>;

impl Checker {
    /// `None` if checks are off.
    pub(crate) fn new(grid: &Grid<'_>) -> Result<Option<Self>, LaunchError> {
        if grid.launch.check == CheckLevel::Off {
            return Ok(None);
        }
        let sites = Sites::new(grid.program, &grid.kernel.reached);
        let layout = Layout::new(sites.count, grid.blocks).ok_or_else(|| {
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
        Ok(Some(Self {
            layout,
            sites,
            reach,
            looks_back: surveys
                .clone()
                .any(|survey| survey.loads_flags && survey.stores_flags),
            has_fence: surveys.clone().any(|survey| survey.has_fence),
            written,
            plain,
            watches: Mutex::default(),
            flags: Mutex::default(),
            findings: Findings::default(),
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

    pub(super) fn watch(&self, grid: &Grid<'_>, region: &Arc<Region>) -> Arc<Watch> {
        let mut watches = self.watches.lock();
        // A kernel may allocate and free without end.
        if watches.len() == watches.capacity() {
            watches.retain(|_, watch| watch.region.strong_count() > 0);
            let len = watches.len();
            watches.reserve(len);
        }
        let watch = watches
            .entry(Arc::as_ptr(region).addr())
            .or_insert_with(|| {
                let (addresses, footprint) = (region.addresses(), grid.launch.footprint);
                let footprint = footprint.filter(|_| region.kind() != RegionKind::Heap);
                let is_written = region.is_writable() && self.written.contains(region);
                Arc::new(Watch {
                    region: Arc::downgrade(region),
                    is_written: is_written.into(),
                    is_plain: self.plain.contains(region).into(),
                    history: GlobalHistory::new(addresses),
                    tracks: footprint
                        .map(|footprint| footprint.tracks(grid.instance.module(), region)),
                })
            });
        watch.clone()
    }
}

/// Numbers the instructions of the functions that a kernel reaches.
pub(super) struct Sites {
    /// Each function, in order, with the site of its first instruction.
    firsts: Vec<(FunctionId, Site)>,
    count: Site,
}

impl Sites {
    fn new(program: &Program, functions: &[FunctionId]) -> Self {
        let (mut firsts, mut count) = (Vec::new(), 0);
        let mut ids: Vec<_> = functions.iter().map(|id| id.0).collect();
        ids.sort_unstable();
        for id in ids {
            firsts.push((FunctionId(id), count));
            count += program.function(FunctionId(id)).code.len() as Site;
        }
        Self { firsts, count }
    }

    #[inline]
    pub(super) fn site(&self, function: FunctionId, pc: Pc) -> Site {
        match self.firsts.as_slice() {
            [_] => pc,
            firsts => firsts[firsts.partition_point(|first| first.0.0 < function.0)].1 + pc,
        }
    }

    fn find<'p>(&self, program: &'p Program, site: Site) -> (&'p Function, Pc) {
        let (id, first) = self.firsts[self.firsts.partition_point(|first| first.1 <= site) - 1];
        (program.function(id), site - first)
    }

    pub(super) fn instruction<'p>(&self, program: &'p Program, site: Site) -> &'p Instruction {
        let (function, pc) = self.find(program, site);
        &function.code[pc as usize]
    }

    pub(super) fn location(&self, program: &Program, site: Site) -> Location {
        let (function, pc) = self.find(program, site);
        program.location(function, pc)
    }

    /// The same for all sites that come from one line of source, as those of an unrolled loop do.
    pub(super) fn line(&self, program: &Program, site: Site) -> Line {
        let (function, pc) = self.find(program, site);
        let origin = function.code[pc as usize].origin;
        let point = program.source_point(function, origin);
        point.map_or((u32::MAX, origin.line), |point| (point.file, point.line))
    }
}

/// A file's number and a line in it.
pub(super) type Line = (u32, u32);
