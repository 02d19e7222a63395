//! Loading code: modules, libraries and the linker.

use std::ffi::CString;
use std::io::Read;

use super::prelude::*;
use crate::driver::synchronize_context;
use crate::image::{self, MAX_IMAGE};
use crate::jit_log::JitLog;
use crate::module::PendingLink;
use crate::{Settings, schedule};

fn read_file(path: &CStr) -> Result<Vec<u8>> {
    let mut image = Vec::new();
    std::fs::File::open(path_of(path)?)
        .and_then(|file| file.take(MAX_IMAGE as u64 + 1).read_to_end(&mut image))
        .map_err(|_| Status::FILE_NOT_FOUND)?;
    require(image.len() <= MAX_IMAGE, Status::INVALID_IMAGE)?;
    Ok(image)
}

fn current_settings() -> Result<Settings> {
    let (driver, context) = Driver::lock_current()?;
    Ok(driver.contexts.get(context)?.settings)
}

fn load(out: Out<Module>, image: &[u8], log: &JitLog) -> Result {
    let code = image::compile(image, current_settings()?).map_err(|refusal| log.refuse(refusal))?;
    let (mut driver, context) = Driver::lock_current()?;
    out.set(driver.loader().load_module(context, &code)?)
}

pub(crate) fn module_load(out: Out<Module>, path: &CStr) -> Result {
    current_settings()?;
    load(out, &read_file(path)?, &JitLog::default())
}

pub(crate) unsafe fn module_load_data(out: Out<Module>, image: *const c_void) -> Result {
    // SAFETY: the caller gives an image.
    load(out, unsafe { image::delimit(image) }?, &JitLog::default())
}

pub(crate) unsafe fn module_load_data_ex(
    out: Out<Module>,
    image: *const c_void,
    count: u32,
    options: *const JitOption,
    values: *mut *mut c_void,
) -> Result {
    // SAFETY: the caller gives an image, and `count` options.
    unsafe {
        load(
            out,
            image::delimit(image)?,
            &JitLog::new(count, options, values)?,
        )
    }
}

pub(crate) fn module_unload(module: Module) -> Result {
    let mut driver = Driver::lock()?;
    let state = driver.code.module(module)?;
    driver.contexts.check_health(state.context)?;
    require(!state.of_library, Status::NOT_PERMITTED)?;
    let context = state.context;
    driver.recorder().forbid_unsafe_call(context)?;
    synchronize_context(&mut driver, context)?;
    driver.loader().unload_module(module)
}

pub(crate) fn module_get_loading_mode(out: Out<u32>) -> Result {
    const EAGER: u32 = 1;
    out.set(EAGER)
}

fn find_kernel(code: &anywarp_vm::Module, name: &CStr) -> Result<usize> {
    name.to_str()
        .ok()
        .and_then(|name| code.find_kernel(name))
        .ok_or(Status::NOT_FOUND)
}

pub(crate) fn module_get_function(out: Out<Function>, module: Module, name: &CStr) -> Result {
    let driver = Driver::lock()?;
    let state = driver.code.module(module)?;
    driver.contexts.check_health(state.context)?;
    out.set(state.functions[find_kernel(state.instance.module(), name)?])
}

pub(crate) fn module_get_function_count(out: Out<u32>, module: Module) -> Result {
    out.set(Driver::lock()?.code.module(module)?.functions.len() as u32)
}

pub(crate) unsafe fn module_enumerate_functions(
    out: *mut Function,
    capacity: u32,
    module: Module,
) -> Result {
    let functions = Driver::lock()?.code.module(module)?.functions.clone();
    valid(!out.is_null())?;
    // SAFETY: the caller gives the array's capacity.
    unsafe { write_array(out, capacity as usize, functions) };
    Ok(())
}

pub(crate) fn module_get_global(
    address: Option<Out<DevicePtr>>,
    bytes: Option<Out<usize>>,
    module: Module,
    name: &CStr,
) -> Result {
    valid(address.is_some() || bytes.is_some())?;
    let (start, len) = Driver::lock()?.loader().variable(module, name)?;
    address.set(start)?;
    bytes.set(len)
}

fn load_library(out: Out<Library>, image: &[u8], log: &JitLog) -> Result {
    // A library needs no context, and the listed devices are all alike.
    let settings = current_settings().or_else(|_| Ok(Driver::lock()?.devices.get(0)?.settings))?;
    let code = image::compile(image, settings).map_err(|refusal| log.refuse(refusal))?;
    out.set(Driver::lock()?.loader().add_library(code))
}

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn library_load_data(
    out: Out<Library>,
    image: *const c_void,
    options: *const JitOption,
    values: *mut *mut c_void,
    count: u32,
    _library_options: *const u32,
    _library_values: *mut *mut c_void,
    _library_count: u32,
) -> Result {
    // SAFETY: the caller gives an image, and `count` options.
    unsafe {
        load_library(
            out,
            image::delimit(image)?,
            &JitLog::new(count, options, values)?,
        )
    }
}

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn library_load_from_file(
    out: Out<Library>,
    path: &CStr,
    options: *const JitOption,
    values: *mut *mut c_void,
    count: u32,
    _library_options: *const u32,
    _library_values: *mut *mut c_void,
    _library_count: u32,
) -> Result {
    // SAFETY: the caller gives `count` options.
    load_library(out, &read_file(path)?, &unsafe {
        JitLog::new(count, options, values)
    }?)
}

pub(crate) fn library_unload(library: Library) -> Result {
    let mut driver = Driver::lock()?;
    let state = driver.code.remove_library(library)?;
    for (context, module) in state.modules {
        schedule::wait_for_context(&mut driver, context)?;
        driver.loader().unload_module(module)?;
    }
    for region in state
        .managed_instance
        .iter()
        .flat_map(|managed_instance| managed_instance.managed_variables())
    {
        driver.allocator().release(region.address())?;
    }
    Ok(())
}

pub(crate) fn library_get_kernel(out: Out<Kernel>, library: Library, name: &CStr) -> Result {
    let driver = Driver::lock()?;
    let state = driver.code.library(library)?;
    out.set(state.kernels[find_kernel(&state.code, name)?])
}

pub(crate) fn library_get_kernel_count(out: Out<u32>, library: Library) -> Result {
    out.set(Driver::lock()?.code.library(library)?.kernels.len() as u32)
}

pub(crate) unsafe fn library_enumerate_kernels(
    out: *mut Kernel,
    capacity: u32,
    library: Library,
) -> Result {
    let kernels = Driver::lock()?.code.library(library)?.kernels.clone();
    valid(!out.is_null())?;
    // SAFETY: the caller gives the array's capacity.
    unsafe { write_array(out, capacity as usize, kernels) };
    Ok(())
}

fn current_module(library: Library) -> Result<Module> {
    let (mut driver, context) = Driver::lock_current()?;
    driver.loader().library_module(library, context)
}

pub(crate) fn library_get_module(out: Out<Module>, library: Library) -> Result {
    out.set(current_module(library)?)
}

pub(crate) fn library_get_global(
    address: Option<Out<DevicePtr>>,
    bytes: Option<Out<usize>>,
    library: Library,
    name: &CStr,
) -> Result {
    module_get_global(address, bytes, current_module(library)?, name)
}

pub(crate) unsafe fn link_create(
    count: u32,
    options: *const JitOption,
    values: *mut *mut c_void,
    out: Out<LinkState>,
) -> Result {
    // SAFETY: the API has the options outlive the link.
    let log = unsafe { JitLog::new(count, options, values) }?;
    let link = PendingLink {
        log,
        inputs: Vec::new(),
        is_compiled: false,
        ptx: None,
    };
    out.set(Driver::lock_current()?.0.links.add(link))
}

fn add_to_link(link: LinkState, image: &[u8]) -> Result {
    if crate::link::is_device_runtime(image) {
        return Driver::lock()?.links.get(link).map(drop);
    }
    let ptx = image::link_input(image, current_settings()?);
    let mut driver = Driver::lock()?;
    let link = driver.links.get_mut(link)?;
    let ptx = ptx.map_err(|refusal| link.log.refuse(refusal))?;
    link.inputs.push(ptx);
    link.is_compiled |= image::is_compiled(image);
    Ok(())
}

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn link_add_data(
    link: LinkState,
    _kind: JitInput,
    data: *const c_void,
    bytes: usize,
    _name: *const c_char,
    _count: u32,
    _options: *const JitOption,
    _values: *mut *mut c_void,
) -> Result {
    // SAFETY: the caller gives the data's length.
    add_to_link(link, unsafe { array(data.cast::<u8>(), bytes) }?)
}

pub(crate) fn link_add_file(
    link: LinkState,
    _kind: JitInput,
    path: &CStr,
    _count: u32,
    _options: *const JitOption,
    _values: *mut *mut c_void,
) -> Result {
    add_to_link(link, &read_file(path)?)
}

/// The "cubin" that results is PTX, which a module loads from.
pub(crate) fn link_complete(
    link: LinkState,
    image: Out<*mut c_void>,
    bytes: Option<Out<usize>>,
) -> Result {
    let settings = current_settings()?;
    let inputs = Driver::lock()?.links.get(link)?.inputs.clone();
    let is_compiled = Driver::lock()?.links.get(link)?.is_compiled;
    valid(!inputs.is_empty())?;
    let mut ptx = crate::link::link(&inputs);
    if is_compiled {
        ptx += image::LINKED_FROM_FAT_BINARIES;
    }
    let checked = image::compile(ptx.as_bytes(), settings);

    let mut driver = Driver::lock()?;
    let link = driver.links.get_mut(link)?;
    checked.map_err(|refusal| link.log.refuse(refusal))?;
    let ptx = link
        .ptx
        .insert(CString::new(ptx).map_err(|_| Status::INVALID_PTX)?);
    image.set(ptx.as_ptr().cast_mut().cast())?;
    bytes.set(ptx.as_bytes_with_nul().len())
}

pub(crate) fn link_destroy(link: LinkState) -> Result {
    Driver::lock()?.links.remove(link).map(drop)
}
