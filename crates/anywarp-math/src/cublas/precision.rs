//! The mixtures of types that a product may have.

use super::argument::Argument;
use super::{Code, Error, Result};
use crate::linear::DataType::{self, *};

/// `cublasComputeType_t`. Its members that let a GPU lose precision for speed are not told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compute {
    F16,
    F32,
    F64,
    I32,
}

impl Compute {
    /// Before CUDA 11 cuBLAS took a `cudaDataType` here, and C programs still pass those.
    pub(super) fn new(code: Code) -> Result<Self> {
        match DataType::from_code(code) {
            Some(R16F) => Ok(Self::F16),
            Some(R32F | C32F) => Ok(Self::F32),
            Some(R64F | C64F) => Ok(Self::F64),
            Some(R32I) => Ok(Self::I32),
            _ => Self::exactly(code),
        }
    }

    /// cuBLASLt takes only the enumeration's own members.
    pub(super) fn exactly(code: Code) -> Result<Self> {
        match code {
            64 | 65 => Ok(Self::F16),
            68 | 69 | 74 | 75 | 77 | 78 => Ok(Self::F32),
            70 | 71 | 79 => Ok(Self::F64),
            72 | 73 => Ok(Self::I32),
            _ => Err(Error::Unsupported(format!("cublasComputeType_t {code}"))),
        }
    }

    /// The type of `alpha` and `beta`, if the matrices of `C = A * B` may have their types.
    pub(super) fn scale_type(self, [a, b, c]: [Argument; 3]) -> Result<DataType> {
        let types = [a, b, c].map(|it| it.data_type);
        let scale_type = match (self, types) {
            (Self::F16, [R16F, R16F, R16F]) => R16F,
            (Self::F32, [R16F, R16F, R16F | R32F] | [R16BF, R16BF, R16BF | R32F]) => R32F,
            (Self::F32, [R8I, R8I, R32F] | [R32F, R32F, R32F]) => R32F,
            (Self::F32, [C8I, C8I, C32F] | [C32F, C32F, C32F]) => C32F,
            (Self::F64, [R64F, R64F, R64F]) => R64F,
            (Self::F64, [C64F, C64F, C64F]) => C64F,
            (Self::I32, [R8I, R8I, R32I]) => R32I,
            _ => {
                let mixture = format!("the types {types:?} and the compute type {self:?}");
                return Err(Error::Unsupported(mixture));
            }
        };
        if self == Self::I32 && !(a.is_aligned_to(4) && b.is_aligned_to(4)) {
            let problem =
                "integer matrices whose columns are not aligned to 4 bytes, nor does a GPU";
            return Err(Error::Unsupported(problem.into()));
        }
        Ok(scale_type)
    }
}
