//! What the system can do with pages, where it can. Each has a slower or laxer way elsewhere.

use std::ops::Range;

use memmap2::MmapMut;

/// The size of the machine's memory.
pub(crate) fn physical_bytes() -> Option<u64> {
    #[cfg(target_os = "linux")]
    {
        let names = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE];
        // SAFETY: the call takes any name.
        let [pages, size] = names.map(|name| u64::try_from(unsafe { libc::sysconf(name) }).ok());
        pages?.checked_mul(size?)
    }
    #[cfg(not(target_os = "linux"))]
    None
}

/// Gives some pages back, so that they read as zeros and take no memory. Says whether it did.
///
/// # Safety
///
/// The range must be whole pages of private anonymous memory, which the caller may overwrite.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) unsafe fn discard(range: Range<u64>) -> bool {
    #[cfg(target_os = "linux")]
    {
        let start = crate::abi::pointer(range.start);
        let len = range.end - range.start;
        // SAFETY: the caller vouches for the range.
        unsafe { libc::madvise(start, len as usize, libc::MADV_DONTNEED) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// Gives `new` the pages of `old`, which has the same length and keeps its addresses. Says whether
/// it did. `None` if the attempt cost `new` its own.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables, unused_mut))]
pub(super) fn hand_over(old: &mut MmapMut, mut new: MmapMut) -> Option<(MmapMut, bool)> {
    #[cfg(target_os = "linux")]
    {
        const DONT_UNMAP: libc::c_int = 4;
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | DONT_UNMAP;
        let from = old.as_mut_ptr().cast();
        let to = new.as_mut_ptr();
        let len = new.len();
        assert_eq!(old.len(), len);
        // SAFETY: both maps are borrowed exclusively, and stay mapped.
        if unsafe { libc::mremap(from, len, len, flags, to) } != libc::MAP_FAILED {
            return Some((new, true));
        }
        // An old kernel refuses the flag before it unmaps the target. Other failures come after.
        if std::io::Error::last_os_error().raw_os_error() != Some(libc::EINVAL) {
            std::mem::forget(new);
            return None;
        }
    }
    Some((new, false))
}

/// Whether the page of a byte could be pinned, as far as the system tells.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn can_pin(address: u64, for_writing: bool) -> bool {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: the call takes any name.
        let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let page = crate::abi::pointer(address - address % size);
        // SAFETY: this advice changes no contents, and the system checks the address.
        let populate = |len, advice| unsafe { libc::madvise(page, len, advice) } == 0;
        let advice = match for_writing {
            true => libc::MADV_POPULATE_WRITE,
            false => libc::MADV_POPULATE_READ,
        };
        // An old kernel refuses the advice even for no bytes.
        populate(1, advice) || !populate(0, advice)
    }
    #[cfg(not(target_os = "linux"))]
    true
}

/// The size of a page.
pub(crate) fn size() -> u64 {
    #[cfg(unix)]
    // SAFETY: the call takes any name.
    return unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    #[cfg(not(unix))]
    4096
}

/// Asks for huge pages for a large block, which makes first touches several times cheaper.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn prefer_huge(map: &MmapMut, len: usize) {
    #[cfg(target_os = "linux")]
    if len >= 4 << 20 {
        let _ = map.advise(memmap2::Advice::HugePage);
    }
}

/// How many bytes of addresses the process may have.
pub(super) fn address_limit() -> u64 {
    #[cfg(target_os = "linux")]
    {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: `limit` is valid for the write.
        unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
        limit.rlim_cur
    }
    #[cfg(not(target_os = "linux"))]
    u64::MAX
}

/// Sets addresses aside for good. Every access to them faults.
pub(super) fn reserve(len: u64) -> Option<Range<u64>> {
    // SAFETY: with no address given, nothing is replaced.
    unsafe { map_closed(None, len) }.map(|start| start..start + len)
}

/// Makes a range as [`reserve`] left it.
///
/// # Safety
///
/// The range must be whole pages of the caller's, with no reference into them.
pub(super) unsafe fn reserve_again(range: Range<u64>) {
    // SAFETY: the contract is the same.
    unsafe { map_closed(Some(range.start), range.end - range.start) };
}

#[cfg_attr(not(unix), allow(unused_variables))]
unsafe fn map_closed(at: Option<u64>, len: u64) -> Option<u64> {
    #[cfg(unix)]
    {
        let fixed = at.map_or(0, |_| libc::MAP_FIXED);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | fixed;
        let start = crate::abi::pointer(at.unwrap_or(0));
        // SAFETY: the caller owns any pages that this replaces.
        let start = unsafe { libc::mmap(start, len as usize, libc::PROT_NONE, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| crate::abi::address_of(start))
    }
    #[cfg(not(unix))]
    None
}

/// What the host is kept from doing to a page, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    Open,
    ReadOnly,
    Closed,
}

/// Makes each access that `protection` forbids a segmentation fault.
///
/// # Safety
///
/// The range must be whole pages of the caller's.
#[cfg_attr(not(unix), allow(unused_variables))]
pub(crate) unsafe fn protect(range: Range<u64>, protection: Protection) {
    #[cfg(unix)]
    {
        let allowed = match protection {
            Protection::Open => libc::PROT_READ | libc::PROT_WRITE,
            Protection::ReadOnly => libc::PROT_READ,
            Protection::Closed => libc::PROT_NONE,
        };
        let len = (range.end - range.start) as usize;
        // SAFETY: the caller owns the pages.
        unsafe { libc::mprotect(crate::abi::pointer(range.start), len, allowed) };
    }
}
