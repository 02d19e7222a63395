//! A launch in progress: what its blocks share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::abandon::Abandoned;
use super::cluster::Clusters;
use super::gang::Gangs;
use super::link::Executable;
use super::mask::Mask;
use super::shape::Shape;
use super::survive::SurvivedFaults;
use crate::ir::{DYNAMIC_SHARED, Extent, Kernel, Program};
use crate::{Instance, KernelInfo, Launch, Region, RegionKind, limits};

/// The size of the memory in which cooperative groups keep their grid barrier.
const WORKSPACE_BYTES: usize = 64;

/// What all blocks of a launch share.
pub(crate) struct Grid<'a> {
    pub instance: &'a Instance,
    pub launch: &'a Launch<'a>,
    pub program: &'a Program,
    pub(super) executable: &'a Executable,
    pub kernel: &'a Kernel,
    pub info: &'a KernelInfo,
    pub shape: Shape,
    /// The shared variables by address, with the dynamic array.
    pub shared: Vec<Extent>,
    pub shared_bytes: usize,
    /// The most stack that a thread may use.
    pub stack_bytes: u64,
    /// `%gridid`.
    pub id: u64,
    /// What cooperative groups keep their grid barrier in.
    pub workspace: Option<Arc<Region>>,
    pub gangs: Gangs,
    pub(super) survived: SurvivedFaults,
    pub abandoned: Abandoned,
    pub clusters: Clusters,
    /// Blocks to run, with a gang counting as one.
    pub blocks: u64,
}

impl<'a> Grid<'a> {
    pub(crate) fn new(instance: &'a Instance, launch: &'a Launch<'a>) -> Self {
        static LAUNCHES: AtomicU64 = AtomicU64::new(1);
        let program = instance.program();
        let kernel = &program.kernels[launch.kernel];
        let mut shared = kernel.shared.clone();
        let storage = shared.last().map_or(0, |extent| {
            (extent.storage + extent.len).next_multiple_of(16)
        });
        let len = launch.dynamic_shared_bytes as u32;
        let dynamic = Extent {
            name: "dynamic".into(),
            address: DYNAMIC_SHARED,
            len,
            storage,
        };
        shared.insert(
            shared.partition_point(|extent| extent.address < DYNAMIC_SHARED),
            dynamic,
        );
        let info = &program.kernel_infos[launch.kernel];
        let gangs = Gangs::new(launch, program);
        let workspace = launch
            .cooperative
            .then(|| Region::zeroed(WORKSPACE_BYTES, RegionKind::Device))
            .flatten();
        Self {
            instance,
            launch,
            program,
            executable: instance.module().executable(),
            kernel,
            info,
            shape: gangs.shape(),
            shared,
            shared_bytes: (storage + len) as usize,
            stack_bytes: kernel
                .stack_bytes
                .saturating_add(launch.stack_bytes as u64)
                .min(limits::LOCAL_BYTES),
            id: LAUNCHES.fetch_add(1, Relaxed),
            workspace: workspace.and_then(|region| {
                instance
                    .memory()
                    .insert(region.named("the grid's barrier"))
                    .ok()
            }),
            gangs,
            survived: SurvivedFaults::default(),
            abandoned: Abandoned::default(),
            clusters: Clusters::new(launch, program),
            blocks: gangs.count(),
        }
    }

    /// `%ctaid` of the block with this number, or of the first block of such a gang.
    #[inline]
    pub(super) fn first_block(&self, number: u64) -> [u32; 3] {
        match self.clusters.are_used() {
            true => self.clusters.block_index(number),
            false => self.gangs.first_block(number),
        }
    }

    /// The threads of the gang that starts with this block.
    #[inline]
    pub(super) fn lanes_from(&self, first: [u32; 3]) -> Mask {
        match self.gangs.short_threads(first) {
            Some(threads) => Mask::first_lanes(threads),
            None => self.shape.all.clone(),
        }
    }

    /// `%ctaid` and `%tid` of a lane of the block or gang with this number.
    pub(crate) fn locate(&self, number: u64, lane: usize) -> ([u32; 3], [u32; 3]) {
        let (x, y) = self.shape.coordinates(lane);
        self.gangs.locate(self.first_block(number), number, x, y)
    }
}

impl Drop for Grid<'_> {
    fn drop(&mut self) {
        if let Some(workspace) = &self.workspace {
            self.instance.memory().remove(workspace.address());
        }
    }
}
