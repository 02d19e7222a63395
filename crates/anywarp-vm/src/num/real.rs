//! Arithmetic on values that are not yet rounded.
//!
//! An operation gives a [`Real`] that is exact, or has over 60 bits with the last set to stand for
//! whatever was lost; [`Format::encode`](super::Format::encode) then rounds once.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// To nearest, with ties to even.
    Nearest,
    /// To nearest, with ties away from zero.
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// Whether it takes a number of this sign towards zero.
    pub(super) fn truncates(self, negative: bool) -> bool {
        matches!(
            (self, negative),
            (Self::Zero, _) | (Self::Down, false) | (Self::Up, true)
        )
    }
}

/// A value before it is rounded.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Real {
    NaN,
    Infinite { negative: bool },
    Finite(Finite),
}

/// `significand * 2^exponent`, with a sign. The significand stays below 2^127.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finite {
    pub(super) negative: bool,
    pub(super) significand: u128,
    pub(super) exponent: i32,
}

impl Finite {
    /// The same number, which is not zero, with its highest bit at `position`.
    fn aligned(self, position: u32) -> Self {
        let shift = position - self.significand.ilog2();
        Self {
            significand: self.significand << shift,
            exponent: self.exponent - shift as i32,
            ..self
        }
    }

    /// The magnitude in whole units of `2^exponent`.
    pub(super) fn round_to(self, exponent: i32, rounding: Rounding) -> u128 {
        let Ok(shift @ 1..) = u32::try_from(exponent - self.exponent) else {
            return self.significand << (self.exponent - exponent);
        };
        let whole = self.significand.unbounded_shr(shift);
        let rest = self.significand - whole.unbounded_shl(shift);
        let half = 1 << (shift - 1).min(127);
        let goes_up = match rounding {
            Rounding::Nearest => rest > half || rest == half && whole & 1 == 1,
            Rounding::NearestAway => rest >= half,
            _ => rest != 0 && !rounding.truncates(self.negative),
        };
        whole + u128::from(goes_up)
    }
}

impl Real {
    pub(crate) fn from_integer(value: i128) -> Self {
        Self::Finite(Finite {
            negative: value < 0,
            significand: value.unsigned_abs(),
            exponent: 0,
        })
    }

    const fn zero(negative: bool) -> Self {
        Self::Finite(Finite {
            negative,
            significand: 0,
            exponent: 0,
        })
    }

    fn is_zero(self) -> bool {
        matches!(self, Self::Finite(Finite { significand: 0, .. }))
    }

    fn is_negative(self) -> bool {
        matches!(
            self,
            Self::Infinite { negative: true } | Self::Finite(Finite { negative: true, .. })
        )
    }

    /// Rounds to a whole number, keeping the sign of a zero.
    pub(crate) fn whole(self, rounding: Rounding) -> Self {
        match self {
            Self::Finite(finite) if finite.exponent < 0 => Self::Finite(Finite {
                significand: finite.round_to(0, rounding),
                exponent: 0,
                ..finite
            }),
            other => other,
        }
    }

    /// Rounds to an integer, clamped somewhere beyond 64 bits. `None` for NaN.
    pub(crate) fn to_integer(self, rounding: Rounding) -> Option<i128> {
        let magnitude = match self.whole(rounding) {
            Self::NaN => return None,
            Self::Infinite { .. } => i128::MAX,
            Self::Finite(finite) => (finite.significand << finite.exponent.min(65)) as i128,
        };
        Some(if self.is_negative() {
            -magnitude
        } else {
            magnitude
        })
    }

    /// The sum. The rounding mode only chooses the sign of an exact zero.
    pub(crate) fn add(self, other: Self, rounding: Rounding) -> Self {
        let opposed = self.is_negative() != other.is_negative();
        let cancelled = Self::zero(rounding == Rounding::Down);
        let (a, b) = match (self, other) {
            (Self::NaN, _) | (_, Self::NaN) => return Self::NaN,
            (Self::Infinite { .. }, Self::Infinite { .. }) if opposed => return Self::NaN,
            (infinite @ Self::Infinite { .. }, _) | (_, infinite @ Self::Infinite { .. }) => {
                return infinite;
            }
            _ if self.is_zero() && other.is_zero() && opposed => return cancelled,
            _ if self.is_zero() => return other,
            _ if other.is_zero() => return self,
            (Self::Finite(a), Self::Finite(b)) => (a.aligned(125), b.aligned(125)),
        };
        let (large, small) = if (a.exponent, a.significand) >= (b.exponent, b.significand) {
            (a, b)
        } else {
            (b, a)
        };
        let shift = (large.exponent - small.exponent) as u32;
        let kept = small.significand.unbounded_shr(shift);
        let kept = kept | u128::from(kept.unbounded_shl(shift) != small.significand);
        let significand = if opposed {
            large.significand - kept
        } else {
            large.significand + kept
        };
        if significand == 0 {
            cancelled
        } else {
            Self::Finite(Finite {
                significand,
                ..large
            })
        }
    }

    pub(crate) fn multiply(self, other: Self) -> Self {
        let negative = self.is_negative() != other.is_negative();
        match (self, other) {
            (Self::Finite(a), Self::Finite(b)) => Self::Finite(Finite {
                negative,
                significand: a.significand * b.significand,
                exponent: a.exponent + b.exponent,
            }),
            (Self::NaN, _) | (_, Self::NaN) => Self::NaN,
            _ if self.is_zero() || other.is_zero() => Self::NaN,
            _ => Self::Infinite { negative },
        }
    }

    pub(crate) fn divide(self, other: Self) -> Self {
        let negative = self.is_negative() != other.is_negative();
        match (self, other) {
            (Self::NaN, _) | (_, Self::NaN) | (Self::Infinite { .. }, Self::Infinite { .. }) => {
                Self::NaN
            }
            _ if self.is_zero() && other.is_zero() => Self::NaN,
            (Self::Infinite { .. }, _) => Self::Infinite { negative },
            _ if other.is_zero() => Self::Infinite { negative },
            (Self::Finite(a), Self::Finite(b)) if !self.is_zero() => {
                let a = a.aligned(126);
                let b = b.aligned(62);
                let inexact = a.significand % b.significand != 0;
                let significand = (a.significand / b.significand) | u128::from(inexact);
                Self::Finite(Finite {
                    negative,
                    significand,
                    exponent: a.exponent - b.exponent,
                })
            }
            _ => Self::zero(negative),
        }
    }

    pub(crate) fn sqrt(self) -> Self {
        match self {
            _ if self.is_zero() => self,
            _ if self.is_negative() => Self::NaN,
            Self::Finite(finite) => {
                let even = finite.aligned(124 + (finite.aligned(124).exponent & 1) as u32);
                let root = even.significand.isqrt();
                let significand = root | u128::from(root * root != even.significand);
                Self::Finite(Finite {
                    significand,
                    exponent: even.exponent / 2,
                    ..even
                })
            }
            other => other,
        }
    }
}
