//! Validates a syntax tree and lowers it to the interpreter's form.
//!
//! `builder` walks each function, and finds each instruction in the table in `opcodes`. That names
//! a function in the file of the instruction's family, which consumes the modifiers that it knows.
//! Whatever is left over is an error, so nothing is ever silently ignored.
//!
//! Five passes then run over the function: `survey` gathers facts for the checker, `optimise`
//! removes work, `flow` orders the basic blocks, `idioms` marks the races that are harmless, and
//! `allocate` packs the registers.

mod allocate;
mod bits;
mod builder;
mod bulk;
mod cluster;
mod compare;
mod control;
mod convert;
mod declarations;
mod emitter;
mod float;
mod flow;
mod frame;
mod globals;
mod idioms;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod modifiers;
mod moves;
mod opcodes;
mod operands;
mod optimise;
mod scope;
mod special;
mod steering;
mod stub;
mod survey;
mod sync;
#[cfg(test)]
mod tests;
mod texture;
mod video;
mod warpgroup;

use std::collections::{HashMap, HashSet};

use builder::Builder;
use globals::Globals;

use crate::error::{ParseError, Result};
use crate::ir::{
    CALL_BYTES, Cooperation, Extent, Function, FunctionId, Kernel, KernelInfo, ParamInfo, Program,
};
use crate::{limits, syntax};

/// What lowering learnt about a function, for the kernels that reach it.
#[derive(Default)]
struct Summary {
    callees: HashSet<FunctionId>,
    calls_indirectly: bool,
    /// Indices of the shared variables that it names.
    shared: HashSet<u32>,
    polls: bool,
    /// Whether it reads shared memory through matrix descriptors.
    has_descriptors: bool,
    cooperation: Cooperation,
    local_bytes: u32,
    kernel_params: Vec<ParamInfo>,
    /// Why the function is only a stub, if it is.
    error: Option<ParseError>,
}

impl Summary {
    /// The size of a kernel's parameters so far.
    fn param_bytes(&self) -> usize {
        let last = self.kernel_params.last();
        last.map_or(0, |param| param.offset + param.size)
    }
}

/// Lowers a module. A function whose error `defers` accepts becomes a stub.
pub(crate) fn lower(
    tree: &syntax::Module<'_>,
    text: &str,
    defers: &dyn Fn(&ParseError) -> bool,
) -> Result<Program> {
    let mut globals = Globals::declare(tree)?;
    let mut functions = Vec::new();
    let mut summaries = Vec::new();
    for index in 0..globals.functions.len() {
        let source = globals.functions[index];
        let (function, summary) = match Builder::new(&mut globals, source).build() {
            Err(error) if defers(&error) => stub::build(&mut globals, source, error)?,
            built => built?,
        };
        functions.push(function);
        summaries.push(summary);
    }
    let mut collector = KernelCollector {
        globals: &globals,
        functions: &functions,
        summaries: &summaries,
        reached: 0,
    };
    let entries = (0..)
        .zip(&globals.functions)
        .filter(|(_, source)| source.is_kernel && source.body.is_some());
    let collected = entries.map(|(index, _)| collector.kernel(FunctionId(index)));
    let (kernels, kernel_infos): (Vec<_>, Vec<_>) = collected.collect::<Result<_>>()?;
    Ok(Program {
        version: tree.version,
        target: tree.target,
        has_tags: globals.has_tags,
        names_clusters: globals.has_tags || cluster::names_scope(tree),
        text: text.to_owned(),
        files: tree.files.iter().cloned().collect(),
        functions,
        kernels,
        kernel_names: kernel_infos
            .iter()
            .map(|info| info.name.clone())
            .zip(0..)
            .collect::<HashMap<_, _>>(),
        kernel_infos,
        variable_names: globals.variable_names(),
        variables: globals.variables,
    })
}

/// Gathers what each kernel needs from the functions that it reaches.
struct KernelCollector<'l, 'a> {
    globals: &'l Globals<'a>,
    functions: &'l [Function],
    summaries: &'l [Summary],
    reached: usize,
}

impl KernelCollector<'_, '_> {
    fn kernel(&mut self, entry: FunctionId) -> Result<(Kernel, KernelInfo)> {
        let index = entry.0 as usize;
        let source = self.globals.functions[index];
        let summary = &self.summaries[index];
        let mut kernel = Kernel {
            function: entry,
            reached: Vec::new(),
            shared: Vec::new(),
            shared_numbers: Vec::new(),
            stack_bytes: 0,
            polls: false,
            refusal: None,
            cooperation: Cooperation::None,
        };
        let mut seen = HashSet::from([entry]);
        let mut pending = vec![entry];
        let mut shared = Vec::new();
        while let Some(FunctionId(index)) = pending.pop() {
            let summary = &self.summaries[index as usize];
            kernel.stack_bytes +=
                u64::from(self.functions[index as usize].frame_bytes) + CALL_BYTES;
            kernel.reached.push(FunctionId(index));
            kernel.polls |= summary.polls;
            if let (None, Some(error)) = (&kernel.refusal, &summary.error) {
                kernel.refusal = Some((FunctionId(index), error.clone()));
            }
            kernel.cooperation = kernel.cooperation.max(summary.cooperation);
            shared.extend(&summary.shared);
            let indirect = summary
                .calls_indirectly
                .then_some(&self.globals.address_taken);
            for &callee in summary.callees.iter().chain(indirect.into_iter().flatten()) {
                self.reached += 1;
                if seen.insert(callee) {
                    pending.push(callee);
                }
            }
            self.reached += summary.shared.len();
            if self.reached > limits::REACHED {
                return Err(source
                    .position
                    .error("the module's kernels reach too many functions; split it"));
            }
        }
        shared.sort_unstable();
        shared.dedup();
        let mut storage = 0u32;
        let mut static_shared_bytes = 0u64;
        for variable in shared
            .iter()
            .map(|&index: &u32| &self.globals.shared[index as usize])
        {
            kernel.shared.push(Extent {
                storage,
                ..variable.extent.clone()
            });
            storage += variable.extent.len.next_multiple_of(16);
            if !variable.is_reserved {
                static_shared_bytes = static_shared_bytes.next_multiple_of(variable.align)
                    + u64::from(variable.extent.len);
            }
            if static_shared_bytes > limits::SHARED_BYTES {
                let most = limits::SHARED_BYTES >> 10;
                return Err(source.position.error(format!(
                    "`{}` uses over {most} KiB of shared memory",
                    crate::readable(source.name)
                )));
            }
        }
        let has_descriptors = |id: &FunctionId| self.summaries[id.0 as usize].has_descriptors;
        if kernel.reached.iter().any(has_descriptors) {
            warpgroup::pack_shared(&mut kernel.shared, &shared, self.globals).ok_or_else(|| {
                let name = source.name;
                source.position.error(format!(
                    "`{name}` has too many shared variables for `wgmma` to reach"
                ))
            })?;
        }
        kernel.shared_numbers = shared;
        let registers = self.functions[index]
            .registers
            .iter()
            .filter(|slot| !slot.fixed);
        let info = KernelInfo {
            name: source.name.to_owned(),
            params: summary.kernel_params.clone(),
            param_bytes: summary.param_bytes(),
            static_shared_bytes: static_shared_bytes as usize,
            local_bytes: summary.local_bytes as usize,
            const_bytes: self.globals.const_bytes as usize,
            registers: registers
                .map(|slot| 1 + u32::from(slot.wide))
                .sum::<u32>()
                .clamp(4, 255),
            max_threads: source.max_threads,
            required_threads: source.required_threads,
            cluster: source.cluster,
        };
        Ok((kernel, info))
    }
}
