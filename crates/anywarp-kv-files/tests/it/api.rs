//! What a program can do that the command cannot: follow progress, cancel, and match on errors.

use std::fs;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};

use anywarp::Device;
use anywarp_kv_files::{Error, Form, Sharding, Source};

use crate::fixture;

#[anywarp::test]
fn progress_adds_up_to_the_size(device: Device) {
    let folder = tempfile::tempdir().unwrap();
    let source = Source::open([fixture("sliding")]).unwrap();
    let done = AtomicU64::new(0);
    let progress = |bytes| {
        done.fetch_add(bytes, Ordering::Relaxed);
        ControlFlow::Continue(())
    };
    let out = folder.path().join("out");
    source
        .convert_with_progress(&device, Form::Layers, out, progress)
        .unwrap();
    assert_eq!(done.into_inner(), source.cache().bytes());
}

#[anywarp::test]
fn a_cancelled_conversion_leaves_nothing(device: Device) {
    let folder = tempfile::tempdir().unwrap();
    let source = Source::open([fixture("sharded")]).unwrap();
    let out = folder.path().join("new/out");
    let outcome =
        source.convert_with_progress(&device, Form::Layers, out, |_| ControlFlow::Break(()));
    assert!(matches!(outcome, Err(Error::Cancelled)));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[anywarp::test]
fn errors_have_kinds(device: Device) {
    let open = |names: &[&str]| Source::open(names.iter().map(|name| fixture(name)));
    assert!(matches!(open(&[]), Err(Error::Incomplete(_))));
    assert!(matches!(open(&["absent"]), Err(Error::Read { .. })));
    assert!(matches!(
        open(&["mla/rank1.safetensors"]),
        Err(Error::Incomplete(_))
    ));
    assert!(matches!(open(&["mla", "sharded"]), Err(Error::Conflict(_))));

    let folder = tempfile::tempdir().unwrap();
    let source = open(&["sharded"]).unwrap();
    let shard = |ranks, block_size| {
        let form = Form::Universal(Sharding { ranks, block_size });
        source.convert(&device, form, folder.path().join("out"))
    };
    for ranks in [0, 3, 512] {
        assert!(matches!(shard(ranks, 16), Err(Error::Ranks { .. })));
    }
    assert!(matches!(shard(2, 0), Err(Error::Unsupported(_))));
}
