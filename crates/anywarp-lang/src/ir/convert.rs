//! Conversions: `as`, with Rust's saturation and rounding, and reinterpretation of bits.

use super::{Builder, Opcode, Operand, PtxType, Rounding, register_type};
use crate::scalar::Arithmetic::*;
use crate::scalar::Scalar::{self, *};
use crate::scalar::{Comparison, Number};

// Halves live in 16-bit registers, and their bits as integers in 32-bit ones.
const WIDEN_F16: Opcode = Opcode::Convert {
    rounding: Rounding::None,
    to: PtxType::F32,
    from: PtxType::F16,
};
const ROUND_TO_F16: Opcode = Opcode::Convert {
    rounding: Rounding::Nearest,
    to: PtxType::F16,
    from: PtxType::F32,
};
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
    /// `value as to`. The half-precision types convert through `f32`, as the `half` crate does.
    pub(crate) fn cast(&mut self, value: Operand, to: Scalar) -> Operand {
        let from = value.ty();
        match value {
            _ if from == to => value,
            _ if to == Bool => self.compare(Comparison::Ne, value, Operand::integer(from, 0)),
            Operand::Constant(number) => Operand::Constant(number.cast(to)),
            _ if from == Bool => {
                let one = Operand::Constant(Number::integer(U8, 1).cast(to));
                self.select(value, one, Operand::integer(to, 0))
            }
            _ if from.is_half() => {
                let single = self.half_to_single(value);
                self.cast(single, to)
            }
            _ if to.is_half() => {
                let single = self.cast(value, F32);
                self.single_to_half(single, to)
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

    fn half_to_single(&mut self, value: Operand) -> Operand {
        if value.ty() == F16 {
            return self.pure(WIDEN_F16, F32, &[value]);
        }
        let bits = self.bit_cast(value, U16).retyped(U32);
        let bits = self.with_constant(Shl, bits, 16);
        self.bit_cast(bits, F32)
    }

    fn single_to_half(&mut self, value: Operand, to: Scalar) -> Operand {
        if to == F16 {
            return self.pure(ROUND_TO_F16, F16, &[value]);
        }
        // Rounds to even by hand: the instruction for it would need sm_80.
        let bits = self.bit_cast(value, U32);
        let high = self.with_constant(Shr, bits, 16);
        let odd = self.with_constant(And, high, 1);
        let bias = self.with_constant(Add, odd, 0x7fff);
        let rounded = self.arithmetic(Add, bits, bias);
        let rounded = self.with_constant(Shr, rounded, 16);
        let quiet_nan = self.with_constant(Or, high, 0x40);
        let is_number = self.compare(Comparison::Eq, value, value);
        let bits = self.select(is_number, rounded, quiet_nan);
        self.bit_cast(bits.retyped(U16), Bf16)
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
            _ if to.bytes() < 4 => self.cast(value, to),
            _ => value.retyped(to),
        }
    }
}
