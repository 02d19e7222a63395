//! The objects that C holds handles to.

use std::any::Any;
use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::context::Session;
use super::data::Data;
use super::host::HostCall;
use super::task::LockedTask;

/// One object serves many tasks, one after another. A handle's low bits are its generation: they say
/// which of those tasks it means.
const GENERATION_BITS: u32 = 12;

/// The number of an object, which is never given to another, and a generation. The default is null.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Handle(u64);

pub(super) enum Object {
    Context(Arc<Session>),
    Data(Arc<Data>),
    /// With the handle of its context.
    Task(Arc<LockedTask>, Handle),
    /// Likewise.
    HostCall(Arc<HostCall>, Handle),
    /// A place or a grid, which belongs to no context.
    Value(Arc<dyn Any + Send + Sync>),
}

static OBJECTS: RwLock<FxHashMap<u64, Object>> = RwLock::new(FxHashMap::with_hasher(FxBuildHasher));

impl Handle {
    /// A handle to the value that `make` gives, or else null.
    pub fn of<T: Any + Send + Sync>(make: impl FnOnce() -> Option<T>) -> Self {
        quietly(|| Some(Self::new(Object::Value(Arc::new(make()?))))).unwrap_or_default()
    }

    pub(super) fn new(object: Object) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        OBJECTS.write().insert(number, object);
        Self(number << GENERATION_BITS)
    }

    /// The handle as C holds it.
    pub(super) fn as_pointer(self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.0 as usize)
    }

    pub(super) fn from_pointer(pointer: *mut c_void) -> Self {
        Self(pointer.addr() as u64)
    }

    fn number(self) -> u64 {
        self.0 >> GENERATION_BITS
    }

    /// The same object's next handle, unless it has had them all.
    pub(super) fn next_generation(self) -> Option<Self> {
        Some(Self(self.0 + 1)).filter(|next| next.number() == self.number())
    }

    #[inline]
    fn find<T: ?Sized>(self, pick: impl FnOnce(&Object) -> Option<&Arc<T>>) -> Option<Arc<T>> {
        pick(OBJECTS.read().get(&self.number())?).cloned()
    }

    pub(super) fn session(self) -> Option<Arc<Session>> {
        self.find(|object| match object {
            Object::Context(session) => Some(session),
            _ => None,
        })
    }

    #[inline]
    pub(super) fn data(self) -> Option<Arc<Data>> {
        self.find(|object| match object {
            Object::Data(data) => Some(data),
            _ => None,
        })
    }

    /// The object that serves this task, or that served it once.
    pub(super) fn task(self) -> Option<Arc<LockedTask>> {
        self.find(|object| match object {
            Object::Task(task, _) => Some(task),
            _ => None,
        })
    }

    /// The call that a host launch's callback was given this handle for, until the callback returns.
    pub fn host_call(self) -> Option<Arc<HostCall>> {
        self.find(|object| match object {
            Object::HostCall(call, _) => Some(call),
            _ => None,
        })
    }

    /// The value that [`Handle::of`] was given, if it is a `T` and has not been destroyed.
    pub fn value<T: Any + Send + Sync>(self) -> Option<Arc<T>> {
        let value = self.find(|object| match object {
            Object::Value(value) => Some(value),
            _ => None,
        });
        value?.downcast().ok()
    }

    /// Ends the life of that value, if it is a `T`.
    pub fn destroy<T: Any>(self) {
        quietly(|| self.take(|object| matches!(object, Object::Value(value) if value.is::<T>())));
    }

    /// Ends the object's life, if it is of the kind wanted.
    pub(super) fn take(self, is_wanted: impl FnOnce(&Object) -> bool) -> Option<Object> {
        let mut objects = OBJECTS.write();
        is_wanted(objects.get(&self.number())?).then(|| objects.remove(&self.number()))?
    }

    /// Ends the lives of those of this context's tasks and host calls that are wanted, and gives them.
    pub(super) fn take_owned(self, is_wanted: impl Fn(&Object) -> bool) -> Vec<Object> {
        let is_taken = |_: &_, object: &mut _| match *object {
            Object::Task(_, owner) | Object::HostCall(_, owner) => {
                owner == self && is_wanted(object)
            }
            _ => false,
        };
        let mut objects = OBJECTS.write();
        let taken = objects.extract_if(is_taken);
        taken.map(|(_, object)| object).collect()
    }
}

/// Runs the body of an exported function. The panic hook reports a panic, and C never sees it.
#[inline]
pub fn quietly<T>(body: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()?
}

/// # Safety
///
/// `text` must be null, or end in NUL.
pub(super) unsafe fn string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for it.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?;
    Some(text.to_string_lossy().into_owned())
}
