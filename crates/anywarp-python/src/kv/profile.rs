//! A mover's profile, as nested dictionaries.

use anywarp_kv::{BusProfile, CopyCall, DirectionProfile, Route};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{Error, Result};

/// A field of a profile.
trait Field {
    fn get<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>>;
    fn set(&mut self, value: &Bound<'_, PyAny>) -> Result<()>;
}

pub(super) fn to_dict<'py>(py: Python<'py>, profile: &BusProfile) -> Result<Bound<'py, PyAny>> {
    profile.get(py)
}

/// Sets the fields that `changes` names, and leaves the others.
pub(super) fn update(profile: &mut BusProfile, changes: &Bound<'_, PyDict>) -> Result<()> {
    profile.set(changes)
}

macro_rules! structs {
    ($($type:ty { $($field:ident),* $(,)? })*) => {$(
        impl Field for $type {
            fn get<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
                let fields = PyDict::new(py);
                $(fields.set_item(stringify!($field), self.$field.get(py)?)?;)*
                Ok(fields.into_any())
            }

            fn set(&mut self, value: &Bound<'_, PyAny>) -> Result<()> {
                for (name, value) in value.cast::<PyDict>().map_err(PyErr::from)? {
                    match name.extract()? {
                        $(stringify!($field) => self.$field.set(&value)?,)*
                        _ => return Err(unknown(&name, &[$(stringify!($field)),*])),
                    }
                }
                Ok(())
            }
        }
    )*};
}

structs! {
    BusProfile {
        offload,
        onboard,
        call_cost_bytes,
        page_bytes,
        sparse_row_cost_bytes,
        layer_by_layer,
        small_transfer_bytes,
        min_chunk_bytes,
        first_chunk_bytes,
        share_of_best_speed,
        large_piece_bytes,
        min_packed_pieces,
        preferred_route,
        preferred_copy_call,
    }
    DirectionProfile {
        zero_copy_speed,
        bytes_in_flight,
        target_speed,
        batch_entry_cost_bytes,
        host_entry_cost_bytes,
        max_entries_per_gib,
        burst_bytes,
        min_batched_piece_bytes,
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn get<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
                Ok(self.into_bound_py_any(py)?)
            }

            fn set(&mut self, value: &Bound<'_, PyAny>) -> Result<()> {
                *self = value.extract()?;
                Ok(())
            }
        }
    )*};
}

numbers!(bool, f64, usize);

/// Each is the name of a variant, as in a `PassReport`, or `None`.
macro_rules! choices {
    ($($type:ident { $($variant:ident),* })*) => {$(
        impl Field for Option<$type> {
            fn get<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
                Ok(self.map(|choice| format!("{choice:?}")).into_bound_py_any(py)?)
            }

            fn set(&mut self, value: &Bound<'_, PyAny>) -> Result<()> {
                *self = match value.extract()? {
                    None => None,
                    $(Some(stringify!($variant)) => Some($type::$variant),)*
                    Some(_) => return Err(unknown(value, &[$(stringify!($variant)),*])),
                };
                Ok(())
            }
        }
    )*};
}

choices! {
    Route { OnDevice, OnHost, ZeroCopy, Staged, Bounced }
    CopyCall { TwoDimensional, Batched, RowByRow }
}

fn unknown(name: &Bound<'_, PyAny>, known: &[&str]) -> Error {
    Error::value(format!(
        "in a profile, {name:?} is not one of {}",
        known.join(", ")
    ))
}
