//! Contexts: their lives, each thread's stack of them, and their sticky errors.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anywarp_sys::{Context, Device, GreenContext, Status, Stream};
use anywarp_vm::{Heap, Memory, Report, ReportKind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::device::is_independent;
use crate::green::GreenState;
use crate::journal::Triage;
use crate::registry::Registry;
use crate::sync_point::SyncPoint;
use crate::thread_id::ThreadId;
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
    /// How many calls of `cuCtxAttach` have had no `cuCtxDetach`.
    pub(crate) attachments: u64,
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
    pub(crate) per_thread_streams: FxHashMap<ThreadId, Stream>,
    /// The ends of the blocking streams that the legacy stream has yet to wait for.
    pub(crate) blocking_tails: FxHashMap<Stream, SyncPoint>,
    /// Stops running kernels once the context has failed.
    pub(crate) cancel: Arc<AtomicBool>,
    pub(crate) fault: Option<Status>,
    reports: Vec<Report>,
    reports_seen: bool,
}

impl ContextState {
    pub(crate) fn new(
        device: Device,
        settings: Settings,
        flags: u32,
        legacy_stream: Stream,
    ) -> Self {
        Self {
            device,
            settings,
            flags,
            attachments: 0,
            limits: DEFAULT_LIMITS,
            cache_config: 0,
            shared_config: 1,
            memory: Memory::default(),
            heap: Arc::new(Heap::new(DEFAULT_LIMITS[2])),
            peers: FxHashSet::default(),
            legacy_stream,
            streams_created: 0,
            per_thread_streams: FxHashMap::default(),
            blocking_tails: FxHashMap::default(),
            cancel: Arc::default(),
            fault: None,
            reports: Vec::new(),
            reports_seen: true,
        }
    }

    /// Makes an error sticky. Only the first counts: what follows is its consequence.
    pub(crate) fn fail(&mut self, status: Status) {
        self.fault.get_or_insert(status);
        self.cancel.store(true, Ordering::Relaxed);
    }

    /// Undoes [`fail`](Self::fail), which no GPU can, and says whether the context had failed.
    pub(crate) fn recover(&mut self) -> bool {
        let had_failed = self.fault.take().is_some();
        if had_failed {
            // A kernel that has yet to notice the old flag must still stop.
            self.cancel = Arc::default();
        }
        had_failed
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
        let triage = self.triage();
        self.reports_seen = triage.is_listed;
        if triage.is_listed {
            self.reports.iter().for_each(|it| triage.report_fatal(it));
        }
    }

    pub(crate) fn triage(&self) -> Triage {
        Triage {
            suppressions: self.settings.suppressions,
            is_listed: !is_independent(self.device),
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

/// Every live context, and which of them each thread has pushed.
pub(crate) struct Contexts {
    regular: Registry<Context, ContextState>,
    greens: Registry<GreenContext, GreenState>,
    /// For each thread, the contexts that lie under its current one.
    stacks: FxHashMap<ThreadId, Vec<Context>>,
}

impl Contexts {
    pub(crate) fn new() -> Self {
        Self {
            regular: Registry::new(Context, Status::INVALID_CONTEXT),
            greens: Registry::new(GreenContext, Status::INVALID_CONTEXT),
            stacks: FxHashMap::default(),
        }
    }

    /// A handle for a context that [`insert`](Self::insert) will bring.
    pub(crate) fn reserve(&self) -> Context {
        self.regular.reserve()
    }

    pub(crate) fn insert(&mut self, context: Context, state: ContextState) {
        self.regular.insert(context, state);
    }

    pub(crate) fn get(&self, context: Context) -> Result<&ContextState> {
        self.regular.get(context)
    }

    pub(crate) fn get_mut(&mut self, context: Context) -> Result<&mut ContextState> {
        self.regular.get_mut(context)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Context, &ContextState)> {
        self.regular.iter()
    }

    /// Removes a context, ends other contexts' peer access to it, and prints any findings that
    /// nobody has read.
    pub(crate) fn remove(&mut self, context: Context) -> Result<ContextState> {
        for other in self.regular.values_mut() {
            other.peers.remove(&context);
        }
        let mut state = self.regular.remove(context)?;
        state.print_unseen_reports();
        Ok(state)
    }

    pub(crate) fn add_green(&mut self, state: GreenState) -> GreenContext {
        self.greens.add(state)
    }

    pub(crate) fn green(&self, green: GreenContext) -> Result<&GreenState> {
        self.greens.get(green)
    }

    pub(crate) fn remove_green(&mut self, green: GreenContext) -> Result<GreenState> {
        self.greens.remove(green)
    }

    pub(crate) fn remove_greens_of(&mut self, primary: Context) {
        self.greens.retain(|green| green.primary != primary);
    }

    /// The live green context that `context` was converted from, if it was.
    pub(crate) fn green_behind(&self, context: Context) -> Option<GreenContext> {
        Some(GreenContext(context.0)).filter(|&green| self.greens.get(green).is_ok())
    }

    /// The primary context behind a converted green context. Any other handle is left as it is.
    pub(crate) fn regular(&self, context: Context) -> Context {
        let green = self.greens.get(GreenContext(context.0));
        green.map_or(context, |green| green.primary)
    }

    /// The regular context that is current on this thread. It may be null, or destroyed.
    pub(crate) fn current_regular(&self) -> Context {
        self.regular(CURRENT.get())
    }

    /// The regular context that is current on this thread, which must be alive.
    pub(crate) fn current(&self) -> Result<Context> {
        let context = self.current_regular();
        require(!context.is_null(), Status::INVALID_CONTEXT)?;
        require(self.get(context).is_ok(), Status::CONTEXT_IS_DESTROYED)?;
        Ok(context)
    }

    /// `context`, or the current one if that is null.
    pub(crate) fn or_current(&self, context: Context) -> Result<Context> {
        if context.is_null() {
            return self.current();
        }
        let context = self.regular(context);
        self.get(context).map(|_| context)
    }

    /// Gives the context's sticky error, if it has one.
    pub(crate) fn check_health(&self, context: Context) -> Result {
        self.get(context)?.fault.map_or(Ok(()), Err)
    }

    /// Gives the current context's sticky error, if there is such a context and such an error.
    pub(crate) fn current_fault(&self) -> Result {
        self.current()
            .map_or(Ok(()), |context| self.check_health(context))
    }

    pub(crate) fn push(&mut self, context: Context) {
        let below = CURRENT.replace(context);
        if !below.is_null() {
            self.stacks
                .entry(ThreadId::current())
                .or_default()
                .push(below);
        }
    }

    pub(crate) fn pop(&mut self) -> Context {
        let thread = ThreadId::current();
        let mut stack = self.stacks.remove(&thread).unwrap_or_default();
        let popped = CURRENT.replace(stack.pop().unwrap_or_default());
        if !stack.is_empty() {
            self.stacks.insert(thread, stack);
        }
        popped
    }
}
