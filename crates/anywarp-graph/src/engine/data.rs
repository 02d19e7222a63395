//! Logical data: the instances of each datum, which of them are valid, and the work that uses them.
//!
//! An *instance* is a datum's memory in one place. A write leaves only the instance that it used
//! valid, and a copy makes one more valid. This module only keeps the books, and queues no work.

use std::iter::once;
use std::mem::take;
use std::ops::{Index, IndexMut};

use anywarp_runtime::{Device, Slice};
use smallvec::SmallVec;

use super::failure::Poison;
use super::ids::{LastOnEachStream, WorkId, WorkIds};
use super::memory::{Memory, ResolvedPlace};
use super::window::HighestLevel;
use crate::Place;
use crate::error::{Cause, Result};
use crate::hazards::{AccessMode, LastUsers};

/// The host waits while data is written back, so this much dropped data is left for later.
const MAX_PENDING_WRITE_BACK_BYTES: usize = 64 << 20;
/// A smaller datum counts as this many bytes, so that the number of pending data is bounded too.
const MIN_COUNTED_BYTES: usize = 64 << 10;

/// All the data of a flow, by index. The index of a freed datum is used again.
#[derive(Default)]
pub(super) struct DataTable {
    data: Vec<DatumState>,
    free_indices: Vec<usize>,
    last_serial: u64,
    /// Dropped data that has yet to be written back.
    pending_write_backs: Vec<usize>,
    pending_bytes: usize,
}

#[derive(Default)]
pub(super) struct DatumState {
    /// Unlike its index, this is never given to another datum.
    pub(super) serial: u64,
    pub(super) name: Option<String>,
    pub(super) bytes: usize,
    /// One for the program's handle, and one for each recorded task that uses it.
    pub(super) references: usize,
    instances: SmallVec<[Instance; 1]>,
    /// Whether the first instance is the program's memory, and must get the last contents.
    writes_back: bool,
    /// Set if the last task to write it is known to have failed, or to depend on one that has.
    pub(super) poison: Option<Poison>,
    /// Set once a host task has used it from a stream. Such a task may still be running after its
    /// call has returned.
    pub(super) has_queued_host_work: bool,
    last_work: LastUsers<WorkId, LastOnEachStream>,
    last_levels: LastUsers<u64, HighestLevel>,
    /// Its position among the uses of the last task that named it. That finds a task that names it
    /// twice, with no search.
    pub(super) position_in_task: usize,
}

pub(super) struct Instance {
    pub(super) place: ResolvedPlace,
    pub(super) address: u64,
    pub(super) is_valid: bool,
    /// The work that allocated it, or that last filled it.
    pub(super) ready: WorkId,
    pub(super) memory: Memory,
}

/// One task's use of one instance of a datum.
#[derive(Clone, Copy)]
pub(crate) struct DataUse {
    pub(crate) datum: usize,
    pub(super) instance: usize,
    pub(super) mode: AccessMode,
}

impl DataUse {
    /// A use of the datum as a whole, and of none of its instances.
    pub(crate) fn of(datum: usize, mode: AccessMode) -> Self {
        Self {
            datum,
            instance: usize::MAX,
            mode,
        }
    }
}

impl DataTable {
    /// Adds a datum with no instances, and gives its index.
    pub(super) fn add(&mut self, bytes: usize) -> usize {
        self.last_serial += 1;
        let index = self.free_indices.pop().unwrap_or_else(|| {
            self.data.push(DatumState::default());
            self.data.len() - 1
        });
        self.data[index] = DatumState {
            serial: self.last_serial,
            bytes,
            references: 1,
            ..DatumState::default()
        };
        index
    }

    pub(super) fn remove(&mut self, index: usize) -> DatumState {
        self.free_indices.push(index);
        take(&mut self.data[index])
    }

    pub(super) fn indices(&self) -> std::ops::Range<usize> {
        0..self.data.len()
    }

    /// The work that a task with these uses must follow: the tasks that it conflicts with, and
    /// whatever allocated or filled its instances.
    #[inline]
    pub(super) fn predecessors(&self, uses: &[DataUse]) -> impl Iterator<Item = WorkId> {
        uses.iter().flat_map(|using| {
            let datum = &self.data[using.datum];
            let tasks = datum.last_work.predecessors(using.mode);
            let ready = datum.instances.get(using.instance).map(|i| i.ready);
            once(tasks.writer)
                .chain(ready.filter(|&ready| ready != tasks.writer))
                .chain(tasks.readers.iter().copied())
        })
    }

    /// The highest level among the tasks, now or once held, that these uses conflict with.
    #[inline]
    pub(super) fn highest_level_before(&self, uses: &[DataUse]) -> u64 {
        let highest = |using: &DataUse| {
            let levels = self.data[using.datum].last_levels.predecessors(using.mode);
            levels.all().fold(0, u64::max)
        };
        uses.iter().map(highest).fold(0, u64::max)
    }

    /// Notes a task that is held at `level` in the window `id`.
    #[inline]
    pub(super) fn note_held(&mut self, uses: &[DataUse], id: WorkId, level: u64) {
        for using in uses {
            let datum = &mut self.data[using.datum];
            datum.note_use(using.instance, using.mode, id);
            datum.last_levels.add(level, using.mode);
        }
    }

    /// The failure that a task with these uses would inherit.
    pub(super) fn first_poison(&self, uses: &[DataUse]) -> Option<&Poison> {
        let mut read = uses.iter().filter(|using| using.mode.reads);
        read.find_map(|using| self.data[using.datum].poison.as_ref())
    }

    pub(super) fn poison_written(&mut self, uses: &[DataUse], poison: &Poison) {
        for using in uses.iter().filter(|using| using.mode.writes) {
            self.data[using.datum].poison = Some(poison.clone());
        }
    }

    pub(super) fn defer_write_back(&mut self, index: usize) {
        let bytes = self.data[index].bytes;
        self.pending_write_backs.push(index);
        self.pending_bytes += bytes.clamp(MIN_COUNTED_BYTES, MAX_PENDING_WRITE_BACK_BYTES + 1);
    }

    #[inline]
    pub(super) fn has_overdue_write_backs(&self) -> bool {
        self.pending_bytes > MAX_PENDING_WRITE_BACK_BYTES
    }

    pub(super) fn take_pending_write_backs(&mut self) -> Vec<usize> {
        self.pending_bytes = 0;
        take(&mut self.pending_write_backs)
    }

    /// Leaves allocated all the memory that is not freed in stream order, since work may still use it.
    pub(super) fn leak(&mut self) {
        let instances = self.data.iter_mut().flat_map(|d| d.instances.drain(..));
        instances
            .filter(|instance| !matches!(instance.memory, Memory::Pooled(..)))
            .for_each(std::mem::forget);
    }
}

impl Index<usize> for DataTable {
    type Output = DatumState;

    #[inline]
    fn index(&self, index: usize) -> &DatumState {
        &self.data[index]
    }
}

impl IndexMut<usize> for DataTable {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut DatumState {
        &mut self.data[index]
    }
}

impl DatumState {
    #[inline]
    pub(super) fn instances(&self) -> &[Instance] {
        &self.instances
    }

    /// The address of an instance. Data of no bytes has no instances, and gives zero.
    #[inline]
    pub(super) fn address(&self, instance: usize) -> u64 {
        self.instances.get(instance).map_or(0, |i| i.address)
    }

    /// Finds the instance in the usual case: a task wants the datum in its own device's memory, and
    /// it has been there before.
    #[inline]
    pub(super) fn affine_instance(&self, place: &Place, device: Option<usize>) -> Option<usize> {
        let device = device.filter(|_| matches!(place, Place::Affine))?;
        let is_there = |i: &Instance| matches!(i.place, ResolvedPlace::Device(at) if at == device);
        self.instances.iter().position(is_there)
    }

    pub(super) fn instance_at(&self, place: &ResolvedPlace) -> Option<usize> {
        use ResolvedPlace::{Host, Pinned, Registered};
        let suits = |instance: &Instance| match (place, &instance.place, &instance.memory) {
            // The host can also work in a pinned buffer of the program's.
            (Host, Pinned | Registered, Memory::Borrowed(_)) => true,
            _ => instance.place == *place,
        };
        self.instances.iter().position(suits)
    }

    /// Gives the new instance's index.
    pub(super) fn add_instance(&mut self, instance: Instance) -> usize {
        self.instances.push(instance);
        self.instances.len() - 1
    }

    /// Makes the program's memory the first instance.
    pub(super) fn start_in(&mut self, instance: Instance, writes_back: bool) {
        self.instances.push(instance);
        self.writes_back = writes_back;
    }

    /// Notes that the first instance is this buffer, and gives its place. A buffer on the host is
    /// pinned, and kernels may or may not reach it at the host's address.
    pub(super) fn identify_buffer(&mut self, buffer: Slice<'_, u8>) -> Option<&ResolvedPlace> {
        let first = self.instances.first_mut()?;
        if first.place == ResolvedPlace::Host {
            first.place = match buffer.device_address() {
                Ok(address) if address == first.address => ResolvedPlace::Pinned,
                _ => ResolvedPlace::Registered,
            };
        }
        Some(&first.place)
    }

    /// Makes all uses follow some work, which must follow all the uses so far.
    pub(super) fn follow_earlier_work(&mut self, id: WorkId) {
        self.last_work.add(id, AccessMode::WRITE);
    }

    /// Lets `device` reach an instance. Only composite memory needs that.
    pub(super) fn grant_access(&mut self, instance: usize, device: &Device) -> Result<()> {
        match &mut self.instances[instance].memory {
            Memory::Composite(memory) => memory.grant_access(device),
            _ => Ok(()),
        }
    }

    /// Notes work that has been ordered after its predecessors.
    #[inline]
    pub(super) fn note_use(&mut self, instance: usize, mode: AccessMode, id: WorkId) {
        self.last_work.add(id, mode);
        if mode.writes {
            if !mode.reads {
                self.poison = None;
            }
            for (index, each) in self.instances.iter_mut().enumerate() {
                each.is_valid = index == instance;
                if each.is_valid {
                    each.ready = id;
                }
            }
        }
    }

    /// A valid instance to copy from. Pageable memory comes last, since the host waits for its copies.
    pub(super) fn copy_source(&self) -> Result<usize> {
        if self.poison.is_some() {
            return Err(Cause::Skipped);
        }
        let valid = (0..self.instances.len()).filter(|&index| self.instances[index].is_valid);
        let best = valid.min_by_key(|&index| self.instances[index].place == ResolvedPlace::Host);
        best.ok_or_else(|| {
            let name = self.name.clone();
            Cause::Unwritten(name.unwrap_or_else(|| format!("data {}", self.serial)))
        })
    }

    /// Notes a copy of the contents to `target`, which counts as a reader.
    pub(super) fn note_copy(&mut self, target: usize, id: WorkId) {
        self.last_work.add(id, AccessMode::READ);
        self.instances[target].is_valid = true;
        self.instances[target].ready = id;
    }

    /// Whether the flow has something to do before the program may use its memory again: to copy the
    /// last contents there, or to wait for host tasks that may still be working in it.
    pub(super) fn needs_write_back(&self) -> bool {
        let is_due = |first: &Instance| match first.is_valid {
            true => self.has_queued_host_work && first.place == ResolvedPlace::Host,
            false => true,
        };
        self.writes_back && self.instances.first().is_some_and(is_due)
    }

    pub(super) fn last_writer(&self) -> WorkId {
        self.last_work.predecessors(AccessMode::READ).writer
    }

    /// The work that must finish before any of its instances is freed.
    pub(super) fn users(&self) -> WorkIds {
        let tasks = self.last_work.predecessors(AccessMode::WRITE);
        let ready = self.instances.iter().map(|instance| instance.ready);
        let readers = tasks.readers.iter().copied();
        ready.chain(readers).chain([tasks.writer]).collect()
    }

    /// The memory that the flow has allocated for it.
    pub(super) fn allocated_bytes(&self) -> usize {
        let is_allocated = |i: &&Instance| !matches!(i.memory, Memory::Borrowed(_));
        let count = self.instances.iter().filter(is_allocated).count();
        self.bytes.saturating_mul(count)
    }

    /// Makes `kept` the only instance. Gives the others, and the work that must finish before they
    /// are freed.
    pub(super) fn keep_only(&mut self, kept: usize) -> (impl Iterator<Item = Instance>, WorkIds) {
        self.instances.swap(0, kept);
        let users = self.users();
        (self.instances.drain(1..), users)
    }

    pub(super) fn into_instances(self) -> impl Iterator<Item = Instance> {
        self.instances.into_iter()
    }
}
