//! Green contexts, and the partitions of a device that they are made from.

use super::prelude::*;
use crate::attributes::MULTIPROCESSORS;
use crate::context::CURRENT;
use crate::green::{self, GreenState, Partition};

const IGNORE_SM_COSCHEDULING: u32 = 1;
const SPLIT_FLAGS: u32 = 0x3;

/// The fewest multiprocessors that a group can have, and what their number is a multiple of.
struct Granularity {
    least: u32,
    step: u32,
}

impl Granularity {
    const FINEST: Self = Self { least: 2, step: 2 };

    fn of(driver: &Driver, device: Device) -> Result<Self> {
        Ok(match driver.devices.get(device)?.settings.arch.sm() {
            ..80 => Self::FINEST,
            80..90 => Self { least: 4, step: 2 },
            90.. => Self { least: 8, step: 8 },
        })
    }
}

fn describe(driver: &Driver, partition: Partition) -> Result<DevResource> {
    let granularity = Granularity::of(driver, partition.device)?;
    let mut resource = DevResource {
        kind: ResourceType::SM,
        sm_count: partition.multiprocessors,
        min_partition: granularity.least,
        alignment: granularity.step,
        ..DevResource::default()
    };
    resource.internal[0] = partition.device as u32;
    Ok(resource)
}

fn partition_of(resource: &DevResource) -> Result<Partition> {
    require_sms(resource.kind)?;
    Ok(Partition {
        device: resource.internal[0] as Device,
        multiprocessors: resource.sm_count,
    })
}

fn require_sms(kind: ResourceType) -> Result {
    require(kind == ResourceType::SM, Status::INVALID_RESOURCE_TYPE)
}

pub(crate) fn device_get_dev_resource(
    device: Device,
    out: Out<DevResource>,
    kind: ResourceType,
) -> Result {
    let driver = Driver::lock()?;
    require_sms(kind)?;
    let whole = Partition {
        device,
        multiprocessors: MULTIPROCESSORS,
    };
    out.set(describe(&driver, whole)?)
}

pub(crate) fn ctx_get_dev_resource(
    context: Context,
    out: Out<DevResource>,
    kind: ResourceType,
) -> Result {
    let driver = Driver::lock()?;
    let green = driver.contexts.green_behind(context);
    let device = driver
        .contexts
        .get(driver.contexts.regular(context))?
        .device;
    drop(driver);
    match green {
        Some(green) => green_ctx_get_dev_resource(green, out, kind),
        None => device_get_dev_resource(device, out, kind),
    }
}

pub(crate) fn green_ctx_get_dev_resource(
    green: GreenContext,
    out: Out<DevResource>,
    kind: ResourceType,
) -> Result {
    let driver = Driver::lock()?;
    require_sms(kind)?;
    out.set(describe(&driver, driver.contexts.green(green)?.partition)?)
}

pub(crate) unsafe fn dev_sm_resource_split_by_count(
    groups: *mut DevResource,
    count: &mut u32,
    input: *const DevResource,
    remaining: Option<Out<DevResource>>,
    flags: u32,
    min_sms: u32,
) -> Result {
    let driver = Driver::lock()?;
    // SAFETY: the caller gives a resource. It is copied, since an output may be the same place.
    let whole = partition_of(&unsafe { read_as(input.cast()) }?)?;
    valid(flags & !SPLIT_FLAGS == 0 && min_sms <= whole.multiprocessors)?;
    let Granularity { least, step } = match flags & IGNORE_SM_COSCHEDULING {
        0 => Granularity::of(&driver, whole.device)?,
        _ => Granularity::FINEST,
    };
    let size = min_sms.max(least).next_multiple_of(step);
    let size = size.min(whole.multiprocessors);
    let most = whole.multiprocessors.checked_div(size);
    let most = most.ok_or(Status::INVALID_RESOURCE_CONFIGURATION)?;
    let part = |multiprocessors| {
        let partition = Partition {
            multiprocessors,
            ..whole
        };
        describe(&driver, partition)
    };
    if groups.is_null() {
        *count = most;
        return Ok(());
    }
    *count = most.min(*count);
    // SAFETY: the caller gave room for at least this many.
    unsafe { write_array(groups, *count as usize, std::iter::repeat(part(size)?)) };
    remaining.set(match whole.multiprocessors - *count * size {
        0 => DevResource::default(),
        rest => part(rest)?,
    })
}

pub(crate) unsafe fn dev_resource_generate_desc(
    out: Out<ResourceDesc>,
    resources: *const DevResource,
    count: u32,
) -> Result {
    let mut driver = Driver::lock()?;
    // SAFETY: the caller gives the array's length.
    let resources = unsafe { array(resources, count as usize) }?;
    let (first, rest) = resources.split_first().ok_or(Status::INVALID_VALUE)?;
    let mut all = partition_of(first)?;
    for resource in rest {
        let part = partition_of(resource)?;
        all.multiprocessors = all.multiprocessors.saturating_add(part.multiprocessors);
        require(
            part.device == all.device && all.multiprocessors <= MULTIPROCESSORS,
            Status::INVALID_RESOURCE_CONFIGURATION,
        )?;
    }
    out.set(driver.partitions.add(all))
}

pub(crate) fn green_ctx_create(
    out: Out<GreenContext>,
    desc: ResourceDesc,
    device: Device,
    flags: u32,
) -> Result {
    let mut driver = Driver::lock()?;
    driver.devices.get(device)?;
    let partition = *driver.partitions.get(desc)?;
    valid(flags == flags::GREEN_CTX_DEFAULT_STREAM && partition.device == device)?;
    let primary = driver.retain_primary(device)?;
    out.set(driver.contexts.add_green(GreenState { partition, primary }))
}

pub(crate) fn green_ctx_destroy(green: GreenContext) -> Result {
    let mut driver = Driver::lock()?;
    let device = driver.contexts.remove_green(green)?.partition.device;
    if CURRENT.get() == green::as_context(green) {
        driver.contexts.pop();
    }
    drop(driver);
    super::device_primary_ctx_release(device)
}

pub(crate) fn ctx_from_green_ctx(out: Out<Context>, green: GreenContext) -> Result {
    Driver::lock()?.contexts.green(green)?;
    out.set(green::as_context(green))
}

pub(crate) fn green_ctx_stream_create(
    out: Out<Stream>,
    green: GreenContext,
    flags: u32,
    priority: c_int,
) -> Result {
    let mut driver = Driver::lock()?;
    driver.contexts.green(green)?;
    valid(flags == flags::STREAM_NON_BLOCKING)?;
    out.set(
        driver
            .submitter()
            .create_stream(green::as_context(green), flags, priority)?,
    )
}

pub(crate) fn stream_get_green_ctx(stream: Stream, out: Out<GreenContext>) -> Result {
    super::stream_get_ctx_v2(stream, None, Some(out))
}
