//! An alarm word of a scheduler's own, which also tells which piece of work failed.
//!
//! A kernel adds an offset to the address of its messages, and stores the sum. Addresses have 48
//! bits, so a tag in the other 16 comes back with it, and kernels need know nothing of tags.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{message_at, word_at};
use crate::device::Core;
use crate::{Device, Error, Result};

const ADDRESS_BITS: u32 = 48;
pub(super) const ADDRESS: u64 = (1 << ADDRESS_BITS) - 1;

/// Hears the first failure of the kernels that are launched under its [`Tag`]s. The device's waits
/// report that failure too, for as long as this lives.
pub struct Watch {
    core: Arc<Core>,
    word: u64,
}

/// Says where a kernel reports a failure, and under what number. See [`Lease::tag`](crate::Lease::tag).
#[derive(Clone, Copy, Debug, Default)]
pub struct Tag(pub(crate) u64);

impl Watch {
    /// A watch that has heard nothing.
    pub fn new(device: &Device) -> Result<Self> {
        let core = Arc::clone(&device.0.core);
        let word = core.alarm.lend_word();
        let word = word.map_err(|error| core.explain(error))?;
        Ok(Self { core, word })
    }

    /// The tag for work that [`Watch::failure`] should call `number`.
    #[inline]
    pub fn tag(&self, number: u16) -> Tag {
        match self.word <= ADDRESS {
            true => Tag(self.word | u64::from(number) << ADDRESS_BITS),
            false => Tag::default(),
        }
    }

    /// The first failure so far, and its number. This makes no driver call.
    #[inline]
    pub fn failure(&self) -> Option<(u16, Error)> {
        // SAFETY: the word is ours, and the device keeps it.
        let value = unsafe { word_at(self.word) }.load(Ordering::Acquire);
        if value == 0 {
            return None;
        }
        // SAFETY: a kernel has stored this, and only its tag is taken off.
        let message = unsafe { message_at(value & ADDRESS) };
        Some(((value >> ADDRESS_BITS) as u16, Error::Kernel(message)))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.core.alarm.take_back(self.word);
    }
}

impl Tag {
    /// A kernel's two values, unless this is the default, or `table` leaves no room for a number.
    #[inline]
    pub(super) fn values(self, table: u64) -> Option<[u64; 2]> {
        let fits = self.0 != 0 && table <= ADDRESS;
        fits.then_some([self.0 & ADDRESS, table | self.0 & !ADDRESS])
    }
}
