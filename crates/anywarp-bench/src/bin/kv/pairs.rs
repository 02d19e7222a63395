//! Batches of equal copies between scattered addresses.

use std::ffi::c_int;

use anyhow::Result;
use anywarp::kv::{self, Transfer};
use anywarp::{Slice, Stream};
use anywarp_meter::{Meter, ModelLoop, Pieces, TransferKind, time};

use crate::abi::{Library, check, each, time_each};
use crate::report::{Row, Target, cell, heading, size};
use crate::{Libraries, MIB};

/// The C call reads tables that are already on the device, so Rust's transfer is prepared too.
pub(crate) fn from_device_tables(meter: &mut Meter, libraries: &Libraries) -> Result<()> {
    heading("Pair copies");
    let all = 512 * MIB;
    let aligned = [4 << 10, 32 << 10, 256 << 10, 2 * MIB]
        .map(|bytes| (bytes, all, [0, 0], Target::OfCopy(0.94)));
    let awkward = [
        (256, all, [0, 0], Target::OfCopy(0.75)),
        (32 << 10, all, [1, 7], Target::OfCopy(0.75)),
        (4 << 10, all, [3, 5], Target::OfCopy(0.75)),
        (5 * MIB, 5 * MIB, [0, 0], Target::OfCopy(0.75)),
        (1000, all, [0, 0], Target::None),
        (256, all, [1, 7], Target::None),
        (64, all / 4, [0, 0], Target::None),
        (1028, all, [0, 0], Target::None),
        (656, all, [0, 0], Target::None),
        (100, all / 4, [0, 0], Target::None),
        (256 * MIB + 1, 256 * MIB + 1, [0, 0], Target::None),
    ];
    let stream = meter.stream.clone();
    let kind = TransferKind::OnDevice;
    for (bytes, total, skews, target) in aligned.into_iter().chain(awkward) {
        let count = total / bytes;
        let pieces = Pieces::new(meter, kind, bytes, count, skews);
        let (from, mut to) = meter.ends(kind);
        let [src, dst] = pieces
            .addresses(from, to.slice(..))
            .map(|list| stream.device().alloc_from(&list));
        let tables = [src?, dst?];
        let rust = if count == 1 {
            time(&stream, |call| {
                kv::copy_ranges(&stream, from, &mut to, bytes, pieces.offsets(call))
            })?
        } else {
            let mut transfer = Transfer::ranges(&stream, from, to, bytes, pieces.offsets(0))?;
            time(&stream, |_| transfer.launch(&stream))?
        };
        let c = time_each(libraries, &stream, |library, call| {
            let [src, dst] = tables
                .each_ref()
                .map(|t| t.address() + 8 * pieces.start(call) as u64);
            // SAFETY: the tables list pieces of the meter's memory, which only this stream uses.
            unsafe { (library.vectorized_copy)(src, dst, bytes, count as i32, stream.raw()) }
        })?;
        let row = Row {
            bytes: pieces.total(),
            copy: meter.ceiling(kind, pieces.total())?,
            rust,
            c,
        };
        let place = if skews == [0, 0] {
            ""
        } else {
            ", at odd addresses"
        };
        row.print(&format!("{count} of {}{place}", size(bytes)), target);
    }
    Ok(())
}

/// `memcpy_batch`, beside the Rust call that also checks and uploads its lists each time. With
/// pageable memory, Rust's call is the one under `memcpy_batch`.
pub(crate) fn from_host_tables(meter: &mut Meter, libraries: &Libraries) -> Result<()> {
    heading("memcpy_batch");
    let mut cases = vec![
        (
            TransferKind::OnDevice,
            32 << 10,
            2048,
            Target::TimesPeer(50.0),
        ),
        (TransferKind::OnDevice, 32 << 10, 64, Target::None),
        (TransferKind::OnDevice, 4 << 10, 70_000, Target::None),
    ];
    for kind in [TransferKind::Offload, TransferKind::Onboard] {
        cases.extend([4, 8, 32].map(|kib| (kind, kib << 10, 2048, Target::OfCopy(0.85))));
        let others = [
            (32 << 10, 64),
            (64 << 10, 1024),
            (128 << 10, 512),
            (2 * MIB, 32),
            (1000, 20_000),
        ];
        cases.extend(others.map(|(bytes, count)| (kind, bytes, count, Target::None)));
    }
    for kind in [TransferKind::ToPageable, TransferKind::FromPageable] {
        cases.extend(
            [(32 << 10, 2048), (2 * MIB, 32)]
                .map(|(bytes, count)| (kind, bytes, count, Target::None)),
        );
    }
    let stream = meter.stream.clone();
    for (kind, bytes, count, target) in cases {
        let pieces = Pieces::new(meter, kind, bytes, count, [0, 0]);
        let (from, mut to) = meter.ends(kind);
        let call = batch_call(&pieces, from, to.slice(..), &stream);
        let rust = match kind {
            TransferKind::ToPageable | TransferKind::FromPageable => pieces.time(meter, kind)?,
            _ => time(&stream, |call| {
                kv::copy_ranges(&stream, from, &mut to, bytes, pieces.offsets(call))
            })?,
        };
        let row = Row {
            bytes: pieces.total(),
            rust,
            c: time_each(libraries, &stream, call)?,
            copy: meter.ceiling(kind, pieces.total())?,
        };
        row.print(&format!("{kind:?}, {count} of {}", size(bytes)), target);
    }

    println!("\nThe worst decode step beside memcpy_batch, x:          C   peer");
    let mut decode = ModelLoop::decode(&stream.device(), 512 * MIB)?;
    for kind in [TransferKind::Offload, TransferKind::Onboard] {
        let pieces = Pieces::new(meter, kind, 16 << 10, 2048, [0, 0]);
        let (from, to) = meter.ends(kind);
        let call = batch_call(&pieces, from, to.into(), &stream);
        let slowdowns = each(libraries, |library| {
            let batches = || (0..16).try_for_each(|n| check(call(library, n)));
            Ok(decode.beside(&stream, batches)?.worst_step)
        })?;
        let [ours, peer] = slowdowns.map(|slowdown| cell(slowdown, 2));
        println!(
            "{:<49} {ours:>6} {peer:>6}",
            format!("{kind:?}, 2048 of 16 KiB")
        );
    }
    Ok(())
}

/// Makes a library's `n`th call of `memcpy_batch`.
fn batch_call<'a>(
    pieces: &'a Pieces,
    from: Slice<'_, u8>,
    to: Slice<'_, u8>,
    stream: &'a Stream,
) -> impl Fn(&Library, usize) -> c_int + use<'a> {
    let addresses = pieces.addresses(from, to);
    let count = pieces.offsets(0).len();
    move |library, n| {
        let [src, dst] = addresses
            .each_ref()
            .map(|list| list[pieces.start(n)..].as_ptr());
        // SAFETY: the tables list pieces of the meter's memory, which only this stream uses.
        unsafe { (library.memcpy_batch)(src, dst, pieces.total() / count, count, 0, stream.raw()) }
    }
}
