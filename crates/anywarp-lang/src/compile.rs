//! One kernel, from its signature and options to the PTX of each of its instances.

use std::collections::HashSet;

use syn::{Expr, FnArg, ItemFn, ReturnType};

use crate::bodies::{self, TargetBody};
use crate::definition::ItemId;
use crate::error::{Error, Result};
use crate::infer;
use crate::launch_size::Counted;
use crate::lower;
use crate::options::{Options, Size};
use crate::parameter::{Parameter, parameters};
use crate::program::Program;
use crate::scalar::Scalar;
use crate::syntax::name_of;
use crate::ty::{Instance, Type};

/// A kernel's host interface, which is known even if its body is refused.
pub(crate) struct Kernel {
    pub(crate) instances: Vec<KernelInstance>,
    pub(crate) extent: Extent,
    pub(crate) shared_bytes: Option<Expr>,
}

/// How `launch` knows how much to start.
pub(crate) enum Extent {
    Size(Box<Size>),
    /// It takes a grid.
    Grid,
    /// It does not, for this reason, so only `launch_on` can be called.
    Unknown(String),
}

/// A kernel with one list of generic arguments.
pub(crate) struct KernelInstance {
    /// The arguments as the attribute has them.
    pub(crate) listed: Option<syn::AngleBracketedGenericArguments>,
    pub(crate) generics: Vec<infer::Generic>,
    pub(crate) params: Vec<Parameter>,
    pub(crate) compiled: Result<Compiled>,
}

pub(crate) struct Compiled {
    pub(crate) entry: String,
    pub(crate) block: [u32; 3],
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) bodies: Vec<TargetBody>,
}

/// It fails only if the kernel has no host interface. The errors of its body are then included.
pub(crate) fn kernel<'a>(
    program: &mut Program<'a>,
    id: ItemId,
    function: &'a ItemFn,
    options: &'a Options,
) -> Result<Kernel> {
    compile_instances(program, id, function, options).map_err(|error| {
        let in_body = match program.item(id).is_generic() {
            true => infer::type_alone(program, id).err(),
            false => infer::refusals_under(program, &(id, Vec::new()), function.sig.ident.span()),
        };
        in_body
            .into_iter()
            .fold(error, |all, it| it.after(Some(all)))
    })
}

fn compile_instances<'a>(
    program: &mut Program<'a>,
    id: ItemId,
    function: &'a ItemFn,
    options: &'a Options,
) -> Result<Kernel> {
    let signature = &function.sig;
    if let ReturnType::Type(_, ty) = &signature.output
        && !matches!(&**ty, syn::Type::Tuple(unit) if unit.elems.is_empty())
    {
        return Err(Error::unsupported_syntax(
            ty,
            "a kernel returns nothing; write results to a `&mut [T]`",
        ));
    }
    let generics = &signature.generics;
    let is_generic = program.item(id).is_generic();
    if is_generic && options.instances.is_empty() {
        let message =
            "list the generic arguments to compile for, as in `instances = [<f32, 4>, <f16, 8>]`";
        return Err(Error::unsupported_syntax(generics, message));
    }

    let mut instances = Vec::new();
    let mut seen = HashSet::new();
    for listed in options
        .instances
        .iter()
        .map(Some)
        .chain((!is_generic).then_some(None))
    {
        let (generics, types) = infer::instance(program, id, signature, listed)?;
        let is_listable = |ty: &Type| ty.layout().is_some() || matches!(ty, Type::Const(_));
        if let Some(generic) = generics.iter().find(|it| !is_listable(&it.argument)) {
            let message = format!(
                "a kernel's generic arguments cannot hold references or closures, as `{}` does; \
                 pass a struct that has a method",
                generic.argument
            );
            return Err(Error::unsupported_syntax(listed, message));
        }
        let instance = (
            id,
            generics
                .iter()
                .map(|generic| generic.argument.clone())
                .collect(),
        );
        if !seen.insert(instance.clone()) {
            return Err(Error::unsupported_syntax(
                listed,
                "this instance is already listed",
            ));
        }
        let params = parameters(program, function, &types)?;
        let compiled = compile(program, &instance, function, options, &params).map_err(|error| {
            error.after(infer::refusals_under(
                program,
                &instance,
                signature.ident.span(),
            ))
        });
        instances.push(KernelInstance {
            listed: listed.cloned(),
            generics,
            params,
            compiled,
        });
    }
    let extent = match &options.size {
        Some(size) => Extent::Size(size.clone().into()),
        None if options.block_size.len() == 1 => implied_size(function, &instances),
        None => Extent::Grid,
    };
    Ok(Kernel {
        instances,
        extent,
        shared_bytes: options.shared_bytes.clone(),
    })
}

/// A lone `u32` is the number of threads if the kernel treats it so. Any guess could silently start
/// too few.
fn implied_size(function: &ItemFn, instances: &[KernelInstance]) -> Extent {
    let is_generic = |ty: &syn::Type| {
        let name = quote::quote!(#ty).to_string();
        function
            .sig
            .generics
            .type_params()
            .any(|param| param.ident == name)
    };
    let inputs = function.sig.inputs.iter().zip(&instances[0].params);
    let counts = inputs
        .enumerate()
        .filter_map(|(position, pair)| match pair {
            (FnArg::Typed(input), Parameter::Value(Type::Scalar(Scalar::U32)))
                if !is_generic(&input.ty) =>
            {
                Some((position, &*input.pat))
            }
            _ => None,
        });
    Extent::Unknown(match counts.collect::<Vec<_>>().as_slice() {
        [(position, syn::Pat::Ident(syn::PatIdent { ident, .. }))] => {
            let compiled = instances.iter().flat_map(|variant| &variant.compiled);
            let all_count = |counted| {
                compiled
                    .clone()
                    .flat_map(|it| &it.bodies)
                    .all(|it| it.sizes[*position] == Some(counted))
            };
            if all_count(Counted::Grid) {
                return Extent::Size(Size::Threads(syn::parse_quote!(#ident)).into());
            }
            if all_count(Counted::OneBlock) {
                let blocks = syn::parse_quote!(::core::cmp::min(#ident, 1));
                return Extent::Size(Size::Blocks(blocks).into());
            }
            format!(
                "`{ident}` is the size only if the kernel limits its work to the threads whose \
                 global index is below `{ident}`"
            )
        }
        [] | [_] => "no `u32` parameter gives its size".into(),
        _ => "it has several `u32` parameters".into(),
    })
}

fn compile<'a>(
    program: &mut Program<'a>,
    instance: &Instance,
    function: &ItemFn,
    options: &'a Options,
    params: &[Parameter],
) -> Result<Compiled> {
    let name = name_of(&function.sig.ident);
    let span = function.sig.ident.span();
    let block = shape(program, instance, &options.block_size, [1024, 1024, 64])?;
    if block.iter().product::<u32>() > 1024 {
        return Err(Error::unsupported_syntax(
            &options.block_size[0],
            "a block has at most 1024 threads",
        ));
    }
    let cluster = shape(program, instance, &options.cluster_size, [8; 3])?;
    if cluster.iter().product::<u32>() > 8 {
        return Err(Error::unsupported_syntax(
            &options.cluster_size[0],
            "a cluster has at most 8 blocks",
        ));
    }
    let cluster = (cluster != [1; 3]).then_some(cluster);
    let min_blocks = options
        .min_blocks
        .as_ref()
        .map(|expr| bounded(program, instance, expr, 32))
        .transpose()?;

    let entry = entry_name(&name, &instance.1);
    let kernel = lower::Kernel {
        name: &entry,
        instance,
        params,
        block,
        cluster,
        needs_size: options.size.is_none() && options.block_size.len() == 1,
        span,
    };
    let bodies = bodies::compile(program, &name, &kernel, min_blocks)?;
    Ok(Compiled {
        entry,
        block,
        cluster,
        bodies,
    })
}

/// Up to three extents, of which those left out are 1.
fn shape<'a>(
    program: &mut Program<'a>,
    instance: &Instance,
    extents: &'a [Expr],
    max: [u32; 3],
) -> Result<[u32; 3]> {
    let mut shape = [1; 3];
    for (axis, expr) in extents.iter().enumerate() {
        shape[axis] = bounded(program, instance, expr, max[axis])?;
    }
    Ok(shape)
}

fn bounded<'a>(
    program: &mut Program<'a>,
    instance: &Instance,
    expr: &'a Expr,
    max: u32,
) -> Result<u32> {
    let value = u32::try_from(infer::option(program, instance, expr)?).ok();
    let value = value.filter(|value| (1..=max).contains(value));
    value.ok_or_else(|| Error::unsupported_syntax(expr, format!("this must be from 1 to {max}")))
}

/// A name that is ASCII and no word of PTX, and that reports can still be read by.
fn entry_name(name: &str, arguments: &[Type]) -> String {
    let arguments: String = arguments
        .iter()
        .map(|argument| format!("_{argument}"))
        .collect();
    let escape = |c: char| match c {
        _ if c.is_ascii_alphanumeric() || c == '_' => c.to_string(),
        _ => format!("_{:x}", u32::from(c)),
    };
    format!("{name}{arguments}_kernel")
        .chars()
        .map(escape)
        .collect()
}
