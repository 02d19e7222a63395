//! Sorts the tensors of `layers` files into keys and values, and all others.
//!
//! Each style of [`names`] is tried only where the plainer ones find nothing. So in a file that we have
//! written, whose keys are named in words, another tensor is never taken for a key.

use std::collections::BTreeMap;
use std::fmt;

use crate::cache::{LayerPart, Part};
use crate::names::{self, Position, Stack};
use crate::original::{Original, Originals};
use crate::store::Location;
use crate::tensor_file::{TensorFile, TensorType};
use crate::{Error, Result, others};

/// A stacked tensor of a few bytes could otherwise claim more layers than we have memory to list.
const MAX_STACKED_LAYERS: usize = 65_536;

/// Sequences, heads, tokens and head size.
pub(crate) type Shape = [usize; 4];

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
    pub(crate) location: Location,
}

/// A key or a value, which is all or part of a tensor.
pub(crate) struct KvTensor<'a> {
    pub(crate) within: Tensor<'a>,
    pub(crate) location: Location,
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
            let location = Location::of(files, index, name);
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
        if let Some(Position { layer, indices }) = names::position(name) {
            layers.entry(layer).or_default().insert(indices, name);
        }
    }
    let shape = |name: &str| &file.header.tensors[name].shape[..];
    let is_pair = |key: &str, value: &str| match (shape(key), shape(value)) {
        ([key @ .., _], [value @ .., _]) => key == value,
        _ => false,
    };
    let is_attention = |pair: &[Option<&str>; 2]| match *pair {
        [Some(key), Some(value)] => is_pair(key, value) && shape(key).len() == 4,
        _ => false,
    };

    let mut found = BTreeMap::new();
    for (layer, tensors) in layers {
        let pair_at = |indices: &[usize]| {
            let (last, outer) = indices.split_last().expect("a position has an index");
            let value = [outer, &[last.saturating_add(1)]].concat();
            [indices, &value].map(|indices| tensors.get(indices).copied())
        };
        let pair = match (mlx_class(file, layer), pair_at(&[0])) {
            // The layer has several caches. The first one of attention is taken, and the rest passed on.
            (Some("CacheList"), _) => tensors.keys().map(|key| pair_at(key)).find(is_attention),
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

/// The class of a layer's cache, if mlx-lm saved the file. The list of classes is the second item of
/// the metadata in newer releases, and the third in older ones.
fn mlx_class(file: &TensorFile, layer: usize) -> Option<&str> {
    let entry = |item| file.header.metadata.get(&format!("{item}.{layer}"));
    let mut entries = [1, 2].into_iter().filter_map(entry).map(String::as_str);
    entries.find(|class| class.contains("Cache"))
}

fn no_cache(file: &TensorFile) -> Error {
    if mlx_class(file, 0).is_some_and(|class| class.contains("Quantized")) {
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
        let is_empty = tensor.shape().last() == Some(&0);
        if tensor.name != name || (tensor.shape().len() == 3 && !is_empty) {
            self.note_original(tensor, vec![name.clone()]);
        }
        // An MLA value of width 0, or a placeholder, has no rows to re-lay and may have any dtype.
        if is_empty {
            return self.add_other(name, tensor);
        }
        let shape = parse_shape(tensor.shape()).ok_or_else(|| {
            tensor.bad_shape("[batch, heads, tokens, head_dim] or [heads, tokens, head_dim]")
        })?;
        self.add_kv(id, tensor, 0, shape)
    }

    fn add_stack(&mut self, stack: &Stack, tensor: Tensor<'a>) -> Result<()> {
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
        let shape = parse_shape(shape).ok_or_else(bad_shape)?;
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
                self.add_kv(id, tensor, holds.len() * bytes_each, shape)?;
                holds.push(id.to_string());
            }
        }
        self.note_original(tensor, holds);
        Ok(())
    }

    fn add_kv(
        &mut self,
        id: LayerPart,
        within: Tensor<'a>,
        offset: usize,
        shape: Shape,
    ) -> Result<()> {
        let tensor = KvTensor {
            within,
            location: within.location.after(offset),
            shape,
        };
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

    fn note_original(&mut self, tensor: Tensor, holds: Vec<String>) {
        let shape = tensor.shape().to_vec();
        self.originals
            .insert(tensor.name.to_owned(), Original { shape, holds });
    }
}

impl Stack {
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

fn parse_shape(shape: &[usize]) -> Option<Shape> {
    match *shape {
        [heads, tokens, head_dim] => Some([1, heads, tokens, head_dim]),
        _ => shape.try_into().ok(),
    }
}
