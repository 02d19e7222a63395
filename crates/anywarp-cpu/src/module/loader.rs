//! Loads modules into contexts, and unloads them.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use anywarp_sys::{Context, DevicePtr, Function, Kernel, Library, Module, Status};
use anywarp_vm::{Instance, KernelInfo, Memory};
use rustc_hash::FxHashMap;

use super::{FunctionState, KernelState, LibraryState, LoadedCode, ModuleState, Tuning};
use crate::memory::{AllocationKind, Allocator};
use crate::{Result, image, require};

/// Borrows the parts of the driver that loading changes. A module's variables are allocations.
pub(crate) struct Loader<'a> {
    pub(crate) loaded: &'a mut LoadedCode,
    pub(crate) allocator: Allocator<'a>,
}

impl<'a> Loader<'a> {
    /// Gives parsed code its variables and functions in a context.
    pub(crate) fn load_module(
        &mut self,
        context: Context,
        code: &anywarp_vm::Module,
    ) -> Result<Module> {
        let memory = &self.allocator.contexts.get(context)?.memory;
        let instance = Instance::new(code, memory).map_err(|_| Status::OUT_OF_MEMORY)?;
        self.add_module(context, instance)
    }

    fn add_module(&mut self, context: Context, instance: Instance) -> Result<Module> {
        let state = self.allocator.contexts.get(context)?;
        let device = state.device;
        let arch = state.settings.arch;
        let code = instance.module();
        let charge = self
            .allocator
            .devices
            .get_mut(device)?
            .memory
            .charge(instance.variable_bytes())?;
        let module = self.loaded.modules.reserve();
        let functions = code.kernels().iter().enumerate().map(|(index, info)| {
            self.loaded.functions.add(FunctionState {
                context,
                module,
                instance: instance.clone(),
                index,
                name: c_name(info),
                arch,
                tuning: Tuning::new(info),
                overrides: Vec::new(),
                preset: Default::default(),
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
        self.loaded.modules.insert(module, state);
        Ok(module)
    }

    pub(crate) fn unload_module(&mut self, module: Module) -> Result {
        let state = self.loaded.modules.remove(module)?;
        for function in state.functions {
            self.loaded.functions.remove(function)?;
        }
        for address in state.variables {
            self.allocator.release(address)?;
        }
        Ok(())
    }

    /// Unloads every module of a context that is being destroyed.
    pub(crate) fn unload_modules_in(&mut self, context: Context) -> Result {
        for module in self
            .loaded
            .modules
            .select(|module| module.context == context)
        {
            self.unload_module(module)?;
        }
        for library in self.loaded.libraries.values_mut() {
            library.modules.remove(&context);
        }
        Ok(())
    }

    /// The address and size of a module's variable.
    pub(crate) fn variable(&mut self, module: Module, name: &CStr) -> Result<(DevicePtr, usize)> {
        let state = self.loaded.modules.get_mut(module)?;
        let region = name
            .to_str()
            .ok()
            .and_then(|name| state.instance.variable(name));
        let region = region.ok_or(Status::NOT_FOUND)?;
        let address = region.address();
        let context = state.context;
        if self.allocator.allocations.at(address).is_err() {
            state.variables.push(address);
            let device = self.allocator.contexts.get(context)?.device;
            self.allocator.add_allocation(
                context,
                device,
                Arc::clone(&region),
                AllocationKind::Variable,
            );
        }
        Ok((address, region.len()))
    }

    pub(crate) fn add_library(&mut self, code: anywarp_vm::Module) -> Library {
        let library = self.loaded.libraries.reserve();
        let kernels = code.kernels().iter().enumerate().map(|(index, info)| {
            let tunings = FxHashMap::default();
            self.loaded.kernels.add(KernelState {
                library,
                index,
                name: c_name(info),
                tunings,
            })
        });
        let kernels = kernels.collect();
        let modules = FxHashMap::default();
        self.loaded.libraries.insert(
            library,
            LibraryState {
                code,
                kernels,
                modules,
                managed_instance: None,
            },
        );
        library
    }

    /// A library's module in a context, loaded on first use.
    pub(crate) fn library_module(&mut self, library: Library, context: Context) -> Result<Module> {
        let state = self.loaded.libraries.get(library)?;
        if let Some(&module) = state.modules.get(&context) {
            return Ok(module);
        }
        let code = state.code.clone();
        let kernels = state.kernels.clone();
        let state = self.allocator.contexts.get(context)?;
        let device = state.device;
        let runs_here = image::check_target(&code, state.settings.arch).is_ok();
        require(runs_here, Status::NO_BINARY_FOR_GPU)?;

        let module = if code.has_managed_variables() {
            let managed_instance = self.managed_instance(library, context)?;
            let instance =
                managed_instance.sharing_managed(&self.allocator.contexts.get(context)?.memory);
            self.add_module(context, instance.map_err(|_| Status::OUT_OF_MEMORY)?)?
        } else {
            self.load_module(context, &code)?
        };
        self.loaded
            .libraries
            .get_mut(library)?
            .modules
            .insert(context, module);
        let state = self.loaded.modules.get_mut(module)?;
        state.of_library = true;
        for (kernel, &function) in kernels.into_iter().zip(&state.functions) {
            if let Some(&tuning) = self.loaded.kernels.get(kernel)?.tunings.get(&device) {
                self.loaded.functions.get_mut(function)?.tuning = tuning;
            }
        }
        Ok(module)
    }

    /// The instance that holds a library's managed variables, which every context can reach.
    fn managed_instance(&mut self, library: Library, context: Context) -> Result<Instance> {
        let state = self.loaded.libraries.get_mut(library)?;
        if let Some(managed_instance) = &state.managed_instance {
            return Ok(managed_instance.clone());
        }
        let managed_instance =
            Instance::new(&state.code, &Memory::default()).map_err(|_| Status::OUT_OF_MEMORY)?;
        state.managed_instance = Some(managed_instance.clone());
        let device = self.allocator.contexts.get(context)?.device;
        for region in managed_instance.managed_variables() {
            self.allocator.add_allocation(
                context,
                device,
                Arc::clone(region),
                AllocationKind::SharedVariable,
            );
        }
        Ok(managed_instance)
    }

    pub(crate) fn kernel_function(&mut self, kernel: Kernel, context: Context) -> Result<Function> {
        let &KernelState { library, index, .. } = self.loaded.kernels.get(kernel)?;
        let module = self.library_module(library, context)?;
        Ok(self.loaded.modules.get(module)?.functions[index])
    }

    /// A function; or, since callers may pass a kernel for one, its function in `context`.
    pub(crate) fn resolve_function(
        &mut self,
        function: Function,
        context: Context,
    ) -> Result<Function> {
        if self.loaded.functions.get(function).is_ok() {
            return Ok(function);
        }
        self.kernel_function(Kernel(function.0), context)
    }

    /// [`resolve_function`](Self::resolve_function), in the current context.
    pub(crate) fn function(mut self, function: Function) -> Result<&'a mut FunctionState> {
        let function =
            self.resolve_function(function, self.allocator.contexts.current_regular())?;
        self.allocator
            .contexts
            .check_health(self.loaded.functions.get(function)?.context)?;
        self.loaded.functions.get_mut(function)
    }
}

fn c_name(kernel: &KernelInfo) -> CString {
    CString::new(kernel.name.as_str()).unwrap_or_default()
}
