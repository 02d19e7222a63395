//! Sorts the tensors of `layers` files into keys and values, and all others.
//!
//! Each style of [`names`] is tried only where the plainer ones find nothing. So in a file that we have
//! written, whose keys are named in words, another tensor is never taken for a key.

use std::collections::BTreeMap;
use std::fmt;

use safetensors::Dtype;

use crate::cache::{Original, Originals};
use crate::names::{self, StackedAxes, TuplePosition};
use crate::part::{LayerPart, Part};
use crate::store::{FileOffset, LayerTensor};
use crate::tensor_file::{TensorFile, TensorType};
use crate::{Error, Result, mlx, others};

/// A stacked tensor of a few bytes could otherwise claim more layers than we have memory to list.
const MAX_STACKED_LAYERS: usize = 65_536;

/// Sequences, heads, tokens and head size.
pub(crate) type Shape = [usize; 4];
const TOKEN_AXIS: usize = 2;

/// All that the files hold. There is at least one key or value.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    pub(crate) kv: BTreeMap<LayerPart, KvTensor<'a>>,
    pub(crate) others: BTreeMap<String, Tensor<'a>>,
    /// The tensors that have another name or shape in the `layers` form.
    pub(crate) originals: Originals,
}

/// One tensor of a file.
#[derive(Clone, Copy)]
pub(crate) struct Tensor<'a> {
    name: &'a str,
    file: &'a TensorFile,
    pub(crate) location: FileOffset,
}

/// A key or a value, which is all or part of a tensor.
pub(crate) struct KvTensor<'a> {
    pub(crate) within: Tensor<'a>,
    pub(crate) stored: LayerTensor,
    pub(crate) shape: Shape,
}

pub(crate) fn scan(files: &[TensorFile]) -> Result<Contents<'_>> {
    let mut contents = Contents::default();
    let mut rest = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let mut found = find_in_words(file);
        if found.is_empty() {
            found = find_by_position(file);
        }
        for name in file.header.tensors.keys() {
            let location = FileOffset::of(files, index, name);
            let tensor = Tensor {
                name,
                file,
                location,
            };
            match found.get(name.as_str()) {
                Some(&id) => contents.add_single(id, tensor)?,
                None => rest.push(tensor),
            }
        }
    }

    let may_be_stacked = contents.kv.is_empty();
    for tensor in rest {
        match names::stack(tensor.name) {
            Some(stack) if may_be_stacked && tensor.shape().len() > 2 => {
                contents.add_stack(&stack, tensor)?;
            }
            _ => contents.add_other(tensor.name.to_owned(), tensor)?,
        }
    }
    if contents.kv.is_empty() {
        return Err(no_cache(&files[0]));
    }
    Ok(contents)
}

fn find_in_words(file: &TensorFile) -> BTreeMap<&str, LayerPart> {
    let names = file.header.tensors.keys();
    names
        .filter_map(|name| Some((name.as_str(), names::in_words(name)?)))
        .collect()
}

/// A position alone does not tell a key and a value from a recurrent layer's two states. The class that
/// mlx-lm records for the layer does. Without one, the two must agree in all but their head size.
fn find_by_position(file: &TensorFile) -> BTreeMap<&str, LayerPart> {
    let mut layers: BTreeMap<usize, BTreeMap<Vec<usize>, &str>> = BTreeMap::new();
    for name in file.header.tensors.keys() {
        if let Some(TuplePosition { layer, indices }) = names::position(name) {
            layers.entry(layer).or_default().insert(indices, name);
        }
    }
    let shape = |name: &str| &file.header.tensors[name].shape[..];
    let is_pair = |key: &str, value: &str| match (shape(key), shape(value)) {
        ([key @ .., _], [value @ .., _]) => key == value,
        _ => false,
    };
    let is_attention = |pair: &[Option<&str>; 2]| match *pair {
        [Some(key), Some(value)] => {
            let is_quantized = file.header.tensors[key].dtype == Dtype::U32;
            is_pair(key, value) && shape(key).len() == 4 && !is_quantized
        }
        _ => false,
    };

    let mut found = BTreeMap::new();
    for (layer, tensors) in layers {
        let pair_at = |indices: &[usize]| {
            let (last, outer) = indices.split_last().expect("a position has an index");
            let value = [outer, &[last.saturating_add(1)]].concat();
            [indices, &value].map(|indices| tensors.get(indices).copied())
        };
        let pair = match (mlx::class(file, layer), pair_at(&[0])) {
            // The layer has several caches. The first one of attention is taken, and the rest passed on.
            (Some("CacheList"), _) => {
                let keys = tensors
                    .keys()
                    .filter(|indices| indices.last().is_some_and(|last| last % 2 == 0));
                keys.map(|key| pair_at(key)).find(is_attention)
            }
            (Some(class), pair) => class.ends_with("KVCache").then_some(pair),
            (None, [Some(key), Some(value)]) if !is_pair(key, value) => None,
            (None, pair) => Some(pair),
        };
        for (name, part) in pair.into_iter().flatten().zip(Part::BOTH) {
            found.extend(name.map(|name| (name, LayerPart { layer, part })));
        }
    }
    found
}

fn no_cache(file: &TensorFile) -> Error {
    if mlx::class(file, 0).is_some_and(|class| class.contains("Quantized")) {
        return file.fault(
            "holds a quantized cache of mlx-lm, whose packed words and scales cannot be converted; \
             save it without --kv-bits",
        );
    }
    let first = file.header.tensors.keys().next();
    file.fault(format!(
        "holds no KV cache: expected names such as layers.0.key, key_cache.0, past_key_values.0.0 or \
         kv_cache, and found {}",
        first.map_or("no tensors", String::as_str).escape_debug()
    ))
}

impl<'a> Contents<'a> {
    fn add_single(&mut self, id: LayerPart, tensor: Tensor<'a>) -> Result<()> {
        let name = id.to_string();
        let mut shape = tensor.shape().to_vec();
        let mut is_changed = tensor.name != name;
        if shape.last() == Some(&0) {
            // An MLA value of width 0, or a placeholder, has no rows to re-lay and may have any dtype.
            self.add_other(name.clone(), tensor)?;
        } else {
            let bad_shape = || {
                tensor.bad_shape("[batch, heads, tokens, head_dim] or [heads, tokens, head_dim]")
            };
            let mut kv = KvTensor::new(tensor, 0, &shape).ok_or_else(bad_shape)?;
            if let [_, _, tokens, _] = &mut shape[..]
                && let Some(offset) = mlx::offset(tensor.file, id.layer, tensor.name)?
            {
                *tokens = offset.min(*tokens);
                kv.shape[TOKEN_AXIS] = *tokens;
            }
            is_changed |= kv.shape != tensor.shape();
            self.add_kv(id, kv)?;
        }
        if is_changed {
            self.note_original(tensor.name, shape, vec![name]);
        }
        Ok(())
    }

    fn add_stack(&mut self, stack: &StackedAxes, tensor: Tensor<'a>) -> Result<()> {
        let bad_shape = || tensor.bad_shape(stack.expected_shape());
        let (layers, shape) = match (stack.layer, stack.part, tensor.shape()) {
            (None, None, [2, 2, _, _, _, ..]) => {
                return Err(Error::Unsupported(format!(
                    "{tensor} has the shape {:?}, so either of its first two axes could be the \
                     layers; save each layer's key and value under a name of its own",
                    tensor.shape()
                )));
            }
            (None, None, [layers, 2, shape @ ..]) => (*layers, shape),
            (None, Some(_), [layers, shape @ ..]) if shape.len() == 4 => (*layers, shape),
            (Some(_), _, [2, shape @ ..]) if shape.len() == 4 => (1, shape),
            _ => return Err(bad_shape()),
        };
        if !(1..=MAX_STACKED_LAYERS).contains(&layers) {
            return Err(Error::Unsupported(format!(
                "{tensor} holds {layers} layers, and one tensor may hold 1 to {MAX_STACKED_LAYERS}"
            )));
        }

        let parts = stack.part.map_or(Part::BOTH.to_vec(), |part| vec![part]);
        let bytes_each = tensor.tensor_type().bytes() / (layers * parts.len());
        let mut holds = Vec::new();
        for index in 0..layers {
            let layer = stack.layer.unwrap_or(index);
            for &part in &parts {
                let id = LayerPart { layer, part };
                let kv = KvTensor::new(tensor, holds.len() * bytes_each, shape);
                self.add_kv(id, kv.ok_or_else(bad_shape)?)?;
                holds.push(id.to_string());
            }
        }
        self.note_original(tensor.name, tensor.shape().to_vec(), holds);
        Ok(())
    }

    fn add_kv(&mut self, id: LayerPart, tensor: KvTensor<'a>) -> Result<()> {
        let within = tensor.within;
        match self.kv.insert(id, tensor) {
            None => Ok(()),
            Some(earlier) => Err(Error::Conflict(format!(
                "layer {} has two {}s: {} and {within}",
                id.layer, id.part, earlier.within
            ))),
        }
    }

    /// Several files may each hold a copy of one tensor, such as `input_ids`.
    fn add_other(&mut self, name: String, tensor: Tensor<'a>) -> Result<()> {
        match self.others.insert(name, tensor) {
            Some(earlier) if !earlier.is_same_as(tensor)? => Err(Error::Conflict(format!(
                "{earlier} and {tensor} differ, and the output can keep only one tensor of that \
                 name; rename one of them"
            ))),
            _ => Ok(()),
        }
    }

    fn note_original(&mut self, name: &str, shape: Vec<usize>, holds: Vec<String>) {
        self.originals
            .insert(name.to_owned(), Original { shape, holds });
    }
}

impl<'a> KvTensor<'a> {
    /// The key or value at `offset` in a tensor, if `shape` has three or four axes.
    fn new(within: Tensor<'a>, offset: usize, shape: &[usize]) -> Option<Self> {
        let shape: Shape = match *shape {
            [heads, tokens, head_dim] => [1, heads, tokens, head_dim],
            _ => shape.try_into().ok()?,
        };
        let stored = LayerTensor {
            start: within.location.after(offset),
            slots: shape[TOKEN_AXIS],
        };
        Some(Self {
            within,
            stored,
            shape,
        })
    }
}

impl StackedAxes {
    fn expected_shape(&self) -> &'static str {
        match (self.layer, self.part) {
            (None, None) => {
                "[layers, 2, batch, heads, tokens, head_dim], with or without the batch"
            }
            (None, Some(_)) => "[layers, batch, heads, tokens, head_dim]",
            (Some(_), _) => "[2, batch, heads, tokens, head_dim]",
        }
    }
}

impl<'a> Tensor<'a> {
    pub(crate) fn tensor_type(self) -> TensorType {
        self.file.header.tensor_type(self.name)
    }

    fn shape(self) -> &'a [usize] {
        &self.file.header.tensors[self.name].shape
    }

    fn is_same_as(self, other: Self) -> Result<bool> {
        if self.tensor_type() != other.tensor_type() {
            return Ok(false);
        }
        for chunk in others::chunks(self.tensor_type().bytes()) {
            let read = |tensor: Self| {
                let mut bytes = vec![0; chunk.len()];
                let offset = tensor.location.offset + chunk.start;
                tensor.file.read(&mut bytes, offset).map(|()| bytes)
            };
            if read(self)? != read(other)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn bad_shape(self, expected: &str) -> Error {
        let shape = self.shape();
        Error::Unsupported(format!(
            "{self} has the shape {shape:?}; expected {expected}"
        ))
    }
}

impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` in {}", self.name.escape_debug(), self.file)
    }
}
