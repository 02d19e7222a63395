//! `mbarrier`, as loads, stores and atomics on the object's 64 bits.

use super::builder::Builder;
use super::emitter::Emitter;
use super::operands::Fit;
use crate::error::Result;
use crate::ir::{Access, Alu, Copies, MemoryOrder, Op, Reg, Scope, Update};
use crate::types::Type::*;

pub(super) fn mbarrier(builder: &mut Builder<'_, '_>) -> Result<()> {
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
    let operation = builder
        .modifiers
        .required(&operations.map(|name| (name, name)))?;
    builder.modifiers.type_among(&[B64])?;
    match operation {
        "init" | "inval" => {
            builder.arity(if operation == "init" { 2 } else { 1 })?;
            let count = if operation == "init" {
                builder.source(1, U32)?
            } else {
                builder.code.constant(U32, 0)
            };
            let state = builder.code.compute(Alu::BarrierInitial, B64, &[count]);
            let (access, address) = barrier_object(builder, 0, MemoryOrder::Relaxed)?;
            builder.code.emit(Op::Store(access), &[], &[address, state]);
            Ok(())
        }
        "expect_tx" | "complete_tx" => {
            let bytes = builder.sources(&[U32])?;
            let completes = operation == "complete_tx";
            let change = builder
                .code
                .compute(Alu::BarrierTransaction(completes), B64, &bytes);
            update_barrier(builder, change, MemoryOrder::Relaxed)
        }
        "arrive" | "arrive_drop" => arrive(builder, operation == "arrive_drop"),
        "pending_count" => builder.simple(Alu::BarrierPending, U32, &[B64]),
        _ => test_phase(builder, operation == "try_wait"),
    }
}

fn barrier_object(
    builder: &mut Builder<'_, '_>,
    index: usize,
    order: MemoryOrder,
) -> Result<(Access, Reg)> {
    let order = builder.modifiers.order().unwrap_or(order);
    let scope = builder.modifiers.memory_scope().unwrap_or(Scope::Block);
    let mut access = Access {
        order,
        scope,
        ..Access::plain(builder.modifiers.space(), B64)
    };
    let address = builder.address(index, &mut access)?;
    Ok((access, address))
}

/// Counts down the barrier that the first operand points at.
fn update_barrier(builder: &mut Builder<'_, '_>, change: Reg, order: MemoryOrder) -> Result<()> {
    let (access, address) = barrier_object(builder, 0, order)?;
    let update = Op::Atomic(access, Update::CountDown);
    builder.code.emit(update, &[], &[address, change]);
    Ok(())
}

/// Tells a barrier that an asynchronous operation has moved some bytes, and releases them.
pub(super) fn complete_bytes(code: &mut Emitter, object: Access, address: Reg, bytes: Reg) {
    let access = Access {
        order: MemoryOrder::Release,
        scope: Scope::Cluster,
        ..object
    };
    let change = code.compute(Alu::BarrierTransaction(true), B64, &[bytes]);
    code.emit(
        Op::Atomic(access, Update::CountDown),
        &[],
        &[address, change],
    );
}

fn arrive(builder: &mut Builder<'_, '_>, drops: bool) -> Result<()> {
    builder.modifiers.hints(&["noComplete"]);
    let expects_bytes = builder.modifiers.flag("expect_tx");
    let has_count = expects_bytes || builder.operands.len() > 2;
    builder.arity(2 + usize::from(has_count))?;
    let count = if has_count {
        builder.source(2, U32)?
    } else {
        builder.code.constant(U32, 1)
    };
    let change = builder
        .code
        .compute(Alu::BarrierArrival(expects_bytes, drops), B64, &[count]);
    let (access, address) = barrier_object(builder, 1, MemoryOrder::Release)?;
    let state = builder.vector_destinations(0, 1, B64)?;
    builder.emit_into(
        Op::Atomic(access, Update::CountDown),
        &state,
        Fit::Exact,
        &[address, change],
    )
}

/// Whether the phase of a state, or of a parity, is over. `try_wait` may give up at once.
fn test_phase(builder: &mut Builder<'_, '_>, may_suspend: bool) -> Result<()> {
    builder.arity(3 + usize::from(may_suspend && builder.operands.len() > 3))?;
    let parity = builder.modifiers.flag("parity");
    let ty = if parity { U32 } else { B64 };
    let awaited = builder.source(2, ty)?;
    let (access, address) = barrier_object(builder, 1, MemoryOrder::Acquire)?;
    let state = builder.code.value(Op::Load(access), B64, &[address]);
    builder.finish(Alu::BarrierPhaseIsOver(parity), Pred, &[state, awaited])
}

/// `cp.async.mbarrier.arrive`. Earlier copies are already done, so it arrives now; without
/// `.noinc` that only cancels its own increment.
pub(super) fn async_copy_arrive(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.required(&[("arrive", ())])?;
    builder.modifiers.type_among(&[B64])?;
    builder.arity(1)?;
    builder.code.emit(Op::Copies(Copies::WaitAll), &[], &[]);
    let arrivals = builder.modifiers.flag("noinc").into();
    let change = builder.code.constant(B64, arrivals);
    update_barrier(builder, change, MemoryOrder::Release)
}
