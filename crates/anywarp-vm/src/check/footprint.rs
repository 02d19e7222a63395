//! The bytes that a launch touches, from which a driver finds races between streams.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::bitmap::Bitmap;
use super::draft::{Draft, Writer};
use crate::exec::Block;
use crate::ir::{Access, FunctionId, Order, Pc};
use crate::{Location, Module, Region};

/// Collects the bytes that one checked launch touches. See [`Launch::footprint`](crate::Launch).
#[derive(Default)]
pub struct Footprint {
    regions: Mutex<BTreeMap<u64, Arc<Tracks>>>,
    pub(super) synchronises: AtomicBool,
}

/// The accesses of one sort to one region.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Touched {
    /// The region.
    pub region: Arc<Region>,
    /// Whether they are stores or atomics, and not loads.
    pub writes: bool,
    /// Whether they are atomic, volatile or relaxed. Those do not conflict with one another.
    pub is_strong: bool,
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
        let program = &self.module.0;
        program.location(program.function(self.function), self.pc)
    }
}

impl Footprint {
    /// Whether the kernel has a fence, a release or an acquire whose scope is wider than a block.
    /// Without one, it cannot order its accesses with another kernel's.
    pub fn synchronises(&self) -> bool {
        self.synchronises.load(Relaxed)
    }

    /// What was touched, by address. What kernels `malloc` is left out.
    pub fn into_touched(self) -> Vec<Touched> {
        let regions = self.regions.into_inner();
        regions
            .values()
            .flat_map(|tracks| tracks.summarise())
            .collect()
    }

    pub(super) fn tracks(&self, module: &Module, region: &Arc<Region>) -> Arc<Tracks> {
        let new = || Tracks {
            module: module.clone(),
            region: region.clone(),
            sorts: Default::default(),
        };
        let mut regions = self.regions.lock();
        let tracks = regions.entry(region.address());
        tracks.or_insert_with(|| Arc::new(new())).clone()
    }
}

impl fmt::Debug for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Footprint").finish_non_exhaustive()
    }
}

/// One region's part of a footprint.
pub(super) struct Tracks {
    module: Module,
    region: Arc<Region>,
    /// By whether the access is strong, and then whether it writes.
    sorts: [[OnceLock<Arc<Track>>; 2]; 2],
}

struct Track {
    bytes: Bitmap,
    /// The lowest function and place, in the high and low halves.
    first: AtomicU64,
}

impl Tracks {
    fn track(&self, is_strong: bool, writes: bool) -> &Arc<Track> {
        self.sorts[usize::from(is_strong)][usize::from(writes)].get_or_init(|| {
            Arc::new(Track {
                bytes: Bitmap::new(self.region.addresses()),
                first: AtomicU64::new(u64::MAX),
            })
        })
    }

    fn summarise(&self) -> impl Iterator<Item = Touched> {
        let sorts = [(false, false), (false, true), (true, false), (true, true)];
        sorts.into_iter().filter_map(|(is_strong, writes)| {
            let track = self.sorts[usize::from(is_strong)][usize::from(writes)].get()?;
            let first = track.first.load(Relaxed);
            Some(Touched {
                region: self.region.clone(),
                writes,
                is_strong,
                ranges: track.bytes.ranges(),
                instruction: InstructionId {
                    module: self.module.clone(),
                    function: FunctionId((first >> 32) as u32),
                    pc: first as Pc,
                },
            })
        })
    }
}

/// One observer's drafts of the tracks that it has used.
#[derive(Default)]
pub(super) struct Pen {
    drafts: Vec<(Arc<Track>, Draft)>,
    /// The index of each, by its track's address.
    indices: HashMap<usize, u32>,
}

/// A [`Pen`]'s indices for one region's tracks, once it has used them.
pub(super) type TrackIndices = [[Option<u32>; 2]; 2];

impl Pen {
    /// Where to add the bytes that the current instruction touches.
    #[inline]
    pub(super) fn open(
        &mut self,
        (tracks, indices): (&Tracks, &mut TrackIndices),
        block: &Block<'_>,
        (access, writes): (&Access, bool),
    ) -> Writer<'_> {
        let is_strong = access.order != Order::Weak;
        let index = *indices[usize::from(is_strong)][usize::from(writes)]
            .get_or_insert_with(|| self.index_of(tracks.track(is_strong, writes)));
        let (track, draft) = &mut self.drafts[index as usize];
        let instruction = u64::from(block.function_id().0) << 32 | u64::from(block.pc);
        if instruction < track.first.load(Relaxed) {
            track.first.fetch_min(instruction, Relaxed);
        }
        draft.writer(&track.bytes, access.size, writes)
    }

    #[cold]
    fn index_of(&mut self, track: &Arc<Track>) -> u32 {
        let index = self.indices.entry(Arc::as_ptr(track).addr());
        *index.or_insert_with(|| {
            self.drafts.push((track.clone(), Draft::new(&track.bytes)));
            self.drafts.len() as u32 - 1
        })
    }
}

impl Drop for Pen {
    fn drop(&mut self) {
        for (track, draft) in &mut self.drafts {
            draft.publish(&track.bytes);
        }
    }
}
