//! The descriptors, which are plain lists of attributes.
//!
//! A program may keep one in its own memory, so each holds no pointer of ours, and is no larger
//! than the opaque structure of any version of the header. Values are checked when they are used.

use std::ffi::c_void;

use anywarp_sys::DevicePtr;

use crate::cublas::export::export;
use crate::cublas::{Code, Error, Out, Result, ensure, put};

/// The value of an attribute that holds a type, until one is chosen.
pub(super) const NO_TYPE: Code = Code::MAX;

trait Descriptor: Copy {
    fn attribute(&mut self, id: Code) -> Option<&mut [u8]>;
}

macro_rules! descriptors {
    ($(
        $(#[$doc:meta])*
        struct $name:ident in $room:literal bytes, $set:ident, $get:ident, $destroy:ident {
            $($id:literal => $field:ident: $type:ty = $default:expr,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(super) struct $name {
            $(pub(super) $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() <= $room);

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Descriptor for $name {
            fn attribute(&mut self, id: Code) -> Option<&mut [u8]> {
                match id {
                    $($id => Some(bytemuck::bytes_of_mut(&mut self.$field)),)*
                    _ => None,
                }
            }
        }

        export! {
            fn $set(descriptor: Option<&mut $name>, id: Code, value: *const c_void, bytes: usize) {
                // SAFETY: the contract is the same.
                unsafe { set(given(descriptor)?, id, value, bytes) }
            }

            fn $get(
                descriptor: Option<&$name>, id: Code, value: *mut c_void, bytes: usize,
                written: Out<'_, usize>,
            ) {
                // SAFETY: the contract is the same.
                unsafe { get(*given(descriptor)?, id, value, bytes, written) }
            }

            fn $destroy(descriptor: Option<Box<$name>>) {
                drop(descriptor);
                Ok(())
            }
        }
    )*};
}

descriptors! {
    /// `cublasLtMatrixLayout_t`.
    struct Layout in 64 bytes, cublasLtMatrixLayoutSetAttribute, cublasLtMatrixLayoutGetAttribute,
        cublasLtMatrixLayoutDestroy {
        0 => data_type: Code = 0,
        1 => order: Code = 0,
        2 => rows: u64 = 0,
        3 => columns: u64 = 0,
        4 => leading: i64 = 0,
        5 => batch_count: i32 = 1,
        6 => batch_stride: i64 = 0,
        7 => plane_offset: i64 = 0,
        8 => batch_mode: Code = 0,
    }

    /// `cublasLtMatmulDesc_t`.
    struct Matmul in 256 bytes, cublasLtMatmulDescSetAttribute, cublasLtMatmulDescGetAttribute,
        cublasLtMatmulDescDestroy {
        0 => compute_type: Code = 0,
        1 => scale_type: Code = 0,
        2 => pointer_mode: Code = 0,
        3 => on_a: Code = 0,
        4 => on_b: Code = 0,
        5 => on_c: Code = 0,
        6 => fill_mode: Code = 2,
        7 => epilogue: Code = 1,
        8 => bias: DevicePtr = 0,
        10 => bias_stride: i64 = 0,
        11 => auxiliary: DevicePtr = 0,
        12 => auxiliary_leading: i64 = 0,
        13 => auxiliary_stride: i64 = 0,
        14 => alpha_vector_stride: i64 = 0,
        15 => multiprocessor_target: i32 = 0,
        17 => a_scale: DevicePtr = 0,
        18 => b_scale: DevicePtr = 0,
        19 => c_scale: DevicePtr = 0,
        20 => d_scale: DevicePtr = 0,
        21 => d_maximum: DevicePtr = 0,
        22 => auxiliary_type: Code = NO_TYPE,
        23 => auxiliary_scale: DevicePtr = 0,
        24 => auxiliary_maximum: DevicePtr = 0,
        25 => fast_accumulation: i8 = 0,
        26 => bias_type: Code = NO_TYPE,
        31 => a_scale_mode: Code = 0,
        32 => b_scale_mode: Code = 0,
        33 => c_scale_mode: Code = 0,
        34 => d_scale_mode: Code = 0,
        35 => auxiliary_scale_mode: Code = 0,
        36 => d_output_scale: DevicePtr = 0,
        37 => d_output_scale_mode: Code = 0,
    }

    /// `cublasLtMatmulPreference_t`. The one algorithm here suits every preference.
    struct Preference in 64 bytes, cublasLtMatmulPreferenceSetAttribute,
        cublasLtMatmulPreferenceGetAttribute, cublasLtMatmulPreferenceDestroy {
        0 => search_mode: Code = 0,
        1 => max_workspace: u64 = 0,
        3 => reduction_schemes: u32 = 7,
        5 => a_alignment: u32 = 256,
        6 => b_alignment: u32 = 256,
        7 => c_alignment: u32 = 256,
        8 => d_alignment: u32 = 256,
        9 => max_waves: f32 = 0.0,
        12 => implementations: u64 = u64::MAX,
    }
}

impl Layout {
    fn new(data_type: Code, rows: u64, columns: u64, leading: i64) -> Self {
        Self {
            data_type,
            rows,
            columns,
            leading,
            ..Self::default()
        }
    }
}

impl Matmul {
    fn new(compute_type: Code, scale_type: Code) -> Self {
        Self {
            compute_type,
            scale_type,
            ..Self::default()
        }
    }
}

pub(super) fn given<T>(descriptor: Option<T>) -> Result<T> {
    descriptor.ok_or_else(|| Error::Invalid("a descriptor is null".into()))
}

fn attribute(descriptor: &mut impl Descriptor, id: Code) -> Result<&mut [u8]> {
    let unknown = || Error::Invalid(format!("the CPU device knows no attribute {id}"));
    descriptor.attribute(id).ok_or_else(unknown)
}

fn check_buffer(id: Code, attribute: &[u8], buffer: *const c_void, bytes: usize) -> Result {
    let size = attribute.len();
    ensure!(!buffer.is_null(), "the buffer for attribute {id} is null");
    ensure!(
        bytes == size,
        "attribute {id} has {size} bytes, not {bytes}"
    );
    Ok(())
}

/// # Safety
///
/// `value` must be null, or hold `bytes` bytes.
unsafe fn set(
    descriptor: &mut impl Descriptor,
    id: Code,
    value: *const c_void,
    bytes: usize,
) -> Result {
    let attribute = attribute(descriptor, id)?;
    check_buffer(id, attribute, value, bytes)?;
    // SAFETY: the caller vouches for the value, which is as long as the attribute.
    unsafe { attribute.as_mut_ptr().copy_from(value.cast(), bytes) };
    Ok(())
}

/// With no room for the value, this gives only its size.
///
/// # Safety
///
/// `value` must be null, or have room for `bytes` bytes.
unsafe fn get(
    mut descriptor: impl Descriptor,
    id: Code,
    value: *mut c_void,
    bytes: usize,
    written: Out<'_, usize>,
) -> Result {
    let attribute = attribute(&mut descriptor, id)?;
    if bytes == 0 {
        return put(written, attribute.len());
    }
    check_buffer(id, attribute, value, bytes)?;
    // SAFETY: the caller vouches for the room, which is as long as the attribute.
    unsafe { value.copy_from(attribute.as_ptr().cast(), bytes) };
    written.map_or(Ok(()), |out| put(Some(out), bytes))
}

/// Fills a descriptor in the program's own memory, which has `room` bytes.
fn initialise<T>(out: Out<'_, T>, room: usize, descriptor: T) -> Result {
    ensure!(
        room >= size_of::<T>(),
        "{room} bytes are too few for the descriptor"
    );
    put(out, descriptor)
}

export! {
    fn cublasLtMatrixLayoutCreate(
        out: Out<'_, Box<Layout>>, data_type: Code, rows: u64, columns: u64, leading: i64,
    ) {
        put(out, Box::new(Layout::new(data_type, rows, columns, leading)))
    }

    fn cublasLtMatrixLayoutInit_internal(
        out: Out<'_, Layout>, room: usize, data_type: Code, rows: u64, columns: u64, leading: i64,
    ) {
        initialise(out, room, Layout::new(data_type, rows, columns, leading))
    }

    fn cublasLtMatmulDescCreate(out: Out<'_, Box<Matmul>>, compute_type: Code, scale_type: Code) {
        put(out, Box::new(Matmul::new(compute_type, scale_type)))
    }

    fn cublasLtMatmulDescInit_internal(
        out: Out<'_, Matmul>, room: usize, compute_type: Code, scale_type: Code,
    ) {
        initialise(out, room, Matmul::new(compute_type, scale_type))
    }

    fn cublasLtMatmulPreferenceCreate(out: Out<'_, Box<Preference>>) {
        put(out, Box::default())
    }

    fn cublasLtMatmulPreferenceInit_internal(out: Out<'_, Preference>, room: usize) {
        initialise(out, room, Preference::default())
    }
}
