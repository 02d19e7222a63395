//! What a kernel's parameters consist of, and which types they can have.
//!
//! A [`Type`] does not say whether a reference is mutable, so that is read from the syntax, which is
//! followed in step with the type. rustc later confirms the result; see `expand/shape.rs`.

use syn::{FnArg, GenericArgument, ItemFn, PathArguments};

use crate::definition::{Scope, Syntax, input_type};
use crate::error::{Error, Result};
use crate::program::Program;
use crate::ty::{Data, Type};

/// What every driver allows, less the alarm's two parameters.
const MAX_PARAMETER_BYTES: u64 = 4096 - 16;

/// A kernel's parameter, or a part of one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Parameter {
    /// A type that holds no slice, passed as its scalars.
    Value(Type),
    /// Passed as an address and a length.
    Slice { element: Type, writable: bool },
    /// A slice of slices of such elements. It is never a part, since rustc could then not infer the
    /// `T` of a part `&[T]` from what the host passes.
    Table { element: Type, writable: bool },
    /// An array of something that holds slices.
    Array(Box<Self>, u64),
    /// The parts of a tuple, a struct or an enum that holds slices.
    Record(Vec<Self>),
    /// The driver's bytes for a tensor of this rank, with tiles of these rows and columns. The
    /// tensor's slice is the next part.
    TensorMap([u64; 3]),
}

impl Parameter {
    /// At least as many bytes as it takes, wherever it starts.
    fn bytes(&self) -> u64 {
        match self {
            Self::Value(ty) => ty.layout().map_or(0, |it| it.size.next_multiple_of(8)),
            Self::Slice { .. } | Self::Table { .. } => 16,
            Self::TensorMap(_) => 128 + 64,
            Self::Array(element, len) => element.bytes().saturating_mul(*len),
            Self::Record(parts) => parts.iter().map(Self::bytes).fold(0, u64::saturating_add),
        }
    }

    /// Whether one of its slices has elements of this type, or arrays of them.
    pub(crate) fn stores(&self, wanted: &Type) -> bool {
        fn holds(ty: &Type, wanted: &Type) -> bool {
            match ty {
                _ if ty == wanted => true,
                Type::Array(inner, _) => holds(inner, wanted),
                _ => false,
            }
        }
        match self {
            Self::Value(_) | Self::TensorMap(_) => false,
            Self::Slice { element, .. } | Self::Table { element, .. } => holds(element, wanted),
            Self::Array(element, _) => element.stores(wanted),
            Self::Record(parts) => parts.iter().any(|part| part.stores(wanted)),
        }
    }
}

/// The parameters of an instance whose signature has these types.
pub(crate) fn parameters<'a>(
    program: &mut Program<'a>,
    function: &'a ItemFn,
    types: &[Type],
) -> Result<Vec<Parameter>> {
    types.iter().for_each(|ty| note_types(program, ty));
    let mut bytes = 0u64;
    let parameter = |(input, ty): (&'a FnArg, &Type)| {
        let written = Written {
            syntax: input_type(input),
            arguments: &[],
        };
        let refuse = |advice: String| Error::unsupported_syntax(input, advice);
        let parameter = match ty.slice_element().and_then(Type::slice_element) {
            Some(element) => describe_table(program, element, written),
            None => describe(program, ty, written),
        };
        let parameter = parameter.map_err(refuse)?;
        bytes = bytes.saturating_add(parameter.bytes());
        if bytes > MAX_PARAMETER_BYTES {
            // Those that follow are not at fault as well.
            bytes = 0;
            return Err(refuse(
                "a kernel's parameters must fit 4 KiB; pass a slice".into(),
            ));
        }
        Ok(parameter)
    };
    let all: Vec<_> = function
        .sig
        .inputs
        .iter()
        .zip(types)
        .map(parameter)
        .collect();
    match Error::all(all.iter().filter_map(|it| it.clone().err())) {
        Some(error) => Err(error),
        None => all.into_iter().collect(),
    }
}

fn note_types(program: &mut Program, ty: &Type) {
    if let Type::Data(data) = ty {
        let name = program.item(data.item).name;
        program.notes.parameter_types.insert(name);
    }
    ty.map_inner(&mut |inner| {
        note_types(program, inner);
        inner.clone()
    });
}

/// A type's syntax, with what was written for the type parameters that it can name.
#[derive(Clone, Copy)]
struct Written<'w> {
    syntax: &'w syn::Type,
    arguments: &'w [(&'w syn::Ident, Written<'w>)],
}

impl<'w> Written<'w> {
    fn part(self, syntax: &'w syn::Type) -> Self {
        Self { syntax, ..self }
    }

    /// Looks through parentheses and type parameters.
    fn resolved(self) -> Self {
        match self.syntax {
            syn::Type::Paren(inner) => self.part(&inner.elem).resolved(),
            syn::Type::Group(inner) => self.part(&inner.elem).resolved(),
            syn::Type::Path(path) => {
                let mut arguments = self.arguments.iter();
                let argument = arguments.find(|(name, _)| path.path.is_ident(*name));
                argument.map_or(self, |(_, argument)| argument.resolved())
            }
            _ => self,
        }
    }

    /// If it is a reference, whether it is mutable, and what it refers to.
    fn referent(self) -> Option<(bool, Self)> {
        let this = self.resolved();
        match this.syntax {
            syn::Type::Reference(it) => Some((it.mutability.is_some(), this.part(&it.elem))),
            syn::Type::Ptr(it) => Some((it.mutability.is_some(), this.part(&it.elem))),
            _ => None,
        }
    }
}

const WRITE_OUT: &str =
    "a parameter's slices cannot be named by an alias; write `&[T]` or `&mut [T]`";

fn describe(program: &Program, ty: &Type, written: Written) -> Result<Parameter, String> {
    let written = written.resolved();
    match (ty, written.syntax) {
        _ if ty.layout().is_some() => {
            check_value(program, ty).map(|()| Parameter::Value(ty.clone()))
        }
        _ if let Some(element) = ty.slice_element() => {
            let (writable, _) = written.referent().ok_or(WRITE_OUT)?;
            check_element(program, element)?;
            let element = element.clone();
            Ok(Parameter::Slice { element, writable })
        }

        (Type::Ref(_), _) => {
            Err("a kernel takes no reference but a slice; take the value, or a slice of one".into())
        }
        (Type::Tuple(parts), syn::Type::Tuple(tuple)) => {
            let written = tuple.elems.iter().map(|part| written.part(part));
            describe_all(program, parts, written)
        }
        (_, syn::Type::Array(array)) if let Some((element, len)) = ty.as_array() => {
            let element = describe(program, element, written.part(&array.elem))?;
            Ok(Parameter::Array(element.into(), len))
        }
        (Type::Data(data), _) if program.is_builtin_type(data.item) => describe_tensor_map(data),
        (Type::Data(data), _) => describe_data(program, data, written),
        (Type::Tuple(_) | Type::Array(..), _) => Err(WRITE_OUT.into()),
        _ => Err(format!(
            "a kernel cannot take `{ty}`; pass data, and choose between functions with an enum"
        )),
    }
}

fn describe_all<'w>(
    program: &Program,
    parts: &[Type],
    written: impl Iterator<Item = Written<'w>>,
) -> Result<Parameter, String> {
    let parts = parts.iter().zip(written);
    let parts = parts.map(|(part, written)| describe(program, part, written));
    parts.collect::<Result<_, _>>().map(Parameter::Record)
}

fn describe_table(
    program: &Program,
    element: &Type,
    written: Written,
) -> Result<Parameter, String> {
    let (writable, outer) = written.referent().ok_or(WRITE_OUT)?;
    let syn::Type::Slice(slice) = outer.resolved().syntax else {
        return Err(WRITE_OUT.into());
    };
    let (is_inner_writable, _) = outer.part(&slice.elem).referent().ok_or(WRITE_OUT)?;
    if is_inner_writable != writable {
        return Err("write a slice of slices as `&[&[T]]` or `&mut [&mut [T]]`".into());
    }
    check_element(program, element)?;
    let element = element.clone();
    Ok(Parameter::Table { element, writable })
}

fn describe_tensor_map(data: &Data) -> Result<Parameter, String> {
    let [
        element @ Type::Scalar(_),
        Type::Const(rank),
        Type::Const(rows),
        Type::Const(columns),
    ] = data.arguments.as_slice()
    else {
        return Err("a tensor map holds numbers".into());
    };
    let memory = Parameter::Slice {
        element: element.clone(),
        writable: &*data.name == "TensorMapMut",
    };
    let map = Parameter::TensorMap([*rank, *rows, *columns]);
    Ok(Parameter::Record(vec![map, memory]))
}

/// A struct or an enum that holds slices.
fn describe_data(program: &Program, data: &Data, written: Written) -> Result<Parameter, String> {
    check_unpacked(program, data)?;
    let definition = program.item(data.item);
    let generics = definition.own_generics().ok_or(WRITE_OUT)?;
    if generics.lifetimes().next().is_none() && !matches!(definition.scope, Scope::Library(_)) {
        let name = &data.name;
        return Err(format!(
            "to hold a parameter's slices, `{name}` needs a lifetime; write them as `&'a [T]` in its fields"
        ));
    }
    let given = generic_arguments(written.syntax).map(|argument| written.part(argument));
    let declared = generics.params.iter().filter_map(|param| match param {
        syn::GenericParam::Type(param) => Some(&param.ident),
        syn::GenericParam::Const(param) => Some(&param.ident),
        syn::GenericParam::Lifetime(_) => None,
    });
    let arguments: Vec<_> = declared.zip(given).collect();
    let of_fields = |parts: &[Type], fields: &syn::Fields| {
        let written = fields.iter().map(|field| Written {
            syntax: &field.ty,
            arguments: &arguments,
        });
        describe_all(program, parts, written)
    };
    match definition.syntax {
        Syntax::Struct(syntax) => of_fields(&data.parts, &syntax.fields),
        Syntax::Enum(syntax) => {
            let mut parts = vec![Parameter::Value(data.parts[0].clone())];
            for (ty, variant) in data.parts[1..].iter().zip(&syntax.variants) {
                parts.push(of_fields(ty.fields().unwrap_or_default(), &variant.fields)?);
            }
            Ok(Parameter::Record(parts))
        }
        _ => Err(WRITE_OUT.into()),
    }
}

/// The type and const arguments at the end of a path. A constant's value does not matter here.
fn generic_arguments(written: &syn::Type) -> impl Iterator<Item = &syn::Type> {
    let last = match written {
        syn::Type::Path(path) => path.path.segments.last(),
        _ => None,
    };
    let arguments = last.and_then(|last| match &last.arguments {
        PathArguments::AngleBracketed(arguments) => Some(&arguments.args),
        _ => None,
    });
    let arguments = arguments.into_iter().flatten();
    arguments.filter_map(move |argument| match argument {
        GenericArgument::Lifetime(_) => None,
        GenericArgument::Type(ty) => Some(ty),
        _ => Some(written),
    })
}

fn check_value(program: &Program, ty: &Type) -> Result<(), String> {
    if let Type::Data(data) = ty {
        if program.is_builtin_type(data.item) {
            return Err(format!(
                "`{ty}` exists only inside a kernel; declare it there"
            ));
        }
        check_unpacked(program, data)?;
    }
    match ty {
        Type::Array(element, _) => check_value(program, element),
        _ => {
            let mut parts = ty.fields().into_iter().flatten();
            parts.try_for_each(|part| check_value(program, part))
        }
    }
}

/// Refuses a type whose bytes may differ between the host and the kernel.
pub(crate) fn check_element(program: &Program, ty: &Type) -> Result<(), String> {
    let data = match ty {
        Type::Scalar(_) => return Ok(()),
        Type::Array(element, _) => return check_element(program, element),
        Type::Data(data) if !data.is_enum => data,
        Type::Ref(_) => {
            let advice = "a slice can hold references only as a whole parameter `&[&[T]]`; \
                          pass one of those, or keep offsets into another slice";
            return Err(advice.into());
        }
        _ => {
            return Err(format!(
                "Rust leaves the layout of `{ty}` open, so it cannot be in a slice; \
                 use numbers, arrays and `#[repr(C)]` structs"
            ));
        }
    };
    check_unpacked(program, data)?;
    let name = &data.name;
    let repr = program.item(data.item).listed_in("repr");
    if !repr.iter().any(|it| it == "C" || it == "transparent") {
        return Err(format!("to be in a slice, `{name}` needs `#[repr(C)]`"));
    }
    let mut parts = data.parts.iter();
    parts.try_for_each(|part| check_element(program, part))?;
    let size = |ty: &Type| ty.layout().map_or(0, |layout| layout.size);
    match size(ty).saturating_sub(data.parts.iter().map(size).sum()) {
        0 => Ok(()),
        padding => Err(format!(
            "to be in a slice, `{name}` must have no padding, but it has {padding} bytes; \
             reorder its fields, or fill the gaps with unused ones"
        )),
    }
}

fn check_unpacked(program: &Program, data: &Data) -> Result<(), String> {
    let repr = program.item(data.item).listed_in("repr");
    if repr.iter().any(|it| it == "packed") {
        let name = &data.name;
        return Err(format!(
            "a kernel cannot take a packed struct; remove `packed` from `{name}`, \
             and keep any unaligned field as an array of bytes"
        ));
    }
    Ok(())
}
