//! Cubins, which run if they embed their PTX. `cubin/make.sh` compiles them.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use anywarp_cpu::{Arch, CudaVersion, Settings};
use anywarp_sys::*;

use crate::modules::load;
use crate::rig::*;

const SM_80: &[u8] = include_bytes!("cubin/sm_80.cubin");
const SM_90: &[u8] = include_bytes!("cubin/sm_90.cubin");
const DEBUG: &[u8] = include_bytes!("cubin/debug.cubin");
const BARE: &[u8] = include_bytes!("cubin/bare.cubin");
const LINKED: &[u8] = include_bytes!("cubin/linked.cubin");
const FAT_BINARY: &[u8] = include_bytes!("cubin/machine_code.fatbin");

fn rig(sm: u32) -> Rig {
    Rig::cpu_with(Settings {
        arch: Arch::new(sm).unwrap(),
        ..Settings::default()
    })
}

/// Runs a kernel on two words, and gives them.
unsafe fn run(cu: &Rig, module: Module, name: &CStr, threads: u32) -> Result<[u32; 2], CallError> {
    let function = get(|out| cu.module_get_function(out, module, name.as_ptr()))?;
    let config = LaunchConfig {
        grid: [1; 3],
        block: [threads, 1, 1],
        ..Default::default()
    };
    let arguments = [cu.upload(&[1, 2])];
    let mut params = pointers_to(&arguments);
    cu.launch_kernel_ex(&config, function, params.as_mut_ptr(), null_mut())?;
    cu.ctx_synchronize()?;
    Ok(cu.read(arguments[0]))
}

#[test]
fn the_embedded_ptx_runs() -> Outcome {
    for (sm, image) in [
        (80, SM_80),
        (86, SM_80),
        (90, SM_90),
        (90, DEBUG),
        (90, LINKED),
        (90, FAT_BINARY),
    ] {
        let cu = rig(sm);
        unsafe {
            let module = load(&cu, image).0?;
            assert_eq!(run(&cu, module, c"fill", 2)?, [7, 7]);
            assert_eq!(run(&cu, module, c"refill", 1)?, [2, 7]);
        }
    }
    Ok(())
}

#[test]
fn a_finding_names_its_source_line_and_the_calls_that_it_was_inlined_through() -> Outcome {
    for (sm, image, kernel, threads, lines) in [
        (80, SM_80, c"fill", 3, &[10, 15][..]),
        (80, SM_80, c"refill", 2, &[10, 21]),
        (90, SM_90, c"fill", 3, &[10, 15]),
        (90, SM_90, c"refill", 2, &[10, 21]),
        (90, SM_90, c"refill", 3, &[19]),
        (90, FAT_BINARY, c"refill", 3, &[19]),
        (90, DEBUG, c"refill", 3, &[19]),
        (90, LINKED, c"refill", 3, &[19]),
        (90, LINKED, c"fill", 3, &[4]),
    ] {
        let cu = rig(sm);
        unsafe {
            let module = load(&cu, image).0?;
            assert_fails!(run(&cu, module, kernel, threads), ILLEGAL_ADDRESS);
        }
        let report = anywarp_cpu::reports(cu.context).remove(0);
        let location = report.location.as_ref().unwrap();
        let places = Vec::from_iter(location.source.iter().chain(&location.callers));
        let found = Vec::from_iter(places.iter().map(|place| place.line));
        assert_eq!(found, lines, "{report}");
        assert!(places.iter().all(|it| it.file.ends_with("/cubin/fill.cu")));
    }
    Ok(())
}

#[test]
fn a_cubin_links_and_needs_no_driver_for_its_ptx() -> Outcome {
    let cu = Rig::cpu_with(Settings {
        driver: CudaVersion::new(12, 4),
        ..Settings::default()
    });
    unsafe {
        load(&cu, SM_90).0?;
        let link = get(|out| cu.link_create(0, null(), null_mut(), out))?;
        let data = SM_90.as_ptr().cast();
        let kind = JitInput::CUBIN;
        cu.link_add_data(link, kind, data, SM_90.len(), null(), 0, null(), null_mut())?;
        let image = get(|out| cu.link_complete(link, out, &mut 0))?;
        let module = get(|out| cu.module_load_data(out, image))?;
        assert_eq!(run(&cu, module, c"fill", 1)?, [7, 2]);
        cu.link_destroy(link)
    }
}

#[test]
fn a_refusal_names_its_cause_and_the_remedy() {
    let mut for_the_host = SM_90.to_vec();
    for_the_host[18] = 62;
    for (image, status, words) in [
        (BARE, Status::NO_BINARY_FOR_GPU, "give -lineinfo"),
        (SM_80, Status::NO_BINARY_FOR_GPU, "ANYWARP_CPU_ARCH=sm_80"),
        (&for_the_host, Status::INVALID_IMAGE, "is no cubin"),
    ] {
        let (module, log) = unsafe { load(&rig(90), image) };
        assert_eq!(module.unwrap_err().status, status);
        assert!(log.contains(words), "{log}");
    }
}

#[test]
fn damage_to_a_cubin_never_crashes() {
    let cu = rig(90);
    // The first 64 bytes say how much memory the caller has vouched for.
    for index in 64..SM_90.len() {
        let mut damaged = SM_90.to_vec();
        damaged[index] ^= 0x81;
        let status = unsafe { load(&cu, &damaged) }.0.map_err(|it| it.status);
        assert_ne!(status.err(), Some(Status::UNKNOWN), "byte {index}");
    }
}
