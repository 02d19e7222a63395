//! Kernel launches and host functions.

use std::sync::Arc;

use anywarp_vm::KernelInfo;

use super::prelude::*;
use crate::attributes::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use crate::module::{FunctionState, max_threads};
use crate::work::{HostCall, KernelLaunch, LaunchShape, Work};

const EXTRA_END: usize = 0;
const EXTRA_BUFFER: usize = 1;
const EXTRA_SIZE: usize = 2;

/// Checks a launch in `context`, and copies its arguments.
///
/// # Safety
///
/// `launch.params` and `launch.extra` must be as `cuLaunchKernel` takes them.
pub(super) unsafe fn check_launch(
    driver: &mut Driver,
    context: Context,
    launch: &KernelNodeParamsV1,
    cooperative: bool,
) -> Result<Arc<KernelLaunch>> {
    let function = driver.loader().resolve_function(launch.function, context)?;
    let state = driver.code.function(function)?;
    state.check_is_supported(&driver.contexts.get(state.context)?.settings)?;
    let &KernelNodeParamsV1 {
        grid,
        block,
        shared_bytes,
        ..
    } = launch;
    // A block of one thread asks for the size that the kernel requires.
    let block = state
        .info()
        .required_threads
        .filter(|_| block == [1; 3])
        .unwrap_or(block);
    let shape = LaunchShape {
        grid,
        block,
        shared_bytes,
        cooperative,
    };
    check_shape(state, shape)?;
    // SAFETY: the contract is the same.
    let params = unsafe { pack(state.info(), launch.params, launch.extra) }?;
    let context = state.context;
    let instance = state.instance.clone();
    let index = state.index;
    Ok(Arc::new(KernelLaunch {
        function,
        context,
        instance,
        index,
        shape,
        params,
    }))
}

fn check_shape(function: &FunctionState, shape: LaunchShape) -> Result {
    let within = |size: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&size[i]));
    valid(within(shape.grid, MAX_GRID) && within(shape.block, MAX_BLOCK))?;
    let threads = shape.block.iter().product();
    let shared = shape.shared_bytes as usize;
    valid(threads <= max_threads(function.info()))?;
    valid(
        function
            .info()
            .required_threads
            .is_none_or(|required| required == shape.block),
    )?;
    valid(shared <= function.tuning.max_dynamic_shared)?;
    if shape.cooperative {
        let blocks: u64 = shape.grid.into_iter().map(u64::from).product();
        let resident = function.resident_blocks(threads, shared) * MULTIPROCESSORS;
        require(
            blocks <= resident.into(),
            Status::COOPERATIVE_LAUNCH_TOO_LARGE,
        )?;
    }
    Ok(())
}

/// Lays a kernel's arguments out in one buffer.
unsafe fn pack(
    kernel: &KernelInfo,
    params: *const *mut c_void,
    extra: *const *mut c_void,
) -> Result<Vec<u8>> {
    valid(params.is_null() || extra.is_null())?;
    let mut packed = vec![0; kernel.param_bytes];
    if !extra.is_null() {
        // SAFETY: the caller gives a terminated list.
        let given = unsafe { buffer_in(extra) }?;
        // Callers that pass a structure include its trailing padding.
        require(
            given.len() <= packed.len().next_multiple_of(8),
            Status::LAUNCH_OUT_OF_RESOURCES,
        )?;
        let len = given.len().min(packed.len());
        packed[..len].copy_from_slice(&given[..len]);
        return Ok(packed);
    }
    // SAFETY: the caller gives a pointer for each parameter, to a value of its size.
    unsafe {
        for (param, &value) in kernel
            .params
            .iter()
            .zip(array(params, kernel.params.len())?)
        {
            let value = array(value.cast::<u8>(), param.size)?;
            packed[param.offset..][..param.size].copy_from_slice(value);
        }
    }
    Ok(packed)
}

/// The buffer that a launch's `extra` list names.
unsafe fn buffer_in<'a>(mut extra: *const *mut c_void) -> Result<&'a [u8]> {
    let mut buffer = std::ptr::null();
    let mut len = 0;
    // SAFETY: the list is pairs of a key and its value, up to the key that ends it.
    unsafe {
        loop {
            match extra.read().addr() {
                EXTRA_END => return array(buffer, len),
                EXTRA_BUFFER => buffer = extra.add(1).read().cast(),
                EXTRA_SIZE => len = read_as(extra.add(1).read())?,
                _ => return Err(Status::INVALID_VALUE),
            }
            extra = extra.add(2);
        }
    }
}

unsafe fn submit(launch: &KernelNodeParamsV1, cooperative: bool, stream: Stream) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    // SAFETY: the contract is the same.
    let kernel = unsafe { check_launch(&mut driver, target.context, launch, cooperative) };
    let kernel = kernel.map_err(|error| driver.recorder().fail_capture_of(target, error))?;
    require(kernel.context == target.context, Status::INVALID_HANDLE)?;
    driver.enqueue(target, Work::Kernel(kernel)).map(drop)
}

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn launch_kernel(
    function: Function,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Stream,
    params: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result {
    let grid = [grid_x, grid_y, grid_z];
    let block = [block_x, block_y, block_z];
    let launch = KernelNodeParamsV1 {
        function,
        grid,
        block,
        shared_bytes,
        params,
        extra,
    };
    // SAFETY: the contract is the same.
    unsafe { submit(&launch, false, stream) }
}

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn launch_cooperative_kernel(
    function: Function,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Stream,
    params: *mut *mut c_void,
) -> Result {
    let grid = [grid_x, grid_y, grid_z];
    let block = [block_x, block_y, block_z];
    let extra = std::ptr::null_mut();
    let launch = KernelNodeParamsV1 {
        function,
        grid,
        block,
        shared_bytes,
        params,
        extra,
    };
    // SAFETY: the contract is the same.
    unsafe { submit(&launch, true, stream) }
}

pub(crate) unsafe fn launch_kernel_ex(
    config: &LaunchConfig,
    function: Function,
    params: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result {
    use LaunchAttributeId as Id;
    let &LaunchConfig {
        grid,
        block,
        shared_bytes,
        stream,
        attributes,
        attribute_count,
    } = config;
    let mut cooperative = false;
    // SAFETY: the caller gives the array's length.
    for attribute in unsafe { array(attributes, attribute_count as usize) }? {
        // The union's members are 32-bit words here.
        let [first, second] = [attribute.value[0], attribute.value[1]];
        let words = [first as u32, (first >> 32) as u32, second as u32];
        match attribute.id {
            Id::COOPERATIVE => cooperative = words[0] != 0,
            Id::CLUSTER_DIMENSION if words.iter().all(|&blocks| blocks <= 1) => {}
            // Hints, and permission to overlap that need not be used.
            Id::IGNORE
            | Id::ACCESS_POLICY_WINDOW
            | Id::SYNCHRONIZATION_POLICY
            | Id::CLUSTER_SCHEDULING_POLICY_PREFERENCE
            | Id::PROGRAMMATIC_STREAM_SERIALIZATION
            | Id::PRIORITY
            | Id::MEM_SYNC_DOMAIN_MAP
            | Id::MEM_SYNC_DOMAIN
            | Id::PREFERRED_SHARED_MEMORY_CARVEOUT => {}
            _ => return Err(Status::NOT_SUPPORTED),
        }
    }
    let launch = KernelNodeParamsV1 {
        function,
        grid,
        block,
        shared_bytes,
        params,
        extra,
    };
    // SAFETY: the contract is the same.
    unsafe { submit(&launch, cooperative, stream) }
}

pub(super) fn host_work(function: HostFn, data: *mut c_void) -> Result<Work> {
    Ok(Work::Host(HostCall::Function(
        function.ok_or(Status::INVALID_VALUE)?,
        address_of(data),
    )))
}

pub(crate) unsafe fn launch_host_func(
    stream: Stream,
    function: HostFn,
    data: *mut c_void,
) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    driver.enqueue(target, host_work(function, data)?).map(drop)
}

pub(crate) unsafe fn stream_add_callback(
    stream: Stream,
    callback: StreamCallback,
    data: *mut c_void,
    flags: u32,
) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    let callback = callback
        .filter(|_| flags == 0)
        .ok_or(Status::INVALID_VALUE)?;
    driver.recorder().forbid_if_capturing(target)?;
    driver.enqueue(
        target,
        Work::Host(HostCall::Callback(callback, stream, address_of(data))),
    )?;
    Ok(())
}
