//! The clusters that a function may be launched in, and how many of them a device holds.

use anywarp_sys::{FunctionAttribute, Status};
use anywarp_vm::ClusterBounds;

use crate::{Arch, Result, require, valid};

/// The most blocks in a cluster, unless a function opts in to more.
const PORTABLE_BLOCKS: u32 = 8;
const MAX_BLOCKS: u32 = 16;
/// A cluster lies within one group of multiprocessors, and has each block on a different one. The
/// groups' sizes differ between H100s, and these give the occupancies that one of them reported.
const GROUPS: [u32; 12] = [18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2];
/// The most blocks of clusters that a multiprocessor holds.
const MAX_RESIDENT_BLOCKS: u32 = 8;
const LAST_SCHEDULING_POLICY: i32 = 2;

/// What a kernel declares about its clusters, and what a caller has set since.
#[derive(Clone, Copy)]
pub(crate) struct ClusterTuning {
    declared: ClusterBounds,
    /// All zero if no shape is required.
    required: [u32; 3],
    allows_non_portable: bool,
    scheduling_policy: i32,
}

impl ClusterTuning {
    pub(crate) fn new(declared: ClusterBounds) -> Self {
        Self {
            declared,
            required: declared.required.unwrap_or_default(),
            allows_non_portable: false,
            scheduling_policy: 0,
        }
    }

    pub(crate) fn attribute(&self, attribute: FunctionAttribute) -> Result<i32> {
        use FunctionAttribute as A;
        Ok(match attribute {
            A::CLUSTER_SIZE_MUST_BE_SET => self.declared.is_explicit.into(),
            A::NON_PORTABLE_CLUSTER_SIZE_ALLOWED => self.allows_non_portable.into(),
            A::CLUSTER_SCHEDULING_POLICY_PREFERENCE => self.scheduling_policy,
            _ => self.required[axis_of(attribute)?] as i32,
        })
    }

    /// This tuning with one attribute changed.
    pub(crate) fn with(mut self, attribute: FunctionAttribute, value: i32) -> Result<Self> {
        valid(value >= 0)?;
        match attribute {
            FunctionAttribute::NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
                self.allows_non_portable = value != 0;
            }
            FunctionAttribute::CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                valid(value <= LAST_SCHEDULING_POLICY)?;
                self.scheduling_policy = value;
            }
            _ => {
                self.required[axis_of(attribute)?] = value as u32;
                require(self.declared.required.is_none(), Status::NOT_PERMITTED)?;
            }
        }
        Ok(self)
    }

    /// The clusters of a launch that asks for this shape, or for none.
    pub(crate) fn choose(&self, asked: Option<[u32; 3]>, arch: Arch) -> Result<Option<[u32; 3]>> {
        self.choose_within(asked, self.device_limit(arch))
    }

    /// As [`Self::choose`], for the occupancy calls. If a function allows non-portable sizes, they
    /// do not refuse a cluster for being larger than the device's.
    pub(crate) fn choose_for_occupancy(
        &self,
        asked: Option<[u32; 3]>,
        arch: Arch,
    ) -> Result<Option<[u32; 3]>> {
        let shape = match self.allows_non_portable {
            true => self.choose_within(asked, u32::MAX),
            false => self.choose(asked, arch),
        }?;
        let is_given = shape.is_some() || !self.declared.is_explicit;
        require(is_given, Status::INVALID_CLUSTER_SIZE)?;
        Ok(shape)
    }

    fn choose_within(&self, asked: Option<[u32; 3]>, limit: u32) -> Result<Option<[u32; 3]>> {
        let required = self.required();
        let Some(shape) = asked.or(required) else {
            return Ok(None);
        };
        let most = limit.min(self.declared.max_blocks.unwrap_or(limit));
        let fits = (1..=most).contains(&blocks_in(shape));
        let agrees = required.is_none_or(|required| required == shape);
        require(fits && agrees, Status::INVALID_CLUSTER_SIZE)?;
        Ok(Some(shape))
    }

    fn required(&self) -> Option<[u32; 3]> {
        Some(self.required).filter(|&shape| shape != [0; 3])
    }

    /// The most blocks in a cluster, whatever the kernel declares. NVIDIA's driver gives this as a
    /// kernel's largest cluster.
    pub(crate) fn device_limit(&self, arch: Arch) -> u32 {
        match arch.sm() {
            ..90 => 1,
            90..120 if self.allows_non_portable => MAX_BLOCKS,
            _ => PORTABLE_BLOCKS,
        }
    }
}

fn axis_of(attribute: FunctionAttribute) -> Result<usize> {
    match attribute {
        FunctionAttribute::REQUIRED_CLUSTER_WIDTH => Ok(0),
        FunctionAttribute::REQUIRED_CLUSTER_HEIGHT => Ok(1),
        FunctionAttribute::REQUIRED_CLUSTER_DEPTH => Ok(2),
        _ => Err(Status::INVALID_VALUE),
    }
}

pub(crate) fn blocks_in(shape: [u32; 3]) -> u32 {
    shape.into_iter().fold(1, u32::saturating_mul)
}

/// Fails unless a grid is made of whole clusters.
pub(crate) fn require_whole_clusters(grid: [u32; 3], cluster: Option<[u32; 3]>) -> Result {
    let cluster = cluster.unwrap_or([1; 3]);
    let divides = (0..3).all(|axis| grid[axis].is_multiple_of(cluster[axis]));
    require(divides, Status::INVALID_CLUSTER_SIZE)
}

/// How many clusters of this shape a device holds, if each multiprocessor holds `resident` blocks.
pub(crate) fn resident_clusters(shape: [u32; 3], resident: u32) -> u32 {
    let (blocks, resident) = (blocks_in(shape), resident.min(MAX_RESIDENT_BLOCKS));
    let groups = GROUPS.into_iter().filter(|&size| size >= blocks);
    groups.map(|size| size * resident / blocks).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attributes::MULTIPROCESSORS;

    #[test]
    fn the_groups_hold_as_many_clusters_as_an_h100_did() {
        assert_eq!(GROUPS.iter().sum::<u32>(), MULTIPROCESSORS);
        let counts = [2, 3, 4, 8, 16].map(|blocks| resident_clusters([blocks, 1, 1], 2));
        assert_eq!(counts, [132, 79, 62, 30, 14]);
    }
}
