//! Divides a staged pass's layers into groups, and chooses what carries each over the bus.
//!
//! Small groups let a model start sooner. But a scattered host pool takes an entry of a batched
//! copy for each block of each group, and entries cost time, both on the bus and on the host. So a
//! group has the fewest layers that keep those costs within the profile's bounds.
//!
//! If that makes an onboard's first layer late, a *lead* group with as few layers as possible goes
//! before the others. The throttled kernel carries it, which needs no entries, and the host queues
//! the other groups meanwhile.

use std::ops::Range;

use super::chunks::{Chunk, Chunks};
use crate::CopyCall;
use crate::cache::View;
use crate::profile::Direction;

const GIB: usize = 1 << 30;
/// Fewer copies than this cost too little, however short, to be worth a second kernel.
const MIN_KERNEL_ENTRIES: usize = 32;
/// A slower lead group would hold up the whole transfer, and be late all the same.
const MIN_LEAD_SPEED: f64 = 0.25;

/// What moves a chunk between its staging buffer and the remote cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Carrier {
    /// The copy engines, or host threads if the pass is bounced.
    Copies,
    Kernel,
}

/// A pass's chunks, with their order decided.
pub(super) struct Schedule<'a> {
    chunks: Chunks<'a>,
    groups: Vec<LayerGroup>,
}

struct LayerGroup {
    layers: Range<usize>,
    carrier: Carrier,
}

impl<'a> Schedule<'a> {
    /// `kernels_reach` tells whether a kernel may use the remote cache.
    pub(super) fn new(chunks: Chunks<'a>, remote: &View<'_>, kernels_reach: bool) -> Self {
        let mut schedule = Self {
            chunks,
            groups: Vec::new(),
        };
        if !schedule.chunks.is_empty() {
            schedule.choose_groups(remote, kernels_reach);
        }
        schedule
    }

    fn choose_groups(&mut self, remote: &View<'_>, kernels_reach: bool) {
        let chunks = &self.chunks;
        let profile = chunks.profile();
        let fewest = chunks.fewest_layers();
        let can_use_kernel = || {
            kernels_reach
                && matches!(profile.preferred_copy_call, None | Some(CopyCall::Kernel))
                && chunks.suit_throttled_kernel(fewest)
        };
        let best = chunks.estimate(chunks.most_layers(), remote);
        let wants_kernel = profile.preferred_copy_call == Some(CopyCall::Kernel)
            || (best.entries >= MIN_KERNEL_ENTRIES
                && best.speed < profile.toward(chunks.direction()).zero_copy_speed);
        if wants_kernel && can_use_kernel() {
            return self.add_groups(chunks.layers(), fewest, Carrier::Kernel);
        }

        let size = self.layers_for_copies(remote, best.speed);
        let is_first_layer_late = size > fewest && size * chunks.layer_bytes() > chunks.capacity();
        if profile.layer_by_layer && chunks.direction() == Direction::Onboard && is_first_layer_late
        {
            if can_use_kernel() {
                self.add_groups(fewest, fewest, Carrier::Kernel);
            } else if chunks.estimate(fewest, remote).speed >= MIN_LEAD_SPEED {
                self.add_groups(fewest, fewest, Carrier::Copies);
            }
        }
        self.add_groups(self.chunks.layers(), size, Carrier::Copies);
    }

    /// The fewest layers that the copy engines move at full speed, in few enough entries. `best`
    /// is their speed with the most layers.
    fn layers_for_copies(&self, remote: &View<'_>, best: f64) -> usize {
        let chunks = &self.chunks;
        let profile = chunks.profile();
        let most = chunks.most_layers();
        if !profile.layer_by_layer {
            return most;
        }
        let toward = profile.toward(chunks.direction());
        let enough = toward.target_speed.min(profile.share_of_best_speed * best);
        let gibs = (chunks.layers() * chunks.layer_bytes()).div_ceil(GIB);
        let max_entries = toward.max_entries_per_gib.saturating_mul(gibs);
        let will_do = |&layers: &usize| {
            let estimate = chunks.estimate(layers, remote);
            estimate.speed >= enough && estimate.entries <= max_entries
        };
        let doublings = std::iter::successors(Some(chunks.fewest_layers()), |n| Some(2 * n));
        let mut fewer = doublings.take_while(|&layers| layers < most);
        fewer.find(will_do).unwrap_or(most)
    }

    /// Adds groups of at most `size` layers, as equal as can be, up to the layer `end`.
    fn add_groups(&mut self, end: usize, size: usize, carrier: Carrier) {
        let mut first = self.groups.last().map_or(0, |last| last.layers.end);
        while first < end {
            let left = end - first;
            let layers = first..first + left.div_ceil(left.div_ceil(size));
            first = layers.end;
            self.groups.push(LayerGroup { layers, carrier });
        }
    }

    /// The size that each staging buffer, and each bounce buffer, needs.
    pub(super) fn chunk_capacity(&self) -> usize {
        self.chunks.capacity()
    }

    /// The chunks, all the tokens of the first layers first. The bus is idle while the host lists
    /// the copies of the very first, so chunks start small and double.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Chunk, Carrier)> {
        let mut groups = self.groups.iter().peekable();
        let mut token = 0;
        let mut bytes = self.chunks.profile().first_chunk_bytes;
        std::iter::from_fn(move || {
            let group = *groups.peek()?;
            if group.carrier == Carrier::Kernel {
                bytes = usize::MAX;
            }
            let chunk = self.chunks.chunk(group.layers.clone(), token, bytes);
            bytes = bytes.max(chunk.staged_bytes).saturating_mul(2);
            token += chunk.tokens();
            if chunk.layers_done == group.layers.end {
                token = 0;
                groups.next();
            }
            Some((chunk, group.carrier))
        })
    }
}
