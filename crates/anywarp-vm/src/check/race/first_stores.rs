//! Scattered stores to a page of global memory, for as long as each is the first access to its
//! element.
//!
//! A scatter sends every lane to a different page, and taking each page's lock would cost many times
//! as much as the store. A store to an untouched element races with nothing, so it needs only to
//! claim the element, with one compare-and-swap. Any other access *closes* the table under the
//! page's lock, which moves the claims to the page's cells.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;

use super::CurrentAccess;
use super::page::PAGE_BYTES;
use crate::check::access_pattern::LaneAccess;
use crate::check::shadow_word::ShadowWord;
use crate::exec::prefetch_to_write;

const LANE_BITS: u32 = 10;
/// The states of an unclaimed element. A claim is a number from [`Claimants`] above a lane, which
/// takes half the room of a shadow word.
const UNTOUCHED: u32 = 0;
const BEING_STORED: u32 = 1;
const CLOSED: u32 = 2;

/// The store instructions that blocks have run, each as the shadow word that lane 0 would have.
#[derive(Default)]
pub(super) struct Claimants(Mutex<Vec<ShadowWord>>);

pub(super) struct FirstStores {
    size: u8,
    elements: Box<[AtomicU32]>,
}

impl Claimants {
    /// Records and performs each store that is the first access to its element, and returns the
    /// others. `find` gives the element at an address, if its page has an open table.
    #[inline(always)]
    pub(super) fn claim<'t>(
        &self,
        current: &CurrentAccess<'_>,
        scattered: &[LaneAccess],
        find: impl Fn(u64) -> Option<&'t AtomicU32>,
    ) -> Vec<LaneAccess> {
        // A compare-and-swap waits for every cache miss before it, so each step has its own loop.
        let mut others = Vec::new();
        let mut stores = Vec::with_capacity(scattered.len());
        for &lane_access in scattered {
            match find(lane_access.address) {
                Some(element) => {
                    prefetch_to_write(element.as_ptr().cast());
                    stores.push((element, lane_access));
                }
                None => others.push(lane_access),
            }
        }
        if stores.is_empty() {
            return others;
        }
        let Some(number) = self.add(current.shadow) else {
            return scattered.to_vec();
        };
        stores.retain(|&(element, lane_access)| {
            let reserved = element.compare_exchange(UNTOUCHED, BEING_STORED, Relaxed, Relaxed);
            reserved.inspect_err(|_| others.push(lane_access)).is_ok()
        });
        for (element, lane_access) in stores {
            // Whoever sees the claim may compare a store of its own with the value in memory.
            current.store(lane_access.address, lane_access.lane, 1);
            element.store(number << LANE_BITS | lane_access.lane, Release);
        }
        others
    }

    /// Returns the instruction's number, counted from 1, or `None` once a claim has no room for it.
    fn add(&self, shadow: ShadowWord) -> Option<u32> {
        let mut shadows = self.0.lock();
        let number = shadows.len() as u32 + 1;
        (number.leading_zeros() >= LANE_BITS).then(|| {
            shadows.push(shadow);
            number
        })
    }
}

impl FirstStores {
    /// A table for stores of `size` bytes, in a page whose `touched` offsets cannot be claimed.
    pub(super) fn new(size: u8, touched: impl Iterator<Item = Range<u16>>) -> Self {
        let untouched = (0..PAGE_BYTES / u64::from(size)).map(|_| AtomicU32::new(UNTOUCHED));
        let mut elements: Box<[_]> = untouched.collect();
        for offsets in touched {
            for index in offsets.start / u16::from(size)..offsets.end.div_ceil(size.into()) {
                *elements[usize::from(index)].get_mut() = CLOSED;
            }
        }
        Self { size, elements }
    }

    pub(super) fn size(&self) -> u8 {
        self.size
    }

    /// The element at an offset in the page.
    #[inline(always)]
    pub(super) fn element(&self, offset: u64) -> &AtomicU32 {
        &self.elements[(offset >> self.size.trailing_zeros()) as usize]
    }

    /// Lets no more elements be claimed, and returns the offset and the shadow word of each store.
    pub(super) fn close(&self, claimants: &Claimants) -> Vec<(u64, ShadowWord)> {
        let claims = Vec::from_iter(self.elements.iter().map(close));
        let shadows = claimants.0.lock();
        let store = |(claim, offset): (u32, u64)| {
            let index = (claim >> LANE_BITS).checked_sub(1)?;
            let lane = claim % (1 << LANE_BITS);
            Some((offset, shadows[index as usize].plus_lanes(lane)))
        };
        let offsets = (0..PAGE_BYTES).step_by(self.size.into());
        claims.into_iter().zip(offsets).filter_map(store).collect()
    }
}

/// Returns an element's last state, which no thread can change any more.
fn close(element: &AtomicU32) -> u32 {
    loop {
        match element.compare_exchange(UNTOUCHED, CLOSED, Acquire, Acquire) {
            Err(BEING_STORED) => std::thread::yield_now(),
            Ok(state) | Err(state) => return state,
        }
    }
}
