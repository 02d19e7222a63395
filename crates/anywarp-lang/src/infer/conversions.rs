//! `from` and `into` between a number or a standard type, and a type of the user's.
//!
//! Both are typed as the library's functions, since the other type is often known only later. When
//! lowering asks for their body, they get that of the user's `impl From`.

use proc_macro2::Span;

use super::call::{Callee, instantiate};
use super::environment::TypeEnvironment;
use super::members::find_conversion;
use super::obligations::solve_finally;
use crate::definition::Scope;
use crate::error::{Error, Result};
use crate::library::LibraryFile;
use crate::program::Program;
use crate::ty::{Instance, Type};

/// The code that runs for an instance, if that is a conversion with a type of the user's in it.
pub(super) fn select_conversion(
    program: &mut Program,
    (id, arguments): &Instance,
    span: Span,
) -> Result<Option<Instance>> {
    let definition = program.item(*id);
    let is_conversion = definition.scope == Scope::Library(LibraryFile::Number)
        && (definition.name == "from" || definition.name == "into");
    let is_users = |ty: &Type| matches!(ty, Type::Data(data) if !data.is_standard);
    let (true, [target, source]) = (is_conversion, arguments.as_slice()) else {
        return Ok(None);
    };
    if !is_users(target) && !is_users(source) {
        return Ok(None);
    }
    if target == source {
        let unchanged = program.library(&[LibraryFile::Number], "unchanged");
        return Ok(unchanged.map(|id| (id, vec![source.clone()])));
    }
    let env = &mut TypeEnvironment::new(program, definition.scope, None);
    let Some(function) = find_conversion(env, target, source, span)? else {
        let message = format!(
            "GPU code sees no `impl From<{source}> for {target}`; if there is one, put `#[gpu]` on it"
        );
        return Err(Error::unsupported(span, message));
    };
    env.require_impl_of(env.program.item(function), "From");
    let signature = instantiate(env, Callee::new(function, Some(target.clone()), span))?;
    env.table
        .unify_all(&signature.params, std::slice::from_ref(source));
    solve_finally(env)?;
    let arguments = signature.instance.1.iter().map(|it| env.table.resolve(it));
    Ok(Some((function, arguments.collect())))
}
