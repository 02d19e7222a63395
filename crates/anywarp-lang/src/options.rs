//! The arguments of `#[gpu_kernel(...)]`.

use proc_macro2::{Span, TokenStream};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{AngleBracketedGenericArguments, Error, Expr, Result, Token};

use crate::fragments;

const USAGE: &str = "the options are `block_size`, `cluster_size`, `threads`, `blocks`, `shared_bytes`, `min_blocks` and `instances`";

pub(crate) struct Options {
    /// One extent for a 1-D kernel; two or three for one whose `launch` takes a grid.
    pub(crate) block_size: Vec<Expr>,
    /// Up to three extents, in blocks.
    pub(crate) cluster_size: Vec<Expr>,
    pub(crate) size: Option<Size>,
    pub(crate) shared_bytes: Option<Expr>,
    pub(crate) min_blocks: Option<Expr>,
    pub(crate) instances: Vec<AngleBracketedGenericArguments>,
}

/// How much a 1-D `launch` starts, as an expression of the parameters that the host evaluates.
#[derive(Clone)]
pub(crate) enum Size {
    Threads(Expr),
    Blocks(Expr),
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream, kernel: Span) -> Result<Self> {
        let (mut block_size, mut size, mut shared_bytes, mut min_blocks, mut instances) =
            Default::default();
        let mut cluster_size = None;
        let parser = syn::meta::parser(|option| {
            let name = option.path.require_ident()?.to_string();
            let repeated = match name.as_str() {
                "block_size" => Option::replace(&mut block_size, expression(&option)?).is_some(),
                "cluster_size" => cluster_size.replace(expression(&option)?).is_some(),
                "threads" => {
                    Option::replace(&mut size, Size::Threads(expression(&option)?)).is_some()
                }
                "blocks" => {
                    Option::replace(&mut size, Size::Blocks(expression(&option)?)).is_some()
                }
                "shared_bytes" => {
                    Option::replace(&mut shared_bytes, expression(&option)?).is_some()
                }
                "min_blocks" => Option::replace(&mut min_blocks, expression(&option)?).is_some(),
                "instances" => {
                    let value = option.value()?;
                    let list;
                    syn::bracketed!(list in value);
                    Option::replace(
                        &mut instances,
                        Punctuated::<_, Token![,]>::parse_terminated(&list)?,
                    )
                    .is_some()
                }
                _ => return Err(option.error(USAGE)),
            };
            if repeated {
                Err(option.error("this is already set"))
            } else {
                Ok(())
            }
        });
        parser.parse2(tokens)?;

        let block_size = extents(block_size.ok_or_else(|| {
            Error::new(
                kernel,
                "give the block's size: `#[gpu_kernel(block_size = 256)]`",
            )
        })?)?;
        let cluster_size = cluster_size.map_or(Ok(Vec::new()), extents)?;
        if let (Some(Size::Threads(expr) | Size::Blocks(expr)), true) =
            (&size, block_size.len() > 1)
        {
            return Err(Error::new_spanned(
                expr,
                "with a tuple as `block_size`, `launch` takes the grid; remove this",
            ));
        }
        let instances = instances.into_iter().flatten().collect();
        Ok(Self {
            block_size,
            cluster_size,
            size,
            shared_bytes,
            min_blocks,
            instances,
        })
    }
}

fn extents(shape: Expr) -> Result<Vec<Expr>> {
    match shape {
        Expr::Tuple(tuple) if (2..=3).contains(&tuple.elems.len()) => {
            Ok(tuple.elems.into_iter().collect())
        }
        Expr::Tuple(tuple) => Err(Error::new_spanned(
            tuple,
            "write `N`, `(X, Y)` or `(X, Y, Z)`",
        )),
        extent => Ok(vec![extent]),
    }
}

fn expression(option: &ParseNestedMeta) -> Result<Expr> {
    let mut expr = option.value()?.parse()?;
    fragments::ungroup(&mut expr);
    Ok(expr)
}
