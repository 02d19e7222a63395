//! What becomes of a product's sums: the scale, the old values, the bias, the activation, and the store.

use super::problem::{Format, HasFormat, Layout};
use crate::SliceMut;
use crate::kernel::Arg;
use crate::prelude::*;

/// A function that [`gemm`](super::gemm) applies to each result.
#[gpu]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x`.
    None,
    /// `x`, or 0 if that is negative.
    Relu,
    /// `x / (1 + exp(-x))`.
    Silu,
    /// `x * (1 + erf(x / sqrt(2))) / 2`.
    Gelu,
    /// GELU's approximation by `tanh`, which GPT-2 and Gemma use.
    GeluTanh,
}

#[gpu]
impl Activation {
    pub(super) fn apply<const N: usize>(self, values: [f32; N]) -> [f32; N] {
        use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};
        match self {
            Self::None => values,
            Self::Relu => values.map(|x| if x < 0.0 { 0.0 } else { x }),
            Self::Gelu => values.map(|x| 0.5 * x * (1.0 + erf(x * FRAC_1_SQRT_2))),
            // Both are `x` times the logistic function of an odd polynomial in `x`.
            Self::Silu | Self::GeluTanh => {
                let slope = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                let terms = if self == Self::Silu {
                    [1.0, 0.0]
                } else {
                    [slope, 0.044715 * slope]
                };
                let [linear, cubic] = terms.map(|term: f32| -LOG2_E * term);
                values.map(|x| x * recip_approx(1.0 + exp2_approx(x * fma(cubic * x, x, linear))))
            }
        }
    }
}

#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Epilogue<'a> {
    pub(super) scale: f32,
    pub(super) beta: f32,
    /// Its type is the output's.
    pub(super) bias: Option<&'a [u8]>,
    pub(super) activation: Activation,
}

/// The epilogue that leaves the sums as they are.
pub(super) fn unchanged() -> Arg<Epilogue<'static>> {
    Arg::<Epilogue> {
        scale: 1.0,
        beta: 0.0,
        bias: None,
        activation: Activation::None,
    }
}

/// The output on the host.
pub(super) struct Destination<'a> {
    pub(super) memory: SliceMut<'a, u8>,
    pub(super) layout: Layout,
    pub(super) format: Format,
}

impl<'a> Destination<'a> {
    pub(super) fn new<U: Float + HasFormat>(memory: SliceMut<'a, U>, layout: Layout) -> Self {
        Self {
            memory: memory.cast(),
            layout,
            format: U::FORMAT,
        }
    }

    pub(super) fn is_aligned(&self) -> bool {
        self.layout.is_aligned(self.memory.address(), self.format)
    }

    pub(super) fn as_output(&mut self) -> Arg<Output<'_>> {
        Arg::<Output> {
            layout: self.layout,
            format: self.format,
            is_aligned: self.is_aligned(),
            memory: &mut self.memory,
        }
    }
}

/// The output in a kernel.
#[gpu]
pub(super) struct Output<'a> {
    pub(super) memory: &'a mut [u8],
    pub(super) layout: Layout,
    pub(super) format: Format,
    pub(super) is_aligned: bool,
}

#[gpu]
impl Output<'_> {
    /// Finishes two or four adjacent sums, and stores those that are inside the matrix. `column` is
    /// a multiple of `N`.
    pub(super) fn store<const N: usize>(
        &mut self,
        epilogue: Epilogue<'_>,
        [matrix, row, column]: [u32; 3],
        sums: [f32; N],
    ) {
        if row >= self.layout.rows || column >= self.layout.columns {
            return;
        }
        let inside = (self.layout.columns - column) as usize;
        let index = self.layout.index(matrix, row, column);
        let mut values = sums.map(|sum| sum * epilogue.scale);
        if let Some(bias) = epilogue.bias {
            let bias = self.format.load_floats::<N>(bias, column as usize, inside);
            values = std::array::from_fn(|i| values[i] + bias[i]);
        }
        if epilogue.beta != 0.0 {
            let old = self.format.load_floats::<N>(self.memory, index, inside);
            values = std::array::from_fn(|i| fma(epilogue.beta, old[i], values[i]));
        }
        let values = epilogue.activation.apply(values);
        match self.format {
            Format::F16 => self.store_as::<f16, N>(index, values, inside),
            Format::Bf16 => self.store_as::<bf16, N>(index, values, inside),
            _ => self.store_as::<f32, N>(index, values, inside),
        }
    }

    fn store_as<U: Float, const N: usize>(
        &mut self,
        index: usize,
        values: [f32; N],
        inside: usize,
    ) {
        let values = values.map(|value| value.cast::<U>());
        let memory = self.memory.view_mut::<U>();
        if self.is_aligned {
            return memory.store_vector(index, values);
        }
        for i in 0..N {
            if i < inside {
                memory[index + i] = values[i];
            }
        }
    }
}
