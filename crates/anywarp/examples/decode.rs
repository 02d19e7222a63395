//! The attention of a decode loop over a paged KV cache, as a task graph.
//!
//! Requests start on a worker that holds all the heads. Each then goes cold: its blocks move to
//! host memory, and its pages serve the next. It comes back on two tensor-parallel ranks, which
//! have another layout, and decodes on. The loops below say that in order, and the task graph
//! overlaps what it can. The timeline goes to the file that you name, for Perfetto.

use std::ops::Range;
use std::path::PathBuf;

use anywarp::graph::{Data, Flow, Input, Options, Report};
use anywarp::kv::{self, Cache, Dtype, Layout, Shape, rank_heads};
use anywarp::ops::{self, Attention, Mask, Matrix, MatrixMut, PagedBatch, Pages, Sequences};
use anywarp::prelude::*;

const LAYERS: usize = 2;
const HEADS: usize = 4;
const DIM: usize = 32;
/// The tokens in a page.
const BLOCK: usize = 16;
const RANKS: usize = 2;
const REQUESTS: usize = 4;
/// The tokens that a request decodes before it goes cold, and after. It stops within a block.
const EARLY: Range<usize> = 0..24;
const LATE: Range<usize> = 24..40;

const POOL_BLOCKS: usize = 6;
/// Each pool has pages for two requests at a time.
const TABLES: [[u32; 3]; 2] = [[4, 0, 3], [1, 5, 2]];
const COLD_BLOCKS: usize = EARLY.end.div_ceil(BLOCK);

/// A request's activations stand in for the rest of a model. They have a row of all the heads for each
/// token's query, key and value in each layer.
const ROWS: usize = LATE.end * LAYERS * 3;

fn rows_of(token: usize, layer: usize) -> [usize; 3] {
    [0, 1, 2].map(|part| (token * LAYERS + layer) * 3 + part)
}

fn activations(request: usize) -> Vec<f16> {
    let mut rng = fastrand::Rng::with_seed(request as u64);
    let number = |_| f16::from_f32(2.0 * rng.f32() - 1.0);
    (0..ROWS * HEADS * DIM).map(number).collect()
}

/// Some of the model's heads, and the pool that holds their keys and values.
struct Worker {
    heads: Range<usize>,
    layout: Layout,
    pool: Data<f16>,
    tables: [Input<u32>; 2],
    /// The length of a sequence that ends with each token.
    lengths: Input<u32>,
}

fn shape(heads: usize) -> Shape {
    Shape {
        layers: LAYERS,
        parts: 2,
        heads,
        block_size: BLOCK,
        head_dim: DIM,
        dtype: Dtype::F16,
    }
}

impl Worker {
    fn new<'a>(
        flow: &mut Flow<'a>,
        heads: Range<usize>,
        layout: Layout,
        lengths: &'a [u32],
    ) -> Self {
        let len = POOL_BLOCKS * shape(heads.len()).block_bytes() / size_of::<f16>();
        let pool = flow.empty(len).named(format!("pool of heads {heads:?}"));
        flow.task("clear")
            .kernels(pool.write(), |stream, pool| stream.fill(pool, 0));
        let tables = TABLES
            .each_ref()
            .map(|table| flow.input(table).named("page table"));
        Self {
            heads,
            layout,
            pool,
            tables,
            lengths: flow.input(lengths).named("lengths"),
        }
    }

    /// Queues a task for each token. `out` has a row of this worker's heads for each token and layer.
    fn decode(
        &self,
        flow: &mut Flow<'_>,
        request: usize,
        tokens: Range<usize>,
        x: &Input<f16>,
        out: &Data<f16>,
    ) {
        let columns = self.heads.start * DIM..self.heads.end * DIM;
        let (shape, width) = (shape(self.heads.len()), columns.len());
        // Block tables this short need none.
        let workspace = flow.empty::<f32>(0);
        for token in tokens {
            let reads = (
                x.read(),
                self.tables[request % 2].read(),
                self.lengths.read(),
            );
            let writes = (self.pool.read_write(), out.read_write(), workspace.write());
            let task = flow.task("step");
            task.kernels(
                (reads, writes),
                |stream, ((x, table, lengths), (pool, out, workspace))| {
                    let x = Matrix::new(x, ROWS, HEADS * DIM)?;
                    for layer in 0..LAYERS {
                        let batch = PagedBatch {
                            pages: Pages::new(self.layout, shape, POOL_BLOCKS, layer)?,
                            block_tables: Matrix::new(table, 1, table.len())?,
                            lengths: lengths.slice(token..=token),
                            new_rows: Sequences::Equal(1),
                        };
                        let [query, key, value] =
                            rows_of(token, layer).map(|row| x.block(row..row + 1, columns.clone()));
                        let out = MatrixMut::new(
                            out.slice_mut((token * LAYERS + layer) * width..),
                            1,
                            width,
                        )?;
                        ops::append(stream, key, value, batch, pool)?;
                        let options = Attention::new(DIM, Mask::Causal);
                        ops::decode_attention(stream, query, pool, batch, out, workspace, options)?;
                    }
                    Ok(())
                },
            );
        }
    }

    /// Gathers a request's blocks in the layout that any rank can read, and sends them to the host.
    fn offload(&self, flow: &mut Flow<'_>, request: usize) -> Data<u8> {
        let shape = shape(HEADS);
        let cold = flow
            .empty(COLD_BLOCKS * shape.block_bytes())
            .named(format!("request {request}"));
        flow.task("offload")
            .kernels((self.pool.read(), cold.write()), |stream, (pool, cold)| {
                let pool = Cache::new(self.layout, shape, POOL_BLOCKS, [pool])?;
                let cold = Cache::new(Layout::UNIVERSAL, shape, COLD_BLOCKS, [cold])?;
                Ok(kv::copy(stream, pool.blocks(cold_pages(request)), cold)?)
            });
        flow.evict(&cold);
        cold
    }

    /// Takes this worker's heads of a cold request.
    fn onboard(&self, flow: &mut Flow<'_>, request: usize, cold: &Data<u8>) {
        flow.task("onboard").kernels(
            (cold.read(), self.pool.read_write()),
            |stream, (cold, pool)| {
                let cold = Cache::new(Layout::UNIVERSAL, shape(HEADS), COLD_BLOCKS, [cold])?;
                let pool = Cache::new(self.layout, shape(self.heads.len()), POOL_BLOCKS, [pool])?;
                Ok(kv::copy(
                    stream,
                    cold.heads(self.heads.clone()),
                    pool.blocks(cold_pages(request)),
                )?)
            },
        );
    }
}

fn cold_pages(request: usize) -> &'static [u32] {
    &TABLES[request % 2][..COLD_BLOCKS]
}

/// What one worker has decoded of one request.
struct Output {
    request: usize,
    tokens: Range<usize>,
    heads: Range<usize>,
    values: Vec<f16>,
}

impl Output {
    fn new(request: usize, tokens: Range<usize>, heads: Range<usize>) -> Self {
        let values = vec![f16::ZERO; tokens.end * LAYERS * heads.len() * DIM];
        Self {
            request,
            tokens,
            heads,
            values,
        }
    }

    /// Compares it with plain attention on the host, which keeps no cache.
    fn check(&self, activations: &[f16]) {
        for (index, found) in self.values.chunks(DIM).enumerate() {
            let (step, head) = (
                index / self.heads.len(),
                self.heads.start + index % self.heads.len(),
            );
            let (token, layer) = (step / LAYERS, step % LAYERS);
            if !self.tokens.contains(&token) {
                continue;
            }
            let at = |token, part: usize, d: usize| {
                activations[(rows_of(token, layer)[part] * HEADS + head) * DIM + d].to_f32()
            };
            let score = |past| {
                (0..DIM)
                    .map(|d| at(token, 0, d) * at(past, 1, d))
                    .sum::<f32>()
            };
            let weights =
                Vec::from_iter((0..=token).map(|past| (score(past) / (DIM as f32).sqrt()).exp()));
            let total: f32 = weights.iter().sum();
            for (d, found) in found.iter().enumerate() {
                let terms = (0..=token).map(|past| weights[past] * at(past, 2, d));
                let error = found.to_f32() - terms.sum::<f32>() / total;
                assert!(
                    error.abs() < 2e-3,
                    "request {} is wrong at token {token}",
                    self.request
                );
            }
        }
    }
}

/// Serves all the requests, and checks every token.
pub fn demo(device: &Device, options: Options) -> anywarp::Result<Report> {
    let shards: Vec<_> = (0..RANKS)
        .map(|rank| rank_heads(HEADS, RANKS, rank))
        .collect::<Result<_, _>>()?;
    let outputs = |request| {
        let late = shards
            .iter()
            .map(|heads| Output::new(request, LATE, heads.clone()));
        (
            Output::new(request, EARLY, 0..HEADS),
            late.collect::<Vec<_>>(),
        )
    };
    let (mut early, mut late): (Vec<_>, Vec<_>) = (0..REQUESTS).map(outputs).unzip();

    let inputs = Vec::from_iter((0..REQUESTS).map(activations));
    let lengths = Vec::from_iter(1..=LATE.end as u32);

    let mut flow = Flow::with_options(device, options)?;
    let whole = Worker::new(&mut flow, 0..HEADS, Layout::BLOCKS_NHD, &lengths);
    let rank =
        |heads: &Range<_>| Worker::new(&mut flow, heads.clone(), Layout::BLOCKS_HND, &lengths);
    let ranks: Vec<_> = shards.iter().map(rank).collect();

    for (request, (early, late)) in (0..).zip(early.iter_mut().zip(&mut late)) {
        let x = flow.input(&inputs[request]).named("activations");
        let out = flow.data(&mut early.values).named("output");
        whole.decode(&mut flow, request, EARLY, &x, &out);

        let cold = whole.offload(&mut flow, request);
        for (rank, late) in ranks.iter().zip(late) {
            let out = flow.data(&mut late.values).named("output");
            rank.onboard(&mut flow, request, &cold);
            rank.decode(&mut flow, request, LATE, &x, &out);
        }
    }
    let report = flow.finalize()?;

    early
        .iter()
        .chain(late.iter().flatten())
        .for_each(|output| output.check(&inputs[output.request]));
    Ok(report)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let default = || std::env::temp_dir().join("anywarp-decode.json");
    let path = std::env::args_os()
        .nth(1)
        .map_or_else(default, PathBuf::from);
    let device = Device::auto()?;
    // The first run also compiles the kernels, which would take up most of a timeline.
    demo(&device, Options::default())?;
    let trace = true;
    let report = demo(
        &device,
        Options {
            trace,
            ..Options::default()
        },
    )?;
    println!(
        "{REQUESTS} requests of {} tokens are right on {device}",
        LATE.end
    );
    std::fs::write(&path, report.trace.perfetto())?;
    println!("the timeline is in {}", path.display());
    Ok(())
}
