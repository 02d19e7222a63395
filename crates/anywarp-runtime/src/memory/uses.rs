//! What one piece of work reads and writes.

use std::fmt;
use std::sync::Arc;

use super::{Allocation, Element, Location, Slice};
use crate::access::Access;
use crate::device::DeviceState;
use crate::{Error, Result, Stream};

/// The memory that some work reads and writes, for [`Stream::submit`] and raw launches.
#[derive(Clone, Default)]
pub struct Uses<'a> {
    /// Enough for most launches, which then allocate nothing. A `SmallVec` would make this type
    /// invariant in `'a`.
    first: [Option<Entry<'a>>; 4],
    rest: Vec<Entry<'a>>,
    /// Whether the last entry may no longer be widened.
    is_closed: bool,
    restriction: Restriction,
}

type Entry<'a> = (&'a Arc<Allocation>, Access);

/// The scheduler's streams to which the memory of one piece of work is restricted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Restriction {
    #[default]
    None,
    /// The address of its queue.
    One(usize),
    Several,
}

impl<'a> Uses<'a> {
    /// No memory yet.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds memory that the work only reads.
    #[inline]
    pub fn reads<T: Element>(&mut self, memory: impl Into<Slice<'a, T>>) -> &mut Self {
        self.add(memory.into(), false)
    }

    /// Adds memory that the work writes, and may read.
    #[inline]
    pub fn writes<T: Element>(&mut self, memory: impl Into<Slice<'a, T>>) -> &mut Self {
        self.add(memory.into(), true)
    }

    /// Adds memory whose earlier contents do not matter: the work sets every byte of it.
    #[inline]
    pub(crate) fn replaces<T: Element>(&mut self, memory: Slice<'a, T>) -> &mut Self {
        self.and_apart()
            .add_as(memory, memory.access(true).uninheriting())
    }

    /// Adds memory that the work copies to the host.
    #[inline]
    pub(crate) fn downloads<T: Element>(&mut self, memory: Slice<'a, T>) -> &mut Self {
        self.and_apart()
            .add_as(memory, memory.access(false).uninheriting())
    }

    /// Keeps what is added next apart from what came before. Otherwise, slices of one buffer that
    /// are added one after another count as the whole span between them.
    pub fn and_apart(&mut self) -> &mut Self {
        self.is_closed = true;
        self
    }

    #[inline]
    fn add<T: Element>(&mut self, memory: Slice<'a, T>, writes: bool) -> &mut Self {
        self.add_as(memory, memory.access(writes))
    }

    #[inline]
    fn add_as<T: Element>(&mut self, memory: Slice<'a, T>, access: Access) -> &mut Self {
        if let Some(queue) = memory.allocation.restriction() {
            let restriction = Restriction::One(Arc::as_ptr(queue).addr());
            let agrees = [Restriction::None, restriction].contains(&self.restriction);
            self.restriction = if agrees {
                restriction
            } else {
                Restriction::Several
            };
            return self;
        }
        let last = self
            .first
            .iter_mut()
            .flatten()
            .chain(&mut self.rest)
            .next_back();
        match last.filter(|_| !self.is_closed) {
            _ if memory.is_empty() => {}
            // A long list is most often many pieces of one pool, which count as one use.
            Some((last, hull)) if Arc::ptr_eq(last, memory.allocation) && hull.is_like(access) => {
                hull.widen(access);
            }
            _ => self.push((memory.allocation, access)),
        }
        self
    }

    #[inline]
    fn push(&mut self, entry: Entry<'a>) {
        self.is_closed = false;
        match self.first.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(entry),
            None => self.rest.push(entry),
        }
    }

    /// Fails unless kernels on `stream` can reach all of this memory: that of their own device,
    /// and any that their driver has pinned.
    #[inline]
    pub fn require_reachable_from(&self, stream: &Stream) -> Result<()> {
        self.iter()
            .try_for_each(|(allocation, _)| match allocation.location {
                Location::Pageable => Err(Error::Pageable),
                Location::Device
                    if !Arc::ptr_eq(&allocation.device_state, &stream.device_state) =>
                {
                    Err(stream
                        .device_state
                        .cannot_use("a buffer", &allocation.device_state))
                }
                Location::Device | Location::Pinned => Ok(()),
            })
    }

    #[inline]
    pub(crate) fn require_allowed_on(&self, stream: &Stream) -> Result<()> {
        let own = Restriction::One(Arc::as_ptr(&stream.queue).addr());
        match [Restriction::None, own].contains(&self.restriction) {
            true => Ok(()),
            false => Err(Error::Leased),
        }
    }

    #[inline]
    pub(crate) fn require_driver_of(&self, device_state: &DeviceState) -> Result<()> {
        match self
            .iter()
            .find(|(a, _)| !a.device_state.shares_driver_with(device_state))
        {
            Some((allocation, _)) => {
                Err(device_state.cannot_use("a buffer", &allocation.device_state))
            }
            None => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Entry<'a>> {
        self.first
            .iter()
            .map_while(Option::as_ref)
            .chain(&self.rest)
            .copied()
    }
}

impl fmt::Debug for Uses<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.iter().map(|(_, access)| access))
            .finish()
    }
}
