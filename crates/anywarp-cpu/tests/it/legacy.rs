//! The calls of CUDA 2.

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    a_function_keeps_its_shape_and_arguments,
    a_block_has_one_thread_by_default,
    the_last_detach_destroys_a_context
);

unsafe fn a_function_keeps_its_shape_and_arguments(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0]);
    let add = cu.function(c"add");
    cu.func_set_block_shape(add, 4, 2, 1)?;
    assert_fails!(cu.func_set_block_shape(add, 0, 1, 1), INVALID_VALUE);
    assert_fails!(cu.func_set_block_shape(add, 64, 32, 1), INVALID_VALUE);
    assert_fails!(cu.func_set_shared_size(add, (48 << 10) + 1), INVALID_VALUE);
    assert_fails!(cu.param_set_integer(add, 32_764, 0), INVALID_VALUE);
    assert_fails!(
        cu.param_set_bytes(add, 0, std::ptr::null(), 0),
        INVALID_VALUE
    );
    cu.func_set_shared_size(add, 64)?;
    cu.param_set_bytes(add, 0, (&raw const word).cast(), 8)?;
    cu.param_set_integer(add, 8, 10)?;
    cu.param_set_size(add, 16)?;
    cu.launch_grid(add, 3, 2)?;
    assert_eq!(cu.read(word), [480]);
    cu.param_set_float(add, 8, f32::from_bits(1))?;
    cu.launch_one_block(add)?;
    cu.launch_grid_async(add, 2, 1, cu.stream())?;
    assert_eq!(cu.read(word), [504]);
    Ok(())
}

unsafe fn a_block_has_one_thread_by_default(cu: &Rig) -> Outcome {
    let word = cu.upload(&[0]);
    let add = cu.function(c"add");
    cu.param_set_bytes(add, 0, (&raw const word).cast(), 8)?;
    cu.param_set_integer(add, 8, 10)?;
    cu.param_set_size(add, 16)?;
    cu.launch_one_block(add)?;
    assert_eq!(cu.read(word), [10]);
    cu.param_set_size(add, 64)?;
    assert_fails!(cu.launch_one_block(add), LAUNCH_OUT_OF_RESOURCES);
    Ok(())
}

unsafe fn the_last_detach_destroys_a_context(cu: &Rig) -> Outcome {
    let context = get(|out| cu.ctx_create(out, 0, cu.device))?;
    assert_eq!(get(|out| cu.ctx_attach(out, 0))?, context);
    for current in [context, cu.context] {
        cu.ctx_detach(context)?;
        assert_eq!(get(|out| cu.ctx_get_current(out))?, current);
    }
    Ok(())
}

/// NVIDIA's driver crashes on this, so the test is for the CPU device alone.
#[test]
fn a_negative_offset_is_refused() {
    unsafe {
        let cu = Rig::cpu_with(anywarp_cpu::Settings::default());
        let add = cu.function(c"add");
        assert_fails!(cu.param_set_integer(add, -4, 0), INVALID_VALUE);
    }
}
