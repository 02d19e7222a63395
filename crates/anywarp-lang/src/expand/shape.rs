//! Has rustc confirm that the host passes what the kernel was compiled to take.
//!
//! Each side gives a fingerprint of the parameters: the order and types of their scalars, which slices
//! are writable, and the offsets and sizes within the slices' elements.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use crate::parameter::Parameter;
use crate::ty::Type;

/// An expression for the fingerprint of these parameters, as the compiler took them.
pub(super) fn of_all<'p>(params: impl IntoIterator<Item = &'p Parameter>) -> TokenStream {
    record(params.into_iter().map(of_parameter))
}

pub(super) fn record(parts: impl Iterator<Item = TokenStream>) -> TokenStream {
    quote!(::anywarp::kernel::private::Shape::record(&[#(#parts),*]))
}

fn of_parameter(param: &Parameter) -> TokenStream {
    match param {
        Parameter::Value(ty) => by_value(ty),
        Parameter::Slice { element, writable } | Parameter::Table { element, writable } => {
            let element = in_memory(element);
            quote!(#element.slice(#writable))
        }
        Parameter::Array(element, len) => array(of_parameter(element), *len),
        Parameter::TensorMap(shape) => {
            let shape = shape.map(Literal::u64_unsuffixed);
            quote!(::anywarp::kernel::private::Shape::tensor_map(#(#shape),*))
        }
        Parameter::Record(parts) => of_all(parts),
    }
}

fn by_value(ty: &Type) -> TokenStream {
    match ty {
        Type::Scalar(scalar) => scalar_named(scalar.name()),
        _ if let Some((element, len)) = ty.as_array() => array(by_value(element), len),
        _ => record(ty.fields().into_iter().flatten().map(by_value)),
    }
}

fn in_memory(ty: &Type) -> TokenStream {
    if let Some((element, len)) = ty.as_array() {
        return array(in_memory(element), len);
    }
    let Some(fields) = ty.fields() else {
        return by_value(ty);
    };
    let offsets = Type::field_offsets(fields).map_or_else(Vec::new, |(offsets, _)| offsets);
    let offsets = offsets.into_iter().map(Literal::u64_unsuffixed);
    let size = Literal::u64_unsuffixed(ty.layout().map_or(0, |layout| layout.size));
    let fields = fields.iter().map(in_memory);
    quote!(::anywarp::kernel::private::Shape::stored(&[#(#fields.at(#offsets)),*], #size))
}

pub(super) fn scalar_named(name: &str) -> TokenStream {
    quote!(::anywarp::kernel::private::Shape::scalar(#name))
}

fn array(element: TokenStream, len: u64) -> TokenStream {
    let len = Literal::u64_unsuffixed(len);
    quote!(#element.array(#len))
}
