//! Calls. Each call by a group opens a frame, with registers and local memory for the whole block.
//!
//! Local memory is interleaved as on a GPU, one 32-bit word of each lane in turn, so that a
//! variable at the same address in every thread is one row.

use std::collections::HashMap;
use std::ops::{Index, Range};

use super::affine::Affine;
use super::block::{Block, Step};
use super::interpret::Flow;
use super::mask::{Mask, WARP};
use super::registers::Register;
use super::schedule::{Group, Wait};
use crate::ir::{CALL_BYTES, Call, Function, FunctionId, Op, Reg};
use crate::{ReportKind, limits};

/// Unused local addresses between frames.
const GAP: u32 = 4096;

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
#[derive(Default)]
pub(super) struct Frames {
    all: Vec<Frame>,
    closed: HashMap<FunctionId, Vec<FrameId>>,
    pub current: FrameId,
}

impl Index<FrameId> for Frames {
    type Output = Frame;

    #[inline]
    fn index(&self, id: FrameId) -> &Frame {
        &self.all[id]
    }
}

impl Frames {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn storage_mut(&mut self, id: FrameId) -> &mut [[u32; WARP]] {
        &mut self.all[id].storage
    }

    fn close(&mut self, id: FrameId) {
        self.closed
            .entry(self.all[id].function)
            .or_default()
            .push(id);
    }
}

impl<'a> Block<'a> {
    pub(super) fn function_of(&self, frame: FrameId) -> &'a Function {
        self.grid.program.function(self.frames[frame].function)
    }

    #[inline]
    pub(super) fn switch_frame(&mut self, frame: FrameId) {
        let Frames { all, current, .. } = &mut self.frames;
        if *current != frame {
            std::mem::swap(&mut all[*current].registers, &mut self.registers.file);
            std::mem::swap(&mut all[frame].registers, &mut self.registers.file);
            *current = frame;
            self.function = self.function_of(frame);
        }
    }

    pub(super) fn open_kernel_frame(&mut self) -> FrameId {
        if self.frames.is_empty() {
            self.allocate_frame(self.grid.kernel.function);
            self.registers.file = std::mem::take(&mut self.frames.all[0].registers);
        }
        self.enter(0);
        0
    }

    fn allocate_frame(&mut self, id: FunctionId) -> FrameId {
        let function = self.grid.program.function(id);
        self.frames.all.push(Frame {
            function: id,
            caller: None,
            depth: 0,
            address: GAP,
            stack_bytes: function.frame_bytes.into(),

            allocated: 0,
            storage: bytemuck::zeroed_vec(
                function.frame_bytes.div_ceil(4) as usize * self.grid.shape.warps,
            ),
            registers: function.registers.iter().map(Register::new).collect(),
        });
        self.frames.all.len() - 1
    }

    /// Switches to a frame that is about to start, and forgets what its last user left in registers.
    fn enter(&mut self, frame: FrameId) {
        self.switch_frame(frame);
        self.frames.all[frame].allocated = 0;
        for reg in &self.function.undefined {
            self.registers.file[reg.index()].assign(Affine::uniform(0));
        }
    }

    #[inline(never)]
    pub(super) fn call(&mut self, call: &Call, src: &[Reg]) -> Step<Flow> {
        if let Some(callee) = call.callee {
            self.open_frame(callee, call, self.registers.active.clone())?;
            return Ok(Flow::Dispersed);
        }
        for (address, lanes) in self.partition(src[0]) {
            let functions = &self.grid.program.functions;
            let fits = |id: &FunctionId| {
                functions
                    .get(id.0 as usize)
                    .is_some_and(|callee| callee.callable && call.fits(callee))
            };
            let Some(callee) = FunctionId::at(address).filter(fits) else {
                let message =
                    format!("call to {address:#x}, which is not a function with these parameters");
                return Err(self.fault(ReportKind::IllegalInstruction, lanes.first(), message));
            };
            self.open_frame(callee, call, lanes)?;
        }
        Ok(Flow::Dispersed)
    }

    fn open_frame(&mut self, id: FunctionId, call: &Call, lanes: Mask) -> Step {
        let (caller, callee) = (self.frames.current, self.grid.program.function(id));
        let depth = self.frames[caller].depth + 1;
        let allocated = u64::from(self.frames[caller].allocated.next_multiple_of(16));
        let stack_bytes = self.frames[caller].stack_bytes
            + allocated
            + u64::from(callee.frame_bytes)
            + CALL_BYTES;
        let address = u64::from(self.frames[caller].address)
            + span(self.function)
            + allocated.next_multiple_of(GAP.into());
        let has_addresses = address + span(callee) + limits::LOCAL_BYTES <= u32::MAX.into();
        if depth > limits::CALL_DEPTH || stack_bytes > self.grid.stack_bytes || !has_addresses {
            let limit = self.grid.launch.stack_bytes;
            let message = format!(
                "calling `{}` at depth {depth} overflows the stack of {limit} bytes",
                callee.name
            );
            return Err(self.fault(ReportKind::StackOverflow, lanes.first(), message));
        }
        let reused = self.frames.closed.get_mut(&id).and_then(Vec::pop);
        let frame = reused.unwrap_or_else(|| self.allocate_frame(id));
        let opened = &mut self.frames.all[frame];
        (opened.caller, opened.depth) = (Some(caller), depth);
        (opened.address, opened.stack_bytes) = (address as u32, stack_bytes);
        self.pass((caller, &call.args), (frame, &callee.params), &lanes);
        self.wait(lanes.clone(), Wait::Call(frame));
        self.enter(frame);
        self.switch_frame(caller);
        self.make_ready(Group {
            frame,
            pc: 0,
            lanes,
        });
        Ok(())
    }

    #[inline(never)]
    pub(super) fn return_to_caller(&mut self) -> Flow {
        let (frame, lanes) = (self.frames.current, self.registers.active.clone());
        let waiter = self
            .waiting
            .iter()
            .rfind(|waiter| waiter.cause == Wait::Call(frame));
        let site = &waiter
            .expect("a function runs only while its caller waits")
            .group;
        let (caller, is_last) = (site.frame, site.lanes == lanes);
        if let Op::Call(call) = &self.function_of(caller).code[site.pc as usize].op {
            self.pass(
                (frame, &self.function.results),
                (caller, &call.results),
                &lanes,
            );
        }
        self.release(Wait::Call(frame), &lanes, |_, _| [0; 2]);
        if is_last {
            self.frames.close(frame);
        }
        Flow::Dispersed
    }

    #[inline(never)]
    pub(super) fn grow_stack(&mut self, top: Reg) -> Step {
        let (id, area) = (
            self.frames.current,
            self.function.frame.last().map_or(0, |area| area.address),
        );
        let tops = self
            .registers
            .active
            .lanes()
            .map(|lane| (self.registers.lane(top, lane), lane));
        let (top, lane) = tops.max().unwrap_or_default();
        let bytes = top.saturating_sub((self.frames[id].address + area).into());
        if bytes
            > self
                .grid
                .stack_bytes
                .saturating_sub(self.frames[id].stack_bytes)
        {
            let message = format!(
                "`alloca` overflows the stack of {} bytes",
                self.grid.launch.stack_bytes
            );
            return Err(self.fault(ReportKind::StackOverflow, lane, message));
        }
        let frame = &mut self.frames.all[id];
        frame.allocated = frame.allocated.max(bytes as u32);
        let rows = (self.function.frame_bytes + frame.allocated).div_ceil(4) as usize
            * self.grid.shape.warps;
        frame
            .storage
            .resize(rows.max(frame.storage.len()), [0; WARP]);
        Ok(())
    }

    /// Forgets the calls that exiting lanes were in.
    pub(super) fn abandon_calls(&mut self, lanes: &Mask) {
        self.waiting.retain_mut(|waiter| {
            let Wait::Call(frame) = waiter.cause else {
                return true;
            };
            waiter.group.lanes.remove(lanes);
            if waiter.group.lanes.is_empty() {
                self.frames.close(frame);
            }
            !waiter.group.lanes.is_empty()
        });
    }

    /// Copies arguments or results from one frame's storage to another's.
    fn pass(&mut self, from: (FrameId, &[Range<u32>]), to: (FrameId, &[Range<u32>]), lanes: &Mask) {
        let warps = self.grid.shape.warps;
        let [source, target] = self
            .frames
            .all
            .get_disjoint_mut([from.0, to.0])
            .expect("a caller and its callee have a frame each");
        let words = |bytes: &Range<u32>| bytes.start as usize / 4..bytes.end.div_ceil(4) as usize;
        self.registers.simd.run(
            target.storage.as_mut_slice(),
            #[inline(always)]
            |simd, target| {
                for (from, to) in from.1.iter().zip(to.1) {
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

/// The local addresses that a frame of this function takes, with the gap after it.
fn span(function: &Function) -> u64 {
    let end = function
        .frame
        .last()
        .map_or(0, |extent| extent.address + extent.len);
    u64::from(end.next_multiple_of(GAP) + GAP)
}
