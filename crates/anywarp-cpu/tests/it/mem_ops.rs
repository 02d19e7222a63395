//! Stream memory operations.

use anywarp_cpu::ReportKind;
use anywarp_sys::*;

use crate::races::finds;
use crate::rig::*;

on_both!(
    a_wait_holds_until_its_comparison_does,
    a_captured_batch_is_one_node
);

const AT_LEAST: u32 = 0;
const EQUAL: u32 = 1;
const AND: u32 = 2;
const NOR: u32 = 3;

unsafe fn a_wait_holds_until_its_comparison_does(cu: &Rig) -> Outcome {
    let flag = cu.pinned(1);
    let stream = cu.stream();
    for (how, value, holds, frees) in [
        (AT_LEAST, u32::MAX, u32::MAX - 1, 1),
        (EQUAL, 5, 6, 5),
        (AND, 6, 9, 4),
        (NOR, !15, 15, 7),
    ] {
        flag.write_volatile(holds);
        cu.stream_wait_value_32(stream, flag as u64, value, how)?;
        for _ in 0..5 {
            assert_fails!(cu.stream_query(stream), NOT_READY);
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        flag.write_volatile(frees);
        cu.stream_synchronize(stream)?;
    }
    assert_fails!(
        cu.stream_wait_value_64(stream, flag as u64 + 4, 0, 0),
        INVALID_VALUE
    );
    Ok(())
}

unsafe fn a_captured_batch_is_one_node(cu: &Rig) -> Outcome {
    let address = cu.upload(&[0; 2]);
    let stream = cu.stream();
    let batch =
        [MemOpType::WRITE_VALUE_64, MemOpType::WAIT_VALUE_64].map(|operation| MemOpParams {
            operation,
            address,
            value: 7 << 32 | 9,
            ..Default::default()
        });
    cu.stream_begin_capture(stream, CaptureMode::RELAXED)?;
    cu.stream_batch_mem_op(stream, 2, batch.as_ptr(), 0)?;
    let graph = get(|out| cu.stream_end_capture(stream, out))?;
    let node = get(|out| cu.graph_get_nodes(graph, out, &mut 1))?;
    let params = get(|out| cu.graph_batch_mem_op_node_get_params(node, out))?;
    assert_eq!(params.count, 2);
    cu.graph_launch(cu.instantiate(graph), stream)?;
    assert_eq!(cu.read(address), [9, 7]);
    Ok(())
}

#[test]
fn a_wait_follows_only_what_came_before_the_write() {
    for is_raised_early in [false, true] {
        let expected = is_raised_early.then_some(ReportKind::StreamRace);
        finds(expected, |cu, stage| unsafe {
            let flag = stage.x + 128;
            cu.stream_wait_value_32(stage.two, flag, 1, EQUAL)?;
            cu.launch(c"copy", 1, &[stage.z, stage.y], stage.two)?;
            if is_raised_early {
                cu.stream_write_value_32(stage.one, flag, 1, 0)?;
            }
            cu.launch(c"copy", 1, &[stage.y, stage.x], stage.one)?;
            if !is_raised_early {
                cu.stream_write_value_32(stage.one, flag, 1, 0)?;
            }
            Ok(())
        });
    }
}

#[test]
fn order_passes_from_a_kernels_flag_through_several_waits() {
    finds(None, |cu, stage| unsafe {
        let three = cu.stream();
        cu.stream_wait_value_32(three, stage.y, 1, AT_LEAST)?;
        cu.launch(c"copy", 1, &[stage.z, stage.x + 4], three)?;
        cu.stream_wait_value_32(stage.two, stage.x, 1, AT_LEAST)?;
        cu.stream_write_value_32(stage.two, stage.y, 1, 0)?;
        cu.launch(c"publish", 1, &[stage.x], stage.one)?;
        assert_eq!(cu.read(stage.z), [42]);
        Ok(())
    });
}

#[test]
fn a_wait_for_the_host_follows_what_the_host_has_seen() {
    finds(None, |cu, stage| unsafe {
        let flag = cu.pinned(1);
        cu.stream_wait_value_32(stage.two, flag as u64, 1, EQUAL)?;
        cu.launch(c"copy", 1, &[stage.z, stage.y], stage.two)?;
        cu.launch(c"copy", 1, &[stage.y, stage.x], stage.one)?;
        cu.stream_synchronize(stage.one)?;
        flag.write_volatile(1);
        Ok(())
    });
}
