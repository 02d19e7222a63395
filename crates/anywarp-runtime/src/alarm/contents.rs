//! What the bytes of one allocation depend on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::history::{History, Stamp};
use super::provenance::Provenance;
use crate::access::Access;

/// The stamp of the last write to each range of an allocation. A range may have none once the
/// launches that it depends on are known to have succeeded.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    /// By their start. They do not overlap.
    ranges: BTreeMap<u64, Written>,
    /// The number of ranges at which to drop those whose launches have succeeded.
    prune_at: usize,
    /// The stream that wrote last, and the serial number of its stamp.
    pub(crate) last_write: Option<(Arc<History>, u64)>,
    /// Whether another library's graph, which runs when we cannot see it, writes here.
    pub(crate) is_written_by_foreign_graph: bool,
}

#[derive(Clone)]
struct Written {
    end: u64,
    stamp: Stamp,
}

impl Contents {
    #[inline]
    fn overlapping(&self, access: Access) -> impl Iterator<Item = (&u64, &Written)> {
        let earlier = self.ranges.range(..access.end).rev();
        earlier.take_while(move |(_, written)| written.end > access.start)
    }

    /// The stamps of the writes that `access` would see.
    #[inline]
    pub(crate) fn stamps(&self, access: Access) -> impl Iterator<Item = &Stamp> {
        let stamps = self.overlapping(access).map(|(_, written)| &written.stamp);
        stamps.filter(|stamp| !stamp.provenance.has_succeeded())
    }

    /// Adds what work on the stream of `history` inherits through `access`.
    #[inline]
    pub(crate) fn add_inputs(&self, access: Access, history: &History, to: &mut Vec<Provenance>) {
        if self.ranges.is_empty() || !access.inherits {
            return;
        }
        for stamp in self.stamps(access) {
            if stamp.stream != history.id() {
                to.push(stamp.provenance.clone());
            }
        }
    }

    /// Notes a write by work that has inherited from these bytes, or has replaced them.
    #[inline]
    pub(crate) fn note_write(&mut self, access: Access, writer: &Arc<History>, stamp: &Stamp) {
        match &mut self.last_write {
            Some((last, serial)) if Arc::ptr_eq(last, writer) => *serial = stamp.serial,
            other => *other = Some((Arc::clone(writer), stamp.serial)),
        }
        match self.ranges.get_mut(&access.start) {
            Some(written) if written.end == access.end => {
                written.stamp.stream = stamp.stream;
                written.stamp.provenance.assign(&stamp.provenance);
            }
            _ if stamp.provenance.is_empty() => self.forget(access),
            _ => self.insert(access, stamp),
        }
    }

    /// Notes a write by work that is not ordered after the earlier ones, so that theirs stand too.
    pub(crate) fn note_unordered_write(
        &mut self,
        access: Access,
        writer: &Arc<History>,
        stamp: &Stamp,
    ) {
        let mut joint = stamp.clone();
        for earlier in self.stamps(access).filter(|_| access.inherits) {
            joint.provenance.inherit(&earlier.provenance);
        }
        self.note_write(access, writer, &joint);
    }

    /// Adds the writes of a second view of the allocation. They were not ordered with these, so
    /// both stand.
    pub(crate) fn add_all(&mut self, view: Self) {
        self.is_written_by_foreign_graph |= view.is_written_by_foreign_graph;
        for (start, Written { end, mut stamp }) in view.ranges {
            if stamp.provenance.has_succeeded() {
                continue;
            }
            let access = Access {
                start,
                end,
                ..Access::all(true)
            };
            for own in self.stamps(access) {
                stamp.provenance.inherit(&own.provenance);
            }
            self.insert(access, &stamp);
        }
    }

    fn insert(&mut self, access: Access, stamp: &Stamp) {
        self.forget(access);
        if self.ranges.len() > self.prune_at {
            self.ranges
                .retain(|_, written| !written.stamp.provenance.has_succeeded());
            self.prune_at = 2 * self.ranges.len() + 8;
        }
        let written = Written {
            end: access.end,
            stamp: stamp.clone(),
        };
        self.ranges.insert(access.start, written);
    }

    /// Makes these bytes depend on no launch.
    #[inline]
    pub(crate) fn forget(&mut self, access: Access) {
        if !self.ranges.is_empty() {
            self.cut_out(access);
        }
    }

    fn cut_out(&mut self, access: Access) {
        let starts: Vec<u64> = self.overlapping(access).map(|(&start, _)| start).collect();
        for start in starts {
            let written = self.ranges.remove(&start).expect("it has just been found");
            if written.end > access.end {
                self.ranges.insert(access.end, written.clone());
            }
            if start < access.start {
                let end = access.start;
                self.ranges.insert(start, Written { end, ..written });
            }
        }
    }
}
