//! What the library cannot write in Rust: single instructions, and the functions that it declares
//! and documents with an empty body.

use super::memory::{load_opcode, stored_as};
use super::value::{Memory, Origin, Place, Value};
use super::{Flow, Lowerer};
use crate::definition::Syntax;
use crate::hir::ExprId;
use crate::ir::{self, Effect, Operand, Space};
use crate::library::Shelf;
use crate::program::{Instance, Scope};
use crate::scalar::Arithmetic::{Add, Max, Min, Or, Shl, Shr};
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

const AXES: [&str; 3] = ["x", "y", "z"];
const MAX_GRID: [u64; 3] = [i32::MAX as u64, 65535, 65535];
const SHUFFLE_MODES: [&str; 4] = ["up", "down", "bfly", "idx"];
const MAX_VECTOR_BYTES: u64 = 16;

impl Lowerer<'_, '_> {
    /// `None` for an ordinary function.
    pub(super) fn intrinsic(
        &mut self,
        (function, generics): &Instance,
        from: Origin,
        args: &[Value],
    ) -> Flow<Option<Value>> {
        let definition = self.program.item(*function);
        let (Syntax::Function(_, body), Scope::Library(shelf)) =
            (definition.syntax, definition.scope)
        else {
            return Ok(None);
        };
        if !body.stmts.is_empty() {
            return Ok(None);
        }
        let name = definition.name.to_string();
        Ok(Some(match (name.as_str(), generics.as_slice(), args) {
            (_, [item, ..], [Value::Iterator(inner), rest @ ..]) if shelf == Shelf::Adapters => {
                if name == "cloned" {
                    self.require_plain_clone(item)?;
                }
                self.adapt(&name, (inner.clone(), item), rest.first(), from)?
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
                elements.collect::<Flow<Vec<_>>>()?.into()
            }
            ("thread_index", &[Type::Const(axis)], []) => {
                self.special("tid", axis, u64::from(self.block[axis as usize]) - 1)
            }
            ("block_index", &[Type::Const(axis)], []) => {
                self.special("ctaid", axis, MAX_GRID[axis as usize] - 1)
            }
            ("grid_size", &[Type::Const(axis)], []) => {
                self.special("nctaid", axis, MAX_GRID[axis as usize])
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
                .count("popc", value, |it| it.bits.count_ones())
                .into(),
            ("zeros_above", _, &[Value::Scalar(value)]) => {
                let fold = |it: Number| it.bits.leading_zeros() - (64 - it.ty.bits());
                self.builder.count("clz", value, fold).into()
            }
            ("read_vector", &[Type::Const(len), Type::Scalar(ty)], [Value::Ref(place)]) => {
                let memory = self.in_memory(place)?;
                self.read_vector(&memory, ty, len).into()
            }
            ("write_vector", &[_, Type::Scalar(ty)], [Value::Ref(place), values]) => {
                let memory = self.in_memory(place)?;
                self.require_writable(&memory)?;
                self.write_vector(&memory, ty, &values.operands());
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
                value.map_operands(&mut |operand| self.shuffle(mode, operand, *lane, *control))
            }
            _ => return Err(self.ill_typed()),
        }))
    }

    fn special(&mut self, register: &str, axis: u64, max: u64) -> Value {
        if max == 0 {
            return Operand::integer(Scalar::U32, 0).into();
        }
        let value = self.builder.pure(
            format!("mov.u32 $0, %{register}.{}", AXES[axis as usize]),
            Scalar::U32,
            &[],
        );
        self.builder.learn(value, max, 0);
        value.into()
    }

    /// An instruction of the library's.
    ///
    /// In the template, `{type}` and `{bits}` are the PTX types of the first scalar or else of
    /// the result, and `{space}` is where the first reference points. A reference is passed as its address, and a `usize`
    /// constant as an immediate.
    pub(super) fn ptx(
        &mut self,
        template: &str,
        effect: Effect,
        args: &[ExprId],
        result: &Type,
    ) -> Flow {
        let mut text = template.to_owned();
        let mut inputs = Vec::new();
        for value in self.exprs(args)? {
            if let Value::Ref(place) = &value {
                let memory = self.in_memory(place)?;
                if template.starts_with("atom.") || template.starts_with("st.") {
                    self.require_writable(&memory)?;
                }
                text = text.replace("{space}", memory.space.name());
                inputs.push(memory.address);
                continue;
            }
            for operand in value.operands() {
                text = text.replace("{type}", ir::register_type(operand.ty()));
                text = text.replace("{bits}", ir::bits_type(operand.ty()));
                let is_immediate = operand.ty() == Scalar::Usize;
                inputs.push(if is_immediate {
                    operand
                } else {
                    self.builder.in_register(operand)
                });
            }
        }
        if let Some(ty) = result.as_scalar() {
            text = text.replace("{type}", ir::register_type(ty));
        }
        Ok(match (result.as_scalar(), result.as_array()) {
            (Some(ty), _) if effect == Effect::Pure => self.builder.pure(text, ty, &inputs).into(),
            (Some(ty), _) => self.builder.emit(text, effect, &[ty], &inputs)[0].into(),
            (_, array) => {
                let types =
                    array.and_then(|(element, len)| Some(vec![element.as_scalar()?; len as usize]));
                let results = self
                    .builder
                    .emit(text, effect, &types.unwrap_or_default(), &inputs);
                results
                    .into_iter()
                    .map(Value::from)
                    .collect::<Vec<_>>()
                    .into()
            }
        })
    }

    fn shuffle(&mut self, mode: &str, value: Operand, lane: Operand, control: Operand) -> Operand {
        let ty = value.ty();
        let exchange = |this: &mut Self, word: Operand| {
            let inputs = [
                this.builder.in_register(word),
                lane,
                control,
                Operand::integer(Scalar::U32, -1),
            ];
            this.builder.emit(
                format!("shfl.sync.{mode}.b32"),
                Effect::Sync,
                &[Scalar::U32],
                &inputs,
            )[0]
        };
        if ty.bytes() < 8 {
            let word = self.pack(&[value]);
            let word = exchange(self, word);
            return self.unpack(word, ty, 0);
        }
        let value = self.builder.in_register(value);
        let halves = self.builder.emit(
            "mov.b64 {$0, $1}, $2".into(),
            Effect::Pure,
            &[Scalar::U32; 2],
            &[value],
        );
        let halves: Vec<_> = halves
            .into_iter()
            .map(|half| exchange(self, half))
            .collect();
        self.builder
            .pure("mov.b64 $0, {$1, $2}".into(), ty, &halves)
    }

    /// Packs up to four bytes of scalars into a `u32`, the first lowest.
    fn pack(&mut self, values: &[Operand]) -> Operand {
        if let [low, high] = *values
            && low.ty().is_half()
        {
            let halves = [
                self.builder.in_register(low),
                self.builder.in_register(high),
            ];
            return self
                .builder
                .pure("mov.b32 $0, {$1, $2}".into(), Scalar::U32, &halves);
        }
        let mut word = Operand::integer(Scalar::U32, 0);
        for (position, &value) in values.iter().enumerate() {
            let stored = self.builder.cast(value, stored_as(value.ty()));
            let bits = self.builder.bit_cast(stored, value.ty().unsigned());
            let bits = self.builder.cast(bits, Scalar::U32);
            let shifted = self
                .builder
                .with(Shl, bits, position as u32 * value.ty().bits());
            word = self.builder.arithmetic(Or, word, shifted);
        }
        word
    }

    fn unpack(&mut self, word: Operand, ty: Scalar, position: u32) -> Operand {
        if ty.is_half() {
            let text = "mov.b32 {$0, $1}, $2".into();
            return self.builder.emit(text, Effect::Pure, &[ty; 2], &[word])[position as usize];
        }
        let shifted = self.builder.with(Shr, word, position * ty.bits());
        let bits = self.builder.cast(shifted, ty.unsigned());
        let stored = self.builder.bit_cast(bits, stored_as(ty));
        self.builder.cast(stored, ty)
    }

    /// Loads `len` elements, which make 4, 8 or a multiple of 16 bytes and are aligned to match.
    fn read_vector(&mut self, memory: &Memory, ty: Scalar, len: u64) -> Vec<Value> {
        let (word, per_word, words) = vector_shape(ty, len);
        let opcode = load_opcode(memory.space);
        let text = format!(
            "{opcode}{} {}, [${words}]",
            vector_suffix(word, words),
            operand_list(0, words)
        );
        let mut elements = Vec::new();
        for chunk in 0..len / (per_word * words) {
            let address = self
                .builder
                .with(Add, memory.address, chunk * MAX_VECTOR_BYTES);
            for loaded in self.builder.emit(
                text.clone(),
                Effect::Read,
                &vec![word; words as usize],
                &[address],
            ) {
                for position in 0..per_word as u32 {
                    elements.push(
                        if word == ty {
                            loaded
                        } else {
                            self.unpack(loaded, ty, position)
                        }
                        .into(),
                    );
                }
            }
        }
        elements
    }

    fn write_vector(&mut self, memory: &Memory, ty: Scalar, values: &[Operand]) {
        let (word, per_word, words) = vector_shape(ty, values.len() as u64);
        let text = format!(
            "st.{}{} [$0], {}",
            memory.space.name(),
            vector_suffix(word, words),
            operand_list(1, words)
        );
        for (chunk, values) in (0u64..).zip(values.chunks((per_word * words) as usize)) {
            let mut inputs = vec![
                self.builder
                    .with(Add, memory.address, chunk * MAX_VECTOR_BYTES),
            ];
            for values in values.chunks(per_word as usize) {
                let packed = if word == ty {
                    values[0]
                } else {
                    self.pack(values)
                };
                inputs.push(self.builder.in_register(packed));
            }
            self.builder.emit(text.clone(), Effect::Write, &[], &inputs);
        }
    }
}

/// Variables and constants count as a thread's local memory.
fn space_of(place: &Place) -> Space {
    match place {
        Place::Memory(memory) => memory.space,
        Place::Variable(..) | Place::Constant(..) => Space::Local,
    }
}

/// The type of the words that one instruction moves, the elements in each, and their number.
fn vector_shape(ty: Scalar, len: u64) -> (Scalar, u64, u64) {
    let word = if ty.bytes() < 4 { Scalar::U32 } else { ty };
    (
        word,
        word.bytes() / ty.bytes(),
        (len * ty.bytes()).min(MAX_VECTOR_BYTES) / word.bytes(),
    )
}

fn vector_suffix(word: Scalar, words: u64) -> String {
    let vector = if words > 1 {
        format!(".v{words}")
    } else {
        String::new()
    };
    format!("{vector}.{}", ir::memory_type(word))
}

fn operand_list(first: u64, count: u64) -> String {
    let operands: Vec<_> = (first..first + count)
        .map(|position| format!("${position}"))
        .collect();
    if count > 1 {
        format!("{{{}}}", operands.join(", "))
    } else {
        operands.concat()
    }
}
