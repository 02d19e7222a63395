//! Copies and memsets.
//!
//! Which of them return before they have run follows "API synchronization behavior" in NVIDIA's
//! manual. In particular a memset of device memory, or a copy within it, does not wait even when
//! its name has no `Async`. An upload of pageable memory returns once its source has been read. Here
//! it has then finished, but the host has not seen it finish, so it races with work that is not
//! ordered after its stream.

use super::prelude::*;
use crate::driver::{Locked, synchronize};
use crate::schedule;
use crate::stream::ResolvedStream;
use crate::transfer::{
    ClaimedAddress, MemorySpace, SideRequest, Transfer, TransferExtent, TransferSource,
    check_reach, check_side,
};
use crate::work::Work;

/// Up to this size, an asynchronous copy takes pageable memory at once and returns.
const MAX_STAGED: usize = 16 << 20;

/// The stream of an `Async` call, or `None` for its counterpart.
type Queued = Option<Stream>;

/// How soon a call asks to return. Whether it may also depends on the kinds of memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReturnPolicy {
    Late,
    Early,
    /// Early, even within the host's memory.
    InBatch,
}

impl From<Queued> for ReturnPolicy {
    fn from(stream: Queued) -> Self {
        stream.map_or(Self::Late, |_| Self::Early)
    }
}

/// One end of a [`CopyRequest`].
#[derive(Clone, Copy)]
enum End {
    Memory(SideRequest),
    /// An array, and the byte, row and plane at which the copy starts.
    Array(Array, [usize; 3]),
}

/// A copy as the caller describes it.
pub(super) struct CopyRequest {
    dst: End,
    src: End,
    extent: TransferExtent,
    /// Whether the caller named each side's context, so that neither need be open to the other.
    is_peer_copy: bool,
}

impl CopyRequest {
    pub(super) fn linear(dst: ClaimedAddress, src: ClaimedAddress, bytes: usize) -> Self {
        Self {
            dst: End::Memory(SideRequest::linear(dst)),
            src: End::Memory(SideRequest::linear(src)),
            extent: TransferExtent::linear(bytes),
            is_peer_copy: false,
        }
    }

    pub(super) fn boxed(copy: &Memcpy3d) -> Result<Self> {
        let extent = TransferExtent {
            width: copy.width_bytes,
            height: copy.height,
            depth: copy.depth,
        };
        if extent.is_empty() {
            return Ok(Self::linear(unified(0), unified(0), 0));
        }
        let side = |side: &Memcpy3dSide| {
            if side.memory_type == MemoryType::ARRAY {
                let origin = [side.x_bytes, side.y, side.z];
                return Some(End::Array(Array::from_raw(side.array), origin));
            }
            let rows_end = side.y.checked_add(extent.height)?;
            let height = if side.height == 0 {
                rows_end
            } else {
                side.height
            };
            let row_end = side.x_bytes.checked_add(extent.width)?;
            let pitch = if side.pitch == 0 { row_end } else { side.pitch };
            let layer_pitch = pitch.checked_mul(height)?;
            let rows = side.y.checked_mul(pitch)?;
            let offset = side.z.checked_mul(layer_pitch)?.checked_add(rows)?;
            let offset = offset.checked_add(side.x_bytes)? as u64;
            let claim = match side.memory_type {
                MemoryType::HOST => ClaimedAddress::Any(address_of(side.host).checked_add(offset)?),
                MemoryType::DEVICE => ClaimedAddress::Device(side.device.checked_add(offset)?),
                MemoryType::UNIFIED => ClaimedAddress::Any(side.device.checked_add(offset)?),
                _ => return None,
            };
            (row_end <= pitch && rows_end <= height).then_some(End::Memory(SideRequest {
                claim,
                pitch,
                layer_pitch,
            }))
        };
        let (dst, src) = side(&copy.dst)
            .zip(side(&copy.src))
            .ok_or(Status::INVALID_VALUE)?;
        Ok(Self {
            dst,
            src,
            extent,
            is_peer_copy: !copy.src.context.is_null() && !copy.dst.context.is_null(),
        })
    }

    /// The first address of each side that is not an array, as the caller gave it.
    pub(super) fn addresses(&self) -> impl Iterator<Item = u64> {
        [self.src, self.dst]
            .into_iter()
            .filter_map(|end| match end {
                End::Memory(side) => Some(side.claim.address()),
                End::Array(..) => None,
            })
    }

    /// The transfer, or `None` if there is nothing to move.
    pub(super) fn check(&self, driver: &mut Driver, context: Context) -> Result<Option<Transfer>> {
        let extent = self.extent;
        if extent.is_empty() {
            return Ok(None);
        }
        let mut check = |end, needed| {
            let side = match end {
                End::Memory(side) => side,
                End::Array(array, start) => {
                    driver.textures.arrays.get(array)?.side(start, extent)?
                }
            };
            check_side(driver, context, side, extent, needed)
        };
        let dst = check(self.dst, AccessFlags::READWRITE)?;
        let src = check(self.src, AccessFlags::READ)?;
        let transfer = Transfer {
            dst,
            src: TransferSource::Memory(src),
            extent,
        };
        if !self.is_peer_copy {
            let device = driver.contexts.get(context)?.device;
            check_reach(&driver.allocations, &driver.pools, device, &transfer)?;
        }
        Ok(Some(transfer))
    }

    /// # Safety
    ///
    /// A side that the driver does not know must be the caller's memory.
    unsafe fn submit(self, stream: Queued) -> Result {
        let (mut driver, target) = lock(stream)?;
        let Some(transfer) = self.check(&mut driver, target.context)? else {
            return Ok(());
        };
        // SAFETY: the contract is the same.
        unsafe { submit_copy(&mut driver, target, transfer, stream.into()) }
    }
}

fn lock(stream: Queued) -> Result<(Locked, ResolvedStream)> {
    let (mut driver, target) = Driver::lock_to_enqueue(stream.unwrap_or(Stream::NULL))?;
    if stream.is_none() {
        driver.recorder().forbid_if_capturing(target)?;
    }
    Ok((driver, target))
}

/// # Safety
///
/// A pageable side must be valid until this returns or, under capture, while the graph is used.
pub(super) unsafe fn submit_copy(
    driver: &mut Locked,
    target: ResolvedStream,
    mut transfer: Transfer,
    returns: ReturnPolicy,
) -> Result {
    let src = transfer
        .source_side()
        .map_or(MemorySpace::Device, |side| side.space);
    let is_async = returns != ReturnPolicy::Late;
    let asks_for_waits = |address| {
        driver
            .allocations
            .holding(address)
            .is_some_and(|found| found.sync_memops)
    };
    let ends = transfer.source_side().into_iter().chain([transfer.dst]);
    let may_be_in_flight =
        transfer.is_from_pageable() && (is_async || !asks_for_waits(transfer.dst.address));
    let must_wait = match (src, transfer.dst.space) {
        _ if driver.streams.is_capturing(target) => false,
        (MemorySpace::Device, MemorySpace::Device) => {
            !is_async && ends.map(|end| end.address).any(asks_for_waits)
        }
        (MemorySpace::Pinned, MemorySpace::Pinned) => returns != ReturnPolicy::InBatch,
        (_, MemorySpace::Pageable) => true,
        (MemorySpace::Pageable, MemorySpace::Device)
            if is_async && transfer.extent.bytes() <= MAX_STAGED =>
        {
            // SAFETY: the caller vouches for the source.
            parking_lot::MutexGuard::unlocked(driver, || unsafe { transfer.stage() });
            false
        }
        (MemorySpace::Pageable, _) => true,
        _ => !is_async,
    };
    let sync_point = driver.enqueue(target, Work::Transfer(transfer))?;
    match sync_point.filter(|_| must_wait) {
        Some(upload) if may_be_in_flight => {
            schedule::wait_for_start(driver, &upload)?;
            driver.contexts.check_health(upload.context)
        }
        awaited => synchronize(driver, awaited),
    }
}

/// Defines a linear copy and its `Async` form, given what each pointer is claimed to be.
macro_rules! linear_copies {
    ($($name:ident, $async_name:ident: $dst:ident($dst_ty:ty) <- $src:ident($src_ty:ty);)*) => {$(
        pub(crate) unsafe fn $name(dst: $dst_ty, src: $src_ty, bytes: usize) -> Result {
            // SAFETY: the caller vouches for host memory.
            unsafe { CopyRequest::linear($dst(dst), $src(src), bytes).submit(None) }
        }

        pub(crate) unsafe fn $async_name(
            dst: $dst_ty,
            src: $src_ty,
            bytes: usize,
            stream: Stream,
        ) -> Result {
            // SAFETY: the caller vouches for host memory.
            unsafe { CopyRequest::linear($dst(dst), $src(src), bytes).submit(Some(stream)) }
        }
    )*};
}

linear_copies! {
    memcpy, memcpy_async: unified(DevicePtr) <- unified(DevicePtr);
    memcpy_htod, memcpy_htod_async: device(DevicePtr) <- host(*const c_void);
    memcpy_dtoh, memcpy_dtoh_async: host(*mut c_void) <- device(DevicePtr);
    memcpy_dtod, memcpy_dtod_async: device(DevicePtr) <- device(DevicePtr);
}

fn device(address: DevicePtr) -> ClaimedAddress {
    ClaimedAddress::Device(address)
}

pub(super) fn unified(address: DevicePtr) -> ClaimedAddress {
    ClaimedAddress::Any(address)
}

fn host(pointer: *const c_void) -> ClaimedAddress {
    ClaimedAddress::Any(address_of(pointer))
}

pub(crate) fn memcpy_peer(
    dst: DevicePtr,
    dst_context: Context,
    src: DevicePtr,
    src_context: Context,
    bytes: usize,
) -> Result {
    // This copy is ordered with the work of both contexts, as well as the current one's.
    for context in [src_context, dst_context] {
        let mut driver = Driver::lock()?;
        let context = driver.contexts.or_current(context)?;
        crate::driver::synchronize_context(&mut driver, context)?;
    }
    memcpy_peer_async(dst, dst_context, src, src_context, bytes, Stream::NULL)?;
    super::stream_synchronize(Stream::NULL)
}

pub(crate) fn memcpy_peer_async(
    dst: DevicePtr,
    _dst_context: Context,
    src: DevicePtr,
    _src_context: Context,
    bytes: usize,
    stream: Stream,
) -> Result {
    let request = CopyRequest {
        is_peer_copy: true,
        ..CopyRequest::linear(device(dst), device(src), bytes)
    };
    // SAFETY: neither side can be the caller's own memory.
    unsafe { request.submit(Some(stream)) }
}

fn as_box(copy: &Memcpy2d) -> Memcpy3d {
    let side = |Memcpy2dSide {
                    x_bytes,
                    y,
                    memory_type,
                    host,
                    device,
                    array,
                    pitch,
                }| {
        Memcpy3dSide {
            x_bytes,
            y,
            memory_type,
            host,
            device,
            array,
            pitch,
            ..Default::default()
        }
    };
    let &Memcpy2d {
        src,
        dst,
        width_bytes,
        height,
    } = copy;
    Memcpy3d {
        src: side(src),
        dst: side(dst),
        width_bytes,
        height,
        depth: 1,
    }
}

pub(crate) unsafe fn memcpy_2d(copy: &Memcpy2d) -> Result {
    // SAFETY: the contract is the same.
    unsafe { memcpy_3d(&as_box(copy)) }
}

pub(crate) unsafe fn memcpy_2d_async(copy: &Memcpy2d, stream: Stream) -> Result {
    // SAFETY: the contract is the same.
    unsafe { memcpy_3d_async(&as_box(copy), stream) }
}

pub(crate) unsafe fn memcpy_3d(copy: &Memcpy3d) -> Result {
    // SAFETY: the caller vouches for host memory.
    unsafe { CopyRequest::boxed(copy)?.submit(None) }
}

pub(crate) unsafe fn memcpy_3d_async(copy: &Memcpy3d, stream: Stream) -> Result {
    // SAFETY: the caller vouches for host memory.
    unsafe { CopyRequest::boxed(copy)?.submit(Some(stream)) }
}

/// The transfer for a memset, or `None` if there is nothing to set.
pub(super) fn check_memset(
    driver: &mut Driver,
    context: Context,
    memset: &MemsetNodeParams,
) -> Result<Option<Transfer>> {
    let &MemsetNodeParams {
        dst,
        pitch,
        value,
        element_size,
        width,
        height,
    } = memset;
    valid(matches!(element_size, 1 | 2 | 4))?;
    let size = element_size as usize;
    let width = width.checked_mul(size).ok_or(Status::INVALID_VALUE)?;
    let extent = TransferExtent {
        width,
        height,
        depth: 1,
    };
    if extent.is_empty() {
        return Ok(None);
    }
    valid(dst.is_multiple_of(size as u64) && (height == 1 || pitch.is_multiple_of(size)))?;
    let dst = check_side(
        driver,
        context,
        SideRequest {
            claim: device(dst),
            pitch,
            layer_pitch: 0,
        },
        extent,
        AccessFlags::READWRITE,
    )?;
    Ok(Some(Transfer {
        dst,
        src: TransferSource::Pattern { value, size },
        extent,
    }))
}

fn memset<T: Into<u32>>(
    dst: DevicePtr,
    pitch: usize,
    value: T,
    width: usize,
    height: usize,
    stream: Queued,
) -> Result {
    let (mut driver, target) = lock(stream)?;
    let element_size = size_of::<T>() as u32;
    let params = MemsetNodeParams {
        dst,
        pitch,
        value: value.into(),
        element_size,
        width,
        height,
    };
    let Some(fill) = check_memset(&mut driver, target.context, &params)? else {
        return Ok(());
    };
    // SAFETY: a memset has no pageable side.
    unsafe { submit_copy(&mut driver, target, fill, stream.into()) }
}

/// Defines the four memsets of each element type.
macro_rules! memsets {
    ($($ty:ty: $line:ident, $line_async:ident, $rows:ident, $rows_async:ident;)*) => {$(
        pub(crate) fn $line(dst: DevicePtr, value: $ty, count: usize) -> Result {
            memset(dst, 0, value, count, 1, None)
        }

        pub(crate) fn $line_async(dst: DevicePtr, value: $ty, count: usize, on: Stream) -> Result {
            memset(dst, 0, value, count, 1, Some(on))
        }

        pub(crate) fn $rows(
            dst: DevicePtr,
            pitch: usize,
            value: $ty,
            width: usize,
            height: usize,
        ) -> Result {
            memset(dst, pitch, value, width, height, None)
        }

        pub(crate) fn $rows_async(
            dst: DevicePtr,
            pitch: usize,
            value: $ty,
            width: usize,
            height: usize,
            on: Stream,
        ) -> Result {
            memset(dst, pitch, value, width, height, Some(on))
        }
    )*};
}

memsets! {
    u8: memset_d8, memset_d8_async, memset_d2d8, memset_d2d8_async;
    u16: memset_d16, memset_d16_async, memset_d2d16, memset_d2d16_async;
    u32: memset_d32, memset_d32_async, memset_d2d32, memset_d2d32_async;
}
