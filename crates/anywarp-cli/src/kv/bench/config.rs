//! A transformers `config.json`, and what is known about each family of models.
//!
//! A file may leave a setting out, and transformers then takes the default of the model's family.
//! `families.json` lists the known families by `model_type`, each with the defaults that bear on its
//! cache. Add a family only once its shape agrees with the cache that a forward pass leaves.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiter::JsonValue;
use serde::Deserialize;
use serde_json::Value;

/// Real configurations are a few KiB. This refuses a file of weights at once.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Far above any real number of layers or heads, and any real width.
const MAX_NUMBER: usize = 1_000_000;

/// A model that also takes images or sound describes its language model under one of these.
const LANGUAGE_MODEL: &[&str] = &["text_config", "llm_config", "language_config"];

pub(super) struct Config {
    json: Value,
    /// `None` if the model's family is not in `families.json`.
    pub(super) family: Option<Family>,
}

#[derive(Deserialize)]
pub(super) struct Family {
    /// Its models have no KV cache, although they have settings for heads.
    #[serde(default)]
    pub(super) no_kv_cache: bool,
    /// Settings whose defaults transformers computes, so that the file must have them. Each is a
    /// list of the keys that can stand for it.
    #[serde(default)]
    pub(super) needs: Vec<Vec<String>>,
    #[serde(flatten)]
    defaults: Value,
}

impl Config {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE_BYTES,
            "it is over the limit of 4 MiB"
        );
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
    }

    /// Reads JSON as Python writes it, which may have `Infinity` and `NaN`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let allow_inf_nan = true;
        let json = JsonValue::parse(text.as_bytes(), allow_inf_nan)
            .map_err(|error| anyhow!(error.description(text.as_bytes())))?;
        let json = to_value(&json);
        let mut families: HashMap<String, Family> =
            serde_json::from_str(include_str!("families.json"))?;
        let mut config = Self { json, family: None };
        config.family = config.model_type().and_then(|name| families.remove(name));
        Ok(config)
    }

    /// The name of the language model's family.
    pub(super) fn model_type(&self) -> Option<&str> {
        self.shared(&["model_type"])?.value.as_str()
    }

    /// A setting that the language model has, or else takes from the whole model.
    pub(super) fn shared<'a>(&'a self, keys: &[&'a str]) -> Option<Setting<'a>> {
        let mut objects = [self.language_model(), &self.json].into_iter();
        objects.find_map(|object| Settings(vec![Source::new(object)]).find(keys))
    }

    /// The language model's settings, and behind them its family's defaults.
    pub(super) fn settings(&self) -> Settings<'_> {
        let mut sources = vec![Source::new(self.language_model())];
        sources.extend((self.family.iter()).map(|family| Source::new(&family.defaults)));
        Settings(sources)
    }

    fn language_model(&self) -> &Value {
        let mut parts = LANGUAGE_MODEL.iter().map(|key| &self.json[key]);
        parts.find(|part| part.is_object()).unwrap_or(&self.json)
    }
}

/// A number that `Value` cannot hold becomes text, which is an error only in a setting that is used.
fn to_value(json: &JsonValue) -> Value {
    match json {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(flag) => Value::from(*flag),
        JsonValue::Int(number) => Value::from(*number),
        JsonValue::Float(number) if number.is_finite() => Value::from(*number),
        JsonValue::Float(number) => Value::from(number.to_string()),
        JsonValue::BigInt(number) => Value::from(number.to_string()),
        JsonValue::Str(text) => Value::from(text.as_ref()),
        JsonValue::Array(items) => items.iter().map(to_value).collect(),
        JsonValue::Object(entries) => (entries.iter())
            .map(|(key, value)| (key.as_ref(), to_value(value)))
            .collect(),
    }
}

/// Places in which to look a setting up. The first that mentions the setting decides.
#[derive(Clone)]
pub(super) struct Settings<'a>(Vec<Source<'a>>);

#[derive(Clone, Copy)]
struct Source<'a> {
    object: &'a Value,
    /// What this source puts before each key.
    prefix: &'static str,
}

impl<'a> Source<'a> {
    fn new(object: &'a Value) -> Self {
        Self { object, prefix: "" }
    }

    /// The value of `key`, in which dots lead into nested objects.
    fn get(&self, key: &str) -> Option<&'a Value> {
        let path = format!("{}{key}", self.prefix);
        path.split('.')
            .try_fold(self.object, |object, name| object.get(name))
    }
}

impl<'a> Settings<'a> {
    /// Puts the settings in `object` ahead of all others.
    pub(super) fn override_with(&mut self, object: &'a Value) {
        self.0.insert(0, Source::new(object));
    }

    /// Puts the settings whose keys start with `prefix` ahead of those without it.
    pub(super) fn prefer_prefix(&mut self, prefix: &'static str) {
        let prefixed = self.0.iter().map(|&source| Source { prefix, ..source });
        self.0 = prefixed.chain(self.0.iter().copied()).collect();
    }

    /// The setting that families spell as any of `keys`. As in Python, a null hides a default.
    pub(super) fn find(&self, keys: &[&'a str]) -> Option<Setting<'a>> {
        let mentions = |source: &&Source| {
            let mut values = keys.iter().filter_map(|key| source.get(key));
            values.any(|value| source.prefix.is_empty() || !value.is_null())
        };
        let source = self.0.iter().find(mentions)?;
        keys.iter().find_map(|&key| {
            let value = source.get(key).filter(|value| !value.is_null())?;
            Some(Setting { key, value })
        })
    }

    pub(super) fn flag(&self, key: &'a str) -> bool {
        self.find(&[key]).is_some_and(|flag| flag.value == true)
    }

    /// A whole number, which may be 0.
    pub(super) fn number(&self, key: &'a str) -> Result<Option<usize>> {
        self.find(&[key]).map(Setting::number).transpose()
    }

    /// A whole number from 1.
    pub(super) fn count(&self, keys: &[&'a str]) -> Result<Option<usize>> {
        self.find(keys).map(Setting::count).transpose()
    }

    pub(super) fn required(&self, keys: &[&'a str]) -> Result<Setting<'a>> {
        self.find(keys)
            .with_context(|| format!("it has no {}", keys[0]))
    }
}

/// A value, with its key for error messages.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) key: &'a str,
    pub(super) value: &'a Value,
}

impl<'a> Setting<'a> {
    /// A whole number, which may be 0.
    pub(super) fn number(self) -> Result<usize> {
        self.at_least(0)
    }

    /// A whole number from 1.
    pub(super) fn count(self) -> Result<usize> {
        self.at_least(1)
    }

    fn at_least(self, least: usize) -> Result<usize> {
        let Self { key, value } = self;
        let allowed = least as f64..=MAX_NUMBER as f64;
        match value.as_f64() {
            Some(n) if n.fract() == 0.0 && allowed.contains(&n) => Ok(n as usize),
            _ => bail!("{key} is {value}, but must be a whole number from {least} to 1,000,000"),
        }
    }

    pub(super) fn list(self) -> Result<Vec<Setting<'a>>> {
        let Self { key, value } = self;
        let items = value.as_array();
        let items = items.with_context(|| format!("{key} is {value}, but must be a list"))?;
        Ok(items.iter().map(|value| Self { key, value }).collect())
    }

    /// The entry for `layer`, in a list that has one for each layer.
    pub(super) fn of_layer(self, layer: usize) -> Result<Setting<'a>> {
        let key = self.key;
        let value = self.value.get(layer);
        let value = value.with_context(|| format!("{key} has no entry for layer {layer}"))?;
        Ok(Self { key, value })
    }
}
