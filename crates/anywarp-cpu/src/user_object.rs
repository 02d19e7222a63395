//! User objects: resources of the caller's whose lives graphs extend.
//!
//! The caller, graphs, executables and launches in flight each hold an [`Arc`] of a [`Resource`].
//! When the last goes, the caller's destructor runs on a thread of its own, as on a GPU. It cannot
//! run where the `Arc` is dropped, because the driver is locked there.

use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::{Arc, Weak, mpsc};

use anywarp_sys::{Status, UserObject};
use rustc_hash::FxHashMap;

use crate::abi::pointer;
use crate::driver::Driver;
use crate::registry::Registry;
use crate::{Result, valid};

#[derive(Clone, Copy)]
struct Destructor {
    object: UserObject,
    function: unsafe extern "C" fn(*mut c_void),
    data: u64,
}

pub(crate) struct Resource {
    destructor: Destructor,
    queue: mpsc::Sender<Destructor>,
}

impl Drop for Resource {
    fn drop(&mut self) {
        // The thread that receives lives as long as any sender.
        let _ = self.queue.send(self.destructor);
    }
}

/// The references that one owner has: the caller, or a graph.
#[derive(Clone, Default)]
pub(crate) struct References(FxHashMap<UserObject, (Arc<Resource>, u64)>);

impl References {
    pub(crate) fn retain(&mut self, resource: Arc<Resource>, count: u32) -> Result {
        check_count(count)?;
        let entry = self.0.entry(resource.destructor.object);
        entry.or_insert((resource, 0)).1 += u64::from(count);
        Ok(())
    }

    pub(crate) fn release(&mut self, object: UserObject, count: u32) -> Result {
        check_count(count)?;
        let Entry::Occupied(mut entry) = self.0.entry(object) else {
            return Err(Status::INVALID_VALUE);
        };
        match entry.get().1.checked_sub(count.into()) {
            None => return Err(Status::INVALID_VALUE),
            Some(0) => drop(entry.remove()),
            Some(left) => entry.get_mut().1 = left,
        }
        Ok(())
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = Arc<Resource>> {
        self.0.values().map(|(resource, _)| Arc::clone(resource))
    }
}

fn check_count(count: u32) -> Result {
    valid((1..=i32::MAX as u32).contains(&count))
}

/// Every user object, by handle.
pub(crate) struct UserObjects {
    resources: Registry<UserObject, Weak<Resource>>,
    pub(crate) of_caller: References,
    /// `None` until the first object needs the thread that runs destructors.
    queue: Option<mpsc::Sender<Destructor>>,
}

impl UserObjects {
    pub(crate) fn new() -> Self {
        Self {
            resources: Registry::new(UserObject, Status::INVALID_VALUE),
            of_caller: References::default(),
            queue: None,
        }
    }

    /// # Safety
    ///
    /// `function` must be safe to call with `data`, once, from any thread.
    pub(crate) unsafe fn create(
        &mut self,
        function: unsafe extern "C" fn(*mut c_void),
        data: u64,
        count: u32,
    ) -> Result<UserObject> {
        check_count(count)?;
        let queue = match &self.queue {
            Some(queue) => queue.clone(),
            None => self.queue.insert(start_destructor_thread()?).clone(),
        };
        let object = self.resources.reserve();
        let destructor = Destructor {
            object,
            function,
            data,
        };
        let resource = Arc::new(Resource { destructor, queue });
        self.resources.insert(object, Arc::downgrade(&resource));
        self.of_caller.retain(resource, count)?;
        Ok(object)
    }

    pub(crate) fn get(&self, object: UserObject) -> Result<Arc<Resource>> {
        let resource = self.resources.get(object)?.upgrade();
        resource.ok_or(Status::INVALID_VALUE)
    }
}

fn start_destructor_thread() -> Result<mpsc::Sender<Destructor>> {
    let (sender, receiver) = mpsc::channel::<Destructor>();
    let serve = move || {
        for destructor in receiver {
            let mut driver = Driver::lock_uninitialised();
            let _ = driver.user_objects.resources.remove(destructor.object);
            drop(driver);
            // SAFETY: the object's creator vouched for this call, and a resource is dropped once.
            unsafe { (destructor.function)(pointer(destructor.data)) };
        }
    };
    let builder = std::thread::Builder::new().name("anywarp-stream".into());
    builder.spawn(serve).or(Err(Status::OPERATING_SYSTEM))?;
    Ok(sender)
}
