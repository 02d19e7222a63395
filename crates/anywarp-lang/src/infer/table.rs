//! Type variables and unification.

use crate::scalar::Scalar;
use crate::ty::Type;

#[derive(Clone, Default)]
pub(super) struct TypeTable {
    variables: Vec<Variable>,
}

#[derive(Clone)]
enum Variable {
    Open(VariableKind),
    Bound(Type),
}

/// What an open variable may become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum VariableKind {
    Any,
    Integer,
    Float,
}

impl TypeTable {
    pub(super) fn fresh(&mut self, kind: VariableKind) -> Type {
        self.variables.push(Variable::Open(kind));
        Type::Variable(self.variables.len() - 1)
    }

    /// Follows bindings until the outermost part of the type is known or open.
    pub(super) fn shallow<'t>(&'t self, mut ty: &'t Type) -> Type {
        while let Type::Variable(index) = ty
            && let Variable::Bound(bound) = &self.variables[*index]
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
            Variable::Bound(_) => None,
        }
    }

    /// Makes the types equal, or says that they cannot be.
    pub(super) fn unify(&mut self, a: &Type, b: &Type) -> bool {
        match (self.shallow(a), self.shallow(b)) {
            (a, b) if a == b => true,
            (Type::Variable(a), Type::Variable(b)) => {
                let older = a.min(b);
                let newer = a.max(b);
                self.bind(newer, Type::Variable(older)) || self.bind(older, Type::Variable(newer))
            }
            (Type::Variable(index), ty) | (ty, Type::Variable(index)) => self.bind(index, ty),
            (Type::Tuple(a), Type::Tuple(b)) => self.unify_all(&a, &b),
            (Type::Data(a), Type::Data(b)) => {
                a.item == b.item && self.unify_all(&a.arguments, &b.arguments)
            }
            (Type::Function(a, a_result), Type::Function(b, b_result)) => {
                self.unify_all(&a, &b) && self.unify(&a_result, &b_result)
            }
            (Type::Iterator(a), Type::Iterator(b)) => self.unify(&a, &b),
            (Type::Array(a, a_len), Type::Array(b, b_len)) => {
                self.unify(&a, &b) && self.unify(&a_len, &b_len)
            }
            // References to arrays and to slices are lowered alike, so unsizing needs no step.
            (Type::Slice(a) | Type::Array(a, _), Type::Slice(b) | Type::Array(b, _)) => {
                self.unify(&a, &b)
            }
            (Type::Ref(a), Type::Ref(b)) => match (self.shallow(&a), self.shallow(&b)) {
                // Lengths that differ are either rustc's to refuse, or on their way to a slice.
                (Type::Array(a, a_len), Type::Array(b, b_len)) => {
                    self.unify(&a_len, &b_len);
                    self.unify(&a, &b)
                }
                (a, b) => self.unify(&a, &b),
            },
            _ => false,
        }
    }

    fn unify_all(&mut self, a: &[Type], b: &[Type]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.unify(a, b))
    }

    fn bind(&mut self, index: usize, ty: Type) -> bool {
        let kind = self.kind(&Type::Variable(index));
        let fits = match (kind, &ty) {
            (Some(VariableKind::Any), _) => !self.occurs(index, &ty),
            (Some(VariableKind::Integer), Type::Scalar(scalar)) => scalar.is_integer(),
            (Some(VariableKind::Float), Type::Scalar(scalar)) => {
                matches!(scalar, Scalar::F32 | Scalar::F64)
            }
            _ => kind == self.kind(&ty),
        };
        if fits {
            self.variables[index] = Variable::Bound(ty);
        }
        fits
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

    /// The type in full, with Rust's defaults for what is open. `()` stands for `!` too.
    pub(super) fn resolve(&self, ty: &Type) -> Type {
        match self.shallow(ty) {
            Type::Variable(_) => match self.kind(ty) {
                Some(VariableKind::Integer) => Scalar::I32.into(),
                Some(VariableKind::Float) => Scalar::F64.into(),
                _ => Type::unit(),
            },
            known => known.map_inner(&mut |inner| self.resolve(inner)),
        }
    }
}
