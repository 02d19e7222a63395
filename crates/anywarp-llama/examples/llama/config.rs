//! A model's `config.json`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use anywarp::ops::{Bits, Llama3Scaling, Rope};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(crate) struct Config {
    model_type: String,
    pub(crate) vocab_size: usize,
    pub(crate) hidden_size: usize,
    pub(crate) intermediate_size: usize,
    pub(crate) num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    pub(crate) rms_norm_eps: f32,
    #[serde(default)]
    pub(crate) tie_word_embeddings: bool,
    /// What to quantise the weights to as they are loaded. No file says this.
    #[serde(skip)]
    pub(crate) bits: Option<Bits>,
    /// Whatever has several spellings or forms.
    #[serde(flatten)]
    rest: Value,
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || Self::from_json(serde_json::from_slice(&fs::read(path)?)?);
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    /// The shapes of a well-known model, or else of the `config.json` at this path.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let (hidden, intermediate, layers, heads) = match name {
            "llama-3.2-1b" => (2048, 8192, 16, 32),
            "llama-3.2-3b" => (3072, 8192, 28, 24),
            "llama-3.1-8b" => (4096, 14336, 32, 32),
            _ if name.ends_with(".json") => return Self::read(name.as_ref()),
            _ => bail!("give llama-3.2-1b, llama-3.2-3b, llama-3.1-8b, or a config.json"),
        };
        Self::from_json(json!({
            "model_type": "llama", "vocab_size": 128_256, "hidden_size": hidden,
            "intermediate_size": intermediate, "num_hidden_layers": layers,
            "num_attention_heads": heads, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
            "rope_theta": 500_000, "tie_word_embeddings": hidden < 4096,
        }))
    }

    pub(crate) fn from_json(json: Value) -> Result<Self> {
        let config: Self = serde_json::from_value(json)?;
        let Self {
            model_type, rest, ..
        } = &config;
        ensure!(
            ["llama", "mistral"].contains(&&**model_type),
            "{model_type} is no Llama"
        );
        ensure!(config.num_attention_heads > 0, "the model has no heads");
        for (key, usual) in [
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("hidden_act", json!("silu")),
            ("quantization_config", Value::Null),
        ] {
            let value = &rest[key];
            ensure!(
                value.is_null() || *value == usual,
                "{key} is {value}, which is not supported"
            );
        }
        Ok(config)
    }

    pub(crate) fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub(crate) fn head_dim(&self) -> usize {
        self.head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The elements of one token's queries.
    pub(crate) fn query_len(&self) -> usize {
        self.num_attention_heads * self.head_dim()
    }

    /// The elements of one token's keys, and of its values.
    pub(crate) fn key_len(&self) -> usize {
        self.kv_heads() * self.head_dim()
    }

    /// The longest sequence in which every token attends to all before it.
    pub(crate) fn window(&self) -> u64 {
        self.rest["sliding_window"].as_u64().unwrap_or(u64::MAX)
    }

    pub(crate) fn ends_text(&self, token: u32) -> bool {
        match &self.rest["eos_token_id"] {
            Value::Array(several) => several.contains(&token.into()),
            one => *one == token,
        }
    }

    pub(crate) fn rope(&self) -> Result<Rope> {
        let rope = self
            .rest
            .get("rope_parameters")
            .unwrap_or(&self.rest["rope_scaling"]);
        let number = |key: &str| {
            let value = rope[key].as_f64().or(self.rest[key].as_f64());
            value.with_context(|| format!("the model's config lacks {key}"))
        };
        let scaling = match rope["rope_type"].as_str().or(rope["type"].as_str()) {
            None | Some("default") => None,
            Some("llama3") => Some(Llama3Scaling {
                factor: number("factor")?,
                low_frequency_factor: number("low_freq_factor")?,
                high_frequency_factor: number("high_freq_factor")?,
                original_positions: number("original_max_position_embeddings")? as usize,
            }),
            Some(other) => bail!("the rotations of type {other} are not supported"),
        };
        Ok(Rope {
            dim: self.head_dim(),
            base: number("rope_theta").unwrap_or(10_000.0),
            scaling,
        })
    }
}
