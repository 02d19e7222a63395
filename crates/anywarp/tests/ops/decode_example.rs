//! The example that uses every part.

use anywarp::Device;
use anywarp::graph::{Backend, Options};

#[allow(dead_code, unreachable_pub)]
#[path = "../../examples/decode.rs"]
mod example;

#[anywarp::test(schedules = 2)]
fn it_is_right_on_each_back_end(device: Device) -> anywarp::Result<()> {
    for backend in [Backend::Streams, Backend::Graph] {
        example::demo(
            &device,
            Options {
                backend,
                ..Options::default()
            },
        )?;
    }
    Ok(())
}

#[anywarp::test]
fn its_timeline_shows_the_cold_blocks_moving(device: Device) -> anywarp::Result<()> {
    let options = Options {
        trace: true,
        ..Options::default()
    };
    let timeline = example::demo(&device, options)?.trace.perfetto();
    assert_eq!(timeline.matches("\"copy request 3\"").count(), 2);
    Ok(())
}
