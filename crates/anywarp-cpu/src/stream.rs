//! Streams and events, as ways to say which marks a task waits for.

use std::cell::Cell;

use anywarp_sys::{
    Context, Event, GraphNode, GreenContext, LaunchAttributeId, LaunchAttributeValue, Status,
    Stream, flags,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::capture::CaptureId;
use crate::driver::{Driver, Locked, Thread};
use crate::graph::Operation;
use crate::schedule::{self, Mark, Origin};
use crate::work::Work;
use crate::{Result, require};

pub(crate) const GREATEST_PRIORITY: i32 = -5;

thread_local!(static DEFAULT_STREAM: Cell<Stream> = const { Cell::new(Stream::LEGACY) });

/// Runs an entry point for which the null stream means the calling thread's own.
pub(crate) fn with_per_thread_default(call: impl FnOnce() -> Status) -> Status {
    let before = DEFAULT_STREAM.replace(Stream::PER_THREAD);
    let status = call();
    DEFAULT_STREAM.set(before);
    status
}

pub(crate) struct StreamState {
    pub(crate) context: Context,
    /// The green context that it was created in, whose primary context is `context`.
    pub(crate) green: Option<GreenContext>,
    origin: Origin,
    pub(crate) flags: u32,
    pub(crate) priority: i32,
    /// The other attributes that have been set. All are hints, so they are only given back.
    pub(crate) hints: FxHashMap<LaunchAttributeId, LaunchAttributeValue>,
    /// Reached when everything queued so far has finished.
    pub(crate) tail: Option<Mark>,
    /// Set while work goes into a graph instead.
    pub(crate) capture: Option<CapturePoint>,
}

impl StreamState {
    pub(crate) fn new(context: Context, origin: Origin, flags: u32, priority: i32) -> Self {
        Self {
            context,
            green: None,
            origin,
            flags,
            priority,
            hints: FxHashMap::default(),
            tail: None,
            capture: None,
        }
    }

    pub(crate) fn is_blocking(&self) -> bool {
        self.flags & flags::STREAM_NON_BLOCKING == 0
    }
}

/// A place in a graph under capture: what a [`Mark`] is to real work.
#[derive(Clone)]
pub(crate) struct CapturePoint {
    pub(crate) capture: CaptureId,
    pub(crate) after: Vec<GraphNode>,
}

pub(crate) struct EventState {
    pub(crate) context: Context,
    pub(crate) flags: u32,
    pub(crate) recorded: Recorded,
}

/// An event's latest record.
#[derive(Clone)]
pub(crate) enum Recorded {
    Never,
    At(Mark),
    Captured(CapturePoint),
}

/// A live stream, with the default streams' aliases resolved.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) stream: Stream,
    pub(crate) context: Context,
    pub(crate) is_legacy: bool,
}

impl Driver {
    /// Makes a stream in a context, which may be a converted green one.
    pub(crate) fn create_stream(
        &mut self,
        owner: Context,
        flags: u32,
        priority: i32,
    ) -> Result<Stream> {
        let context = self.regular(owner);
        self.check_health(context)?;
        let created = &mut self.contexts.get_mut(context)?.streams_created;
        *created += 1;
        let origin = Origin::Stream(*created);
        let state = StreamState {
            green: self.green_behind(owner),
            ..StreamState::new(context, origin, flags, priority.clamp(GREATEST_PRIORITY, 0))
        };
        Ok(self.streams.add(state))
    }

    /// Locks the driver and resolves a stream, whose context must be healthy.
    pub(crate) fn lock_stream(stream: Stream) -> Result<(Locked, Target)> {
        let mut driver = Self::lock()?;
        let target = driver.target(stream)?;
        driver.check_health(target.context)?;
        Ok((driver, target))
    }

    /// Like [`lock_stream`](Self::lock_stream), for a call that will add to the stream.
    pub(crate) fn lock_to_enqueue(stream: Stream) -> Result<(Locked, Target)> {
        schedule::check_not_in_host_function()?;
        let (mut driver, target) = Self::lock_stream(stream)?;
        driver.check_legacy_use(target)?;
        let tail = driver.streams.get(target.stream)?.tail.clone();
        schedule::limit_backlog(&mut driver, target.context, tail)?;
        Ok((driver, target))
    }

    /// Resolves a stream, even of a context that has failed.
    pub(crate) fn target(&mut self, stream: Stream) -> Result<Target> {
        let stream = if stream.is_null() {
            DEFAULT_STREAM.get()
        } else {
            stream
        };
        if stream != Stream::LEGACY && stream != Stream::PER_THREAD {
            let &StreamState { context, green, .. } = self.streams.get(stream)?;
            let is_live = green.is_none_or(|green| self.greens.get(green).is_ok());
            require(is_live, Status::CONTEXT_IS_DESTROYED)?;
            return Ok(Target {
                stream,
                context,
                is_legacy: false,
            });
        }
        let context = self.current_context()?;
        let state = self.contexts.get_mut(context)?;
        if stream == Stream::LEGACY {
            return Ok(Target {
                stream: state.legacy_stream,
                context,
                is_legacy: true,
            });
        }
        let own = state.per_thread_streams.entry(Thread::current());
        let stream = *own.or_insert_with(|| {
            state.streams_created += 1;
            self.streams.add(StreamState::new(
                context,
                Origin::Stream(state.streams_created),
                0,
                0,
            ))
        });
        Ok(Target {
            stream,
            context,
            is_legacy: false,
        })
    }

    /// Adds work to a stream, or to the graph that it is capturing. Only the first gives a mark.
    pub(crate) fn enqueue(&mut self, target: Target, work: Work) -> Result<Option<Mark>> {
        if self.is_capturing(target) {
            self.capture_node(target, Operation::Work(work))?;
            return Ok(None);
        }
        self.append(target, Some(work), None).map(Some)
    }

    /// Makes a task the stream's new tail, after the old one and `also_after`.
    pub(crate) fn append(
        &mut self,
        target: Target,
        work: Option<Work>,
        also_after: Option<Mark>,
    ) -> Result<Mark> {
        let context = self.contexts.get_mut(target.context)?;
        let stream = self.streams.get(target.stream)?;
        let follows_legacy = stream.is_blocking() && !target.is_legacy;

        let mut after: SmallVec<[Mark; 3]> = also_after.into_iter().collect();
        after.extend(stream.tail.clone());
        if follows_legacy {
            after.extend(self.streams.get(context.legacy_stream)?.tail.clone());
        } else if target.is_legacy {
            after.extend(context.blocking_tails.drain().map(|(_, tail)| tail));
        }
        let mark = self.scheduler.submit(
            target.context,
            work.map(|work| (work, stream.origin)),
            &after,
        )?;

        if follows_legacy {
            context.blocking_tails.insert(target.stream, mark.clone());
        }
        self.streams.get_mut(target.stream)?.tail = Some(mark.clone());
        Ok(mark)
    }

    /// The mark that a query or a synchronisation of the stream is about.
    pub(crate) fn tail_to_await(&mut self, target: Target) -> Result<Option<Mark>> {
        self.forbid_if_capturing(target)?;
        self.forbid_unsafe_call(target.context)?;
        if target.is_legacy && !self.contexts.get(target.context)?.blocking_tails.is_empty() {
            return self.append(target, None, None).map(Some);
        }
        Ok(self.streams.get(target.stream)?.tail.clone())
    }

    /// The mark of an event's latest record, which the host is about to ask after.
    pub(crate) fn record_to_await(&mut self, event: Event) -> Result<Option<Mark>> {
        let state = self.events.get(event)?;
        self.check_health(state.context)?;
        match &state.recorded {
            Recorded::Never => Ok(None),
            Recorded::At(mark) => {
                let mark = mark.clone();
                self.forbid_unsafe_call(mark.context).map(|()| Some(mark))
            }
            Recorded::Captured(point) if self.captures.get(point.capture).is_err() => {
                Err(Status::INVALID_VALUE)
            }
            Recorded::Captured(point) => {
                Err(self.invalidate_capture(point.capture, Status::CAPTURED_EVENT))
            }
        }
    }

    /// Destroys a stream. Its work still runs, and the legacy stream still waits for that.
    pub(crate) fn destroy_stream(&mut self, stream: Stream) -> Result {
        let state = self.streams.remove(stream)?;
        if let Some(point) = state.capture
            && self.captures.get(point.capture)?.origin == stream
        {
            self.abandon_capture(point.capture);
        }
        // The tails of all destroyed streams share one entry, so that they do not pile up.
        let tails = &mut self.contexts.get_mut(state.context)?.blocking_tails;
        if let Some(tail) = tails.remove(&stream) {
            let after = tails.get(&Stream::NULL).into_iter().chain([&tail]);
            let joined = self.scheduler.submit(state.context, None, after)?;
            tails.insert(Stream::NULL, joined);
        }
        Ok(())
    }
}

/// Waits for a mark on the caller's behalf, and gives any error that its context then has.
pub(crate) fn synchronize(driver: &mut Locked, mark: Option<Mark>) -> Result {
    let Some(mark) = mark else { return Ok(()) };
    schedule::wait_for(driver, &mark)?;
    driver.check_health(mark.context)
}

/// Like [`synchronize`], for all that a context has queued.
pub(crate) fn synchronize_context(driver: &mut Locked, context: Context) -> Result {
    schedule::wait_for_context(driver, context)?;
    driver.check_health(context)
}
