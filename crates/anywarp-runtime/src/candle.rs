//! Making [candle](https://docs.rs/candle-core) operations from anywarp's kernels.
//!
//! candle's CUDA backend is cudarc, so this only adds tensors to what [`crate::cudarc`] does.

use std::marker::PhantomData;
use std::ops::Range;

use ::cudarc::driver::DeviceRepr;
use candle_core::cuda::CudaDType;
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, Shape, Storage, StorageRef, Tensor};

use crate::cudarc::{self, Borrows, Lent, Operands};
use crate::{Element, Error, Pod, Result, Slice, SliceMut, Stream};

impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        Self::Cuda(Box::new(error)).bt()
    }
}

/// Runs anywarp's work on the tensors of a candle device, in order with candle's own.
///
/// Keep it for as long as the device, since the kernels that it has loaded are unloaded with it.
#[derive(Debug)]
pub struct Bridge {
    device: CudaDevice,
    cudarc: cudarc::Bridge,
}

impl Bridge {
    /// A bridge to a CUDA device of candle's.
    pub fn new(device: &candle_core::Device) -> candle_core::Result<Self> {
        let device = device.as_cuda_device()?.clone();
        let cudarc = cudarc::Bridge::new(&device.cuda_stream())?;
        Ok(Self { device, cudarc })
    }

    /// The bridge to the device's stream. It takes the `CudaSlice`s that a `CustomOp` is given.
    pub fn cudarc(&self) -> &cudarc::Bridge {
        &self.cudarc
    }

    /// A new tensor, which `work` must write: its contents start unspecified. It has no gradient.
    ///
    /// `inputs` is a reference to the [`elements`] of a tensor, or a tuple of them. The order of
    /// the work, and its errors, are as for [`cudarc::Bridge::run`].
    pub fn tensor<T, I: Operands>(
        &self,
        shape: impl Into<Shape>,
        inputs: I,
        work: impl for<'s> FnOnce(&'s Stream, I::Slices<'s>, SliceMut<'s, T>) -> Result<()>,
    ) -> candle_core::Result<Tensor>
    where
        T: Element + Pod + CudaDType + DeviceRepr,
    {
        let shape = shape.into();
        // SAFETY: any bits are a valid `Pod`. Clearing them would cost as much as many kernels do.
        let mut output = unsafe { self.device.alloc::<T>(shape.elem_count()) }?;
        let operands = (inputs, &mut output);
        self.cudarc.run(operands, |stream, (inputs, output)| {
            work(stream, inputs, output)
        })?;
        let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(output, self.device.clone()));
        Ok(Tensor::from_storage(
            storage,
            shape,
            BackpropOp::none(),
            false,
        ))
    }
}

/// The elements of a tensor, in order, for [`Bridge::tensor`] to read. While this lives, candle's
/// in-place operations on the tensor wait.
pub struct Elements<'a, T> {
    storage: StorageRef<'a>,
    range: Range<usize>,
    marker: PhantomData<fn() -> T>,
}

/// Borrows a tensor's elements. It must be contiguous, on a CUDA device, and hold `T`.
pub fn elements<T: CudaDType>(tensor: &Tensor) -> candle_core::Result<Elements<'_, T>> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cuda(on_device) = &*storage else {
        candle_core::bail!("anywarp takes only tensors on a CUDA device");
    };
    let len = on_device.as_cuda_slice::<T>()?.len();
    match layout.contiguous_offsets() {
        Some((start, end)) if end <= len => Ok(Elements {
            storage,
            range: start..end,
            marker: PhantomData,
        }),
        Some(_) => candle_core::bail!("the tensor's shape is larger than its storage"),
        None => Err(candle_core::Error::RequiresContiguous { op: "anywarp" }.bt()),
    }
}

impl<T: Element + CudaDType> Operands for &Elements<'_, T> {
    type Slices<'s> = Slice<'s, T>;

    fn lend<'a>(self, borrows: &mut Borrows<'a>) -> Result<()>
    where
        Self: 'a,
    {
        let Storage::Cuda(storage) = &*self.storage else {
            unreachable!("`elements` has checked the device");
        };
        let slice = storage
            .as_cuda_slice::<T>()
            .expect("`elements` has checked the type");
        borrows.add(slice, self.range.clone())
    }

    fn slices<'s>(rest: &mut Lent<'s>) -> Slice<'s, T> {
        rest.slice()
    }
}
