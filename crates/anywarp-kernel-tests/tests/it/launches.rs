//! The host's side: parameters, sizes, streams and errors.

use std::sync::Arc;

use anywarp::prelude::*;
use anywarp::{Error, Result};

const OUT_OF_BOUNDS_LINE: u32 = line!() + 5;
#[gpu_kernel(block_size = 32)]
fn increment(x: *mut [u32], n: u32) {
    let i = block_idx_x() * block_dim_x() + thread_idx_x();
    if i < n {
        x[i] += 1;
    }
}

#[anywarp::test]
fn a_panic_is_reported_once_and_the_device_goes_on(device: Device) -> Result<()> {
    let mut x = device.alloc_zeros(3)?;
    increment::launch(&device, &mut x, 4)?;
    let Err(Error::Kernel(message)) = x.to_host() else {
        panic!("no error was reported")
    };
    let place = format!("{}:{OUT_OF_BOUNDS_LINE}", file!());
    assert_eq!(
        message,
        format!(
            "kernel `increment` panicked at {place}: index out of bounds: \
             the len is 3 but the index is 3, in block (0, 0, 0), thread (3, 0, 0)"
        )
    );
    increment::launch(&device, &mut x, 2)?;
    assert_eq!(x.to_host()?, [2, 2, 1]);
    Ok(())
}

/// One thread of the grid fails, in the way that `way` picks.
#[gpu_kernel(block_size = (4, 3, 2))]
fn fail_once(x: &mut [u32], way: u32, far: u64, back: i8) {
    let block = (block_idx_x(), block_idx_y(), block_idx_z());
    let thread = (thread_idx_x(), thread_idx_y(), thread_idx_z());
    if block.0 == 4
        && block.1 == 1
        && block.2 == 2
        && thread.0 == 3
        && thread.1 == 2
        && thread.2 == 1
    {
        match way {
            0 => x[far] = 1,
            1 => x[back] = 1,
            2 => x[..way as usize + 7].fill(1),
            3 => x[way as usize + 2..way as usize].fill(1),
            _ => x[0] = way / x[1],
        }
    }
}

/// Every thread fails, with an index that says which it is.
#[gpu_kernel(block_size = 128, blocks = 64)]
fn fail_everywhere(x: &mut [u32]) {
    x[1_000_000 + 1000 * block_idx_x() + thread_idx_x()] = 1;
}

#[anywarp::test]
fn a_panic_names_its_thread_and_its_values(device: Device) -> Result<()> {
    let mut x = device.alloc_zeros(8)?;
    let reasons = [
        "index out of bounds: the len is 8 but the index is 1099511627776",
        "index out of bounds: the len is 8 but the index is -3",
        "range end out of bounds: the len is 8 but the index is 9",
        "range starts after its end: it is 5..3",
        "attempt to divide by zero",
    ];
    for (way, reason) in (0..).zip(reasons) {
        fail_once::launch(&device, &mut x, way, 1 << 40, -3, (5, 2, 3))?;
        let error = x.to_host().unwrap_err().to_string();
        let ending = format!(": {reason}, in block (4, 1, 2), thread (3, 2, 1)");
        assert!(error.ends_with(&ending), "{error}");
    }
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn of_many_failing_threads_one_is_reported_whole(device: Device) -> Result<()> {
    let mut x = device.alloc_zeros(1)?;
    for _ in 0..20 {
        fail_everywhere::launch(&device, &mut x)?;
        let error = x.to_host().unwrap_err().to_string();
        let (_, details) = error.split_once("the index is").unwrap();
        let numbers = details.split(|c: char| !c.is_ascii_digit());
        let numbers: Vec<u32> = numbers.filter_map(|number| number.parse().ok()).collect();
        let [index, block, 0, 0, thread, 0, 0] = numbers[..] else {
            panic!("{error}")
        };
        assert_eq!(index, 1_000_000 + 1000 * block + thread, "{error}");
    }
    Ok(())
}

#[anywarp::test]
fn slices_streams_and_graphs(device: Device) -> Result<()> {
    let mut buffer = device.alloc_zeros(4)?;
    let x = &mut buffer;
    increment::launch(&device, x, 0)?;
    increment::launch(&device, x, 1)?;
    increment::launch(&device, &mut x.slice_mut(1..), 2)?;
    increment::launch_on(&device.new_stream()?, 1, &mut x.slice_mut(2..), 2)?;
    let graph = device.capture(|stream| increment::launch_on(stream, 1, x, 4))?;
    graph.launch(&device)?;
    graph.launch(&device)?;
    drop(graph);
    assert_eq!(buffer.to_host()?, [3, 3, 4, 3]);
    Ok(())
}

#[anywarp::test]
fn neither_launcher_moves_a_reference(device: Device) -> Result<()> {
    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn accumulate(from: &[u32], to: &mut [u32]) {
        to[0] += from[0];
    }

    let x = &mut device.alloc_from(&[1])?;
    let y = &mut device.alloc_from(&[10])?;
    accumulate::launch_on(device.stream(), 1, x, y)?;
    accumulate::launch_on(device.stream(), 1, y, x)?;
    accumulate::launch(&device, x, y)?;
    accumulate::launch(&device, y, x)?;
    assert_eq!([x.to_host()?, y.to_host()?], [[35], [23]]);
    Ok(())
}

/// Its names are those that the expansion and PTX use too.
#[gpu_kernel(block_size = 2, threads = grid)]
fn add(
    device: bool,
    args: i8,
    mut stream: u16,
    grid: u32,
    r#type: f16,
    [größe, _]: [f64; 2],
    _: u32,
    flags: &[bool],
    launch: &mut [f64],
    kernel: &mut [bool],
) {
    let i = thread_idx_x();
    stream += i as u16;
    launch[i] = f64::from(device)
        + f64::from(args)
        + f64::from(stream)
        + f64::from(grid)
        + r#type.to_f64()
        + größe;
    kernel[i] = !flags[i];
}

#[anywarp::test]
fn parameters_of_any_type_and_name(device: Device) -> Result<()> {
    let flags = Arc::new(device.alloc_from(&[true, false])?);
    let mut sums = device.alloc_zeros(2)?;
    let mut negated = device.alloc_zeros(2)?;
    add::launch(
        &device,
        true,
        -100,
        60_000,
        2,
        f16::from_f32(0.5),
        [0.25, 9.0],
        0,
        &flags,
        &mut sums,
        &mut negated,
    )?;
    assert_eq!(sums.to_host()?, [59_903.75, 59_904.75]);
    assert_eq!(negated.to_host()?, [false, true]);
    Ok(())
}

#[gpu_kernel(block_size = (2, 3, 2))]
fn locate(out: &mut [u32]) {
    let block = (block_idx_z() * grid_dim_y() + block_idx_y()) * grid_dim_x() + block_idx_x();
    let thread = (thread_idx_z() * block_dim_y() + thread_idx_y()) * block_dim_x() + thread_idx_x();
    out[block * 12 + thread] = block * 12 + thread + grid_dim_z() * block_dim_z();
}

#[anywarp::test]
fn three_dimensions(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(12 * 24)?;
    locate::launch(&device, &mut out, (2, 3, 4))?;
    assert_eq!(out.to_host()?, Vec::from_iter(8..12 * 24 + 8));
    Ok(())
}

/// As kaio has them, these counters are `i32`: plain Rust could not mean them as `usize`.
#[gpu_kernel(block_size = 1, blocks = 1)]
fn signed_indices(x: *const [f32], out: &mut [f32]) {
    let mut i = 2;
    while i >= 0 {
        out[0] = out[0] * 10.0 + x[i];
        i -= 1;
    }
    for offset in -1..2 {
        out[1] += abs(min(max(x[offset + 1], 1.5), 2.5)) + sqrt(4.0) * exp(log(1.0)) + tanh(0.0);
    }
}

#[anywarp::test]
fn indices_may_be_signed(device: Device) -> Result<()> {
    let mut out = device.alloc_zeros(2)?;
    signed_indices::launch(&device, &device.alloc_from(&[1.0, 2.0, 3.0])?, &mut out)?;
    assert_eq!(out.to_host()?, [321.0, 12.0]);
    Ok(())
}

macro_rules! map_kernel {
    ($name:ident, |$value:ident: $ty:ty| $body:expr) => {
        #[gpu_kernel(block_size = 1, blocks = 1)]
        fn $name(x: &mut [$ty]) {
            let $value = x[0];
            let i = 1;
            x[i] = $body * 2;
        }
    };
}

map_kernel!(double_successor, |i: usize| i + 1);

#[anywarp::test]
fn a_macros_variables_are_its_own(device: Device) -> Result<()> {
    let mut x = device.alloc_from(&[20, 0])?;
    double_successor::launch(&device, &mut x)?;
    assert_eq!(x.to_host()?, [20, 42]);
    Ok(())
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn report(byte: i8, ratio: f32) {
    println!(
        "printed: {byte} {0:04x} {ratio:6.2} {1} {{100%}} {last:?}",
        byte,
        byte < 0,
        last = u64::MAX
    );
}

/// The device prints to the process's own output, so this runs itself again to read that.
#[anywarp::test]
fn printing_follows_rusts_formats(device: Device) -> Result<()> {
    if std::env::var_os("ANYWARP_TEST_CHILD").is_some() {
        report::launch(&device, -3, 2.675)?;
        return device.synchronize();
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child.args([
        "--exact",
        "--include-ignored",
        std::thread::current().name().unwrap(),
    ]);
    let output = String::from_utf8(
        child
            .env("ANYWARP_TEST_CHILD", "1")
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    assert!(
        output.contains("printed: -3 00fd   2.67 true {100%} 18446744073709551615\n"),
        "{output}"
    );
    Ok(())
}

#[gpu_kernel]
mod mixed {
    pub(super) fn pick(values: &[u8], index: u32) -> u8 {
        values[index]
    }

    pub(super) fn host_only(names: &std::collections::HashMap<u8, &str>) -> String {
        names[&1][1..].to_owned()
    }
}

#[test]
fn the_rest_of_a_module_runs_on_the_host() {
    assert_eq!(mixed::pick(&[4, 5], 1), 5);
    assert_eq!(mixed::host_only(&[(1, "one")].into()), "ne");
}

#[test]
fn the_ptx_can_be_read_and_names_its_lines() {
    assert!(increment::ptx().contains(&format!(".loc 1 {OUT_OF_BOUNDS_LINE} ")));
}

#[test]
#[should_panic = "`thread_idx_x` exists only in GPU code"]
fn a_builtin_panics_on_the_host() {
    thread_idx_x();
}

#[gpu_kernel]
mod with_host_code {
    use std::collections::HashMap;

    pub(super) struct Names(pub(super) HashMap<u32, String>);

    impl Names {
        pub(super) fn first(&self) -> &str {
            &self.0[&0]
        }
    }

    pub(super) fn second<T: Clone>(values: &HashMap<u32, T>) -> T {
        values[&1].clone()
    }

    #[cfg(unix)]
    pub(super) const IS_UNIX: bool = true;
    #[cfg(not(unix))]
    pub(super) const IS_UNIX: bool = false;
}

#[test]
fn host_code_in_a_module_keeps_its_meaning() {
    let names = with_host_code::Names([(0, "a".into()), (1, "b".into())].into());
    assert_eq!(names.first(), "a");
    assert_eq!(with_host_code::second(&names.0), "b");
    assert_eq!(with_host_code::IS_UNIX, cfg!(unix));
}
