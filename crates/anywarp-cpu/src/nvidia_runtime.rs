//! Explains why NVIDIA's own CUDA runtime cannot start on the CPU device.
//!
//! That runtime asks the driver for an undocumented table. The remedy depends on the file that the
//! request comes from: a program, a Python package, a closed library, or `libcudart` itself.

use std::path::{Path, PathBuf};

use anywarp_sys::{Uuid, closed};
use parking_lot::Mutex;

/// The table without which NVIDIA's runtime cannot start. NVRTC and nvJitLink ask for others, and
/// go on when they are refused.
const RUNTIME_TABLE: u128 = 0x6bd5fb6c_5bf4_e74a_8987_d93912fd9df9;

/// Reports a request for the table `id`, once for each file, if it means that CUDA calls will fail.
pub(crate) fn report_request(id: &Uuid) {
    static REPORTED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    if u128::from_be_bytes(id.bytes) != RUNTIME_TABLE {
        return;
    }
    let file = calling_file().unwrap_or_else(|| "this program".into());
    let mut reported = REPORTED.lock();
    if !reported.contains(&file) {
        let message = explain(&file);
        crate::tell(format_args!("anywarp: {message}"));
        crate::journal::unsupported(&message);
        reported.push(file);
    }
}

fn explain(file: &Path) -> String {
    const REASON: &str = "which needs undocumented parts of NVIDIA's driver";
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let library = name.strip_prefix("lib").and_then(|it| it.split_once(".so"));
    let (library, version) = library.unwrap_or_default();
    let is_in_python_package = file.iter().any(|folder| folder == "site-packages");
    let file = file.display();

    if let Some(objection) = closed::objection_to(library) {
        format!("the program called {name}, but {objection}")
    } else if library == "cudart" || closed::is_replaced(library) {
        let remedy = match (library, version.split('.').nth(1)) {
            (_, Some("12" | "13")) | ("curand", Some("10")) => {
                "run the program under `anywarp exec`, and keep its LD_AUDIT"
            }
            _ => "only CUDA 12 and 13 are served, so rebuild the program with one of those",
        };
        format!("{file} is NVIDIA's own library, {REASON}; {remedy}")
    } else {
        let remedy = match is_in_python_package {
            true => "install a build of that package that uses the shared runtime",
            false => "rebuild it with `anywarp cc` or `nvcc -cudart shared`",
        };
        format!("{file} has NVIDIA's CUDA runtime linked statically, {REASON}; {remedy}")
    }
}

/// The executable or shared library whose code called the driver.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn calling_file() -> Option<PathBuf> {
    use crate::host_memory::fault::file_and_offset;

    let mut frames = [std::ptr::null_mut(); 32];
    // SAFETY: the call is given the array's length.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as _) };
    let frames = frames.iter().take(count.try_into().ok()?);
    let mut files = frames.filter_map(|&frame| file_and_offset(crate::abi::address_of(frame)));
    let (ours, _) = file_and_offset(crate::abi::address_of(calling_file as _))?;
    files.find_map(|(file, _)| (file != ours).then(|| file.into()))
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn calling_file() -> Option<PathBuf> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_has_its_own_remedy() {
        for (file, remedy) in [
            ("./app", "nvcc -cudart shared"),
            (
                "/venv/site-packages/warp/warp.so",
                "a build of that package",
            ),
            ("/venv/site-packages/nvidia/libcufft.so.12", "use a GPU"),
            ("/usr/lib/libcudnn_graph.so.9", "use a GPU"),
            ("/cuda/lib/libcudart.so.11.0", "only CUDA 12 and 13"),
            ("/cuda/lib/libcublas.so.11", "only CUDA 12 and 13"),
            ("/cuda/lib/libcudart.so.12", "under `anywarp exec`"),
        ] {
            let message = explain(Path::new(file));
            assert!(message.contains(remedy), "{message}");
        }
    }
}
