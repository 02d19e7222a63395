//! The version of the stored formats.

/// The newest version of the stored formats, and the one that we write. A file of version 1 is also a
/// valid file of version 2, so one reader serves both.
pub(crate) const VERSION: u32 = 2;
