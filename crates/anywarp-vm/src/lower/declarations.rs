//! A function's parameters and declarations.

use std::ops::Range;

use super::builder::Builder;
use super::scope::{Binding, Place};
use crate::error::Result;
use crate::ir::{Access, Op, ParamInfo};
use crate::limits;
use crate::syntax::Declaration;
use crate::types::{Space, Type};

pub(super) fn signature(builder: &mut Builder<'_, '_>) -> Result<()> {
    if builder.source.is_kernel {
        return builder
            .source
            .params
            .iter()
            .try_for_each(|param| kernel_param(builder, param));
    }
    for result in &builder.source.results {
        let (storage, place) = function_param(builder, result)?;
        builder
            .frame
            .register_results
            .extend(place.map(|place| (place, storage.start)));
        builder.frame.results.push(storage);
    }
    for param in &builder.source.params {
        let (storage, place) = function_param(builder, param)?;
        if let Some(place) = place {
            reload(builder, place, storage.start);
        }
        builder.frame.params.push(storage);
    }
    Ok(())
}

fn kernel_param<'a>(builder: &mut Builder<'_, 'a>, param: &Declaration<'a>) -> Result<()> {
    let end = builder.summary.param_bytes();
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
    builder.summary.kernel_params.push(ParamInfo {
        offset: offset as usize,
        size: param.bytes as usize,
    });
    builder.scopes.bind(
        param.position,
        param.name,
        Binding::KernelParam {
            offset,
            ty: param.ty,
        },
    )
}

/// Every argument and result travels in the frame, even one that is declared as a register.
fn function_param<'a>(
    builder: &mut Builder<'_, 'a>,
    param: &Declaration<'a>,
) -> Result<(Range<u32>, Option<Place>)> {
    builder.locate(param.position);
    if param.space.is_some() {
        return Ok((declare_param(builder, param)?, None));
    }
    declare(builder, param)?;
    let place = builder.register(param.name)?;
    Ok((
        builder
            .frame
            .reserve_param(param.position, param.bytes, param.align)?,
        Some(place),
    ))
}

fn declare_param<'a>(builder: &mut Builder<'_, 'a>, param: &Declaration<'a>) -> Result<Range<u32>> {
    let storage = builder
        .frame
        .reserve_param(param.position, param.bytes, param.align)?;
    let binding = Binding::Frame {
        address: storage.start,
        len: storage.len() as u32,
        ty: param.ty,
        is_param: true,
    };
    builder.scopes.bind(param.position, param.name, binding)?;
    Ok(storage)
}

pub(super) fn declare<'a>(
    builder: &mut Builder<'_, 'a>,
    declaration: &Declaration<'a>,
) -> Result<()> {
    builder.locate(declaration.position);
    let binding = match declaration.space {
        None => return builder.scopes.bind_registers(declaration),
        Some(Space::Param) => return declare_param(builder, declaration).map(drop),
        Some(Space::Local) => Binding::Frame {
            address: builder.frame.add_local(
                declaration.position,
                declaration.name,
                declaration.bytes,
            )?,
            len: declaration.bytes as u32,
            ty: declaration.ty,
            is_param: false,
        },
        Some(_) => {
            let global = builder.globals.add_variable(declaration)?;
            builder.globals.initialise(global, declaration)?;
            Binding::Global(global, declaration.ty)
        }
    };
    builder
        .scopes
        .bind(declaration.position, declaration.name, binding)
}

/// Copies a register to the parameter area.
pub(super) fn spill(builder: &mut Builder<'_, '_>, place: Place, address: u32) {
    let address = builder
        .code
        .value(Op::FrameAddress(address.into()), Type::U32, &[]);
    builder.code.emit(
        Op::Store(Access::plain(Space::Local, place.ty)),
        &[],
        &[address, place.reg],
    );
}

/// Copies from the parameter area to a register.
pub(super) fn reload(builder: &mut Builder<'_, '_>, place: Place, address: u32) {
    let address = builder
        .code
        .value(Op::FrameAddress(address.into()), Type::U32, &[]);
    builder.code.emit(
        Op::Load(Access::plain(Space::Local, place.ty)),
        &[place.reg],
        &[address],
    );
}
