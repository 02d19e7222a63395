//! A datum's life: its instances are allocated where tasks need them, its contents are copied between
//! them on demand, and at its end it is written back and freed.

use std::any::Any;
use std::sync::Arc;

use anywarp_runtime::raw::{CopyEnd, StreamExt};
use anywarp_runtime::{DeviceAttribute, Slice, Uses};

use super::data::Instance;
use super::driver::{follow_default_stream, on_stream};
use super::ids::{StreamSlot, WorkId};
use super::journal::Source;
use super::memory::{Memory, ResolvedPlace, is_out_of_memory};
use super::{DataUse, Engine, Tracer};
use crate::Place;
use crate::error::{Cause, Result};
use crate::hazards::AccessMode;

/// Memory of the program's that holds a datum's first contents.
pub struct BorrowedMemory {
    /// Its address.
    pub address: u64,
    /// Where it is. [`Place::Affine`] is the context's first device.
    pub place: Place,
    /// Whether it gets the last contents.
    pub writes_back: bool,
    /// Dropped once all work on the memory has finished.
    pub owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl Engine {
    /// Adds a datum, which may start in the program's memory, and gives its index.
    pub(crate) fn add_datum(&mut self, bytes: usize, memory: Option<BorrowedMemory>) -> usize {
        let index = self.data.add(bytes);
        // The journal may have tasks of the datum that last had this index.
        self.forget_failures(index);
        let Some(memory) = memory.filter(|_| bytes > 0) else {
            return index;
        };
        let place = match &memory.place {
            Place::Affine => Ok(ResolvedPlace::Device(0)),
            place => self.resolve(place, None),
        };
        match place {
            Ok(place) => {
                let instance = Instance {
                    place,
                    address: memory.address,
                    is_valid: true,
                    ready: WorkId::default(),
                    memory: Memory::Borrowed(memory.owner),
                };
                self.data[index].start_in(instance, memory.writes_back);
            }
            Err(cause) => self.data[index].poison = Some(self.report(None, cause)),
        }
        index
    }

    /// Makes all uses of a datum follow the work that is queued on the buffer that it starts in.
    pub(crate) fn follow_buffer(&mut self, index: usize, buffer: Slice<'_, u8>, writes: bool) {
        let Some(place) = self.data[index].identify_buffer(buffer) else {
            return;
        };
        let slot = StreamSlot::for_blocking_copies(place.device().unwrap_or(0));
        let mut uses = Uses::new();
        match writes {
            true => uses.writes(buffer),
            false => uses.reads(buffer),
        };
        let stream = self.streams.stream(slot);
        match self.monitor.claim_input(stream, || stream.claim(&uses)) {
            Ok(kernels) => {
                let work = self.streams.note_work(slot);
                self.data[index].follow_earlier_work(work);
                if let Some(kernels) = kernels {
                    let written = DataUse::of(index, AccessMode::WRITE);
                    self.journal.push("".into(), &[written]);
                    self.journal.watch(work, Source::Input(Box::new(kernels)));
                }
            }
            Err(error) => self.data[index].poison = Some(self.report(None, error.into())),
        }
    }

    /// Makes all uses of a datum follow the work on the default stream of the device that it starts in.
    pub(crate) fn follow_default_stream(&mut self, index: usize) -> Result<()> {
        let first = self.data[index].instances().first();
        let device = first.and_then(|instance| instance.place.device());
        let slot = StreamSlot::for_blocking_copies(device.unwrap_or(0));
        if follow_default_stream(self.streams.stream(slot))? {
            self.data[index].follow_earlier_work(self.streams.note_work(slot));
        }
        Ok(())
    }

    pub(crate) fn name_datum(&mut self, index: usize, name: String) {
        let datum = &mut self.data[index];
        if let Some(tracer) = &mut self.tracer {
            tracer.name_datum(datum.serial, name.clone());
        }
        datum.name = Some(name);
    }

    /// What `place` means to a task on `device`, or on the host.
    fn resolve(&mut self, place: &Place, device: Option<usize>) -> Result<ResolvedPlace> {
        Ok(match (place, device) {
            (Place::Affine | Place::Device(_), Some(own)) => ResolvedPlace::Device(own),
            (Place::Device(other), None) => ResolvedPlace::Device(self.device_index(other)?),
            (Place::Affine | Place::Host, None) => ResolvedPlace::Host,
            (Place::Host, Some(_)) => ResolvedPlace::Pinned,
            (Place::Managed, _) => ResolvedPlace::Managed,
            (Place::Composite(partition), _) => ResolvedPlace::Composite(partition.clone()),
        })
    }

    /// Finds or allocates a datum's instance at `place`, for a task on `device`, or on the host.
    pub(super) fn locate(
        &mut self,
        index: usize,
        place: &Place,
        device: Option<usize>,
    ) -> Result<usize> {
        let mut place = self.resolve(place, device)?;
        if place == ResolvedPlace::Managed && device.is_none() && !self.host_shares_managed()? {
            place = ResolvedPlace::Host;
        }
        let device = device.unwrap_or(0);
        let bytes = self.data[index].bytes;
        if bytes == 0 {
            return Ok(0);
        }
        let instance = match self.data[index].instance_at(&place) {
            Some(instance) => instance,
            None => {
                let instance = match self.allocate(place.clone(), bytes, device) {
                    Err(cause) if is_out_of_memory(&cause) => {
                        // The memory of dropped data may only be waiting for its tasks.
                        self.write_back_dropped();
                        self.synchronize()?;
                        self.allocate(place, bytes, device)?
                    }
                    instance => instance?,
                };
                self.data[index].add_instance(instance)
            }
        };
        self.data[index].grant_access(instance, &self.devices[device].device)?;
        Ok(instance)
    }

    /// Whether the host may touch managed memory while kernels run. Where it may not, as on WSL 2,
    /// any kernel in the process makes the access a crash, so no wait of the flow's would make it
    /// safe. A host task then works on an instance in the host's own memory.
    fn host_shares_managed(&self) -> Result<bool> {
        for state in &self.devices {
            let info = state.device.info();
            let answer = info.attribute(DeviceAttribute::CONCURRENT_MANAGED_ACCESS);
            if answer.map_err(anywarp_runtime::Error::from)? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn allocate(&mut self, place: ResolvedPlace, bytes: usize, user: usize) -> Result<Instance> {
        self.reclaimer.collect(&mut self.streams);
        let device = place.device().unwrap_or(user);
        // An allocation on the window's stream comes before the held tasks, so it needs no flush.
        let window = self.window.id_on(device);
        let slot = window.map_or_else(|| self.streams.choose(device, []), |id| id.slot);
        let spare = match place {
            ResolvedPlace::Pinned => self.reclaimer.take_spare(bytes),
            _ => None,
        };
        let allocate = || Memory::new(&place, bytes, self.streams.stream(slot), slot);
        let (address, memory) = spare.map_or_else(allocate, Ok)?;
        let ready = match memory {
            Memory::Pooled(..) => window.unwrap_or_else(|| self.streams.note_work(slot)),
            _ => WorkId::default(),
        };
        Ok(Instance {
            place,
            address,
            is_valid: false,
            ready,
            memory,
        })
    }

    /// Brings the contents to each instance that is read and is not valid.
    #[inline]
    pub(super) fn fetch_all(&mut self, uses: &[DataUse]) -> Result<()> {
        for using in uses {
            let datum = &self.data[using.datum];
            let instance = datum.instances().get(using.instance);
            if using.mode.reads && instance.is_some_and(|instance| !instance.is_valid) {
                self.copy_to(using.datum, using.instance)?;
            }
        }
        // The wait for one copy may have shown that any of the data is poisoned.
        self.require_unpoisoned(uses)
    }

    #[inline]
    pub(super) fn require_unpoisoned(&self, uses: &[DataUse]) -> Result<()> {
        match self.data.first_poison(uses) {
            Some(_) => Err(Cause::Skipped),
            None => Ok(()),
        }
    }

    /// Makes an instance valid, by copying from one that is.
    fn copy_to(&mut self, index: usize, target: usize) -> Result<()> {
        self.flush();
        let datum = &mut self.data[index];
        let source = datum.copy_source()?;
        let device_of = |instance: usize| datum.instances()[instance].place.device();
        let device = device_of(target).or(device_of(source)).unwrap_or(0);
        for instance in [source, target] {
            datum.grant_access(instance, &self.devices[device].device)?;
        }

        let from = &datum.instances()[source];
        let to = &datum.instances()[target];
        let after = [datum.last_writer(), from.ready, to.ready];
        // The driver may touch pageable memory as soon as it is called, so the host must wait first.
        let is_blocking = to.place == ResolvedPlace::Host || from.place == ResolvedPlace::Host;
        let slot = if is_blocking {
            self.streams.wait(after)?;
            self.look_for_panics();
            self.require_unpoisoned(&[DataUse::of(index, AccessMode::READ)])?;
            StreamSlot::for_blocking_copies(device)
        } else {
            let slot = match datum.bytes >= self.options.batch_policy.long_copy_bytes {
                true => StreamSlot::for_long_copies(device, to.place.device().is_some()),
                false => self.streams.choose(device, after),
            };
            self.streams.follow(slot, after)?;
            slot
        };

        let datum = &mut self.data[index];
        let from = &datum.instances()[source];
        let to = &datum.instances()[target];
        let now = |tracer: &Tracer| tracer.now(Some(slot), &self.streams);
        let start = self.tracer.as_ref().map(now).transpose()?;
        let end = |instance: &Instance| {
            let device = instance.place.device().map(|d| &self.devices[d].device);
            CopyEnd::new(instance.address, device)
        };
        let stream = self.streams.stream(slot);
        let route = stream.copy_route(end(from), end(to))?;
        // SAFETY: the route is that of the two ranges, and the stream follows their earlier uses.
        unsafe {
            on_stream(stream, |driver, stream| {
                route.queue(driver, stream, from.address, to.address, datum.bytes)
            })?;
        }
        let id = self.streams.note_work(slot);
        datum.note_copy(target, id);
        self.stats.copies += 1;
        let traced = match self.tracer.as_mut().zip(start) {
            Some((tracer, start)) => {
                let uses = vec![(datum.serial, AccessMode::READ)];
                tracer.add_span(None, uses, start, &self.streams)
            }
            None => Ok(()),
        };
        if is_blocking {
            self.streams.wait([id])?;
        }
        traced
    }

    /// Leaves a datum only the instance that it started in, or else a pinned one.
    pub(crate) fn evict(&mut self, index: usize) -> Result<()> {
        self.flush();
        let datum = &self.data[index];
        if datum.references > 1 {
            return Err(Cause::Misuse(
                "data that a recording uses cannot be evicted",
            ));
        }
        let valid = datum.instances().iter().find(|instance| instance.is_valid);
        let Some(valid) = valid.filter(|_| datum.poison.is_none()) else {
            return Ok(());
        };
        let instance = match datum.instances()[0].memory {
            Memory::Borrowed(_) => 0,
            _ => self.locate(index, &Place::Host, valid.place.device().or(Some(0)))?,
        };
        self.fetch_all(&[DataUse {
            datum: index,
            instance,
            mode: AccessMode::READ,
        }])?;
        let (others, users) = self.data[index].keep_only(instance);
        self.reclaimer.free(others, &users, &mut self.streams);
        Ok(())
    }

    /// Gives up one reference to a datum. After the last, it is freed, or waits to be written back.
    pub(crate) fn release(&mut self, index: usize) {
        let datum = &mut self.data[index];
        datum.references -= 1;
        if datum.references > 0 {
            return;
        }
        match datum.needs_write_back() {
            true => self.data.defer_write_back(index),
            false => self.free_after_window(index),
        }
    }

    /// Writes back the data that has been dropped. Dropping a handle does not do that itself: if the
    /// flow was leaked, the handle may have outlived the memory that the flow borrowed.
    pub(crate) fn write_back_dropped(&mut self) {
        for index in self.data.take_pending_write_backs() {
            self.write_back(index);
            self.free_after_window(index);
        }
    }

    pub(super) fn write_back(&mut self, index: usize) {
        if self.data[index].needs_write_back()
            && let Err(cause) = self.try_write_back(index)
        {
            self.fail(None, cause);
        }
    }

    fn try_write_back(&mut self, index: usize) -> Result<()> {
        self.flush();
        let datum = &self.data[index];
        if datum.has_queued_host_work {
            self.streams.wait(datum.users())?;
        } else if self.journal.is_watching() {
            // Only after this wait is it known that no kernel panicked on the way to these contents.
            self.streams.wait([datum.last_writer()])?;
            self.look_for_panics();
        }
        match self.data[index].instances()[0].is_valid {
            true => Ok(()),
            false => self.copy_to(index, 0),
        }
    }

    fn free_after_window(&mut self, index: usize) {
        let bytes = self.data[index].allocated_bytes();
        if self.window.held_since().is_none() {
            self.free(index);
        } else if self.window.defer_free(index, bytes) {
            self.flush();
        }
    }

    /// Frees a datum's instances after the work that uses them, none of which may still be held.
    pub(super) fn free(&mut self, index: usize) {
        let datum = self.data.remove(index);
        let users = datum.users();
        self.reclaimer
            .free(datum.into_instances(), &users, &mut self.streams);
    }
}
