//! Which exception each of Rust's errors becomes.

use std::io;

use pyo3::exceptions::{PyIndexError, PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::{PyErr, create_exception};

create_exception!(
    anywarp,
    DeviceError,
    PyRuntimeError,
    "A device could not be opened, or its driver or a kernel failed."
);

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// An exception. It exists so that `?` can convert the errors of other crates.
#[derive(Debug)]
pub(crate) struct Error(PyErr);

impl Error {
    pub(crate) fn value(message: impl Into<String>) -> Self {
        Self(PyValueError::new_err(message.into()))
    }

    pub(crate) fn wrong_type(message: impl Into<String>) -> Self {
        Self(PyTypeError::new_err(message.into()))
    }

    pub(crate) fn index(message: impl Into<String>) -> Self {
        Self(PyIndexError::new_err(message.into()))
    }

    pub(crate) fn device(message: impl Into<String>) -> Self {
        Self(DeviceError::new_err(message.into()))
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<anywarp_sys::CallError> for Error {
    fn from(error: anywarp_sys::CallError) -> Self {
        match error.status {
            anywarp_sys::Status::NOT_INITIALIZED => {
                Self::device(format!("{error}; {}", crate::fork::ADVICE))
            }
            _ => Self::device(error.to_string()),
        }
    }
}

impl From<&anywarp_runtime::Error> for Error {
    fn from(error: &anywarp_runtime::Error) -> Self {
        use anywarp_runtime::Error as E;
        match error {
            E::Driver(error) => (*error).into(),
            E::OutOfMemory { .. } => Self(PyMemoryError::new_err(error.to_string())),
            E::WrongDevice { .. } | E::SplitRegistration => Self::value(error.to_string()),
            E::Pageable => Self::value(
                "a kernel cannot reach an array in pageable memory; pin it, or move it to the device",
            ),
            _ => Self::device(error.to_string()),
        }
    }
}

impl From<&anywarp_kv::Error> for Error {
    fn from(error: &anywarp_kv::Error) -> Self {
        use anywarp_kv::Error as E;
        match error {
            E::Runtime(error) => error.into(),
            E::Job(_) => Self::device(error.to_string()),
            E::OutOfRange { .. } => Self::index(error.to_string()),
            _ => Self::value(error.to_string()),
        }
    }
}

impl From<anywarp_runtime::Error> for Error {
    fn from(error: anywarp_runtime::Error) -> Self {
        Self::from(&error)
    }
}

impl From<anywarp_kv::Error> for Error {
    fn from(error: anywarp_kv::Error) -> Self {
        Self::from(&error)
    }
}

impl From<anywarp_kv_files::Error> for Error {
    fn from(error: anywarp_kv_files::Error) -> Self {
        use anywarp_kv_files::Error as E;
        match error {
            E::Device(error) => error.into(),
            // The kind chooses the subclass of `OSError`, and the message keeps the path.
            E::Read { ref cause, .. } | E::Write { ref cause, .. } => {
                Self(io::Error::new(cause.kind(), error.to_string()).into())
            }
            _ => Self::value(error.to_string()),
        }
    }
}
