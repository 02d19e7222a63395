//! Format strings, which `println!` and `ptx_asm!` share with Rust's own macros.

use syn::LitStr;

use crate::error::{Error, Result};
use crate::hir::FormatPiece;

/// Splits a format at its placeholders.
///
/// `next` is the position that `{}` stands for, and `position_of` finds that of a name.
pub(super) fn parse_format(
    format: &LitStr,
    next: &mut usize,
    mut position_of: impl FnMut(&str) -> Result<usize>,
) -> Result<Vec<FormatPiece>> {
    let mut pieces = Vec::new();
    let value = format.value();
    let mut rest = value.as_str();
    while let Some(brace) = rest.find(['{', '}']) {
        let (text, after) = rest.split_at(brace);
        if after.starts_with("{{") || after.starts_with("}}") {
            pieces.push(FormatPiece::Text(rest[..=brace].to_owned()));
            rest = &after[2..];
            continue;
        }
        let placeholder = after.strip_prefix('{').and_then(|it| it.split_once('}'));
        let (inside, after) = placeholder.ok_or_else(|| {
            let message = "this brace has no partner; write `{{` or `}}` for a brace itself";
            Error::ill_typed(format.span(), message)
        })?;
        let (name, options) = inside.split_once(':').unwrap_or((inside, ""));
        let position = match name.parse() {
            Ok(position) => position,
            Err(_) if name.is_empty() => {
                *next += 1;
                *next - 1
            }
            Err(_) => position_of(name)?,
        };
        pieces.extend([
            FormatPiece::Text(text.to_owned()),
            FormatPiece::Argument(position, options.to_owned()),
        ]);
        rest = after;
    }
    pieces.push(FormatPiece::Text(rest.to_owned()));
    Ok(pieces)
}
