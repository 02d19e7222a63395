//! Hopper's products and copies. `build/hopper.rs` fills in random instances of each.

use anywarp::prelude::*;

fn fill<T: Number, const ROWS: usize, const COLUMNS: usize>(
    tile: &mut SharedTile<T, ROWS, COLUMNS>,
    matrix: &[T],
) {
    let columns = COLUMNS as u32;
    for i in (thread_idx_x()..ROWS as u32 * columns).step_by(128) {
        tile.store(i / columns, i % columns, [matrix[i]]);
    }
}

fn operand<T: Number, const ROWS: usize, const COLUMNS: usize, const IS_MN_MAJOR: bool>(
    tile: &SharedTile<T, ROWS, COLUMNS>,
    outer: u32,
    term: u32,
) -> WgmmaOperand<'_, T> {
    if IS_MN_MAJOR { tile.mn_major(term, outer) } else { tile.k_major(outer, term) }
}

/// Each start is a place along M or N, and one along K. `sums` has each thread's own, in order.
#[gpu_kernel(block_size = 128, blocks = 1, instances = [PRODUCTS])]
pub fn product<
    A: Number, const A_ROWS: usize, const A_COLUMNS: usize, const A_IS_MN_MAJOR: bool,
    B: Number, const B_ROWS: usize, const B_COLUMNS: usize, const B_IS_MN_MAJOR: bool,
    S: Primitive, const N: usize, const A_IS_IN_REGISTERS: bool, const ADDS: bool,
>(a: &[A], b: &[B], [a_start, b_start]: [[u32; 2]; 2], steps: u32, sums: &mut [S]) {
    let [a_tile] = shared_mem![SharedTile<A, A_ROWS, A_COLUMNS>; 1];
    let [b_tile] = shared_mem![SharedTile<B, B_ROWS, B_COLUMNS>; 1];
    fill(a_tile, a);
    fill(b_tile, b);
    fence_proxy_async();
    bar_sync();
    let own = &mut sums[thread_idx_x() as usize * N..][..N];
    let mut accumulator: WgmmaAccumulator<S, N> = match ADDS {
        true => WgmmaAccumulator::new(std::array::from_fn(|i| own[i])),
        false => WgmmaAccumulator::zeros(),
    };
    let depth = 32 / size_of::<A>() as u32;
    let mut add = |step: u32| {
        let (a_term, b_term) = (a_start[1] + step * depth, b_start[1] + step * depth);
        let b = operand::<B, B_ROWS, B_COLUMNS, B_IS_MN_MAJOR>(b_tile, b_start[0], b_term);
        if A_IS_IN_REGISTERS {
            let row = a_start[0] + 16 * warp_idx() + lane_idx() % 16;
            accumulator.mma_registers(a_tile.ldmatrix(row, a_term + lane_idx() / 16 * depth / 2), b);
            wgmma_commit();
            wgmma_wait::<0>();
        } else {
            accumulator.mma(operand::<A, A_ROWS, A_COLUMNS, A_IS_MN_MAJOR>(a_tile, a_start[0], a_term), b);
        }
    };
    add(0);
    (1..steps).for_each(add);
    own.copy_from_slice(&accumulator.wait());
}

/// Loads a tile, shows its elements in `seen`, and stores or adds it.
#[gpu_kernel(block_size = 128, blocks = 1, instances = [TENSOR_COPIES])]
pub fn tensor_copy<T: Number, const RANK: usize, const ROWS: usize, const COLUMNS: usize, const ADDS: bool>(
    from: TensorMap<T, RANK, ROWS, COLUMNS>,
    mut to: TensorMapMut<T, RANK, ROWS, COLUMNS>,
    [from_corner, to_corner]: [[i32; RANK]; 2],
    seen: &mut [T],
) {
    let [_, tile] = shared_mem![SharedTile<T, ROWS, COLUMNS>; 2];
    let [loaded] = shared_mem![Mbarrier; 1];
    if thread_idx_x() == 0 {
        loaded.init(1);
        loaded.arrive_expect(tile.size_in_bytes());
        from.load(from_corner, tile, loaded);
    }
    bar_sync();
    loaded.wait(0);
    for i in (thread_idx_x()..seen.len() as u32).step_by(128) {
        [seen[i]] = tile.load(i / COLUMNS as u32, i % COLUMNS as u32);
    }
    if thread_idx_x() == 0 {
        if ADDS { to.add(to_corner, tile) } else { to.store(to_corner, tile) }
        bulk_commit();
        bulk_wait::<0>();
    }
}

/// Moves `len` elements from `from` into block 0, on to block 1, and into `to`, at those four starts.
#[gpu_kernel(block_size = 1, cluster_size = 2, blocks = 2, instances = [BULK_COPIES])]
pub fn bulk_copy<T: Number, const ADDS: bool>(from: &[T], to: &mut [T], starts: [usize; 4], len: usize) {
    let [first, second] = shared_mem![[T; 1024]; 2];
    let [filled] = shared_mem![Mbarrier; 1];
    filled.init(1);
    filled.arrive_expect((len * size_of::<T>()) as u32);
    cluster_sync();
    if cluster_rank() == 0 {
        bulk_load(&mut first[starts[1]..][..len], &from[starts[0]..][..len], filled);
        filled.wait(0);
        let theirs = &mut cluster_shared_mut(second, 1)[starts[2]..][..len];
        bulk_send(theirs, &first[starts[1]..][..len], cluster_shared(filled, 1));
    } else {
        filled.wait_cluster(0);
        let (to, own) = (&mut to[starts[3]..][..len], &second[starts[2]..][..len]);
        if ADDS { bulk_add(to, own) } else { bulk_store(to, own) }
        bulk_commit();
        bulk_wait::<0>();
    }
    cluster_sync();
}
