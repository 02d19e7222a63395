//! Modules and their functions, and libraries, which load a module into each context that asks.

mod loader;
mod refusal;

use std::ffi::CString;

use anywarp_sys::{
    Context, Device, DevicePtr, Function, FunctionAttribute, Kernel, Library, Module, Status,
};
use anywarp_vm::{Instance, KernelInfo};
pub(crate) use loader::Loader;
use rustc_hash::FxHashMap;

use crate::attributes::{DEFAULT_SHARED, MAX_BLOCK_THREADS, Multiprocessor};
use crate::cluster::ClusterTuning;
use crate::host_memory::Charge;
use crate::jit_log::JitLog;
use crate::registry::Registry;
use crate::{Arch, Result, valid};

/// Every module and library, with their functions and kernels. A [`Loader`] adds to it.
pub(crate) struct LoadedCode {
    modules: Registry<Module, ModuleState>,
    functions: Registry<Function, FunctionState>,
    libraries: Registry<Library, LibraryState>,
    kernels: Registry<Kernel, KernelState>,
}

impl LoadedCode {
    pub(crate) fn new() -> Self {
        Self {
            modules: Registry::new(Module, Status::INVALID_HANDLE),
            functions: Registry::new(Function, Status::INVALID_HANDLE),
            libraries: Registry::new(Library, Status::INVALID_HANDLE),
            kernels: Registry::new(Kernel, Status::INVALID_HANDLE),
        }
    }

    pub(crate) fn module(&self, module: Module) -> Result<&ModuleState> {
        self.modules.get(module)
    }

    pub(crate) fn function(&self, function: Function) -> Result<&FunctionState> {
        self.functions.get(function)
    }

    pub(crate) fn function_mut(&mut self, function: Function) -> Result<&mut FunctionState> {
        self.functions.get_mut(function)
    }

    pub(crate) fn library(&self, library: Library) -> Result<&LibraryState> {
        self.libraries.get(library)
    }

    pub(crate) fn kernel(&self, kernel: Kernel) -> Result<&KernelState> {
        self.kernels.get(kernel)
    }

    pub(crate) fn kernel_mut(&mut self, kernel: Kernel) -> Result<&mut KernelState> {
        self.kernels.get_mut(kernel)
    }

    /// Removes a library and its kernels. The caller unloads its modules, once they are idle.
    pub(crate) fn remove_library(&mut self, library: Library) -> Result<LibraryState> {
        let state = self.libraries.remove(library)?;
        for &kernel in &state.kernels {
            self.kernels.remove(kernel)?;
        }
        Ok(state)
    }
}

pub(crate) struct ModuleState {
    pub(crate) context: Context,
    /// In the order of the vm's kernels.
    pub(crate) functions: Vec<Function>,
    pub(crate) instance: Instance,
    /// Whether a library owns it.
    pub(crate) of_library: bool,
    /// The variables whose addresses have been given out, and so are listed as allocations.
    pub(crate) variables: Vec<DevicePtr>,
    _charge: Charge,
}

pub(crate) struct FunctionState {
    pub(crate) context: Context,
    pub(crate) module: Module,
    pub(crate) instance: Instance,
    pub(crate) index: usize,
    pub(crate) name: CString,
    pub(crate) arch: Arch,
    pub(crate) tuning: Tuning,
    /// What was set on the function itself, which outranks what is set on its kernel.
    pub(crate) overrides: Vec<FunctionAttribute>,
    pub(crate) preset: PresetLaunch,
}

/// What has been set on a function for `cuLaunchGrid`.
#[derive(Clone, Default)]
pub(crate) struct PresetLaunch {
    pub(crate) block: Option<[u32; 3]>,
    pub(crate) shared_bytes: u32,
    pub(crate) params: Vec<u8>,
    pub(crate) param_bytes: usize,
}

/// The attributes of a function that a caller can set.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub(crate) max_dynamic_shared: usize,
    carveout: i32,
    pub(crate) cluster: ClusterTuning,
}

pub(crate) struct LibraryState {
    pub(crate) code: anywarp_vm::Module,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) modules: FxHashMap<Context, Module>,
    /// Holds the managed variables that all those modules share, once one is loaded.
    pub(crate) managed_instance: Option<Instance>,
}

pub(crate) struct KernelState {
    pub(crate) library: Library,
    pub(crate) index: usize,
    pub(crate) name: CString,
    /// What its function starts with in each context of a device.
    pub(crate) tunings: FxHashMap<Device, Tuning>,
}

/// A link in progress.
pub(crate) struct PendingLink {
    pub(crate) log: JitLog,
    /// The PTX of each input.
    pub(crate) inputs: Vec<String>,
    /// Whether any input came from a compiler, in a fat binary.
    pub(crate) is_compiled: bool,
    /// The result, once it is complete.
    pub(crate) ptx: Option<CString>,
}

impl FunctionState {
    pub(crate) fn info(&self) -> &KernelInfo {
        &self.instance.module().kernels()[self.index]
    }

    /// How many blocks one multiprocessor holds: none, if they are too large for any.
    pub(crate) fn resident_blocks(&self, threads: u32, dynamic_shared: usize) -> u32 {
        if threads > MAX_BLOCK_THREADS || dynamic_shared > self.tuning.max_dynamic_shared {
            return 0;
        }
        let shared = self.info().static_shared_bytes + dynamic_shared;
        Multiprocessor::of(self.arch).resident_blocks(threads, shared)
    }
}

pub(crate) fn max_threads(kernel: &KernelInfo) -> u32 {
    let bound = kernel.max_threads;
    let threads = |size: [u32; 3]| size.into_iter().fold(1, u32::saturating_mul);
    bound
        .map_or(MAX_BLOCK_THREADS, threads)
        .min(MAX_BLOCK_THREADS)
}

impl Tuning {
    pub(crate) fn new(kernel: &KernelInfo) -> Self {
        let max_dynamic_shared = DEFAULT_SHARED.saturating_sub(kernel.static_shared_bytes);
        Self {
            max_dynamic_shared,
            carveout: -1,
            cluster: ClusterTuning::new(kernel.cluster),
        }
    }

    /// An attribute of the `index`th kernel of `code`, tuned like this.
    pub(crate) fn attribute(
        self,
        attribute: FunctionAttribute,
        code: &anywarp_vm::Module,
        index: usize,
        arch: Arch,
    ) -> Result<i32> {
        use FunctionAttribute as A;
        let kernel = &code.kernels()[index];
        Ok(match attribute {
            A::MAX_THREADS_PER_BLOCK => max_threads(kernel) as i32,
            A::SHARED_SIZE_BYTES => kernel.static_shared_bytes as i32,
            A::CONST_SIZE_BYTES => kernel.const_bytes as i32,
            A::LOCAL_SIZE_BYTES => kernel.local_bytes as i32,
            // No more than lets a multiprocessor fill up, to agree with the occupancy calls.
            A::NUM_REGS => kernel.registers.min(32) as i32,
            A::PTX_VERSION => code.target().sm as i32,
            A::BINARY_VERSION => arch.sm() as i32,
            A::MAX_DYNAMIC_SHARED_SIZE_BYTES => self.max_dynamic_shared as i32,
            A::PREFERRED_SHARED_MEMORY_CARVEOUT => self.carveout,
            A::CACHE_MODE_CA => 0,
            _ => self.cluster.attribute(attribute)?,
        })
    }

    /// This tuning with one attribute changed.
    pub(crate) fn with(
        self,
        attribute: FunctionAttribute,
        value: i32,
        kernel: &KernelInfo,
        arch: Arch,
    ) -> Result<Self> {
        match attribute {
            FunctionAttribute::MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let bytes = usize::try_from(value).map_err(|_| Status::INVALID_VALUE)?;
                let most = Multiprocessor::of(arch).shared_for_each(1);
                valid(kernel.static_shared_bytes + bytes <= most)?;
                Ok(Self {
                    max_dynamic_shared: bytes,
                    ..self
                })
            }
            FunctionAttribute::PREFERRED_SHARED_MEMORY_CARVEOUT if (-1..=100).contains(&value) => {
                Ok(Self {
                    carveout: value,
                    ..self
                })
            }
            _ => Ok(Self {
                cluster: self.cluster.with(attribute, value)?,
                ..self
            }),
        }
    }
}
