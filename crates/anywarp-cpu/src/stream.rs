//! Streams and events, which decide the sync points that each task waits for.

use std::cell::Cell;

use anywarp_sys::{
    Context, Event, GraphNode, GreenContext, LaunchAttributeId, LaunchAttributeValue, Status,
    Stream, flags,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::context::Contexts;
use crate::registry::Registry;
use crate::schedule::Scheduler;
use crate::sync_point::{SyncPoint, TaskOrigin};
use crate::thread_id::ThreadId;
use crate::work::Work;
use crate::{Result, require};

pub(crate) const GREATEST_PRIORITY: i32 = -5;

thread_local!(static DEFAULT_STREAM: Cell<Stream> = const { Cell::new(Stream::LEGACY) });

/// Runs an entry point for which the null stream means the calling thread's own.
pub(crate) fn with_per_thread_default(call: &dyn Fn() -> Status) -> Status {
    let before = DEFAULT_STREAM.replace(Stream::PER_THREAD);
    let status = call();
    DEFAULT_STREAM.set(before);
    status
}

pub(crate) type Streams = Registry<Stream, StreamState>;
pub(crate) type Events = Registry<Event, EventState>;

pub(crate) struct StreamState {
    pub(crate) context: Context,
    /// The green context that it was created in, whose primary context is `context`.
    pub(crate) green: Option<GreenContext>,
    origin: TaskOrigin,
    pub(crate) flags: u32,
    pub(crate) priority: i32,
    /// The other attributes that have been set. All are hints, so they are only given back.
    pub(crate) hints: FxHashMap<LaunchAttributeId, LaunchAttributeValue>,
    /// Reached when everything queued so far has finished.
    pub(crate) tail: Option<SyncPoint>,
    /// Set while work goes into a graph instead.
    pub(crate) capture: Option<CapturePoint>,
}

impl StreamState {
    pub(crate) fn new(context: Context, origin: TaskOrigin, flags: u32, priority: i32) -> Self {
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

/// A place in a graph that is being captured. It is to a node what a [`SyncPoint`] is to a task.
#[derive(Clone)]
pub(crate) struct CapturePoint {
    pub(crate) capture: CaptureId,
    pub(crate) after: Vec<GraphNode>,
}

impl CapturePoint {
    /// Adds to the nodes that the next one will follow.
    pub(crate) fn extend(&mut self, nodes: &[GraphNode]) {
        for node in nodes {
            if !self.after.contains(node) {
                self.after.push(*node);
            }
        }
    }
}

/// Names a capture that is in progress.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CaptureId(pub(crate) usize);

pub(crate) struct EventState {
    pub(crate) context: Context,
    pub(crate) flags: u32,
    pub(crate) recorded: EventRecord,
}

/// An event's latest record.
#[derive(Clone)]
pub(crate) enum EventRecord {
    Never,
    At(SyncPoint),
    Captured(CapturePoint),
}

/// A live stream, with the default streams' aliases resolved.
#[derive(Clone, Copy)]
pub(crate) struct ResolvedStream {
    pub(crate) stream: Stream,
    pub(crate) context: Context,
    pub(crate) is_legacy: bool,
}

impl Streams {
    pub(crate) fn is_capturing(&self, target: ResolvedStream) -> bool {
        self.get(target.stream)
            .is_ok_and(|stream| stream.capture.is_some())
    }
}

/// Borrows the parts of the driver that putting work on a stream changes.
pub(crate) struct Submitter<'a> {
    pub(crate) streams: &'a mut Streams,
    pub(crate) contexts: &'a mut Contexts,
    pub(crate) scheduler: &'a mut Scheduler,
}

impl Submitter<'_> {
    /// Makes a stream in a context, which may be a converted green one.
    pub(crate) fn create_stream(
        &mut self,
        owner: Context,
        flags: u32,
        priority: i32,
    ) -> Result<Stream> {
        let context = self.contexts.regular(owner);
        self.contexts.check_health(context)?;
        let created = &mut self.contexts.get_mut(context)?.streams_created;
        *created += 1;
        let origin = TaskOrigin::Stream(*created);
        let state = StreamState {
            green: self.contexts.green_behind(owner),
            ..StreamState::new(context, origin, flags, priority.clamp(GREATEST_PRIORITY, 0))
        };
        Ok(self.streams.add(state))
    }

    /// Resolves a stream, even of a context that has failed.
    pub(crate) fn target(&mut self, stream: Stream) -> Result<ResolvedStream> {
        let stream = if stream.is_null() {
            DEFAULT_STREAM.get()
        } else {
            stream
        };
        if stream != Stream::LEGACY && stream != Stream::PER_THREAD {
            let &StreamState { context, green, .. } = self.streams.get(stream)?;
            let is_live = green.is_none_or(|green| self.contexts.green(green).is_ok());
            require(is_live, Status::CONTEXT_IS_DESTROYED)?;
            return Ok(ResolvedStream {
                stream,
                context,
                is_legacy: false,
            });
        }
        let context = self.contexts.current()?;
        let state = self.contexts.get_mut(context)?;
        if stream == Stream::LEGACY {
            return Ok(ResolvedStream {
                stream: state.legacy_stream,
                context,
                is_legacy: true,
            });
        }
        let own = state.per_thread_streams.entry(ThreadId::current());
        let stream = *own.or_insert_with(|| {
            state.streams_created += 1;
            self.streams.add(StreamState::new(
                context,
                TaskOrigin::Stream(state.streams_created),
                0,
                0,
            ))
        });
        Ok(ResolvedStream {
            stream,
            context,
            is_legacy: false,
        })
    }

    /// Makes a task the stream's new tail, after the old one and `also_after`.
    pub(crate) fn append(
        &mut self,
        target: ResolvedStream,
        work: Option<Work>,
        also_after: Option<SyncPoint>,
    ) -> Result<SyncPoint> {
        let has_epoch = work.is_some();
        self.append_task(target, work, has_epoch, also_after)
    }

    /// Adds the point at which an event is recorded.
    pub(crate) fn record(&mut self, target: ResolvedStream) -> Result<SyncPoint> {
        let tail = self.streams.get(target.stream)?.tail.clone();
        let sync_point = self.append(target, None, None)?;
        tail.inspect(|tail| sync_point.set_recorded(tail));
        Ok(sync_point)
    }

    /// Adds a point with no work to a stream. Unlike a join it has an epoch, so the race detector
    /// can tell which tasks follow it.
    pub(crate) fn mark(&mut self, target: ResolvedStream) -> Result<SyncPoint> {
        self.append_task(target, None, true, None)
    }

    fn append_task(
        &mut self,
        target: ResolvedStream,
        work: Option<Work>,
        has_epoch: bool,
        also_after: Option<SyncPoint>,
    ) -> Result<SyncPoint> {
        let context = self.contexts.get_mut(target.context)?;
        let stream = self.streams.get(target.stream)?;
        let follows_legacy = stream.is_blocking() && !target.is_legacy;

        let mut after: SmallVec<[SyncPoint; 3]> = also_after.into_iter().collect();
        after.extend(stream.tail.clone());
        if follows_legacy {
            after.extend(self.streams.get(context.legacy_stream)?.tail.clone());
        } else if target.is_legacy {
            after.extend(context.blocking_tails.drain().map(|(_, tail)| tail));
        }
        let origin = has_epoch.then_some(stream.origin);
        let sync_point = self
            .scheduler
            .submit_task(target.context, work, origin, &after)?;

        if follows_legacy {
            context
                .blocking_tails
                .insert(target.stream, sync_point.clone());
        }
        self.streams.get_mut(target.stream)?.tail = Some(sync_point.clone());
        Ok(sync_point)
    }

    /// Keeps the legacy stream waiting for the work of a stream that has been destroyed.
    pub(crate) fn retire_tail(&mut self, context: Context, stream: Stream) -> Result {
        // The tails of all destroyed streams share one entry, so that they do not pile up.
        let tails = &mut self.contexts.get_mut(context)?.blocking_tails;
        if let Some(tail) = tails.remove(&stream) {
            let after = tails.get(&Stream::NULL).into_iter().chain([&tail]);
            let joined = self.scheduler.submit(context, None, after)?;
            tails.insert(Stream::NULL, joined);
        }
        Ok(())
    }
}
