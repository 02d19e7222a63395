//! From the typed tree to the linear form, by running the kernel on symbolic values.
//!
//! Calls are inlined, constants folded, short loops unrolled, and variables kept in registers. When
//! one turns out to need an address, that goes into the [`Plan`] and lowering starts again.
//! Ill-typed code reaches this stage before rustc has seen it, so a value of the wrong shape is an
//! error, never a panic.

mod closure;
mod data;
mod expr;
mod flow;
mod format;
mod intrinsic;
mod loops;
mod memory;
mod pattern;
mod place;
mod value;
mod walk;
mod words;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::mem;
use std::rc::Rc;

use la_arena::ArenaMap;
use proc_macro2::Span;

use self::flow::Target;
use self::value::{Memory, Origin, Place, Value};
use crate::error::{Error, Result};
use crate::hir::{Body, ExprId, LocalId, PatternId, Site};
use crate::ir::{self, Builder, Code, Details, Location, Opcode, Operand, Panic, Space, SymbolId};
use crate::launch_size::{self, Counted};
use crate::program::{Instance, MAX_DEPTH, Program};
use crate::scalar::Scalar;
use crate::ty::Type;

/// The most expressions that one kernel may evaluate, counting every unrolled and inlined copy.
const MAX_STEPS: usize = 4_000_000;

/// A kernel's parameter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Parameter {
    /// A scalar or an array, passed as its scalars.
    Value(Type),
    /// Passed as an address and a length.
    Slice { element: Type, writable: bool },
}

/// Why a thread failed, and on which line.
pub(crate) type Failure = (u32, String);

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
        (lowerer.name, lowerer.block) = (kernel.name, kernel.block);
        let args: Vec<_> = kernel
            .params
            .iter()
            .map(|param| lowerer.parameter(param))
            .collect();
        match lowerer.run(&body.params, args.clone(), body.root) {
            Err(Stop::Restart) => {}
            Err(Stop::Error(error)) => return Err(error),
            Ok(_) | Err(Stop::Diverged) => {
                let Lowerer {
                    builder,
                    params,
                    mut failures,
                    overflow_bytes,
                    ..
                } = lowerer;
                let mut code = builder.finish();
                let sizes = sizes(kernel, &args, &code);
                ir::optimise(&mut code);
                ir::guard_matrices(&mut code, |line| {
                    failure_index(
                        &mut failures,
                        line,
                        "the tensor cores need every thread of the warp",
                    )
                });
                return Ok(Lowered {
                    code,
                    params,
                    failures,
                    shared_bytes: overflow_bytes,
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

fn failure_index(failures: &mut Vec<Failure>, line: u32, message: &str) -> usize {
    let failure = (line, message.to_owned());
    let known = failures.iter().position(|known| *known == failure);
    known.unwrap_or_else(|| {
        failures.push(failure);
        failures.len() - 1
    })
}

/// Why an expression gave no value.
enum Stop {
    /// Control went elsewhere. The current block is closed, or belongs to an edge.
    Diverged,
    /// The plan has changed.
    Restart,
    Error(Error),
}

type Flow<T = Value> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// A node together with the calls that led to it.
type Path = Vec<Origin>;

/// What earlier attempts have found out.
#[derive(Default)]
struct Plan {
    /// Variables and temporaries that need an address.
    in_memory: HashSet<Origin>,
    /// References are chosen at run time, so constant and read-only data must look like the rest.
    uniform_references: bool,
    /// Loops that are too long to unroll.
    rolled: HashSet<Path>,
    /// For each loop, the operands that an iteration changes, by variable and position.
    carried: HashMap<Path, HashSet<(usize, usize)>>,
}

struct Lowerer<'p, 'a> {
    program: &'p mut Program<'a>,
    plan: &'p mut Plan,
    builder: Builder,
    name: &'p str,
    block: [u32; 3],
    params: Vec<Scalar>,
    failures: Vec<Failure>,

    frame: Frame,
    calls: Path,
    /// The variables held in registers, with their serial numbers.
    variables: Vec<(usize, Value)>,
    serials: usize,
    /// The user's expression that is being lowered.
    site: Site,

    constants: HashMap<Instance, Value>,
    /// The symbol and offset of each shared or local array, which unrolled copies have in common.
    allocations: HashMap<Path, (SymbolId, u64)>,
    overflow_bytes: u64,
    dynamic_shared: Option<Path>,
    in_constant: bool,
    steps: usize,
    /// How often an array in registers has been indexed, which only unrolling keeps there.
    register_indexings: usize,
}

/// One inlined call.
struct Frame {
    body: Rc<Body>,
    locals: ArenaMap<LocalId, Place>,
    /// Indexed by [`Label`](crate::hir::Label).
    targets: Vec<Target>,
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
            name: "",
            block: [1; 3],
            params: Vec::new(),
            failures: Vec::new(),
            frame: Frame::new(body),
            calls: Vec::new(),
            variables: Vec::new(),
            serials: 0,
            site: span.into(),
            constants: HashMap::new(),
            allocations: HashMap::new(),
            overflow_bytes: 0,
            dynamic_shared: None,
            in_constant: false,
            steps: 0,
            register_indexings: 0,
        };
        lowerer.go_to(lowerer.site);
        lowerer
    }

    fn go_to(&mut self, site: Site) {
        self.site = site;
        self.builder.location = Location {
            line: site.line,
            column: site.column,
        };
    }

    fn parameter(&mut self, param: &Parameter) -> Value {
        match param {
            Parameter::Value(ty) => match (ty.as_scalar(), ty.as_array()) {
                (Some(scalar), _) => self.scalar_parameter(scalar).into(),
                (_, Some((element, len))) => {
                    let element = Parameter::Value(element.clone());
                    (0..len)
                        .map(|_| self.parameter(&element))
                        .collect::<Vec<_>>()
                        .into()
                }
                _ => Value::Undefined,
            },
            Parameter::Slice { element, writable } => {
                let generic = self.scalar_parameter(Scalar::U64);
                let address = self
                    .builder
                    .pure(Opcode::GenericToGlobal, Scalar::U64, &[generic]);
                let len = self.scalar_parameter(Scalar::Usize);
                self.builder.learn(len, Scalar::Isize.max(), 0);
                let space = if *writable {
                    Space::Global
                } else {
                    self.read_only()
                };
                Place::Memory(Memory {
                    space,
                    address,
                    ty: element.clone(),
                    len: Some(len),
                })
                .into()
            }
        }
    }

    fn scalar_parameter(&mut self, ty: Scalar) -> Operand {
        let opcode = Opcode::LoadParameter(self.params.len(), ir::memory_type(ty));
        self.params.push(ty);
        let loaded = self.builder.emit(opcode, &[memory::stored_as(ty)], &[])[0];
        self.builder.cast(loaded, ty)
    }

    fn read_only(&self) -> Space {
        if self.plan.uniform_references {
            Space::Global
        } else {
            Space::ReadOnly
        }
    }

    /// Inlines a function or a constant.
    fn call(&mut self, instance: &Instance, from: Origin, args: Vec<Value>) -> Flow {
        let body = self.program.body(instance, self.site.span)?;
        self.inline(Frame::new(body.clone()), from, |this| {
            this.run(&body.params, args, body.root)
        })
    }

    /// Does `work` in a frame of its own.
    fn inline(&mut self, frame: Frame, from: Origin, work: impl FnOnce(&mut Self) -> Flow) -> Flow {
        if self.calls.len() == MAX_DEPTH {
            return Err(self.unsupported("GPU code cannot recurse; write a loop"));
        }
        let (caller, depth) = (mem::replace(&mut self.frame, frame), self.variables.len());
        self.calls.push(from);
        let result = work(self);
        self.calls.pop();
        self.frame = caller;
        self.variables.truncate(depth);
        result
    }

    /// Lowers the code of a function or a closure, which `return` leaves.
    fn run(&mut self, params: &[PatternId], args: Vec<Value>, code: ExprId) -> Flow {
        self.labelled(|this| {
            for (&pattern, arg) in params.iter().zip(args) {
                this.bind(pattern, arg)?;
            }
            this.expr(code)
        })
    }

    fn path_to(&self, origin: Origin) -> Path {
        self.calls.iter().copied().chain([origin]).collect()
    }

    /// Fails where Rust would panic, unless `condition` holds.
    fn check(&mut self, condition: Operand, message: &str) -> Flow<()> {
        self.check_showing(condition, message, Details::Position, &[])
    }

    /// Like [`Lowerer::check`], for a panic that shows an index and the length that it exceeds.
    fn check_index(
        &mut self,
        condition: Operand,
        message: &str,
        index: Operand,
        len: Operand,
    ) -> Flow<()> {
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
    ) -> Flow<()> {
        let condition = self.builder.settled(condition);
        if condition == Operand::bool(true) {
            return Ok(());
        }
        let message = failure_index(&mut self.failures, self.site.line, message);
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
