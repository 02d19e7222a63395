//! What `anywarp.kv` exports.

mod axes;
mod cache;
mod files;
mod jobs;
mod layout;
mod mover;
mod profile;
mod raw;
mod shape;
mod sides;
mod transfer;
mod wire;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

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

/// Tells pickle and copy to rebuild a value from its `repr`, which is an expression.
fn reduce_to_repr<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
    let py = value.py();
    let names = PyDict::new(py);
    names.set_item("Layout", py.get_type::<layout::Layout>())?;
    names.set_item("PageFormat", py.get_type::<layout::PageFormat>())?;
    names.set_item("Strides", py.get_type::<layout::Strides>())?;
    names.set_item("Shape", py.get_type::<shape::Shape>())?;
    let eval = py.import("builtins")?.getattr("eval")?;
    (eval, (value.repr()?, names)).into_pyobject(py)
}
