//! Scalar types, and constants of them with Rust's arithmetic.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use half::{bf16, f16};

/// A type that fits one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scalar {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    Usize,
    Isize,
    E4m3,
    E5m2,
    F16,
    Bf16,
    /// Two halves, which count as one float.
    F16x2,
    Bf16x2,
    F32,
    F64,
}

use Scalar::*;

impl Scalar {
    /// The full path of the type on the host.
    pub(crate) fn to_tokens(self) -> TokenStream {
        let name = format_ident!("{}", self.name());
        if self.is_primitive() {
            quote!(::core::primitive::#name)
        } else {
            quote!(::anywarp::kernel::#name)
        }
    }

    const ALL: [Self; 19] = [
        Bool, U8, I8, U16, I16, U32, I32, U64, I64, Usize, Isize, E4m3, E5m2, F16, Bf16, F16x2,
        Bf16x2, F32, F64,
    ];

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scalar| scalar.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Bool => "bool",
            U8 => "u8",
            I8 => "i8",
            U16 => "u16",
            I16 => "i16",
            U32 => "u32",
            I32 => "i32",
            U64 => "u64",
            I64 => "i64",
            Usize => "usize",
            Isize => "isize",
            E4m3 => "f8e4m3",
            E5m2 => "f8e5m2",
            F16 => "f16",
            Bf16 => "bf16",
            F16x2 => "f16x2",
            Bf16x2 => "bf16x2",
            F32 => "f32",
            F64 => "f64",
        }
    }

    pub(crate) fn bytes(self) -> u64 {
        match self {
            Bool | U8 | I8 | E4m3 | E5m2 => 1,
            U16 | I16 | F16 | Bf16 => 2,
            U32 | I32 | F16x2 | Bf16x2 | F32 => 4,
            U64 | I64 | Usize | Isize | F64 => 8,
        }
    }

    pub(crate) fn bits(self) -> u32 {
        self.bytes() as u32 * 8
    }

    pub(crate) fn is_integer(self) -> bool {
        self != Bool && !self.is_float()
    }

    pub(crate) fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64 | Isize)
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, F32 | F64) || !self.is_primitive()
    }

    /// Whether it is one of Rust's own types, and not a library's.
    pub(crate) fn is_primitive(self) -> bool {
        !self.is_narrow() && self.half_of_pair().is_none()
    }

    /// Whether it is a float whose arithmetic is done in `f32`.
    pub(crate) fn is_narrow(self) -> bool {
        self.is_half() || self.is_fp8()
    }

    pub(crate) fn is_fp8(self) -> bool {
        matches!(self, E4m3 | E5m2)
    }

    /// If it is a pair, the type of each half.
    pub(crate) fn half_of_pair(self) -> Option<Self> {
        match self {
            F16x2 => Some(F16),
            Bf16x2 => Some(Bf16),
            _ => None,
        }
    }

    /// The pair of this type, if it is a half.
    pub(crate) fn pair(self) -> Option<Self> {
        let mut all = Self::ALL.into_iter();
        all.find(|it| it.half_of_pair() == Some(self))
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, F16 | Bf16)
    }

    /// The unsigned integer of the same size.
    pub(crate) fn unsigned(self) -> Self {
        match self {
            Bool | U8 | I8 | E4m3 | E5m2 => U8,
            U16 | I16 | F16 | Bf16 => U16,
            U32 | I32 | F16x2 | Bf16x2 | F32 => U32,
            U64 | I64 | F64 => U64,
            Usize | Isize => Usize,
        }
    }

    /// The signed integer of the same size.
    pub(crate) fn signed(self) -> Self {
        match self.unsigned() {
            U8 => I8,
            U16 => I16,
            U32 => I32,
            U64 => I64,
            _ => Isize,
        }
    }

    /// The largest value of an integer type.
    pub(crate) fn max(self) -> u64 {
        u64::MAX >> (64 - self.bits() + u32::from(self.is_signed()))
    }

    /// The smallest value of an integer type.
    pub(crate) fn min(self) -> i128 {
        if self.is_signed() {
            -i128::from(self.max()) - 1
        } else {
            0
        }
    }
}

/// An operator whose result has the type of its left operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Min,
    Max,
}

impl Arithmetic {
    /// The name of the function that Rust's trait for it has.
    pub(crate) fn method_name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::Rem => "rem",
            Self::And => "bitand",
            Self::Or => "bitor",
            Self::Xor => "bitxor",
            Self::Shl => "shl",
            Self::Shr => "shr",
            Self::Min => "min",
            Self::Max => "max",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// A constant. Bits beyond the type's size are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Number {
    pub(crate) ty: Scalar,
    pub(crate) bits: u64,
}

impl Number {
    pub(crate) fn from_bits(ty: Scalar, bits: u64) -> Self {
        Self {
            ty,
            bits: bits & ty.unsigned().max(),
        }
    }

    /// Wraps `value` into an integer type.
    pub(crate) fn integer(ty: Scalar, value: i128) -> Self {
        Self::from_bits(ty, value as u64)
    }

    /// Rounds `value` to a float type.
    pub(crate) fn float(ty: Scalar, value: f64) -> Self {
        let bits = match ty {
            F16 => f16::from_f32(value as f32).to_bits().into(),
            Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        Self { ty, bits }
    }

    pub(crate) fn to_integer(self) -> i128 {
        let unused = 128 - self.ty.bits();
        let value = i128::from(self.bits);
        if self.ty.is_signed() {
            value << unused >> unused
        } else {
            value
        }
    }

    fn to_float(self) -> f64 {
        match self.ty {
            F16 => f16::from_bits(self.bits as u16).into(),
            Bf16 => bf16::from_bits(self.bits as u16).into(),
            F32 => f32::from_bits(self.bits as u32).into(),
            _ => f64::from_bits(self.bits),
        }
    }

    /// `self as ty`. The IR's builder converts fp8 itself.
    pub(crate) fn cast(self, ty: Scalar) -> Self {
        match (self.ty.is_float(), ty) {
            (true, F16 | Bf16 | F32 | F64) => Self::float(ty, self.to_float()),
            (true, _) => Self::integer(
                ty,
                (self.to_float() as i128).clamp(ty.min(), ty.max().into()),
            ),
            (false, F64) => Self::float(ty, self.to_integer() as f64),
            // Going through f64 would round twice.
            (false, F16 | Bf16 | F32) => Self::float(ty, (self.to_integer() as f32).into()),
            (false, _) => Self::integer(ty, self.to_integer()),
        }
    }

    /// Applies `op`, or gives `None` where it has no result. A shift count is already masked.
    pub(crate) fn apply(self, op: Arithmetic, other: Self) -> Option<Self> {
        use Arithmetic::*;
        if self.ty.is_float() {
            // f64 has over twice the digits of f32, so rounding twice does no harm here.
            let a = self.to_float();
            let b = other.to_float();
            let value = match op {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Div => a / b,
                Rem => a % b,
                // As on a GPU, -0 is less than 0.
                Min if a == b => f64::from_bits(a.to_bits() | b.to_bits()),
                Max if a == b => f64::from_bits(a.to_bits() & b.to_bits()),
                Min => a.min(b),
                Max => a.max(b),
                And | Or | Xor | Shl | Shr => return None,
            };
            return Some(Self::float(self.ty, value));
        }
        let a = self.to_integer();
        let b = other.to_integer();
        let value = match op {
            Add => a + b,
            Sub => a - b,
            Mul => a.wrapping_mul(b),
            Div => a.checked_div(b)?,
            Rem => a.checked_rem(b)?,
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            Shl => a << b,
            Shr => a >> b,
            Min => a.min(b),
            Max => a.max(b),
        };
        Some(Self::integer(self.ty, value))
    }

    pub(crate) fn compare(self, op: Comparison, other: Self) -> bool {
        let order = if self.ty.is_float() {
            self.to_float().partial_cmp(&other.to_float())
        } else {
            self.to_integer().partial_cmp(&other.to_integer())
        };
        order.map_or(op == Comparison::Ne, |order| match op {
            Comparison::Eq => order.is_eq(),
            Comparison::Ne => order.is_ne(),
            Comparison::Lt => order.is_lt(),
            Comparison::Le => order.is_le(),
            Comparison::Gt => order.is_gt(),
            Comparison::Ge => order.is_ge(),
        })
    }

    /// An associated constant, such as `u32::MAX`.
    pub(crate) fn associated(ty: Scalar, name: &str) -> Option<Self> {
        macro_rules! of_float {
            ($float:ty) => {
                match name {
                    "MANTISSA_DIGITS" => {
                        return Some(Self::integer(U32, <$float>::MANTISSA_DIGITS.into()))
                    }
                    "MIN" => <$float>::MIN,
                    "MAX" => <$float>::MAX,
                    "MIN_POSITIVE" => <$float>::MIN_POSITIVE,
                    "EPSILON" => <$float>::EPSILON,
                    "INFINITY" => <$float>::INFINITY,
                    "NEG_INFINITY" => <$float>::NEG_INFINITY,
                    "NAN" => <$float>::NAN,
                    _ => return None,
                }
                .to_bits()
                .into()
            };
        }
        let bits = match (ty, name) {
            (_, "BITS") => return Some(Self::integer(U32, ty.bits().into())),
            (_, "ZERO") => 0,
            (E4m3, "ONE") => 0x38,
            (E4m3, "MAX") => 0x7e,
            (E4m3, "MIN") => 0xfe,
            (E5m2, "ONE") => 0x3c,
            (E5m2, "MAX") => 0x7b,
            (E5m2, "MIN") => 0xfb,
            (E4m3 | E5m2, "NAN") => 0x7f,
            (F16x2 | Bf16x2, _) => Self::associated(ty.half_of_pair()?, name)?.bits * 0x1_0001,
            (_, "ONE") => Self::integer(U8, 1).cast(ty).bits,
            (_, "NEG_ONE") => Self::integer(I8, -1).cast(ty).bits,
            (_, "NEG_ZERO") => Self::float(ty, -0.0).bits,
            (F16, _) => of_float!(f16),
            (Bf16, _) => of_float!(bf16),
            (F32, _) => of_float!(f32),
            (F64, _) => of_float!(f64),
            (_, "MIN") => ty.min() as u64,
            (_, "MAX") => ty.max(),
            _ => return None,
        };
        Some(Self::from_bits(ty, bits))
    }

    /// A member of `std::f32::consts` or `std::f64::consts`.
    pub(crate) fn mathematical(ty: Scalar, name: &str) -> Option<Self> {
        macro_rules! look_up {
            ($($constant:ident)*) => {
                match name {
                    $(stringify!($constant) if ty == F32 => std::f32::consts::$constant.into(),
                    stringify!($constant) => std::f64::consts::$constant,)*
                    _ => return None,
                }
            };
        }
        let value = look_up!(
            E PI TAU SQRT_2 LN_2 LN_10 LOG2_E LOG2_10 LOG10_E LOG10_2 FRAC_1_PI FRAC_2_PI
            FRAC_1_SQRT_2 FRAC_2_SQRT_PI FRAC_PI_2 FRAC_PI_3 FRAC_PI_4 FRAC_PI_6 FRAC_PI_8
        );
        Some(Self::float(ty, value))
    }
}
