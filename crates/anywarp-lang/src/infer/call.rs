//! Calls of functions and overloaded operators, and their arguments.

use proc_macro2::Span;
use syn::{AngleBracketedGenericArguments, Expr, RangeLimits};

use super::bounds::operator_trait;
use super::closure::infer_closure_call;
use super::coercion::{coerce, infer_coerced, infer_optional};
use super::context::InferenceContext;
use super::data::construct;
use super::environment::TypeEnvironment;
use super::expr::{infer_expr, push_borrow};
use super::generics::{Generics, bind_generics, bind_subject, generic_arguments};
use super::macros::infer_macro_call;
use super::members::find_operator;
use super::names::{Named, resolve_claimed_path};
use super::obligations::require_bounds;
use super::references::check_header;
use super::types::resolve_signature;
use super::unsizing::note_unsized_arguments;
use crate::definition::{ItemId, input_type};
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind, Range};
use crate::library::LibraryFile;
use crate::syntax::is_kernel_attribute;
use crate::ty::{Instance, Type};

/// A function about to be called.
pub(super) struct Callee<'a> {
    pub(super) function: ItemId,
    pub(super) turbofish: Option<&'a AngleBracketedGenericArguments>,
    /// The type that stands for `Self` or, in a library function of a scalar, for `T`.
    pub(super) self_type: Option<Type>,
    /// The arguments of its trait, from `Self` on, if they were written.
    pub(super) trait_arguments: Vec<Type>,
    pub(super) span: Span,
}

impl Callee<'_> {
    pub(super) fn new(function: ItemId, self_type: Option<Type>, span: Span) -> Self {
        Self {
            function,
            turbofish: None,
            self_type,
            trait_arguments: Vec::new(),
            span,
        }
    }
}

/// A function with its generic arguments, which may still be open.
pub(super) struct Signature {
    pub(super) instance: Instance,
    pub(super) params: Vec<Type>,
    pub(super) result: Type,
    /// Whether the first parameter is mutable, if it is written as a reference.
    borrows_first: Option<bool>,
}

pub(super) fn infer_call<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &'a syn::ExprCall,
) -> Result<ExprId> {
    let func = &*call.func;
    let written: Vec<_> = call.args.iter().collect();
    let named = match func {
        Expr::Path(path) => resolve_claimed_path(context, func, path)?,
        Expr::Macro(callee) => return infer_macro_call(context, &callee.mac, written),
        _ => Named::Value(infer_expr(context, func)?),
    };
    match named {
        Named::Value(closure) => infer_closure_call(context, closure, &written),
        Named::Function(callee, _) => apply(context, callee, Vec::new(), &written),
        Named::Constructor(constructor) => {
            let span = call.paren_token.span.open();
            let fields = infer_arguments(context, &written, &constructor.field_types, span)?;
            Ok(construct(context, constructor, fields, span))
        }
    }
}

pub(super) fn library_call(
    context: &mut InferenceContext,
    file: LibraryFile,
    name: &str,
    given: Vec<ExprId>,
    span: Span,
) -> Result<ExprId> {
    let function = context.env.program.library(&[file], name);
    let function = function.expect("the library has what the compiler calls");
    apply(context, Callee::new(function, None, span), given, &[])
}

/// Calls the `impl` of an operator, whose function has this name.
pub(super) fn call_overloaded(
    context: &mut InferenceContext,
    name: &str,
    mut operands: Vec<ExprId>,
    span: Span,
) -> Result<ExprId> {
    let types: Vec<_> = operands.iter().map(|&it| context.type_of(it)).collect();
    let signature = instantiate_operator(&mut context.env, name, &types[0], types.get(1), span)?;
    if name.ends_with("_assign") {
        operands[0] = push_borrow(context, operands[0], true);
    }
    let pairs = operands.into_iter().zip(&signature.params);
    let args = pairs
        .map(|(operand, ty)| coerce(context, operand, ty))
        .collect::<Result<_>>()?;
    Ok(finish_call(context, signature, args, span))
}

/// The function of this name in the `impl` of an operator for these operands.
pub(super) fn instantiate_operator(
    env: &mut TypeEnvironment,
    name: &str,
    left: &Type,
    right: Option<&Type>,
    span: Span,
) -> Result<Signature> {
    let function = find_operator(env, name, left, right, span)?;
    if let Some(expected) = operator_trait(name) {
        env.require_impl_of(env.program.item(function), &expected);
    }
    instantiate(env, Callee::new(function, Some(left.clone()), span))
}

/// Calls with the arguments that are `given`, of which the first is a receiver, and then those
/// that are `written`.
pub(super) fn apply<'a>(
    context: &mut InferenceContext<'_, 'a>,
    callee: Callee<'a>,
    mut given: Vec<ExprId>,
    written: &[&'a Expr],
) -> Result<ExprId> {
    let span = callee.span;
    let signature = instantiate(&mut context.env, callee)?;
    if let (Some(receiver), Some(mutable)) = (given.first_mut(), signature.borrows_first) {
        *receiver = push_borrow(context, *receiver, mutable);
    }
    let Some((first, rest)) = signature.params.split_at_checked(given.len()) else {
        return Err(Error::ill_typed(span, "wrong number of arguments"));
    };
    for (arg, param) in given.iter_mut().zip(first) {
        *arg = coerce(context, *arg, param)?;
    }
    given.extend(infer_arguments(context, written, rest, span)?);
    Ok(finish_call(context, signature, given, span))
}

/// As in rustc, closures are typed last, so that the other arguments tell what they take.
pub(super) fn infer_arguments<'a>(
    context: &mut InferenceContext<'_, 'a>,
    written: &[&'a Expr],
    params: &[Type],
    span: Span,
) -> Result<Vec<ExprId>> {
    if written.len() != params.len() {
        return Err(Error::ill_typed(span, "wrong number of arguments"));
    }
    let mut order: Vec<_> = (0..written.len()).collect();
    order.sort_by_key(|&position| matches!(written[position], Expr::Closure(_)));
    let mut args = vec![None; written.len()];
    for position in order {
        args[position] = Some(infer_coerced(
            context,
            written[position],
            &params[position],
        )?);
    }
    Ok(args.into_iter().flatten().collect())
}

pub(super) fn instantiate<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    callee: Callee<'a>,
) -> Result<Signature> {
    let definition = env.program.item(callee.function);
    let span = callee.span;
    let Some(syntax) = definition.signature() else {
        return Err(Error::ill_typed(span, "this is no function"));
    };
    if definition.attributes.iter().any(is_kernel_attribute) {
        let message = "a kernel cannot be called; move the shared code into a plain `fn`";
        return Err(Error::unsupported(span, message));
    }
    if definition.is_internal && !env.in_library() {
        let message = "GPU code cannot see this; write it as a `fn` with `#[gpu]`";
        return Err(Error::unsupported(span, message));
    }
    let (arguments, generics) = open_arguments(env, &callee)?;
    let (params, result) = env.within(definition.scope, generics, |env| {
        resolve_signature(env, syntax)
    })?;
    let borrows_first = match syntax.inputs.first().map(input_type) {
        Some(syn::Type::Reference(reference)) => Some(reference.mutability.is_some()),
        _ => None,
    };
    Ok(Signature {
        instance: (callee.function, arguments),
        params,
        result,
        borrows_first,
    })
}

/// The generic arguments of a function or a constant, as far as its path gives them.
pub(super) fn open_arguments<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    callee: &Callee<'a>,
) -> Result<(Vec<Type>, Generics)> {
    let definition = env.program.item(callee.function);
    let mut arguments = generic_arguments(env, definition, callee.turbofish)?;
    let written = callee.trait_arguments.iter().cloned();
    arguments.splice(..callee.trait_arguments.len(), written);
    let generics = bind_generics(env, definition, &arguments)?;
    // An `impl Mul<u32>` gives a literal its type, and rustc may see an `impl Mul<i32>` as well.
    let implementation = definition.implementation();
    env.has_guessed_number |= implementation.is_some_and(|it| it.trait_.is_some());
    check_header(env, definition, &generics, callee.span)?;
    note_unsized_arguments(env, definition, &generics, callee.span);
    bind_subject(env, &generics, callee.self_type.clone(), callee.span)?;
    require_bounds(env, &generics, callee.span)?;
    Ok((arguments, generics))
}

pub(super) fn finish_call(
    context: &mut InferenceContext,
    signature: Signature,
    args: Vec<ExprId>,
    span: Span,
) -> ExprId {
    context.push(
        ExprKind::Call(signature.instance, args),
        signature.result,
        span,
    )
}

/// A range whose ends have this type.
pub(super) fn infer_range<'a>(
    context: &mut InferenceContext<'_, 'a>,
    range: &'a syn::ExprRange,
    ty: &Type,
) -> Result<Range> {
    Ok(Range {
        start: infer_optional(context, range.start.as_deref(), ty)?,
        end: infer_optional(context, range.end.as_deref(), ty)?,
        inclusive: matches!(range.limits, RangeLimits::Closed(_)),
    })
}
