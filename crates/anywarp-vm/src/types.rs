//! PTX's fundamental types and state spaces, and the kinds of global memory.

use std::fmt;

/// A type, as declarations and instructions name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Pred,
    B8,
    B16,
    B32,
    B64,
    B128,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    U16x2,
    S16x2,
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    Tf32,
    F32,
    F64,
    E4m3x2,
    E5m2x2,
}

impl Type {
    const NAMES: [(&'static str, Self); 25] = [
        ("b32", Self::B32),
        ("s32", Self::S32),
        ("u32", Self::U32),
        ("f32", Self::F32),
        ("b64", Self::B64),
        ("s64", Self::S64),
        ("u64", Self::U64),
        ("f64", Self::F64),
        ("b16", Self::B16),
        ("s16", Self::S16),
        ("u16", Self::U16),
        ("f16", Self::F16),
        ("b8", Self::B8),
        ("s8", Self::S8),
        ("u8", Self::U8),
        ("pred", Self::Pred),
        ("b128", Self::B128),
        ("u16x2", Self::U16x2),
        ("s16x2", Self::S16x2),
        ("f16x2", Self::F16x2),
        ("bf16", Self::Bf16),
        ("bf16x2", Self::Bf16x2),
        ("tf32", Self::Tf32),
        ("e4m3x2", Self::E4m3x2),
        ("e5m2x2", Self::E5m2x2),
    ];

    /// The type with this name, given without its dot.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let entry = Self::NAMES.iter().find(|entry| entry.0 == name)?;
        Some(entry.1)
    }

    #[inline]
    pub(crate) fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred => 1,
            B8 | U8 | S8 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 => 16,
            B32 | U32 | S32 | U16x2 | S16x2 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F64 => 64,
            B128 => 128,
        }
    }

    #[inline]
    pub(crate) fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether values live in 64-bit lanes, rather than 32-bit ones.
    #[inline]
    pub(crate) fn is_wide(self) -> bool {
        self.bits() > 32
    }

    #[inline]
    pub(crate) fn is_signed(self) -> bool {
        matches!(
            self,
            Self::S8 | Self::S16 | Self::S32 | Self::S64 | Self::S16x2
        )
    }

    /// The 32-bit or 64-bit integer type that a value of this type has once it is extended.
    pub(crate) fn extended(self) -> Self {
        match (self.is_signed(), self.is_wide()) {
            (true, true) => Self::S64,
            (true, false) => Self::S32,
            (false, _) => self.unsigned_extended(),
        }
    }

    /// The same, for operations that ignore the sign.
    pub(crate) fn unsigned_extended(self) -> Self {
        if self.is_wide() { Self::U64 } else { Self::U32 }
    }

    pub(crate) fn is_integer(self) -> bool {
        use Type::*;
        matches!(self, U8 | U16 | U32 | U64 | S8 | S16 | S32 | S64)
    }

    pub(crate) fn is_untyped(self) -> bool {
        matches!(
            self,
            Self::B8 | Self::B16 | Self::B32 | Self::B64 | Self::B128
        )
    }

    pub(crate) fn is_float(self) -> bool {
        use Type::*;
        matches!(
            self,
            F16 | F16x2 | Bf16 | Bf16x2 | Tf32 | F32 | F64 | E4m3x2 | E5m2x2
        )
    }

    /// The number that the low bits of `lane` hold, sign- or zero-extended.
    #[inline]
    pub(crate) fn integer(self, lane: u64) -> i128 {
        let unused = 64 - self.bits().min(64);
        if self.is_signed() {
            i128::from((lane << unused) as i64 >> unused)
        } else {
            i128::from(lane << unused >> unused)
        }
    }

    /// The nearest value to `number` that this integer type holds.
    pub(crate) fn saturate(self, number: i128) -> i128 {
        let magnitude = self.bits().min(64) - u32::from(self.is_signed());
        let least = if self.is_signed() { -1 << magnitude } else { 0 };
        number.clamp(least, (1 << magnitude) - 1)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = Self::NAMES.iter().find(|entry| entry.1 == *self);
        write!(f, ".{}", entry.map_or("", |entry| entry.0))
    }
}

/// Where a variable lives, or what an address refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    /// A kernel's parameters. Those of a call are kept in local memory.
    Param,
}

impl Space {
    /// What to add to an address in this space to make it generic.
    ///
    /// Global and constant addresses are host addresses. The other spaces have 32-bit addresses,
    /// and windows where no host maps memory.
    #[inline]
    pub(crate) const fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global | Self::Const => 0,
            Self::Shared => 0x7f00_0001 << 32,
            Self::Local => 0x7f00_0002 << 32,
            Self::Param => 0x7f00_0003 << 32,
        }
    }

    /// The space whose window holds a generic address; `Global` for any host address.
    pub(crate) fn of(address: u64) -> Self {
        [Self::Shared, Self::Local, Self::Param]
            .into_iter()
            .find(|space| space.window() >> 32 == address >> 32)
            .unwrap_or(Self::Global)
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Generic => "generic",
            Self::Global => "global",
            Self::Const => "constant",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Param => "parameter",
        })
    }
}

/// What a [`Region`](crate::Region) was allocated as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionKind {
    /// Device memory.
    Device,
    /// Host memory, pinned or registered.
    Pinned,
    /// Memory that both host and device use directly.
    Managed,
    /// A module's `.global` variable.
    Variable,
    /// A module's `.const` variable.
    Constant,
    /// An allocation by `malloc` in a kernel.
    Heap,
}
