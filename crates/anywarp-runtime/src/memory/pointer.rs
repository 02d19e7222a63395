//! What the driver knows of an address.

use anywarp_sys::{self as sys, CallError, MemoryType, PointerAttribute, Table};

use crate::Device;
use crate::driver::in_context;

/// The driver's description of the allocation that holds an address.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PointerInfo {
    /// Whether the memory is the host's or a device's. It is zero for pageable memory.
    pub kind: MemoryType,
    /// The device that it was allocated on, or registered with.
    pub ordinal: i32,
    /// The context that owns it. Pooled and mapped memory has none.
    pub context: sys::Context,
    /// The pool that it came from, or null.
    pub pool: sys::MemPool,
    /// The address at which the asking device's kernels reach this byte, or zero if they cannot.
    pub device_address: u64,
    /// How many bytes of its allocation or registration come before this one.
    pub bytes_from_start: u64,
    /// How many bytes there are from this one to the end of its allocation or registration.
    pub bytes_to_end: u64,
}

impl PointerInfo {
    /// Asks on behalf of `device`. An address that the driver does not know is no error.
    pub fn query(device: &Device, address: u64) -> Result<Self, CallError> {
        in_context(&device.0.device_state.context, |driver| {
            Self::in_current_context(driver, address)
        })
    }

    pub(crate) fn in_current_context(driver: &Table, address: u64) -> Result<Self, CallError> {
        use PointerAttribute as A;
        let mut found = Self::default();
        let mut start = 0u64;
        let mut size = 0u64;
        let asked = [
            (A::MEMORY_TYPE, (&raw mut found.kind).cast()),
            (A::DEVICE_ORDINAL, (&raw mut found.ordinal).cast()),
            (A::CONTEXT, (&raw mut found.context).cast()),
            (A::MEMPOOL_HANDLE, (&raw mut found.pool).cast()),
            (A::DEVICE_POINTER, (&raw mut found.device_address).cast()),
            (A::RANGE_START_ADDR, (&raw mut start).cast()),
            (A::RANGE_SIZE, (&raw mut size).cast()),
        ];
        let attributes = asked.map(|(attribute, _)| attribute);
        let places = asked.map(|(_, place)| place);
        let count = attributes.len() as u32;
        // SAFETY: each place has its attribute's type, and the address is only looked up.
        unsafe {
            driver.pointer_get_attributes(count, attributes.as_ptr(), places.as_ptr(), address)?;
        }
        // For memory with two addresses, NVIDIA's manual does not say which of them the range is in.
        let range = start..start + size;
        let inside = [address, found.device_address]
            .into_iter()
            .find(|byte| range.contains(byte));
        found.bytes_from_start = inside.map_or(0, |byte| byte - range.start);
        found.bytes_to_end = inside.map_or(0, |byte| range.end - byte);
        Ok(found)
    }
}
