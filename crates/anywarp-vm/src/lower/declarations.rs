//! A function's parameters and declarations.

use std::ops::Range;

use super::builder::Builder;
use super::scope::{Binding, Place, Places};
use crate::error::Result;
use crate::ir::{Access, Op, ParamInfo, Reg};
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
        let (storage, places) = function_param(builder, result)?;
        builder.frame.register_results.push((places, storage.start));
        builder.frame.results.push(storage);
    }
    for param in &builder.source.params {
        let (storage, places) = function_param(builder, param)?;
        reload(builder, &places, storage.start);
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
) -> Result<(Range<u32>, Places)> {
    builder.locate(param.position);
    if param.space.is_some() {
        return Ok((declare_param(builder, param)?, Places::new()));
    }
    declare(builder, param)?;
    let places = register_parts(builder, param.name)?;
    Ok((
        builder
            .frame
            .reserve_param(param.position, param.bytes, param.align)?,
        places,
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

/// Every part of the register with this name.
pub(super) fn register_parts<'a>(builder: &mut Builder<'_, 'a>, name: &'a str) -> Result<Places> {
    let Some(Binding::Register(register)) = builder.look_up(name) else {
        return Ok(Places::from_elem(builder.register(name)?, 1));
    };
    Ok((0..register.parts)
        .map(|part| builder.scopes.part(&mut builder.code, register, part))
        .collect())
}

/// Copies the parts of a register to the parameter area.
pub(super) fn spill(builder: &mut Builder<'_, '_>, places: &[Place], start: u32) {
    for (index, place) in places.iter().enumerate() {
        let address = part_address(builder, start, index, place.ty);
        let store = Op::Store(Access::plain(Space::Local, place.ty));
        builder.code.emit(store, &[], &[address, place.reg]);
    }
}

/// Copies from the parameter area to the parts of a register.
pub(super) fn reload(builder: &mut Builder<'_, '_>, places: &[Place], start: u32) {
    for (index, place) in places.iter().enumerate() {
        let address = part_address(builder, start, index, place.ty);
        let load = Op::Load(Access::plain(Space::Local, place.ty));
        builder.code.emit(load, &[place.reg], &[address]);
    }
}

fn part_address(builder: &mut Builder<'_, '_>, start: u32, index: usize, ty: Type) -> Reg {
    let address = start + index as u32 * ty.bytes() as u32;
    builder
        .code
        .value(Op::FrameAddress(address.into()), Type::U32, &[])
}
