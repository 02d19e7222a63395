//! Catches the host's segmentation faults on the driver's addresses.
//!
//! The handler may be on a signal stack of a few kilobytes, so it leaves the work to a new thread
//! and waits for that. Starting a thread allocates, which a handler must not do in general. Here it
//! is sound enough: the fault comes from the program's own use of a pointer that the driver gave it,
//! which the allocator does not make while it holds its locks. Any other fault goes straight to the
//! handler that was there before.

use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

pub(crate) use super::step::is_possible as can_step;
use super::{HostFault, Verdict, address_space, step};
use crate::abi::{address_of, pointer};

static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

pub(super) type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

pub(super) fn install_handler() {
    PREVIOUS.get_or_init(|| action_of(libc::SIGSEGV));
    set_handler(libc::SIGSEGV, handle);
}

pub(super) fn set_handler(signal: c_int, handler: Handler) {
    let mut action = action_of(signal);
    action.sa_sigaction = handler as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    // SAFETY: the handler has the signature that `SA_SIGINFO` asks for.
    unsafe { libc::sigaction(signal, &action, null_mut()) };
}

/// Whether a fault would come here. If the program has since installed a handler of its own, no
/// page may be closed to it.
pub(crate) fn is_handled() -> bool {
    action_of(libc::SIGSEGV).sa_sigaction == handle as Handler as usize
}

pub(super) fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and with no new one the call only reads.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, null(), &mut action);
        action
    }
}

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes valid structures. A positive code means that the hardware raised
    // the signal, and so that there is an address.
    unsafe {
        let address = address_of((*info).si_addr());
        let is_ours = (*info).si_code > 0 && address_space::contains(address);
        let fault = describe(address, &*context.cast());
        let verdict = is_ours.then(|| on_new_thread(|| crate::driver::judge_host_fault(fault)));
        match verdict.flatten() {
            Some(Verdict::Resume) => {}
            Some(Verdict::Step) => step::begin(&mut *context.cast()),
            Some(Verdict::Crash) | None => pass_on(signal, info, context),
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

/// Calls a function on a thread of its own, with little of this thread's stack. `None` if it panics,
/// or no thread can be started.
pub(super) fn on_new_thread<T: Send, F: Fn() -> T + Sync>(function: F) -> Option<T> {
    struct Call<T, F> {
        function: F,
        result: Option<T>,
    }
    extern "C" fn run<T, F: Fn() -> T>(call: *mut c_void) -> *mut c_void {
        // SAFETY: the starting thread keeps the call alive, and leaves it alone, until this one ends.
        let call = unsafe { &mut *call.cast::<Call<T, F>>() };
        call.result = catch_unwind(AssertUnwindSafe(&call.function)).ok();
        null_mut()
    }
    let mut call = Call {
        function,
        result: None,
    };
    // SAFETY: the call outlives the thread, which is joined once. The interrupted code gets its
    // `errno` back.
    unsafe {
        let errno = *libc::__errno_location();
        let mut thread = std::mem::zeroed();
        if libc::pthread_create(&mut thread, null(), run::<T, F>, (&raw mut call).cast()) == 0 {
            libc::pthread_join(thread, null_mut());
        }
        *libc::__errno_location() = errno;
    }
    call.result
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
    let (file, offset) = file_and_offset(instruction)?;
    Some(format!("{file}+{offset:#x}"))
}

/// The executable or shared library that holds an instruction, and its place there.
pub(crate) fn file_and_offset(instruction: u64) -> Option<(String, u64)> {
    // SAFETY: the call takes any address, and on success gives a file name that is a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(pointer(instruction), &mut found) == 0 || found.dli_fname.is_null() {
            return None;
        }
        let file = CStr::from_ptr(found.dli_fname).to_string_lossy();
        Some((file.into_owned(), instruction - address_of(found.dli_fbase)))
    }
}
