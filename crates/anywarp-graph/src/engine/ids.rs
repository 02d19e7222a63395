//! How the engine names its streams, and the work that is queued on them.

use smallvec::SmallVec;

use crate::hazards::Readers;

/// How many of a device's streams may carry tasks. With fewer, a long kernel holds up the unrelated tasks
/// behind it. More gain nothing on an H100.
pub(super) const TASK_STREAMS: usize = 32;
/// How many of them are used while the device has no backlog. A GPU has this many hardware queues.
pub(super) const FEW_TASK_STREAMS: usize = 8;
/// After those come one stream for the copies that the host waits for, one for fences, and two for
/// long copies: out of the device, and into it.
const BLOCKING_COPIES: usize = TASK_STREAMS;
const FENCES: usize = TASK_STREAMS + 1;
const LONG_COPIES: usize = TASK_STREAMS + 2;
pub(super) const STREAMS_PER_DEVICE: usize = TASK_STREAMS + 4;

/// A stream's index in the pool, which also tells its device and its purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamSlot(pub(super) usize);

/// A piece of queued work. Numbers start from one, so the default stands for no work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WorkId {
    pub(super) slot: StreamSlot,
    pub(super) number: u64,
}

pub(super) type WorkIds = SmallVec<[WorkId; 16]>;

/// A datum's readers. The last one on each stream stands for the earlier ones there.
#[derive(Default)]
pub(super) struct LastOnEachStream(SmallVec<[WorkId; 4]>);

impl StreamSlot {
    #[inline]
    pub(super) fn new(device: usize, index: usize) -> Self {
        Self(device * STREAMS_PER_DEVICE + index)
    }

    pub(super) fn for_blocking_copies(device: usize) -> Self {
        Self::new(device, BLOCKING_COPIES)
    }

    pub(super) fn for_fences() -> Self {
        Self::new(0, FENCES)
    }

    pub(super) fn for_long_copies(device: usize, is_inward: bool) -> Self {
        Self::new(device, LONG_COPIES + usize::from(is_inward))
    }

    #[inline]
    pub(super) fn is_for_tasks(self) -> bool {
        self.index_on_device() < TASK_STREAMS
    }

    pub(super) fn is_for_long_copies(self) -> bool {
        self.index_on_device() >= LONG_COPIES
    }

    #[inline]
    pub(super) fn device(self) -> usize {
        self.0 / STREAMS_PER_DEVICE
    }

    pub(super) fn index_on_device(self) -> usize {
        self.0 % STREAMS_PER_DEVICE
    }
}

impl Readers<WorkId> for LastOnEachStream {
    #[inline]
    fn insert(&mut self, reader: WorkId) {
        match self.0.iter_mut().find(|last| last.slot == reader.slot) {
            Some(last) => *last = reader,
            None => self.0.push(reader),
        }
    }

    #[inline]
    fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    fn as_slice(&self) -> &[WorkId] {
        &self.0
    }
}
