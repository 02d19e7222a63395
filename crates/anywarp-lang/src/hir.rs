//! The typed tree: one [`Body`] for each instance of a function or constant, in flat arenas.
//!
//! Names are resolved, and dereferences that Rust leaves implicit are written out. Generic
//! functions are typed once for each list of arguments, so every type here is concrete.

use anywarp_ptx_syntax::{PtxVersion, Target};
use la_arena::{Arena, Idx};
use proc_macro2::Span;

use crate::error::Error;
use crate::inline_ptx::Role;
use crate::ir::AsmKind;
use crate::location::Location;
use crate::scalar::{Arithmetic, Comparison, Number};
use crate::ty::{Instance, Type};

pub(crate) type ExprId = Idx<Expr>;
pub(crate) type PatternId = Idx<Pattern>;
pub(crate) type LocalId = Idx<Local>;

#[derive(Debug)]
pub(crate) struct Body {
    pub(crate) exprs: Arena<Expr>,
    pub(crate) patterns: Arena<Pattern>,
    pub(crate) locals: Arena<Local>,
    pub(crate) params: Vec<PatternId>,
    pub(crate) root: ExprId,
    /// Why it has [`ExprKind::Unknown`] in it. Such a body is lowered only to find more errors.
    pub(crate) refusal: Option<Error>,
}

impl Body {
    /// Whether anything assigns to a part of this variable, or borrows it mutably.
    pub(crate) fn changes(&self, local: LocalId) -> bool {
        let mut places = self.exprs.values().flat_map(|it| it.kind.changed_places());
        places.any(|place| variable_under(&self.exprs, place) == Some(local))
    }
}

#[derive(Debug)]
pub(crate) struct Local {
    pub(crate) ty: Type,
}

#[derive(Debug)]
pub(crate) struct Expr {
    pub(crate) kind: ExprKind,
    pub(crate) ty: Type,
    /// Library code has none: it reports its caller's place.
    pub(crate) site: Option<Site>,
}

/// A place in the user's source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub(crate) span: Span,
    pub(crate) location: Location,
}

impl From<Span> for Site {
    fn from(span: Span) -> Self {
        Self {
            span,
            location: span.into(),
        }
    }
}

/// A loop or labelled block, by its depth in the body. The body itself is label 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label(pub(crate) usize);

impl Label {
    pub(crate) const RETURN: Self = Self(0);
}

#[derive(Debug)]
pub(crate) enum ExprKind {
    /// Decimal digits, which become a [`Self::Number`] once their type is known.
    Literal(String),
    Number(Number),
    Local(LocalId),
    Constant(Instance),
    /// `const { … }`.
    ConstBlock(ExprId),
    /// A tuple or an array.
    Aggregate(Vec<ExprId>),
    Record(Record),
    /// `[value; N]`.
    Repeat(ExprId),
    Field(ExprId, usize),
    Index {
        base: ExprId,
        index: ExprId,
        checked: bool,
    },
    Subslice {
        base: ExprId,
        bounds: Bounds,
        checked: bool,
    },
    Deref(ExprId),
    Borrow {
        place: ExprId,
        mutable: bool,
    },
    Negate(ExprId),
    Not(ExprId),
    Arithmetic(Arithmetic, ExprId, ExprId),
    Compare(Comparison, ExprId, ExprId),
    And(ExprId, ExprId),
    Or(ExprId, ExprId),
    Cast(ExprId),
    /// Whether the range holds the referenced number.
    Contains(Range, ExprId),
    Assign {
        target: Assignee,
        value: ExprId,
    },
    /// `place op= value`.
    Update {
        op: Arithmetic,
        place: ExprId,
        value: ExprId,
        order: EvaluationOrder,
    },
    Let {
        pattern: PatternId,
        value: Option<ExprId>,
    },
    LetElse {
        condition: ExprId,
        otherwise: ExprId,
    },
    /// Whether the value matches. It binds the pattern's names.
    Matches {
        pattern: PatternId,
        value: ExprId,
    },
    Block {
        statements: Vec<ExprId>,
        tail: Option<ExprId>,
    },
    Labelled(ExprId),
    If {
        condition: ExprId,
        then: ExprId,
        otherwise: Option<ExprId>,
    },
    Match {
        value: ExprId,
        arms: Vec<Arm>,
    },
    Loop(Loop),
    Break {
        label: Label,
        value: Option<ExprId>,
    },
    Continue(Label),
    Call(Instance, Vec<ExprId>),
    Closure(Closure),
    Invoke {
        closure: ExprId,
        args: Vec<ExprId>,
    },
    /// `shared_mem!`, or with a slice type `dynamic_shared_mem!`.
    Shared,
    Panic(String),
    Assert(ExprId, String),
    /// The arguments are evaluated once, and the pieces refer to them.
    Print {
        pieces: Vec<FormatPiece>,
        args: Vec<ExprId>,
    },
    /// An instruction written out by the library.
    Asm(Asm),
    InlineAsm(InlineAsm),
    /// The library's refusal, raised only if lowering reaches it.
    Refuse(String),
    /// What inference refused, or could not type because of a refusal.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub(crate) start: Option<ExprId>,
    pub(crate) end: Option<ExprId>,
    pub(crate) inclusive: bool,
}

/// The range of a subslice.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Bounds {
    /// Its ends may be left out, or differ in type.
    Written(Range),
    Value(ExprId),
}

/// A value of a struct or an enum.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) variant: Option<usize>,
    /// Positions and values, in the order in which they are evaluated.
    pub(crate) fields: Vec<(usize, ExprId)>,
    /// What follows `..`.
    pub(crate) base: Option<ExprId>,
}

/// Its labels count from 0 again.
#[derive(Debug)]
pub(crate) struct Closure {
    pub(crate) params: Vec<PatternId>,
    pub(crate) body: ExprId,
    pub(crate) captures: Vec<Capture>,
    pub(crate) is_move: bool,
}

#[derive(Debug)]
pub(crate) struct Capture {
    pub(crate) local: LocalId,
    /// The closure changes the variable itself, and not only what it refers to.
    pub(crate) is_written: bool,
}

/// The left side of `=`.
#[derive(Debug)]
pub(crate) enum Assignee {
    Place(ExprId),
    Ignored,
    Aggregate(Vec<Assignee>),
}

impl Assignee {
    fn list(&self, places: &mut Vec<ExprId>) {
        match self {
            Self::Place(place) => places.push(*place),
            Self::Aggregate(parts) => parts.iter().for_each(|part| part.list(places)),
            Self::Ignored => {}
        }
    }
}

impl ExprKind {
    /// The places that this expression itself assigns to, or borrows mutably.
    pub(crate) fn changed_places(&self) -> impl Iterator<Item = ExprId> {
        let mut places = Vec::new();
        match self {
            Self::Assign { target, .. } => target.list(&mut places),
            Self::Update { place, .. }
            | Self::Borrow {
                place,
                mutable: true,
            } => places.push(*place),
            Self::InlineAsm(asm) => {
                let outputs = asm.operands.iter().filter(|(role, _)| role.is_output());
                places.extend(outputs.map(|&(_, place)| place));
            }
            _ => {}
        }
        places.into_iter()
    }
}

/// The variable that a place is part of, unless a reference leads to it.
pub(crate) fn variable_under(exprs: &Arena<Expr>, place: ExprId) -> Option<LocalId> {
    match exprs[place].kind {
        ExprKind::Local(local) => Some(local),
        ExprKind::Field(base, _)
        | ExprKind::Index { base, .. }
        | ExprKind::Subslice { base, .. } => variable_under(exprs, base),
        _ => None,
    }
}

/// Which side of a compound assignment Rust evaluates first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EvaluationOrder {
    /// Both sides are primitive.
    ValueFirst,
    /// The operator is a trait's method.
    PlaceFirst,
    /// It depends on whether the type was written as a type parameter, which is not tracked.
    Unknown,
}

#[derive(Debug)]
pub(crate) struct Arm {
    pub(crate) pattern: PatternId,
    pub(crate) guard: Option<ExprId>,
    pub(crate) body: ExprId,
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub(crate) head: LoopHead,
    pub(crate) body: ExprId,
    pub(crate) unroll: Unroll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unroll {
    /// The loop has no attribute.
    IfShort,
    /// `#[unroll]`.
    Fully,
    /// `#[unroll(4)]`, which lays that many iterations side by side.
    By(u32),
}

#[derive(Debug)]
pub(crate) enum LoopHead {
    Forever,
    While(ExprId),
    For(PatternId, ExprId),
}

/// Patterns other than `Bind` look through references, as Rust's default binding modes do.
#[derive(Debug)]
pub(crate) enum Pattern {
    Wildcard,
    Bind(LocalId, Option<PatternId>),
    /// A tuple or a struct.
    Aggregate(Vec<PatternId>),
    /// The index of an enum's variant, and its fields.
    Variant(usize, Vec<PatternId>),
    /// An array or a slice. One of the parts may be the `rest`, which takes any number of elements.
    Elements {
        parts: Vec<PatternId>,
        rest: Option<usize>,
    },
    Deref(PatternId),
    Equal(ExprId),
    Range(Range),
    Or(Vec<PatternId>),
}

/// A call of `ptx!` or one of its kin.
#[derive(Debug)]
pub(crate) struct Asm {
    pub(crate) template: String,
    pub(crate) requires: Target,
    pub(crate) kind: AsmKind,
    pub(crate) args: Vec<ExprId>,
}

/// A call of `ptx_asm!`.
#[derive(Debug)]
pub(crate) struct InlineAsm {
    pub(crate) pieces: Vec<FormatPiece>,
    pub(crate) operands: Vec<(Role, ExprId)>,
    pub(crate) kind: AsmKind,
    pub(crate) requires: Target,
    pub(crate) version: Option<PtxVersion>,
}

/// Part of a format string.
#[derive(Debug)]
pub(crate) enum FormatPiece {
    Text(String),
    /// The position of an argument, and what follows the `:` in its braces.
    Argument(usize, String),
}
