//! Puts a finished file or folder in place atomically, and replaces nothing but our own.
//!
//! The result is built in `.NAME.anywarp-partial/` beside its target. A lock on a file in there
//! keeps two runs apart, and dies with its process, so the next run can tell that a folder was left
//! by a killed one, and clears it.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use rustix::fs::{Access, CWD, RenameFlags, access, renameat_with};
use rustix::io::Errno;
use xxhash_rust::xxh3::xxh3_64;

use crate::metadata::{Format, recorded_format};
use crate::rank_names::is_rank_name;
use crate::tensor_file::{Header, TensorFile};
use crate::{Error, Result};

const LOCK: &str = "lock";
/// The result while it is written, and the old output once the two are exchanged.
const NEW: &str = "new";
/// The old output, on file systems that cannot exchange.
const OLD: &str = "old";

pub(crate) struct Output {
    /// The path as the user wrote it.
    name: PathBuf,
    /// The same, absolute and with links followed.
    target: PathBuf,
    work: PathBuf,
    replaces_data: bool,
    _lock: File,
    _created_folders: CreatedFolders,
}

/// The work folder, and those above it that we made, deepest first. Dropping this removes those
/// that are empty.
struct CreatedFolders(Vec<PathBuf>);

impl Output {
    pub(crate) fn begin(name: &Path, inputs: &[TensorFile]) -> Result<Self> {
        let cannot_write = Error::writing(name);
        // Rebuilding the path drops a trailing slash, which would hide a file of that name.
        let absolute: PathBuf = path::absolute(name)
            .map_err(&cannot_write)?
            .components()
            .collect();
        let target = resolve(&absolute).map_err(&cannot_write)?;
        let (Some(parent), Some(file_name)) = (target.parent(), target.file_name()) else {
            return Err(refusal(name, "does not name a file or folder"));
        };
        check_not_an_input(name, &target, inputs)?;
        check_replaceable(name, &target)?;
        check_movable(name, &target, parent)?;
        if access(&target, Access::WRITE_OK) == Err(Errno::ACCESS) {
            return Err(refusal(name, "is read-only"));
        }

        let missing = parent.ancestors().take_while(|folder| !folder.exists());
        let work = parent.join(work_name(file_name));
        let folders = [work.as_path()].into_iter().chain(missing);
        let created_folders = CreatedFolders(folders.map(Path::to_owned).collect());
        let lock = lock(&work).map_err(&cannot_write)?;
        let mut output = Self {
            name: name.to_owned(),
            target,
            work,
            replaces_data: false,
            _lock: lock,
            _created_folders: created_folders,
        };
        output.clear().map_err(&cannot_write)?;
        output.replaces_data = !files_at(&output.target)?.is_empty();
        Ok(output)
    }

    /// Creates the result, if it is one file.
    pub(crate) fn create_file(&self, header: Header) -> Result<TensorFile> {
        TensorFile::create(&self.staged(), &self.name, header).map_err(Error::writing(&self.name))
    }

    /// Creates the result, if it is a folder, with a file for each name and header.
    pub(crate) fn create_folder(
        &self,
        headers: impl IntoIterator<Item = (String, Header)>,
    ) -> Result<Vec<TensorFile>> {
        let folder = self.staged();
        fs::create_dir(&folder).map_err(Error::writing(&self.name))?;
        let create = |(name, header)| TensorFile::create(&folder.join(name), &self.name, header);
        let files: io::Result<_> = headers.into_iter().map(create).collect();
        files.map_err(Error::writing(&self.name))
    }

    fn staged(&self) -> PathBuf {
        self.work.join(NEW)
    }

    /// Whether an earlier output will be replaced. The new one must then reach the disk first, or a
    /// power cut could lose both.
    pub(crate) fn replaces_data(&self) -> bool {
        self.replaces_data
    }

    pub(crate) fn commit(self) -> Result<()> {
        // The conversion may have taken long enough for someone to put a file there.
        check_replaceable(&self.name, &self.target)?;
        self.move_into_place().map_err(Error::writing(&self.name))
    }

    fn move_into_place(&self) -> io::Result<()> {
        let new = self.staged();
        let Ok(old) = fs::metadata(&self.target) else {
            return fs::rename(new, &self.target);
        };
        if old.is_dir() == new.is_dir() {
            fs::set_permissions(&new, old.permissions())?;
        }
        if self.replaces_data {
            File::open(&new)?.sync_all()?;
        }
        if old.is_file() && new.is_file() {
            return fs::rename(new, &self.target);
        }
        match renameat_with(CWD, &new, CWD, &self.target, RenameFlags::EXCHANGE) {
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                // If we die between these two, `clear` puts the old output back.
                fs::rename(&self.target, self.work.join(OLD))?;
                fs::rename(new, &self.target)
            }
            result => Ok(result?),
        }
    }

    /// Empties the work folder of all but the lock.
    fn clear(&self) -> io::Result<()> {
        let old = self.work.join(OLD);
        if old.exists() && !self.target.exists() {
            fs::rename(&old, &self.target)?;
        }
        remove(&old)?;
        remove(&self.staged())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // What cannot be removed now is left for the next run.
        if self.clear().is_ok() {
            let _ = fs::remove_file(self.work.join(LOCK));
        }
    }
}

impl Drop for CreatedFolders {
    fn drop(&mut self) {
        for folder in &self.0 {
            // This fails, as it should, once the output is inside.
            let _ = fs::remove_dir(folder);
        }
    }
}

/// A name that would grow too long for the file system is replaced by its hash.
fn work_name(target: &OsStr) -> String {
    match target.len() {
        ..=200 => format!(".{}.anywarp-partial", target.display()),
        _ => format!(".{:x}.anywarp-partial", xxh3_64(target.as_encoded_bytes())),
    }
}

/// Follows links in the part of an absolute path that exists. The rest must be plain names: making
/// the folder in `missing/../input` would change what the path means after we have checked it.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name))
            if error.kind() == ErrorKind::NotFound && !path.is_symlink() =>
        {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, ..) => resolved,
    }
}

fn check_not_an_input(name: &Path, target: &Path, inputs: &[TensorFile]) -> Result<()> {
    let inputs: Vec<_> = inputs.iter().map(TensorFile::stat).collect::<Result<_>>()?;
    for path in files_at(target)? {
        let is_input = fs::metadata(&path)
            .is_ok_and(|stat| inputs.iter().any(|input| is_same_file(input, &stat)));
        if is_input {
            let reason = format!(
                "would overwrite the input {}; choose another path",
                path.display()
            );
            return Err(refusal(name, reason));
        }
    }
    Ok(())
}

fn check_replaceable(name: &Path, target: &Path) -> Result<()> {
    let format_of = |path: &Path| recorded_format(&TensorFile::open_header(path).ok()?).ok()?;
    for path in files_at(target)? {
        let file_name = path.file_name().unwrap_or_default();
        if path == target {
            if format_of(&path) != Some(Format::Layers) {
                let reason =
                    "exists and is not an earlier output; remove it or choose another path";
                return Err(refusal(name, reason));
            }
        } else if !is_rank_name(file_name) || format_of(&path) != Some(Format::Universal) {
            let reason = format!(
                "holds {}, which is not part of an earlier output; choose a new or empty folder",
                file_name.display()
            );
            return Err(refusal(name, reason));
        }
    }
    Ok(())
}

/// A mount point cannot be replaced, and replacing the current folder would strand the user's shell.
fn check_movable(name: &Path, target: &Path, parent: &Path) -> Result<()> {
    let Some(stat) = fs::metadata(target).ok().filter(fs::Metadata::is_dir) else {
        return Ok(());
    };
    let is_current = fs::metadata(".").is_ok_and(|current| is_same_file(&current, &stat));
    let is_mount_point = fs::metadata(parent).map_err(Error::reading(parent))?.dev() != stat.dev();
    if is_current || is_mount_point {
        let reason = format!(
            "is the current folder or a mount point, which cannot be replaced in one step; name a \
             path inside it, such as {}",
            name.join("cache").display()
        );
        return Err(refusal(name, reason));
    }
    Ok(())
}

fn refusal(name: &Path, reason: impl Into<String>) -> Error {
    Error::OutputRefused {
        path: name.to_owned(),
        reason: reason.into(),
    }
}

/// What replacing `target` would remove: its entries if it is a folder, else itself if it exists.
fn files_at(target: &Path) -> Result<Vec<PathBuf>> {
    if !target.is_dir() {
        return Ok(Vec::from_iter(target.exists().then(|| target.to_owned())));
    }
    let list = || {
        fs::read_dir(target)?
            .map(|entry| Ok(entry?.path()))
            .collect()
    };
    let entries: io::Result<_> = list();
    entries.map_err(Error::reading(target))
}

fn lock(work: &Path) -> io::Result<File> {
    let busy = || {
        io::Error::new(
            ErrorKind::ResourceBusy,
            "another `anywarp kv convert` is writing it",
        )
    };
    fs::create_dir_all(work)?;
    if work.is_symlink() {
        return Err(io::Error::other(format!(
            "{} is in the way",
            work.display()
        )));
    }
    let path = work.join(LOCK);
    let file = File::options().append(true).create(true).open(&path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Err(busy()),
        Err(TryLockError::Error(error)) => {
            return Err(io::Error::new(
                error.kind(),
                format!("cannot lock it: {error}"),
            ));
        }
    }
    // The last holder may have removed the file between our opening and our locking it.
    let locked = file.metadata()?;
    let is_current = fs::metadata(path).is_ok_and(|stat| is_same_file(&stat, &locked));
    if is_current { Ok(file) } else { Err(busy()) }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(stat) if stat.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn is_same_file(a: &fs::Metadata, b: &fs::Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}
