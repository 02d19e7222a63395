//! The values of a kernel's parameters, stored in place for all but the largest kernels.

use std::ffi::c_void;

use smallvec::SmallVec;

const INLINE: usize = 16;
const CELL: usize = size_of::<u64>();

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Values {
    /// Each value starts a new cell.
    cells: SmallVec<[u64; INLINE]>,
    spans: SmallVec<[Span; INLINE]>,
}

/// A kernel has under 32 KiB of parameters. Numbers that do not fit saturate, and match no kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Span {
    cell: u16,
    bytes: u16,
}

impl Values {
    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.append(bytes);
    }

    /// Adds a parameter whose bytes are elsewhere for now, and gives its index.
    #[inline]
    pub(crate) fn reserve(&mut self, bytes: usize) -> usize {
        self.spans.push(Span {
            cell: narrow(self.cells.len()),
            bytes: narrow(bytes),
        });
        self.spans.len() - 1
    }

    /// Gives a reserved parameter its bytes.
    pub(crate) fn fill(&mut self, index: usize, bytes: &[u8]) {
        self.spans[index].cell = narrow(self.cells.len());
        self.append(bytes);
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        // Nearly all values are of one of the first two sizes, which then need no `memcpy`.
        if let Ok(whole) = <[u8; CELL]>::try_from(bytes) {
            self.cells.push(u64::from_ne_bytes(whole));
        } else if let &[a, b, c, d] = bytes {
            self.cells
                .push(u64::from_ne_bytes([a, b, c, d, 0, 0, 0, 0]));
        } else {
            self.append_any(bytes);
        }
    }

    fn append_any(&mut self, bytes: &[u8]) {
        let start = self.cells.len();
        self.cells.resize(start + bytes.len().div_ceil(CELL), 0);
        bytemuck::cast_slice_mut(&mut self.cells[start..])[..bytes.len()].copy_from_slice(bytes);
    }

    /// The parameter at this position, if it has 64 bits.
    pub(crate) fn word(&self, position: usize) -> Option<u64> {
        let span = self.spans.get(position)?;
        let cell = self.cells.get(usize::from(span.cell))?;
        (usize::from(span.bytes) == CELL).then_some(*cell)
    }

    #[inline]
    pub(crate) fn sizes(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().map(|span| span.bytes.into())
    }

    /// Gives `call` a pointer to each value, as the driver takes them. It only reads through them.
    #[inline]
    pub(crate) fn with_pointers<T>(&self, call: impl FnOnce(&mut [*mut c_void]) -> T) -> T {
        let cells = self.cells.as_ptr().cast_mut();
        let spans = &self.spans[..];
        let mut few = [std::ptr::null_mut(); INLINE];
        let mut many = Vec::new();
        let pointers = few.get_mut(..spans.len()).unwrap_or_else(|| {
            many.resize(spans.len(), std::ptr::null_mut());
            &mut many
        });
        for (pointer, span) in pointers.iter_mut().zip(spans) {
            *pointer = cells.wrapping_add(span.cell.into()).cast();
        }
        call(pointers)
    }
}

impl Clone for Values {
    /// `SmallVec` would clone element by element.
    #[inline]
    fn clone(&self) -> Self {
        Self {
            cells: SmallVec::from_slice(&self.cells),
            spans: SmallVec::from_slice(&self.spans),
        }
    }
}

#[inline]
fn narrow(number: usize) -> u16 {
    number.try_into().unwrap_or(u16::MAX)
}
