//! Marked types as parameters.

use std::borrow::Cow;
use std::marker::PhantomData;

use anywarp::Result;
use anywarp::prelude::*;

use super::config::Config;
use super::output;

/// The launchers' module has a type of this name too.
#[gpu]
struct Instance<'a, 'b> {
    first: &'a [u32],
    second: &'b [u32],
    limit: activations::Clipped,
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn combine(config: super::config::Config, instance: Instance, out: &mut [u32]) {
    out[0] = config.group() + instance.first[0] + instance.second[1] + instance.limit.get();
}

#[anywarp::test]
fn types_come_from_other_files_and_crates(device: Device) -> Result<()> {
    let config = Config {
        hidden: 64,
        heads: 8,
        kv_heads: 2,
        eps: 0.0,
    };
    let x = device.alloc_from(&[10, 20])?;
    let instance = Arg::<Instance> {
        first: &x,
        second: &x,
        limit: activations::Clipped::new(250),
    };
    let out = output::<1>(&device, |out| {
        combine::launch(&device, config, instance, out)
    })?;
    assert_eq!(out, [134]);
    Ok(())
}

/// The host makes only its `Arg`, and that counts as a use of each variant.
#[gpu]
#[deny(dead_code)]
enum Source<'a> {
    Memory(&'a [u32]),
    Constant(u32),
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn add_sources(sources: [Source; 2], out: &mut [u32]) {
    for source in sources {
        out[0] += match source {
            Source::Memory(memory) => memory[0],
            Source::Constant(constant) => constant,
        };
    }
}

#[anywarp::test]
fn a_marked_enum_holds_slices(device: Device) -> Result<()> {
    let x = device.alloc_from(&[40])?;
    let sources = [Arg::<Source>::Memory(&x), Arg::<Source>::Constant(2)];
    assert_eq!(
        output::<1>(&device, |out| add_sources::launch(&device, sources, out))?,
        [42]
    );
    Ok(())
}

/// No kernel could take these, and yet they can be marked.
#[expect(dead_code, reason = "they only have to compile")]
mod unpassable {
    use super::*;

    #[gpu]
    pub(super) struct Borrowing<'a, F: Fn(u32) -> u32, const N: usize = 1>
    where
        F: Copy,
    {
        name: Cow<'a, str>,
        one: &'a mut u32,
        function: [F; N],
    }

    #[gpu]
    pub(super) struct Link<'a>(Option<&'a Self>);

    #[gpu]
    pub(super) struct Tree<'a>(&'a [Tree<'a>]);

    #[gpu]
    pub(super) struct Owning(String, &'static [u8], PhantomData<*const u8>);

    #[gpu]
    pub(super) struct Unsized(u8, [f32]);

    #[gpu]
    pub(super) enum Empty {}

    #[gpu]
    #[repr(C, packed)]
    pub(super) struct Packed(u8, u32);
}
