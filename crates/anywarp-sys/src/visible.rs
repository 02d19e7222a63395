//! `CUDA_VISIBLE_DEVICES`, with which a user hides and reorders GPUs.

/// One entry of `CUDA_VISIBLE_DEVICES`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VisibleDevice {
    /// The GPU at this position among all of the machine's.
    Ordinal(u32),
    /// The GPU or MIG instance whose UUID starts with this text, `GPU-` or `MIG-` included.
    Uuid(String),
}

impl VisibleDevice {
    /// The entries of the variable, or `None` if it is not set.
    pub fn from_env() -> Option<Vec<Self>> {
        let text = std::env::var_os("CUDA_VISIBLE_DEVICES")?;
        Some(Self::parse_list(&text.to_string_lossy()))
    }

    /// Reads entries, as the driver does, up to the first that cannot name a GPU. So an empty
    /// text, `-1` and `none` each hide every GPU.
    ///
    /// ```
    /// use anywarp_sys::VisibleDevice::{self, Ordinal};
    ///
    /// assert_eq!(VisibleDevice::parse_list("0, 2,-1,1"), [Ordinal(0), Ordinal(2)]);
    /// ```
    pub fn parse_list(text: &str) -> Vec<Self> {
        let parse = |entry: &str| match entry.starts_with("GPU-") || entry.starts_with("MIG-") {
            true => Some(Self::Uuid(entry.to_owned())),
            false => entry.parse().ok().map(Self::Ordinal),
        };
        text.split(',').map(str::trim).map_while(parse).collect()
    }
}
