//! The library that `anywarp exec` names in `LD_AUDIT`; see `rtld-audit(7)`.
//!
//! `LD_LIBRARY_PATH` loses to a `DT_RPATH`, and to a `dlopen` of a full path. Python's CUDA packages
//! use both to reach NVIDIA's libraries. `LD_PRELOAD` would beat only the first, and would load all
//! our libraries into every process. An auditor is asked about each library that a process loads,
//! and may answer with another file. This one answers with the [`folder`] that it lies in.
//!
//! An auditor may also choose the address that a symbol is bound to. This one uses that to make
//! NVIDIA's [`compilers`] keep the PTX of what they build.
//!
//! The loader keeps an auditor apart from the program, with a C library of its own, so the program
//! sees none of its symbols.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod compilers;
mod folder;
mod static_tls;

use std::ffi::{CStr, OsStr, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::folder::Folder;

/// The oldest version of the interface. Later ones change nothing that is used here.
const VERSION: c_uint = 1;
/// `LA_SER_ORIG`: the name is as the program gave it, and not a place on a search path.
const AS_REQUESTED: c_uint = 0x01;
/// `LA_FLG_BINDTO` and `LA_FLG_BINDFROM`: we are told of bindings to an object, and from it.
const BINDINGS_TO: c_uint = 0x01;
const BINDINGS_FROM: c_uint = 0x02;
/// `LA_ACT_CONSISTENT`: the loader has finished adding or removing objects.
const CONSISTENT: c_uint = 0;

/// The start of the loader's `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    path: *const c_char,
}

static FOLDER: OnceLock<Folder> = OnceLock::new();
/// Whether the program's own code may have run.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// The loader calls this first. An answer of 0 makes it go on without us.
#[unsafe(no_mangle)]
extern "C" fn la_version(_newest: c_uint) -> c_uint {
    match Folder::of_this_library() {
        Some(folder) => {
            FOLDER.get_or_init(|| folder);
            VERSION
        }
        None => 0,
    }
}

/// The loader calls this with each name that it is asked for, and each path that it then tries.
///
/// # Safety
///
/// `name` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _requester: *mut usize,
    stage: c_uint,
) -> *const c_char {
    // SAFETY: the loader gives a C string.
    let wanted = unsafe { CStr::from_ptr(name) };
    let is_bare_name = stage == AS_REQUESTED && !wanted.to_bytes().contains(&b'/');
    let ours = FOLDER.get().and_then(|folder| match is_bare_name {
        // The loader checks symbol versions against the name that was asked for, and forgets that
        // name if we replace it. So a renamed copy is replaced later, as each path is tried.
        true => folder.named(wanted.to_bytes()),
        false => folder.replacement_for(wanted),
    });
    ours.map_or(name, CStr::as_ptr)
}

/// The loader calls this for each object that it has mapped.
///
/// # Safety
///
/// `object` must be one of the loader's.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(
    object: &LinkMap,
    _namespace: libc::Lmid_t,
    _cookie: *mut usize,
) -> c_uint {
    // SAFETY: each object has a path, though the executable's is empty.
    let path = unsafe { CStr::from_ptr(object.path) };
    if !HAS_STARTED.load(Ordering::Relaxed) {
        static_tls::reserve_for(OsStr::from_bytes(path.to_bytes()).as_ref());
    }
    match compilers::is_compiler(path) {
        true => BINDINGS_TO,
        false => BINDINGS_FROM,
    }
}

/// The loader calls this before and after it changes the set of objects.
#[unsafe(no_mangle)]
extern "C" fn la_activity(_cookie: *mut usize, activity: c_uint) {
    if activity == CONSISTENT {
        HAS_STARTED.store(true, Ordering::Relaxed);
    }
}

/// The loader calls this as it binds a call, or answers `dlsym`, and uses the address that results.
///
/// # Safety
///
/// `name` must be a C string, and `symbol` must hold the address that it was found at.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_symbind64(
    symbol: &libc::Elf64_Sym,
    _index: c_uint,
    _from: *mut usize,
    _to: *mut usize,
    _flags: *mut c_uint,
    name: *const c_char,
) -> usize {
    let address = symbol.st_value as usize;
    // SAFETY: the contract is the same.
    unsafe { compilers::wrap(CStr::from_ptr(name), address) }.unwrap_or(address)
}
