//! The functions that a driver provides: `vprintf`, `__assertfail`, `malloc`, `free` and
//! `cudaGraphSetConditional`.

use std::io::Write;

use super::access;
use super::batch::Intent;
use super::block::{Block, ExecResult};
use super::mask::WARP;
use super::printf::{self, Arguments};
use crate::ReportKind;
use crate::ir::{Access, Builtin, Reg};
use crate::types::{Space, Type};

/// The most of a string that is read.
const STRING_BYTES: usize = 1 << 20;

#[inline(never)]
pub(super) fn execute(
    block: &mut Block<'_>,
    builtin: Builtin,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult {
    let mut results = vec![0; block.grid.shape.threads];
    for lane in block.registers.active.clone().lanes() {
        let args: Vec<_> = src
            .iter()
            .map(|&reg| block.registers.lane(reg, lane))
            .collect();
        let mut thread = Thread {
            block,
            lane,
            next_argument: 0,
        };
        results[lane] = match builtin {
            Builtin::Print => thread.print(args[0], args[1])?,
            Builtin::Assert => thread.fail_assertion(&args)?,
            Builtin::Allocate => thread.allocate(args[0]),
            Builtin::Free => thread.free(args[0])?,
            Builtin::SetCondition => thread.set_condition(args[0], args[1] as u32)?,
        };
    }
    dst.iter()
        .for_each(|&dst| block.registers.set_each(dst, |_, lane| results[lane]));
    Ok(())
}

/// One thread, calling a builtin.
struct Thread<'t, 'a> {
    block: &'t mut Block<'a>,
    lane: usize,
    /// The generic address of what is left of `printf`'s arguments.
    next_argument: u64,
}

impl Thread<'_, '_> {
    fn byte(&mut self, address: u64) -> ExecResult<u8> {
        let access = Access::plain(Space::Generic, Type::U8);
        let segment =
            access::demand_segment(self.block, address, &access, Intent::Read, self.lane)?;
        let mut offset = (address - segment.start) as usize;
        if segment.space == Space::Local {
            offset = (offset / 4 * self.block.grid.shape.warps * WARP + self.lane) * 4 + offset % 4;
        }
        // SAFETY: the segment holds the byte, and local memory is interleaved as `frame` says.
        Ok(unsafe { segment.host.add(offset).read() })
    }

    /// Returns what CUDA's `printf` does: the number of arguments, or -1 without a format.
    fn print(&mut self, format: u64, arguments: u64) -> ExecResult<u64> {
        if format == 0 {
            return Ok(u64::MAX);
        }
        let format = self.string(format, STRING_BYTES)?;
        self.next_argument = arguments;
        let (text, count) = printf::format(&format, self)?;
        match self.block.grid.launch.print {
            Some(print) => print(&text),
            // A kernel cannot be told that the output is closed.
            None => drop(std::io::stdout().write_all(&text)),
        }
        Ok(count)
    }

    fn fail_assertion(&mut self, args: &[u64]) -> ExecResult<u64> {
        let mut text = |address| {
            self.string(address, STRING_BYTES)
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let condition = text(args[0])?;
        let file = text(args[1])?;
        let function = text(args[3])?;
        let message = format!(
            "{file}:{}: {function}: Assertion `{condition}` failed.",
            args[2] as u32
        );
        Err(self.block.fault(ReportKind::Assert, self.lane, message))
    }

    fn set_condition(&mut self, handle: u64, value: u32) -> ExecResult<u64> {
        let set = self.block.grid.launch.set_condition;
        if set.is_some_and(|set| set(handle, value)) {
            return Ok(0);
        }
        let message = format!(
            "`cudaGraphSetConditional` of {handle:#x}, which is not a conditional handle of a \
             graph that launched this kernel"
        );
        Err(self
            .block
            .fault(ReportKind::OutOfBounds, self.lane, message))
    }

    fn allocate(&self, len: u64) -> u64 {
        let grid = self.block.grid;
        let region = grid
            .launch
            .heap
            .and_then(|heap| heap.allocate(grid.instance.memory(), len as usize));
        region.map_or(0, |region| region.address())
    }

    fn free(&mut self, address: u64) -> ExecResult<u64> {
        let heap = self.block.grid.launch.heap;
        let memory = self.block.grid.instance.memory();
        if address == 0 || heap.and_then(|heap| heap.free(memory, address)).is_some() {
            self.block.memory.refresh();
            return Ok(0);
        }
        let (kind, problem) = match memory.was_freed(address) {
            Some(_) => (ReportKind::UseAfterFree, "is already free"),
            None => (ReportKind::OutOfBounds, "did not come from `malloc`"),
        };
        Err(self.block.fault(
            kind,
            self.lane,
            format!("`free` of {address:#x}, which {problem}"),
        ))
    }
}

impl Arguments for Thread<'_, '_> {
    fn next(&mut self, size: u64) -> ExecResult<u64> {
        let address = self.next_argument.wrapping_add(size - 1) & !(size - 1);
        self.next_argument = address.wrapping_add(size);
        (0..size).rev().try_fold(0, |value, index| {
            Ok(value << 8 | u64::from(self.byte(address + index)?))
        })
    }

    fn string(&mut self, address: u64, most: usize) -> ExecResult<Vec<u8>> {
        if address == 0 {
            return Ok(b"(null)".to_vec());
        }
        let bytes =
            (0..most.min(STRING_BYTES) as u64).map(|index| self.byte(address.wrapping_add(index)));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
    }
}
