//! The stage that has NVIDIA's assembler judge what `#[gpu_kernel]` emits.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};
use xtask::tools::Tools;

/// Only a kernel that the macro has compiled has this parameter.
const MACRO_PARAMETER: &str = ".param .u64 alarm_word,";

/// The newest PTX that the oldest ptxas knows.
const OLDEST_PTXAS_VERSION: &str = ".version 8.0";

/// The oldest ptxas that we support accepts the PTX of every kernel in the examples and the tests.
/// The PTX is taken from their executables, since only a real build sees shared items and macros.
pub(super) fn assemble(shell: &Shell) -> Result<()> {
    let build = ["--locked", "--workspace", "--tests", "--examples"];
    let messages = cmd!(
        shell,
        "cargo build {build...} --message-format=json-render-diagnostics"
    )
    .read()?;
    let mut modules = BTreeSet::new();
    for line in messages.lines() {
        let message: Value = serde_json::from_str(line)?;
        if let Some(executable) = message["executable"].as_str() {
            let bytes = shell.read_binary_file(executable)?;
            modules.extend(modules_in(&String::from_utf8_lossy(&bytes)).map(str::to_owned));
        }
    }
    ensure!(!modules.is_empty(), "no kernel was found");

    let tools = Tools::new(shell)?;
    let (oldest, newest) = (tools.oldest_ptxas()?, tools.nvcc13()?.join("bin/ptxas"));
    let out = xtask::target_dir(shell).join("kernels");
    shell.remove_path(&out)?;
    let mut jobs = String::new();
    for (number, ptx) in modules.iter().enumerate() {
        let file = out.join(format!("{number}.ptx"));
        shell.write_file(&file, ptx)?;
        // Each is assembled for the oldest GPU that it claims to run on.
        let arch = ptx.lines().find_map(|line| line.strip_prefix(".target "));
        let arch = arch.with_context(|| format!("{} has no .target", file.display()))?;
        let is_old = ptx.lines().next() <= Some(OLDEST_PTXAS_VERSION);
        let ptxas = if is_old { &oldest } else { &newest };
        for word in [
            ptxas.display().to_string(),
            format!("-arch={arch}"),
            file.display().to_string(),
        ] {
            jobs += &format!("{word}\0");
        }
    }
    println!("assembling {} kernels", modules.len());
    let cores = std::thread::available_parallelism()?.to_string();
    let script = r#""$0" --warning-as-error -o /dev/null "$1" "$2""#;
    cmd!(shell, "xargs -0 -n 3 -P {cores} sh -c {script}")
        .stdin(jobs)
        .run()?;
    Ok(())
}

/// Each module runs from its `.version` to the end of its one entry.
fn modules_in(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(MACRO_PARAMETER).filter_map(|(at, _)| {
        let start = text[..at].rfind(".version ")?;
        let end = at + text[at..].find("\n}\n")? + "\n}\n".len();
        // The compiler's own executable has the pieces from which it prints a module.
        let is_text = !text[start..end].contains(['\0', char::REPLACEMENT_CHARACTER]);
        is_text.then(|| &text[start..end])
    })
}
