//! One conversation with a model: adding text, generating, and leaving the device for a while.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use anywarp::Graph;
use anywarp::kv::{Cache, Layout, Mover};
use anywarp::prelude::*;

use super::model::{BLOCK_SIZE, LAYOUT, Model, block_shape};

/// The host queues steps for about this long before it waits to see their tokens.
const BURST: Duration = Duration::from_millis(30);

pub(crate) struct Conversation {
    device: Device,
    model: Model,
    step: Graph,
    /// The tokens so far. All but the last have their keys and values in the cache.
    len: usize,
}

impl Conversation {
    pub(crate) fn new(device: &Device, mut model: Model) -> Result<Self> {
        let step = model.capture_step(device)?;
        Ok(Self {
            device: device.clone(),
            model,
            step,
            len: 0,
        })
    }

    pub(crate) fn append(&mut self, tokens: &[u32]) -> Result<()> {
        let (stream, end) = (self.device.stream(), self.len + tokens.len());
        ensure!(end > 0, "the first prompt has no tokens");
        let known = self.model.config.vocab_size;
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= known) {
            bail!("the tokenizer gave the token {token}, but the model has only {known}");
        }
        stream.upload(tokens, self.model.history.slice_mut(self.len..end))?;
        self.model
            .prefill(stream, self.len.saturating_sub(1) as u32..end as u32 - 1)?;
        self.len = end;
        Ok(stream.synchronize()?)
    }

    /// Generates up to `limit` tokens, or until the model ends its text, and says how many. The token
    /// that ends the text is left out.
    pub(crate) fn generate(
        &mut self,
        limit: usize,
        mut emit: impl FnMut(u32) -> Result<()>,
    ) -> Result<usize> {
        let (first, end, mut burst) = (self.len, self.len + limit, 1);
        while self.len < end {
            let (start, steps) = (Instant::now(), burst.min(end - self.len));
            for _ in 0..steps {
                self.step.launch(&self.device)?;
            }
            for token in self
                .model
                .history
                .slice(self.len..self.len + steps)
                .to_host()?
            {
                if self.model.config.end_tokens.contains(&token) {
                    return Ok(self.len - first);
                }
                self.len += 1;
                emit(token)?;
            }
            burst = (BURST.div_duration_f64(start.elapsed()) * steps as f64).max(1.0) as usize;
        }
        Ok(limit)
    }

    /// Moves the cache to the host, in LMCache's layout. A server would give its blocks to another
    /// conversation; here they are overwritten with NaN.
    pub(crate) fn offload(&mut self, mover: &mut Mover) -> Result<PinnedBuffer<u8>> {
        let Model {
            config,
            pool,
            block_table,
            ..
        } = &mut self.model;
        let (shape, blocks) = (block_shape(config), self.len.div_ceil(BLOCK_SIZE));
        let mut host = self.device.alloc_pinned(blocks * shape.block_bytes())?;
        let ids = block_table.to_host()?;
        let from = Cache::new(LAYOUT, shape, ids.len(), [&*pool])?.blocks(&ids[..blocks]);
        mover.copy(
            &self.device,
            from,
            Cache::new(Layout::LMCACHE_FUSED, shape, blocks, [&mut host])?,
        )?;
        self.device.stream().fill(pool, 0xff)?;
        Ok(host)
    }

    /// Brings the cache back, into other blocks than it left.
    pub(crate) fn resume(&mut self, mover: &mut Mover, host: &PinnedBuffer<u8>) -> Result<()> {
        let Model {
            config,
            pool,
            block_table,
            ..
        } = &mut self.model;
        let (shape, blocks) = (block_shape(config), self.len.div_ceil(BLOCK_SIZE));
        let mut ids = block_table.to_host()?;
        ids.reverse();
        let to = Cache::new(LAYOUT, shape, ids.len(), [pool])?.blocks(&ids[..blocks]);
        mover.copy(
            &self.device,
            Cache::new(Layout::LMCACHE_FUSED, shape, blocks, [host])?,
            to,
        )?;
        Ok(self.device.stream().upload(&ids, block_table)?)
    }
}
