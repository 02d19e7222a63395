//! What takes the place of a function that cannot be lowered, so that the rest of its module loads.
//!
//! A stub has the function's parameters, and one `trap` at the place of the error. It never runs,
//! because every kernel that reaches it is refused. The `trap` is what gives the error a line in
//! the source.

use super::Summary;
use super::builder::Builder;
use super::declarations;
use super::globals::Globals;
use crate::error::{ParseError, Result};
use crate::ir::{Function, Op};
use crate::syntax::{self, Statement};

pub(super) fn build<'a>(
    globals: &mut Globals<'a>,
    source: &'a syntax::Function<'a>,
    error: ParseError,
) -> Result<(Function, Summary)> {
    let mut builder = Builder::new(globals, source);
    if declarations::signature(&mut builder).is_err() {
        // The parameters are what is at fault, so the stub goes without.
        builder = Builder::new(globals, source);
    }
    add_locs(
        &mut builder,
        source.body.as_deref().unwrap_or_default(),
        &error,
    );
    builder.code.set_line(error.line);
    builder.code.emit(Op::Trap, &[], &[]);
    let (function, mut summary) = builder.run_passes()?;
    summary.error = Some(error);
    Ok((function, summary))
}

/// Adds the `.loc` directives that come before the error, and says whether it was reached.
fn add_locs(builder: &mut Builder<'_, '_>, body: &[Statement<'_>], error: &ParseError) -> bool {
    body.iter().any(|statement| match statement {
        Statement::Scope(inner) => add_locs(builder, inner, error),
        Statement::Loc(loc) => {
            builder.code.add_loc(*loc);
            false
        }
        Statement::Instruction(instruction) => instruction.position.line >= error.line,
        Statement::Malformed(malformed) => malformed.line >= error.line,
        _ => false,
    })
}
