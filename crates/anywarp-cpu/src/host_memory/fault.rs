//! Catches the host's segmentation faults on the driver's addresses.
//!
//! The handler may be on a signal stack of a few kilobytes, so it leaves the work to a new thread
//! and waits for that. Starting a thread allocates, which a handler must not do in general. Here it
//! is sound enough: the fault comes from the program's own use of a pointer that the driver gave it,
//! which the allocator does not make while it holds its locks. Any other fault goes straight to the
//! handler that was there before.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::{HostFault, address_space};
use crate::abi::{address_of, pointer};

static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

pub(super) fn install_handler() {
    PREVIOUS.get_or_init(current_action);
    let mut action = current_action();
    action.sa_sigaction = handle as Handler as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    // SAFETY: the handler has the signature that `SA_SIGINFO` asks for.
    unsafe { libc::sigaction(libc::SIGSEGV, &action, null_mut()) };
}

/// Whether a fault would come here. If the program has since installed a handler of its own, no
/// page may be closed to it.
pub(crate) fn is_handled() -> bool {
    current_action().sa_sigaction == handle as Handler as usize
}

fn current_action() -> libc::sigaction {
    // SAFETY: zeros are a valid action, and with no new one the call only reads.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, null(), &mut action);
        action
    }
}

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes valid structures. A positive code means that the hardware raised
    // the signal, and so that there is an address.
    unsafe {
        let errno = *libc::__errno_location();
        let address = address_of((*info).si_addr());
        let is_ours = (*info).si_code > 0 && address_space::contains(address);
        let may_retry = is_ours && judge_on_new_thread(describe(address, &*context.cast()));
        *libc::__errno_location() = errno;
        if !may_retry {
            pass_on(signal, info, context);
        }
    }
}

#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(unused_variables)
)]
fn describe(address: u64, context: &libc::ucontext_t) -> HostFault {
    #[cfg_attr(
        not(any(target_arch = "x86_64", target_arch = "aarch64")),
        allow(unused_mut)
    )]
    let mut fault = HostFault {
        address,
        is_write: None,
        instruction: 0,
    };
    #[cfg(target_arch = "x86_64")]
    {
        let registers = &context.uc_mcontext.gregs;
        fault.is_write = Some(registers[libc::REG_ERR as usize] & 2 != 0);
        fault.instruction = registers[libc::REG_RIP as usize] as u64;
    }
    #[cfg(target_arch = "aarch64")]
    {
        fault.instruction = context.uc_mcontext.pc;
    }
    fault
}

/// Returns whether the access may be tried again.
fn judge_on_new_thread(mut fault: HostFault) -> bool {
    extern "C" fn judge(fault: *mut c_void) -> *mut c_void {
        // SAFETY: the handler keeps the fault alive until this thread has ended.
        let fault = unsafe { *fault.cast::<HostFault>() };
        let may_retry = std::panic::catch_unwind(|| crate::driver::judge_host_fault(fault));
        pointer(may_retry.unwrap_or(false).into())
    }
    let mut answer = null_mut();
    // SAFETY: each pointer is to a local that outlives the thread, which is joined once.
    unsafe {
        let mut thread = std::mem::zeroed();
        if libc::pthread_create(&mut thread, null(), judge, (&raw mut fault).cast()) == 0 {
            libc::pthread_join(thread, &mut answer);
        }
    }
    !answer.is_null()
}

/// Does what would have been done without this handler.
unsafe fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(previous) = PREVIOUS.get() else {
        return;
    };
    let is_function = !matches!(previous.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN);
    // SAFETY: an action's flags give its handler's signature.
    unsafe {
        if !is_function || previous.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        if !is_function {
            // A fault repeats itself on return, but a signal that was sent does not.
            if (*info).si_code <= 0 {
                libc::raise(signal);
            }
        } else if previous.sa_flags & libc::SA_SIGINFO != 0 {
            std::mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
        } else {
            std::mem::transmute::<usize, extern "C" fn(c_int)>(previous.sa_sigaction)(signal);
        }
    }
}

/// Names an instruction of the host's by its file and offset, as `addr2line` takes them.
pub(crate) fn locate(instruction: u64) -> Option<String> {
    // SAFETY: the call takes any address, and on success gives a file name that is a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(pointer(instruction), &mut found) == 0 || found.dli_fname.is_null() {
            return None;
        }
        let file = CStr::from_ptr(found.dli_fname).to_string_lossy();
        let offset = instruction - address_of(found.dli_fbase);
        Some(format!("{file}+{offset:#x}"))
    }
}
