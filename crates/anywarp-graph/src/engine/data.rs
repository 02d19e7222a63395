//! Logical data: its copies, which of them are valid, and the work that uses them.

use std::iter::once;
use std::mem::take;

use smallvec::SmallVec;

use super::lanes::{Lanes, Stamp, call};
use super::memory::{Memory, Site, is_out_of_memory};
use super::window::Levels;
use super::{Engine, Stamps, Use};
use crate::Place;
use crate::error::{Cause, Result};
use crate::raw::{Lent, Mode};

#[derive(Default)]
pub(super) struct Datum {
    /// Unlike its slot, this is never another datum's.
    pub(super) serial: u64,
    name: Option<String>,
    bytes: usize,
    /// The program's handle, and the recordings that use it.
    pub(super) holders: usize,
    pub(super) copies: SmallVec<[Instance; 1]>,
    /// Whether the first copy is the program's, and must end up valid.
    writes_back: bool,
    /// Set if a task that should have written it failed, or was skipped.
    pub(super) is_spoilt: bool,
    writer: Stamp,
    /// On each lane, the last to read since `writer`.
    readers: SmallVec<[Stamp; 4]>,
    pub(super) levels: Levels,
    /// Its place among the uses of the last job to name it, which finds repeats with no search.
    pub(super) position: usize,
}

pub(super) struct Instance {
    site: Site,
    pub(super) address: u64,
    is_valid: bool,
    /// The work that allocated or last filled it.
    ready: Stamp,
    memory: Memory,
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

    fn is_stale_at_home(&self) -> bool {
        self.writes_back && self.copies.first().is_some_and(|home| !home.is_valid)
    }

    fn users(&self) -> Stamps {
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

    /// Makes all uses of a datum follow what `claim` makes a stream of its device wait for.
    pub(crate) fn claim(
        &mut self,
        slot: usize,
        claim: impl FnOnce(&anywarp_runtime::Stream) -> anywarp_runtime::Result<()>,
    ) {
        let Some(&Site::Device(device)) = self.data[slot].copies.first().map(|c| &c.site) else {
            return;
        };
        let lane = Lanes::transfers(device);
        match claim(self.lanes.stream(lane)) {
            Ok(()) => self.data[slot].writer = self.lanes.stamp(lane),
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

    /// What `place` means to a task on `device`, or on the host.
    fn site(&mut self, place: &Place, device: Option<usize>) -> Result<Site> {
        Ok(match (place, device) {
            (Place::Affine | Place::Device(_), Some(own)) => Site::Device(own),
            (Place::Device(other), None) => Site::Device(self.device_index(other)?),
            (Place::Affine | Place::Host, None) => Site::Host,
            (Place::Host, Some(_)) => Site::Pinned,
            (Place::Managed, _) => Site::Managed,
            (Place::Composite(partition), _) => Site::Composite(partition.clone()),
        })
    }

    /// Finds or allocates the datum's copy at `place`, for a task on a device, or on the host.
    pub(super) fn locate(
        &mut self,
        slot: usize,
        place: &Place,
        on: Option<usize>,
    ) -> Result<usize> {
        let (site, device) = (self.site(place, on)?, on.unwrap_or(0));
        let Datum { copies, bytes, .. } = &self.data[slot];
        let (known, bytes) = (copies.iter().position(|copy| copy.site == site), *bytes);
        if bytes == 0 {
            return Ok(0);
        }
        let index = known.unwrap_or(copies.len());
        if known.is_none() {
            let copy = match self.allocate(site.clone(), bytes, device) {
                Err(cause) if is_out_of_memory(&cause) => {
                    // Dropped data may only be waiting for its tasks.
                    self.settle()?;
                    self.allocate(site, bytes, device)?
                }
                copy => copy?,
            };
            self.data[slot].copies.push(copy);
        }
        if let Memory::Spread(spread) = &mut self.data[slot].copies[index].memory {
            spread.open_to(&self.seats[device].device)?;
        }
        Ok(index)
    }

    fn allocate(&mut self, site: Site, bytes: usize, user: usize) -> Result<Instance> {
        let device = match site {
            Site::Device(device) => device,
            _ => user,
        };
        let batch = self.window.stamp_on(device);
        let lane = batch.map_or_else(|| self.lanes.choose(device, []), |stamp| stamp.lane);
        let (address, memory) = Memory::new(&site, bytes, self.lanes.stream(lane), lane)?;
        let ready = match memory {
            Memory::Pooled(..) => batch.unwrap_or_else(|| self.lanes.stamp(lane)),
            _ => Stamp::default(),
        };
        Ok(Instance {
            site,
            address,
            is_valid: false,
            ready,
            memory,
        })
    }

    /// Brings the contents to the copy that a use reads.
    #[inline]
    pub(super) fn fetch(&mut self, using: &Use) -> Result<()> {
        let datum = &self.data[using.slot];
        let is_stale = datum.copies.get(using.copy).is_some_and(|c| !c.is_valid);
        match datum.is_spoilt {
            true => Err(Cause::Skipped),
            false if using.mode.reads && is_stale => self.fill(using.slot, using.copy),
            false => Ok(()),
        }
    }

    fn fill(&mut self, slot: usize, target: usize) -> Result<()> {
        self.flush();
        let datum = &self.data[slot];
        if datum.is_spoilt {
            return Err(Cause::Skipped);
        }
        let valid = datum.copies.iter().enumerate().filter(|(_, c)| c.is_valid);
        let Some((source, from)) = valid.min_by_key(|(_, copy)| copy.site == Site::Host) else {
            let name = datum.name.clone();
            let name = name.unwrap_or_else(|| format!("data {}", datum.serial));
            return Err(Cause::Unwritten(name));
        };
        let to = &datum.copies[target];
        let after = [datum.writer, from.ready, to.ready];
        let (addresses, bytes, serial) = ((to.address, from.address), datum.bytes, datum.serial);
        let device = match (&to.site, &from.site) {
            (&Site::Device(device), _) | (_, &Site::Device(device)) => device,
            _ => 0,
        };
        let blocks = to.site == Site::Host || from.site == Site::Host;
        for index in [source, target] {
            if let Memory::Spread(spread) = &mut self.data[slot].copies[index].memory {
                spread.open_to(&self.seats[device].device)?;
            }
        }
        // The driver may touch pageable memory as soon as it is called.
        let lane = if blocks {
            self.lanes.wait(after)?;

            Lanes::transfers(device)
        } else {
            let lane = self.lanes.choose(device, after);
            self.lanes.follow(lane, after)?;
            lane
        };
        self.listen()?;
        let start = self.now(Some(lane))?;
        // SAFETY: both ranges are copies of the datum, and the lane follows their earlier uses.
        unsafe {
            call(self.lanes.stream(lane), |driver, stream| {
                driver.memcpy_async(addresses.0, addresses.1, bytes, stream)
            })?;
        }
        let stamp = self.lanes.stamp(lane);
        let datum = &mut self.data[slot];
        let (copy, mode) = (source, Mode::READ);
        datum.note(&Use { slot, copy, mode }, stamp);
        (datum.copies[target].is_valid, datum.copies[target].ready) = (true, stamp);
        self.stats.copies += 1;
        let logged = self.log_span(None, vec![(serial, Mode::READ)], Some(lane), start);
        if blocks {
            self.lanes.wait([stamp])?;
        }
        logged
    }

    /// Gives up one hold on a datum. After the last, it is freed, or waits to be written back.
    pub(crate) fn release(&mut self, slot: usize) {
        self.data[slot].holders -= 1;
        if self.data[slot].holders > 0 {
            return;
        }
        match self.data[slot].is_stale_at_home() {
            true => self.unwritten.push(slot),
            false => self.discard(slot),
        }
    }

    /// Writes back the data that has been dropped. Dropping does not, since a handle may outlive
    /// the memory that a leaked flow had borrowed.
    #[inline]
    pub(crate) fn write_back_dropped(&mut self) {
        while let Some(slot) = self.unwritten.pop() {
            self.write_back(slot);
            self.discard(slot);
        }
    }

    fn discard(&mut self, slot: usize) {
        let owned = |copy: &&Instance| !matches!(copy.memory, Memory::Lent(_));
        let datum = &self.data[slot];
        let bytes = datum
            .bytes
            .saturating_mul(datum.copies.iter().filter(owned).count());
        self.free_after_window(slot, bytes);
    }

    pub(super) fn write_back(&mut self, slot: usize) {
        if self.data[slot].is_stale_at_home() {
            let written = self.fill(slot, 0);
            written.unwrap_or_else(|cause| self.fail(None, cause));
        }
    }

    /// Frees a datum's copies behind the work that uses them, none of which may still be batched.
    pub(super) fn free(&mut self, slot: usize) {
        let datum = take(&mut self.data[slot]);
        self.free_slots.push(slot);
        let users = datum.users();
        for Instance { memory, .. } in datum.copies {
            match memory {
                Memory::Lent(None) => {}
                Memory::Pooled(_, lane)
                    if self.lanes.follow(lane, users.iter().copied()).is_ok() =>
                {
                    self.lanes.stamp(lane);
                }
                _ => self.retired.push_back((users.clone(), memory)),
            }
        }
        while let Some((users, _)) = self.retired.front() {
            let mut finished = users.iter().map(|&user| self.lanes.has_finished(user));
            if !finished.all(|finished| matches!(finished, Ok(true))) {
                break;
            }
            self.retired.pop_front();
        }
    }
}
