//! From the typed tree to the IR, by running the kernel on symbolic values.
//!
//! The [`Lowerer`] walks the tree as an interpreter would. Each expression gives a [`Value`], whose
//! scalars are constants or registers. An operation on constants is folded, and any other emits an
//! instruction. Arrays, structs, references, closures and iterators exist only as values, and every
//! call is inlined, so the IR has nothing but scalars and branches.
//!
//! Ill-typed code gets here before rustc has seen it, so a value of the wrong shape must be an
//! error and never a panic.
//!
//! # Example
//!
//! ```text
//! let mut sums = [0.0; 2];
//! for k in 0..2 { sums[k] += x[k]; }
//! y[0] = sums[n];
//! ```
//!
//! 1. `sums` becomes a variable whose value is an aggregate of two constants. Nothing is emitted.
//! 2. The loop is short and its length is known, so it is unrolled. In each copy `k` is a constant,
//!    and `sums[k] += ...` emits a bounds check, a load and an addition, and then replaces one part
//!    of the variable's value by the sum's register.
//! 3. `n` is known only at run time, and registers cannot be indexed. The lowerer writes in the
//!    [`Plan`] that `sums` needs an address, and returns [`Stop::Restart`].
//! 4. [`kernel`] drops the code and starts again with that plan. Now `sums` is declared in local
//!    memory, and its uses become loads and stores.
//!
//! # Branches and loops
//!
//! A path that continues elsewhere is set aside as an edge, with a clone of the [`Variables`].
//! Where edges meet, each scalar on which they differ gets a new register, and each edge sets it.
//! After `return`, `break` or a certain panic there is no path left, which is [`Stop::Diverged`].
//!
//! A loop that is not unrolled is lowered as if its body changed nothing. The scalars that do change
//! go into the plan, and the body is lowered again with a register for each, until there are no more.
//!
//! # The parts
//!
//! | part | owns |
//! |---|---|
//! | [`Builder`] | the instructions, and what is known of each register |
//! | [`Variables`] | the values of the variables that are in registers |
//! | [`Allocator`] | shared and local arrays, and constants in memory |
//! | [`FailureTable`] | the messages of the panics |
//! | [`Plan`] | all that outlives a restart |
//!
//! The other files are the walk itself, with one for each kind of expression. It starts in `expr`.

mod allocator;
mod closure;
mod data;
mod expr;
mod failures;
mod flow;
mod format;
mod intrinsic;
mod iterator;
mod loops;
mod memory;
mod parameters;
mod pattern;
mod place;
mod plan;
mod value;
mod variables;
mod words;

use std::collections::HashMap;
use std::fmt::Display;
use std::mem;
use std::rc::Rc;

use la_arena::ArenaMap;
use proc_macro2::Span;

use self::allocator::Allocator;
pub(crate) use self::failures::Failure;
use self::failures::FailureTable;
use self::flow::JumpTarget;
pub(crate) use self::parameters::Parameter;
use self::parameters::ParameterLoader;
use self::plan::Plan;
use self::value::{Origin, Place, Value};
use self::variables::Variables;
use crate::error::{Error, Result};
use crate::hir::{Body, ExprId, LocalId, PatternId, Site};
use crate::ir::{self, Builder, Code, Details, Location, Operand, Panic, Space};
use crate::launch_size::{self, Counted};
use crate::program::{Instance, MAX_DEPTH, Program};
use crate::scalar::Scalar;

/// The most expressions that one kernel may evaluate, counting every unrolled and inlined copy.
const MAX_STEPS: usize = 4_000_000;

pub(crate) struct Kernel<'k> {
    pub(crate) name: &'k str,
    pub(crate) instance: &'k Instance,
    pub(crate) params: &'k [Parameter],
    pub(crate) block: [u32; 3],
    /// Its attribute does not say how much to launch.
    pub(crate) needs_size: bool,
    pub(crate) span: Span,
}

pub(crate) struct Lowered {
    pub(crate) code: Code,
    pub(crate) params: Vec<Scalar>,
    pub(crate) failures: Vec<Failure>,
    /// The dynamic shared memory that holds arrays too large to be static.
    pub(crate) shared_bytes: u64,
    /// If it needs a size, what each parameter counts.
    pub(crate) sizes: Vec<Option<Counted>>,
}

pub(crate) fn kernel(program: &mut Program, kernel: &Kernel) -> Result<Lowered> {
    let body = program.body(kernel.instance, kernel.span)?;
    let mut plan = Plan::default();
    loop {
        let mut lowerer = Lowerer::new(program, &mut plan, body.clone(), kernel.span);
        lowerer.allocator = Allocator::new(kernel.name);
        lowerer.block = kernel.block;
        let read_only = lowerer.read_only();
        let mut loader = ParameterLoader::new(&mut lowerer.builder, read_only);
        let args: Vec<_> = kernel.params.iter().map(|it| loader.load(it)).collect();
        let params = loader.into_scalars();
        match lowerer.run(&body.params, args.clone(), body.root) {
            Err(Stop::Restart) => {}
            Err(Stop::Error(error)) => return Err(error),
            Ok(_) | Err(Stop::Diverged) => {
                let Lowerer {
                    builder,
                    mut failures,
                    allocator,
                    ..
                } = lowerer;
                let mut code = builder.finish();
                let sizes = sizes(kernel, &args, &code);
                ir::optimise(&mut code);
                ir::guard_matrices(&mut code, |line| {
                    failures.intern(line, "the tensor cores need every thread of the warp")
                });
                return Ok(Lowered {
                    code,
                    params,
                    failures: failures.into_vec(),
                    shared_bytes: allocator.overflow_bytes(),
                    sizes,
                });
            }
        }
    }
}

fn sizes(kernel: &Kernel, args: &[Value], code: &Code) -> Vec<Option<Counted>> {
    let counted_by = |arg: &Value| match *arg {
        Value::Scalar(Operand::Register(parameter, Scalar::U32)) if kernel.needs_size => {
            launch_size::counted_by(code, parameter, kernel.block[0])
        }
        _ => None,
    };
    args.iter().map(counted_by).collect()
}

/// Evaluates a body that must be a constant scalar.
pub(crate) fn constant(program: &mut Program, body: Body, span: Span) -> Result<u64> {
    let mut plan = Plan::default();
    let root = body.root;
    let mut lowerer = Lowerer::new(program, &mut plan, body.into(), span);
    lowerer.in_constant = true;
    match lowerer.run(&[], Vec::new(), root) {
        Ok(Value::Scalar(Operand::Constant(number))) => Ok(number.bits),
        Err(Stop::Error(error)) => Err(error),
        _ => Err(Error::unsupported(
            span,
            "this is no constant that GPU code can work out; write the number",
        )),
    }
}

/// Why an expression gave no value.
enum Stop {
    /// Control went elsewhere. The current block is closed, or belongs to an edge.
    Diverged,
    /// The plan has changed.
    Restart,
    Error(Error),
}

type LowerResult<T = Value> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// A node together with the calls that led to it.
type InlinePath = Vec<Origin>;

struct Lowerer<'p, 'a> {
    program: &'p mut Program<'a>,
    plan: &'p mut Plan,
    builder: Builder,
    variables: Variables,
    allocator: Allocator,
    failures: FailureTable,
    /// The size of a block of threads.
    block: [u32; 3],

    frame: Frame,
    /// The calls that have been inlined to reach `frame`.
    calls: InlinePath,
    /// The user's expression that is being lowered.
    site: Site,

    /// The values of the `const` items met so far.
    constants: HashMap<Instance, Value>,
    in_constant: bool,
    /// Counts toward [`MAX_STEPS`].
    steps: usize,
    /// How often an array in registers has been indexed, which only unrolling keeps there.
    register_indexings: usize,
}

/// One inlined call.
struct Frame {
    body: Rc<Body>,
    locals: ArenaMap<LocalId, Place>,
    /// Indexed by [`Label`](crate::hir::Label).
    targets: Vec<JumpTarget>,
}

impl Frame {
    fn new(body: Rc<Body>) -> Self {
        Self {
            body,
            locals: ArenaMap::new(),
            targets: Vec::new(),
        }
    }
}

impl<'p, 'a> Lowerer<'p, 'a> {
    fn new(program: &'p mut Program<'a>, plan: &'p mut Plan, body: Rc<Body>, span: Span) -> Self {
        let mut lowerer = Self {
            program,
            plan,
            builder: Builder::new(),

            block: [1; 3],
            failures: FailureTable::default(),
            frame: Frame::new(body),
            calls: Vec::new(),
            variables: Variables::default(),
            site: span.into(),
            constants: HashMap::new(),
            allocator: Allocator::default(),
            in_constant: false,
            steps: 0,
            register_indexings: 0,
        };
        lowerer.set_site(lowerer.site);
        lowerer
    }

    fn set_site(&mut self, site: Site) {
        self.site = site;
        self.builder.location = Location {
            line: site.line,
            column: site.column,
        };
    }

    fn read_only(&self) -> Space {
        if self.plan.has_uniform_references() {
            Space::Global
        } else {
            Space::ReadOnly
        }
    }

    /// Inlines a function or a constant.
    fn call(&mut self, instance: &Instance, from: Origin, args: Vec<Value>) -> LowerResult {
        let body = self.program.body(instance, self.site.span)?;
        self.inline(Frame::new(body.clone()), from, |this| {
            this.run(&body.params, args, body.root)
        })
    }

    /// Does `work` in a frame of its own.
    fn inline(
        &mut self,
        frame: Frame,
        from: Origin,
        work: impl FnOnce(&mut Self) -> LowerResult,
    ) -> LowerResult {
        if self.calls.len() == MAX_DEPTH {
            return Err(self.unsupported("GPU code cannot recurse; write a loop"));
        }
        let caller = mem::replace(&mut self.frame, frame);
        let depth = self.variables.len();
        self.calls.push(from);
        let result = work(self);
        self.calls.pop();
        self.frame = caller;
        self.variables.truncate(depth);
        result
    }

    /// Lowers the code of a function or a closure, which `return` leaves.
    fn run(&mut self, params: &[PatternId], args: Vec<Value>, code: ExprId) -> LowerResult {
        self.labelled(|this| {
            for (&pattern, arg) in params.iter().zip(args) {
                this.bind(pattern, arg)?;
            }
            this.expr(code)
        })
    }

    fn path_to(&self, origin: Origin) -> InlinePath {
        self.calls.iter().copied().chain([origin]).collect()
    }

    /// Fails where Rust would panic, unless `condition` holds.
    fn check(&mut self, condition: Operand, message: &str) -> LowerResult<()> {
        self.check_showing(condition, message, Details::Position, &[])
    }

    /// Like [`Lowerer::check`], for a panic that shows an index and the length that it exceeds.
    fn check_index(
        &mut self,
        condition: Operand,
        message: &str,
        index: Operand,
        len: Operand,
    ) -> LowerResult<()> {
        let details = match index.ty().is_signed() {
            true => Details::SignedIndex,
            false => Details::Index,
        };
        self.check_showing(condition, message, details, &[index, len])
    }

    fn check_showing(
        &mut self,
        condition: Operand,
        message: &str,
        details: Details,
        values: &[Operand],
    ) -> LowerResult<()> {
        let condition = self.builder.known_truth(condition);
        if condition == Operand::bool(true) {
            return Ok(());
        }
        let message = self.failures.intern(self.site.line, message);
        let panic = Panic { message, details };
        let Some(register) = condition.register() else {
            self.builder.panic(panic, values);
            return Err(Stop::Diverged);
        };
        self.builder.check(register, panic, values);
        Ok(())
    }

    fn unsupported(&self, message: impl Display) -> Stop {
        Error::unsupported(self.site.span, message).into()
    }

    fn ill_typed(&self) -> Stop {
        Error::ill_typed(
            self.site.span,
            "GPU code cannot work out the types here; write them out",
        )
        .into()
    }
}
