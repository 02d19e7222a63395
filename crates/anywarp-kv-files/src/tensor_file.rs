//! Safetensors files, read and written by position so that no more than a window is ever in memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde::Serialize;
use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, Visitor};

use crate::{Error, Result, unnamed};

/// A file opens with the length of its header, in this many bytes.
const PREFIX_BYTES: u64 = 8;

/// The limit of the reference implementation.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// We pad the header so that the data starts on a page, which spares the kernel partial writes.
const DATA_ALIGNMENT: usize = 4096;

/// The free-form keys and values of a file's header.
pub(crate) type Metadata = BTreeMap<String, String>;

pub(crate) struct TensorFile {
    /// What messages call the file. For an output, it is the path that the caller gave.
    path: PathBuf,
    file: File,
    data_start: u64,
    /// Whether the file system has promised the space for all of the data.
    reserved: bool,
    /// Where the file is to appear, if it has no name yet.
    link_at: Option<PathBuf>,
    pub(crate) header: Header,
}

/// Sorted, so that one cache always gives the same bytes.
#[derive(Serialize)]
pub(crate) struct Header {
    #[serde(rename = "__metadata__", skip_serializing_if = "Metadata::is_empty")]
    pub(crate) metadata: Metadata,
    #[serde(flatten)]
    pub(crate) tensors: BTreeMap<String, TensorInfo>,
    #[serde(skip)]
    data_bytes: usize,
}

/// All that a header says of a tensor, apart from its name and place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TensorType {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
}

impl TensorFile {
    /// Opens a file and checks that it holds all that its header promises.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = Self::open_header(path)?;
        let expected = file
            .data_start
            .saturating_add(file.header.data_bytes as u64);
        let found = file.stat()?.len();
        if found < expected {
            return Err(file.fault(format!(
                "is truncated: its header describes {expected} bytes, and it has {found}"
            )));
        }
        if found > expected {
            let extra = found - expected;
            return Err(file.fault(format!(
                "is damaged: it has {extra} bytes after its last tensor"
            )));
        }
        Ok(file)
    }

    /// Opens a file whose data may be cut short.
    pub(crate) fn open_header(path: &Path) -> Result<Self> {
        let refuse = |reason: String| Err(Error::bad_file(path, reason));
        // Asked first, because opening a pipe would block.
        let stat = fs::metadata(path).map_err(Error::reading(path))?;
        let length = stat.len();
        if !stat.is_file() {
            return refuse("is not a regular file".to_owned());
        }
        if length < PREFIX_BYTES {
            return refuse(format!("is truncated: it has only {length} bytes"));
        }

        let file = File::open(path).map_err(Error::reading(path))?;
        let mut prefix = [0; PREFIX_BYTES as usize];
        file.read_exact_at(&mut prefix, 0)
            .map_err(Error::reading(path))?;
        let header_bytes = u64::from_le_bytes(prefix);
        if header_bytes > MAX_HEADER_BYTES {
            return refuse(format!("is not a safetensors file{}", hint_for(&prefix)));
        }
        let data_start = PREFIX_BYTES + header_bytes;
        if data_start > length {
            return refuse(format!(
                "is truncated: its header takes {data_start} bytes, and it has {length}"
            ));
        }

        let mut json = vec![0; header_bytes as usize];
        file.read_exact_at(&mut json, PREFIX_BYTES)
            .map_err(Error::reading(path))?;
        match Header::parse(&json) {
            Err(error) => refuse(format!("does not have a valid safetensors header: {error}")),
            Ok(header) => Ok(Self {
                path: path.to_owned(),
                file,
                data_start,
                reserved: false,
                link_at: None,
                header,
            }),
        }
    }

    /// Creates a file of the right size at `staged`, as all or part of the output `out`. It has no
    /// header, and so is not valid, until [`Self::finish`].
    pub(crate) fn create(staged: &Path, out: &Path, header: Header) -> io::Result<Self> {
        let data_start = header.encode()?.len() as u64;
        let unnamed = unnamed::create(staged);
        let link_at = unnamed.is_some().then(|| staged.to_owned());
        let file = unnamed.map_or_else(|| File::create_new(staged), Ok)?;
        let reserved = reserve(&file, data_start + header.data_bytes as u64)?;
        Ok(Self {
            path: out.to_owned(),
            file,
            data_start,
            reserved,
            link_at,
            header,
        })
    }

    /// Writes the header, whose metadata may have changed but not grown. With `durable`, also waits
    /// for the disk.
    pub(crate) fn finish(&self, durable: bool) -> Result<()> {
        let cannot_write = Error::writing(&self.path);
        let header = self.header.encode().map_err(&cannot_write)?;
        assert_eq!(header.len() as u64, self.data_start);
        self.file.write_all_at(&header, 0).map_err(&cannot_write)?;
        // Without a reservation, as on NFS, a full disk may show only now.
        if durable || !self.reserved {
            self.file.sync_all().map_err(&cannot_write)?;
        }
        Ok(())
    }

    /// Makes sure that a finished file is where it was created.
    pub(crate) fn link(&self) -> Result<()> {
        match &self.link_at {
            Some(staged) => unnamed::link(&self.file, staged).map_err(Error::writing(&self.path)),
            None => Ok(()),
        }
    }

    /// Reads at `offset` from the start of the data.
    pub(crate) fn read(&self, bytes: &mut [u8], offset: usize) -> Result<()> {
        self.file
            .read_exact_at(bytes, self.data_start + offset as u64)
            .map_err(Error::reading(&self.path))
    }

    /// Writes at `offset` from the start of the data.
    pub(crate) fn write(&self, bytes: &[u8], offset: usize) -> Result<()> {
        self.file
            .write_all_at(bytes, self.data_start + offset as u64)
            .map_err(Error::writing(&self.path))
    }

    pub(crate) fn stat(&self) -> Result<fs::Metadata> {
        self.file.metadata().map_err(Error::reading(&self.path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// An error whose message is the file's path and then `reason`.
    pub(crate) fn fault(&self, reason: impl Into<String>) -> Error {
        Error::bad_file(&self.path, reason)
    }
}

impl TensorType {
    pub(crate) fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
    }
}

impl fmt::Display for TensorFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl Header {
    /// Lays tensors out in the order given, but with wider elements first. The format allows no padding,
    /// and some readers need each tensor to be aligned.
    pub(crate) fn new(metadata: Metadata, mut types: Vec<(String, TensorType)>) -> Self {
        types.sort_by_key(|(_, tensor)| Reverse(tensor.dtype.bitsize()));
        let mut tensors = BTreeMap::new();
        let mut data_bytes = 0;
        for (name, tensor) in types {
            let start = data_bytes;
            data_bytes += tensor.bytes();
            let info = TensorInfo {
                dtype: tensor.dtype,
                shape: tensor.shape,
                data_offsets: (start, data_bytes),
            };
            tensors.insert(name, info);
        }
        Self {
            metadata,
            tensors,
            data_bytes,
        }
    }

    pub(crate) fn tensor_type(&self, name: &str) -> TensorType {
        let info = &self.tensors[name];
        TensorType {
            dtype: info.dtype,
            shape: info.shape.clone(),
        }
    }

    fn parse(json: &[u8]) -> serde_json::Result<Self> {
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

    fn encode(&self) -> io::Result<Vec<u8>> {
        let prefix = PREFIX_BYTES as usize;
        let mut bytes = vec![0; prefix];
        serde_json::to_writer(&mut bytes, self)?;
        bytes.resize(bytes.len().next_multiple_of(DATA_ALIGNMENT), b' ');
        let header_bytes = (bytes.len() - prefix) as u64;
        if header_bytes > MAX_HEADER_BYTES {
            return Err(io::Error::other(format!(
                "its header would pass the safetensors limit of {MAX_HEADER_BYTES} bytes"
            )));
        }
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
fn reserve(file: &File, bytes: u64) -> io::Result<bool> {
    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::Errno;

    match fallocate(file, FallocateFlags::empty(), 0, bytes) {
        Ok(()) => Ok(true),
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => {
            file.set_len(bytes)?;
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}
