//! Runs a model of the Llama family, as Hugging Face stores it, and prints its text as it comes.
//!
//! ```sh
//! cargo run --release --example llama -- SmolLM2-135M-Instruct --chat --prompt "What is a GPU?"
//! cargo run --release --example llama -- --random llama-3.2-1b --tokens 256
//! ```

pub(crate) mod chat;
mod checkpoint;
pub(crate) mod config;
pub(crate) mod conversation;
mod kernels;
pub(crate) mod model;
mod prefill;
pub(crate) mod weights;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use anywarp::Device;
use anywarp::kv::Mover;
use anywarp::ops::Bits;
use clap::Parser;
use tokenizers::Tokenizer;

use self::config::Config;
use self::conversation::Conversation;
use self::model::Model;
use self::weights::Weights;

/// Continues each prompt with a model's likeliest tokens.
#[derive(Parser)]
pub(crate) struct Options {
    /// A folder with config.json, tokenizer.json and .safetensors files.
    #[arg(required_unless_present = "random")]
    folder: Option<PathBuf>,
    /// Uses random weights in the shapes of llama-3.2-1b, llama-3.2-3b, llama-3.1-8b or a config.json.
    #[arg(long, value_name = "MODEL", conflicts_with = "folder")]
    random: Option<String>,
    /// The text to continue. Each further one is added after the model's answer to the last.
    #[arg(long, default_value = "Once upon a time")]
    prompt: Vec<String>,
    /// Takes each prompt as a user's message, and applies the model's chat template.
    #[arg(long, conflicts_with = "random")]
    chat: bool,
    /// The most tokens to generate for each prompt.
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// Moves the conversation's cache to the host and back before each answer.
    #[arg(long)]
    offload: bool,
    /// Quantises the weights to 4 or 8 bits as they are loaded.
    #[arg(long, value_parser = parse_bits)]
    bits: Option<Bits>,
}

fn parse_bits(text: &str) -> Result<Bits, &'static str> {
    match text {
        "4" => Ok(Bits::Four),
        "8" => Ok(Bits::Eight),
        _ => Err("give 4 or 8"),
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    run(&Device::auto()?, &options, &mut io::stdout())
}

pub(crate) fn run(device: &Device, options: &Options, out: &mut impl Write) -> Result<()> {
    let (config, weights, tokenizer) = load(device, options)?;
    let texts = match &options.folder {
        Some(folder) if options.chat => chat::apply_template(folder, &options.prompt)?,
        _ => options.prompt.clone(),
    };
    let mut prompts = Vec::new();
    for (turn, text) in texts.iter().enumerate() {
        // A template writes the token that starts a text itself.
        let starts_text = turn == 0 && !options.chat;
        prompts.push(match &tokenizer {
            Some(it) => (it.encode(&**text, starts_text).map_err(Error::from_boxed)?)
                .get_ids()
                .to_vec(),
            None => vec![0; text.split_whitespace().count()],
        });
    }
    let limit = usize::from(options.tokens);
    let room = prompts.iter().map(|prompt| prompt.len() + limit).sum();
    let mut conversation = Conversation::new(device, Model::new(device, config, weights, room)?)?;
    let mut mover = options.offload.then(|| Mover::new(device)).transpose()?;

    let (mut generated, mut time) = (0, Duration::ZERO);
    for (text, prompt) in texts.iter().zip(prompts) {
        conversation.append(&prompt)?;
        if let Some(mover) = &mut mover {
            let on_host = conversation.offload(mover)?;
            conversation.resume(mover, &on_host)?;
        }
        // The decoder starts from the prompt, so that it knows whether a space is due.
        let mut decoder = tokenizer.as_ref().map(|it| it.decode_stream(false));
        if let Some(decoder) = &mut decoder {
            prompt
                .iter()
                .try_for_each(|&token| decoder.step(token).map(drop))
                .map_err(Error::from_boxed)?;
            write!(out, "{text}")?;
        }
        let start = Instant::now();
        generated += conversation.generate(limit, |token| {
            if let Some(decoder) = &mut decoder {
                write!(
                    out,
                    "{}",
                    decoder
                        .step(token)
                        .map_err(Error::from_boxed)?
                        .unwrap_or_default()
                )?;
            }
            Ok(out.flush()?)
        })?;
        time += start.elapsed();
    }
    let speed = generated as f64 / time.as_secs_f64();
    Ok(writeln!(
        out,
        "\n{generated} tokens on {device}, at {speed:.1} tokens/s"
    )?)
}

fn load(device: &Device, options: &Options) -> Result<(Config, Weights, Option<Tokenizer>)> {
    let mut config = match &options.folder {
        Some(folder) => Config::read(&folder.join("config.json"))?,
        None => Config::named(options.random.as_deref().unwrap_or_default())?,
    };
    config.bits = options.bits;
    let Some(folder) = &options.folder else {
        let weights = Weights::random(device, &config)?;
        return Ok((config, weights, None));
    };
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json")).map_err(Error::from_boxed);
    let mut tokenizer = tokenizer.context("cannot read tokenizer.json")?;
    // A file may keep these settings from training.
    tokenizer
        .with_padding(None)
        .with_truncation(None)
        .map_err(Error::from_boxed)?;
    let weights = Weights::read(device, &config, folder)?;
    Ok((config, weights, Some(tokenizer)))
}
