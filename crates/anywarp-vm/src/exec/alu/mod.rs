//! What each [`Alu`] operation computes.
//!
//! The operations that kernels spend their time on are built with `unary`, `binary` or `ternary`,
//! which compile a vector loop. The rest use `per_lane`, which adds little to the build.

mod bits;
mod convert;
mod float;
mod halves;
mod host;
mod integer;
pub(super) mod mbarrier;
mod video;

use super::compute::{Compute, Routine, binary, per_lane, ternary, unary};
use crate::ir::Alu;
use crate::num::{Float, directed, fast};
use crate::types::Type;

/// Evaluates `$body` with `$T` as the Rust type of the lanes that hold an integer type.
macro_rules! with_lane_type {
    ($ty:expr, |$T:ident| $body:expr) => {
        match ($ty.is_wide(), $ty.is_signed()) {
            (false, false) => {
                type $T = u32;
                $body
            }
            (false, true) => {
                type $T = i32;
                $body
            }
            (true, false) => {
                type $T = u64;
                $body
            }
            (true, true) => {
                type $T = i64;
                $body
            }
        }
    };
}

/// The same, for operations that ignore the sign.
macro_rules! with_unsigned_type {
    ($ty:expr, |$T:ident| $body:expr) => {
        if $ty.is_wide() {
            type $T = u64;
            $body
        } else {
            type $T = u32;
            $body
        }
    };
}

use {with_lane_type, with_unsigned_type};

/// Builds the code of an operation.
pub(crate) fn link_alu(alu: &Alu) -> Compute {
    Compute::new(alu.affine_rule(), routine(alu))
}

fn routine(alu: &Alu) -> Routine {
    match *alu {
        Alu::Add(ty) => with_unsigned_type!(ty, |T| binary(T::wrapping_add)),
        Alu::Subtract(ty) => with_unsigned_type!(ty, |T| binary(T::wrapping_sub)),
        Alu::Negate(ty) => with_unsigned_type!(ty, |T| unary(T::wrapping_neg)),
        Alu::Absolute(ty) if ty.is_wide() => unary(i64::wrapping_abs),
        Alu::Absolute(_) => unary(i32::wrapping_abs),
        Alu::AddSaturating => binary(i32::saturating_add),
        Alu::SubtractSaturating => {
            per_lane(|[a, b, ..]| (a as i32).saturating_sub(b as i32) as u64)
        }
        Alu::AddHalves(ty, subtracts) => integer::add_halves(ty, subtracts),
        Alu::AddWithCarry(ty, subtracts) => integer::add_with_carry(ty, subtracts),
        Alu::CarryOut(ty, subtracts) => integer::carry_out(ty, subtracts),
        Alu::Multiply(ty) => with_unsigned_type!(ty, |T| binary(T::wrapping_mul)),
        Alu::MultiplyHigh(ty) => integer::multiply_high(ty),
        Alu::MultiplyWide(ty) => integer::multiply_wide(ty),
        Alu::MultiplyAdd(ty) => integer::multiply_add(ty),
        Alu::MultiplyWideAdd(ty) => integer::multiply_wide_add(ty),
        Alu::Multiply24(ty, high, saturate) => integer::multiply_24(ty, high, saturate),
        Alu::Divide(ty) => integer::divide(ty, false),
        Alu::Remainder(ty) => integer::divide(ty, true),
        Alu::Min(ty) => with_lane_type!(ty, |T| binary(T::min)),
        Alu::Max(ty) => with_lane_type!(ty, |T| binary(T::max)),
        Alu::GeneralMinMax(ty, is_max, relu) => integer::min_max(ty, is_max, relu),
        Alu::AddAbsoluteDifference(ty) => integer::add_absolute_difference(ty),
        Alu::DotProduct4(a, b) => integer::dot_product_4(a, b),
        Alu::DotProduct2(a, b, high) => integer::dot_product_2(a, b, high),

        Alu::Truncate => unary(|value: u64| value as u32),
        Alu::ShiftAndTruncate(shift) => unary(move |value: u64| (value >> shift) as u32),
        Alu::Extend(from) if from.is_signed() => unary(|value: i32| i64::from(value)),
        Alu::Extend(_) => unary(|value: u32| u64::from(value)),
        Alu::SignExtend(from) => bits::sign_extend(from),
        Alu::Pack(bits) => bits::pack(bits),
        Alu::InsertByte(index) => per_lane(move |[word, byte, ..]| word | byte << (8 * index)),

        Alu::And(ty) => with_unsigned_type!(ty, |T| binary(|a: T, b: T| a & b)),
        Alu::Or(ty) => with_unsigned_type!(ty, |T| binary(|a: T, b: T| a | b)),
        Alu::Xor(ty) => with_unsigned_type!(ty, |T| binary(|a: T, b: T| a ^ b)),
        Alu::Not(ty) => with_unsigned_type!(ty, |T| unary(|a: T| !a)),
        Alu::IsZero(ty) => per_lane(move |[a, ..]| (ty.integer(a) == 0).into()),
        Alu::LookUp(table) => bits::look_up(table),
        // Amounts past the width shift everything out.
        Alu::ShiftLeft(ty) => with_unsigned_type!(ty, |T| binary(T::unbounded_shl)),
        Alu::ShiftRight(ty) => with_lane_type!(ty, |T| binary(T::unbounded_shr)),
        Alu::FunnelShift(left, wrap) => bits::funnel_shift(left, wrap),
        Alu::Permute => bits::permute(),
        Alu::ChooseSelector(selectors) => per_lane(move |[a, ..]| selectors[a as usize & 3].into()),
        Alu::CountOnes(ty) if ty.is_wide() => per_lane(|[a, ..]| a.count_ones().into()),
        Alu::CountOnes(_) => unary(u32::count_ones),
        Alu::LeadingZeros(ty) if ty.is_wide() => per_lane(|[a, ..]| a.leading_zeros().into()),
        Alu::LeadingZeros(_) => unary(u32::leading_zeros),
        Alu::ReverseBits(ty) => per_lane(move |[a, ..]| a.reverse_bits() >> (64 - ty.bits())),
        Alu::FindHighestBit(ty, as_shift) => bits::find_highest_bit(ty, as_shift),
        Alu::FindNthBit => bits::find_nth_bit(),
        Alu::ExtractField(ty) => bits::extract_field(ty),
        Alu::InsertField => bits::insert_field(),
        Alu::ExtendField(ty, wrap) => bits::extend_field(ty, wrap),
        Alu::FieldMask(wrap) => bits::field_mask(wrap),
        Alu::LaneMask(pattern, inverted) => bits::lane_mask(pattern, inverted),

        Alu::Compare(relation, ty) => integer::compare(relation, ty),
        Alu::CompareFloats(outcomes, ty, flush) => float::compare(outcomes, ty, flush),
        Alu::Select(ty) => integer::select(ty),

        Alu::Float(operation, ty, flush) => float::arithmetic(operation, ty, flush),
        Alu::Directed(operation, ty, rounding, flush) => {
            float::directed(operation, ty, rounding, flush)
        }
        Alu::FusedDownSmallProduct => ternary(directed::fused_down_small_product),
        Alu::FusedHalves(ty, shift) => float::fused_halves(ty, shift),
        Alu::SoftFloat(operation, mode) => float::soft_arithmetic(operation, mode),
        Alu::Flush => unary(fast::flush),
        Alu::Saturate => unary(fast::saturate),
        Alu::OverflowDivisor => unary(float::overflow_divisor),
        Alu::FloatMinMax(mode) => float::min_max(mode),
        Alu::FloatSign(ty, is_abs, flush) => float::sign(ty, is_abs, flush),
        Alu::CopySign(ty) if ty.is_wide() => binary(|sign: f64, value: f64| value.copysign(sign)),
        Alu::CopySign(_) => binary(|sign: f32, value: f32| value.copysign(sign)),
        Alu::TestFloat(class, ty) => float::test(class, ty),
        Alu::Approximate(function, ty, flush) => float::approximation(function, ty, flush),

        Alu::RoundSingle(rounding) => convert::round_single(rounding),
        Alu::RoundDouble(rounding) => convert::round_double(rounding),
        Alu::SingleToInteger(to, rounding) => convert::single_to_integer(to, rounding),
        Alu::DoubleToInteger(to, rounding) => convert::double_to_integer(to, rounding),
        Alu::DirectedToSingle(from, rounding) => convert::directed_to_single(from, rounding),
        Alu::SingleToTf32 => unary(fast::f32_to_tf32),
        Alu::CanonicalSingle => unary(f32::canonical),
        Alu::CopySingle => unary(|bits: u32| bits),
        Alu::SingleToDouble => unary(|a: f32| f64::from(a).canonical()),
        Alu::DoubleToSingle => unary(|a: f64| (a as f32).canonical()),
        Alu::IntegerToSingle(Type::U32) => unary(|a: u32| a as f32),
        Alu::IntegerToSingle(_) => unary(|a: i32| a as f32),
        Alu::IntegerToDouble(Type::U32) => unary(|a: u32| f64::from(a)),
        Alu::IntegerToDouble(_) => unary(|a: i32| f64::from(a)),
        Alu::WidenFloat(from) => convert::widen_float(from),
        Alu::NarrowFloat(to, finite) => convert::narrow_float(to, finite),
        Alu::SaturateInteger(to, from) => {
            per_lane(move |[a, ..]| to.saturate(from.integer(a)) as u64)
        }
        Alu::PackSaturated(bits, signed) => convert::pack_saturated(bits, signed),
        Alu::SoftConvert(conversion) => {
            per_lane(move |[a, ..]| convert::in_software(conversion, a))
        }

        Alu::Video(ref video) => video::routine(video.clone()),
        Alu::AlignUp(align) => {
            per_lane(move |[top, ..]| top.checked_next_multiple_of(align).unwrap_or(top))
        }
        Alu::AdvanceAddress => per_lane(|[address, size, ..]| address.saturating_add(size)),
        Alu::ElementAddress(layout) => integer::element_address(layout),
        Alu::BarrierInitial => mbarrier::initial(),
        Alu::BarrierTransaction(completes) => mbarrier::transaction(completes),
        Alu::BarrierArrival(expects_bytes, drops) => mbarrier::arrival(expects_bytes, drops),
        Alu::BarrierPending => mbarrier::pending(),
        Alu::BarrierPhaseIsOver(parity) => mbarrier::phase_is_over(parity),
    }
}
