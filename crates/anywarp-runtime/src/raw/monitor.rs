//! How a scheduler learns which pieces of its work failed.
//!
//! Each piece reports to a record of its own, which the scheduler reads after its waits. The runtime's
//! own waits, such as that for a fence, see the same records through two series:
//!
//! | series | covers | fails |
//! |---|---|---|
//! | `current` | The scheduler's streams | While a record has a report. It is replaced once the program has been given that |
//! | `ending` | Those streams, and the buffers that the scheduler writes | If the scheduler ends with a failure that the program was never given |

use std::ops::Range;
use std::sync::Arc;

use crate::alarm::{
    FailureTag, Fields, Kind, Launches, Provenance, RECORD_BYTES, Record, RecordRing, Series,
    Subject, pack,
};
use crate::{Args, Device, Dims, Entry, Error, Module, Result, Stream};

static MOVE_REPORT: Module = Module::new("move_report", &[include_str!("move_report.ptx")]);

/// Finds the failures of the kernels that are launched under its [`FailureTag`]s, on any device of its
/// driver. It must live until they have finished.
pub struct FailureMonitor {
    device: Device,
    ring: Arc<RecordRing>,
    /// The addresses of the newest block that no tag has yet.
    unused: Range<u64>,
    current: Arc<Series>,
    ending: Arc<Series>,
}

/// The kernels outside a scheduler that one of its inputs depends on.
#[derive(Clone)]
pub struct InputKernels(Provenance);

/// A record for kernels that run many times with the same parameters, such as those of a graph. It
/// must live until they have finished.
pub struct ReusedRecord(Arc<Record>);

impl FailureMonitor {
    /// A monitor for work that has yet to be queued. Waits for the whole of `device` report its
    /// failures too.
    pub fn new(device: &Device) -> Result<Self> {
        let device_state = &device.0.device_state;
        let alarms = &device_state.alarms;
        let ending = alarms.begin(Kind::Monitor);
        let ending = ending.map_err(|error| device_state.explain(error))?;
        let ring = alarms.new_ring();
        Ok(Self {
            device: device.clone(),
            current: alarms.register(ending.reading(&ring)),
            ending,
            ring,
            unused: 0..0,
        })
    }

    /// The tag for the next piece of work.
    #[inline]
    pub fn next_tag(&mut self) -> Result<FailureTag> {
        if self.unused.is_empty() {
            let explain = |error| self.device.0.device_state.explain(error);
            self.unused = self.ring.grow().map_err(explain)?;
        }
        self.unused.start += RECORD_BYTES;
        Ok(FailureTag(self.unused.start - RECORD_BYTES))
    }

    /// The failure that has been reported under `tag` so far, with the number that a [`ReusedRecord`]
    /// gave its kernel. It is given only once. This makes no driver call.
    ///
    /// # Safety
    ///
    /// The tag must be from [`FailureMonitor::next_tag`], and must not have been released.
    #[inline]
    pub unsafe fn take_failure(&self, tag: FailureTag) -> Option<(u16, Error)> {
        // SAFETY: the ring still has the record.
        let record = unsafe { Fields::at(tag.0) };
        if !record.has_new_report() {
            return None;
        }
        // The series must see the report before it is taken.
        self.current.poll();
        let report = record.take()?;
        Some((report.number, Error::Kernel(report.message)))
    }

    /// Releases the tags that were given out before `oldest` or, with none, all tags so far.
    ///
    /// # Safety
    ///
    /// Their kernels must have finished.
    pub unsafe fn release_before(&mut self, oldest: Option<FailureTag>) {
        self.ring.release_before(oldest.map(|tag| tag.0));
    }

    /// Makes the waits for `stream`, and for what it writes, fail if a monitored kernel has.
    pub fn cover(&self, stream: &Stream) {
        let both = [&self.current, &self.ending].map(all_of);
        stream.queue.history.note_work(&both);
    }

    /// Calls `claim`, which claims one buffer on `stream`, and gives the kernels that the buffer depends
    /// on, unless they are known to have succeeded. The stream forgets its earlier work. If the buffer
    /// is written, only [`FailureMonitor::fail_outputs`] can poison it from now on.
    pub fn claim_input(
        &self,
        stream: &Stream,
        claim: impl FnOnce() -> Result<()>,
    ) -> Result<Option<InputKernels>> {
        stream.forget_failures();
        stream.queue.history.depend_on(&all_of(&self.ending));
        claim()?;
        let inputs = stream.queue.history.stamp().provenance;
        Ok(inputs.without(&self.ending).map(InputKernels))
    }

    /// Notes that the scheduler has given the program every failure that it has taken, so that the
    /// runtime's waits need not. If this gives true, the streams must be covered again.
    #[must_use]
    pub fn acknowledge(&mut self) -> bool {
        let Some(failure) = self.current.known_failure() else {
            return false;
        };
        failure.deliver(None, Subject::Everything);
        self.current.end(None);
        let alarms = &self.device.0.device_state.alarms;
        self.current = alarms.register(self.ending.reading(&self.ring));
        true
    }

    /// Leaves a kernel's failure, of which the program has not heard, with all that the scheduler wrote.
    pub fn fail_outputs(&mut self, message: String) {
        let _ = self.acknowledge();
        self.ending.fail(message);
    }

    /// Keeps the records for ever, for kernels that cannot be shown to have finished.
    pub fn leak(&mut self) {
        let alarms = &self.device.0.device_state.alarms;
        std::mem::forget(std::mem::replace(&mut self.ring, alarms.new_ring()));
        self.unused = 0..0;
    }
}

impl Drop for FailureMonitor {
    fn drop(&mut self) {
        for series in [&self.current, &self.ending] {
            series.end(None);
            series.verify(u64::MAX);
        }
        // A series may outlive this for long, in the provenance of a buffer.
        self.ring.release_all();
    }
}

fn all_of(series: &Arc<Series>) -> Provenance {
    Provenance::shared(Launches {
        series: Arc::clone(series),
        last: u64::MAX,
    })
}

impl InputKernels {
    /// Their first failure so far. This makes no driver call.
    pub fn failure(&self) -> Option<Error> {
        self.0.failures().next().map(|failure| failure.error())
    }

    /// Notes that the scheduler has given this thread the failure. Its waits do not give it again.
    pub fn acknowledge(&self) {
        for failure in self.0.failures() {
            failure.deliver(None, Subject::Everything);
        }
    }
}

impl ReusedRecord {
    /// A clear record, for kernels on any device of this one's driver.
    pub fn new(device: &Device) -> Result<Self> {
        let device_state = &device.0.device_state;
        let record = device_state.alarms.new_record();
        Ok(Self(record.map_err(|error| device_state.explain(error))?))
    }

    /// The tag for kernels that [`FailureMonitor::take_failure`] should call `number`.
    #[inline]
    pub fn tag(&self, number: u16) -> FailureTag {
        FailureTag(pack(self.0.address(), number))
    }

    /// Drops any report, so that it is not taken for a later run's.
    ///
    /// # Safety
    ///
    /// No kernel that has the record may be queued.
    pub unsafe fn clear(&self) {
        self.0.clear();
    }

    /// Queues a small kernel that moves this record's report, if it has one, to the record of `tag`.
    ///
    /// # Safety
    ///
    /// The stream must follow the kernels of one run, and those of the next run must follow this. The
    /// tag must be from a [`FailureMonitor`], and not be released until this has finished.
    pub unsafe fn move_report(&self, stream: &Stream, tag: FailureTag) -> Result<()> {
        let function = Entry::new(&MOVE_REPORT, "move_report").load(stream)?;
        let mut args = Args::new();
        args.value(self.0.address()).value(tag.0);
        // SAFETY: these are the kernel's parameters, and the caller vouches for both records.
        unsafe { function.launch(stream, Dims::new(1, 1), &args) }
    }
}
