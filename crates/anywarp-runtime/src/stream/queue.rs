//! What the clones of a stream share.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anywarp_sys::{self as sys, CallError};
use parking_lot::Mutex;

use super::Deferred;
use crate::alarm::History;
use crate::device::DeviceState;
use crate::driver::{Context, OwnedStream};
use crate::graph::Capture;
use crate::timeline::{StreamRegistry, Timeline};

/// A driver stream, shared by the clones of a [`Stream`](super::Stream).
pub(crate) struct Queue {
    pub(crate) raw: sys::Stream,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) history: Arc<History>,
    pub(crate) sink: Sink,
    /// The scheduler's [`FailureTag`](crate::raw::FailureTag) for what is launched now, or zero.
    pub(crate) tag: AtomicU64,
    /// The scheduler's memory that what is launched now may read before its predecessor has ended.
    pub(crate) settled: Mutex<Vec<Range<u64>>>,
    /// Whether a `Stream` of it has been cloned, so that a scheduler may not know of all its work.
    pub(crate) is_cloned: AtomicBool,
    ownership: Ownership,
}

/// Where a stream sends its work. This never changes.
pub(crate) enum Sink {
    /// To the driver, which runs it unless other code is capturing the stream.
    Driver,
    /// To one of our captures. Such a stream carries no real work, before the capture or after it.
    Capture(Arc<Capture>),
    /// To a list that a scheduler takes.
    Scheduler(Deferred),
}

/// What keeps the stream open.
enum Ownership {
    Owned {
        _stream: Arc<OwnedStream>,
    },
    Borrowed {
        streams: Arc<StreamRegistry>,
        _owner: Box<dyn Any + Send + Sync>,
    },
}

impl Queue {
    pub(crate) fn create(
        context: &Arc<Context>,
        streams: &StreamRegistry,
    ) -> Result<Arc<Self>, CallError> {
        let queue = Self::open(context, Sink::Driver)?;
        streams.add_owned(&queue.timeline);
        Ok(queue)
    }

    pub(crate) fn with_high_priority(
        context: &Arc<Context>,
        streams: &StreamRegistry,
    ) -> Result<Arc<Self>, CallError> {
        let stream = OwnedStream::with_high_priority(context)?;
        let queue = Self::owning(context, stream, Sink::Driver);
        streams.add_owned(&queue.timeline);
        Ok(queue)
    }

    /// A stream that the program never sees.
    pub(crate) fn private(
        context: &Arc<Context>,
        streams: &StreamRegistry,
    ) -> Result<Arc<Self>, CallError> {
        let queue = Self::open(context, Sink::Driver)?;
        streams.add_private(&queue.timeline);
        Ok(queue)
    }

    /// A stream that is not registered. One that captures must not be, since a wait for the whole
    /// device by another thread would ruin its capture.
    pub(crate) fn open(context: &Arc<Context>, sink: Sink) -> Result<Arc<Self>, CallError> {
        Ok(Self::owning(context, OwnedStream::create(context)?, sink))
    }

    fn owning(context: &Arc<Context>, stream: OwnedStream, sink: Sink) -> Arc<Self> {
        let stream = Arc::new(stream);
        Arc::new(Self {
            raw: stream.raw,
            timeline: Timeline::new(context, stream.raw, Some(&stream)),
            history: History::new(),
            sink,
            tag: AtomicU64::new(0),
            settled: Mutex::default(),
            is_cloned: AtomicBool::new(false),
            ownership: Ownership::Owned { _stream: stream },
        })
    }

    pub(super) fn borrow(
        device_state: &DeviceState,
        raw: sys::Stream,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        let timeline = Timeline::new(&device_state.context, raw, None);
        device_state.streams.add_borrowed(&timeline);
        Arc::new(Self {
            raw,
            timeline,
            history: device_state.alarms.history_of(raw),
            sink: Sink::Driver,
            tag: AtomicU64::new(0),
            settled: Mutex::default(),
            is_cloned: AtomicBool::new(false),
            ownership: Ownership::Borrowed {
                streams: Arc::clone(&device_state.streams),
                _owner: owner,
            },
        })
    }

    /// Whether the driver may be capturing the stream at some time, for us or for other code.
    pub(crate) fn may_capture(&self) -> bool {
        !matches!(self.sink, Sink::Driver) || self.timeline.is_shared()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Ownership::Borrowed { streams, .. } = &self.ownership {
            streams.remove_borrowed(&self.timeline);
        }
        // If nothing else refers to the timeline, nobody can come to wait for it. That saves C
        // callers, who borrow a stream for each call, an event each time.
        if Arc::strong_count(&self.timeline) > 1 {
            self.timeline.close();
            if let Ownership::Borrowed { streams, .. } = &self.ownership {
                streams.add_owned(&self.timeline);
            }
        }
    }
}
