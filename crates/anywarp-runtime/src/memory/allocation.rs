//! One allocation, and how it is freed without racing the work that still uses it.

use std::any::Any;
use std::sync::Arc;

use anywarp_sys::CallError;
use parking_lot::Mutex;

use super::aliases::Aliases;
use super::hazards::{Hazards, Use};
use super::reservations::Reservations;
use super::unpooled::Unpooled;
use super::view::Viewed;
use crate::Device;
use crate::access::Access;
use crate::alarm::{Contents, Provenance, Stamp};
use crate::device::DeviceState;
use crate::driver::outside_capture;
use crate::stream::{Queue, Stream};

/// Where memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// On a device.
    Device,
    /// On the host, locked in place, where kernels and copy engines reach it directly.
    Pinned,
    /// On the host, in ordinary memory, which only copies can reach.
    Pageable,
}

pub(crate) struct Allocation {
    pub(crate) device_state: Arc<DeviceState>,
    pub(crate) address: u64,
    pub(crate) location: Location,
    pub(super) aliases: Aliases,
    pub(crate) state: Mutex<State>,
    backing: Backing,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) hazards: Hazards,
    pub(crate) contents: Contents,
    /// The host's guards. Rust's borrows keep them from all work but a graph's.
    pub(crate) host_readers: usize,
    pub(crate) host_writers: usize,
    /// Whether the memory has gone back to the library that lent it. Only a graph can still hold it.
    pub(crate) is_revoked: bool,
    pub(crate) reservations: Reservations,
    /// The calls whose work has been ordered, and is not yet among the hazards: those that only
    /// read, and those that write.
    pub(crate) queuing: [usize; 2],
}

impl State {
    /// Makes `queue` wait for the work that conflicts with `access`, and adds to `inputs` what its
    /// next work inherits through these bytes.
    #[inline]
    pub(crate) fn order(
        &self,
        queue: &Queue,
        access: Access,
        inputs: &mut Vec<Provenance>,
    ) -> Result<(), CallError> {
        // Where the program orders the streams, only its events say which work follows which.
        if !self.hazards.manual {
            self.contents.add_inputs(access, &queue.history, inputs);
        }
        self.hazards.order(&queue.timeline, access)
    }

    /// Records work that was ordered by [`State::order`], and has just been queued.
    #[inline]
    pub(crate) fn note(&mut self, queue: &Queue, access: Access, stamp: &Stamp) {
        self.hazards.note(&queue.timeline, access);
        match (access.writes, self.hazards.manual) {
            (false, _) => {}
            (true, false) => self.contents.note_write(access, &queue.history, stamp),
            (true, true) => self
                .contents
                .note_unordered_write(access, &queue.history, stamp),
        }
    }

    /// Whether a use could conflict with work that another thread is queuing.
    pub(crate) fn is_queuing(&self, writes: bool) -> bool {
        conflicts(self.queuing, writes)
    }
}

pub(super) fn conflicts([readers, writers]: [usize; 2], writes: bool) -> bool {
    writers > 0 || (writes && readers > 0)
}

pub(super) enum Backing {
    /// Empty, or borrowed from someone who keeps it alive.
    Nothing,
    /// From the device's pool, on this stream.
    Pooled(std::sync::Weak<Queue>),
    /// From a device that has no pools.
    Unpooled(Box<Unpooled>),
    /// Any memory that a scheduler orders itself, and that only work on this stream may use.
    Scheduled(Arc<Queue>),
    /// Another allocation's.
    View(Box<Viewed>),
    /// Freed by dropping this.
    Owner(Box<dyn Any + Send + Sync>),
}

impl Allocation {
    pub(super) fn new(
        device_state: &Arc<DeviceState>,
        address: u64,
        location: Location,
        backing: Backing,
    ) -> Arc<Self> {
        Arc::new(Self {
            device_state: Arc::clone(device_state),
            address,
            location,
            aliases: Aliases::default(),
            state: Mutex::default(),
            backing,
        })
    }

    /// Memory that other code allocated.
    pub(super) fn foreign(
        device: &Device,
        address: u64,
        bytes: usize,
        location: Location,
        backing: Backing,
    ) -> Arc<Self> {
        let mut allocation = Self::new(&device.0.device_state, address, location, backing);
        if location == Location::Pinned
            && let Some(new) = Arc::get_mut(&mut allocation)
        {
            new.aliases = Aliases::of(device, address..address + bytes as u64);
        }
        allocation
    }

    pub(crate) fn scheduled(stream: &Stream) -> Arc<Self> {
        let backing = Backing::Scheduled(Arc::clone(&stream.queue));
        Self::new(&stream.device_state, 0, Location::Device, backing)
    }

    /// The only stream that may use this memory, if a scheduler orders it.
    #[inline]
    pub(super) fn restriction(&self) -> Option<&Arc<Queue>> {
        match &self.backing {
            Backing::Scheduled(queue) => Some(queue),
            _ => None,
        }
    }

    /// Blocks until the queued work that conflicts with `access` has finished.
    pub(super) fn wait_for(&self, access: Access) -> Result<(), CallError> {
        self.wait_for_some(access, |_| true)
    }

    /// The same, for only the work that `matters`.
    pub(crate) fn wait_for_some(
        &self,
        access: Access,
        matters: impl Fn(&Use) -> bool,
    ) -> Result<(), CallError> {
        // Waiting on a copy of the list leaves other threads free to queue work.
        let all: Vec<Use> = self
            .state
            .lock()
            .hazards
            .conflicts(access)
            .cloned()
            .collect();
        let mut pending = all.iter().filter(|u| matters(u));
        pending.try_for_each(|u| u.timeline.wait_for(u.epoch))
    }

    /// Queues the free behind every use. On the stream that allocated it, the pool can hand the
    /// memory out again at once, so that one is used unless it would have to wait.
    fn free_in_order(&mut self, home: Option<Arc<Queue>>) {
        let hazards = &mut self.state.get_mut().hazards;
        let is_after_all = |home: &&Arc<Queue>| {
            hazards
                .conflicts(Access::all(true))
                .all(|u| u.is_before(&home.timeline))
        };
        let queue = home
            .as_ref()
            .filter(is_after_all)
            .unwrap_or(&self.device_state.frees);
        hazards.manual = false;
        if hazards.order(&queue.timeline, Access::all(true)).is_err()
            && !hazards.wait_until_safe_to_free()
        {
            return;
        }
        // SAFETY: the memory is from a pool, nothing can use it again, and the stream now follows
        // all the work that did.
        let _ = outside_capture(&self.device_state.context, |driver| unsafe {
            driver.mem_free_async(self.address, queue.raw)
        });
        queue.timeline.stamp(queue.timeline.epoch());
    }

    /// Gives unpooled memory back with an event that follows every use, so that the host need not
    /// wait for them.
    fn keep_for_reuse(&mut self, memory: Unpooled) {
        let timeline = &self.device_state.frees.timeline;
        let hazards = &mut self.state.get_mut().hazards;
        hazards.manual = false;
        let ordered = hazards.order(timeline, Access::all(true));
        match ordered.and_then(|()| timeline.record_event(false)) {
            Ok(idle) => self
                .device_state
                .pool
                .free_list
                .keep(memory, timeline, idle),
            Err(_) => self.drop_when_idle(memory),
        }
    }

    fn drop_when_idle<T>(&mut self, owner: T) {
        if !self.state.get_mut().hazards.wait_until_safe_to_free() {
            std::mem::forget(owner);
        }
    }
}

impl Drop for Allocation {
    /// If the driver cannot say that the work has finished, the memory is leaked, not freed.
    fn drop(&mut self) {
        match std::mem::replace(&mut self.backing, Backing::Nothing) {
            Backing::Nothing | Backing::Scheduled(_) => {}
            Backing::Pooled(home) => self.free_in_order(home.upgrade()),
            Backing::Unpooled(memory) => self.keep_for_reuse(*memory),
            Backing::View(viewed) => viewed.end(std::mem::take(self.state.get_mut())),
            Backing::Owner(owner) => self.drop_when_idle(owner),
        }
    }
}
