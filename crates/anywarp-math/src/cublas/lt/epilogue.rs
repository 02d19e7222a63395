//! What may follow a product: a bias, an activation, or their gradients.
//!
//! The auxiliary matrix carries what a backward pass needs from the forward one. For GELU that is
//! its input, and for ReLU it is a bit for each element, which is set where the input was positive.

use anywarp_sys::DevicePtr;
use num_complex::Complex64;

use super::descriptor::{Matmul, NO_TYPE};
use crate::cublas::argument::Argument;
use crate::cublas::{Code, Error, Result, Status, ensure};
use crate::driver::{Memory, Outcome};
use crate::linear::{DataType, Matrix, Number, Operand, Product};

#[derive(Clone, Copy)]
pub(super) struct Epilogue {
    activation: Option<Activation>,
    bias: Option<(Bias, Operand)>,
    auxiliary: Option<Operand>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activation {
    Relu,
    Gelu,
    ReluGradient,
    GeluGradient,
}

/// What is done with the bias vector.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bias {
    /// It is added to each column, before the activation.
    Add,
    /// It gets the sums of the rows of the result.
    SumOfResult,
    /// It gets the sums of `op(A)` over `k`.
    SumOfA,
    SumOfB,
}

/// The bit of `cublasLtEpilogue_t` that asks for an auxiliary matrix.
const AUXILIARY: u32 = 128;

impl Epilogue {
    /// The epilogue of a product whose result is `d`, and whose `A` to `D` have these orders.
    pub(super) fn new(matmul: &Matmul, d: Operand, is_row_major: [bool; 4]) -> Result<Self> {
        use Activation::*;
        let (activation, bias) = match matmul.epilogue {
            0 | 1 => (None, None),
            4 => (None, Some(Bias::Add)),
            2 | 130 => (Some(Relu), None),
            6 | 134 => (Some(Relu), Some(Bias::Add)),
            32 | 160 => (Some(Gelu), None),
            36 | 164 => (Some(Gelu), Some(Bias::Add)),
            136 => (Some(ReluGradient), None),
            152 => (Some(ReluGradient), Some(Bias::SumOfResult)),
            192 => (Some(GeluGradient), None),
            208 => (Some(GeluGradient), Some(Bias::SumOfResult)),
            256 => (None, Some(Bias::SumOfA)),
            512 => (None, Some(Bias::SumOfB)),
            other => return Err(Error::Invalid(format!("{other} is no cublasLtEpilogue_t"))),
        };
        if d.data_type.is_complex() && (activation.is_some() || bias.is_some()) {
            return Err(Error::Unsupported("an epilogue on complex matrices".into()));
        }
        for chosen in [matmul.bias_type, matmul.auxiliary_type] {
            ensure!(
                [NO_TYPE, d.data_type as Code].contains(&chosen),
                "the bias and the auxiliary matrix must have the type of D"
            );
        }
        let [a_is_row_major, .., d_is_row_major] = is_row_major;
        let lacks_kernel = match bias {
            Some(_) if d_is_row_major => Some("a bias and a row-major D"),
            Some(Bias::SumOfA) if matmul.on_a != 0 || a_is_row_major => {
                Some("BGRADA and a transposed or row-major A")
            }
            Some(Bias::SumOfB) if matmul.on_b == 0 => Some("BGRADB and a B that is not transposed"),
            _ => None,
        };
        if let Some(mixture) = lacks_kernel {
            return Err(Error::Unsupported(format!("{mixture}, nor does a GPU")));
        }
        let kept = activation.filter(|_| matmul.epilogue & AUXILIARY != 0);
        Ok(Self {
            activation,
            bias: bias.map(|bias| (bias, bias_vector(matmul, bias, d))),
            auxiliary: kept.map(|it| auxiliary(matmul, it, d)).transpose()?,
        })
    }

    pub(super) fn pointers(&self) -> impl Iterator<Item = DevicePtr> {
        let bias = self.bias.map(|(_, vector)| vector);
        bias.into_iter().chain(self.auxiliary).map(|it| it.pointer)
    }

    pub(super) fn require_pointers(&self, matmul: &Matmul) -> Result {
        ensure!(
            self.bias.is_some() || matmul.bias == 0,
            "a bias pointer is set, but the epilogue has no bias"
        );
        ensure!(
            self.bias.is_none_or(|(_, it)| it.pointer != 0),
            "the bias pointer is null"
        );
        if self.auxiliary.is_some_and(|it| it.pointer == 0) {
            let problem = "the auxiliary pointer is null";
            return Err(Error::Unchecked(Status::NotSupported, problem.into()));
        }
        Ok(())
    }

    /// Changes the result of one member of the batch, and stores any other outputs.
    pub(super) fn apply<T: Number>(
        &self,
        memory: &mut Memory<'_>,
        index: usize,
        product: &Product,
        result: &mut Matrix<T>,
    ) -> Outcome {
        if let Some((Bias::Add, vector)) = self.bias {
            let bias = vector.member(memory, index)?.load::<T>(memory)?;
            result.update(|row, _, value| value + bias[(row, 0)]);
        }
        if let Some(activation) = self.activation {
            let auxiliary = self.auxiliary.map(|it| it.member(memory, index));
            activation.apply(memory, auxiliary.transpose()?, result)?;
        }
        let Some((bias, vector)) = self.bias else {
            return Ok(());
        };
        let mut load = |input: Operand| input.member(memory, index)?.load::<T>(memory);
        let sums = match bias {
            Bias::Add => return Ok(()),
            Bias::SumOfResult => result.row_sums(),
            Bias::SumOfA => load(product.a)?.row_sums(),
            Bias::SumOfB => load(product.b.transposed())?.row_sums(),
        };
        vector.member(memory, index)?.store(memory, sums)
    }
}

impl Activation {
    fn apply<T: Number>(
        self,
        memory: &mut Memory<'_>,
        auxiliary: Option<Operand>,
        result: &mut Matrix<T>,
    ) -> Outcome {
        let real = |value: T| value.widen().re;
        let number = |value: f64| T::narrow(Complex64::from(value));
        match (self, auxiliary) {
            (Self::Relu, _) => {
                if let Some(mask) = auxiliary {
                    let mut bytes = mask.zeros::<f64>(memory, 0)?;
                    for (row, column) in result.places().filter(|&it| real(result[it]) > 0.0) {
                        bytes[(row / 8, column)] += f64::from(1 << (row % 8));
                    }
                    mask.store(memory, bytes)?;
                }
                result.update(|_, _, it| if real(it) < 0.0 { T::zero() } else { it });
            }
            (Self::Gelu, _) => {
                if let Some(input) = auxiliary {
                    input.store(memory, result.clone())?;
                }
                result.update(|_, _, value| number(gelu(real(value)).0));
            }
            (Self::ReluGradient, Some(mask)) => {
                let bytes = mask.load::<f64>(memory)?;
                let is_set = |row, column| bytes[(row / 8, column)] as u8 >> (row % 8) & 1 != 0;
                result.update(|row, column, it| if is_set(row, column) { it } else { T::zero() });
            }
            (Self::GeluGradient, Some(input)) => {
                let input = input.updated().load::<f64>(memory)?;
                result.update(|row, column, value| value * number(gelu(input[(row, column)]).1));
            }
            (Self::ReluGradient | Self::GeluGradient, None) => {
                unreachable!("each gradient's code has the auxiliary bit")
            }
        }
        Ok(())
    }
}

/// The value and the slope of GELU, in the approximation by `tanh` that cuBLASLt documents.
fn gelu(x: f64) -> (f64, f64) {
    const CUBIC: f64 = 0.044715;
    let scale = std::f64::consts::FRAC_2_PI.sqrt();
    let tanh = (scale * (x + CUBIC * x.powi(3))).tanh();
    let inner_slope = scale * (1.0 + 3.0 * CUBIC * x * x);
    let slope = 0.5 * (1.0 + tanh) + 0.5 * x * (1.0 - tanh * tanh) * inner_slope;
    (0.5 * x * (1.0 + tanh), slope)
}

fn bias_vector(matmul: &Matmul, bias: Bias, d: Operand) -> Operand {
    let [rows, columns] = d.size();
    let vector = Argument::new(c"bias", matmul.bias, d.data_type, 1).strided(matmul.bias_stride);
    vector.any_vector(if bias == Bias::SumOfB { columns } else { rows })
}

fn auxiliary(matmul: &Matmul, activation: Activation, d: Operand) -> Result<Operand> {
    let [rows, columns] = d.size();
    let is_mask = matches!(activation, Activation::Relu | Activation::ReluGradient);
    // A mask's dimensions are given in bits.
    let (of, per_element, multiple) = match is_mask {
        true => (DataType::R8U, 8, 128),
        false => (d.data_type, 1, 1),
    };
    let (leading, stride) = (matmul.auxiliary_leading, matmul.auxiliary_stride);
    ensure!(
        leading % multiple == 0 && stride % multiple == 0,
        "the auxiliary matrix's leading dimension and batch stride are {leading} and {stride}, \
         and must be multiples of {multiple}"
    );
    Argument::new(c"aux", matmul.auxiliary, of, leading / per_element)
        .strided(stride / per_element)
        .matrix([rows.div_ceil(per_element as usize), columns])
}
