//! The state of one resident block. A worker reuses it for block after block.

use super::access::Scatter;
use super::barrier::Barriers;
use super::collective::Exchange;
use super::frame::Frames;
use super::grid::Grid;
use super::mask::Mask;
use super::observer::{BlockObserver, Event, LaunchObserver};
use super::progress::Progress;
use super::registers::{Registers, Row};
use super::schedule::{Group, Waiter};
use super::segment::Segments;
use crate::ir::{Function, FunctionId, Pc};
use crate::{Report, ReportKind};

/// The outcome of anything that can fault.
pub(crate) type Step<T = ()> = Result<T, Box<Report>>;

pub(crate) struct Block<'a> {
    pub grid: &'a Grid<'a>,
    /// `%ctaid`; in a gang, that of its first block.
    pub index: [u32; 3],
    /// Which block or gang of the grid this is.
    pub number: u64,
    /// The threads that have not exited. Each is running, ready, yielded or waiting.
    pub live: Mask,

    /// The running group's function, place and registers.
    pub function: &'a Function,
    pub pc: Pc,
    pub registers: Registers<'a>,
    /// Where another group is ready in the same frame, so that this one must stop for it.
    pub(super) stop: Pc,
    pub(super) frames: Frames,

    pub(super) ready: Vec<Group>,
    /// Groups that have given way, and run again in the block's next turn.
    pub(super) yielded: Vec<Group>,
    pub(super) waiting: Vec<Waiter>,
    pub(super) barriers: Barriers,
    pub(super) exchange: Exchange,
    pub(super) progress: Progress,
    pub(super) random: Option<fastrand::Rng>,

    /// Aligned for any atomic. Unlike a box, a vector gives pointers that leave earlier ones valid.
    pub(super) shared: Vec<u128>,
    pub(super) segments: Segments,

    /// How far from the current strided batch its instruction is expected to access next.
    pub(super) lookahead: isize,
    /// Where the lanes of the current batch point.
    pub scatter: Scatter,
    /// Each lane's bytes on their way between registers and memory.
    pub(super) staging: Row,
    pub(super) observer: Option<Box<dyn BlockObserver + 'a>>,
}

impl<'a> Block<'a> {
    pub(super) fn new(grid: &'a Grid<'a>, observer: Option<&'a dyn LaunchObserver>) -> Self {
        Self {
            grid,
            index: [0; 3],
            number: 0,
            live: Mask::default(),
            function: grid.program.function(grid.kernel.function),
            pc: 0,
            registers: Registers::new(&grid.shape),
            stop: Pc::MAX,
            frames: Frames::default(),
            ready: Vec::new(),
            yielded: Vec::new(),
            waiting: Vec::new(),
            barriers: Barriers::default(),
            exchange: Exchange::default(),
            progress: Progress::default(),
            random: None,
            shared: vec![0; grid.shared_bytes.div_ceil(16)],
            segments: Segments::default(),
            lookahead: 0,
            scatter: Scatter::new(grid.shape.warps),
            staging: Row::default(),
            observer: observer.map(|observer| observer.block_observer(grid)),
        }
    }

    /// Makes this the block with that number, about to run its first instruction.
    pub(super) fn start(&mut self, number: u64) -> Step {
        let is_first = self.frames.is_empty();
        self.number = number;
        self.index = self.grid.gangs.first_block(number);
        self.live = self.grid.lanes_from(self.index);
        self.barriers.clear();
        self.segments.refresh(self.grid.instance.memory());
        self.random = self
            .grid
            .launch
            .seed
            .map(|seed| fastrand::Rng::with_seed(seed ^ number.rotate_left(32)));
        let frame = self.open_kernel_frame();
        if is_first {
            self.run_prologue()?;
        }
        self.make_ready_shuffled(Group {
            frame,
            pc: 0,
            lanes: self.live.clone(),
        });
        self.notify(|| Event::Start)
    }

    /// Tells the observer, if there is one.
    #[inline(always)]
    pub(super) fn notify<'e>(&mut self, event: impl FnOnce() -> Event<'e>) -> Step {
        if self.observer.is_some() {
            self.deliver(&event())
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn deliver(&mut self, event: &Event<'_>) -> Step {
        let mut observer = self.observer.take();
        let result = observer
            .as_mut()
            .map_or(Ok(()), |observer| observer.observe(self, event));
        self.observer = observer;
        result
    }

    /// The running group's call, as a number that no other in progress has.
    pub(crate) fn frame(&self) -> usize {
        self.frames.current
    }

    #[inline]
    pub(crate) fn function_id(&self) -> FunctionId {
        self.frames[self.frames.current].function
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
