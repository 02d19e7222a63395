//! Devices: those that `cuInit` lists, and the independent ones that Rust callers create.

use anywarp_sys::{Context, Device, MemPool, Status};

use crate::driver::Driver;
use crate::memory::{Budget, Exclusions, Pool};
use crate::{Result, Settings};

/// Independent devices are numbered from here, well clear of the listed ones.
const FIRST_INDEPENDENT: Device = 1 << 16;

pub(crate) struct DeviceState {
    pub(crate) settings: Settings,
    /// Its number before `CUDA_VISIBLE_DEVICES` was applied, which gives its UUID and PCI address.
    pub(crate) physical: Device,
    pub(crate) primary: Primary,
    pub(crate) default_pool: MemPool,
    pub(crate) current_pool: MemPool,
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

impl Driver {
    pub(crate) fn device(&self, device: Device) -> Result<&DeviceState> {
        self.devices.get(&device).ok_or(Status::INVALID_DEVICE)
    }

    pub(crate) fn device_mut(&mut self, device: Device) -> Result<&mut DeviceState> {
        self.devices.get_mut(&device).ok_or(Status::INVALID_DEVICE)
    }

    pub(crate) fn device_with_primary(&self, context: Context) -> Option<Device> {
        let mut devices = self.devices.iter();
        devices
            .find(|(_, state)| state.primary.handle == context)
            .map(|(&device, _)| device)
    }

    /// Takes a count on a device's primary context, and activates that if need be.
    pub(crate) fn retain_primary(&mut self, device: Device) -> Result<Context> {
        let state = self.device_mut(device)?;
        state.primary.fault.map_or(Ok(()), Err)?;
        state.primary.retains += 1;
        let Primary { handle, flags, .. } = state.primary;
        let settings = state.settings;
        if self.contexts.get(handle).is_err() {
            self.open_context(handle, device, settings, flags);
        }
        Ok(handle)
    }

    pub(crate) fn add_device(
        &mut self,
        device: Device,
        physical: Device,
        settings: Settings,
    ) -> &mut Primary {
        let pool = self.pools.add(Pool::new(Some(device), 0));
        let state = DeviceState {
            settings,
            physical,
            primary: Primary {
                handle: self.contexts.reserve(),
                ..Primary::default()
            },
            default_pool: pool,
            current_pool: pool,
            memory: Budget::new(settings.memory),
            exclusions: Exclusions::default(),
        };
        &mut self.devices.entry(device).or_insert(state).primary
    }

    pub(crate) fn create_independent_device(&mut self, settings: Settings) -> (Device, Context) {
        let device = FIRST_INDEPENDENT + self.independent_devices as Device;
        self.independent_devices += 1;
        let primary = self.add_device(device, device, settings);
        primary.retains = 1;
        let context = primary.handle;
        self.open_context(context, device, settings, 0);
        (device, context)
    }

    /// Forgets an independent device whose context has been closed, and what was made on it.
    pub(crate) fn remove_device(&mut self, device: Device, context: Context) {
        for graph in self.graphs.select(|graph| graph.creator == context) {
            self.remove_graph(graph);
        }
        self.executables
            .retain(|executable| executable.creator != context);
        self.release_where(|allocation| allocation.device == device);
        self.pools.retain(|pool| pool.device != Some(device));
        self.greens.retain(|green| green.primary != context);
        self.partitions
            .retain(|partition| partition.device != device);
        self.virtual_memory.forget_device(device);
        self.devices.remove(&device);
    }
}
