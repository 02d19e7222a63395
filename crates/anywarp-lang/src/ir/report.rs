//! How a thread reports a panic to the host.
//!
//! The runtime gives each launch a record in host memory, and a table of the kernel's messages. It
//! reads the record in `anywarp-runtime/src/alarm/record.rs`, so the offsets and the numbers of
//! [`Details`] here must be the same as there.

use super::loops::find_loops;
use super::{Block, Code, Exit, Opcode, Operand};

/// The most further copies of the routine that a kernel has.
const MAX_COPIES: usize = 6;

/// The offset of the `u64` that holds the message's address. It is written last.
const MESSAGE_OFFSET: usize = 0;
/// The offset of the two `u64` that the panic shows.
const VALUES_OFFSET: usize = 16;
/// The offset of the three `u32` of the block's index.
const BLOCK_OFFSET: usize = 32;
/// The offset of the three `u32` of the thread's index.
const THREAD_OFFSET: usize = 44;
/// The offset of the `u32` that decides which of several failing threads reports.
const CLAIM_OFFSET: usize = 56;

/// The runtime knows a message by its address in a table of `&str`, each of this size.
const MESSAGE_STRIDE: usize = 16;

/// The registers that [`raise_routine`] uses.
pub(super) const RAISE_REGISTERS: &str = "\t.reg .b64 %offset, %first, %second, %record, %message;
\t.reg .b32 %detail;
\t.reg .pred %is_late;
";

/// PTX that reports the message at `%offset`, the values `%first` and `%second`, and the thread's
/// position, unless another thread came first. It ends with the instruction `stop`.
///
/// The record is in host memory, where an atomic crosses the bus once for each thread. So threads
/// first look whether a report is there already. The atomic has the GPU's scope, since over
/// PCIe a GPU has no system-wide atomics on host memory, and the host takes no part in it.
pub(super) fn raise_routine(stop: &str) -> String {
    // The routine addresses the message as `[%record]`.
    const { assert!(MESSAGE_OFFSET == 0) };
    format!(
        include_str!("raise.ptx"),
        stop = stop,
        claim = CLAIM_OFFSET,
        first = VALUES_OFFSET,
        second = VALUES_OFFSET + 8,
        block_x = BLOCK_OFFSET,
        block_y = BLOCK_OFFSET + 4,
        block_z = BLOCK_OFFSET + 8,
        thread_x = THREAD_OFFSET,
        thread_y = THREAD_OFFSET + 4,
        thread_z = THREAD_OFFSET + 8,
    )
}

/// The failures that get their own copies of [`raise_routine`], as a panic and the values that it shows.
///
/// Where failing threads meet at one copy, the assembler spends an instruction at each check for each
/// branch around it, to take the thread out of those that meet after that branch. A thread that
/// simply exits needs none. So the checks in loops that have branches get copies, if they are few.
pub(super) fn reported_apart(code: &Code) -> Vec<(Panic, &[Operand])> {
    let is_branch = |block: &&Block| matches!(block.exit, Exit::Branch { .. });
    let mut loops = find_loops(code);
    loops.retain(|it| it.blocks(code).filter(is_branch).count() > 1);
    let mut failures = Vec::new();
    for instruction in loops.iter().flat_map(|it| it.instructions(code)) {
        if let Opcode::Check(panic) = instruction.opcode
            && !failures.contains(&(panic, &instruction.inputs[1..]))
        {
            failures.push((panic, &instruction.inputs[1..]));
        }
        // After a cancellation, all threads meet again anyway.
        if failures.len() > MAX_COPIES || code.cancellation.is_some() {
            return Vec::new();
        }
    }
    failures
}

/// What a failing thread reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Panic {
    /// The index of its message.
    pub(crate) message: usize,
    pub(crate) details: Details,
}

impl Panic {
    /// One that shows no values.
    pub(crate) fn plain(message: usize) -> Self {
        let details = Details::Position;
        Self { message, details }
    }

    /// What the thread adds to the address of the table of messages. The details fit the low bits.
    pub(super) fn table_offset(self) -> usize {
        self.message * MESSAGE_STRIDE + self.details as usize
    }
}

/// What the runtime adds to a panic's message, by the number under which it knows each form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Details {
    /// The block and the thread, which the other forms have too.
    Position = 1,
    /// An index and a length.
    Index = 2,
    SignedIndex = 3,
    /// The start and the end of a range.
    Range = 4,
}
