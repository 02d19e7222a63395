//! What a tensor's name says about it.
//!
//! There is no standard, and programs name a cache's tensors in three styles:
//!
//! | style | examples |
//! |---|---|
//! | In words | `layers.0.key`, `key_cache.0`, `layer_0_key`, `present.0.decoder.key`, `0_keys` |
//! | By position in nested tuples | `past_key_values.0.1`, and mlx-lm's `0.1` |
//! | Stacked, with the layer or the part on an axis | `kv_cache`, `key_cache`, `present_0` |
//!
//! A name that has any word we do not know is not a key or a value. That keeps `present.0.encoder.key`
//! and `layers.0.key_scale` apart from the cache, and they are passed on as they are.

use crate::part::{LayerPart, Part};

/// Words that may surround a layer's number and part, and that do not change what they mean.
const NEUTRAL_WORDS: [&str; 11] = [
    "layer",
    "layers",
    "past",
    "present",
    "cache",
    "kv",
    "model",
    "decoder",
    "self",
    "attn",
    "attention",
];

/// The starts of words that mark a layer's recurrent state.
const STATE_WORDS: [&str; 5] = ["conv", "ssm", "recurrent", "mamba", "state"];

/// The numbers and parts in a name that has no unknown word.
struct ParsedName {
    numbers: Vec<usize>,
    part: Option<Part>,
}

/// Where a tensor lies in a cache that was saved as nested tuples.
pub(crate) struct TuplePosition {
    pub(crate) layer: usize,
    /// Its index in each tuple within the layer, from the outermost. There is at least one.
    pub(crate) indices: Vec<usize>,
}

/// A tensor with the layers, or the key and value, or both, along its first axes.
pub(crate) struct StackedAxes {
    /// The layer, unless there is an axis of layers.
    pub(crate) layer: Option<usize>,
    /// The part, unless there is an axis of parts.
    pub(crate) part: Option<Part>,
}

/// The key or value that a name in words stands for.
pub(crate) fn in_words(name: &str) -> Option<LayerPart> {
    let name = ParsedName::parse(name)?;
    match (&name.numbers[..], name.part) {
        (&[layer], Some(part)) => Some(LayerPart { layer, part }),
        _ => None,
    }
}

pub(crate) fn position(name: &str) -> Option<TuplePosition> {
    let name = ParsedName::parse(name)?;
    match (&name.numbers[..], name.part) {
        (&[layer, _, ..], None) => Some(TuplePosition {
            layer,
            indices: name.numbers[1..].to_vec(),
        }),
        _ => None,
    }
}

pub(crate) fn stack(name: &str) -> Option<StackedAxes> {
    let ParsedName { numbers, part } = ParsedName::parse(name)?;
    // vLLM's paged `kv_cache.0` also has five axes with the parts first, and the others mean other things.
    let is_from_onnx = name.starts_with("past") || name.starts_with("present");
    let layer = match numbers[..] {
        [] => None,
        [layer] if is_from_onnx && part.is_none() => Some(layer),
        _ => return None,
    };
    Some(StackedAxes { layer, part })
}

/// The layer that this tensor shows to have no keys by design, rather than by accident.
///
/// Only recurrent state or an empty key shows that. A layer's scales, its length and its
/// cross-attention do not. Nor does empty state, which some programs save for every layer.
pub(crate) fn layer_of_state(name: &str, shape: &[usize]) -> Option<usize> {
    if let Some(empty) = in_words(name) {
        return (empty.part == Part::Key).then_some(empty.layer);
    }
    if shape.contains(&0) {
        return None;
    }
    if let Some(position) = position(name) {
        // Scalars are offsets, and what follows a layer's first two tensors is cross-attention.
        return (shape.len() > 1 && position.indices[0] < 2).then_some(position.layer);
    }
    let is_state = |word: &str| STATE_WORDS.iter().any(|start| word.starts_with(start));
    let is_of_attention = |word: &str| word == "hidden" || part_of(word).is_some();
    let name = name.replace("key_values", "kv");
    if !words(&name).any(is_state) || words(&name).any(is_of_attention) {
        return None;
    }
    words(&name).find_map(|word| word.parse().ok())
}

impl ParsedName {
    fn parse(name: &str) -> Option<Self> {
        let mut numbers = Vec::new();
        let mut part = None;
        for word in words(&name.replace("key_values", "kv")) {
            if let Ok(number) = word.parse() {
                numbers.push(number);
            } else if part.is_none() && part_of(word).is_some() {
                part = part_of(word);
            } else if !NEUTRAL_WORDS.contains(&word) {
                return None;
            }
        }
        Some(Self { numbers, part })
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(['.', '_', '/'])
}

fn part_of(word: &str) -> Option<Part> {
    match word {
        "key" | "keys" | "k" => Some(Part::Key),
        "value" | "values" | "v" => Some(Part::Value),
        _ => None,
    }
}
