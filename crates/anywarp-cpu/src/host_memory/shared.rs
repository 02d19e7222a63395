//! Pages that can be mapped at several addresses, on Linux.

use std::os::fd::FromRawFd;

use anywarp_sys::Status;
use memmap2::MmapRaw;

use crate::abi::pointer;
use crate::{Result, require};

/// Held as a mapping and not as a descriptor, of which a process may have only a thousand.
pub(crate) struct Pages(MmapRaw);

impl Pages {
    pub(crate) fn new(len: usize) -> Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"anywarp".as_ptr(), libc::MFD_CLOEXEC) };
        require(descriptor >= 0, Status::OUT_OF_MEMORY)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let file = unsafe { std::fs::File::from_raw_fd(descriptor) };
        let map = file
            .set_len(len as u64)
            .and_then(|()| MmapRaw::map_raw(&file));
        map.map(Self).map_err(|_| Status::OUT_OF_MEMORY)
    }

    /// Where the pages are mapped for as long as they live.
    pub(crate) fn address(&self) -> u64 {
        self.0.as_mut_ptr().expose_provenance() as u64
    }

    /// # Safety
    ///
    /// The range must be the caller's, with no reference into it, and no longer than the pages.
    pub(crate) unsafe fn alias_at(&self, address: u64, len: usize) -> Result {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let from = self.0.as_mut_ptr().cast();
        let to = pointer::<libc::c_void>(address);
        // SAFETY: an old size of zero duplicates a shared mapping, over the caller's range.
        let mapped = unsafe { libc::mremap(from, 0, len, flags, to) };
        require(mapped != libc::MAP_FAILED, Status::OUT_OF_MEMORY)
    }
}

/// # Safety
///
/// The range must be the caller's, with no reference into it.
pub(crate) unsafe fn replace_with_scratch(address: u64, len: usize) -> Result {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    // SAFETY: the caller owns the pages that this replaces.
    let mapped = unsafe { libc::mmap(pointer(address), len, protection, flags, -1, 0) };
    require(mapped != libc::MAP_FAILED, Status::OUT_OF_MEMORY)
}
