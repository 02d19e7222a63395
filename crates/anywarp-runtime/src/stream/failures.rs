//! A stream's part in the reporting of kernels' failures. The `alarm` module has the design.

use std::sync::atomic::Ordering;

use super::{Mode, Sink, Stream, StreamExt};
use crate::Result;
use crate::alarm::{FailureTag, Stamp, Subject, WaitOutcome, pack};

impl Stream {
    /// Two values, `word` and `table`, by which the next kernel that is launched on this stream can
    /// report one of `messages`.
    ///
    /// To report message `i`, a thread does `atomicCAS(word, 0, table + 16 * i)`, and must store
    /// nothing else there. The waits and downloads that follow the kernel then give
    /// [`Error::Kernel`](crate::Error::Kernel).
    #[inline]
    pub fn alarm(&self, messages: &'static [&'static str]) -> Result<[u64; 2]> {
        const { assert!(size_of::<&str>() == 16) };
        let (record, number) = match FailureTag(self.queue.tag.load(Ordering::Relaxed)).parts() {
            Some(parts) => parts,
            None => self.next_record()?,
        };
        Ok([record, pack(messages.as_ptr() as u64, number)])
    }

    #[inline]
    fn next_record(&self) -> Result<(u64, u16)> {
        let alarms = &self.device_state.alarms;
        let record = match &self.queue.sink {
            Sink::Capture(capture) => Ok((capture.record_address(self)?, 0)),
            _ if self.mode()? == Mode::Running => {
                self.queue.history.next_launch(alarms, &self.queue.timeline)
            }
            _ => alarms.foreign_graph_record().map(|address| (address, 0)),
        };
        record.map_err(|error| self.device_state.explain(error))
    }

    /// Stops the failures of the kernels that the stream's work depends on so far from poisoning its
    /// later work. This is for a stream that serves unrelated requests in turn.
    ///
    /// Events that have been recorded, and buffers that have been written, keep their failures.
    pub fn forget_failures(&self) {
        self.queue.history.restart();
    }

    /// Ends a wait for the work up to `stamp`.
    pub(crate) fn check(&self, stamp: &Stamp) -> Result<()> {
        let mut outcome = WaitOutcome::default();
        self.deliver(stamp, Subject::Everything, &mut outcome);
        outcome.into_result()
    }

    /// Gives a failure that the stream's kernels have reported so far, with no wait and no driver call.
    #[cfg(feature = "cudarc")]
    pub(crate) fn check_so_far(&self) -> Result<()> {
        let mut outcome = WaitOutcome::default();
        let stamp = self.queue.history.stamp();
        stamp
            .provenance
            .deliver(stamp.stream, Subject::Everything, &mut outcome);
        self.deliver_foreign_graph_failure(&mut outcome);
        outcome.into_result()
    }

    /// Adds the failures that a wait for the work up to `stamp` must return.
    pub(crate) fn deliver(&self, stamp: &Stamp, subject: Subject, outcome: &mut WaitOutcome) {
        let history = &self.queue.history;
        stamp.deliver(history, subject, outcome);
        // A stream that the program made has one owner, whichever threads that runs on. Threads
        // share the device's own stream without knowing of each other.
        if !outcome.is_ok() && !self.is_the_devices_own() {
            history.remove_launchers(stamp);
        }
        self.deliver_foreign_graph_failure(outcome);
    }

    fn deliver_foreign_graph_failure(&self, outcome: &mut WaitOutcome) {
        if self.queue.timeline.is_shared() {
            self.device_state
                .alarms
                .deliver_foreign_graph_failure(outcome);
        }
    }
}
