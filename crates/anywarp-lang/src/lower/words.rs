//! Shuffles and vector accesses, which move whole words, and the packing of scalars into words.

use super::memory::stored_as;
use super::value::{Memory, Value};
use crate::ir::{self, Builder, Opcode, Operand, PtxType, ShuffleMode};
use crate::scalar::Arithmetic::{Add, Or, Shl, Shr};
use crate::scalar::Scalar;

const MAX_VECTOR_BYTES: u64 = 16;

pub(super) fn shuffle(
    builder: &mut Builder,
    mode: ShuffleMode,
    value: Operand,
    lane: Operand,
    control: Operand,
) -> Operand {
    let ty = value.ty();
    let exchange = |builder: &mut Builder, word: Operand| {
        let inputs = [
            builder.in_register(word),
            lane,
            control,
            Operand::integer(Scalar::U32, -1),
        ];
        builder.emit(Opcode::Shuffle(mode), &[Scalar::U32], &inputs)[0]
    };
    if ty.bytes() < 8 {
        let word = pack(builder, &[value]);
        let word = exchange(builder, word);
        return unpack(builder, word, ty, 0);
    }
    let value = builder.in_register(value);
    let halves = builder.emit(
        Opcode::SplitHalves(PtxType::B64),
        &[Scalar::U32; 2],
        &[value],
    );
    let halves: Vec<_> = halves
        .into_iter()
        .map(|half| exchange(builder, half))
        .collect();
    builder.pure(Opcode::JoinHalves(PtxType::B64), ty, &halves)
}

/// Packs up to four bytes of scalars into a `u32`, the first lowest.
fn pack(builder: &mut Builder, values: &[Operand]) -> Operand {
    if let [low, high] = *values
        && low.ty().is_half()
    {
        let halves = [builder.in_register(low), builder.in_register(high)];
        return builder.pure(Opcode::JoinHalves(PtxType::B32), Scalar::U32, &halves);
    }
    let mut word = Operand::integer(Scalar::U32, 0);
    for (position, &value) in values.iter().enumerate() {
        let stored = builder.cast(value, stored_as(value.ty()));
        let bits = builder.bit_cast(stored, value.ty().unsigned());
        let bits = builder.cast(bits, Scalar::U32);
        let shifted = builder.with_constant(Shl, bits, position as u32 * value.ty().bits());
        word = builder.arithmetic(Or, word, shifted);
    }
    word
}

fn unpack(builder: &mut Builder, word: Operand, ty: Scalar, position: u32) -> Operand {
    if ty.is_half() {
        let opcode = Opcode::SplitHalves(PtxType::B32);
        return builder.emit(opcode, &[ty; 2], &[word])[position as usize];
    }
    let shifted = builder.with_constant(Shr, word, position * ty.bits());
    let bits = builder.cast(shifted, ty.unsigned());
    let stored = builder.bit_cast(bits, stored_as(ty));
    builder.cast(stored, ty)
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
                        unpack(builder, loaded, ty, position)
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
                pack(builder, values)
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
