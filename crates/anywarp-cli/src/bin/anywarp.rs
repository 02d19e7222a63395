//! The `anywarp` command.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    anywarp_cli::main(env::args_os()).into()
}
