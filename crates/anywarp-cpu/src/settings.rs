//! What a CPU device is like, and the environment variables that say so.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use anywarp_ptx_syntax::CudaVersion;
use anywarp_sys::journal::Suppressions;
use anywarp_vm::CheckLevel;

use crate::DRIVER_VERSION;

const MAX_DEVICES: u32 = 64;
const NEWEST_DRIVER: CudaVersion = CudaVersion::from_number(DRIVER_VERSION);

/// The settings of one CPU device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How much is checked. `ANYWARP_CHECK`.
    pub check: CheckLevel,
    /// Shuffles blocks, warps and streams reproducibly. Without one, streams are still shuffled,
    /// differently on each run. `ANYWARP_SEED`.
    pub seed: Option<u64>,
    /// The compute capability that the device reports. `ANYWARP_CPU_ARCH`.
    pub arch: Arch,
    /// Bytes of device memory. Only pages that are touched take host memory. `ANYWARP_CPU_MEMORY`.
    pub memory: u64,
    /// The system whose driver the device behaves like. `ANYWARP_CPU_PLATFORM`.
    pub platform: Platform,
    /// The version of the driver, which refuses any newer PTX. `ANYWARP_CPU_DRIVER`.
    pub driver: CudaVersion,
    /// The findings to leave out. `ANYWARP_SUPPRESS` lists their files.
    pub suppressions: Option<&'static Suppressions>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            check: CheckLevel::default(),
            seed: None,
            arch: Arch::default(),
            memory: 16 << 30,
            platform: Platform::default(),
            driver: NEWEST_DRIVER,
            suppressions: None,
        }
    }
}

impl Settings {
    /// The defaults, overridden by each variable that is set and not empty.
    pub fn from_env() -> Result<Self, SettingsError> {
        let default = Self::default();
        let check = variable("ANYWARP_CHECK", "on, off or all", |text| text.parse().ok())?;
        let seed = variable("ANYWARP_SEED", "a whole number below 2^64", |text| {
            text.parse().ok()
        })?;
        let arch = variable("ANYWARP_CPU_ARCH", Arch::CHOICES, |text| text.parse().ok())?;
        let memory = variable(
            "ANYWARP_CPU_MEMORY",
            "a size such as 512MiB or 8GiB",
            |text| {
                let size = parse_size::Config::new().with_binary().parse_size(text);
                size.ok().filter(|&bytes| bytes > 0)
            },
        )?;
        let platform = variable("ANYWARP_CPU_PLATFORM", "linux or wsl", |text| match text {
            "linux" => Some(Platform::Linux),
            "wsl" => Some(Platform::Wsl),
            _ => None,
        })?;
        // Checked here too, so that a mistake in it never goes unnoticed.
        device_count_from_env()?;
        Ok(Self {
            check: check.unwrap_or(default.check),
            seed,
            arch: arch.unwrap_or(default.arch),
            memory: memory.unwrap_or(default.memory),
            platform: platform.unwrap_or(default.platform),
            driver: driver_version_from_env()?,
            suppressions: suppressions_from_env()?,
        })
    }
}

/// How many devices the machine has, if `ANYWARP_CPU_DEVICES` says.
pub(crate) fn device_count_from_env() -> Result<Option<u32>, SettingsError> {
    variable("ANYWARP_CPU_DEVICES", "a number from 0 to 64", |text| {
        text.parse().ok().filter(|&count| count <= MAX_DEVICES)
    })
}

/// The version that the driver reports.
pub(crate) fn driver_version_from_env() -> Result<CudaVersion, SettingsError> {
    let known = CudaVersion::new(12, 0)..=NEWEST_DRIVER;
    let is_known = |version: &CudaVersion| known.contains(version) && version.minor < 10;
    let version = variable(
        "ANYWARP_CPU_DRIVER",
        "a version from 12.0 to 13.5",
        |text| text.parse().ok().filter(is_known),
    )?;
    Ok(version.unwrap_or(NEWEST_DRIVER))
}

fn suppressions_from_env() -> Result<Option<&'static Suppressions>, SettingsError> {
    // The files are read once, so there is only ever one error.
    static EXPECTED: OnceLock<String> = OnceLock::new();
    Suppressions::from_env().map_err(|error| {
        let value = std::env::var_os(Suppressions::VARIABLE).unwrap_or_default();
        SettingsError {
            name: Suppressions::VARIABLE,
            value: value.to_string_lossy().into_owned(),
            expected: EXPECTED.get_or_init(|| format!("a file of suppressions ({error})")),
        }
    })
}

fn variable<T>(
    name: &'static str,
    expected: &'static str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, SettingsError> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    match value.trim() {
        "" => Ok(None),
        text => parse(&text.to_ascii_lowercase())
            .map(Some)
            .ok_or_else(|| SettingsError {
                name,
                value: text.to_owned(),
                expected,
            }),
    }
}

/// A setting has a value that means nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name} is {value:?}, but must be {expected}")]
pub struct SettingsError {
    /// The setting, or its environment variable.
    pub name: &'static str,
    /// The value that it has.
    pub value: String,
    /// The values that it can have.
    pub expected: &'static str,
}

/// A system on which NVIDIA's driver runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// Linux, where the host and the devices reach all shared memory at one address, at any time.
    #[default]
    Linux,
    /// WSL 2, where `CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM` and `CONCURRENT_MANAGED_ACCESS`
    /// are zero.
    Wsl,
}

/// A compute capability that the CPU device can report, with that hardware's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(u32);

impl Arch {
    const CHOICES: &str = "sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120";

    /// The architecture `sm_{sm}`, if it is one of 75, 80, 86, 89, 90, 100 and 120.
    pub const fn new(sm: u32) -> Option<Self> {
        match sm {
            75 | 80 | 86 | 89 | 90 | 100 | 120 => Some(Self(sm)),
            _ => None,
        }
    }

    /// Its number: 90 for `sm_90`.
    pub const fn sm(self) -> u32 {
        self.0
    }
}

impl Default for Arch {
    fn default() -> Self {
        Self(90)
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

impl FromStr for Arch {
    type Err = SettingsError;

    /// Takes `sm_90`, `90` or `9.0`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text
            .strip_prefix("sm_")
            .unwrap_or(text)
            .replacen('.', "", 1);
        digits
            .parse()
            .ok()
            .and_then(Self::new)
            .ok_or_else(|| SettingsError {
                name: "the architecture",
                value: text.to_owned(),
                expected: Self::CHOICES,
            })
    }
}
