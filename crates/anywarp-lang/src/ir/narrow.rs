//! Conversions of the floats of 16 and 8 bits, with the host's results apart from a NaN's bits.
//!
//! Where the target has no instruction for one, it is done with integer arithmetic. Constants take
//! that way too, since it folds.

use anywarp_ptx_syntax::{PtxVersion, Target};

use super::packing::Derivation;
use super::{AsmKind, Builder, Opcode, Operand, PtxType, Rounding, type_suffix};
use crate::scalar::Arithmetic::*;
use crate::scalar::Scalar::{self, *};
use crate::scalar::{Comparison, Number};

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

/// sm_90 had the conversions of fp8 in PTX 7.8, and sm_89 got them later.
const FP8_ON_SM_89: PtxVersion = PtxVersion::new(8, 1);

impl Builder {
    /// The value as an `f16` or an `f32`, which holds it exactly.
    pub(super) fn widen(&mut self, value: Operand) -> Operand {
        match value.ty() {
            F16 => self.pure(WIDEN_F16, F32, &[value]),
            Bf16 => {
                let bits = match self.derivation(value) {
                    Some(Derivation::Element { word, position: 1 }) => {
                        self.with_constant(And, word, 0xffff_0000u32)
                    }
                    Some(Derivation::Element { word, .. }) => self.with_constant(Shl, word, 16),
                    _ => {
                        let bits = self.bit_cast(value, U16).retyped(U32);
                        self.with_constant(Shl, bits, 16)
                    }
                };
                self.bit_cast(bits, F32)
            }
            ty if self.converts(value, ty) => self.widen_fp8(value),
            _ => self.widen_fp8_by_hand(value),
        }
    }

    /// Rounds an `f32` to the nearest value of `to`. The fp8 types saturate.
    pub(super) fn round(&mut self, single: Operand, to: Scalar) -> Operand {
        let rounded = match to {
            F16 => return self.pure(ROUND_TO_F16, F16, &[single]),
            Bf16 if self.converts(single, to) => {
                self.conversion("cvt.rn.bf16.f32".into(), to, Bf16, &[single])
            }
            Bf16 => return self.round_to_bf16_by_hand(single),
            _ if self.converts(single, to) => {
                let pair = self.round_pair(single, Operand::integer(F32, 0), to);
                let bits = self.bit_cast(pair, U16);
                self.learn(bits, U8.max(), 0);
                bits.retyped(to)
            }
            _ => return self.round_to_fp8_by_hand(single, to),
        };
        self.derive(rounded, Derivation::Rounded { single, to });
        rounded
    }

    /// Both values in one register from one instruction, if the hardware has just rounded each.
    pub(super) fn round_together(&mut self, low: Operand, high: Operand) -> Option<Operand> {
        match (self.derivation(low)?, self.derivation(high)?) {
            (
                Derivation::Rounded { single: low, to },
                Derivation::Rounded { single, to: other },
            ) if to == other => Some(self.round_pair(low, single, to)),
            _ => None,
        }
    }

    fn round_pair(&mut self, low: Operand, high: Operand, to: Scalar) -> Operand {
        let (mnemonic, register) = match to {
            Bf16 => ("cvt.rn.bf16x2.f32".into(), U32),
            _ => (format!("cvt.rn.satfinite.{}x2.f32", type_suffix(to)), F16),
        };
        self.conversion(mnemonic, to, register, &[high, low])
    }

    /// Whether an instruction should convert this value to or from `ty`.
    fn converts(&mut self, value: Operand, ty: Scalar) -> bool {
        value.constant().is_none() && self.target_has(first_target_with(ty))
    }

    fn conversion(
        &mut self,
        template: String,
        of: Scalar,
        result: Scalar,
        inputs: &[Operand],
    ) -> Operand {
        let opcode = Opcode::Asm {
            template,
            requires: first_target_with(of),
            version: of.is_fp8().then_some(FP8_ON_SM_89),
            kind: AsmKind::Pure,
            space: None,
            tied: 0,
        };
        self.pure(opcode, result, inputs)
    }

    /// The instruction converts two values, so neighbours in a word share one.
    fn widen_fp8(&mut self, value: Operand) -> Operand {
        let ty = value.ty();
        let (word, position) = match self.derivation(value) {
            Some(Derivation::Element { word, position }) => (word, position),
            _ => (value.retyped(U32), 0),
        };
        let shifted = self.with_constant(Shr, word, position / 2 * 16);
        let pair = self.bit_cast(shifted.retyped(U16), F16);
        let pair = self.in_register(pair);
        let mnemonic = format!("cvt.rn.f16x2.{}x2", type_suffix(ty));
        let halves = self.conversion(mnemonic, ty, U32, &[pair]);
        self.unpack(halves, F16, position % 2)
    }

    fn widen_fp8_by_hand(&mut self, value: Operand) -> Operand {
        let bits = self.bit_cast(value, U8);
        let bits = self.cast(bits, U16);
        if value.ty() == E5m2 {
            let bits = self.with_constant(Shl, bits, 8);
            return self.bit_cast(bits, F16);
        }
        let magnitude = self.with_constant(And, bits, 0x7f);
        let is_nan = self.compare(Comparison::Eq, magnitude, Operand::integer(U16, 0x7f));
        let sign = self.arithmetic(Xor, bits, magnitude);
        let sign = self.with_constant(Shl, sign, 8);
        let magnitude = self.with_constant(Shl, magnitude, 7);
        let bits = self.arithmetic(Or, sign, magnitude);
        let bits = self.select(is_nan, Operand::integer(U16, 0x7fff), bits);
        // With its fields moved into an f16's, the value is short by the difference of the biases.
        let half = self.bit_cast(bits, F16);
        let single = self.cast(half, F32);
        self.arithmetic(Mul, single, Operand::Constant(Number::float(F32, 256.0)))
    }

    fn round_to_bf16_by_hand(&mut self, single: Operand) -> Operand {
        let bits = self.bit_cast(single, U32);
        let high = self.with_constant(Shr, bits, 16);
        let odd = self.with_constant(And, high, 1);
        let bias = self.with_constant(Add, odd, 0x7fff);
        let rounded = self.arithmetic(Add, bits, bias);
        let rounded = self.with_constant(Shr, rounded, 16);
        let quiet_nan = self.with_constant(Or, high, 0x40);
        let is_number = self.compare(Comparison::Eq, single, single);
        let bits = self.select(is_number, rounded, quiet_nan);
        self.bit_cast(bits.retyped(U16), Bf16)
    }

    /// Adding a power of two whose last bit is worth one step of `to` rounds to whole steps.
    fn round_to_fp8_by_hand(&mut self, single: Operand, to: Scalar) -> Operand {
        // `least` is the f32 exponent of the least normal value, whose steps the subnormal ones share.
        let (mantissa_bits, least, largest) = match to {
            E5m2 => (2, 113, 57344f32),
            _ => (3, 121, 448.0),
        };
        let bits = self.bit_cast(single, U32);
        let size = self.with_constant(And, bits, I32.max());
        let size = self.with_constant(Min, size, largest.to_bits());
        let exponent = self.with_constant(Shr, size, 23);
        let exponent = self.with_constant(Max, exponent, least);
        let anchor = self.with_constant(Add, exponent, 23 - mantissa_bits);
        let anchor = self.with_constant(Shl, anchor, 23);

        let [a, b] = [size, anchor].map(|bits| self.bit_cast(bits, F32));
        let sum = self.arithmetic(Add, a, b);
        let sum = self.bit_cast(sum, U32);
        let steps = self.arithmetic(Sub, sum, anchor);
        let binades = self.with_constant(Sub, exponent, least);
        let binades = self.with_constant(Shl, binades, mantissa_bits);
        let magnitude = self.arithmetic(Add, binades, steps);

        let sign = self.with_constant(Shr, bits, 24);
        let sign = self.with_constant(And, sign, 0x80);
        let code = self.arithmetic(Or, sign, magnitude);
        let is_number = self.compare(Comparison::Eq, single, single);
        let code = self.select(is_number, code, Operand::integer(U32, 0x7f));
        let code = self.cast(code, U8);
        self.bit_cast(code, to)
    }
}

fn first_target_with(ty: Scalar) -> Target {
    Target::baseline(if ty.is_fp8() { 89 } else { 80 })
}
