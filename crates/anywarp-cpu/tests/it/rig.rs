//! A context with the test kernels loaded, and short forms of the common calls.

use std::ffi::{CStr, c_void};
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::time::Duration;

use anywarp_cpu::Settings;
use anywarp_sys::*;

pub(crate) const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

pub(crate) type Outcome = Result<(), CallError>;

/// Makes the tests `NAME::cpu` and `NAME::gpu` of each function.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn cpu() {
                unsafe { super::$name(&crate::rig::Rig::cpu()) }.unwrap();
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                unsafe { super::$name(&crate::rig::Rig::gpu()) }.unwrap();
            }
        }
    )*};
}

/// The value that a call leaves in the place that it is given: `get(|out| cu.mem_alloc(out, 4))`.
pub(crate) fn get<T: Default>(call: impl FnOnce(*mut T) -> Outcome) -> Result<T, CallError> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// Asserts that a call fails with a status.
macro_rules! assert_fails {
    ($outcome:expr, $status:ident) => {
        assert_eq!(
            $outcome.map(drop).map_err(|error| error.status),
            Err(Status::$status)
        )
    };
}

pub(crate) use {assert_fails, on_both};

pub(crate) struct Rig {
    table: &'static Table,
    pub(crate) device: Device,
    pub(crate) context: Context,
    pub(crate) module: Module,
}

impl Rig {
    pub(crate) fn cpu() -> Self {
        Self::cpu_with(Settings::default())
    }

    pub(crate) fn cpu_with(settings: Settings) -> Self {
        let (device, context) = anywarp_cpu::create_device(settings);
        unsafe { anywarp_cpu::table().ctx_push_current(context) }.unwrap();
        Self::new(anywarp_cpu::table(), device, context)
    }

    pub(crate) fn gpu() -> Self {
        static NVIDIA: LazyLock<Table> = LazyLock::new(|| Table::load().unwrap());
        let mut name = [0u8; 64];
        unsafe {
            NVIDIA.init(0).unwrap();
            NVIDIA
                .device_get_name(name.as_mut_ptr().cast(), 64, 0)
                .unwrap();
            assert!(!name.starts_with(b"anywarp"), "the drop-in is no GPU");
            Self::new(&NVIDIA, 0, get(|out| NVIDIA.ctx_create(out, 0, 0)).unwrap())
        }
    }

    fn new(table: &'static Table, device: Device, context: Context) -> Self {
        let module =
            get(|out| unsafe { table.module_load_data(out, PTX.as_ptr().cast()) }).unwrap();
        Self {
            table,
            device,
            context,
            module,
        }
    }

    pub(crate) unsafe fn function(&self, name: &CStr) -> Function {
        get(|out| self.module_get_function(out, self.module, name.as_ptr())).unwrap()
    }

    /// Launches one block.
    pub(crate) unsafe fn launch(
        &self,
        name: &CStr,
        threads: u32,
        arguments: &[u64],
        stream: Stream,
    ) -> Outcome {
        let function = self.function(name);
        let mut params = pointers_to(arguments);
        let params = params.as_mut_ptr();
        self.launch_kernel(
            function,
            1,
            1,
            1,
            threads,
            1,
            1,
            0,
            stream,
            params,
            null_mut(),
        )
    }

    pub(crate) unsafe fn add(&self, address: DevicePtr, amount: u64, stream: Stream) -> Outcome {
        self.launch(c"add", 1, &[address, amount], stream)
    }

    pub(crate) unsafe fn upload(&self, words: &[u32]) -> DevicePtr {
        let address = get(|out| self.mem_alloc(out, size_of_val(words))).unwrap();
        self.memcpy_htod(address, words.as_ptr().cast(), size_of_val(words))
            .unwrap();
        self.ctx_synchronize().unwrap();
        address
    }

    /// Synchronises the context, and reads some words.
    pub(crate) unsafe fn read<const N: usize>(&self, address: DevicePtr) -> [u32; N] {
        let mut words = [0; N];
        self.ctx_synchronize().unwrap();
        self.memcpy(words.as_mut_ptr() as u64, address, 4 * N)
            .unwrap();
        words
    }

    /// Zeroed pinned memory.
    pub(crate) unsafe fn pinned(&self, words: usize) -> *mut u32 {
        let host = get(|out| self.mem_alloc_host(out, 4 * words))
            .unwrap()
            .cast::<u32>();
        host.write_bytes(0, words);
        host
    }

    pub(crate) unsafe fn stream(&self) -> Stream {
        get(|out| self.stream_create(out, flags::STREAM_NON_BLOCKING)).unwrap()
    }

    pub(crate) unsafe fn record(&self, stream: Stream) -> Event {
        let event = get(|out| self.event_create(out, 0)).unwrap();
        self.event_record(event, stream).unwrap();
        event
    }

    /// Orders what `waiter` does next after what `stream` has queued.
    pub(crate) unsafe fn order(&self, stream: Stream, waiter: Stream) {
        self.stream_wait_event(waiter, self.record(stream), 0)
            .unwrap();
    }

    pub(crate) unsafe fn instantiate(&self, graph: Graph) -> GraphExec {
        get(|out| self.graph_instantiate_with_flags(out, graph, 0)).unwrap()
    }

    /// Holds a stream up until the gate is opened.
    pub(crate) unsafe fn hold(&self, stream: Stream) -> Arc<Gate> {
        unsafe extern "C" fn wait(gate: *mut c_void) {
            let gate = Arc::from_raw(gate.cast::<Gate>());
            let Gate(open, changed) = &*gate;
            let patience = Duration::from_secs(60);
            drop(changed.wait_timeout_while(open.lock().unwrap(), patience, |open| !*open));
        }
        let gate = Arc::<Gate>::default();
        let shared = Arc::into_raw(Arc::clone(&gate)).cast_mut();
        self.launch_host_func(stream, Some(wait), shared.cast())
            .unwrap();
        gate
    }
}

impl Deref for Rig {
    type Target = Table;

    fn deref(&self) -> &Table {
        self.table
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            unsafe { self.ctx_destroy(self.context) }.unwrap();
        }
    }
}

#[derive(Default)]
pub(crate) struct Gate(Mutex<bool>, Condvar);

impl Gate {
    pub(crate) fn open(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }
}

pub(crate) fn pointers_to(arguments: &[u64]) -> Vec<*mut c_void> {
    arguments
        .iter()
        .map(|argument| std::ptr::from_ref(argument).cast_mut().cast())
        .collect()
}
