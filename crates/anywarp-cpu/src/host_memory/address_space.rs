//! The addresses that a program is given for the device's memory.
//!
//! They come from one reservation of many terabytes that the host cannot touch, and the bytes are
//! stored elsewhere. So the host's dereference of a device pointer faults, as it does with a GPU,
//! and addresses cost nothing, which lets allocations lie far apart.
//!
//! # Placement
//!
//! The `n`th candidate for an allocation lies at the fraction `n / φ mod 1` of its zone, where φ is
//! the golden ratio. Any `k` candidates in a row are then at least `zone / 2.62 k` apart, so an
//! address comes back as late as it can: in a zone of 8 TiB, after three million allocations of
//! 1 MiB. The distances are also no multiples of 2³², by which an overflowed offset is wrong.
//!
//! A candidate is skipped if it is within a gap of a live allocation. The gap is [`WIDEST_GAP`]
//! until the zone is crowded, and then a quarter of each allocation's share of the zone. Sizes have
//! separate zones, since a million small allocations, evenly spread, leave no room for a large one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use anywarp_vm::FreedRanges;
use parking_lot::Mutex;

use super::{Vacancy, pages};

const ZONES: usize = 4;
/// A system that refuses four times this gets smaller zones, down to the second size.
const LARGEST_ZONE: u64 = 8 << 40;
const SMALLEST_ZONE: u64 = 16 << 30;
/// An `int` index that wraps around is this far off, in an array of 16-byte elements.
const WIDEST_GAP: u64 = 64 << 30;
const NARROWEST_GAP: u64 = 64 << 10;
/// The gap is halved each time that this many candidates have been skipped.
const TRIES_PER_GAP: u32 = 8;
const MAX_TRIES: u32 = 256;
/// 2⁶⁴ / φ.
const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

static RESERVATION: OnceLock<Option<Range<u64>>> = OnceLock::new();
static STATE: Mutex<State> = Mutex::new(State {
    zones: [const { ZoneState::new() }; ZONES],
    freed: FreedRanges::new(),
});

#[derive(Clone, Copy)]
pub(crate) enum Zone {
    Small,
    Medium,
    Large,
    /// For memory that is mapped for the host too.
    Views,
}

impl Zone {
    pub(crate) fn for_size(len: usize) -> Self {
        match len {
            ..0x10_0000 => Self::Small,
            0x10_0000..0x800_0000 => Self::Medium,
            _ => Self::Large,
        }
    }
}

struct State {
    zones: [ZoneState; ZONES],
    freed: FreedRanges,
}

struct ZoneState {
    /// The end of each placement, by its start.
    live: BTreeMap<u64, u64>,
    /// The last candidate, as a fraction of 2⁶⁴.
    phase: u64,
}

impl ZoneState {
    const fn new() -> Self {
        Self {
            live: BTreeMap::new(),
            phase: 0,
        }
    }

    fn place(&mut self, zone: Range<u64>, len: u64, align: u64) -> Option<Range<u64>> {
        let size = zone.end - zone.start;
        let room = size.checked_sub(len)?.checked_sub(align)?;
        let widest = WIDEST_GAP.min(size / 4 / (self.live.len() as u64 + 1));
        (0..MAX_TRIES).find_map(|tries| {
            self.phase = self.phase.wrapping_add(GOLDEN_STEP);
            let offset = ((u128::from(self.phase) * u128::from(size)) >> 64) as u64;
            let start = (zone.start + offset).next_multiple_of(align);
            let gap = NARROWEST_GAP.max(widest >> (tries / TRIES_PER_GAP));
            let below = self.live.range(..start + len + gap).next_back();
            let fits = offset <= room && below.is_none_or(|(_, &end)| end + gap <= start);
            fits.then(|| {
                self.live.insert(start, start + len);
                start..start + len
            })
        })
    }
}

/// Some addresses of the reservation, which are free again once this is dropped.
pub(crate) struct Placement {
    addresses: Range<u64>,
    zone: Zone,
}

impl Placement {
    /// `None` if the zone is full, or the system has refused the reservation.
    pub(crate) fn new(zone: Zone, len: usize, align: usize) -> Option<Self> {
        let whole = RESERVATION.get_or_init(reserve).as_ref()?;
        let size = (whole.end - whole.start) / ZONES as u64;
        let start = whole.start + zone as u64 * size;
        let state = &mut STATE.lock().zones[zone as usize];
        let addresses = state.place(start..start + size, len as u64, align as u64)?;
        Some(Self { addresses, zone })
    }

    pub(crate) fn address(&self) -> u64 {
        self.addresses.start
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        let State { zones, freed } = &mut *STATE.lock();
        zones[self.zone as usize].live.remove(&self.addresses.start);
        freed.push(self.addresses.clone());
    }
}

fn reserve() -> Option<Range<u64>> {
    // Under a limit on addresses, most of them are left to the program.
    let allowed = pages::address_limit() / 4 / ZONES as u64;
    let sizes = std::iter::successors(Some(LARGEST_ZONE), |size| Some(size / 2));
    let whole = sizes
        .take_while(|&size| size >= SMALLEST_ZONE)
        .filter(|&size| size <= allowed)
        .find_map(|size| pages::reserve(size * ZONES as u64))?;
    super::fault::install_handler();
    Some(whole)
}

/// Whether an address is the reservation's. It takes no lock, so a signal handler may call it.
pub(crate) fn contains(address: u64) -> bool {
    matches!(RESERVATION.get(), Some(Some(whole)) if whole.contains(&address))
}

/// The state of an address of the reservation that no allocation holds.
pub(super) fn vacancy(address: u64) -> Vacancy {
    let state = STATE.lock();
    let is_placed = state.zones.iter().any(|zone| {
        let below = zone.live.range(..=address).next_back();
        below.is_some_and(|(_, &end)| address < end)
    });
    match state.freed.holding(address) {
        Some(freed) if !is_placed => Vacancy::Freed(freed.start),
        _ => Vacancy::Unused,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONE: Range<u64> = LARGEST_ZONE..2 * LARGEST_ZONE;

    #[test]
    fn the_gaps_shrink_only_as_the_zone_fills() {
        let mut zone = ZoneState::new();
        for (count, least_gap) in [(32, WIDEST_GAP), (1000, 1 << 30), (100_000, 8 << 20)] {
            while zone.live.len() < count {
                zone.place(ZONE, 1 << 20, 512).unwrap();
            }
            let mut neighbours = zone.live.values().zip(zone.live.keys().skip(1));
            assert!(neighbours.all(|(end, next)| next - end >= least_gap));
        }
    }

    #[test]
    fn a_freed_address_stays_unused_for_a_million_allocations() {
        let mut zone = ZoneState::new();
        let mut allocate_and_free = || {
            zone.live.clear();
            zone.place(ZONE, 1 << 20, 512).unwrap().start
        };
        let stale = allocate_and_free();
        assert!((0..1_000_000).all(|_| allocate_and_free().abs_diff(stale) >= 1 << 20));
    }
}
