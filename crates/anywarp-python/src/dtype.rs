//! Element types, as DLPack, the frameworks and the KV engine name them.

use anywarp_kv::Dtype;
use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use pyo3::prelude::*;

use crate::error::{Error, Result};

/// Each of the engine's types, under the name that PyTorch, NumPy and JAX share.
const DTYPES: [(&str, Dtype, Code); 7] = [
    ("float16", Dtype::F16, Code::FLOAT),
    ("bfloat16", Dtype::Bf16, Code::BFLOAT),
    ("float8_e4m3fn", Dtype::F8E4M3, Code::FLOAT8_E4M3FN),
    ("float8_e5m2", Dtype::F8E5M2, Code::FLOAT8_E5M2),
    ("float32", Dtype::F32, Code::FLOAT),
    ("float64", Dtype::F64, Code::FLOAT),
    ("uint8", Dtype::U8, Code::UINT),
];

/// Reads a name, or a framework's dtype.
pub(crate) fn extract(object: &Bound<'_, PyAny>) -> Result<Dtype> {
    // `numpy.float16` and `jax.numpy.bfloat16` are classes. The rest print as their names.
    let text = match object.getattr_opt("__name__")? {
        Some(name) => name.str()?,
        None => object.str()?,
    };
    let text = text.to_str()?;
    let name = text.strip_prefix("torch.").unwrap_or(text);
    let found = DTYPES.iter().find(|(known, ..)| *known == name);
    found.map(|&(_, dtype, _)| dtype).ok_or_else(|| {
        let known = DTYPES.map(|(name, ..)| name).join(", ");
        Error::value(format!(
            "{text} is not a cache's dtype; use one of {known}. Any other type moves as uint8"
        ))
    })
}

pub(crate) fn name(dtype: Dtype) -> &'static str {
    let found = DTYPES.iter().find(|(_, known, _)| *known == dtype);
    found.map_or("uint8", |(name, ..)| name)
}

pub(crate) fn to_dlpack(dtype: Dtype) -> DLDataType {
    let found = DTYPES.iter().find(|(_, known, _)| *known == dtype);
    let code = found.map_or(Code::UINT, |&(.., code)| code);
    DLDataType::scalar(code, 8 * dtype.size() as u8)
}

pub(crate) fn from_dlpack(element: DLDataType) -> Option<Dtype> {
    let mut dtypes = DTYPES.iter().map(|&(_, dtype, _)| dtype);
    dtypes.find(|&dtype| element.matches(to_dlpack(dtype)))
}

/// Whether an array of `element` may hold a cache of `dtype`. As in Rust, any array can be moved as
/// bytes, and unsigned integers are plain storage. So is `int8`, which vLLM uses for that.
pub(crate) fn can_hold(element: DLDataType, dtype: Dtype) -> bool {
    dtype == Dtype::U8
        || element.matches(to_dlpack(dtype))
        || element.code == Code::UINT
        || element.is::<i8>()
}

/// Names an array's elements in a message.
pub(crate) fn describe(element: DLDataType) -> String {
    let bits = element.bits;
    match (from_dlpack(element), element.code) {
        (Some(dtype), _) => name(dtype).to_owned(),
        (None, Code::INT) => format!("int{bits}"),
        (None, Code::UINT) => format!("uint{bits}"),
        (None, Code::BOOL) => "bool".to_owned(),
        (None, Code::COMPLEX) => format!("complex{bits}"),
        (None, Code(code)) => format!("DLPack's type {code} of {bits} bits"),
    }
}
