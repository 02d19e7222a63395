//! Conversions: `as`, with Rust's saturation and rounding, and reinterpretation of bits.

use super::{Builder, Opcode, Operand, PtxType, Rounding, register_type};
use crate::scalar::Arithmetic::*;
use crate::scalar::Scalar::{self, *};
use crate::scalar::{Comparison, Number};

// Halves live in 16-bit registers, and their bits as integers in 32-bit ones.
const WIDEN_BITS: Opcode = Opcode::Convert {
    rounding: Rounding::None,
    to: PtxType::U32,
    from: PtxType::U16,
};
const NARROW_BITS: Opcode = Opcode::Convert {
    rounding: Rounding::None,
    to: PtxType::U16,
    from: PtxType::U32,
};

impl Builder {
    /// `value as to`. The narrow floats convert through `f32`, as the `half` crate does.
    pub(crate) fn cast(&mut self, value: Operand, to: Scalar) -> Operand {
        let from = value.ty();
        match value {
            _ if from == to => value,
            _ if to == Bool => self.compare(Comparison::Ne, value, Operand::integer(from, 0)),
            Operand::Constant(number) if !from.is_fp8() && !to.is_fp8() => {
                Operand::Constant(number.cast(to))
            }
            _ if from == Bool => {
                let one = self.cast(Operand::integer(U8, 1), to);
                self.select(value, one, Operand::integer(to, 0))
            }
            _ if from.is_narrow() => {
                let wider = self.widen(value);
                self.cast(wider, to)
            }
            _ if to.is_narrow() => {
                let single = self.cast(value, F32);
                self.round(single, to)
            }
            _ if from == F32 && to == F64 => self.convert(Rounding::None, value, to),
            _ if to.is_float() => self.convert(Rounding::Nearest, value, to),
            _ if from.is_float() => self.float_to_integer(value, to),
            _ => self.resize(value, to),
        }
    }

    fn convert(&mut self, rounding: Rounding, value: Operand, to: Scalar) -> Operand {
        let opcode = Opcode::Convert {
            rounding,
            to: register_type(to),
            from: register_type(value.ty()),
        };
        self.pure(opcode, to, &[value])
    }

    fn resize(&mut self, value: Operand, to: Scalar) -> Operand {
        let facts = self.facts(value);
        let non_negative = self.is_non_negative(value);
        let word = match (value.ty().bytes(), to.bytes()) {
            (8, 8) => return value.retyped(to),
            (_, 8) if !non_negative => return self.convert(Rounding::None, value, I64).retyped(to),
            (_, 8) => {
                let wide = self.convert(Rounding::None, value.retyped(U32), U64);
                self.learn(wide, facts.max, facts.trailing_zeros);
                self.set_source(wide, value);
                return wide.retyped(to);
            }
            (8, _) => self.narrowed(value).unwrap_or_else(|| {
                let low = self.convert(Rounding::None, value.retyped(U64), U32);
                self.learn(low, facts.max, facts.trailing_zeros);
                low
            }),
            _ => value.retyped(U32),
        };
        if to.bytes() == 4 || facts.max <= to.max() {
            word.retyped(to)
        } else if to.is_signed() {
            let start = Operand::integer(U32, 0);
            let width = Operand::integer(U32, to.bits());
            self.pure(Opcode::ExtractSigned, to, &[word, start, width])
        } else {
            self.with_constant(And, word, to.max()).retyped(to)
        }
    }

    fn float_to_integer(&mut self, value: Operand, to: Scalar) -> Operand {
        if to.bytes() < 4 {
            let word = self.float_to_integer(value, I32);
            let word = self.with_constant(Max, word, to.min());
            let word = self.with_constant(Min, word, to.max());
            return self.resize(word, to);
        }
        // `cvt` saturates, but gives 0 for NaN only from 32 bits to 32 bits.
        let converted = self.convert(Rounding::Truncate, value, to);
        if value.ty() == F32 && to.bytes() == 4 {
            return converted;
        }
        let is_number = self.compare(Comparison::Eq, value, value);
        self.select(is_number, converted, Operand::integer(to, 0))
    }

    /// The bits of `value` as another type of the same size.
    pub(crate) fn bit_cast(&mut self, value: Operand, to: Scalar) -> Operand {
        let from = value.ty();
        match value {
            _ if from == to => value,
            Operand::Constant(number) => Operand::Constant(Number::from_bits(to, number.bits)),
            _ if from.is_half() => {
                let bits = self.pure(WIDEN_BITS, U16, &[value]);
                self.bit_cast(bits, to)
            }
            _ if to.is_half() => self.pure(NARROW_BITS, to, &[value]),
            _ if from.is_fp8() => self.bit_cast(value.retyped(U8), to),
            _ if to.is_fp8() => self.cast(value, U8).retyped(to),
            _ if to.bytes() < 4 => self.cast(value, to),
            _ => value.retyped(to),
        }
    }
}
