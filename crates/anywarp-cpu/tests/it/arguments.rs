//! Arguments at the edge of what the driver takes.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    pci_addresses_have_several_forms,
    a_box_must_fit_its_layers,
    read_only_memory_takes_no_copy,
    a_batch_has_no_empty_copy_and_no_capture,
    a_graphs_memory_is_freed_once_for_each_launch,
    an_executable_keeps_its_shapes,
    the_heap_keeps_its_size_once_it_is_used,
    a_functions_attribute_outranks_its_kernels,
);

unsafe fn pci_addresses_have_several_forms(cu: &Rig) -> Outcome {
    let mut text = [0u8; 32];
    cu.device_get_pci_bus_id(text.as_mut_ptr().cast(), 32, cu.device)?;
    let id = CStr::from_bytes_until_nul(&text).unwrap().to_str().unwrap();
    let find = |id: &str| {
        let id = CString::new(id).unwrap();
        get(|out| cu.device_get_by_pci_bus_id(out, id.as_ptr()))
    };
    for form in [&format!("0000{id}"), id.strip_suffix(".0").unwrap()] {
        assert_eq!(find(form)?, cu.device);
    }
    assert_fails!(find("junk"), INVALID_VALUE);
    assert_fails!(find("ffff:ff:1f.0"), INVALID_DEVICE);
    Ok(())
}

unsafe fn a_box_must_fit_its_layers(cu: &Rig) -> Outcome {
    let from = cu.upload(&[1, 2, 3, 4, 5, 6]);
    let to = cu.upload(&[0; 4]);
    let side = |device, y, height| Memcpy3dSide {
        memory_type: MemoryType::DEVICE,
        device,
        y,
        pitch: 4,
        height,
        ..Default::default()
    };
    let copy = |src| {
        cu.memcpy_3d(&Memcpy3d {
            src,
            dst: side(to, 0, 2),
            width_bytes: 4,
            height: 2,
            depth: 2,
        })
    };
    assert_fails!(copy(side(from, 1, 2)), INVALID_VALUE);
    copy(side(from, 0, 0))?;
    assert_eq!(cu.read(to), [1, 2, 3, 4]);
    cu.memcpy_2d(&Memcpy2d::default())
}

unsafe fn read_only_memory_takes_no_copy(cu: &Rig) -> Outcome {
    static CONSTANT: [u8; 4096] = [1; 4096];
    if cfg!(target_os = "linux") {
        let constant = CONSTANT.as_ptr().cast_mut().cast();
        assert_fails!(cu.mem_host_register(constant, 4096, 0), INVALID_VALUE);
    }
    let mut host = vec![7u32; 1024];
    let word = cu.upload(&[0]);
    let host = host.as_mut_ptr().cast();
    cu.mem_host_register(host, 4096, flags::MEMHOSTREGISTER_READ_ONLY)?;
    assert_fails!(cu.memcpy_dtoh(host, word, 4), INVALID_VALUE);
    cu.memcpy_htod(word, host, 4)?;
    assert_eq!(cu.read(word), [7]);
    cu.mem_host_unregister(host)
}

unsafe fn a_batch_has_no_empty_copy_and_no_capture(cu: &Rig) -> Outcome {
    let from = cu.upload(&[1]);
    let to = cu.upload(&[0]);
    let stream = cu.stream();
    let order = MemcpyAttributes {
        src_access_order: SrcAccessOrder::STREAM,
        ..Default::default()
    };
    let copy = |bytes| cu.memcpy_batch_async(&to, &from, &bytes, 1, &order, &0, 1, &mut 0, stream);
    assert_fails!(copy(0), INVALID_VALUE);
    cu.stream_begin_capture(stream, CaptureMode::RELAXED)?;
    assert_fails!(copy(4), STREAM_CAPTURE_UNSUPPORTED);
    cu.graph_destroy(get(|out| cu.stream_end_capture(stream, out))?)?;
    copy(4)?;
    assert_eq!(cu.read(to), [1]);
    Ok(())
}

unsafe fn a_graphs_memory_is_freed_once_for_each_launch(cu: &Rig) -> Outcome {
    let stream = cu.stream();
    cu.stream_begin_capture(stream, CaptureMode::RELAXED)?;
    let [kept, freed] = [(); 2].map(|()| get(|out| cu.mem_alloc_async(out, 64, stream)).unwrap());
    cu.mem_free_async(freed, stream)?;
    assert_fails!(cu.mem_free_async(freed, stream), INVALID_VALUE);
    let exec = cu.instantiate(get(|out| cu.stream_end_capture(stream, out))?);
    for _ in 0..2 {
        assert_fails!(cu.mem_free_async(kept, stream), INVALID_VALUE);
        cu.graph_launch(exec, stream)?;
        cu.mem_free_async(kept, stream)?;
    }
    cu.ctx_synchronize()
}

unsafe fn an_executable_keeps_its_shapes(cu: &Rig) -> Outcome {
    let dst = cu.upload(&[0; 8]);
    let graph = get(|out| cu.graph_create(out, 0))?;
    let rows = |width, height| MemsetNodeParams {
        dst,
        pitch: 16,
        value: 1,
        element_size: 4,
        width,
        height,
    };
    let node = get(|out| cu.graph_add_memset_node(out, graph, null(), 0, &rows(1, 1), cu.context))?;
    let exec = cu.instantiate(graph);
    let set = |params| cu.graph_exec_memset_node_set_params(exec, node, &params, cu.context);
    set(rows(2, 1))?;
    assert_fails!(set(rows(2, 2)), INVALID_VALUE);
    cu.graph_launch(exec, Stream::NULL)?;
    assert_eq!(cu.read(dst), [1, 1, 0, 0, 0]);
    Ok(())
}

unsafe fn a_functions_attribute_outranks_its_kernels(cu: &Rig) -> Outcome {
    use FunctionAttribute as A;
    let image = PTX.as_ptr().cast();
    let library =
        get(|out| cu.library_load_data(out, image, null(), null_mut(), 0, null(), null_mut(), 0))?;
    let kernel = get(|out| cu.library_get_kernel(out, library, c"empty".as_ptr()))?;
    let function = get(|out| cu.kernel_get_function(out, kernel))?;
    cu.func_set_attribute(function, A::MAX_DYNAMIC_SHARED_SIZE_BYTES, 1000)?;
    for (attribute, value, expected) in [
        (A::MAX_DYNAMIC_SHARED_SIZE_BYTES, 2000, 1000),
        (A::PREFERRED_SHARED_MEMORY_CARVEOUT, 50, 50),
    ] {
        cu.kernel_set_attribute(attribute, value, kernel, cu.device)?;
        assert_eq!(
            get(|out| cu.func_get_attribute(out, attribute, function))?,
            expected
        );
    }
    cu.library_unload(library)
}

unsafe fn the_heap_keeps_its_size_once_it_is_used(cu: &Rig) -> Outcome {
    cu.ctx_set_limit(Limit::MALLOC_HEAP_SIZE, 12 << 20)?;
    cu.launch(c"allocate", 1, &[cu.upload(&[0; 2])], Stream::NULL)?;
    assert_fails!(
        cu.ctx_set_limit(Limit::MALLOC_HEAP_SIZE, 32 << 20),
        INVALID_VALUE
    );
    Ok(())
}
