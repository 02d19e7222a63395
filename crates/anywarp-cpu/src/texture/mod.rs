//! CUDA arrays, and the texture and surface objects that kernels reach memory through.
//!
//! An array is an ordinary device allocation whose address the program is never told. So copies,
//! the race detector and the checks for freed and uninitialised memory need nothing special for it.
//! An object is an entry in its context's [`Memory`], which says where the texels are.

mod array;
mod format;
pub(crate) mod limits;
mod object;

use anywarp_sys::{
    Array, Context, MipmappedArray, ResourceViewDesc, Status, TextureDesc, TextureObject,
    TextureResource,
};
use anywarp_vm::{Memory, Texture};
pub(crate) use array::{ArrayLayout, ArrayState};
pub(crate) use format::texel_format;

use crate::Result;
use crate::registry::Registry;

pub(crate) struct Textures {
    pub(crate) arrays: Registry<Array, ArrayState>,
    pub(crate) mipmaps: Registry<MipmappedArray, Mipmap>,
    objects: Registry<TextureObject, Object>,
    /// Objects that were destroyed while queued kernels might use them.
    retired: Vec<(TextureObject, Memory)>,
}

pub(crate) struct Mipmap {
    pub(crate) context: Context,
    pub(crate) levels: Vec<Array>,
}

/// A texture or surface object, as the program described it.
pub(crate) struct Object {
    pub(crate) context: Context,
    pub(crate) memory: Memory,
    pub(crate) resource: TextureResource,
    /// `None` for a surface.
    pub(crate) sampling: Option<TextureDesc>,
    pub(crate) view: Option<ResourceViewDesc>,
}

impl Textures {
    pub(crate) fn new() -> Self {
        Self {
            arrays: Registry::new(Array, Status::INVALID_HANDLE),
            mipmaps: Registry::new(MipmappedArray, Status::INVALID_HANDLE),
            objects: Registry::new(TextureObject, Status::INVALID_VALUE),
            retired: Vec::new(),
        }
    }

    pub(crate) fn add_object(&mut self, object: Object, texture: Texture) -> TextureObject {
        let handle = self.objects.reserve();
        object.memory.insert_texture(handle.0 as u64, texture);
        self.objects.insert(handle, object);
        handle
    }

    pub(crate) fn object(&self, handle: TextureObject) -> Result<&Object> {
        self.objects.get(handle)
    }

    /// Programs destroy an object right after a launch that uses it. So unless its context is idle,
    /// kernels can still use it until [`Self::forget_retired`].
    pub(crate) fn destroy_object(&mut self, handle: TextureObject, is_idle: bool) -> Result {
        let Object { memory, .. } = self.objects.remove(handle)?;
        if is_idle {
            memory.remove_texture(handle.0 as u64);
        } else {
            self.retired.push((handle, memory));
        }
        Ok(())
    }

    /// Call this only when no work is queued.
    pub(crate) fn forget_retired(&mut self) {
        for (handle, memory) in self.retired.drain(..) {
            memory.remove_texture(handle.0 as u64);
        }
    }

    pub(crate) fn forget_context(&mut self, context: Context) {
        self.arrays.retain(|array| array.context != context);
        self.mipmaps.retain(|mipmap| mipmap.context != context);
        self.objects.retain(|object| object.context != context);
    }
}
