//! Whatever loads also runs without a panic, and touches only its own memory.

#![no_main]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anywarp_vm::{CheckLevel, Heap, Instance, Launch, Memory, Module, Region, RegionKind};

const PATIENCE: Duration = Duration::from_millis(20);

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    run(text);
});

fn run(text: &[u8]) -> Option<()> {
    let module = Module::parse(text).ok()?;
    let memory = Memory::default();
    let instance = Instance::new(&module, &memory).ok()?;
    // Every parameter points at the one buffer.
    let buffer = memory
        .insert(Region::zeroed(1 << 16, RegionKind::Device)?)
        .ok()?;
    let words = module.kernels().first()?.param_bytes.div_ceil(8);
    let params = buffer.address().to_le_bytes().repeat(words);
    let heap = Heap::new(1 << 16);
    let cancel = AtomicBool::new(false);
    let launch = Launch {
        check: [CheckLevel::Off, CheckLevel::On, CheckLevel::All][text.len() % 3],
        dynamic_shared_bytes: 256,
        heap: Some(&heap),
        print: Some(&|_| {}),
        cancel: Some(&cancel),
        ..Launch::new(0, [1; 3], [[64, 1, 1], [5, 4, 2]][text.len() % 2], &params)
    };
    let (running, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let cancel = &cancel;
        scope.spawn(move || {
            cancel.store(finished.recv_timeout(PATIENCE).is_err(), Ordering::Relaxed)
        });
        let result = instance.launch(&launch);
        drop(running);
        result.ok()
    })
}
