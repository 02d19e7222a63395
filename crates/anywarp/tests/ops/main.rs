//! The operators, against references in `f64`.

mod decode;
mod matrix;
mod reference;
