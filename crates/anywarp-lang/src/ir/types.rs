//! The types that PTX instructions name, and which of them stands for each Rust scalar.

use std::fmt;

use super::Class;
use crate::scalar::Scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PtxType {
    Pred,
    B16,
    B32,
    B64,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    F16,
    F32,
    F64,
}

impl PtxType {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Pred => "pred",
            Self::B16 => "b16",
            Self::B32 => "b32",
            Self::B64 => "b64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::S8 => "s8",
            Self::S16 => "s16",
            Self::S32 => "s32",
            Self::S64 => "s64",
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }
}

impl fmt::Display for PtxType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The PTX type of arithmetic on `ty`.
pub(crate) fn register_type(ty: Scalar) -> PtxType {
    match (Class::from(ty), ty) {
        (Class::Predicate, _) => PtxType::Pred,
        (Class::Bits16, _) => PtxType::B16,
        (_, Scalar::F16x2 | Scalar::Bf16x2) => PtxType::B32,
        (_, Scalar::F32) => PtxType::F32,
        (_, Scalar::F64) => PtxType::F64,
        (Class::Bits32, _) if ty.is_signed() => PtxType::S32,
        (Class::Bits32, _) => PtxType::U32,
        (Class::Bits64, _) if ty.is_signed() => PtxType::S64,
        (Class::Bits64, _) => PtxType::U64,
    }
}

/// How PTX spells `ty` itself, as at the end of a mnemonic.
pub(crate) fn type_suffix(ty: Scalar) -> String {
    match ty {
        Scalar::Bool => PtxType::Pred.to_string(),
        _ if ty.is_float() => ty.name().trim_start_matches("f8").to_owned(),
        _ => memory_type(ty).to_string(),
    }
}

/// The PTX type of bitwise operations on `ty`.
pub(crate) fn bits_type(ty: Scalar) -> PtxType {
    match Class::from(ty) {
        Class::Predicate => PtxType::Pred,
        Class::Bits16 => PtxType::B16,
        Class::Bits32 => PtxType::B32,
        Class::Bits64 => PtxType::B64,
    }
}

/// The PTX type of `ty` in memory.
pub(crate) fn memory_type(ty: Scalar) -> PtxType {
    match ty {
        Scalar::Bool | Scalar::U8 | Scalar::E4m3 | Scalar::E5m2 => PtxType::U8,
        Scalar::I8 => PtxType::S8,
        Scalar::U16 => PtxType::U16,
        Scalar::I16 => PtxType::S16,
        _ => register_type(ty),
    }
}
