//! `mbarrier`, as atomics on the object's 64 bits, which the ISA leaves opaque.
//!
//! From the lowest bit: 20 of pending arrivals, 20 of expected arrivals, 23 of pending transaction
//! bytes, and the phase. The operand of an update has the same fields, to be subtracted.

use super::builder::Builder;
use super::operands::Fit;
use crate::error::Result;
use crate::exec::{Update, per_lane};
use crate::ir::{Access, Copies, Op, Order, Reg, Scope};
use crate::types::Type::*;

const PENDING: u64 = (1 << 20) - 1;
const EXPECTED: u64 = PENDING << 20;
const BYTES: u64 = ((1 << 23) - 1) << 40;
const PHASE: u64 = 1 << 63;

/// Counts down, and starts the next phase when nothing is pending.
fn count_down(state: u64, change: u64) -> u64 {
    let [pending, expected, bytes] = [PENDING, EXPECTED, BYTES]
        .map(|field| (state & field).wrapping_sub(change & field) & field);
    if pending | bytes == 0 {
        !state & PHASE | expected | expected >> 20
    } else {
        state & PHASE | bytes | expected | pending
    }
}

impl Builder<'_, '_> {
    pub(super) fn mbarrier(&mut self) -> Result<()> {
        let operations = [
            "init",
            "inval",
            "expect_tx",
            "complete_tx",
            "arrive",
            "arrive_drop",
            "test_wait",
            "try_wait",
            "pending_count",
        ];
        let operation = self.required(&operations.map(|name| (name, name)))?;
        self.type_among(&[B64])?;
        match operation {
            "init" | "inval" => {
                self.arity(if operation == "init" { 2 } else { 1 })?;
                let count = if operation == "init" {
                    self.source(1, U32)?
                } else {
                    self.constant(U32, 0)
                };
                let state = self.compute(
                    per_lane(|[count, ..]| (count & PENDING) << 20 | count & PENDING),
                    B64,
                    &[count],
                );
                let (access, address) = self.barrier_object(0, Order::Relaxed)?;
                self.emit(Op::Store(access), &[], &[address, state]);
                Ok(())
            }
            "expect_tx" | "complete_tx" => {
                let (bytes, completes) = (self.sources(&[U32])?, operation == "complete_tx");
                let change = per_lane(move |[bytes, ..]| {
                    (if completes {
                        bytes
                    } else {
                        bytes.wrapping_neg()
                    }) << 40
                        & BYTES
                });
                let change = self.compute(change, B64, &bytes);
                self.update_barrier(change, Order::Relaxed)
            }
            "arrive" | "arrive_drop" => self.arrive(operation == "arrive_drop"),
            "pending_count" => self.simple(per_lane(|[state, ..]| state & PENDING), U32, &[B64]),
            _ => self.test_phase(operation == "try_wait"),
        }
    }

    fn barrier_object(&mut self, index: usize, order: Order) -> Result<(Access, Reg)> {
        let (order, scope) = (
            self.order().unwrap_or(order),
            self.memory_scope().unwrap_or(Scope::Block),
        );
        let mut access = Access {
            order,
            scope,
            ..Access::plain(self.space(), B64)
        };
        let address = self.address(index, &mut access)?;
        Ok((access, address))
    }

    /// Counts down the barrier that the first operand points at.
    fn update_barrier(&mut self, change: Reg, order: Order) -> Result<()> {
        let (access, address) = self.barrier_object(0, order)?;
        let update = Op::Atomic(access, Update::With(count_down));
        self.emit(update, &[], &[address, change]);
        Ok(())
    }

    fn arrive(&mut self, drops: bool) -> Result<()> {
        self.hints(&["noComplete"]);
        let expects_bytes = self.flag("expect_tx");
        let has_count = expects_bytes || self.operands.len() > 2;
        self.arity(2 + usize::from(has_count))?;
        let count = if has_count {
            self.source(2, U32)?
        } else {
            self.constant(U32, 1)
        };
        let change = per_lane(move |[count, ..]| {
            let (arrivals, bytes) = if expects_bytes {
                (1, count.wrapping_neg())
            } else {
                (count & PENDING, 0)
            };
            bytes << 40 & BYTES
                | if drops {
                    arrivals << 20 | arrivals
                } else {
                    arrivals
                }
        });
        let change = self.compute(change, B64, &[count]);
        let (access, address) = self.barrier_object(1, Order::Release)?;
        let state = self.vector_destinations(0, 1, B64)?;
        self.emit_into(
            Op::Atomic(access, Update::With(count_down)),
            &state,
            Fit::Exact,
            &[address, change],
        )
    }

    /// Whether the phase of a state, or of a parity, is over. `try_wait` may give up at once.
    fn test_phase(&mut self, may_suspend: bool) -> Result<()> {
        self.arity(3 + usize::from(may_suspend && self.operands.len() > 3))?;
        let (ty, shift) = if self.flag("parity") {
            (U32, 0)
        } else {
            (B64, 63)
        };
        let awaited = self.source(2, ty)?;
        let (access, address) = self.barrier_object(1, Order::Acquire)?;
        let state = self.value(Op::Load(access), B64, &[address]);
        self.finish(
            per_lane(move |[state, awaited, ..]| (state >> 63 ^ awaited >> shift) & 1),
            Pred,
            &[state, awaited],
        )
    }

    /// `cp.async.mbarrier.arrive`. Earlier copies are already done, so it arrives now; without
    /// `.noinc` that only cancels its own increment.
    pub(super) fn async_copy_arrive(&mut self) -> Result<()> {
        self.required(&[("arrive", ())])?;
        self.type_among(&[B64])?;
        self.arity(1)?;
        self.emit(Op::Copies(Copies::WaitAll), &[], &[]);
        let arrivals = self.flag("noinc").into();
        let change = self.constant(B64, arrivals);
        self.update_barrier(change, Order::Release)
    }
}
