//! The peer: the suite on an OpenCL library that is loaded at run time, so that no build needs it.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::ptr::{from_ref, null, null_mut};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

use crate::workloads::Workload;

const SOURCE: &str = include_str!("../../../kernels/cpu_suite.cl");

const DEVICE_TYPE_CPU: u64 = 2;
const PLATFORM_VERSION: u32 = 0x0901;
const MEM_READ_WRITE: u64 = 1;
const MEM_COPY_HOST_PTR: u64 = 1 << 5;
const BLOCKING: u32 = 1;

type Handle = *mut c_void;
/// An optional argument that we always leave null.
type Unused = *const c_void;

/// Declares the entry points that we use, with their signatures from `CL/cl.h`.
macro_rules! api {
    ($($field:ident = $symbol:ident($($parameter:ty),*) -> $result:ty;)*) => {
        struct Api {
            $($field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Api {
            fn load(library: &'static Library) -> Result<Self> {
                Ok(Self {
                    // SAFETY: the signatures are those of the OpenCL 1.2 standard.
                    $($field: *unsafe { library.get(stringify!($symbol).as_bytes()) }?,)*
                })
            }
        }
    };
}

api! {
    platforms = clGetPlatformIDs(u32, *mut Handle, Unused) -> i32;
    platform_info = clGetPlatformInfo(Handle, u32, usize, *mut u8, *mut usize) -> i32;
    devices = clGetDeviceIDs(Handle, u64, u32, *mut Handle, Unused) -> i32;
    context = clCreateContext(Unused, u32, *const Handle, Unused, Unused, *mut i32) -> Handle;
    queue = clCreateCommandQueue(Handle, Handle, u64, *mut i32) -> Handle;
    program = clCreateProgramWithSource(Handle, u32, *const *const u8, *const usize, *mut i32) -> Handle;
    build = clBuildProgram(Handle, u32, Unused, Unused, Unused, Unused) -> i32;
    kernel = clCreateKernel(Handle, *const c_char, *mut i32) -> Handle;
    buffer = clCreateBuffer(Handle, u64, usize, *const u8, *mut i32) -> Handle;
    set_argument = clSetKernelArg(Handle, u32, usize, *const c_void) -> i32;
    launch = clEnqueueNDRangeKernel(Handle, Handle, u32, Unused, *const usize, *const usize, u32, Unused, Unused) -> i32;
    read = clEnqueueReadBuffer(Handle, Handle, u32, usize, usize, *mut u8, u32, Unused, Unused) -> i32;
    finish = clFinish(Handle) -> i32;
    release_buffer = clReleaseMemObject(Handle) -> i32;
    release_kernel = clReleaseKernel(Handle) -> i32;
}

/// The first platform's CPU device, with the suite built for it. It lasts as long as the process.
pub(crate) struct OpenCl {
    pub(crate) version: String,
    api: Api,
    context: Handle,
    queue: Handle,
    program: Handle,
}

/// A kernel with its arguments set.
pub(crate) struct Prepared<'a> {
    cl: &'a OpenCl,
    kernel: Handle,
    /// The inputs, and then the output.
    buffers: Vec<Handle>,
    output_bytes: usize,
    global: [usize; 2],
    local: [usize; 2],
}

impl OpenCl {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        // SAFETY: the user vouches that this is an OpenCL library. It is never unloaded.
        let library = unsafe { Library::new(path) }
            .with_context(|| format!("cannot load {}; see --help", path.display()))?;
        let api = Api::load(Box::leak(Box::new(library)))?;

        let mut platform = null_mut();
        let mut device = null_mut();
        let mut version = [0; 512];
        let mut version_len = 0;
        let no = null();
        // SAFETY: each handle comes from a call that succeeded, and each pointer is to a live local
        // of the size that is passed beside it.
        unsafe {
            check("finding a platform", (api.platforms)(1, &mut platform, no))?;
            let room = version.len();
            let text = version.as_mut_ptr();
            let status =
                (api.platform_info)(platform, PLATFORM_VERSION, room, text, &mut version_len);
            check("naming the platform", status)?;
            let status = (api.devices)(platform, DEVICE_TYPE_CPU, 1, &mut device, no);
            check("finding a CPU device", status)?;

            let context = create("a context", |e| (api.context)(no, 1, &device, no, no, e))?;
            let queue = create("a queue", |e| (api.queue)(context, device, 0, e))?;
            let text = SOURCE.as_ptr();
            let len = SOURCE.len();
            let program = create("a program", |e| (api.program)(context, 1, &text, &len, e))?;
            check("building", (api.build)(program, 0, no, no, no, no))?;
            Ok(Self {
                version: String::from_utf8_lossy(&version[..version_len - 1]).into_owned(),
                api,
                context,
                queue,
                program,
            })
        }
    }

    pub(crate) fn prepare(&self, name: &str, workload: &Workload) -> Result<Prepared<'_>> {
        let api = &self.api;
        let name = CString::new(format!("bench_{name}"))?;
        // SAFETY: the program is built, and the name ends in NUL.
        let kernel = create("a kernel", |e| unsafe {
            (api.kernel)(self.program, name.as_ptr(), e)
        })?;
        let mut prepared = Prepared {
            cl: self,
            kernel,
            buffers: Vec::new(),
            output_bytes: workload.output.bytes(),
            global: [0, 1].map(|axis| workload.grid[axis] * workload.block[axis]),
            local: workload.block,
        };

        let zeros = vec![0; prepared.output_bytes];
        for (index, bytes) in workload.inputs.iter().chain([&zeros]).enumerate() {
            let flags = MEM_READ_WRITE | MEM_COPY_HOST_PTR;
            // SAFETY: the call only copies from `bytes`, before it returns.
            let copy =
                |e| unsafe { (api.buffer)(self.context, flags, bytes.len(), bytes.as_ptr(), e) };
            let buffer = create("a buffer", copy)?;
            prepared.buffers.push(buffer);
            prepared.set_argument(index, &buffer)?;
        }
        for (index, &size) in (prepared.buffers.len()..).zip(&workload.sizes) {
            prepared.set_argument(index, &i32::try_from(size)?)?;
        }
        Ok(prepared)
    }
}

impl Prepared<'_> {
    /// Launches the kernel and waits for it.
    pub(crate) fn run(&mut self) -> Result<()> {
        let OpenCl { api, queue, .. } = self.cl;
        let global = self.global.as_ptr();
        let local = self.local.as_ptr();
        let no = null();
        // SAFETY: the workload gave the kernel buffers that cover all that this launch touches.
        let status = unsafe { (api.launch)(*queue, self.kernel, 2, no, global, local, 0, no, no) };
        check("launching", status)?;
        // SAFETY: the queue is never released.
        check("waiting", unsafe { (api.finish)(*queue) })
    }

    pub(crate) fn output(&self) -> Result<Vec<u8>> {
        let OpenCl { api, queue, .. } = self.cl;
        let buffer = *self.buffers.last().expect("the output is the last buffer");
        let mut bytes = vec![0; self.output_bytes];
        let len = bytes.len();
        let to = bytes.as_mut_ptr();
        let no = null();
        // SAFETY: `to` has room for `len` bytes, and the call blocks until it has written them.
        let status = unsafe { (api.read)(*queue, buffer, BLOCKING, 0, len, to, 0, no, no) };
        check("reading", status)?;
        Ok(bytes)
    }

    fn set_argument<T>(&self, index: usize, value: &T) -> Result<()> {
        let set = self.cl.api.set_argument;
        let value = from_ref(value).cast();
        // SAFETY: the call copies the bytes of `value`, whose size it is given.
        let status = unsafe { set(self.kernel, index as u32, size_of::<T>(), value) };
        check("setting an argument", status)
    }
}

impl Drop for Prepared<'_> {
    fn drop(&mut self) {
        // SAFETY: we own these handles, and nothing uses them again.
        unsafe {
            (self.cl.api.release_kernel)(self.kernel);
            for &buffer in &self.buffers {
                (self.cl.api.release_buffer)(buffer);
            }
        }
    }
}

fn create(what: &str, call: impl FnOnce(*mut i32) -> Handle) -> Result<Handle> {
    let mut status = 0;
    match call(&mut status) {
        handle if status == 0 => Ok(handle),
        _ => bail!("OpenCL error {status} while creating {what}"),
    }
}

fn check(doing: &str, status: i32) -> Result<()> {
    ensure!(status == 0, "OpenCL error {status} while {doing}");
    Ok(())
}
