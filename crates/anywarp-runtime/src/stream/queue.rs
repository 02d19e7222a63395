//! What the clones of a stream share.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anywarp_device::Context;
use anywarp_sys::{self as sys, CallError};

use super::deferred::Deferred;
use super::handles::OwnedStream;
use super::{Roster, Timeline};
use crate::alarm::History;
use crate::device::Core;
use crate::graph::Capture;

/// A driver stream, shared by the clones of a [`Stream`](super::Stream).
pub(crate) struct Queue {
    pub(crate) raw: sys::Stream,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) history: Arc<History>,
    /// A stream that belongs to a capture never carries real work, before it or after.
    pub(crate) capture: Option<Arc<Capture>>,
    /// Set if the stream keeps its work for a scheduler, and queues none.
    pub(crate) deferred: Option<Deferred>,
    /// The scheduler's [`Tag`](crate::Tag) for what is launched now, or zero.
    pub(crate) tag: AtomicU64,
    hold: Hold,
}

/// What keeps the stream open.
enum Hold {
    Owned {
        _stream: Arc<OwnedStream>,
    },
    Borrowed {
        roster: Arc<Roster>,
        _owner: Box<dyn Any + Send + Sync>,
    },
}

impl Queue {
    pub(crate) fn create(
        context: &Arc<Context>,
        roster: &Roster,
        capture: Option<Arc<Capture>>,
    ) -> Result<Arc<Self>, CallError> {
        let mut queue = Self::open(context)?;
        if capture.is_none() {
            roster.add_owned(&queue.timeline);
        }
        queue.capture = capture;
        Ok(Arc::new(queue))
    }

    /// A stream that the program never sees.
    pub(crate) fn private(context: &Arc<Context>, roster: &Roster) -> Result<Arc<Self>, CallError> {
        let queue = Self::open(context)?;
        roster.add_private(&queue.timeline);
        Ok(Arc::new(queue))
    }

    /// It stays off the roster: a wait by another thread would ruin the step that it is capturing.
    pub(super) fn deferring(core: &Core) -> Result<Arc<Self>, CallError> {
        let mut queue = Self::open(&core.context)?;
        queue.deferred = Some(Deferred::default());
        Ok(Arc::new(queue))
    }

    fn open(context: &Arc<Context>) -> Result<Self, CallError> {
        let stream = Arc::new(OwnedStream::create(context)?);
        Ok(Self {
            raw: stream.raw,
            timeline: Timeline::new(context, stream.raw, Some(&stream)),
            history: History::new(),
            capture: None,
            deferred: None,
            tag: AtomicU64::new(0),
            hold: Hold::Owned { _stream: stream },
        })
    }

    pub(super) fn borrow(
        core: &Core,
        raw: sys::Stream,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        let timeline = Timeline::new(&core.context, raw, None);
        core.roster.add_borrowed(&timeline);
        Arc::new(Self {
            raw,
            timeline,
            history: core.alarms.history_of(raw),
            capture: None,
            deferred: None,
            tag: AtomicU64::new(0),
            hold: Hold::Borrowed {
                roster: Arc::clone(&core.roster),
                _owner: owner,
            },
        })
    }

    /// Whether the driver may be capturing the stream at some time, for us or for other code.
    pub(crate) fn may_capture(&self) -> bool {
        self.capture.is_some() || self.deferred.is_some() || self.timeline.is_shared()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Hold::Borrowed { roster, .. } = &self.hold {
            roster.remove_borrowed(&self.timeline);
        }
        // If nothing else refers to the timeline, nobody can come to wait for it. That spares C
        // callers, who borrow a stream for each call, an event each time.
        if Arc::strong_count(&self.timeline) > 1 {
            self.timeline.close();
            if let Hold::Borrowed { roster, .. } = &self.hold {
                roster.add_owned(&self.timeline);
            }
        }
    }
}
