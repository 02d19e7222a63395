//! Type variables and unification.

use crate::scalar::Scalar;
use crate::ty::Type;

#[derive(Clone, Default)]
pub(super) struct TypeTable {
    variables: Vec<Variable>,
    /// Each variable that has been bound, in order, with the kind that it had.
    bound: Vec<(usize, VariableKind)>,
    /// The arrays that have been unified with a slice, or with an array of another length.
    unsized_arrays: Vec<Type>,
    /// Each `T` that was open in a `Half2<T>`, with the variable for that pair. Either settles the other.
    pairs: Vec<[Type; 2]>,
    /// Whether [`Self::unify_exactly`] is running.
    is_exact: bool,
}

/// A state of the table that it can go back to.
#[derive(Clone, Copy)]
pub(super) struct Snapshot {
    variables: usize,
    bound: usize,
    unsized_arrays: usize,
    pairs: usize,
}

#[derive(Clone)]
enum Variable {
    Open(VariableKind),
    Bound(Type),
    /// A type parameter of the function that is being typed. It equals its argument, but differs in
    /// the methods that it has: see [`assumptions`](super::assumptions).
    Parameter {
        argument: Type,
        /// How the function's code can write it, if it can.
        name: Option<String>,
    },
}

/// What an open variable may become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum VariableKind {
    Any,
    Integer,
    Float,
}

impl VariableKind {
    /// The type that Rust gives a number that nothing else decides.
    pub(super) fn default_type(self) -> Option<Scalar> {
        match self {
            Self::Any => None,
            Self::Integer => Some(Scalar::I32),
            Self::Float => Some(Scalar::F64),
        }
    }
}

impl TypeTable {
    pub(super) fn fresh(&mut self, kind: VariableKind) -> Type {
        self.variables.push(Variable::Open(kind));
        Type::Variable(self.variables.len() - 1)
    }

    /// `Half2<T>`, for a `T` that is still open.
    pub(super) fn pair_of(&mut self, half: Type) -> Type {
        let pair = self.fresh(VariableKind::Any);
        self.pairs.push([half, pair.clone()]);
        pair
    }

    /// A type parameter that stands for `argument`.
    pub(super) fn parameter(&mut self, argument: Type, name: Option<String>) -> Type {
        self.variables.push(Variable::Parameter { argument, name });
        Type::Variable(self.variables.len() - 1)
    }

    /// Like [`Self::shallow`], but stops at a type parameter.
    pub(super) fn as_written<'t>(&'t self, mut ty: &'t Type) -> Type {
        while let Type::Variable(index) = ty
            && let Variable::Bound(bound) = &self.variables[*index]
        {
            ty = bound;
        }
        ty.clone()
    }

    /// A number that tells the type parameters apart, if this is one.
    pub(super) fn as_parameter(&self, ty: &Type) -> Option<usize> {
        match self.as_written(ty) {
            Type::Variable(index) if !matches!(self.variables[index], Variable::Open(_)) => {
                Some(index)
            }
            _ => None,
        }
    }

    /// How the function's code can write this type, if it is a type parameter.
    pub(super) fn parameter_name(&self, ty: &Type) -> Option<&str> {
        match &self.variables[self.as_parameter(ty)?] {
            Variable::Parameter { name, .. } => name.as_deref(),
            _ => None,
        }
    }

    /// Whether `pattern` has a particular type in a place where `ty` has a type parameter.
    pub(super) fn fixes_parameter(&self, pattern: &Type, ty: &Type) -> bool {
        if self.as_parameter(ty).is_some() {
            return self.kind(pattern).is_none();
        }
        match (self.shallow(pattern), self.shallow(ty)) {
            (Type::Data(pattern), Type::Data(data)) => {
                let mut pairs = pattern.arguments.iter().zip(&data.arguments);
                pairs.any(|(pattern, ty)| self.fixes_parameter(pattern, ty))
            }
            (Type::Array(pattern, _), Type::Array(ty, _))
            | (Type::Slice(pattern), Type::Slice(ty))
            | (Type::Ref(pattern), Type::Ref(ty)) => self.fixes_parameter(&pattern, &ty),
            (Type::Tuple(patterns), Type::Tuple(types)) => {
                let mut pairs = patterns.iter().zip(&*types);
                pairs.any(|(pattern, ty)| self.fixes_parameter(pattern, ty))
            }
            _ => false,
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot {
            variables: self.variables.len(),
            bound: self.bound.len(),
            unsized_arrays: self.unsized_arrays.len(),
            pairs: self.pairs.len(),
        }
    }

    pub(super) fn roll_back(&mut self, snapshot: Snapshot) {
        for (index, kind) in self.bound.drain(snapshot.bound..) {
            self.variables[index] = Variable::Open(kind);
        }
        self.variables.truncate(snapshot.variables);
        self.unsized_arrays.truncate(snapshot.unsized_arrays);
        self.pairs.truncate(snapshot.pairs);
    }

    /// Whether the type of a literal has been decided since then.
    pub(super) fn has_bound_number_since(&self, snapshot: Snapshot) -> bool {
        let mut since = self.bound[snapshot.bound..].iter();
        since.any(|(_, kind)| *kind != VariableKind::Any)
    }

    /// Follows bindings until the outermost part of the type is known or open.
    pub(super) fn shallow<'t>(&'t self, mut ty: &'t Type) -> Type {
        while let Type::Variable(index) = ty
            && let Variable::Bound(bound)
            | Variable::Parameter {
                argument: bound, ..
            } = &self.variables[*index]
        {
            ty = bound;
        }
        ty.clone()
    }

    /// `Some` if the type is still open.
    pub(super) fn kind(&self, ty: &Type) -> Option<VariableKind> {
        let Type::Variable(index) = self.shallow(ty) else {
            return None;
        };
        match self.variables[index] {
            Variable::Open(kind) => Some(kind),
            _ => None,
        }
    }

    /// Makes the types equal, or says that they cannot be.
    pub(super) fn unify(&mut self, a: &Type, b: &Type) -> bool {
        match (self.shallow(a), self.shallow(b)) {
            (a, b) if a == b => true,
            // The argument of an associated type can be open for a while.
            (Type::Variable(index), Type::Variable(_)) if self.as_parameter(b).is_some() => {
                self.bind(index, self.as_written(b))
            }
            (Type::Variable(_), Type::Variable(index)) if self.as_parameter(a).is_some() => {
                self.bind(index, self.as_written(a))
            }
            (Type::Variable(a), Type::Variable(b)) => {
                let older = a.min(b);
                let newer = a.max(b);
                self.bind(newer, Type::Variable(older)) || self.bind(older, Type::Variable(newer))
            }
            (Type::Variable(index), _) => self.bind(index, self.as_written(b)),
            (_, Type::Variable(index)) => self.bind(index, self.as_written(a)),
            (Type::Tuple(a), Type::Tuple(b)) => self.unify_all(&a, &b),
            (Type::Data(a), Type::Data(b)) => {
                a.item == b.item && self.unify_all(&a.arguments, &b.arguments)
            }
            (Type::Function(a, a_result), Type::Function(b, b_result)) => {
                self.unify_all(&a, &b) && self.unify(&a_result, &b_result)
            }
            (Type::Data(_), Type::Iterator(_))
            | (Type::Slice(_), Type::Array(..))
            | (Type::Array(..), Type::Slice(_))
                if self.is_exact =>
            {
                false
            }
            // A range is an iterator as it is.
            (ref a, ref b) if let Some((a, b)) = a.item().zip(b.item()) => self.unify(a, b),
            (Type::Array(a, a_len), Type::Array(b, b_len)) => {
                self.unify(&a, &b) && self.unify(&a_len, &b_len)
            }
            (Type::Slice(a), Type::Slice(b)) => self.unify(&a, &b),
            // References to arrays and to slices are lowered alike, so unsizing needs no step.
            (Type::Slice(a), Type::Array(b, len)) | (Type::Array(b, len), Type::Slice(a)) => {
                self.unsized_arrays.push(Type::Array(b.clone(), len));
                self.unify(&a, &b)
            }
            (Type::Ref(a), Type::Ref(b)) => match (self.shallow(&a), self.shallow(&b)) {
                // Lengths that differ are either rustc's to refuse, or on their way to a slice.
                (Type::Array(a, a_len), Type::Array(b, b_len)) if !self.is_exact => {
                    if !self.unify(&a_len, &b_len) {
                        self.unsized_arrays.push(Type::Array(a.clone(), a_len));
                        self.unsized_arrays.push(Type::Array(b.clone(), b_len));
                    }
                    self.unify(&a, &b)
                }
                _ => self.unify(&a, &b),
            },
            _ => false,
        }
    }

    /// Unifies a type from an `impl`'s header with one that it is asked for. An array does not pass
    /// for a slice here, nor just any iterator for a range.
    pub(super) fn unify_exactly(&mut self, header: &Type, wanted: &Type) -> bool {
        self.is_exact = true;
        let is_same = self.unify(header, wanted);
        self.is_exact = false;
        is_same
    }

    /// Whether this is an array where rustc may have a slice: see [`unsizing`](super::unsizing).
    pub(super) fn may_be_slice(&self, ty: &Type) -> bool {
        let mut arrays = self.unsized_arrays.iter();
        arrays.any(|array| self.resolve(array) == self.resolve(ty))
    }

    pub(super) fn unify_all(&mut self, a: &[Type], b: &[Type]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.unify(a, b))
    }

    fn bind(&mut self, index: usize, ty: Type) -> bool {
        let kind = self.kind(&Type::Variable(index));
        let fits = match (kind, self.shallow(&ty)) {
            (Some(VariableKind::Any), _) => !self.occurs(index, &ty),
            (Some(VariableKind::Integer), Type::Scalar(scalar)) => scalar.is_integer(),
            (Some(VariableKind::Float), Type::Scalar(scalar)) => {
                matches!(scalar, Scalar::F32 | Scalar::F64)
            }
            _ => kind == self.kind(&ty),
        };
        if fits {
            self.variables[index] = Variable::Bound(ty);
            self.bound.extend(kind.map(|kind| (index, kind)));
        }
        fits && self.settle_pairs()
    }

    fn settle_pairs(&mut self) -> bool {
        self.pairs.clone().iter().all(|[half, pair]| {
            let (open, settled) = match [half, pair].map(|it| self.shallow(it).as_scalar()) {
                [Some(half), _] => (pair, half.pair()),
                [None, Some(pair)] => (half, pair.half_of_pair()),
                [None, None] => return true,
            };
            settled.is_some_and(|settled| self.unify(open, &settled.into()))
        })
    }

    fn occurs(&self, index: usize, ty: &Type) -> bool {
        match self.shallow(ty) {
            Type::Variable(other) => other == index,
            Type::Tuple(fields) => fields.iter().any(|field| self.occurs(index, field)),
            Type::Data(data) => data.arguments.iter().any(|it| self.occurs(index, it)),
            Type::Function(params, result) => params
                .iter()
                .chain([&*result])
                .any(|it| self.occurs(index, it)),
            Type::Array(inner, _)
            | Type::Slice(inner)
            | Type::Ref(inner)
            | Type::Iterator(inner) => self.occurs(index, &inner),
            Type::Scalar(_) | Type::Const(_) => false,
        }
    }

    /// Gives an integer type that is still open this value.
    pub(super) fn default_integer(&mut self, ty: &Type, default: Scalar) {
        if self.kind(ty) == Some(VariableKind::Integer) {
            self.unify(ty, &default.into());
        }
    }

    /// Whether no part of the type is open.
    pub(super) fn is_known(&self, ty: &Type) -> bool {
        let mut is_known = self.kind(ty).is_none();
        self.shallow(ty).map_inner(&mut |inner| {
            is_known &= self.is_known(inner);
            inner.clone()
        });
        is_known
    }

    /// Binds each variable that is open in `ty` to what `choose` gives for its kind, if anything.
    pub(super) fn fill_open(&mut self, ty: &Type, choose: fn(VariableKind) -> Option<Scalar>) {
        if let Some(scalar) = self.kind(ty).and_then(choose) {
            self.unify(ty, &scalar.into());
        }
        self.shallow(ty).map_inner(&mut |inner| {
            self.fill_open(inner, choose);
            inner.clone()
        });
    }

    /// The type in full, with Rust's defaults for what is open. `()` stands for `!` too.
    pub(super) fn resolve(&self, ty: &Type) -> Type {
        match self.shallow(ty) {
            Type::Variable(_) => {
                let default = self.kind(ty).and_then(VariableKind::default_type);
                default.map_or_else(Type::unit, Type::from)
            }
            known => known.map_inner(&mut |inner| self.resolve(inner)),
        }
    }
}
