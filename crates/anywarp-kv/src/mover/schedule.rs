//! Divides a staged pass's layers into groups, and chooses what carries each over the bus.
//!
//! Small groups let a model start sooner. But a scattered host pool takes an entry of a batched
//! copy for each block of each group, and entries cost time, both on the bus and on the host. So a
//! group has the fewest layers that keep those costs within the profile's bounds.
//!
//! If that makes an onboard's first layer late, a *lead* group with as few layers as possible goes
//! before the others. The throttled kernel carries it, which needs no entries, and the host queues
//! the other groups meanwhile. In some layouts, leaving out the first layer breaks up the rows of all
//! the rest. The kernel then carries everything.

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

/// The host lists a chunk's copies in the time that the bus takes for one this many times smaller.
const CHUNK_GROWTH: usize = 4;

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
        let preferred = chunks.profile().preferred_copy_call;
        let layers = chunks.layers();
        let fewest = chunks.fewest_layers();
        let can_use_kernel = || {
            kernels_reach
                && matches!(preferred, None | Some(CopyCall::Kernel))
                && chunks.suit_throttled_kernel(fewest)
        };
        let copies = CopyEnginePlan::new(chunks, remote);
        let wants_kernel = preferred == Some(CopyCall::Kernel)
            || (copies.falls_short && copies.entries >= MIN_KERNEL_ENTRIES);
        if wants_kernel && can_use_kernel() {
            return self.add_groups(layers, fewest, Carrier::Kernel);
        }
        if copies.needs_lead {
            if can_use_kernel() {
                self.add_groups(fewest, fewest, Carrier::Kernel);
            } else if chunks.estimate(fewest, remote).speed >= MIN_LEAD_SPEED {
                self.add_groups(fewest, fewest, Carrier::Copies);
            }
        }
        self.add_groups(layers, copies.group_layers, Carrier::Copies);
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
    /// the copies of the very first, so chunks start small and grow.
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
            bytes = bytes.max(chunk.staged_bytes).saturating_mul(CHUNK_GROWTH);
            token += chunk.tokens();
            if chunk.layers_done == group.layers.end {
                token = 0;
                groups.next();
            }
            Some((chunk, group.carrier))
        })
    }
}

/// How the copy engines would best carry a pass that is not empty.
pub(super) struct CopyEnginePlan {
    /// The most layers in a group.
    group_layers: usize,
    needs_lead: bool,
    /// The host's work for the largest group, counted in entries of a batch.
    entries: usize,
    /// Whether the throttled kernel would do better.
    pub(super) falls_short: bool,
}

impl CopyEnginePlan {
    pub(super) fn new(chunks: &Chunks<'_>, remote: &View<'_>) -> Self {
        let profile = chunks.profile();
        let toward = profile.toward(chunks.direction());
        let fewest = chunks.fewest_layers();
        let most = chunks.most_layers();
        let gibs = (chunks.layers() * chunks.layer_bytes()).div_ceil(GIB);
        let max_entries = toward.max_entries_per_gib.saturating_mul(gibs);
        let mut best = chunks.estimate(most, remote);

        let enough = toward
            .target_speed
            .min(profile.share_of_best_speed * best.speed);
        let will_do = |&layers: &usize| {
            let estimate = chunks.estimate(layers, remote);
            let entries = estimate
                .entries
                .saturating_mul(chunks.layers().div_ceil(layers));
            estimate.speed >= enough && entries <= max_entries
        };
        let doublings = std::iter::successors(Some(fewest), |layers| Some(2 * layers));
        let mut fewer = doublings.take_while(|&layers| profile.layer_by_layer && layers < most);
        let group_layers = fewer.find(will_do).unwrap_or(most);

        let needs_lead = profile.layer_by_layer
            && chunks.direction() == Direction::Onboard
            && group_layers > fewest
            && group_layers * chunks.layer_bytes() > chunks.capacity();
        let mut has_too_many_entries = false;
        if needs_lead && group_layers == chunks.layers() {
            best = chunks.estimate(group_layers - fewest, remote);
            has_too_many_entries = best.entries > max_entries;
        }
        Self {
            group_layers,
            needs_lead,
            entries: best.entries,
            falls_short: best.speed < toward.zero_copy_speed || has_too_many_entries,
        }
    }
}
