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

/// On a machine with no network, `ANYWARP_SMOLLM2` can name a folder that has the model.
fn download() -> Result<PathBuf> {
    if let Some(folder) = env::var_os("ANYWARP_SMOLLM2") {
        return Ok(folder.into());
    }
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

mod it_gives_the_greedy_tokens_of_transformers {
    use super::*;

    #[test]
    #[ignore = "downloads a model of 270 MB"]
    fn cpu() -> Result<()> {
        // The other tests check these kernels, and would take minutes to at this size.
        check_greedy_tokens(&Device::cpu_with(CpuSettings {
            check: CheckLevel::Off,
            ..CpuSettings::default()
        })?)
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn gpu() -> Result<()> {
        check_greedy_tokens(&Device::gpu(0)?)
    }
}

/// The text is from transformers 5.17 by `generate(max_new_tokens=4, do_sample=False)` after each
/// prompt. It is the same in `float32` and `bfloat16`, which differ where two logits are close.
fn check_greedy_tokens(device: &Device) -> Result<()> {
    let folder = download()?.display().to_string();
    let prompts = [
        "--prompt=The capital of France is",
        "--prompt= big. The capital of Italy is",
    ];
    let arguments = ["llama", &folder, "--tokens=4", "--offload"]
        .into_iter()
        .chain(prompts);
    let mut out = Vec::new();
    llama::run(device, &llama::Options::parse_from(arguments), &mut out)?;
    assert_eq!(
        String::from_utf8(out)?.lines().next(),
        Some("The capital of France is Paris. Paris is big. The capital of Italy is Rome. Rome is")
    );
    Ok(())
}
