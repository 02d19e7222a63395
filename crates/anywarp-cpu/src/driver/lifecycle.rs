//! Creating and destroying devices and contexts, which involves every part of the driver.

use anywarp_sys::journal::Counter;
use anywarp_sys::{Context, Device};

use super::{Driver, Locked};
use crate::context::ContextState;
use crate::device::{DeviceState, Primary, is_independent};
use crate::host_memory::{Budget, Exclusions};
use crate::stream::StreamState;
use crate::sync_point::TaskOrigin;
use crate::{Result, Settings, journal, schedule};

impl Driver {
    /// Takes a count on a device's primary context, and activates that if need be.
    pub(crate) fn retain_primary(&mut self, device: Device) -> Result<Context> {
        let state = self.devices.get_mut(device)?;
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
        journal::count(Counter::Devices, 1);
        let state = DeviceState {
            settings,
            physical,
            primary: Primary {
                handle: self.contexts.reserve(),
                ..Primary::default()
            },
            memory: Budget::new(settings.memory),
            exclusions: Exclusions::default(),
        };
        &mut self.devices.insert(device, state).primary
    }

    pub(crate) fn create_independent_device(&mut self, settings: Settings) -> (Device, Context) {
        let device = self.devices.next_independent();
        let primary = self.add_device(device, device, settings);
        primary.retains = 1;
        let context = primary.handle;
        self.open_context(context, device, settings, 0);
        (device, context)
    }

    /// Forgets an independent device whose context has been closed, and what was made on it.
    fn remove_device(&mut self, device: Device, context: Context) {
        self.graph_editor().remove_created_in(context);
        self.allocator()
            .release_where(|allocation| allocation.device == device);
        self.pools.forget_device(device);
        self.contexts.remove_greens_of(context);
        self.partitions
            .retain(|partition| partition.device != device);
        self.virtual_memory.forget_device(device);
        self.devices.remove(device);
    }

    pub(crate) fn open_context(
        &mut self,
        context: Context,
        device: Device,
        settings: Settings,
        flags: u32,
    ) {
        let legacy_stream =
            self.streams
                .add(StreamState::new(context, TaskOrigin::DefaultStream, 0, 0));
        let state = ContextState::new(device, settings, flags, legacy_stream);
        self.contexts.insert(context, state);
        self.scheduler.open::<Self>(context, settings.seed);
        self.allocator().refresh_visibility(context);
    }

    fn remove_context(&mut self, context: Context) -> Result {
        self.recorder().abandon_captures_in(context);
        self.loader().unload_modules_in(context)?;
        self.note_lost_allocations(context);
        self.allocator()
            .release_where(|allocation| allocation.owner() == Some(context));
        self.textures.forget_context(context);
        self.streams.retain(|stream| stream.context != context);
        self.events.retain(|event| event.context != context);
        let state = self.contexts.remove(context)?;
        if let Some(device) = self.devices.with_primary(context) {
            self.devices.get_mut(device)?.primary.fault = state.fault;
            if is_independent(device) {
                self.remove_device(device, context);
            }
        }
        Ok(())
    }
}

/// Finishes a context's work, then frees all it holds.
pub(crate) fn close_context(mut driver: Locked, context: Context) -> Result {
    // Other threads can queue more while we wait.
    while !driver.scheduler.is_idle(context) {
        schedule::wait_for_context(&mut driver, context)?;
    }
    let workers = driver.scheduler.close(context);
    let removed = driver.remove_context(context);
    drop(driver);
    for worker in workers {
        // A worker catches its tasks' panics, so there is none to pass on.
        let _ = worker.join();
    }
    removed
}
