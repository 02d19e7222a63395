//! A small decode loop over a paged KV cache, with everything working together.
//!
//! Requests start on a worker that holds all the heads. Each then goes cold: its blocks move to
//! host memory, and its pages serve the next. It comes back on two tensor-parallel ranks, which
//! have another layout, and decodes on. The loops below say that in order, and the task graph
//! overlaps what it can. The timeline goes to the file that you name, for Perfetto.

use std::ops::Range;
use std::path::PathBuf;

use anywarp::graph::{Data, Flow, Input, Options, Report};
use anywarp::kv::{self, Cache, Dtype, Layout, Shape, rank_heads};
use anywarp::prelude::*;

use self::model::{BLOCK, DIM, KEY, LAYERS, QUERY, VALUE, activation, append, attend};

const HEADS: usize = 4;
const RANKS: usize = 2;
const REQUESTS: u32 = 4;
/// The tokens that a request decodes before it goes cold, and after. It stops within a block.
const EARLY: Range<u32> = 0..24;
const LATE: Range<u32> = 24..40;

const POOL_BLOCKS: usize = 6;
/// Each pool has pages for two requests at a time.
const TABLES: [[u32; 3]; 2] = [[4, 0, 3], [1, 5, 2]];
const COLD_BLOCKS: usize = EARLY.end.div_ceil(BLOCK) as usize;

#[gpu_kernel]
mod model {
    use anywarp::prelude::*;

    pub(crate) const LAYERS: u32 = 2;
    pub(crate) const DIM: u32 = 32;
    /// The tokens in a page.
    pub(crate) const BLOCK: u32 = 16;
    pub(crate) const KEY: u32 = 0;
    pub(crate) const VALUE: u32 = 1;
    pub(crate) const QUERY: u32 = 2;

    /// Stands in for the rest of a model: a number from -1 to 1, which an `f16` holds exactly.
    pub(crate) fn activation(
        request: u32,
        token: u32,
        part: u32,
        [layer, head, d]: [u32; 3],
    ) -> f32 {
        let mut hash = 0u32;
        for word in [request, token, part, layer, head, d] {
            hash = (hash ^ word ^ (hash >> 15))
                .wrapping_mul(739_982_445)
                .wrapping_add(1);
        }
        (hash >> 24) as f32 / 128.0 - 1.0
    }

    /// A launch has a block for each head and layer, and a thread for each of a head's numbers.
    /// This is the thread's place in a pool of `BLOCKS_NHD`, or else of `BLOCKS_HND`.
    fn place(table: &[u32], token: u32, part: u32, is_nhd: bool) -> u32 {
        let heads = grid_dim_x();
        let head = block_idx_x();
        let row = token % BLOCK;
        let page = (table[token / BLOCK] * LAYERS + block_idx_y()) * 2 + part;
        let within = if is_nhd {
            row * heads + head
        } else {
            head * BLOCK + row
        };
        (page * BLOCK * heads + within) * DIM + thread_idx_x()
    }

    #[gpu_kernel(block_size = (DIM, 1))]
    pub(crate) fn append(
        pool: &mut [f16],
        table: &[u32],
        is_nhd: bool,
        [request, token, first_head]: [u32; 3],
    ) {
        let mine = [block_idx_y(), first_head + block_idx_x(), thread_idx_x()];
        for part in [KEY, VALUE] {
            pool[place(table, token, part, is_nhd)] =
                f16::from_f32(activation(request, token, part, mine));
        }
    }

    /// Attends over the tokens so far, with a running softmax. `out` is `[token][layer][head][d]`.
    #[gpu_kernel(block_size = (DIM, 1))]
    pub(crate) fn attend(
        out: &mut [f32],
        pool: &[f16],
        table: &[u32],
        is_nhd: bool,
        [request, token, first_head]: [u32; 3],
    ) {
        let mine = [block_idx_y(), first_head + block_idx_x(), thread_idx_x()];
        let query = activation(request, token, QUERY, mine);
        let mut most = f32::NEG_INFINITY;
        let mut total = 0.0;
        let mut sum = 0.0;
        for past in 0..=token {
            let score = warp_reduce_sum(query * pool[place(table, past, KEY, is_nhd)].to_f32());
            let fade = (most - most.max(score)).exp();
            most = most.max(score);
            let weight = (score - most).exp();
            total = total * fade + weight;
            sum = sum * fade + weight * pool[place(table, past, VALUE, is_nhd)].to_f32();
        }
        let row = (token * LAYERS + block_idx_y()) * grid_dim_x() + block_idx_x();
        out[row * DIM + thread_idx_x()] = sum / total;
    }
}

/// Some of the model's heads, and the pool that holds their keys and values.
struct Worker {
    heads: Range<usize>,
    layout: Layout,
    pool: Data<f16>,
    tables: [Input<u32>; 2],
}

fn shape(heads: usize) -> Shape {
    Shape {
        layers: LAYERS as usize,
        parts: 2,
        heads,
        block_size: BLOCK as usize,
        head_dim: DIM as usize,
        dtype: Dtype::F16,
    }
}

impl Worker {
    fn new(flow: &mut Flow<'_>, heads: Range<usize>, layout: Layout) -> Self {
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
        }
    }

    fn decode(&self, flow: &mut Flow<'_>, request: u32, tokens: Range<u32>, out: &Data<f32>) {
        let grid = (self.heads.len() as u32, LAYERS);
        let is_nhd = self.layout == Layout::BLOCKS_NHD;
        let table = &self.tables[request as usize % 2];
        for token in tokens {
            let step = [request, token, self.heads.start as u32];
            let uses = (self.pool.read_write(), table.read());
            flow.task("append").kernels(uses, |stream, (pool, table)| {
                append::launch_on(stream, grid, pool, table, is_nhd, step)
            });
            let uses = (out.read_write(), self.pool.read(), table.read());
            flow.task("attend")
                .kernels(uses, |stream, (out, pool, table)| {
                    attend::launch_on(stream, grid, out, pool, table, is_nhd, step)
                });
        }
    }

    /// Gathers a request's blocks in the layout that any rank can read, and sends them to the host.
    fn offload(&self, flow: &mut Flow<'_>, request: u32) -> Data<u8> {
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
    fn onboard(&self, flow: &mut Flow<'_>, request: u32, cold: &Data<u8>) {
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

fn cold_pages(request: u32) -> &'static [u32] {
    &TABLES[request as usize % 2][..COLD_BLOCKS]
}

/// What one worker has decoded of one request.
struct Output {
    request: u32,
    tokens: Range<u32>,
    heads: Range<usize>,
    values: Vec<f32>,
}

impl Output {
    fn new(request: u32, tokens: Range<u32>, heads: Range<usize>) -> Self {
        let values = vec![0.0; (tokens.end * LAYERS * DIM) as usize * heads.len()];
        Self {
            request,
            tokens,
            heads,
            values,
        }
    }

    /// Compares it with plain attention on the host, which keeps no cache.
    fn check(&self) {
        for (row, found) in self.values.chunks(DIM as usize).enumerate() {
            let head = (self.heads.start + row % self.heads.len()) as u32;
            let step = (row / self.heads.len()) as u32;
            let token = step / LAYERS;
            let layer = step % LAYERS;
            if !self.tokens.contains(&token) {
                continue;
            }
            let at = |token, part, d| activation(self.request, token, part, [layer, head, d]);
            let score = |past| {
                (0..DIM)
                    .map(|d| at(token, QUERY, d) * at(past, KEY, d))
                    .sum::<f32>()
            };
            let weights: Vec<f32> = (0..=token).map(|past| score(past).exp()).collect();
            let total: f32 = weights.iter().sum();
            for (d, found) in (0..).zip(found) {
                let terms = (0..)
                    .zip(&weights)
                    .map(|(past, weight)| weight * at(past, VALUE, d));
                let error = found - terms.sum::<f32>() / total;
                assert!(
                    error.abs() < 1e-4,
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

    let mut flow = Flow::with_options(device, options)?;
    let whole = Worker::new(&mut flow, 0..HEADS, Layout::BLOCKS_NHD);
    let rank = |heads: &Range<_>| Worker::new(&mut flow, heads.clone(), Layout::BLOCKS_HND);
    let ranks: Vec<_> = shards.iter().map(rank).collect();

    for (request, (early, late)) in (0..).zip(early.iter_mut().zip(&mut late)) {
        let out = flow.data(&mut early.values).named("output");
        whole.decode(&mut flow, request, EARLY, &out);

        let cold = whole.offload(&mut flow, request);
        for (rank, late) in ranks.iter().zip(late) {
            let out = flow.data(&mut late.values).named("output");
            rank.onboard(&mut flow, request, &cold);
            rank.decode(&mut flow, request, LATE, &out);
        }
    }
    let report = flow.finalize()?;

    early
        .iter()
        .chain(late.iter().flatten())
        .for_each(Output::check);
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
