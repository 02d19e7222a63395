//! Makes room for the thread-local storage of the libraries that a program starts with.
//!
//! With an auditor, glibc sizes static thread-local storage before it has loaded those libraries,
//! so they must fit in the spare room that a tunable sets. That room comes out of every thread's
//! stack, so no one size suits all programs: ThreadSanitizer needs 800 KiB, and a thread may ask
//! for a stack of 16 KiB. A process whose libraries do not fit therefore starts again with enough,
//! before any of its code has run.

use std::env;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use elf::ElfStream;
use elf::abi::PT_TLS;
use elf::endian::NativeEndian;

const TUNABLES: &str = "GLIBC_TUNABLES";
const SPARE_ROOM: &str = "glibc.rtld.optional_static_tls=";
/// What is spare by default. This much is left for the libraries that a program opens later.
const DEFAULT_SPARE_BYTES: u64 = 512;

/// Counts a library that the program starts with, and restarts the process if that does not fit.
pub(crate) fn reserve_for(library: &Path) {
    static USED: AtomicU64 = AtomicU64::new(0);
    let Some(bytes) = storage_bytes(library) else {
        return;
    };
    let needed = USED.fetch_add(bytes, Relaxed) + bytes + DEFAULT_SPARE_BYTES;
    let tunables = env::var(TUNABLES).unwrap_or_default();
    if needed > spare_bytes(&tunables) {
        // The last setting counts. The libraries that follow usually fit in what is rounded up.
        let room = needed.next_multiple_of(4096) + 4096;
        restart(&format!("{tunables}:{SPARE_ROOM}{room}"));
    }
}

/// The room that a library's thread-local variables take, if it has any.
fn storage_bytes(library: &Path) -> Option<u64> {
    let elf = ElfStream::<NativeEndian, _>::open_stream(File::open(library).ok()?).ok()?;
    let segment = elf.segments().iter().find(|it| it.p_type == PT_TLS)?;
    Some(segment.p_memsz + segment.p_align)
}

fn spare_bytes(tunables: &str) -> u64 {
    let mut settings = tunables.rsplit(':');
    let setting = settings.find_map(|it| it.strip_prefix(SPARE_ROOM)?.parse().ok());
    setting.unwrap_or(DEFAULT_SPARE_BYTES)
}

/// Returns only if it cannot, and then leaves the loader to say what does not fit.
///
/// `Command::exec` would not do, since it resets a signal that the process may have inherited.
fn restart(tunables: &str) {
    // A loader that was run as a program, as by `ldd`, has dropped its own arguments.
    // SAFETY: the call has no preconditions.
    if unsafe { libc::getauxval(libc::AT_BASE) } == 0 {
        return;
    }
    let to_c = |text: OsString| CString::new(text.into_vec()).ok();
    let Some(program) = env::current_exe().ok().and_then(|it| to_c(it.into())) else {
        return;
    };
    let arguments: Vec<_> = env::args_os().filter_map(to_c).collect();
    let mut pointers: Vec<_> = arguments.iter().map(|it| it.as_ptr()).collect();
    pointers.push(std::ptr::null());
    // SAFETY: no other thread has started. The strings outlive the call, and their list ends in null.
    unsafe {
        env::set_var(TUNABLES, tunables);
        libc::execv(program.as_ptr(), pointers.as_ptr());
    }
}
