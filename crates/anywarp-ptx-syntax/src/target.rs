//! Targets such as `sm_90a`, and the devices that can run them (PTX ISA 11.1.2, `.target`).

use std::fmt;
use std::str::FromStr;

use crate::{Expected, PtxVersion};

/// The architecture that a module was compiled for.
///
/// Targets are ordered by architecture and then by feature set, so of those that a device can run,
/// the greatest makes the most use of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    /// The compute capability without its dot: the 90 of `sm_90a`.
    pub sm: u32,
    /// What its suffix says.
    pub features: FeatureSet,
}

/// The instructions that a target allows. Each set contains the one before, and fewer devices
/// have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FeatureSet {
    /// No suffix. The code runs on this architecture and every later one.
    Baseline,
    /// The suffix `f`. The code runs on this architecture and on later ones of its family.
    FamilySpecific,
    /// The suffix `a`. The code runs on this architecture alone.
    ArchitectureSpecific,
}

impl Target {
    /// The target `sm_{sm}`, with no suffix.
    pub const fn baseline(sm: u32) -> Self {
        Self {
            sm,
            features: FeatureSet::Baseline,
        }
    }

    /// Whether a device of architecture `sm_{device_sm}` can run PTX for this target.
    pub fn runs_on(self, device_sm: u32) -> bool {
        let needed = current_number(self.sm);
        let device = current_number(device_sm);
        match self.features {
            FeatureSet::Baseline => self.sm <= device_sm,
            // A family is the architectures that have one major version.
            FeatureSet::FamilySpecific => needed <= device && needed / 10 == device / 10,
            FeatureSet::ArchitectureSpecific => needed == device,
        }
    }

    /// The version of PTX that introduced this target, or else the nearest common one before it.
    pub fn least_version(self) -> PtxVersion {
        let for_architecture = match self.sm {
            ..60 => PtxVersion::new(1, 0),
            60..70 => PtxVersion::new(5, 0),
            70..75 => PtxVersion::new(6, 0),
            75..80 => PtxVersion::new(6, 3),
            80..86 => PtxVersion::new(7, 0),
            86..89 => PtxVersion::new(7, 1),
            89..100 => PtxVersion::new(7, 8),
            100..120 => PtxVersion::new(8, 6),
            120.. => PtxVersion::new(8, 7),
        };
        match self.features {
            FeatureSet::Baseline => for_architecture,
            FeatureSet::FamilySpecific => for_architecture.max(PtxVersion::new(8, 8)),
            FeatureSet::ArchitectureSpecific => for_architecture.max(PtxVersion::new(8, 0)),
        }
    }
}

/// PTX 9.0 renamed `sm_101` to `sm_110`. It was never of the family of `sm_100` and `sm_103`.
fn current_number(sm: u32) -> u32 {
    if sm == 101 { 110 } else { sm }
}

impl FromStr for Target {
    type Err = Expected;

    /// Reads `sm_90a`, or its synonym `compute_90a`.
    fn from_str(name: &str) -> Result<Self, Expected> {
        let model = name.strip_prefix("sm_").or(name.strip_prefix("compute_"));
        let model = model.ok_or(Expected::TARGET)?;
        let digits = model.trim_end_matches(char::is_alphabetic);
        let features = match &model[digits.len()..] {
            "" => FeatureSet::Baseline,
            "f" => FeatureSet::FamilySpecific,
            "a" => FeatureSet::ArchitectureSpecific,
            _ => return Err(Expected::TARGET),
        };
        let sm = digits.parse().map_err(|_| Expected::TARGET)?;
        Ok(Self { sm, features })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.features {
            FeatureSet::Baseline => "",
            FeatureSet::FamilySpecific => "f",
            FeatureSet::ArchitectureSpecific => "a",
        };
        write!(f, "sm_{}{suffix}", self.sm)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(name: &str) -> Target {
        name.parse().unwrap()
    }

    #[test]
    fn a_suffix_narrows_the_devices_that_run_a_target() {
        let devices = [80, 90, 100, 101, 103, 110, 120, 121];
        let cases: [(&str, &[u32]); 8] = [
            ("sm_90", &[90, 100, 101, 103, 110, 120, 121]),
            ("sm_90a", &[90]),
            ("sm_100a", &[100]),
            ("sm_100f", &[100, 103]),
            ("sm_101f", &[101, 110]),
            ("sm_103f", &[103]),
            ("sm_120f", &[120, 121]),
            ("sm_121f", &[121]),
        ];
        for (name, expected) in cases {
            let runs = devices.into_iter().filter(|&sm| target(name).runs_on(sm));
            assert_eq!(runs.collect::<Vec<_>>(), expected, "{name}");
        }
    }

    #[test]
    fn names_are_read_printed_and_ordered() {
        let names = ["sm_90", "sm_90a", "sm_100", "sm_100f", "sm_100a"];
        assert!(names.map(target).is_sorted());
        assert_eq!(names.map(|name| target(name).to_string()), names);
        assert_eq!(target("compute_90a"), target("sm_90a"));
        for bad in ["90", "sm_", "sm_a", "sm_90b", "sm_90af", "sm_99999999999"] {
            assert_eq!(bad.parse::<Target>(), Err(Expected::TARGET), "{bad}");
        }
    }

    #[test]
    fn a_suffix_may_need_a_newer_version() {
        let names = ["sm_90", "sm_90a", "sm_100a", "sm_100f"];
        let least = names.map(|name| target(name).least_version().to_string());
        assert_eq!(least, ["7.8", "8.0", "8.6", "8.8"]);
    }
}
