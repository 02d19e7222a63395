//! The patterns through the `stf_*` ABI of any library, and as plain launches.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr;
use std::time::{Duration, Instant};

use anyhow::Result;
use anywarp::{Buffer, Device, Entry, Function, Module, Uses};
use anywarp_sys::{self as sys, CallError, Table};
use libloading::Library;

use crate::patterns::{Task, WORDS, Work, advance, mix};

type Handle = *mut c_void;

#[repr(C)]
struct Dim3([u32; 3]);

/// The kernels that the Rust API launches, as other code would.
pub(crate) struct Kernels {
    functions: [Function; 2],
    alarm: [u64; 2],
}

impl Kernels {
    pub(crate) fn load(device: &Device) -> Result<Self> {
        let load = |name: &str, ptx: &str| {
            let module = Box::leak(Box::new(Module::from_ptx(name, ptx)));
            let entry = ptx
                .split_once(".entry ")
                .and_then(|(_, rest)| rest.split_once('('));
            Entry::new(module, entry.map_or(name, |(entry, _)| entry)).load(device)
        };
        Ok(Self {
            functions: [load("advance", advance::ptx())?, load("mix", mix::ptx())?],
            alarm: device.stream().alarm(&["an index is out of bounds"; 8])?,
        })
    }

    /// Calls `launch` with a task's kernel and arguments. `address` gives that of a dependency.
    fn with_arguments<T>(
        &self,
        salt: u64,
        task: &Task,
        address: impl Fn(usize) -> u64,
        launch: impl FnOnce(sys::Function, &mut [*const u64]) -> T,
    ) -> T {
        let addresses = [0, 1, 2, 3].map(|n| (n <= task.reads.len()).then(|| address(n)));
        let source = |n| task.source(n).and_then(|n| addresses[n + 1]).unwrap_or(0);
        let to = addresses[0].unwrap_or(0);
        let len = WORDS as u64;
        let [word, table] = self.alarm;
        let [a, b, c] = [0, 1, 2].map(source);
        let keep = task.keep.into();
        let rounds = task.rounds.into();
        let values: &[u64] = match task.reads.len() {
            0 => &[to, len, salt, rounds, word, table],
            _ => &[
                to, len, a, len, b, len, c, len, keep, salt, rounds, word, table,
            ],
        };
        let mut pointers: [_; 13] = std::array::from_fn(|n| values.as_ptr().wrapping_add(n));
        let function = sys::Function::from_raw(self.functions[task.reads.len().min(1)].raw());
        launch(function, &mut pointers[..values.len()])
    }

    pub(crate) fn plain(&self, work: &Work, memory: &mut Buffer<u32>) -> Result<Duration> {
        let device = memory.device();
        let base = memory.address();
        let start = Instant::now();
        let all = |driver: &Table, stream| {
            (0..).zip(&work.tasks).try_for_each(|(salt, task)| {
                let datum = |n: usize| n.checked_sub(1).map_or(task.to, |n| task.reads[n]);
                let address = |n| base + (datum(n) * WORDS * 4) as u64;
                self.with_arguments(salt, task, address, |function, values| {
                    launch(driver, function, stream, values)
                })
            })
        };
        // SAFETY: the kernels touch only `memory`.
        unsafe { device.stream().submit(Uses::new().writes(memory), all)? };
        device.stream().synchronize()?;
        Ok(start.elapsed())
    }
}

fn launch(
    driver: &Table,
    f: sys::Function,
    on: sys::Stream,
    values: &mut [*const u64],
) -> Result<(), CallError> {
    let values = values.as_mut_ptr().cast();
    // SAFETY: `with_arguments` gives each kernel its own parameters.
    unsafe {
        driver.launch_kernel(
            f,
            1,
            1,
            1,
            WORDS as u32,
            1,
            1,
            0,
            on,
            values,
            ptr::null_mut(),
        )
    }
}

pub(crate) struct Stf(&'static Library);

impl Stf {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // SAFETY: the user names a library with this ABI.
        Ok(Self(Box::leak(Box::new(unsafe { Library::new(path)? }))))
    }

    fn get<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: each caller asks for the signature that `stf.h` gives the name.
        Ok(*unsafe { self.0.get::<F>(format!("stf_{name}").as_bytes())? })
    }

    /// Runs the work in a context from `stf_CREATE`, as tasks of `kind`: `task` or `cuda_kernel`.
    pub(crate) fn run(
        &self,
        create: &str,
        kind: &str,
        kernels: &Kernels,
        work: &Work,
        memory: &Buffer<u32>,
    ) -> Result<Duration> {
        type Simple = extern "C" fn(Handle);
        type Describe =
            extern "C" fn(Handle, sys::Function, Dim3, Dim3, usize, c_int, *const *const u64);
        #[repr(C)]
        struct FirstDevice([u64; 3]);

        let is_kernel = kind == "cuda_kernel";
        let create: extern "C" fn(&mut Handle) = self.get(create)?;
        let register: extern "C" fn(Handle, &mut Handle, u64, usize, FirstDevice) =
            self.get("logical_data_with_place")?;
        let new_task: extern "C" fn(Handle, &mut Handle) = self.get(&format!("{kind}_create"))?;
        let add_dep: extern "C" fn(Handle, Handle, c_int) = self.get(&format!("{kind}_add_dep"))?;
        let get: extern "C" fn(Handle, c_int) -> u64 = self.get(if is_kernel {
            "cuda_kernel_get_arg"
        } else {
            "task_get"
        })?;
        let stream: extern "C" fn(Handle) -> sys::Stream = self.get("task_get_custream")?;
        let describe: Describe = self.get("cuda_kernel_add_desc_cufunc")?;
        let simple = |name: &str| self.get::<Simple>(&format!("{kind}_{name}"));
        let begin = simple("start")?;
        let end = simple("end")?;
        let destroy = simple("destroy")?;
        let (finalize, forget): (Simple, Simple) =
            (self.get("ctx_finalize")?, self.get("logical_data_destroy")?);
        let driver = memory.device().info().driver().table();

        let mut context = ptr::null_mut();
        create(&mut context);
        let mut data = vec![ptr::null_mut(); memory.len() / WORDS];
        for (datum, address) in data.iter_mut().zip((memory.address()..).step_by(WORDS * 4)) {
            register(context, datum, address, WORDS * 4, FirstDevice([0; 3]));
        }
        let start = Instant::now();
        for (salt, task) in (0..).zip(&work.tasks) {
            let mut handle = ptr::null_mut();
            new_task(context, &mut handle);
            add_dep(handle, data[task.to], if task.keep == 0 { 2 } else { 3 });
            task.reads.iter().for_each(|&n| add_dep(handle, data[n], 1));
            begin(handle);
            let address = |n| get(handle, n as c_int);
            kernels.with_arguments(salt, task, address, |function, values| {
                if is_kernel {
                    let grid = Dim3([1; 3]);
                    let block = Dim3([WORDS as u32, 1, 1]);
                    describe(
                        handle,
                        function,
                        grid,
                        block,
                        0,
                        values.len() as c_int,
                        values.as_ptr(),
                    );
                } else {
                    launch(driver, function, stream(handle), values)?;
                }
                end(handle);
                anyhow::Ok(())
            })?;
            destroy(handle);
        }
        finalize(context);
        let elapsed = start.elapsed();
        data.into_iter().for_each(|datum| forget(datum));
        Ok(elapsed)
    }
}
