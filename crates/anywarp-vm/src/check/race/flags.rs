//! The words of a shared array that only strong accesses have touched, such as its `mbarrier`s.
//!
//! Strong accesses to shared memory do not race with one another. They matter only if a weak access
//! comes to the same word, so until then each lane's last access of each kind is merely listed.

use super::CurrentAccess;
use super::bounds::AddressBounds;
use crate::check::shadow_word::ShadowWord;
use crate::exec::Mask;

/// Accesses to any further words are checked in the usual way.
const MAX_FLAGS: usize = 64;

#[derive(Default)]
pub(super) struct Flags(Vec<Flag>);

pub(super) struct Flag {
    pub address: u64,
    pub size: u8,
    /// Oldest first.
    pub accesses: Vec<FlagAccess>,
}

pub(super) struct FlagAccess {
    /// The shadow word that lane 0 would have.
    pub shadow: ShadowWord,
    pub observes: bool,
    pub lanes: Mask,
}

impl Flags {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Lists a strong access by `lanes` to one address, unless it overlaps another flag or there
    /// is no room. Returns whether it did.
    pub(super) fn add(&mut self, current: &CurrentAccess<'_>, address: u64, lanes: Mask) -> bool {
        let new = Flag {
            address,
            size: current.size,
            accesses: Vec::new(),
        };
        let overlaps = |flag: &Flag| flag.bounds().overlaps(new.bounds());
        let index = match self.0.iter().position(overlaps) {
            Some(index) if self.0[index].size == new.size => index,
            None if self.0.len() < MAX_FLAGS => {
                self.0.push(new);
                self.0.len() - 1
            }
            _ => return false,
        };
        let accesses = &mut self.0[index].accesses;
        accesses.retain_mut(|old| {
            if old.shadow.kind() == current.shadow.kind() && old.observes == current.observes {
                old.lanes.remove(&lanes);
            }
            !old.lanes.is_empty()
        });
        accesses.push(FlagAccess {
            shadow: current.shadow,
            observes: current.observes,
            lanes,
        });
        true
    }

    /// Removes a flag that overlaps the bounds, if there is one.
    #[inline]
    pub(super) fn take_within(&mut self, bounds: AddressBounds) -> Option<Flag> {
        let overlaps = |flag: &Flag| flag.bounds().overlaps(bounds);
        let index = self.0.iter().position(overlaps)?;
        Some(self.0.swap_remove(index))
    }
}

impl Flag {
    #[inline]
    pub(super) fn bounds(&self) -> AddressBounds {
        (self.address..self.address + u64::from(self.size)).into()
    }
}
