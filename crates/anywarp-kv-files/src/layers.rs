//! The `layers` form: a key and a value tensor for each layer, as transformers holds them.

use std::collections::{BTreeMap, HashMap};

use crate::cache::{Cache, Group};
use crate::input::Input;
use crate::metadata::{self, Format};
use crate::output::Output;
use crate::part::{LayerPart, Part};
use crate::scan::{Contents, KvTensor, Shape, scan};
use crate::store::{FileOffset, LayerTensor, Placement, Store};
use crate::tensor_file::{Header, TensorFile, TensorType};
use crate::{Error, Result};

pub(crate) fn open(files: Vec<TensorFile>) -> Result<Input> {
    let contents = scan(&files)?;
    let mut originals = metadata::read_originals(&files)?;
    originals.extend(contents.originals.clone());
    let others = contents.others.iter();
    let cache = Cache {
        dtype: common_dtype(&contents.kv)?,
        groups: group_by_shape(&contents.kv),
        others: others
            .map(|(name, tensor)| (name.clone(), tensor.tensor_type()))
            .collect(),
        originals,
        user_metadata: metadata::of_user(&files)?,
    };
    cache.check(1)?;
    check_values(&contents)?;
    if files.len() > 1
        && let Some(layer) = cache.first_missing_layer()
    {
        return Err(Error::Incomplete(format!(
            "layer {layer} is missing: none of the {} inputs has a key or recurrent state for it, \
             so a file may have been forgotten. If the model keeps nothing for that layer, save the \
             cache as one file",
            files.len()
        )));
    }

    let placements = placements(&cache, |_, id| contents.kv[&id].stored);
    let others = contents.others.values().map(|tensor| tensor.location);
    let others = others.collect();
    Ok(Input {
        cache,
        store: Store::new(files, placements, others),
        hash: None,
    })
}

pub(crate) fn create(output: &Output, cache: &Cache) -> Result<Store> {
    let mut metadata = metadata::new(Format::Layers, cache);
    metadata::record_originals(cache, &mut metadata);
    let files = vec![output.create_file(Header::new(metadata, tensors(cache)))?];
    Ok(store_of(files, cache, |files, name| {
        FileOffset::of(files, 0, name)
    }))
}

/// The name and type of each tensor that a cache has in this form.
pub(crate) fn tensors(cache: &Cache) -> Vec<(String, TensorType)> {
    let mut tensors = Vec::new();
    for group in &cache.groups {
        for id in group.tensors() {
            tensors.push((id.to_string(), cache.tensor_type(group)));
        }
    }
    tensors.extend(cache.others.clone());
    tensors
}

/// A store in which `locate` finds each of the cache's [`tensors`] by its name.
pub(crate) fn store_of(
    files: Vec<TensorFile>,
    cache: &Cache,
    locate: impl Fn(&[TensorFile], &str) -> FileOffset,
) -> Store {
    let placements = placements(cache, |group, id| LayerTensor {
        start: locate(&files, &id.to_string()),
        slots: group.tokens,
    });
    let others = cache.other_tensors().map(|name| locate(&files, name));
    let others = others.collect();
    Store::new(files, placements, others)
}

fn placements(cache: &Cache, locate: impl Fn(&Group, LayerPart) -> LayerTensor) -> Vec<Placement> {
    let place = |group: &Group| {
        let tensors = group.tensors().map(|id| locate(group, id));
        Placement::Layers(tensors.collect())
    };
    cache.groups.iter().map(place).collect()
}

fn common_dtype(kv: &BTreeMap<LayerPart, KvTensor>) -> Result<safetensors::Dtype> {
    let mut tensors = kv.values().map(|tensor| tensor.within);
    let first = tensors.next().expect("there is a key or a value");
    let dtype = first.tensor_type().dtype;
    match tensors.find(|tensor| tensor.tensor_type().dtype != dtype) {
        None => Ok(dtype),
        Some(other) => Err(Error::Unsupported(format!(
            "the cache has mixed dtypes: {first} is {dtype}, and {other} is {}",
            other.tensor_type().dtype
        ))),
    }
}

/// A layer's key and value share a group if they share a shape.
fn group_by_shape(kv: &BTreeMap<LayerPart, KvTensor>) -> Vec<Group> {
    let mut groups = Vec::new();
    let mut indices = HashMap::new();
    for (&id, &KvTensor { shape, .. }) in kv {
        let shape_of = |part| Some(kv.get(&id.with(part))?.shape);
        let is_pair = Part::BOTH.map(shape_of) == [Some(shape); 2];
        if is_pair && id.part == Part::Value {
            continue;
        }
        let index = *indices.entry((shape, is_pair, id.part)).or_insert_with(|| {
            let [sequences, heads, tokens, head_dim] = shape;
            let parts = if is_pair { &Part::BOTH[..] } else { &[id.part] };
            groups.push(Group {
                layers: Vec::new(),
                parts: parts.to_vec(),
                sequences,
                heads,
                tokens,
                head_dim,
            });
            groups.len() - 1
        });
        groups[index].layers.push(id.layer);
    }
    groups
}

/// Tells an MLA layer, which has one head and no value, from a layer that has lost its value.
fn check_values(contents: &Contents) -> Result<()> {
    let has_value = |key: &LayerPart| {
        let value = key.with(Part::Value);
        contents.kv.contains_key(&value) || contents.others.contains_key(&value.to_string())
    };
    let keys = contents.kv.iter().filter(|(id, _)| id.part == Part::Key);
    let (paired, lone): (Vec<_>, Vec<_>) = keys.partition(|(id, _)| has_value(id));
    let paired: HashMap<Shape, usize> = paired
        .into_iter()
        .map(|(id, key)| (key.shape, id.layer))
        .collect();

    for (id, key) in lone {
        let [_, heads, ..] = key.shape;
        let reason = match paired.get(&key.shape) {
            Some(twin) => format!("layer {twin} has the same shape and both"),
            None if heads > 1 => "only MLA, with one head, has none".to_owned(),
            None => continue,
        };
        return Err(Error::Incomplete(format!(
            "layer {} has a key, but its value is missing; {reason}",
            id.layer
        )));
    }
    Ok(())
}
