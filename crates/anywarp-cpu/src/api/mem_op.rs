//! Stream memory operations.

use std::sync::Arc;

use super::node::get;
use super::prelude::*;
use crate::graph::Operation;
use crate::mem_op::{Action, MemOp, MemOpBatch};
use crate::transfer::{ClaimedAddress, SideRequest, TransferExtent, check_side};
use crate::work::Work;

const MAX_BATCH: u32 = 255;
const WRITE_NO_MEMORY_BARRIER: u32 = 1;
const WAIT_FLUSH: u32 = 1 << 30;

macro_rules! single_operations {
    ($($name:ident($ty:ty) = $operation:ident;)*) => {$(
        pub(crate) fn $name(stream: Stream, address: DevicePtr, value: $ty, flags: u32) -> Result {
            let params = MemOpParams {
                operation: MemOpType::$operation,
                address,
                value: u64::from(value),
                flags,
                ..Default::default()
            };
            // SAFETY: there is one operation.
            unsafe { stream_batch_mem_op(stream, 1, &params, 0) }
        }
    )*};
}

single_operations! {
    stream_wait_value_32(u32) = WAIT_VALUE_32;
    stream_wait_value_64(u64) = WAIT_VALUE_64;
    stream_write_value_32(u32) = WRITE_VALUE_32;
    stream_write_value_64(u64) = WRITE_VALUE_64;
}

pub(crate) unsafe fn stream_batch_mem_op(
    stream: Stream,
    count: u32,
    operations: *const MemOpParams,
    flags: u32,
) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    let params = BatchMemOpNodeParams {
        context: target.context,
        count,
        operations,
        flags,
    };
    // SAFETY: the contract is the same.
    let batch = unsafe { check_batch(&mut driver, &params) }?;
    if driver.streams.is_capturing(target) {
        let operation = Operation::MemOps(batch);
        return driver.recorder().capture_node(target, operation);
    }
    for &operation in &batch.operations {
        driver.enqueue(target, Work::MemOp(operation))?;
    }
    Ok(())
}

/// # Safety
///
/// `params` must have as many operations as it says.
pub(super) unsafe fn check_batch(
    driver: &mut Driver,
    params: &BatchMemOpNodeParams,
) -> Result<Arc<MemOpBatch>> {
    valid(params.flags == 0 && params.count <= MAX_BATCH)?;
    let context = driver.contexts.or_current(params.context)?;
    // SAFETY: the caller's promise.
    let given = unsafe { array(params.operations, params.count as usize) }?.to_vec();
    let mut operations = Vec::new();
    for params in &given {
        operations.extend(check_operation(driver, context, params)?);
    }
    Ok(Arc::new(MemOpBatch {
        context,
        given,
        operations,
    }))
}

/// Gives `None` for a barrier, since every operation here is ordered anyway.
fn check_operation(
    driver: &mut Driver,
    context: Context,
    params: &MemOpParams,
) -> Result<Option<MemOp>> {
    let (bytes, action) = match params.operation {
        MemOpType::WAIT_VALUE_32 => (4, wait_action(params.flags)?),
        MemOpType::WAIT_VALUE_64 => (8, wait_action(params.flags)?),
        MemOpType::WRITE_VALUE_32 => (4, Action::Write),
        MemOpType::WRITE_VALUE_64 => (8, Action::Write),
        MemOpType::BARRIER => return valid(params.barrier_flags <= 1).map(|()| None),
        // The device says that it cannot flush remote writes.
        MemOpType::FLUSH_REMOTE_WRITES => return Err(Status::NOT_SUPPORTED),
        _ => return Err(Status::INVALID_VALUE),
    };
    let needed = if action == Action::Write {
        valid(params.flags & !WRITE_NO_MEMORY_BARRIER == 0)?;
        AccessFlags::READWRITE
    } else {
        AccessFlags::READ
    };
    valid(params.address.is_multiple_of(bytes))?;
    let request = SideRequest::linear(ClaimedAddress::Device(params.address));
    let extent = TransferExtent::linear(bytes as usize);
    let word = check_side(driver, context, request, extent, needed)?;
    Ok(Some(MemOp {
        address: word.address,
        bytes,
        value: params.value,
        action,
    }))
}

fn wait_action(flags: u32) -> Result<Action> {
    let action = match flags & !WAIT_FLUSH {
        0 => Action::WaitAtLeast,
        1 => Action::WaitEqual,
        2 => Action::WaitAnd,
        3 => Action::WaitNor,
        _ => return Err(Status::INVALID_VALUE),
    };
    require(flags & WAIT_FLUSH == 0, Status::NOT_SUPPORTED)?;
    Ok(action)
}

pub(crate) fn graph_batch_mem_op_node_get_params(
    node: GraphNode,
    out: Out<BatchMemOpNodeParams>,
) -> Result {
    get(node, out, |operation| match operation {
        Operation::MemOps(batch) => Some(BatchMemOpNodeParams {
            context: batch.context,
            count: batch.given.len() as u32,
            operations: batch.given.as_ptr(),
            flags: 0,
        }),
        _ => None,
    })
}
