//! Loads and stores of a whole struct in global memory, by accesses as wide as its alignment allows.

use super::value::{Memory, Value};
use crate::ir::{self, Builder, Opcode, Operand, Space};
use crate::scalar::Arithmetic::{Add, Or, Shl};
use crate::scalar::Scalar;
use crate::ty::{Layout, Type};

const WIDEST_ACCESS: u64 = 16;
/// A larger struct does not stay in registers anyway.
const MAX_BYTES: u64 = 512;

/// A struct with no padding, as a run of words of two or four bytes.
pub(super) struct WideStruct<'m> {
    memory: &'m Memory,
    /// Its scalars, in order, each with its offset.
    scalars: Vec<(u64, Scalar)>,
    size: u64,
    word: Scalar,
    words_per_access: usize,
}

impl<'m> WideStruct<'m> {
    /// `None` unless the memory is such a struct, and has a field narrower than its alignment.
    pub(super) fn at(memory: &'m Memory) -> Option<Self> {
        let (Type::Data(_), None, Space::Global | Space::ReadOnly) =
            (&memory.ty, memory.len, memory.space)
        else {
            return None;
        };
        let Layout { size, align } = memory.ty.layout().filter(|it| it.size <= MAX_BYTES)?;
        let mut scalars = Vec::new();
        let end = list_scalars(&memory.ty, 0, &mut scalars)?;
        let width = align.min(WIDEST_ACCESS);
        let is_gain = scalars.iter().any(|(_, scalar)| scalar.bytes() < width);
        let word = if width == 2 { Scalar::U16 } else { Scalar::U32 };
        (end == size && is_gain).then(|| Self {
            memory,
            scalars,
            size,
            word,
            words_per_access: (width / word.bytes()) as usize,
        })
    }

    pub(super) fn load(&self, builder: &mut Builder) -> Option<Value> {
        let opcode = Opcode::Load {
            space: self.memory.space,
            ty: ir::memory_type(self.word),
            count: self.words_per_access,
        };
        let mut words = Vec::new();
        for address in self.addresses(builder) {
            let types = vec![self.word; self.words_per_access];
            words.extend(builder.emit(opcode.clone(), &types, &[address]));
        }
        let mut scalars = self.scalars.iter().map(|&(offset, ty)| {
            let (index, within) = self.place_of(offset);
            match ty.bytes() {
                8 => builder.join_words(words[index], words[index + 1], ty),
                bytes if bytes == self.word.bytes() => builder.bit_cast(words[index], ty),
                bytes => {
                    let word = builder.cast(words[index], Scalar::U32);
                    builder.unpack(word, ty, (within / bytes) as u32)
                }
            }
        });
        assemble(&self.memory.ty, &mut scalars)
    }

    /// Does nothing and gives `false` if some of the value is not yet assigned.
    pub(super) fn store(&self, builder: &mut Builder, value: &Value) -> bool {
        let operands = value.operands();
        if operands.len() != self.scalars.len() {
            return false;
        }
        let mut words =
            vec![Operand::integer(Scalar::U32, 0); (self.size / self.word.bytes()) as usize];
        for (&(offset, ty), operand) in self.scalars.iter().zip(operands) {
            let (index, within) = self.place_of(offset);
            if ty.bytes() == 8 {
                words[index..index + 2].copy_from_slice(&builder.split_words(operand));
                continue;
            }
            let bits = builder.pack(&[operand]);
            let shifted = builder.with_constant(Shl, bits, 8 * within as u32);
            words[index] = builder.arithmetic(Or, words[index], shifted);
        }
        let opcode = Opcode::Store {
            space: self.memory.space,
            ty: ir::memory_type(self.word),
            count: self.words_per_access,
        };
        let addresses = self.addresses(builder);
        for (address, words) in addresses
            .into_iter()
            .zip(words.chunks(self.words_per_access))
        {
            let mut inputs = vec![address];
            for &word in words {
                let word = builder.cast(word, self.word);
                inputs.push(builder.in_register(word));
            }
            builder.emit(opcode.clone(), &[], &inputs);
        }
        true
    }

    fn addresses(&self, builder: &mut Builder) -> Vec<Operand> {
        let offsets = (0..self.size).step_by(self.words_per_access * self.word.bytes() as usize);
        let address = |offset| builder.with_constant(Add, self.memory.address, offset);
        offsets.map(address).collect()
    }

    /// The word that has this byte, and the byte's place in it.
    fn place_of(&self, offset: u64) -> (usize, u64) {
        (
            (offset / self.word.bytes()) as usize,
            offset % self.word.bytes(),
        )
    }
}

/// Lists the scalars as if there were no padding, and gives where they end. An enum has no such list.
fn list_scalars(ty: &Type, start: u64, scalars: &mut Vec<(u64, Scalar)>) -> Option<u64> {
    match ty {
        Type::Scalar(scalar) => {
            scalars.push((start, *scalar));
            Some(start + scalar.bytes())
        }
        Type::Data(data) if data.is_enum => None,
        _ => parts_of(ty)?.try_fold(start, |start, part| list_scalars(part, start, scalars)),
    }
}

fn assemble(ty: &Type, scalars: &mut impl Iterator<Item = Operand>) -> Option<Value> {
    if let Type::Scalar(_) = ty {
        return scalars.next().map(Value::from);
    }
    let parts = parts_of(ty)?.map(|part| assemble(part, scalars));
    parts.collect::<Option<Vec<_>>>().map(Value::from)
}

fn parts_of(ty: &Type) -> Option<impl Iterator<Item = &Type>> {
    let count = match ty.as_array() {
        Some((_, len)) if len <= MAX_BYTES => len as usize,
        _ => ty.fields()?.len(),
    };
    Some((0..count).filter_map(|position| ty.part(position)))
}
