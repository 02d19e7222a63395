//! Cuts a cache into windows: boxes of one sequence's heads, layers and tokens that fit a staging buffer.
//!
//! A `layers` file is contiguous along tokens, but a rank's file is contiguous along layers and then
//! heads. A window therefore spans many tokens and many layers, so that both get long reads and writes.

use crate::cache::{Cache, Group};
use crate::store::Store;
use crate::window::{Window, ranges};

/// The size to aim for: long enough to hide system calls and launches, short enough that a window
/// stays in the processor's cache from its read to its write.
const WINDOW_BYTES: usize = 4 << 20;

/// Windows that cover the cache once.
pub(crate) fn windows<'a>(
    cache: &'a Cache,
    input: &'a Store,
    output: &'a Store,
) -> impl Iterator<Item = Window<'a>> {
    let groups = cache.groups.iter().enumerate();
    let filled = groups.filter(|(_, group)| group.tokens > 0);
    let sequences = filled.flat_map(|(group_index, group)| {
        (0..group.sequences).map(move |sequence| (group_index, group, sequence))
    });
    sequences.flat_map(move |(group_index, group, sequence)| {
        let row_bytes = cache.row_bytes(group);
        let input_block = input.block_size(group_index);
        let output_block = output.block_size(group_index);
        let size = WindowSize::choose(group, row_bytes, input_block, output_block);
        ranges(group.tokens, size.tokens).flat_map(move |tokens| {
            ranges(group.layers.len(), size.layers).flat_map(move |layers| {
                let tokens = tokens.clone();
                ranges(group.heads, size.heads).map(move |heads| Window {
                    group,
                    group_index,
                    row_bytes,
                    sequence,
                    heads,
                    layers: layers.clone(),
                    tokens: tokens.clone(),
                })
            })
        })
    })
}

#[derive(Clone, Copy)]
struct WindowSize {
    heads: usize,
    layers: usize,
    tokens: usize,
}

impl WindowSize {
    fn choose(group: &Group, row_bytes: usize, input_block: usize, output_block: usize) -> Self {
        let token_bytes = group.parts.len() * row_bytes;
        // Tokens come in steps of whole output blocks. A step that is also whole input blocks reads
        // nothing twice; where that would be too long, a step at least covers one input block.
        let covering = input_block.next_multiple_of(output_block);
        let step = (covering..=WINDOW_BYTES / token_bytes)
            .step_by(output_block)
            .find(|tokens| tokens % input_block == 0)
            .unwrap_or(covering);

        // With this many tokens, a run along tokens is as long as a run within a block.
        let balanced = (WINDOW_BYTES * input_block.max(output_block) / row_bytes).isqrt();
        let tokens = balanced.clamp(1, group.tokens).next_multiple_of(step);
        let planes = (WINDOW_BYTES / (tokens * token_bytes)).max(1);
        let layers = even_share(group.layers.len(), planes);
        let heads = even_share(group.heads, (planes / layers).max(1));

        let steps = WINDOW_BYTES / (heads * layers * step * token_bytes);
        Self {
            heads,
            layers,
            tokens: steps.max(1) * step,
        }
    }
}

/// The size of the fewest near-equal shares of `total` that are at most `most` each.
fn even_share(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most))
}
