//! Frames. Each call by a group opens a frame, with registers and local memory for the whole block.
//!
//! Local memory is interleaved as on a GPU, one 32-bit word of each lane in turn, so that a
//! variable at the same address in every thread is one row.

use std::collections::HashMap;
use std::ops::{Index, Range};

use super::mask::{Mask, WARP};
use super::registers::Register;
use crate::ir::{Function, FunctionId};
use crate::simd::Simd;

/// Unused local addresses between frames.
pub(super) const FRAME_GAP: u32 = 4096;

pub(super) type FrameId = usize;

pub(super) struct Frame {
    pub function: FunctionId,
    pub caller: Option<FrameId>,
    pub depth: u32,
    /// The local address that the function's extents are relative to.
    pub address: u32,
    /// Each thread's stack in use, with this frame.
    pub stack_bytes: u64,
    /// How far `alloca` has grown the frame, in the thread that has asked for most.
    pub allocated: u32,
    /// Row `i * warps + w` holds word `i` of each lane of warp `w`.
    pub storage: Vec<[u32; WARP]>,
    /// Empty while the frame is current: then the block's `registers` hold them.
    registers: Vec<Register>,
}

/// The kernel's frame comes first. Closed frames are kept for the next call of their function.
pub(super) struct Frames {
    all: Vec<Frame>,
    closed: HashMap<FunctionId, Vec<FrameId>>,
    current: FrameId,
    /// The warps of the block.
    warps: usize,
}

/// The arguments or the results of a call, on one side of it.
pub(super) struct Passed<'p> {
    pub frame: FrameId,
    pub storage: &'p [Range<u32>],
}

impl Index<FrameId> for Frames {
    type Output = Frame;

    #[inline]
    fn index(&self, id: FrameId) -> &Frame {
        &self.all[id]
    }
}

impl Frames {
    pub(super) fn new(warps: usize) -> Self {
        Self {
            all: Vec::new(),
            closed: HashMap::new(),
            current: 0,
            warps,
        }
    }

    /// The frame of the running group.
    #[inline(always)]
    pub(super) fn current(&self) -> FrameId {
        self.current
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn storage_mut(&mut self, id: FrameId) -> &mut [[u32; WARP]] {
        &mut self.all[id].storage
    }

    pub(super) fn close(&mut self, id: FrameId) {
        self.closed
            .entry(self.all[id].function)
            .or_default()
            .push(id);
    }

    /// Makes a frame current. `file` holds the registers of the current frame, before and after.
    #[inline]
    pub(super) fn switch(&mut self, frame: FrameId, file: &mut Vec<Register>) {
        std::mem::swap(&mut self.all[self.current].registers, file);
        std::mem::swap(&mut self.all[frame].registers, file);
        self.current = frame;
    }

    /// Makes the first frame, which is the kernel's and is current, and returns its registers.
    pub(super) fn open_first(&mut self, id: FunctionId, kernel: &Function) -> Vec<Register> {
        let frame = self.allocate(id, kernel);
        std::mem::take(&mut self.all[frame].registers)
    }

    /// Opens a frame for a call from the current one.
    pub(super) fn open(
        &mut self,
        id: FunctionId,
        callee: &Function,
        address: u32,
        stack_bytes: u64,
    ) -> FrameId {
        let reused = self.closed.get_mut(&id).and_then(Vec::pop);
        let frame = reused.unwrap_or_else(|| self.allocate(id, callee));
        let depth = self.all[self.current].depth + 1;
        let opened = &mut self.all[frame];
        opened.caller = Some(self.current);
        opened.depth = depth;
        opened.address = address;
        opened.stack_bytes = stack_bytes;
        frame
    }

    fn allocate(&mut self, id: FunctionId, function: &Function) -> FrameId {
        self.all.push(Frame {
            function: id,
            caller: None,
            depth: 0,
            address: FRAME_GAP,
            stack_bytes: function.frame_bytes.into(),
            allocated: 0,
            storage: bytemuck::zeroed_vec(function.frame_bytes.div_ceil(4) as usize * self.warps),
            registers: function.registers.iter().map(Register::new).collect(),
        });
        self.all.len() - 1
    }

    /// Empties the `alloca` area of the current frame.
    #[inline]
    pub(super) fn reset_allocations(&mut self) {
        self.all[self.current].allocated = 0;
    }

    /// Grows the `alloca` area of the current frame, which runs `function`, to at least `bytes`.
    pub(super) fn grow(&mut self, bytes: u32, function: &Function) {
        let frame = &mut self.all[self.current];
        frame.allocated = frame.allocated.max(bytes);
        let rows = (function.frame_bytes + frame.allocated).div_ceil(4) as usize * self.warps;
        frame
            .storage
            .resize(rows.max(frame.storage.len()), [0; WARP]);
    }

    /// Copies arguments or results from one frame's storage to another's.
    pub(super) fn pass(&mut self, from: Passed<'_>, to: Passed<'_>, lanes: &Mask, simd: Simd) {
        let warps = self.warps;
        let [source, target] = self
            .all
            .get_disjoint_mut([from.frame, to.frame])
            .expect("a caller and its callee have a frame each");
        let words = |bytes: &Range<u32>| bytes.start as usize / 4..bytes.end.div_ceil(4) as usize;
        simd.run(
            target.storage.as_mut_slice(),
            #[inline(always)]
            |simd, target| {
                for (from, to) in from.storage.iter().zip(to.storage) {
                    for (from, to) in words(from).zip(words(to)) {
                        for warp in lanes.warps() {
                            simd.blend(
                                &mut target[to * warps + warp],
                                &source.storage[from * warps + warp],
                                lanes.warp(warp),
                            );
                        }
                    }
                }
            },
        );
    }
}
