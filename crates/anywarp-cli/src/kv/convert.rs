//! `anywarp kv convert`: re-lays and re-shards a stored KV cache. `docs/kv-files.md` has the formats.
//!
//! Everything that the headers can reveal is checked before any file is created. The data then flows
//! through [`pipeline`] in bounded [`window`]s into a private folder, and [`output`] moves the
//! finished result into place in one step.

mod cache;
mod hash;
mod interrupt;
mod layers;
mod output;
mod pipeline;
mod store;
mod tensor_file;
mod universal;
mod unnamed;
mod window;

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use anywarp::Device;
use clap::{ValueEnum, value_parser};
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use self::interrupt::Interrupts;
use self::output::Output;
use self::store::Source;
use self::tensor_file::TensorFile;
use self::universal::{MAX_RANKS, Sharding};

const DEFAULT_BLOCK_SIZE: usize = 16;

const EXAMPLES: &str = "\
Examples:
  Shard a cache saved from transformers for three ranks:
    anywarp kv convert cache.safetensors --to universal --tp 3 --out blocks/
  Change the number of ranks and the block size:
    anywarp kv convert blocks/ --to universal --tp 6 --block-size 64 --out six/
  Join the ranks again:
    anywarp kv convert blocks/ --to layers --out restored.safetensors

The work runs on a GPU if there is one, else on the CPU. ANYWARP_DEVICE=cpu|gpu|gpu:N chooses.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A safetensors file of layers (or several that share the layers out), or a folder of ranks
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    /// The form to write
    #[arg(long, value_name = "FORM")]
    to: Form,

    /// Tensor-parallel ranks: a divisor of the head count, or a multiple to replicate heads [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_RANKS as i64))]
    tp: Option<u32>,

    /// Tokens in a block [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    block_size: Option<u32>,

    /// The file or folder to write. Only an earlier output or an empty folder is replaced
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    /// A folder with one file of blocks for each rank
    Universal,
    /// One file with each layer's keys and values, as transformers holds them
    Layers,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    let sharding = args.sharding()?;
    let source = open_inputs(&args.inputs)?;
    let cache = &source.cache;
    if let Some(sharding) = sharding {
        sharding.check(cache)?;
    }
    let device = super::device()?;

    let interrupts = Interrupts::watch()?;
    let outcome = write(&device, &source, sharding, &args.out, &interrupts);
    interrupts.obey()?;
    match outcome {
        Err(error) if is_out_of_space(&error) => bail!(
            "{error:#}; it needs at least {}, beside any earlier output, which is unchanged. Free \
             some space, or choose another --out",
            HumanBytes(cache.bytes())
        ),
        outcome => outcome?,
    }

    let form = match sharding {
        Some(sharding) => format!("universal, {sharding}"),
        None => "layers".to_owned(),
    };
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "device  {device}")?;
    writeln!(stdout, "cache   {cache}, {}", HumanBytes(cache.bytes()))?;
    writeln!(
        stdout,
        "wrote   {} ({form}) in {:.2?}",
        args.out.display(),
        start.elapsed()
    )?;
    Ok(())
}

fn write(
    device: &Device,
    source: &Source,
    sharding: Option<Sharding>,
    out: &Path,
    interrupts: &Interrupts,
) -> Result<()> {
    let cannot_write = || format!("cannot write {}", out.display());
    let inputs = source.store.files();
    let output = Output::begin(out, inputs)?;
    let sink = match sharding {
        Some(sharding) => universal::create(&output.staged(), &source.cache, sharding),
        None => layers::create(&output.staged(), &source.cache),
    };
    let sink = sink.with_context(cannot_write)?;

    let hash = pipeline::run(device, source, &sink.store, interrupts)?;
    ensure!(
        source.hash.is_none_or(|recorded| recorded == hash),
        "the data in {} and any ranks beside it does not match its recorded hash: a rank was \
         damaged or edited",
        inputs[0]
    );
    sink.finish(hash, output.replaces_data())
        .with_context(cannot_write)?;
    // Waiting for the disk may have taken long.
    interrupts.check()?;
    output.commit()
}

fn is_out_of_space(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(
        kind,
        Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    )
}

impl Args {
    /// How to shard the output, or `None` for the `layers` form.
    fn sharding(&self) -> Result<Option<Sharding>> {
        let ranks = self.tp.map_or(1, |ranks| ranks as usize);
        let block_size = self.block_size.map(|tokens| tokens as usize);
        if self.to == Form::Universal {
            let block_size = block_size.unwrap_or(DEFAULT_BLOCK_SIZE);
            return Ok(Some(Sharding { ranks, block_size }));
        }
        ensure!(
            ranks == 1 && block_size.is_none(),
            "`--to layers` writes one file with no ranks or blocks; leave out --tp and --block-size"
        );
        ensure!(
            !self.out.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "`--to layers` writes one file, but --out names a folder; try {}",
            self.out.join("cache.safetensors").display()
        );
        Ok(None)
    }
}

fn open_inputs(paths: &[PathBuf]) -> Result<Source> {
    let mut ranks = Vec::new();
    let mut others = Vec::new();
    for path in paths {
        if path.is_dir() {
            for path in universal::rank_paths(path)? {
                ranks.push(TensorFile::open(&path)?);
            }
            continue;
        }
        let file = TensorFile::open(path)?;
        match store::recorded_form(&file)? {
            Some(Form::Universal) => ranks.push(file),
            Some(Form::Layers) | None => others.push(file),
        }
    }
    match (ranks.first(), others.first()) {
        (Some(rank), Some(other)) => bail!(
            "{rank} is a rank of a universal cache and {other} is not; convert one cache at a time"
        ),
        (Some(_), None) => universal::open(ranks),
        (None, _) => layers::open(others),
    }
}
