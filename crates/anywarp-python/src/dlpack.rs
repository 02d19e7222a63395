//! Imports the arrays of other libraries, with no copy.

use std::fmt;
use std::ops::Range;

use anywarp_runtime::{Device, DeviceChoice};
use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDeviceType};
use dlpark::python::consumer::exchange::ExchangeApi;
use dlpark::python::{ImportedDlpack, from_dlpack};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::stream::Framework;
use crate::{device, dtype};

/// An imported array, whose memory is valid while this lives. Dropping it takes the GIL.
pub(crate) struct Array {
    pub(crate) address: u64,
    pub(crate) shape: SmallVec<[usize; 6]>,
    /// In bytes. An axis of extent 1 has stride 0.
    pub(crate) strides: SmallVec<[isize; 6]>,
    pub(crate) element: DLDataType,
    /// `None` for host memory, be it pinned or pageable.
    pub(crate) device: Option<Device>,
    pub(crate) framework: Option<Framework>,
    pub(crate) is_read_only: bool,
    _tensor: ImportedDlpack,
}

impl Array {
    pub(crate) fn import(object: &Bound<'_, PyAny>) -> Result<Self> {
        let py = object.py();
        if let Some(api) = ExchangeApi::from_object(object.as_borrowed())? {
            let (tensor, _) = api
                .import_managed_no_sync(object.as_borrowed())?
                .into_parts();
            return Self::new(object, ImportedDlpack::Versioned(tensor));
        }
        if !object.hasattr(intern!(py, "__dlpack__"))? {
            let kind = object.get_type().name()?;
            return Err(Error::wrong_type(format!(
                "expected an array of PyTorch, CuPy, JAX, NumPy or another library that has \
                 DLPack, not {kind}"
            )));
        }
        match from_dlpack(object.as_borrowed(), None, None) {
            Ok(tensor) => Self::new(object, tensor),
            Err(refusal) => Self::import_as_integers(object).map_err(|_| refusal.into()),
        }
    }

    /// NumPy refuses to export the bfloat16 and fp8 of ml_dtypes, but does export a view of them.
    fn import_as_integers(object: &Bound<'_, PyAny>) -> Result<Self> {
        let dtype = dtype::extract(&object.getattr("dtype")?)?;
        let view = object.call_method1("view", (format!("u{}", dtype.size()),))?;
        let tensor = from_dlpack(view.as_borrowed(), None, None)?;
        let mut array = Self::new(object, tensor)?;
        array.element = dtype::to_dlpack(dtype);
        Ok(array)
    }

    fn new(object: &Bound<'_, PyAny>, tensor: ImportedDlpack) -> Result<Self> {
        let py = object.py();
        let malformed = |error| Error::value(format!("the array is malformed: {error}"));
        let view = tensor.validate().map_err(malformed)?;
        let element = view.dtype();
        if !(usize::from(element.bits) * usize::from(element.lanes)).is_multiple_of(8) {
            return Err(Error::value(format!(
                "the array's elements have {} bits; view it as uint8",
                element.bits
            )));
        }
        let shape: SmallVec<_> = view.shape().iter().map(|&extent| extent as usize).collect();
        let in_bytes = |(&stride, &extent): (&i64, &usize)| match extent {
            0 | 1 => 0,
            _ => stride as isize * element.element_size() as isize,
        };
        let strides = view.strides_or_compact().map_err(malformed)?;
        let strides = strides.iter().zip(&shape).map(in_bytes).collect();

        let address = view.data_ptr() as u64 + view.byte_offset();
        let ordinal = view.device().device_id as usize;
        let device = match view.device().device_type {
            DLDeviceType::CPU | DLDeviceType::CUDAHOST => device::cpu_device_that_owns(address),
            DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => {
                Some(device::open(py, DeviceChoice::Gpu(ordinal))?)
            }
            DLDeviceType(other) => {
                return Err(Error::value(format!(
                    "the array is on DLPack's device type {other}, not on the CPU or a CUDA GPU"
                )));
            }
        };

        // JAX fills its arrays in the background and never changes them, though it exports them
        // as writable.
        let is_jax = object.hasattr(intern!(py, "block_until_ready"))?;
        if is_jax {
            object.call_method0("block_until_ready")?;
        }
        Ok(Self {
            address,
            shape,
            strides,
            element,
            framework: device
                .as_ref()
                .map_or(Ok(None), |_| Framework::of(&object.get_type()))?,
            device,
            is_read_only: is_jax || tensor.flags().contains(DlpackFlags::READ_ONLY),
            _tensor: tensor,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The addresses from the first element to the end of the last.
    pub(crate) fn span(&self) -> Result<Range<u64>> {
        if self.len() == 0 {
            return Ok(self.address..self.address);
        }
        if self.strides.iter().any(|&stride| stride < 0) {
            return Err(Error::value(format!(
                "the array ({self}) has a negative stride; copy it first"
            )));
        }
        let axes = self.shape.iter().zip(&self.strides);
        let last: usize = axes
            .map(|(extent, &stride)| (extent - 1) * stride as usize)
            .sum();
        Ok(self.address..self.address + (last + self.element.element_size()) as u64)
    }

    /// Like [`Array::span`], for an array that must be in row-major order with no gaps.
    pub(crate) fn contiguous_span(&self, what: impl fmt::Display) -> Result<Range<u64>> {
        let mut expected = self.element.element_size();
        for (&extent, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if extent > 1 && stride != expected as isize && self.len() > 0 {
                return Err(Error::value(format!("{what} ({self}) is not contiguous")));
            }
            expected *= extent;
        }
        self.span()
    }

    /// The elements of a vector of integers on the host.
    fn integers(&self, what: &str) -> Result<Vec<i128>> {
        let is_signed = self.element.code == DLDataTypeCode::INT;
        let is_integer = is_signed || self.element.code == DLDataTypeCode::UINT;
        let size = self.element.element_size();
        if self.shape.len() != 1 || !is_integer || size > 8 {
            return Err(Error::value(format!(
                "{what} must be a vector of integers, not {self}"
            )));
        }
        if self.device.is_some() {
            return Err(Error::value(format!(
                "{what} ({self}) must be on the host, which checks them"
            )));
        }
        let unused_bits = 128 - 8 * size;
        let read = |index: usize| {
            let address = self
                .address
                .wrapping_add_signed(index as i64 * self.strides[0] as i64);
            let mut bytes = [0; 16];
            // SAFETY: that is an element of this array, which is in host memory.
            unsafe { bytes.as_mut_ptr().copy_from(address as *const u8, size) };
            let value = i128::from_le_bytes(bytes);
            match is_signed {
                true => value << unused_bits >> unused_bits,
                false => value,
            }
        };
        Ok((0..self.shape[0]).map(read).collect())
    }
}

/// Reads as "bfloat16 of shape [4, 8] and strides [8, 1] on gpu:0".
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.element.element_size() as isize;
        let strides: Vec<_> = self.strides.iter().map(|stride| stride / size).collect();
        write!(
            f,
            "{} of shape {:?} and strides {strides:?} on {}",
            dtype::describe(self.element),
            self.shape,
            device::describe(self.device.as_ref()),
        )
    }
}

/// An array, or nested lists or tuples of them.
pub(crate) struct Nested {
    /// In row-major order.
    pub(crate) arrays: Vec<Array>,
    /// The length of the lists at each depth.
    pub(crate) extents: Vec<usize>,
}

impl Nested {
    /// A cache has no more axes than this. It also stops at a list that holds itself.
    const MAX_DEPTH: usize = 8;

    pub(crate) fn import(object: &Bound<'_, PyAny>) -> Result<Self> {
        let mut level = vec![object.clone()];
        let mut extents = Vec::new();
        while level.first().is_some_and(is_list) {
            let extent = level[0].len()?;
            let is_alike = |item| is_list(item) && item.len().is_ok_and(|len| len == extent);
            if extent == 0 || extents.len() == Self::MAX_DEPTH || !level.iter().all(is_alike) {
                return Err(Error::value(
                    "lists of arrays must not be empty, and those at one depth must be of one length",
                ));
            }
            extents.push(extent);
            let mut items = Vec::with_capacity(level.len() * extent);
            for list in &level {
                for item in list.try_iter()? {
                    items.push(item?);
                }
            }
            level = items;
        }
        let arrays = level.iter().map(Array::import).collect::<Result<_>>()?;
        Ok(Self { arrays, extents })
    }
}

fn is_list(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

/// Reads indices or addresses from a vector on the host, or from any iterable of integers.
pub(crate) fn indices<T: TryFrom<i128>>(object: &Bound<'_, PyAny>, what: &str) -> Result<Vec<T>> {
    let narrow = |value: i128| {
        T::try_from(value).map_err(|_| Error::index(format!("{what} cannot include {value}")))
    };
    if !is_list(object) && object.hasattr(intern!(object.py(), "__dlpack__"))? {
        let values = Array::import(object)?.integers(what)?;
        return values.into_iter().map(narrow).collect();
    }
    // `collect` would call Python for a length hint, which costs more than all the rest for one id.
    let mut indices = Vec::new();
    for item in object.try_iter()? {
        let item = item?;
        // Under the stable ABI, 128 bits take several calls to read.
        let value = item.extract::<i64>().map(i128::from);
        indices.push(narrow(value.or_else(|_| item.extract())?)?);
    }
    Ok(indices)
}
