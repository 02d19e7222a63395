//! The free functions of the prelude. `anywarp::kernel` declares and documents each `pub` one.

pub fn thread_idx_x() -> u32 {
    thread_index::<0>()
}

pub fn thread_idx_y() -> u32 {
    thread_index::<1>()
}

pub fn thread_idx_z() -> u32 {
    thread_index::<2>()
}

pub fn block_idx_x() -> u32 {
    block_index::<0>()
}

pub fn block_idx_y() -> u32 {
    block_index::<1>()
}

pub fn block_idx_z() -> u32 {
    block_index::<2>()
}

pub fn block_dim_x() -> u32 {
    block_size::<0>()
}

pub fn block_dim_y() -> u32 {
    block_size::<1>()
}

pub fn block_dim_z() -> u32 {
    block_size::<2>()
}

pub fn grid_dim_x() -> u32 {
    grid_size::<0>()
}

pub fn grid_dim_y() -> u32 {
    grid_size::<1>()
}

pub fn grid_dim_z() -> u32 {
    grid_size::<2>()
}

pub fn sqrt(x: f32) -> f32 {
    x.sqrt()
}

pub fn exp(x: f32) -> f32 {
    x.exp()
}

pub fn log(x: f32) -> f32 {
    x.ln()
}

pub fn tanh(x: f32) -> f32 {
    x.tanh()
}

pub fn rsqrt(x: f32) -> f32 {
    ptx!("rsqrt.approx.f32", x)
}

pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    a.mul_add(b, c)
}

pub fn abs<T>(x: T) -> T {
    x.abs()
}

pub fn min<T>(a: T, b: T) -> T {
    a.min(b)
}

pub fn max<T>(a: T, b: T) -> T {
    a.max(b)
}

fn threads_in_block() -> u32 {
    block_dim_x() * block_dim_y() * block_dim_z()
}

/// The order in which threads are dealt into warps.
fn thread_rank() -> u32 {
    (thread_idx_z() * block_dim_y() + thread_idx_y()) * block_dim_x() + thread_idx_x()
}

pub fn lane_idx() -> u32 {
    thread_rank() % 32
}

pub fn warp_idx() -> u32 {
    thread_rank() / 32
}

fn require_whole_warps() {
    if threads_in_block() % 32 != 0 {
        compile_error!("this needs whole warps; make `block_size` a multiple of 32");
    }
}

fn has_lane(lane: u32) -> bool {
    (threads_in_block() % 32 == 0) | (warp_idx() * 32 + lane < threads_in_block())
}

pub fn bar_sync() {
    ptx_sync!("bar.sync 0");
}

pub fn warp_sync() {
    ptx_sync!("bar.warp.sync -1");
}

pub fn thread_fence() {
    ptx_write!("fence.sc.gpu");
}

pub fn vote_any(predicate: bool) -> bool {
    ptx_sync!("vote.sync.any.pred $0, $1, -1", predicate)
}

pub fn vote_all(predicate: bool) -> bool {
    ptx_sync!("vote.sync.all.pred $0, $1, -1", predicate)
}

pub fn vote_ballot(predicate: bool) -> u32 {
    ptx_sync!("vote.sync.ballot.b32 $0, $1, -1", predicate)
}

/// The hardware reads five bits of a distance, so a longer one becomes 0.
pub fn shfl_sync_up<T>(value: T, delta: u32, width: u32) -> T {
    exchange::<0>(value, select(delta < 32, delta, 0), group_mask(width))
}

pub fn shfl_sync_down<T>(value: T, delta: u32, width: u32) -> T {
    let exists = (delta < 32) & has_lane(lane_idx() + delta);
    exchange::<1>(value, select(exists, delta, 0), group_mask(width) | 31)
}

pub fn shfl_sync_bfly<T>(value: T, lane_mask: u32, width: u32) -> T {
    let exists = (lane_mask < 32) & has_lane(lane_idx() ^ lane_mask);
    exchange::<2>(value, select(exists, lane_mask, 0), group_mask(width) | 31)
}

pub fn shfl_sync_idx<T>(value: T, lane: u32, width: u32) -> T {
    let control = group_mask(width) | 31;
    let exists = has_lane(lane_idx() & !(width - 1) | lane & (width - 1));
    exchange::<3>(value, select(exists, lane, lane_idx()), control)
}

fn group_mask(width: u32) -> u32 {
    assert!(
        width.is_power_of_two() & (width <= 32),
        "a shuffle's width must be 1, 2, 4, 8, 16 or 32"
    );
    (32 - width) << 8
}

const SUM: u32 = 0;

const MAX: u32 = 1;

const MIN: u32 = 2;

fn combine<const OP: u32, T>(a: T, b: T) -> T {
    match OP {
        SUM => a + b,
        MAX => a.max(b),
        _ => a.min(b),
    }
}

/// Leaves the total of each group of `width` lanes in all of them.
fn butterfly<const OP: u32, T>(mut value: T, width: u32) -> T {
    for step in (0..width.trailing_zeros()).rev() {
        value = combine::<OP>(value, shfl_sync_bfly(value, 1 << step, 32));
    }
    value
}

fn warp_reduce<const OP: u32, T>(value: T) -> T {
    require_whole_warps();
    assert!(
        vote_ballot(true) == u32::MAX,
        "a warp reduction needs every thread of the warp"
    );
    butterfly::<OP>(value, 32)
}

/// No identity stands in for a missing lane, so any type, infinities and any block shape work.
fn block_reduce<const OP: u32, T>(mut value: T) -> T {
    let warps = threads_in_block().div_ceil(32);
    let whole_warps = threads_in_block() % 32 == 0;
    if whole_warps {
        value = butterfly::<OP>(value, 32);
    } else {
        for delta in [16, 8, 4, 2, 1] {
            let combined = combine::<OP>(value, shfl_sync_down(value, delta, 32));
            value = select(has_lane(lane_idx() + delta), combined, value);
        }
    }
    let totals = shared_mem![T; 32];
    if lane_idx() == 0 {
        totals[warp_idx()] = value;
    }
    // A thread that has returned lets the barrier go, and would leave a wrong total.
    let arrived: u32 = ptx_sync!("bar.red.popc.u32 $0, 0, $1", true);
    assert!(
        arrived == threads_in_block(),
        "a block reduction needs every thread of the block"
    );

    if whole_warps & warps.is_power_of_two() {
        value = butterfly::<OP>(totals[lane_idx() % warps], warps);
    } else {
        value = totals[0];
        for warp in 1..warps {
            value = combine::<OP>(value, totals[warp]);
        }
    }
    // The next round of a loop writes `totals` again.
    bar_sync();
    value
}

pub fn warp_reduce_sum<T>(value: T) -> T {
    warp_reduce::<SUM>(value)
}

pub fn warp_reduce_max<T>(value: T) -> T {
    warp_reduce::<MAX>(value)
}

pub fn warp_reduce_min<T>(value: T) -> T {
    warp_reduce::<MIN>(value)
}

pub fn block_reduce_sum<T>(value: T) -> T {
    block_reduce::<SUM>(value)
}

pub fn block_reduce_max<T>(value: T) -> T {
    block_reduce::<MAX>(value)
}

pub fn block_reduce_min<T>(value: T) -> T {
    block_reduce::<MIN>(value)
}

pub fn cp_async_commit() {
    ptx_write!(sm_80, "cp.async.commit_group");
}

pub fn cp_async_wait<const PENDING: usize>() {
    ptx_write!(sm_80, "cp.async.wait_group", PENDING);
}

pub fn reinterpret<U, T>(value: T) -> U {}
