//! Texture and surface objects.

use super::prelude::*;
use crate::texture::{Object, limits, texel_format};

fn create(
    resource: &TextureResource,
    sampling: Option<&TextureDesc>,
    view: Option<&ResourceViewDesc>,
) -> Result<TextureObject> {
    let (mut driver, context) = Driver::lock_current()?;
    let texture = match sampling {
        Some(sampling) => (driver.textures).texture(resource, sampling, view.map(|it| &it.view))?,
        None => driver.textures.surface(resource)?,
    };
    let object = Object {
        context,
        memory: driver.contexts.get(context)?.memory.clone(),
        resource: *resource,
        sampling: sampling.copied(),
        view: view.copied(),
    };
    Ok(driver.textures.add_object(object, texture))
}

/// Reads something of an object, which must be of the kind that the call is for.
fn describe<T>(
    handle: TextureObject,
    is_surface: bool,
    read: impl FnOnce(&Object) -> Option<T>,
) -> Result<T> {
    let (driver, _) = Driver::lock_current()?;
    let object = driver.textures.object(handle)?;
    valid(object.sampling.is_none() == is_surface)?;
    read(object).ok_or(Status::INVALID_VALUE)
}

fn destroy(handle: TextureObject, is_surface: bool) -> Result {
    if handle.is_null() {
        return Ok(());
    }
    let context = describe(handle, is_surface, |object| Some(object.context))?;
    let mut driver = Driver::lock()?;
    let is_idle = driver.scheduler.is_idle(context);
    driver.textures.destroy_object(handle, is_idle)
}

pub(crate) unsafe fn tex_object_create(
    out: Out<TextureObject>,
    resource: &TextureResource,
    sampling: &TextureDesc,
    view: *const ResourceViewDesc,
) -> Result {
    // SAFETY: the caller gives a view, or null.
    out.set(create(resource, Some(sampling), unsafe { view.as_ref() })?)
}

pub(crate) fn tex_object_destroy(texture: TextureObject) -> Result {
    destroy(texture, false)
}

pub(crate) fn tex_object_get_resource_desc(
    out: Out<TextureResource>,
    texture: TextureObject,
) -> Result {
    out.set(describe(texture, false, |object| Some(object.resource))?)
}

pub(crate) fn tex_object_get_texture_desc(out: Out<TextureDesc>, texture: TextureObject) -> Result {
    out.set(describe(texture, false, |object| object.sampling)?)
}

pub(crate) fn tex_object_get_resource_view_desc(
    out: Out<ResourceViewDesc>,
    texture: TextureObject,
) -> Result {
    out.set(describe(texture, false, |object| object.view)?)
}

pub(crate) fn surf_object_create(out: Out<TextureObject>, resource: &TextureResource) -> Result {
    out.set(create(resource, None, None)?)
}

pub(crate) fn surf_object_destroy(surface: TextureObject) -> Result {
    destroy(surface, true)
}

pub(crate) fn surf_object_get_resource_desc(
    out: Out<TextureResource>,
    surface: TextureObject,
) -> Result {
    out.set(describe(surface, true, |object| Some(object.resource))?)
}

pub(crate) fn device_get_texture_1d_linear_max_width(
    out: Out<usize>,
    format: ArrayFormat,
    channels: u32,
    device: Device,
) -> Result {
    Driver::lock()?.devices.get(device)?;
    texel_format(format, channels)?;
    out.set(limits::LINEAR.most[0])
}
