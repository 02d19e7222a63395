//! Bulk and tensor copies: what they move, and what the checks find in them.

use anywarp_vm::{CheckLevel, Instance, Launch, LaunchError, Memory, ReportKind, TensorMap};

use crate::support::{self, fault, words};

const GLOBALS: &str = ".shared .align 1024 .b8 tile[1024]; .shared .align 8 .b64 landed;";
/// Sets up the barrier, and `%p0` in each block's first thread.
const START: &str = "mov.u32 %r3, %tid.x; setp.eq.u32 %p0, %r3, 0;
    @%p0 mbarrier.init.shared.b64 [landed], 1; fence.proxy.async; bar.sync 0;";
const WAIT: &str =
    "{ AGAIN: mbarrier.try_wait.parity.shared.b64 %p1, [landed], 0; @!%p1 bra AGAIN; }";
const FINISH_STORES: &str = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
/// Each thread stores one more than its word of the tile.
const USE_TILE: &str = "mov.u32 %r4, tile; mad.lo.u32 %r4, %r3, 4, %r4; ld.shared.u32 %r5, [%r4];
    add.u32 %r5, %r5, 1; mad.wide.u32 %rd1, thread, 4, out; st.global.u32 [%rd1], %r5;";
/// Each thread writes `%r5` to its word of the tile.
const FILL_TILE: &str = "mov.u32 %r4, tile; mad.lo.u32 %r4, %r3, 4, %r4; st.shared.u32 [%r4], %r5;
    fence.proxy.async;";

fn load(operands: &str, bytes: u32) -> String {
    format!(
        "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [landed], {bytes};
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes {operands}, {bytes}, [landed];"
    )
}

/// Runs blocks of 64 threads with all checks, on 64 words that count from 0.
fn run(blocks: u32, body: &str) -> Result<Vec<u32>, LaunchError> {
    run_at(CheckLevel::All, blocks, body)
}

fn run_at(check: CheckLevel, blocks: u32, body: &str) -> Result<Vec<u32>, LaunchError> {
    let input: Vec<_> = (0..64u32).flat_map(u32::to_le_bytes).collect();
    let launch = Launch {
        check,
        ..support::shape(blocks, 64)
    };
    let module = support::module(GLOBALS, &format!("{START} {body}"));
    support::run(&module, launch, &input, 256).map(|output| words(&output))
}

#[track_caller]
fn assert_fault<T>(result: Result<T, LaunchError>, kind: ReportKind, cause: &str) {
    let report = fault(result);
    assert!(
        report.kind == kind && report.message.contains(cause),
        "{report}"
    );
}

#[test]
fn a_load_is_seen_only_after_its_barrier() {
    let load = load("[tile], [in]", 256);
    let output = run(1, &format!("{load} {WAIT} {USE_TILE}")).unwrap();
    assert!(output.into_iter().eq(1..=64));
    let early = run(1, &format!("{load} {USE_TILE} {WAIT}"));
    assert_fault(early, ReportKind::Race, "bulk copy's write");
}

#[test]
fn a_load_must_follow_the_readers_of_its_destination() {
    let reload = |between: &str| {
        let load = load("[tile], [in]", 256);
        let body = format!("mov.u32 %r5, 6; {FILL_TILE} bar.sync 0; {USE_TILE} fence.proxy.async;");
        run(1, &format!("{body} {between} {load} {WAIT}"))
    };
    assert_eq!(reload("bar.sync 0;").unwrap(), [7; 64]);
    assert_fault(reload(""), ReportKind::Race, "bulk copy's write");
}

#[test]
fn a_store_must_follow_the_writers_of_its_source() {
    let store = |between: &str| {
        let store = "@%p0 cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 256;";
        run(
            1,
            &format!("mov.u32 %r5, %r3; {FILL_TILE} {between} {store} {FINISH_STORES}"),
        )
    };
    assert!(store("bar.sync 0;").unwrap().into_iter().eq(0..64));
    assert_fault(store(""), ReportKind::Race, "bulk copy's read");
}

#[test]
fn idioms_are_reported_only_under_all() {
    let store = "bar.sync 0; @%p0 cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 256;";
    let exit_with_no_wait = format!("mov.u32 %r5, %r3; {FILL_TILE} {store}");
    let copy_with_no_fence = format!(
        "mov.u32 %r4, tile; mad.lo.u32 %r4, %r3, 4, %r4; mad.wide.u32 %rd1, thread, 4, in;
        cp.async.ca.shared.global [%r4], [%rd1], 4; cp.async.wait_all; {store} {FINISH_STORES}"
    );
    for (body, cause) in [
        (exit_with_no_wait, "the exit of the block"),
        (copy_with_no_fence, "asynchronous copy"),
    ] {
        let output = run_at(CheckLevel::On, 1, &body).unwrap();
        assert!(output.into_iter().eq(0..64));
        assert_fault(run(1, &body), ReportKind::Race, cause);
    }
}

#[test]
fn blocks_may_share_a_destination_only_to_reduce_or_to_store_the_same() {
    let send = |value: &str, copy: &str| {
        let body = format!("mov.u32 %r5, {value}; {FILL_TILE} bar.sync 0;");
        run(
            3,
            &format!("{body} @%p0 {copy} [out], [tile], 256; {FINISH_STORES}"),
        )
    };
    let store = "cp.async.bulk.global.shared::cta.bulk_group";
    let add = "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32";
    assert_eq!(send("%ctaid.x", add).unwrap(), [3; 64]);
    assert_eq!(send("9", store).unwrap(), [9; 64]);
    assert_fault(
        send("%ctaid.x", store),
        ReportKind::Race,
        "another bulk copy's write",
    );
}

#[test]
fn a_copy_keeps_to_its_bounds_and_alignment() {
    let cases = [
        (
            "[tile], [in+16]",
            256,
            ReportKind::OutOfBounds,
            "read at offset 256 of an allocation",
        ),
        (
            "[tile+784], [in]",
            256,
            ReportKind::OutOfBounds,
            "write at offset 1024 of shared `tile`",
        ),
        (
            "[tile+8], [in]",
            16,
            ReportKind::Misaligned,
            "destination is 8 bytes past",
        ),
        (
            "[tile], [in+4]",
            16,
            ReportKind::Misaligned,
            "source is 4 bytes past",
        ),
        (
            "[tile], [in]",
            24,
            ReportKind::Misaligned,
            "size is 8 bytes past",
        ),
    ];
    for (operands, bytes, kind, cause) in cases {
        assert_fault(
            run(1, &format!("{} {WAIT}", load(operands, bytes))),
            kind,
            cause,
        );
    }
}

#[test]
fn only_the_bytes_that_a_copy_brings_are_initialised() {
    let short = run(
        1,
        &format!("{} {WAIT} {USE_TILE}", load("[tile], [in]", 240)),
    );
    assert_fault(
        short,
        ReportKind::Uninitialised,
        "offset 240 of shared `tile`",
    );
}

/// A tensor of words, each of which spells its coordinates: 4 channels, W = 3, H = 2 and N = 2.
/// The word of channel `c` at (`w`, `h`, `n`) is `1000 * n + 100 * h + 10 * w + c + 1`.
fn images() -> TensorMap {
    TensorMap {
        last_dimension: 3,
        element: 2,
        sizes: [4, 3, 2, 2, 0],
        strides: [16, 48, 96, 0, 0],
        box_sizes: [4, 2, 2, 1, 0],
        steps: [1; 5],
        ..TensorMap::default()
    }
}

/// Runs `prepare`, and then loads a box through the map at `in`. Returns each row's first word.
fn load_box(
    map: TensorMap,
    prepare: &str,
    form: &str,
    operands: &str,
    rows: u32,
) -> Result<Vec<u32>, LaunchError> {
    let spell = |i: u32| i / 24 * 1000 + i / 12 % 2 * 100 + i / 4 % 3 * 10 + i % 4 + 1;
    let tensor: Vec<_> = (0..48).map(spell).flat_map(u32::to_le_bytes).collect();
    let memory = Memory::default();
    let address = support::upload(&memory, &tensor).address();
    let map = support::upload(&memory, &TensorMap { address, ..map }.to_bytes());
    let output = support::upload(&memory, &[0; 256]);
    let bytes = rows * 16;
    let body = format!(
        "{START} {prepare}
        fence.proxy.tensormap::generic.acquire.gpu [in], 128;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [landed], {bytes};
        @%p0 cp.async.bulk.tensor.{form}.shared::cluster.global.mbarrier::complete_tx::bytes [tile], {operands};
        {WAIT}
        @%p0 cp.async.bulk.global.shared::cta.bulk_group [out], [tile], {bytes}; {FINISH_STORES}"
    );
    let params = [&map, &output].map(|region| region.address().to_le_bytes());
    let launch = Launch {
        params: params.as_flattened(),
        check: CheckLevel::All,
        ..support::shape(1, 32)
    };
    let instance = Instance::new(&support::module(GLOBALS, &body), &memory).unwrap();
    instance.launch(&launch)?;
    // SAFETY: the launch is over, and the region is at least this long.
    let loaded = unsafe { std::slice::from_raw_parts(output.as_ptr(), bytes as usize) };
    Ok(words(loaded).into_iter().step_by(4).collect())
}

#[test]
fn a_tile_is_filled_where_it_leaves_its_tensor() {
    let rows = load_box(images(), "", "4d", "[in, {0, 2, 0, 1}], [landed]", 4);
    assert_eq!(rows.unwrap(), [1021, 0, 1121, 0]);
}

#[test]
fn im2col_walks_its_bounding_box_and_then_the_next_image() {
    // As for a 3x3 filter with a padding of 1, whose windows start from -1.
    let padded = TensorMap {
        im2col: 1,
        box_sizes: [4, 8, 0, 0, 0],
        lower_corner: [-1, -1, 0],
        upper_corner: [-1, -1, 0],
        ..images()
    };
    let tap = |map, operands| load_box(map, "", "4d.im2col", operands, 8).unwrap();
    let centre = tap(padded, "[in, {0, 0, -1, 0}], [landed], {1, 1}");
    assert_eq!(centre, [11, 21, 101, 111, 121, 1001, 1011, 1021]);
    let top_right = tap(padded, "[in, {0, -1, -1, 0}], [landed], {2, 0}");
    assert_eq!(top_right, [0, 0, 0, 11, 21, 0, 0, 0]);
    let strided = TensorMap {
        steps: [1, 2, 1, 1, 1],
        ..padded
    };
    let centre = tap(strided, "[in, {0, -1, 0, 0}], [landed], {1, 1}");
    assert_eq!(centre, [101, 121, 1001, 1021, 1101, 1121, 0, 0]);
}

#[test]
fn a_kernel_can_change_a_map_or_build_one() {
    let change = "@%p0 tensormap.replace.tile.global_dim.global.b1024.b32 [in], 2, 1;
        fence.proxy.tensormap::generic.release.gpu; bar.sync 0;";
    let rows = load_box(images(), change, "4d", "[in, {0, 0, 0, 1}], [landed]", 4);
    assert_eq!(rows.unwrap(), [1001, 1011, 0, 0]);

    let mut build = format!(
        "ld.global.u64 %rd1, [in]; mov.u32 %r5, 0; {FILL_TILE} bar.sync 0;
        @%p0 tensormap.replace.tile.global_address.shared::cta.b1024.b64 [tile], %rd1;
        @%p0 tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [tile], 0, 48;"
    );
    let fields = [
        ("rank", "1"),
        ("elemtype", "3"),
        ("global_dim", "0, 12"),
        ("global_dim", "1, 4"),
        ("box_dim", "0, 4"),
        ("box_dim", "1, 4"),
        ("element_stride", "0, 1"),
        ("element_stride", "1, 2"),
    ];
    for (field, operands) in fields {
        build += &format!(
            "@%p0 tensormap.replace.tile.{field}.shared::cta.b1024.b32 [tile], {operands};"
        );
    }
    build +=
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [in], [tile], 128; fence.proxy.async; bar.sync 0;";
    let rows = load_box(images(), &build, "2d", "[in, {8, 1}], [landed]", 2);
    assert_eq!(rows.unwrap(), [121, 1121]);
}

#[test]
fn a_tensor_copy_that_does_not_fit_its_map_is_reported() {
    let tile = "[in, {0, 2, 1, 1}], [landed]";
    let too_wide = TensorMap {
        sizes: [4, 4, 2, 2, 0],
        ..images()
    };
    let result = load_box(too_wide, "", "4d", tile, 4);
    assert_fault(result, ReportKind::OutOfBounds, "read at offset 192");
    let result = load_box(TensorMap::default(), "", "1d", "[in, {0}], [landed]", 4);
    assert_fault(result, ReportKind::IllegalInstruction, "cannot use its map");
    let result = load_box(images(), "", "2d", "[in, {0, 0}], [landed]", 4);
    assert_fault(
        result,
        ReportKind::IllegalInstruction,
        "numbers of dimensions",
    );
    let result = load_box(images(), "", "4d", "[in, {1, 0, 0, 0}], [landed]", 4);
    assert_fault(result, ReportKind::IllegalInstruction, "first coordinate");
}

/// An H100 faults on each of these, but for the last, for which it loads other pixels.
#[test]
fn a_size_or_a_pixel_that_a_gpu_cannot_use_is_reported() {
    let tile = "[in, {0, 0, 0, 0}], [landed]";
    let with_images = |count| {
        let map = TensorMap {
            sizes: [4, 3, 2, count, 0],
            ..images()
        };
        load_box(map, "", "4d", tile, 4)
    };
    with_images(1 << 31).unwrap();
    for count in [0, (1 << 31) + 1] {
        assert_fault(
            with_images(count),
            ReportKind::IllegalInstruction,
            "more than 2^31",
        );
    }

    let inset = TensorMap {
        im2col: 1,
        box_sizes: [4, 2, 0, 0, 0],
        lower_corner: [1, 0, 0],
        ..images()
    };
    for (operands, message) in [
        (
            "[in, {0, 0, 0, 0}], [landed], {0, 0}",
            "outside the bounding box",
        ),
        (
            "[in, {0, 1, 2, 0}], [landed], {0, 0}",
            "outside the bounding box",
        ),
        (
            "[in, {0, 1, 0, 0}], [landed], {256, 0}",
            "an offset is over 255",
        ),
    ] {
        let result = load_box(inset, "", "4d.im2col", operands, 2);
        assert_fault(result, ReportKind::IllegalInstruction, message);
    }
}
