//! Branches, calls and returns.

use std::ops::Range;

use super::builder::Builder;
use super::declarations;
use super::globals::Global;
use super::operands::{Fit, Part};
use super::scope::{Binding, Place, Places};
use crate::error::Result;
use crate::exec::ABANDON_EVENT;
use crate::ir::{Alu, Builtin, Call, FunctionId, Op, Reg};
use crate::syntax::{Declaration, Operand};
use crate::types::Type;

fn named_operand<'a>(builder: &Builder<'_, 'a>, index: usize) -> Result<&'a str> {
    match builder.operand(index)? {
        &Operand::Name(name, 0) => Ok(name),
        _ => Err(builder.error(format!("operand {} must be a name", index + 1))),
    }
}

pub(super) fn bra(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&["uni"]);
    builder.arity(1)?;
    let target = builder.label(named_operand(builder, 0)?)?;
    builder.code.emit(Op::Jump(target), &[], &[]);
    Ok(())
}

pub(super) fn brx(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&["idx", "uni"]);
    builder.arity(2)?;
    let index = builder.source(0, Type::U32)?;
    let name = named_operand(builder, 1)?;
    let Some(Binding::BranchTable(table)) = builder.look_up(name) else {
        return Err(builder.error(format!("`{name}` is not a `.branchtargets` list")));
    };
    // Each list's switch is emitted once, so that using a long one often costs nothing more.
    let (label, shared_index) = builder.branch_table(table);
    builder.code.emit(Op::Move, &[shared_index], &[index]);
    builder.code.emit(Op::Jump(label), &[], &[]);
    Ok(())
}

/// `ret`, `exit`, `trap` or `brkpt`.
pub(super) fn leave(builder: &mut Builder<'_, '_>, op: Op) -> Result<()> {
    builder.modifiers.hints(&["uni"]);
    builder.arity(0)?;
    match op {
        Op::Return => emit_return(builder),
        op => builder.code.emit(op, &[], &[]),
    }
    Ok(())
}

pub(super) fn emit_return(builder: &mut Builder<'_, '_>) {
    for (places, address) in builder.frame.register_results.clone() {
        declarations::spill(builder, &places, address);
    }
    builder.code.emit(
        if builder.source.is_kernel {
            Op::Exit
        } else {
            Op::Return
        },
        &[],
        &[],
    );
}

/// `pmevent`, which has no effect unless it is the one by which a kernel says that it has panicked.
pub(super) fn profiler_event(builder: &mut Builder<'_, '_>) -> Result<()> {
    if builder.modifiers.flag("mask") && builder.immediate(0)? == ABANDON_EVENT {
        builder.code.emit(Op::Abandon, &[], &[]);
    }
    Ok(())
}

pub(super) fn call(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&["uni"]);
    let (results, rest) = match builder.operands {
        [Operand::List(results), rest @ ..] => (results.as_slice(), rest),
        rest => (&[][..], rest),
    };
    let (name, args) = match rest {
        [Operand::Name(name, 0), Operand::List(args), ..] => (*name, args.as_slice()),
        [Operand::Name(name, 0), ..] => (*name, &[][..]),
        _ => return Err(builder.error("expected a function or a register")),
    };
    if let Some(Binding::Global(Global::Undefined, _)) = builder.look_up(name) {
        return call_builtin(builder, name, args, results);
    }
    let callee = find_callee(builder, name)?;
    let declared = callee.map(|id| builder.globals.functions[id.0 as usize]);
    if let Some(declared) = declared.filter(|declared| {
        (declared.params.len(), declared.results.len()) != (args.len(), results.len())
    }) {
        let params = declared.params.len();
        let results = declared.results.len();
        return Err(builder.error(format!(
            "`{name}` takes {params} arguments and gives {results} results"
        )));
    }
    let param_end = builder.frame.param_end();
    let mut call = Call {
        callee,
        args: Vec::new(),
        results: Vec::new(),
    };
    for (index, arg) in args.iter().enumerate() {
        let (storage, places) = passed(
            builder,
            arg,
            declared.map(|declared| &declared.params[index]),
        )?;
        declarations::spill(builder, &places, storage.start);
        call.args.push(storage);
    }
    let mut returned = Vec::new();
    for result in results {
        let (storage, places) = passed(builder, result, None)?;
        if places
            .iter()
            .any(|place| builder.code.slot(place.reg).constant.is_some())
        {
            return Err(builder.error("a result must be a register or a `.param` variable"));
        }
        returned.push((places, storage.start));
        call.results.push(storage);
    }
    let target = callee
        .is_none()
        .then(|| builder.read(&Operand::Name(name, 0), Type::U64))
        .transpose()?;
    builder
        .code
        .emit(Op::Call(Box::new(call)), &[], target.as_slice());
    returned
        .into_iter()
        .for_each(|(places, address)| declarations::reload(builder, &places, address));
    builder.frame.release_params(param_end);
    Ok(())
}

fn call_builtin<'a>(
    builder: &mut Builder<'_, 'a>,
    name: &str,
    args: &[Operand<'a>],
    results: &[Operand<'a>],
) -> Result<()> {
    use Type::{U32, U64};
    let (builtin, params, result): (_, &[Type], _) = match name {
        "vprintf" => (Builtin::Print, &[U64, U64], Some(U32)),
        "__assertfail" => (Builtin::Assert, &[U64, U64, U32, U64, U64], None),
        "malloc" => (Builtin::Allocate, &[U64], Some(U64)),
        "free" => (Builtin::Free, &[U64], None),
        "cudaGraphSetConditional" => (Builtin::SetCondition, &[U64, U32], None),
        _ => return Err(builder.undefined(name)),
    };
    if args.len() != params.len() || results.len() > result.iter().len() {
        return Err(builder.error(format!("these are not the parameters of `{name}`")));
    }
    let mut sources = Vec::new();
    for (arg, &ty) in args.iter().zip(params) {
        sources.push(match param_address(builder, arg) {
            Some(storage) => {
                let reg = builder.code.temporary(ty);
                declarations::reload(builder, &[Place { reg, ty }], storage.start);
                reg
            }
            None => builder.read(arg, ty)?,
        });
    }
    let (Some(ty), [destination]) = (result, results) else {
        builder.code.emit(Op::Builtin(builtin), &[], &sources);
        return Ok(());
    };
    let reg = builder.code.value(Op::Builtin(builtin), ty, &sources);
    match param_address(builder, destination) {
        Some(storage) => declarations::spill(builder, &[Place { reg, ty }], storage.start),
        None => builder.write(&Part::Operand(destination.clone()), ty, Fit::Exact, reg)?,
    }
    Ok(())
}

/// Where in the frame an operand lies, if it is a `.param` variable.
fn param_address<'a>(builder: &mut Builder<'_, 'a>, operand: &Operand<'a>) -> Option<Range<u32>> {
    let &Operand::Name(name, 0) = operand else {
        return None;
    };
    match builder.look_up(name)? {
        Binding::Frame {
            address,
            len,
            is_param: true,
            ..
        } => Some(address..address + len),
        _ => None,
    }
}

/// The type of a stack instruction's address, and the register that holds the top of the stack.
fn stack(builder: &mut Builder<'_, '_>) -> Result<(Type, Reg)> {
    builder.modifiers.hints(&["local"]);
    let ty = builder.modifiers.type_among(&[Type::U32, Type::U64])?;
    Ok((ty, builder.frame.stack_pointer(&mut builder.code)))
}

pub(super) fn stacksave(builder: &mut Builder<'_, '_>) -> Result<()> {
    let (ty, top) = stack(builder)?;
    builder.arity(1)?;
    let saved = builder.code.resize(top, ty.is_wide(), false);
    builder.set_result(ty, saved)
}

pub(super) fn stackrestore(builder: &mut Builder<'_, '_>) -> Result<()> {
    let (ty, top) = stack(builder)?;
    builder.arity(1)?;
    let saved = builder.source(0, ty)?;
    let saved = builder.code.resize(saved, true, false);
    builder.code.assign(top, saved);
    Ok(())
}

pub(super) fn alloca(builder: &mut Builder<'_, '_>) -> Result<()> {
    let (ty, top) = stack(builder)?;
    let has_alignment = builder.operands.len() > 2;
    builder.arity(2 + usize::from(has_alignment))?;
    let size = builder.source(1, ty)?;
    let align = if has_alignment {
        builder.immediate(2)?
    } else {
        8
    };
    let address = builder
        .code
        .compute(Alu::AlignUp(align.max(1)), Type::U64, &[top]);
    builder
        .code
        .emit(Op::Compute(Alu::AdvanceAddress), &[top], &[address, size]);
    builder.code.emit(Op::GrowStack, &[], &[top]);
    let address = builder.code.resize(address, ty.is_wide(), false);
    builder.set_result(ty, address)
}

/// The function with this name, or `None` if it is a register.
fn find_callee<'a>(builder: &mut Builder<'_, 'a>, name: &'a str) -> Result<Option<FunctionId>> {
    match builder.look_up(name) {
        Some(Binding::Register(_)) => {
            builder.summary.calls_indirectly = true;
            Ok(None)
        }
        Some(Binding::Global(Global::Function(id), _))
            if !builder.globals.functions[id.0 as usize].is_kernel =>
        {
            builder.summary.callees.insert(id);
            Ok(Some(id))
        }
        _ => Err(builder.error(format!("`{name}` is not a declared `.func`"))),
    }
}

/// Where an argument or a result lies in the frame, and its registers if it has to be copied.
fn passed<'a>(
    builder: &mut Builder<'_, 'a>,
    operand: &Operand<'a>,
    declared: Option<&Declaration<'_>>,
) -> Result<(Range<u32>, Places)> {
    if let Some(storage) = param_address(builder, operand) {
        return Ok((storage, Places::new()));
    }
    let places = match *operand {
        Operand::Name(name, 0) => declarations::register_parts(builder, name)?,
        Operand::Number(_) => {
            let ty = declared
                .map(|declared| declared.ty)
                .filter(|&ty| ty != Type::B128)
                .unwrap_or(Type::B64);
            let reg = builder.read(operand, ty)?;
            Places::from_elem(Place { reg, ty }, 1)
        }
        _ => {
            return Err(
                builder.error("an argument must be a register, a constant or a `.param` variable")
            );
        }
    };
    let bytes = places.iter().map(|place| place.ty.bytes() as u64).sum();
    let position = builder.modifiers.position();
    Ok((builder.frame.reserve_param(position, bytes, 8)?, places))
}
