//! A driver that passes calls to another, counts the objects that they make, and refuses some.
//!
//! Entry points are plain functions, so the state is static, and only one proxy exists at a time.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};

use anywarp_runtime::raw::DeviceExt;
use anywarp_runtime::{self as runtime, Driver};
use anywarp_sys::*;
use parking_lot::{Mutex, MutexGuard};

static STATE: Mutex<Option<State>> = Mutex::new(None);

/// A stand-in for one driver, through which devices can be opened again. It sees every thread's
/// calls.
pub struct DriverProxy {
    driver: Driver,
    _exclusive: MutexGuard<'static, ()>,
}

impl DriverProxy {
    /// A proxy for the driver of `device`. It first waits until any other proxy is dropped.
    pub fn new(device: &runtime::Device) -> Self {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        static TABLES: Mutex<Vec<&Table>> = Mutex::new(Vec::new());
        let exclusive = ONE_AT_A_TIME.lock();
        let inner = device.info().driver().table();
        *STATE.lock() = Some(State {
            inner,
            live: BTreeMap::new(),
            bad_release: None,
            exhausted: Vec::new(),
            failing: None,
            denied: None,
            until_refusal: None,
            refused: None,
        });
        let find = |symbol: &CStr| match symbol == c"cuDeviceGetAttribute" {
            true => get_attribute as _,
            false => lookup(inner, symbol),
        };
        // SAFETY: each function has its entry point's signature.
        let table = unsafe { Table::from_lookup(find) };
        let table = &*Box::leak(Box::new(table));
        // Leak detectors can reach it there.
        TABLES.lock().push(table);
        Self {
            driver: Driver::new(table).unwrap(),
            _exclusive: exclusive,
        }
    }

    /// A twin of `device`: its context, with streams, a pool and modules of the twin's own.
    pub fn open(&self, device: &runtime::Device) -> runtime::Result<runtime::Device> {
        let raw = Context::from_raw(device.raw_context());
        let owner = device.clone();
        let inner = with_state(|state| state.inner);
        assert!(std::ptr::eq(inner, device.info().driver().table()));
        // SAFETY: the context is of the driver behind ours, and lives as long as its device.
        let context =
            unsafe { anywarp_runtime::raw::Context::borrow(self.driver, raw, Box::new(owner)) };
        runtime::Device::from_context(context?)
    }

    /// Refuses, as out of memory, every call that would make one of `kinds`, until told otherwise.
    pub fn refuse_to_create(&self, kinds: &[ObjectKind]) {
        with_state(|state| state.exhausted = kinds.to_vec());
    }

    /// Answers `status` to every call whose name in [`Table`] starts with `prefix`.
    pub fn fail(&self, prefix: &'static str, status: Status) {
        with_state(|state| state.failing = Some((prefix, status)));
    }

    /// Reports zero for one attribute of every device.
    pub fn deny(&self, attribute: DeviceAttribute) {
        with_state(|state| state.denied = Some(attribute));
    }

    /// How many objects of each kind have been made and not released.
    pub fn live(&self) -> BTreeMap<ObjectKind, isize> {
        let mut live = with_state(|state| state.live.clone());
        live.retain(|_, count| *count != 0);
        live
    }

    /// Panics unless all that was made has been released, once. `when` ends the message.
    #[track_caller]
    pub fn assert_released(&self, when: &str) {
        let live = self.live();
        let bad_release = with_state(|state| state.bad_release);
        assert!(live.is_empty(), "{live:?} leaked {when}");
        assert_eq!(bad_release, None, "a release failed {when}");
    }

    /// Refuses one call, after letting `calls` pass. Gives the one that was refused last, if any.
    pub(crate) fn refuse_after(&self, calls: Option<usize>) -> Option<&'static str> {
        with_state(|state| {
            state.until_refusal = calls;
            state.refused.take()
        })
    }
}

/// Something that one driver call makes and another releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is named as the driver API names it")]
pub enum ObjectKind {
    PrimaryContext,
    CurrentContext,
    Stream,
    Event,
    Pool,
    DeviceMemory,
    PinnedMemory,
    PhysicalMemory,
    AddressRange,
    Mapping,
    Module,
    Capture,
    Graph,
    GraphExec,
}

impl ObjectKind {
    fn made_by(call: &str) -> Option<Self> {
        Some(match call {
            "device_primary_ctx_retain" => Self::PrimaryContext,
            "ctx_push_current" => Self::CurrentContext,
            "stream_create" | "stream_create_with_priority" => Self::Stream,
            "event_create" => Self::Event,
            "mem_pool_create" => Self::Pool,
            "mem_alloc" | "mem_alloc_async" | "mem_alloc_from_pool_async" => Self::DeviceMemory,
            "mem_alloc_managed" => Self::DeviceMemory,
            "mem_create" => Self::PhysicalMemory,
            "mem_address_reserve" => Self::AddressRange,
            "mem_map" => Self::Mapping,
            "mem_host_alloc" | "mem_alloc_host" | "mem_host_register" => Self::PinnedMemory,
            "module_load_data" | "module_load_data_ex" => Self::Module,
            "stream_begin_capture" | "stream_begin_capture_to_graph" => Self::Capture,
            "stream_end_capture" | "graph_create" | "graph_clone" => Self::Graph,
            _ if call.starts_with("graph_instantiate") => Self::GraphExec,
            _ => return None,
        })
    }

    fn released_by(call: &str) -> Option<Self> {
        Some(match call {
            "device_primary_ctx_release" => Self::PrimaryContext,
            "ctx_pop_current" => Self::CurrentContext,
            "stream_destroy" => Self::Stream,
            "event_destroy" => Self::Event,
            "mem_pool_destroy" => Self::Pool,
            "mem_free" | "mem_free_async" => Self::DeviceMemory,
            "mem_release" => Self::PhysicalMemory,
            "mem_address_free" => Self::AddressRange,
            "mem_unmap" => Self::Mapping,
            "mem_free_host" | "mem_host_unregister" => Self::PinnedMemory,
            "module_unload" => Self::Module,
            "stream_end_capture" => Self::Capture,
            "graph_destroy" => Self::Graph,
            "graph_exec_destroy" => Self::GraphExec,
            _ => return None,
        })
    }
}

struct State {
    inner: &'static Table,
    live: BTreeMap<ObjectKind, isize>,
    bad_release: Option<(&'static str, Status)>,
    exhausted: Vec<ObjectKind>,
    failing: Option<(&'static str, Status)>,
    denied: Option<DeviceAttribute>,
    until_refusal: Option<usize>,
    refused: Option<&'static str>,
}

impl State {
    /// The driver to pass a call to, or the status to refuse it with.
    fn admit(&mut self, call: &'static str) -> Result<&'static Table, Status> {
        // These need no resource, and a program could do nothing about their failure.
        let cannot_fail = ObjectKind::released_by(call).is_some()
            || call.starts_with("ctx_")
            || call == "thread_exchange_stream_capture_mode";
        if cannot_fail {
            return Ok(self.inner);
        }
        if ObjectKind::made_by(call).is_some_and(|kind| self.exhausted.contains(&kind)) {
            return Err(Status::OUT_OF_MEMORY);
        }
        if let Some((_, status)) = self.failing.filter(|(prefix, _)| call.starts_with(prefix)) {
            return Err(status);
        }
        let is_due = self.until_refusal == Some(0);
        self.until_refusal = self.until_refusal.and_then(|calls| calls.checked_sub(1));
        if is_due {
            self.refused = Some(call);
            return Err(Status::UNKNOWN);
        }
        Ok(self.inner)
    }

    fn count(&mut self, call: &'static str, status: Status) {
        let succeeded = status == Status::SUCCESS;
        if let Some(kind) = ObjectKind::made_by(call).filter(|_| succeeded) {
            *self.live.entry(kind).or_default() += 1;
        }
        match ObjectKind::released_by(call) {
            // A capture ends even when it gives no graph.
            Some(kind) if succeeded || kind == ObjectKind::Capture => {
                *self.live.entry(kind).or_default() -= 1;
            }
            Some(_) => self.bad_release = Some((call, status)),
            None => {}
        }
    }
}

fn with_state<T>(act: impl FnOnce(&mut State) -> T) -> T {
    act(STATE.lock().as_mut().expect("a proxy exists"))
}

fn intercept(name: &'static str, call: impl FnOnce(&Table) -> Result<(), CallError>) -> Status {
    let inner = match with_state(|state| state.admit(name)) {
        Ok(inner) => inner,
        Err(refusal) => return refusal,
    };
    let status = call(inner).map_or_else(|error| error.status, |()| Status::SUCCESS);
    with_state(|state| state.count(name, status));
    status
}

unsafe extern "C" fn get_attribute(
    out: *mut c_int,
    attribute: DeviceAttribute,
    device: Device,
) -> Status {
    // SAFETY: the arguments are the caller's, for the same entry point.
    intercept("device_get_attribute", |inner| unsafe {
        inner.device_get_attribute(out, attribute, device)?;
        if with_state(|state| state.denied) == Some(attribute) {
            out.write(0);
        }
        Ok(())
    })
}

macro_rules! intercepting_lookup {
    ($(
        $name:ident($($arg:ident: $ty:ty),*) = $symbol:ident $since:literal $(+ $twin:ident)?
            $(, $alias:ident $alias_since:literal $(+ $alias_twin:ident)?)*;
    )*) => {
        /// Our stand-in for `symbol`, or null if `inner` lacks it.
        fn lookup(inner: &Table, symbol: &CStr) -> *const c_void {
            $(
                unsafe extern "C" fn $name($($arg: $ty),*) -> Status {
                    // SAFETY: the arguments are the caller's, for the same entry point.
                    intercept(stringify!($name), |inner| unsafe { inner.$name($($arg),*) })
                }
                if symbol.to_bytes() == stringify!($symbol).as_bytes() {
                    return inner.entries().$name.map_or(std::ptr::null(), |_| $name as _);
                }
            )*
            std::ptr::null()
        }
    };
}

for_each_driver_call!(intercepting_lookup);
