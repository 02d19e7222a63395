//! Where the walk of the typed tree has got to.

use std::collections::HashMap;
use std::fmt::Display;
use std::mem;
use std::rc::Rc;

use la_arena::ArenaMap;

use super::emitter::Emitter;
use super::flow::JumpTarget;
use super::for_loop::Consumer;
use super::value::{Origin, Place, Value};
use super::{InlinePath, LowerResult, Stop};
use crate::hir::{Body, Expr, ExprId, LocalId};
use crate::program::Program;
use crate::ty::Instance;

/// The most expressions that one kernel may evaluate, counting every unrolled and inlined copy.
const MAX_STEPS: usize = 4_000_000;

/// All that a function needs if it lowers expressions or patterns.
pub(super) struct Lowerer<'p, 'a> {
    pub(super) program: &'p mut Program<'a>,
    pub(super) emitter: Emitter<'p>,
    /// The size of a block of threads.
    block_size: [u32; 3],
    /// The blocks in a cluster.
    pub(super) cluster_size: u32,
    frame: Frame,
    /// The calls that have not yet returned, apart from the one in `frame`.
    callers: Vec<Frame>,
    /// The values of the `const` items met so far.
    constants: HashMap<Instance, Value>,
    in_constant: bool,
    /// Counts toward [`MAX_STEPS`].
    steps: usize,
}

/// One inlined call.
struct Frame {
    body: Rc<Body>,
    locals: ArenaMap<LocalId, Place>,
    /// Indexed by [`Label`](crate::hir::Label).
    targets: Vec<JumpTarget>,
    /// The loop that `yield_item` goes to.
    consumer: Option<Rc<Consumer>>,
}

/// A call that waits for another, and whose code can be lowered from within that.
pub(super) struct SuspendedFrame {
    /// Its position among the callers.
    depth: usize,
    calls: InlinePath,
}

impl Frame {
    fn new(body: Rc<Body>) -> Self {
        Self {
            body,
            locals: ArenaMap::new(),
            targets: Vec::new(),
            consumer: None,
        }
    }
}

impl<'p, 'a> Lowerer<'p, 'a> {
    pub(super) fn new(
        program: &'p mut Program<'a>,
        emitter: Emitter<'p>,
        body: Rc<Body>,
        block_size: [u32; 3],
    ) -> Self {
        Self {
            program,
            emitter,
            block_size,
            cluster_size: 1,
            frame: Frame::new(body),
            callers: Vec::new(),
            constants: HashMap::new(),
            in_constant: false,
            steps: 0,
        }
    }

    /// A lowerer for a body that Rust would evaluate while it compiles.
    pub(super) fn for_constant(
        program: &'p mut Program<'a>,
        emitter: Emitter<'p>,
        body: Rc<Body>,
    ) -> Self {
        Self {
            in_constant: true,
            ..Self::new(program, emitter, body, [1; 3])
        }
    }

    pub(super) fn block_size(&self, axis: usize) -> u32 {
        self.block_size[axis]
    }

    /// The body of the innermost call.
    pub(super) fn body(&self) -> &Rc<Body> {
        &self.frame.body
    }

    pub(super) fn origin(&self, id: ExprId) -> Origin {
        Origin::Expr(Rc::as_ptr(&self.frame.body), id)
    }

    pub(super) fn local(&self, local: LocalId) -> LowerResult<Place> {
        let place = self.frame.locals.get(local).cloned();
        place.ok_or_else(|| self.ill_typed())
    }

    pub(super) fn bind_local(&mut self, local: LocalId, place: Place) {
        self.frame.locals.insert(local, place);
    }

    /// What `break`, `continue` and `return` can leave in the innermost call, outermost first.
    pub(super) fn jump_targets(&self) -> &[JumpTarget] {
        &self.frame.targets
    }

    pub(super) fn jump_targets_mut(&mut self) -> &mut Vec<JumpTarget> {
        &mut self.frame.targets
    }

    /// The jump targets of every call. A loop's body can add edges to those of a caller.
    pub(super) fn all_jump_targets(&mut self) -> impl Iterator<Item = &mut JumpTarget> {
        let frames = self.callers.iter_mut().chain([&mut self.frame]);
        frames.flat_map(|frame| &mut frame.targets)
    }

    pub(super) fn consumer(&self) -> Option<Rc<Consumer>> {
        self.frame.consumer.clone()
    }

    /// Makes the innermost call, and those that it makes, yield to this loop.
    pub(super) fn set_consumer(&mut self, consumer: Consumer) {
        self.frame.consumer = Some(consumer.into());
    }

    /// What the innermost call becomes when it next calls another.
    pub(super) fn suspended_frame(&self) -> SuspendedFrame {
        SuspendedFrame {
            depth: self.callers.len(),
            calls: self.emitter.calls().clone(),
        }
    }

    /// Does `work` in a caller's frame, as if the calls since then had not been made.
    pub(super) fn resume<T>(
        &mut self,
        frame: &SuspendedFrame,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        mem::swap(&mut self.frame, &mut self.callers[frame.depth]);
        let calls = self.emitter.replace_calls(frame.calls.clone());
        let result = work(self);
        self.emitter.replace_calls(calls);
        mem::swap(&mut self.frame, &mut self.callers[frame.depth]);
        result
    }

    /// Runs `work` with the expression as the place that code and errors are ascribed to.
    pub(super) fn at<T>(
        &mut self,
        id: ExprId,
        work: impl FnOnce(&mut Self, &Expr) -> LowerResult<T>,
    ) -> LowerResult<T> {
        self.steps += 1;
        if self.is_exhausted() {
            return Err(self.unsupported(
                "this kernel is too large with its calls inlined and its loops unrolled; \
                 remove an `#[unroll]`, or call a large function from one place only",
            ));
        }
        let body = self.frame.body.clone();
        let outer = self.emitter.site();
        let expr = &body.exprs[id];
        self.emitter.set_site(expr.site.unwrap_or(outer));
        let result = work(self, expr);
        self.emitter.set_site(outer);
        result
    }

    /// Whether the kernel has proved too large.
    pub(super) fn is_exhausted(&self) -> bool {
        self.steps > MAX_STEPS
    }

    /// Does `work` in a new frame for `body`, which is called at `from`.
    pub(super) fn inline(
        &mut self,
        body: Rc<Body>,
        from: Origin,
        work: impl FnOnce(&mut Self) -> LowerResult,
    ) -> LowerResult {
        self.emitter.enter_call(from)?;
        let callee = Frame {
            consumer: self.consumer(),
            ..Frame::new(body)
        };
        self.callers.push(mem::replace(&mut self.frame, callee));
        let depth = self.emitter.variables.len();
        let result = work(self);
        self.emitter.exit_call();
        self.frame = self.callers.pop().expect("each call pushes its caller");
        self.emitter.variables.truncate(depth);
        result
    }

    pub(super) fn in_constant(&self) -> bool {
        self.in_constant
    }

    /// The value of a `const` item. `evaluate` runs only if that is not known yet.
    pub(super) fn constant_item(
        &mut self,
        instance: &Instance,
        evaluate: impl FnOnce(&mut Self) -> LowerResult,
    ) -> LowerResult {
        if let Some(value) = self.constants.get(instance) {
            return Ok(value.clone());
        }
        let value = self.in_const_context(evaluate)?;
        if value.is_constant() {
            self.constants.insert(instance.clone(), value.clone());
        }
        Ok(value)
    }

    /// Does what Rust does while it compiles, where a panic stops the build. rustc cannot do so
    /// itself for generic code, as it never sees a kernel's instances.
    pub(super) fn in_const_context(
        &mut self,
        work: impl FnOnce(&mut Self) -> LowerResult,
    ) -> LowerResult {
        let outer = mem::replace(&mut self.in_constant, true);
        let value = work(self);
        self.in_constant = outer;
        if let Err(Stop::Diverged) = value {
            let reason = self.emitter.last_failure().unwrap_or("it never ends");
            return Err(self.unsupported(format!("this constant has no value: {reason}")));
        }
        value
    }

    pub(super) fn unsupported(&self, message: impl Display) -> Stop {
        self.emitter.unsupported(message)
    }

    pub(super) fn ill_typed(&self) -> Stop {
        self.emitter.ill_typed()
    }
}
