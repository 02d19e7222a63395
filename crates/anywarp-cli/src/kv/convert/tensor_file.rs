//! Safetensors files, read and written by position so that no more than a window is ever in memory.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde::Serialize;
use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, Visitor};

use super::unnamed;

/// A file opens with the length of its header, in this many bytes.
const PREFIX_BYTES: u64 = 8;

/// The limit of the reference implementation.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// We pad the header so that the data starts on a page, which spares the kernel partial writes.
const DATA_ALIGNMENT: usize = 4096;

pub(super) struct TensorFile {
    path: PathBuf,
    file: File,
    data_start: u64,
    /// Whether the file system has promised the space for all of the data.
    reserved: bool,
    /// Whether the file has yet to appear at its path.
    is_unnamed: bool,
    pub(super) header: Header,
}

/// Sorted, so that one cache always gives the same bytes.
#[derive(Default, Serialize)]
pub(super) struct Header {
    #[serde(rename = "__metadata__")]
    pub(super) metadata: BTreeMap<String, String>,
    #[serde(flatten)]
    pub(super) tensors: BTreeMap<String, TensorInfo>,
    #[serde(skip)]
    data_bytes: usize,
}

impl TensorFile {
    /// Opens a file and checks that it holds all that its header promises.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = Self::open_header(path)?;
        let expected = file
            .data_start
            .saturating_add(file.header.data_bytes as u64);
        let found = file.stat()?.len();
        ensure!(
            found >= expected,
            "{file} is truncated: its header describes {expected} bytes, and it has {found}"
        );
        ensure!(
            found == expected,
            "{file} is damaged: it has {} bytes after its last tensor",
            found - expected
        );
        Ok(file)
    }

    /// Opens a file whose data may be cut short.
    pub(super) fn open_header(path: &Path) -> Result<Self> {
        let name = path.display();
        let cannot_read = || format!("cannot read {name}");
        // Asked first, because opening a pipe would block.
        let stat = fs::metadata(path).with_context(cannot_read)?;
        ensure!(stat.is_file(), "{name} is not a regular file");
        ensure!(
            stat.len() >= PREFIX_BYTES,
            "{name} is truncated: it has only {} bytes",
            stat.len()
        );

        let file = File::open(path).with_context(cannot_read)?;
        let mut prefix = [0; PREFIX_BYTES as usize];
        file.read_exact_at(&mut prefix, 0)
            .with_context(cannot_read)?;
        let header_bytes = u64::from_le_bytes(prefix);
        if header_bytes > MAX_HEADER_BYTES {
            bail!("{name} is not a safetensors file{}", hint_for(&prefix));
        }
        let data_start = PREFIX_BYTES + header_bytes;
        ensure!(
            data_start <= stat.len(),
            "{name} is truncated: its header takes {data_start} bytes, and it has {}",
            stat.len()
        );

        let mut json = vec![0; header_bytes as usize];
        file.read_exact_at(&mut json, PREFIX_BYTES)
            .with_context(cannot_read)?;
        let header = Header::parse(&json)
            .with_context(|| format!("{name} does not have a valid safetensors header"))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            data_start,
            reserved: false,
            is_unnamed: false,
            header,
        })
    }

    /// Creates a file of the right size. It has no header, and so is not valid, until [`Self::finish`].
    pub(super) fn create(path: &Path, header: Header) -> Result<Self> {
        let data_start = header.encode()?.len() as u64;
        let unnamed = unnamed::create(path);
        let is_unnamed = unnamed.is_some();
        let file = unnamed.map_or_else(|| File::create_new(path), Ok)?;
        let reserved = reserve(&file, data_start + header.data_bytes as u64)?;
        Ok(Self {
            path: path.to_owned(),
            file,
            data_start,
            reserved,
            is_unnamed,
            header,
        })
    }

    /// Writes the header, whose metadata may have changed but not grown. With `durable`, also waits
    /// for the disk.
    pub(super) fn finish(&self, durable: bool) -> Result<()> {
        let header = self.header.encode()?;
        assert_eq!(header.len() as u64, self.data_start);
        self.file.write_all_at(&header, 0)?;
        // Without a reservation, as on NFS, a full disk may show only now.
        if durable || !self.reserved {
            self.file.sync_all()?;
        }
        Ok(())
    }

    /// Makes sure that a finished file is at its path.
    pub(super) fn link(&self) -> Result<()> {
        if self.is_unnamed {
            unnamed::link(&self.file, &self.path)?;
        }
        Ok(())
    }

    /// Reads at `offset` from the start of the data.
    pub(super) fn read(&self, bytes: &mut [u8], offset: usize) -> Result<()> {
        self.file
            .read_exact_at(bytes, self.data_start + offset as u64)
            .with_context(|| format!("cannot read {self}"))
    }

    /// Writes at `offset` from the start of the data.
    pub(super) fn write(&self, bytes: &[u8], offset: usize) -> Result<()> {
        self.file
            .write_all_at(bytes, self.data_start + offset as u64)
            .context("cannot write the output")
    }

    pub(super) fn stat(&self) -> Result<fs::Metadata> {
        self.file
            .metadata()
            .with_context(|| format!("cannot read {self}"))
    }
}

impl fmt::Display for TensorFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl Header {
    /// Appends a tensor, and returns the offset of its data.
    pub(super) fn push(&mut self, name: String, dtype: Dtype, shape: Vec<usize>) -> usize {
        let start = self.data_bytes;
        self.data_bytes += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        let info = TensorInfo {
            dtype,
            shape,
            data_offsets: (start, self.data_bytes),
        };
        self.tensors.insert(name, info);
        start
    }

    fn parse(json: &[u8]) -> Result<Self> {
        serde_json::Deserializer::from_slice(json).deserialize_map(UniqueNames)?;
        // This also checks that the tensors tile the data, each with the size of its shape.
        let parsed: safetensors::tensor::Metadata = serde_json::from_slice(json)?;
        let tensors = parsed.tensors().into_iter();
        Ok(Self {
            metadata: parsed.metadata().iter().flatten().map(clone_pair).collect(),
            tensors: tensors.map(|(name, info)| (name, info.clone())).collect(),
            data_bytes: parsed.data_len(),
        })
    }

    fn encode(&self) -> Result<Vec<u8>> {
        let prefix = PREFIX_BYTES as usize;
        let mut bytes = vec![0; prefix];
        serde_json::to_writer(&mut bytes, self)?;
        bytes.resize(bytes.len().next_multiple_of(DATA_ALIGNMENT), b' ');
        let header_bytes = (bytes.len() - prefix) as u64;
        ensure!(
            header_bytes <= MAX_HEADER_BYTES,
            "its header would pass the safetensors limit of {MAX_HEADER_BYTES} bytes"
        );
        bytes[..prefix].copy_from_slice(&header_bytes.to_le_bytes());
        Ok(bytes)
    }
}

/// The specification forbids a repeated name, but the safetensors crate would keep the last.
struct UniqueNames;

impl<'de> Visitor<'de> for UniqueNames {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut names = HashSet::new();
        while let Some((name, IgnoredAny)) = entries.next_entry::<String, _>()? {
            if let Some(name) = names.replace(name) {
                let name = name.escape_debug();
                return Err(de::Error::custom(format!("`{name}` appears twice")));
            }
        }
        Ok(())
    }
}

fn clone_pair((key, value): (&String, &String)) -> (String, String) {
    (key.clone(), value.clone())
}

/// Advice for the files that people most often have in place of safetensors.
fn hint_for(prefix: &[u8]) -> &'static str {
    match prefix {
        [b'P', b'K', ..] => {
            ": it looks like the work of torch.save or numpy.savez; use safetensors' save_file"
        }
        b"version " => ": it looks like a Git LFS pointer; run `git lfs pull`",
        _ => "",
    }
}

/// Sizes a file and, where the file system can, claims its space, so that a full disk shows before
/// the work and not after it. Returns whether it could.
fn reserve(file: &File, bytes: u64) -> Result<bool> {
    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::Errno;

    match fallocate(file, FallocateFlags::empty(), 0, bytes) {
        Ok(()) => Ok(true),
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => {
            file.set_len(bytes)?;
            Ok(false)
        }
        Err(error) => Err(std::io::Error::from(error).into()),
    }
}
