//! The operators, against references in `f64`.

mod matrix;
mod reference;
