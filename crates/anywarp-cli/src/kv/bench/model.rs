//! The shape of a model's KV cache, from its name or its `config.json`.
//!
//! What a file does not settle is an error, or is assumed and then stated in a note.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use anywarp::kv::{Dtype, Shape};

use super::attention::{self, Attention};
use super::config::Config;

/// Each shape is timed on its own, and real models have up to four.
const MAX_GROUPS: usize = 64;

/// Layers, parts, KV heads and head size. All of them keep their cache in bf16.
const MODELS: &[(&str, [usize; 4])] = &[
    ("llama-3-8b", [32, 2, 8, 128]),
    ("llama-3-70b", [80, 2, 8, 128]),
    ("deepseek-v3", [61, 1, 1, 576]),
    ("qwen2.5-7b", [28, 2, 4, 128]),
    ("gemma-2-9b", [42, 2, 8, 256]),
    ("smollm2-135m", [30, 2, 3, 64]),
];

pub(super) struct Model {
    pub(super) layers: usize,
    /// How many of the layers have a KV cache.
    pub(super) kv_layers: usize,
    /// The cache, as one shape for each group of like layers. Where keys and values differ in
    /// width, they are in separate groups of one part each.
    pub(super) groups: Vec<Shape>,
    /// What was assumed, and what the groups leave out.
    pub(super) notes: Vec<String>,
}

pub(super) fn help() -> String {
    format!(
        "A model's config.json, the folder that holds it, or one of: {}",
        names()
    )
}

fn names() -> String {
    MODELS
        .iter()
        .map(|(name, _)| *name)
        .collect::<Vec<_>>()
        .join(", ")
}

impl Model {
    pub(super) fn find(model: &str, block_size: usize) -> Result<Self> {
        let path = Path::new(model);
        match MODELS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(model))
        {
            _ if path.is_dir() => Self::read(&path.join("config.json"), block_size),
            _ if path.exists() => Self::read(path, block_size),
            Some(&(_, [layers, parts, heads, head_dim])) => Ok(Self {
                layers,
                kv_layers: layers,
                groups: vec![Shape {
                    layers,
                    parts,
                    heads,
                    block_size,
                    head_dim,
                    dtype: Dtype::Bf16,
                }],
                notes: Vec::new(),
            }),
            None => bail!("{model} is neither a file nor one of: {}", names()),
        }
    }

    fn read(path: &Path, block_size: usize) -> Result<Self> {
        Config::read(path)
            .and_then(|config| Self::from_config(&config, block_size))
            .with_context(|| format!("cannot read a model's shape from {}", path.display()))
    }

    fn from_config(config: &Config, block_size: usize) -> Result<Self> {
        check_supported(config)?;
        let layers = attention::of_layers(config)?;
        let cached: Vec<Attention> = layers.iter().flatten().copied().collect();
        ensure!(!cached.is_empty(), "none of its layers has a KV cache");
        let dtype = dtype(config).unwrap_or(Dtype::Bf16);
        Ok(Self {
            layers: layers.len(),
            kv_layers: cached.len(),
            groups: groups(&cached, block_size, dtype)?,
            notes: notes(config),
        })
    }
}

/// Refuses the models whose cache is not one entry for each token of each attention layer.
fn check_supported(config: &Config) -> Result<()> {
    let settings = config.settings();
    let encoder_decoder = config.shared(&["is_encoder_decoder"]);
    ensure!(
        encoder_decoder.is_none_or(|flag| flag.value != true),
        "it is an encoder-decoder model, and only decoder-only models can be timed"
    );
    if let Some(rates) = settings.find(&["compress_ratios", "compress_rates"]) {
        bail!(
            "its layers compress several tokens into one entry ({}), which cannot be timed",
            rates.key
        );
    }
    for key in ["loop_num_passes", "n_recurrent_loops", "total_ut_steps"] {
        ensure!(
            settings.number(key)?.unwrap_or(1) <= 1,
            "it runs layers more than once ({key}), and anywarp does not know what they cache"
        );
    }
    if let Some((name, family)) = config.model_type().zip(config.family.as_ref()) {
        ensure!(
            !family.no_kv_cache || settings.flag("is_decoder"),
            "{name} models have no KV cache"
        );
        for keys in &family.needs {
            ensure!(
                keys.iter().any(|key| settings.find(&[key]).is_some()),
                "it has no {}, on which the cache of {name} models depends",
                keys.join(" or ")
            );
        }
    }
    Ok(())
}

fn groups(layers: &[Attention], block_size: usize, dtype: Dtype) -> Result<Vec<Shape>> {
    let one_layer = |parts, heads, head_dim| Shape {
        layers: 1,
        parts,
        heads,
        block_size,
        head_dim,
        dtype,
    };
    let shapes = layers.iter().flat_map(|&attention| match attention {
        Attention::Latent { dim } => vec![one_layer(1, 1, dim)],
        Attention::Heads {
            heads,
            key_dim,
            value_dim,
        } => match key_dim == value_dim {
            true => vec![one_layer(2, heads, key_dim)],
            false => vec![one_layer(1, heads, key_dim), one_layer(1, heads, value_dim)],
        },
    });

    let mut groups: Vec<Shape> = Vec::new();
    for shape in shapes {
        let is_alike = |group: &Shape| shape == one_layer(group.parts, group.heads, group.head_dim);
        match groups.iter_mut().find(|group| is_alike(group)) {
            Some(group) => group.layers += 1,
            None => groups.push(shape),
        }
        ensure!(
            groups.len() <= MAX_GROUPS,
            "its layers have more than {MAX_GROUPS} shapes, which is the limit"
        );
    }
    Ok(groups)
}

fn dtype(config: &Config) -> Option<Dtype> {
    match config.shared(&["dtype", "torch_dtype"])?.value.as_str()? {
        "float16" => Some(Dtype::F16),
        "bfloat16" => Some(Dtype::Bf16),
        "float32" => Some(Dtype::F32),
        _ => None,
    }
}

fn notes(config: &Config) -> Vec<String> {
    let settings = config.settings();
    let mut notes = Vec::new();
    if config.family.is_none() {
        let cause = match config.model_type() {
            Some(name) => format!("anywarp does not know the model type {name:?}"),
            None => "the file has no model_type".to_owned(),
        };
        notes.push(format!(
            "{cause}, so this shape is a guess from the settings that other models use"
        ));
    }
    if dtype(config).is_none() {
        notes.push("the file gives no dtype that a cache can have, so bf16 is assumed".to_owned());
    }
    let quantized = [
        "quantization_config.kv_cache_scheme",
        "quantization_config.kv_cache_quant_algo",
    ];
    if config.shared(&quantized).is_some() {
        notes.push("the file allows a quantized cache, but this is the unquantized one".to_owned());
    }
    let indexer = [
        "index_head_dim",
        "indexer_head_dim",
        "index_num_heads",
        "sparse_attention_config",
    ];
    if settings.find(&indexer).is_some() {
        notes.push("the keys of the sparse-attention indexer are left out".to_owned());
    }
    if settings.find(&["cross_attention_layers"]).is_some() {
        notes.push("the keys and values of cross-attention layers are left out".to_owned());
    }
    notes
}

#[cfg(test)]
mod tests;
