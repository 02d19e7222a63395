//! The cache that a conversion reads, in whichever form it is stored.

use crate::cache::Cache;
use crate::hash::ContentHash;
use crate::store::Store;

/// What a stored cache holds, and where that lies in its open files.
pub(crate) struct Input {
    pub(crate) cache: Cache,
    pub(crate) store: Store,
    /// What the contents should hash to, if the form records it.
    pub(crate) hash: Option<ContentHash>,
}
