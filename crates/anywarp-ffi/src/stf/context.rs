//! Contexts and their errors.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use anywarp_graph::raw::Context;
use anywarp_graph::{Backend, Cause, Options, Trace};
use anywarp_runtime::Device;
use anywarp_sys::{self as sys, Table};
use parking_lot::Mutex;

use super::claims::Claims;
use super::handles::{Handle, Object, quietly};
use super::kernels::KernelCollector;
use super::places::Partitions;
use crate::failure::{Failure, guard};

/// Each variable names a file for one view of the trace.
const OUTPUTS: [(&str, Render); 3] = [
    ("ANYWARP_STF_DOT", Trace::dot),
    ("CUDASTF_DOT_FILE", Trace::dot),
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
        let first = crate::streams::current_device()?;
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
        for object in handle.take_owned(|object| matches!(object, Object::Task(..))) {
            if let Object::Task(task, _) = object {
                task.lock().close();
            }
        }
        super::recent::forget();
        let report = self.context.finalize();
        // Any host call that is left is one that the driver will never make.
        drop(handle.take_owned(|_| true));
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

/// Makes a context on the thread's current device. Gives null if it fails.
pub fn create_context(backend: Backend) -> Handle {
    let create = || {
        let session = guard(|| Session::new(backend));
        set_last_error(session.as_ref().err().map(print_failure));
        Some(Handle::new(Object::Context(Arc::new(session.ok()?))))
    };
    quietly(create).unwrap_or_default()
}

/// The ordinal of the thread's current device. A failure becomes the thread's error.
pub fn current_device() -> Option<c_int> {
    let device = crate::streams::current_device().inspect_err(fail_thread);
    device.ok()?.info().ordinal().try_into().ok()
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
