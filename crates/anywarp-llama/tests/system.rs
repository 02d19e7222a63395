//! The example, on a real model.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use anywarp::{CheckLevel, CpuSettings, Device};
use clap::Parser;

#[allow(dead_code)]
#[path = "../examples/llama/main.rs"]
mod llama;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn download() -> Result<PathBuf> {
    let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(MODEL);
    fs::create_dir_all(&folder)?;
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        let (file, partial) = (folder.join(name), folder.join("partial"));
        if !file.exists() {
            let url = format!("{hub}/{MODEL}/resolve/main/{name}");
            let mut curl = Command::new("curl");
            curl.args([
                "--fail",
                "--location",
                "--silent",
                "--show-error",
                "--retry",
                "3",
                &url,
            ]);
            ensure!(
                curl.arg("--output").arg(&partial).status()?.success(),
                "cannot download {url}"
            );
            fs::rename(partial, file)?;
        }
    }
    Ok(folder)
}

/// The text is from transformers 5.17 by `generate(max_new_tokens=4, do_sample=False)` after each
/// prompt. It is the same in `float32` and `bfloat16`, which differ where two logits are close.
#[test]
#[ignore = "downloads a model of 270 MB"]
fn it_gives_the_greedy_tokens_of_transformers() -> Result<()> {
    let folder = download()?.display().to_string();
    let prompts = [
        "--prompt=The capital of France is",
        "--prompt= big. The capital of Italy is",
    ];
    let arguments = ["llama", &folder, "--tokens=4", "--offload"]
        .into_iter()
        .chain(prompts);
    // The other tests check these kernels, and would take minutes to at this size.
    let device = Device::auto_with(CpuSettings {
        check: CheckLevel::Off,
        ..CpuSettings::default()
    })?;
    let mut out = Vec::new();
    llama::run(&device, &llama::Options::parse_from(arguments), &mut out)?;
    assert_eq!(
        String::from_utf8(out)?.lines().next(),
        Some("The capital of France is Paris. Paris is big. The capital of Italy is Rome. Rome is")
    );
    Ok(())
}
