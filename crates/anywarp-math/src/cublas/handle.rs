//! Handles and their settings. As in NVIDIA's libraries, one of cuBLAS's also serves cuBLASLt.

use std::ffi::c_int;

use anywarp_sys::{DeviceAttribute, DevicePtr, Stream};

use super::export::export;
use super::{Code, Error, Out, Result, ensure, put};
use crate::driver::Driver;
use crate::handles::{Handle, Handles};

/// Major, minor and patch.
const VERSION: [c_int; 3] = [13, 0, 0];
const VERSION_NUMBER: c_int = VERSION[0] * 10_000 + VERSION[1] * 100 + VERSION[2];
const RUNTIME_VERSION: usize = 13_000;

static HANDLES: Handles<Settings> = Handles::new();

#[derive(Clone, Copy, Default)]
pub(super) struct Settings {
    pub(super) stream: Stream,
    /// Whether factors such as `alpha`, and results that are single numbers, are on the device.
    pub(super) has_device_scalars: bool,
    // These only let a GPU go faster, so they are kept and have no effect.
    atomics_mode: Code,
    math_mode: Code,
    multiprocessor_target: c_int,
}

impl Settings {
    pub(super) fn of(handle: Handle) -> Result<Self> {
        HANDLES.with(handle, |it| *it).ok_or(Error::NotInitialised)
    }

    fn change(handle: Handle, change: impl FnOnce(&mut Self) -> Result) -> Result {
        HANDLES.with(handle, change).ok_or(Error::NotInitialised)?
    }
}

fn create(out: Out<'_, Handle>) -> Result {
    Driver::current().map_err(|_| Error::NotInitialised)?;
    put(out, HANDLES.insert(Settings::default()))
}

fn multiprocessors() -> Result<c_int> {
    let table = &Driver::current().map_err(|_| Error::NotInitialised)?.table;
    let (mut device, mut count) = (0, 0);
    // SAFETY: each call writes one local.
    let asked = unsafe {
        table.ctx_get_device(&mut device).and_then(|()| {
            table.device_get_attribute(&mut count, DeviceAttribute::MULTIPROCESSOR_COUNT, device)
        })
    };
    asked.map(|()| count).map_err(|_| Error::NotInitialised)
}

fn property(which: Code, out: Out<'_, c_int>) -> Result {
    ensure!(which < 3, "{which} is no libraryPropertyType");
    put(out, VERSION[which as usize])
}

export! {
    fn cublasCreate_v2(out: Out<'_, Handle>) {
        create(out)
    }

    fn cublasLtCreate(out: Out<'_, Handle>) {
        create(out)
    }

    fn cublasDestroy_v2(handle: Handle) {
        HANDLES.remove(handle).map(drop).ok_or(Error::NotInitialised)
    }

    fn cublasLtDestroy(handle: Handle) {
        ensure!(HANDLES.remove(handle).is_some(), "there is no such handle");
        Ok(())
    }

    fn cublasGetVersion_v2(_handle: Handle, out: Out<'_, c_int>) {
        put(out, VERSION_NUMBER)
    }

    fn cublasGetProperty(which: Code, out: Out<'_, c_int>) {
        property(which, out)
    }

    fn cublasLtGetProperty(which: Code, out: Out<'_, c_int>) {
        property(which, out)
    }

    fn cublasSetStream_v2(handle: Handle, stream: Stream) {
        Settings::change(handle, |settings| {
            settings.stream = stream;
            Ok(())
        })
    }

    fn cublasGetStream_v2(handle: Handle, out: Out<'_, Stream>) {
        put(out, Settings::of(handle)?.stream)
    }

    // The manual asks for an aligned workspace, but NVIDIA's library takes any.
    fn cublasSetWorkspace_v2(handle: Handle, _workspace: DevicePtr, _bytes: usize) {
        Settings::of(handle).map(drop)
    }

    fn cublasSetPointerMode_v2(handle: Handle, mode: Code) {
        Settings::change(handle, |settings| {
            ensure!(mode <= 1, "{mode} is no cublasPointerMode_t");
            settings.has_device_scalars = mode == 1;
            Ok(())
        })
    }

    fn cublasGetPointerMode_v2(handle: Handle, out: Out<'_, Code>) {
        put(out, Settings::of(handle)?.has_device_scalars.into())
    }

    fn cublasSetAtomicsMode(handle: Handle, mode: Code) {
        Settings::change(handle, |settings| {
            ensure!(mode <= 1, "{mode} is no cublasAtomicsMode_t");
            settings.atomics_mode = mode;
            Ok(())
        })
    }

    fn cublasGetAtomicsMode(handle: Handle, out: Out<'_, Code>) {
        put(out, Settings::of(handle)?.atomics_mode)
    }

    fn cublasSetMathMode(handle: Handle, mode: Code) {
        // Its members are combined with `|`, and the largest is 16.
        Settings::change(handle, |settings| {
            ensure!(mode < 32, "{mode} is no cublasMath_t");
            settings.math_mode = mode;
            Ok(())
        })
    }

    fn cublasGetMathMode(handle: Handle, out: Out<'_, Code>) {
        put(out, Settings::of(handle)?.math_mode)
    }

    fn cublasSetSmCountTarget(handle: Handle, count: c_int) {
        Settings::change(handle, |settings| {
            let most = multiprocessors()?;
            ensure!((0..=most).contains(&count), "smCountTarget is {count}, of {most}");
            settings.multiprocessor_target = count;
            Ok(())
        })
    }

    fn cublasGetSmCountTarget(handle: Handle, out: Out<'_, c_int>) {
        put(out, Settings::of(handle)?.multiprocessor_target)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    VERSION_NUMBER as usize
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetCudartVersion() -> usize {
    RUNTIME_VERSION
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetCudartVersion() -> usize {
    RUNTIME_VERSION
}
