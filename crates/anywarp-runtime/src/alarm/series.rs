//! Launches that run one after another, and report to one record.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::failure::{Failure, Launcher};
use super::record::Record;
use super::ring::RecordRing;
use crate::timeline::Timeline;

/// Launches that share a record, each at a position that counts from one. The record keeps only the
/// first failure, so every launch from that one on counts as failed.
pub(crate) struct Series {
    record: Arc<Record>,
    /// For a scheduler, the records that its kernels report to in place of that one.
    ring: Option<Arc<RecordRing>>,
    kind: Kind,
    /// The latest position that has been given out.
    latest: AtomicU64,
    /// The launches up to this position have finished, and the record was read after that.
    verified: AtomicU64,
    failure: OnceLock<Failure>,
    /// Who has launched, each with the last position that it took, or `u64::MAX` for the current one.
    launchers: Mutex<Vec<(Launcher, u64)>>,
    /// Set once no more launches can join. It holds `None` if they had all finished by then.
    end: OnceLock<Option<End>>,
}

/// The last launch of a series. It has finished once its position is verified, or once the timeline
/// has finished its epoch.
pub(crate) struct End {
    pub(crate) position: u64,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) epoch: u64,
}

/// What a [`Series`] is of, which decides where a report holds the failed position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Kernels on one stream. Each packs its position with its messages.
    Stream,
    /// The runs of a graph, whose kernels' parameters never change. The record has the run.
    Graph,
    /// All the kernels of a scheduler, which count as one launch that lasts until the series ends.
    Monitor,
}

impl Series {
    pub(crate) fn new(record: Arc<Record>, kind: Kind) -> Self {
        Self {
            record,
            ring: None,
            kind,
            latest: AtomicU64::new(0),
            verified: AtomicU64::new(0),
            failure: OnceLock::new(),
            launchers: Mutex::default(),
            end: OnceLock::new(),
        }
    }

    /// A new series of the same kind, whose failure is the first new report in `ring`.
    pub(crate) fn reading(&self, ring: &Arc<RecordRing>) -> Self {
        Self {
            ring: Some(Arc::clone(ring)),
            ..Self::new(Arc::clone(&self.record), self.kind)
        }
    }

    /// Fails all its launches, as if the first had reported `message`.
    pub(crate) fn fail(&self, message: String) {
        self.failure
            .get_or_init(|| Failure::new(1, message, Vec::new()));
    }

    #[inline]
    pub(crate) fn record(&self) -> &Arc<Record> {
        &self.record
    }

    #[inline]
    pub(crate) fn latest(&self) -> u64 {
        self.latest.load(Ordering::Acquire)
    }

    /// Gives out the next position. The series' owner calls this under a lock of its own.
    #[inline]
    pub(crate) fn advance(&self) -> u64 {
        let next = self.latest() + 1;
        self.latest.store(next, Ordering::Release);
        next
    }

    /// Notes that the launches from now on are `launcher`'s.
    pub(crate) fn set_launcher(&self, launcher: Launcher) {
        let mut launchers = self.launchers.lock();
        if let Some((_, last)) = launchers.last_mut() {
            *last = self.latest();
        }
        launchers.retain(|&(earlier, last)| earlier != launcher && !self.has_verified(last));
        launchers.push((launcher, u64::MAX));
    }

    #[inline]
    pub(super) fn has_verified(&self, position: u64) -> bool {
        self.verified.load(Ordering::Acquire) >= position
    }

    /// The failure, if the record has been seen to hold one.
    #[inline]
    pub(crate) fn known_failure(&self) -> Option<&Failure> {
        self.failure.get()
    }

    /// Reads the record, and gives the failure so far.
    #[inline]
    pub(crate) fn poll(&self) -> Option<&Failure> {
        match self.known_failure() {
            None if self.ring.is_some() || self.record.is_raised() => self.take_report(),
            known => known,
        }
    }

    #[cold]
    fn take_report(&self) -> Option<&Failure> {
        let launchers = self.launchers.lock();
        if let Some(failure) = self.known_failure() {
            return Some(failure);
        }
        let report = match &self.ring {
            // Once it has succeeded, nothing more can be reported.
            Some(_) if self.has_verified(u64::MAX) => None,
            Some(ring) => ring.first_report(),
            None => self.record.read(),
        }?;
        let position = match self.kind {
            Kind::Stream => report.number.into(),
            Kind::Graph => self.record.run().load(Ordering::Acquire),
            Kind::Monitor => 0,
        };
        // Another thread may have waited between the taking of a position and the launch.
        let verified = self.verified.load(Ordering::Acquire);
        let position = position.max(verified.saturating_add(1));
        let later = launchers.iter().filter(|&&(_, last)| last >= position);
        let later = later.map(|&(launcher, _)| launcher).collect();
        Some(
            self.failure
                .get_or_init(|| Failure::new(position, report.message, later)),
        )
    }

    /// Notes that the launches up to `position` have finished.
    #[inline]
    pub(crate) fn verify(&self, position: u64) {
        let can_finish = self.kind != Kind::Monitor || self.end.get().is_some();
        if self.poll().is_none() && can_finish {
            self.verified.fetch_max(position, Ordering::AcqRel);
        }
    }

    /// Notes that no more launches will join. With no `last`, they have all finished.
    pub(crate) fn end(&self, last: Option<End>) {
        self.end.get_or_init(|| last);
    }

    /// The timeline of the last launch, if the series has ended.
    pub(super) fn last_timeline(&self) -> Option<&Arc<Timeline>> {
        Some(&self.end.get()?.as_ref()?.timeline)
    }

    /// Whether the series has ended, and no kernel of it can touch the record again.
    pub(super) fn is_over(&self) -> bool {
        let is_over = match self.end.get() {
            None => false,
            Some(None) => true,
            Some(Some(end)) => {
                self.has_verified(end.position)
                    || end.timeline.has_finished(end.epoch)
                    || end.timeline.is_over()
            }
        };
        if is_over {
            self.verify(u64::MAX);
        }
        is_over
    }
}
