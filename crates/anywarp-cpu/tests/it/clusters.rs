//! The calls that describe clusters and tensor maps.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    a_kernel_node_keeps_its_clusters,
    occupancy_follows_the_kernels_bounds,
    occupancy_counts_clusters_of_a_valid_launch,
    an_im2col_map_is_held_to_its_limits,
);

/// A kernel with these directives, which stores its cluster's size.
unsafe fn kernel(cu: &Rig, directives: &str) -> Function {
    const NAME: &CStr = c"size";
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64
        .visible .entry size(.param .u64 out) {directives} {{
            .reg .b32 %r; .reg .b64 %rd;
            ld.param.u64 %rd, [out]; mov.u32 %r, %cluster_nctarank; st.u32 [%rd], %r;
        }}\0"
    );
    let module = get(|out| cu.module_load_data(out, ptx.as_ptr().cast())).unwrap();
    get(|out| cu.module_get_function(out, module, NAME.as_ptr())).unwrap()
}

fn clusters_of(blocks: u64) -> LaunchAttribute {
    LaunchAttribute {
        id: LaunchAttributeId::CLUSTER_DIMENSION,
        value: [blocks | 1 << 32, 1, 0, 0, 0, 0, 0, 0],
    }
}

fn config(attribute: &mut LaunchAttribute) -> LaunchConfig {
    LaunchConfig {
        grid: [48, 1, 1],
        block: [1024, 1, 1],
        attributes: attribute,
        attribute_count: 1,
        ..Default::default()
    }
}

unsafe fn a_kernel_node_keeps_its_clusters(cu: &Rig) -> Outcome {
    let function = kernel(cu, "");
    let arguments = [cu.upload(&[0])];
    let mut params = pointers_to(&arguments);
    let launch = KernelNodeParamsV1 {
        function,
        grid: [12, 1, 1],
        block: [1; 3],
        params: params.as_mut_ptr(),
        ..Default::default()
    };
    let params = KernelNodeParams {
        launch,
        ..Default::default()
    };
    let graph = get(|out| cu.graph_create(out, 0))?;
    let node = get(|out| cu.graph_add_kernel_node(out, graph, null(), 0, &params))?;
    let LaunchAttribute { id, value } = clusters_of(4);
    cu.graph_kernel_node_set_attribute(node, id, &value)?;
    cu.graph_kernel_node_set_params(node, &params)?;
    let kept = get(|out| cu.graph_kernel_node_get_attribute(node, id, out))?;
    assert_eq!(kept[0], value[0]);
    cu.graph_launch(cu.instantiate(graph), Stream::NULL)?;
    assert_eq!(cu.read(arguments[0]), [4]);

    let other = get(|out| cu.graph_create(out, 0))?;
    let copy = get(|out| cu.graph_add_kernel_node(out, other, null(), 0, &params))?;
    cu.graph_kernel_node_set_attribute(node, id, &clusters_of(3).value)?;
    cu.graph_kernel_node_copy_attributes(copy, node)?;
    cu.graph_launch(cu.instantiate(other), Stream::NULL)?;
    assert_eq!(cu.read(arguments[0]), [3]);
    Ok(())
}

unsafe fn occupancy_follows_the_kernels_bounds(cu: &Rig) -> Outcome {
    let mut pairs = clusters_of(2);
    let config = config(&mut pairs);
    let largest =
        |function| get(|out| cu.occupancy_max_potential_cluster_size(out, function, &config));
    let plain = kernel(cu, "");
    assert_eq!(largest(plain)?, 8);
    assert_eq!(largest(kernel(cu, ".maxclusterrank 4"))?, 8);
    assert_eq!(
        largest(kernel(cu, ".explicitcluster .reqnctapercluster 2"))?,
        8
    );
    cu.func_set_attribute(
        plain,
        FunctionAttribute::NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
        1,
    )?;
    assert_eq!(largest(plain)?, 16);

    let arguments = [cu.upload(&[0])];
    let mut params = pointers_to(&arguments);
    let fours = kernel(cu, ".explicitcluster .reqnctapercluster 4");
    let launched = cu.launch_kernel_ex(&config, fours, params.as_mut_ptr(), null_mut());
    assert_fails!(launched, INVALID_CLUSTER_SIZE);
    assert_fails!(largest(fours), INVALID_CLUSTER_SIZE);
    Ok(())
}

unsafe fn occupancy_counts_clusters_of_a_valid_launch(cu: &Rig) -> Outcome {
    let plain = kernel(cu, "");
    let active = |function, blocks, change: fn(&mut LaunchConfig)| {
        let mut attribute = clusters_of(blocks);
        let mut config = config(&mut attribute);
        change(&mut config);
        get(|out| cu.occupancy_max_active_clusters(out, function, &config))
    };
    // A multiprocessor holds two blocks of 1,024 threads, and eight of a cluster's at most.
    let count = DeviceAttribute::MULTIPROCESSOR_COUNT;
    let multiprocessors = get(|out| cu.device_get_attribute(out, count, cu.device))?;
    assert_eq!(active(plain, 2, |_| ())?, multiprocessors);
    assert_eq!(
        active(plain, 2, |it| it.block[0] = 32)?,
        multiprocessors * 4
    );
    assert_eq!(active(plain, 2, |it| it.block[0] = 2048)?, 0);
    assert_eq!(active(plain, 2, |it| it.attribute_count = 0)?, 0);

    assert_fails!(active(plain, 2, |it| it.grid[0] = 0), INVALID_VALUE);
    assert_fails!(active(plain, 2, |it| it.grid[0] = 7), INVALID_CLUSTER_SIZE);
    assert_fails!(active(plain, 24, |_| ()), INVALID_CLUSTER_SIZE);
    let explicit = kernel(cu, ".explicitcluster");
    assert_fails!(
        active(explicit, 2, |it| it.attribute_count = 0),
        INVALID_CLUSTER_SIZE
    );
    let non_portable = FunctionAttribute::NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
    cu.func_set_attribute(plain, non_portable, 1)?;
    assert_eq!(active(plain, 24, |_| ())?, 0);
    Ok(())
}

unsafe fn an_im2col_map_is_held_to_its_limits(cu: &Rig) -> Outcome {
    #[repr(align(64))]
    struct Aligned(TensorMap);
    const FLOAT32: u32 = 7;
    let tensor = cu.upload(&[0; 96]) as *mut std::ffi::c_void;
    let mut map = Aligned([0; 128]);
    let map = &raw mut map.0;
    let sizes = [4, 4, 3, 2];
    let strides = [16, 64, 192];
    let encode = |rank, lower: [i32; 2], pixels| {
        cu.tensor_map_encode_im2col(
            map,
            FLOAT32,
            rank,
            tensor,
            sizes.as_ptr(),
            strides.as_ptr(),
            lower.as_ptr(),
            [0; 2].as_ptr(),
            4,
            pixels,
            [1; 4].as_ptr(),
            0,
            0,
            0,
            0,
        )
    };
    encode(4, [-128, 0], 1024)?;
    assert_fails!(encode(4, [-129, 0], 8), INVALID_VALUE);
    assert_fails!(encode(4, [0, 0], 1025), INVALID_VALUE);
    assert_fails!(encode(2, [0, 0], 8), INVALID_VALUE);

    let before = *map;
    assert_fails!(
        cu.tensor_map_replace_address(map, tensor.byte_add(8)),
        INVALID_VALUE
    );
    cu.tensor_map_replace_address(map, tensor.byte_add(16))?;
    assert_ne!(*map, before);
    Ok(())
}
