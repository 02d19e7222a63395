//! Modules, signatures and launches.

use anywarp::param::Out;
use anywarp::{Device, Dims, Entry, Error, Kernel, Module};

use crate::Result;
use crate::kernels::{COMPLAIN, MODULE, PTX, REVERSE, SAXPY, declare_saxpy};

#[anywarp::test]
fn a_kernel_runs_on_slices(device: Device) -> Result {
    let x = device.alloc_from(&[1.0, 2.0, 3.0])?;
    let mut y = device.alloc_from(&[10.0, 20.0, 30.0])?;
    SAXPY.launch(
        &device,
        Dims::covering(2, 64),
        (2.0, x.slice(1..), y.slice_mut(..2), 2),
    )?;
    SAXPY.launch(&device, Dims::covering(0, 64), (2.0, &x, &mut y, 0))?;
    assert_eq!(y.to_host()?, [14.0, 26.0, 30.0]);
    Ok(())
}

#[anywarp::test]
fn large_shared_memory_needs_no_opting_in(device: Device) -> Result {
    let mut data = device.alloc_from(&Vec::from_iter(0..15_000))?;
    REVERSE.launch(&device, Dims::new(1, 256).shared(60_000), (&mut data,))?;
    assert!(data.to_host()?.into_iter().eq((0..15_000).rev()));
    Ok(())
}

#[anywarp::test]
fn mistakes_are_refused_before_the_driver_sees_them(device: Device) -> Result {
    let x = device.alloc_zeros(4)?;
    let mut y = device.alloc_zeros(4)?;
    let dims = Dims::new(1, 32);
    let too_long = SAXPY
        .launch(&device, dims, (1.0, &x, &mut y, 5))
        .unwrap_err();
    assert!(too_long.to_string().contains("kernels.rs"), "{too_long}");

    let pageable = device.pageable(vec![0.0; 4]);
    let unreachable = SAXPY.launch(&device, dims, (1.0, &pageable, &mut y, 4));
    assert!(matches!(unreachable, Err(Error::Pageable)));
    let foreign = Device::cpu()?.alloc_zeros(4)?;
    let elsewhere = SAXPY.launch(&device, dims, (1.0, &foreign, &mut y, 4));
    assert!(matches!(elsewhere, Err(Error::WrongDevice { .. })));

    // SAFETY: this is wrong, but the runtime refuses it without running anything.
    let misdeclared: Kernel<(f32, Out<f32>)> =
        unsafe { Kernel::declare(&MODULE, "saxpy", |_, _| true) };
    assert_eq!(
        misdeclared
            .launch(&device, dims, (1.0, &mut y))
            .unwrap_err()
            .to_string(),
        "saxpy takes parameters of [4, 8, 8, 4] bytes, but was given [4, 8]"
    );
    Ok(())
}

#[anywarp::test]
fn the_drivers_refusals_name_their_cause(device: Device) -> Result {
    let x = device.alloc_zeros(4)?;
    let mut y = device.alloc_zeros(4)?;
    let wide = SAXPY
        .launch(&device, Dims::new(1, 2048), (1.0, &x, &mut y, 4))
        .unwrap_err();
    assert!(
        wide.to_string()
            .starts_with("cannot launch saxpy with grid (1, 1, 1), block (2048")
    );

    let absent = Entry::new(&MODULE, "daxpy").load(&device);
    assert!(matches!(absent, Err(Error::NoSuchKernel { .. })));

    let broken = Module::from_ptx("broken", PTX.replace("fma.rn.f32", "frobnicate"));
    let Err(Error::Jit { log, .. }) = Entry::new(&broken, "saxpy").load(&device) else {
        panic!("the module compiled");
    };
    assert!(log.contains("frobnicate") && log.contains("line"), "{log}");

    let prose = Module::from_ptx("notes.txt", "not a module");
    let error = Entry::new(&prose, "saxpy").load(&device).unwrap_err();
    assert!(
        error.to_string().starts_with("notes.txt is not PTX"),
        "{error}"
    );
    Ok(())
}

#[anywarp::test]
fn a_module_loads_once_for_all_threads(device: Device) {
    let module = Module::from_ptx(
        "saved on Windows",
        format!("\u{feff}{}", PTX.replace('\n', "\r\n")),
    );
    let load = || {
        Entry::new(&module, "saxpy")
            .load(&device.stream().device())
            .unwrap()
            .raw()
            .addr()
    };
    let handles = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(load))
            .map(|t| t.join().unwrap())
    });
    assert_eq!(handles, [load(); 4]);
}

#[anywarp::test]
fn a_module_may_be_dropped_with_its_kernel_queued(device: Device) -> Result {
    let x = device.alloc_from(&[1.0])?;
    let mut y = device.alloc_zeros(1)?;
    for _ in 0..3 {
        let module = Module::from_ptx("brief", PTX);
        declare_saxpy(&module).launch(&device, Dims::new(1, 1), (2.0, &x, &mut y, 1))?;
    }
    assert_eq!(y.to_host()?, [6.0]);
    Ok(())
}

#[anywarp::test]
fn a_kernels_own_failure_comes_once(device: Device) -> Result {
    static MESSAGES: &[&str] = &["first", "second"];
    let data = device.alloc_from(&[1u8])?;
    for which in [1, 0] {
        COMPLAIN.launch(&device, Dims::new(2, 64), (which, MESSAGES))?;
    }
    assert!(matches!(data.to_host(), Err(Error::Kernel(message)) if message == "second"));
    assert_eq!(data.to_host()?, [1]);
    Ok(())
}

#[test]
fn a_fault_is_a_typed_error_and_stays_on_its_device() -> Result {
    // SAFETY: the promise is false, but the CPU device refuses the accesses.
    let unchecked: crate::kernels::Saxpy =
        unsafe { Kernel::declare(&MODULE, "saxpy", |_, _| true) };
    let device = Device::cpu()?;
    let bystander = Device::cpu()?;
    let x = device.alloc_zeros(8)?;
    let mut y = device.alloc_zeros(4)?;
    unchecked.launch(&device, Dims::new(1, 32), (1.0, &x, &mut y, 5))?;
    let Err(Error::Fault(reports)) = device.synchronize() else {
        panic!("no fault was found");
    };
    assert_eq!(reports[0].kind, anywarp::ReportKind::OutOfBounds);
    assert_eq!(bystander.alloc_from(&[7])?.to_host()?, [7]);
    Ok(())
}

#[anywarp::test]
fn another_thread_cannot_take_a_failure_away(device: Device) -> Result {
    static MESSAGES: &[&str] = &["mine"];
    COMPLAIN.launch(&device, Dims::new(1, 1), (0, MESSAGES))?;
    let wait_twice = || [device.synchronize().is_err(), device.synchronize().is_err()];
    assert_eq!(
        std::thread::scope(|scope| scope.spawn(wait_twice).join().unwrap()),
        [true, false]
    );
    assert_eq!(wait_twice(), [true, false]);
    Ok(())
}
