//! `anywarp kv bench`: this machine's KV transfers, for one model, against its copy ceilings.

mod attention;
mod config;
mod layer_types;
mod model;
mod work;

use std::fmt;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use anywarp::kv::{Shape, rank_heads};
use indicatif::{HumanBytes, ProgressBar};
use serde::Serialize;

use self::model::Model;
use self::work::{Bench, Figure, Overlap};

const EXAMPLES: &str = "\
Examples:
  anywarp kv bench
  anywarp kv bench --model deepseek-v3 --block-size 64
  anywarp kv bench --model models/qwen/config.json --tp 2 --json
  anywarp kv bench --model models/gemma --shape-only
  RUST_LOG=debug anywarp kv bench --mib 32";

const BAR_WIDTH: usize = 24;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[arg(long, default_value = "llama-3-8b", value_name = "NAME|config.json", help = model::help())]
    model: String,

    /// Time one rank of this many
    #[arg(long, default_value_t = 1, value_name = "N")]
    tp: usize,

    /// Tokens in a block
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    block_size: u16,

    /// MiB in each transfer [default: 256 on a GPU, 16 on the CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    mib: Option<u16>,

    /// Print the shape of the model's cache, and time nothing
    #[arg(long)]
    shape_only: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    model: &'a str,
    layers: usize,
    kv_layers: usize,
    groups: Vec<Group>,
    block_bytes: usize,
    notes: &'a [String],
    #[serde(flatten)]
    timings: Option<Timings>,
}

/// Layers of one shape, on one rank.
#[derive(Serialize)]
struct Group {
    layers: usize,
    parts: usize,
    heads: usize,
    head_dim: usize,
    dtype: String,
}

#[derive(Serialize)]
struct Timings {
    device: String,
    transfers: Vec<Figure>,
    /// How many times longer a stand-in for decode takes during an offload.
    decode_slowdown: f64,
    overlaps: Vec<Overlap>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let model = Model::find(&args.model, args.block_size.into())?;
    for note in &model.notes {
        eprintln!("note: {note}");
    }
    let mut shapes = model.groups;
    for shape in &mut shapes {
        shape.heads = rank_heads(shape.heads, args.tp, 0)?.len();
    }
    let block_bytes = work::block_bytes(&shapes);
    ensure!(
        block_bytes <= 1 << 30,
        "a block of {} is over the limit of 1 GiB",
        HumanBytes(block_bytes as u64)
    );

    let report = Report {
        model: &args.model,
        layers: model.layers,
        kv_layers: model.kv_layers,
        groups: shapes.iter().map(Group::from).collect(),
        block_bytes,
        notes: &model.notes,
        timings: match args.shape_only {
            true => None,
            false => Some(Timings::take(shapes, args.mib)?),
        },
    };
    let mut out = io::stdout().lock();
    match args.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        false => report.draw(&mut out)?,
    }
    Ok(())
}

impl Report<'_> {
    fn draw(&self, out: &mut impl Write) -> io::Result<()> {
        match &self.timings {
            Some(timings) => writeln!(out, "{} on {}", self.model, timings.device)?,
            None => writeln!(out, "{}", self.model)?,
        }
        let block = HumanBytes(self.block_bytes as u64);
        match &self.groups[..] {
            [group] if group.layers == self.layers => writeln!(out, "{group}, {block} a block")?,
            groups => {
                writeln!(
                    out,
                    "{} of {} layers have a KV cache, {block} a block",
                    self.kv_layers, self.layers
                )?;
                for group in groups {
                    writeln!(out, "  {group}")?;
                }
            }
        }
        self.timings.iter().try_for_each(|t| t.draw(out))
    }
}

impl From<&Shape> for Group {
    fn from(shape: &Shape) -> Self {
        Self {
            layers: shape.layers,
            parts: shape.parts,
            heads: shape.heads,
            head_dim: shape.head_dim,
            dtype: shape.dtype.to_string(),
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            layers,
            parts,
            heads,
            head_dim,
            dtype,
        } = self;
        let plural = if *layers == 1 { "" } else { "s" };
        let single = if *parts == 1 { " in one part" } else { "" };
        write!(
            f,
            "{layers} layer{plural}, {heads} x {head_dim} {dtype}{single}"
        )
    }
}

impl Timings {
    fn take(shapes: Vec<Shape>, mib: Option<u16>) -> Result<Self> {
        let device = super::device()?;
        let mib = mib.unwrap_or(if device.info().is_cpu() { 16 } else { 256 });
        let mut bench = Bench::new(&device, shapes, usize::from(mib) << 20)?;
        let transfers = bench.transfers();
        let progress = ProgressBar::new(transfers.len() as u64);
        let figures = progress
            .wrap_iter(transfers.iter())
            .map(|transfer| bench.time(transfer));
        let transfers = figures.collect::<Result<_>>()?;
        let overlaps = bench.overlaps()?;
        let timings = Self {
            device: device.to_string(),
            transfers,
            decode_slowdown: overlaps[0].slowdown,
            overlaps,
        };
        progress.finish_and_clear();
        Ok(timings)
    }

    fn draw(&self, out: &mut impl Write) -> io::Result<()> {
        let heading = "of a plain copy";
        writeln!(
            out,
            "\n{:<32}{:>8}  {heading:<BAR_WIDTH$}       route",
            "", "GB/s"
        )?;
        for figure in &self.transfers {
            let share = figure.gb_per_second / figure.ceiling_gb_per_second;
            let filled = ((share * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
            let bar = "█".repeat(filled) + &"░".repeat(BAR_WIDTH - filled);
            writeln!(
                out,
                "{:<32}{:>8.1}  {bar} {share:.2}  {}",
                figure.name, figure.gb_per_second, figure.route
            )?;
        }
        let heading = "worst step  time lost for each GiB";
        writeln!(out, "\n{:<32}{:>8}  {heading}", "", "GB/s")?;
        for overlap in &self.overlaps {
            writeln!(
                out,
                "{:<32}{:>8.1}  {:>9.2}x  {:.1} ms",
                format!("{} beside {}", overlap.transfer, overlap.step),
                overlap.gb_per_second,
                overlap.worst_step,
                overlap.lost_ms_per_gib
            )?;
        }
        Ok(())
    }
}
