//! Functions that a GPU only approximates. Ours are at least as close.

use super::builder::Builder;
use super::float::{Flushed, Host, on_parts};
use crate::error::Result;
use crate::exec::{Compute, Rule, unary};
use crate::num::{Float, approximate, fast};
use crate::types::Type::{self, *};

impl Builder<'_, '_> {
    pub(super) fn approximate(&mut self, opcode: &str) -> Result<()> {
        let types: &[Type] = match opcode {
            "rsqrt" => &[F32, F64],
            "ex2" | "tanh" => &[F32, F16, F16x2, Bf16, Bf16x2],
            _ => &[F32],
        };
        self.hints(&["approx"]);
        let (ty, flush) = (self.type_among(types)?, self.flag("ftz"));
        let compute = match (opcode, ty, flush) {
            ("ex2", F32, false) => unary(Rule::None, approximate::exp2),
            ("ex2", F32, true) => unary(
                Rule::None,
                #[inline(always)]
                |x| fast::flush(approximate::exp2(x)),
            ),
            ("rsqrt", F32, false) => reciprocal_root::<f32>(),
            ("rsqrt", F32, true) => reciprocal_root::<Flushed>(),
            ("rsqrt", _, false) => reciprocal_root::<f64>(),
            ("rsqrt", ..) => in_software(ty, flush, |x| 1.0 / x.sqrt()),
            (_, F32, _) => return self.series(opcode, flush),
            ("ex2", ..) => in_software(ty, flush, |x| approximate::exp2(x as f32).into()),
            _ => in_software(ty, flush, |x| approximate::tanh(x as f32).into()),
        };
        self.simple(compute, ty, &[ty])
    }

    /// A function of an `f32` that is subnormal only where its argument is.
    fn series(&mut self, opcode: &str, flush: bool) -> Result<()> {
        let is_cosine = opcode == "cos";
        let compute = match opcode {
            "lg2" => unary(Rule::None, approximate::log2),
            "tanh" => unary(Rule::None, approximate::tanh),
            _ => unary(
                Rule::None,
                #[inline(always)]
                move |x| approximate::sine(x, is_cosine),
            ),
        };
        let source = self.sources(&[F32])?[0];
        let source = self.flushed(source, flush);
        self.finish(compute, F32, &[source])
    }
}

fn reciprocal_root<H: Host>() -> Compute {
    unary(Rule::None, |a: H| {
        H::new(H::Value::from(1.0) / a.get().root())
    })
}

fn in_software(ty: Type, flush: bool, function: fn(f64) -> f64) -> Compute {
    on_parts(ty, flush, move |format, [a, ..]| {
        format.nearest(function(format.to_f64(a)))
    })
}
