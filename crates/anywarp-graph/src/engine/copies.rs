//! Making a datum's copies, and bringing its contents to them.

use anywarp_runtime::DeviceAttribute;
use anywarp_runtime::raw::{CopyEnd, StreamExt};

use super::data::{Datum, Instance};
use super::lanes::{Lanes, Stamp, call};
use super::memory::{Memory, Site, is_out_of_memory};
use super::{Engine, Use};
use crate::Place;
use crate::error::{Cause, Result};
use crate::raw::Mode;

/// A copy of this size takes longer than the waits that let it run beside the tasks.
const LONG_COPY: usize = 64 << 10;

impl Engine {
    /// What `place` means to a task on `device`, or on the host.
    pub(super) fn site(&mut self, place: &Place, device: Option<usize>) -> Result<Site> {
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
        let site = match self.site(place, on)? {
            Site::Managed if on.is_none() && !self.host_shares_managed_memory()? => Site::Host,
            site => site,
        };
        let device = on.unwrap_or(0);
        let Datum { copies, bytes, .. } = &self.data[slot];
        // The host can work in a pinned buffer that it has lent, as well as in its own memory.
        let suits = |copy: &Instance| match (&site, &copy.site, &copy.memory) {
            (Site::Host, Site::Pinned | Site::Registered, Memory::Lent(_)) => true,
            _ => copy.site == site,
        };
        let (known, bytes) = (copies.iter().position(suits), *bytes);
        if bytes == 0 {
            return Ok(0);
        }
        let index = known.unwrap_or(copies.len());
        if known.is_none() {
            let copy = match self.allocate(site.clone(), bytes, device) {
                Err(cause) if is_out_of_memory(&cause) => {
                    // Dropped data may only be waiting for its tasks.
                    self.write_back_dropped();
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

    /// Whether the host may touch managed memory while kernels run. Where it may not, as on WSL 2,
    /// any kernel in the process makes the access a crash, so no wait of the flow's would make it
    /// safe. A host task then works on a copy in the host's own memory.
    fn host_shares_managed_memory(&self) -> Result<bool> {
        for seat in &self.seats {
            let info = seat.device.info();
            let answer = info.attribute(DeviceAttribute::CONCURRENT_MANAGED_ACCESS);
            if answer.map_err(anywarp_runtime::Error::from)? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn allocate(&mut self, site: Site, bytes: usize, user: usize) -> Result<Instance> {
        self.reap();
        let device = site.device().unwrap_or(user);
        let batch = self.window.stamp_on(device);
        let lane = batch.map_or_else(|| self.lanes.choose(device, []), |stamp| stamp.lane);
        let spare = (site == Site::Pinned)
            .then(|| self.spares.take(bytes))
            .flatten();
        let new = || Memory::new(&site, bytes, self.lanes.stream(lane), lane);
        let (address, memory) = spare.map_or_else(new, Ok)?;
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

    pub(super) fn fill(&mut self, slot: usize, target: usize) -> Result<()> {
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
        let (bytes, serial) = (datum.bytes, datum.serial);
        let device = to.site.device().or(from.site.device()).unwrap_or(0);
        let is_inward = to.site.device().is_some();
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
            let lane = match bytes >= LONG_COPY {
                true => Lanes::long_copies(device, is_inward),
                false => self.lanes.choose(device, after),
            };
            self.lanes.follow(lane, after)?;
            lane
        };
        self.listen()?;
        let start = self.now(Some(lane))?;
        // SAFETY: the lane follows the earlier uses of both copies.
        unsafe { self.copy_bytes(lane, &self.data[slot], source, target)? };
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

    /// Queues a copy between two of a datum's copies.
    ///
    /// # Safety
    ///
    /// The lane must be ordered for both.
    unsafe fn copy_bytes(
        &self,
        lane: usize,
        datum: &Datum,
        source: usize,
        target: usize,
    ) -> Result<()> {
        let end = |copy: &Instance| {
            let device = copy.site.device().map(|index| &self.seats[index].device);
            CopyEnd::new(copy.address, device)
        };
        let (from, to) = (&datum.copies[source], &datum.copies[target]);
        let stream = self.lanes.stream(lane);
        let route = stream.copy_route(end(from), end(to))?;
        // SAFETY: the route is that of the two ranges, and the caller vouches for the order.
        unsafe {
            Ok(call(stream, |driver, stream| {
                route.queue(driver, stream, from.address, to.address, datum.bytes)
            })?)
        }
    }

    /// Leaves a datum only the copy that it started in, or else a pinned one.
    pub(crate) fn evict(&mut self, slot: usize) -> Result<()> {
        self.flush();
        let datum = &self.data[slot];
        if datum.holders > 1 {
            return Err(Cause::Misuse(
                "data that a recording uses cannot be evicted",
            ));
        }
        let valid = datum.copies.iter().find(|copy| copy.is_valid);
        let Some(valid) = valid.filter(|_| !datum.is_spoilt) else {
            return Ok(());
        };
        let copy = match datum.copies[0].memory {
            Memory::Lent(_) => 0,
            _ => self.locate(slot, &Place::Host, valid.site.device().or(Some(0)))?,
        };
        let mode = Mode::READ;
        self.fetch(&Use { slot, copy, mode })?;
        let datum = &mut self.data[slot];
        datum.copies.swap(0, copy);
        let (users, rest) = (datum.users(), datum.copies.drain(1..).collect::<Vec<_>>());
        self.free_copies(rest, &users);
        Ok(())
    }
}
