//! Keeps a crate's checked-in PTX, and the Rust that declares it, in step with its CUDA C++.
//!
//! This is the library behind `anywarp ptx`. Given a `kernels.toml`, it takes two steps:
//!
//! 1. Each module is compiled for each of its targets, with that target's pinned nvcc. The PTX file
//!    opens with a *stamp*: the command, a digest of every file that the compiler read, and the
//!    *signature* of every kernel, as the compiler saw it.
//! 2. `mod.rs` is generated from the stamps and from `kernels.toml` alone.
//!
//! So only the first step needs a compiler, and only for the files whose stamps are stale. Checking
//! and updating share one judgement of what is.
//!
//! ```no_run
//! use anywarp_ptx_build::{Mode, Project};
//!
//! Project::open("kernels.toml".as_ref(), "anywarp ptx")?.run(Mode::Check, "tools".as_ref())?;
//! # Ok::<(), anywarp_ptx_build::Error>(())
//! ```

mod compile;
mod config;
mod error;
mod nvcc;
mod rust;
mod signature;
mod stamp;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use self::config::{Config, Job};
use self::error::AtPath;
pub use self::error::{Error, Result};
use self::nvcc::Nvcc;
use self::stamp::Stamp;

/// What [`Project::run`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Compile what is stale.
    Update,
    /// Compile everything.
    Force,
    /// Change nothing, and fail if anything is stale. This needs no compiler.
    Check,
}

/// A `kernels.toml`, and the files that it describes.
pub struct Project {
    /// The folder that the configuration's paths start from.
    root: PathBuf,
    config: Config,
    jobs: Vec<Job>,
    command: String,
}

/// The state in which a run leaves a project.
#[derive(Debug)]
#[non_exhaustive]
pub struct Summary {
    /// How many PTX files it has.
    pub files: usize,
    /// How many kernels have a declaration in Rust.
    pub declared: usize,
    /// For each of the other kernels, why it has none.
    pub warnings: Vec<String>,
}

impl Project {
    /// Reads a `kernels.toml`. Generated files and errors name `command` as what updates them.
    pub fn open(config: &Path, command: &str) -> Result<Self> {
        let file = config.canonicalize().at(config)?;
        let config = Config::parse(&fs::read_to_string(&file).at(config)?)?;
        let root = file.with_file_name(&config.root);
        Ok(Self {
            root: root.canonicalize().at(&root)?,
            jobs: config.jobs()?,
            config,
            command: command.to_owned(),
        })
    }

    /// Updates or checks the project. A compiler that the machine lacks is installed under `tools`.
    ///
    /// Progress and the compilers' messages go to standard error.
    pub fn run(&self, mode: Mode, tools: &Path) -> Result<Summary> {
        let index_path = self.root.join(self.config.index());
        let old_index = fs::read_to_string(&index_path).ok();
        let is_foreign = |text: &String| !stamp::is_generated(text);
        if old_index.as_ref().is_some_and(is_foreign) {
            return Err(Error::NotGenerated(self.config.index()));
        }

        match mode {
            Mode::Check => self.check_ptx()?,
            Mode::Update | Mode::Force => {
                let is_due = |job: &&Job| mode == Mode::Force || self.verify(job).is_err();
                self.compile_all(&Vec::from_iter(self.jobs.iter().filter(is_due)), tools)?;
                for stray in self.stray_files()? {
                    fs::remove_file(self.root.join(&stray)).at(&stray)?;
                }
            }
        }

        let index = rust::generate(&self.config, &self.stamps()?)?;
        let is_current = |text: String| text.lines().skip(1).eq(index.source.lines());
        if !old_index.is_some_and(is_current) {
            if mode == Mode::Check {
                let path = self.config.index();
                let problem = format!("{} does not list the current modules", path.display());
                return Err(self.stale([problem]));
            }
            self.write(&index_path, &index.source)?;
        }
        Ok(Summary {
            files: self.jobs.len(),
            declared: index.declared,
            warnings: index.warnings,
        })
    }

    /// The stamp of a job's output, or what is wrong with that file.
    fn verify(&self, job: &Job) -> Result<Stamp, String> {
        Stamp::read_if_current(&self.root, job)
    }

    fn check_ptx(&self) -> Result<()> {
        let verdicts = self.jobs.iter().map(|job| self.verify(job));
        let mut problems: BTreeSet<String> = verdicts.filter_map(Result::err).collect();
        for stray in self.stray_files()? {
            problems.insert(format!("{} belongs to no module", stray.display()));
        }
        match problems.is_empty() {
            true => Ok(()),
            false => Err(self.stale(problems)),
        }
    }

    /// The jobs that `mod.rs` lists, each with its stamp.
    fn stamps(&self) -> Result<Vec<(&Job, Stamp)>> {
        let listed = self.jobs.iter().filter(|job| job.out == self.config.out);
        let stamped = |job| Ok((job, self.verify(job).map_err(|why| self.stale([why]))?));
        listed.map(stamped).collect()
    }

    fn stale(&self, problems: impl IntoIterator<Item = String>) -> Error {
        Error::Stale {
            command: self.command.clone(),
            problems: problems.into_iter().collect(),
        }
    }

    /// Compiles on every core, and stops at the first failure.
    fn compile_all(&self, jobs: &[&Job], tools: &Path) -> Result<()> {
        for job in jobs {
            fs::metadata(self.root.join(&job.source)).at(&job.source)?;
        }
        let versions: BTreeSet<&str> = jobs.iter().map(|job| job.nvcc.as_str()).collect();
        let mut compilers = BTreeMap::new();
        for version in versions {
            compilers.insert(version, Nvcc::find_or_install(version, tools)?);
        }

        let next = AtomicUsize::new(0);
        let work = || -> Result<()> {
            while let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
                self.compile(&compilers[job.nvcc.as_str()], job)
                    .inspect_err(|_| next.store(jobs.len(), Ordering::Relaxed))?;
            }
            Ok(())
        };
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| {
            let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().expect("a worker panicked"))
        })
    }

    fn compile(&self, nvcc: &Nvcc, job: &Job) -> Result<()> {
        eprintln!("compiling {}", job.output().display());
        let compiled = compile::compile(nvcc, &self.root, job)?;
        let text = stamp::stamped(&self.root, job, &compiled)?;
        self.write(&self.root.join(job.output()), &text)
    }

    /// Writes a generated file, under the line that says so.
    fn write(&self, path: &Path, text: &str) -> Result<()> {
        let folder = path.parent().expect("a file is in a folder");
        fs::create_dir_all(folder).at(folder)?;
        fs::write(path, stamp::title(&self.command) + text).at(path)
    }

    /// Generated PTX files that no module produces any more.
    fn stray_files(&self) -> Result<Vec<PathBuf>> {
        let wanted: BTreeSet<PathBuf> = self.jobs.iter().map(Job::output).collect();
        let outs = self.jobs.iter().map(|job| &job.out);
        let mut strays = Vec::new();
        for out in BTreeSet::from_iter(outs.chain([&self.config.out])) {
            for folder in self.list(out)? {
                if !config::is_target(&folder.file_name().unwrap_or_default().to_string_lossy()) {
                    continue;
                }
                strays.extend(self.list(&folder)?.into_iter().filter(|file| {
                    let read = || fs::read_to_string(self.root.join(file));
                    !wanted.contains(file) && read().is_ok_and(|text| stamp::is_generated(&text))
                }));
            }
        }
        Ok(strays)
    }

    /// What a folder holds, or nothing if there is no such folder.
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let path = self.root.join(folder);
        if !path.is_dir() {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(path).at(folder)?;
        entries
            .map(|entry| Ok(folder.join(entry.at(folder)?.file_name())))
            .collect()
    }
}
