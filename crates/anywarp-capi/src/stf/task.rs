//! A task's life, from its creation to its end. Generic tasks and kernel tasks share it.

use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::mem::{replace, take};
use std::sync::Arc;

use anywarp_graph::raw::{Mode, Need, Open, Prepared};
use anywarp_graph::{Backend, Cause, Place};
use anywarp_runtime::{Dims, Error, Stream};
use anywarp_sys::{self as sys, CaptureMode, Table};
use smallvec::SmallVec;

use super::context::Session;
use super::handles::Data;
use super::places::ExecPlace;

pub(super) struct Task {
    pub(super) session: Arc<Session>,
    is_kernel: bool,
    pub(super) name: Cow<'static, str>,
    pub(super) place: Option<ExecPlace>,
    pub(super) dependencies: SmallVec<[(Arc<Data>, Mode, Place); 4]>,
    pub(super) kernels: SmallVec<[Kernel; 1]>,
    /// Whether starting pushed a context, which ending pops.
    has_pushed: bool,
    pub(super) is_destroyed: bool,
    state: State,
}

pub(super) struct Kernel {
    pub(super) function: sys::Function,
    pub(super) dims: Dims,
    /// The addresses of the values, which are read when the task ends.
    pub(super) arguments: SmallVec<[usize; 16]>,
}

enum State {
    New,
    /// It queues its own work.
    Open(Prepared, Open),
    /// Its kernels will be batched.
    Gathering(Prepared),
    /// The context has failed. What the program queues on this stream is captured, and thrown away.
    Skipped(Option<Stream>),
    Ended,
}

/// The data of a task that has started, each by its address, and whether the task writes it.
pub(super) struct Claim {
    task: usize,
    thread: usize,
    data: SmallVec<[(usize, bool); 4]>,
}

thread_local!(static THREAD: u8 = const { 0 });

impl Task {
    pub(super) fn new(session: Arc<Session>, is_kernel: bool) -> Self {
        Self {
            session,
            is_kernel,
            name: Cow::Borrowed(if is_kernel { "kernel" } else { "task" }),
            place: None,
            dependencies: SmallVec::new(),
            kernels: SmallVec::new(),
            has_pushed: false,
            is_destroyed: false,
            state: State::New,
        }
    }

    pub(super) fn require_new(&self) -> Result<(), Cause> {
        match self.state {
            State::New => Ok(()),
            _ => Err(Cause::Misuse("it has already started")),
        }
    }

    pub(super) fn start(&mut self) -> Result<(), Cause> {
        self.require_new()?;
        self.state = State::Skipped(None);
        if self.session.error().is_some() {
            return Ok(());
        }
        let (session, current) = (&*self.session, self.session.current_context());
        let device = match self.place.map(ExecPlace::ordinal).transpose()? {
            None => Some(session.device_of(current)?),
            Some(None) if self.is_kernel => {
                return Err(Cause::Misuse("a kernel cannot run on the host"));
            }
            Some(ordinal) => ordinal.map(|n| session.device(n)).transpose()?,
        };
        self.claim()?;
        let (context, name) = (&self.session.context, self.name.clone());
        let Some(task) = context.prepare(name, device.as_deref(), &self.needs()) else {
            return Ok(());
        };
        // Drivers before CUDA 12.4 do not tell the sizes of a kernel's parameters.
        let can_copy = self.session.driver.entries().func_get_param_info.is_some();
        if self.is_kernel && self.session.backend == Backend::Graph && can_copy {
            self.state = State::Gathering(task);
        // SAFETY: this holds the data, and its claim keeps conflicting tasks from starting.
        } else if let Some(open) = unsafe { context.open(&task) } {
            self.state = State::Open(task, open);
        }
        // The program's own launches need the task's device to be current.
        let wanted = device.as_deref().unwrap_or(&session.first).raw_context();
        if current.as_raw() != wanted {
            // SAFETY: the session keeps the context alive.
            unsafe {
                session
                    .driver
                    .ctx_push_current(sys::Context::from_raw(wanted))
            }
            .map_err(Error::from)?;
            self.has_pushed = true;
        }
        Ok(())
    }

    fn needs(&self) -> SmallVec<[Need<'_>; 4]> {
        let dependencies = self.dependencies.iter();
        dependencies
            .map(|(data, mode, place)| Need {
                datum: &data.datum,
                mode: *mode,
                place,
            })
            .collect()
    }

    /// Waits for other threads' started tasks that conflict with this one.
    fn claim(&self) -> Result<(), Cause> {
        let data = self.dependencies.iter();
        let data = data.map(|(data, mode, _)| (Arc::as_ptr(data).addr(), mode.writes));
        let claim = Claim {
            task: std::ptr::from_ref(self).addr(),
            thread: THREAD.with(|thread| std::ptr::from_ref(thread).addr()),
            data: data.collect(),
        };
        let mut claims = self.session.claims.lock();
        while let Some(other) = claims.iter().find(|other| other.conflicts_with(&claim)) {
            if other.thread == claim.thread {
                return Err(Cause::Misuse("it depends on a task that has not ended"));
            }
            self.session.task_ended.wait(&mut claims);
        }
        claims.push(claim);
        Ok(())
    }

    pub(super) fn address(&self, index: c_int) -> Result<u64, Cause> {
        let task = match &self.state {
            State::Open(task, _) | State::Gathering(task) => task,
            State::Skipped(_) => return Ok(0),
            State::New | State::Ended => return Err(Cause::Misuse("it is not running")),
        };
        let address = task.addresses.get(index as usize).copied();
        address.ok_or(Cause::Misuse("it has no dependency of that index"))
    }

    pub(super) fn stream(&mut self) -> Result<*mut c_void, Cause> {
        match &mut self.state {
            State::Open(_, open) => Ok(open.lease.stream().raw()),
            State::Skipped(Some(sink)) => Ok(sink.raw()),
            State::Skipped(none) => {
                let sink = none.insert(self.session.first.new_stream()?).raw();
                let (driver, raw) = (self.session.driver, sys::Stream::from_raw(sink));
                // SAFETY: the stream is live.
                unsafe { driver.stream_begin_capture(raw, CaptureMode::RELAXED) }
                    .map_err(Error::from)?;
                Ok(sink)
            }
            _ => Err(Cause::Misuse("it is not running")),
        }
    }

    /// # Safety
    ///
    /// The kernels' arguments must be readable, and the kernels safe to run with them.
    pub(super) unsafe fn end(&mut self) -> Result<(), Cause> {
        let (context, driver) = (&self.session.context, self.session.driver);
        // SAFETY: the task is this context's and holds its data. The caller vouches for the rest.
        unsafe {
            match replace(&mut self.state, State::Ended) {
                State::Open(task, open) => {
                    let stream = sys::Stream::from_raw(open.lease.stream().raw());
                    let outcome = self
                        .kernels
                        .iter()
                        .try_for_each(|k| k.launch(driver, stream));
                    context.close(&task, open, outcome);
                }
                State::Gathering(task) => {
                    let mut gatherer = self.session.gatherer.lock();
                    match gatherer.copy(&self.kernels, driver) {
                        Ok(steps) => context.submit(task, steps),
                        Err(cause) => context.abandon(&task, cause),
                    }
                }
                State::Skipped(sink) => sink.iter().for_each(|sink| drain(driver, sink)),
                State::New | State::Ended => return Err(Cause::Misuse("it is not running")),
            }
        }
        if take(&mut self.has_pushed) {
            let mut popped = sys::Context::NULL;
            // SAFETY: `popped` is valid for the write.
            let _ = unsafe { driver.ctx_pop_current(&mut popped) };
        }
        let this = std::ptr::from_ref(self).addr();
        self.session
            .claims
            .lock()
            .retain(|claim| claim.task != this);
        self.session.task_ended.notify_all();
        self.dependencies.clear();
        Ok(())
    }

    /// Ends the task's life. If the program has left it running, none of its kernels are launched.
    pub(super) fn discard(&mut self) {
        if !matches!(self.state, State::New | State::Ended) {
            self.fail(Cause::Misuse("it was started and never ended"));
            self.kernels.clear();
            // SAFETY: there are no kernels.
            let _ = unsafe { self.end() };
        }
        self.is_destroyed = true;
        self.dependencies.clear();
    }

    pub(super) fn fail(&self, cause: Cause) {
        self.session.context.refuse(&self.name, &[], cause);
        self.session.error();
    }
}

impl Claim {
    fn conflicts_with(&self, other: &Self) -> bool {
        let clashes = |&(datum, writes): &(usize, bool)| {
            let mut others = other.data.iter();
            others.any(|&(same, also)| same == datum && (writes || also))
        };
        self.data.iter().any(clashes)
    }
}

impl Kernel {
    /// # Safety
    ///
    /// As for [`Task::end`], and the stream must be live.
    unsafe fn launch(&self, driver: &Table, stream: sys::Stream) -> Result<(), Cause> {
        let Dims { grid, block, .. } = self.dims;
        let ([gx, gy, gz], [bx, by, bz]) = ([grid.x, grid.y, grid.z], [block.x, block.y, block.z]);
        let (function, shared) = (self.function, self.dims.shared_bytes);
        let (values, extra) = (
            self.arguments.as_ptr().cast_mut().cast(),
            std::ptr::null_mut(),
        );
        // SAFETY: the caller vouches for the launch, and the driver only reads the arguments.
        let launched = unsafe {
            driver.launch_kernel(
                function, gx, gy, gz, bx, by, bz, shared, stream, values, extra,
            )
        };
        Ok(launched.map_err(Error::from)?)
    }
}

/// Throws away what a skipped task's stream has captured.
fn drain(driver: &Table, sink: &Stream) {
    let (stream, mut graph) = (sys::Stream::from_raw(sink.raw()), sys::Graph::NULL);
    // SAFETY: the stream is live, and the graph is ours alone.
    unsafe {
        if driver.stream_end_capture(stream, &mut graph).is_ok() {
            let _ = driver.graph_destroy(graph);
        }
    }
}
