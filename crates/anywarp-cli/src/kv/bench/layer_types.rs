//! Which of a model's layers keep keys and values. Each family has its own way to say so.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::config::{Config, Setting, Settings};

const LAYERS: &[&str] = &["num_hidden_layers", "n_layer", "num_layers", "n_layers"];
/// The deepest real models have a few hundred.
const MAX_LAYERS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LayerType {
    Full,
    Sliding,
    /// A recurrent or feed-forward layer, or one that reads another's keys and values.
    NoKv,
}

pub(super) fn read(config: &Config) -> Result<Vec<LayerType>> {
    let settings = config.settings();
    let mut types = match listed(&settings)? {
        Some(types) => types,
        None => by_rule(&settings, layer_count(config)?)?,
    };
    ensure!(
        types.len() <= MAX_LAYERS,
        "it has {} layers, which is over the limit of 10,000",
        types.len()
    );

    let shared = settings.number("num_kv_shared_layers")?.unwrap_or(0);
    let first_shared = (types.len().checked_sub(shared))
        .context("num_kv_shared_layers is more than the number of layers")?;
    types[first_shared..].fill(LayerType::NoKv);

    if let Some(sources) = settings.find(&["kv_source_layers"]) {
        for (layer, layer_type) in types.iter_mut().enumerate() {
            if sources.of_layer(layer)?.number()? != layer {
                *layer_type = LayerType::NoKv;
            }
        }
    }
    // These attend to an image, so their keys and values do not grow with the text.
    if let Some(cross) = settings.find(&["cross_attention_layers"]) {
        for layer in layer_numbers(cross, 0, types.len())? {
            types[layer] = LayerType::NoKv;
        }
    }
    Ok(types)
}

fn layer_count(config: &Config) -> Result<usize> {
    let layers = config.settings().required(LAYERS)?;
    Ok(match (config.model_type(), layers.key) {
        // Each of these has two attention blocks, which are cached as two layers.
        (Some("longcat_flash"), "num_layers") => 2 * layers.count()?,
        _ => layers.count()?,
    })
}

/// The types, if the file has an entry for each layer.
fn listed(settings: &Settings) -> Result<Option<Vec<LayerType>>> {
    use LayerType::{Full, NoKv, Sliding};
    let Some(list) = settings.find(&[
        "layer_types",
        "layers_block_type",
        "hybrid_override_pattern",
        "hybrid_layer_pattern",
        "attn_type_list",
    ]) else {
        return Ok(None);
    };
    let key = list.key;
    let numbered = |types: [LayerType; 2]| {
        let of_entry = |entry: Setting| {
            let found = types.get(entry.number()?).copied();
            found.with_context(|| unknown(entry.value, key))
        };
        list.list()?.into_iter().map(of_entry).collect()
    };
    let types: Result<Vec<_>> = match (key, list.value.as_str()) {
        ("hybrid_override_pattern", Some(letters)) => (letters.chars())
            .map(|letter| match letter {
                '*' => Ok(Full),
                'M' | 'E' | '-' => Ok(NoKv),
                _ => bail!(unknown(format_args!("{letter:?}"), key)),
            })
            .collect(),
        ("hybrid_layer_pattern", _) => numbered([Full, Sliding]),
        ("attn_type_list", _) => numbered([NoKv, Full]),
        _ => list.list()?.into_iter().map(named).collect(),
    };
    let mut types = types?;

    if let Some(layers) = settings.count(LAYERS)? {
        // Some lists go on to the layers that draft tokens for speculative decoding.
        let drafting = settings.number("num_nextn_predict_layers")?.unwrap_or(0);
        ensure!(
            [layers, layers + drafting].contains(&types.len()),
            "{key} has {} entries, but the model has {layers} layers",
            types.len()
        );
        types.truncate(layers);
    }
    Ok(Some(types))
}

/// The types, if the file has a rule for them, or the numbers of its attention layers.
fn by_rule(settings: &Settings, layers: usize) -> Result<Vec<LayerType>> {
    let attention_where = |attends: &dyn Fn(usize) -> bool| {
        let type_of = |layer| match attends(layer) {
            true => LayerType::Full,
            false => LayerType::NoKv,
        };
        Ok((0..layers).map(type_of).collect())
    };
    for (key, first) in [
        ("attn_layer_indices", 0),
        ("full_attn_idxs", 0),
        ("linear_attn_config.full_attn_layers", 1),
    ] {
        if let Some(list) = settings.find(&[key]) {
            let numbers = layer_numbers(list, first, layers)?;
            return attention_where(&|layer| numbers.contains(&layer));
        }
    }
    if let Some(interval) = settings.count(&["full_attention_interval"])? {
        return attention_where(&|layer| (layer + 1) % interval == 0);
    }
    if let Some(period) = settings.count(&["attn_layer_period"])? {
        let offset = settings.required(&["attn_layer_offset"])?.number()?;
        return attention_where(&|layer| layer % period == offset);
    }
    if let Some(cycle) = settings.find(&["block_types"]) {
        let cycle = cycle.list()?.into_iter().cycle();
        return cycle.take(layers).map(named).collect();
    }
    Ok(vec![LayerType::Full; layers])
}

fn named(name: Setting) -> Result<LayerType> {
    Ok(match name.value.as_str().unwrap_or_default() {
        // A hybrid layer has recurrent state as well as attention.
        "full_attention" | "attention" | "chunked_attention" | "hybrid" => LayerType::Full,
        "indexed_attention"
        | "deepseek_sparse_attention"
        | "qwen_sparse_attention"
        | "minimax_m3_sparse" => LayerType::Full,
        "sliding_attention" | "hybrid_sliding" => LayerType::Sliding,
        "linear_attention" | "mamba" | "recurrent" | "conv" | "mlp" | "moe" => LayerType::NoKv,
        _ => bail!(unknown(name.value, name.key)),
    })
}

fn unknown(layer_type: impl std::fmt::Display, key: &str) -> String {
    format!("{key} has the layer type {layer_type}, and anywarp does not know what that caches")
}

/// The layers in a list that calls the first layer `first`, numbered from 0.
fn layer_numbers(list: Setting, first: usize, layers: usize) -> Result<HashSet<usize>> {
    let from_zero = |entry: Setting| {
        let number = entry.number()?;
        ensure!(
            (first..first + layers).contains(&number),
            "{} names layer {number}, but the model has {layers} layers",
            list.key
        );
        Ok(number - first)
    };
    list.list()?.into_iter().map(from_zero).collect()
}
