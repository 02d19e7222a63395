//! Places a kernel's shared variables where matrix descriptors can reach them.
//!
//! Shared variables are usually far apart, at addresses that hold for the whole module. But a
//! descriptor keeps only 18 bits of an address, and programs count on it having no more than 20. So
//! each kernel that has `wgmma` gets addresses of its own, which its code looks up.
//!
//! In their low 18 bits, the dynamic array grows up from [`DYNAMIC_SHARED`], and the variables grow
//! down from there. They do not meet, since an H100 has only 227 KiB for both.

use crate::ir::{DESCRIPTOR_SPAN, DYNAMIC_SHARED, Extent};
use crate::lower::globals::Globals;

/// The address above the last variable.
const TOP: u32 = DYNAMIC_SHARED + 3 * DESCRIPTOR_SPAN;
/// The unused addresses that are shared out between the variables, so that overruns are seen.
const GAP_BYTES: u32 = 16 << 10;
/// A swizzle repeats after this many bytes. Programs often assume that a tile is aligned to it.
const SWIZZLE_BYTES: u32 = 1024;

/// Moves a kernel's variables, which keep their order. `numbers` finds them in `globals`. Returns
/// `None` if they do not fit.
pub(in crate::lower) fn pack_shared(
    variables: &mut [Extent],
    numbers: &[u32],
    globals: &Globals<'_>,
) -> Option<()> {
    let gap = GAP_BYTES / variables.len().max(1) as u32;
    let mut above = TOP;
    for (variable, &number) in variables.iter_mut().zip(numbers).rev() {
        let declared = &globals.shared[number as usize];
        if declared.is_reserved {
            continue;
        }
        let natural = variable.len.next_power_of_two().clamp(16, SWIZZLE_BYTES);
        let align = natural.max(declared.align as u32);
        variable.address = above.checked_sub(gap + variable.len)? / align * align;
        above = variable.address;
    }
    (above >= DYNAMIC_SHARED + DESCRIPTOR_SPAN).then_some(())
}
