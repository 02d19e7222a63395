//! The operators, against references in `f64`.

mod attention;
mod decode;
mod matrix;
mod quantised;
mod reference;
mod rowwise;
mod sampling;
