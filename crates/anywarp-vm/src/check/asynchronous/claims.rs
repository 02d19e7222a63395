//! The bytes that bulk copies read and write, for finding accesses that come before a copy's end.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::timeline::Step;
use crate::check::access_pattern::{AccessPattern, LaneAccess};
use crate::check::happens_before::HappensBefore;
use crate::check::race::Conflict;
use crate::check::shadow_word::ShadowWord;
use crate::exec::Mask;

/// Claims are filed by pages of this size. An access is aligned, so it lies in one page.
const PAGE_BYTES: u64 = 1024;

/// The claims on one block's shared memory, or on one global allocation.
#[derive(Default)]
pub(in crate::check) struct Claims {
    pages: HashMap<u64, Vec<Claim>>,
}

struct Claim {
    addresses: Range<u64>,
    transfer: Arc<Transfer>,
}

/// One side of a copy.
pub(in crate::check) struct Transfer {
    /// The access that the copy's thread made as it started the copy.
    pub shadow: ShadowWord,
    pub end: Step,
    pub is_in_group: bool,
}

impl Claims {
    /// Claims the bytes of some accesses. They replace the claims that the transfer outlasts or
    /// overwrites.
    pub(in crate::check) fn add(&mut self, transfer: Transfer, pattern: &AccessPattern, size: u8) {
        let kind = transfer.shadow.kind();
        let transfer = Arc::new(transfer);
        let accesses = pattern.lane_accesses();
        let mut starts: Vec<_> = accesses.map(|access| access.address).collect();
        starts.sort_unstable();
        let size = u64::from(size);
        for run in starts.chunk_by(|a, b| a + size == *b && b % PAGE_BYTES != 0) {
            let addresses = run[0]..run[run.len() - 1] + size;
            let claims = self.pages.entry(run[0] / PAGE_BYTES).or_default();
            claims.retain(|old| {
                let is_covered =
                    addresses.start <= old.addresses.start && old.addresses.end <= addresses.end;
                !(is_covered && (kind.is_weak_store() || kind == old.transfer.shadow.kind()))
            });
            claims.push(Claim {
                addresses,
                transfer: transfer.clone(),
            });
        }
    }

    /// Finds the copies that may be in flight during some accesses. `shadow` is that of lane 0.
    pub(in crate::check) fn check(
        &self,
        happens_before: &HappensBefore,
        pattern: &AccessPattern,
        shadow: ShadowWord,
        size: u8,
        conflicts: &mut Vec<Conflict>,
    ) {
        if self.pages.is_empty() {
            return;
        }
        let mut verdicts = SmallVec::<[(&Arc<Transfer>, Mask); 2]>::new();
        let mut page = None;
        let mut claims = &[][..];
        for LaneAccess { address, lane } in pattern.lane_accesses() {
            let number = address / PAGE_BYTES;
            if page.replace(number) != Some(number) {
                claims = self.pages.get(&number).map_or(&[], Vec::as_slice);
            }
            for claim in claims {
                let Range { start, end } = claim.addresses;
                if end <= address || address + u64::from(size) <= start {
                    continue;
                }
                let transfer = &claim.transfer;
                let known = verdicts.iter().rposition(|it| Arc::ptr_eq(it.0, transfer));
                let index = known.unwrap_or_else(|| {
                    let lanes = transfer.early_lanes(happens_before, pattern, shadow);
                    verdicts.push((transfer, lanes));
                    verdicts.len() - 1
                });
                // An access that is not even ordered after the start is left to the race detector.
                if verdicts[index].1.contains(lane as usize)
                    && happens_before.precedes(transfer.shadow, lane as usize)
                {
                    conflicts.push(Conflict {
                        earlier: transfer.shadow,
                        later: shadow.plus_lanes(lane),
                        address: address.max(start),
                    });
                }
            }
        }
    }

    /// The transfer and the first address of each claim.
    pub(in crate::check) fn iter(&self) -> impl Iterator<Item = (&Transfer, u64)> {
        let claims = self.pages.values().flatten();
        claims.map(|claim| (&*claim.transfer, claim.addresses.start))
    }
}

impl Transfer {
    /// The lanes of an instruction that must not yet touch the transfer's bytes.
    fn early_lanes(
        &self,
        happens_before: &HappensBefore,
        pattern: &AccessPattern,
        shadow: ShadowWord,
    ) -> Mask {
        let layout = happens_before.layout;
        let scope = layout.common_scope(self.shadow, shadow);
        if !self.shadow.kind().conflicts_with(shadow.kind(), scope) {
            return Mask::default();
        }
        self.end
            .unaware(happens_before, layout.block(shadow), pattern.lanes())
    }
}
