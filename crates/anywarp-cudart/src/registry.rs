//! The device code that a program registers before `main`, found by the host addresses of its
//! kernels and variables.
//!
//! Registering never touches the driver, so start-up is cheap, and code that cannot load matters
//! only if it is needed.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, OnceLock};

use anywarp_sys::fatbin::FatbinWrapper;
use anywarp_sys::{DevicePtr, Function, Kernel, Table};
use parking_lot::RwLock;

use crate::binary::Binary;
use crate::{Error, Result, fetch, in_context, refused_launch};

/// The host address that stands for a kernel or a variable.
pub(crate) type Symbol = usize;

static REGISTRY: RwLock<Registry> = RwLock::new(Registry {
    units: BTreeMap::new(),
    symbols: BTreeMap::new(),
});

struct Registry {
    /// By the handle that the program was given.
    units: BTreeMap<usize, TranslationUnit>,
    /// Every source file that instantiates a template registers it, under one address. The first
    /// serves, and the others take over if its shared library is unloaded.
    symbols: BTreeMap<(SymbolKind, Symbol), Vec<Arc<DeviceSymbol>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SymbolKind {
    Kernel,
    Variable,
}

/// A fat binary, and what has been registered in it.
struct TranslationUnit {
    binary: Arc<Binary>,
    symbols: Vec<(SymbolKind, Symbol)>,
    /// Each managed variable, with the address of the pointer through which host code reaches it.
    managed: Vec<(usize, Arc<DeviceSymbol>)>,
}

/// A kernel or variable, as its fat binary names it.
struct DeviceSymbol {
    binary: Arc<Binary>,
    name: CString,
    kernel: OnceLock<Kernel>,
}

impl DeviceSymbol {
    fn kernel(&self, driver: &Table) -> Result<Kernel> {
        if let Some(&kernel) = self.kernel.get() {
            return Ok(kernel);
        }
        let library = self.binary.library(driver)?;
        let name = self.name.as_ptr();
        // SAFETY: the name is a C string, and `fetch` gives a valid pointer.
        let kernel = fetch(|out| unsafe { driver.library_get_kernel(out, library, name) })?;
        Ok(*self.kernel.get_or_init(|| kernel))
    }

    fn variable(&self, driver: &Table) -> Result<(DevicePtr, usize)> {
        let library = self.binary.library(driver)?;
        let name = self.name.as_ptr();
        let mut address = 0;
        let mut bytes = 0;
        // SAFETY: the name is a C string, and both places are valid.
        unsafe { driver.library_get_global(&mut address, &mut bytes, library, name) }.map_err(
            |error| Error::from(error).replacing(Error::NOT_FOUND, Error::INVALID_SYMBOL),
        )?;
        Ok((address, bytes))
    }
}

fn find(kind: SymbolKind, symbol: Symbol) -> Option<Arc<DeviceSymbol>> {
    REGISTRY
        .read()
        .symbols
        .get(&(kind, symbol))?
        .first()
        .cloned()
}

/// Fails unless `symbol` is the host function of a kernel.
pub(crate) fn check_is_kernel(symbol: Symbol) -> Result {
    find(SymbolKind::Kernel, symbol)
        .map(drop)
        .ok_or(Error::INVALID_DEVICE_FUNCTION)
}

/// The mangled name of the kernel that a host function stands for.
pub(crate) fn name(symbol: Symbol) -> Option<String> {
    Some(
        find(SymbolKind::Kernel, symbol)?
            .name
            .to_string_lossy()
            .into_owned(),
    )
}

/// The kernel that a host function stands for. The API also takes a kernel's own handle there.
pub(crate) fn kernel(driver: &Table, symbol: Symbol) -> Result<Kernel> {
    match find(SymbolKind::Kernel, symbol) {
        Some(entry) => entry.kernel(driver),
        None if symbol == 0 => Err(Error::INVALID_DEVICE_FUNCTION),
        None => Ok(Kernel(symbol)),
    }
}

/// [`kernel`], in the current context.
pub(crate) fn function(driver: &Table, symbol: Symbol) -> Result<Function> {
    let kernel = kernel(driver, symbol)?;
    // SAFETY: `fetch` gives a valid pointer.
    match fetch(|out| unsafe { driver.kernel_get_function(out, kernel) }) {
        // Not a kernel, so perhaps a function already.
        Err(Error::INVALID_HANDLE) if kernel.0 == symbol => Ok(Function(symbol)),
        outcome => outcome,
    }
}

/// The reverse of [`function`].
pub(crate) fn symbol_of(driver: &Table, function: Function) -> Symbol {
    let registry = REGISTRY.read();
    let is_that_function = |entry: &Arc<DeviceSymbol>| {
        entry.kernel.get().is_some_and(|&kernel| {
            // SAFETY: `fetch` gives a valid pointer.
            fetch(|out| unsafe { driver.kernel_get_function(out, kernel) }) == Ok(function)
        })
    };
    let mut symbols = registry.symbols.iter();
    let found = symbols.find(|(_, entries)| entries.iter().any(is_that_function));
    found.map_or(function.0, |(&(_, symbol), _)| symbol)
}

/// The address and size of a variable, in the current context.
pub(crate) fn variable(driver: &Table, symbol: Symbol) -> Result<(DevicePtr, usize)> {
    let entry = find(SymbolKind::Variable, symbol).ok_or(Error::INVALID_SYMBOL)?;
    entry.variable(driver)
}

impl Registry {
    /// # Safety
    ///
    /// `name` must be a C string.
    unsafe fn entry(&self, handle: usize, name: *const c_char) -> Option<Arc<DeviceSymbol>> {
        Some(Arc::new(DeviceSymbol {
            binary: Arc::clone(&self.units.get(&handle)?.binary),
            // SAFETY: the contract is the same.
            name: unsafe { CStr::from_ptr(name) }.to_owned(),
            kernel: OnceLock::new(),
        }))
    }

    fn add(&mut self, kind: SymbolKind, symbol: Symbol, entry: Arc<DeviceSymbol>) {
        if let Some(unit) = self.units.get_mut(&entry.binary.handle()) {
            unit.symbols.push((kind, symbol));
            self.symbols.entry((kind, symbol)).or_default().push(entry);
        }
    }

    fn remove(&mut self, handle: usize) -> Option<Arc<Binary>> {
        let TranslationUnit {
            binary, symbols, ..
        } = self.units.remove(&handle)?;
        for key in symbols {
            let entries = self.symbols.entry(key).or_default();
            entries.retain(|entry| !Arc::ptr_eq(&entry.binary, &binary));
            if entries.is_empty() {
                self.symbols.remove(&key);
            }
        }
        Some(binary)
    }
}

/// # Safety
///
/// `name` must be a C string.
unsafe fn register(kind: SymbolKind, handle: usize, symbol: Symbol, name: *const c_char) {
    let mut registry = REGISTRY.write();
    // SAFETY: the contract is the same.
    if let Some(entry) = unsafe { registry.entry(handle, name) } {
        registry.add(kind, symbol, entry);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterFatBinary(wrapper: &FatbinWrapper) -> usize {
    // SAFETY: the compiler passes static memory, and unregisters it before that is unmapped.
    let binary = Arc::new(unsafe { Binary::new(wrapper) });
    let handle = binary.handle();
    let unit = TranslationUnit {
        binary,
        symbols: Vec::new(),
        managed: Vec::new(),
    };
    REGISTRY.write().units.insert(handle, unit);
    handle
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinaryEnd() {}

/// Called at exit, and when a shared library is unloaded.
#[unsafe(no_mangle)]
extern "C" fn __cudaUnregisterFatBinary(handle: usize) {
    let mut registry = REGISTRY.write();
    let binary = registry.remove(handle);
    let was_last = registry.units.is_empty();
    drop(registry);
    if let Some(binary) = binary {
        binary.unload();
    }
    if was_last {
        refused_launch::report();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterFunction(
    handle: usize,
    symbol: Symbol,
    _: usize,
    name: *const c_char,
) {
    // SAFETY: the compiler passes a C string.
    unsafe { register(SymbolKind::Kernel, handle, symbol, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterVar(
    handle: usize,
    symbol: Symbol,
    _: usize,
    name: *const c_char,
) {
    // SAFETY: the compiler passes a C string.
    unsafe { register(SymbolKind::Variable, handle, symbol, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterManagedVar(
    handle: usize,
    pointer: *mut DevicePtr,
    _: usize,
    name: *const c_char,
) {
    let mut registry = REGISTRY.write();
    // SAFETY: the compiler passes a C string.
    if let Some(entry) = unsafe { registry.entry(handle, name) }
        && let Some(unit) = registry.units.get_mut(&handle)
    {
        unit.managed.push((pointer.expose_provenance(), entry));
    }
}

/// Called before host code first uses a managed variable, to fill in the pointers to them.
#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaInitModule(handle: usize) -> c_char {
    let Some(managed) = REGISTRY
        .read()
        .units
        .get(&handle)
        .map(|unit| unit.managed.clone())
    else {
        return 0;
    };
    let error = in_context(|driver| {
        for (pointer, entry) in managed {
            let (address, _) = entry.variable(driver)?;
            // SAFETY: the program registered this pointer for us to fill.
            unsafe { crate::put(std::ptr::with_exposed_provenance_mut(pointer), address) }?;
            // In host code, a managed variable's address is also its symbol.
            REGISTRY
                .write()
                .add(SymbolKind::Variable, address as Symbol, entry);
        }
        Ok(())
    });
    c_char::from(error == Error::SUCCESS)
}

// These serve only unified function pointers, whose calls are refused.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterHostVar() {}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterUnifiedTable() {}
