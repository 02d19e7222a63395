//! A type as a value, by which `select` chooses an instance.

use std::any::{TypeId, type_name};
use std::fmt;

/// Stands for a marker type at run time.
///
/// A kernel's `select` takes one for each type parameter that is in no parameter's type. A model's
/// settings can hold it, and one value serves every kernel that lists that type.
#[derive(Clone, Copy, Debug)]
pub struct Marker {
    id: TypeId,
    name: &'static str,
}

impl Marker {
    /// The value that stands for `T`.
    #[inline]
    pub fn of<T: 'static>() -> Self {
        Self {
            id: TypeId::of::<T>(),
            name: type_name::<T>(),
        }
    }
}

impl PartialEq for Marker {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Marker {}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
