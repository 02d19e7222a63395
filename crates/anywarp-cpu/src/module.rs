//! Modules and their functions, and libraries, which load a module into each context that asks.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use anywarp_sys::{
    Context, Device, DevicePtr, Function, FunctionAttribute, Kernel, Library, Module, Status,
};
use anywarp_vm::{Instance, KernelInfo, Memory};
use rustc_hash::FxHashMap;

use crate::attributes::{DEFAULT_SHARED, MAX_BLOCK_THREADS, Multiprocessor};
use crate::driver::Driver;
use crate::memory::{Charge, Kind};
use crate::{Arch, Result, image, require, valid};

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
}

/// The attributes of a function that a caller can set.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub(crate) max_dynamic_shared: usize,
    carveout: i32,
}

pub(crate) struct LibraryState {
    pub(crate) code: anywarp_vm::Module,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) modules: FxHashMap<Context, Module>,
    /// Holds the managed variables that all those modules share, once one is loaded.
    pub(crate) home: Option<Instance>,
}

pub(crate) struct KernelState {
    pub(crate) library: Library,
    pub(crate) index: usize,
    pub(crate) name: CString,
    /// What its function starts with in each context of a device.
    pub(crate) tunings: FxHashMap<Device, Tuning>,
}

/// A link in progress.
pub(crate) struct Link {
    pub(crate) log: crate::api::JitLog,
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
            _ if attribute.0 <= A::CLUSTER_SCHEDULING_POLICY_PREFERENCE.0 => 0,
            _ => return Err(Status::INVALID_VALUE),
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
            // These matter only to clusters, whose launches are refused.
            FunctionAttribute::NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            | FunctionAttribute::CLUSTER_SCHEDULING_POLICY_PREFERENCE => Ok(self),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

impl Driver {
    /// Gives parsed code its variables and functions in a context.
    pub(crate) fn load_module(
        &mut self,
        context: Context,
        code: &anywarp_vm::Module,
    ) -> Result<Module> {
        let memory = &self.contexts.get(context)?.memory;
        let instance = Instance::new(code, memory).map_err(|_| Status::OUT_OF_MEMORY)?;
        self.add_module(context, instance)
    }

    fn add_module(&mut self, context: Context, instance: Instance) -> Result<Module> {
        let state = self.contexts.get(context)?;
        let (device, arch, code) = (state.device, state.settings.arch, instance.module());
        let charge = self
            .device_mut(device)?
            .memory
            .charge(instance.variable_bytes())?;
        let module = self.modules.reserve();
        let functions = code.kernels().iter().enumerate().map(|(index, info)| {
            self.functions.add(FunctionState {
                context,
                module,
                instance: instance.clone(),
                index,
                name: c_name(info),
                arch,
                tuning: Tuning::new(info),
                overrides: Vec::new(),
            })
        });
        let state = ModuleState {
            context,
            functions: functions.collect(),
            instance,
            of_library: false,
            variables: Vec::new(),
            _charge: charge,
        };
        self.modules.insert(module, state);
        Ok(module)
    }

    pub(crate) fn unload_module(&mut self, module: Module) -> Result {
        let state = self.modules.remove(module)?;
        for function in state.functions {
            self.functions.remove(function)?;
        }
        for address in state.variables {
            self.release(address)?;
        }
        Ok(())
    }

    /// The address and size of a module's variable.
    pub(crate) fn variable(&mut self, module: Module, name: &CStr) -> Result<(DevicePtr, usize)> {
        let state = self.modules.get_mut(module)?;
        let region = name
            .to_str()
            .ok()
            .and_then(|name| state.instance.variable(name));
        let region = region.ok_or(Status::NOT_FOUND)?;
        let (address, context) = (region.address(), state.context);
        if self.allocations.at(address).is_err() {
            state.variables.push(address);
            let device = self.contexts.get(context)?.device;
            self.adopt(context, device, Arc::clone(&region), Kind::Variable);
        }
        Ok((address, region.len()))
    }

    pub(crate) fn add_library(&mut self, code: anywarp_vm::Module) -> Library {
        let library = self.libraries.reserve();
        let kernels = code.kernels().iter().enumerate().map(|(index, info)| {
            let tunings = FxHashMap::default();
            self.kernels.add(KernelState {
                library,
                index,
                name: c_name(info),
                tunings,
            })
        });
        let kernels = kernels.collect();
        let modules = FxHashMap::default();
        self.libraries.insert(
            library,
            LibraryState {
                code,
                kernels,
                modules,
                home: None,
            },
        );
        library
    }

    /// A library's module in a context, loaded on first use.
    pub(crate) fn library_module(&mut self, library: Library, context: Context) -> Result<Module> {
        let state = self.libraries.get(library)?;
        if let Some(&module) = state.modules.get(&context) {
            return Ok(module);
        }
        let (code, kernels) = (state.code.clone(), state.kernels.clone());
        let state = self.contexts.get(context)?;
        let device = state.device;
        let runs_here = image::check_target(&code, state.settings.arch).is_ok();
        require(runs_here, Status::NO_BINARY_FOR_GPU)?;

        let module = if code.has_managed_variables() {
            let home = self.library_home(library, context)?;
            let instance = home.sharing_managed(&self.contexts.get(context)?.memory);
            self.add_module(context, instance.map_err(|_| Status::OUT_OF_MEMORY)?)?
        } else {
            self.load_module(context, &code)?
        };
        self.libraries
            .get_mut(library)?
            .modules
            .insert(context, module);
        let state = self.modules.get_mut(module)?;
        state.of_library = true;
        for (kernel, &function) in kernels.into_iter().zip(&state.functions) {
            if let Some(&tuning) = self.kernels.get(kernel)?.tunings.get(&device) {
                self.functions.get_mut(function)?.tuning = tuning;
            }
        }
        Ok(module)
    }

    /// The instance that holds a library's managed variables, which every context can reach.
    fn library_home(&mut self, library: Library, context: Context) -> Result<Instance> {
        let state = self.libraries.get_mut(library)?;
        if let Some(home) = &state.home {
            return Ok(home.clone());
        }
        let home =
            Instance::new(&state.code, &Memory::default()).map_err(|_| Status::OUT_OF_MEMORY)?;
        state.home = Some(home.clone());
        let device = self.contexts.get(context)?.device;
        for region in home.managed_variables() {
            self.adopt(context, device, Arc::clone(region), Kind::SharedVariable);
        }
        Ok(home)
    }

    pub(crate) fn kernel_function(&mut self, kernel: Kernel, context: Context) -> Result<Function> {
        let &KernelState { library, index, .. } = self.kernels.get(kernel)?;
        let module = self.library_module(library, context)?;
        Ok(self.modules.get(module)?.functions[index])
    }

    /// A function; or, since callers may pass a kernel for one, its function in `context`.
    pub(crate) fn resolve_function(
        &mut self,
        function: Function,
        context: Context,
    ) -> Result<Function> {
        if self.functions.get(function).is_ok() {
            return Ok(function);
        }
        self.kernel_function(Kernel(function.0), context)
    }

    /// [`resolve_function`](Self::resolve_function), in the current context.
    pub(crate) fn function(&mut self, function: Function) -> Result<&mut FunctionState> {
        let function = self.resolve_function(function, self.current_regular())?;
        self.check_health(self.functions.get(function)?.context)?;
        self.functions.get_mut(function)
    }
}

fn c_name(kernel: &KernelInfo) -> CString {
    CString::new(kernel.name.as_str()).unwrap_or_default()
}
