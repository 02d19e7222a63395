//! The work of a stream that queues none, and keeps it for a scheduler.
//!
//! Launches are kept as they are. Anything else is captured by the driver. Once other code has been
//! given the raw stream, it may queue work at any moment, so one capture then takes all that follows.
//!
//! The work may use the scheduler's slices, and *temporaries*: buffers that were allocated on this stream
//! since the scheduler last took its steps. The scheduler gets those too, and orders them when it queues the work.

use std::sync::Arc;

use anywarp_sys::{CallError, Table};
use parking_lot::Mutex;

use crate::graph::{DeferredWork, GraphTemplate, begin_capture};
use crate::module::KernelLaunch;
use crate::{Buffer, Error, Result, Stream, Uses};

#[derive(Default)]
pub(crate) struct Deferred(Mutex<State>);

#[derive(Default)]
struct State {
    steps: Vec<DeferredWork>,
    temporaries: Vec<Buffer<u8>>,
    /// Set while the raw stream is out: the launches of the capture that is open, or why it could
    /// not begin.
    exposed: Option<Result<Vec<KernelLaunch>, CallError>>,
}

impl Deferred {
    /// Keeps a launch in place of queuing it.
    #[inline]
    pub(crate) fn launch(
        &self,
        stream: &Stream,
        uses: &Uses<'_>,
        launch: impl FnOnce() -> Result<KernelLaunch>,
    ) -> Result<()> {
        self.require_scheduled(stream, uses)?;
        let launch = launch()?;
        let mut state = self.0.lock();
        match &mut state.exposed {
            None => state.steps.push(DeferredWork::Launch(launch)),
            Some(Err(error)) => return Err((*error).into()),
            Some(Ok(captured)) => {
                // SAFETY: the stream is capturing, so nothing runs.
                let queue = |driver: &Table| unsafe { launch.queue(driver, stream.queue.raw) };
                stream.device_state.call(queue)?;
                captured.push(launch);
            }
        }
        Ok(())
    }

    /// Keeps the work that `enqueue` would have queued.
    pub(crate) fn capture(
        &self,
        stream: &Stream,
        uses: &Uses<'_>,
        enqueue: impl FnOnce(&Table) -> Result<(), CallError>,
    ) -> Result<()> {
        self.require_scheduled(stream, uses)?;
        let was_exposed = self.expose(stream)?;
        let queued = stream.device_state.call(enqueue);
        match was_exposed {
            true => queued,
            false => queued.and(self.0.lock().end_capture(stream)),
        }
    }

    /// Begins a capture, and gives whether one was open already. A failure is kept for `take`.
    pub(crate) fn expose(&self, stream: &Stream) -> Result<bool> {
        let mut state = self.0.lock();
        let was_exposed = state.exposed.is_some();
        // SAFETY: the stream is live, and of its own context.
        let begin = || unsafe { begin_capture(&stream.device_state.context, stream.queue.raw) };
        let begun = state
            .exposed
            .get_or_insert_with(|| begin().map(|()| Vec::new()));
        begun
            .as_ref()
            .map_err(|error| stream.device_state.explain(*error))?;
        Ok(was_exposed)
    }

    pub(crate) fn add_temporary(&self, buffer: Buffer<u8>) {
        self.0.lock().temporaries.push(buffer);
    }

    /// Swaps the steps so far into `steps`, which is empty, and gives their temporaries.
    #[inline]
    pub(crate) fn take(
        &self,
        stream: &Stream,
        steps: &mut Vec<DeferredWork>,
    ) -> Result<Vec<Buffer<u8>>> {
        let mut state = self.0.lock();
        let ended = match state.exposed {
            Some(_) => state.end_capture(stream),
            None => Ok(()),
        };
        std::mem::swap(steps, &mut state.steps);
        let temporaries = std::mem::take(&mut state.temporaries);
        ended.map(|()| temporaries)
    }

    #[inline]
    fn require_scheduled(&self, stream: &Stream, uses: &Uses<'_>) -> Result<()> {
        uses.require_allowed_on(stream)?;
        let is_temporary = |(allocation, _)| {
            let is_it = |buffer: &Buffer<u8>| Arc::ptr_eq(buffer.slice(..).allocation, allocation);
            self.0.lock().temporaries.iter().any(is_it)
        };
        match uses.iter().all(is_temporary) {
            true => Ok(()),
            false => Err(Error::Capture(
                "a batched or recorded task can use only the data that it declares, and buffers that it \
                 allocates on its stream",
            )),
        }
    }
}

impl State {
    fn end_capture(&mut self, stream: &Stream) -> Result<()> {
        let Some(launches) = self.exposed.take().transpose()? else {
            return Ok(());
        };
        // SAFETY: the stream is live, and of its own context.
        let template =
            unsafe { GraphTemplate::end_capture(&stream.device_state.context, stream.queue.raw) };
        let mut template = template.map_err(|error| stream.device_state.explain(error))?;
        template.keep(launches);
        self.steps.push(DeferredWork::Captured(template));
        Ok(())
    }
}
