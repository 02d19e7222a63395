//! What stands for `shared.rs` on other systems than Linux.

use anywarp_sys::Status;

use crate::Result;

pub(crate) enum Pages {}

impl Pages {
    pub(crate) fn new(_: usize) -> Result<Self> {
        Err(Status::NOT_SUPPORTED)
    }

    pub(crate) fn address(&self) -> u64 {
        match *self {}
    }

    pub(crate) unsafe fn alias_at(&self, _: u64, _: usize) -> Result {
        match *self {}
    }
}

pub(crate) unsafe fn replace_with_scratch(_: u64, _: usize) -> Result {
    Err(Status::NOT_SUPPORTED)
}
