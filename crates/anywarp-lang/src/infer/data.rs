//! Structs and enums: their types, constructors and fields.
//!
//! `Option` and `Ordering` are enums of the library.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{AngleBracketedGenericArguments, Fields, Member};

use super::coercion::{autoderef, infer_coerced, infer_optional};
use super::context::InferenceContext;
use super::control::label_type;
use super::environment::TypeEnvironment;
use super::evaluate_constant;
use super::expr::infer_expr;
use super::generics::{Generics, bind_generics, generic_arguments};
use super::names::{Named, push_number, resolve_path};
use super::types::resolve_type;
use crate::definition::{ItemId, Scope, Syntax, refuse_cfg};
use crate::error::{Error, Result};
use crate::hir::{Arm, ExprId, ExprKind, Label, Pattern, Record};
use crate::scalar::{Number, Scalar};
use crate::syntax::name_of;
use crate::ty::{Data, Type};

/// A struct, or one variant of an enum.
pub(super) struct Constructor<'a> {
    pub(super) ty: Type,
    pub(super) variant: Option<usize>,
    pub(super) fields: &'a Fields,
    pub(super) field_types: Vec<Type>,
}

impl Constructor<'_> {
    pub(super) fn position(&self, member: &Member) -> Result<usize> {
        let is_wanted = |field| match (&field, member) {
            (Member::Named(field), Member::Named(name)) => name_of(field) == name_of(name),
            _ => field == *member,
        };
        let position = self.fields.members().position(is_wanted);
        position.ok_or_else(|| Error::ill_typed(member.span(), "no such field"))
    }
}

/// The type that a struct, an enum or an alias names.
pub(super) fn declared_type<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    item: ItemId,
    written: Option<&'a AngleBracketedGenericArguments>,
) -> Result<Type> {
    let definition = env.program.item(item);
    definition.refuse_cfg()?;
    let arguments = generic_arguments(env, definition, written)?;
    let generics = bind_generics(env, definition, &arguments)?;
    env.within_type(definition.scope, generics, |env| {
        let parts = match definition.syntax {
            Syntax::Alias(alias) => return resolve_type(env, &alias.ty),
            Syntax::Struct(data) => field_types(env, &data.fields)?,
            Syntax::Enum(data) => enum_parts(env, data)?,
            _ => return Err(Error::ill_typed(definition.name.span(), "this is no type")),
        };
        let data = Data {
            item,
            name: name_of(definition.name).into(),
            is_enum: matches!(definition.syntax, Syntax::Enum(_)),
            is_standard: matches!(definition.scope, Scope::Library(_)),
            derives: definition.listed_in("derive").into(),
            least_align: definition.least_align(),
            arguments,
            parts,
        };
        Ok(Type::Data(data.into()))
    })
}

fn field_types<'a>(env: &mut TypeEnvironment<'_, 'a>, fields: &'a Fields) -> Result<Vec<Type>> {
    let field_type = |field: &'a syn::Field| {
        refuse_cfg(&field.attrs)?;
        resolve_type(env, &field.ty)
    };
    fields.iter().map(field_type).collect()
}

fn enum_parts<'a>(env: &mut TypeEnvironment<'_, 'a>, data: &'a syn::ItemEnum) -> Result<Vec<Type>> {
    // A predicate tells two variants apart with no comparison.
    let mut parts = vec![match data.variants.len() {
        2 => Type::BOOL,
        _ => Scalar::U32.into(),
    }];
    for variant in &data.variants {
        refuse_cfg(&variant.attrs)?;
        parts.push(Type::Tuple(field_types(env, &variant.fields)?.into()));
    }
    Ok(parts)
}

/// A struct's constructor or, given a name, that of an enum's variant.
pub(super) fn find_constructor<'a>(
    env: &TypeEnvironment<'_, 'a>,
    ty: &Type,
    variant: Option<&str>,
) -> Option<Constructor<'a>> {
    let Type::Data(data) = &env.table.shallow(ty) else {
        return None;
    };
    let (variant, fields, types) = match (env.program.item(data.item).syntax, variant) {
        (Syntax::Struct(syntax), None) => (None, &syntax.fields, data.parts.as_slice()),
        (Syntax::Enum(syntax), Some(name)) => {
            let mut variants = syntax.variants.iter().enumerate();
            let (index, variant) = variants.find(|(_, it)| name_of(&it.ident) == name)?;
            (
                Some(index),
                &variant.fields,
                data.parts[index + 1].fields()?,
            )
        }
        _ => return None,
    };
    Some(Constructor {
        ty: ty.clone(),
        variant,
        fields,
        field_types: types.to_vec(),
    })
}

/// What stands before the braces or parentheses of a literal or a pattern.
pub(super) fn constructor_at<'a>(
    context: &mut InferenceContext<'_, 'a>,
    path: &'a syn::Path,
) -> Result<Constructor<'a>> {
    match resolve_path(context, None, path)? {
        Named::Constructor(constructor) => Ok(constructor),
        _ => Err(Error::ill_typed(
            path.span(),
            "this is no struct or variant",
        )),
    }
}

/// Builds a value from all of its fields, in order.
pub(super) fn construct(
    context: &mut InferenceContext,
    of: Constructor,
    fields: Vec<ExprId>,
    span: Span,
) -> ExprId {
    let record = Record {
        variant: of.variant,
        fields: fields.into_iter().enumerate().collect(),
        base: None,
    };
    context.push(ExprKind::Record(record), of.ty, span)
}

pub(super) fn infer_struct_literal<'a>(
    context: &mut InferenceContext<'_, 'a>,
    literal: &'a syn::ExprStruct,
) -> Result<ExprId> {
    let constructor = constructor_at(context, &literal.path)?;
    let mut fields = Vec::new();
    for field in &literal.fields {
        refuse_cfg(&field.attrs)?;
        let position = constructor.position(&field.member)?;
        let value = infer_coerced(context, &field.expr, &constructor.field_types[position])?;
        fields.push((position, value));
    }
    let record = Record {
        variant: constructor.variant,
        fields,
        base: infer_optional(context, literal.rest.as_deref(), &constructor.ty)?,
    };
    let span = literal.brace_token.span.open();
    Ok(context.push(ExprKind::Record(record), constructor.ty, span))
}

pub(super) fn infer_field<'a>(
    context: &mut InferenceContext<'_, 'a>,
    field: &'a syn::ExprField,
) -> Result<ExprId> {
    let base = infer_expr(context, &field.base)?;
    let base = autoderef(context, base);
    let ty = context.type_of(base);
    let span = field.member.span();
    let position = match (find_constructor(&context.env, &ty, None), &field.member) {
        (Some(constructor), member) => Some(constructor.position(member)?),
        (None, Member::Unnamed(member)) => Some(member.index as usize),
        (None, Member::Named(_)) => None,
    };
    let found = position.and_then(|position| Some((position, ty.fields()?.get(position)?)));
    let (position, ty) = found.ok_or_else(|| Error::ill_typed(span, "no such field"))?;
    Ok(context.push(ExprKind::Field(base, position), ty.clone(), span))
}

/// The number that `as` sees in an enum. Anything else stays as it is.
pub(super) fn discriminant(context: &mut InferenceContext, value: ExprId) -> Result<ExprId> {
    let Type::Data(data) = context.type_of(value) else {
        return Ok(value);
    };
    let definition = context.env.program.item(data.item);
    let span = context.span_of(value);
    let Syntax::Enum(syntax) = definition.syntax else {
        return Ok(value);
    };
    // The library writes `try_from` with `as`, which is not what an `impl TryFrom` of the user's does.
    if context.env.in_library() && context.env.program.library_files_of(data.item).is_empty() {
        let message = "GPU code converts only numbers with `try_from`; write `as`, or call a `fn`";
        return Ok(context.push(ExprKind::Refuse(message.into()), Scalar::U32.into(), span));
    }
    let tag = context.push(ExprKind::Field(value, 0), data.parts[0].clone(), span);
    if syntax.variants.iter().all(|it| it.discriminant.is_none()) {
        return Ok(tag);
    }

    let repr = definition.listed_in("repr");
    let ty = repr.iter().find_map(|name| Scalar::from_name(name));
    let ty = ty.unwrap_or(Scalar::Isize);
    let mut arms = Vec::new();
    let mut next = 0;
    for (index, variant) in syntax.variants.iter().enumerate() {
        if let Some((_, written)) = &variant.discriminant {
            next = context
                .env
                .within(definition.scope, Generics::default(), |env| {
                    evaluate_constant(env, written, Some(ty))
                })?;
        }
        let body = push_number(context, Number::from_bits(ty, next), span);
        arms.push(make_arm(context, Pattern::Variant(index, Vec::new()), body));
        next = next.wrapping_add(1);
    }
    Ok(context.push(ExprKind::Match { value, arms }, ty.into(), span))
}

/// `value?`, as `match value { Some(content) => content, None => return None }`, or likewise with
/// `Ok` and `Err`. The error is not converted.
pub(super) fn infer_try<'a>(
    context: &mut InferenceContext<'_, 'a>,
    question: &'a syn::ExprTry,
) -> Result<ExprId> {
    let value = infer_expr(context, &question.expr)?;
    let span = question.question_token.span;
    let (found, returned) = (
        context.type_of(value),
        label_type(context, Label::RETURN, span)?,
    );
    let variant = |ty, name| find_constructor(&context.env, ty, Some(name));
    let variants = [("Some", "None"), ("Ok", "Err")]
        .into_iter()
        .find_map(|(success, failure)| {
            Some((
                variant(&found, success)?,
                variant(&found, failure)?,
                variant(&returned, failure)?,
            ))
        });
    let Some((success, failure, returned)) = variants else {
        let message = "in GPU code, `?` takes an `Option` or a `Result`, in a function that is declared to return one";
        return Err(Error::unsupported(span, message));
    };
    let (Some(variant), Some(failed), [ty]) = (
        success.variant,
        failure.variant,
        success.field_types.as_slice(),
    ) else {
        return Err(Error::ill_typed(span, "this is no `Option` or `Result`"));
    };
    let (mut bindings, mut errors) = (Vec::new(), Vec::new());
    for (ty, expected) in failure.field_types.iter().zip(&returned.field_types) {
        context.unify(ty, expected, span)?;
        let (binding, error) = context.unnamed_variable(ty, span);
        bindings.push(binding);
        errors.push(error);
    }
    let (binding, content) = context.unnamed_variable(ty, span);
    let leave = ExprKind::Break {
        label: Label::RETURN,
        value: Some(construct(context, returned, errors, span)),
    };
    let leave = context.push(leave, ty.clone(), span);
    let arms = vec![
        make_arm(context, Pattern::Variant(variant, vec![binding]), content),
        make_arm(context, Pattern::Variant(failed, bindings), leave),
    ];
    Ok(context.push(ExprKind::Match { value, arms }, ty.clone(), span))
}

fn make_arm(context: &mut InferenceContext, pattern: Pattern, body: ExprId) -> Arm {
    Arm {
        pattern: context.push_pattern(pattern),
        guard: None,
        body,
    }
}
