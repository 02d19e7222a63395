//! A model's `config.json`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use anywarp::ops::{Attention, Bits, Llama3Scaling, Mask, Rope};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) struct Config {
    pub(crate) vocab_size: usize,
    pub(crate) hidden_size: usize,
    pub(crate) intermediate_size: usize,
    pub(crate) num_hidden_layers: usize,
    pub(crate) num_attention_heads: usize,
    pub(crate) num_key_value_heads: usize,
    pub(crate) head_dim: usize,
    pub(crate) rms_norm_eps: f32,
    pub(crate) tie_word_embeddings: bool,
    pub(crate) rope: Rope,
    mask: Mask,
    /// The tokens with which the model ends its text.
    pub(crate) end_tokens: Vec<u32>,
    /// What to quantise the weights to as they are loaded. No file says this.
    pub(crate) bits: Option<Bits>,
}

pub(crate) fn read_json(path: &Path) -> Result<Value> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut config = Self::from_json(&read_json(path)?)
            .with_context(|| format!("cannot use {}", path.display()))?;
        // Many chat models name the token that ends a turn only here.
        let generation = path.with_file_name("generation_config.json");
        if generation.exists() {
            config
                .end_tokens
                .extend(end_tokens(&read_json(&generation)?));
        }
        Ok(config)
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
        Self::from_json(&json!({
            "model_type": "llama", "vocab_size": 128_256, "hidden_size": hidden,
            "intermediate_size": intermediate, "num_hidden_layers": layers,
            "num_attention_heads": heads, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
            "rope_theta": 500_000, "tie_word_embeddings": hidden < 4096,
        }))
    }

    /// What is absent has transformers' default.
    pub(crate) fn from_json(json: &Value) -> Result<Self> {
        let family = &json["model_type"];
        let mask = match (family.as_str(), json.get("sliding_window")) {
            (Some("llama"), _) | (Some("mistral"), Some(Value::Null)) => Mask::Causal,
            (Some("mistral"), _) => Mask::Window(size(json, "sliding_window", Some(4096))?),
            _ => bail!("model_type is {family}, and only llama and mistral are supported"),
        };
        for (key, usual) in [
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("hidden_act", json!("silu")),
            ("quantization_config", Value::Null),
        ] {
            let value = &json[key];
            ensure!(
                value.is_null() || *value == usual,
                "{key} is {value}, which is not supported"
            );
        }
        let hidden_size = size(json, "hidden_size", None)?;
        let heads = size(json, "num_attention_heads", None)?;
        let head_dim = size(json, "head_dim", Some(hidden_size / heads))?;
        Ok(Self {
            vocab_size: size(json, "vocab_size", None)?,
            hidden_size,
            intermediate_size: size(json, "intermediate_size", None)?,
            num_hidden_layers: size(json, "num_hidden_layers", None)?,
            num_attention_heads: heads,
            num_key_value_heads: size(json, "num_key_value_heads", Some(heads))?,
            head_dim,
            rms_norm_eps: json["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32,
            tie_word_embeddings: json["tie_word_embeddings"] == true,
            rope: rope(json, head_dim)?,
            mask,
            end_tokens: end_tokens(json),
            bits: None,
        })
    }

    /// The elements of one token's queries.
    pub(crate) fn query_len(&self) -> usize {
        self.num_attention_heads * self.head_dim
    }

    /// The elements of one token's keys, and of its values.
    pub(crate) fn key_len(&self) -> usize {
        self.num_key_value_heads * self.head_dim
    }

    pub(crate) fn attention(&self) -> Attention {
        Attention::new(self.head_dim, self.mask)
    }
}

fn size(json: &Value, key: &str, default: Option<usize>) -> Result<usize> {
    let size = match &json[key] {
        Value::Null => default,
        value => value.as_u64().map(|it| it as usize),
    };
    size.filter(|size| (1..=1 << 24).contains(size))
        .with_context(|| format!("{key} must be from 1 to 2^24, but is {}", json[key]))
}

fn end_tokens(json: &Value) -> Vec<u32> {
    let ids = &json["eos_token_id"];
    let one = || Vec::from_iter(u32::deserialize(ids));
    Vec::deserialize(ids).unwrap_or_else(|_| one())
}

/// transformers 5 keeps these numbers in `rope_parameters`. Before, they were in `rope_scaling` and at
/// the top.
fn rope(json: &Value, dim: usize) -> Result<Rope> {
    let places = [&json["rope_scaling"], &json["rope_parameters"], json];
    let find = |key: &str| {
        places
            .iter()
            .find_map(|it| it.get(key).filter(|it| !it.is_null()))
    };
    let number = |key: &str| {
        let value = find(key).and_then(Value::as_f64);
        value.with_context(|| format!("the rotations lack their {key}"))
    };
    let scaling = match find("rope_type").or(find("type")).and_then(Value::as_str) {
        None | Some("default") => None,
        Some("llama3") => Some(Llama3Scaling {
            factor: number("factor")?,
            low_frequency_factor: number("low_freq_factor")?,
            high_frequency_factor: number("high_freq_factor")?,
            original_positions: number("original_max_position_embeddings")? as usize,
        }),
        Some(other) => bail!("rope_type is {other}, and only default and llama3 are supported"),
    };
    let base = number("rope_theta").unwrap_or(10_000.0);
    Ok(Rope { dim, base, scaling })
}
