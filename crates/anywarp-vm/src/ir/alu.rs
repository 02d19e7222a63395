//! The operations whose result depends only on their sources in the same lane.
//!
//! One table gives each operation its variant of [`Alu`], its printed name and its
//! [`AffineRule`]. What it computes is in `exec::alu`, whose `match` the compiler checks against
//! this table. To add an operation, add a row here and an arm there.
//!
//! A PTX instruction becomes one or more of these. For example `max.s16` becomes two `sext`
//! operations and a `max`, since the interpreter has only 32-bit and 64-bit lanes.

use std::fmt;

use super::modifiers::{
    Approximation, Arithmetic, Conversion, ElementLayout, FloatClass, FloatMode, MinMaxMode,
    Modifier, Outcomes, Relation, Video,
};
use crate::num::Rounding;
use crate::types::Type;

/// A row is `Variant(fields) = "name"`, followed by `=> rule` if the operation has an affine rule.
macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        $variant:ident $(($($field:ident: $ty:ty),+))? = $name:literal $(=> $rule:expr)?;
    )*) => {
        /// An arithmetic or logic operation, with the sources `a`, `b`, `c` and `d`.
        #[derive(Clone, Debug)]
        pub(crate) enum Alu {
            $($(#[$doc])* $variant $(($($ty),+))?,)*
        }

        impl Alu {
            /// How it acts on sources that are linear in the thread's index.
            #[allow(unused_variables, reason = "most rules ignore their row's fields")]
            pub(crate) fn affine_rule(&self) -> AffineRule {
                use AffineRule::*;
                match self {
                    $(Self::$variant $(($($field),+))? => operations!(@rule $($rule)?),)*
                }
            }
        }

        impl fmt::Display for Alu {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant $(($($field),+))? => {
                        write_name(f, $name, &[$($((stringify!($field), $field)),+)?])
                    })*
                }
            }
        }
    };
    (@rule) => { AffineRule::None };
    (@rule $rule:expr) => { $rule };
}

operations! {
    // Integers. A source under 32 bits has been extended, unless only low bits matter.

    Add(ty: Type) = "add" => Add;
    Subtract(ty: Type) = "sub" => Subtract;
    Negate(ty: Type) = "neg" => Negate;
    Absolute(ty: Type) = "abs";
    AddSaturating = "add.sat.s32";
    SubtractSaturating = "sub.sat.s32";
    /// Adds or subtracts both 16-bit halves.
    AddHalves(ty: Type, subtracts: bool) = "add_halves";
    /// `a + b + c`, where `c` is a carry. To subtract, `b` is complemented.
    AddWithCarry(ty: Type, subtracts: bool) = "addc";
    /// The carry out of that sum.
    CarryOut(ty: Type, subtracts: bool) = "carry";
    Multiply(ty: Type) = "mul.lo" => Multiply;
    MultiplyHigh(ty: Type) = "mul.hi";
    /// The whole product of two 32-bit values.
    MultiplyWide(ty: Type) = "mul.wide" => MultiplyWide(*ty);
    MultiplyAdd(ty: Type) = "mad.lo" => MultiplyAdd;
    MultiplyWideAdd(ty: Type) = "mad.wide" => MultiplyWideAdd(*ty);
    /// Multiplies the low 24 bits, and adds `c` if there is one.
    Multiply24(ty: Type, high: bool, saturate: bool) = "mad24";
    Divide(ty: Type) = "div" => Divide(ty.extended());
    Remainder(ty: Type) = "rem" => Remainder(ty.extended());
    Min(ty: Type) = "min" => Min(ty.extended());
    Max(ty: Type) = "max" => Max(ty.extended());
    /// `min` or `max` of packed halves, or with a floor of zero.
    GeneralMinMax(ty: Type, is_max: bool, relu: bool) = "minmax";
    /// `|a - b| + c`.
    AddAbsoluteDifference(ty: Type) = "sad";
    DotProduct4(a: Type, b: Type) = "dp4a";
    DotProduct2(a: Type, b: Type, high: bool) = "dp2a";

    // Changes of width.

    /// The low half of 64 bits.
    Truncate = "trunc" => Truncate;
    /// The 32 bits from `shift` up, of 64.
    ShiftAndTruncate(shift: u32) = "trunc";
    /// To 64 bits, from a 32-bit type.
    Extend(from: Type) = "ext" => Extend(*from);
    /// To 32 bits, from a narrower signed type.
    SignExtend(from: Type) = "sext";
    /// Puts `b` above the low `bits` of `a`.
    Pack(bits: u32) = "pack";
    /// Adds the byte `b` to the word `a`, which has zeros at that index.
    InsertByte(index: u32) = "insert_byte";

    // Logic, shifts and bit fields.

    And(ty: Type) = "and" => And(ty.unsigned_extended());
    Or(ty: Type) = "or" => Or(ty.unsigned_extended());
    Xor(ty: Type) = "xor";
    Not(ty: Type) = "not" => Not;
    IsZero(ty: Type) = "cnot";
    /// Any function of three bits, given as a truth table.
    LookUp(table: u32) = "lop3";
    ShiftLeft(ty: Type) = "shl" => ShiftLeft(ty.extended());
    ShiftRight(ty: Type) = "shr" => ShiftRight(ty.extended());
    FunnelShift(left: bool, wrap: bool) = "shf";
    /// Picks four bytes of `a` and `b` by the selectors in `c`.
    Permute = "prmt";
    /// One of four 16-bit selectors for `Permute`, chosen by the low two bits of `a`.
    ChooseSelector(selectors: [u16; 4]) = "prmt_selector";
    CountOnes(ty: Type) = "popc";
    LeadingZeros(ty: Type) = "clz";
    ReverseBits(ty: Type) = "brev";
    FindHighestBit(ty: Type, as_shift: bool) = "bfind";
    FindNthBit = "fns";
    ExtractField(ty: Type) = "bfe";
    InsertField = "bfi";
    ExtendField(ty: Type, wrap: bool) = "szext";
    FieldMask(wrap: bool) = "bmsk";
    /// `pattern` moved up to the lane number `a`, and perhaps inverted.
    LaneMask(pattern: u32, inverted: bool) = "lanemask";

    // Comparisons.

    Compare(relation: Relation, ty: Type) = "setp" => Compare(*relation, ty.extended());
    /// `flush` applies only to 16-bit floats; an `f32` has been flushed beforehand.
    CompareFloats(outcomes: Outcomes, ty: Type, flush: bool) = "setp";
    /// `a` where `c` holds, and `b` elsewhere.
    Select(ty: Type) = "selp" => Select;

    // Floats.

    /// `f32` or `f64` arithmetic that rounds to nearest, as the host's does.
    Float(operation: Arithmetic, ty: Type, flush: bool) = "float";
    /// A fused multiply-add, a quotient or a root, of `f32` or `f64`, that rounds in a direction.
    Directed(operation: Arithmetic, ty: Type, rounding: Rounding, flush: bool) = "directed";
    /// `a * b + c` in `f32`, rounded down, where the product is known to be from 0 to `c`, and `c` to
    /// be moderate and at least 1.
    FusedDownSmallProduct = "fma.rm.small_product";
    /// A fused multiply-add of the 16-bit floats at `shift`.
    FusedHalves(ty: Type, shift: u32) = "fma";
    /// Arithmetic in any other mode, in software.
    SoftFloat(operation: Arithmetic, mode: FloatMode) = "soft_float";
    /// Replaces a subnormal `f32` with zero, for `.ftz`.
    Flush = "ftz.f32";
    /// Clamps an `f32` between 0 and 1, for `.sat`.
    Saturate = "sat.f32";
    /// Replaces an `f32` past 2^126 with infinity, as `div.approx` does to its divisor.
    OverflowDivisor = "overflow.f32";
    FloatMinMax(mode: MinMaxMode) = "float_minmax";
    /// `abs` or `neg`.
    FloatSign(ty: Type, is_abs: bool, flush: bool) = "float_sign";
    CopySign(ty: Type) = "copysign";
    TestFloat(class: FloatClass, ty: Type) = "testp";
    Approximate(function: Approximation, ty: Type, flush: bool) = "approx";

    // Conversions. The usual ones have a row each, and so a vector loop.

    /// From an `f32` to a whole `f32`.
    RoundSingle(rounding: Rounding) = "round.f32";
    /// From an `f32` to an integer of up to 32 bits.
    SingleToInteger(to: Type, rounding: Rounding) = "cvt_from_f32";
    /// From an `f32` to itself, with the GPU's NaN for any other.
    CanonicalSingle = "canonical.f32";
    /// From an `f32` to itself, bit for bit.
    CopySingle = "cvt.f32.f32";
    SingleToDouble = "cvt.f64.f32";
    DoubleToSingle = "cvt.f32.f64";
    IntegerToSingle(from: Type) = "cvt.f32";
    IntegerToDouble(from: Type) = "cvt.f64";
    /// From a float of 8 or 16 bits to an `f32`.
    WidenFloat(from: Type) = "cvt.f32";
    /// From an `f32` to a float of 8 or 16 bits.
    NarrowFloat(to: Type, finite: bool) = "cvt_from_f32";
    SaturateInteger(to: Type, from: Type) = "cvt.sat";
    /// Saturates `a` and `b` to `bits`, and packs them below what is left of `c`.
    PackSaturated(bits: u32, signed: bool) = "cvt.pack.sat";
    RoundDouble(rounding: Rounding) = "round.f64";
    DoubleToInteger(to: Type, rounding: Rounding) = "cvt.from_f64";
    DirectedToSingle(from: Type, rounding: Rounding) = "cvt.f32";
    /// Rounds ties away from zero.
    SingleToTf32 = "cvt.rna.tf32";
    /// Any other conversion, in software.
    SoftConvert(conversion: Conversion) = "soft_cvt";

    // Parts of the rarer instructions.

    Video(video: Box<Video>) = "video";
    /// Rounds the top of the stack up, for `alloca`.
    AlignUp(align: u64) = "align_up";
    /// Adds a size to an address, stopping at the highest address.
    AdvanceAddress = "add.sat.u64";
    /// The address of a matrix's element, from a base, a stride and the lane's number.
    ElementAddress(layout: ElementLayout) = "element_address";
    /// The state of a new `mbarrier` that expects `a` arrivals.
    BarrierInitial = "mbarrier_initial";
    /// The change that `a` transaction bytes make to an `mbarrier`.
    BarrierTransaction(completes: bool) = "mbarrier_transaction";
    /// The change that `a` arrivals make, or one arrival that expects `a` bytes.
    BarrierArrival(expects_bytes: bool, drops: bool) = "mbarrier_arrival";
    BarrierPending = "mbarrier_pending";
    /// Whether the state `a` has left the phase of `b`, which is an earlier state or a parity.
    BarrierPhaseIsOver(parity: bool) = "mbarrier_test";
}

fn write_name(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    fields: &[(&str, &dyn Modifier)],
) -> fmt::Result {
    f.write_str(name)?;
    for (field, value) in fields {
        value.write(field, f)?;
    }
    Ok(())
}

/// How an instruction on 32-bit or 64-bit integers acts on affine sources: see `exec::affine`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AffineRule {
    /// The result is computed lane by lane.
    None,
    Add,
    Subtract,
    Negate,
    Not,
    Multiply,
    MultiplyAdd,
    /// A product of two values of this type, at twice its width.
    MultiplyWide(Type),
    MultiplyWideAdd(Type),
    ShiftLeft(Type),
    ShiftRight(Type),
    And(Type),
    Or(Type),
    Divide(Type),
    Remainder(Type),
    /// To 64 bits, from this type.
    Extend(Type),
    Truncate,
    Min(Type),
    Max(Type),
    Compare(Relation, Type),
    Select,
}
