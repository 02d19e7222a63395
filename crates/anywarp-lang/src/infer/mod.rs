//! From syntax to the typed tree: resolves names and infers types in one walk, in rustc's order.
//!
//! rustc checks the same body, so this need not refuse all that is wrong. Mutability and lifetimes,
//! for example, are left to it. But valid Rust must never get another meaning here. Where code that
//! a macro cannot see might change the meaning, inference writes down what it assumed, in
//! [`Notes`](crate::notes::Notes), and `expand` has rustc confirm each note.
//!
//! A generic function is typed once for each list of arguments, as a C++ template is. So every type
//! is concrete by the end of a body. A call of a trait's member names the trait, and gets its `impl`
//! only when its own body is asked for. `bounds`, `assumptions`, `obligations`, `impls` and
//! `standard_bounds` hold all that there is of a trait solver.
//!
//! # Example
//!
//! ```text
//! fn scale(x: &mut [f32]) {
//!     let factor = 2.0;
//!     let i = 3;
//!     x[i] *= factor;
//! }
//! ```
//!
//! 1. `2.0` gets a type variable that only a float can fill, and `3` one that only an integer can.
//!    Each `let` ends with its variable still open.
//! 2. `x[i]` takes an index of any integer type, so it only records that `i` was used as one.
//! 3. `*=` unifies the type of `factor` with `f32`.
//! 4. When the body ends, an open integer that was used as an index becomes a `usize`. Any other
//!    takes Rust's default. Each literal is then rounded once, to its final type.
//! 5. The notes say that `2.0` was taken as an `f32` and `3` as a `usize`. If rustc found other
//!    types, the build would fail.
//!
//! # The parts
//!
//! | part | owns |
//! |---|---|
//! | [`InferenceContext`] | the body so far, its variables and labels in scope, and the next two parts |
//! | [`LiteralTypes`](literals::LiteralTypes) | the literals without a suffix, until they have types |
//! | [`TypeEnvironment`] | the scope of items, the generic parameters, and the next two parts |
//! | [`TypeTable`](table::TypeTable) | the type variables, and what each is bound to |
//! | [`Program`] | the items, the bodies typed so far, and the notes |
//!
//! The other files are the walk itself, with one for each kind of syntax. It starts at [`body`],
//! and goes on in `control` for blocks and `expr` for the rest. A function that builds expressions
//! takes the context, and one that only resolves types or `impl`s takes the environment.
//!
//! An error does not end the walk: see `recovery`.
//!
//! This module and `lower` call each other, because a type can hold a constant expression, as
//! `[f32; N * 2]` does, and `lower` is what evaluates one.

mod associated;
mod assumptions;
mod bounds;
mod call;
mod closure;
mod coercion;
mod context;
mod control;
mod conversions;
mod data;
mod environment;
mod expr;
mod format;
mod generics;
mod impls;
mod index;
mod inline_ptx;
mod iterator;
mod literals;
mod macros;
mod members;
mod method;
mod names;
mod obligations;
mod operator;
mod own_iterator;
mod path_resolutions;
mod pattern;
mod range;
mod recovery;
mod references;
mod resolutions;
mod scopes;
mod spelling;
mod stand_ins;
mod standard_bounds;
mod table;
mod types;
mod unsizing;

use std::borrow::Borrow;
use std::rc::Rc;

use proc_macro2::Span;
use syn::FnArg;
use syn::spanned::Spanned;

use self::assumptions::enter_definition;
use self::bounds::{note_bounds, predicates};
use self::coercion::infer_coerced;
use self::context::InferenceContext;
use self::control::infer_block;
use self::environment::TypeEnvironment;
pub(crate) use self::generics::Generic;
use self::generics::{bind_generics, generic_arguments};
use self::literals::LiteralCount;
use self::obligations::{require_bounds, solve, solve_finally};
use self::pattern::infer_irrefutable;
pub(crate) use self::recovery::refusals_under;
use self::recovery::{Calls, declare_unknown, or_unknown};
pub(crate) use self::stand_ins::type_alone;
use self::table::VariableKind;
use self::types::{check_signature, resolve_signature, resolve_type, result_type};
use crate::definition::{ItemId, Syntax, input_type, refuse_cfg};
use crate::error::{Error, Result};
use crate::hir::{Body, ExprId, Pattern, PatternId};
use crate::program::Program;
use crate::scalar::Scalar;
use crate::ty::{Instance, Type};

/// The typed body of one instance of a function or constant. Each is typed only once.
pub(crate) fn body(program: &mut Program, instance: &Instance, used_at: Span) -> Result<Rc<Body>> {
    partial_body(program, instance, used_at).and_then(whole)
}

/// Like [`body`], but it may have parts that were refused.
pub(crate) fn partial_body(
    program: &mut Program,
    instance: &Instance,
    used_at: Span,
) -> Result<Rc<Body>> {
    if let Some(body) = program.typed_body(instance) {
        return Ok(body);
    }
    let selected = impls::select(program, instance, used_at)?;
    let body = if selected == *instance {
        Rc::new(program.nested(used_at, |program| infer_body(program, instance, None))?)
    } else {
        partial_body(program, &selected, used_at)?
    };
    program.add_typed_body(instance.clone(), body.clone());
    Ok(body)
}

/// The body, unless a part of it was refused.
fn whole<B: Borrow<Body>>(body: B) -> Result<B> {
    body.borrow().refusal.clone().map_or(Ok(body), Err)
}

/// Also lists the body's `calls`, if asked to, even if it is refused.
fn infer_body(
    program: &mut Program,
    instance: &Instance,
    calls: Option<&mut Calls>,
) -> Result<Body> {
    let definition = program.item(instance.0);
    definition.refuse_cfg()?;
    let mut context = InferenceContext::new(environment_of(program, instance)?);
    note_bounds(&mut context.env, definition, &predicates(definition));
    let parts = match definition.syntax {
        Syntax::Function(signature, block) => infer_function(&mut context, signature, block),
        Syntax::Constant(ty, value) => {
            let ty = resolve_type(&mut context.env, ty);
            let ty = or_unknown(&mut context, ty);
            infer_coerced(&mut context, value, &ty).map(|root| (Vec::new(), root))
        }
        _ => Err(Error::ill_typed(definition.name.span(), "this has no body")),
    };
    if let Some(calls) = calls {
        *calls = context.calls();
    }
    let (params, root) = parts.map_err(|error| error.after(context.recovery.take_error()))?;
    context.finish(params, root)
}

/// The patterns of the parameters, and the block.
fn infer_function<'a>(
    context: &mut InferenceContext<'_, 'a>,
    signature: &'a syn::Signature,
    block: &'a syn::Block,
) -> Result<(Vec<PatternId>, ExprId)> {
    check_signature(&context.env, signature)?;
    let mut params = Vec::new();
    for input in &signature.inputs {
        let ty = resolve_type(&mut context.env, input_type(input));
        let ty = or_unknown(context, ty);
        solve(&mut context.env)?;
        match input {
            FnArg::Typed(input) => {
                let pattern = refuse_cfg(&input.attrs)
                    .and_then(|()| infer_irrefutable(context, &input.pat, &ty));
                match pattern {
                    Ok(pattern) => params.push(pattern),
                    Err(error) => {
                        context.recovery.record(error);
                        declare_unknown(context, &input.pat);
                        params.push(context.push_pattern(Pattern::Wildcard));
                    }
                }
            }
            FnArg::Receiver(receiver) => {
                let local = context.declare(&receiver.self_token.into(), ty);
                params.push(context.push_pattern(Pattern::Bind(local, None)));
            }
        }
    }
    let result = result_type(&mut context.env, &signature.output);
    let result = or_unknown(context, result);
    context.labels.enter_block(None, result.clone());
    Ok((params, infer_block(context, block, None, Some(&result))?))
}

/// Whether GPU code has the types and bounds of a generic function's signature.
pub(crate) fn knows_signature<'a>(
    program: &mut Program<'a>,
    id: ItemId,
    signature: &'a syn::Signature,
) -> bool {
    let definition = program.item(id);
    let mut env = TypeEnvironment::new(program, definition.scope, None);
    let mut check = || {
        let arguments = generic_arguments(&mut env, definition, None)?;
        *env.generics_mut() = bind_generics(&mut env, definition, &arguments)?;
        resolve_signature(&mut env, signature)
    };
    check().is_ok()
}

/// Evaluates an integer of an instance's attribute, where its const generics are in scope.
pub(crate) fn option<'a>(
    program: &mut Program<'a>,
    instance: &Instance,
    expr: &'a syn::Expr,
) -> Result<u64> {
    evaluate_constant(&mut environment_of(program, instance)?, expr, None)
}

/// The generic arguments that a kernel's attribute lists, and its parameters' types under them.
pub(crate) fn instance<'a>(
    program: &mut Program<'a>,
    id: ItemId,
    signature: &'a syn::Signature,
    listed: Option<&'a syn::AngleBracketedGenericArguments>,
) -> Result<(Vec<Generic>, Vec<Type>)> {
    let definition = program.item(id);
    let mut env = TypeEnvironment::new(program, definition.scope, None);
    let arguments = generic_arguments(&mut env, definition, listed)?;
    solve(&mut env)?;
    if arguments.iter().any(|it| env.table.kind(it).is_some()) {
        return Err(Error::unsupported_syntax(
            listed,
            "give every generic argument",
        ));
    }
    let generics = bind_generics(&mut env, definition, &arguments)?;
    require_bounds(&mut env, &generics, listed.span())?;
    *env.generics_mut() = generics;
    let (params, _) = resolve_signature(&mut env, signature)?;
    solve_finally(&mut env)?;
    let generics = env.generics().iter().map(|generic| Generic {
        argument: env.table.resolve(&generic.argument),
        ..generic.clone()
    });
    let params = params.iter().map(|ty| env.table.resolve(ty));
    Ok((generics.collect(), params.collect()))
}

/// Evaluates a constant integer or `bool`, such as an array's length.
fn evaluate_constant<'a>(
    env: &mut TypeEnvironment<'_, 'a>,
    expr: &'a syn::Expr,
    ty: Option<Scalar>,
) -> Result<u64> {
    let span = expr.span();
    env.isolated(span, |mut env| {
        let ty = ty.map_or_else(|| env.table.fresh(VariableKind::Integer), Type::from);
        let mut context = InferenceContext::new(env);
        let root = infer_coerced(&mut context, expr, &ty)?;
        // rustc need not confirm these literals: their types cannot depend on other code.
        context.literals.forget_since(LiteralCount::default());
        let body = context.finish(Vec::new(), root).and_then(whole)?;
        crate::lower::constant(context.env.program, body, span)
    })
}

/// The environment for the code of one instance.
fn environment_of<'p, 'a>(
    program: &'p mut Program<'a>,
    instance: &Instance,
) -> Result<TypeEnvironment<'p, 'a>> {
    let (id, arguments) = instance;
    let definition = program.item(*id);
    let mut env = TypeEnvironment::new(program, definition.scope, Some(definition.name));
    enter_definition(&mut env, definition, arguments)?;
    Ok(env)
}
