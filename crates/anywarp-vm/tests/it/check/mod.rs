//! The checker: pairs of kernels with and without a fault, and random ones against a plain model.

mod addresses;
mod model;
mod pairs;
mod shortcuts;
mod state;
mod wording;
