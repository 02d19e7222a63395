//! The description of a launch, and how one can fail.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::{Footprint, Heap, Module, Report, limits};

/// Receives the text of one `printf`.
type Print<'a> = &'a (dyn Fn(&[u8]) + Sync);

/// Gives a value to a graph's conditional handle, and says whether there is such a handle.
type SetCondition<'a> = &'a (dyn Fn(u64, u32) -> bool + Sync);

/// Says whether something may yet write what a kernel waits for.
pub(crate) type Release<'a> = &'a (dyn Fn() -> bool + Sync);

/// Is offered each finding that a launch could go on past, and says whether it takes it.
///
/// A finding that it takes is the caller's to report, or to ignore: the launch neither stops for it
/// nor returns it. A bad access that it takes is left out, so a load gives any value. The filter
/// may be called from any thread, and more than once for a finding.
pub type FindingFilter = Arc<dyn Fn(&Report) -> bool + Send + Sync>;

/// One run of a kernel over a grid. Start from [`Launch::new`].
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// The kernel's index in [`Module::kernels`].
    pub kernel: usize,
    /// Blocks in each dimension.
    pub grid: [u32; 3],
    /// Threads of a block in each dimension.
    pub block: [u32; 3],
    /// Blocks of a cluster in each dimension, if the launch asks for clusters.
    pub cluster: Option<[u32; 3]>,
    /// The size of the kernel's `.extern .shared` array.
    pub dynamic_shared_bytes: usize,
    /// The parameters, laid out as [`KernelInfo`](crate::KernelInfo) says.
    pub params: &'a [u8],
    /// Whether all blocks must be resident at once, so that they can wait for each other.
    pub cooperative: bool,
    /// Whether a GPU may start it before the launch ahead of it has ended. This changes only the
    /// [`Stage`](crate::Stage)s in its footprint.
    pub starts_early: bool,
    /// Shuffles blocks and warps, the same way each time. `None` runs them in their natural order.
    pub seed: Option<u64>,
    /// Which faults to look for.
    pub check: CheckLevel,
    /// Receives the bytes that the launch touches, unless checks are off.
    pub footprint: Option<&'a Footprint>,
    /// Each thread's room for recursion and `alloca`, beyond what calls without them need.
    pub stack_bytes: usize,
    /// Where `malloc` allocates. With `None` it returns null.
    pub heap: Option<&'a Heap>,
    /// Receives the text of each `printf`. With `None` it goes to standard output.
    pub print: Option<Print<'a>>,
    /// Serves `cudaGraphSetConditional`. With `None` a call of it is a fault.
    pub set_condition: Option<SetCondition<'a>>,
    /// Stops the launch soon after it is set.
    pub cancel: Option<&'a AtomicBool>,
    /// Whether something other than a kernel may yet write device memory. While so, threads that
    /// spin on it are no deadlock. It is asked once they have stood still for two seconds.
    pub may_be_released: Option<Release<'a>>,
    /// Whether the host may yet write pinned or managed memory. While so, threads that spin on it
    /// are no deadlock. With `None` it always may.
    pub host_may_write: Option<Release<'a>>,
    /// Chooses the findings that the launch goes on past. With `None` it stops for each.
    pub filter: Option<&'a FindingFilter>,
    /// The multiprocessors that the device claims, which bound the blocks resident at once.
    pub multiprocessors: u32,
}

impl<'a> Launch<'a> {
    /// A checked launch with no dynamic shared memory and no heap.
    pub fn new(kernel: usize, grid: [u32; 3], block: [u32; 3], params: &'a [u8]) -> Self {
        Self {
            kernel,
            grid,
            block,
            cluster: None,
            dynamic_shared_bytes: 0,
            params,
            cooperative: false,
            starts_early: false,
            seed: None,
            check: CheckLevel::default(),
            footprint: None,
            stack_bytes: 1024,
            heap: None,
            print: None,
            set_condition: None,
            cancel: None,
            may_be_released: None,
            host_may_write: None,
            filter: None,
            multiprocessors: 132,
        }
    }

    pub(crate) fn validate(&self, module: &Module) -> Result<(), String> {
        let Self {
            kernel,
            grid,
            block,
            ..
        } = *self;
        let info = module
            .kernels()
            .get(kernel)
            .ok_or_else(|| format!("the module has no kernel {kernel}"))?;
        let name = crate::readable(&info.name);
        if let Some(refusal) = module.refusal(kernel) {
            return Err(format!("`{name}` cannot run: {}", refusal.error));
        }
        let volume = |extents: [u32; 3]| extents.map(u128::from).iter().product::<u128>();
        if grid.contains(&0) || grid[0] > i32::MAX as u32 || grid[1].max(grid[2]) > 65_535 {
            return Err(format!("a grid of {grid:?} is empty or too large"));
        }
        let most = info
            .max_threads
            .map_or(u128::MAX, volume)
            .min(limits::BLOCK_THREADS as u128);
        if !(1..=most).contains(&volume(block)) {
            return Err(format!(
                "`{name}` takes 1 to {most} threads in a block, not {block:?}"
            ));
        }
        if let Some(required) = info.required_threads.filter(|&required| required != block) {
            return Err(format!(
                "`{name}` needs blocks of {required:?}, not {block:?}"
            ));
        }
        if let Some(cluster) = self.cluster {
            let divides = |axis: usize| grid[axis].is_multiple_of(cluster[axis]);
            if volume(cluster) > limits::CLUSTER_BLOCKS || !(0..3).all(divides) {
                return Err(format!(
                    "clusters of {cluster:?} are too large, or do not divide a grid of {grid:?}"
                ));
            }
        }
        if !info.cluster.allows(self.cluster) {
            return Err(format!(
                "`{name}` cannot be launched with clusters of {:?}: it declares {:?}",
                self.cluster, info.cluster
            ));
        }
        if self.params.len() < info.param_bytes {
            let needed = info.param_bytes;
            let given = self.params.len();
            return Err(format!(
                "`{name}` takes {needed} bytes of parameters, not {given}"
            ));
        }
        if self.dynamic_shared_bytes as u64 > limits::SHARED_BYTES {
            let most = limits::SHARED_BYTES >> 10;
            return Err(format!(
                "a block may have up to {most} KiB of dynamic shared memory"
            ));
        }
        Ok(())
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch")
            .field("kernel", &self.kernel)
            .field("grid", &self.grid)
            .field("block", &self.block)
            .finish_non_exhaustive()
    }
}

/// Why a launch did not run to its end.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LaunchError {
    /// The launch does not fit the kernel, and nothing ran.
    #[error("{0}")]
    Invalid(String),
    /// [`Launch::cancel`] was set.
    #[error("the launch was cancelled")]
    Cancelled,
    /// The kernel has at least one fault. The first is the cause.
    #[error("{}", .0.iter().map(Report::to_string).collect::<Vec<_>>().join("\n"))]
    Fault(Vec<Report>),
}

/// Which faults a launch looks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckLevel {
    /// Only those that would stop it: bounds, alignment, freed memory and deadlock.
    Off,
    /// Also races and misused barriers.
    #[default]
    On,
    /// Also uses of uninitialised memory, and idioms that break only the letter of the memory model.
    All,
}

/// Text that names no [`CheckLevel`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown check level {0:?}; use off, on or all")]
pub struct UnknownCheckLevel(String);

impl FromStr for CheckLevel {
    type Err = UnknownCheckLevel;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Off, Self::On, Self::All]
            .into_iter()
            .find(|level| text.trim().eq_ignore_ascii_case(&level.to_string()))
            .ok_or_else(|| UnknownCheckLevel(text.to_owned()))
    }
}

impl fmt::Display for CheckLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "off",
            Self::On => "on",
            Self::All => "all",
        })
    }
}
