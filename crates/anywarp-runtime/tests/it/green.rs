//! The streams of green contexts, with which serving engines split a GPU between prefill and decode.

use anywarp::{Device, Stream};
use anywarp_sys::{self as sys, Table, flags};

use crate::Result;
use crate::kernels::slow_increment;

/// Another library's green context of 16 multiprocessors, and a stream in it.
struct Green {
    driver: &'static Table,
    context: sys::GreenContext,
    stream: sys::Stream,
}

impl Green {
    fn new(device: &Device) -> Result<Self> {
        let driver = device.info().driver().table();
        let ordinal = device.info().ordinal() as sys::Device;
        let mut whole = sys::DevResource::default();
        let mut part = sys::DevResource::default();
        let mut desc = sys::ResourceDesc::NULL;
        let mut context = sys::GreenContext::NULL;
        let mut stream = sys::Stream::NULL;
        let no_remainder = std::ptr::null_mut();
        // SAFETY: every pointer is to a local, or null where the driver allows that.
        unsafe {
            driver.device_get_dev_resource(ordinal, &mut whole, sys::ResourceType::SM)?;
            driver.dev_sm_resource_split_by_count(
                &mut part,
                &mut 1,
                &whole,
                no_remainder,
                0,
                16,
            )?;
            driver.dev_resource_generate_desc(&mut desc, &part, 1)?;
            driver.green_ctx_create(
                &mut context,
                desc,
                ordinal,
                flags::GREEN_CTX_DEFAULT_STREAM,
            )?;
            driver.green_ctx_stream_create(&mut stream, context, flags::STREAM_NON_BLOCKING, 0)?;
        }
        assert_eq!(part.sm_count, 16);
        Ok(Self {
            driver,
            context,
            stream,
        })
    }
}

impl Drop for Green {
    fn drop(&mut self) {
        // SAFETY: this owns both, and the runtime's wrapper of the stream is gone.
        unsafe {
            let _ = self.driver.stream_synchronize(self.stream);
            let _ = self.driver.stream_destroy(self.stream);
            let _ = self.driver.green_ctx_destroy(self.context);
        }
    }
}

#[anywarp::test]
fn a_green_stream_belongs_to_the_primary_context(device: Device) -> Result {
    let green = Green::new(&device)?;
    // SAFETY: the stream is live.
    let context = unsafe { device.info().driver().context_of(green.stream)? };
    assert_eq!(context.as_raw(), device.raw_context());
    Ok(())
}

#[anywarp::test]
fn work_on_a_green_stream_is_ordered_with_the_devices_own(device: Device) -> Result {
    let green = Green::new(&device)?;
    // SAFETY: the stream is of the device's context, and its owner keeps it.
    let stream = unsafe { Stream::borrow_raw(&device, green.stream.as_raw(), green) };
    let mut first = device.alloc_zeros(1)?;
    let mut second = stream.alloc_zeros(1)?;
    let mut host = device.alloc_pinned(1)?;
    slow_increment(device.stream(), &device.alloc_from(&[1])?, &mut first)?;
    slow_increment(&stream, &first, &mut second)?;
    slow_increment(device.stream(), &second, &mut first)?;
    stream.copy(&first, &mut host)?;
    assert_eq!(*host.read()?, [4]);

    slow_increment(&stream, &first, &mut second)?;
    drop(stream);
    assert_eq!(second.to_host()?, [5]);
    Ok(())
}
