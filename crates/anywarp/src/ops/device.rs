//! What the operators ask of a device.

use crate::{Device, DeviceAttribute, Result};

pub(super) fn multiprocessors(device: &Device) -> Result<u32> {
    let count = DeviceAttribute::MULTIPROCESSOR_COUNT;
    Ok(device.info().attribute(count)? as u32)
}
