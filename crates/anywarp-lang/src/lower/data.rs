//! Values of structs and enums, and what their derived traits mean.

use super::value::Value;
use super::{LowerResult, Lowerer};
use crate::definition::Syntax;
use crate::hir::Record;
use crate::ir::Operand;
use crate::program::Scope;
use crate::ty::{Data, Type};

impl Lowerer<'_, '_> {
    pub(super) fn record(&mut self, record: &Record, ty: &Type) -> LowerResult {
        let Type::Data(data) = ty else {
            return Err(self.ill_typed());
        };
        let types = match record.variant {
            Some(index) => data.parts[index + 1].fields().unwrap_or_default(),
            None => &data.parts,
        };
        let mut fields = vec![Value::Undefined; types.len()];
        for &(position, value) in &record.fields {
            fields[position] = self.expr(value)?;
        }
        if let Some(base) = record.base {
            let base = self.expr(base)?;
            for (position, field) in fields.iter_mut().enumerate() {
                if *field == Value::Undefined {
                    *field = base.part(position).ok_or_else(|| self.ill_typed())?.clone();
                }
            }
        }
        self.make(data, record.variant, fields)
    }

    fn make(&mut self, data: &Data, variant: Option<usize>, fields: Vec<Value>) -> LowerResult {
        let name = self.program.item(data.item).name;
        self.program.notes.undropped.insert(name);
        let Some(index) = variant else {
            return Ok(fields.into());
        };
        let tag = data.parts[0].as_scalar().ok_or_else(|| self.ill_typed())?;
        let mut parts = vec![Value::Absent; data.parts.len()];
        parts[0] = Operand::integer(tag, index as u64).into();
        parts[index + 1] = fields.into();
        Ok(parts.into())
    }

    /// An `impl` outside the macro's sight could mean anything.
    pub(super) fn require_derived(&self, data: &Data, name: &str) -> LowerResult<()> {
        let is_ours = matches!(self.program.item(data.item).scope, Scope::Library(_));
        if is_ours || data.derives.iter().any(|derived| derived == name) {
            return Ok(());
        }
        let ty = &data.name;
        Err(self.unsupported(format!(
            "GPU code needs `#[derive({name})]` on `{ty}` for this"
        )))
    }

    /// Checks that cloning this type copies it.
    pub(super) fn require_plain_clone(&self, ty: &Type) -> LowerResult<()> {
        if let Type::Data(data) = ty {
            self.require_derived(data, "Clone")?;
        }
        match ty {
            Type::Array(element, _) => self.require_plain_clone(element),
            _ => ty
                .fields()
                .into_iter()
                .flatten()
                .try_for_each(|it| self.require_plain_clone(it)),
        }
    }

    pub(super) fn default_value(&mut self, ty: &Type) -> LowerResult {
        let all = |this: &mut Self, types: &[Type]| -> LowerResult<Vec<_>> {
            types.iter().map(|ty| this.default_value(ty)).collect()
        };
        match ty {
            Type::Scalar(scalar) => Ok(Operand::integer(*scalar, 0).into()),
            Type::Tuple(fields) => all(self, fields).map(Value::from),
            _ if let Some((element, len)) = ty.as_array() => {
                self.check_array_size(ty, len)?;
                Ok(vec![self.default_value(element)?; len as usize].into())
            }
            Type::Data(data) if !data.is_enum => {
                self.require_derived(data, "Default")?;
                let fields = all(self, &data.parts)?;
                self.make(data, None, fields)
            }
            Type::Data(data) if let Some(index) = self.default_variant(data) => {
                self.make(data, Some(index), Vec::new())
            }
            _ => Err(self.unsupported(format!("GPU code has no default `{ty}`; write the value"))),
        }
    }

    fn default_variant(&self, data: &Data) -> Option<usize> {
        let Syntax::Enum(syntax) = self.program.item(data.item).syntax else {
            return None;
        };
        let is_marked =
            |variant: &syn::Variant| variant.attrs.iter().any(|it| it.path().is_ident("default"));
        syntax.variants.iter().position(is_marked)
    }
}
