//! A kernel's failure, and the waits that have returned it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::id::{StreamId, ThreadId};
use crate::Error;

/// How many failures have been delivered in this process. Until it changes, a stream need not
/// search its provenance for delivered failures.
static DELIVERED: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(super) fn delivered_so_far() -> u64 {
    DELIVERED.load(Ordering::Acquire)
}

pub(crate) struct Failure {
    /// The position of the launch that failed, in its series.
    pub(super) position: u64,
    message: String,
    /// Once it is set, new work no longer inherits the failure.
    is_delivered: AtomicBool,
    deliveries: Mutex<Deliveries>,
}

/// Who has received a failure, and who must still receive it.
struct Deliveries {
    /// Those who launched the failed kernel, or one after it, and have not received the failure.
    launchers: Vec<Launcher>,
    failed_waits: Vec<Wait>,
    /// Whether a wait for the whole device has seen the failure.
    is_known_to_the_device: bool,
}

/// A thread, and the stream on which it launched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Launcher {
    pub(crate) thread: ThreadId,
    pub(crate) stream: StreamId,
}

/// A thread's wait for work that a stream did.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Wait {
    thread: ThreadId,
    /// `None` stands for every stream.
    stream: Option<StreamId>,
    subject: Subject,
}

/// What a wait is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    /// A stream with all that it wrote, as `synchronize` waits for it.
    Everything,
    /// A stream, as a download on it waits for it.
    Stream,
    /// What a stream wrote to the allocation at this address.
    Buffer(u64),
    /// A point in a stream. What it stands for never changes, so it fails every time.
    Event,
}

impl Failure {
    pub(super) fn new(position: u64, message: String, launchers: Vec<Launcher>) -> Self {
        Self {
            position,
            message,
            is_delivered: AtomicBool::new(false),
            deliveries: Mutex::new(Deliveries {
                launchers,
                failed_waits: Vec::new(),
                is_known_to_the_device: false,
            }),
        }
    }

    pub(crate) fn error(&self) -> Error {
        Error::Kernel(self.message.clone())
    }

    #[inline]
    pub(super) fn is_delivered(&self) -> bool {
        self.is_delivered.load(Ordering::Acquire)
    }

    /// Whether this thread's wait, for poisoned work of `stream`, should fail. If so, that is noted.
    pub(crate) fn deliver(&self, stream: Option<StreamId>, subject: Subject) -> bool {
        let wait = Wait {
            thread: ThreadId::current(),
            stream,
            subject,
        };
        let mut deliveries = self.deliveries.lock();
        if deliveries
            .failed_waits
            .iter()
            .any(|earlier| earlier.covers(wait))
        {
            return subject == Subject::Event;
        }
        self.note(&mut deliveries, wait);
        true
    }

    /// Like [`Failure::deliver`], for a stream that has gone on with new work since the failure was
    /// delivered elsewhere. It is true for the first wait on that stream, and once for each thread
    /// that launched there.
    pub(super) fn deliver_pending(&self, stream: StreamId, subject: Subject) -> bool {
        let thread = ThreadId::current();
        let mut deliveries = self.deliveries.lock();
        let is_due = !deliveries.includes_stream(stream)
            || deliveries.launchers.contains(&Launcher { thread, stream });
        if is_due {
            let wait = Wait {
                thread,
                stream: Some(stream),
                subject,
            };
            self.note(&mut deliveries, wait);
        }
        is_due
    }

    /// Whether [`Failure::deliver_pending`] can still be true for some thread.
    pub(super) fn is_pending_on(&self, stream: StreamId) -> bool {
        let deliveries = self.deliveries.lock();
        !deliveries.includes_stream(stream)
            || deliveries.launchers.iter().any(|l| l.stream == stream)
    }

    /// Whether this thread's wait for the whole device should fail. If so, that is noted.
    ///
    /// Such a wait does not say whose work failed, so it leaves the failure with the streams and
    /// buffers that it poisoned. Only a thread that launched the work can go on afresh from there.
    pub(super) fn deliver_to_device_wait(&self) -> bool {
        let thread = ThreadId::current();
        let mut deliveries = self.deliveries.lock();
        let is_first_delivery = !deliveries.is_known_to_the_device && !self.is_delivered();
        deliveries.is_known_to_the_device = true;
        let own = deliveries.launchers.iter().filter(|l| l.thread == thread);
        let streams: Vec<_> = own.map(|launcher| launcher.stream).collect();
        for &stream in &streams {
            let wait = Wait {
                thread,
                stream: Some(stream),
                subject: Subject::Event,
            };
            self.note(&mut deliveries, wait);
        }
        is_first_delivery || !streams.is_empty()
    }

    /// Whether [`Failure::deliver_to_device_wait`] can still be true for some thread.
    pub(super) fn is_pending_on_device(&self) -> bool {
        let deliveries = self.deliveries.lock();
        let is_known = deliveries.is_known_to_the_device || self.is_delivered();
        !is_known || !deliveries.launchers.is_empty()
    }

    /// Stops keeping the failure for the threads that launched on `stream`. This is for a stream
    /// with one owner, who has now received it.
    pub(super) fn remove_launchers(&self, stream: StreamId) {
        let launchers = &mut self.deliveries.lock().launchers;
        launchers.retain(|launcher| launcher.stream != stream);
    }

    fn note(&self, deliveries: &mut Deliveries, wait: Wait) {
        deliveries.failed_waits.push(wait);
        deliveries.launchers.retain(|l| l.thread != wait.thread);
        if !self.is_delivered.swap(true, Ordering::AcqRel) {
            DELIVERED.fetch_add(1, Ordering::AcqRel);
        }
    }
}

impl Deliveries {
    fn includes_stream(&self, stream: StreamId) -> bool {
        self.failed_waits
            .iter()
            .any(|wait| wait.is_on(Some(stream)))
    }
}

impl Wait {
    fn is_on(self, stream: Option<StreamId>) -> bool {
        self.stream.is_none() || self.stream == stream
    }

    /// Whether delivery in this wait makes delivery in `later` a repeat.
    fn covers(self, later: Self) -> bool {
        self.thread == later.thread
            && self.is_on(later.stream)
            && [Subject::Everything, later.subject].contains(&self.subject)
    }
}
