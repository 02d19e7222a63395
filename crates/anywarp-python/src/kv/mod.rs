//! What `anywarp.kv` exports.

mod axes;
mod cache;
mod files;
mod jobs;
mod layout;
mod mover;
mod raw;
mod shape;
mod sides;
mod transfer;
mod wire;

use pyo3::prelude::*;

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<cache::Cache>()?;
    module.add_class::<files::Source>()?;
    module.add_class::<wire::Wire>()?;
    module.add_class::<wire::Segment>()?;
    shape::add_to(module)?;
    layout::add_to(module)?;
    transfer::add_to(module)?;
    jobs::add_to(module)?;
    mover::add_to(module)?;
    raw::add_to(module)
}
