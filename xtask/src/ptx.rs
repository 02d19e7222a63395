//! `cargo xtask ptx`: `anywarp ptx` for this workspace, with the compilers in `target/tools`.

use anyhow::Result;
pub(crate) use anywarp_ptx_build::Mode;
use anywarp_ptx_build::Project;
use xshell::Shell;

const CONFIG: &str = "cuda-src/kernels.toml";

pub(crate) fn run(shell: &Shell, mode: Mode) -> Result<()> {
    let project = Project::open(&shell.current_dir().join(CONFIG), "cargo xtask ptx")?;
    let summary = project.run(mode, &xtask::target_dir(shell).join("tools"))?;
    println!("{} PTX files are up to date", summary.files);
    Ok(())
}
