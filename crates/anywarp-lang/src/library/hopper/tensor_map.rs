//! Tensor maps, and the copies that they describe. The map's box is one panel of the tile.

pub struct TensorMap<T, const RANK: usize, const ROWS: usize, const COLUMNS: usize> {
    /// The generic address of the kernel's parameter.
    map: u64,
    memory: &[T],
}

pub struct TensorMapMut<T, const RANK: usize, const ROWS: usize, const COLUMNS: usize> {
    map: u64,
    memory: &mut [T],
}

impl<T, const RANK: usize, const ROWS: usize, const COLUMNS: usize>
    TensorMap<T, RANK, ROWS, COLUMNS>
{
    pub fn prefetch(&self) {
        prefetch_map(self.map);
    }

    pub fn load<I>(
        &self,
        at: [I; RANK],
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        barrier: &Mbarrier,
    ) {
        for_each_panel(at, tile, |coordinates, panel| {
            ptx_asm!(
                "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes \
                 [{}], [{}, {}], [{}];",
                const RANK,
                in(reg) panel,
                in(reg) self.map,
                in(reg) coordinates,
                in(shared) barrier,
                requires(sm_90, ptx = 8.0),
            );
        });
    }

    pub fn load_multicast<I>(
        &self,
        at: [I; RANK],
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        barrier: &Mbarrier,
        ranks: u16,
    ) {
        check_multicast(ranks);
        for_each_panel(at, tile, |coordinates, panel| {
            ptx_asm!(
                "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes\
                 .multicast::cluster [{}], [{}, {}], [{}], {};",
                const RANK,
                in(reg) panel,
                in(reg) self.map,
                in(reg) coordinates,
                in(shared) barrier,
                in(reg) ranks,
                requires(sm_90a),
            );
        });
    }

    pub fn load_once<I>(
        &self,
        at: [I; RANK],
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        barrier: &Mbarrier,
    ) {
        for_each_panel(at, tile, |coordinates, panel| {
            ptx_asm!(
                "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes\
                 .L2::cache_hint [{}], [{}, {}], [{}], {};",
                const RANK,
                in(reg) panel,
                in(reg) self.map,
                in(reg) coordinates,
                in(shared) barrier,
                in(reg) evict_first(),
                requires(sm_90, ptx = 8.0),
            );
        });
    }

    pub fn load_multicast_once<I>(
        &self,
        at: [I; RANK],
        tile: &mut SharedTile<T, ROWS, COLUMNS>,
        barrier: &Mbarrier,
        ranks: u16,
    ) {
        check_multicast(ranks);
        for_each_panel(at, tile, |coordinates, panel| {
            ptx_asm!(
                "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes\
                 .multicast::cluster.L2::cache_hint [{}], [{}, {}], [{}], {}, {};",
                const RANK,
                in(reg) panel,
                in(reg) self.map,
                in(reg) coordinates,
                in(shared) barrier,
                in(reg) ranks,
                in(reg) evict_first(),
                requires(sm_90a),
            );
        });
    }
}

impl<T, const RANK: usize, const ROWS: usize, const COLUMNS: usize>
    TensorMapMut<T, RANK, ROWS, COLUMNS>
{
    pub fn prefetch(&self) {
        prefetch_map(self.map);
    }

    pub fn store<I>(&mut self, at: [I; RANK], tile: &SharedTile<T, ROWS, COLUMNS>) {
        check_store(at);
        for_each_panel(at, tile, |coordinates, panel| {
            ptx_asm!(
                "cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [{}, {}], [{}];",
                const RANK,
                in(reg) self.map,
                in(reg) coordinates,
                in(reg) panel,
                requires(sm_90, ptx = 8.0),
            );
        });
    }

    pub fn add<I>(&mut self, at: [I; RANK], tile: &SharedTile<T, ROWS, COLUMNS>) {
        require_addable::<T>();
        check_store(at);
        for_each_panel(at, tile, |coordinates, panel| {
            ptx_asm!(
                "cp.reduce.async.bulk.tensor.{}d.global.shared::cta.add.bulk_group [{}, {}], [{}];",
                const RANK,
                in(reg) self.map,
                in(reg) coordinates,
                in(reg) panel,
                requires(sm_90, ptx = 8.0),
            );
        });
    }
}

fn evict_first() -> u64 {
    ptx!("createpolicy.fractional.L2::evict_first.b64 $0, 1.0")
}

fn prefetch_map(map: u64) {
    ptx_asm!("prefetch.tensormap [{}];", in(reg) map, requires(sm_90, ptx = 8.0));
}

/// The hardware faults on a negative coordinate, and a later panel's must not wrap to one.
fn check_store<I, const RANK: usize>(at: [I; RANK]) {
    let mut all = 0;
    for coordinate in at {
        all |= coordinate as i32;
    }
    assert!(
        (all >= 0) & (at[RANK - 1] as i32 <= i32::MAX - (1 << 18)),
        "a tensor store's coordinates must not be negative"
    );
}

/// Gives `copy` each panel's coordinates, innermost first as PTX has them, and its shared address.
fn for_each_panel<I, T, const RANK: usize, const ROWS: usize, const COLUMNS: usize>(
    at: [I; RANK],
    tile: &SharedTile<T, ROWS, COLUMNS>,
    copy: impl Fn([i32; RANK], u32),
) {
    if I::BITS > 32 {
        compile_error!("a tensor's coordinates have 32 bits; write `as u32` or `as i32`");
    }
    if !is_shared(tile) {
        compile_error!("a tensor copy takes a tile of this block");
    }
    if (ROWS > 256) | (RANK < 2) | (RANK > 5) {
        compile_error!("a tensor map has 2 to 5 dimensions, and a tile of at most 256 rows");
    }
    let size = size_of::<T>() as u32;
    let mut coordinates = [0; RANK];
    for axis in 0..RANK {
        coordinates[axis] = at[RANK - 1 - axis] as i32;
    }
    let first = coordinates[0];
    assert!(
        first as u32 * size % 16 == 0,
        "a tensor copy starts at a multiple of 16 bytes in its row"
    );
    #[unroll]
    for column in (0..COLUMNS as u32).step_by((tile.panel() / size) as usize) {
        coordinates[0] = first + column as i32;
        copy(coordinates, address(tile) + tile.column_offset(column));
    }
}
