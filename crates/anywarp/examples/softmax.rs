//! Softmax of each row. Rows are kept in registers, so memory is read and written once.
//!
//! A few lanes take a short row, a block takes a longer one, and several blocks share the longest.

use anywarp::DeviceAttribute;
use anywarp::prelude::*;

/// The kernels, with their helpers.
#[gpu_kernel]
pub mod kernels {
    use anywarp::prelude::*;

    /// The most columns of a long row that one block takes.
    pub const PIECE: u32 = 256 * 32;

    /// The peak of some values, and the sum of `exp(value - peak)`.
    #[derive(Clone, Copy)]
    struct Summary {
        peak: f32,
        sum: f32,
    }

    impl Summary {
        const EMPTY: Self = Self {
            peak: f32::MIN,
            sum: 0.0,
        };

        /// What the sum would be if the peak were higher.
        fn sum_under(self, peak: f32) -> f32 {
            self.sum * exp(self.peak - peak)
        }

        fn merged(self, other: Self) -> Self {
            let peak = self.peak.max(other.peak);
            let sum = self.sum_under(peak) + other.sum_under(peak);
            Self { peak, sum }
        }

        /// It is never zero: a sum of zero has the least peak.
        fn to_word(self) -> u64 {
            u64::from(self.peak.to_bits()) << 32 | u64::from(self.sum.to_bits())
        }

        fn awaited(place: &u64) -> Self {
            let mut word = 0;
            while word == 0 {
                word = atomic_load(place);
            }
            let [peak, sum] = [word >> 32, word].map(|it| f32::from_bits(it as u32));
            Self { peak, sum }
        }
    }

    /// Never negative infinity, so that values which are all masked out give a sum of zero.
    fn largest(values: &[f32]) -> f32 {
        values.iter().copied().fold(f32::MIN, f32::max)
    }

    /// Replaces each value by `exp(value - peak)`, and gives their sum.
    fn exponentiate(values: &mut [f32], peak: f32) -> f32 {
        values
            .iter_mut()
            .for_each(|value| *value = exp(*value - peak));
        values.iter().sum()
    }

    /// How many lanes take a short row, with up to eight columns each.
    pub fn team(columns: u32) -> u32 {
        columns.div_ceil(8).next_power_of_two()
    }

    /// For rows of up to 256 columns.
    #[gpu_kernel(block_size = 128, threads = x.len() / columns as usize * team(columns) as usize)]
    pub fn short_rows(x: &[f32], y: &mut [f32], columns: u32) {
        let lanes = team(columns);
        let steps = team(columns).ilog2();
        let row = (block_idx_x() as usize * 128 + thread_idx_x() as usize) >> steps;
        let start = row * columns as usize;
        let first = thread_idx_x() & (lanes - 1);
        // Lanes past the last row have no columns, but must join in the shuffles.
        let len = if start < x.len() { columns } else { 0 };
        let column = |k: usize| Some(first + k as u32 * lanes).filter(|&it| it < len);
        let across_team = |value, combine: fn(f32, f32) -> f32| {
            (0..steps).fold(value, |value, step| {
                combine(value, shfl_sync_bfly(value, 1 << step, 32))
            })
        };

        let mut kept: [f32; 8] = std::array::from_fn(|k| {
            column(k).map_or(f32::NEG_INFINITY, |it| x[start + it as usize])
        });
        let peak = across_team(largest(&kept), f32::max);
        let scale = 1.0 / across_team(exponentiate(&mut kept, peak), |a, b| a + b);
        for (k, value) in kept.into_iter().enumerate() {
            if let Some(column) = column(k) {
                y[start + column as usize] = value * scale;
            }
        }
    }

    /// A block normalises `len` elements from `start` on, of which each thread keeps `KEPT`.
    /// `scale_for` turns their summary into the factor for `exp(value - peak)`.
    fn normalise<const KEPT: usize>(
        x: &[f32],
        y: &mut [f32],
        start: usize,
        len: u32,
        scale_for: impl FnOnce(Summary) -> f32,
    ) {
        let x = &x[start..][..len];
        let y = &mut y[start..][..len];
        // Aligned vectors cover `head..tail`. The first threads take the few columns around that.
        let thread = thread_idx_x();
        let head = min(start.wrapping_neg() as u32 % 4, len);
        let tail = len - (len - head) % 4;
        let edge = if thread < head {
            thread
        } else {
            tail + thread - head
        };
        let vectors = (0..KEPT as u32)
            .step_by(4)
            .map(|k| (k, head + 4 * thread + k * block_dim_x()))
            .filter(|&(_, column)| column < tail);

        let mut kept = [f32::NEG_INFINITY; KEPT];
        for (k, column) in vectors.clone() {
            kept.store_vector(k, x.load_vector::<4>(column));
        }
        let at_edge = x.get(edge).map_or(f32::NEG_INFINITY, |it| *it);
        let peak = block_reduce_max(largest(&kept).max(at_edge));
        let at_edge = exp(at_edge - peak);
        let sum = block_reduce_sum(at_edge + exponentiate(&mut kept, peak));

        let scale = scale_for(Summary { peak, sum });
        for (k, column) in vectors {
            y.store_vector(column, kept.load_vector::<4>(k).map(|it| it * scale));
        }
        if let Some(result) = y.get_mut(edge) {
            *result = at_edge * scale;
        }
    }

    /// For rows of up to `THREADS * KEPT` columns.
    #[gpu_kernel(
        block_size = THREADS,
        min_blocks = 1024 / THREADS,
        blocks = x.len() / columns as usize,
        instances = [<32, 16>, <128, 8>, <128, 16>, <128, 32>, <256, 32>, <512, 32>, <1024, 32>],
    )]
    pub fn rows<const THREADS: u32, const KEPT: usize>(x: &[f32], y: &mut [f32], columns: u32) {
        let start = block_idx_x() as usize * columns as usize;
        normalise::<KEPT>(x, y, start, columns, |own| 1.0 / own.sum);
    }

    /// The blocks of a row post their summaries on the `board`, which starts as zeros, and wait for
    /// one another. Like CUB's scans, this relies on blocks starting in order. A row with more
    /// blocks than can run at once needs a first launch that `only_posts`.
    #[gpu_kernel(block_size = 256, min_blocks = 3, blocks = board.len())]
    pub fn long_rows(x: &[f32], y: &mut [f32], board: &mut [u64], columns: u32, only_posts: bool) {
        let pieces = columns.div_ceil(PIECE);
        let row = block_idx_x() / pieces;
        let piece = block_idx_x() % pieces;
        let size = columns.div_ceil(pieces);
        let start = row as usize * columns as usize + (piece * size) as usize;
        let len = min(size, columns - piece * size);
        let board = &mut board[row * pieces..][..pieces];

        normalise::<32>(x, y, start, len, |own| {
            if thread_idx_x() == 0 {
                atomic_swap(&mut board[piece], own.to_word());
            }
            if only_posts {
                return 0.0;
            }
            let posted = (lane_idx()..pieces)
                .step_by(32)
                .map(|other| Summary::awaited(&board[other]));
            let some = posted.fold(Summary::EMPTY, Summary::merged);
            let peak = warp_reduce_max(some.peak);
            exp(own.peak - peak) / warp_reduce_sum(some.sum_under(peak))
        });
    }
}

/// Launches the kernel that suits the rows' length.
pub fn softmax(
    device: &Device,
    x: &Buffer<f32>,
    y: &mut Buffer<f32>,
    columns: u32,
) -> anywarp::Result<()> {
    use kernels::rows::launch;
    match columns {
        0 => Ok(()),
        1..=256 => kernels::short_rows::launch(device, x, y, columns),
        257..=512 => launch::<32, 16>(device, x, y, columns),
        513..=1024 => launch::<128, 8>(device, x, y, columns),
        1025..=2048 => launch::<128, 16>(device, x, y, columns),
        2049..=4096 => launch::<128, 32>(device, x, y, columns),
        4097..=8192 => launch::<256, 32>(device, x, y, columns),
        8193..=16_384 => launch::<512, 32>(device, x, y, columns),
        16_385..=32_768 => launch::<1024, 32>(device, x, y, columns),
        _ => long_rows(device, x, y, columns),
    }
}

fn long_rows(
    device: &Device,
    x: &Buffer<f32>,
    y: &mut Buffer<f32>,
    columns: u32,
) -> anywarp::Result<()> {
    let pieces = columns.div_ceil(kernels::PIECE) as usize;
    let mut board = device.alloc_zeros(x.len() / columns as usize * pieces)?;
    let mut launch =
        |only_posts| kernels::long_rows::launch(device, x, y, &mut board, columns, only_posts);
    if pieces
        > device
            .info()
            .attribute(DeviceAttribute::MULTIPROCESSOR_COUNT)? as usize
    {
        launch(true)?;
    }
    launch(false)
}

/// Runs the kernels and checks their answers.
pub fn demo(device: Device) -> anywarp::Result<()> {
    let widths = [
        1, 7, 100, 256, 300, 1000, 2001, 4096, 4099, 9000, 32_768, 50_257,
    ];
    for (rows, columns) in widths.map(|it| (5, it)).into_iter().chain([(1, 1_100_001)]) {
        let mut x: Vec<f32> = (0..rows * columns)
            .map(|i| (i % 101) as f32 * 0.25 + 90.0)
            .collect();
        x[..columns / 2].fill(f32::NEG_INFINITY);
        let mut y = device.alloc_zeros(x.len())?;
        softmax(&device, &device.alloc_from(&x)?, &mut y, columns as u32)?;

        for (x, y) in x.chunks(columns).zip(y.to_host()?.chunks(columns)) {
            let sum: f64 = x.iter().map(|&x| f64::from(x).exp()).sum();
            for (&x, &y) in x.iter().zip(y) {
                let expected = f64::from(x).exp() / sum;
                assert!((f64::from(y) - expected).abs() <= 1e-5 * expected);
            }
        }
        println!("softmax of {columns} columns is right on {device}");
    }
    Ok(())
}

fn main() -> anywarp::Result<()> {
    demo(Device::auto()?)
}
