//! Copies between devices.
//!
//! The driver's ordinary copies (linear, 2-D and batched) work between two devices only if the
//! device that runs them can reach both ends. Peer access opens memory from `cuMemAlloc`, and the
//! runtime opens its own pool. Other libraries' pools and `cuMemMap` ranges stay closed, and are not
//! the runtime's to open. For those, and between devices that cannot be peers, only the driver's
//! peer copy works.

use std::sync::Arc;

use anywarp_sys::{self as sys, CallError, Status, Table};

use crate::device::DeviceState;
use crate::driver::outside_capture;
use crate::memory::PointerInfo;
use crate::{Device, Element, Location, Result, Slice, Stream};

/// The driver call that can copy between two places. [`StreamExt::copy_route`](super::StreamExt::copy_route) chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyRoute {
    /// Any of the ordinary copies.
    Direct,
    /// Only `cuMemcpyPeerAsync`.
    Peer {
        /// The context of the source.
        from: sys::Context,
        /// The context of the destination.
        to: sys::Context,
    },
}

impl CopyRoute {
    /// Queues a linear copy along this route. Host memory may be registered in several pieces.
    ///
    /// # Safety
    ///
    /// The ranges must lie in the allocations that the route was chosen for, and be valid until the
    /// copy has finished. `stream` must be of the device that it was chosen for.
    #[inline]
    pub unsafe fn queue(
        self,
        driver: &Table,
        stream: sys::Stream,
        source: u64,
        target: u64,
        bytes: usize,
    ) -> Result<(), CallError> {
        // SAFETY: the caller vouches for the ranges, and each context is that of its memory.
        unsafe {
            match self {
                _ if bytes == 0 => Ok(()),
                Self::Direct => match driver.memcpy_async(target, source, bytes, stream) {
                    Err(refusal) if refusal.status == Status::INVALID_VALUE => {
                        copy_in_pieces(driver, stream, source, target, bytes)
                    }
                    outcome => outcome,
                },
                Self::Peer { from, to } => {
                    driver.memcpy_peer_async(target, to, source, from, bytes, stream)
                }
            }
        }
    }
}

/// Cuts a copy wherever a registration of host memory ends, since the driver refuses one that lies
/// across two. A copy that it refused for another reason is refused again.
///
/// # Safety
///
/// As for [`CopyRoute::queue`].
#[cold]
unsafe fn copy_in_pieces(
    driver: &Table,
    stream: sys::Stream,
    source: u64,
    target: u64,
    bytes: usize,
) -> Result<(), CallError> {
    let mut done = 0;
    while done < bytes as u64 {
        let mut piece = bytes as u64 - done;
        for start in [source, target] {
            let found = PointerInfo::in_current_context(driver, start + done)?;
            if found.kind == sys::MemoryType::HOST && found.bytes_to_end > 0 {
                piece = piece.min(found.bytes_to_end);
            }
        }
        // SAFETY: the piece lies within the ranges that the caller vouches for.
        unsafe { driver.memcpy_async(target + done, source + done, piece as usize, stream)? };
        done += piece;
    }
    Ok(())
}

/// The source or the destination of a copy. A [`Slice`] converts into one.
#[derive(Clone, Copy)]
pub struct CopyEnd<'a> {
    address: u64,
    /// `None` for memory that is on no one device.
    owner: Option<&'a Arc<DeviceState>>,
}

impl<'a> CopyEnd<'a> {
    /// The memory at `address`, on `device`. Host and managed memory have no device.
    #[inline]
    pub fn new(address: u64, device: Option<&'a Device>) -> Self {
        let owner = device.map(|device| &device.0.device_state);
        Self { address, owner }
    }
}

impl<'a, T: Element> From<Slice<'a, T>> for CopyEnd<'a> {
    #[inline]
    fn from(slice: Slice<'a, T>) -> Self {
        Self {
            address: slice.address(),
            owner: (slice.location() == Location::Device).then(|| slice.device_state()),
        }
    }
}

impl std::fmt::Debug for CopyEnd<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.owner {
            Some(owner) => write!(f, "{:#x} on {}", self.address, owner.context.info()),
            None => write!(f, "{:#x}", self.address),
        }
    }
}

impl Device {
    /// Lets this device's copies reach `other`'s memory directly, and says whether they can. That
    /// leaves out other libraries' pooled and mapped memory. The first call for a pair is slow.
    /// Copies make it themselves when they need it.
    pub fn open_peer(&self, other: &Self) -> Result<bool> {
        let device_state = &self.0.device_state;
        let theirs = &other.0.device_state;
        if self == other || self.info().ordinal() == other.info().ordinal() {
            return Ok(device_state.shares_driver_with(theirs));
        }
        // A device that is closed and opened again keeps its context, but has a new pool to open.
        let id = Arc::downgrade(theirs);
        let mut peers = device_state.peers.lock();
        peers.retain(|(known, _)| known.strong_count() > 0);
        if let Some(&(_, is_open)) = peers.iter().find(|(known, _)| known.ptr_eq(&id)) {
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
        let is_open = can_access && outside_capture(&device_state.context, open).is_ok();
        peers.push((id, is_open));
        Ok(is_open)
    }
}

#[inline]
pub(super) fn route(stream: &Stream, from: CopyEnd<'_>, to: CopyEnd<'_>) -> Result<CopyRoute> {
    let (Some(source), Some(target)) = (from.owner, to.owner) else {
        return Ok(CopyRoute::Direct);
    };
    if reaches(stream, source, from.address)? && reaches(stream, target, to.address)? {
        return Ok(CopyRoute::Direct);
    }
    Ok(CopyRoute::Peer {
        from: source.context.raw(),
        to: target.context.raw(),
    })
}

/// Whether ordinary copies on `stream` can use the memory that `owner` has at `address`.
#[inline]
fn reaches(stream: &Stream, owner: &Arc<DeviceState>, address: u64) -> Result<bool> {
    if Arc::ptr_eq(owner, &stream.device_state) {
        return Ok(true);
    }
    if !stream.device_state.shares_driver_with(owner) {
        return Err(stream.device_state.cannot_use("a buffer", owner));
    }
    if owner.context.info().ordinal() == stream.device_state.context.info().ordinal() {
        return Ok(true);
    }
    let theirs = Device::from_state(owner);
    if !stream.device().open_peer(&theirs)? {
        return Ok(false);
    }
    let found = PointerInfo::query(&theirs, address)?;
    // Mapped memory has neither a pool nor a context.
    Ok(match found.pool.is_null() {
        true => found.context == owner.context.raw(),
        false => Some(found.pool) == owner.pool.get()?,
    })
}
