//! What a module says about each of its kernels.

/// What a caller needs to know to launch a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    /// The name of the `.entry`.
    pub name: String,
    /// Where each parameter lies in the parameter bytes.
    pub params: Vec<ParamInfo>,
    /// The offset of the end of the last parameter.
    pub param_bytes: usize,
    /// Shared variables that the kernel or its callees use.
    pub static_shared_bytes: usize,
    /// Local variables of the kernel itself, for each thread.
    pub local_bytes: usize,
    /// The module's constant variables.
    pub const_bytes: usize,
    /// An estimate of the 32-bit registers that a thread would need on a GPU.
    pub registers: u32,
    /// `.maxntid`: a block may hold as many threads as the product of these.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`: the only block shape allowed.
    pub required_threads: Option<[u32; 3]>,
    /// What it declares about its clusters.
    pub cluster: ClusterBounds,
}

/// What a kernel declares about the clusters that it is launched in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterBounds {
    /// `.explicitcluster`: a launch must have clusters.
    pub is_explicit: bool,
    /// `.reqnctapercluster`: the only cluster shape allowed.
    pub required: Option<[u32; 3]>,
    /// `.blocksareclusters`: a driver takes a launch's grid to count clusters, and not blocks.
    pub counts_clusters: bool,
    /// `.maxclusterrank`: the most blocks in a cluster.
    pub max_blocks: Option<u32>,
}

impl ClusterBounds {
    /// Whether a launch may have clusters of this shape, or none.
    pub fn allows(&self, cluster: Option<[u32; 3]>) -> bool {
        let Some(shape) = cluster else {
            return !self.is_explicit && self.required.is_none();
        };
        let blocks = shape.into_iter().fold(1, u32::saturating_mul);
        self.required.is_none_or(|required| required == shape)
            && self.max_blocks.is_none_or(|most| blocks <= most)
    }
}

/// The place of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParamInfo {
    /// Bytes from the start of the parameters.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}
