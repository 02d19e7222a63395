//! Devices: those that `cuInit` lists, and the independent ones that Rust callers create.

use anywarp_sys::{Context, Device, Status};
use rustc_hash::FxHashMap;

use crate::host_memory::{Budget, Exclusions};
use crate::{Result, Settings};

/// Independent devices are numbered from here, well clear of the listed ones.
const FIRST_INDEPENDENT: Device = 1 << 16;

pub(crate) struct DeviceState {
    pub(crate) settings: Settings,
    /// Its number before `CUDA_VISIBLE_DEVICES` was applied, which gives its UUID and PCI address.
    pub(crate) physical: Device,
    pub(crate) primary: Primary,
    pub(crate) memory: Budget,
    pub(crate) exclusions: Exclusions,
}

/// A device's primary context, whose handle outlives each activation.
#[derive(Default)]
pub(crate) struct Primary {
    pub(crate) handle: Context,
    pub(crate) retains: u32,
    pub(crate) flags: u32,
    /// The error of a failed activation. As on hardware, it survives a reset, and no other
    /// context can be made on the device.
    pub(crate) fault: Option<Status>,
}

/// Whether a device is one from [`create_device`](crate::create_device). No other driver numbers
/// its devices as high.
pub fn is_independent(device: Device) -> bool {
    device >= FIRST_INDEPENDENT
}

/// Every device, by number.
#[derive(Default)]
pub(crate) struct Devices {
    devices: FxHashMap<Device, DeviceState>,
    /// How many devices `cuInit` made.
    listed: u32,
    /// How many devices `create_device` has made, including those that are gone.
    independent: u32,
}

impl Devices {
    pub(crate) fn listed_count(&self) -> u32 {
        self.listed
    }

    /// Whether `cuInit` or `create_device` has succeeded.
    pub(crate) fn is_initialised(&self) -> bool {
        self.listed + self.independent > 0
    }

    /// The number for the next independent device.
    pub(crate) fn next_independent(&self) -> Device {
        FIRST_INDEPENDENT + self.independent as Device
    }

    pub(crate) fn insert(&mut self, device: Device, state: DeviceState) -> &mut DeviceState {
        if is_independent(device) {
            self.independent += 1;
        } else {
            self.listed += 1;
        }
        self.devices.entry(device).or_insert(state)
    }

    pub(crate) fn remove(&mut self, device: Device) {
        self.devices.remove(&device);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Device, &DeviceState)> {
        self.devices.iter()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut DeviceState> {
        self.devices.values_mut()
    }

    pub(crate) fn get(&self, device: Device) -> Result<&DeviceState> {
        self.devices.get(&device).ok_or(Status::INVALID_DEVICE)
    }

    pub(crate) fn get_mut(&mut self, device: Device) -> Result<&mut DeviceState> {
        self.devices.get_mut(&device).ok_or(Status::INVALID_DEVICE)
    }

    /// Lets devices whose primary context failed and was reset be used again, and says whether
    /// there were any.
    pub(crate) fn forget_faults(&mut self) -> bool {
        let faults = self.values_mut().filter_map(|it| it.primary.fault.take());
        faults.count() > 0
    }

    pub(crate) fn with_primary(&self, context: Context) -> Option<Device> {
        let mut devices = self.devices.iter();
        devices
            .find(|(_, state)| state.primary.handle == context)
            .map(|(&device, _)| device)
    }
}
