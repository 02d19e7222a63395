//! Floating-point arithmetic.
//!
//! The usual cases use the host's instructions, in vector loops. Every other goes
//! through `num`'s software arithmetic.

use super::builder::Builder;
use crate::error::Result;
use crate::exec::{Compute, Rule, Scalar, binary, per_lane, ternary, unary};
use crate::ir::{Reg, Regs};
use crate::num::fast::Small;
use crate::num::{Float, Format, Real, Rounding, each_part, fast};
use crate::types::Type::{self, *};

pub(super) const FLOATS: [Type; 6] = [F32, F64, F16, F16x2, Bf16, Bf16x2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Fused,
    Divide,
    Reciprocal,
    Root,
}

impl Arithmetic {
    pub(super) fn named(opcode: &str) -> Option<Self> {
        Some(match opcode {
            "add" => Self::Add,
            "sub" => Self::Subtract,
            "mul" => Self::Multiply,
            "fma" | "mad" => Self::Fused,
            "div" => Self::Divide,
            "rcp" => Self::Reciprocal,
            "sqrt" => Self::Root,
            _ => return None,
        })
    }

    fn arity(self) -> usize {
        match self {
            Self::Reciprocal | Self::Root => 1,
            Self::Fused => 3,
            _ => 2,
        }
    }

    fn on_host<H: Host>(self) -> Compute {
        let rule = Rule::None;
        match self {
            Self::Add => binary(rule, |a: H, b: H| H::new(a.get() + b.get())),
            Self::Subtract => binary(rule, |a: H, b: H| H::new(a.get() - b.get())),
            Self::Multiply => binary(rule, |a: H, b: H| {
                H::rounded(|scale| scale * a.get() * b.get())
            }),
            Self::Fused => ternary(rule, |a: H, b: H, c: H| {
                H::rounded(|scale| (scale * a.get()).fused(b.get(), scale * c.get()))
            }),
            Self::Divide => binary(rule, |a: H, b: H| {
                H::rounded(|scale| scale * a.get() / b.get())
            }),
            Self::Reciprocal => unary(rule, |a: H| H::new(H::Value::from(1.0) / a.get())),
            Self::Root => unary(rule, |a: H| H::new(a.get().root())),
        }
    }

    fn in_software(self, format: Format, [a, b, c]: [u64; 3], rounding: Rounding) -> Real {
        let (x, y) = (format.decode(a), format.decode(b));
        match self {
            Self::Add => x.add(y, rounding),
            Self::Subtract => x.add(format.decode(b ^ format.sign()), rounding),
            Self::Multiply => x.multiply(y),
            Self::Fused => x.multiply(y).add(format.decode(c), rounding),
            Self::Divide => x.divide(y),
            Self::Reciprocal => Real::from_integer(1).divide(x),
            Self::Root => x.sqrt(),
        }
    }
}

/// How lanes enter and leave the host's arithmetic.
pub(super) trait Host: Scalar {
    type Value: Float;

    fn get(self) -> Self::Value;
    fn new(value: Self::Value) -> Self;

    /// The result of an operation that may underflow, which takes a factor to scale it by.
    #[inline(always)]
    fn rounded(operation: impl Fn(Self::Value) -> Self::Value) -> Self {
        Self::new(operation(1.0.into()))
    }
}

impl<T: Float + Scalar> Host for T {
    type Value = T;

    #[inline(always)]
    fn get(self) -> T {
        self
    }

    #[inline(always)]
    fn new(value: T) -> T {
        value.canonical()
    }
}

/// An `f32` under `.ftz`.
#[derive(Clone, Copy)]
pub(super) struct Flushed(f32);

impl Scalar for Flushed {
    type Lane = u32;

    #[inline(always)]
    fn from_lane(lane: u32) -> Self {
        Self(f32::from_bits(lane))
    }

    #[inline(always)]
    fn to_lane(self) -> u32 {
        self.0.to_bits()
    }
}

impl Host for Flushed {
    type Value = f32;

    #[inline(always)]
    fn get(self) -> f32 {
        fast::flush(self.0)
    }

    #[inline(always)]
    fn new(value: f32) -> Self {
        Self(fast::flush(value.canonical()))
    }

    /// See [`Format::encode_flushing`].
    #[inline(always)]
    fn rounded(operation: impl Fn(f32) -> f32) -> Self {
        let (result, doubled) = (operation(1.0), operation(2.0));
        Self::new(if doubled.abs() < 2.0 * f32::MIN_POSITIVE {
            0f32.copysign(result)
        } else {
            result
        })
    }
}

/// An operation on the bits of each part of a float, with `.ftz` applied before and after.
pub(super) fn on_parts(
    ty: Type,
    flush: bool,
    operation: impl Fn(Format, [u64; 3]) -> u64 + Send + Sync + 'static,
) -> Compute {
    per_lane(move |[a, b, c, _]| {
        each_part(ty, [a, b, c], |format, values| {
            let flushed = |bits| if flush { format.flush(bits) } else { bits };
            flushed(operation(format, values.map(flushed)))
        })
    })
}

impl Builder<'_, '_> {
    /// Applies `.ftz` to an `f32`, if asked.
    pub(super) fn flushed(&mut self, value: Reg, flush: bool) -> Reg {
        if flush {
            self.compute(unary(Rule::None, fast::flush), F32, &[value])
        } else {
            value
        }
    }

    pub(super) fn saturated(&mut self, value: Reg) -> Reg {
        self.compute(unary(Rule::None, fast::saturate), F32, &[value])
    }

    pub(super) fn float_arithmetic(&mut self, operation: Arithmetic) -> Result<()> {
        use Arithmetic::{Divide, Fused, Reciprocal, Root};
        let is_division = matches!(operation, Divide | Reciprocal | Root);
        let ty = self.type_among(if is_division { &FLOATS[..2] } else { &FLOATS })?;
        // The correctly rounded result is within the error that `.approx` and `.full` allow.
        let is_approximate = is_division && (self.flag("approx") || self.flag("full"));
        let rounding = if is_approximate {
            None
        } else {
            self.rounding()
        }
        .unwrap_or(Rounding::Nearest);
        let flush = (ty != F64 || is_approximate) && self.flag("ftz");
        let saturate = ty != F64 && !is_division && self.flag("sat");
        let relu = operation == Fused && !matches!(ty, F32 | F64) && self.flag("relu");
        let mut sources = self.sources(&[ty; 3][..operation.arity()])?;
        if (operation, ty) == (Divide, F32) && self.name.contains(".approx") {
            // Past 2^126 the divisor's reciprocal counts as zero.
            let overflow = |b: f32| {
                if b.abs() > f32::from_bits(253 << 23) {
                    b * f32::INFINITY
                } else {
                    b
                }
            };
            sources[1] = self.compute(unary(Rule::None, overflow), F32, &sources[1..]);
        }
        let on_host = match (ty, rounding, flush) {
            (F32, Rounding::Nearest, false) => operation.on_host::<f32>(),
            (F32, Rounding::Nearest, true) => operation.on_host::<Flushed>(),
            (F64, Rounding::Nearest, false) => operation.on_host::<f64>(),

            (F32, _, false) if !is_division => {
                sources = self.as_fused(operation, ty, rounding, &sources);
                ternary(
                    Rule::None,
                    #[inline(always)]
                    move |a, b, c| fast::fused_directed(a, b, c, rounding),
                )
            }
            (F16 | F16x2 | Bf16 | Bf16x2, Rounding::Nearest, false) if !saturate && !relu => {
                let sources = self.as_fused(operation, ty, rounding, &sources);
                let shifts = (0..ty.bits()).step_by(16);
                let parts: Regs = shifts
                    .map(|shift| self.compute(fused_halves(ty, shift), U32, &sources))
                    .collect();
                let result = self.pack(&parts, B16);
                return self.set_result(ty, result);
            }
            _ => {
                let compute = on_parts(ty, flush, move |format, values| {
                    let encode = if flush {
                        Format::encode_flushing
                    } else {
                        Format::encode
                    };
                    match encode(
                        format,
                        operation.in_software(format, values, rounding),
                        rounding,
                    ) {
                        result if saturate => format.saturate(result),
                        result if relu => format.relu(result),
                        result => result,
                    }
                });
                return self.finish(compute, ty, &sources);
            }
        };
        let result = self.compute(on_host, ty, &sources);
        let result = if saturate {
            self.saturated(result)
        } else {
            result
        };
        self.set_result(ty, result)
    }

    /// The sources of a fused multiply-add that gives exactly this sum or product.
    fn as_fused(
        &mut self,
        operation: Arithmetic,
        ty: Type,
        rounding: Rounding,
        sources: &[Reg],
    ) -> Regs {
        let mut constant = |bits: fn(Format) -> u64| {
            self.constant(ty, each_part(ty, [0; 3], |format, _| bits(format)))
        };
        Regs::from_slice(&match operation {
            Arithmetic::Add => [sources[1], constant(Format::one), sources[0]],
            Arithmetic::Subtract => [
                sources[1],
                constant(|format| format.one() | format.sign()),
                sources[0],
            ],
            // Add the zero that leaves the sign of any other zero alone.
            Arithmetic::Multiply if rounding == Rounding::Down => {
                [sources[0], sources[1], constant(|_| 0)]
            }
            Arithmetic::Multiply => [sources[0], sources[1], constant(Format::sign)],
            _ => [sources[0], sources[1], sources[2]],
        })
    }

    pub(super) fn float_min_max(&mut self, is_max: bool) -> Result<()> {
        let ty = self.type_among(&FLOATS)?;
        let (flush, keeps_nan) = (ty != F64 && self.flag("ftz"), self.flag("NaN"));
        let (xor_sign, absolute) = (self.flag("xorsign"), self.flag("abs"));
        let count = if ty == F32 && self.operands.len() == 4 {
            3
        } else {
            2
        };
        let compute = match (ty, flush) {
            _ if keeps_nan || absolute || xor_sign || count == 3 => None,
            (F32, false) => Some(host_min_max::<f32>(is_max)),
            (F32, true) => Some(host_min_max::<Flushed>(is_max)),
            (F64, _) => Some(host_min_max::<f64>(is_max)),
            _ => None,
        };
        let general = move |format: Format, values: [u64; 3]| {
            let sign = if xor_sign {
                (values[0] ^ values[1]) & format.sign()
            } else {
                0
            };
            let values = &values.map(|bits| {
                if absolute {
                    format.magnitude(bits)
                } else {
                    bits
                }
            })[..count];
            let pick = |a, &b| {
                if is_max {
                    format.max(a, b)
                } else {
                    format.min(a, b)
                }
            };
            let result = values.iter().fold(format.nan(), pick);
            let is_nan = format.is_nan(result)
                || keeps_nan && values.iter().any(|&bits| format.is_nan(bits));
            if is_nan { format.nan() } else { result | sign }
        };
        self.simple(
            compute.unwrap_or_else(|| on_parts(ty, flush, general)),
            ty,
            &[ty; 3][..count],
        )
    }

    pub(super) fn float_sign(&mut self, is_abs: bool) -> Result<()> {
        let ty = self.type_among(&FLOATS)?;
        let flush = ty != F64 && self.flag("ftz");
        // The sign bit is cleared for `abs`, and flipped for `neg`.
        let change = move |bits: u64, sign: u64| (bits | if is_abs { sign } else { 0 }) ^ sign;
        let single =
            move |a: f32| f32::from_bits(change(a.to_bits().into(), 1 << 31) as u32).canonical();
        let compute = match (ty, flush) {
            (F32, false) => unary(Rule::None, single),
            (F32, true) => unary(Rule::None, move |a| fast::flush(single(a))),
            (F64, _) => unary(Rule::None, move |bits| change(bits, 1 << 63)),
            _ => on_parts(ty, flush, move |format, [a, ..]| {
                if format.is_nan(a) {
                    format.nan()
                } else {
                    change(a, format.sign())
                }
            }),
        };
        self.simple(compute, ty, &[ty])
    }

    pub(super) fn copysign(&mut self) -> Result<()> {
        let ty = self.type_among(&[F32, F64])?;
        let compute = match ty {
            F32 => binary(Rule::None, |sign: f32, value: f32| value.copysign(sign)),
            _ => binary(Rule::None, |sign: f64, value: f64| value.copysign(sign)),
        };
        self.simple(compute, ty, &[ty; 2])
    }

    pub(super) fn testp(&mut self) -> Result<()> {
        let test = self.required::<fn(Format, u64) -> bool>(&[
            ("finite", Format::is_finite),
            ("infinite", |format, bits| {
                !format.is_finite(bits) && !format.is_nan(bits)
            }),
            ("number", |format, bits| !format.is_nan(bits)),
            ("notanumber", Format::is_nan),
            // The ISA counts zeros as normal.
            ("normal", |format, bits| {
                format.is_finite(bits) && !format.is_subnormal(bits)
            }),
            ("subnormal", Format::is_subnormal),
        ])?;
        let ty = self.type_among(&[F32, F64])?;
        self.simple(
            per_lane(move |[a, ..]| test(Format::of(ty), a).into()),
            Pred,
            &[ty],
        )
    }
}

/// A fused multiply-add of the 16-bit floats at `shift`.
fn fused_halves(ty: Type, shift: u32) -> Compute {
    #[inline(always)]
    fn fused(lanes: [u32; 3], shift: u32, widen: impl Fn(u32) -> f32) -> f32 {
        fast::fused_to_odd(
            widen(lanes[0] >> shift),
            widen(lanes[1] >> shift),
            widen(lanes[2] >> shift),
        )
    }
    if Format::of(ty) == Format::F16 {
        ternary(
            Rule::None,
            #[inline(always)]
            move |a, b, c| {
                Small::F16.narrow(
                    fused([a, b, c], shift, |bits| Small::F16.widen(bits)),
                    false,
                )
            },
        )
    } else {
        ternary(
            Rule::None,
            #[inline(always)]
            move |a, b, c| fast::f32_to_bf16(fused([a, b, c], shift, fast::bf16_to_f32)),
        )
    }
}

/// A number beats a NaN, and -0 is below +0.
fn host_min_max<H: Host>(is_max: bool) -> Compute {
    binary(Rule::None, move |a: H, b: H| {
        let (a, b) = (a.get(), b.get());
        let is_less = (a < b) | ((a == b) & a.is_negative());
        let is_number = |value: H::Value| value.partial_cmp(&value).is_some();
        H::new(if !is_number(b) | (is_number(a) & (is_less != is_max)) {
            a
        } else {
            b
        })
    })
}
