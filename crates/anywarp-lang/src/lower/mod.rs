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
//! A path that continues elsewhere is set aside as an edge, with a clone of the
//! [`Variables`](variables::Variables). Where edges meet, each scalar on which they differ gets a
//! new register, and each edge sets it. After `return`, `break` or a certain panic there is no path
//! left, which is [`Stop::Diverged`].
//!
//! A loop that is not unrolled is lowered as if its body changed nothing. The scalars that do change
//! go into the plan, and the body is lowered again with a register for each, until there are no more.
//!
//! # The parts
//!
//! | part | owns |
//! |---|---|
//! | [`Lowerer`] | the frame of the innermost call, the values of `const` items, and the emitter |
//! | [`Emitter`] | the current source position, the messages of the panics, and the parts below |
//! | [`Builder`](ir::Builder) | the instructions, and what is known of each register |
//! | [`Variables`](variables::Variables) | the values of the variables that are in registers |
//! | [`Allocator`] | shared and local arrays, and constants in memory |
//! | [`Plan`] | all that outlives a restart |
//!
//! The other files are the walk itself, with one for each kind of expression. It starts in `call`
//! and goes on in `expr`. Each function takes the smallest of the lowerer, the emitter and the
//! builder that it needs, so only one that takes the lowerer can evaluate an expression.

mod allocator;
mod call;
mod closure;
mod context;
mod data;
mod emitter;
mod expr;
mod failures;
mod flow;
mod for_loop;
mod format;
mod hopper;
mod indexed;
mod inline_ptx;
mod intrinsic;
mod iterator;
mod loops;
mod memory;
mod parameters;
mod pattern;
mod place;
mod plan;
mod structs;
mod target;
mod value;
mod variables;
mod words;

use anywarp_ptx_syntax::Target;
use proc_macro2::Span;

use self::allocator::Allocator;
use self::call::lower_body;
use self::context::Lowerer;
use self::emitter::Emitter;
pub(crate) use self::failures::Failure;
use self::parameters::ParameterLoader;
use self::plan::Plan;
use self::value::{Origin, Value};
use crate::error::{Error, Result};
use crate::hir::Body;
use crate::infer;
use crate::ir::{self, Code, Operand, SymbolId};
use crate::launch_size::{self, Counted};
use crate::parameter::Parameter;
use crate::program::Program;
use crate::scalar::Scalar;
use crate::ty::Instance;

pub(crate) struct Kernel<'k> {
    pub(crate) name: &'k str,
    pub(crate) instance: &'k Instance,
    pub(crate) params: &'k [Parameter],
    pub(crate) block: [u32; 3],
    pub(crate) cluster: Option<[u32; 3]>,
    /// Its attribute does not say how much to launch.
    pub(crate) needs_size: bool,
    pub(crate) span: Span,
}

pub(crate) struct Lowered {
    pub(crate) code: Code,
    pub(crate) params: Vec<ir::ParameterType>,
    pub(crate) failures: Vec<Failure>,
    /// The dynamic shared memory that holds arrays too large to be static.
    pub(crate) shared_bytes: u64,
    /// If it needs a size, what each parameter counts.
    pub(crate) sizes: Vec<Option<Counted>>,
}

pub(crate) fn kernel(program: &mut Program, kernel: &Kernel, target: Target) -> Result<Lowered> {
    let body = infer::partial_body(program, kernel.instance, kernel.span)?;
    let mut plan = Plan::default();
    if let Some(error) = &body.refusal {
        plan.refuse(error.clone());
    }
    loop {
        let mut emitter = Emitter::new(&mut plan, Allocator::new(kernel.name), kernel.span);
        emitter.builder.set_target(target);
        let read_only = emitter.read_only();
        let mut loader = ParameterLoader::new(&mut emitter.builder, read_only);
        let args: Vec<_> = kernel.params.iter().map(|it| loader.load(it)).collect();
        let params = loader.into_scalars();
        let mut lowerer = Lowerer::new(program, emitter, body.clone(), kernel.block);
        lowerer.cluster_size = kernel.cluster.into_iter().flatten().product();
        match lower_body(&mut lowerer, &body.params, args.clone(), body.root) {
            Err(Stop::Restart) => {}
            // A loop may never end only because a statement in it was left out.
            Err(Stop::Error(error)) if lowerer.is_exhausted() => {
                return Err(plan.take_error().unwrap_or(error));
            }
            Err(Stop::Error(error)) => return Err(error.after(plan.take_error())),
            _ if let Some(error) = lowerer.emitter.plan.take_error() => return Err(error),
            Ok(_) | Err(Stop::Diverged) => return finish(lowerer.emitter, kernel, &args, params),
        }
    }
}

/// Runs the IR's passes on what has been emitted.
fn finish(
    mut emitter: Emitter,
    kernel: &Kernel,
    args: &[Value],
    params: Vec<ir::ParameterType>,
) -> Result<Lowered> {
    let warp_states = reserve_warp_states(&mut emitter, kernel)?;
    let shared_bytes = emitter.allocator.overflow_bytes();
    let (mut code, mut failures) = emitter.finish();
    let sizes = sizes(kernel, args, &code);
    ir::optimise(&mut code);
    ir::guard_matrices(&mut code, |location| {
        failures.intern(location, "the tensor cores need every thread of the warp")
    });
    ir::add_cancellation(&mut code, warp_states);
    ir::expand_products(&mut code);
    ir::tie_operands(&mut code);
    Ok(Lowered {
        code,
        params,
        failures: failures.into_vec(),
        shared_bytes,
        sizes,
    })
}

fn reserve_warp_states(emitter: &mut Emitter, kernel: &Kernel) -> Result<Option<(SymbolId, u64)>> {
    let threads = kernel.block.iter().product();
    let Some(bytes) = ir::warp_state_bytes(emitter.builder.code(), threads) else {
        return Ok(None);
    };
    let place = emitter
        .allocator
        .reserve_shared(&mut emitter.builder, bytes);
    place.map(Some).map_err(|limit| {
        let message = format!("{limit}; leave {bytes} bytes for ending waits after a panic");
        Error::unsupported(kernel.span, message)
    })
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
    let emitter = Emitter::new(&mut plan, Allocator::default(), span);
    let mut lowerer = Lowerer::for_constant(program, emitter, body.into());
    match lower_body(&mut lowerer, &[], Vec::new(), root) {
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
