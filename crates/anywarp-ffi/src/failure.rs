//! Errors as C sees them: a `cudaError_t`, and words for it.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anywarp_runtime::{DeviceError, Error};
use anywarp_sys::{CallError, Status};

/// `cudaErrorInsufficientDriver`, which the driver has no code for. The runtime API gives the
/// driver's other codes the same numbers.
const INSUFFICIENT_DRIVER: Status = Status(35);

/// Why an exported function failed.
#[derive(Debug)]
pub struct Failure {
    status: Status,
    detail: String,
}

impl Failure {
    fn new(status: Status, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self { status, detail }
    }

    /// `cudaErrorInvalidValue`.
    pub fn invalid(detail: impl ToString) -> Self {
        Self::new(Status::INVALID_VALUE, detail)
    }

    /// `cudaErrorInvalidDevice`, for a negative ordinal.
    pub fn bad_ordinal(ordinal: c_int) -> Self {
        Self::new(Status::INVALID_DEVICE, format!("{ordinal} is negative"))
    }

    /// The `cudaError_t`.
    pub fn code(&self) -> c_int {
        self.status.0 as c_int
    }

    /// CUDA's wording, and then ours.
    pub fn message(&self) -> String {
        let cuda = match self.status {
            INSUFFICIENT_DRIVER => "CUDA driver version is insufficient for CUDA runtime version",
            status => status.description().unwrap_or("unknown error"),
        };
        match self.detail.contains(cuda) {
            true => self.detail.clone(),
            false => format!("{cuda}: {}", self.detail),
        }
    }
}

/// Runs the body of an exported function, and turns a panic into a failure.
pub fn guard<T>(body: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    let panicked = |_| Err(Failure::new(Status::UNKNOWN, "a bug in anywarp"));
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked)
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::new(error.status, error)
    }
}

impl From<DeviceError> for Failure {
    fn from(error: DeviceError) -> Self {
        Error::from(error).into()
    }
}

fn device_status(error: &DeviceError) -> Status {
    match error {
        DeviceError::NoDriver | DeviceError::BrokenDriver(_) | DeviceError::OldDriver { .. } => {
            INSUFFICIENT_DRIVER
        }
        DeviceError::NoGpu
        | DeviceError::NoKernelModule { .. }
        | DeviceError::UnusableGpu { .. } => Status::NO_DEVICE,
        DeviceError::BadOrdinal { .. } => Status::INVALID_DEVICE,
        DeviceError::Driver(cause) => cause.status,
        _ => Status::INVALID_VALUE,
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(status_of(&error), error)
    }
}

fn status_of(error: &Error) -> Status {
    match error {
        Error::Device(error) => device_status(error),
        Error::Driver(cause) | Error::Jit { cause, .. } | Error::Launch { cause, .. } => {
            cause.status
        }
        Error::OutOfMemory { .. } => Status::OUT_OF_MEMORY,
        Error::NoUsablePtx { .. } => Status::NO_BINARY_FOR_GPU,
        _ => Status::INVALID_VALUE,
    }
}

impl From<&anywarp_graph::Error> for Failure {
    fn from(error: &anywarp_graph::Error) -> Self {
        let status = match &*error.cause {
            anywarp_graph::Cause::Device(cause) => status_of(cause),
            _ => Status::INVALID_VALUE,
        };
        Self::new(status, error)
    }
}
