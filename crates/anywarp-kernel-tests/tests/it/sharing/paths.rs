//! Each way in which a path can lead to a marked item.

use anywarp::Result;
use anywarp::prelude::*;

use self::first::Step::*;
use self::first::{value as renamed, *};
use self::second::*;
use super::output;

#[gpu]
mod first {
    use std::cmp::max;
    use std::f32::consts::*;

    /// A glob does not export this, so it cannot be taken for the other module's.
    const SHARED: u32 = 1;

    pub(super) type Word = u32;

    #[derive(Clone, Copy, PartialEq)]
    pub(super) enum Step {
        Up(Word),
        Stay,
    }

    pub(super) struct Pair(pub(super) u32, pub(super) u32);

    pub(super) fn value() -> Word {
        max(SHARED, PI as u32)
    }

    pub(super) const fn doubled(n: usize) -> usize {
        2 * n
    }

    pub(super) fn hidden() -> u32 {
        1
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    pub(super) fn inside(out: &mut [u32]) {
        out[0] = value() + hidden() + super::second::SHARED;
    }
}

mod second {
    use anywarp::gpu;

    #[gpu]
    pub(super) const SHARED: u32 = 20;

    #[cfg(any(target_pointer_width = "16", not(test)))]
    #[gpu]
    pub(super) const CHOSEN: u32 = 0;

    #[cfg(all(test, any(unix, windows)))]
    #[cfg_attr(test, gpu)]
    pub(super) const CHOSEN: u32 = 5;

    /// This and its type's `impl` need each other.
    #[gpu]
    pub(super) fn total(pair: &super::Pair) -> u32 {
        pair.left() + pair.1
    }

    #[gpu]
    impl super::Pair {
        fn left(&self) -> u32 {
            self.0
        }

        pub(super) fn twice(&self) -> u32 {
            2 * total(self)
        }
    }

    #[gpu]
    impl std::ops::Mul<super::Pair> for u32 {
        type Output = u32;

        fn mul(self, pair: super::Pair) -> u32 {
            self * pair.0
        }
    }
}

#[gpu]
fn hidden() -> u32 {
    2
}

#[gpu]
fn by_every_path(out: &mut [u32]) {
    use self::first as module;
    use crate::sharing::config::{self, WARP};

    let step = if out[0] == 0 { Up(4) } else { Stay };
    let words: [Word; doubled(2)] = [renamed(), module::value(), SHARED, CHOSEN];
    out[..4].copy_from_slice(&words);
    out[4] = hidden() * 10 + first::hidden();
    out[5] = config::PAGE + WARP + super::config::BLOCK;
    out[6] = match step {
        first::Step::Up(by) => by,
        Stay => 0,
    };
    out[7] = Pair(1, 2).twice() + 7u32 * self::first::Pair(3, 0);
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn every_path(out: &mut [u32]) {
    by_every_path(out);
}

#[anywarp::test]
fn a_path_means_what_it_means_to_rustc(device: Device) -> Result<()> {
    let mut expected = [0; 8];
    by_every_path(&mut expected);
    assert_eq!(expected, [3, 3, 20, 5, 21, 304, 4, 27]);
    assert_eq!(
        output::<8>(&device, |out| every_path::launch(&device, out))?,
        expected
    );
    assert_eq!(
        output::<1>(&device, |out| first::inside::launch(&device, out))?,
        [24]
    );
    Ok(())
}

#[gpu_kernel]
mod kernel_module {
    use super::*;

    const OWN: u32 = 100;

    #[gpu]
    pub(super) fn exported() -> u32 {
        inner::nested() + 1
    }

    mod inner {
        #[anywarp::gpu]
        pub(super) fn nested() -> u32 {
            super::super::SHARED
        }
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    pub(super) fn mixed(out: &mut [u32]) {
        out[0] = OWN + exported() + Pair(1, 1).twice();
    }
}

#[anywarp::test]
fn a_kernel_module_imports_and_exports(device: Device) -> Result<()> {
    use self::kernel_module::exported as imported_here;

    #[gpu]
    fn local() -> u32 {
        imported_here() + CHOSEN
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn in_a_function(out: &mut [u32]) {
        out[0] = local();
    }

    let mixed = |out: &mut _| kernel_module::mixed::launch(&device, out);
    assert_eq!(output::<1>(&device, mixed)?, [125]);
    assert_eq!(
        output::<1>(&device, |out| in_a_function::launch(&device, out))?,
        [26]
    );
    Ok(())
}

mod facade {
    pub(super) use self::private::{Sealed as Open, Unit as Renamed};

    #[anywarp::gpu]
    mod private {
        pub(crate) struct Unit;

        pub(crate) trait Sealed {
            const VALUE: u32;

            fn value(&self) -> u32 {
                Self::VALUE
            }
        }

        impl Sealed for Unit {
            const VALUE: u32 = 9;
        }
    }
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn through_a_facade(out: &mut [u32]) {
    use facade::Open as _;

    out[0] = facade::Renamed.value();
}

#[anywarp::test]
fn an_item_of_a_private_module_is_exported_under_another_name(device: Device) -> Result<()> {
    assert_eq!(
        output::<1>(&device, |out| through_a_facade::launch(&device, out))?,
        [9]
    );
    Ok(())
}

#[path = "."]
mod low {
    #[anywarp::gpu]
    const BASE: u32 = 1;

    pub(super) mod twice;
}

#[path = "."]
mod high {
    #[anywarp::gpu]
    const BASE: u32 = 50;

    #[expect(clippy::duplicate_mod)]
    pub(super) mod twice;
}

#[anywarp::test]
fn one_file_can_be_two_modules(device: Device) -> Result<()> {
    assert_eq!(
        output::<1>(&device, |out| low::twice::store::launch(&device, out))?,
        [2]
    );
    assert_eq!(
        output::<1>(&device, |out| high::twice::store::launch(&device, out))?,
        [100]
    );
    Ok(())
}
