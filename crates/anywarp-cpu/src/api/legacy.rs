//! The calls of CUDA 2, which PyCUDA still uses: launches whose shape and arguments are set on the
//! function beforehand, and contexts that count their users.

use super::context::ctx_destroy;
use super::launch::launch_with_buffer;
use super::prelude::*;
use crate::attributes::{MAX_BLOCK, MAX_BLOCK_THREADS};
use crate::module::PresetLaunch;

/// The most bytes of parameters that any kernel takes.
const MAX_PARAM_BYTES: usize = 32_764;

fn preset(function: Function, change: impl FnOnce(&mut PresetLaunch)) -> Result {
    change(&mut Driver::lock()?.code.function_mut(function)?.preset);
    Ok(())
}

pub(crate) fn func_set_block_shape(function: Function, x: c_int, y: c_int, z: c_int) -> Result {
    let block = [x, y, z].map(c_int::cast_unsigned);
    valid((0..3).all(|axis| (1..=MAX_BLOCK[axis]).contains(&block[axis])))?;
    valid(block.iter().product::<u32>() <= MAX_BLOCK_THREADS)?;
    preset(function, |launch| launch.block = Some(block))
}

pub(crate) fn func_set_shared_size(function: Function, bytes: u32) -> Result {
    let most = Driver::lock()?
        .code
        .function(function)?
        .tuning
        .max_dynamic_shared;
    valid(bytes as usize <= most)?;
    preset(function, |launch| launch.shared_bytes = bytes)
}

pub(crate) fn param_set_size(function: Function, bytes: u32) -> Result {
    valid(bytes as usize <= MAX_PARAM_BYTES)?;
    preset(function, |launch| launch.param_bytes = bytes as usize)
}

fn set_param(function: Function, offset: c_int, value: &[u8]) -> Result {
    let start = usize::try_from(offset).or(Err(Status::INVALID_VALUE))?;
    let end = start + value.len();
    valid(end <= MAX_PARAM_BYTES)?;
    preset(function, |launch| {
        launch.params.resize(end.max(launch.params.len()), 0);
        launch.params[start..end].copy_from_slice(value);
    })
}

pub(crate) fn param_set_integer(function: Function, offset: c_int, value: u32) -> Result {
    set_param(function, offset, &value.to_le_bytes())
}

pub(crate) fn param_set_float(function: Function, offset: c_int, value: f32) -> Result {
    set_param(function, offset, &value.to_le_bytes())
}

pub(crate) unsafe fn param_set_bytes(
    function: Function,
    offset: c_int,
    value: *const c_void,
    bytes: u32,
) -> Result {
    valid(!value.is_null())?;
    // SAFETY: the caller gives the value's length.
    let value = unsafe { array(value.cast(), bytes as usize) }?;
    set_param(function, offset, value)
}

pub(crate) fn launch_one_block(function: Function) -> Result {
    launch_grid(function, 1, 1)
}

pub(crate) fn launch_grid(function: Function, width: c_int, height: c_int) -> Result {
    launch_grid_async(function, width, height, Stream::LEGACY)
}

pub(crate) fn launch_grid_async(
    function: Function,
    width: c_int,
    height: c_int,
    stream: Stream,
) -> Result {
    let mut preset = Driver::lock()?.code.function(function)?.preset.clone();
    preset.params.resize(preset.param_bytes, 0);
    let launch = KernelNodeParamsV1 {
        function,
        grid: [width, height, 1].map(c_int::cast_unsigned),
        block: preset.block.unwrap_or([1; 3]),
        shared_bytes: preset.shared_bytes,
        ..Default::default()
    };
    launch_with_buffer(launch, &preset.params, stream)
}

pub(crate) fn ctx_attach(out: Out<Context>, flags: u32) -> Result {
    let (mut driver, context) = Driver::lock_current()?;
    valid(flags == 0)?;
    driver.contexts.get_mut(context)?.attachments += 1;
    out.set(context)
}

pub(crate) fn ctx_detach(context: Context) -> Result {
    let mut driver = Driver::lock()?;
    let is_current = driver.contexts.current()? == context;
    require(is_current, Status::INVALID_CONTEXT)?;
    let attachments = &mut driver.contexts.get_mut(context)?.attachments;
    if *attachments > 0 {
        *attachments -= 1;
        return Ok(());
    }
    drop(driver);
    ctx_destroy(context)
}
