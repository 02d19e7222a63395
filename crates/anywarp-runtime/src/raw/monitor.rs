//! A record of a scheduler's own, which also says which piece of its work failed.

use std::sync::Arc;

use crate::alarm::{FailureTag, Kind, Launches, Provenance, Series, Subject, pack};
use crate::{Device, Error, Result, Stream};

/// Finds the first failure of the kernels that are launched under its [`FailureTag`]s, on any device of
/// its driver, and of the work that they depend on.
pub struct FailureMonitor {
    series: Arc<Series>,
    /// That series, and the inputs that it has inherited.
    provenance: Provenance,
    /// That series alone, for the scheduler's streams.
    coverage: Provenance,
}

impl FailureMonitor {
    /// A monitor for work that has yet to be queued. Waits for the whole of `device` report its
    /// failure too.
    pub fn new(device: &Device) -> Result<Self> {
        let device_state = &device.0.device_state;
        let series = device_state.alarms.begin(Kind::Monitor);
        let series = series.map_err(|error| device_state.explain(error))?;
        let all = Launches {
            series: Arc::clone(&series),
            last: u64::MAX,
        };
        Ok(Self {
            series,
            provenance: Provenance::of(all.clone()),
            coverage: Provenance::shared(all),
        })
    }

    /// The tag for work that [`FailureMonitor::failure`] should call `number`.
    #[inline]
    pub fn tag(&self, number: u16) -> FailureTag {
        FailureTag(pack(self.series.record().address(), number))
    }

    /// Makes the waits for `stream`, and for what it writes, fail if a monitored kernel has.
    pub fn cover(&self, stream: &Stream) {
        stream.queue.history.depend_on(&self.coverage);
    }

    /// Also monitors the kernels that the work on `stream` depends on so far. Gives whether any such
    /// kernel may have failed.
    pub fn follow(&mut self, stream: &Stream) -> bool {
        let stamp = stream.queue.history.stamp();
        self.provenance.inherit(&stamp.provenance);
        self.provenance.inherits_any()
    }

    /// The first failure so far, with its number if its kernel had a tag. This makes no driver call.
    #[inline]
    pub fn failure(&self) -> Option<(Option<u16>, Error)> {
        if let Some(input) = self.provenance.inherited_failures().next() {
            return Some((None, input.error()));
        }
        let own = self.series.poll()?;
        Some((Some(own.number), own.error()))
    }

    /// Notes that the scheduler has given this thread the failure. Its waits do not give it again.
    pub fn acknowledge(&self) {
        for failure in self.provenance.failures() {
            failure.deliver(None, Subject::Everything);
        }
    }

    /// Keeps the record for ever, for kernels that cannot be shown to have finished.
    pub fn leak(&self) {
        std::mem::forget(Arc::clone(&self.series));
    }
}

impl Drop for FailureMonitor {
    fn drop(&mut self) {
        self.series.end(None);
        self.series.verify(u64::MAX);
    }
}
