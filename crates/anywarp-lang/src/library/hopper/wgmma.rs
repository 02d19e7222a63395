//! A warpgroup's matrix products. `ir/warpgroup.rs` adds their fences and counts their groups.

pub struct WgmmaOperand<T> {
    descriptor: [u32; 2],
    /// How far the tile goes on along M or N.
    extent: u32,
    is_transposed: bool,
}

pub struct WgmmaAccumulator<T, const N: usize> {
    sums: [T; N],
}

/// Hands the registers over to the tensor cores.
fn begin_products<T, const N: usize>(sums: [T; N]) -> [T; N] {}

/// `a` is a descriptor or a fragment, of elements of type `A`.
fn product<A, B, T, const N: usize, F>(
    sums: [T; N],
    a: F,
    b: u64,
    transposes: [bool; 2],
) -> [T; N] {
}

/// Takes the registers back.
fn end_products<T, const N: usize>(sums: [T; N]) -> [T; N] {}

/// Those of a product in which each thread has this many sums, or pairs of them.
fn columns<T>(sums: usize) -> usize {
    if is_half_precision::<T>() {
        4 * sums
    } else {
        2 * sums
    }
}

impl<T> WgmmaOperand<T> {
    /// The descriptor of a matrix that goes this far along M or N.
    fn covering(self, extent: usize) -> u64 {
        assert!(
            self.extent >= extent as u32,
            "this operand of `wgmma` goes past its tile's edge"
        );
        ptx!("mov.b64 $0, {$1, $2}", self.descriptor)
    }
}

impl<T, const N: usize> WgmmaAccumulator<T, N> {
    pub fn new(values: [T; N]) -> Self {
        require_whole_warpgroups();
        Self {
            sums: begin_products(values),
        }
    }

    pub fn zeros() -> Self {
        Self::new([T::ZERO; N])
    }

    pub fn mma<A, B>(&mut self, a: WgmmaOperand<A>, b: WgmmaOperand<B>) {
        let transposes = [a.is_transposed, b.is_transposed];
        self.sums = product::<A, B>(
            self.sums,
            a.covering(64),
            b.covering(columns::<T>(N)),
            transposes,
        );
    }

    pub fn mma_registers<B>(&mut self, a: [u32; 4], b: WgmmaOperand<B>) {
        let transposes = [false, b.is_transposed];
        self.sums = product::<B, B>(self.sums, a, b.covering(columns::<T>(N)), transposes);
    }

    pub fn wait(self) -> [T; N] {
        end_products(self.sums)
    }
}
