//! The modules and kernels that one context has loaded.

use std::any::Any;
use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, OnceLock};

use anywarp_sys::{self as sys, JitOption, Status, Table};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::ptx::Image;
use super::{Entry, Function, Module, Texts};
use crate::device::DeviceState;
use crate::driver::{Context, outside_capture};
use crate::timeline::StreamRegistry;
use crate::{Error, Result};

const LOG_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Cache {
    by_id: RwLock<FxHashMap<u64, Cached>>,
    /// Of the static kernels that fall on each place, the first to be launched.
    statics: [[OnceLock<(Entry<'static>, Function)>; 16]; 8],
    /// Held while the driver compiles, so that it does so once, and launches go on meanwhile.
    loading: Mutex<()>,
}

struct Cached {
    module: Arc<Loaded>,
    functions: FxHashMap<Box<str>, Function>,
}

impl Cache {
    #[inline]
    pub(super) fn find(&self, entry: &Entry<'_>) -> Option<Function> {
        let by_id = self.by_id.read();
        by_id
            .get(&entry.module.id())?
            .functions
            .get(entry.name)
            .cloned()
    }

    #[inline]
    pub(super) fn place_for_static(
        &self,
        module: &Module,
    ) -> &OnceLock<(Entry<'static>, Function)> {
        let places = self.statics.as_flattened();
        &places[module.id() as usize % places.len()]
    }

    #[cold]
    pub(super) fn load(device_state: &Arc<DeviceState>, entry: &Entry<'_>) -> Result<Function> {
        let cache = &device_state.modules;
        let module = entry.module;
        let _loading = cache.loading.lock();
        if let Some(function) = cache.find(entry) {
            return Ok(function);
        }
        let known = cache
            .by_id
            .read()
            .get(&module.id())
            .map(|c| Arc::clone(&c.module));
        let missing = || Error::NoSuchKernel {
            module: module.name.to_string(),
            kernel: entry.name.to_owned(),
        };
        let name = CString::new(entry.name).map_err(|_| missing())?;
        let (loaded, sizes) = if let Texts::Borrowed(borrowed) = &module.texts {
            let locate = || -> Result<_> {
                let found = borrowed
                    .locate(device_state, entry.name)?
                    .ok_or_else(missing)?;
                Ok(Self::remember(device_state, module, found))
            };
            let loaded = known.map_or_else(locate, Ok)?;
            (loaded, None)
        } else {
            let image = module.image_for(device_state)?;
            let loaded = known.map_or_else(|| Self::compile(device_state, module, image), Ok)?;
            (loaded, image.parameter_sizes(entry.name))
        };
        let function =
            Function::find(loaded, &name, sizes).map_err(|error| match error.status {
                Status::NOT_FOUND => missing(),
                _ => device_state.explain(error),
            })?;
        if let Some(cached) = cache.by_id.write().get_mut(&module.id()) {
            cached.functions.insert(entry.name.into(), function.clone());
        }
        Ok(function)
    }

    fn compile(
        device_state: &Arc<DeviceState>,
        module: &Module,
        image: Image<'_>,
    ) -> Result<Arc<Loaded>> {
        let text = [image.text.as_bytes(), b"\0"].concat();
        let mut log = vec![0u8; LOG_BYTES + 1];
        let options = [
            JitOption::ERROR_LOG_BUFFER,
            JitOption::ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
        let mut raw = sys::Module::NULL;
        // SAFETY: the text ends in NUL, and the two options have their two values.
        let compiled = outside_capture(&device_state.context, |driver| unsafe {
            let text = text.as_ptr().cast();
            let values = values.as_mut_ptr();
            driver.module_load_data_ex(&mut raw, text, 2, options.as_ptr(), values)
        });
        if let Err(cause) = compiled {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
            return Err(match device_state.explain(cause) {
                Error::Driver(cause) => Error::Jit {
                    module: module.name.to_string(),
                    sm: image.header.target.sm,
                    cause,
                    log: log.to_string_lossy().trim().to_owned(),
                },
                fault => fault,
            });
        }
        let context = Arc::clone(&device_state.context);
        let owner = None;
        Ok(Self::remember(
            device_state,
            module,
            Loaded {
                context,
                streams: Arc::clone(&device_state.streams),
                raw,
                text_index: Some(image.index),
                owner,
            },
        ))
    }

    fn remember(device_state: &Arc<DeviceState>, module: &Module, loaded: Loaded) -> Arc<Loaded> {
        let loaded = Arc::new(loaded);
        let cached = Cached {
            module: Arc::clone(&loaded),
            functions: FxHashMap::default(),
        };
        device_state
            .modules
            .by_id
            .write()
            .insert(module.id(), cached);
        let mut loaded_in = module.loaded_in.lock();
        loaded_in.retain(|device_state| device_state.strong_count() > 0);
        loaded_in.push(Arc::downgrade(device_state));
        loaded
    }

    pub(super) fn forget(&self, id: u64) {
        // Unloading waits for the device, so it must happen after the lock is released.
        let removed = self.by_id.write().remove(&id);
        drop(removed);
    }
}

/// A module in one context. Its functions, and the graphs that use them, keep it there.
pub(super) struct Loaded {
    pub(super) context: Arc<Context>,
    pub(super) streams: Arc<StreamRegistry>,
    pub(super) raw: sys::Module,
    /// Which of the module's texts was compiled, unless it is borrowed.
    pub(super) text_index: Option<usize>,
    /// Set if the module is borrowed. Dropping this takes the place of unloading it.
    pub(super) owner: Option<Box<dyn Any + Send + Sync>>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // If the wait fails, the context runs no more work.
        let _ = self.streams.wait();
        if self.owner.is_none() {
            // SAFETY: nothing can launch its kernels now, and those launched have ended.
            let unload = |driver: &Table| unsafe { driver.module_unload(self.raw) };
            let _ = outside_capture(&self.context, unload);
        }
    }
}
