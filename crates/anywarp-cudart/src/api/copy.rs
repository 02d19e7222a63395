//! Copies of contiguous bytes.
//!
//! Each has a form that takes a stream and one that does not, which `Option<Stream>` tells apart.

use std::ptr::with_exposed_provenance_mut as host;

use super::prelude::*;

per_thread_variants! {
    cudaMemcpy + ptds (dst: DevicePtr, src: DevicePtr, bytes: usize, direction: Direction);
    cudaMemcpyAsync + ptsz (
        dst: DevicePtr, src: DevicePtr, bytes: usize, direction: Direction, stream: Stream
    );
    cudaMemcpyToSymbol + ptds (
        symbol: Symbol, src: DevicePtr, bytes: usize, offset: usize, direction: Direction
    );
    cudaMemcpyToSymbolAsync + ptsz (
        symbol: Symbol, src: DevicePtr, bytes: usize, offset: usize, direction: Direction,
        stream: Stream
    );
    cudaMemcpyFromSymbol + ptds (
        dst: DevicePtr, symbol: Symbol, bytes: usize, offset: usize, direction: Direction
    );
    cudaMemcpyFromSymbolAsync + ptsz (
        dst: DevicePtr, symbol: Symbol, bytes: usize, offset: usize, direction: Direction,
        stream: Stream
    );
}

/// `cudaMemcpyKind`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Direction(u32);

impl Direction {
    /// The memory of the source and of the destination, for each direction in turn.
    const ENDS: [(MemoryType, MemoryType); 5] = [
        (MemoryType::HOST, MemoryType::HOST),
        (MemoryType::HOST, MemoryType::DEVICE),
        (MemoryType::DEVICE, MemoryType::HOST),
        (MemoryType::DEVICE, MemoryType::DEVICE),
        (MemoryType::UNIFIED, MemoryType::UNIFIED),
    ];
    pub(super) const DEVICE_TO_DEVICE: Self = Self(3);
    const DEFAULT: Self = Self(4);

    pub(super) fn ends(self) -> Result<(MemoryType, MemoryType)> {
        Self::ENDS
            .get(self.0 as usize)
            .copied()
            .ok_or(Error::INVALID_DIRECTION)
    }

    pub(super) fn between(ends: (MemoryType, MemoryType)) -> Self {
        let index = Self::ENDS.iter().position(|&known| known == ends);
        index.map_or(Self::DEFAULT, |index| Self(index as u32))
    }
}

/// A copy of contiguous bytes.
#[derive(Clone, Copy)]
pub(super) struct LinearCopy {
    pub(super) dst: DevicePtr,
    pub(super) src: DevicePtr,
    pub(super) bytes: usize,
    pub(super) direction: Direction,
}

impl LinearCopy {
    pub(super) fn new(dst: DevicePtr, src: DevicePtr, bytes: usize, direction: Direction) -> Self {
        Self {
            dst,
            src,
            bytes,
            direction,
        }
    }

    pub(super) fn to_symbol(
        driver: &Table,
        symbol: Symbol,
        src: DevicePtr,
        bytes: usize,
        offset: usize,
        direction: Direction,
    ) -> Result<Self> {
        let dst = address_in_variable(driver, symbol, offset, bytes, direction.ends()?.1)?;
        Ok(Self::new(dst, src, bytes, direction))
    }

    pub(super) fn from_symbol(
        driver: &Table,
        dst: DevicePtr,
        symbol: Symbol,
        bytes: usize,
        offset: usize,
        direction: Direction,
    ) -> Result<Self> {
        let src = address_in_variable(driver, symbol, offset, bytes, direction.ends()?.0)?;
        Ok(Self::new(dst, src, bytes, direction))
    }

    /// # Safety
    ///
    /// Host memory at either end must be valid for the copy.
    unsafe fn run(self, driver: &Table, stream: Option<Stream>) -> Result {
        use MemoryType as M;
        let Self {
            dst, src, bytes, ..
        } = self;
        let ends = self.direction.ends()?;
        if bytes == 0 {
            return Ok(());
        }
        let to_host = host(dst as usize);
        let from_host = host(src as usize);
        // SAFETY: the contract is the same.
        Ok(unsafe {
            match (ends, stream) {
                ((M::HOST, M::DEVICE), None) => driver.memcpy_htod(dst, from_host, bytes),
                ((M::DEVICE, M::HOST), None) => driver.memcpy_dtoh(to_host, src, bytes),
                ((M::DEVICE, M::DEVICE), None) => driver.memcpy_dtod(dst, src, bytes),
                (_, None) => driver.memcpy(dst, src, bytes),
                ((M::HOST, M::DEVICE), Some(on)) => {
                    driver.memcpy_htod_async(dst, from_host, bytes, on)
                }
                ((M::DEVICE, M::HOST), Some(on)) => {
                    driver.memcpy_dtoh_async(to_host, src, bytes, on)
                }
                ((M::DEVICE, M::DEVICE), Some(on)) => driver.memcpy_dtod_async(dst, src, bytes, on),
                (_, Some(on)) => driver.memcpy_async(dst, src, bytes, on),
            }
        }?)
    }
}

/// The address of some bytes of a variable, which the caller says is in memory of type `stated_type`.
fn address_in_variable(
    driver: &Table,
    symbol: Symbol,
    offset: usize,
    bytes: usize,
    stated_type: MemoryType,
) -> Result<DevicePtr> {
    if bytes == 0 {
        return Ok(0);
    }
    let (address, size) = registry::variable(driver, symbol)?;
    let end = offset.saturating_add(bytes);
    if end > size && anywarp_sys::journal::path().is_some() {
        let message = format!(
            "a copy touches bytes {offset}..{end} of a variable ({size} bytes at {address:#x})"
        );
        crate::report("out-of-bounds", &message);
    }
    valid(end <= size)?;
    if stated_type == MemoryType::HOST {
        return Err(Error::INVALID_DIRECTION);
    }
    Ok(address + offset as DevicePtr)
}

/// A copy between the primary contexts of two devices.
struct PeerCopy {
    dst: DevicePtr,
    dst_device: Device,
    src: DevicePtr,
    src_device: Device,
    bytes: usize,
}

impl PeerCopy {
    /// # Safety
    ///
    /// As for `cudaMemcpyPeer`.
    unsafe fn run(self, driver: &Table, stream: Option<Stream>) -> Result {
        let Self {
            dst, src, bytes, ..
        } = self;
        let to = session::primary_context(driver, self.dst_device)?;
        let from = session::primary_context(driver, self.src_device)?;
        // SAFETY: the contract is the same.
        Ok(unsafe {
            match stream {
                _ if bytes == 0 => Ok(()),
                None => driver.memcpy_peer(dst, to, src, from, bytes),
                Some(stream) => driver.memcpy_peer_async(dst, to, src, from, bytes, stream),
            }
        }?)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpy(
    dst: DevicePtr,
    src: DevicePtr,
    bytes: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { LinearCopy::new(dst, src, bytes, direction).run(driver, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpyAsync(
    dst: DevicePtr,
    src: DevicePtr,
    bytes: usize,
    direction: Direction,
    stream: Stream,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        LinearCopy::new(dst, src, bytes, direction).run(driver, Some(stream))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpyToSymbol(
    symbol: Symbol,
    src: DevicePtr,
    bytes: usize,
    offset: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        LinearCopy::to_symbol(driver, symbol, src, bytes, offset, direction)?.run(driver, None)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpyToSymbolAsync(
    symbol: Symbol,
    src: DevicePtr,
    bytes: usize,
    offset: usize,
    direction: Direction,
    stream: Stream,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        LinearCopy::to_symbol(driver, symbol, src, bytes, offset, direction)?
            .run(driver, Some(stream))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpyFromSymbol(
    dst: DevicePtr,
    symbol: Symbol,
    bytes: usize,
    offset: usize,
    direction: Direction,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        LinearCopy::from_symbol(driver, dst, symbol, bytes, offset, direction)?.run(driver, None)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpyFromSymbolAsync(
    dst: DevicePtr,
    symbol: Symbol,
    bytes: usize,
    offset: usize,
    direction: Direction,
    stream: Stream,
) -> Error {
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe {
        LinearCopy::from_symbol(driver, dst, symbol, bytes, offset, direction)?
            .run(driver, Some(stream))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpyPeer(
    dst: DevicePtr,
    dst_device: Device,
    src: DevicePtr,
    src_device: Device,
    bytes: usize,
) -> Error {
    let copy = PeerCopy {
        dst,
        dst_device,
        src,
        src_device,
        bytes,
    };
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { copy.run(driver, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaMemcpyPeerAsync(
    dst: DevicePtr,
    dst_device: Device,
    src: DevicePtr,
    src_device: Device,
    bytes: usize,
    stream: Stream,
) -> Error {
    let copy = PeerCopy {
        dst,
        dst_device,
        src,
        src_device,
        bytes,
    };
    // SAFETY: the API's contract makes each of the caller's pointers valid.
    in_context(|driver| unsafe { copy.run(driver, Some(stream)) })
}
