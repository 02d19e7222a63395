//! Streams and events.

use super::prelude::*;
use crate::context::CURRENT;
use crate::driver::{Locked, synchronize};
use crate::graph::Operation;
use crate::green;
use crate::stream::{EventRecord, EventState, GREATEST_PRIORITY, StreamState};
use crate::tensor;

const EVENT_FLAGS: u32 = 0x7;

pub(crate) fn stream_create(out: Out<Stream>, flags: u32) -> Result {
    stream_create_with_priority(out, flags, 0)
}

pub(crate) fn stream_create_with_priority(out: Out<Stream>, flags: u32, priority: c_int) -> Result {
    let (mut driver, _) = Driver::lock_current()?;
    valid(flags <= flags::STREAM_NON_BLOCKING)?;
    out.set(
        driver
            .submitter()
            .create_stream(CURRENT.get(), flags, priority)?,
    )
}

pub(crate) fn stream_destroy(stream: Stream) -> Result {
    let mut driver = Driver::lock()?;
    let context = driver.streams.get(stream)?.context;
    driver.destroy_stream(stream)?;
    driver.contexts.check_health(context)
}

fn property<T>(stream: Stream, read: impl FnOnce(Stream, &StreamState) -> T) -> Result<T> {
    let (driver, target) = Driver::lock_stream(stream)?;
    Ok(read(target.stream, driver.streams.get(target.stream)?))
}

pub(crate) fn stream_get_flags(stream: Stream, out: Out<u32>) -> Result {
    out.set(property(stream, |_, state| state.flags)?)
}

pub(crate) fn stream_get_priority(stream: Stream, out: Out<c_int>) -> Result {
    out.set(property(stream, |_, state| state.priority)?)
}

/// The value of a stream's attribute until it is set.
fn initial_hint(id: LaunchAttributeId) -> Result<LaunchAttributeValue> {
    use LaunchAttributeId as Id;
    let first_word = match id {
        Id::ACCESS_POLICY_WINDOW | Id::MEM_SYNC_DOMAIN => 0,
        // None of the named policies.
        Id::SYNCHRONIZATION_POLICY => u32::MAX.into(),
        // The default domain is 0, and the remote one 1.
        Id::MEM_SYNC_DOMAIN_MAP => 0x100,
        _ => return Err(Status::INVALID_VALUE),
    };
    Ok([first_word, 0, 0, 0, 0, 0, 0, 0])
}

pub(crate) fn stream_get_attribute(
    stream: Stream,
    id: LaunchAttributeId,
    out: Out<LaunchAttributeValue>,
) -> Result {
    let value = property(stream, |_, state| match id {
        LaunchAttributeId::PRIORITY => {
            Some([u64::from(state.priority as u32), 0, 0, 0, 0, 0, 0, 0])
        }
        _ => state.hints.get(&id).copied(),
    })?;
    out.set(value.map_or_else(|| initial_hint(id), Ok)?)
}

pub(crate) fn stream_set_attribute(
    stream: Stream,
    id: LaunchAttributeId,
    value: &LaunchAttributeValue,
) -> Result {
    let (mut driver, target) = Driver::lock_stream(stream)?;
    let state = driver.streams.get_mut(target.stream)?;
    if id == LaunchAttributeId::PRIORITY {
        state.priority = (value[0] as i32).clamp(GREATEST_PRIORITY, 0);
    } else {
        initial_hint(id)?;
        state.hints.insert(id, *value);
    }
    Ok(())
}

pub(crate) fn stream_copy_attributes(dst: Stream, src: Stream) -> Result {
    let (priority, hints) = property(src, |_, state| (state.priority, state.hints.clone()))?;
    let (mut driver, target) = Driver::lock_stream(dst)?;
    let state = driver.streams.get_mut(target.stream)?;
    state.priority = priority;
    state.hints = hints;
    Ok(())
}

pub(crate) fn stream_get_id(stream: Stream, out: Out<u64>) -> Result {
    out.set(property(stream, |handle, _| handle.0 as u64)?)
}

pub(crate) fn stream_get_device(stream: Stream, out: Out<Device>) -> Result {
    super::ctx_get_device_v2(out, property(stream, |_, state| state.context)?)
}

/// A stream's regular context, and its green one if it has one.
fn contexts_of(stream: Stream) -> Result<(Context, Option<GreenContext>)> {
    let (driver, target) = Driver::lock_stream(stream)?;
    let green = match stream {
        Stream::NULL | Stream::LEGACY | Stream::PER_THREAD => {
            driver.contexts.green_behind(CURRENT.get())
        }
        _ => driver.streams.get(stream)?.green,
    };
    Ok((target.context, green))
}

/// From CUDA 13 this gives a green context in its converted form. Older drivers refuse its streams.
pub(crate) fn stream_get_ctx(stream: Stream, out: Out<Context>) -> Result {
    let (regular, green) = contexts_of(stream)?;
    out.set(green.map_or(regular, green::as_context))
}

pub(crate) fn stream_get_ctx_v2(
    stream: Stream,
    out: Option<Out<Context>>,
    green_out: Option<Out<GreenContext>>,
) -> Result {
    let (regular, green) = contexts_of(stream)?;
    out.set(regular)?;
    green_out.set(green.unwrap_or_default())
}

pub(crate) fn stream_query(stream: Stream) -> Result {
    let (mut driver, target) = Driver::lock_stream(stream)?;
    driver
        .tail_to_await(target)?
        .map_or(Ok(()), |tail| driver.scheduler.poll(&tail))
}

pub(crate) fn stream_synchronize(stream: Stream) -> Result {
    let mut driver = Driver::lock()?;
    // Even after a fault, the wait comes first: the caller may free what queued work refers to.
    let target = driver.submitter().target(stream)?;
    let tail = driver.tail_to_await(target)?;
    synchronize(&mut driver, tail)?;
    driver.contexts.check_health(target.context)
}

pub(crate) fn stream_wait_event(stream: Stream, event: Event, flags: u32) -> Result {
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    let recorded = driver.events.get(event)?.recorded.clone();
    valid(flags <= flags::EVENT_EXTERNAL)?;
    if flags == flags::EVENT_EXTERNAL {
        return driver
            .recorder()
            .capture_node(target, Operation::Wait(event));
    }
    match recorded {
        EventRecord::Never => Ok(()),
        EventRecord::Captured(point) => driver.recorder().join_capture(target, point),
        EventRecord::At(_) if driver.streams.is_capturing(target) => Err(driver
            .recorder()
            .fail_capture_of(target, Status::STREAM_CAPTURE_ISOLATION)),
        EventRecord::At(sync_point) => driver
            .submitter()
            .append(target, None, Some(sync_point))
            .map(drop),
    }
}

pub(crate) fn event_create(out: Out<Event>, flags: u32) -> Result {
    let mut driver = Driver::lock()?;
    let context = driver.contexts.current()?;
    if !tensor::hides_fault(&driver) {
        driver.contexts.check_health(context)?;
    }
    let is_timed = flags & flags::EVENT_DISABLE_TIMING == 0;
    valid(flags & !EVENT_FLAGS == 0 && !(is_timed && flags & flags::EVENT_INTERPROCESS != 0))?;
    out.set(driver.events.add(EventState {
        context,
        flags,
        recorded: EventRecord::Never,
    }))
}

pub(crate) fn event_destroy(event: Event) -> Result {
    let mut driver = Driver::lock()?;
    let context = driver.events.remove(event)?.context;
    driver.contexts.check_health(context)
}

pub(crate) fn event_record(event: Event, stream: Stream) -> Result {
    event_record_with_flags(event, stream, 0)
}

pub(crate) fn event_record_with_flags(event: Event, stream: Stream, flags: u32) -> Result {
    let (mut driver, target) = match Driver::lock_to_enqueue(stream) {
        Err(_) if tensor::hides_fault(&*Driver::lock()?) => return Ok(()),
        locked => locked?,
    };
    require(
        driver.events.get(event)?.context == target.context,
        Status::INVALID_HANDLE,
    )?;
    valid(flags <= flags::EVENT_EXTERNAL)?;
    if flags == flags::EVENT_EXTERNAL {
        return driver
            .recorder()
            .capture_node(target, Operation::Record(event));
    }
    driver.events.get_mut(event)?.recorded = if driver.streams.is_capturing(target) {
        EventRecord::Captured(driver.recorder().capture_point(target)?.clone())
    } else {
        EventRecord::At(driver.submitter().record(target)?)
    };
    Ok(())
}

pub(crate) fn event_query(event: Event) -> Result {
    let mut driver = Driver::lock()?;
    driver
        .record_to_await(event)?
        .map_or(Ok(()), |sync_point| driver.scheduler.poll(&sync_point))
}

pub(crate) fn event_synchronize(event: Event) -> Result {
    let mut driver = Driver::lock()?;
    let sync_point = driver.record_to_await(event)?;
    synchronize(&mut driver, sync_point)
}

pub(crate) fn event_elapsed_time(milliseconds: Out<f32>, start: Event, end: Event) -> Result {
    let mut driver = Driver::lock()?;
    let mut timed_record = |event| {
        let is_timed = driver.events.get(event)?.flags & flags::EVENT_DISABLE_TIMING == 0;
        driver
            .record_to_await(event)?
            .filter(|_| is_timed)
            .ok_or(Status::INVALID_HANDLE)
    };
    let start = timed_record(start)?;
    let end = timed_record(end)?;
    require(start.context == end.context, Status::INVALID_HANDLE)?;
    driver.scheduler.poll(&start)?;
    driver.scheduler.poll(&end)?;
    let (start, end) = start
        .reached()
        .zip(end.reached())
        .ok_or(Status::NOT_READY)?;
    // One of the two differences saturates to zero.
    milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
}

/// Locks the driver for a call that acts on every stream of a context.
fn lock_all_streams(context: Context) -> Result<(Locked, Context)> {
    let mut driver = Driver::lock()?;
    let context = driver.contexts.or_current(context)?;
    driver.contexts.check_health(context)?;
    driver.recorder().forbid_during_any_capture(context)?;
    Ok((driver, context))
}

pub(crate) fn ctx_record_event(context: Context, event: Event) -> Result {
    let (mut driver, context) = lock_all_streams(context)?;
    require(
        driver.events.get(event)?.context == context,
        Status::INVALID_HANDLE,
    )?;
    driver.events.get_mut(event)?.recorded = EventRecord::At(driver.scheduler.join_all(context)?);
    Ok(())
}

pub(crate) fn ctx_wait_event(context: Context, event: Event) -> Result {
    let (mut driver, context) = lock_all_streams(context)?;
    let sync_point = driver.record_to_await(event)?;
    sync_point.map_or(Ok(()), |sync_point| {
        driver.scheduler.hold_all(context, sync_point)
    })
}
