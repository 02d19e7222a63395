//! Hopper's free functions: warpgroups, named barriers, clusters and bulk copies.

/// The `U` that begins this many bytes into `place`.
fn at_offset<U, T>(place: &T, bytes: u32) -> &U {}

/// Whether it is shared memory that `cluster_shared` has mapped.
fn is_remote<T>(place: &T) -> bool {}

/// The same kind of place, at an address in the cluster's shared memory.
fn with_cluster_address<T>(place: &T, address: u32) -> &T {}

fn require_whole_warpgroups() {
    if threads_in_block() % 128 != 0 {
        compile_error!("this needs whole warpgroups; make `block_size` a multiple of 128");
    }
}

/// The shuffle shows the assembler that a warp's lanes agree, so it uses uniform registers.
pub fn warpgroup_idx() -> u32 {
    let index = shfl_sync_idx(thread_rank() / 128, 0, 32);
    minimum(index, (threads_in_block() - 1) / 128)
}

pub fn elect_one() -> bool {
    require_whole_warps();
    let is_elected: bool;
    ptx_asm!("elect.sync _|{}, -1;", out(reg) is_elected, requires(sm_90, ptx = 8.0));
    is_elected
}

fn check_named_barrier(id: u32, threads: u32) {
    assert!(id - 1 < 15, "a named barrier's id is from 1 to 15");
    assert!(
        (threads % 32 == 0) & (threads - 1 < threads_in_block()),
        "a named barrier is for whole warps of the block"
    );
}

pub fn named_barrier_sync(id: u32, threads: u32) {
    check_named_barrier(id, threads);
    ptx_sync!("bar.sync $0, $1", id, threads);
}

pub fn named_barrier_arrive(id: u32, threads: u32) {
    check_named_barrier(id, threads);
    ptx_sync!("bar.arrive $0, $1", id, threads);
}

fn check_register_count(count: u32) {
    require_whole_warpgroups();
    if (count < 24) | (count > 256) | (count % 8 != 0) {
        compile_error!("a thread's registers are a multiple of 8 from 24 to 256");
    }
}

pub fn setmaxnreg_inc<const REGISTERS: u32>() {
    check_register_count(REGISTERS);
    ptx_sync!(
        sm_90a,
        "setmaxnreg.inc.sync.aligned.u32",
        REGISTERS as usize
    );
}

pub fn setmaxnreg_dec<const REGISTERS: u32>() {
    check_register_count(REGISTERS);
    ptx_sync!(
        sm_90a,
        "setmaxnreg.dec.sync.aligned.u32",
        REGISTERS as usize
    );
}

pub fn fence_proxy_async() {
    ptx_asm!("fence.proxy.async.shared::cta;", requires(sm_90, ptx = 8.0));
}

pub fn fence_proxy_async_global() {
    ptx_asm!("fence.proxy.async.global;", requires(sm_90, ptx = 8.0));
}

pub fn cluster_rank() -> u32 {
    let rank = ptx!(sm_90, "mov.u32 $0, %cluster_ctarank");
    minimum(rank, cluster_size() - 1)
}

/// A constant.
pub fn cluster_size() -> u32 {}

pub fn cluster_arrive() {
    ptx_asm!("barrier.cluster.arrive;", requires(sm_90));
}

pub fn cluster_arrive_relaxed() {
    ptx_asm!(
        "barrier.cluster.arrive.relaxed;",
        requires(sm_90, ptx = 8.0)
    );
}

pub fn cluster_wait() {
    ptx_asm!("barrier.cluster.wait;", requires(sm_90));
}

pub fn cluster_sync() {
    cluster_arrive();
    cluster_wait();
}

pub fn cluster_shared<T>(place: &T, rank: u32) -> &T {
    if !is_shared(place) {
        compile_error!("give this a reference into the block's own shared memory");
    }
    assert!(
        rank < cluster_size(),
        "the cluster has no block of this rank"
    );
    let mapped: u32 = ptx!(sm_90, "mapa.shared::cluster.u32", address(place), rank);
    with_cluster_address(place, mapped)
}

pub fn cluster_shared_mut<T>(place: &mut T, rank: u32) -> &mut T {
    cluster_shared(place, rank)
}

/// The hardware signals a barrier only in the block that receives the bytes.
fn check_same_block<T>(place: &T, barrier: &Mbarrier) {
    if !is_remote(place) | !is_remote(barrier) {
        compile_error!("take both the destination and the barrier from `cluster_shared`");
    }
    let ranks: [u32; 2] = [address(place), address(barrier)]
        .map(|address| ptx!(sm_90, "getctarank.shared::cluster.u32", address));
    assert!(
        ranks[0] == ranks[1],
        "the barrier must be in the destination's block"
    );
}

pub fn st_async<T>(to: &mut T, value: T, barrier: &Mbarrier) {
    if !matches!(size_of::<T>(), 4 | 8) {
        compile_error!("`st_async` stores a number of 32 or 64 bits");
    }
    check_same_block(to, barrier);
    ptx_asm!(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.{1:type} [{0}], {1}, [{2}];",
        in(reg) address(to),
        in(reg) value,
        in(reg) address(barrier),
        requires(sm_90, ptx = 8.1),
    );
}

fn check_multicast(ranks: u16) {
    assert!(
        (ranks != 0) & (ranks as u32 >> cluster_size() == 0),
        "a multicast goes to one or more blocks of the cluster"
    );
}

fn is_global<T>(place: &T) -> bool {
    !(is_shared(place) | is_remote(place) | is_private(place))
}

/// The size of a bulk copy, one of whose ends is in shared memory.
fn bulk_bytes<T>(to: &[T], from: &[T]) -> u32 {
    assert!(
        to.len() == from.len(),
        "the two sides of a bulk copy differ in length"
    );
    let bytes = (to.len() * size_of::<T>()) as u32;
    assert!(
        ((bytes | address(to) | address(from)) % 16 == 0) & (bytes > 0),
        "a bulk copy moves one or more aligned pieces of 16 bytes"
    );
    bytes
}

pub fn bulk_load<T>(to: &mut [T], from: &[T], barrier: &Mbarrier) {
    if !is_shared(to) | !is_global(from) {
        compile_error!("`bulk_load` copies from a parameter into the block's shared memory");
    }
    ptx_asm!(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}], {}, [{}];",
        in(shared) to,
        in(global) from,
        in(reg) bulk_bytes(to, from),
        in(shared) barrier,
        requires(sm_90, ptx = 8.0),
    );
}

pub fn bulk_load_multicast<T>(to: &mut [T], from: &[T], barrier: &Mbarrier, ranks: u16) {
    if !is_shared(to) | !is_global(from) {
        compile_error!("`bulk_load_multicast` copies from a parameter into shared memory");
    }
    check_multicast(ranks);
    ptx_asm!(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster \
         [{}], [{}], {}, [{}], {};",
        in(shared) to,
        in(global) from,
        in(reg) bulk_bytes(to, from),
        in(shared) barrier,
        in(reg) ranks,
        requires(sm_90a),
    );
}

pub fn bulk_send<T>(to: &mut [T], from: &[T], barrier: &Mbarrier) {
    check_same_block(to, barrier);
    if !is_shared(from) {
        compile_error!("`bulk_send` copies from the block's own shared memory");
    }
    ptx_asm!(
        "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [{}], [{}], {}, [{}];",
        in(reg) address(to),
        in(shared) from,
        in(reg) bulk_bytes(to, from),
        in(reg) address(barrier),
        requires(sm_90, ptx = 8.0),
    );
}

fn check_bulk_store<T>(to: &mut [T], from: &[T]) {
    if !is_global(to) | !is_shared(from) {
        compile_error!("this copies from the block's shared memory into a parameter");
    }
}

pub fn bulk_store<T>(to: &mut [T], from: &[T]) {
    check_bulk_store(to, from);
    ptx_asm!(
        "cp.async.bulk.global.shared::cta.bulk_group [{}], [{}], {};",
        in(global) to,
        in(shared) from,
        in(reg) bulk_bytes(to, from),
        requires(sm_90, ptx = 8.0),
    );
}

fn require_addable<T>() {
    if (T::BITS != 32) & !(is_float::<T>() & (T::BITS == 16)) {
        compile_error!("a bulk copy adds `f16`, `bf16`, `f32`, `i32` and `u32`");
    }
}

pub fn bulk_add<T>(to: &mut [T], from: &[T]) {
    require_addable::<T>();
    check_bulk_store(to, from);
    let bytes = bulk_bytes(to, from);
    if T::BITS == 16 {
        return ptx_asm!(
            "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.{3:type} [{0}], [{1}], {2};",
            in(global) to,
            in(shared) from,
            in(reg) bytes,
            const T::ZERO,
            requires(sm_90, ptx = 8.0),
        );
    }
    ptx_asm!(
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.{3:type} [{0}], [{1}], {2};",
        in(global) to,
        in(shared) from,
        in(reg) bytes,
        const T::ZERO,
        requires(sm_90, ptx = 8.0),
    );
}

/// The hardware takes aligned pieces of 16 bytes, so this leaves out partial ones at the ends.
pub fn bulk_prefetch<T>(from: &[T]) {
    if !is_global(from) {
        compile_error!("`bulk_prefetch` takes a part of a parameter");
    }
    if sm_at_least::<90>() {
        let skipped = address(from).wrapping_neg() % 16;
        let whole = minimum(from.len() * size_of::<T>(), u32::MAX as usize) as u32;
        let bytes = whole.saturating_sub(skipped) & !15;
        if bytes > 0 {
            ptx_asm!(
                "cp.async.bulk.prefetch.L2.global [{}], {};",
                in(global) at_offset::<u8>(from, skipped),
                in(reg) bytes,
                requires(sm_90, ptx = 8.0),
            );
        }
    }
}

pub fn bulk_commit() {
    ptx_asm!("cp.async.bulk.commit_group;", requires(sm_90, ptx = 8.0));
}

pub fn bulk_wait<const PENDING: usize>() {
    ptx_asm!("cp.async.bulk.wait_group {};", const PENDING, requires(sm_90, ptx = 8.0));
}

pub fn bulk_wait_read<const PENDING: usize>() {
    ptx_asm!("cp.async.bulk.wait_group.read {};", const PENDING, requires(sm_90, ptx = 8.0));
}

pub fn wgmma_commit() {}

pub fn wgmma_wait<const PENDING: usize>() {}
