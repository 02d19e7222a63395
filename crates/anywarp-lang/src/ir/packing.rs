//! Packs small scalars into 32-bit words, and takes them out again.
//!
//! The builder remembers how each small value was made, so that words which are taken apart and put
//! together cost nothing, and so that one instruction can convert two values.

use super::{Builder, Opcode, Operand, PtxType};
use crate::scalar::Arithmetic::{Or, Shl, Shr};
use crate::scalar::Scalar::{self, Bool, U8, U32, U64};

/// How the value of a register of under four bytes was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Derivation {
    /// It is this element of a word.
    Element { word: Operand, position: u32 },
    /// The hardware rounded this `f32` to this type.
    Rounded { single: Operand, to: Scalar },
}

impl Builder {
    /// Packs up to four bytes of scalars of one type into a `u32`, the first lowest.
    pub(crate) fn pack(&mut self, values: &[Operand]) -> Operand {
        if let Some(word) = self.whole_word(values) {
            return word;
        }
        match *values {
            [a, b, c, d]
                if let Some(low) = self.round_together(a, b)
                    && let Some(high) = self.round_together(c, d) =>
            {
                return self.pack(&[low, high]);
            }
            [low, high] if let Some(pair) = self.round_together(low, high) => {
                return self.pack(&[pair]);
            }
            [low, high] if low.ty().is_half() && low.constant().and(high.constant()).is_none() => {
                let halves = [self.in_register(low), self.in_register(high)];
                return self.pure(Opcode::JoinHalves(PtxType::B32), U32, &halves);
            }
            _ => {}
        }
        let mut word = Operand::integer(U32, 0);
        for (position, &value) in values.iter().enumerate() {
            let bits = match value.ty() {
                Bool => self.cast(value, U8),
                ty => self.bit_cast(value, ty.unsigned()),
            };
            let bits = self.cast(bits, U32);
            let shifted = self.with_constant(Shl, bits, position as u32 * value.ty().bits());
            word = self.arithmetic(Or, word, shifted);
        }
        word
    }

    /// The word whose elements these are, if they are all of them and in order.
    fn whole_word(&self, values: &[Operand]) -> Option<Operand> {
        let Derivation::Element { word, .. } = self.derivation(values[0])? else {
            return None;
        };
        let is_in_place = |(position, &value)| {
            self.derivation(value) == Some(Derivation::Element { word, position })
        };
        let is_full = values.len() as u64 * values[0].ty().bytes() == 4;
        (is_full && (0..).zip(values).all(is_in_place)).then_some(word)
    }

    /// The element of a `u32` at this position, counting from its low end.
    pub(crate) fn unpack(&mut self, word: Operand, ty: Scalar, position: u32) -> Operand {
        let element = if ty.is_half() && word.constant().is_none() {
            self.emit(Opcode::SplitHalves(PtxType::B32), &[ty; 2], &[word])[position as usize]
        } else {
            let shifted = self.with_constant(Shr, word, position * ty.bits());
            let bits = self.cast(shifted, ty.unsigned());
            match ty {
                Bool => return self.cast(bits, Bool),
                _ => self.bit_cast(bits, ty),
            }
        };
        if element.register() != word.register() {
            self.derive(element, Derivation::Element { word, position });
        }
        element
    }

    /// The low and the high word of a scalar of eight bytes.
    pub(crate) fn split_words(&mut self, value: Operand) -> Vec<Operand> {
        match value.constant() {
            Some(bits) => vec![
                Operand::integer(U32, bits),
                Operand::integer(U32, bits >> 32),
            ],
            None => self.emit(Opcode::SplitHalves(PtxType::B64), &[U32; 2], &[value]),
        }
    }

    /// The inverse of [`Self::split_words`].
    pub(crate) fn join_words(&mut self, low: Operand, high: Operand, ty: Scalar) -> Operand {
        if let (Some(low), Some(high)) = (low.constant(), high.constant()) {
            return self.bit_cast(Operand::integer(U64, high << 32 | low), ty);
        }
        let words = [self.in_register(low), self.in_register(high)];
        self.pure(Opcode::JoinHalves(PtxType::B64), ty, &words)
    }
}
