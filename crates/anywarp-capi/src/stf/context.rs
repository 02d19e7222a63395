//! Contexts, their errors, and logical data.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::{env, fs, ptr};

use anywarp_graph::raw::{BorrowedMemory, Context, Datum};
use anywarp_graph::{Backend, Cause, Options, Place, Trace};
use anywarp_runtime::Device;
use anywarp_sys::{self as sys, Table};
use parking_lot::Mutex;

use super::claims::Claims;
use super::handles::{Data, Handle, Object, quietly, string};
use super::kernels::KernelCollector;
use super::places::{DataPlace, Partitions};
use crate::failure::{Failure, guard};

/// Each variable names a file for one view of the trace.
const OUTPUTS: [(&str, Render); 2] = [
    ("ANYWARP_STF_DOT", Trace::dot),
    ("ANYWARP_STF_TIMELINE", Trace::perfetto),
];

type Render = fn(&Trace) -> String;

/// A failure as `anywarp_stf_error` gives it.
#[derive(Clone)]
pub(super) struct ErrorMessage {
    code: c_int,
    text: CString,
}

thread_local! {
    static LAST_ERROR: RefCell<Option<ErrorMessage>> = const { RefCell::new(None) };
}

pub(super) struct Session {
    pub(super) context: Context,
    pub(super) backend: Backend,
    pub(super) driver: &'static Table,
    /// The device that was current at the start.
    pub(super) first: Device,
    others: Mutex<Vec<Device>>,
    pub(super) claims: Claims,
    pub(super) partitions: Partitions,
    pub(super) collector: Mutex<KernelCollector>,
    error: OnceLock<ErrorMessage>,
}

impl Session {
    fn new(backend: Backend) -> Result<Self, Failure> {
        // SAFETY: null is a default stream, and the result is dropped here.
        let first = unsafe { crate::streams::borrow(ptr::null_mut())? }.device();
        let trace = OUTPUTS.iter().any(|(name, _)| env::var_os(name).is_some());
        let stepwise = env::var_os("ANYWARP_STF_STEPWISE").is_some_and(|value| value == "1");
        let context = Context::new(
            &first,
            Options {
                backend,
                trace,
                stepwise,
                ..Options::default()
            },
        );
        Ok(Self {
            context: context.map_err(|error| Failure::from(&error))?,
            backend,
            driver: first.info().driver().table(),
            first,
            others: Mutex::default(),
            claims: Claims::default(),
            partitions: Partitions::default(),
            collector: Mutex::default(),
            error: OnceLock::new(),
        })
    }

    pub(super) fn device(&self, ordinal: c_int) -> Result<Cow<'_, Device>, Cause> {
        let negative = |_| Cause::Misuse("a device's ordinal is negative");
        let ordinal = usize::try_from(ordinal).map_err(negative)?;
        let is_wanted = |device: &&Device| device.info().ordinal() == ordinal;
        if is_wanted(&&self.first) {
            return Ok(Cow::Borrowed(&self.first));
        }
        let mut others = self.others.lock();
        if let Some(device) = others.iter().find(is_wanted) {
            return Ok(Cow::Owned(device.clone()));
        }
        let device = Device::gpu(ordinal)?;
        others.push(device.clone());
        Ok(Cow::Owned(device))
    }

    /// The thread's current context, which is null if it has none.
    pub(super) fn current_context(&self) -> sys::Context {
        let mut context = sys::Context::NULL;
        // SAFETY: `context` is valid for the write.
        let _ = unsafe { self.driver.ctx_get_current(&mut context) };
        context
    }

    /// The device of `context`, which is the thread's current one.
    #[inline]
    pub(super) fn device_of(&self, context: sys::Context) -> Result<Cow<'_, Device>, Cause> {
        let mut ordinal = 0;
        if context.is_null() || context.as_raw() == self.first.raw_context() {
            return Ok(Cow::Borrowed(&self.first));
        }
        // SAFETY: `ordinal` is valid for the write.
        let asked = unsafe { self.driver.ctx_get_device(&mut ordinal) };
        asked.map_err(anywarp_runtime::Error::from)?;
        self.device(ordinal)
    }

    /// The first failure. It goes to standard error when it is first seen.
    #[inline]
    pub(super) fn error(&self) -> Option<&ErrorMessage> {
        let failure = || self.context.with_error(|error| Failure::from(error));
        let first = || failure().map(|failure| self.error.get_or_init(|| print_failure(&failure)));
        self.error.get().or_else(first)
    }

    pub(super) fn fail(&self, task: Option<&str>, cause: Cause) {
        self.context.fail(task, cause);
        self.error();
    }

    fn finalize(&self, handle: Handle) -> Result<(), Failure> {
        for object in handle.take_tasks() {
            if let Object::Task(task, _) = object {
                task.lock().close();
            }
        }
        super::recent::forget();
        let report = self.context.finalize();
        let report = report.map_err(|error| Failure::from(&error))?;
        for (name, render) in OUTPUTS {
            if let Some(path) = env::var_os(name) {
                let explain = |error| Failure::invalid(format!("{name}={path:?}: {error}"));
                fs::write(&path, render(&report.trace)).map_err(explain)?;
            }
        }
        Ok(())
    }
}

fn print_failure(failure: &Failure) -> ErrorMessage {
    let text = failure.message().replace(['\0', '\n'], " ");
    let _ = writeln!(std::io::stderr(), "anywarp: {text}");
    ErrorMessage {
        code: failure.code(),
        text: CString::new(text).unwrap_or_default(),
    }
}

fn set_last_error(message: Option<ErrorMessage>) {
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
}

/// Keeps a failure that has no context to belong to, unless the thread has one already.
pub(super) fn fail_thread(failure: &Failure) {
    LAST_ERROR.with_borrow_mut(|last| {
        last.get_or_insert_with(|| print_failure(failure));
    });
}

fn new_context(backend: Backend) -> Option<Handle> {
    let session = guard(|| Session::new(backend));
    set_last_error(session.as_ref().err().map(print_failure));
    Some(Handle::new(Object::Context(Arc::new(session.ok()?))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_ctx_create(out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { Handle::create(out, || new_context(Backend::Streams)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_ctx_create_graph(out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { Handle::create(out, || new_context(Backend::Graph)) }
}

#[unsafe(no_mangle)]
extern "C" fn stf_ctx_finalize(context: Handle) {
    if let Some(Object::Context(session)) = context.take(|o| matches!(o, Object::Context(_))) {
        let failure = guard(|| session.finalize(context)).err();
        set_last_error(failure.map(|f| session.error.get_or_init(|| print_failure(&f)).clone()));
    }
}

#[unsafe(no_mangle)]
extern "C" fn stf_fence(context: Handle) -> *mut c_void {
    let fence = || {
        let flow = &context.session()?.context;
        // Data that was destroyed under a started task has not been written back yet.
        flow.write_back_dropped();
        Some(flow.fence()?.raw())
    };
    quietly(fence).unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn anywarp_stf_error(context: Handle, message: *mut *const c_char) -> c_int {
    let show = |message: &ErrorMessage| (message.code, message.text.as_ptr());
    let error = quietly(|| match context.session() {
        Some(session) => session.error().map(show),
        None => LAST_ERROR.with_borrow(|last| last.as_ref().map(show)),
    });
    let (code, text) = error.unwrap_or((0, c"".as_ptr()));
    if !message.is_null() {
        // SAFETY: the caller passes a place for it.
        unsafe { message.write(text) };
    }
    code
}

/// # Safety
///
/// `out` must be null, or valid for the write.
unsafe fn new_data(
    context: Handle,
    out: *mut Handle,
    make: impl FnOnce(&Session) -> Result<Datum, Cause>,
) {
    let register = || {
        let session = context.session()?;
        let datum = make(&session)
            .map_err(|cause| session.fail(None, cause))
            .ok()?;
        Some(Handle::new(Object::Data(Arc::new(Data { datum, session }))))
    };
    // SAFETY: the caller vouches for `out`.
    unsafe { Handle::create(out, register) }
}

/// # Safety
///
/// The memory must be at `place`, and be left to the context, as the header says.
unsafe fn borrow_memory(
    session: &Session,
    address: u64,
    bytes: usize,
    place: Place,
) -> Result<Datum, Cause> {
    if address == 0 && bytes > 0 {
        return Err(Cause::Misuse("logical data has a null address"));
    }
    let memory = BorrowedMemory {
        address,
        place,
        writes_back: true,
        owner: None,
    };
    // SAFETY: the caller vouches for the memory.
    Ok(unsafe { session.context.borrow_memory(bytes, memory) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data(
    context: Handle,
    out: *mut Handle,
    address: u64,
    bytes: usize,
) {
    // SAFETY: the caller passes host memory, and a place for the handle.
    unsafe {
        new_data(context, out, |s| {
            borrow_memory(s, address, bytes, Place::Host)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data_with_place(
    context: Handle,
    out: *mut Handle,
    address: u64,
    bytes: usize,
    place: DataPlace,
) {
    // SAFETY: the caller passes memory at that place, and a place for the handle.
    unsafe {
        new_data(context, out, |s| {
            borrow_memory(s, address, bytes, place.resolve(s)?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data_empty(context: Handle, bytes: usize, out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { new_data(context, out, |session| Ok(session.context.empty(bytes))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_token(context: Handle, out: *mut Handle) {
    // SAFETY: the caller passes a place for the handle.
    unsafe { stf_logical_data_empty(context, 0, out) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data_set_symbol(data: Handle, name: *const c_char) {
    // SAFETY: the caller passes a string.
    let name = unsafe { string(name) };
    quietly(|| {
        data.data()
            .zip(name)
            .map(|(d, name)| d.datum.set_name(name))
    });
}

#[unsafe(no_mangle)]
extern "C" fn stf_logical_data_destroy(data: Handle) {
    quietly(|| {
        let session = Arc::clone(&data.data()?.session);
        drop(data.take(|_| true));
        session.context.write_back_dropped();
        Some(())
    });
}
