//! The two ways of timing work that is queued on a stream.

use std::time::Duration;

use anywarp_runtime::Stream;

use crate::{Sampling, Statistic, host_time};

/// How many times a measurement is repeated.
pub(crate) const ROUNDS: usize = 7;
/// Whatever else uses the machine, and above all its bus, can only add time.
const FASTEST_ROUND: Sampling = Sampling::new(Statistic::Minimum, ROUNDS);
/// About how long each round lasts, within the two limits on its calls.
const ROUND_TIME: Duration = Duration::from_millis(3);
const MIN_CALLS: u32 = 2;
const MAX_CALLS: u32 = 256;
/// A call that takes longer than this is timed only twice.
const SLOW_CALL: Duration = Duration::from_millis(8);

/// The device's time for one call of `work`, which queues on `stream` and is told how many calls
/// came before it. It is the fastest of several rounds of calls that are queued back to back, each
/// round behind one call that is not timed.
pub fn time<E: From<anywarp_runtime::Error>>(
    stream: &Stream,
    mut work: impl FnMut(usize) -> Result<(), E>,
) -> Result<Duration, E> {
    let mut done = 0;
    let mut round = |calls: u32| {
        work(done)?;
        let start = stream.record_timed()?;
        (1..=calls as usize).try_for_each(|call| work(done + call))?;
        done += calls as usize + 1;
        Ok::<_, E>(stream.record_timed()?.since(&start)? / calls)
    };
    let once = round(1)?;
    if once > SLOW_CALL {
        return Ok(once.min(round(1)?));
    }
    let calls = ROUND_TIME.div_duration_f64(once) as u32;
    FASTEST_ROUND.measure(|| round(calls.clamp(MIN_CALLS, MAX_CALLS)))
}

/// The host's time from one call of `work`, with nothing else queued, until `stream` is idle again.
/// It is the fastest of several.
pub fn latency<E: From<anywarp_runtime::Error>>(
    stream: &Stream,
    mut work: impl FnMut(usize) -> Result<(), E>,
) -> Result<Duration, E> {
    let mut call = 0;
    stream.synchronize()?;
    FASTEST_ROUND.measure(|| {
        call += 1;
        host_time(|| {
            work(call)?;
            Ok(stream.synchronize()?)
        })
    })
}
