//! Logical data: its copies, which of them are valid, and the work that uses them.

use std::iter::once;

use anywarp_runtime::{Slice, Uses};
use smallvec::SmallVec;

use super::lanes::{Lanes, Stamp};
use super::memory::{Memory, Site};
use super::window::Levels;
use super::{Engine, Stamps, Use};
use crate::Place;
use crate::raw::Lent;

#[derive(Default)]
pub(super) struct Datum {
    /// Unlike its slot, this is never another datum's.
    pub(super) serial: u64,
    pub(super) name: Option<String>,
    pub(super) bytes: usize,
    /// The program's handle, and the recordings that use it.
    pub(super) holders: usize,
    pub(super) copies: SmallVec<[Instance; 1]>,
    /// Whether the first copy is the program's, and must end up valid.
    writes_back: bool,
    /// Set if a task that should have written it failed, or was skipped.
    pub(super) is_spoilt: bool,
    /// Set once a host task has used it from a stream, where the host's memory is not waited for.
    pub(super) has_queued_host_work: bool,
    pub(super) writer: Stamp,
    /// On each lane, the last to read since `writer`.
    readers: SmallVec<[Stamp; 4]>,
    pub(super) levels: Levels,
    /// Its place among the uses of the last job to name it, which finds repeats with no search.
    pub(super) position: usize,
}

pub(super) struct Instance {
    pub(super) site: Site,
    pub(super) address: u64,
    pub(super) is_valid: bool,
    /// The work that allocated or last filled it.
    pub(super) ready: Stamp,
    pub(super) memory: Memory,
}

/// The work that these uses must follow.
#[inline]
pub(super) fn predecessors(data: &[Datum], uses: &[Use]) -> impl Iterator<Item = Stamp> {
    uses.iter().flat_map(|using| {
        let datum = &data[using.slot];
        let ready = datum.copies.get(using.copy).map(|copy| copy.ready);
        let readers: &[_] = if using.mode.writes {
            &datum.readers
        } else {
            &[]
        };
        let ready = ready.filter(|&ready| ready != datum.writer);
        once(datum.writer)
            .chain(ready)
            .chain(readers.iter().copied())
    })
}

impl Datum {
    /// The address of a copy. Data of no bytes has none, and gives zero.
    #[inline]
    pub(super) fn address(&self, copy: usize) -> u64 {
        self.copies.get(copy).map_or(0, |copy| copy.address)
    }

    /// The usual case of [`Engine::locate`]: the task wants it on its device, where it is already.
    #[inline]
    pub(super) fn affine_copy(&self, place: &Place, device: Option<usize>) -> Option<usize> {
        let device = device.filter(|_| matches!(place, Place::Affine))?;
        let is_there = |copy: &Instance| matches!(copy.site, Site::Device(at) if at == device);
        self.copies.iter().position(is_there)
    }

    /// Notes work that follows the use's predecessors.
    #[inline]
    pub(super) fn note(&mut self, using: &Use, stamp: Stamp) {
        if using.mode.writes {
            self.writer = stamp;
            self.readers.clear();
            for (index, copy) in self.copies.iter_mut().enumerate() {
                copy.is_valid = index == using.copy;
                if copy.is_valid {
                    copy.ready = stamp;
                }
            }
        } else if let Some(last) = self.readers.iter_mut().find(|r| r.lane == stamp.lane) {
            *last = stamp;
        } else {
            self.readers.push(stamp);
        }
    }

    /// Leaves allocated what only the host can free, since work may still be using it.
    pub(super) fn leak(&mut self) {
        let is_pooled = |copy: &Instance| matches!(copy.memory, Memory::Pooled(..));
        let rest = self.copies.drain(..).filter(|copy| !is_pooled(copy));
        rest.for_each(std::mem::forget);
    }

    /// Whether the program's memory has yet to get the last contents, or to be left alone.
    pub(super) fn owes_home(&self) -> bool {
        let is_due = |home: &Instance| match home.is_valid {
            true => self.has_queued_host_work && home.site == Site::Host,
            false => true,
        };
        self.writes_back && self.copies.first().is_some_and(is_due)
    }

    pub(super) fn users(&self) -> Stamps {
        let ready = self.copies.iter().map(|copy| copy.ready);
        let readers = self.readers.iter().copied();
        ready.chain(readers).chain([self.writer]).collect()
    }
}

impl Engine {
    pub(crate) fn add_datum(&mut self, bytes: usize, lent: Option<Lent>) -> usize {
        self.serials += 1;
        let mut datum = Datum {
            serial: self.serials,
            bytes,
            holders: 1,
            ..Datum::default()
        };
        if let Some(lent) = lent
            && bytes > 0
        {
            let site = match &lent.place {
                Place::Affine => Ok(Site::Device(0)),
                place => self.site(place, None),
            };
            match site {
                Ok(site) => datum.copies.push(Instance {
                    site,
                    address: lent.address,
                    is_valid: true,
                    ready: Stamp::default(),
                    memory: Memory::Lent(lent.owner),
                }),
                Err(cause) => {
                    datum.is_spoilt = true;
                    self.fail(None, cause);
                }
            }
            datum.writes_back = lent.writes_back;
        }
        let slot = self.free_slots.pop().unwrap_or(self.data.len());
        self.data
            .resize_with(self.data.len().max(slot + 1), Datum::default);
        self.data[slot] = datum;
        slot
    }

    /// Makes all uses of a datum follow the work that is queued on the buffer that it starts in.
    pub(crate) fn adopt(&mut self, slot: usize, buffer: Slice<'_, u8>, writes: bool) {
        let Some(home) = self.data[slot].copies.first_mut() else {
            return;
        };
        if home.site == Site::Host {
            home.site = match buffer.device_address() {
                Ok(address) if address == home.address => Site::Pinned,
                _ => Site::Registered,
            };
        }
        let lane = Lanes::transfers(home.site.device().unwrap_or(0));
        let mut uses = Uses::new();
        match writes {
            true => uses.writes(buffer),
            false => uses.reads(buffer),
        };
        match self.lanes.stream(lane).claim(&uses) {
            Ok(()) => {
                self.can_panic |= self.watch.follow(self.lanes.stream(lane));
                self.data[slot].writer = self.lanes.stamp(lane);
            }
            Err(error) => {
                self.data[slot].is_spoilt = true;
                self.fail(None, error.into());
            }
        }
    }

    pub(crate) fn name_datum(&mut self, slot: usize, name: String) {
        let datum = &mut self.data[slot];
        if let Some(log) = &mut self.log {
            log.trace.data_names.insert(datum.serial, name.clone());
        }
        datum.name = Some(name);
    }
}
