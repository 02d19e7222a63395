//! Shuffles, vector accesses and reinterpretation, which all move whole words.

use super::value::{Memory, Value};
use crate::ir::{self, Builder, Opcode, Operand, ShuffleMode};
use crate::scalar::Arithmetic::Add;
use crate::scalar::Scalar;
use crate::ty::Type;

const MAX_VECTOR_BYTES: u64 = 16;

pub(super) fn shuffle(
    builder: &mut Builder,
    mode: ShuffleMode,
    value: Operand,
    lane: Operand,
    control: Operand,
) -> Operand {
    let mut words = to_words(builder, &[value]);
    for word in &mut words {
        let inputs = [
            builder.in_register(*word),
            lane,
            control,
            Operand::integer(Scalar::U32, -1),
        ];
        *word = builder.emit(Opcode::Shuffle(mode), &[Scalar::U32], &inputs)[0];
    }
    from_words(builder, &words, value.ty(), 1)[0]
}

/// The bytes of a scalar or an array of them, as another such type of the same size.
pub(super) fn reinterpret(builder: &mut Builder, value: &Value, ty: &Type) -> Option<Value> {
    let (element, count) = flattened(ty)?;
    let scalars = value.operands();
    let converted = match scalars.first() {
        Some(first) if first.ty().bytes() != element.bytes() => {
            let words = to_words(builder, &scalars);
            from_words(builder, &words, element, count)
        }
        _ => Vec::from_iter(scalars.iter().map(|&it| builder.bit_cast(it, element))),
    };
    assemble(ty, &mut converted.into_iter())
}

/// The type of a scalar or of the scalars in nested arrays, and their number.
pub(super) fn flattened(ty: &Type) -> Option<(Scalar, usize)> {
    let Some((element, len)) = ty.as_array() else {
        return Some((ty.as_scalar()?, 1));
    };
    let (scalar, count) = flattened(element)?;
    Some((scalar, count.checked_mul(len as usize)?))
}

/// Arranges the next scalars as a value of a type that [`flattened`] accepts.
pub(super) fn assemble(ty: &Type, scalars: &mut impl Iterator<Item = Operand>) -> Option<Value> {
    let Some((element, len)) = ty.as_array() else {
        return scalars.next().map(Value::from);
    };
    let elements = (0..len).map(|_| assemble(element, scalars));
    Some(elements.collect::<Option<Vec<_>>>()?.into())
}

/// The bytes of one or more scalars of one type, in `u32`s.
fn to_words(builder: &mut Builder, scalars: &[Operand]) -> Vec<Operand> {
    match scalars[0].ty().bytes() as usize {
        8 => Vec::from_iter(scalars.iter().flat_map(|&it| builder.split_words(it))),
        bytes => Vec::from_iter(scalars.chunks(4 / bytes).map(|it| builder.pack(it))),
    }
}

fn from_words(builder: &mut Builder, words: &[Operand], ty: Scalar, count: usize) -> Vec<Operand> {
    let scalar = |index: usize| match ty.bytes() as usize {
        8 => builder.join_words(words[2 * index], words[2 * index + 1], ty),
        bytes => builder.unpack(words[index * bytes / 4], ty, (index % (4 / bytes)) as u32),
    };
    (0..count).map(scalar).collect()
}

/// Loads `len` elements, which make 4, 8 or a multiple of 16 bytes and are aligned to match.
pub(super) fn read_vector(
    builder: &mut Builder,
    memory: &Memory,
    ty: Scalar,
    len: u64,
) -> Vec<Value> {
    let VectorShape {
        word,
        per_word,
        words,
    } = VectorShape::of(ty, len);
    let opcode = Opcode::Load {
        space: memory.space,
        ty: ir::memory_type(word),
        count: words as usize,
    };
    let mut elements = Vec::new();
    for chunk in 0..len / (per_word * words) {
        let address = builder.with_constant(Add, memory.address, chunk * MAX_VECTOR_BYTES);
        for loaded in builder.emit(opcode.clone(), &vec![word; words as usize], &[address]) {
            for position in 0..per_word as u32 {
                elements.push(
                    if word == ty {
                        loaded
                    } else {
                        builder.unpack(loaded, ty, position)
                    }
                    .into(),
                );
            }
        }
    }
    elements
}

pub(super) fn write_vector(builder: &mut Builder, memory: &Memory, ty: Scalar, values: &[Operand]) {
    let VectorShape {
        word,
        per_word,
        words,
    } = VectorShape::of(ty, values.len() as u64);
    let opcode = Opcode::Store {
        space: memory.space,
        ty: ir::memory_type(word),
        count: words as usize,
    };
    for (chunk, values) in (0u64..).zip(values.chunks((per_word * words) as usize)) {
        let mut inputs = vec![builder.with_constant(Add, memory.address, chunk * MAX_VECTOR_BYTES)];
        for values in values.chunks(per_word as usize) {
            let packed = if word == ty {
                values[0]
            } else {
                builder.pack(values)
            };
            inputs.push(builder.in_register(packed));
        }
        builder.emit(opcode.clone(), &[], &inputs);
    }
}

/// How one instruction moves part of a vector.
struct VectorShape {
    /// The type of each register. Elements under four bytes are packed into a `u32`.
    word: Scalar,
    per_word: u64,
    words: u64,
}

impl VectorShape {
    fn of(element: Scalar, len: u64) -> Self {
        let word = if element.bytes() < 4 {
            Scalar::U32
        } else {
            element
        };
        Self {
            word,
            per_word: word.bytes() / element.bytes(),
            words: (len * element.bytes()).min(MAX_VECTOR_BYTES) / word.bytes(),
        }
    }
}
