//! Paths in expressions and patterns.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{AngleBracketedGenericArguments, ExprPath, Fields, Ident, QSelf};

use super::InferenceContext;
use super::call::Callee;
use super::data::Constructor;
use super::types::{segments_of, turbofish};
use crate::definition::Syntax;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::notes::Claim;
use crate::program::{ItemId, Meaning, Namespace, name_of};
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

/// What a path names.
pub(super) enum Named<'a> {
    Value(ExprId),
    Function(Callee<'a>, FunctionSource),
    Constructor(Constructor<'a>),
}

/// Where a function was found. Something that we cannot see may have the same name.
pub(super) enum FunctionSource {
    /// Among the user's items, which come before all others.
    Item,
    /// Among the builtins, at this full path.
    Builtin(String),
    /// Among the members of this type.
    Type(Type),
}

/// Where a name was written, and with what generic arguments.
#[derive(Clone, Copy)]
struct NameUse<'a> {
    span: Span,
    /// As in `Pair::<f32>::new`.
    of_type: Option<&'a AngleBracketedGenericArguments>,
    own: Option<&'a AngleBracketedGenericArguments>,
    /// The type parameter, or `Self`, that the path starts with.
    parameter: Option<&'a Ident>,
}

impl<'a> InferenceContext<'_, 'a> {
    /// `whole` is the expression that the path is.
    pub(super) fn path_value(
        &mut self,
        whole: &'a syn::Expr,
        path: &'a ExprPath,
    ) -> Result<ExprId> {
        let named = self.claimed_path(whole, path)?;
        let span = || path.span();
        Ok(match named {
            Named::Value(id) => id,
            Named::Function(callee, _) => {
                let span = callee.span;
                let signature = self.instantiate(callee)?;
                let params = signature.params.clone();
                self.forwarding(&params, span, |this, args| {
                    this.finish_call(signature, args, span)
                })
            }
            Named::Constructor(unit) if matches!(unit.fields, Fields::Unit) => {
                self.construct(unit, Vec::new(), span())
            }
            Named::Constructor(tuple) => {
                let params = tuple.field_types.clone();
                self.forwarding(&params, span(), |this, args| {
                    this.construct(tuple, args, span())
                })
            }
        })
    }

    /// Resolves a path, and has rustc confirm it if it means a builtin or a type's function.
    pub(super) fn claimed_path(
        &mut self,
        whole: &'a syn::Expr,
        path: &'a ExprPath,
    ) -> Result<Named<'a>> {
        let named = self.path(path.qself.as_ref(), &path.path)?;
        match &named {
            Named::Function(_, FunctionSource::Builtin(name)) => {
                let claim = Claim::Builtin(name.clone());
                self.program.notes.claims.insert(whole, claim);
            }
            Named::Function(callee, FunctionSource::Type(ty)) if !self.in_library() => {
                let provider = self.providing_trait(callee, ty);
                self.program
                    .notes
                    .resolutions
                    .functions
                    .insert(whole, provider);
            }
            _ => {}
        }
        Ok(named)
    }

    pub(super) fn path(
        &mut self,
        qself: Option<&'a QSelf>,
        path: &'a syn::Path,
    ) -> Result<Named<'a>> {
        let mut backwards = path.segments.iter().rev();
        let last = backwards.next().expect("a path has a segment");
        let at = NameUse {
            span: last.ident.span(),
            of_type: backwards.next().and_then(turbofish),
            own: turbofish(last),
            parameter: first_name(qself, path).filter(|it| self.generic(&name_of(it)).is_some()),
        };
        let named = match (qself, path.segments.len()) {
            (None, 1) => self.unqualified(&last.ident, at)?,
            (None, _) => self.qualified(segments_of(path), at)?,
            (Some(qself), 1) => {
                let ty = self.ty(&qself.ty)?;
                self.associated(&ty, &name_of(&last.ident), at)?
            }
            _ => None,
        };
        let mut named = named.ok_or_else(|| unknown(path))?;
        if let Named::Function(callee, _) = &mut named {
            callee.turbofish = at.own;
        }
        Ok(named)
    }

    /// Resolves an identifier of a pattern or a format string.
    pub(super) fn name(&mut self, ident: &Ident) -> Result<Option<Named<'a>>> {
        let at = NameUse {
            span: ident.span(),
            of_type: None,
            own: None,
            parameter: None,
        };
        self.unqualified(ident, at)
    }

    fn unqualified(&mut self, ident: &Ident, at: NameUse<'a>) -> Result<Option<Named<'a>>> {
        let name = name_of(ident);
        let span = at.span;
        let variable = self.visible.find(&name, span);
        let item = match variable {
            Some((_, scope)) if scope == self.scope => None,
            _ => self.program.look_up(self.scope, Namespace::Value, &name),
        };
        if let Some((local, scope)) = variable
            && item
                .as_ref()
                .is_none_or(|(_, item_scope)| *item_scope <= scope)
        {
            let ty = self.locals[local].ty.clone();
            return Ok(Some(Named::Value(self.push(
                ExprKind::Local(local),
                ty,
                span,
            ))));
        }
        if let Some(generic) = self.generic(&name)
            && let (Type::Const(bits), Some(ty)) = (&generic.argument, generic.const_type)
            && !item
                .as_ref()
                .is_some_and(|(_, scope)| self.program.is_block(*scope))
        {
            let number = Number::from_bits(ty, *bits);
            return Ok(Some(Named::Value(self.number(number, span))));
        }
        match item {
            Some((Meaning::Item(id), _)) => self.named_item(id, None, span).map(Some),
            Some((Meaning::Import(path), _)) if path[0] != "super" && path[0] != "crate" => {
                self.absolute(&path, at)
            }
            _ => self.undeclared(name, at),
        }
    }

    /// A name that is no variable, constant or function of the user's.
    fn undeclared(&mut self, name: String, at: NameUse<'a>) -> Result<Option<Named<'a>>> {
        if let Some(builtin) = self.builtin(&name, at.span) {
            return Ok(Some(builtin));
        }
        if let Some(ty) = self.named_type(std::slice::from_ref(&name), at.own)? {
            return Ok(self.constructor(&ty, None).map(Named::Constructor));
        }
        let at = NameUse {
            of_type: at.own,
            ..at
        };
        for mut path in self.program.globs(self.scope) {
            path.push(name.clone());
            if let Some(named) = self.absolute(&path, at)? {
                return Ok(Some(named));
            }
        }
        match name.as_str() {
            "Some" | "None" => self.absolute(&["core".into(), "Option".into(), name], at),
            "Ok" => self.undeclared("Some".into(), NameUse { own: None, ..at }),
            "drop" | "size_of" => Ok(self.standard("mem", &name, at.span)),
            _ => Ok(None),
        }
    }

    fn builtin(&mut self, name: &str, span: Span) -> Option<Named<'a>> {
        let callee = Callee::new(
            self.program.library(&[LibraryFile::Builtins], name)?,
            None,
            span,
        );
        Some(Named::Function(
            callee,
            FunctionSource::Builtin(format!("::anywarp::kernel::{name}")),
        ))
    }

    fn standard(&mut self, module: &str, name: &str, span: Span) -> Option<Named<'a>> {
        let function = self
            .program
            .library(&[LibraryFile::Std, LibraryFile::Derived], name)?;
        let callee = Callee::new(function, None, span);
        Some(Named::Function(
            callee,
            FunctionSource::Builtin(format!("::core::{module}::{name}")),
        ))
    }

    /// A function or a constant, which belongs to `owner` if it stands in an `impl`.
    fn named_item(&mut self, id: ItemId, owner: Option<Type>, span: Span) -> Result<Named<'a>> {
        let definition = self.program.item(id);
        match definition.syntax {
            Syntax::Function(..) => Ok(Named::Function(
                Callee::new(id, owner, span),
                FunctionSource::Item,
            )),
            Syntax::Constant(ty, _) => {
                let arguments = self.generic_arguments(definition, None)?;
                let generics = self.bind_generics(definition, &arguments)?;
                self.bind_subject(&generics, owner, span)?;
                let ty = self.within(definition.scope, generics, |this| this.ty(ty))?;
                Ok(Named::Value(self.push(
                    ExprKind::Constant((id, arguments)),
                    ty,
                    span,
                )))
            }
            _ => Err(Error::unsupported(
                span,
                "GPU code cannot use a `static`; make it a `const`",
            )),
        }
    }

    fn qualified(&mut self, mut path: Vec<String>, at: NameUse<'a>) -> Result<Option<Named<'a>>> {
        if !self.in_library()
            && let Some((Meaning::Import(prefix), _)) =
                self.program.look_up(self.scope, Namespace::Type, &path[0])
        {
            path.splice(..1, prefix);
        }
        self.absolute(&path, at)
    }

    fn absolute(&mut self, path: &[String], at: NameUse<'a>) -> Result<Option<Named<'a>>> {
        let segments: Vec<_> = path.iter().map(String::as_str).collect();
        let relative = match segments.as_slice() {
            ["std" | "core", rest @ ..] => rest,
            all => all,
        };
        Ok(match *relative {
            [ty @ ("f32" | "f64"), "consts", name] => Scalar::from_name(ty)
                .and_then(|ty| Number::mathematical(ty, name))
                .map(|number| Named::Value(self.number(number, at.span))),
            [module @ ("array" | "cmp" | "hint" | "mem"), name] => {
                self.standard(module, name, at.span)
            }
            ["Default", name] => self.standard("default::Default", name, at.span),
            ["anywarp", "prelude" | "kernel", name] => self.builtin(name, at.span),
            ["self", name] => match self.program.look_up_in_module(Namespace::Value, name) {
                Some((Meaning::Item(id), _)) => Some(self.named_item(id, None, at.span)?),
                _ => None,
            },
            [.., name] => match self.named_type(&path[..path.len() - 1], at.of_type)? {
                Some(ty) => self.associated(&ty, name, at)?,
                None => None,
            },
            [] => None,
        })
    }

    fn associated(&mut self, ty: &Type, name: &str, at: NameUse<'a>) -> Result<Option<Named<'a>>> {
        let span = at.span;
        if let Some(variant) = self.constructor(ty, Some(name)) {
            return Ok(Some(Named::Constructor(variant)));
        }
        if let Some(scalar) = ty.as_scalar()
            && let Some(number) = Number::associated(scalar, name)
        {
            self.note_constant(scalar, at.parameter, &Ident::new(name, span));
            return Ok(Some(Named::Value(self.number(number, span))));
        }
        let Some(found) = self.method(ty, name, span)? else {
            return Ok(None);
        };
        let member = found.function;
        Ok(Some(
            match self.named_item(member, found.self_type, span)? {
                Named::Function(callee, _) => {
                    Named::Function(callee, FunctionSource::Type(ty.clone()))
                }
                constant => {
                    self.note_member_constant(member, ty, at.parameter, span);
                    constant
                }
            },
        ))
    }

    pub(super) fn number(&mut self, number: Number, span: Span) -> ExprId {
        self.push(ExprKind::Number(number), number.ty.into(), span)
    }
}

/// The `T` of `T::name` or `<T>::name`.
fn first_name<'a>(qself: Option<&'a QSelf>, path: &'a syn::Path) -> Option<&'a Ident> {
    match qself.map(|qself| &*qself.ty) {
        Some(syn::Type::Path(ty)) => ty.path.get_ident(),
        None if path.segments.len() == 2 => Some(&path.segments[0].ident),
        _ => None,
    }
}

fn unknown(path: &syn::Path) -> Error {
    let segments = segments_of(path);
    let root = segments[0].as_str();
    let name = segments.join("::");
    if matches!(root, "std" | "core") || Scalar::from_name(root).is_some() {
        let message = format!(
            "GPU code has no `{name}`; the documentation of `anywarp::kernel` lists what it has"
        );
        return Error::unsupported(path.span(), message);
    }
    Error::unsupported(
        path.span(),
        format!(
            "GPU code cannot see `{name}`: it is not built in, and a macro sees only its own item. \
             Declare it inside the kernel, or put both in the same `#[gpu_kernel] mod`"
        ),
    )
}
