//! Tensor maps. The vm owns their layout, and the rules that they must keep.

use anywarp_vm::TensorMap as Map;

use super::prelude::*;

/// The arguments that both kinds of map take.
struct Tensor {
    data_type: u32,
    rank: u32,
    address: *mut c_void,
    sizes: *const u64,
    strides: *const u64,
    steps: *const u32,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
}

impl Tensor {
    /// A map that has all but its box.
    ///
    /// # Safety
    ///
    /// The arrays must be as long as the rank asks.
    unsafe fn to_map(&self) -> Result<Map> {
        /// The number that PTX has for each `CUtensorMapDataType`.
        const ELEMENTS: [u8; 13] = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12];
        const LAST_PROMOTION: u32 = 3;
        let rank = self.rank as usize;
        valid((1..=5).contains(&rank) && self.promotion <= LAST_PROMOTION)?;
        let element = ELEMENTS.get(self.data_type as usize);
        let mut map = Map {
            address: address_of(self.address),
            last_dimension: narrow(rank - 1)?,
            element: *element.ok_or(Status::INVALID_VALUE)?,
            interleave: narrow(self.interleave)?,
            swizzle: narrow(self.swizzle)?,
            fill: narrow(self.fill)?,
            // A kernel may raise the rank, and the further dimensions then have one element.
            sizes: [1; 5],
            box_sizes: [1; 5],
            steps: [1; 5],
            ..Map::default()
        };
        // SAFETY: the caller's promise.
        unsafe {
            map.strides[..rank - 1].copy_from_slice(array(self.strides, rank - 1)?);
            narrow_all(&mut map.steps, array(self.steps, rank)?)?;
            for (size, &given) in map.sizes.iter_mut().zip(array(self.sizes, rank)?) {
                valid((1..=1 << 32).contains(&given))?;
                *size = given as u32;
            }
        }
        Ok(map)
    }
}

fn narrow<T, U: TryFrom<T>>(value: T) -> Result<U> {
    U::try_from(value).map_err(|_| Status::INVALID_VALUE)
}

fn narrow_all<T: Copy, U: TryFrom<T>>(fields: &mut [U], values: &[T]) -> Result {
    for (field, &value) in fields.iter_mut().zip(values) {
        *field = narrow(value)?;
    }
    Ok(())
}

/// The bytes of a map, if it is valid and the current device has tensor copies.
fn checked(map: Map) -> Result<TensorMap> {
    let (driver, context) = Driver::lock_current()?;
    let arch = driver.contexts.get(context)?.settings.arch;
    require(arch.sm() >= 90, Status::NOT_SUPPORTED)?;
    valid(map.validate().is_ok())?;
    Ok(map.to_bytes())
}

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn tensor_map_encode_tiled(
    out: Out<TensorMap>,
    data_type: u32,
    rank: u32,
    address: *mut c_void,
    sizes: *const u64,
    strides: *const u64,
    box_sizes: *const u32,
    steps: *const u32,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> Result {
    let tensor = Tensor {
        data_type,
        rank,
        address,
        sizes,
        strides,
        steps,
        interleave,
        swizzle,
        promotion,
        fill,
    };
    // SAFETY: the caller gives arrays that suit the rank.
    unsafe {
        let mut map = tensor.to_map()?;
        narrow_all(&mut map.box_sizes, array(box_sizes, rank as usize)?)?;
        out.set(checked(map)?)
    }
}

#[allow(clippy::too_many_arguments, reason = "the signature is CUDA's")]
pub(crate) unsafe fn tensor_map_encode_im2col(
    out: Out<TensorMap>,
    data_type: u32,
    rank: u32,
    address: *mut c_void,
    sizes: *const u64,
    strides: *const u64,
    lower_corner: *const c_int,
    upper_corner: *const c_int,
    channels: u32,
    pixels: u32,
    steps: *const u32,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> Result {
    let tensor = Tensor {
        data_type,
        rank,
        address,
        sizes,
        strides,
        steps,
        interleave,
        swizzle,
        promotion,
        fill,
    };
    let spatial = rank.saturating_sub(2) as usize;
    // SAFETY: the caller gives arrays that suit the rank.
    unsafe {
        let mut map = tensor.to_map()?;
        map.im2col = 1;
        map.box_sizes[..2].copy_from_slice(&[channels, pixels]);
        narrow_all(&mut map.lower_corner, array(lower_corner, spatial)?)?;
        narrow_all(&mut map.upper_corner, array(upper_corner, spatial)?)?;
        out.set(checked(map)?)
    }
}

pub(crate) fn tensor_map_replace_address(bytes: &mut TensorMap, address: *mut c_void) -> Result {
    valid(!address.is_null())?;
    let map = Map {
        address: address_of(address),
        ..Map::from_bytes(*bytes)
    };
    *bytes = checked(map)?;
    Ok(())
}
