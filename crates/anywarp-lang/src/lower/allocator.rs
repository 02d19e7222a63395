//! Gives arrays their places in shared and local memory, and constants theirs in global memory.

use std::collections::HashMap;

use super::InlinePath;
use crate::ir::{Builder, Operand, Space, Symbol, SymbolId};
use crate::scalar::{Arithmetic, Scalar};
use crate::ty::Layout;

/// The most that CUDA lets a kernel declare. Further arrays go into dynamic shared memory.
const MAX_STATIC_SHARED_BYTES: u64 = 48 << 10;
/// The most that any GPU gives a block.
const MAX_SHARED_BYTES: u64 = 227 << 10;
const SHARED_MEMORY_IS_FULL: &str = "a block can have at most 227 KiB of shared memory";
/// For one array, and for all of a thread's local memory.
pub(super) const MAX_LOCAL_BYTES: u64 = 256 << 10;
pub(super) const LOCAL_MEMORY_IS_FULL: &str =
    "a thread can hold at most 256 KiB; pass a slice instead";

/// An error is a message for the user.
type Result<T> = std::result::Result<T, &'static str>;

#[derive(Default)]
pub(super) struct Allocator {
    /// Constants are visible to the whole module, so their names begin with the kernel's.
    kernel_name: String,
    /// The unrolled copies of an expression have the same path, and so share one array.
    arrays: HashMap<InlinePath, Allocation>,
    overflow_bytes: u64,
    /// The kernel's one `dynamic_shared_mem!`.
    dynamic_shared: Option<InlinePath>,
}

#[derive(Clone, Copy)]
struct Allocation {
    symbol: SymbolId,
    offset: u64,
}

impl Allocator {
    pub(super) fn new(kernel_name: &str) -> Self {
        Self {
            kernel_name: kernel_name.to_owned(),
            ..Self::default()
        }
    }

    /// The dynamic shared memory that holds the arrays too large to be static.
    pub(super) fn overflow_bytes(&self) -> u64 {
        self.overflow_bytes
    }

    /// The address of the shared or local array that the expression at `path` makes.
    pub(super) fn array(
        &mut self,
        builder: &mut Builder,
        path: InlinePath,
        space: Space,
        Layout { size, align }: Layout,
    ) -> Result<Operand> {
        let allocation = match self.arrays.get(&path) {
            Some(&known) => known,
            None => self.reserve(builder, space, size.next_multiple_of(16), align.max(16))?,
        };
        self.arrays.insert(path, allocation);
        let base = builder.address_of(allocation.symbol, space.address_type());
        Ok(builder.with_constant(Arithmetic::Add, base, allocation.offset))
    }

    /// The array and the offset of some shared memory that the compiler needs for itself.
    pub(super) fn reserve_shared(
        &mut self,
        builder: &mut Builder,
        bytes: u64,
    ) -> Result<(SymbolId, u64)> {
        let place = self.reserve(builder, Space::Shared, bytes.next_multiple_of(16), 16)?;
        self.check_dynamic_shared()?;
        Ok((place.symbol, place.offset))
    }

    fn reserve(
        &mut self,
        builder: &mut Builder,
        space: Space,
        bytes: u64,
        align: u64,
    ) -> Result<Allocation> {
        let symbols = builder.symbols();
        let in_space = symbols.iter().filter(|it| it.space == space);
        let declared = in_space.fold(0, |end: u64, it| end.next_multiple_of(it.align) + it.bytes);
        let total = declared.next_multiple_of(align) + bytes;
        // The dynamic memory follows the declared, at the greatest alignment that it needs.
        let fits = |declared: u64, overflow, align| {
            declared.next_multiple_of(align) + overflow <= MAX_SHARED_BYTES
        };
        let offset = self.overflow_bytes.next_multiple_of(align);
        let overflow_align = builder.dynamic_shared_align();
        match space {
            Space::Shared if total > MAX_STATIC_SHARED_BYTES => {
                if !fits(declared, offset + bytes, overflow_align.max(align)) {
                    return Err(SHARED_MEMORY_IS_FULL);
                }
                self.overflow_bytes = offset + bytes;
                builder.align_dynamic_shared(align);
                Ok(Allocation {
                    symbol: SymbolId::DynamicShared,
                    offset,
                })
            }
            Space::Shared if !fits(total, self.overflow_bytes, overflow_align) => {
                Err(SHARED_MEMORY_IS_FULL)
            }
            Space::Local if total > MAX_LOCAL_BYTES => Err(LOCAL_MEMORY_IS_FULL),
            _ => {
                let name = format!("{}_{}", space.name(), symbols.len());
                let symbol = builder.declare(Symbol {
                    name,
                    space,
                    bytes,
                    align,
                    contents: Vec::new(),
                });
                Ok(Allocation { symbol, offset: 0 })
            }
        }
    }

    /// Gives all the dynamic shared memory to the `dynamic_shared_mem!` at `path`.
    pub(super) fn claim_dynamic_shared(&mut self, path: InlinePath) -> Result<()> {
        if *self.dynamic_shared.get_or_insert_with(|| path.clone()) != path {
            return Err("a kernel has one `dynamic_shared_mem!`; divide it with `split_at_mut`");
        }
        Ok(())
    }

    /// Dynamic shared memory is either the user's or holds the overflow, and cannot be both.
    pub(super) fn check_dynamic_shared(&self) -> Result<()> {
        if self.dynamic_shared.is_some() && self.overflow_bytes > 0 {
            return Err("beside `dynamic_shared_mem!`, the `shared_mem!` arrays must fit 48 KiB");
        }
        Ok(())
    }

    /// The address of these bytes in global memory, where equal constants are kept once.
    pub(super) fn constant(&self, builder: &mut Builder, contents: Vec<u8>) -> Operand {
        let symbols = builder.symbols();
        let is_same = |it: &Symbol| it.space == Space::ReadOnly && it.contents == contents;
        let symbol = match symbols.iter().position(is_same) {
            Some(index) => SymbolId::Declared(index),
            None => builder.declare(Symbol {
                name: format!("{}_constant_{}", self.kernel_name, symbols.len()),
                space: Space::ReadOnly,
                bytes: contents.len() as u64,
                align: 16,
                contents,
            }),
        };
        builder.address_of(symbol, Scalar::U64)
    }
}
