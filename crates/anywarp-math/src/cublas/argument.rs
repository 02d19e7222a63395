//! Checks of the arguments that describe matrices and vectors.

use std::ffi::CStr;

use anywarp_sys::DevicePtr;

use super::{Code, Error, Result, ensure};
use crate::linear::solve::Diagonal;
use crate::linear::{Batching, DataType, Operand, Triangle};

/// A matrix or a vector as a call gives it, without its size.
#[derive(Clone, Copy)]
pub(super) struct Argument {
    name: &'static CStr,
    pointer: DevicePtr,
    pub(super) data_type: DataType,
    /// A matrix's leading dimension, or a vector's increment.
    step: i64,
    batching: Batching,
}

/// `cublasOperation_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    None,
    Transpose,
    ConjugateTranspose,
}

/// `cublasSideMode_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Left,
    Right,
}

impl Argument {
    pub(super) fn new(
        name: &'static CStr,
        pointer: DevicePtr,
        data_type: DataType,
        step: impl Into<i64>,
    ) -> Self {
        Self {
            name,
            pointer,
            data_type,
            step: step.into(),
            batching: Batching::Strided(0),
        }
    }

    /// A batch whose members are this many elements apart.
    pub(super) fn strided(self, stride: i64) -> Self {
        let batching = Batching::Strided(stride);
        Self { batching, ..self }
    }

    /// A batch that is given as an array of pointers.
    pub(super) fn indirect(self) -> Self {
        let batching = Batching::Pointers(match self.name.to_bytes() {
            b"A" => c"Aarray",
            b"B" => c"Barray",
            b"C" => c"Carray",
            b"x" => c"xarray",
            b"y" => c"yarray",
            _ => self.name,
        });
        Self { batching, ..self }
    }

    /// The matrix that is stored with this many rows and columns.
    pub(super) fn matrix(self, size: [usize; 2]) -> Result<Operand> {
        let (name, leading, least) = (self.name.to_string_lossy(), self.step, size[0].max(1));
        ensure!(
            usize::try_from(leading).is_ok_and(|it| it >= least),
            "the leading dimension of {name} is {leading}, and must be at least {least}"
        );
        let matrix = Operand::matrix(self.name, self.pointer, self.data_type, size, leading);
        Ok(matrix.batched(self.batching))
    }

    /// The matrix that has this many rows and columns once the operation is applied.
    pub(super) fn after(
        self,
        operation: Operation,
        [rows, columns]: [usize; 2],
    ) -> Result<Operand> {
        let stored = match operation {
            Operation::None => [rows, columns],
            _ => [columns, rows],
        };
        Ok(operation.apply(self.matrix(stored)?))
    }

    /// A vector whose increment must not be zero, as level 2 of BLAS requires.
    pub(super) fn vector(self, len: usize) -> Result<Operand> {
        let name = self.name.to_string_lossy();
        ensure!(self.step != 0, "the increment of {name} is 0");
        Ok(self.any_vector(len))
    }

    pub(super) fn any_vector(self, len: usize) -> Operand {
        let vector = Operand::vector(self.name, self.pointer, self.data_type, len, self.step);
        vector.batched(self.batching)
    }

    /// The vector that level 1's calls of one vector use. It is empty unless both `n` and the
    /// increment are positive.
    pub(super) fn forward_vector(self, n: i64) -> Operand {
        self.any_vector(if self.step > 0 { length(n) } else { 0 })
    }

    /// Whether the pointer and the step are both multiples of `bytes`.
    pub(super) fn is_aligned_to(self, bytes: usize) -> bool {
        let step = (self.step as usize).wrapping_mul(self.data_type.size());
        step.is_multiple_of(bytes) && self.pointer.is_multiple_of(bytes as u64)
    }
}

impl Operation {
    pub(super) fn new(code: Code) -> Result<Self> {
        let members = [Self::None, Self::Transpose, Self::ConjugateTranspose];
        member(code, members, "cublasOperation_t")
    }

    pub(super) fn apply(self, matrix: Operand) -> Operand {
        match self {
            Self::None => matrix,
            Self::Transpose => matrix.transposed(),
            Self::ConjugateTranspose => matrix.transposed().conjugated(),
        }
    }
}

pub(super) fn side(code: Code) -> Result<Side> {
    member(code, [Side::Left, Side::Right], "cublasSideMode_t")
}

pub(super) fn triangle(code: Code) -> Result<Triangle> {
    member(code, [Triangle::Lower, Triangle::Upper], "cublasFillMode_t")
}

pub(super) fn diagonal(code: Code) -> Result<Diagonal> {
    member(code, [Diagonal::Stored, Diagonal::Unit], "cublasDiagType_t")
}

/// The member of an enumeration that counts from zero.
fn member<T: Copy, const N: usize>(code: Code, members: [T; N], of: &str) -> Result<T> {
    let invalid = || Error::Invalid(format!("{} is no {of} that it takes", code as i32));
    members.get(code as usize).copied().ok_or_else(invalid)
}

pub(super) fn data_type(code: Code) -> Result<DataType> {
    DataType::from_code(code).ok_or_else(|| Error::Unsupported(format!("cudaDataType {code}")))
}

/// A size or a count, which must not be negative.
pub(super) fn size(name: &str, value: impl Into<i64>) -> Result<usize> {
    let value = value.into();
    usize::try_from(value).map_err(|_| Error::Invalid(format!("{name} is {value}")))
}

/// A length in level 1 of BLAS, where a negative one means that there is nothing to do.
pub(super) fn length(n: impl Into<i64>) -> usize {
    usize::try_from(n.into()).unwrap_or(0)
}
