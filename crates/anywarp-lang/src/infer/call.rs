//! Calls of functions, methods and overloaded operators.

use proc_macro2::Span;
use syn::{AngleBracketedGenericArguments, Expr, RangeLimits};

use super::InferenceContext;
use super::generics::operator_trait;
use super::names::Named;
use super::resolutions::RANGE_CONTAINS;
use super::table::VariableKind;
use crate::definition::{Syntax, input_type};
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind, Range};
use crate::library::LibraryFile;
use crate::notes::Check;
use crate::program::{Instance, ItemId, name_of};
use crate::scalar::Scalar;
use crate::ty::Type;

/// A function about to be called.
pub(super) struct Callee<'a> {
    pub(super) function: ItemId,
    pub(super) turbofish: Option<&'a AngleBracketedGenericArguments>,
    /// The type that stands for `Self` or, in a library function of a scalar, for `T`.
    pub(super) self_type: Option<Type>,
    pub(super) span: Span,
}

impl Callee<'_> {
    pub(super) fn new(function: ItemId, self_type: Option<Type>, span: Span) -> Self {
        Self {
            function,
            turbofish: None,
            self_type,
            span,
        }
    }
}

/// A function with its generic arguments, which may still be open.
pub(super) struct Signature {
    instance: Instance,
    pub(super) params: Vec<Type>,
    result: Type,
    /// Whether the first parameter is mutable, if it is written as a reference.
    borrows_first: Option<bool>,
}

impl<'a> InferenceContext<'_, 'a> {
    pub(super) fn call(&mut self, call: &'a syn::ExprCall) -> Result<ExprId> {
        let func = &*call.func;
        let written: Vec<_> = call.args.iter().collect();
        let named = match func {
            Expr::Path(path) => self.claimed_path(func, path)?,
            Expr::Macro(callee) => return self.macro_call(&callee.mac, written),
            _ => Named::Value(self.expr(func)?),
        };
        match named {
            Named::Value(closure) => self.invoke(closure, &written),
            Named::Function(callee, _) => self.apply(callee, Vec::new(), &written),
            Named::Constructor(constructor) => {
                let span = call.paren_token.span.open();
                let fields = self.arguments(&written, &constructor.field_types, span)?;
                Ok(self.construct(constructor, fields, span))
            }
        }
    }

    pub(super) fn method_call(&mut self, call: &'a syn::ExprMethodCall) -> Result<ExprId> {
        let name = name_of(&call.method);
        let span = call.method.span();
        let args: Vec<_> = call.args.iter().collect();
        if let ("contains", [item], Expr::Range(range)) = (&*name, &*args, bare(&call.receiver)) {
            self.note_method(call, Some(RANGE_CONTAINS));
            return self.range_contains(range, item, span);
        }
        let written_receiver = self.expr(&call.receiver)?;
        let receiver = self.autoderef(written_receiver);
        let member = self.own_member(&self.type_of(receiver), &name, span)?;
        let method = self.describe_method(call, written_receiver, member);
        let result = self.apply_method(call, written_receiver, member.is_some())?;
        self.note_method(call, method);
        Ok(result)
    }

    fn apply_method(
        &mut self,
        call: &'a syn::ExprMethodCall,
        written_receiver: ExprId,
        is_users: bool,
    ) -> Result<ExprId> {
        let name = name_of(&call.method);
        let span = call.method.span();
        let args: Vec<_> = call.args.iter().collect();
        let mut receiver = self.autoderef(written_receiver);
        let ty = self.type_of(receiver);
        let is_sequence = matches!(ty, Type::Array(..) | Type::Slice(_));
        if let Type::Iterator(_) = ty {
            self.refuse_resuming(&name, written_receiver, span)?;
        }
        match (name.as_str(), args.as_slice(), &ty) {
            _ if is_users => {}
            ("into_iter", [], Type::Array(..) | Type::Slice(_) | Type::Iterator(_)) => {
                return self.iterator(written_receiver);
            }
            ("get_unchecked" | "get_unchecked_mut", [index], _) if is_sequence => {
                let place = self.index(receiver, index, false, span)?;
                return Ok(self.borrow(place, name.ends_with("mut")));
            }
            ("get" | "get_mut", [Expr::Range(range)], _) if is_sequence => {
                let (Some(start), Some(end), RangeLimits::HalfOpen(_)) =
                    (&range.start, &range.end, range.limits)
                else {
                    return Err(Error::unsupported_syntax(
                        range,
                        "in GPU code, write this range as `start..end`",
                    ));
                };
                let given = vec![receiver, self.position(start)?, self.position(end)?];
                return self.library_call(LibraryFile::Slice, "get_range", given, span);
            }
            // A reference is `Ord` itself, unless it leads to a float.
            ("min" | "max", [other], _) if receiver != written_receiver && self.is_integer(&ty) => {
                let given = vec![written_receiver, self.expr(other)?];
                return self.library_call(LibraryFile::Std, &name, given, span);
            }
            ("get" | "get_mut", [index], _) if is_sequence => {
                let given = vec![receiver, self.position(index)?];
                return self.library_call(LibraryFile::Slice, &name, given, span);
            }
            // Strings exist only as messages.
            ("expect", [Expr::Lit(_)], Type::Data(data)) if &*data.name == "Option" => {
                return self.library_call(LibraryFile::Option, "unwrap", vec![receiver], span);
            }
            ("zip", [other], Type::Iterator(_)) => {
                let other = self.expr(other)?;
                let given = vec![receiver, self.iterator(other)?];
                return self.library_call(LibraryFile::Adapters, "zip", given, span);
            }
            ("sum" | "product", [], Type::Iterator(item))
                if matches!(self.table.shallow(item), Type::Ref(_)) =>
            {
                receiver =
                    self.library_call(LibraryFile::Adapters, "copied", vec![receiver], span)?;
            }
            _ => {}
        }
        let Some(mut callee) = self.method(&ty, &name, span)? else {
            let message = missing_method(&name, &self.table.resolve(&ty));
            return Err(Error::unsupported(span, message));
        };
        callee.turbofish = call.turbofish.as_ref();
        self.apply(callee, vec![receiver], &args)
    }

    /// The function of this name that belongs to a type: the user's, or the library's.
    pub(super) fn method(
        &mut self,
        ty: &Type,
        name: &str,
        span: Span,
    ) -> Result<Option<Callee<'a>>> {
        let files: &[LibraryFile] = match (ty, self.table.kind(ty)) {
            (Type::Scalar(scalar), _) => LibraryFile::for_methods_of(*scalar),
            (Type::Array(..) | Type::Slice(_), _) => &[LibraryFile::Slice, LibraryFile::Vector],
            (Type::Iterator(_), _) => &[LibraryFile::Adapters, LibraryFile::Iterator],
            (Type::Data(data), _) => self.program.library_files_of(data.item),
            (_, Some(VariableKind::Integer)) => {
                self.literals.note_ambiguous_receiver();
                &[LibraryFile::Integer, LibraryFile::Number]
            }
            (_, Some(_)) => {
                let message =
                    format!("`{name}` needs to know this value's type; write it, as in `2.0f32`");
                return Err(Error::unsupported(span, message));
            }
            _ => &[],
        };
        let own = self.own_member(ty, name, span)?;
        let is_number = ty.as_scalar().is_some() || self.table.kind(ty).is_some();
        Ok(match (own, self.program.library(files, name)) {
            // `f32::from` is the library's, whatever else `f32` can be made from.
            (Some(_), Some(_)) if name != "from" => {
                let message = format!("GPU code has its own `{name}` for this type; rename yours");
                return Err(Error::unsupported(span, message));
            }
            (_, Some(function)) => Some(Callee::new(function, is_number.then(|| ty.clone()), span)),
            (Some(function), None) => Some(Callee::new(function, Some(ty.clone()), span)),
            (None, None) => {
                let derived = self.program.library(&[LibraryFile::Derived], name);
                derived.map(|function| Callee::new(function, Some(ty.clone()), span))
            }
        })
    }

    /// The library's own calls never reach an `impl` of the user's.
    fn own_member(&mut self, ty: &Type, name: &str, span: Span) -> Result<Option<ItemId>> {
        if self.in_library() {
            return Ok(None);
        }
        self.member(ty, name, span)
    }

    /// An iterator here has no state, so nothing may use a part of it and leave the rest.
    fn refuse_resuming(&self, method: &str, iterator: ExprId, span: Span) -> Result<()> {
        let is_kept = matches!(
            self.exprs[iterator].kind,
            ExprKind::Local(_) | ExprKind::Field(..) | ExprKind::Index { .. } | ExprKind::Deref(_)
        );
        let stops_early = matches!(method, "any" | "all" | "find" | "position");
        if matches!(self.type_of(iterator), Type::Ref(_))
            || (is_kept && stops_early && !self.in_library())
        {
            let message =
                "GPU code cannot resume an iterator; build it in the expression that uses it up";
            return Err(Error::unsupported(span, message));
        }
        Ok(())
    }

    /// What `IntoIterator` makes of a value.
    pub(super) fn iterator(&mut self, value: ExprId) -> Result<ExprId> {
        let target = self.autoderef(value);
        let span = self.span_of(value);
        match self.type_of(target) {
            Type::Iterator(_) => self.refuse_resuming("", value, span).map(|()| value),
            Type::Array(..) | Type::Slice(_) if target != value => {
                self.library_call(LibraryFile::Slice, "iter", vec![target], span)
            }
            ty @ Type::Array(..) => {
                // It walks a copy, so a loop's body may change the array.
                let copy = ExprKind::Block {
                    statements: Vec::new(),
                    tail: Some(value),
                };
                let copy = self.push(copy, ty, span);
                let elements = self.library_call(LibraryFile::Slice, "iter", vec![copy], span)?;
                self.library_call(LibraryFile::Adapters, "copied", vec![elements], span)
            }
            _ => Err(Error::unsupported(
                span,
                "GPU code iterates over ranges, arrays and slices; for anything else, write `while`",
            )),
        }
    }

    fn is_integer(&self, ty: &Type) -> bool {
        self.table
            .resolve(ty)
            .as_scalar()
            .is_some_and(Scalar::is_integer)
    }

    pub(super) fn library_call(
        &mut self,
        file: LibraryFile,
        name: &str,
        given: Vec<ExprId>,
        span: Span,
    ) -> Result<ExprId> {
        let function = self.program.library(&[file], name);
        let function = function.expect("the library has what the compiler calls");
        self.apply(Callee::new(function, None, span), given, &[])
    }

    /// Calls the `impl` of an operator, whose function has this name.
    pub(super) fn overloaded(
        &mut self,
        name: &str,
        mut operands: Vec<ExprId>,
        span: Span,
    ) -> Result<ExprId> {
        let types: Vec<_> = operands.iter().map(|&it| self.type_of(it)).collect();
        let function = self.operator(name, &types[0], types.get(1), span)?;
        let definition = self.program.item(function);
        if let Some((_, path, _)) = definition.owner.and_then(|owner| owner.trait_.as_ref())
            && let Some(expected) = operator_trait(name)
        {
            let check = Check::Trait(path.clone(), expected);
            self.program
                .notes
                .resolutions
                .require(definition.name, check);
        }
        let signature = self.instantiate(Callee::new(function, Some(types[0].clone()), span))?;
        if name.ends_with("_assign") {
            operands[0] = self.borrow(operands[0], true);
        }
        let pairs = operands.into_iter().zip(&signature.params);
        let args = pairs
            .map(|(operand, ty)| self.coerce(operand, ty))
            .collect::<Result<_>>()?;
        Ok(self.finish_call(signature, args, span))
    }

    /// Calls with the arguments that are `given`, of which the first is a receiver, and then those
    /// that are `written`.
    fn apply(
        &mut self,
        callee: Callee<'a>,
        mut given: Vec<ExprId>,
        written: &[&'a Expr],
    ) -> Result<ExprId> {
        let span = callee.span;
        let signature = self.instantiate(callee)?;
        if let (Some(receiver), Some(mutable)) = (given.first_mut(), signature.borrows_first) {
            *receiver = self.borrow(*receiver, mutable);
        }
        let Some((first, rest)) = signature.params.split_at_checked(given.len()) else {
            return Err(Error::ill_typed(span, "wrong number of arguments"));
        };
        for (arg, param) in given.iter_mut().zip(first) {
            *arg = self.coerce(*arg, param)?;
        }
        given.extend(self.arguments(written, rest, span)?);
        Ok(self.finish_call(signature, given, span))
    }

    /// As in rustc, closures are typed last, so that the other arguments tell what they take.
    pub(super) fn arguments(
        &mut self,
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
            args[position] = Some(self.coerced(written[position], &params[position])?);
        }
        Ok(args.into_iter().flatten().collect())
    }

    pub(super) fn instantiate(&mut self, callee: Callee<'a>) -> Result<Signature> {
        let definition = self.program.item(callee.function);
        let span = callee.span;
        let Syntax::Function(syntax, _) = definition.syntax else {
            return Err(Error::ill_typed(span, "this is no function"));
        };
        if definition
            .attributes
            .iter()
            .any(crate::expand::is_kernel_attribute)
        {
            let message = "a kernel cannot be called; move the shared code into a plain `fn`";
            return Err(Error::unsupported(span, message));
        }
        if definition.is_internal && !self.in_library() {
            let message =
                "GPU code cannot see this; write it as a `fn` inside the `#[gpu_kernel]` item";
            return Err(Error::unsupported(span, message));
        }
        let arguments = self.generic_arguments(definition, callee.turbofish)?;
        let generics = self.bind_generics(definition, &arguments)?;
        self.bind_subject(&generics, callee.self_type, span)?;
        let (params, result) =
            self.within(definition.scope, generics, |this| this.signature(syntax))?;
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

    pub(super) fn finish_call(
        &mut self,
        signature: Signature,
        args: Vec<ExprId>,
        span: Span,
    ) -> ExprId {
        self.push(
            ExprKind::Call(signature.instance, args),
            signature.result,
            span,
        )
    }

    /// `(a..b).contains(&x)`.
    fn range_contains(
        &mut self,
        range: &'a syn::ExprRange,
        item: &'a Expr,
        span: Span,
    ) -> Result<ExprId> {
        let ty = self.fresh_type();
        let range = self.range(range, &ty)?;
        let item = self.coerced(item, &ty.reference())?;
        Ok(self.push(ExprKind::Contains(range, item), Type::BOOL, span))
    }

    /// A range whose ends have this type.
    pub(super) fn range(&mut self, range: &'a syn::ExprRange, ty: &Type) -> Result<Range> {
        Ok(Range {
            start: self.optional(range.start.as_deref(), ty)?,
            end: self.optional(range.end.as_deref(), ty)?,
            inclusive: matches!(range.limits, RangeLimits::Closed(_)),
        })
    }
}

/// The expression inside any parentheses.
fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(paren) => bare(&paren.expr),
        _ => expr,
    }
}

fn missing_method(name: &str, ty: &Type) -> String {
    let advice = match ty {
        Type::Array(..) | Type::Slice(_) if name.starts_with("align_to") => {
            "it cannot view memory as another type; use `load_vector`, `from_bits` or `from_le_bytes`"
        }
        Type::Iterator(_) => {
            "the documentation of `anywarp::kernel` lists its methods; write the rest as a `for` loop"
        }
        Type::Data(data) if !matches!(&*data.name, "Option" | "Ordering") => {
            "it sees only the `impl`s inside the `#[gpu_kernel]` item"
        }
        _ => "the documentation of `anywarp::kernel` lists its methods; write this one as a `fn`",
    };
    format!("GPU code has no `{name}` for `{ty}`: {advice}")
}
