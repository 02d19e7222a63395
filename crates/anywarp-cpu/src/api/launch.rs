//! Kernel launches and host functions.

use std::sync::Arc;

use anywarp_vm::KernelInfo;

use super::prelude::*;
use crate::attributes::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use crate::cluster::{blocks_in, require_whole_clusters, resident_clusters};
use crate::launch_attributes::LaunchAttributes;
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
    attributes: LaunchAttributes,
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
        cooperative: false,
        cluster: None,
    };
    let shape = check_shape(state, shape, &attributes)?;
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
        attributes,
        params,
    }))
}

/// Gives a shape what its attributes ask for, and checks it.
pub(super) fn check_shape(
    function: &FunctionState,
    mut shape: LaunchShape,
    attributes: &LaunchAttributes,
) -> Result<LaunchShape> {
    let within = |size: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&size[i]));
    valid(within(shape.grid, MAX_GRID) && within(shape.block, MAX_BLOCK))?;
    shape.cooperative = attributes.is_cooperative();
    shape.cluster = function
        .tuning
        .cluster
        .choose(attributes.cluster(), function.arch)?;
    let grid = shape.blocks(function.info());
    valid(within(grid, MAX_GRID))?;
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
    require_whole_clusters(grid, shape.cluster)?;
    if shape.cooperative {
        let blocks: u64 = grid.into_iter().map(u64::from).product();
        let on_each = function.resident_blocks(threads, shared);
        let resident = match shape.cluster {
            Some(cluster) => resident_clusters(cluster, on_each) * blocks_in(cluster),
            None => on_each * MULTIPROCESSORS,
        };
        require(
            blocks <= resident.into(),
            Status::COOPERATIVE_LAUNCH_TOO_LARGE,
        )?;
    }
    Ok(shape)
}

/// # Safety
///
/// `config` must have as many attributes as it says.
pub(super) unsafe fn attributes_of(config: &LaunchConfig) -> Result<LaunchAttributes> {
    // SAFETY: the caller's promise.
    LaunchAttributes::new(unsafe { array(config.attributes, config.attribute_count as usize) }?)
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

unsafe fn submit(
    launch: &KernelNodeParamsV1,
    attributes: LaunchAttributes,
    stream: Stream,
) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    // SAFETY: the contract is the same.
    let kernel = unsafe { check_launch(&mut driver, target.context, launch, attributes) };
    // A graph's node may be given its clusters later, but a launch may not.
    let kernel = kernel.and_then(|kernel| {
        let has_clusters = kernel.info().cluster.allows(kernel.shape.cluster);
        require(has_clusters, Status::INVALID_CLUSTER_SIZE).map(|()| kernel)
    });
    let kernel = kernel.map_err(|error| driver.recorder().fail_capture_of(target, error))?;
    require(kernel.context == target.context, Status::INVALID_HANDLE)?;
    driver.enqueue(target, Work::Kernel(kernel)).map(drop)
}

/// Launches a kernel whose arguments are laid out already.
pub(super) fn launch_with_buffer(
    mut launch: KernelNodeParamsV1,
    arguments: &[u8],
    stream: Stream,
) -> Result {
    let len = arguments.len();
    let mut extra: [*const c_void; 5] = [
        std::ptr::without_provenance(EXTRA_BUFFER),
        arguments.as_ptr().cast(),
        std::ptr::without_provenance(EXTRA_SIZE),
        std::ptr::from_ref(&len).cast(),
        std::ptr::without_provenance(EXTRA_END),
    ];
    launch.params = std::ptr::null_mut();
    launch.extra = extra.as_mut_ptr().cast();
    // SAFETY: the list is terminated, and names a buffer and its true length.
    unsafe { submit(&launch, LaunchAttributes::default(), stream) }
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
    unsafe { submit(&launch, LaunchAttributes::default(), stream) }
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
    let mut attributes = LaunchAttributes::default();
    attributes.set(LaunchAttributeId::COOPERATIVE, [1; _])?;
    // SAFETY: the contract is the same.
    unsafe { submit(&launch, attributes, stream) }
}

pub(crate) unsafe fn launch_kernel_ex(
    config: &LaunchConfig,
    function: Function,
    params: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result {
    let &LaunchConfig {
        grid,
        block,
        shared_bytes,
        stream,
        ..
    } = config;
    let launch = KernelNodeParamsV1 {
        function,
        grid,
        block,
        shared_bytes,
        params,
        extra,
    };
    // SAFETY: the contract is the same.
    unsafe { submit(&launch, attributes_of(config)?, stream) }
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
