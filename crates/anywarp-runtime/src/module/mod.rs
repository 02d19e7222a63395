//! PTX modules, their kernels, and launches.

mod args;
mod borrowed;
mod cache;
mod early;
mod function;
mod kernel;
mod launch;
pub mod param;
mod pointer;
mod prototype;
mod ptx;
mod values;

use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{OnceLock, Weak};

use parking_lot::Mutex;

pub use self::args::Args;
pub(crate) use self::cache::Cache;
pub use self::function::Function;
pub use self::kernel::Kernel;
pub use self::launch::{KernelLaunch, launch_kernel};
pub use self::prototype::Prototype;
use crate::device::DeviceState;
use crate::{Result, Stream};

/// PTX, for one target or several.
///
/// Nothing is compiled until a device first needs one of its kernels. Then the driver compiles
/// the highest target that both it and the device accept, once for that context.
pub struct Module {
    name: Cow<'static, str>,
    texts: Texts,
    id: OnceLock<u64>,
    loaded_in: Mutex<Vec<Weak<DeviceState>>>,
}

enum Texts {
    Static(&'static [&'static str]),
    Owned(String),
    /// Other code has loaded the module, and we have no text.
    Borrowed(borrowed::Borrowed),
}

impl Module {
    /// A module with one text for each target, as from `include_str!`. Errors call it `name`.
    pub const fn new(name: &'static str, texts: &'static [&'static str]) -> Self {
        Self::with(Cow::Borrowed(name), Texts::Static(texts))
    }

    /// A module from PTX that is read or generated at run time. Dropping it unloads it, which
    /// waits for the devices that have loaded it.
    pub fn from_ptx(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self::with(Cow::Owned(name.into()), Texts::Owned(text.into()))
    }

    const fn with(name: Cow<'static, str>, texts: Texts) -> Self {
        Self {
            name,
            texts,
            id: OnceLock::new(),
            loaded_in: Mutex::new(Vec::new()),
        }
    }

    /// The text that this stream's device would be given.
    pub fn ptx_for(&self, on: &impl AsRef<Stream>) -> Result<&str> {
        Ok(self.image_for(&on.as_ref().device_state)?.text)
    }

    fn image_for(&self, device_state: &DeviceState) -> Result<ptx::Image<'_>> {
        let texts = match &self.texts {
            Texts::Static(texts) => texts,
            Texts::Owned(text) => &[text.as_str()][..],
            Texts::Borrowed(_) => &[],
        };
        let info = device_state.context.info();
        let sm = info.compute_capability()?.sm();
        ptx::choose(texts, sm, info.driver().version()).map_err(|reason| {
            let module = self.name.to_string();
            crate::Error::NoUsablePtx { module, reason }
        })
    }

    /// Tells this module from every other, even one that later takes its address.
    #[inline]
    fn id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        *self.id.get_or_init(|| NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let id = self.id();
        for device_state in self.loaded_in.get_mut().iter().filter_map(Weak::upgrade) {
            device_state.modules.forget(id);
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({})", self.name)
    }
}

/// A kernel of a module, by name and with no signature. [`Kernel`] adds one.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'m> {
    module: &'m Module,
    name: &'m str,
}

impl<'m> Entry<'m> {
    /// The kernel that the PTX declares as `.entry name`.
    pub const fn new(module: &'m Module, name: &'m str) -> Self {
        Self { module, name }
    }

    /// The kernel, compiled for this stream's device. Only the first call there is slow.
    #[inline]
    pub fn load(&self, on: &impl AsRef<Stream>) -> Result<Function> {
        let device_state = &on.as_ref().device_state;
        match device_state.modules.find(self) {
            Some(function) => Ok(function),
            None => Cache::load(device_state, self),
        }
    }
}

impl Entry<'static> {
    /// Like [`Entry::load`], for a launcher that is called often. A kernel that is never unloaded
    /// can be found with no lock, and is passed by reference.
    #[inline]
    pub fn load_static<'s>(&self, stream: &'s Stream) -> Result<Cow<'s, Function>> {
        let place = stream.device_state.modules.place_for_static(self.module);
        match place.get() {
            Some((entry, function)) if entry.is(self) => Ok(Cow::Borrowed(function)),
            _ => {
                let function = self.load(stream)?;
                place.get_or_init(|| (*self, function.clone()));
                Ok(Cow::Owned(function))
            }
        }
    }

    #[inline]
    fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.module, other.module) && std::ptr::eq(self.name, other.name)
    }
}
