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

const LANE_BITS: u32 = 10;
/// The states of an element that no [`Claim`] holds.
const UNTOUCHED: u32 = 0;
const BEING_STORED: u32 = 1;
const CLOSED: u32 = 2;

/// The store instructions that blocks have run, each as the shadow word that lane 0 would have.
#[derive(Default)]
pub(super) struct Claimants(Mutex<Vec<ShadowWord>>);

/// A place in [`Claimants`], counted from 1, above room for a lane. It is half of a shadow word's size.
#[derive(Clone, Copy)]
pub(super) struct Claim(u32);

pub(super) struct FirstStores {
    size: u8,
    elements: Box<[AtomicU32]>,
}

impl Claimants {
    /// Returns `None` once a claim has no room for the number.
    pub(super) fn add(&self, shadow: ShadowWord) -> Option<Claim> {
        let mut shadows = self.0.lock();
        let number = shadows.len() as u32 + 1;
        (number.leading_zeros() >= LANE_BITS).then(|| {
            shadows.push(shadow);
            Claim(number << LANE_BITS)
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

    /// Records and performs a lane's store, if it is the first access to its element.
    #[inline(always)]
    pub(super) fn claim(
        &self,
        current: &CurrentAccess<'_>,
        claim: Claim,
        lane_access: LaneAccess,
        offset: u64,
    ) -> bool {
        let element = self.element(offset);
        let is_first = current.size == self.size
            && element
                .compare_exchange(UNTOUCHED, BEING_STORED, Relaxed, Relaxed)
                .is_ok();
        if is_first {
            // Whoever sees the claim may compare a store of its own with the value in memory.
            current.store(lane_access.address, lane_access.lane, 1);
            element.store(claim.0 | lane_access.lane, Release);
        }
        is_first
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
