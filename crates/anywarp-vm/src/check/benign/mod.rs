//! The races that break only the letter of the memory model, and that the default level accepts.
//! [`CheckLevel::All`](crate::CheckLevel::All) reports them.
//!
//! Compilers and NVIDIA's own headers emit each of these idioms, and none can change a result. Each
//! rule is as narrow as its reason, because a real bug usually lies just beside it.
//!
//! | Idiom | Why it is safe | What the checker does | Still a race |
//! |---|---|---|---|
//! | A load seeds a compare-and-swap loop | The swap fails on a stale guess | Takes the load as relaxed | A swap that is not retried; a stale value that the loop keeps; a plain store to the word |
//! | A lane never uses what it loads | No result depends on the value | Leaves that lane out | Any lane that does use it |
//! | A warp's lanes store their reduction to one word | Each value is the reduction, rounded in another order | Takes them all to store the last lane's value | A partial reduction, or one made with `shfl.down`; two warps |
//! | A load feeds a shuffle, and another lane then overwrites the word | The shuffle cannot finish before its operand has been loaded | Orders the load before what follows the shuffle | A load that does not feed it; a store before it; another warp |
//! | The last block has no fence after its ticket | Its loads are issued only after the ticket returns, and find no earlier copy in its cache | Takes the ticket as an acquire | Writers that do not fence; a lock or a polled flag with no acquire |
//!
//! `lower::idioms` marks the instructions of most idioms when a module is loaded. The rules change
//! what goes *into* shadow memory, and never filter the conflicts that come out. Shadow memory drops
//! accesses that others subsume, so excusing one that it kept could hide one that it dropped.
//!
//! Two more idioms concern addresses, and so are the interpreter's: see `exec::partial_word`, and
//! the atomics on local memory in `exec::atomic`.

mod condition;
mod reduction;
mod unused;
mod uses;

pub(super) use reduction::Reductions;
pub(super) use unused::UnusedLoads;
pub(crate) use uses::LoadUses;

use crate::ir::{Access, MemoryOrder, Role};

/// An access with the ordering that its idiom has in practice.
#[inline(always)]
pub(super) fn strengthened(access: &Access, role: &Role) -> Access {
    let order = match access.order {
        MemoryOrder::Weak if role.seeds_swap => MemoryOrder::Relaxed,
        MemoryOrder::Relaxed if role.takes_ticket => MemoryOrder::Acquire,
        MemoryOrder::Release if role.takes_ticket => MemoryOrder::AcquireRelease,
        order => order,
    };
    Access { order, ..*access }
}
