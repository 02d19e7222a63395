//! Where the host finds the tokens of one cache.

use std::ops::Range;

use anywarp_runtime::Slice;

use crate::cache::{TokenOrder, View};
use crate::engine::{List, Side};
use crate::{Stride, Strides};

/// A cache's buffers and choice of tokens, with nothing borrowed.
#[derive(Debug)]
pub(super) struct HostSide {
    buffers: Vec<u64>,
    order: Order,
    tokens: Range<usize>,
    block_size: usize,
    slot_count: usize,
}

#[derive(Debug)]
enum Order {
    Natural,
    Blocks(Vec<u32>),
    Slots { address: u64, width: usize },
}

/// Why a token is skipped.
#[derive(PartialEq, Eq)]
pub(super) enum Skipped {
    Padding,
    PastTheEnd,
}

impl HostSide {
    /// Also tells `side` of any slots, since they change how it is planned.
    pub(super) fn bind(view: &View<'_>, side: &mut Side) -> Self {
        let order = match view.order {
            TokenOrder::Natural => Order::Natural,
            TokenOrder::Blocks(ids) => Order::Blocks(ids.to_vec()),
            TokenOrder::Slots(slots) => {
                let address = slots.bytes.address();
                let width = slots.width;
                side.slots = List::in_memory(address, width);
                Order::Slots { address, width }
            }
        };
        Self {
            buffers: view.buffers.iter().map(Slice::address).collect(),
            order,
            tokens: view.tokens(),
            block_size: side.block_size,
            slot_count: side.slot_count,
        }
    }

    pub(super) fn has_slots(&self) -> bool {
        matches!(self.order, Order::Slots { .. })
    }

    /// # Safety
    ///
    /// The slots must be valid memory that nothing is writing.
    pub(super) unsafe fn repeats_a_slot(&self) -> bool {
        if !self.has_slots() {
            return false;
        }
        // SAFETY: these are the chosen tokens, and the caller vouches for the slots.
        let slot = |token| unsafe { self.slot(token) }.ok();
        let mut slots: Vec<usize> = (0..self.tokens.len()).filter_map(slot).collect();
        slots.sort_unstable();
        slots.windows(2).any(|pair| pair[0] == pair[1])
    }

    /// The address that is `offset` on from the `token`th chosen token.
    ///
    /// # Safety
    ///
    /// As for [`HostSide::repeats_a_slot`], and so many tokens must have been chosen.
    pub(super) unsafe fn address(
        &self,
        strides: &Strides,
        token: usize,
        offset: Stride,
    ) -> Result<u64, Skipped> {
        // SAFETY: the contract is the same.
        let slot = unsafe { self.slot(token) }?;
        let in_block = Stride::bytes(strides.token) * (slot % self.block_size);
        let place = offset + strides.block * (slot / self.block_size) + in_block;
        Ok(self.buffers[place.buffers] + place.bytes as u64)
    }

    /// # Safety
    ///
    /// As for [`HostSide::address`].
    unsafe fn slot(&self, token: usize) -> Result<usize, Skipped> {
        let position = self.tokens.start + token;
        let size = self.block_size;
        match self.order {
            Order::Natural => Ok(position),
            Order::Blocks(ref ids) => Ok(ids[position / size] as usize * size + position % size),
            Order::Slots { address, width } => {
                // SAFETY: the chosen tokens lie within the slots, which are integers of this width.
                let slot = unsafe {
                    match width {
                        4 => (address as *const i32).add(position).read().into(),
                        _ => (address as *const i64).add(position).read(),
                    }
                };
                match usize::try_from(slot) {
                    Ok(slot) if slot < self.slot_count => Ok(slot),
                    Ok(_) => Err(Skipped::PastTheEnd),
                    Err(_) => Err(Skipped::Padding),
                }
            }
        }
    }
}
