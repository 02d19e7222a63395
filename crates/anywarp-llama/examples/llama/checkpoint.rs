//! A model's `.safetensors` files. Their tensors are read one at a time, so that a large model needs little
//! host memory.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use anywarp::prelude::*;
use bytemuck::pod_collect_to_vec as collect;
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;

use super::config::read_json;

pub(crate) struct Checkpoint(Vec<Shard>);

struct Shard {
    file: File,
    header: Metadata,
    data_start: u64,
}

impl Checkpoint {
    /// As in transformers, it is `model.safetensors`, or else the files that an index names.
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let (whole, index) = ("model.safetensors", "model.safetensors.index.json");
        let names = if folder.join(whole).exists() {
            BTreeSet::from([whole.into()])
        } else if folder.join(index).exists() {
            let index = read_json(&folder.join(index))?;
            let files = HashMap::<String, String>::deserialize(&index["weight_map"]);
            files
                .context("the index has no weight_map")?
                .into_values()
                .collect()
        } else {
            let folder = folder.display();
            bail!("{folder} has neither {whole} nor {index}, and other formats are not supported");
        };
        let shards = names.iter().map(|name: &String| {
            let path = folder.join(name);
            Shard::open(&path).with_context(|| format!("cannot read {}", path.display()))
        });
        shards.collect::<Result<_>>().map(Self)
    }

    /// A vector counts as one row.
    pub(crate) fn read(&self, name: &str, rows: usize, columns: usize) -> Result<Vec<bf16>> {
        let (shard, info) = (self.0.iter())
            .find_map(|shard| Some((shard, shard.header.info(name)?)))
            .context("the checkpoint lacks it")?;
        let shape = &info.shape;
        ensure!(
            *shape == [rows, columns] || (rows == 1 && *shape == [columns]),
            "its shape is {shape:?}, but config.json implies [{rows}, {columns}]"
        );
        let ((start, end), mut file) = (info.data_offsets, &shard.file);
        let mut bytes = vec![0; end - start];
        file.seek(SeekFrom::Start(shard.data_start + start as u64))?;
        file.read_exact(&mut bytes)?;
        Ok(match info.dtype {
            Dtype::BF16 => collect(&bytes),
            Dtype::F16 => collect(&bytes).into_iter().map(f16::cast).collect(),
            Dtype::F32 => collect(&bytes).into_iter().map(bf16::from_f32).collect(),
            other => bail!("it holds {other}, and only BF16, F16 and F32 are supported"),
        })
    }
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let (file_len, mut header_len) = (file.metadata()?.len(), [0; 8]);
        file.read_exact(&mut header_len)?;
        let header_len = u64::from_le_bytes(header_len);
        ensure!(
            header_len <= file_len - 8,
            "it is no safetensors file; it may be a pointer that Git LFS has not replaced"
        );
        let mut header = Vec::new();
        (&file).take(header_len).read_to_end(&mut header)?;
        let header: Metadata = serde_json::from_slice(&header)?;
        let data_start = 8 + header_len;
        ensure!(
            header.data_len() as u64 <= file_len - data_start,
            "it is cut short"
        );
        Ok(Self {
            file,
            header,
            data_start,
        })
    }
}
