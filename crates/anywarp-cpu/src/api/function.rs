//! What can be asked of a function or a library's kernel, occupancy included.

use anywarp_vm::KernelInfo;

use super::prelude::*;
use crate::attributes::{MULTIPROCESSORS, Multiprocessor, WARP_SIZE};
use crate::module::{Tuning, max_threads};

pub(crate) fn func_get_attribute(
    out: Out<c_int>,
    attribute: FunctionAttribute,
    function: Function,
) -> Result {
    let mut driver = Driver::lock()?;
    let state = driver.loader().function(function)?;
    out.set(
        state
            .tuning
            .attribute(attribute, state.instance.module(), state.index, state.arch)?,
    )
}

pub(crate) fn func_set_attribute(
    function: Function,
    attribute: FunctionAttribute,
    value: c_int,
) -> Result {
    let mut driver = Driver::lock()?;
    let state = driver.loader().function(function)?;
    state.tuning = state
        .tuning
        .with(attribute, value, state.info(), state.arch)?;
    if !state.overrides.contains(&attribute) {
        state.overrides.push(attribute);
    }
    Ok(())
}

pub(crate) fn func_set_cache_config(function: Function, config: u32) -> Result {
    func_load(function)?;
    valid(config <= 3)
}

pub(crate) fn func_load(function: Function) -> Result {
    Driver::lock()?.loader().function(function).map(drop)
}

pub(crate) fn func_is_loaded(out: Out<u32>, function: Function) -> Result {
    func_load(function)?;
    out.set(1)
}

pub(crate) fn func_get_module(out: Out<Module>, function: Function) -> Result {
    out.set(Driver::lock()?.loader().function(function)?.module)
}

pub(crate) fn func_get_name(out: Out<*const c_char>, function: Function) -> Result {
    out.set(Driver::lock()?.loader().function(function)?.name.as_ptr())
}

pub(crate) fn func_get_param_info(
    function: Function,
    index: usize,
    offset: Out<usize>,
    bytes: Option<Out<usize>>,
) -> Result {
    describe_param(
        Driver::lock()?.loader().function(function)?.info(),
        index,
        offset,
        bytes,
    )
}

fn describe_param(
    kernel: &KernelInfo,
    index: usize,
    offset: Out<usize>,
    bytes: Option<Out<usize>>,
) -> Result {
    let param = kernel.params.get(index).ok_or(Status::INVALID_VALUE)?;
    offset.set(param.offset)?;
    bytes.set(param.size)
}

pub(crate) fn kernel_get_function(out: Out<Function>, kernel: Kernel) -> Result {
    let (mut driver, context) = Driver::lock_current()?;
    out.set(driver.loader().kernel_function(kernel, context)?)
}

pub(crate) fn kernel_get_library(out: Out<Library>, kernel: Kernel) -> Result {
    out.set(Driver::lock()?.code.kernel(kernel)?.library)
}

pub(crate) fn kernel_get_name(out: Out<*const c_char>, kernel: Kernel) -> Result {
    out.set(Driver::lock()?.code.kernel(kernel)?.name.as_ptr())
}

pub(crate) fn kernel_get_param_info(
    kernel: Kernel,
    index: usize,
    offset: Out<usize>,
    bytes: Option<Out<usize>>,
) -> Result {
    let driver = Driver::lock()?;
    let state = driver.code.kernel(kernel)?;
    let info = &driver.code.library(state.library)?.code.kernels()[state.index];
    describe_param(info, index, offset, bytes)
}

/// A kernel's code, its index there, and its tuning on a device.
fn tuning_on(
    driver: &Driver,
    kernel: Kernel,
    device: Device,
) -> Result<(&anywarp_vm::Module, usize, Tuning)> {
    let state = driver.code.kernel(kernel)?;
    let code = &driver.code.library(state.library)?.code;
    let tuning = state.tunings.get(&device).copied();
    Ok((
        code,
        state.index,
        tuning.unwrap_or_else(|| Tuning::new(&code.kernels()[state.index])),
    ))
}

pub(crate) fn kernel_get_attribute(
    out: Out<c_int>,
    attribute: FunctionAttribute,
    kernel: Kernel,
    device: Device,
) -> Result {
    let driver = Driver::lock()?;
    let (code, index, tuning) = tuning_on(&driver, kernel, device)?;
    out.set(tuning.attribute(
        attribute,
        code,
        index,
        driver.devices.get(device)?.settings.arch,
    )?)
}

pub(crate) fn kernel_set_cache_config(kernel: Kernel, config: u32, device: Device) -> Result {
    let driver = Driver::lock()?;
    driver.code.kernel(kernel)?;
    driver.devices.get(device)?;
    valid(config <= 3)
}

pub(crate) fn kernel_set_attribute(
    attribute: FunctionAttribute,
    value: c_int,
    kernel: Kernel,
    device: Device,
) -> Result {
    let mut driver = Driver::lock()?;
    let (code, index, tuning) = tuning_on(&driver, kernel, device)?;
    let arch = driver.devices.get(device)?.settings.arch;
    let tuning = tuning.with(attribute, value, &code.kernels()[index], arch)?;
    let state = driver.code.kernel_mut(kernel)?;
    state.tunings.insert(device, tuning);
    let library = state.library;
    for (context, module) in driver.code.library(library)?.modules.clone() {
        if driver.contexts.get(context)?.device == device {
            let function = driver.code.module(module)?.functions[index];
            let state = driver.code.function_mut(function)?;
            if !state.overrides.contains(&attribute) {
                state.tuning = state.tuning.with(attribute, value, state.info(), arch)?;
            }
        }
    }
    Ok(())
}

fn resident_blocks(function: Function, block_size: c_int, shared_bytes: usize) -> Result<u32> {
    valid(block_size > 0)?;
    Ok(Driver::lock()?
        .loader()
        .function(function)?
        .resident_blocks(block_size as u32, shared_bytes))
}

pub(crate) fn occupancy_max_active_blocks_per_multiprocessor(
    out: Out<c_int>,
    function: Function,
    block_size: c_int,
    shared_bytes: usize,
) -> Result {
    out.set(resident_blocks(function, block_size, shared_bytes)? as c_int)
}

pub(crate) fn occupancy_max_active_blocks_per_multiprocessor_with_flags(
    out: Out<c_int>,
    function: Function,
    block_size: c_int,
    shared_bytes: usize,
    flags: u32,
) -> Result {
    valid(flags <= 1)?;
    occupancy_max_active_blocks_per_multiprocessor(out, function, block_size, shared_bytes)
}

pub(crate) unsafe fn occupancy_max_potential_block_size(
    grid_size: Out<c_int>,
    block_size: Out<c_int>,
    function: Function,
    shared_for_block: SharedForBlockFn,
    shared_bytes: usize,
    limit: c_int,
) -> Result {
    valid(limit >= 0)?;
    let most = max_threads(Driver::lock()?.loader().function(function)?.info());
    let most = if limit == 0 {
        most
    } else {
        most.min(limit as u32)
    };
    // The largest of the sizes that keep the most threads resident.
    let mut best_size = 0;
    let mut best_blocks = 0;
    for warps in (1..=most.div_ceil(WARP_SIZE)).rev() {
        let size = most.min(warps * WARP_SIZE) as c_int;
        // SAFETY: the caller's function takes a block size.
        let shared = shared_for_block.map_or(shared_bytes, |shared| unsafe { shared(size) });
        let blocks = resident_blocks(function, size, shared)? as c_int;
        if size * blocks > best_size * best_blocks {
            best_size = size;
            best_blocks = blocks;
        }
    }
    grid_size.set(best_blocks * MULTIPROCESSORS as c_int)?;
    block_size.set(best_size)
}

pub(crate) unsafe fn occupancy_max_potential_block_size_with_flags(
    grid: Out<c_int>,
    block: Out<c_int>,
    function: Function,
    shared_for_block: SharedForBlockFn,
    shared: usize,
    limit: c_int,
    flags: u32,
) -> Result {
    valid(flags <= 1)?;
    // SAFETY: the contract is the same.
    unsafe {
        occupancy_max_potential_block_size(grid, block, function, shared_for_block, shared, limit)
    }
}

pub(crate) fn occupancy_available_dynamic_smem_per_block(
    out: Out<usize>,
    function: Function,
    blocks: c_int,
    block_size: c_int,
) -> Result {
    valid(blocks > 0 && blocks as u32 <= resident_blocks(function, block_size, 0)?)?;
    let mut driver = Driver::lock()?;
    let state = driver.loader().function(function)?;
    let each = Multiprocessor::of(state.arch).shared_for_each(blocks as usize);
    let dynamic = each.saturating_sub(state.info().static_shared_bytes);
    out.set(dynamic.min(state.tuning.max_dynamic_shared))
}
