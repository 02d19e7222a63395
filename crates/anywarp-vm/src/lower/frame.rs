//! A function's declarations, and the frame that holds its parameters and local variables.

use std::ops::Range;

use super::builder::Builder;
use super::scope::{Binding, Place};
use crate::error::Result;
use crate::ir::{Access, Extent, Op};
use crate::limits;
use crate::module::ParamInfo;
use crate::syntax::Declaration;
use crate::types::{Space, Type};

/// A frame's addresses start with this much room for parameters, its own and its calls'.
const PARAM_AREA: u32 = 128 << 10;
/// Unused addresses before each local variable.
const LOCAL_GAP: u32 = 4096;

impl<'a> Builder<'_, 'a> {
    pub(super) fn signature(&mut self) -> Result<()> {
        if self.source.is_kernel {
            return self
                .source
                .params
                .iter()
                .try_for_each(|param| self.kernel_param(param));
        }
        for result in &self.source.results {
            let (storage, place) = self.function_param(result)?;
            self.register_results
                .extend(place.map(|place| (place, storage.start)));
            self.function.results.push(storage);
        }
        for param in &self.source.params {
            let (storage, place) = self.function_param(param)?;
            if let Some(place) = place {
                self.reload(place, storage.start);
            }
            self.function.params.push(storage);
        }
        Ok(())
    }

    fn kernel_param(&mut self, param: &Declaration<'a>) -> Result<()> {
        let end = self.summary.param_bytes();
        let offset = (end as u64).next_multiple_of(param.align);
        if param.space.is_none() {
            return Err(param
                .position
                .error("a kernel's parameters must be `.param`"));
        }
        if offset + param.bytes > limits::PARAM_BYTES {
            let most = limits::PARAM_BYTES;
            return Err(param.position.error(format!(
                "a kernel may take up to {most} bytes of parameters"
            )));
        }
        self.summary.kernel_params.push(ParamInfo {
            offset: offset as usize,
            size: param.bytes as usize,
        });
        self.scopes.bind(
            param.position,
            param.name,
            Binding::KernelParam {
                offset,
                ty: param.ty,
            },
        )
    }

    /// Every argument and result travels in the frame, even one that is declared as a register.
    fn function_param(&mut self, param: &Declaration<'a>) -> Result<(Range<u32>, Option<Place>)> {
        self.position = param.position;
        if param.space.is_some() {
            return Ok((self.declare_param(param)?, None));
        }
        self.declare(param)?;
        let place = self.register(param.name)?;
        Ok((self.reserve_param(param.bytes, param.align)?, Some(place)))
    }

    fn declare_param(&mut self, param: &Declaration<'a>) -> Result<Range<u32>> {
        let storage = self.reserve_param(param.bytes, param.align)?;
        let binding = Binding::Frame {
            address: storage.start,
            len: storage.len() as u32,
            ty: param.ty,
            is_param: true,
        };
        self.scopes.bind(param.position, param.name, binding)?;
        Ok(storage)
    }

    /// Room in the parameter area, where an address is also an offset in storage.
    pub(super) fn reserve_param(&mut self, bytes: u64, align: u64) -> Result<Range<u32>> {
        let start = u64::from(self.param_end).next_multiple_of(align.max(8));
        if start + bytes > PARAM_AREA.into() {
            return Err(self.position.error(format!(
                "parameters may take up to {} KiB",
                PARAM_AREA >> 10
            )));
        }
        self.param_end = (start + bytes) as u32;
        // Narrow scalars are passed as whole words.
        self.param_bytes = self.param_bytes.max(self.param_end.next_multiple_of(4));
        Ok(start as u32..self.param_end)
    }

    pub(super) fn declare(&mut self, declaration: &Declaration<'a>) -> Result<()> {
        self.position = declaration.position;
        let binding = match declaration.space {
            None => return self.scopes.bind_registers(declaration),
            Some(Space::Param) => return self.declare_param(declaration).map(drop),
            Some(Space::Local) => Binding::Frame {
                address: self.add_local(declaration.name, declaration.bytes)?,
                len: declaration.bytes as u32,
                ty: declaration.ty,
                is_param: false,
            },
            Some(_) => {
                let global = self.globals.add_variable(declaration)?;
                self.globals.initialise(global, declaration)?;
                Binding::Global(global, declaration.ty)
            }
        };
        self.scopes
            .bind(declaration.position, declaration.name, binding)
    }

    /// Adds a variable to the frame, and returns its address.
    fn add_local(&mut self, name: &str, bytes: u64) -> Result<u32> {
        let storage = self.summary.local_bytes.next_multiple_of(4);
        let end = self
            .function
            .frame
            .last()
            .map_or(PARAM_AREA, |last| last.address + last.len);
        if u64::from(storage) + bytes > limits::LOCAL_BYTES || end > 1 << 30 {
            let most = limits::LOCAL_BYTES >> 10;
            return Err(self.position.error(format!(
                "a thread may have up to {most} KiB of local memory"
            )));
        }
        let (address, len) = ((end + LOCAL_GAP).next_multiple_of(LOCAL_GAP), bytes as u32);
        self.function.frame.push(Extent {
            name: name.into(),
            address,
            len,
            storage,
        });
        self.summary.local_bytes = storage + len;
        Ok(address)
    }

    /// If the function uses `alloca`, gives it an area and points the stack there on entry.
    pub(super) fn start_stack(&mut self) -> Result<()> {
        let Some(stack_pointer) = self.stack_pointer else {
            return Ok(());
        };
        let address = self.add_local("alloca", 0)?;
        self.function.allocates = true;
        self.emit(Op::FrameAddress(address.into()), &[stack_pointer], &[]);
        self.function.code.rotate_right(1);
        self.labels.iter_mut().for_each(|label| *label += 1);
        Ok(())
    }

    /// Puts the parameter area, whose size is now known, in front of the local variables.
    pub(super) fn lay_out_frame(&mut self) {
        let frame = &mut self.function.frame;
        frame
            .iter_mut()
            .for_each(|local| local.storage += self.param_bytes);
        if self.param_bytes > 0 {
            frame.insert(
                0,
                Extent {
                    name: "parameters".into(),
                    address: 0,
                    len: self.param_bytes,
                    storage: 0,
                },
            );
        }
        self.function.frame_bytes = self.param_bytes + self.summary.local_bytes.next_multiple_of(4);
    }

    /// Copies a register to the parameter area.
    pub(super) fn spill(&mut self, place: Place, address: u32) {
        let address = self.value(Op::FrameAddress(address.into()), Type::U32, &[]);
        self.emit(
            Op::Store(Access::plain(Space::Local, place.ty)),
            &[],
            &[address, place.reg],
        );
    }

    /// Copies from the parameter area to a register.
    pub(super) fn reload(&mut self, place: Place, address: u32) {
        let address = self.value(Op::FrameAddress(address.into()), Type::U32, &[]);
        self.emit(
            Op::Load(Access::plain(Space::Local, place.ty)),
            &[place.reg],
            &[address],
        );
    }
}
