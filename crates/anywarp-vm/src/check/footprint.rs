//! The bytes that a launch touches, from which a driver finds races between streams.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::bitmap::Bitmap;
use super::stage::Stage;
use super::write_cache::{BatchWriter, WriteCache};
use crate::exec::Block;
use crate::ir::{Access, FunctionId, MemoryOrder, Pc};
use crate::{Location, Module, Region};

/// Collects the bytes that one checked launch touches. See [`Launch::footprint`](crate::Launch).
#[derive(Default)]
pub struct Footprint {
    regions: Mutex<BTreeMap<u64, Arc<RegionFootprint>>>,
    pub(super) synchronises: AtomicBool,
    pub(super) launches_dependents: AtomicBool,
    pub(super) launches_dependents_after_wait: AtomicBool,
}

/// The accesses of one kind to one region.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Touched {
    /// The region.
    pub region: Arc<Region>,
    /// Whether they are stores or atomics, and not loads.
    pub writes: bool,
    /// Whether they are atomic, volatile or relaxed. Those do not conflict with one another.
    pub is_strong: bool,
    /// How far their threads had synchronised with other launches.
    pub stage: Stage,
    /// Their addresses, sorted, in ranges that do not touch.
    pub ranges: Vec<Range<u64>>,
    /// The first of the instructions that made them.
    pub instruction: InstructionId,
}

/// An instruction of a module. It is cheap to keep, where a [`Location`] reads the source file.
#[derive(Clone, Debug)]
pub struct InstructionId {
    module: Module,
    function: FunctionId,
    pc: Pc,
}

impl InstructionId {
    /// Where it is, for a report.
    pub fn location(&self) -> Location {
        let program = self.module.program();
        program.location(program.function(self.function), self.pc)
    }
}

impl Footprint {
    /// Whether the kernel has a fence, a release or an acquire whose scope is wider than a block.
    /// Without one, it cannot order its accesses with another kernel's.
    pub fn synchronises(&self) -> bool {
        self.synchronises.load(Relaxed)
    }

    /// Whether it ran `griddepcontrol.launch_dependents`, which lets the next launch start beside it.
    pub fn launches_dependents(&self) -> bool {
        self.launches_dependents.load(Relaxed)
    }

    /// Whether it started early and did that before it waited. The next launch may then also start
    /// beside the one before this.
    pub fn launches_dependents_before_wait(&self) -> bool {
        self.launches_dependents() && !self.launches_dependents_after_wait.load(Relaxed)
    }

    /// What was touched, by address. What kernels `malloc` is left out.
    pub fn into_touched(self) -> Vec<Touched> {
        let regions = self.regions.into_inner();
        regions
            .values()
            .flat_map(|footprint| footprint.summarise())
            .collect()
    }

    pub(super) fn footprint(&self, module: &Module, region: &Arc<Region>) -> Arc<RegionFootprint> {
        let new = || RegionFootprint {
            module: module.clone(),
            region: region.clone(),
            kinds: Default::default(),
        };
        let mut regions = self.regions.lock();
        let footprint = regions.entry(region.address());
        footprint.or_insert_with(|| Arc::new(new())).clone()
    }
}

impl fmt::Debug for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Footprint").finish_non_exhaustive()
    }
}

/// One region's part of a footprint.
pub(super) struct RegionFootprint {
    module: Module,
    region: Arc<Region>,
    /// Indexed by [`SetKind::index`].
    kinds: [OnceLock<Arc<AccessSet>>; SetKind::COUNT],
}

/// What the accesses of one set have in common.
#[derive(Clone, Copy)]
struct SetKind {
    stage: Stage,
    is_strong: bool,
    writes: bool,
}

impl SetKind {
    const COUNT: usize = 4 * Stage::ALL.len();

    fn index(self) -> usize {
        4 * self.stage as usize + 2 * usize::from(self.is_strong) + usize::from(self.writes)
    }

    fn at(index: usize) -> Self {
        Self {
            stage: Stage::ALL[index / 4],
            is_strong: index & 2 != 0,
            writes: index & 1 != 0,
        }
    }
}

/// The bytes of a region that accesses of one kind have touched.
struct AccessSet {
    bytes: Bitmap,
    /// The lowest instruction that made such an access. Its function is in the high half, and its
    /// `pc` in the low half.
    first: AtomicU64,
}

impl RegionFootprint {
    fn set(&self, kind: SetKind) -> &Arc<AccessSet> {
        self.kinds[kind.index()].get_or_init(|| {
            Arc::new(AccessSet {
                bytes: Bitmap::new(self.region.addresses()),
                first: AtomicU64::new(u64::MAX),
            })
        })
    }

    fn summarise(&self) -> impl Iterator<Item = Touched> {
        self.kinds.iter().enumerate().filter_map(|(index, set)| {
            let set = set.get()?;
            let kind = SetKind::at(index);
            let first = set.first.load(Relaxed);
            let mut ranges = set.bytes.ranges();
            // An atomic's word may reach past the end.
            if let Some(last) = ranges.last_mut() {
                *last = self.region.clip(last.clone());
            }
            Some(Touched {
                region: self.region.clone(),
                writes: kind.writes,
                is_strong: kind.is_strong,
                stage: kind.stage,
                ranges,
                instruction: InstructionId {
                    module: self.module.clone(),
                    function: FunctionId((first >> 32) as u32),
                    pc: first as Pc,
                },
            })
        })
    }
}

/// Adds one observer's accesses to the footprint, through a cache for each set. Dropping it flushes
/// them.
#[derive(Default)]
pub(super) struct FootprintWriter {
    caches: Vec<(Arc<AccessSet>, WriteCache)>,
    /// The index of each cache, by the address of its set.
    indices: HashMap<usize, u32>,
}

/// Where a [`FootprintWriter`] keeps its caches for one region, indexed as
/// [`RegionFootprint::kinds`] is.
pub(super) type CacheIndices = [Option<u32>; SetKind::COUNT];

impl FootprintWriter {
    /// Where to add the bytes that the current instruction touches.
    #[inline]
    pub(super) fn open(
        &mut self,
        footprint: &RegionFootprint,
        indices: &mut CacheIndices,
        block: &Block<'_>,
        access: &Access,
        writes: bool,
        stage: Stage,
    ) -> BatchWriter<'_> {
        let kind = SetKind {
            stage,
            is_strong: access.order != MemoryOrder::Weak,
            writes,
        };
        let index =
            *indices[kind.index()].get_or_insert_with(|| self.index_of(footprint.set(kind)));
        let (set, cache) = &mut self.caches[index as usize];
        let instruction = u64::from(block.function_id().0) << 32 | u64::from(block.pc);
        if instruction < set.first.load(Relaxed) {
            set.first.fetch_min(instruction, Relaxed);
        }
        cache.writer(&set.bytes, access.size, writes)
    }

    #[cold]
    fn index_of(&mut self, set: &Arc<AccessSet>) -> u32 {
        let index = self.indices.entry(Arc::as_ptr(set).addr());
        *index.or_insert_with(|| {
            self.caches.push((set.clone(), WriteCache::new(&set.bytes)));
            self.caches.len() as u32 - 1
        })
    }
}

impl Drop for FootprintWriter {
    fn drop(&mut self) {
        for (set, cache) in &mut self.caches {
            cache.flush(&set.bytes);
        }
    }
}
