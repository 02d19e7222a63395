//! Stands in for the reader of cubins, in a build for programs that load only text.

use crate::image::CubinError;

pub(crate) const HEADER_BYTES: usize = 4;

pub(crate) fn total_bytes(_header: &[u8]) -> Option<usize> {
    None
}

pub(crate) fn embedded_ptx(_image: &[u8], _sm: u32) -> Result<String, CubinError> {
    Err(CubinError::NoPtx)
}
