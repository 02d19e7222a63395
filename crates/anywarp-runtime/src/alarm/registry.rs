//! Every series of one device, so that a wait for the whole device can read them all.

use std::sync::{Arc, OnceLock};

use anywarp_sys::{self as sys, CallError};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::history::History;
use super::id::ThreadId;
use super::provenance::Launches;
use super::record::{Record, RecordPool};
use super::ring::RecordRing;
use super::series::{Kind, Series};
use super::{MOST_FAILURES, WaitOutcome};
use crate::Error;
use crate::driver::Context;
use crate::timeline::StreamRegistry;

/// With fewer series than this, pruning does not ask the driver which have finished.
const MOST_UNPOLLED_SERIES: usize = 32;

/// A device's part in the reporting of kernels' failures.
pub(crate) struct Alarms {
    records: Arc<RecordPool>,
    series: Mutex<PrunedCollection<Vec<Arc<Series>>>>,
    /// A stream of other code's may be borrowed anew for each call, and is the same stream still.
    borrowed: Mutex<PrunedCollection<FxHashMap<BorrowedStream, Arc<History>>>>,
    /// The record of the kernels that other libraries have captured. Their graphs may run at any
    /// time and on any stream, so it is never given back.
    foreign_graphs: OnceLock<Arc<Record>>,
}

/// A driver stream's handle, with the thread if that handle means another stream in each.
type BorrowedStream = (usize, Option<ThreadId>);

/// A collection, and the length at which to look for items to drop from it again.
#[derive(Default)]
struct PrunedCollection<T> {
    items: T,
    prune_at: usize,
}

/// All the launches that a device had been given at some moment.
pub(crate) struct Snapshot(Vec<Launches>);

impl Alarms {
    pub(crate) fn new(context: &Arc<Context>, streams: &Arc<StreamRegistry>) -> Self {
        Self {
            records: RecordPool::new(context, streams),
            series: Mutex::default(),
            borrowed: Mutex::default(),
            foreign_graphs: OnceLock::new(),
        }
    }

    /// A new series, with a record of its own.
    pub(crate) fn begin(&self, kind: Kind) -> Result<Arc<Series>, CallError> {
        Ok(self.register(Series::new(self.records.take()?, kind)))
    }

    pub(crate) fn new_record(&self) -> Result<Arc<Record>, CallError> {
        self.records.take()
    }

    pub(crate) fn new_ring(&self) -> Arc<RecordRing> {
        RecordRing::new(&self.records)
    }

    /// Keeps a series until it is over, and its failure, if any, is no longer pending.
    pub(crate) fn register(&self, series: Series) -> Arc<Series> {
        let series = Arc::new(series);
        let mut all = self.series.lock();
        if all.items.len() >= all.prune_at {
            all.poll_timelines();
            all.prune();
        }
        all.items.push(Arc::clone(&series));
        series
    }

    /// The history of a stream that other code made.
    pub(crate) fn history_of(&self, stream: sys::Stream) -> Arc<History> {
        let thread = (stream == sys::Stream::PER_THREAD).then(ThreadId::current);
        let key = (stream.as_raw().addr(), thread);
        let mut all = self.borrowed.lock();
        if let Some(history) = all.items.get(&key) {
            return Arc::clone(history);
        }
        if all.items.len() >= all.prune_at {
            all.items
                .retain(|_, history| Arc::strong_count(history) > 1 || !history.is_resolved());
            all.prune_at = 2 * all.items.len() + 8;
        }
        let history = History::new();
        all.items.insert(key, Arc::clone(&history));
        history
    }

    /// The address of the record for a kernel that another library captures.
    pub(crate) fn foreign_graph_record(&self) -> Result<u64, CallError> {
        if let Some(record) = self.foreign_graphs.get() {
            return Ok(record.address());
        }
        let record = self.records.take()?;
        Ok(self.foreign_graphs.get_or_init(|| record).address())
    }

    /// Adds the failure of a kernel in another library's graph, which is delivered once.
    #[inline]
    pub(crate) fn deliver_foreign_graph_failure(&self, outcome: &mut WaitOutcome) {
        if let Some(record) = self.foreign_graphs.get()
            && outcome.is_ok()
            && let Some(report) = record.read()
        {
            record.clear();
            *outcome = WaitOutcome(Some(Error::Kernel(report.message)));
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let all = self.series.lock();
        let so_far = |series: &Arc<Series>| Launches {
            last: series.latest(),
            series: Arc::clone(series),
        };
        Snapshot(all.items.iter().map(so_far).collect())
    }

    /// Adds the failures that a wait for the whole device must return.
    pub(crate) fn deliver_to_device_wait(&self, outcome: &mut WaitOutcome) {
        let mut all = self.series.lock();
        for failure in all.items.iter().filter_map(|series| series.poll()) {
            if failure.deliver_to_device_wait() {
                outcome.add(failure);
            }
        }
        all.prune();
        self.deliver_foreign_graph_failure(outcome);
    }
}

impl PrunedCollection<Vec<Arc<Series>>> {
    /// Asks the driver how far the streams have got, if series pile up for want of a wait.
    fn poll_timelines(&self) {
        if self.items.len() < MOST_UNPOLLED_SERIES {
            return;
        }
        let pending = self.items.iter().filter(|series| !series.is_over());
        let mut timelines = Vec::from_iter(pending.filter_map(|series| series.last_timeline()));
        timelines.sort_by_key(|timeline| Arc::as_ptr(timeline));
        timelines.dedup_by_key(|timeline| Arc::as_ptr(timeline));
        for timeline in timelines {
            timeline.poll();
        }
    }

    fn prune(&mut self) {
        let mut pending = 0;
        self.items.reverse();
        self.items.retain(|series| {
            if !series.is_over() {
                return true;
            }
            let failure = series.known_failure();
            let is_pending = failure.is_some_and(|failure| failure.is_pending_on_device());
            pending += usize::from(is_pending);
            is_pending && pending <= MOST_FAILURES
        });
        self.items.reverse();
        // A poll's answer arrives only at the next pruning. If the list could double by then, it
        // would never shrink.
        self.prune_at = self.items.len() + self.items.len() / 2 + 8;
    }
}

impl Snapshot {
    /// Notes that all of these launches have finished.
    pub(crate) fn verify(self) {
        for launches in self.0 {
            launches.series.verify(launches.last);
        }
    }
}
