//! The table of entry points, and the ways to fill it.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fmt;

use crate::*;

/// One driver's entry points.
///
/// Each has a method that turns its status into a `Result`. Calling one that the driver lacks
/// gives [`Status::CALL_REQUIRES_NEWER_DRIVER`]; [`Table::entries`] tells beforehand.
///
/// Safe code trusts a table to be a driver, and so cannot make one up:
///
/// ```compile_fail,E0451
/// let table = anywarp_sys::Table { entries: Default::default() };
/// ```
pub struct Table {
    entries: Entries,
}

impl Table {
    /// The file name of NVIDIA's driver library on this platform.
    pub const LIBRARY: &str = if cfg!(windows) {
        "nvcuda.dll"
    } else {
        "libcuda.so.1"
    };

    /// The raw function pointers.
    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    /// Loads the driver that the system's loader finds.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: the library of this name is a CUDA driver.
        unsafe { Self::load_from(Self::LIBRARY) }
    }

    /// Loads a driver library. It is never unloaded, since a driver's threads outlive its callers.
    ///
    /// # Safety
    ///
    /// The library must be a CUDA driver: its initialisers run, and its exports are trusted to
    /// have the signatures of `cuda.h`.
    pub unsafe fn load_from(path: impl AsRef<OsStr>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        // SAFETY: the caller vouches for the library.
        let library = unsafe { libloading::Library::new(path) }.map_err(|source| LoadError {
            library: path.to_string_lossy().into_owned(),
            source,
        })?;
        let library = std::mem::ManuallyDrop::new(library);
        let lookup = |name: &CStr| {
            // SAFETY: the symbol is read as a bare address.
            let symbol = unsafe { library.get::<*const c_void>(name.to_bytes_with_nul()) };
            symbol.map_or(std::ptr::null(), |symbol| *symbol)
        };
        // SAFETY: the caller vouches for the signatures, and the library stays loaded.
        Ok(unsafe { Self::from_lookup(lookup) })
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").finish_non_exhaustive()
    }
}

/// The driver library could not be loaded.
#[derive(Debug, thiserror::Error)]
#[error("cannot load {library}")]
pub struct LoadError {
    /// The name or path that was tried.
    pub library: String,
    /// What the system's loader said.
    pub source: libloading::Error,
}

/// A driver call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} failed: {status}")]
pub struct CallError {
    /// The entry point, as the driver exports it.
    pub call: &'static str,
    /// What it returned.
    pub status: Status,
}

impl CallError {
    /// Whether the driver has no such entry point.
    pub fn is_missing(&self) -> bool {
        self.status == Status::CALL_REQUIRES_NEWER_DRIVER
    }

    #[inline]
    pub(crate) fn check(call: &'static str, status: Option<Status>) -> Result<(), Self> {
        match status.unwrap_or(Status::CALL_REQUIRES_NEWER_DRIVER) {
            Status::SUCCESS => Ok(()),
            status => Err(Self { call, status }),
        }
    }
}

// An entry is loaded by its first symbol, the one that the oldest drivers have.
macro_rules! table {
    ($(
        $name:ident($($arg:ident: $ty:ty),*) = $symbol:ident $since:literal $(+ $suffix:ident)?
            $(, $alias:ident $alias_since:literal $(+ $alias_suffix:ident)?)*;
    )*) => {
        /// A function pointer for each entry point, or `None` where the driver has none.
        #[derive(Clone, Copy, Default)]
        #[non_exhaustive]
        pub struct Entries {$(
            #[doc = concat!("`", stringify!($symbol), "`.")]
            pub $name: Option<unsafe extern "C" fn($($ty),*) -> Status>,
        )*}

        impl Table {
            /// Fills a table from a lookup by exported name, which gives null for what is absent.
            ///
            /// # Safety
            ///
            /// Each address must stay valid, and be a function with that name's signature.
            #[allow(clippy::missing_transmute_annotations, reason = "the field gives the type")]
            pub unsafe fn from_lookup(mut lookup: impl FnMut(&CStr) -> *const c_void) -> Self {
                let mut find = |name: &str| {
                    CStr::from_bytes_with_nul(name.as_bytes()).map_or(std::ptr::null(), &mut lookup)
                };
                let entries = Entries {$(
                    // SAFETY: null is `None`, and the caller vouches for any other address.
                    $name: unsafe { std::mem::transmute(find(concat!(stringify!($symbol), "\0"))) },
                )*};
                Self { entries }
            }

            $(
                #[doc = concat!("Calls `", stringify!($symbol), "`.")]
                ///
                /// # Safety
                ///
                /// The arguments must be as the CUDA driver API requires.
                #[inline]
                #[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
                pub unsafe fn $name(&self, $($arg: $ty),*) -> Result<(), CallError> {
                    // SAFETY: the caller upholds the entry point's contract.
                    let status = self.entries.$name.map(|entry| unsafe { entry($($arg),*) });
                    CallError::check(stringify!($symbol), status)
                }
            )*
        }
    };
}

for_each_driver_call!(table);
