//! What the library cannot write in Rust: single instructions, and the functions that it declares
//! and documents with an empty body.

use super::value::{Origin, Place, Value};
use super::words::{read_vector, shuffle, write_vector};
use super::{LowerResult, Lowerer};
use crate::definition::Syntax;
use crate::hir::Asm;
use crate::ir::{self, AsmKind, Opcode, Operand, ShuffleMode, Space, SpecialRegister};
use crate::library::LibraryFile;
use crate::program::{Instance, Scope};
use crate::scalar::Arithmetic::{Max, Min};
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

const MAX_GRID: [u64; 3] = [i32::MAX as u64, 65535, 65535];
/// In the order of the numbers that the library gives to `exchange`.
const SHUFFLE_MODES: [ShuffleMode; 4] = [
    ShuffleMode::Up,
    ShuffleMode::Down,
    ShuffleMode::Butterfly,
    ShuffleMode::Index,
];

impl Lowerer<'_, '_> {
    /// `None` for an ordinary function.
    pub(super) fn intrinsic(
        &mut self,
        (function, generics): &Instance,
        from: Origin,
        args: &[Value],
    ) -> LowerResult<Option<Value>> {
        let definition = self.program.item(*function);
        let (Syntax::Function(_, body), Scope::Library(file)) =
            (definition.syntax, definition.scope)
        else {
            return Ok(None);
        };
        if !body.stmts.is_empty() {
            return Ok(None);
        }
        let name = definition.name.to_string();
        Ok(Some(match (name.as_str(), generics.as_slice(), args) {
            (_, [item, ..], [Value::Iterator(inner), rest @ ..])
                if file == LibraryFile::Adapters =>
            {
                if name == "cloned" {
                    self.require_plain_clone(item)?;
                }
                self.adapt(&name, inner.clone(), item, rest.first(), from)?
                    .into()
            }
            ("iter" | "iter_mut", _, [Value::Ref(place)]) => self.elements(place)?.into(),
            ("clone", [ty], [Value::Ref(place)]) => {
                self.require_plain_clone(ty)?;
                self.read(place)?
            }
            ("default", [ty], []) => self.default_value(ty)?,
            ("size_of", [ty], []) => {
                let message = "GPU code knows the sizes only of numbers and their arrays";
                let layout = ty.layout().filter(|_| ty.is_plain());
                Operand::usize(layout.ok_or_else(|| self.unsupported(message))?.size).into()
            }
            ("from_fn", [element, Type::Const(len), _], [make]) => {
                self.check_array_size(&Type::array(element.clone(), Type::Const(*len)), *len)?;
                let elements = (0..*len)
                    .map(|index| self.invoke(make, from, vec![Operand::usize(index).into()]));
                elements.collect::<LowerResult<Vec<_>>>()?.into()
            }
            ("thread_index", &[Type::Const(axis)], []) => {
                let axis = axis as usize;
                let max = u64::from(self.block[axis]) - 1;
                self.special(SpecialRegister::ThreadIndex { axis }, max)
            }
            ("block_index", &[Type::Const(axis)], []) => {
                let axis = axis as usize;
                self.special(SpecialRegister::BlockIndex { axis }, MAX_GRID[axis] - 1)
            }
            ("grid_size", &[Type::Const(axis)], []) => {
                let axis = axis as usize;
                self.special(SpecialRegister::GridSize { axis }, MAX_GRID[axis])
            }
            ("block_size", &[Type::Const(axis)], []) => {
                Operand::integer(Scalar::U32, self.block[axis as usize]).into()
            }
            ("length", _, [Value::Ref(place)]) => self.len(place)?.into(),
            ("address", _, [Value::Ref(place)]) => {
                let address = self.in_memory(place)?.address;
                self.builder.cast(address, Scalar::U32).into()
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
                self.check_index(fits, "index out of bounds for a vector", index, len)?;
                Value::unit()
            }
            ("is_float", &[Type::Scalar(ty)], []) => Operand::bool(ty.is_float()).into(),
            ("minimum", _, &[Value::Scalar(a), Value::Scalar(b)]) => {
                self.builder.arithmetic(Min, a, b).into()
            }
            ("maximum", _, &[Value::Scalar(a), Value::Scalar(b)]) => {
                self.builder.arithmetic(Max, a, b).into()
            }
            ("select", _, &[Value::Scalar(condition), Value::Scalar(a), Value::Scalar(b)]) => {
                self.builder.select(condition, a, b).into()
            }
            ("bit_cast", &[Type::Scalar(to), _], &[Value::Scalar(value)]) => {
                self.builder.bit_cast(value, to).into()
            }
            ("population", _, &[Value::Scalar(value)]) => self
                .builder
                .count(Opcode::CountOnes, value, |it| it.bits.count_ones())
                .into(),
            ("zeros_above", _, &[Value::Scalar(value)]) => {
                let fold = |it: Number| it.bits.leading_zeros() - (64 - it.ty.bits());
                self.builder.count(Opcode::LeadingZeros, value, fold).into()
            }
            ("read_vector", &[Type::Const(len), Type::Scalar(ty)], [Value::Ref(place)]) => {
                let memory = self.in_memory(place)?;
                read_vector(&mut self.builder, &memory, ty, len).into()
            }
            ("write_vector", &[_, Type::Scalar(ty)], [Value::Ref(place), values]) => {
                let memory = self.in_memory(place)?;
                self.require_writable(&memory)?;
                write_vector(&mut self.builder, &memory, ty, &values.operands());
                Value::unit()
            }
            (
                "exchange",
                &[Type::Const(mode), _],
                [value, Value::Scalar(lane), Value::Scalar(control)],
            ) => {
                // Another lane's enum may have a variant that this one is known not to have.
                if value.holds(|part| !matches!(part, Value::Scalar(_))) {
                    return Err(self.unsupported(
                        "references and enums cannot be shuffled; shuffle the numbers in them",
                    ));
                }
                let mode = SHUFFLE_MODES[mode as usize];
                value.map_operands(&mut |operand| {
                    shuffle(&mut self.builder, mode, operand, *lane, *control)
                })
            }
            _ => return Err(self.ill_typed()),
        }))
    }

    fn special(&mut self, register: SpecialRegister, max: u64) -> Value {
        if max == 0 {
            return Operand::integer(Scalar::U32, 0).into();
        }
        let value = self
            .builder
            .pure(Opcode::ReadSpecial(register), Scalar::U32, &[]);
        self.builder.learn(value, max, 0);
        value.into()
    }

    /// An instruction of the library's.
    ///
    /// In the template, `{type}` and `{bits}` are the PTX types of the first scalar or else of
    /// the result, and `{space}` is where the first reference points. A reference is passed as its
    /// address, and a `usize` constant as an immediate.
    pub(super) fn asm(&mut self, asm: &Asm, result: &Type) -> LowerResult {
        let mut template = asm.template.clone();
        let mut space = None;
        let mut inputs = Vec::new();
        for value in self.exprs(&asm.args)? {
            if let Value::Ref(place) = &value {
                let memory = self.in_memory(place)?;
                if asm.kind == AsmKind::Atomic {
                    self.require_writable(&memory)?;
                }
                template = template.replace("{space}", memory.space.name());
                space.get_or_insert(memory.space);
                inputs.push(memory.address);
                continue;
            }
            for operand in value.operands() {
                template = template.replace("{type}", ir::register_type(operand.ty()).name());
                template = template.replace("{bits}", ir::bits_type(operand.ty()).name());
                let is_immediate = operand.ty() == Scalar::Usize;
                inputs.push(if is_immediate {
                    operand
                } else {
                    self.builder.in_register(operand)
                });
            }
        }
        if let Some(ty) = result.as_scalar() {
            template = template.replace("{type}", ir::register_type(ty).name());
        }
        let opcode = Opcode::Asm {
            template,
            requires: asm.requires,
            kind: asm.kind,
            space,
        };
        Ok(match (result.as_scalar(), result.as_array()) {
            (Some(ty), _) if asm.kind == AsmKind::Pure => {
                self.builder.pure(opcode, ty, &inputs).into()
            }
            (Some(ty), _) => self.builder.emit(opcode, &[ty], &inputs)[0].into(),
            (_, array) => {
                let types =
                    array.and_then(|(element, len)| Some(vec![element.as_scalar()?; len as usize]));
                let results = self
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
}

/// Variables and constants count as a thread's local memory.
fn space_of(place: &Place) -> Space {
    match place {
        Place::Memory(memory) => memory.space,
        Place::Variable(..) | Place::Constant(..) => Space::Local,
    }
}
