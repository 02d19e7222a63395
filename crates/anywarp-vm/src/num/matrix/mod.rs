//! Matrices spread over the registers of a warp, and their products.
//!
//! # Design
//!
//! A double holds every element, every product of two narrower elements, and every integer sum
//! exactly. So one loop, on the host's fused multiply-add, serves all types. It works on *panels*:
//! a matrix is cut into bands of eight rows, and each band is stored as a list of [`Column`]s, of
//! one vector each. B is kept as its transpose, so that A and B have the same form.
//!
//! ```text
//! registers --Fragment::read--> panels --Product--> panels --Fragment::write--> registers
//! ```
//!
//! Nearly every [`Fragment`] gives row `g` of a band to lanes `4g` to `4g + 3`. One shuffle of a
//! register, which gathers lanes 0, 4, 8 and so on, therefore yields four whole columns. For
//! example, the first A register of `mma.m16n8k16.f16` gives columns 0, 2, 4 and 6 of the upper band
//! from its low halves, and columns 1, 3, 5 and 7 from its high halves.

mod element;
mod fragment;
mod product;
mod sparse;
pub(crate) mod tile;

pub(crate) use element::Element;
pub(crate) use fragment::Fragment;
pub(crate) use product::{Panels, Product};
pub(crate) use sparse::Sparsity;

use crate::simd::WARP;

/// One 32-bit register of each lane in a warp. A double takes two, with its low half first.
pub(crate) type WarpRegister = [u32; WARP];

/// The rows in a band of a matrix.
pub(crate) const BAND: usize = 8;

/// One column of a band.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Column([f64; BAND]);
