//! `anywarp kv convert`: the arguments, progress bar and report around `anywarp-kv-files`.

mod interrupt;

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Write};
use std::ops::{ControlFlow, RangeInclusive};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use anywarp_kv_files::{Cache, Error, Form, Sharding, Source};
use clap::{ValueEnum, value_parser};
use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressStyle};

use self::interrupt::Interrupts;

const DEFAULT_BLOCK_SIZE: usize = 16;

/// Work that is done by now shows no progress bar.
const QUIET_TIME: Duration = Duration::from_millis(300);

const EXAMPLES: &str = "\
Examples:
  Shard a cache saved from transformers for three ranks:
    anywarp kv convert cache.safetensors --to universal --tp 3 --out blocks/
  Change the number of ranks and the block size:
    anywarp kv convert blocks/ --to universal --tp 6 --block-size 64 --out six/
  Join the ranks again:
    anywarp kv convert blocks/ --to layers --out restored.safetensors
  Give a cache back to the program that saved it, such as mlx-lm, under that program's names:
    anywarp kv convert blocks/ --to original --out prompt.safetensors

The work runs on a GPU if there is one, else on the CPU. ANYWARP_DEVICE=cpu|gpu|gpu:N chooses.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A safetensors file of layers (or several that share the layers out), or a folder of ranks
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    /// The form to write
    #[arg(long, value_name = "FORM")]
    to: To,

    /// Tensor-parallel ranks: a divisor of the head count, or a multiple to replicate heads [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=Sharding::MAX_RANKS as i64))]
    tp: Option<u32>,

    /// Tokens in a block [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    block_size: Option<u32>,

    /// The file or folder to write. Only an earlier output or an empty folder is replaced
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum To {
    /// A folder with one file of blocks for each rank
    Universal,
    /// One file with each layer's keys and values, as transformers holds them
    Layers,
    /// One file with the names and shapes that the cache had before its first conversion
    Original,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    let form = args.form()?;
    let source = Source::open(&args.inputs)?;
    let cache = source.cache();
    let device = super::device()?;

    let interrupts = Interrupts::watch()?;
    let bar = progress_bar(cache.bytes());
    let outcome = source.convert_with_progress(&device, form, &args.out, |bytes| {
        advance(&bar, bytes);
        if interrupts.was_signalled() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    bar.finish_and_clear();
    interrupts.reraise()?;
    outcome.map_err(|error| explain(error, cache))?;

    let out = args.out.display();
    let mut report = format!("device  {device}\n");
    describe(cache, &mut report)?;
    writeln!(report, "wrote   {out} ({form}) in {:.2?}", start.elapsed())?;
    io::stdout().write_all(report.as_bytes()).with_context(|| {
        format!("{out} was written and is whole, but the report could not go to standard output")
    })
}

impl Args {
    fn form(&self) -> Result<Form> {
        let ranks = self.tp.map_or(1, |ranks| ranks as usize);
        let block_size = self.block_size.map(|tokens| tokens as usize);
        let form = match self.to {
            To::Layers => Form::Layers,
            To::Original => Form::Original,
            To::Universal => {
                let block_size = block_size.unwrap_or(DEFAULT_BLOCK_SIZE);
                return Ok(Form::Universal(Sharding { ranks, block_size }));
            }
        };
        ensure!(
            ranks == 1 && block_size.is_none(),
            "`--to {form}` writes one file with no ranks or blocks; leave out --tp and --block-size"
        );
        ensure!(
            !self.out.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "`--to {form}` writes one file, but --out names a folder; try {}",
            self.out.join("cache.safetensors").display()
        );
        Ok(form)
    }
}

/// Names the option to change, where there is one.
fn explain(error: Error, cache: &Cache) -> anyhow::Error {
    match &error {
        Error::Ranks { ranks, reason } => anyhow!("--tp {ranks} {reason}"),
        Error::OutputRefused { path, reason } => anyhow!("--out {} {reason}", path.display()),
        Error::Write { cause, .. }
            if matches!(
                cause.kind(),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded
            ) =>
        {
            anyhow!(
                "{error}; it needs at least {}, beside any earlier output, which is unchanged. Free \
                 some space, or choose another --out",
                HumanBytes(cache.bytes())
            )
        }
        _ => error.into(),
    }
}

/// Adds the lines that say what a cache holds.
fn describe(cache: &Cache, report: &mut String) -> std::fmt::Result {
    writeln!(report, "cache   {cache}, {}", HumanBytes(cache.bytes()))?;
    match &cache.layers_without_kv()[..] {
        [] => {}
        [run] if run.start() == run.end() => writeln!(report, "no KV   layer {}", run.start())?,
        runs => {
            let runs: Vec<String> = runs.iter().map(format_run).collect();
            writeln!(report, "no KV   layers {}", runs.join(", "))?;
        }
    }
    let mut others = cache.other_tensors().map(str::escape_debug);
    match (others.len(), others.next()) {
        (_, None) => Ok(()),
        (1, Some(name)) => writeln!(report, "kept    1 other tensor, `{name}`"),
        (count, Some(name)) => writeln!(report, "kept    {count} other tensors, such as `{name}`"),
    }
}

fn format_run(run: &RangeInclusive<usize>) -> String {
    if run.start() == run.end() {
        run.start().to_string()
    } else {
        format!("{}-{}", run.start(), run.end())
    }
}

fn progress_bar(bytes: u64) -> ProgressBar {
    let template = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    ProgressBar::with_draw_target(Some(bytes), ProgressDrawTarget::hidden())
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

fn advance(bar: &ProgressBar, bytes: u64) {
    if bar.is_hidden() && bar.elapsed() > QUIET_TIME {
        // This target draws only on a terminal.
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    bar.inc(bytes);
}
