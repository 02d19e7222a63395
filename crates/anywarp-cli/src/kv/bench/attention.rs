//! What each layer of a model caches for one token.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::config::{Config, Setting, Settings};
use super::layer_types::{self, LayerType};

const QUERY_HEADS: &[&str] = &[
    "num_attention_heads",
    "n_head",
    "num_heads",
    "n_heads",
    "attention_heads",
];
const KV_HEADS: &[&str] = &[
    "num_key_value_heads",
    "num_kv_heads",
    "n_head_kv",
    "multi_query_group_num",
    "num_attention_groups",
    "attn_config.kv_n_heads",
];
/// Zamba2 has both `attention_head_dim` and `kv_channels`, and its cache follows the first.
const HEAD_DIM: &[&str] = &[
    "head_dim",
    "attention_head_dim",
    "kv_channels",
    "d_kv",
    "dim_head",
];
const HIDDEN_SIZE: &[&str] = &["hidden_size", "n_embd", "d_model"];

#[derive(Clone, Copy)]
pub(super) enum Attention {
    /// A key and a value for each head.
    Heads {
        heads: usize,
        key_dim: usize,
        value_dim: usize,
    },
    /// MLA's one vector, which all heads share.
    Latent { dim: usize },
}

/// An entry for each layer, which is `None` if the layer has no KV cache.
pub(super) fn of_layers(config: &Config) -> Result<Vec<Option<Attention>>> {
    let types = layer_types::read(config)?;
    let overrides = per_layer_config(&config.settings())?;
    let of_layer = |(index, layer_type)| {
        let mut settings = config.settings();
        match layer_type {
            LayerType::NoKv => return Ok(None),
            LayerType::Sliding => settings.prefer_prefix("swa_"),
            LayerType::Full => {}
        }
        if let Some(object) = overrides.get(&index) {
            settings.override_with(object);
        }
        let layer = Layer {
            config,
            settings,
            index,
            layer_type,
        };
        layer.attention()
    };
    types.into_iter().enumerate().map(of_layer).collect()
}

/// The settings in which single layers differ from the model, by layer.
fn per_layer_config<'a>(settings: &Settings<'a>) -> Result<HashMap<usize, &'a Value>> {
    let Some(Setting { key, value }) = settings.find(&["per_layer_config"]) else {
        return Ok(HashMap::new());
    };
    let malformed = || format!("{key} must map the numbers of layers to their settings");
    let entries = value.as_object().with_context(malformed)?.iter();
    entries
        .map(|(layer, object)| Ok((layer.parse().with_context(malformed)?, object)))
        .collect()
}

struct Layer<'a> {
    config: &'a Config,
    settings: Settings<'a>,
    index: usize,
    layer_type: LayerType,
}

impl Layer<'_> {
    fn attention(&self) -> Result<Option<Attention>> {
        if let Some(skip) = self.settings.find(&["skip"]) {
            ensure!(
                skip.list()?.is_empty(),
                "layer {} skips {}, and anywarp does not know what it then caches",
                self.index,
                skip.value
            );
        }
        if let Some(rank) = self.settings.count(&["kv_lora_rank"])? {
            let dim = rank + self.latent_rope_dim()?;
            return Ok(Some(Attention::Latent { dim }));
        }
        let heads = match self.settings.find(&["block_configs"]) {
            Some(blocks) => self.block_heads(blocks.of_layer(self.index)?.value)?,
            None => Some(self.heads()?),
        };
        let key_dim = self.key_dim()?;
        let value_dim = self.settings.count(&["v_head_dim"])?.unwrap_or(key_dim);
        Ok(heads.map(|heads| Attention::Heads {
            heads,
            key_dim,
            value_dim,
        }))
    }

    /// The part of MLA's vector that holds the position.
    fn latent_rope_dim(&self) -> Result<usize> {
        // Despite its name, this list has 1 for a layer with RoPE.
        if let Some(uses_rope) = self.settings.find(&["no_rope_layers"])
            && uses_rope.of_layer(self.index)?.number()? == 0
        {
            return Ok(0);
        }
        self.settings.required(&["qk_rope_head_dim"])?.number()
    }

    fn heads(&self) -> Result<usize> {
        let settings = &self.settings;
        if settings.flag("multi_query") && !settings.flag("new_decoder_architecture") {
            return Ok(1);
        }
        if settings.flag("attention_k_eq_v")
            && let Some(heads) = self.global("num_global_key_value_heads")?
        {
            return Ok(heads);
        }
        let Some(heads) = settings.count(KV_HEADS)? else {
            return self.query_heads();
        };
        // When transformers saves this family, it leaves the sliding layers' heads unsaid.
        let doubles = self.config.model_type() == Some("mimo_v2_flash")
            && self.layer_type == LayerType::Sliding
            && settings.find(&["swa_num_key_value_heads"]).is_none();
        Ok(if doubles { 2 * heads } else { heads })
    }

    /// The heads of a layer that an architecture search has shaped, if it has kept its attention.
    fn block_heads(&self, block: &Value) -> Result<Option<usize>> {
        let mut settings = self.settings.clone();
        settings.override_with(block);
        if settings.flag("attention.no_op") || settings.flag("attention.replace_with_linear") {
            return Ok(None);
        }
        if let Some(heads) = settings.count(&["attention.num_key_value_heads"])? {
            return Ok(Some(heads));
        }
        let query_heads = self.query_heads()?;
        match settings.count(&["attention.n_heads_in_group"])? {
            Some(group) if query_heads.is_multiple_of(group) => Ok(Some(query_heads / group)),
            _ => bail!(
                "block_configs does not say how many KV heads layer {} has",
                self.index
            ),
        }
    }

    fn key_dim(&self) -> Result<usize> {
        let stated = self.settings.count(HEAD_DIM)?;
        if let Some(dim) = self.global("global_head_dim")?.or(stated) {
            return Ok(dim);
        }
        let hidden_size = self.settings.required(HIDDEN_SIZE)?;
        let dim = hidden_size.count()? / self.query_heads()?;
        ensure!(dim > 0, "{} is less than its heads", hidden_size.key);
        Ok(dim)
    }

    fn query_heads(&self) -> Result<usize> {
        self.settings.required(QUERY_HEADS)?.count()
    }

    /// One of Gemma 4's settings for layers of full attention. `per_layer_config` replaces them.
    fn global(&self, key: &str) -> Result<Option<usize>> {
        let replaced = self.settings.find(&["per_layer_config"]).is_some();
        match self.layer_type {
            LayerType::Full if !replaced => self.settings.count(&[key]),
            _ => Ok(None),
        }
    }
}
