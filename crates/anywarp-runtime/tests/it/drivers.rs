//! Finding drivers, with tables that stand for the machines where it goes wrong, and queries.

use std::ffi::{CStr, c_char, c_int, c_void};

use anywarp_runtime::{DeviceChoice, DeviceError, Driver};
use anywarp_sys::{Status, Table, Uuid};

/// A driver of this version, whose `cuInit` gives this status, and that has this many devices.
fn mock<const VERSION: c_int, const INIT: u32, const COUNT: c_int>() -> Result<Driver, DeviceError>
{
    extern "C" fn init<const STATUS: u32>(_flags: u32) -> Status {
        Status(STATUS)
    }
    extern "C" fn answer<const VALUE: c_int>(out: &mut c_int) -> Status {
        *out = VALUE;
        Status::SUCCESS
    }
    extern "C" fn device(out: &mut c_int, ordinal: c_int) -> Status {
        *out = ordinal;
        Status::SUCCESS
    }
    extern "C" fn uuid(out: &mut Uuid, _device: c_int) -> Status {
        out.bytes[..4].fill(0xff);
        Status::SUCCESS
    }
    unsafe extern "C" fn mig_name(out: *mut c_char, _capacity: c_int, _device: c_int) -> Status {
        let name = c"NVIDIA H100 80GB HBM3 MIG 1g.10gb";
        // SAFETY: the crate's buffers for text are longer than this.
        unsafe { out.copy_from(name.as_ptr(), name.count_bytes() + 1) };
        Status::SUCCESS
    }
    let lookup = |name: &CStr| match name.to_bytes() {
        b"cuDeviceGet" => device as *const c_void,
        b"cuDeviceGetName" => mig_name as *const c_void,
        b"cuDeviceGetUuid_v2" => uuid as *const c_void,
        b"cuInit" => init::<INIT> as *const c_void,
        b"cuDriverGetVersion" => answer::<VERSION> as *const c_void,
        b"cuDeviceGetCount" => answer::<COUNT> as *const c_void,
        _ => std::ptr::null(),
    };
    // SAFETY: each function has its name's signature.
    let table = &*Box::leak(Box::new(unsafe { Table::from_lookup(lookup) }));
    // Leak detectors can reach it there.
    static TABLES: std::sync::Mutex<Vec<&Table>> = std::sync::Mutex::new(Vec::new());
    TABLES.lock().unwrap().push(table);
    Driver::new(table)
}

#[test]
fn only_a_missing_driver_or_gpu_counts_as_absence() {
    let stub = mock::<0, 34, 0>().unwrap_err();
    assert!(matches!(stub, DeviceError::NoDriver) && stub.is_absence());
    let mismatched = mock::<13000, 803, 0>().unwrap_err();
    assert!(matches!(mismatched, DeviceError::Driver(_)) && !mismatched.is_absence());
    let old = mock::<11080, 0, 1>().unwrap_err();
    assert!(!old.is_absence());
    assert_eq!(
        old.to_string(),
        "the NVIDIA driver supports CUDA 11.8, but 12.0 is needed; install driver 525 or newer"
    );
}

#[test]
fn a_bad_ordinal_says_how_many_there_are() {
    let driver = mock::<12080, 0, 2>().unwrap();
    for ordinal in [2, usize::MAX] {
        let error = driver.device(ordinal).unwrap_err();
        assert!(
            matches!(error, DeviceError::BadOrdinal { count: 2, .. }),
            "{error}"
        );
    }
}

#[test]
fn a_mig_instances_uuid_says_so() -> Result<(), DeviceError> {
    let uuid = mock::<13000, 0, 1>()?.device(0)?.uuid()?;
    assert_eq!(uuid.to_string(), "MIG-ffffffff-0000-0000-0000-000000000000");
    Ok(())
}

#[test]
fn choices_parse_as_people_type_them() {
    assert_eq!(" CPU".parse::<DeviceChoice>().unwrap(), DeviceChoice::Cpu);
    assert_eq!("gpu".parse::<DeviceChoice>().unwrap(), DeviceChoice::Gpu(0));
    assert_eq!(
        "gpu:3".parse::<DeviceChoice>().unwrap(),
        DeviceChoice::Gpu(3)
    );
    assert_eq!(
        "gpu:-1".parse::<DeviceChoice>().unwrap_err().to_string(),
        "\"gpu:-1\" names no device; write cpu, gpu or gpu:N"
    );
}

#[test]
#[cfg(feature = "cpu")]
fn a_cpu_device_answers_from_its_settings() -> Result<(), Box<dyn std::error::Error>> {
    use anywarp_runtime::raw::Context;
    use anywarp_runtime::{CpuSettings, DeviceAttribute};

    let settings = CpuSettings {
        arch: "sm_86".parse()?,
        memory: 1 << 30,
        ..Default::default()
    };
    let context = Context::cpu(&settings)?;
    let info = context.info();
    assert_eq!(info.to_string(), "cpu");
    assert_eq!(info.compute_capability()?.to_string(), "8.6");
    assert_eq!(info.attribute(DeviceAttribute::WARP_SIZE)?, 32);
    assert_eq!(
        (info.total_memory()?, info.memory()?.total),
        (1 << 30, 1 << 30)
    );
    Ok(())
}

#[test]
#[cfg(feature = "cpu")]
fn explicit_settings_ignore_the_environment() -> std::io::Result<()> {
    let output = std::process::Command::new(std::env::current_exe()?)
        .args(["--exact", "drivers::a_cpu_device_answers_from_its_settings"])
        .env("ANYWARP_CPU_ARCH", "nonsense")
        .output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("ok. 1 passed"), "{text}");
    Ok(())
}

mod gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn queries_agree_with_nvidia_smi() -> Result<(), Box<dyn std::error::Error>> {
        let gpu = Driver::nvidia()?.device(0)?;
        let output = std::process::Command::new("nvidia-smi")
            .args([
                "--query-gpu=name,pci.bus_id,compute_cap",
                "--format=csv,noheader",
                "-i",
            ])
            .arg(gpu.uuid()?.to_string())
            .output()?;
        let line = String::from_utf8(output.stdout)?;
        let [name, address, capability] = line.trim().split(", ").collect::<Vec<_>>()[..] else {
            panic!("nvidia-smi printed {line:?}");
        };
        assert_eq!(gpu.name()?, name);
        assert!(
            address
                .to_lowercase()
                .ends_with(&gpu.pci_address()?.to_lowercase())
        );
        assert_eq!(gpu.compute_capability()?.to_string(), capability);
        let memory = gpu.memory()?;
        assert!(memory.free < memory.total && memory.total == gpu.total_memory()?);
        assert!(!gpu.can_access_peer(&gpu)?);
        Ok(())
    }
}
