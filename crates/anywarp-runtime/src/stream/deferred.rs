//! The work of a stream that queues none, and keeps it for a scheduler.
//!
//! Launches are kept as they are. Anything else is captured by the driver. Once other code has been
//! given the raw stream, it may queue work at any moment, so one capture then takes all that follows.

use anywarp_sys::{self as sys, CallError, CaptureMode, Table};
use parking_lot::Mutex;

use super::Stream;
use crate::device::in_context;
use crate::{Error, Launch, Result, Uses};

/// Work that a deferring stream was given, and has not queued.
#[allow(clippy::large_enum_variant, reason = "nearly all steps are launches")]
pub enum Step {
    /// A kernel.
    Launch(Launch),
    /// Anything else, as the driver captured it.
    Captured(Template),
}

/// A driver graph that has not been instantiated.
pub struct Template {
    driver: &'static Table,
    raw: sys::Graph,
    /// They keep their kernels loaded.
    launches: Vec<Launch>,
}

#[derive(Default)]
pub(crate) struct Deferred(Mutex<State>);

#[derive(Default)]
struct State {
    steps: Vec<Step>,
    /// Set while the raw stream is out: the capture that is open, or why it could not begin.
    exposed: Option<Result<Template, CallError>>,
}

impl Deferred {
    /// Keeps a launch in place of queuing it.
    #[inline]
    pub(crate) fn launch(
        &self,
        stream: &Stream,
        uses: &Uses<'_>,
        launch: impl FnOnce() -> Result<Launch>,
    ) -> Result<()> {
        require_leased(stream, uses)?;
        let (launch, mut state) = (launch()?, self.0.lock());
        match &mut state.exposed {
            None => state.steps.push(Step::Launch(launch)),
            Some(Err(error)) => return Err((*error).into()),
            Some(Ok(open)) => {
                // SAFETY: the stream is capturing, so nothing runs.
                let queue = |driver: &Table| unsafe { launch.queue(driver, stream.queue.raw) };
                stream.core.call(queue)?;
                open.launches.push(launch);
            }
        }
        Ok(())
    }

    /// Keeps the work that `enqueue` would have queued.
    pub(super) fn capture(
        &self,
        stream: &Stream,
        uses: &Uses<'_>,
        enqueue: impl FnOnce(&Table) -> Result<(), CallError>,
    ) -> Result<()> {
        require_leased(stream, uses)?;
        let was_exposed = self.expose(stream)?;
        let queued = stream.core.call(enqueue);
        match was_exposed {
            true => queued,
            false => queued.and(self.0.lock().end_capture(stream)),
        }
    }

    /// Begins a capture, and gives whether one was open already. A failure is kept for `take`.
    pub(super) fn expose(&self, stream: &Stream) -> Result<bool> {
        let mut state = self.0.lock();
        let was_exposed = state.exposed.is_some();
        let begun = state.exposed.get_or_insert_with(|| Template::begin(stream));
        begun
            .as_ref()
            .map_err(|error| stream.core.explain(*error))?;
        Ok(was_exposed)
    }

    /// Swaps the steps so far into `steps`, which is empty.
    #[inline]
    pub(super) fn take(&self, stream: &Stream, steps: &mut Vec<Step>) -> Result<()> {
        let mut state = self.0.lock();
        let ended = match state.exposed {
            Some(_) => state.end_capture(stream),
            None => Ok(()),
        };
        std::mem::swap(steps, &mut state.steps);
        ended
    }
}

impl State {
    fn end_capture(&mut self, stream: &Stream) -> Result<()> {
        let Some(mut template) = self.exposed.take().transpose()? else {
            return Ok(());
        };
        // SAFETY: the stream is live, and the handle is valid for the write.
        stream.core.call(|driver| unsafe {
            driver.stream_end_capture(stream.queue.raw, &mut template.raw)
        })?;
        self.steps.push(Step::Captured(template));
        Ok(())
    }
}

#[inline]
fn require_leased(stream: &Stream, uses: &Uses<'_>) -> Result<()> {
    uses.require_lease_of(stream)?;
    match uses.iter().next() {
        Some(_) => Err(Error::Capture(
            "a batched or recorded task can use only the data that it declares",
        )),
        None => Ok(()),
    }
}

impl Template {
    fn begin(stream: &Stream) -> Result<Self, CallError> {
        let context = &stream.core.context;
        // SAFETY: the stream is live.
        in_context(context, |driver| unsafe {
            driver.stream_begin_capture(stream.queue.raw, CaptureMode::RELAXED)
        })?;
        Ok(Self {
            driver: context.table(),
            raw: sys::Graph::NULL,
            launches: Vec::new(),
        })
    }

    /// The graph, which is valid while this value lives.
    pub fn raw(&self) -> sys::Graph {
        self.raw
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: this owns the graph, and copies made of it do not refer to it.
            let _ = unsafe { self.driver.graph_destroy(self.raw) };
        }
    }
}
