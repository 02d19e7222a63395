//! A plain reading of `docs/kv-files.md`, which shares no code with the converter.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use xxhash_rust::xxh3::xxh3_64;

/// A whole safetensors file.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct File {
    pub(crate) tensors: BTreeMap<String, Tensor>,
    pub(crate) metadata: HashMap<String, String>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Tensor {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
    pub(crate) data: Vec<u8>,
}

/// Heads, tokens and head size.
pub(crate) type Shape = [usize; 3];

/// A group's layers and parts.
pub(crate) type Group<'a> = (&'a [usize], &'a [&'a str]);

pub(crate) const BOTH: &[&str] = &["key", "value"];

impl File {
    /// A cache of random bytes whose layers all have one shape.
    pub(crate) fn uniform(dtype: Dtype, layers: usize, shape: Shape) -> Self {
        Self::cache(dtype, &vec![(shape, Some(shape)); layers])
    }

    /// A cache of random bytes, given the shape of each layer's key and value.
    pub(crate) fn cache(dtype: Dtype, layers: &[(Shape, Option<Shape>)]) -> Self {
        let mut file = Self::default();
        for (layer, &(key, value)) in layers.iter().enumerate() {
            for (part, shape) in BOTH.iter().zip([Some(key)].into_iter().chain([value])) {
                if let Some([heads, tokens, head_dim]) = shape {
                    let tensor = Tensor::random(dtype, &[1, heads, tokens, head_dim]);
                    file.tensors
                        .insert(format!("layers.{layer}.{part}"), tensor);
                }
            }
        }
        file
    }

    /// This file with a tensor of random bytes.
    pub(crate) fn with(mut self, name: &str, dtype: Dtype, shape: &[usize]) -> Self {
        self.tensors
            .insert(name.to_owned(), Tensor::random(dtype, shape));
        self
    }

    pub(crate) fn with_metadata(mut self, key: &str, value: &str) -> Self {
        self.metadata.insert(key.to_owned(), value.to_owned());
        self
    }

    pub(crate) fn load(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
        let own = |(name, view): (String, TensorView)| {
            let tensor = Tensor {
                dtype: view.dtype(),
                shape: view.shape().to_vec(),
                data: view.data().to_vec(),
            };
            (name, tensor)
        };
        let views = SafeTensors::deserialize(&bytes).unwrap().tensors();
        Self {
            tensors: views.into_iter().map(own).collect(),
            metadata: header.metadata().clone().unwrap_or_default(),
        }
    }

    pub(crate) fn save(&self, path: &Path) {
        let views = self.tensors.iter().map(|(name, tensor)| {
            let view = TensorView::new(tensor.dtype, tensor.shape.clone(), &tensor.data);
            (name, view.unwrap())
        });
        let metadata = Some(self.metadata.clone()).filter(|metadata| !metadata.is_empty());
        fs::write(path, safetensors::serialize(views, metadata).unwrap()).unwrap();
    }

    /// Loads a file, changes it, and saves it again.
    pub(crate) fn edit(path: &Path, change: impl FnOnce(&mut Self)) {
        let mut file = Self::load(path);
        change(&mut file);
        file.save(path);
    }

    /// The tensor that one rank holds for a group of this cache.
    pub(crate) fn blocks(&self, group: Group, rank: usize, tp: usize, block_size: usize) -> Tensor {
        let (layers, parts) = group;
        let tensor = |layer: usize, part: &str| &self.tensors[&format!("layers.{layer}.{part}")];
        let first = tensor(layers[0], parts[0]);
        let [batch, heads, tokens, head_dim] = first.shape[..] else {
            panic!("a layer has four axes");
        };
        let held: Vec<usize> = if tp <= heads {
            (0..heads).filter(|h| h / (heads / tp) == rank).collect()
        } else {
            vec![rank / (tp / heads)]
        };
        let row = head_dim * first.dtype.bitsize() / 8;
        let blocks = tokens.div_ceil(block_size);

        let mut data = Vec::new();
        for index in 0..batch * blocks {
            let sequence = index / blocks;
            let block = index % blocks;
            let present = block_size.min(tokens - block * block_size);
            for head in &held {
                for layer in layers {
                    for part in parts {
                        let start = ((sequence * heads + head) * tokens + block * block_size) * row;
                        data.extend(&tensor(*layer, part).data[start..][..present * row]);
                        data.resize(data.len() + (block_size - present) * row, 0);
                    }
                }
            }
        }
        Tensor {
            dtype: first.dtype,
            shape: vec![
                batch * blocks,
                held.len(),
                layers.len(),
                parts.len(),
                block_size,
                head_dim,
            ],
            data,
        }
    }

    /// The content hash of this cache.
    pub(crate) fn hash(&self) -> String {
        fn mix(x: u64) -> u64 {
            let mut x = x.wrapping_add(0x9e3779b97f4a7c15);
            for (shift, factor) in [(30, 0xbf58476d1ce4e5b9), (27, 0x94d049bb133111eb)] {
                x = (x ^ (x >> shift)).wrapping_mul(factor);
            }
            x ^ (x >> 31)
        }
        let mut sum = 0u64;
        for (name, tensor) in &self.tensors {
            let (layer, part) = match name.split('.').collect::<Vec<_>>()[..] {
                ["layers", layer, part]
                    if BOTH.contains(&part) && tensor.shape.last() != Some(&0) =>
                {
                    (layer.parse::<u64>().unwrap(), u64::from(part == "value"))
                }
                _ => {
                    sum = sum.wrapping_add(tensor.hash_whole(name));
                    continue;
                }
            };
            let tokens = tensor.shape[2] as u64;
            let row_bytes = tensor.shape[3] * tensor.dtype.bitsize() / 8;
            for (index, row) in (0u64..).zip(tensor.data.chunks(row_bytes)) {
                let head = index / tokens;
                let token = index % tokens;
                let place = mix(mix(2 * layer + part) ^ head).wrapping_add(token);
                sum = sum.wrapping_add(mix(xxh3_64(row) ^ place));
            }
        }
        format!("{sum:016x}")
    }
}

impl Tensor {
    /// The term of the content hash for a tensor that is neither a key nor a value.
    fn hash_whole(&self, name: &str) -> u64 {
        let mut bytes = format!("{name}\0{:?}\0", self.dtype).into_bytes();
        bytes.extend(
            self.shape
                .iter()
                .flat_map(|&axis| (axis as u64).to_le_bytes()),
        );
        bytes.extend(&self.data);
        xxh3_64(&bytes)
    }

    pub(crate) fn random(dtype: Dtype, shape: &[usize]) -> Self {
        let mut data = vec![0; shape.iter().product::<usize>() * dtype.bitsize() / 8];
        fastrand::Rng::new().fill(&mut data);
        Self {
            dtype,
            shape: shape.to_vec(),
            data,
        }
    }
}
