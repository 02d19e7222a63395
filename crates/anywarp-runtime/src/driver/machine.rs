//! Why a driver finds no GPU.
//!
//! `cuInit` gives error 100 both where there is no GPU and where one is out of order: its kernel
//! module is not loaded, or it has failed. Only the first may be taken for a reason to use the CPU
//! device, so Linux's own records are asked which it is.
//!
//! A container sees all of its host's PCI devices in `/sys`, but has a `/dev/nvidiaN` only for each
//! GPU that it was given. So a GPU that NVIDIA's module is driving counts only through that file.

use std::fs;
use std::path::{Path, PathBuf};

use anywarp_sys::VisibleDevice;

use super::DeviceError;

const NVIDIA: &str = "0x10de";
/// How the class of a display or 3D controller starts. A GPU's audio and NVSwitches have others.
const DISPLAY_CLASS: &str = "0x03";
/// Kernel drivers that keep a device for a virtual machine.
const PASSTHROUGH: [&str; 3] = ["vfio", "pci-stub", "pciback"];

/// What a process can see of its GPUs without the driver.
pub(crate) struct Machine {
    pub(crate) root: PathBuf,
    /// `CUDA_VISIBLE_DEVICES`, if it is set.
    pub(crate) visible: Option<Vec<VisibleDevice>>,
}

impl Machine {
    pub(crate) fn this() -> Self {
        Self {
            root: PathBuf::from("/"),
            visible: VisibleDevice::from_env(),
        }
    }

    /// The error for a driver that has found no GPU here.
    pub(crate) fn explain_no_gpu(&self) -> DeviceError {
        if self.visible.as_ref().is_some_and(Vec::is_empty) {
            return DeviceError::NoGpu;
        }
        if let Some(file) = self.entries("dev").find(|file| is_gpu_file(file)) {
            return DeviceError::UnusableGpu { file };
        }
        let mut devices = self.entries("sys/bus/pci/devices");
        match devices.find(|device| is_nvidia_gpu(device) && lacks_module(device)) {
            Some(device) => DeviceError::NoKernelModule {
                pci_address: name_of(&device).to_owned(),
            },
            None => DeviceError::NoGpu,
        }
    }

    /// A folder that cannot be read, as on other systems than Linux, shows no GPU.
    fn entries(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten();
        entries.flatten().map(|entry| entry.path())
    }
}

fn is_gpu_file(file: &Path) -> bool {
    let number = name_of(file).strip_prefix("nvidia");
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

fn is_nvidia_gpu(device: &Path) -> bool {
    let read = |file| fs::read_to_string(device.join(file)).unwrap_or_default();
    read("vendor").trim() == NVIDIA && read("class").starts_with(DISPLAY_CLASS)
}

/// Whether a GPU has no kernel driver, or one that is of no use to CUDA, such as nouveau.
fn lacks_module(device: &Path) -> bool {
    let link = fs::read_link(device.join("driver")).unwrap_or_default();
    let driver = name_of(&link);
    driver != "nvidia" && !PASSTHROUGH.iter().any(|name| driver.contains(name))
}

fn name_of(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str());
    name.unwrap_or_default()
}

#[cfg(all(test, unix))]
mod tests {
    use std::ffi::{CStr, c_int, c_void};
    use std::sync::LazyLock;

    use anywarp_sys::{Status, Table};
    use tempfile::TempDir;

    use super::*;
    use crate::Driver;

    /// A driver whose `cuInit` gives error 100.
    static FINDS_NO_GPU: LazyLock<Table> = LazyLock::new(|| {
        extern "C" fn init(_flags: u32) -> Status {
            Status::NO_DEVICE
        }
        extern "C" fn version(out: &mut c_int) -> Status {
            *out = 13000;
            Status::SUCCESS
        }
        let lookup = |name: &CStr| match name.to_bytes() {
            b"cuInit" => init as *const c_void,
            b"cuDriverGetVersion" => version as *const c_void,
            _ => std::ptr::null(),
        };
        // SAFETY: each function has its name's signature.
        unsafe { Table::from_lookup(lookup) }
    });

    /// The files of a made-up machine.
    struct Files(TempDir);

    impl Files {
        fn new() -> Self {
            Self(TempDir::new().unwrap())
        }

        fn with_pci(self, vendor: &str, class: &str, driver: Option<&str>) -> Self {
            let device = self.0.path().join("sys/bus/pci/devices/0000:3b:00.0");
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("vendor"), format!("{vendor}\n")).unwrap();
            fs::write(device.join("class"), format!("{class}\n")).unwrap();
            if let Some(driver) = driver {
                let target = format!("../../../bus/pci/drivers/{driver}");
                std::os::unix::fs::symlink(target, device.join("driver")).unwrap();
            }
            self
        }

        fn with_gpu(self, driver: Option<&str>) -> Self {
            self.with_pci("0x10de", "0x030200", driver)
        }

        fn with_dev(self, name: &str) -> Self {
            fs::create_dir_all(self.0.path().join("dev")).unwrap();
            fs::write(self.0.path().join("dev").join(name), "").unwrap();
            self
        }

        fn error(&self, visible: Option<&str>) -> DeviceError {
            let machine = Machine {
                root: self.0.path().to_owned(),
                visible: visible.map(VisibleDevice::parse_list),
            };
            Driver::start(&FINDS_NO_GPU, &machine).unwrap_err()
        }
    }

    #[test]
    fn a_gpu_without_its_kernel_module_is_an_error() {
        for driver in [None, Some("nouveau")] {
            let error = Files::new().with_gpu(driver).error(None);
            assert!(!error.is_absence());
            let expected = "the NVIDIA GPU at 0000:3b:00.0 is not driven by the nvidia kernel";
            assert!(error.to_string().starts_with(expected), "{error}");
        }
    }

    #[test]
    fn a_gpu_that_has_failed_is_an_error_unless_all_are_hidden() {
        let files = Files::new().with_gpu(Some("nvidia")).with_dev("nvidia3");
        for asked_for in [None, Some("0"), Some("7,0"), Some("GPU-8932f937")] {
            let error = files.error(asked_for);
            assert!(matches!(error, DeviceError::UnusableGpu { .. }), "{error}");
            assert!(!error.is_absence());
        }
        for hidden in ["", "-1", "NoDevFiles"] {
            assert!(files.error(Some(hidden)).is_absence());
        }
    }

    #[test]
    fn a_gpu_that_is_not_this_processes_is_no_error() {
        let container = Files::new().with_gpu(Some("nvidia")).with_dev("nvidiactl");
        let hypervisor = Files::new().with_gpu(Some("vfio-pci"));
        let other_vendor = Files::new().with_pci("0x1a03", "0x030000", None);
        let nvswitch = Files::new().with_pci("0x10de", "0x068000", None);
        for files in [Files::new(), container, hypervisor, other_vendor, nvswitch] {
            assert!(matches!(files.error(None), DeviceError::NoGpu));
        }
    }
}
