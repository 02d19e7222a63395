//! Kernels that `macro_rules!` makes. Each fragment must stay one operand, on device and host.

use anywarp::Result;
use anywarp::prelude::*;

macro_rules! kernels {
    ($e:expr, $act:expr, $ty:ty, $small:pat, $declare:stmt, $name:ident, $shape:expr, $range:expr) => {
        #[gpu_kernel]
        mod made {
            pub(super) const DOUBLED: u32 = $e * 2;

            pub(super) fn times(x: u32) -> u32 {
                x * $e
            }

            pub(super) fn given<const N: u32>() -> u32 {
                N
            }

            pub(super) fn mixed(x: $ty) -> [$ty; 6] {
                $declare;
                assert!($e * 2 == 8);
                let small = match x {
                    found @ $small => found,
                    _ => <$ty>::MAX,
                };
                let is_eight = matches!($e * 2, 8) as $ty;
                let sum: $ty = $range.sum();
                [$act(x), small, $name, is_eight, given::<{ $e * 2 }>(), sum]
            }

            pub(super) fn host_only() -> Vec<u32> {
                vec![$e * 2, $act(1), $e as u32 * 2]
            }

            #[gpu_kernel(block_size = $e * 2, blocks = $e * 2, shared_bytes = $e * 4)]
            pub(super) fn measure(out: &mut [$ty]) {
                if block_idx_x() + thread_idx_x() == 0 {
                    out[0] = DOUBLED;
                    out[1] = times(10);
                    out[2] = grid_dim_x();
                    out[3] = block_dim_x();
                    out[4] = shared_mem![u8; $e * 2].len() as u32;
                    out[5] = dynamic_shared_mem![u8].len() as u32;
                    out[6..].copy_from_slice(&mixed(2));
                }
            }
        }

        #[gpu_kernel(block_size = $shape, instances = [<{ $e * 2 }>])]
        fn alone<const N: u32>(out: &mut [u32]) {
            out[thread_idx_y()] = $act(N) * $e;
        }

        #[anywarp::test]
        fn a_test_keeps_them_too(_device: Device) {
            assert_eq!([$e * 2, $act(1)], [8, 11]);
        }
    };
}

kernels!(3 + 1, |x: u32| x + 10, u32, 1 | 2, let seven: u32 = 7, seven, (1, 2), 1..4);

const MIXED: [u32; 6] = [12, 2, 7, 1, 8, 6];

#[test]
fn the_host_keeps_fragments_whole() {
    assert_eq!(made::DOUBLED, 8);
    assert_eq!(made::times(10), 40);
    assert_eq!(made::mixed(2), MIXED);
    assert_eq!(made::host_only(), [8, 11, 8]);
}

#[anywarp::test]
fn kernels_and_their_options_keep_fragments_whole(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(12)?;
    made::measure::launch(&device, &mut out)?;
    assert_eq!(out.to_host()?, [[8, 40, 8, 8, 8, 16], MIXED].concat());
    alone::launch::<8>(&device, &mut out, 1)?;
    assert_eq!(out.to_host()?[..2], [72, 72]);
    Ok(())
}
