//! Values of structs and enums, and what their derived traits mean.

use super::LowerResult;
use super::context::Lowerer;
use super::expr::lower_expr;
use super::memory::check_array_size;
use super::value::Value;
use crate::definition::{Scope, Syntax};
use crate::hir::Record;
use crate::ir::Operand;
use crate::ty::{Data, Type};

pub(super) fn lower_record(lowerer: &mut Lowerer, record: &Record, ty: &Type) -> LowerResult {
    let Type::Data(data) = ty else {
        return Err(lowerer.ill_typed());
    };
    let types = match record.variant {
        Some(index) => data.parts[index + 1].fields().unwrap_or_default(),
        None => &data.parts,
    };
    let mut fields = vec![Value::Undefined; types.len()];
    for &(position, value) in &record.fields {
        fields[position] = lower_expr(lowerer, value)?;
    }
    if let Some(base) = record.base {
        let base = lower_expr(lowerer, base)?;
        for (position, field) in fields.iter_mut().enumerate() {
            if *field == Value::Undefined {
                *field = base
                    .part(position)
                    .ok_or_else(|| lowerer.ill_typed())?
                    .clone();
            }
        }
    }
    make_data(lowerer, data, record.variant, fields)
}

fn make_data(
    lowerer: &mut Lowerer,
    data: &Data,
    variant: Option<usize>,
    fields: Vec<Value>,
) -> LowerResult {
    let name = lowerer.program.item(data.item).name;
    lowerer.program.notes.undropped.insert(name);
    let Some(index) = variant else {
        return Ok(fields.into());
    };
    let tag = data.parts[0]
        .as_scalar()
        .ok_or_else(|| lowerer.ill_typed())?;
    let mut parts = vec![Value::Absent; data.parts.len()];
    parts[0] = Operand::integer(tag, index as u64).into();
    parts[index + 1] = fields.into();
    Ok(parts.into())
}

/// An `impl` outside the macro's sight could mean anything.
pub(super) fn require_derived(lowerer: &Lowerer, data: &Data, name: &str) -> LowerResult<()> {
    let is_ours = matches!(lowerer.program.item(data.item).scope, Scope::Library(_));
    if is_ours || data.derives.iter().any(|derived| derived == name) {
        return Ok(());
    }
    let ty = &data.name;
    Err(lowerer.unsupported(format!(
        "GPU code needs `#[derive({name})]` on `{ty}` for this"
    )))
}

/// Checks that cloning this type copies it.
pub(super) fn require_plain_clone(lowerer: &Lowerer, ty: &Type) -> LowerResult<()> {
    if let Type::Data(data) = ty {
        require_derived(lowerer, data, "Clone")?;
    }
    match ty {
        Type::Array(element, _) => require_plain_clone(lowerer, element),
        _ => ty
            .fields()
            .into_iter()
            .flatten()
            .try_for_each(|it| require_plain_clone(lowerer, it)),
    }
}

pub(super) fn default_value(lowerer: &mut Lowerer, ty: &Type) -> LowerResult {
    let all = |lowerer: &mut Lowerer, types: &[Type]| -> LowerResult<Vec<_>> {
        types.iter().map(|ty| default_value(lowerer, ty)).collect()
    };
    match ty {
        Type::Scalar(scalar) => Ok(Operand::integer(*scalar, 0).into()),
        Type::Tuple(fields) => all(lowerer, fields).map(Value::from),
        _ if let Some((element, len)) = ty.as_array() => {
            check_array_size(&lowerer.emitter, ty, len)?;
            Ok(vec![default_value(lowerer, element)?; len as usize].into())
        }
        Type::Data(data) if !data.is_enum => {
            require_derived(lowerer, data, "Default")?;
            let fields = all(lowerer, &data.parts)?;
            make_data(lowerer, data, None, fields)
        }
        Type::Data(data) if let Some(index) = default_variant(lowerer, data) => {
            make_data(lowerer, data, Some(index), Vec::new())
        }
        _ => Err(lowerer.unsupported(format!("GPU code has no default `{ty}`; write the value"))),
    }
}

fn default_variant(lowerer: &Lowerer, data: &Data) -> Option<usize> {
    let Syntax::Enum(syntax) = lowerer.program.item(data.item).syntax else {
        return None;
    };
    let is_marked =
        |variant: &syn::Variant| variant.attrs.iter().any(|it| it.path().is_ident("default"));
    syntax.variants.iter().position(is_marked)
}
