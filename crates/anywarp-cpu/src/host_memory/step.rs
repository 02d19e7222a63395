//! Lets the host make one access to a closed page, which then closes again.
//!
//! A fault on a byte that nothing claims is no bug, but the next access to its page may be one. On
//! x86-64 the thread therefore resumes with its trap flag set, and gets `SIGTRAP` after one
//! instruction. Elsewhere, and under a debugger, which would take that signal for its own, the page
//! stays open.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::fault::{self, Handler};

/// Whether the handler was installed, which it is only where `SIGTRAP` had none.
static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
/// How many threads have their trap flags set by us.
static STEPPING: AtomicUsize = AtomicUsize::new(0);

/// Whether a thread's next instruction could be stepped.
pub(crate) fn is_possible() -> bool {
    let is_traced = || {
        let status = std::fs::read_to_string("/proc/self/status");
        !status.is_ok_and(|status| status.contains("TracerPid:\t0\n"))
    };
    let install = || {
        let is_free = fault::action_of(libc::SIGTRAP).sa_sigaction == libc::SIG_DFL;
        let is_wanted = cfg!(target_arch = "x86_64") && is_free && !is_traced();
        if is_wanted {
            fault::set_handler(libc::SIGTRAP, handle);
        }
        is_wanted
    };
    *IS_INSTALLED.get_or_init(install)
        && fault::action_of(libc::SIGTRAP).sa_sigaction == handle as Handler as usize
}

/// Makes an interrupted thread trap after its next instruction, unless it has blocked the signal.
pub(super) fn begin(context: &mut libc::ucontext_t) {
    // SAFETY: the mask is one that the system filled in.
    let is_blocked = unsafe { libc::sigismember(&context.uc_sigmask, libc::SIGTRAP) } != 0;
    if !is_blocked && !replace_trap_flag(context, true) {
        STEPPING.fetch_add(1, Ordering::Relaxed);
    }
}

#[cfg(target_arch = "x86_64")]
fn replace_trap_flag(context: &mut libc::ucontext_t, is_set: bool) -> bool {
    const TRAP_FLAG: i64 = 1 << 8;
    let flags = &mut context.uc_mcontext.gregs[libc::REG_EFL as usize];
    let was_set = *flags & TRAP_FLAG != 0;
    *flags = *flags & !TRAP_FLAG | if is_set { TRAP_FLAG } else { 0 };
    was_set
}

#[cfg(not(target_arch = "x86_64"))]
fn replace_trap_flag(_: &mut libc::ucontext_t, _: bool) -> bool {
    false
}

unsafe extern "C" fn handle(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes a valid context.
    let context = unsafe { &mut *context.cast() };
    if STEPPING.load(Ordering::Relaxed) > 0 && replace_trap_flag(context, false) {
        STEPPING.fetch_sub(1, Ordering::Relaxed);
        fault::on_new_thread(crate::driver::protect_pages_again);
        return;
    }
    // SAFETY: this does what the signal would have done without the handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
