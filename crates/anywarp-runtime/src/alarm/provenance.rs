//! The launches whose failure would poison a stream's work, an event, or some bytes.

use std::cmp::Reverse;
use std::sync::Arc;

use super::failure::{Failure, Subject};
use super::id::StreamId;
use super::series::Series;
use super::{MOST_FAILURES, WaitOutcome};

/// The launches of a series up to a position.
#[derive(Clone)]
pub(crate) struct Launches {
    pub(crate) series: Arc<Series>,
    pub(crate) last: u64,
}

impl Launches {
    /// The failure that one of them is known to have had.
    #[inline]
    fn failure(&self) -> Option<&Failure> {
        let failure = self.series.known_failure();
        failure.filter(|failure| failure.position <= self.last)
    }

    /// Reads the record, and gives the failure that one of them has had so far.
    #[inline]
    fn poll(&self) -> Option<&Failure> {
        self.series.poll();
        self.failure()
    }

    /// Whether they are known to have succeeded.
    #[inline]
    fn have_succeeded(&self) -> bool {
        match self.series.known_failure() {
            Some(failure) => failure.position > self.last,
            None => self.series.has_verified(self.last),
        }
    }

    fn are_delivered(&self) -> bool {
        self.failure().is_some_and(Failure::is_delivered)
    }

    /// Whether new work that follows them depends on them.
    #[inline]
    fn are_inherited(&self) -> bool {
        !self.have_succeeded() && !self.are_delivered()
    }
}

/// A set of launches: a vector clock, from which those that have succeeded are dropped.
#[derive(Clone, Default)]
pub(crate) struct Provenance {
    /// The stream's own, which change with each launch.
    pub(super) own: Option<Launches>,
    /// Those of other series, in the order of their addresses. These seldom change.
    inherited: Option<Arc<[Launches]>>,
}

impl Provenance {
    pub(crate) fn of(launches: Launches) -> Self {
        Self {
            own: Some(launches),
            inherited: None,
        }
    }

    /// Like [`Provenance::of`], in a form that many streams can inherit with no allocation.
    pub(crate) fn shared(launches: Launches) -> Self {
        Self {
            own: None,
            inherited: Some(Arc::new([launches])),
        }
    }

    #[inline]
    fn inherited(&self) -> &[Launches] {
        self.inherited.as_deref().unwrap_or_default()
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = &Launches> {
        self.own.iter().chain(self.inherited())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.own.is_none() && self.inherited.is_none()
    }

    /// The inherited launches of other series than this one, if there are any.
    pub(crate) fn without(&self, series: &Arc<Series>) -> Option<Self> {
        let is_other = |launches: &&Launches| !Arc::ptr_eq(&launches.series, series);
        let others: Vec<_> = self.inherited().iter().filter(is_other).cloned().collect();
        (!others.is_empty()).then(|| Self {
            own: None,
            inherited: Some(others.into()),
        })
    }

    /// Whether every launch is known to have succeeded.
    #[inline]
    pub(super) fn has_succeeded(&self) -> bool {
        self.iter().all(Launches::have_succeeded)
    }

    /// Whether new work that follows this would depend on any launch.
    pub(super) fn passes_anything_on(&self) -> bool {
        self.iter().any(Launches::are_inherited)
    }

    /// Like `clone_from`. A stream that writes the same bytes again touches no reference count.
    #[inline]
    pub(super) fn assign(&mut self, other: &Self) {
        let inherited = |provenance: &Self| provenance.inherited.as_ref().map(Arc::as_ptr);
        let shares_inherited = inherited(self) == inherited(other);
        match (&mut self.own, &other.own) {
            (Some(own), Some(new)) if shares_inherited && Arc::ptr_eq(&own.series, &new.series) => {
                own.last = new.last;
            }
            _ => *self = other.clone(),
        }
    }

    fn includes(&self, launches: &Launches) -> bool {
        let address = Arc::as_ptr(&launches.series);
        let inherited = self.inherited();
        let found = inherited.binary_search_by_key(&address, |known| Arc::as_ptr(&known.series));
        let mut known = self.own.iter().chain(found.map(|index| &inherited[index]));
        known.any(|known| Arc::as_ptr(&known.series) == address && known.last >= launches.last)
    }

    /// Adds what new work inherits from work whose provenance is `other`.
    pub(crate) fn inherit(&mut self, other: &Self) {
        if self.is_empty() && other.own.is_none() && other.iter().all(Launches::are_inherited) {
            self.inherited.clone_from(&other.inherited);
            return;
        }
        let is_new = |launches: &&Launches| launches.are_inherited() && !self.includes(launches);
        let new: Vec<_> = other.iter().filter(is_new).cloned().collect();
        if !new.is_empty() {
            self.add(new);
        }
    }

    /// Counts the stream's own launches among the inherited, to make room for a new series.
    pub(super) fn move_own_to_inherited(&mut self) {
        let own = Vec::from_iter(self.own.take());
        self.add(own);
    }

    /// Takes out the inherited launches whose failure has been delivered, and gives their series.
    pub(super) fn take_delivered(&mut self) -> Vec<Arc<Series>> {
        let all = self.inherited().iter().cloned();
        let (delivered, rest): (Vec<_>, Vec<_>) = all.partition(Launches::are_delivered);
        if !delivered.is_empty() {
            self.inherited = None;
            self.add(rest);
        }
        delivered
            .into_iter()
            .map(|launches| launches.series)
            .collect()
    }

    fn add(&mut self, mut all: Vec<Launches>) {
        all.extend_from_slice(self.inherited());
        all.sort_by_key(|launches| (Arc::as_ptr(&launches.series), Reverse(launches.last)));
        all.dedup_by_key(|launches| Arc::as_ptr(&launches.series));
        let mut failures = 0;
        all.retain(|launches| match launches.failure() {
            Some(failure) if !failure.is_delivered() => {
                failures += 1;
                failures <= MOST_FAILURES
            }
            _ => !launches.have_succeeded(),
        });
        self.inherited = (!all.is_empty()).then(|| all.into());
    }

    /// Notes that the host has waited for work that has this provenance.
    #[inline]
    pub(crate) fn verify(&self) {
        for launches in self.iter() {
            launches.series.verify(launches.last);
        }
    }

    /// The failures so far.
    #[inline]
    pub(crate) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.iter().filter_map(Launches::poll)
    }

    /// Adds the failures that a wait for this work, which `stream` did, must return.
    #[inline]
    pub(crate) fn deliver(&self, stream: StreamId, subject: Subject, outcome: &mut WaitOutcome) {
        for failure in self.failures() {
            if failure.deliver(Some(stream), subject) {
                outcome.add(failure);
            }
        }
    }
}
