//! Copies between devices.
//!
//! Memory from a pool is closed to other devices until the pool is opened to them. Once it is,
//! every kind of copy goes straight from one device to the other. Between devices that cannot be
//! peers, only the driver's peer copy works, by way of the host.

use anywarp_sys::{self as sys, Status, Table};

use crate::device::outside_capture;
use crate::{Device, Element, Location, Result, Slice, Stream, Uses};

impl Device {
    /// Lets this device's copies reach `other`'s memory directly, and says whether they can. The
    /// first call for a pair is slow. Copies make it themselves when they need it.
    pub fn open_peer(&self, other: &Self) -> Result<bool> {
        let (core, theirs) = (&self.0.core, &other.0.core);
        if self == other || self.info().ordinal() == other.info().ordinal() {
            return Ok(core.shares_driver_with(theirs));
        }
        let id = theirs.context.id()?;
        let mut peers = core.peers.lock();
        if let Some(&(_, is_open)) = peers.iter().find(|(known, _)| *known == id) {
            return Ok(is_open);
        }
        let can_access = self.info().can_access_peer(other.info())?;
        let pool = if can_access { theirs.pool.get()? } else { None };
        let access = sys::MemAccessDesc {
            location: sys::MemLocation::device(self.info().ordinal() as sys::Device),
            flags: sys::AccessFlags::READWRITE,
        };
        // SAFETY: the other context and its pool are live, and there is one descriptor.
        let open = |driver: &Table| unsafe {
            match driver.ctx_enable_peer_access(theirs.context.raw(), 0) {
                Err(error) if error.status != Status::PEER_ACCESS_ALREADY_ENABLED => Err(error),
                _ => pool.map_or(Ok(()), |pool| driver.mem_pool_set_access(pool, &access, 1)),
            }
        };
        // A device has room for only so many peers. Past that, copies take the slower way.
        let is_open = can_access && outside_capture(&core.context, open).is_ok();
        peers.push((id, is_open));
        Ok(is_open)
    }
}

impl Stream {
    /// Queues a copy by the driver call that works for the two ends.
    ///
    /// # Safety
    ///
    /// The slices must be of one length and listed in `uses`, and the caller must have exclusive
    /// access to `into`.
    pub(crate) unsafe fn copy_slices<T: Element>(
        &self,
        uses: &Uses<'_>,
        from: Slice<'_, T>,
        into: Slice<'_, T>,
    ) -> Result<()> {
        let (source, target) = (from.address(), into.address());
        let mut is_direct = true;
        for end in [from, into]
            .iter()
            .filter(|end| end.is_on_device_other_than(self))
        {
            is_direct &= self.device().open_peer(&end.device())?;
        }
        // Copies between a device and the host need no peers.
        is_direct |= [from, into]
            .iter()
            .any(|end| end.location() != Location::Device);
        let bytes = from.size_in_bytes();
        if is_direct || bytes == 0 {
            // SAFETY: the two ranges are those listed, and `to` was exclusive.
            return unsafe { self.copy_bytes(uses, source, target, bytes) };
        }
        let [here, there] =
            [from, into].map(|end| sys::Context::from_raw(end.device().raw_context()));
        // SAFETY: as above, and each context is that of its memory.
        unsafe {
            self.submit(uses, |driver, stream| {
                driver.memcpy_peer_async(target, there, source, here, bytes, stream)
            })
        }
    }
}
