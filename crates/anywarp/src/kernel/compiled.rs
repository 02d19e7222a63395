//! One instance of a kernel as the macro leaves it, and its launch.

use super::private::{blocks, count};
use super::{Grid, Integer};
use crate::{Args, Dims, Entry, Module, Result, Stream};

/// One instance of a kernel.
pub struct Compiled {
    module: Module,
    entry: &'static str,
    block: [u32; 3],
    cluster: [u32; 3],
    /// The PTX of each body, from the oldest target to the newest.
    texts: &'static [&'static str],
    bodies: &'static [Body],
}

/// What goes with a kernel's PTX for one target.
pub struct Body {
    /// The dynamic shared memory that its `shared_mem!` arrays take.
    pub shared_bytes: u32,
    /// Those of its panics.
    pub messages: &'static [&'static str],
    /// If it may start early, what [`Args::used_before_wait`] is to be told.
    pub used_before_wait: Option<&'static [usize]>,
}

impl Compiled {
    /// There is a text for each of the bodies, of which there is at least one.
    pub const fn new(
        entry: &'static str,
        block: [u32; 3],
        cluster: [u32; 3],
        texts: &'static [&'static str],
        bodies: &'static [Body],
    ) -> Self {
        Self {
            module: Module::new(entry, texts),
            entry,
            block,
            cluster,
            texts,
            bodies,
        }
    }

    /// The PTX for the newest target.
    pub fn ptx(&self) -> &'static str {
        self.texts[self.texts.len() - 1]
    }

    /// The fewest whole clusters of blocks that have this many threads.
    #[inline]
    pub fn covering(&self, threads: impl Integer) -> Grid {
        let cluster = u64::from(self.cluster[0]);
        blocks(count(threads).div_ceil(u64::from(self.block[0]) * cluster) * cluster)
    }

    /// # Safety
    ///
    /// The arguments must be those of the signature that the PTX was compiled from.
    #[inline]
    pub(super) unsafe fn launch_with(
        &'static self,
        stream: &Stream,
        grid: Grid,
        args: &mut Args<'_>,
    ) -> Result<()> {
        let function = Entry::new(&self.module, self.entry).load_static(stream)?;
        let body = &self.bodies[function.text_index().unwrap_or(0)];
        let shared_bytes = grid.shared_bytes.unwrap_or(0).max(body.shared_bytes);
        let dims = Dims::new(grid.blocks, self.block).shared(shared_bytes);
        args.alarm(stream, body.messages)?;
        match body.used_before_wait {
            // SAFETY: the caller vouches for the values. The kernel checks each access against its
            // slice's length, and rustc has seen that it writes only to the mutable ones.
            None => unsafe { function.launch(stream, dims, args) },
            // SAFETY: likewise. The compiler has put a wait on every path out of the kernel, and
            // has found what the kernel touches before one.
            Some(positions) => unsafe {
                function.launch_early(stream, dims, args.used_before_wait(positions))
            },
        }
    }
}
