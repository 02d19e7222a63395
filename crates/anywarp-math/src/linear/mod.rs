//! Linear algebra on copies of device memory. Nothing here knows of cuBLAS's handles or statuses.

mod data_type;
mod matrix;
mod number;
mod operand;
mod product;
pub(crate) mod solve;

pub(crate) use data_type::DataType;
pub(crate) use matrix::Matrix;
pub(crate) use number::{Number, with_number};
pub(crate) use operand::{Batching, Operand, Part, Triangle};
pub(crate) use product::{Product, Scale};
