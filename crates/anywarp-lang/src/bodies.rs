//! The bodies of one kernel: its PTX for each GPU that it tells apart.
//!
//! GPU code asks which GPU it is being compiled for with `sm_at_least` and `sm_is`. The answers are
//! constants, so only one side of a branch on them is lowered. A kernel is lowered for the oldest GPU
//! first, and then once more for each target that would get another answer.
//!
//! Take a kernel that multiplies with `mma_bf16`, and has `if sm_at_least::<90>()` in it:
//!
//! | lowered for | outcome |
//! |---|---|
//! | sm_70 | The code needs sm_80. It asked about nothing up to that, so it is the body for sm_80 |
//! | sm_90, which it asked about | The second body |

use std::collections::BTreeSet;

use anywarp_ptx_syntax::Target;

use crate::error::{Error, Result};
use crate::ir::{self, KernelEntry, OLDEST_TARGET};
use crate::launch_size::Counted;
use crate::lower::{self, Failure, Lowered};
use crate::program::Program;

const FIRST_WITH_CLUSTERS: Target = Target::baseline(90);

/// A kernel's code for one target.
pub(crate) struct TargetBody {
    pub(crate) code: ir::Code,
    pub(crate) ptx: String,
    pub(crate) shared_bytes: u64,
    /// For each parameter, the threads that the kernel takes it to count.
    pub(crate) sizes: Vec<Option<Counted>>,
    pub(crate) messages: Vec<String>,
    /// If it may start early, the positions in the PTX of the addresses that it uses before its wait.
    pub(crate) used_before_wait: Option<Vec<usize>>,
}

/// The bodies from the oldest target to the newest. Panics call the kernel `name`.
pub(crate) fn compile(
    program: &mut Program,
    name: &str,
    kernel: &lower::Kernel,
    min_blocks: Option<u32>,
) -> Result<Vec<TargetBody>> {
    let oldest = kernel
        .cluster
        .map_or(OLDEST_TARGET, |_| FIRST_WITH_CLUSTERS);
    let mut pending = BTreeSet::from([oldest]);
    let mut bodies = Vec::new();
    while let Some(asked_for) = pending.pop_first() {
        let lowered = lower::kernel(program, kernel, asked_for)?;
        let target = lowered.code.target();
        let others = &lowered.code.queries.others;
        if others.range(..=target).next().is_some() {
            // On the oldest GPU that could run this code, the kernel takes other branches.
            pending.insert(target);
        } else if lowered.code.can_run() {
            ir::check_register_pool(&lowered.code, kernel.block, min_blocks.unwrap_or(1))
                .map_err(|message| Error::unsupported(kernel.span, message))?;
            pending.extend(others);
            pending.retain(|&other| other > target);
            bodies.push(print(lowered, name, kernel, min_blocks));
        }
    }
    if bodies.is_empty() {
        let message =
            "no GPU has all of this kernel's instructions; choose between them with `sm_is`";
        return Err(Error::unsupported(kernel.span, message));
    }
    Ok(bodies)
}

fn print(
    mut lowered: Lowered,
    name: &str,
    kernel: &lower::Kernel,
    min_blocks: Option<u32>,
) -> TargetBody {
    let used_before_wait = ir::prepare_early_start(&mut lowered.code);
    // The assembler ignores `setmaxnreg` unless the kernel's header limits its registers.
    let moves_registers = lowered.code.opcodes().any(ir::Opcode::moves_registers);
    let ptx = ir::print_module(&KernelEntry {
        name: kernel.name,
        params: &lowered.params,
        block: kernel.block,
        cluster: kernel.cluster,
        min_blocks: min_blocks.or(moves_registers.then_some(1)),
        code: &lowered.code,
    });
    let describe = |failure: &Failure| {
        let Failure {
            file,
            line,
            message,
        } = failure;
        format!("kernel `{name}` panicked at {file}:{line}: {message}")
    };
    TargetBody {
        ptx,
        messages: lowered.failures.iter().map(describe).collect(),
        code: lowered.code,
        shared_bytes: lowered.shared_bytes,
        sizes: lowered.sizes,
        used_before_wait,
    }
}
