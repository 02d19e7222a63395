//! The operators, against references in `f64`.

mod attention;
mod decode;
mod gemm;
mod matrix;
mod quantised;
mod reference;
mod rowwise;
mod sampling;
