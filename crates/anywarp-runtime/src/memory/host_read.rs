//! The failures that each kind of wait gives, once it has waited.

use std::sync::Arc;

use smallvec::SmallVec;

use super::failure::Subject;
use super::{History, Stamp, Verdict};
use crate::device::Core;
use crate::memory::{Access, Allocation};
use crate::{Result, Stream};

impl Stream {
    /// Ends a wait for the work up to `stamp`.
    pub(crate) fn check(&self, stamp: &Stamp) -> Result<()> {
        let mut verdict = Verdict::default();
        self.tell(stamp, Subject::Everything, &mut verdict);
        verdict.into_result()
    }

    fn tell(&self, stamp: &Stamp, subject: Subject, verdict: &mut Verdict) {
        let history = &self.queue.history;
        stamp.tell(history, subject, verdict);
        // A stream that the program made has one owner, whichever threads that runs on. Threads
        // share the device's own stream without knowing of each other.
        if !verdict.is_clear() && !self.is_the_devices_own() {
            history.excuse_launchers(stamp);
        }
        if self.queue.timeline.is_shared() {
            self.core.alarms.tell_unseen(verdict);
        }
    }
}

impl Stamp {
    /// Ends a wait for an event with this stamp, which was recorded on the stream of `history`.
    pub(crate) fn check(&self, core: &Core, history: &History, is_shared: bool) -> Result<()> {
        let mut verdict = Verdict::default();
        self.tell(history, Subject::Event, &mut verdict);
        if is_shared {
            core.alarms.tell_unseen(&mut verdict);
        }
        verdict.into_result()
    }

    fn tell(&self, history: &History, subject: Subject, verdict: &mut Verdict) {
        self.provenance.verify();
        self.provenance.tell(self.stream, subject, verdict);
        history.tell_late(self.serial, subject, verdict);
    }
}

impl Core {
    /// Ends a wait for the whole device.
    pub(crate) fn check(&self) -> Result<()> {
        let mut verdict = Verdict::default();
        self.alarms.tell_device(&mut verdict);
        if !verdict.is_clear() {
            // This is how most programs wait for the device's own stream.
            let history = &self.main.history;
            let stamp = history.stamp();
            stamp
                .provenance
                .tell(stamp.stream, Subject::Everything, &mut verdict);
            history.tell_late(stamp.serial, Subject::Everything, &mut verdict);
        }
        verdict.into_result()
    }
}

/// The host's read of some bytes, from before its wait until after it.
pub(crate) struct HostRead<'a> {
    allocation: &'a Allocation,
    access: Access,
    /// The writes that the wait follows. A graph on another thread may add more meanwhile.
    awaited: SmallVec<[Stamp; 1]>,
}

impl<'a> HostRead<'a> {
    pub(crate) fn begin(allocation: &'a Allocation, access: Access) -> Self {
        let state = allocation.state.lock();
        let is_ordered = !state.hazards.manual;
        let awaited = state.contents.stamps(access).filter(|_| is_ordered);
        Self {
            allocation,
            access,
            awaited: awaited.cloned().collect(),
        }
    }

    /// Ends a read through a guard.
    pub(crate) fn check(self) -> Result<()> {
        self.verdict().into_result()
    }

    /// Ends a download that `stream` did after the work up to `stamp`.
    pub(crate) fn check_download(self, stream: &Stream, stamp: &Stamp) -> Result<()> {
        let mut verdict = self.verdict();
        stream.tell(stamp, Subject::Stream, &mut verdict);
        verdict.into_result()
    }

    /// Whether the allocation was last written by a stream that the program made.
    pub(crate) fn is_of_another_stream(&self) -> bool {
        let core = &self.allocation.core;
        let is_implicit = |(writer, _): &(Arc<History>, u64)| {
            Arc::ptr_eq(writer, &core.main.history) || Arc::ptr_eq(writer, &core.uploads.history)
        };
        let contents = &self.allocation.state.lock().contents;
        !contents.last_write.as_ref().is_none_or(is_implicit)
    }

    fn verdict(&self) -> Verdict {
        for stamp in &self.awaited {
            stamp.provenance.verify();
        }
        let subject = Subject::Buffer(self.allocation.address);
        let mut verdict = Verdict::default();
        let contents = &self.allocation.state.lock().contents;
        for stamp in contents.stamps(self.access) {
            stamp.provenance.tell(stamp.stream, subject, &mut verdict);
        }
        if let Some((writer, serial)) = &contents.last_write {
            writer.tell_late(*serial, subject, &mut verdict);
        }
        if contents.is_written_unseen {
            self.allocation.core.alarms.tell_unseen(&mut verdict);
        }
        verdict
    }
}
