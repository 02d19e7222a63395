//! Tensor maps, on the host and in kernels.

use anywarp::kernel::{Listed, TensorMapError};
use anywarp::prelude::*;
use anywarp::{Error, Result};

/// Reads a tile element by element, which shows whether the copy and the tile agree on the swizzle.
#[gpu_kernel(block_size = 128, blocks = 1, instances = [
    <u8, 16>, <u8, 96>, <f16, 32>, <bf16, 192>, <f32, 32>, <f64, 6>,
])]
fn load<T: Number, const COLUMNS: usize>(
    map: TensorMap<T, 3, 24, COLUMNS>,
    at: [i32; 3],
    out: &mut [T],
) {
    let [_, tile] = shared_mem![SharedTile<T, 24, COLUMNS>; 2];
    let [loaded] = shared_mem![Mbarrier; 1];
    if thread_idx_x() == 0 {
        map.prefetch();
        loaded.init(1);
        loaded.arrive_expect(tile.size_in_bytes());
        map.load(at, tile, loaded);
    }
    bar_sync();
    loaded.wait(0);
    for i in (thread_idx_x()..out.len() as u32).step_by(128) {
        [out[i]] = tile.load(i / COLUMNS as u32, i % COLUMNS as u32);
    }
}

fn check_load<T: Number, const COLUMNS: usize>(device: &Device) -> Result<()>
where
    load::Instance<T, COLUMNS>: Listed,
{
    // Rows are further apart than matrices, as tokens are than heads.
    let (shape, strides) = ([2, 30, 100], [112, 224, 1]);
    let value = |index: usize| (1 + index % 127).cast::<T>();
    let tensor = device.alloc_from(&Vec::from_iter((0..30 * 224).map(value)))?;
    let map = TensorMap::with_strides(&tensor, shape, strides)?;
    let mut out = device.alloc_zeros(24 * COLUMNS)?;
    for at in [[0, 0, 0], [1, 11, 80], [1, -3, -16], [2, 0, 0]] {
        load::launch::<T, COLUMNS>(device, map, at, &mut out)?;
        for (i, found) in out.to_host()?.into_iter().enumerate() {
            let offsets = [0, i / COLUMNS, i % COLUMNS];
            let index = (0..3).map(|axis| {
                let place = offsets[axis].checked_add_signed(at[axis] as isize)?;
                (place < shape[axis]).then_some(place * strides[axis])
            });
            let expected = index.sum::<Option<usize>>().map_or(T::ZERO, value);
            assert_eq!(found, expected, "{offsets:?} from {at:?}");
        }
    }
    Ok(())
}

#[anywarp::test]
fn loads_give_tiles_of_any_width_and_zeros_outside(device: Device) -> Result<()> {
    check_load::<u8, 16>(&device)?;
    check_load::<u8, 96>(&device)?;
    check_load::<f16, 32>(&device)?;
    check_load::<bf16, 192>(&device)?;
    check_load::<f32, 32>(&device)?;
    check_load::<f64, 6>(&device)
}

/// Each block of a pair loads half of a tile for both. One then stores it, and the other adds it.
#[gpu_kernel(block_size = 32, cluster_size = 2, blocks = 2)]
fn share(
    from: TensorMap<f32, 2, 8, 32>,
    mut stored: TensorMapMut<f32, 2, 16, 64>,
    mut added: TensorMapMut<f32, 2, 16, 64>,
    top: i32,
) {
    let [tile] = shared_mem![SharedTile<f32, 16, 64>; 1];
    let [loaded] = shared_mem![Mbarrier; 1];
    let is_leader = elect_one();
    if is_leader {
        stored.prefetch();
        loaded.init(1);
    }
    cluster_sync();
    grid_dependency_wait();
    if is_leader {
        loaded.arrive_expect(tile.size_in_bytes());
        let row = 8 * cluster_rank();
        for column in [0, 32] {
            from.load_multicast([row, column], tile.part_mut(row, column), loaded, 0b11);
        }
        loaded.wait(0);
    }
    cluster_sync();
    if is_leader {
        match cluster_rank() {
            0 => stored.store([top, 4], tile),
            _ => added.add([top, 4], tile),
        }
        bulk_commit();
        bulk_wait::<0>();
    }
}

fn launch_share(device: &Device, top: i32) -> Result<[Buffer<f32>; 2]> {
    let from = device.alloc_from(&Vec::from_iter((0..16 * 64).map(|i| i as f32)))?;
    let mut stored = device.alloc_from(&[0.5; 12 * 48])?;
    let mut added = device.alloc_from(&[0.5; 12 * 48])?;
    share::launch(
        device,
        TensorMap::new(&from, [16, 64])?,
        TensorMapMut::with_strides(&mut stored, [10, 44], [48, 1])?,
        TensorMapMut::with_strides(&mut added, [10, 44], [48, 1])?,
        top,
    )?;
    Ok([stored, added])
}

#[anywarp::test]
fn stores_stay_inside_the_tensor(device: Device) -> Result<()> {
    for (buffer, kept) in launch_share(&device, 2)?.iter().zip([0.0, 0.5]) {
        let expected = (0..12 * 48).map(|i| match (i / 48, i % 48) {
            (row @ 2..10, column @ 4..44) => ((row - 2) * 64 + column - 4) as f32 + kept,
            _ => 0.5,
        });
        assert_eq!(buffer.to_host()?, Vec::from_iter(expected));
    }
    let error = launch_share(&device, -1)?[0].to_host().unwrap_err();
    assert!(
        error.to_string().contains("must not be negative"),
        "{error}"
    );
    Ok(())
}

#[anywarp::test]
fn a_tensor_that_the_hardware_cannot_copy_is_refused(device: Device) -> Result<()> {
    use TensorMapError::*;
    let mut memory = device.alloc_zeros::<f32>(64)?;
    let mut refusal =
        |start: usize, shape, strides| match TensorMapMut::<f32, 2, 8, 8>::with_strides(
            memory.slice_mut(start..),
            shape,
            strides,
        ) {
            Err(Error::Library(error)) => *error.downcast::<TensorMapError>().unwrap(),
            other => panic!("{other:?}"),
        };
    assert_eq!(refusal(0, [0, 8], [8, 1]), Extent(0));
    assert_eq!(refusal(0, [4, 4], [8, 2]), LastStride(2));
    assert_eq!(refusal(0, [4, 4], [6, 1]), Stride(24));
    assert_eq!(refusal(1, [4, 8], [8, 1]), Misaligned);
    assert_eq!(refusal(0, [4, 6], [8, 1]), PartialPiece(24));
    let (needed, found) = (72, 64);
    assert_eq!(refusal(0, [9, 8], [8, 1]), TooShort { needed, found });
    Ok(())
}
