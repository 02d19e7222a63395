//! A task's life, from its creation to its end. All kinds of task share it.

use std::ffi::{c_int, c_void};
use std::mem::take;
use std::sync::Arc;

use anywarp_graph::raw::{self, AccessMode, Dependency};
use anywarp_graph::{Backend, Cause, Place};
use anywarp_runtime::Error;
use anywarp_sys as sys;

use super::context::Session;
use super::data::Data;
use super::discard::DiscardStream;
use super::handles::Handle;
use super::host::UserData;
use super::kernels::{Kernels, tells_parameters};
use super::places::ExecPlace;

const NOT_RUNNING: Cause = Cause::Misuse("it is not running");

/// Every call takes this lock, and only a misuse contends for it. A spin lock costs half as much.
pub(super) type LockedTask = spin::mutex::SpinMutex<Task, spin::Yield>;

pub(super) struct Task {
    pub(super) handle: Handle,
    pub(super) context: Handle,
    pub(super) session: Arc<Session>,
    kind: TaskKind,
    pub(super) raw: raw::Task,
    pub(super) place: Option<ExecPlace>,
    /// Where it gets the dependencies that ask for the affine place.
    pub(super) affine: Place,
    pub(super) dependencies: Vec<TaskDependency>,
    pub(super) kernels: Kernels,
    /// For a host launch, until its callback is queued.
    pub(super) user_data: Option<UserData>,
    /// The context of its device, and whether starting had to push that, for ending to pop.
    current: sys::Context,
    has_pushed: bool,
    is_destroyed: bool,
    state: State,
}

pub(super) struct TaskDependency {
    pub(super) data: Arc<Data>,
    pub(super) mode: AccessMode,
    pub(super) place: Place,
}

/// How the program gives a task its work.
#[derive(Clone, Copy, PartialEq)]
pub enum TaskKind {
    /// It queues the work on the task's stream.
    Generic,
    /// It describes kernels.
    Kernel,
    /// It names a function to call on the host.
    HostLaunch,
}

enum State {
    New,
    /// It queues its own work.
    Open,
    /// Its kernels will be batched.
    Collecting,
    /// The context has failed, so the program's work is discarded.
    Skipped(Option<DiscardStream>),
    /// Once it is destroyed too, the object is free to serve another task.
    Ended,
    /// It serves no more.
    Retired,
}

impl Task {
    pub(super) fn new(context: Handle, session: Arc<Session>, kind: TaskKind) -> Self {
        let mut task = Self {
            handle: Handle::default(),
            context,
            session,
            kind,
            raw: raw::Task::default(),
            place: None,
            affine: Place::Affine,
            dependencies: Vec::new(),
            kernels: Kernels::default(),
            user_data: None,
            current: sys::Context::NULL,
            has_pushed: false,
            is_destroyed: false,
            state: State::Ended,
        };
        task.reset(kind);
        task
    }

    #[inline]
    fn reset(&mut self, kind: TaskKind) {
        let name = match kind {
            TaskKind::Generic => "task",
            TaskKind::Kernel => "kernel",
            TaskKind::HostLaunch => "host launch",
        };
        self.raw.set_name(name.into());
        self.kind = kind;
        self.place = (kind == TaskKind::HostLaunch).then_some(ExecPlace::Host);
        self.affine = Place::Affine;
        self.state = State::New;
        self.is_destroyed = false;
        self.kernels.clear();
    }

    /// Becomes a new task of `context`, if it can, and gives that task's handle.
    #[inline]
    pub(super) fn renew(&mut self, context: Handle, kind: TaskKind) -> Option<Handle> {
        let is_free = self.is_free() && self.context == context;
        self.handle = self.handle.next_generation().filter(|_| is_free)?;
        self.reset(kind);
        Some(self.handle)
    }

    /// Takes the object out of service if its task is destroyed, and gives whether it did.
    pub(super) fn retire(&mut self) -> bool {
        let is_free = self.is_free();
        if is_free {
            self.state = State::Retired;
        }
        is_free
    }

    #[inline]
    fn is_free(&self) -> bool {
        self.is_destroyed && matches!(self.state, State::Ended)
    }

    #[inline]
    pub(super) fn is_live(&self, handle: Handle) -> bool {
        self.handle == handle && !self.is_destroyed
    }

    /// Whether it has started, and is to queue its own work.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    #[inline]
    pub(super) fn require_new(&self) -> Result<(), Cause> {
        match self.state {
            State::New => Ok(()),
            _ => Err(Cause::Misuse("it has already started")),
        }
    }

    pub(super) fn start(&mut self) -> Result<(), Cause> {
        self.require_new()?;
        self.state = State::Skipped(None);
        let session = &*self.session;
        if session.error().is_some() {
            return Ok(());
        }
        let current = session.current_context();
        let device = match self.place {
            None => Some(session.device_of(current)?),
            Some(ExecPlace::Device(ordinal)) => Some(session.device(ordinal)?),
            Some(ExecPlace::Host) if self.kind != TaskKind::Kernel => None,
            Some(ExecPlace::Host) => return Err(Cause::Misuse("a kernel cannot run on the host")),
        };
        let device = device.as_deref();
        let dependencies = self.dependencies.iter().map(|each| Dependency {
            datum: &each.data.datum,
            mode: each.mode,
            place: match &each.place {
                Place::Affine => &self.affine,
                other => other,
            },
        });
        let claim = |each: Dependency<'_>| (std::ptr::from_ref(each.datum).addr(), each.mode);
        session
            .claims
            .take(self.handle, dependencies.clone().map(claim))?;

        let can_copy = tells_parameters(session.driver);
        if self.kind == TaskKind::Kernel && session.backend == Backend::Graph && can_copy {
            if session.context.prepare(&mut self.raw, device, dependencies) {
                self.state = State::Collecting;
            }
        // SAFETY: its claim keeps conflicting tasks from starting.
        } else if unsafe { session.context.open(&mut self.raw, device, dependencies) } {
            self.state = State::Open;
        }
        // The program's own launches need the task's device to be current.
        let wanted = sys::Context::from_raw(device.unwrap_or(&session.first).raw_context());
        self.current = wanted;
        if current != wanted {
            // SAFETY: the session keeps the context alive.
            unsafe { session.driver.ctx_push_current(wanted) }.map_err(Error::from)?;
            self.has_pushed = true;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn address(&self, index: c_int) -> Result<u64, Cause> {
        match self.state {
            State::Ended if self.session.error().is_some() => Ok(0),
            State::Open | State::Collecting | State::Ended => {
                match self.raw.addresses().get(index as usize) {
                    Some(&address) => Ok(address),
                    None => Err(Cause::Misuse("it has no dependency of that index")),
                }
            }
            State::Skipped(_) => Ok(0),
            _ => Err(NOT_RUNNING),
        }
    }

    #[inline]
    pub(super) fn stream(&mut self) -> Result<*mut c_void, Cause> {
        match (&mut self.state, self.raw.stream()) {
            (State::Open | State::Ended, Some(opened)) => Ok(opened.stream().raw()),
            (State::Skipped(Some(stream)), _) => Ok(stream.raw()),
            (State::Skipped(none), _) => {
                Ok(none.insert(DiscardStream::new(&self.session.first)?).raw())
            }
            _ => Err(NOT_RUNNING),
        }
    }

    /// # Safety
    ///
    /// The kernels' arguments must be readable, and the kernels safe to run with them.
    pub(super) unsafe fn end(&mut self) -> Result<(), Cause> {
        let context = &self.session.context;
        let driver = self.session.driver;
        // SAFETY: the task is this context's and holds its data. The caller vouches for the rest.
        unsafe {
            match self.state {
                State::Open => {
                    let stream = self.raw.stream().map(|opened| opened.stream().raw());
                    let stream = stream.map_or(sys::Stream::NULL, sys::Stream::from_raw);
                    let checked = self
                        .kernels
                        .check(&self.session.collector, driver, self.current);
                    let launched = checked.and_then(|()| self.kernels.launch(driver, stream));
                    context.close(&mut self.raw, launched);
                }
                State::Collecting => {
                    match self
                        .session
                        .collector
                        .lock()
                        .copy(&self.kernels, driver, self.current)
                    {
                        Ok(work) => context.submit(&mut self.raw, work),
                        Err(cause) => context.abandon(&self.raw, cause),
                    }
                }
                State::Skipped(_) => {}
                State::New | State::Ended | State::Retired => return Err(NOT_RUNNING),
            }
        }
        if take(&mut self.has_pushed) {
            let mut popped = sys::Context::NULL;
            // SAFETY: `popped` is valid for the write.
            let _ = unsafe { driver.ctx_pop_current(&mut popped) };
        }
        self.session.claims.release(self.handle);
        self.clear();
        Ok(())
    }

    /// Ends the task's life. If the program has left it running, none of its kernels are launched.
    pub(super) fn discard(&mut self) {
        if matches!(
            self.state,
            State::Open | State::Collecting | State::Skipped(_)
        ) {
            self.fail(Cause::Misuse("it was started and never ended"));
            self.kernels.clear();
            // SAFETY: there are no kernels.
            let _ = unsafe { self.end() };
        }
        self.is_destroyed = true;
        self.clear();
    }

    /// Lets go of all that it holds, since its context is ending.
    pub(super) fn close(&mut self) {
        self.discard();
        self.raw = raw::Task::default();
        self.state = State::Retired;
    }

    #[inline]
    fn clear(&mut self) {
        self.dependencies.clear();
        self.user_data = None;
        self.state = State::Ended;
    }

    #[cold]
    pub(super) fn fail(&self, cause: Cause) {
        self.session.fail(Some(self.raw.name()), cause);
    }
}
