//! `ptx_asm!`: gives each operand its registers, and fills in the template.

use super::LowerResult;
use super::context::Lowerer;
use super::emitter::Emitter;
use super::expr::lower_expr;
use super::place::{in_memory, lower_place, read_place, write_place};
use super::value::{Place, Value};
use super::words::{assemble, flattened};
use crate::hir::{FormatPiece, InlineAsm};
use crate::inline_ptx::Role;
use crate::ir::{self, AsmKind, Builder, Opcode, Operand, Space};
use crate::scalar::Scalar;
use crate::ty::Type;

/// An operand whose expression has been evaluated.
struct Evaluated {
    role: Role,
    ty: Type,
    /// The type of its scalars, and their number.
    scalar: Scalar,
    count: usize,
    inputs: Vec<Operand>,
    output: Option<Place>,
    /// The `n` of its first register's `$n` in the instruction.
    first: usize,
}

pub(super) fn lower_inline_ptx(lowerer: &mut Lowerer, asm: &InlineAsm) -> LowerResult {
    let mut operands = Vec::new();
    for &(role, id) in &asm.operands {
        operands.push(lowerer.at(id, |lowerer, expr| {
            let (value, output) = if role.is_output() {
                let place = lower_place(lowerer, id, true)?;
                let old = (role == Role::InOut).then(|| read_place(&mut lowerer.emitter, &place));
                (old.transpose()?, Some(place))
            } else {
                (Some(lower_expr(lowerer, id)?), None)
            };
            evaluate(&mut lowerer.emitter, role, &expr.ty, value, output)
        })?);
    }

    // The instruction lists its results and then its inputs, and each list begins with `inout`.
    let mut result_types = Vec::new();
    let mut inputs = Vec::new();
    let mut order: Vec<_> = operands.iter_mut().collect();
    order.sort_by_key(|it| (!it.role.is_output(), it.role != Role::InOut));
    for operand in order.into_iter().filter(|it| it.role != Role::Const) {
        operand.first = result_types.len();
        if operand.role.is_output() {
            result_types.extend(vec![register_for(operand.scalar); operand.count]);
        } else {
            operand.first += inputs.len();
        }
        inputs.extend(&operand.inputs);
    }
    let tied = operands.iter().filter(|it| it.role == Role::InOut);
    let tied = tied.map(|it| it.count).sum();

    if asm.kind == AsmKind::UntilTrue && (result_types != [Scalar::Bool] || tied > 0) {
        let message = "with `until_true`, the only output is one `out(reg)` of type `bool`";
        return Err(lowerer.unsupported(message));
    }

    let opcode = Opcode::Asm {
        template: fill_template(&asm.pieces, &operands),
        requires: asm.requires,
        version: asm.version,
        kind: asm.kind,
        space: None,
        tied,
    };
    let emitter = &mut lowerer.emitter;
    let results = match (asm.kind, result_types.as_slice()) {
        (AsmKind::Pure, &[ty]) => vec![emitter.builder.pure(opcode, ty, &inputs)],
        _ => emitter.builder.emit(opcode, &result_types, &inputs),
    };
    for operand in &operands {
        if let Some(place) = &operand.output {
            let registers = results[operand.first..].iter();
            let mut scalars = registers.map(|&it| emitter.builder.bit_cast(it, operand.scalar));
            let value = assemble(&operand.ty, &mut scalars);
            let value = value.ok_or_else(|| emitter.ill_typed())?;
            write_place(emitter, place, value)?;
        }
    }
    Ok(Value::unit())
}

fn evaluate(
    emitter: &mut Emitter,
    role: Role,
    ty: &Type,
    value: Option<Value>,
    output: Option<Place>,
) -> LowerResult<Evaluated> {
    let (ty, value) = match (role, value) {
        (Role::SharedAddress | Role::GlobalAddress | Role::GenericAddress, value) => {
            let address = address(emitter, role, value)?;
            (address.ty().into(), Some(address.into()))
        }
        (_, value) => (ty.clone(), value),
    };
    let (scalar, count) = flattened(&ty).ok_or_else(|| emitter.ill_typed())?;
    if count == 0 {
        return Err(emitter.unsupported("PTX has no empty vectors"));
    }
    let mut inputs = value.as_ref().map(Value::operands).unwrap_or_default();
    if value.is_some() && inputs.len() != count {
        return Err(emitter.ill_typed());
    }
    for input in &mut inputs {
        *input = match role {
            Role::Const if input.constant().is_none() => return Err(emitter.ill_typed()),
            Role::Const => *input,
            // A constant is moved into the output's register, so it needs none of its own.
            Role::InOut => to_register_type(&mut emitter.builder, *input),
            _ => {
                let value = to_register_type(&mut emitter.builder, *input);
                emitter.builder.in_register(value)
            }
        };
    }
    Ok(Evaluated {
        role,
        ty,
        scalar,
        count,
        inputs,
        output,
        first: 0,
    })
}

fn address(emitter: &mut Emitter, role: Role, reference: Option<Value>) -> LowerResult<Operand> {
    let Some(Value::Ref(place)) = reference else {
        return Err(emitter.ill_typed());
    };
    let memory = in_memory(emitter, &place)?;
    match (role, memory.space) {
        (Role::SharedAddress, Space::Shared)
        | (Role::GlobalAddress, Space::Global | Space::ReadOnly) => Ok(memory.address),
        (Role::GenericAddress, space) => {
            let wide = emitter.builder.cast(memory.address, Scalar::U64);
            let opcode = Opcode::ToGeneric(space);
            Ok(emitter.builder.pure(opcode, Scalar::U64, &[wide]))
        }
        (_, space) => Err(emitter.unsupported(format!(
            "this reference points into {} memory; `in(generic)` takes one of any kind",
            space.name()
        ))),
    }
}

/// As in CUDA, a number under 32 bits is passed in a 16-bit register. Only halves live in those.
fn register_for(ty: Scalar) -> Scalar {
    let is_widened = ty.bytes() < 4 && ty != Scalar::Bool && !ty.is_half();
    if is_widened { Scalar::F16 } else { ty }
}

fn to_register_type(builder: &mut Builder, value: Operand) -> Operand {
    let ty = value.ty();
    let value = match ty {
        Scalar::I8 => builder.cast(value, Scalar::I16),
        _ if ty.is_fp8() => builder.bit_cast(value, Scalar::U8),
        _ => value,
    };
    builder.bit_cast(value, register_for(ty))
}

/// The text in a scope of its own, so that its labels and registers can be inlined many times.
fn fill_template(pieces: &[FormatPiece], operands: &[Evaluated]) -> String {
    let texts = pieces.iter().map(|piece| match piece {
        FormatPiece::Text(text) => text.replace('$', "$$"),
        FormatPiece::Argument(position, modifier) if modifier.is_empty() => {
            operands[*position].text()
        }
        FormatPiece::Argument(position, _) => ir::type_suffix(operands[*position].scalar),
    });
    let text: String = texts.collect();
    let lines = text.lines().map(|line| format!("\t{}\n", line.trim()));
    format!("{{\n{}\t}}", lines.collect::<String>())
}

impl Evaluated {
    fn text(&self) -> String {
        let parts = (0..self.count).map(|index| match self.inputs.get(index) {
            Some(&Operand::Constant(number)) if self.role == Role::Const => ir::immediate(number),
            _ => format!("${}", self.first + index),
        });
        let list = parts.collect::<Vec<_>>().join(", ");
        match self.ty.as_array() {
            Some(_) => format!("{{{list}}}"),
            None => list,
        }
    }
}
