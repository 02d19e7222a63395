//! What the library cannot write in Rust: single instructions, and the functions that it declares
//! and documents with an empty body.

use super::LowerResult;
use super::closure::invoke_closure;
use super::context::Lowerer;
use super::data::{default_value, require_plain_clone};
use super::expr::lower_exprs;
use super::hopper::lower_hopper_intrinsic;
use super::iterator::{lower_iterator_intrinsic, require_plain_state};
use super::memory::{check_array_size, require_writable};
use super::place::{in_memory, len_of, read_place};
use super::target::lower_target_intrinsic;
use super::value::{Memory, Origin, Place, Value};
use super::words::{flattened, read_vector, reinterpret, shuffle, write_vector};
use crate::definition::{Scope, Syntax};
use crate::hir::Asm;
use crate::ir::{self, AsmKind, Builder, Opcode, Operand, ShuffleMode, Space, SpecialRegister};
use crate::library::LibraryFile;
use crate::parameter::check_element;
use crate::scalar::Arithmetic::{Max, Min};
use crate::scalar::{Number, Scalar};
use crate::ty::{Instance, Layout, Type};

const MAX_GRID: [u64; 3] = [i32::MAX as u64, 65535, 65535];
/// In the order of the numbers that the library gives to `exchange`.
const SHUFFLE_MODES: [ShuffleMode; 4] = [
    ShuffleMode::Up,
    ShuffleMode::Down,
    ShuffleMode::Butterfly,
    ShuffleMode::Index,
];

/// `None` for an ordinary function.
pub(super) fn lower_intrinsic(
    lowerer: &mut Lowerer,
    instance: &Instance,
    from: Origin,
    args: &[Value],
) -> LowerResult<Option<Value>> {
    let (function, generics) = instance;
    let definition = lowerer.program.item(*function);
    let (Syntax::Function(_, body), Scope::Library(file)) = (definition.syntax, definition.scope)
    else {
        return Ok(None);
    };
    if !body.stmts.is_empty() {
        return Ok(None);
    }
    let name = definition.name.to_string();
    if file == LibraryFile::Hopper {
        return lower_hopper_intrinsic(lowerer, &name, generics, args).map(Some);
    }
    if file == LibraryFile::Launch {
        return lower_target_intrinsic(lowerer, &name, generics).map(Some);
    }
    let is_iter = matches!(name.as_str(), "iter" | "iter_mut");
    if is_iter || matches!(file, LibraryFile::Iterator | LibraryFile::Sources) {
        return lower_iterator_intrinsic(lowerer, &name, generics, from, args).map(Some);
    }
    Ok(Some(match (name.as_str(), generics.as_slice(), args) {
        ("clone", [ty], [Value::Ref(place)]) => {
            require_plain_clone(lowerer, ty)?;
            let value = read_place(&mut lowerer.emitter, place)?;
            require_plain_state(lowerer, &value)?;
            value
        }
        ("default", [ty], []) => default_value(lowerer, ty)?,
        ("size_of", [ty], []) => Operand::usize(host_layout(lowerer, ty)?.size).into(),
        ("from_fn", [element, Type::Const(len), _], [make]) => {
            check_array_size(
                &lowerer.emitter,
                &Type::array(element.clone(), Type::Const(*len)),
                *len,
            )?;
            let elements = (0..*len).map(|index| {
                invoke_closure(lowerer, make, from, vec![Operand::usize(index).into()])
            });
            elements.collect::<LowerResult<Vec<_>>>()?.into()
        }
        ("thread_index", &[Type::Const(axis)], []) => {
            let axis = axis as usize;
            let max = u64::from(lowerer.block_size(axis)) - 1;
            read_special(
                &mut lowerer.emitter.builder,
                SpecialRegister::ThreadIndex { axis },
                max,
            )
        }
        ("block_index", &[Type::Const(axis)], []) => {
            let axis = axis as usize;
            read_special(
                &mut lowerer.emitter.builder,
                SpecialRegister::BlockIndex { axis },
                MAX_GRID[axis] - 1,
            )
        }
        ("grid_size", &[Type::Const(axis)], []) => {
            let axis = axis as usize;
            read_special(
                &mut lowerer.emitter.builder,
                SpecialRegister::GridSize { axis },
                MAX_GRID[axis],
            )
        }
        ("block_size", &[Type::Const(axis)], []) => {
            Operand::integer(Scalar::U32, lowerer.block_size(axis as usize)).into()
        }
        ("length", _, [Value::Ref(place)]) => len_of(&mut lowerer.emitter, place)?.into(),
        ("regroup", [element, _], [Value::Ref(place), Value::Scalar(len)]) => {
            Place::Memory(Memory {
                ty: element.clone(),
                len: Some(*len),
                ..in_memory(&mut lowerer.emitter, place)?
            })
            .into()
        }
        ("address", _, [Value::Ref(place)]) => {
            let address = in_memory(&mut lowerer.emitter, place)?.address;
            lowerer.emitter.builder.cast(address, Scalar::U32).into()
        }
        ("is_shared", _, [Value::Ref(place)]) => {
            Operand::bool(space_of(place) == Space::Shared).into()
        }
        ("is_private", _, [Value::Ref(place)]) => {
            Operand::bool(space_of(place) == Space::Local).into()
        }
        (
            "check_vector_index",
            _,
            &[
                Value::Scalar(fits),
                Value::Scalar(index),
                Value::Scalar(len),
            ],
        ) => {
            lowerer
                .emitter
                .check_index(fits, "index out of bounds for a vector", index, len)?;
            Value::unit()
        }
        ("is_float", &[Type::Scalar(ty)], []) => Operand::bool(ty.is_float()).into(),
        ("is_half_precision", &[Type::Scalar(ty)], []) => {
            Operand::bool(ty.half_of_pair().unwrap_or(ty).is_half()).into()
        }
        ("is_f16", &[Type::Scalar(ty)], []) => {
            Operand::bool(ty.half_of_pair().unwrap_or(ty) == Scalar::F16).into()
        }
        ("alignment", [ty], []) => Operand::usize(host_layout(lowerer, ty)?.align).into(),
        ("retyped", [ty, _], [Value::Ref(place), Value::Scalar(len)]) => Place::Memory(Memory {
            ty: ty.clone(),
            len: Some(*len),
            ..in_memory(&mut lowerer.emitter, place)?
        })
        .into(),
        ("reinterpret", [to, from], [value]) => lower_reinterpret(lowerer, value, from, to)?,
        ("minimum", _, &[Value::Scalar(a), Value::Scalar(b)]) => {
            lowerer.emitter.builder.arithmetic(Min, a, b).into()
        }
        ("maximum", _, &[Value::Scalar(a), Value::Scalar(b)]) => {
            lowerer.emitter.builder.arithmetic(Max, a, b).into()
        }
        ("select", _, &[Value::Scalar(condition), Value::Scalar(a), Value::Scalar(b)]) => {
            lowerer.emitter.builder.select(condition, a, b).into()
        }
        ("bit_cast", &[Type::Scalar(to), _], &[Value::Scalar(value)]) => {
            lowerer.emitter.builder.bit_cast(value, to).into()
        }
        ("population", _, &[Value::Scalar(value)]) => lowerer
            .emitter
            .builder
            .count(Opcode::CountOnes, value, |it| it.bits.count_ones())
            .into(),
        ("zeros_above", _, &[Value::Scalar(value)]) => {
            let fold = |it: Number| it.bits.leading_zeros() - (64 - it.ty.bits());
            lowerer
                .emitter
                .builder
                .count(Opcode::LeadingZeros, value, fold)
                .into()
        }
        ("read_vector", &[Type::Const(len), Type::Scalar(ty)], [Value::Ref(place)]) => {
            let memory = in_memory(&mut lowerer.emitter, place)?;
            read_vector(&mut lowerer.emitter.builder, &memory, ty, len).into()
        }
        ("write_vector", &[_, Type::Scalar(ty)], [Value::Ref(place), values]) => {
            let memory = in_memory(&mut lowerer.emitter, place)?;
            require_writable(&lowerer.emitter, &memory)?;
            write_vector(
                &mut lowerer.emitter.builder,
                &memory,
                ty,
                &values.operands(),
            );
            Value::unit()
        }
        (
            "exchange",
            &[Type::Const(mode), _],
            [value, Value::Scalar(lane), Value::Scalar(control)],
        ) => {
            // Another lane's enum may have a variant that this one is known not to have.
            if value.holds(|part| !matches!(part, Value::Scalar(_))) {
                return Err(lowerer.unsupported(
                    "references and enums cannot be shuffled; shuffle the numbers in them",
                ));
            }
            let mode = SHUFFLE_MODES[mode as usize];
            value.map_operands(&mut |operand| {
                shuffle(&mut lowerer.emitter.builder, mode, operand, *lane, *control)
            })
        }
        _ => return Err(lowerer.ill_typed()),
    }))
}

/// The layout of a type, if it is known to be the host's.
fn host_layout(lowerer: &Lowerer, ty: &Type) -> LowerResult<Layout> {
    let message = "GPU code knows the layouts only of numbers, arrays, and `#[repr(C)]` structs \
                   with no padding";
    let is_known = check_element(lowerer.program, ty).is_ok();
    let layout = ty.layout().filter(|_| is_known);
    layout.ok_or_else(|| lowerer.unsupported(message))
}

fn lower_reinterpret(lowerer: &mut Lowerer, value: &Value, from: &Type, to: &Type) -> LowerResult {
    let size_of = |ty| {
        let message =
            format!("`reinterpret` takes numbers and their arrays; use `view` for `{ty}`");
        let (scalar, count) = flattened(ty).ok_or_else(|| lowerer.unsupported(message))?;
        LowerResult::Ok(scalar.bytes() * count as u64)
    };
    let (old, new) = (size_of(from)?, size_of(to)?);
    if old != new {
        let message = format!("`{from}` has {old} bytes, but `{to}` has {new}");
        return Err(lowerer.unsupported(message));
    }
    reinterpret(&mut lowerer.emitter.builder, value, to).ok_or_else(|| lowerer.ill_typed())
}

fn read_special(builder: &mut Builder, register: SpecialRegister, max: u64) -> Value {
    if max == 0 {
        return Operand::integer(Scalar::U32, 0).into();
    }
    let value = builder.pure(Opcode::ReadSpecial(register), Scalar::U32, &[]);
    builder.learn(value, max, 0);
    value.into()
}

/// An instruction of the library's.
///
/// In the template, `{type}` and `{bits}` are the PTX types of the first scalar or else of
/// the result, `{name}` is that scalar's own type, such as `bf16x2`, and `{space}` is where the first reference points. A reference is passed as its
/// address, and a `usize` constant as an immediate.
pub(super) fn lower_asm(lowerer: &mut Lowerer, asm: &Asm, result: &Type) -> LowerResult {
    let mut template = asm.template.clone();
    let mut space = None;
    let mut inputs = Vec::new();
    for value in lower_exprs(lowerer, &asm.args)? {
        if let Value::Ref(place) = &value {
            let memory = in_memory(&mut lowerer.emitter, place)?;
            if asm.kind == AsmKind::Atomic {
                require_writable(&lowerer.emitter, &memory)?;
            }
            template = template.replace("{space}", memory.space.name());
            space.get_or_insert(memory.space);
            inputs.push(memory.address);
            continue;
        }
        for operand in value.operands() {
            template = template.replace("{type}", ir::register_type(operand.ty()).name());
            template = template.replace("{bits}", ir::bits_type(operand.ty()).name());
            template = template.replace("{name}", &ir::type_suffix(operand.ty()));
            let is_immediate = operand.ty() == Scalar::Usize;
            inputs.push(if is_immediate {
                operand
            } else {
                lowerer.emitter.builder.in_register(operand)
            });
        }
    }
    if let Some(ty) = result.as_scalar() {
        template = template.replace("{type}", ir::register_type(ty).name());
    }
    let opcode = Opcode::Asm {
        template,
        requires: asm.requires,
        version: None,
        kind: asm.kind,
        space,
        tied: 0,
    };
    Ok(match (result.as_scalar(), result.as_array()) {
        (Some(ty), _) if asm.kind == AsmKind::Pure => {
            lowerer.emitter.builder.pure(opcode, ty, &inputs).into()
        }
        (Some(ty), _) => lowerer.emitter.builder.emit(opcode, &[ty], &inputs)[0].into(),
        (_, array) => {
            let types =
                array.and_then(|(element, len)| Some(vec![element.as_scalar()?; len as usize]));
            let results = lowerer
                .emitter
                .builder
                .emit(opcode, &types.unwrap_or_default(), &inputs);
            results
                .into_iter()
                .map(Value::from)
                .collect::<Vec<_>>()
                .into()
        }
    })
}

/// Variables and constants count as a thread's local memory.
fn space_of(place: &Place) -> Space {
    match place {
        Place::Memory(memory) => memory.space,
        Place::Variable(..) | Place::Constant(..) => Space::Local,
    }
}
