//! `print!` and `println!`, through CUDA's `printf`. Only formats on which both agree are accepted.

use super::value::Value;
use super::{LowerResult, Lowerer};
use crate::hir::{ExprId, FormatPiece};
use crate::ir::{Opcode, Operand, Space};
use crate::scalar::Scalar;
use crate::ty::Type;

/// CUDA's limit for one `printf`.
const MAX_VALUES: usize = 32;

impl Lowerer<'_, '_> {
    pub(super) fn print(
        &mut self,
        id: ExprId,
        pieces: &[FormatPiece],
        args: &[ExprId],
    ) -> LowerResult {
        let args = self.exprs(args)?;
        let mut format = String::new();
        let mut values = Vec::new();
        for piece in pieces {
            match piece {
                FormatPiece::Text(text) if text.contains('\0') => {
                    return Err(self.unsupported("GPU code cannot print a NUL; remove it"));
                }
                FormatPiece::Text(text) => format += &text.replace('%', "%%"),
                FormatPiece::Argument(position, options) => {
                    let arg = args.get(*position).ok_or_else(|| self.ill_typed())?;
                    let Value::Scalar(operand) = self.dereferenced(arg.clone())? else {
                        return Err(
                            self.unsupported("GPU code prints numbers and `bool`; print each part")
                        );
                    };
                    format += &conversion(operand.ty(), options)
                        .map_err(|message| self.unsupported(message))?;
                    values.push(
                        self.printable(operand, options.ends_with(['x', 'X']))
                            .into(),
                    );
                }
            }
        }
        if values.len() > MAX_VALUES {
            return Err(self.unsupported(format!(
                "GPU code prints at most {MAX_VALUES} values at once"
            )));
        }
        let ty = Type::array(Scalar::U64.into(), Type::Const(values.len() as u64));
        let buffer = self.allocate(self.origin(id), Space::Local, &ty)?;
        self.store(&buffer, &Value::from(values))?;
        let format = self.c_string(&format);
        let values = self.builder.pure(
            Opcode::ToGeneric(Space::Local),
            Scalar::U64,
            &[buffer.address],
        );
        self.builder.emit(Opcode::Printf, &[], &[format, values]);
        Ok(Value::unit())
    }

    /// The 64 bits that `printf` takes for a value.
    fn printable(&mut self, value: Operand, hexadecimal: bool) -> Operand {
        match value.ty() {
            Scalar::Bool => {
                let yes = self.c_string("true");
                let no = self.c_string("false");
                self.builder.select(value, yes, no)
            }
            ty if ty.is_float() => self.builder.cast(value, Scalar::F64),
            ty => {
                let value = self
                    .builder
                    .cast(value, if hexadecimal { ty.unsigned() } else { ty });
                self.builder.cast(value, Scalar::U64)
            }
        }
    }

    fn c_string(&mut self, text: &str) -> Operand {
        let bytes = text.bytes().chain([0]).collect();
        let address = self.allocator.constant(&mut self.builder, bytes);
        self.builder
            .pure(Opcode::ToGeneric(Space::Global), Scalar::U64, &[address])
    }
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
