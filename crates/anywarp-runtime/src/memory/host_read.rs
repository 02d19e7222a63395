//! The kernels' failures that the host's read of a buffer returns. The `alarm` module has the design.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Allocation;
use crate::access::Access;
use crate::alarm::{History, Stamp, Subject, WaitOutcome};
use crate::{Result, Stream};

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
        self.outcome().into_result()
    }

    /// Ends a download that `stream` did after the work up to `stamp`.
    pub(crate) fn check_download(self, stream: &Stream, stamp: &Stamp) -> Result<()> {
        let mut outcome = self.outcome();
        stream.deliver(stamp, Subject::Stream, &mut outcome);
        outcome.into_result()
    }

    /// Whether the allocation was last written by a stream that the program made.
    pub(crate) fn is_of_another_stream(&self) -> bool {
        let device_state = &self.allocation.device_state;
        let is_implicit = |(writer, _): &(Arc<History>, u64)| {
            Arc::ptr_eq(writer, &device_state.main.history)
                || Arc::ptr_eq(writer, &device_state.uploads.history)
        };
        let contents = &self.allocation.state.lock().contents;
        !contents.last_write.as_ref().is_none_or(is_implicit)
    }

    fn outcome(&self) -> WaitOutcome {
        for stamp in &self.awaited {
            stamp.provenance.verify();
        }
        let subject = Subject::Buffer(self.allocation.address);
        let mut outcome = WaitOutcome::default();
        let contents = &self.allocation.state.lock().contents;
        for stamp in contents.stamps(self.access) {
            stamp
                .provenance
                .deliver(stamp.stream, subject, &mut outcome);
        }
        if let Some((writer, serial)) = &contents.last_write {
            writer.deliver_pending(*serial, subject, &mut outcome);
        }
        if contents.is_written_by_foreign_graph {
            self.allocation
                .device_state
                .alarms
                .deliver_foreign_graph_failure(&mut outcome);
        }
        outcome
    }
}
