//! The objects that C holds handles to.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anywarp_graph::raw::Datum;
use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::context::Session;
use super::places::Grid;
use super::task::LockedTask;

/// One object serves many tasks, one after another. A handle's low bits are its generation: they say
/// which of those tasks it means.
const GENERATION_BITS: u32 = 12;

/// The number of an object, which is never given to another, and a generation.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Handle(u64);

pub(super) enum Object {
    Context(Arc<Session>),
    Data(Arc<Data>),
    /// With the handle of its context.
    Task(Arc<LockedTask>, Handle),
    Grid(Arc<Grid>),
}

pub(super) struct Data {
    pub(super) datum: Datum,
    pub(super) session: Arc<Session>,
}

static OBJECTS: RwLock<FxHashMap<u64, Object>> = RwLock::new(FxHashMap::with_hasher(FxBuildHasher));

impl Handle {
    /// Stores what `make` gives, or else null.
    ///
    /// # Safety
    ///
    /// `out` must be null, or valid for the write.
    #[inline]
    pub(super) unsafe fn create(out: *mut Self, make: impl FnOnce() -> Option<Self>) {
        if !out.is_null() {
            let handle = quietly(make).unwrap_or_default();
            // SAFETY: the caller vouches for `out`.
            unsafe { out.write(handle) };
        }
    }

    pub(super) fn new(object: Object) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        OBJECTS.write().insert(number, object);
        Self(number << GENERATION_BITS)
    }

    fn number(self) -> u64 {
        self.0 >> GENERATION_BITS
    }

    /// The same object's next handle, unless it has had them all.
    pub(super) fn next_generation(self) -> Option<Self> {
        Some(Self(self.0 + 1)).filter(|next| next.number() == self.number())
    }

    #[inline]
    fn find<T>(self, pick: impl FnOnce(&Object) -> Option<&Arc<T>>) -> Option<Arc<T>> {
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

    pub(super) fn grid(self) -> Option<Arc<Grid>> {
        self.find(|object| match object {
            Object::Grid(grid) => Some(grid),
            _ => None,
        })
    }

    /// Ends the object's life, if it is of the kind wanted.
    pub(super) fn take(self, is_wanted: impl FnOnce(&Object) -> bool) -> Option<Object> {
        let mut objects = OBJECTS.write();
        is_wanted(objects.get(&self.number())?).then(|| objects.remove(&self.number()))?
    }

    /// Ends the lives of this context's tasks, and gives them.
    pub(super) fn take_tasks(self) -> Vec<Object> {
        let is_ours =
            |_: &_, object: &mut _| matches!(object, Object::Task(_, owner) if *owner == self);
        let mut objects = OBJECTS.write();
        objects.extract_if(is_ours).map(|(_, task)| task).collect()
    }
}

/// Runs the body of an exported function. The panic hook reports a panic, and C never sees it.
#[inline]
pub(super) fn quietly<T>(body: impl FnOnce() -> Option<T>) -> Option<T> {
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
