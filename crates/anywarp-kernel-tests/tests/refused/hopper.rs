use anywarp::prelude::*;

#[gpu_kernel(block_size = 128, blocks = 1)]
fn reads_before_the_wait(out: &mut [f32]) {
    let [tile] = shared_mem![SharedTile<f16, 64, 16>; 1];
    let mut sums = WgmmaAccumulator::<f32, 4>::zeros();
    sums.mma(tile.k_major(0, 0), tile.k_major(0, 0));
    out[0] = sums[0];
}

#[gpu_kernel(block_size = 128, blocks = 1)]
fn multiplies_after_the_wait(out: &mut [f32]) {
    let [tile] = shared_mem![SharedTile<f16, 64, 16>; 1];
    let mut sums = WgmmaAccumulator::<f32, 4>::zeros();
    let values = sums.wait();
    sums.mma(tile.k_major(0, 0), tile.k_major(0, 0));
    out[0] = values[0];
}

#[gpu_kernel(block_size = 128, blocks = 1)]
fn mixes_types() {
    let [a] = shared_mem![SharedTile<f16, 64, 16>; 1];
    let [b] = shared_mem![SharedTile<bf16, 64, 16>; 1];
    WgmmaAccumulator::<f32, 4>::zeros().mma(a.k_major(0, 0), b.k_major(0, 0));
}

#[gpu_kernel(block_size = 64, blocks = 1)]
fn has_half_a_warpgroup() {
    WgmmaAccumulator::<f32, 4>::zeros().wait();
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn loads_into_a_smaller_tile(map: TensorMap<f16, 2, 64, 64>) {
    let [tile] = shared_mem![SharedTile<f16, 32, 64>; 1];
    let [barrier] = shared_mem![Mbarrier; 1];
    map.load([0, 0], tile, barrier);
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn stores_to_a_map_for_reading(map: TensorMap<f16, 2, 64, 64>) {
    let [tile] = shared_mem![SharedTile<f16, 64, 64>; 1];
    map.store([0, 0], tile);
}

#[gpu_kernel(block_size = 1, cluster_size = 2, blocks = 2)]
fn waits_at_another_blocks_barrier() {
    let [barrier] = shared_mem![Mbarrier; 1];
    cluster_shared(barrier, 1).wait(0);
}

#[gpu_kernel(block_size = 1, cluster_size = (4, 4), blocks = 16)]
fn has_too_large_a_cluster() {}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn asks_for_no_gpu(out: &mut [bool]) {
    out[0] = sm_is::<80>();
}

#[gpu_kernel(block_size = 384, blocks = 1)]
fn takes_too_many_registers() {
    match warpgroup_idx() {
        0 => setmaxnreg_dec::<40>(),
        _ => setmaxnreg_inc::<240>(),
    }
}

#[gpu_kernel(block_size = 384, blocks = 1)]
fn may_keep_its_registers(gives: bool) {
    if thread_idx_x() >= 128 {
        setmaxnreg_inc::<232>();
    } else if gives {
        setmaxnreg_dec::<40>();
    }
    bar_sync();
}

mod own_types {
    use anywarp::gpu_kernel;

    pub struct Mbarrier;

    impl Mbarrier {
        pub fn arrive(&self) {}
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn means_another_barrier() {
        let [barrier] = anywarp::shared_mem![Mbarrier; 1];
        barrier.arrive();
    }
}

fn main() {}
