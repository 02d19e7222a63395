//! Finds the pieces of a tensor copy. See "Tensors" in the PTX ISA.
//!
//! A box is a list of *rows*, each of adjoining elements along dimension 0. A tiled copy counts
//! through the box's other dimensions. An im2col copy has a row of channels for each pixel, and
//! walks the pixels through a bounding box, and then on to the next image. In shared memory the rows
//! follow one another, and a swizzle then permutes the granules of 16 bytes.
//!
//! Where the ISA is silent, this does what an H100 does:
//!
//! - A swizzle follows the shared address, and not the offset in the box.
//! - A row that is narrower than its swizzle still takes the swizzle's whole width.
//! - A store over the end of a row writes the whole of the granule in which the row ends.
//! - A copy faults if a dimension has more than 2<sup>31</sup> elements, though such a map can be
//!   encoded. A size of 0 stands for 2<sup>32</sup>, and so faults too.
//! - An im2col copy faults if it starts outside its bounding box, and so does a store whose bounding
//!   box reaches outside the tensor.

use super::{NAN_FILL, Piece, Planner};
use crate::exec::batch::Intent;
use crate::exec::block::ExecResult;
use crate::ir::Reg;
use crate::tensor_map::{GRANULE, MAX_RANK};
use crate::types::Space;
use crate::{ReportKind, TensorMap};

/// What the shared address of a box must be a multiple of.
const BOX_ALIGNMENT: u64 = 128;

/// The most elements in a dimension of a map that a copy can use.
const MAX_SIZE: i64 = 1 << 31;

type Coordinates = [i64; MAX_RANK];

impl Planner<'_, '_> {
    /// Reads the map at a generic address, which must suit an instruction of this rank and mode.
    pub(super) fn read_map(
        &mut self,
        address: u64,
        rank: usize,
        is_im2col: bool,
    ) -> ExecResult<TensorMap> {
        self.require_multiple("tensor map", address, TensorMap::ALIGNMENT as u64)?;
        let room = self
            .room(address, Space::Global, Intent::Read)
            .map_err(|mut report| {
                let help = "help: a tensor map must be in global or constant memory, \
                        or be a `const __grid_constant__` parameter";
                report.notes.push(help.to_owned());
                report
            })?;
        if room < TensorMap::BYTES as u64 {
            return Err(self.explain(address + room, Space::Global, Intent::Read));
        }
        self.prepare(address, TensorMap::BYTES as u64);
        // SAFETY: the segment has room for a map here, and any bytes are a valid `TensorMap`.
        let map = unsafe { self.copy.host(address).cast::<TensorMap>().read_unaligned() };
        self.copy.map = Some(address);
        self.require_multiple("tensor", map.address, GRANULE)?;
        self.accept(&map, rank, is_im2col).map_err(|problem| {
            let message = format!("a tensor copy cannot use its map: {problem}");
            self.fault(ReportKind::IllegalInstruction, message)
        })?;
        Ok(map)
    }

    /// Takes the element and the fill from a map, or says why the instruction cannot use it.
    fn accept(
        &mut self,
        map: &TensorMap,
        rank: usize,
        is_im2col: bool,
    ) -> Result<(), &'static str> {
        map.validate()?;
        if map.rank() != rank {
            return Err("the two have different numbers of dimensions");
        }
        if (map.im2col != 0) != is_im2col {
            return Err("one of the two is tiled, and the other is im2col");
        }
        if (0..rank).any(|dimension| map.size(dimension) > MAX_SIZE) {
            return Err("a dimension has no elements, or more than 2^31");
        }
        if map.interleave != 0 {
            return Err("the CPU device does not support interleaved layouts");
        }
        let element = &mut self.copy.element;
        *element = map.element().expect("a valid map has a type");
        element.rounds &= self.bulk.to == Space::Shared;
        if self
            .bulk
            .reduction
            .is_some_and(|update| !update.reduces(element.ty))
        {
            return Err("this reduction does not take its type");
        }
        self.copy.fill = if map.fill == 0 { 0 } else { NAN_FILL };
        Ok(())
    }

    /// Adds the pieces of a box. `operands` are its coordinates, and then any im2col offsets.
    pub(super) fn add_box(&mut self, map: &TensorMap, shared: u64, operands: &[Reg]) -> ExecResult {
        let rank = map.rank();
        let mut start = Coordinates::default();
        let mut offsets = Coordinates::default();
        for (coordinate, &reg) in start.iter_mut().zip(&operands[..rank]) {
            *coordinate = (self.operand(reg) as i32).into();
        }
        for (offset, &reg) in offsets[1..].iter_mut().zip(&operands[rank..]) {
            *offset = (self.operand(reg) as u16).into();
        }
        let size = self.copy.element.ty.bytes() as i64;
        self.require_multiple("box in shared memory", shared, BOX_ALIGNMENT)?;
        let stores = self.bulk.to == Space::Global;
        check_start(map, &start, &offsets, stores).map_err(|problem| {
            let message = format!(
                "a tensor copy cannot start at {:?}: {problem}",
                &start[..rank]
            );
            self.fault(ReportKind::IllegalInstruction, message)
        })?;

        let row_bytes = u64::from(map.box_sizes[0]) * size as u64;
        let pitch = row_bytes.max(map.swizzle_bytes());
        self.copy.bytes = row_bytes * map.rows();
        let mut position = start;
        for index in 0..map.rows() {
            let row = Row {
                shared: shared + index * pitch,
                global: row_address(map, &position, &offsets),
                first: start[0] * size,
                len: row_bytes as i64,
            };
            self.add_row(map, &row)?;
            advance(map, &start, &mut position);
        }
        Ok(())
    }

    fn add_row(&mut self, map: &TensorMap, row: &Row) -> ExecResult {
        let loads = self.bulk.to == Space::Shared;
        let mut width = map.size(0) * self.copy.element.ty.bytes() as i64;
        let Some(global) = row.global else {
            return if loads {
                self.add_span(map, row.shared, None, row.len)
            } else {
                Ok(())
            };
        };
        if !loads && row.first < width && width < row.first + row.len {
            width += self.overhang(global.wrapping_add_signed(width))?;
        }
        let begin = (-row.first).clamp(0, row.len);
        let end = (width - row.first).clamp(begin, row.len);
        if loads {
            self.add_span(map, row.shared, None, begin)?;
        }
        let inside = global.wrapping_add_signed(row.first + begin);
        self.add_span(map, row.shared + begin as u64, Some(inside), end - begin)?;
        if loads {
            self.add_span(map, row.shared + end as u64, None, row.len - end)?;
        }
        Ok(())
    }

    /// How many bytes a store writes past a row that ends at `end`. Those past the allocation are
    /// left out, since on a GPU they would land in its padding.
    fn overhang(&mut self, end: u64) -> ExecResult<i64> {
        let room = self.room(end.wrapping_sub(1), Space::Global, Intent::Write)?;
        Ok((end.wrapping_neg() % GRANULE).min(room - 1) as i64)
    }

    /// Adds bytes that adjoin in the tensor, and in shared memory until they are swizzled.
    fn add_span(
        &mut self,
        map: &TensorMap,
        shared: u64,
        global: Option<u64>,
        len: i64,
    ) -> ExecResult {
        let len = len as u64;
        let mut done = 0;
        while done < len {
            let address = shared + done;
            let part = match map.swizzle {
                0 => len,
                _ => (len - done).min(GRANULE - address % GRANULE),
            };
            let swizzled = address ^ (address >> 3 & (map.swizzle_bytes() - GRANULE));
            let global = global.map(|global| global.wrapping_add(done));
            let (from, to) = match global {
                Some(global) if self.bulk.to == Space::Global => (Some(swizzled), global),
                _ => (global, swizzled),
            };
            self.add(Piece {
                from,
                to,
                len: part,
            })?;
            done += part;
        }
        Ok(())
    }
}

/// One row of a box.
struct Row {
    shared: u64,
    /// Where the tensor's row starts; `None` if the tensor has no such row.
    global: Option<u64>,
    /// The bytes of the tensor's row that the box covers, which may lie outside it.
    first: i64,
    len: i64,
}

/// Says why a copy cannot have these operands. A GPU faults on all but an offset that is too large,
/// which gives it other pixels.
fn check_start(
    map: &TensorMap,
    start: &Coordinates,
    offsets: &Coordinates,
    stores: bool,
) -> Result<(), &'static str> {
    let size = map.element().map_or(1, |element| element.ty.bytes()) as i64;
    if !((start[0] * size) as u64).is_multiple_of(GRANULE) {
        return Err("its first coordinate is not a multiple of 16 bytes");
    }
    if stores && start.iter().any(|&coordinate| coordinate < 0) {
        return Err("it is a store, and starts before its tensor");
    }
    if map.im2col == 0 {
        return Ok(());
    }
    for dimension in 1..map.rank() - 1 {
        let bounds = map.bounding_box(dimension);
        if !bounds.contains(&start[dimension]) {
            return Err("that pixel is outside the bounding box");
        }
        if stores && (bounds.start < 0 || bounds.end > map.size(dimension)) {
            return Err("it is a store, and its bounding box reaches outside the tensor");
        }
        if offsets[dimension] >> map.spatial_bits() != 0 {
            return Err("an offset is over 255 in 4 dimensions, or over 31 in 5");
        }
    }
    Ok(())
}

fn row_address(map: &TensorMap, position: &Coordinates, offsets: &Coordinates) -> Option<u64> {
    (1..map.rank()).try_fold(map.address, |address, dimension| {
        let coordinate = position[dimension] + offsets[dimension];
        let distance = (coordinate as u64).wrapping_mul(map.strides[dimension - 1]);
        (0..map.size(dimension))
            .contains(&coordinate)
            .then(|| address.wrapping_add(distance))
    })
}

/// Moves to the next row, as an odometer does. The last dimension never wraps.
fn advance(map: &TensorMap, start: &Coordinates, position: &mut Coordinates) {
    for dimension in 1..map.rank() {
        position[dimension] += i64::from(map.steps[dimension]);
        if dimension + 1 == map.rank() {
            return;
        }
        let range = match map.im2col {
            0 => start[dimension]..start[dimension] + i64::from(map.box_sizes[dimension]),
            _ => map.bounding_box(dimension),
        };
        if position[dimension] < range.end {
            return;
        }
        position[dimension] = range.start;
    }
}
