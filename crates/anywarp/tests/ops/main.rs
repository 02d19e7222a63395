//! The operators, against references in `f64`.

mod attention;
mod decode;
mod decode_example;
mod gemm;
mod matrix;
mod quantised;
mod reference;
mod rowwise;
mod sampling;
