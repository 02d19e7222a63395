//! Batches of copies.

use anywarp_vm::{Report, ReportKind};

use super::copy::{CopyRequest, ReturnPolicy, submit_copy, unified};
use super::prelude::*;
use crate::transfer::MemorySpace;

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn memcpy_batch_async(
    dsts: *const DevicePtr,
    srcs: *const DevicePtr,
    sizes: *const usize,
    count: usize,
    attributes: *const MemcpyAttributes,
    attribute_starts: *const usize,
    attribute_count: usize,
    failed: Option<Out<usize>>,
    stream: Stream,
) -> Result {
    failed.set(usize::MAX)?;
    // SAFETY: the caller gives the arrays' lengths.
    let (dsts, srcs, sizes, attributes, starts) = unsafe {
        let attributes = array(attributes, attribute_count)?;
        let starts = array(attribute_starts, attribute_count)?;
        (
            array(dsts, count)?,
            array(srcs, count)?,
            array(sizes, count)?,
            attributes,
            starts,
        )
    };
    valid(starts.first() == Some(&0) && starts.is_sorted_by(|a, b| a < b))?;
    valid(starts.iter().all(|&start| start < count))?;
    let copies = (0..count).map(|index| {
        valid(sizes[index] > 0)?;
        let request = CopyRequest::linear(unified(dsts[index]), unified(srcs[index]), sizes[index]);
        let attributes = attributes[starts.partition_point(|&start| start <= index) - 1];
        Ok((request, attributes.src_access_order))
    });
    // SAFETY: the caller vouches for host memory.
    unsafe { submit_batch(copies, failed, stream) }
}

/// Queues every copy, or none if one is at fault.
unsafe fn submit_batch(
    copies: impl Iterator<Item = Result<(CopyRequest, SrcAccessOrder)>>,
    failed: Option<Out<usize>>,
    stream: Stream,
) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    valid(!target.is_legacy)?;
    require(
        !driver.streams.is_capturing(target),
        Status::STREAM_CAPTURE_UNSUPPORTED,
    )?;
    let mut transfers = Vec::new();
    let mut fault = None;
    for (index, copy) in copies.enumerate() {
        let checked = copy.and_then(|(request, order)| {
            valid((SrcAccessOrder::STREAM.0..=SrcAccessOrder::ANY.0).contains(&order.0))?;
            fault = fault.take().or_else(|| unmapped_side(&driver, &request));
            Ok(request
                .check(&mut driver, target.context)?
                .map(|transfer| (transfer, order)))
        });
        transfers.extend(checked.or_else(|error| failed.set(index).and(Err(error)))?);
    }
    if let Some(fault) = fault {
        // As on a GPU, the call succeeds, and the next one finds that the context has failed.
        driver.contexts.get_mut(target.context)?.report(vec![fault]);
        return Ok(());
    }
    for (transfer, order) in transfers {
        let from = transfer.source_side().map(|side| side.space);
        let returns = match (from, order) {
            (Some(MemorySpace::Pinned | MemorySpace::Managed), SrcAccessOrder::DURING_API_CALL) => {
                ReturnPolicy::Late
            }
            _ => ReturnPolicy::InBatch,
        };
        // SAFETY: the caller vouches for host memory.
        unsafe { submit_copy(&mut driver, target, transfer, returns) }?;
    }
    Ok(())
}

/// The device reads a batch's addresses itself, so it faults on the host's address of registered
/// memory that has an alias. The single copies look the alias up.
fn unmapped_side(driver: &Driver, request: &CopyRequest) -> Option<Report> {
    let has_alias = |&address: &u64| {
        let allocation = driver.allocations.holding(address);
        allocation.is_some_and(|found| found.alias().is_some())
    };
    let address = request.addresses().find(has_alias)?;
    let message = format!(
        "a batched copy is given {address:#x}, the host's address of registered memory; \
         on WSL it needs the address from cuMemHostGetDevicePointer"
    );
    Some(Report::new(ReportKind::OutOfBounds, message))
}

pub(crate) unsafe fn memcpy_3d_batch_async(
    count: usize,
    copies: *const Memcpy3dBatchOp,
    failed: Option<Out<usize>>,
    flags: u64,
    stream: Stream,
) -> Result {
    failed.set(usize::MAX)?;
    valid(flags == 0 && count > 0)?;
    // SAFETY: the caller gives the array's length.
    let copies = unsafe { array(copies, count) }?.iter();
    // The size of an array's texel is looked up before the batch locks the driver.
    let requests: Vec<_> = copies
        .map(|copy| Ok((boxed_request(copy)?, copy.src_access_order)))
        .collect();
    // SAFETY: the caller vouches for host memory.
    unsafe { submit_batch(requests.into_iter(), failed, stream) }
}

/// If either end is an array, widths are in its texels. Otherwise they are in bytes.
fn boxed_request(copy: &Memcpy3dBatchOp) -> Result<CopyRequest> {
    const POINTER: u32 = 1;
    const ARRAY: u32 = 2;
    let array_of = |end: &Memcpy3dOperand| Array(end.address as usize);
    let mut texel = None;
    for end in [&copy.src, &copy.dst]
        .into_iter()
        .filter(|end| end.kind == ARRAY)
    {
        let bytes = super::array::layout_of(array_of(end))?.format.bytes() as usize;
        valid(*texel.get_or_insert(bytes) == bytes)?;
    }
    let in_bytes = |texels: usize| texels.saturating_mul(texel.unwrap_or(1));
    let [width, height, depth] = copy.extent;
    let or_packed = |given, packed| if given == 0 { packed } else { given };
    let side = |end: &Memcpy3dOperand| match end.kind {
        POINTER => Ok(Memcpy3dSide {
            memory_type: MemoryType::UNIFIED,
            device: end.address,
            pitch: in_bytes(or_packed(end.row_length, width)),
            height: or_packed(end.layer_height, height),
            ..Default::default()
        }),
        ARRAY => {
            let [x, y, z] = end.array_offset();
            Ok(Memcpy3dSide {
                memory_type: MemoryType::ARRAY,
                array: array_of(end).as_raw(),
                x_bytes: in_bytes(x),
                y,
                z,
                ..Default::default()
            })
        }
        _ => Err(Status::INVALID_VALUE),
    };
    CopyRequest::boxed(&Memcpy3d {
        src: side(&copy.src)?,
        dst: side(&copy.dst)?,
        width_bytes: in_bytes(width),
        height,
        depth,
    })
}

pub(crate) unsafe fn memcpy_3d_batch_async_v2(
    count: usize,
    copies: *const Memcpy3dBatchOp,
    flags: u64,
    stream: Stream,
) -> Result {
    // SAFETY: the contract is the same.
    unsafe { memcpy_3d_batch_async(count, copies, None, flags, stream) }
}

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn memcpy_batch_async_v2(
    dsts: *const DevicePtr,
    srcs: *const DevicePtr,
    sizes: *const usize,
    count: usize,
    attributes: *const MemcpyAttributes,
    starts: *const usize,
    start_count: usize,
    stream: Stream,
) -> Result {
    // SAFETY: the contract is the same.
    unsafe {
        memcpy_batch_async(
            dsts,
            srcs,
            sizes,
            count,
            attributes,
            starts,
            start_count,
            None,
            stream,
        )
    }
}
