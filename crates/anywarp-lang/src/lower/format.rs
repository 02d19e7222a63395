//! `print!` and `println!`, through CUDA's `printf`. Only formats on which both agree are accepted.

use super::LowerResult;
use super::context::Lowerer;
use super::emitter::Emitter;
use super::expr::{dereferenced, lower_exprs};
use super::memory::{allocate, store};
use super::value::Value;
use crate::hir::{ExprId, FormatPiece};
use crate::ir::{Opcode, Operand, Space};
use crate::scalar::Scalar;
use crate::ty::Type;

/// CUDA's limit for one `printf`.
const MAX_VALUES: usize = 32;

pub(super) fn lower_print(
    lowerer: &mut Lowerer,
    id: ExprId,
    pieces: &[FormatPiece],
    args: &[ExprId],
) -> LowerResult {
    let args = lower_exprs(lowerer, args)?;
    let mut format = String::new();
    let mut values = Vec::new();
    for piece in pieces {
        match piece {
            FormatPiece::Text(text) if text.contains('\0') => {
                return Err(lowerer.unsupported("GPU code cannot print a NUL; remove it"));
            }
            FormatPiece::Text(text) => format += &text.replace('%', "%%"),
            FormatPiece::Argument(position, options) => {
                let arg = args.get(*position).ok_or_else(|| lowerer.ill_typed())?;
                let Value::Scalar(operand) = dereferenced(&mut lowerer.emitter, arg.clone())?
                else {
                    return Err(
                        lowerer.unsupported("GPU code prints numbers and `bool`; print each part")
                    );
                };
                format += &conversion(operand.ty(), options)
                    .map_err(|message| lowerer.unsupported(message))?;
                values.push(
                    printable(&mut lowerer.emitter, operand, options.ends_with(['x', 'X'])).into(),
                );
            }
        }
    }
    if values.len() > MAX_VALUES {
        return Err(lowerer.unsupported(format!(
            "GPU code prints at most {MAX_VALUES} values at once; write a second `print!`"
        )));
    }
    let ty = Type::array(Scalar::U64.into(), Type::Const(values.len() as u64));
    let origin = lowerer.origin(id);
    let buffer = allocate(&mut lowerer.emitter, origin, Space::Local, &ty)?;
    store(&mut lowerer.emitter, &buffer, &Value::from(values))?;
    let format = c_string(&mut lowerer.emitter, &format);
    let values = lowerer.emitter.builder.pure(
        Opcode::ToGeneric(Space::Local),
        Scalar::U64,
        &[buffer.address],
    );
    lowerer
        .emitter
        .builder
        .emit(Opcode::Printf, &[], &[format, values]);
    Ok(Value::unit())
}

/// The 64 bits that `printf` takes for a value.
fn printable(emitter: &mut Emitter, value: Operand, hexadecimal: bool) -> Operand {
    match value.ty() {
        Scalar::Bool => {
            let yes = c_string(emitter, "true");
            let no = c_string(emitter, "false");
            emitter.builder.select(value, yes, no)
        }
        ty if ty.is_float() => emitter.builder.cast(value, Scalar::F64),
        ty => {
            let value = emitter
                .builder
                .cast(value, if hexadecimal { ty.unsigned() } else { ty });
            emitter.builder.cast(value, Scalar::U64)
        }
    }
}

fn c_string(emitter: &mut Emitter, text: &str) -> Operand {
    let bytes = text.bytes().chain([0]).collect();
    let address = emitter.allocator.constant(&mut emitter.builder, bytes);
    emitter
        .builder
        .pure(Opcode::ToGeneric(Space::Global), Scalar::U64, &[address])
}

/// The `printf` conversion that prints as Rust does with these options.
fn conversion(ty: Scalar, options: &str) -> Result<String, &'static str> {
    let letters = options.trim_end_matches(['?', 'x', 'X']);
    let (layout, style) = options.split_at(letters.len());
    let (width, precision) = layout
        .split_once('.')
        .map_or((layout, None), |(width, digits)| (width, Some(digits)));
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if !is_number(width) || !precision.is_none_or(is_number) {
        return Err(
            "GPU code formats with a width, a precision and `x` only, as in `{:8.3}` or `{:04x}`",
        );
    }
    match (ty, precision, style) {
        _ if ty.half_of_pair().is_some() => Err("GPU code prints a pair's halves one by one"),
        (Scalar::Bool, None, "" | "?") if width.is_empty() => Ok("%s".into()),
        (_, Some(digits), "" | "?") if ty.is_float() && !width.starts_with('0') => {
            Ok(format!("%{width}.{digits}f"))
        }
        _ if ty.is_float() => Err("GPU code prints a float with a precision; write `{:.6}`"),
        (_, None, "x" | "X") if ty.is_integer() => Ok(format!("%{width}ll{style}")),
        (_, None, "" | "?") if ty.is_signed() => Ok(format!("%{width}lld")),
        (_, None, "" | "?") if ty.is_integer() => Ok(format!("%{width}llu")),
        _ => Err("GPU code cannot print this value with these options; write `{}`"),
    }
}
