//! Calls, returns and `alloca`.

use super::block::{Block, ExecResult};
use super::frame::{FRAME_GAP, Passed};
use super::groups::{Group, Wait};
use super::interpret::Continuation;
use super::mask::Mask;
use crate::ir::{CALL_BYTES, Call, Function, FunctionId, Op, Reg};
use crate::{ReportKind, limits};

#[inline(never)]
pub(super) fn execute(block: &mut Block<'_>, call: &Call, src: &[Reg]) -> ExecResult<Continuation> {
    if let Some(callee) = call.callee {
        open_frame(block, callee, call, block.registers.active.clone())?;
        return Ok(Continuation::Dispersed);
    }
    for (address, lanes) in block.registers.partition(src[0]) {
        let functions = &block.grid.program.functions;
        let fits = |id: &FunctionId| {
            functions
                .get(id.0 as usize)
                .is_some_and(|callee| callee.callable && call.fits(callee))
        };
        let Some(callee) = FunctionId::at(address).filter(fits) else {
            let message =
                format!("call to {address:#x}, which is not a function with these parameters");
            return Err(block.fault(ReportKind::IllegalInstruction, lanes.first(), message));
        };
        open_frame(block, callee, call, lanes)?;
    }
    Ok(Continuation::Dispersed)
}

fn open_frame(block: &mut Block<'_>, id: FunctionId, call: &Call, lanes: Mask) -> ExecResult {
    let caller = block.frames.current();
    let callee = block.grid.program.function(id);
    let depth = block.frames[caller].depth + 1;
    let allocated = u64::from(block.frames[caller].allocated.next_multiple_of(16));
    let stack_bytes =
        block.frames[caller].stack_bytes + allocated + u64::from(callee.frame_bytes) + CALL_BYTES;
    let address = u64::from(block.frames[caller].address)
        + span(block.function)
        + allocated.next_multiple_of(FRAME_GAP.into());
    let has_addresses = address + span(callee) + limits::LOCAL_BYTES <= u32::MAX.into();
    if depth > limits::CALL_DEPTH || stack_bytes > block.grid.stack_bytes || !has_addresses {
        let limit = block.grid.launch.stack_bytes;
        let message = format!(
            "calling `{}` at depth {depth} overflows the stack of {limit} bytes",
            crate::readable(&callee.name)
        );
        return Err(block.fault(ReportKind::StackOverflow, lanes.first(), message));
    }
    let frame = block.frames.open(id, callee, address as u32, stack_bytes);
    let from = Passed {
        frame: caller,
        storage: &call.args,
    };
    let to = Passed {
        frame,
        storage: &callee.params,
    };
    block.frames.pass(from, to, &lanes, block.registers.simd);
    block.wait(lanes.clone(), Wait::Call(frame));
    block.enter(frame);
    block.switch_frame(caller);
    block.groups.make_ready(Group {
        frame,
        pc: 0,
        lanes,
    });
    Ok(())
}

#[inline(never)]
pub(super) fn return_to_caller(block: &mut Block<'_>) -> Continuation {
    let frame = block.frames.current();
    let lanes = block.registers.active.clone();
    let waiter = block
        .groups
        .waiting()
        .iter()
        .rfind(|waiter| waiter.cause == Wait::Call(frame));
    let site = &waiter
        .expect("a function runs only while its caller waits")
        .group;
    let caller = site.frame;
    let is_last = site.lanes == lanes;
    if let Op::Call(call) = &block.function_of(caller).code[site.pc as usize].op {
        let from = Passed {
            frame,
            storage: &block.function.results,
        };
        let to = Passed {
            frame: caller,
            storage: &call.results,
        };
        block.frames.pass(from, to, &lanes, block.registers.simd);
    }
    block.release(Wait::Call(frame), &lanes, |_, _| [0; 2]);
    if is_last {
        block.frames.close(frame);
    }
    Continuation::Dispersed
}

#[inline(never)]
pub(super) fn grow_stack(block: &mut Block<'_>, top: Reg) -> ExecResult {
    let id = block.frames.current();
    let area = block.function.frame.last().map_or(0, |area| area.address);
    let tops = block
        .registers
        .active
        .lanes()
        .map(|lane| (block.registers.lane(top, lane), lane));
    let (top, lane) = tops.max().unwrap_or_default();
    let bytes = top.saturating_sub((block.frames[id].address + area).into());
    if bytes
        > block
            .grid
            .stack_bytes
            .saturating_sub(block.frames[id].stack_bytes)
    {
        let message = format!(
            "`alloca` overflows the stack of {} bytes",
            block.grid.launch.stack_bytes
        );
        return Err(block.fault(ReportKind::StackOverflow, lane, message));
    }
    block.frames.grow(bytes as u32, block.function);
    Ok(())
}

/// The local addresses that a frame of this function takes, with the gap after it.
fn span(function: &Function) -> u64 {
    let end = function
        .frame
        .last()
        .map_or(0, |extent| extent.address + extent.len);
    u64::from(end.next_multiple_of(FRAME_GAP) + FRAME_GAP)
}
