//! A pool that lends its blocks to transfers, while kernels go on using the others.
//!
//! The runtime sees only the slices that work is given, and a decode step is given the whole pool.
//! So a loan holds a second view of each buffer, with its own record of queued work. The runtime's
//! `memory/view.rs` has the rules that order the two. This module makes sure that loans do not
//! conflict with each other, and that a transfer touches only the blocks of its loan.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use anywarp_runtime::place::{OnDevice, Place};
use anywarp_runtime::raw::BufferExt;
use anywarp_runtime::{Buffer, Element, Slice, SliceMut};
use parking_lot::Mutex;

use crate::cache::require_within;
use crate::{Cache, Error, Exclusive, Layout, Memory, Result, Shape, Shared};

/// A KV cache that owns its buffers, and lends blocks to transfers.
///
/// Work on a [`Loan`] follows all that was queued on the pool before it was made. While it lives,
/// that work and the pool's own do not wait for each other. Once it is dropped, the pool's work
/// follows the loan's. So drop a loan when its transfer has arrived, and nothing ever waits.
///
/// Kernels are given whole buffers, so it is for the engine to keep them from writing a lent block,
/// and from reading one that has yet to arrive. One that does gets wrong values, and the CPU device
/// reports it as a `stream-race`. A pool in host memory can be reached only through its loans.
pub struct Pool<T, P = OnDevice> {
    geometry: Arc<Geometry>,
    buffers: Vec<Buffer<T, P>>,
    borrows: Arc<Mutex<Vec<Borrow>>>,
}

/// Some blocks of a [`Pool`], which transfers may read, or if `A` is [`Exclusive`], also write.
///
/// It borrows nothing, so it can be stored, or sent to a [`JobQueue`](crate::JobQueue).
pub struct Loan<T, P = OnDevice, A = Shared> {
    geometry: Arc<Geometry>,
    views: Vec<Buffer<T, P>>,
    /// In the order that they were asked for.
    ids: Vec<u32>,
    claim: Arc<Claim>,
    access: PhantomData<A>,
}

struct Geometry {
    layout: Layout,
    shape: Shape,
    blocks: usize,
}

/// The loans that one block is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Borrow {
    Readers(usize),
    Writer,
}

const FREE: Borrow = Borrow::Readers(0);

/// Keeps a loan's blocks from other loans. Its views share it, since a graph may outlive the loan.
struct Claim {
    borrows: Arc<Mutex<Vec<Borrow>>>,
    /// Sorted, with no block twice.
    ids: Vec<u32>,
}

impl<T: Element, P: Place> Pool<T, P> {
    /// Takes over the buffers of a cache of `blocks` blocks, which must be as for [`Cache::new`].
    pub fn new(
        layout: Layout,
        shape: Shape,
        blocks: usize,
        buffers: impl IntoIterator<Item = Buffer<T, P>>,
    ) -> Result<Self> {
        let mut buffers = Vec::from_iter(buffers);
        Cache::new(layout, shape, blocks, &mut buffers)?
            .view
            .check_writable()?;
        if P::LOCATION != OnDevice::LOCATION && buffers.iter().any(Buffer::is_held_elsewhere) {
            let rule = "a graph or a flow holds a host buffer, and could use it while it is lent";
            return Err(Error::Buffers(rule.into()));
        }
        Ok(Self {
            geometry: Arc::new(Geometry {
                layout,
                shape,
                blocks,
            }),
            buffers,
            borrows: Arc::new(Mutex::new(vec![FREE; blocks])),
        })
    }

    /// Lends blocks to be read, as by an offload. It fails if one is lent to be written.
    pub fn lend(&self, ids: &[u32]) -> Result<Loan<T, P>> {
        self.lend_as(ids, |borrow| match borrow {
            Borrow::Readers(count) => Some(Borrow::Readers(count + 1)),
            Borrow::Writer => None,
        })
    }

    /// Lends blocks to be written, as by an onboard. It fails if one is in any other loan.
    pub fn lend_mut(&self, ids: &[u32]) -> Result<Loan<T, P, Exclusive>> {
        self.lend_as(ids, |borrow| (borrow == FREE).then_some(Borrow::Writer))
    }

    /// `add` gives a block's state with this loan added, or `None` if the loan conflicts.
    fn lend_as<A>(&self, ids: &[u32], add: fn(Borrow) -> Option<Borrow>) -> Result<Loan<T, P, A>> {
        let mut sorted = ids.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        if let Some(&last) = sorted.last() {
            require_within(
                "blocks",
                last as usize..last as usize + 1,
                self.geometry.blocks,
            )?;
        }
        let mut borrows = self.borrows.lock();
        let added = sorted
            .iter()
            .map(|&id| add(borrows[id as usize]).ok_or(Error::Lent(id)));
        let added: Vec<Borrow> = added.collect::<Result<_>>()?;
        for (&id, borrow) in sorted.iter().zip(added) {
            borrows[id as usize] = borrow;
        }
        drop(borrows);

        let claim = Arc::new(Claim {
            borrows: Arc::clone(&self.borrows),
            ids: sorted,
        });
        // SAFETY: host memory is used only through loans, each of which touches only its own
        // blocks. Blocks share no bytes, and one that a loan may write is in no other loan.
        let view = |buffer: &Buffer<T, P>| unsafe { buffer.second_view(Arc::clone(&claim)) };
        Ok(Loan {
            geometry: Arc::clone(&self.geometry),
            views: self.buffers.iter().map(view).collect(),
            ids: ids.to_vec(),
            claim,
            access: PhantomData,
        })
    }

    /// Whether a block is in any loan. An engine must not give such a block to a new sequence.
    pub fn is_lent(&self, id: u32) -> bool {
        self.borrows
            .lock()
            .get(id as usize)
            .is_some_and(|&borrow| borrow != FREE)
    }

    /// Gives the buffers back.
    ///
    /// # Errors
    ///
    /// Returns `self` if there is still a loan.
    pub fn into_buffers(self) -> Result<Vec<Buffer<T, P>>, Self> {
        // Each loan's claim has a share of the list.
        match Arc::strong_count(&self.borrows) {
            1 => Ok(self.buffers),
            _ => Err(self),
        }
    }
}

impl<T: Element> Pool<T> {
    /// One of the buffers, for a kernel to read.
    ///
    /// # Panics
    ///
    /// If there is no such buffer.
    #[track_caller]
    pub fn buffer(&self, index: usize) -> Slice<'_, T> {
        self.buffers[index].slice(..)
    }

    /// One of the buffers, for a kernel to write. It panics as [`Pool::buffer`] does.
    #[track_caller]
    pub fn buffer_mut(&mut self, index: usize) -> SliceMut<'_, T> {
        self.buffers[index].slice_mut(..)
    }

    /// All the buffers, for a kernel that writes several, such as a layer's keys and its values.
    pub fn buffers_mut(&mut self) -> impl ExactSizeIterator<Item = SliceMut<'_, T>> {
        self.buffers.iter_mut().map(SliceMut::from)
    }

    /// The whole cache, for a copy by slots. As with a kernel, the slots must avoid lent blocks.
    pub fn cache_mut(&mut self) -> Cache<'_, Exclusive> {
        self.geometry.cache(&mut self.buffers)
    }
}

impl<T: Element, P: Place, A> Loan<T, P, A> {
    /// The blocks, in the order that they were asked for.
    pub fn blocks(&self) -> &[u32] {
        &self.ids
    }

    /// The blocks in that order, to be read. The choice can be narrowed, but only within the loan.
    pub fn source(&self) -> Cache<'_, Shared> {
        self.geometry
            .cache(&self.views)
            .blocks(&self.ids)
            .within(&self.claim.ids)
    }
}

impl<T: Element, P: Place> Loan<T, P, Exclusive> {
    /// Like [`Loan::source`], to be written.
    pub fn target(&mut self) -> Cache<'_, Exclusive> {
        self.geometry
            .cache(&mut self.views)
            .blocks(&self.ids)
            .within(&self.claim.ids)
    }
}

impl Geometry {
    fn cache<'a, M: Memory<'a>>(
        &self,
        buffers: impl IntoIterator<Item = M>,
    ) -> Cache<'a, M::Access> {
        Cache::new(self.layout, self.shape, self.blocks, buffers)
            .expect("the pool has checked them")
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut borrows = self.borrows.lock();
        for &id in &self.ids {
            let borrow = &mut borrows[id as usize];
            *borrow = match *borrow {
                Borrow::Readers(count) => Borrow::Readers(count - 1),
                Borrow::Writer => FREE,
            };
        }
    }
}

impl<T, P> fmt::Debug for Pool<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Pool({} blocks of {:?})",
            self.geometry.blocks, self.geometry.shape
        )
    }
}

impl<T, P, A> fmt::Debug for Loan<T, P, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loan({:?})", self.ids)
    }
}
