//! cuRAND's host interface, with the sequences of NVIDIA's pseudorandom generators.
//!
//! The calls here only check their arguments. A generator's [`Sequence`] advances when its work
//! runs, so each launch of a graph gives new numbers.

mod distribution;
mod mrg32k3a;
mod philox;
mod sequence;
mod xorwow;

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, replace};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anywarp_sys::{DevicePtr, Stream};
use parking_lot::Mutex;

use self::distribution::{Distribution, Precision};
use self::sequence::{Algorithm, Origin, Sequence};
use crate::driver::Driver;
use crate::handles::{Handle, Handles};
use crate::linear::Operand;

/// Major, minor and patch.
const VERSION: [c_int; 3] = [10, 4, 0];

/// `curandStatus_t`.
#[repr(u32)]
#[derive(Clone, Copy)]
enum Status {
    Success = 0,
    NotInitialized = 101,
    /// The nearest that cuRAND has to "not supported".
    TypeError = 103,
    OutOfRange = 104,
    LengthNotMultiple = 105,
    LaunchFailure = 201,
    InitializationFailed = 203,
    InternalError = 999,
}

type Result<T = ()> = std::result::Result<T, Status>;

static GENERATORS: Handles<Generator> = Handles::new();

struct Generator {
    /// Its offset is kept up to date, since a new seed does not reset that.
    origin: Origin,
    /// `None` if the next numbers start from `origin`. Queued work keeps the sequence that it had.
    sequence: Option<Arc<Mutex<Sequence>>>,
    stream: Stream,
    is_on_host: bool,
}

fn create(out: Option<&mut MaybeUninit<Handle>>, kind: u32, is_on_host: bool) -> Result {
    let out = out.ok_or(Status::NotInitialized)?;
    let algorithm = match kind {
        100 | 101 => Algorithm::Xorwow,
        121 => Algorithm::Mrg32k3a,
        161 => Algorithm::Philox,
        _ => return Err(unsupported(&format!("cuRAND's generator of type {kind}"))),
    };
    if !is_on_host {
        Driver::current().map_err(|_| Status::InitializationFailed)?;
    }
    out.write(GENERATORS.insert(Generator {
        origin: Origin::new(algorithm),
        sequence: None,
        stream: Stream::NULL,
        is_on_host,
    }));
    Ok(())
}

fn unsupported(what: &str) -> Status {
    crate::note_unsupported(what);
    Status::TypeError
}

fn with<T>(handle: Handle, action: impl FnOnce(&mut Generator) -> Result<T>) -> Result<T> {
    GENERATORS
        .with(handle, action)
        .ok_or(Status::NotInitialized)?
}

/// Lets `change` alter a generator's origin, and starts its sequence again if that returns `true`.
fn restart_if(handle: Handle, change: impl FnOnce(&mut Origin) -> bool) -> Result {
    with(handle, |generator| {
        if change(&mut generator.origin) {
            generator.origin = generator.origin.restarted();
            generator.sequence = None;
        }
        Ok(())
    })
}

/// # Safety
///
/// If the generator is on the host, `out` must have room for `count` of the distribution's numbers.
unsafe fn generate(
    name: &str,
    handle: Handle,
    out: *mut c_void,
    count: usize,
    distribution: Distribution,
) -> Result {
    let (sequence, stream, is_on_host) = with(handle, |generator| {
        let origin = generator.origin;
        if !origin.allows(distribution, count) {
            return Err(Status::LengthNotMultiple);
        }
        generator.origin.advance(distribution, count);
        let start = || Arc::new(Mutex::new(Sequence::new(origin)));
        let sequence = Arc::clone(generator.sequence.get_or_insert_with(start));
        Ok((sequence, generator.stream, generator.is_on_host))
    })?;
    if count == 0 {
        return Ok(());
    }
    if is_on_host {
        let bytes = sequence.lock().generate(distribution, count);
        // SAFETY: the caller vouches for the room.
        unsafe { out.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        return Ok(());
    }
    let pointer = out.addr() as DevicePtr;
    let output = Operand::vector(c"output", pointer, distribution.data_type(), count, 1);
    let launch = |driver: &Driver| {
        driver.launch(name, stream, &[pointer], move |memory| {
            output.check(memory)?;
            output.store_bytes(memory, &sequence.lock().generate(distribution, count))
        })
    };
    Driver::current()
        .and_then(launch)
        .map_err(|_| Status::LaunchFailure)
}

fn guard(call: impl FnOnce() -> Result) -> Status {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(outcome) => outcome.err().unwrap_or(Status::Success),
        Err(_) => Status::InternalError,
    }
}

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            guard(|| $body)
        }
    )*};
}

/// Exports the calls that generate numbers, each with the arguments that follow the count.
macro_rules! export_distributions {
    ($($name:ident($($argument:ident: $type:ty),*) = $distribution:expr;)*) => {
        export! {$(
            fn $name(handle: Handle, out: *mut c_void, count: usize $(, $argument: $type)*) {
                let distribution = $distribution;
                // SAFETY: the contract is the same.
                unsafe { generate(stringify!($name), handle, out, count, distribution) }
            }
        )*}
    };
}

export_distributions! {
    curandGenerate() = Distribution::Bits;
    curandGenerateUniform() = Distribution::Uniform(Precision::Single);
    curandGenerateUniformDouble() = Distribution::Uniform(Precision::Double);
    curandGenerateNormal(mean: f32, deviation: f32) =
        Distribution::Normal(Precision::Single, [mean.into(), deviation.into()]);
    curandGenerateNormalDouble(mean: f64, deviation: f64) =
        Distribution::Normal(Precision::Double, [mean, deviation]);
    curandGenerateLogNormal(mean: f32, deviation: f32) =
        Distribution::LogNormal(Precision::Single, [mean.into(), deviation.into()]);
    curandGenerateLogNormalDouble(mean: f64, deviation: f64) =
        Distribution::LogNormal(Precision::Double, [mean, deviation]);
}

export! {
    fn curandCreateGenerator(out: Option<&mut MaybeUninit<Handle>>, kind: u32) {
        create(out, kind, false)
    }

    fn curandCreateGeneratorHost(out: Option<&mut MaybeUninit<Handle>>, kind: u32) {
        create(out, kind, true)
    }

    fn curandDestroyGenerator(handle: Handle) {
        GENERATORS.remove(handle).map(drop).ok_or(Status::NotInitialized)
    }

    fn curandSetStream(handle: Handle, stream: Stream) {
        with(handle, |generator| {
            generator.stream = stream;
            Ok(())
        })
    }

    fn curandSetPseudoRandomGeneratorSeed(handle: Handle, seed: u64) {
        restart_if(handle, |origin| replace(&mut origin.seed, seed) != seed)
    }

    fn curandSetGeneratorOffset(handle: Handle, offset: u64) {
        restart_if(handle, |origin| {
            origin.offset = offset;
            true
        })
    }

    fn curandGenerateSeeds(handle: Handle) {
        restart_if(handle, |_| true)
    }

    fn curandSetGeneratorOrdering(handle: Handle, ordering: u32) {
        use self::sequence::ordering::*;
        let (algorithm, is_on_host) = with(handle, |it| Ok((it.origin.algorithm, it.is_on_host)))?;
        match ordering {
            BEST | DEFAULT | LEGACY => {}
            DYNAMIC if !is_on_host => {}
            SEEDED if algorithm == Algorithm::Xorwow => {
                return Err(unsupported("CURAND_ORDERING_PSEUDO_SEEDED"));
            }
            _ => return Err(Status::OutOfRange),
        }
        restart_if(handle, |origin| replace(&mut origin.ordering, ordering) != ordering)
    }

    // These two are only for quasirandom generators.
    fn curandGenerateLongLong(handle: Handle) {
        with(handle, |_| Err(Status::TypeError))
    }

    fn curandSetQuasiRandomGeneratorDimensions(handle: Handle) {
        with(handle, |_| Err(Status::TypeError))
    }

    fn curandGetVersion(out: Option<&mut MaybeUninit<c_int>>) {
        let [major, minor, patch] = VERSION;
        out.ok_or(Status::OutOfRange)?.write(major * 1000 + minor * 100 + patch);
        Ok(())
    }

    fn curandGetProperty(which: u32, out: Option<&mut MaybeUninit<c_int>>) {
        let (out, &value) = out.zip(VERSION.get(which as usize)).ok_or(Status::OutOfRange)?;
        out.write(value);
        Ok(())
    }
}

crate::unserved! {
    Status::TypeError:
    curandCreatePoissonDistribution curandDestroyDistribution curandGeneratePoisson
    curandGeneratePoissonMethod curandGetDirectionVectors32 curandGetDirectionVectors64
    curandGetScrambleConstants32 curandGetScrambleConstants64
}
