//! A parsed module and what it says about its kernels.

use std::fmt;
use std::sync::Arc;

use anywarp_ptx_syntax::{PtxVersion, Target, trim_padding};

use crate::check::LoadUses;
use crate::error::{ParseError, Position};
use crate::exec::Executable;
use crate::ir::{KernelInfo, Pc, Program};
use crate::{Location, limits, lower, syntax};

/// A validated PTX module, ready to be instantiated. Clones share it.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    executable: Executable,
    load_uses: LoadUses,
}

/// Why one kernel of a module cannot be launched.
#[derive(Clone, Debug)]
pub struct KernelRefusal {
    /// The error in the kernel, or in a function that it may call.
    pub error: ParseError,
    /// Where that is.
    pub location: Location,
}

impl Module {
    /// Parses and validates PTX, which may end in NULs.
    ///
    /// # Errors
    ///
    /// If the text is not PTX, is malformed, uses something unsupported or is past a limit.
    pub fn parse(text: &[u8]) -> Result<Self, ParseError> {
        Self::parse_deferring(text, &|_| false)
    }

    /// Like [`parse`](Self::parse), but an error in a function that `defers` accepts refuses only
    /// the kernels that may call that function: see [`refusal`](Self::refusal).
    ///
    /// # Errors
    ///
    /// If the text has an error that is outside every function, or that `defers` does not accept.
    pub fn parse_deferring(
        text: &[u8],
        defers: &dyn Fn(&ParseError) -> bool,
    ) -> Result<Self, ParseError> {
        if text.len() > limits::MODULE_BYTES {
            let message = format!("a module may hold up to {} MiB", limits::MODULE_BYTES >> 20);
            return Err(Position { line: 1, column: 1 }.error(message));
        }
        let text = String::from_utf8_lossy(text);
        let tree = syntax::parse(trim_padding(&text))?;
        let program = lower::lower(&tree, &text, defers)?;
        log::trace!("lowered a module:\n{program}");
        Ok(Self(Arc::new(Loaded {
            load_uses: LoadUses::new(&program),
            executable: Executable::link(program),
        })))
    }

    pub(crate) fn program(&self) -> &Program {
        &self.0.executable.program
    }

    pub(crate) fn executable(&self) -> &Executable {
        &self.0.executable
    }

    pub(crate) fn load_uses(&self) -> &LoadUses {
        &self.0.load_uses
    }

    /// The module's `.version`.
    pub fn version(&self) -> PtxVersion {
        self.program().version
    }

    /// The module's `.target`.
    pub fn target(&self) -> Target {
        self.program().target
    }

    /// The kernels in the order of the text. A launch names one by its index here.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.program().kernel_infos
    }

    /// How many of the kernels cannot be launched.
    pub fn refused_kernels(&self) -> usize {
        let kernels = self.program().kernels.iter();
        kernels.filter(|kernel| kernel.refusal.is_some()).count()
    }

    /// Why the kernel with this index cannot be launched, if it cannot.
    pub fn refusal(&self, kernel: usize) -> Option<KernelRefusal> {
        let program = self.program();
        let (stub, error) = program.kernels.get(kernel)?.refusal.as_ref()?;
        let stub = program.function(*stub);
        Some(KernelRefusal {
            error: error.clone(),
            location: program.location(stub, stub.code.len() as Pc - 1),
        })
    }

    /// Whether the kernel with this index has a store or an atomic that may be to global memory.
    ///
    /// # Panics
    ///
    /// If there is no such kernel.
    pub fn may_store(&self, kernel: usize) -> bool {
        let program = self.program();
        let mut reached = program.kernels[kernel].reached.iter();
        reached.any(|&id| !program.function(id).survey.stores.is_empty())
    }

    /// The index of the kernel with this name.
    pub fn find_kernel(&self, name: &str) -> Option<usize> {
        self.program().kernel_names.get(name).copied()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.kernels().iter().map(|kernel| &kernel.name).collect();
        f.debug_struct("Module")
            .field("kernels", &names)
            .finish_non_exhaustive()
    }
}
