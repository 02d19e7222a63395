//! Which versions of PTX each CUDA driver loads.

use std::fmt;
use std::str::FromStr;

use crate::{Expected, PtxVersion};

/// A version of CUDA, such as 12.8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CudaVersion {
    /// The 12 of 12.8.
    pub major: u32,
    /// The 8 of 12.8.
    pub minor: u32,
}

/// The first CUDA, and so the first driver, to load a version of PTX.
struct Release {
    ptx: PtxVersion,
    cuda: CudaVersion,
    driver: u32,
}

/// The release history in the PTX ISA. From 13.0 on, PTX 9.n goes with CUDA 13.n.
const RELEASES: [Release; 10] = [
    Release::new(PtxVersion::new(8, 0), CudaVersion::new(12, 0), 525),
    Release::new(PtxVersion::new(8, 1), CudaVersion::new(12, 1), 530),
    Release::new(PtxVersion::new(8, 2), CudaVersion::new(12, 2), 535),
    Release::new(PtxVersion::new(8, 3), CudaVersion::new(12, 3), 545),
    Release::new(PtxVersion::new(8, 4), CudaVersion::new(12, 4), 550),
    Release::new(PtxVersion::new(8, 5), CudaVersion::new(12, 5), 555),
    Release::new(PtxVersion::new(8, 6), CudaVersion::new(12, 7), 565),
    Release::new(PtxVersion::new(8, 7), CudaVersion::new(12, 8), 570),
    Release::new(PtxVersion::new(8, 8), CudaVersion::new(12, 9), 575),
    Release::new(PtxVersion::new(9, 0), CudaVersion::new(13, 0), 580),
];

impl Release {
    const fn new(ptx: PtxVersion, cuda: CudaVersion, driver: u32) -> Self {
        Self { ptx, cuda, driver }
    }
}

impl CudaVersion {
    /// The version `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// From the driver's form: 12080 is 12.8.
    pub const fn from_number(number: i32) -> Self {
        let number = number.unsigned_abs();
        Self::new(number / 1000, number % 1000 / 10)
    }

    /// In the driver's form.
    pub const fn number(self) -> i32 {
        (self.major * 1000 + self.minor * 10) as i32
    }

    /// The newest PTX that a driver of this version loads.
    pub fn newest_ptx(self) -> PtxVersion {
        if self.major >= 13 {
            return PtxVersion::new(self.major - 4, self.minor);
        }
        let released = RELEASES.iter().rfind(|release| release.cuda <= self);
        released.map_or(PtxVersion::new(7, 8), |release| release.ptx)
    }
}

impl PtxVersion {
    /// The number of NVIDIA's first driver to load this version, such as 570, if that is known.
    pub fn first_driver(self) -> Option<u32> {
        let release = RELEASES.iter().find(|release| release.ptx >= self);
        release.map(|release| release.driver)
    }
}

impl FromStr for CudaVersion {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let PtxVersion { major, minor } = text.parse()?;
        Ok(Self::new(major, minor))
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
