//! What a call returns, and what it says when it fails.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Code;

pub(super) type Result<T = ()> = std::result::Result<T, Error>;

pub(super) enum Error {
    /// There is no such handle, or no device.
    NotInitialised,
    /// What is wrong with an argument.
    Invalid(String),
    /// A bad argument that NVIDIA's library passes on, and so fails with another status.
    Unchecked(Status, String),
    /// What was asked for, in words that can follow "with".
    Unsupported(String),
    /// The driver refused a copy.
    Copy(anywarp_sys::Status),
    /// The driver refused the work, as it does once the context has failed.
    Launch,
}

/// Fails with [`Error::Invalid`] and this message, unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::cublas::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(super) use ensure;

impl Error {
    /// Gives a bad argument the status that NVIDIA's library fails with, which does not check it.
    pub(super) fn failing_as(self, status: Status) -> Self {
        match self {
            Self::Invalid(problem) => Self::Unchecked(status, problem),
            other => other,
        }
    }
}

macro_rules! statuses {
    ($($status:ident = $code:literal, $name:literal, $text:literal;)*) => {
        /// `cublasStatus_t`.
        #[repr(u32)]
        #[derive(Clone, Copy)]
        pub(super) enum Status {
            $($status = $code,)*
        }

        const DESCRIPTIONS: &[(Status, &CStr, &CStr)] = &[$((Status::$status, $name, $text),)*];
    };
}

// Programs print these texts, and some compare them, so they are NVIDIA's.
statuses! {
    Success = 0, c"CUBLAS_STATUS_SUCCESS", c"success";
    NotInitialized = 1, c"CUBLAS_STATUS_NOT_INITIALIZED", c"the library was not initialized";
    AllocFailed = 3, c"CUBLAS_STATUS_ALLOC_FAILED", c"the resource allocation failed";
    InvalidValue = 7, c"CUBLAS_STATUS_INVALID_VALUE",
        c"an unsupported value or parameter was passed to the function";
    ArchMismatch = 8, c"CUBLAS_STATUS_ARCH_MISMATCH",
        c"the function requires an architectural feature absent from the device";
    MappingError = 11, c"CUBLAS_STATUS_MAPPING_ERROR", c"an access to GPU memory space failed";
    ExecutionFailed = 13, c"CUBLAS_STATUS_EXECUTION_FAILED",
        c"the function failed to launch on the GPU";
    InternalError = 14, c"CUBLAS_STATUS_INTERNAL_ERROR", c"an internal operation failed";
    NotSupported = 15, c"CUBLAS_STATUS_NOT_SUPPORTED",
        c"the requested functionality is not supported";
    LicenseError = 16, c"CUBLAS_STATUS_LICENSE_ERROR", c"the license check failed";
}

/// Runs the call `name`, explains a refusal on standard error, and lets no panic out.
pub(super) fn guard(name: &str, call: impl FnOnce() -> Result) -> Status {
    let refuse = |status, problem| {
        crate::tell_once(format!("{name} is refused: {problem}"));
        status
    };
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => Status::Success,
        Ok(Err(Error::NotInitialised)) => Status::NotInitialized,
        Ok(Err(Error::Invalid(problem))) => refuse(Status::InvalidValue, problem),
        Ok(Err(Error::Unchecked(status, problem))) => refuse(status, problem),
        Ok(Err(Error::Unsupported(feature))) => {
            crate::note_unsupported(&format!("{name} with {feature}"));
            Status::NotSupported
        }
        Ok(Err(Error::Copy(status))) => {
            crate::tell_once(format!("{name} cannot copy: {status}"));
            Status::MappingError
        }
        Ok(Err(Error::Launch)) => Status::ExecutionFailed,
        Err(_) => Status::InternalError,
    }
}

/// The name and the text of a status.
fn describe(code: Code) -> [*const c_char; 2] {
    let found = DESCRIPTIONS.iter().find(|(it, ..)| *it as Code == code);
    let texts = found.map_or([c"unrecognized status"; 2], |&(_, name, text)| [name, text]);
    texts.map(CStr::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusName(status: Code) -> *const c_char {
    describe(status)[0]
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusString(status: Code) -> *const c_char {
    describe(status)[1]
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusName(status: Code) -> *const c_char {
    describe(status)[0]
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusString(status: Code) -> *const c_char {
    describe(status)[1]
}
