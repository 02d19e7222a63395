//! PTX that the CPU device cannot run: one kernel of a module, or a version that is too new.

use std::ffi::CStr;
use std::ptr::null_mut;

use anywarp_cpu::{CudaVersion, Settings};
use anywarp_ptx_syntax::Header;
use anywarp_sys::*;

use crate::rig::*;

const UNSUPPORTED: &str = "tcgen05.fence::before_thread_sync;";
const STORE: &str = "st.global.u32 [word], 1;";

/// A module in which `fancy` calls a function that has this instruction, and `plain` does not.
fn ptx(target: &str, instruction: &str) -> String {
    format!(
        ".version 8.7\n.target {target}\n.address_size 64
        .global .u32 word;
        .func helper() {{ {instruction} }}
        .visible .entry fancy() {{ call helper; }}
        .visible .entry plain() {{ ret; }}\0"
    )
}

/// A fat binary with an entry for each text.
fn fat_binary(texts: &[String]) -> Vec<u8> {
    const HEADER_BYTES: usize = size_of::<fatbin::FatbinHeader>();
    let wrap = |text: &String| fatbin::wrap_ptx(text, Header::parse(text).unwrap());
    let mut image = wrap(&texts[0]);
    for text in &texts[1..] {
        image.extend(&wrap(text)[HEADER_BYTES..]);
    }
    let body_bytes = (image.len() - HEADER_BYTES) as u64;
    image[8..HEADER_BYTES].copy_from_slice(&body_bytes.to_le_bytes());
    image
}

unsafe fn load(cu: &Rig, image: &[u8]) -> Result<Module, CallError> {
    get(|out| cu.module_load_data(out, image.as_ptr().cast()))
}

unsafe fn launch(cu: &Rig, module: Module, name: &CStr) -> Outcome {
    let function = get(|out| cu.module_get_function(out, module, name.as_ptr()))?;
    let config = LaunchConfig {
        grid: [1; 3],
        block: [1; 3],
        ..Default::default()
    };
    cu.launch_kernel_ex(&config, function, null_mut(), null_mut())?;
    cu.ctx_synchronize()
}

#[test]
fn an_unsupported_kernel_is_refused_at_its_launch_and_spoils_no_other() -> Outcome {
    let cu = Rig::cpu();
    unsafe {
        let module = load(&cu, ptx("sm_90", UNSUPPORTED).as_bytes())?;
        assert_fails!(launch(&cu, module, c"fancy"), INVALID_PTX);
        launch(&cu, module, c"plain")
    }
}

#[test]
fn only_a_compiler_is_trusted_with_an_instruction_that_we_do_not_know() -> Outcome {
    let cu = Rig::cpu();
    for unknown in ["frobnicate;", "mov.b32 {a, b} -> c;"] {
        let text = ptx("sm_90", unknown);
        unsafe {
            assert_fails!(load(&cu, text.as_bytes()), INVALID_PTX);
            let module = load(&cu, &fat_binary(&[text]))?;
            assert_fails!(launch(&cu, module, c"fancy"), INVALID_PTX);
            launch(&cu, module, c"plain")?;
        }
    }
    Ok(())
}

#[test]
fn older_ptx_is_used_only_if_more_of_it_can_run() -> Outcome {
    let cu = Rig::cpu();
    for (newer, older, target) in [
        (UNSUPPORTED, STORE, 80),
        (STORE, STORE, 90),
        // The older kernel has been compiled out.
        (UNSUPPORTED, "", 90),
        (UNSUPPORTED, UNSUPPORTED, 90),
    ] {
        let image = fat_binary(&[ptx("sm_80", older), ptx("sm_90a", newer)]);
        unsafe {
            let module = load(&cu, &image)?;
            let function = get(|out| cu.module_get_function(out, module, c"fancy".as_ptr()))?;
            let attribute = FunctionAttribute::PTX_VERSION;
            let found = get(|out| cu.func_get_attribute(out, attribute, function))?;
            assert_eq!(found, target);
            assert_eq!(launch(&cu, module, c"fancy").is_ok(), older == STORE);
        }
    }
    Ok(())
}

#[test]
fn ptx_newer_than_the_driver_is_refused() -> Outcome {
    let with_driver = |minor| {
        Rig::cpu_with(Settings {
            driver: CudaVersion::new(12, minor),
            ..Settings::default()
        })
    };
    let text = ptx("sm_90", "");
    for image in [text.clone().into_bytes(), fat_binary(&[text])] {
        unsafe {
            assert_fails!(load(&with_driver(6), &image), UNSUPPORTED_PTX_VERSION);
            load(&with_driver(8), &image)?;
        }
    }
    Ok(())
}

#[test]
fn the_default_driver_loads_the_newest_ptx_that_its_version_promises() -> Outcome {
    let cu = Rig::cpu();
    let version = get(|out| unsafe { cu.driver_get_version(out) })?;
    let text = |cuda| {
        let version = CudaVersion::from_number(cuda).newest_ptx().to_string();
        ptx("sm_90", "").replace("8.7", &version)
    };
    unsafe {
        let too_new = text(version + 10);
        assert_fails!(load(&cu, too_new.as_bytes()), UNSUPPORTED_PTX_VERSION);
        load(&cu, text(version).as_bytes()).map(drop)
    }
}
