//! The `universal` form: a folder with a file of blocks for each tensor-parallel rank.
//!
//! Rank 0 also holds the cache's other tensors, and the record of its original names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, slice};

use anywarp_kv::rank_heads;

use crate::cache::{Cache, Group, count};
use crate::hash::ContentHash;
use crate::input::Input;
use crate::metadata::{self, Format, field};
use crate::output::Output;
use crate::rank_names::{is_rank_name, rank_name};
use crate::store::{FileOffset, Placement, Shard, Store};
use crate::tensor_file::{Header, TensorFile, TensorType};
use crate::{Error, Result};

/// Goes before the name of another tensor that starts with `blocks`, as the names of groups do.
const ESCAPE: &str = "blocks.other.";

/// How the `universal` form shares a cache out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharding {
    /// Tensor-parallel ranks: a divisor of the head count, or a multiple of it to replicate heads.
    pub ranks: usize,
    /// Tokens in a block.
    pub block_size: usize,
}

/// What one file says about itself and about the whole cache.
struct Rank {
    index: usize,
    sharding: Sharding,
    cache: Cache,
    hash: ContentHash,
    file: TensorFile,
}

pub(crate) fn open(files: Vec<TensorFile>) -> Result<Input> {
    let mut ranks: Vec<Rank> = files.into_iter().map(Rank::read).collect::<Result<_>>()?;
    ranks.sort_by_key(|rank| rank.index);
    for pair in ranks.windows(2) {
        pair[0].check_neighbour(&pair[1])?;
    }

    let first = &ranks[0];
    let sharding = first.sharding;
    let is_present = |index: usize| ranks.get(index).is_some_and(|rank| rank.index == index);
    if let Some(missing) = (0..sharding.ranks).find(|&index| !is_present(index)) {
        return Err(Error::Incomplete(format!(
            "rank {missing} is missing: {} is one of {} ranks, and {} is not among the inputs",
            first.file,
            sharding.ranks,
            rank_name(missing)
        )));
    }

    let cache = first.cache.clone();
    let hash = Some(first.hash);
    let files = ranks.into_iter().map(|rank| rank.file).collect();
    Ok(Input {
        store: store_of(files, &cache, sharding)?,
        cache,
        hash,
    })
}

pub(crate) fn create(output: &Output, cache: &Cache, sharding: Sharding) -> Result<Store> {
    let mut common = metadata::new(Format::Universal, cache);
    let groups = serde_json::to_string(&cache.groups).expect("groups are plain data");
    common.extend([
        (metadata::RANKS.to_owned(), sharding.ranks.to_string()),
        (metadata::GROUPS.to_owned(), groups),
        (
            metadata::HASH.to_owned(),
            ContentHash::default().to_string(),
        ),
    ]);
    let mut blocks = Vec::new();
    for (index, group) in cache.groups.iter().enumerate() {
        let tensor = TensorType {
            dtype: cache.dtype,
            shape: sharding.shape(group)?,
        };
        blocks.push((group_name(index), tensor));
    }

    let files = output.create_folder((0..sharding.ranks).map(|rank| {
        let mut metadata = common.clone();
        metadata.insert(metadata::RANK.to_owned(), rank.to_string());
        let mut tensors = blocks.clone();
        if rank == 0 {
            metadata::record_originals(cache, &mut metadata);
            let others = cache.others.iter();
            tensors.extend(others.map(|(name, tensor)| (escape(name), tensor.clone())));
        }
        (rank_name(rank), Header::new(metadata, tensors))
    }))?;
    store_of(files, cache, sharding)
}

/// The files of a folder that are named as ranks. There is at least one.
pub(crate) fn rank_paths(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(Error::reading(folder))? {
        let entry = entry.map_err(Error::reading(folder))?;
        if is_rank_name(&entry.file_name()) {
            paths.push(entry.path());
        }
    }
    if paths.is_empty() {
        let reason = format!(
            "is not a universal cache: it has no {}. For a cache of layers, name its file",
            rank_name(0)
        );
        return Err(Error::bad_file(folder, reason));
    }
    paths.sort();
    Ok(paths)
}

/// `files` are all of the ranks in order, with their shapes checked.
fn store_of(files: Vec<TensorFile>, cache: &Cache, sharding: Sharding) -> Result<Store> {
    let mut placements = Vec::new();
    for (index, group) in cache.groups.iter().enumerate() {
        let name = group_name(index);
        let mut shards: Vec<Shard> = Vec::new();
        for rank in 0..sharding.ranks {
            let heads = rank_heads(group.heads, sharding.ranks, rank)?;
            let location = FileOffset::of(&files, rank, &name);
            match shards.last_mut() {
                Some(shard) if shard.heads == heads => shard.replicas.push(location),
                _ => shards.push(Shard {
                    heads,
                    replicas: vec![location],
                }),
            }
        }
        let block_size = sharding.block_size;
        placements.push(Placement::Blocks { block_size, shards });
    }
    let locate = |name| FileOffset::of(&files, 0, &escape(name));
    let others = cache.other_tensors().map(locate).collect();
    Ok(Store::new(files, placements, others))
}

impl Sharding {
    /// The most ranks. Every rank's file is open at once, on both sides of a conversion, and a process
    /// often may have only 1,024 files open.
    pub const MAX_RANKS: usize = 256;

    /// Checks that a cache can be stored in this way.
    pub(crate) fn check(self, cache: &Cache) -> Result<()> {
        let misfit = |reason| {
            let ranks = self.ranks;
            Err(Error::Ranks { ranks, reason })
        };
        if !(1..=Self::MAX_RANKS).contains(&self.ranks) {
            return misfit(format!("is not from 1 to {}", Self::MAX_RANKS));
        }
        if self.block_size == 0 {
            return Err(Error::Unsupported(
                "a block must hold at least one token".to_owned(),
            ));
        }
        cache.check(self.block_size)?;

        let Some(group) = cache.groups.iter().find(|group| self.shape(group).is_err()) else {
            return Ok(());
        };
        let fits = |ranks| {
            let mut groups = cache.groups.iter();
            groups.all(|group| rank_heads(group.heads, ranks, 0).is_ok())
        };
        let choices = (1..=Self::MAX_RANKS).filter(|&ranks| fits(ranks)).take(5);
        let choices: Vec<String> = choices.map(|ranks| ranks.to_string()).collect();
        misfit(format!(
            "does not fit the {} of layer {}: it must divide the number of heads, or be a multiple \
             of it, such as {}",
            count(group.heads, "head"),
            group.layers[0],
            choices.join(", ")
        ))
    }

    /// The shape of a group's tensor in each rank.
    fn shape(self, group: &Group) -> Result<Vec<usize>> {
        let blocks_each = group.tokens.div_ceil(self.block_size);
        Ok(vec![
            group.sequences.saturating_mul(blocks_each),
            rank_heads(group.heads, self.ranks, 0)?.len(),
            group.layers.len(),
            group.parts.len(),
            self.block_size,
            group.head_dim,
        ])
    }
}

impl fmt::Display for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranks = count(self.ranks, "rank");
        write!(f, "{ranks}, blocks of {}", count(self.block_size, "token"))
    }
}

impl Rank {
    fn read(file: TensorFile) -> Result<Self> {
        if metadata::recorded_format(&file)? != Some(Format::Universal) {
            return Err(
                file.fault("is not a rank of a universal cache: its metadata does not say so")
            );
        }
        let index: usize = field(&file, metadata::RANK, str::parse)?;
        let ranks: usize = field(&file, metadata::RANKS, str::parse)?;
        if index >= ranks || ranks > Sharding::MAX_RANKS {
            return Err(file.fault(format!(
                "claims to be rank {index} of {ranks}; there are 1 to {}, counted from 0",
                Sharding::MAX_RANKS
            )));
        }
        let first = file.header.tensors.get(&group_name(0));
        let first = first.ok_or_else(|| file.fault("has no tensor `blocks`"))?;
        let [_, _, _, _, block_size @ (1..), _] = first.shape[..] else {
            return Err(file.fault(format!(
                "has `blocks` of the wrong shape, {:?}",
                first.shape
            )));
        };

        let mut others = BTreeMap::new();
        for stored in file.header.tensors.keys().filter(|_| index == 0) {
            let name = stored.strip_prefix(ESCAPE).unwrap_or(stored);
            if escape(name) == *stored {
                others.insert(name.to_owned(), file.header.tensor_type(stored));
            }
        }
        let rank = Self {
            index,
            sharding: Sharding { ranks, block_size },
            cache: Cache {
                dtype: first.dtype,
                groups: field(&file, metadata::GROUPS, serde_json::from_str)?,
                others,
                originals: metadata::read_originals(slice::from_ref(&file))?,
                user_metadata: metadata::of_user(slice::from_ref(&file))?,
            },
            hash: field(&file, metadata::HASH, str::parse)?,
            file,
        };
        match rank.check_tensors() {
            Ok(()) => Ok(rank),
            Err(error) => Err(rank
                .file
                .fault(format!("disagrees with its own metadata: {error}"))),
        }
    }

    fn check_tensors(&self) -> Result<()> {
        let Self { cache, file, .. } = self;
        self.sharding.check(cache)?;
        for (index, group) in cache.groups.iter().enumerate() {
            let name = group_name(index);
            let Some(tensor) = file.header.tensors.get(&name) else {
                return Err(Error::Incomplete(format!("the tensor `{name}` is missing")));
            };
            if tensor.dtype != cache.dtype {
                return Err(Error::Conflict(format!(
                    "it has mixed dtypes: `blocks` is {}, and `{name}` is {}",
                    cache.dtype, tensor.dtype
                )));
            }
            let expected = self.sharding.shape(group)?;
            if tensor.shape != expected {
                return Err(Error::Conflict(format!(
                    "`{name}` has the shape {:?}, not {expected:?}",
                    tensor.shape
                )));
            }
        }
        let group_tensors = file.header.tensors.len() - cache.others.len();
        if group_tensors != cache.groups.len() {
            return Err(Error::Conflict(format!(
                "it has {} for {}",
                count(group_tensors, "tensor"),
                count(cache.groups.len(), "group")
            )));
        }
        Ok(())
    }

    /// Checks that `next`, which follows this rank in order, was written together with it.
    fn check_neighbour(&self, next: &Self) -> Result<()> {
        let conflict = if self.cache.dtype != next.cache.dtype {
            format!(
                "are ranks of different caches, with mixed dtypes: {} and {}",
                self.cache.dtype, next.cache.dtype
            )
        } else if self.hash != next.hash || self.cache.groups != next.cache.groups {
            format!(
                "are ranks of different caches (hashes {} and {})",
                self.hash, next.hash
            )
        } else if self.sharding != next.sharding {
            format!(
                "come from different conversions: one has {}, and the other {}",
                self.sharding, next.sharding
            )
        } else if self.index == next.index {
            format!("are both rank {}", self.index)
        } else {
            return Ok(());
        };
        Err(Error::Conflict(format!(
            "{} and {} {conflict}",
            self.file, next.file
        )))
    }
}

fn group_name(group: usize) -> String {
    match group {
        0 => "blocks".to_owned(),
        _ => format!("blocks.{group}"),
    }
}

/// The name under which rank 0 holds another tensor.
fn escape(name: &str) -> String {
    if name.starts_with("blocks") {
        format!("{ESCAPE}{name}")
    } else {
        name.to_owned()
    }
}
