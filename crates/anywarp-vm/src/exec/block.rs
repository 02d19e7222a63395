//! The state of one resident block. A worker reuses it for block after block.
//!
//! A [`Block`] joins parts that each keep their own state: the registers of the running group, the
//! frames, the groups that are not running, the barriers, the exchange of warp operations and the
//! address space. `schedule` and `interpret` drive them. Each family of instructions is a module of
//! free functions, which `interpret` calls.

use super::batch::{Batch, BatchView, Intent, Scatter};
use std::sync::Arc;

use super::affine::Affine;
use super::barrier::Barriers;
use super::cluster::ClusterArrivals;
use super::collective::Exchange;
use super::frame::{FrameId, Frames};
use super::grid::Grid;
use super::groups::{Group, Groups};
use super::mask::Mask;
use super::matrix::MatrixBuffers;
use super::observer::{BlockObserver, Event};
use super::progress::Progress;
use super::registers::Registers;
use super::row::Row;
use super::segment::{AddressSpace, Segment};
use crate::ir::cluster::rank_of;
use crate::ir::{Function, FunctionId, Pc};
use crate::types::Space;
use crate::{Region, Report, ReportKind};

/// The outcome of anything that can fault.
pub(crate) type ExecResult<T = ()> = Result<T, Box<Report>>;

pub(crate) struct Block<'a> {
    pub grid: &'a Grid<'a>,
    /// `%ctaid`; in a gang, that of its first block.
    pub index: [u32; 3],
    /// Which block or gang of the grid this is.
    pub number: u64,
    /// `%cluster_ctarank`.
    pub rank: usize,
    /// The threads that have not exited. Each is running, ready, yielded or waiting.
    pub live: Mask,

    /// The running group's function, place and registers.
    pub function: &'a Function,
    pub pc: Pc,
    pub registers: Registers<'a>,
    /// Where another group is ready in the same frame, so that this one must stop for it.
    pub(super) stop: Pc,
    pub(super) frames: Frames,

    pub(super) groups: Groups,
    pub(super) barriers: Barriers,
    pub(super) cluster_arrivals: ClusterArrivals,
    pub(super) exchange: Exchange,
    pub(super) progress: Progress,
    pub(super) memory: AddressSpace<'a>,

    /// How far from the current strided batch its instruction is expected to access next.
    pub(super) lookahead: isize,
    /// Where the lanes of the current batch point.
    pub scatter: Scatter,
    /// Each lane's bytes on their way between registers and memory.
    pub(super) staging: Row,
    pub(super) matrices: MatrixBuffers,
    pub(super) observer: Option<Box<dyn BlockObserver + 'a>>,
}

impl<'a> Block<'a> {
    pub(super) fn new(
        grid: &'a Grid<'a>,
        rank: usize,
        observer: Option<Box<dyn BlockObserver + 'a>>,
    ) -> Self {
        Self {
            grid,
            index: [0; 3],
            number: 0,
            rank,
            live: Mask::default(),
            function: grid.program.function(grid.kernel.function),
            pc: 0,
            registers: Registers::new(&grid.shape),
            stop: Pc::MAX,
            frames: Frames::new(grid.shape.warps),
            groups: Groups::default(),
            barriers: Barriers::default(),
            cluster_arrivals: ClusterArrivals::default(),
            exchange: Exchange::default(),
            progress: Progress::default(),
            memory: AddressSpace::new(grid),
            lookahead: 0,
            scatter: Scatter::new(grid.shape.warps),
            staging: Row::default(),
            matrices: MatrixBuffers::default(),
            observer,
        }
    }

    /// Makes this the block with that number, about to run its first instruction.
    pub(super) fn start(&mut self, number: u64) -> ExecResult {
        let is_first = self.frames.is_empty();
        self.number = number;
        self.index = self.grid.first_block(number);
        self.live = self.grid.lanes_from(self.index);
        self.barriers.clear();
        self.cluster_arrivals.clear();
        self.memory.refresh();
        let seed = self.grid.launch.seed;
        self.groups
            .set_seed(seed.map(|seed| seed ^ number.rotate_left(32)));
        if is_first {
            self.registers.file = self
                .frames
                .open_first(self.grid.kernel.function, self.function);
        }
        let frame = 0;
        self.enter(frame);
        if is_first {
            self.run_prologue()?;
        }
        self.groups.make_ready_shuffled(Group {
            frame,
            pc: 0,
            lanes: self.live.clone(),
        });
        self.notify(|| Event::Start)
    }

    /// Tells the observer, if there is one.
    #[inline(always)]
    pub(super) fn notify<'e>(&mut self, event: impl FnOnce() -> Event<'e>) -> ExecResult {
        if self.observer.is_some() {
            self.deliver(&event())
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn deliver(&mut self, event: &Event<'_>) -> ExecResult {
        let mut observer = self.observer.take();
        let result = observer
            .as_mut()
            .map_or(Ok(()), |observer| observer.observe(self, event));
        self.observer = observer;
        result
    }

    /// The running group's call, as a number that no other in progress has.
    pub(crate) fn frame(&self) -> usize {
        self.frames.current()
    }

    #[inline]
    pub(crate) fn function_id(&self) -> FunctionId {
        self.frames[self.frames.current()].function
    }

    pub(super) fn function_of(&self, frame: FrameId) -> &'a Function {
        self.grid.program.function(self.frames[frame].function)
    }

    #[inline]
    pub(super) fn switch_frame(&mut self, frame: FrameId) {
        if self.frames.current() != frame {
            self.frames.switch(frame, &mut self.registers.file);
            self.function = self.function_of(frame);
        }
    }

    /// Switches to a frame that is about to start, and forgets what its last user left in registers.
    pub(super) fn enter(&mut self, frame: FrameId) {
        self.switch_frame(frame);
        self.frames.reset_allocations();
        for reg in &self.function.undefined {
            self.registers.file[reg.index()].assign(Affine::uniform(0));
        }
    }

    /// The segment that holds `bytes` at a generic address, if the access may use it.
    #[inline(always)]
    pub(super) fn find_segment(
        &mut self,
        address: u64,
        bytes: u64,
        space: Space,
        intent: Intent,
    ) -> Option<Segment> {
        self.memory
            .find(&mut self.frames, self.pc, address, bytes, space, intent)
    }

    /// Whether a shared address is in this block's own memory.
    #[inline]
    pub(crate) fn owns(&self, address: u64) -> bool {
        !self.grid.clusters.share_memory || rank_of(address).is_none_or(|rank| rank == self.rank)
    }

    /// The rank of the block whose memory a shared address is in.
    pub(crate) fn owner(&self, address: u64) -> usize {
        let rank = rank_of(address).filter(|_| self.grid.clusters.share_memory);
        rank.unwrap_or(self.rank)
    }

    /// The region behind a global or constant segment.
    pub(crate) fn region(&self, segment: &Segment) -> &Arc<Region> {
        self.memory.region(segment)
    }

    /// Names a segment for a report.
    pub(crate) fn describe(&self, segment: &Segment) -> String {
        self.memory.describe(&self.frames, segment)
    }

    #[inline(always)]
    pub(super) fn view<'v>(&'v self, batch: &'v Batch) -> BatchView<'v> {
        BatchView {
            batch,
            registers: &self.registers,
            scatter: &self.scatter,
            lookahead: self.lookahead,
        }
    }

    #[inline]
    pub(crate) fn batch_lanes<'v>(&'v self, batch: &'v Batch) -> &'v Mask {
        self.view(batch).lanes()
    }

    /// Where in the segment one of a batch's lanes points.
    #[inline]
    pub(crate) fn batch_offset(&self, batch: &Batch, lane: usize) -> u64 {
        self.view(batch).offset(lane)
    }

    /// `%tid` of a lane.
    pub(crate) fn thread(&self, lane: usize) -> [u32; 3] {
        self.grid.locate(self.number, lane).1
    }

    /// A report of a fault by `lane` at the current instruction.
    #[cold]
    pub(crate) fn fault(
        &self,
        kind: ReportKind,
        lane: usize,
        message: impl Into<String>,
    ) -> Box<Report> {
        Box::new(Report {
            kernel: Some(self.grid.info.name.clone()),
            block: Some(self.grid.locate(self.number, lane).0),
            thread: Some(self.thread(lane)),
            location: Some(self.grid.program.location(self.function, self.pc)),
            ..Report::new(kind, message)
        })
    }
}
