//! The layout of a function's frame: a parameter area, and then its local variables.

use std::ops::Range;

use super::emitter::Emitter;
use super::scope::Places;
use crate::error::{Position, Result};
use crate::ir::{Extent, Function, Op, Reg};
use crate::limits;
use crate::types::Type;

/// A frame's addresses start with this much room for parameters, its own and its calls'.
const PARAM_AREA: u32 = 128 << 10;
/// Unused addresses before each local variable.
const LOCAL_GAP: u32 = 4096;

#[derive(Default)]
pub(super) struct FrameLayout {
    /// Where in the parameter area a caller puts arguments and finds results.
    pub params: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
    /// Results that are declared as registers, each with the address where the caller expects it.
    pub register_results: Vec<(Places, u32)>,
    /// The end of the parameters in scope, and the furthest that it has been.
    param_end: u32,
    param_bytes: u32,
    locals: Vec<Extent>,
    local_bytes: u32,
    /// The top of the `alloca` area, once something uses it.
    stack_pointer: Option<Reg>,
}

impl FrameLayout {
    /// Room in the parameter area, where an address is also an offset in storage.
    pub(super) fn reserve_param(
        &mut self,
        position: Position,
        bytes: u64,
        align: u64,
    ) -> Result<Range<u32>> {
        let start = u64::from(self.param_end).next_multiple_of(align.max(8));
        if start + bytes > PARAM_AREA.into() {
            return Err(position.error(format!(
                "parameters may take up to {} KiB",
                PARAM_AREA >> 10
            )));
        }
        self.param_end = (start + bytes) as u32;
        // Narrow scalars are passed as whole words.
        self.param_bytes = self.param_bytes.max(self.param_end.next_multiple_of(4));
        Ok(start as u32..self.param_end)
    }

    pub(super) fn param_end(&self) -> u32 {
        self.param_end
    }

    /// Frees the room that was reserved since [`Self::param_end`] gave `end`.
    pub(super) fn release_params(&mut self, end: u32) {
        self.param_end = end;
    }

    /// Adds a variable to the frame, and returns its address.
    pub(super) fn add_local(&mut self, position: Position, name: &str, bytes: u64) -> Result<u32> {
        let storage = self.local_bytes.next_multiple_of(4);
        let end = self
            .locals
            .last()
            .map_or(PARAM_AREA, |last| last.address + last.len);
        if u64::from(storage) + bytes > limits::LOCAL_BYTES || end > 1 << 30 {
            let most = limits::LOCAL_BYTES >> 10;
            return Err(position.error(format!(
                "a thread may have up to {most} KiB of local memory"
            )));
        }
        let address = (end + LOCAL_GAP).next_multiple_of(LOCAL_GAP);
        let len = bytes as u32;
        self.locals.push(Extent {
            name: name.into(),
            address,
            len,
            storage,
        });
        self.local_bytes = storage + len;
        Ok(address)
    }

    pub(super) fn stack_pointer(&mut self, code: &mut Emitter) -> Reg {
        *self
            .stack_pointer
            .get_or_insert_with(|| code.temporary(Type::U64))
    }

    /// If the function uses `alloca`, gives it an area and points the stack there on entry.
    pub(super) fn start_stack(&mut self, position: Position, code: &mut Emitter) -> Result<()> {
        if let Some(stack_pointer) = self.stack_pointer {
            let address = self.add_local(position, "alloca", 0)?;
            code.emit_on_entry(Op::FrameAddress(address.into()), stack_pointer);
        }
        Ok(())
    }

    /// Puts the parameter area, whose size is now known, in front of the local variables, and moves
    /// the layout into `function`. Returns the size of the local variables.
    pub(super) fn finish(mut self, function: &mut Function) -> u32 {
        for local in &mut self.locals {
            local.storage += self.param_bytes;
        }
        if self.param_bytes > 0 {
            let area = Extent {
                name: "parameters".into(),
                address: 0,
                len: self.param_bytes,
                storage: 0,
            };
            self.locals.insert(0, area);
        }
        function.frame = self.locals;
        function.frame_bytes = self.param_bytes + self.local_bytes.next_multiple_of(4);
        function.allocates = self.stack_pointer.is_some();
        function.params = self.params;
        function.results = self.results;
        self.local_bytes
    }
}
