//! Loading code, and the limits of a launch.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    bad_ptx_is_explained_in_the_log,
    each_module_has_its_own_variables,
    a_library_kernel_launches_as_it_is,
    linked_ptx_loads,
    launch_limits_are_enforced,
    arguments_come_packed_in_extra,
    occupancy_agrees_with_the_device,
);

/// Loads an image, and gives the error log too.
pub(crate) unsafe fn load(cu: &Rig, image: &[u8]) -> (Result<Module, CallError>, String) {
    let mut log = [0u8; 1024];
    let options = [
        JitOption::ERROR_LOG_BUFFER,
        JitOption::ERROR_LOG_BUFFER_SIZE_BYTES,
    ];
    let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
    let image = image.as_ptr().cast();
    let values = values.as_mut_ptr();
    let module = get(|out| cu.module_load_data_ex(out, image, 2, options.as_ptr(), values));
    (
        module,
        CStr::from_bytes_until_nul(&log)
            .unwrap()
            .to_string_lossy()
            .into_owned(),
    )
}

unsafe fn bad_ptx_is_explained_in_the_log(cu: &Rig) -> Outcome {
    let (module, log) = load(cu, PTX.replace("trap;", "frobnicate;").as_bytes());
    assert_fails!(module, INVALID_PTX);
    assert!(
        log.contains("line 8") && log.contains("frobnicate"),
        "{log}"
    );
    assert_fails!(
        load(cu, PTX.replace("7.0", "99.0").as_bytes()).0,
        UNSUPPORTED_PTX_VERSION
    );
    assert_fails!(load(cu, &[0; 256]).0, INVALID_IMAGE);
    assert_fails!(
        get(|out| cu.module_load(out, c"no-such-file.ptx".as_ptr())),
        FILE_NOT_FOUND
    );
    Ok(())
}

unsafe fn each_module_has_its_own_variables(cu: &Rig) -> Outcome {
    let table =
        |module| get(|out| cu.module_get_global(out, null_mut(), module, c"table".as_ptr()));
    let other = load(cu, PTX.as_bytes()).0?;
    cu.add(table(cu.module)? + 4, 100, Stream::NULL)?;
    assert_eq!(cu.read(table(cu.module)?), [7, 108, 9]);
    assert_eq!(cu.read(table(other)?), [7, 8, 9]);
    cu.module_unload(other)
}

unsafe fn a_library_kernel_launches_as_it_is(cu: &Rig) -> Outcome {
    let image = PTX.as_ptr().cast();
    let library =
        get(|out| cu.library_load_data(out, image, null(), null_mut(), 0, null(), null_mut(), 0))?;
    let kernel = get(|out| cu.library_get_kernel(out, library, c"add".as_ptr()))?;
    assert_eq!(
        CStr::from_ptr(get(|out| cu.kernel_get_name(out, kernel))?),
        c"add"
    );
    let limit = FunctionAttribute::MAX_DYNAMIC_SHARED_SIZE_BYTES;
    cu.kernel_set_attribute(limit, 60_000, kernel, cu.device)?;

    let arguments = [cu.upload(&[1]), 2];
    let grid = [2, 1, 1];
    let block = [3, 1, 1];
    let config = LaunchConfig {
        grid,
        block,
        shared_bytes: 60_000,
        ..Default::default()
    };
    let mut params = pointers_to(&arguments);
    cu.launch_kernel_ex(&config, Function(kernel.0), params.as_mut_ptr(), null_mut())?;
    assert_eq!(cu.read(arguments[0]), [13]);
    cu.library_unload(library)
}

unsafe fn linked_ptx_loads(cu: &Rig) -> Outcome {
    let link = get(|out| cu.link_create(0, null(), null_mut(), out))?;
    let text = PTX.as_ptr().cast();
    let name = c"kernels".as_ptr();
    cu.link_add_data(
        link,
        JitInput::PTX,
        text,
        PTX.len(),
        name,
        0,
        null(),
        null_mut(),
    )?;
    let image = get(|out| cu.link_complete(link, out, &mut 0))?;
    let module = get(|out| cu.module_load_data(out, image))?;
    cu.link_destroy(link)?;
    get(|out| cu.module_get_function(out, module, c"add".as_ptr())).map(drop)
}

unsafe fn launch_limits_are_enforced(cu: &Rig) -> Outcome {
    let launch = |name, grid, block, shared_bytes| {
        let config = LaunchConfig {
            grid,
            block,
            shared_bytes,
            ..Default::default()
        };
        cu.launch_kernel_ex(&config, cu.function(name), null_mut(), null_mut())
    };
    let one = [1; 3];
    assert_fails!(launch(c"empty", [1, 65536, 1], one, 0), INVALID_VALUE);
    assert_fails!(launch(c"empty", one, [32, 32, 2], 0), INVALID_VALUE);
    assert_fails!(launch(c"at_most_128", one, [129, 1, 1], 0), INVALID_VALUE);
    assert_fails!(launch(c"add", one, one, 0), INVALID_VALUE);
    assert_fails!(launch(c"empty", one, one, 50_000), INVALID_VALUE);
    let limit = FunctionAttribute::MAX_DYNAMIC_SHARED_SIZE_BYTES;
    cu.func_set_attribute(cu.function(c"empty"), limit, 50_000)?;
    launch(c"empty", one, one, 50_000)?;

    let empty = cu.function(c"empty");
    let stream = Stream::NULL;
    let huge = cu.launch_cooperative_kernel(empty, 1 << 20, 1, 1, 256, 1, 1, 0, stream, null_mut());
    assert_fails!(huge, COOPERATIVE_LAUNCH_TOO_LARGE);
    cu.ctx_synchronize()
}

unsafe fn arguments_come_packed_in_extra(cu: &Rig) -> Outcome {
    let packed = [cu.upload(&[1]), 5];
    let size = 16usize;
    let mut extra = [1, packed.as_ptr() as usize, 2, &raw const size as usize, 0];
    let config = LaunchConfig {
        grid: [1; 3],
        block: [1; 3],
        ..Default::default()
    };
    cu.launch_kernel_ex(
        &config,
        cu.function(c"add"),
        null_mut(),
        extra.as_mut_ptr().cast(),
    )?;
    assert_eq!(cu.read(packed[0]), [6]);
    Ok(())
}

unsafe fn occupancy_agrees_with_the_device(cu: &Rig) -> Outcome {
    let attribute = |which| get(|out| cu.device_get_attribute(out, which, cu.device));
    let threads = attribute(DeviceAttribute::MAX_THREADS_PER_MULTIPROCESSOR)?;
    let function = cu.function(c"at_most_128");
    let resident =
        |size| get(|out| cu.occupancy_max_active_blocks_per_multiprocessor(out, function, size, 0));
    assert_eq!(resident(128)?, threads / 128);

    let mut grid = 0;
    let mut block = 0;
    cu.occupancy_max_potential_block_size(&mut grid, &mut block, function, None, 0, 0)?;
    assert_eq!(block, 128);
    assert_eq!(
        grid,
        resident(128)? * attribute(DeviceAttribute::MULTIPROCESSOR_COUNT)?
    );
    Ok(())
}

/// One kernel, `k`, packed by nvcc 13.0 with each kind of compression.
const FAT_BINARIES: [&[u8]; 3] = [
    include_bytes!("fatbin/plain.fatbin"),
    include_bytes!("fatbin/lz4.fatbin"),
    include_bytes!("fatbin/zstd.fatbin"),
];

#[test]
fn fat_binaries_give_up_their_ptx() -> Outcome {
    let cu = Rig::cpu();
    for image in FAT_BINARIES {
        unsafe {
            let module = load(&cu, image).0?;
            get(|out| cu.module_get_function(out, module, c"k".as_ptr()))?;
        }
    }
    Ok(())
}

#[test]
fn damage_to_a_fat_binary_never_crashes() {
    let cu = Rig::cpu();
    for image in FAT_BINARIES {
        // The first 16 bytes say how much memory the caller has vouched for.
        for index in 16..image.len() {
            let mut damaged = image.to_vec();
            damaged[index] ^= 0x81;
            let status = unsafe { load(&cu, &damaged) }
                .0
                .err()
                .map(|error| error.status);
            assert_ne!(status, Some(Status::UNKNOWN), "byte {index}");
        }
    }
}

#[test]
fn a_fat_binarys_ptx_for_one_architecture_is_passed_over_on_others() -> Outcome {
    // It has compute_80, compute_90a and compute_100f.
    let image = include_bytes!("fatbin/specific.fatbin");
    for (sm, target) in [(89, 80), (90, 90), (100, 100), (120, 80)] {
        let arch = anywarp_cpu::Arch::new(sm).unwrap();
        let cu = Rig::cpu_with(anywarp_cpu::Settings {
            arch,
            ..Default::default()
        });
        unsafe {
            let module = load(&cu, image).0?;
            let function = get(|out| cu.module_get_function(out, module, c"k".as_ptr()))?;
            let attribute = FunctionAttribute::PTX_VERSION;
            assert_eq!(
                get(|out| cu.func_get_attribute(out, attribute, function))?,
                target
            );
        }
    }
    Ok(())
}

#[test]
fn family_specific_ptx_loads_and_links_only_within_its_family() -> Outcome {
    let text = b".version 8.8\n.target sm_100f\n.address_size 64\n\0";
    for (sm, runs) in [(90, false), (100, true), (120, false)] {
        let cu = Rig::cpu_with(anywarp_cpu::Settings {
            arch: anywarp_cpu::Arch::new(sm).unwrap(),
            ..Default::default()
        });
        unsafe {
            let (module, log) = load(&cu, text);
            assert_eq!(module.is_ok(), runs, "sm_{sm}");
            assert_eq!(log.contains(".target is sm_100f"), !runs, "{log}");

            let link = get(|out| cu.link_create(0, null(), null_mut(), out))?;
            let data = text.as_ptr().cast_mut().cast();
            let kind = JitInput::PTX;
            let added =
                cu.link_add_data(link, kind, data, text.len(), null(), 0, null(), null_mut());
            assert_eq!(added.is_ok(), runs, "sm_{sm}");
            cu.link_destroy(link)?;
        }
    }
    Ok(())
}
