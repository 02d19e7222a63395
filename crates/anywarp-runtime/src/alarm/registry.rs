//! Every series of one device, so that a wait for the whole device can read them all.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use anywarp_sys::{self as sys, CallError};
use parking_lot::Mutex;

use super::history::History;
use super::id::ThreadId;
use super::provenance::Launches;
use super::record::{Record, RecordPool};
use super::series::{Kind, Series};
use super::{MOST_FAILURES, Verdict};
use crate::Error;
use crate::driver::Context;
use crate::timeline::StreamRegistry;

/// With fewer series than this, the program's own waits are enough to tell which are over.
const MOST_UNPOLLED_SERIES: usize = 32;

/// A device's part in the reporting of kernels' failures.
pub(crate) struct Alarms {
    records: Arc<RecordPool>,
    series: Mutex<Swept<Vec<Arc<Series>>>>,
    /// A stream of other code's may be borrowed anew for each call, and is the same stream still.
    borrowed: Mutex<Swept<HashMap<BorrowedStream, Arc<History>>>>,
    /// The record of the kernels that other libraries have captured. Their graphs may run at any
    /// time and on any stream, so it is never given back.
    unseen: OnceLock<Arc<Record>>,
}

/// A driver stream's handle, with the thread if that handle means another stream in each.
type BorrowedStream = (usize, Option<ThreadId>);

/// A collection, and the length at which to look for items to drop from it again.
#[derive(Default)]
struct Swept<T> {
    items: T,
    next_sweep: usize,
}

/// All the launches that a device had been given at some moment.
pub(crate) struct Snapshot(Vec<Launches>);

impl Alarms {
    pub(crate) fn new(context: &Arc<Context>, streams: &Arc<StreamRegistry>) -> Self {
        Self {
            records: RecordPool::new(context, streams),
            series: Mutex::default(),
            borrowed: Mutex::default(),
            unseen: OnceLock::new(),
        }
    }

    /// A new series, with a record of its own.
    pub(crate) fn begin(&self, kind: Kind) -> Result<Arc<Series>, CallError> {
        Ok(self.register(Series::new(self.records.take()?, kind)))
    }

    /// Keeps a series until it is over, and nobody is left to hear of its failure.
    pub(crate) fn register(&self, series: Series) -> Arc<Series> {
        let series = Arc::new(series);
        let mut all = self.series.lock();
        if all.items.len() >= all.next_sweep {
            all.poll_timelines();
            all.sweep();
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
        if all.items.len() >= all.next_sweep {
            all.items
                .retain(|_, history| Arc::strong_count(history) > 1 || !history.is_spent());
            all.next_sweep = 2 * all.items.len() + 8;
        }
        let history = History::new();
        all.items.insert(key, Arc::clone(&history));
        history
    }

    /// The address of the record for a kernel that another library captures.
    pub(crate) fn unseen_record(&self) -> Result<u64, CallError> {
        if let Some(record) = self.unseen.get() {
            return Ok(record.address());
        }
        let record = self.records.take()?;
        Ok(self.unseen.get_or_init(|| record).address())
    }

    /// Adds the failure of a kernel in another library's graph, which is given once.
    #[inline]
    pub(crate) fn tell_unseen(&self, verdict: &mut Verdict) {
        if let Some(record) = self.unseen.get()
            && verdict.is_clear()
            && let Some(report) = record.read()
        {
            record.clear();
            *verdict = Verdict(Some(Error::Kernel(report.message)));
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

    /// Adds the failures that a wait for the whole device must give.
    pub(crate) fn tell_device(&self, verdict: &mut Verdict) {
        let mut all = self.series.lock();
        for failure in all.items.iter().filter_map(|series| series.poll()) {
            if failure.tell_device() {
                verdict.add(failure);
            }
        }
        all.sweep();
        self.tell_unseen(verdict);
    }
}

impl Swept<Vec<Arc<Series>>> {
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

    fn sweep(&mut self) {
        let mut owed = 0;
        self.items.reverse();
        self.items.retain(|series| {
            if !series.is_over() {
                return true;
            }
            let failure = series.known_failure();
            let is_owed = failure.is_some_and(|failure| failure.is_owed_by_the_device());
            owed += usize::from(is_owed);
            is_owed && owed <= MOST_FAILURES
        });
        self.items.reverse();
        // A poll's answer comes one sweep late, so the list would not shrink if it could double.
        self.next_sweep = self.items.len() + self.items.len() / 2 + 8;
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
