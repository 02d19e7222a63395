//! Adds `-lineinfo` to each use of NVRTC and nvJitLink.
//!
//! Most programs that compile at run time ask for a cubin, which is machine code. With that option
//! the cubin also embeds its PTX and its source lines, which is all that the CPU device needs. It is
//! still a true cubin, so a program that stores it may later load it on a GPU.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{mem, slice};

/// `nvrtcCompileProgram` and `nvJitLinkCreate` both have this signature.
type Entry =
    unsafe extern "C" fn(*mut c_void, count: c_int, options: *const *const c_char) -> c_int;

const LINE_INFO: &CStr = c"-lineinfo";
/// The options that embed PTX already. NVRTC warns if it gets two of them.
const EQUIVALENTS: [&CStr; 5] = [
    LINE_INFO,
    c"--generate-line-info",
    c"-G",
    c"--device-debug",
    c"-g",
];
/// The options with which NVRTC makes input for link-time optimisation. The PTX then comes from the
/// linker, which may refuse to join inputs whose line information has different origins.
const FOR_THE_LINKER: [&CStr; 2] = [c"-dlto", c"--dlink-time-opt"];

/// A process may hold several versions of both libraries, and a C function has no state with which
/// to tell them apart. So each original has a wrapper of its own.
static ORIGINALS: [OnceLock<usize>; 8] = [const { OnceLock::new() }; 8];
const WRAPPERS: [Entry; 8] = [
    wrapper::<0>,
    wrapper::<1>,
    wrapper::<2>,
    wrapper::<3>,
    wrapper::<4>,
    wrapper::<5>,
    wrapper::<6>,
    wrapper::<7>,
];

/// Whether the library at `path` is one of the two.
pub(crate) fn is_compiler(path: &CStr) -> bool {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next();
    name.is_some_and(|name| name.starts_with(b"libnvrtc") || name.starts_with(b"libnvJitLink"))
}

/// The address to use in place of `original`, if that is a function which takes options.
///
/// # Safety
///
/// `original` must be the address of the function `symbol`.
pub(crate) unsafe fn wrap(symbol: &CStr, original: usize) -> Option<usize> {
    let takes_options = match symbol.to_bytes() {
        b"nvrtcCompileProgram" | b"nvJitLinkCreate" => true,
        // nvJitLink's header calls it by a name with a version, such as `__nvJitLinkCreate_13_0`.
        other => other.starts_with(b"__nvJitLinkCreate_"),
    };
    if !takes_options {
        return None;
    }
    let mut slots = ORIGINALS.iter();
    let slot = slots.position(|slot| *slot.get_or_init(|| original) == original)?;
    Some(WRAPPERS[slot] as usize)
}

unsafe extern "C" fn wrapper<const SLOT: usize>(
    object: *mut c_void,
    count: c_int,
    options: *const *const c_char,
) -> c_int {
    // SAFETY: `wrap` filled the slot with such a function before it gave out this wrapper. The
    // caller keeps to that function's contract, and the longer list outlives the call.
    unsafe {
        let original = mem::transmute::<usize, Entry>(*ORIGINALS[SLOT].wait());
        match with_line_info(count, options) {
            Some(longer) => original(object, longer.len() as c_int, longer.as_ptr()),
            None => original(object, count, options),
        }
    }
}

/// The options and one more, unless they need none, or are such that the library must refuse them.
///
/// # Safety
///
/// `options` must be null or hold `count` pointers, each of which is null or a C string.
unsafe fn with_line_info(
    count: c_int,
    options: *const *const c_char,
) -> Option<Vec<*const c_char>> {
    let options = match usize::try_from(count).ok()? {
        0 => &[],
        _ if options.is_null() => return None,
        // SAFETY: the caller vouches for the length.
        count => unsafe { slice::from_raw_parts(options, count) },
    };
    let settles_it = |&option: &*const c_char| {
        // SAFETY: the caller vouches for a string that is not null.
        let option = (!option.is_null()).then(|| unsafe { CStr::from_ptr(option) });
        option.is_none_or(|it| EQUIVALENTS.contains(&it) || FOR_THE_LINKER.contains(&it))
    };
    (!options.iter().any(settles_it)).then(|| [options, &[LINE_INFO.as_ptr()]].concat())
}
