//! A matrix in shared memory, in the swizzled layout that tensor copies and `wgmma` share.
//!
//! `anywarp::kernel::SharedTile` describes the layout.

#[repr(align(1024))]
pub struct SharedTile<T, const ROWS: usize, const COLUMNS: usize> {
    elements: [[T; COLUMNS]; ROWS],
}

/// The width of the panels of a tile with such rows, which is also that of its swizzle.
fn panel_bytes<T>(columns: usize) -> u32 {
    let row_bytes = (columns * size_of::<T>()) as u32;
    if (row_bytes % 16 != 0) | (row_bytes == 0) {
        compile_error!("a tile's rows must be a multiple of 16 bytes");
    }
    minimum(1 << row_bytes.trailing_zeros(), 128)
}

impl<T, const ROWS: usize, const COLUMNS: usize> SharedTile<T, ROWS, COLUMNS> {
    pub fn size_in_bytes(&self) -> u32 {
        (ROWS * COLUMNS * size_of::<T>()) as u32
    }

    pub fn load<const N: usize>(&self, row: u32, column: u32) -> [T; N] {
        self.vector::<N>(row, column).load_vector_unchecked(0)
    }

    pub fn store<const N: usize>(&mut self, row: u32, column: u32, values: [T; N]) {
        self.vector::<N>(row, column)
            .store_vector_unchecked(0, values);
    }

    pub fn vector_mut<const N: usize>(&mut self, row: u32, column: u32) -> &mut [T; N] {
        self.vector::<N>(row, column)
    }

    pub fn ldmatrix<const N: usize>(&self, row: u32, column: u32) -> [u32; N] {
        self.matrix_row(row, column).ldmatrix::<N>(0)
    }

    pub fn ldmatrix_trans<const N: usize>(&self, row: u32, column: u32) -> [u32; N] {
        self.matrix_row(row, column).ldmatrix_trans::<N>(0)
    }

    pub fn stmatrix<const N: usize>(&mut self, row: u32, column: u32, fragments: [u32; N]) {
        self.matrix_row(row, column).stmatrix::<N>(0, fragments);
    }

    pub fn stmatrix_trans<const N: usize>(&mut self, row: u32, column: u32, fragments: [u32; N]) {
        self.matrix_row(row, column)
            .stmatrix_trans::<N>(0, fragments);
    }

    pub fn part<const R: usize, const C: usize>(
        &self,
        row: u32,
        column: u32,
    ) -> &SharedTile<T, R, C> {
        let panel = self.panel();
        let is_in_one_panel = (C * size_of::<T>()) as u32 == panel;
        if (panel_bytes::<T>(C) != panel) | !(is_in_one_panel | (R == ROWS)) {
            compile_error!("a part of a tile is some rows of one panel, or whole panels");
        }
        self.check_bounds(row, column, R, C);
        assert!(
            (row % 8 == 0) & (column * size_of::<T>() as u32 % panel == 0),
            "a part of a tile starts at a panel's edge, in a row that is a multiple of 8"
        );
        at_offset(self, self.column_offset(column) + row * panel)
    }

    pub fn part_mut<const R: usize, const C: usize>(
        &mut self,
        row: u32,
        column: u32,
    ) -> &mut SharedTile<T, R, C> {
        self.part::<R, C>(row, column)
    }

    pub fn view<U, const R: usize, const C: usize>(&self) -> &SharedTile<U, R, C> {
        let view: &SharedTile<U, R, C> = at_offset(self, 0);
        if (view.size_in_bytes() > self.size_in_bytes()) | (view.panel() > self.panel()) {
            compile_error!("a view must not be larger than its tile, or have wider panels");
        }
        view
    }

    pub fn view_mut<U, const R: usize, const C: usize>(&mut self) -> &mut SharedTile<U, R, C> {
        self.view::<U, R, C>()
    }

    pub fn k_major(&self, row: u32, column: u32) -> WgmmaOperand<T> {
        let depth = 32 / size_of::<T>();
        self.check_bounds(row, column, 8, depth);
        assert!(
            (row % 8 == 0) & (column % depth as u32 == 0),
            "a K-major operand starts at a multiple of 8 rows and of 32 bytes"
        );
        WgmmaOperand {
            descriptor: self.descriptor(row, column),
            extent: ROWS as u32 - row,
            is_transposed: false,
        }
    }

    pub fn mn_major(&self, row: u32, column: u32) -> WgmmaOperand<T> {
        if size_of::<T>() != 2 {
            compile_error!("`wgmma` transposes only `f16` and `bf16`; use `k_major`");
        }
        self.check_bounds(row, column, 16, 8);
        assert!(
            (row % 8 == 0) & (2 * column % self.panel() == 0),
            "an MN-major operand starts at a panel's edge, in a row that is a multiple of 8"
        );
        WgmmaOperand {
            descriptor: self.descriptor(row, column),
            extent: COLUMNS as u32 - column,
            is_transposed: true,
        }
    }

    /// See "Matrix Descriptor Format" in the PTX ISA. Addresses and distances are in units of 16 bytes.
    fn descriptor(&self, row: u32, column: u32) -> [u32; 2] {
        let panel = self.panel();
        if !is_shared(self) | (panel < 32) {
            compile_error!(
                "`wgmma` takes the block's own tiles, with rows of a multiple of 32 bytes"
            );
        }
        let tile = address(self) % (1 << 18) / 16;
        let to_next_panel = ROWS as u32 * panel / 16;
        let to_next_8_rows = 8 * panel / 16;
        let swizzle = 8 - panel.trailing_zeros();
        let start = tile + row * (panel / 16) + self.column_offset(column) / 16;
        [
            start + (to_next_panel << 16),
            to_next_8_rows | swizzle << 30,
        ]
    }

    fn panel(&self) -> u32 {
        if (ROWS % 8 != 0) | (ROWS == 0) {
            compile_error!("a tile has a multiple of 8 rows");
        }
        panel_bytes::<T>(COLUMNS)
    }

    /// Where the element of this column is in row 0, which is not swizzled.
    fn column_offset(&self, column: u32) -> u32 {
        let panel = self.panel();
        let bytes = column * size_of::<T>() as u32;
        bytes / panel * (ROWS as u32 * panel) + bytes % panel
    }

    fn check_bounds(&self, row: u32, column: u32, rows: usize, columns: usize) {
        if (rows > ROWS) | (columns > COLUMNS) {
            compile_error!("the tile is too small for this");
        }
        assert!(row <= (ROWS - rows) as u32, "row out of bounds for a tile");
        assert!(
            column <= (COLUMNS - columns) as u32,
            "column out of bounds for a tile"
        );
    }

    /// The address of `count` adjacent elements, which must not cross a piece of 16 bytes.
    fn offset(&self, row: u32, column: u32, count: usize) -> u32 {
        if !matches!(count * size_of::<T>(), 1 | 2 | 4 | 8 | 16) {
            compile_error!("a tile's elements are moved 1, 2, 4, 8 or 16 bytes at a time");
        }
        self.check_bounds(row, column, 1, count);
        assert!(
            column % count as u32 == 0,
            "a vector's column must be a multiple of its length"
        );
        let panel = self.panel();
        let swizzle = (row * panel >> 3) & (panel - 16);
        let bytes = column * size_of::<T>() as u32;
        (bytes % panel ^ swizzle) + row * panel + bytes / panel * (ROWS as u32 * panel)
    }

    fn vector<const N: usize>(&self, row: u32, column: u32) -> &[T; N] {
        at_offset(self, self.offset(row, column, N))
    }

    fn matrix_row(&self, row: u32, column: u32) -> &[u32; 4] {
        at_offset(self, self.offset(row, column, 16 / size_of::<T>()))
    }
}
