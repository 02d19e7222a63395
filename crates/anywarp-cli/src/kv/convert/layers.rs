//! The `layers` form: a key and a value tensor for each layer, as transformers holds them.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use safetensors::tensor::TensorInfo;

use super::Form;
use super::cache::{Cache, Group, Part, count};
use super::store::{self, Location, Placement, Sink, Source, Store};
use super::tensor_file::TensorFile;

/// What comes before the layer's number in names such as `present.3.key`.
const LAYER_PREFIXES: [&str; 3] = ["layers", "past_key_values", "present"];

/// One tensor of the input.
struct Tensor<'a> {
    name: &'a str,
    info: &'a TensorInfo,
    file: &'a TensorFile,
    location: Location,
}

/// Heads, tokens and head size.
type Shape = [usize; 3];

pub(super) fn open(files: Vec<TensorFile>) -> Result<Source> {
    let tensors = find_tensors(&files)?;
    let first = tensors.values().next().expect("there is a tensor");
    let mut shapes = BTreeMap::new();
    for (&key, tensor) in &tensors {
        ensure!(
            tensor.info.dtype == first.info.dtype,
            "the cache has mixed dtypes: {first} is {}, and {tensor} is {}",
            first.info.dtype,
            tensor.info.dtype
        );
        shapes.insert(key, tensor.shape()?);
    }

    let cache = Cache {
        dtype: first.info.dtype,
        groups: group_by_shape(&shapes),
        user_metadata: files.iter().flat_map(store::user_metadata).collect(),
    };
    cache.check(1)?;
    check_values(&shapes)?;

    let placements = placements(&cache, |key| tensors[&key].location);
    Ok(Source {
        cache,
        store: Store::new(files, placements),
        hash: None,
    })
}

pub(super) fn create(path: &Path, cache: &Cache) -> Result<Sink> {
    let mut header = store::new_header(Form::Layers, cache);
    let mut offsets = HashMap::new();
    for group in &cache.groups {
        for (layer, part) in group.tensors() {
            let shape = vec![1, group.heads, group.tokens, group.head_dim];
            let offset = header.push(format!("layers.{layer}.{part}"), cache.dtype, shape);
            offsets.insert((layer, part), offset);
        }
    }
    let placements = placements(cache, |key| Location {
        file: 0,
        offset: offsets[&key],
    });
    let store = Store::new(vec![TensorFile::create(path, header)?], placements);
    Ok(Sink { store })
}

fn placements(cache: &Cache, locate: impl Fn((usize, Part)) -> Location) -> Vec<Placement> {
    let place = |group: &Group| Placement::Layers(group.tensors().map(&locate).collect());
    cache.groups.iter().map(place).collect()
}

/// Finds the tensor of each layer and part. There is at least one.
fn find_tensors(files: &[TensorFile]) -> Result<BTreeMap<(usize, Part), Tensor<'_>>> {
    let mut tensors = BTreeMap::new();
    let mut others = Vec::new();
    for (index, file) in files.iter().enumerate() {
        for (name, info) in &file.header.tensors {
            let location = Location {
                file: index,
                offset: info.data_offsets.0,
            };
            let tensor = Tensor {
                name,
                info,
                file,
                location,
            };
            let Some((layer, part)) = parse_name(name) else {
                others.push(tensor);
                continue;
            };
            if let Some(earlier) = tensors.insert((layer, part), tensor) {
                let later = &tensors[&(layer, part)];
                bail!("layer {layer} has two {part}s: {earlier} and {later}");
            }
        }
    }

    if tensors.is_empty() {
        let found = others.first().map_or("no tensors", |tensor| tensor.name);
        bail!(
            "{} holds no KV cache: expected names such as layers.0.key, past_key_values.0.key, \
             present.0.key or key_cache.0, and found {found}",
            files[0]
        );
    }
    // Such a tensor may be a scale or a second cache, without which the output would be wrong.
    if let Some(tensor) = others.iter().find(|tensor| tensor.is_about_the_cache()) {
        bail!("{tensor} is neither a key nor a value, and converting would lose it");
    }
    if let Some(tensor) = others.first() {
        let number = count(others.len(), "other tensor");
        let _ = writeln!(io::stderr(), "note: leaving out {number}, such as {tensor}");
    }
    Ok(tensors)
}

fn parse_name(name: &str) -> Option<(usize, Part)> {
    let words: Vec<&str> = name.split('.').collect();
    let (layer, part) = match words[..] {
        [prefix, layer, "key" | "keys"] if LAYER_PREFIXES.contains(&prefix) => (layer, Part::Key),
        [prefix, layer, "value" | "values"] if LAYER_PREFIXES.contains(&prefix) => {
            (layer, Part::Value)
        }
        ["key_cache", layer] => (layer, Part::Key),
        ["value_cache", layer] => (layer, Part::Value),
        _ => return None,
    };
    Some((layer.parse().ok()?, part))
}

/// A layer's key and value share a group if they share a shape.
fn group_by_shape(shapes: &BTreeMap<(usize, Part), Shape>) -> Vec<Group> {
    let mut groups = Vec::new();
    let mut indices = HashMap::new();
    for (&(layer, part), shape) in shapes {
        let both = [Part::Key, Part::Value];
        let is_pair = both.map(|part| shapes.get(&(layer, part))) == [Some(shape); 2];
        if is_pair && part == Part::Value {
            continue;
        }
        let parts = if is_pair { both.to_vec() } else { vec![part] };
        let index = *indices.entry((shape, is_pair, part)).or_insert_with(|| {
            let [heads, tokens, head_dim] = *shape;
            groups.push(Group {
                layers: Vec::new(),
                parts,
                heads,
                tokens,
                head_dim,
            });
            groups.len() - 1
        });
        groups[index].layers.push(layer);
    }
    groups
}

/// Tells an MLA layer, which has one head and no value, from a layer that has lost its value.
fn check_values(shapes: &BTreeMap<(usize, Part), Shape>) -> Result<()> {
    let keys = || shapes.iter().filter(|((_, part), _)| *part == Part::Key);
    let has_value = |layer: usize| shapes.contains_key(&(layer, Part::Value));
    let shapes_with_values: HashMap<&Shape, usize> = keys()
        .filter(|((layer, _), _)| has_value(*layer))
        .map(|((layer, _), shape)| (shape, *layer))
        .collect();

    for (&(layer, _), shape) in keys().filter(|((layer, _), _)| !has_value(*layer)) {
        let missing = format!("layer {layer} has a key, but its value is missing");
        if let Some(twin) = shapes_with_values.get(shape) {
            bail!("{missing}; layer {twin} has the same shape and both");
        }
        ensure!(
            shape[0] == 1,
            "{missing}; only MLA, with one head, has none"
        );
    }
    Ok(())
}

impl Tensor<'_> {
    fn shape(&self) -> Result<Shape> {
        match self.info.shape[..] {
            [heads, tokens, head_dim] | [1, heads, tokens, head_dim] => {
                Ok([heads, tokens, head_dim])
            }
            [batch, _, _, _] => {
                bail!("{self} holds a batch of {batch} sequences; save each in a file of its own")
            }
            ref other => bail!(
                "{self} has the shape {other:?}; expected [1, heads, tokens, head_dim] \
                 or [heads, tokens, head_dim]"
            ),
        }
    }

    fn is_about_the_cache(&self) -> bool {
        let prefix = self.name.split('.').next().unwrap_or_default();
        LAYER_PREFIXES.contains(&prefix)
            || ["key_cache", "value_cache"].contains(&prefix)
            || self.name.contains("scale")
    }
}

impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` in {}", self.name.escape_debug(), self.file)
    }
}
