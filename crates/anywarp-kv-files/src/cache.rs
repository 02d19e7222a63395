//! What a cache holds, apart from how it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use anywarp_kv as kv;
use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use crate::part::{LayerPart, Part};
use crate::tensor_file::{Metadata, TensorType};
use crate::{Error, Result, names};

/// The most bytes in one block of one head of one layer. A window holds at least that much, so this
/// bounds our memory. Real caches have 4 to 300 KiB.
const MAX_TILE_BYTES: usize = 32 << 20;

/// What a cache holds. It displays as a summary, such as `30 layers, 3 heads of 64, 36 tokens, BF16`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cache {
    pub(crate) dtype: Dtype,
    /// Ordered by their first layer and part. Each part of each layer is in at most one.
    pub(crate) groups: Vec<Group>,
    /// The tensors that are neither keys nor values, by name.
    pub(crate) others: BTreeMap<String, TensorType>,
    pub(crate) originals: Originals,
    /// The metadata of the input that is not ours, which we pass on.
    pub(crate) user_metadata: Metadata,
}

/// Layers of one shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) layers: Vec<usize>,
    pub(crate) parts: Vec<Part>,
    /// The sequences of a batch.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub(crate) sequences: usize,
    /// The whole model's heads, of which a rank may hold only some.
    pub(crate) heads: usize,
    pub(crate) tokens: usize,
    pub(crate) head_dim: usize,
}

/// The tensors that have another name or shape in the `layers` form, by their first names.
pub(crate) type Originals = BTreeMap<String, Original>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Original {
    pub(crate) shape: Vec<usize>,
    /// The tensors of the `layers` form that it consists of, in order.
    pub(crate) holds: Vec<String>,
}

impl Cache {
    /// The size of the contents, without padding or replicas.
    pub fn bytes(&self) -> u64 {
        let group_bytes = |group| self.tensor_type(group).bytes() * group.tensors().count();
        let kv_bytes: usize = self.groups.iter().map(group_bytes).sum();
        let other_bytes: usize = self.others.values().map(TensorType::bytes).sum();
        (kv_bytes + other_bytes) as u64
    }

    /// The runs of layers that have no keys, such as the recurrent layers of a hybrid model.
    ///
    /// A file does not say how many layers its model has, so these end at the last layer that has keys
    /// or recurrent state.
    pub fn layers_without_kv(&self) -> Vec<RangeInclusive<usize>> {
        let with_kv = self.layers_with_kv();
        let mut runs = gaps(&with_kv);
        if let Some(&last_kv) = with_kv.last()
            && let Some(&last_state) = self.layers_with_state().last()
            && last_state > last_kv
        {
            runs.push(last_kv + 1..=last_state);
        }
        runs
    }

    /// The names of the tensors that are neither keys nor values, and that conversion passes on whole.
    pub fn other_tensors(&self) -> impl ExactSizeIterator<Item = &str> {
        self.others.keys().map(String::as_str)
    }

    /// The first layer that has neither keys nor recurrent state, though a later layer has.
    pub(crate) fn first_missing_layer(&self) -> Option<usize> {
        let present = &self.layers_with_kv() | &self.layers_with_state();
        gaps(&present).first().map(|gap| *gap.start())
    }

    fn layers_with_kv(&self) -> BTreeSet<usize> {
        let layers = self.groups.iter().flat_map(|group| &group.layers);
        layers.copied().collect()
    }

    fn layers_with_state(&self) -> BTreeSet<usize> {
        let others = self.others.iter();
        others
            .filter_map(|(name, tensor)| names::layer_of_state(name, &tensor.shape))
            .collect()
    }

    /// Checks what every form must satisfy, when stored in blocks of `block_size` tokens.
    pub(crate) fn check(&self, block_size: usize) -> Result<()> {
        self.element()?;
        let mut seen = BTreeSet::new();
        for group in &self.groups {
            group.check(self.element_bytes(), block_size)?;
            for tensor in group.tensors() {
                if !seen.insert(tensor) || self.others.contains_key(&tensor.to_string()) {
                    let LayerPart { layer, part } = tensor;
                    return Err(Error::Conflict(format!("layer {layer} has two {part}s")));
                }
            }
        }
        if seen.is_empty() {
            return Err(Error::Incomplete("the cache has no layers".to_owned()));
        }
        let has_no_key = |tensor: &&LayerPart| !seen.contains(&tensor.with(Part::Key));
        match seen.iter().find(has_no_key) {
            None => Ok(()),
            Some(LayerPart { layer, .. }) => Err(Error::Incomplete(format!(
                "layer {layer} has a value, but its key is missing"
            ))),
        }
    }

    /// The engine's name for our elements. It only moves them, so a width is all that matters.
    pub(crate) fn element(&self) -> Result<kv::Dtype> {
        match self.dtype {
            Dtype::F16 => Ok(kv::Dtype::F16),
            Dtype::BF16 => Ok(kv::Dtype::Bf16),
            Dtype::F32 => Ok(kv::Dtype::F32),
            Dtype::F64 => Ok(kv::Dtype::F64),
            Dtype::F8_E5M2 | Dtype::F8_E5M2FNUZ => Ok(kv::Dtype::F8E5M2),
            Dtype::F8_E4M3 | Dtype::F8_E4M3FNUZ => Ok(kv::Dtype::F8E4M3),
            Dtype::U8 | Dtype::I8 => Ok(kv::Dtype::U8),
            other => Err(Error::Unsupported(format!(
                "the cache holds {other}, which is not f16, bf16, fp8, 8-bit integers, f32 or f64"
            ))),
        }
    }

    fn element_bytes(&self) -> usize {
        self.dtype.bitsize() / 8
    }

    /// The bytes of one token of one head, in a key or a value.
    pub(crate) fn row_bytes(&self, group: &Group) -> usize {
        group.head_dim * self.element_bytes()
    }

    /// The type of each key and value of a group in the `layers` form.
    pub(crate) fn tensor_type(&self, group: &Group) -> TensorType {
        TensorType {
            dtype: self.dtype,
            shape: vec![group.sequences, group.heads, group.tokens, group.head_dim],
        }
    }
}

impl Group {
    /// Each key and value, in the order of a block.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = LayerPart> {
        let parts_of = |&layer| {
            self.parts
                .iter()
                .map(move |&part| LayerPart { layer, part })
        };
        self.layers.iter().flat_map(parts_of)
    }

    fn check(&self, element_bytes: usize, block_size: usize) -> Result<()> {
        let Some(LayerPart { layer, .. }) = self.tensors().next() else {
            let reason = "a group of the cache has no layers or no parts";
            return Err(Error::Incomplete(reason.to_owned()));
        };
        if [self.sequences, self.heads, self.head_dim].contains(&0) {
            return Err(Error::Unsupported(format!(
                "layer {layer} has {} heads of size {}, in a batch of {}",
                self.heads, self.head_dim, self.sequences
            )));
        }
        let tile = [self.parts.len(), block_size, self.head_dim]
            .into_iter()
            .fold(element_bytes, usize::saturating_mul);
        if tile > MAX_TILE_BYTES {
            return Err(Error::Unsupported(format!(
                "one head of layer {layer} takes {tile} bytes in a block of {block_size} tokens, and \
                 the limit is {} MiB",
                MAX_TILE_BYTES >> 20
            )));
        }
        Ok(())
    }
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", count(self.layers_with_kv().len(), "layer"))?;
        match &self.groups[..] {
            [group] => {
                write!(
                    f,
                    ", {} of {}, ",
                    count(group.heads, "head"),
                    group.head_dim
                )?;
                if group.sequences > 1 {
                    write!(f, "{} sequences of ", group.sequences)?;
                }
                write!(f, "{}", count(group.tokens, "token"))?;
            }
            groups => write!(f, " in {} shapes", groups.len())?,
        }
        write!(f, ", {}", self.dtype)
    }
}

/// The runs of numbers, from 0 to the last of `layers`, that are not among them.
fn gaps(layers: &BTreeSet<usize>) -> Vec<RangeInclusive<usize>> {
    let mut gaps = Vec::new();
    let mut expected = 0;
    for &layer in layers {
        if layer > expected {
            gaps.push(expected..=layer - 1);
        }
        expected = layer.saturating_add(1);
    }
    gaps
}

/// "1 layer", or "2 layers".
pub(crate) fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

fn one() -> usize {
    1
}

fn is_one(number: &usize) -> bool {
    *number == 1
}
