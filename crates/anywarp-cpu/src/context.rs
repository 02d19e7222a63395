//! Contexts: their lives, each thread's stack of them, and their sticky errors.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anywarp_sys::{Context, Device, Status, Stream};
use anywarp_vm::{Heap, Memory, Report, ReportKind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::device::is_independent;
use crate::driver::{Driver, Locked, Thread};
use crate::schedule::{self, Mark, Origin};
use crate::stream::StreamState;
use crate::{Result, Settings, require, tell};

thread_local! {
    /// The top of the calling thread's stack. It may be null, destroyed, or a green context.
    pub(crate) static CURRENT: Cell<Context> = const { Cell::new(Context::NULL) };
}

/// The initial value of each `CUlimit`, in order.
const DEFAULT_LIMITS: [usize; 7] = [1024, 8_650_752, 8 << 20, 2, 2048, 64, 0];

pub(crate) struct ContextState {
    pub(crate) device: Device,
    pub(crate) settings: Settings,
    pub(crate) flags: u32,
    pub(crate) limits: [usize; 7],
    pub(crate) cache_config: u32,
    pub(crate) shared_config: u32,
    /// What this context's kernels can reach.
    pub(crate) memory: Memory,
    pub(crate) heap: Arc<Heap>,
    /// Contexts whose plain allocations this one's kernels can reach.
    pub(crate) peers: FxHashSet<Context>,
    pub(crate) legacy_stream: Stream,
    pub(crate) streams_created: u64,
    pub(crate) per_thread_streams: FxHashMap<Thread, Stream>,
    /// The ends of the blocking streams that the legacy stream has yet to wait for.
    pub(crate) blocking_tails: FxHashMap<Stream, Mark>,
    /// Stops running kernels once the context has failed.
    pub(crate) cancel: Arc<AtomicBool>,
    pub(crate) fault: Option<Status>,
    reports: Vec<Report>,
    reports_seen: bool,
}

impl ContextState {
    /// Makes an error sticky. Only the first counts: what follows is its consequence.
    pub(crate) fn fail(&mut self, status: Status) {
        self.fault.get_or_insert(status);
        self.cancel.store(true, Ordering::Relaxed);
    }

    /// Fails the context with the checker's findings, the first of which is the cause.
    pub(crate) fn report(&mut self, reports: Vec<Report>) {
        let (None, Some(cause)) = (self.fault, reports.first()) else {
            return;
        };
        self.fail(match cause.kind {
            ReportKind::OutOfBounds | ReportKind::UseAfterFree => Status::ILLEGAL_ADDRESS,
            ReportKind::StackOverflow => Status::ILLEGAL_ADDRESS,
            ReportKind::Misaligned => Status::MISALIGNED_ADDRESS,
            ReportKind::Assert => Status::ASSERT,
            ReportKind::IllegalInstruction => Status::ILLEGAL_INSTRUCTION,
            _ => Status::LAUNCH_FAILED,
        });
        self.reports = reports;
        self.reports_seen = false;
        if !is_independent(self.device) {
            self.print_unseen_reports();
            self.reports.iter().for_each(crate::journal::finding);
        }
    }

    pub(crate) fn read_reports(&mut self) -> Vec<Report> {
        self.reports_seen = true;
        self.reports.clone()
    }

    fn print_unseen_reports(&mut self) {
        if !std::mem::replace(&mut self.reports_seen, true) {
            self.reports.iter().for_each(tell);
        }
    }
}

impl Driver {
    pub(crate) fn current_context(&self) -> Result<Context> {
        let context = self.current_regular();
        require(!context.is_null(), Status::INVALID_CONTEXT)?;
        require(
            self.contexts.get(context).is_ok(),
            Status::CONTEXT_IS_DESTROYED,
        )?;
        Ok(context)
    }

    /// `context`, or the current one if that is null.
    pub(crate) fn context_or_current(&self, context: Context) -> Result<Context> {
        if context.is_null() {
            return self.current_context();
        }
        let context = self.regular(context);
        self.contexts.get(context).map(|_| context)
    }

    /// Gives the context's sticky error, if it has one.
    pub(crate) fn check_health(&self, context: Context) -> Result {
        self.contexts.get(context)?.fault.map_or(Ok(()), Err)
    }

    /// Gives the current context's sticky error, if there is such a context and such an error.
    pub(crate) fn current_fault(&self) -> Result {
        self.current_context()
            .map_or(Ok(()), |context| self.check_health(context))
    }

    pub(crate) fn push_context(&mut self, context: Context) {
        let below = CURRENT.replace(context);
        if !below.is_null() {
            self.context_stacks
                .entry(Thread::current())
                .or_default()
                .push(below);
        }
    }

    pub(crate) fn pop_context(&mut self) -> Context {
        let thread = Thread::current();
        let mut stack = self.context_stacks.remove(&thread).unwrap_or_default();
        let popped = CURRENT.replace(stack.pop().unwrap_or_default());
        if !stack.is_empty() {
            self.context_stacks.insert(thread, stack);
        }
        popped
    }

    pub(crate) fn open_context(
        &mut self,
        context: Context,
        device: Device,
        settings: Settings,
        flags: u32,
    ) {
        let state = ContextState {
            device,
            settings,
            flags,
            limits: DEFAULT_LIMITS,
            cache_config: 0,
            shared_config: 1,
            memory: Memory::default(),
            heap: Arc::new(Heap::new(DEFAULT_LIMITS[2])),
            peers: FxHashSet::default(),
            legacy_stream: self
                .streams
                .add(StreamState::new(context, Origin::DefaultStream, 0, 0)),
            streams_created: 0,
            per_thread_streams: FxHashMap::default(),
            blocking_tails: FxHashMap::default(),
            cancel: Arc::default(),
            fault: None,
            reports: Vec::new(),
            reports_seen: true,
        };
        self.contexts.insert(context, state);
        self.scheduler.open(context, settings.seed);
        self.refresh_visibility(context);
    }

    fn remove_context(&mut self, context: Context) -> Result {
        for capture in self.captures.select(|capture| capture.context == context) {
            self.abandon_capture(capture);
        }
        for module in self.modules.select(|module| module.context == context) {
            self.unload_module(module)?;
        }
        for library in self.libraries.values_mut() {
            library.modules.remove(&context);
        }
        self.release_where(|allocation| allocation.owner() == Some(context));
        self.streams.retain(|stream| stream.context != context);
        self.events.retain(|event| event.context != context);
        for other in self.contexts.values_mut() {
            other.peers.remove(&context);
        }
        let mut state = self.contexts.remove(context)?;
        state.print_unseen_reports();
        if let Some(device) = self.device_with_primary(context) {
            self.device_mut(device)?.primary.fault = state.fault;
            if is_independent(device) {
                self.remove_device(device, context);
            }
        }
        Ok(())
    }
}

/// Finishes a context's work, then frees all it holds.
pub(crate) fn close(mut driver: Locked, context: Context) -> Result {
    // Other threads can queue more while we wait.
    while !driver.scheduler.is_idle(context) {
        schedule::wait_for_context(&mut driver, context)?;
    }
    let workers = driver.scheduler.close(context);
    let removed = driver.remove_context(context);
    drop(driver);
    for worker in workers {
        // A worker catches its tasks' panics, so there is none to pass on.
        let _ = worker.join();
    }
    removed
}
