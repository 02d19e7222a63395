//! Managed memory on WSL. The runtime's tests cover registered memory.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anywarp_cpu::{Platform, Settings};
use anywarp_sys::*;

use crate::rig::*;

fn wsl() -> Rig {
    Rig::cpu_with(Settings {
        platform: Platform::Wsl,
        ..Settings::default()
    })
}

/// Has the system read a byte, which gives an error where the program's own read would crash.
unsafe fn is_open(address: DevicePtr) -> bool {
    let (_reader, mut writer) = std::io::pipe().unwrap();
    let byte = std::slice::from_raw_parts(address as *const u8, 1);
    writer.write(byte).is_ok()
}

#[test]
fn the_host_is_kept_from_managed_memory_while_a_kernel_runs() -> Outcome {
    let cu = wsl();
    unsafe {
        let managed = || get(|out| cu.mem_alloc_managed(out, 4, flags::MEM_ATTACH_GLOBAL));
        let global = managed()?;
        let attached = managed()?;
        cu.stream_attach_mem_async(cu.stream(), attached, 0, flags::MEM_ATTACH_HOST)?;
        *(global as *mut u32) = 5;

        let flag = cu.pinned(3);
        let stream = cu.stream();
        cu.launch(c"consume", 1, &[flag as u64], stream)?;
        let start = Instant::now();
        while is_open(global) {
            assert!(start.elapsed() < Duration::from_secs(60), "it stayed open");
            std::thread::yield_now();
        }
        assert!(is_open(attached));
        AtomicU32::from_ptr(flag).store(1, Ordering::Release);

        cu.add(global, 2, stream)?;
        assert_eq!(cu.read(global), [7]);
        assert_eq!(*(global as *const u32), 7);
        cu.mem_free(global)
    }
}

#[test]
fn managed_memory_cannot_be_prefetched() -> Outcome {
    let cu = wsl();
    unsafe {
        let concurrent = DeviceAttribute::CONCURRENT_MANAGED_ACCESS;
        assert_eq!(
            get(|out| cu.device_get_attribute(out, concurrent, cu.device))?,
            0
        );
        let word = get(|out| cu.mem_alloc_managed(out, 4, flags::MEM_ATTACH_GLOBAL))?;
        assert_fails!(
            cu.mem_prefetch_async(word, 4, cu.device, Stream::NULL),
            INVALID_DEVICE
        );
    }
    Ok(())
}
