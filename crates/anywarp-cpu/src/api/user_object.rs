//! User objects, and graphs' references to them.

use super::prelude::*;

const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;

pub(crate) unsafe fn user_object_create(
    out: Out<UserObject>,
    data: *mut c_void,
    destroy: HostFn,
    count: u32,
    flags: u32,
) -> Result {
    let mut driver = Driver::lock()?;
    valid(flags == NO_DESTRUCTOR_SYNC)?;
    let destroy = destroy.ok_or(Status::INVALID_VALUE)?;
    // SAFETY: the contract is the same.
    out.set(unsafe { driver.user_objects.create(destroy, address_of(data), count) }?)
}

pub(crate) fn user_object_retain(object: UserObject, count: u32) -> Result {
    let objects = &mut Driver::lock()?.user_objects;
    objects.of_caller.retain(objects.get(object)?, count)
}

pub(crate) fn user_object_release(object: UserObject, count: u32) -> Result {
    let objects = &mut Driver::lock()?.user_objects;
    objects.of_caller.release(object, count)
}

pub(crate) fn graph_retain_user_object(
    graph: Graph,
    object: UserObject,
    count: u32,
    flags: u32,
) -> Result {
    let driver = &mut *Driver::lock()?;
    valid(flags & !MOVE == 0)?;
    let resource = driver.user_objects.get(object)?;
    let references = driver.graphs.user_objects(graph)?;
    if flags == MOVE {
        driver.user_objects.of_caller.release(object, count)?;
    }
    references.retain(resource, count)
}

pub(crate) fn graph_release_user_object(graph: Graph, object: UserObject, count: u32) -> Result {
    let mut driver = Driver::lock()?;
    driver.graphs.user_objects(graph)?.release(object, count)
}
