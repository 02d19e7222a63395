//! A module with memory for its variables.

use std::sync::Arc;

use crate::check::Checker;
use crate::exec::{self, Grid, LaunchObserver};
use crate::ir::{self, Program, Symbol};
use crate::{Launch, LaunchError, Memory, Module, Region, RegionKind};

/// A module whose global and constant variables are allocated and initialised. Clones share them,
/// and the last to be dropped takes them out of the [`Memory`].
#[derive(Clone, Debug)]
pub struct Instance(Arc<Variables>);

#[derive(Debug)]
struct Variables {
    module: Module,
    memory: Memory,
    regions: Vec<Arc<Region>>,
    /// Whether the managed variables are another instance's.
    shares_managed: bool,
}

/// The host could not allocate a module's variable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no memory for the {bytes} bytes of variable `{}`", crate::readable(.name))]
pub struct OutOfMemory {
    /// The variable.
    pub name: String,
    /// Its size.
    pub bytes: usize,
}

impl Instance {
    /// Allocates the module's variables in `memory`, and gives them their initial values.
    ///
    /// # Errors
    ///
    /// If the host has too little memory.
    pub fn new(module: &Module, memory: &Memory) -> Result<Self, OutOfMemory> {
        Self::create(module, memory, None)
    }

    /// Another instance of the module, with variables of its own in `memory`, except that it shares
    /// this one's [managed variables](Self::managed_variables). The caller puts those in `memory`.
    ///
    /// # Errors
    ///
    /// If the host has too little memory.
    pub fn sharing_managed(&self, memory: &Memory) -> Result<Self, OutOfMemory> {
        Self::create(self.module(), memory, Some(self))
    }

    /// The memory of the variables that are declared `.managed`.
    pub fn managed_variables(&self) -> impl Iterator<Item = &Arc<Region>> {
        let regions = self.0.regions.iter();
        regions.filter(|region| region.kind() == RegionKind::Managed)
    }

    fn create(module: &Module, memory: &Memory, home: Option<&Self>) -> Result<Self, OutOfMemory> {
        let mut variables = Variables {
            module: module.clone(),
            memory: memory.clone(),
            regions: Vec::new(),
            shares_managed: home.is_some(),
        };
        for (index, variable) in module.program().variables.iter().enumerate() {
            let region = match home.filter(|_| variable.kind == RegionKind::Managed) {
                Some(home) => Some(Arc::clone(&home.0.regions[index])),
                None => allocate(variable).and_then(|region| memory.insert(region).ok()),
            };
            variables.regions.push(region.ok_or_else(|| OutOfMemory {
                name: variable.name.clone(),
                bytes: variable.bytes,
            })?);
        }
        let instance = Self(Arc::new(variables));
        for (variable, region) in module.program().variables.iter().zip(&instance.0.regions) {
            if !instance.0.owns(region) {
                continue;
            }
            // SAFETY: the region was allocated above, and no kernel has its address yet.
            let bytes = unsafe { std::slice::from_raw_parts_mut(region.as_ptr(), region.len()) };
            for initial in &variable.initial {
                let base = initial
                    .symbol
                    .map_or(0, |symbol| instance.address_of(symbol));
                let value = base.wrapping_add(initial.value) >> initial.shift;
                let size = usize::from(initial.size);
                bytes[initial.offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
            }
        }
        Ok(instance)
    }

    /// Runs a kernel to its end, on this thread and any idle cores.
    ///
    /// Whatever the kernel and its parameters, it touches only the regions of this instance's
    /// [`Memory`]. Where its threads race, the bytes that they race for are unspecified.
    ///
    /// # Kernels that race
    ///
    /// This function is a known exception to the rule that a safe function is sound. Blocks run on
    /// several host threads, and a kernel's weak loads and stores are plain reads and writes, since
    /// atomic ones could not be vectorised. So a race between two blocks, or between a block and
    /// another host thread, is a data race on the host, which Rust leaves undefined. The interpreter
    /// reaches a kernel's memory only through raw pointers and checks every address after loading
    /// it, so the expected effect is a stale or torn value, as on a GPU. The checker reports races
    /// within a launch: see [`CheckLevel`](crate::CheckLevel).
    ///
    /// # Errors
    ///
    /// If the launch does not fit the kernel, is cancelled, or meets a fault.
    pub fn launch(&self, launch: &Launch<'_>) -> Result<(), LaunchError> {
        launch
            .validate(self.module())
            .map_err(LaunchError::Invalid)?;
        let grid = Grid::new(self, launch);
        let checker = Checker::new(&grid)?;
        let observer = checker
            .as_ref()
            .map(|checker| checker as &dyn LaunchObserver);
        let outcome = exec::run(&grid, observer);
        let reports = match &checker {
            Some(checker) => checker.reports(outcome.fault),
            None => Vec::from_iter(outcome.fault),
        };
        match (reports.is_empty(), outcome.was_stopped) {
            (false, _) => Err(LaunchError::Fault(reports)),
            (true, true) => Err(LaunchError::Cancelled),
            (true, false) => Ok(()),
        }
    }

    /// The module that this is an instance of.
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// The memory of the module-level variable with this name.
    pub fn variable(&self, name: &str) -> Option<Arc<Region>> {
        let &index = self.program().variable_names.get(name)?;
        Some(self.0.regions[index].clone())
    }

    /// The size of all variables together.
    pub fn variable_bytes(&self) -> usize {
        self.0.regions.iter().map(|region| region.len()).sum()
    }

    pub(crate) fn program(&self) -> &Program {
        self.module().program()
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.0.memory
    }

    pub(crate) fn address_of(&self, symbol: Symbol) -> u64 {
        match symbol {
            Symbol::Variable(index) => self.0.regions[index as usize].address(),
            Symbol::Function(id) => id.address(),
        }
    }
}

fn allocate(variable: &ir::Variable) -> Option<Region> {
    let region =
        Region::aligned(variable.bytes, variable.align, variable.kind)?.named(&variable.name);
    Some(if variable.kind == RegionKind::Constant {
        region.read_only()
    } else {
        region
    })
}

impl Module {
    /// Whether any variable is declared `.managed`.
    pub fn has_managed_variables(&self) -> bool {
        let mut variables = self.program().variables.iter();
        variables.any(|variable| variable.kind == RegionKind::Managed)
    }
}

impl Variables {
    fn owns(&self, region: &Region) -> bool {
        !(self.shares_managed && region.kind() == RegionKind::Managed)
    }
}

impl Drop for Variables {
    fn drop(&mut self) {
        for region in self.regions.iter().filter(|region| self.owns(region)) {
            self.memory.remove(region.address());
        }
    }
}
