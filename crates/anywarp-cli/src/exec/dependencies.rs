//! What a program's file says about its shared libraries.
//!
//! What shows only at run time, such as a static runtime, is the driver's to explain.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use elf::endian::AnyEndian;
use elf::{ElfStream, abi};

use crate::libraries;

/// Empty for anything but a dynamically linked program.
#[derive(Default)]
pub(super) struct Dependencies {
    needed: Vec<String>,
    /// Whether it has a `DT_RPATH`, which the loader searches even before `LD_LIBRARY_PATH`.
    has_rpath: bool,
}

impl Dependencies {
    pub(super) fn of(program: &OsStr) -> Self {
        // A bare name is a tool on the search path, not a file of that name here.
        let is_path = program.as_encoded_bytes().contains(&b'/');
        let dependencies = is_path.then(|| Self::read(Path::new(program)));
        dependencies.flatten().unwrap_or_default()
    }

    fn read(program: &Path) -> Option<Self> {
        let file = program.is_file().then(|| File::open(program))?.ok()?;
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
        let dynamic: Vec<_> = elf.dynamic().ok()??.iter().collect();
        let section = *elf.section_header_by_name(".dynstr").ok()??;
        let names = elf.section_data_as_strtab(&section).ok()?;
        let needed = dynamic.iter().filter(|it| it.d_tag == abi::DT_NEEDED);
        let needed = needed.filter_map(|it| names.get(it.d_val() as usize).ok());
        Some(Self {
            needed: needed.map(str::to_owned).collect(),
            has_rpath: dynamic.iter().any(|it| it.d_tag == abi::DT_RPATH),
        })
    }

    /// Refuses libraries that cannot work, where the loader would only say that one is missing.
    pub(super) fn check(&self, program: &OsStr) -> Result<()> {
        let program = program.display();
        for library in &self.needed {
            let parts = library
                .strip_prefix("lib")
                .and_then(|it| it.split_once(".so"));
            let (name, _) = parts.unwrap_or_default();
            if let Some(objection) = libraries::objection_to(name) {
                bail!("{program} needs {library}: {objection}");
            }
            ensure!(
                name != "cudart" || libraries::is_ours(library),
                "{program} needs {library}, but only CUDA 12 and 13 are served; rebuild it with one"
            );
        }
        Ok(())
    }

    /// The libraries that the program would take from NVIDIA, unless ours are loaded first.
    pub(super) fn to_preload(&self) -> impl Iterator<Item = &String> {
        let needs_preload = |library: &&String| self.has_rpath && libraries::is_ours(library);
        self.needed.iter().filter(needs_preload)
    }
}
