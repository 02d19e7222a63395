//! User objects.

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    an_object_outlives_its_graphs_and_their_launches,
    references_are_counted
);

const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;

/// An object with one reference, and a channel on which its destructor sends.
unsafe fn watched(cu: &Rig) -> (UserObject, Receiver<()>) {
    unsafe extern "C" fn destroy(sender: *mut c_void) {
        let _ = Box::from_raw(sender.cast::<Sender<()>>()).send(());
    }
    let (sender, destroyed) = channel::<()>();
    let data = Box::into_raw(Box::new(sender)).cast();
    let create = |out| cu.user_object_create(out, data, Some(destroy), 1, NO_DESTRUCTOR_SYNC);
    (get(create).unwrap(), destroyed)
}

fn assert_alive(destroyed: &Receiver<()>) {
    assert!(destroyed.recv_timeout(Duration::from_millis(30)).is_err());
}

fn assert_dies(destroyed: &Receiver<()>) {
    destroyed.recv_timeout(Duration::from_secs(60)).unwrap();
}

unsafe fn an_object_outlives_its_graphs_and_their_launches(cu: &Rig) -> Outcome {
    let (object, destroyed) = watched(cu);
    let [child, parent] = [(); 2].map(|()| get(|out| cu.graph_create(out, 0)).unwrap());
    cu.graph_retain_user_object(child, object, 1, MOVE)?;
    get(|out| cu.graph_add_child_graph_node(out, parent, std::ptr::null(), 0, child))?;
    cu.graph_destroy(child)?;
    assert_alive(&destroyed);
    let exec = cu.instantiate(parent);
    cu.graph_destroy(parent)?;
    assert_alive(&destroyed);
    let stream = cu.stream();
    let gate = cu.hold(stream);
    cu.graph_launch(exec, stream)?;
    cu.graph_exec_destroy(exec)?;
    assert_alive(&destroyed);
    gate.open();
    cu.stream_synchronize(stream)?;
    assert_dies(&destroyed);
    Ok(())
}

unsafe fn references_are_counted(cu: &Rig) -> Outcome {
    let (object, destroyed) = watched(cu);
    let graph = get(|out| cu.graph_create(out, 0))?;
    assert_fails!(cu.user_object_retain(object, 0), INVALID_VALUE);
    cu.user_object_retain(object, 2)?;
    cu.graph_retain_user_object(graph, object, 2, 0)?;
    cu.user_object_release(object, 3)?;
    cu.graph_release_user_object(graph, object, 1)?;
    assert_alive(&destroyed);
    cu.graph_release_user_object(graph, object, 1)?;
    assert_dies(&destroyed);
    Ok(())
}
