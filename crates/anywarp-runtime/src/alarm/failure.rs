//! A kernel's failure, and who has been told of it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::id::{StreamId, ThreadId};
use super::record::Report;
use crate::Error;

/// How many failures have been reported in this process. While it stands still, a stream need not
/// look through what it depends on.
static REPORTED: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(super) fn reported_so_far() -> u64 {
    REPORTED.load(Ordering::Acquire)
}

pub(crate) struct Failure {
    /// The place of the launch that failed, among those of its alarm.
    pub(super) position: u64,
    /// The number that came back with the message.
    pub(crate) number: u16,
    message: String,
    /// Once it is set, new work no longer inherits the failure.
    is_reported: AtomicBool,
    audience: Mutex<Audience>,
}

struct Audience {
    /// Those who launched the failed kernel, or one after it, and have not been told.
    launchers: Vec<Launcher>,
    told: Vec<Wait>,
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
    pub(super) fn new(position: u64, report: Report, launchers: Vec<Launcher>) -> Self {
        Self {
            position,
            number: report.number,
            message: report.message,
            is_reported: AtomicBool::new(false),
            audience: Mutex::new(Audience {
                launchers,
                told: Vec::new(),
                is_known_to_the_device: false,
            }),
        }
    }

    pub(crate) fn error(&self) -> Error {
        Error::Kernel(self.message.clone())
    }

    #[inline]
    pub(super) fn is_reported(&self) -> bool {
        self.is_reported.load(Ordering::Acquire)
    }

    /// Whether this thread's wait, for poisoned work of `stream`, should fail. If so, that is noted.
    pub(crate) fn tell(&self, stream: Option<StreamId>, subject: Subject) -> bool {
        let wait = Wait {
            thread: ThreadId::current(),
            stream,
            subject,
        };
        let mut audience = self.audience.lock();
        if audience.told.iter().any(|earlier| earlier.covers(wait)) {
            return subject == Subject::Event;
        }
        self.note(&mut audience, wait);
        true
    }

    /// Like [`Failure::tell`], for a stream that has gone on with new work since the failure was
    /// reported elsewhere. The stream still gives it once, and so it does to each launcher.
    pub(super) fn tell_late(&self, stream: StreamId, subject: Subject) -> bool {
        let thread = ThreadId::current();
        let mut audience = self.audience.lock();
        let is_due = !audience.has_heard_from(stream)
            || audience.launchers.contains(&Launcher { thread, stream });
        if is_due {
            let wait = Wait {
                thread,
                stream: Some(stream),
                subject,
            };
            self.note(&mut audience, wait);
        }
        is_due
    }

    /// Whether [`Failure::tell_late`] can still be true for some thread.
    pub(super) fn is_owed_by(&self, stream: StreamId) -> bool {
        let audience = self.audience.lock();
        !audience.has_heard_from(stream) || audience.launchers.iter().any(|l| l.stream == stream)
    }

    /// Whether this thread's wait for the whole device should fail. If so, that is noted.
    ///
    /// Such a wait does not say whose work failed, so it leaves the failure with the streams and
    /// buffers that it poisoned. Only a thread that launched the work can go on afresh from there.
    pub(super) fn tell_device(&self) -> bool {
        let thread = ThreadId::current();
        let mut audience = self.audience.lock();
        let is_news = !audience.is_known_to_the_device && !self.is_reported();
        audience.is_known_to_the_device = true;
        let own = audience.launchers.iter().filter(|l| l.thread == thread);
        let streams: Vec<_> = own.map(|launcher| launcher.stream).collect();
        for &stream in &streams {
            let wait = Wait {
                thread,
                stream: Some(stream),
                subject: Subject::Event,
            };
            self.note(&mut audience, wait);
        }
        is_news || !streams.is_empty()
    }

    /// Whether [`Failure::tell_device`] can still be true for some thread.
    pub(super) fn is_owed_by_the_device(&self) -> bool {
        let audience = self.audience.lock();
        let is_known = audience.is_known_to_the_device || self.is_reported();
        !is_known || !audience.launchers.is_empty()
    }

    /// Takes it that whoever has been told through `stream` speaks for all who launched on it.
    pub(super) fn excuse_launchers(&self, stream: StreamId) {
        let launchers = &mut self.audience.lock().launchers;
        launchers.retain(|launcher| launcher.stream != stream);
    }

    fn note(&self, audience: &mut Audience, wait: Wait) {
        audience.told.push(wait);
        audience.launchers.retain(|l| l.thread != wait.thread);
        if !self.is_reported.swap(true, Ordering::AcqRel) {
            REPORTED.fetch_add(1, Ordering::AcqRel);
        }
    }
}

impl Audience {
    fn has_heard_from(&self, stream: StreamId) -> bool {
        self.told.iter().any(|wait| wait.is_on(Some(stream)))
    }
}

impl Wait {
    fn is_on(self, stream: Option<StreamId>) -> bool {
        self.stream.is_none() || self.stream == stream
    }

    /// Whether a thread that has been told in this wait would learn nothing in `later`.
    fn covers(self, later: Self) -> bool {
        self.thread == later.thread
            && self.is_on(later.stream)
            && [Subject::Everything, later.subject].contains(&self.subject)
    }
}
