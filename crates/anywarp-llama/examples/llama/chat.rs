//! A model's chat template.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};

use super::config::read_json;

/// Stands for each of the model's answers, which are not known yet.
const ANSWER: &str = "\u{fffc}answer\u{fffc}";

/// Takes the prompts as a user's messages, and gives the text that goes before each of the answers.
pub(crate) fn apply_template(folder: &Path, prompts: &[String]) -> Result<Vec<String>> {
    let settings = read_json(&folder.join("tokenizer_config.json"))?;
    let template = fs::read_to_string(folder.join("chat_template.jinja"))
        .ok()
        .or_else(|| default_template(&settings["chat_template"]).map(String::from))
        .context("the model has no chat template, so leave out --chat")?;

    let mut messages = Vec::new();
    for prompt in prompts {
        messages.push(json!({ "role": "user", "content": prompt }));
        messages.push(json!({ "role": "assistant", "content": ANSWER }));
    }
    messages.pop();
    let token = |name: &str| {
        let token = settings[name].get("content").unwrap_or(&settings[name]);
        token.as_str().unwrap_or_default()
    };
    let variables = json!({
        "messages": messages, "add_generation_prompt": true, "tools": null,
        "bos_token": token("bos_token"), "eos_token": token("eos_token"),
    });
    let text = (environment().render_str(&template, variables))
        .context("cannot apply the chat template")?;
    let texts: Vec<_> = text.split(ANSWER).map(String::from).collect();
    ensure!(
        texts.len() == prompts.len(),
        "the chat template changes earlier answers, so give only one prompt"
    );
    Ok(texts)
}

/// A tokenizer has one template, or a list of named ones.
fn default_template(templates: &Value) -> Option<&str> {
    match templates {
        Value::Array(named) => {
            named.iter().find(|it| it["name"] == "default")?["template"].as_str()
        }
        one => one.as_str(),
    }
}

/// Jinja as transformers sets it up.
fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment
}
