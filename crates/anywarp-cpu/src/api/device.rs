//! Initialisation, versions and device queries.

use super::prelude::*;
use crate::attributes::{self, pci_address};
use crate::settings::{device_count_from_env, driver_version_from_env};
use crate::{DRIVER_VERSION, Settings, entry, tell, visible};

const PER_THREAD_DEFAULT_STREAM: u64 = 2;

pub(crate) fn init(flags: u32) -> Result {
    valid(flags == 0)?;
    crate::driver::check_not_forked()?;
    let mut driver = Driver::lock_uninitialised();
    if driver.devices.listed_count() > 0 {
        return Ok(());
    }
    let from_env = || Ok((Settings::from_env()?, device_count_from_env()?));
    let (settings, count) = from_env().map_err(|error: crate::SettingsError| {
        tell(format_args!("anywarp: {error}"));
        Status::INVALID_VALUE
    })?;
    let listed = visible::list(count, VisibleDevice::from_env().as_deref())?;
    for (device, &physical) in (0..).zip(&listed) {
        driver.add_device(device, physical, settings);
    }
    crate::exit::watch();
    Ok(())
}

pub(crate) fn driver_get_version(out: Out<c_int>) -> Result {
    // `cuInit` explains a bad setting.
    out.set(driver_version_from_env().map_or(DRIVER_VERSION, crate::CudaVersion::number))
}

pub(crate) fn get_error_name(status: Status, out: Out<*const c_char>) -> Result {
    give_text(status.c_name(), out)
}

pub(crate) fn get_error_string(status: Status, out: Out<*const c_char>) -> Result {
    give_text(status.c_description(), out)
}

fn give_text(text: Option<&'static CStr>, out: Out<*const c_char>) -> Result {
    out.set(text.map_or(std::ptr::null(), CStr::as_ptr))?;
    valid(text.is_some())
}

pub(crate) fn get_proc_address(
    name: &CStr,
    out: Out<*const c_void>,
    version: c_int,
    flags: u64,
    result: Option<Out<ProcAddressResult>>,
) -> Result {
    valid(version <= DRIVER_VERSION && flags <= PER_THREAD_DEFAULT_STREAM)?;
    let versions = entry::versions(name.to_str().unwrap_or_default());
    let newest = versions
        .iter()
        .filter(|symbol| symbol.since <= version)
        .max_by_key(|s| s.since);
    out.set(match newest {
        Some(symbol) if flags == PER_THREAD_DEFAULT_STREAM => symbol.per_thread,
        Some(symbol) => symbol.address,
        None => std::ptr::null(),
    })?;
    result.set(match newest {
        Some(_) => ProcAddressResult::SUCCESS,
        None if versions.is_empty() => ProcAddressResult::SYMBOL_NOT_FOUND,
        None => ProcAddressResult::VERSION_NOT_SUFFICIENT,
    })
}

pub(crate) fn get_proc_address_v1(
    name: &CStr,
    out: Out<*const c_void>,
    version: c_int,
    flags: u64,
) -> Result {
    get_proc_address(name, out, version, flags, None)?;
    let versions = entry::versions(name.to_str().unwrap_or_default());
    require(
        versions.iter().any(|symbol| symbol.since <= version),
        Status::NOT_FOUND,
    )
}

pub(crate) fn get_export_table(out: Out<*const c_void>, id: &Uuid) -> Result {
    out.set(std::ptr::null())?;
    crate::nvidia_runtime::report_request(id);
    Err(Status::NOT_SUPPORTED)
}

fn settings_of(device: Device) -> Result<Settings> {
    Ok(Driver::lock()?.devices.get(device)?.settings)
}

fn physical_number(device: Device) -> Result<Device> {
    Ok(Driver::lock()?.devices.get(device)?.physical)
}

pub(crate) fn device_get(out: Out<Device>, ordinal: c_int) -> Result {
    settings_of(ordinal)?;
    out.set(ordinal)
}

pub(crate) fn device_get_count(out: Out<c_int>) -> Result {
    out.set(Driver::lock()?.devices.listed_count() as c_int)
}

pub(crate) unsafe fn device_get_name(out: *mut c_char, capacity: c_int, device: Device) -> Result {
    // SAFETY: the contract is the same.
    unsafe { describe(out, capacity, device, "anywarp CPU") }
}

pub(crate) unsafe fn device_get_pci_bus_id(
    out: *mut c_char,
    capacity: c_int,
    device: Device,
) -> Result {
    let id = pci_bus_id(physical_number(device)?);
    // SAFETY: the contract is the same.
    unsafe { describe(out, capacity, device, &id) }?;
    valid(id.len() < capacity as usize)
}

unsafe fn describe(out: *mut c_char, capacity: c_int, device: Device, text: &str) -> Result {
    settings_of(device)?;
    valid(!out.is_null() && capacity > 0)?;
    // SAFETY: the caller gives the buffer's capacity.
    unsafe { write_text(out, capacity as usize, text) };
    Ok(())
}

fn pci_bus_id(physical: Device) -> String {
    let (domain, bus) = pci_address(physical);
    format!("{domain:04X}:{bus:02X}:00.0")
}

pub(crate) fn device_get_by_pci_bus_id(out: Out<Device>, id: &CStr) -> Result {
    let driver = Driver::lock()?;
    let wanted = id
        .to_str()
        .ok()
        .and_then(parse_pci_bus_id)
        .ok_or(Status::INVALID_VALUE)?;
    let mut devices = driver.devices.iter();
    let found = devices.find(|(_, state)| (pci_address(state.physical), [0, 0]) == wanted);
    let (&device, _) = found.ok_or(Status::INVALID_DEVICE)?;
    out.set(device)
}

/// Reads `domain:bus:device.function`, whose first and last parts may be left out.
fn parse_pci_bus_id(id: &str) -> Option<((u32, u32), [u32; 2])> {
    let (path, function) = id.split_once('.').unwrap_or((id, "0"));
    let parts = path.split(':').chain([function]);
    let numbers: Option<Vec<_>> = parts
        .map(|part| u32::from_str_radix(part, 16).ok())
        .collect();
    match numbers?[..] {
        [domain, bus, device, function] => Some(((domain, bus), [device, function])),
        [bus, device, function] => Some(((0, bus), [device, function])),
        _ => None,
    }
}

pub(crate) fn device_get_uuid(out: Out<Uuid>, device: Device) -> Result {
    out.set(visible::uuid(physical_number(device)?))
}

pub(crate) fn device_total_mem(out: Out<usize>, device: Device) -> Result {
    out.set(settings_of(device)?.memory as usize)
}

pub(crate) fn device_get_attribute(
    out: Out<c_int>,
    attribute: DeviceAttribute,
    device: Device,
) -> Result {
    let value = attributes::value(attribute, physical_number(device)?, settings_of(device)?);
    out.set(value.ok_or(Status::INVALID_VALUE)?)
}

pub(crate) fn device_compute_capability(
    major: Out<c_int>,
    minor: Out<c_int>,
    device: Device,
) -> Result {
    device_get_attribute(major, DeviceAttribute::COMPUTE_CAPABILITY_MAJOR, device)?;
    device_get_attribute(minor, DeviceAttribute::COMPUTE_CAPABILITY_MINOR, device)
}

pub(crate) fn device_can_access_peer(out: Out<c_int>, device: Device, peer: Device) -> Result {
    settings_of(device)?;
    settings_of(peer)?;
    out.set((device != peer).into())
}

pub(crate) fn device_get_p2p_attribute(
    out: Out<c_int>,
    attribute: PeerAttribute,
    device: Device,
    peer: Device,
) -> Result {
    settings_of(device)?;
    settings_of(peer)?;
    require(device != peer, Status::INVALID_DEVICE)?;
    out.set(match attribute {
        PeerAttribute::ACCESS_SUPPORTED | PeerAttribute::NATIVE_ATOMIC_SUPPORTED => 1,
        PeerAttribute::PERFORMANCE_RANK | PeerAttribute::CUDA_ARRAY_ACCESS_SUPPORTED => 0,
        _ => return Err(Status::INVALID_VALUE),
    })
}
