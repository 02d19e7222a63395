//! Scattered blocks of an engine's pool, to the universal layout and back.

use std::ffi::c_int;
use std::fmt;

use anyhow::Result;
use anywarp::kv::{Dtype, Layout, Shape};
use anywarp::{Buffer, Slice, Stream};
use anywarp_meter::{Meter, ModelLoop, Pool, Selection, TransferCase, TransferKind, latency};

use crate::abi::{Library, check, each, time_each};
use crate::report::{Row, Target, at_most, cell, heading, size};
use crate::{Libraries, MIB};

pub(crate) const LLAMA_8B: Shape = shape(32, 2, 8, 128);
const LLAMA_70B: Shape = shape(80, 2, 8, 128);
const MLA: Shape = shape(61, 1, 1, 576);

const fn shape(layers: usize, parts: usize, heads: usize, head_dim: usize) -> Shape {
    Shape {
        layers,
        parts,
        heads,
        block_size: 16,
        head_dim,
        dtype: Dtype::Bf16,
    }
}

pub(crate) fn on_device(meter: &mut Meter, libraries: &Libraries) -> Result<()> {
    let models = [
        ("Llama-3 8B", LLAMA_8B),
        ("Llama-3 70B", LLAMA_70B),
        ("MLA", MLA),
        ("head 64", shape(32, 2, 8, 64)),
        ("head 96", shape(32, 2, 32, 96)),
        ("Gemma 7B, head 256", shape(28, 2, 16, 256)),
        ("Gemma-2 9B, head 256", shape(42, 2, 8, 256)),
    ];
    let sizes = [
        (1024 * MIB, Target::OfCopy(0.93), &models[..]),
        (32 * MIB, Target::OfCopy(0.88), &models[..3]),
        (1, Target::TimesPeer(2.0), &models[..3]),
        (1, Target::None, &[("2 KiB", shape(1, 2, 1, 32))][..]),
        (
            256 * MIB,
            Target::None,
            &[
                ("head 80, 3 heads", shape(30, 2, 3, 80)),
                ("head 100", shape(26, 2, 32, 100)),
                ("head 33", shape(12, 2, 5, 33)),
                ("head 66", shape(32, 2, 8, 66)),
                ("one head of 64", shape(24, 2, 1, 64)),
                (
                    "head 72, 7 heads, block size 5",
                    Shape {
                        block_size: 5,
                        ..shape(27, 2, 7, 72)
                    },
                ),
                (
                    "block size 1",
                    Shape {
                        block_size: 1,
                        ..LLAMA_8B
                    },
                ),
            ][..],
        ),
    ];
    for (bytes, target, models) in sizes {
        let amount = if bytes == 1 {
            "one block".into()
        } else {
            size(bytes)
        };
        heading(&format!("Permute, {amount}"));
        for &(model, shape) in models {
            for (is_hnd, to_universal) in
                [(false, true), (false, false), (true, true), (true, false)]
            {
                let direction = Direction {
                    kind: TransferKind::OnDevice,
                    is_hnd,
                    to_universal,
                };
                let permute = Permute::new(meter, shape, bytes, direction)?;
                permute
                    .time(meter, libraries)?
                    .print(&format!("{model}, {direction}"), target);
            }
        }
    }
    Ok(())
}

/// Offload and onboard, and what they do to decode.
pub(crate) fn over_the_bus(meter: &mut Meter, libraries: &Libraries) -> Result<()> {
    let directions = [
        (TransferKind::Offload, true),
        (TransferKind::Onboard, false),
    ]
    .map(|(kind, to_universal)| Direction {
        kind,
        is_hnd: false,
        to_universal,
    });
    heading("Offload and onboard, pinned");
    for direction in directions {
        for (model, shape, bytes, target) in [
            ("Llama-3 8B", LLAMA_8B, 64 * MIB, Target::OfCopy(0.83)),
            ("Llama-3 8B", LLAMA_8B, 512 * MIB, Target::OfCopy(0.83)),
            ("Llama-3 70B", LLAMA_70B, 256 * MIB, Target::OfCopy(0.83)),
            ("MLA", MLA, 256 * MIB, Target::OfCopy(0.83)),
            (
                "head 80, 3 heads",
                shape(30, 2, 3, 80),
                64 * MIB,
                Target::OfCopy(0.83),
            ),
            ("Llama-3 8B", LLAMA_8B, 1024 * MIB, Target::OfCopy(0.83)),
            ("head 100", shape(26, 2, 32, 100), 256 * MIB, Target::None),
        ] {
            let name = format!("{:?}, {model}, {}", direction.kind, size(bytes));
            Permute::new(meter, shape, bytes, direction)?
                .time(meter, libraries)?
                .print(&name, target);
        }
    }

    heading("Few blocks, pinned");
    for direction in directions {
        for (model, shape, blocks) in [
            ("Llama-3 8B", LLAMA_8B, 1),
            ("MLA", MLA, 1),
            ("Llama-3 8B", LLAMA_8B, 8),
        ] {
            let name = format!("{:?}, {blocks} of {model}", direction.kind);
            let permute = Permute::new(meter, shape, blocks * shape.block_bytes(), direction)?;
            let alone = permute.time(meter, libraries)?;
            let stream = meter.stream.clone();
            let rust = permute.case.time_queued(meter)?;
            Row { rust, ..alone }.print(&format!("{name}, back to back"), Target::None);
            let c = each(libraries, |library| {
                latency(&stream, |call| check(permute.call(library, &stream, call)))
            })?;
            Row { c, ..alone }.print(&format!("{name}, alone"), Target::None);
        }
    }

    println!("\nThe worst decode step beside 1 GiB, x:          Rust      C   peer  target");
    let stream = meter.stream.clone();
    let mut decode = ModelLoop::decode(&meter.stream.device(), 512 * MIB)?;
    for direction in directions {
        let permute = Permute::new(meter, LLAMA_8B, 1024 * MIB, direction)?;
        let rust = permute.case.beside(meter, &mut decode)?.worst_step;
        let worst_steps = each(libraries, |library| {
            let call = || check(permute.call(library, &stream, 0));
            Ok(decode.beside(&stream, call)?.worst_step)
        })?;
        let [c, peer] = worst_steps.map(|worst| cell(worst, 1));
        let name = format!("{:?}", direction.kind);
        let target = at_most(rust, 1.3);
        println!("{name:<45} {rust:>6.3} {c:>6} {peer:>6}  {target} in Rust");
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Direction {
    kind: TransferKind,
    is_hnd: bool,
    to_universal: bool,
}

impl Direction {
    /// From the engine's side and the universal one to the source and the destination, or back.
    fn arrange<T>(self, [first, second]: [T; 2]) -> [T; 2] {
        if self.to_universal {
            [first, second]
        } else {
            [second, first]
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = self.arrange([if self.is_hnd { "HND" } else { "NHD" }, "universal"]);
        write!(f, "{from} to {to}")
    }
}

/// One permute, with the same blocks chosen for Rust and listed for C.
struct Permute {
    case: TransferCase,
    direction: Direction,
    shape: Shape,
    blocks: usize,
    /// The chunks, and the universal blocks, call after call.
    tables: [Buffer<u64>; 2],
}

impl Permute {
    fn new(meter: &mut Meter, shape: Shape, bytes: usize, direction: Direction) -> Result<Self> {
        let device = meter.stream.device();
        let blocks = (bytes / shape.block_bytes()).max(1);
        let engine = if direction.is_hnd {
            Layout::FLASH_ATTENTION_HND
        } else {
            Layout::FLASH_ATTENTION_NHD
        };
        let pools =
            direction.arrange([engine, Layout::UNIVERSAL].map(|layout| Pool { layout, shape }));
        let case = TransferCase::new(
            meter,
            direction.kind,
            pools,
            [Selection::Blocks; 2],
            blocks * shape.block_size,
        )?;
        let (from, to) = meter.ends(direction.kind);
        let memory = direction.arrange([from, Slice::from(to)]);
        let ids = direction.arrange(case.scatters().each_ref());
        let table = |side: usize, pieces: usize| {
            let memory = memory[side];
            let piece_bytes = shape.block_bytes() / pieces;
            let pool_blocks = memory.len() / shape.block_bytes();
            let addresses = ids[side].all().iter().flat_map(|&id| {
                let offset = move |piece| (piece * pool_blocks + id as usize) * piece_bytes;
                (0..pieces).map(move |piece| memory.address() + offset(piece) as u64)
            });
            device.alloc_from(&addresses.collect::<Vec<_>>())
        };
        let tables = [table(0, shape.layers * shape.parts)?, table(1, 1)?];
        Ok(Self {
            case,
            direction,
            shape,
            blocks,
            tables,
        })
    }

    fn time(&self, meter: &mut Meter, libraries: &Libraries) -> Result<Row> {
        let stream = meter.stream.clone();
        let bytes = self.case.bytes();
        Ok(Row {
            bytes,
            rust: self.case.time(meter)?,
            copy: meter.ceiling(self.direction.kind, bytes)?,
            c: time_each(libraries, &stream, |library, call| {
                self.call(library, &stream, call)
            })?,
        })
    }

    fn call(&self, library: &Library, stream: &Stream, call: usize) -> c_int {
        const BF16: c_int = 1;
        let Shape {
            layers,
            parts,
            heads,
            block_size,
            head_dim,
            ..
        } = self.shape;
        let ids = self.direction.arrange(self.case.scatters().each_ref());
        let table = |side: usize, pieces: usize| {
            self.tables[side].address() + (8 * pieces * ids[side].start(call)) as u64
        };
        let [permute, _] = self
            .direction
            .arrange([library.universal_from_block, library.block_from_universal]);
        let universal = table(1, 1);
        let chunks = table(0, layers * parts);
        let layout = self.direction.is_hnd.into();
        // SAFETY: the tables list whole pieces of the meter's memory, which only this stream uses.
        unsafe {
            permute(
                universal,
                chunks,
                self.blocks,
                heads,
                layers,
                parts,
                block_size,
                head_dim,
                BF16,
                layout,
                stream.raw(),
            )
        }
    }
}
