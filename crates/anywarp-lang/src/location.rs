//! A position in the user's source that outlives the macro's tokens.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use proc_macro2::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    /// As `file!()` would give it.
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    pub(crate) column: u32,
}

impl From<Span> for Location {
    fn from(span: Span) -> Self {
        let start = span.start();
        Self {
            file: intern(span.file()),
            line: start.line as u32,
            column: start.column as u32 + 1,
        }
    }
}

/// Every instruction has a location, so each file's name is stored only once.
fn intern(name: String) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.get(name.as_str()).copied().unwrap_or_else(|| {
        let name = &*name.leak();
        names.insert(name);
        name
    })
}
