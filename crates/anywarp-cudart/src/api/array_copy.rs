//! Copies to and from arrays, in which columns and widths are in bytes.

use super::array::{descriptor_of, texel_bytes};
use super::copy::Direction;
use super::copy_3d::{array_side, memory_side, submit};
use super::prelude::*;

/// One end of a copy.
#[derive(Clone, Copy)]
enum End {
    Memory { address: DevicePtr, pitch: usize },
    Array { array: Array, x: usize, y: usize },
}

impl End {
    fn array(array: Array, x: usize, y: usize) -> Self {
        Self::Array { array, x, y }
    }

    fn pitched(address: DevicePtr, pitch: usize) -> Self {
        Self::Memory { address, pitch }
    }

    fn for_driver(self, memory_type: MemoryType, width: usize) -> Result<Memcpy3dSide> {
        match self {
            Self::Array { array, x, y } => array_side(array, [x, y, 0], memory_type),
            Self::Memory { pitch, .. } if pitch < width => Err(Error::INVALID_PITCH),
            Self::Memory { address, pitch } => Ok(memory_side(address, pitch, memory_type)),
        }
    }
}

#[derive(Clone, Copy)]
struct Ends {
    dst: End,
    src: End,
    direction: Direction,
}

impl Ends {
    fn new(dst: End, src: End, direction: Direction) -> Self {
        Self {
            dst,
            src,
            direction,
        }
    }

    /// # Safety
    ///
    /// Host memory at either end must be valid for the copy.
    unsafe fn copy_rows(
        self,
        driver: &Table,
        width: usize,
        height: usize,
        stream: Option<Stream>,
    ) -> Result {
        let (from, to) = self.direction.ends()?;
        let copy = Memcpy3d {
            src: self.src.for_driver(from, width)?,
            dst: self.dst.for_driver(to, width)?,
            width_bytes: width,
            height,
            depth: 1,
        };
        // SAFETY: the contract is the same.
        unsafe { submit(driver, &copy, stream) }
    }

    /// Copies bytes that run on from the end of each row of an array to the start of the next.
    ///
    /// # Safety
    ///
    /// As for [`Self::copy_rows`].
    unsafe fn copy_bytes(self, driver: &Table, bytes: usize, stream: Option<Stream>) -> Result {
        let dst = Run::new(driver, self.dst, bytes)?;
        let src = Run::new(driver, self.src, bytes)?;
        let mut done = 0;
        while done < bytes {
            let left = bytes - done;
            let width = left.min(dst.room(done)).min(src.room(done));
            let is_whole = |run: &Run| run.row_bytes.is_none_or(|row| row == width);
            let height = if is_whole(&dst) && is_whole(&src) {
                left / width
            } else {
                1
            };
            let piece = Self::new(dst.at(done, width), src.at(done, width), self.direction);
            // SAFETY: the piece is part of the caller's copy.
            unsafe { piece.copy_rows(driver, width, height, stream) }?;
            done += width * height;
        }
        Ok(())
    }
}

/// One end of [`Ends::copy_bytes`], which has room for all of them.
struct Run {
    start: End,
    /// `None` for memory, which has no rows.
    row_bytes: Option<usize>,
}

impl Run {
    fn new(driver: &Table, start: End, bytes: usize) -> Result<Self> {
        let End::Array { array, x, y } = start else {
            let row_bytes = None;
            return Ok(Self { start, row_bytes });
        };
        let descriptor = descriptor_of(driver, array)?;
        let row = descriptor.width * texel_bytes(&descriptor)?;
        let rows = descriptor.height.max(1);
        valid(x < row && y < rows && bytes <= (rows - y) * row - x)?;
        let row_bytes = Some(row);
        Ok(Self { start, row_bytes })
    }

    /// The end of a piece that starts `offset` bytes on, and whose rows have this width.
    fn at(&self, offset: usize, width: usize) -> End {
        let row = self.row_bytes.unwrap_or(usize::MAX);
        match self.start {
            End::Array { array, x, y } => {
                End::array(array, (x + offset) % row, y + (x + offset) / row)
            }
            End::Memory { address, .. } => End::pitched(address.wrapping_add(offset as u64), width),
        }
    }

    /// The bytes from `offset` to the end of its row.
    fn room(&self, offset: usize) -> usize {
        match (self.at(offset, 0), self.row_bytes) {
            (End::Array { x, .. }, Some(row)) => row - x,
            _ => usize::MAX,
        }
    }
}

/// Exports a copy, its `Async` form if it has one, and the per-thread variants of both.
macro_rules! array_copies {
    ($(
        [$symbol:ident $(, $async_symbol:ident)?] $arguments:tt
            = $method:ident $sizes:tt, $ends:expr;
    )*) => {$(
        array_copies!(@one $symbol ptds $arguments [] $method $sizes $ends, None);
        $(array_copies!(
            @one $async_symbol ptsz $arguments [stream] $method $sizes $ends, Some(stream)
        );)?
    )*};
    (
        @one $symbol:ident $suffix:ident ($($argument:ident: $type:ty),*) [$($stream:ident)?]
        $method:ident ($($size:ident),*) $ends:expr, $queued:expr
    ) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($argument: $type),* $(, $stream: Stream)?) -> Error {
            let ends = $ends;
            let queued = $queued;
            // SAFETY: the API's contract makes each of the caller's pointers valid.
            in_context(|driver| unsafe { ends.$method(driver, $($size,)* queued) })
        }

        per_thread_variants!($symbol + $suffix ($($argument: $type),* $(, $stream: Stream)?););
    };
}

array_copies! {
    [cudaMemcpy2DToArray, cudaMemcpy2DToArrayAsync](
        dst: Array, x: usize, y: usize, src: DevicePtr, pitch: usize, width: usize, height: usize,
        direction: Direction
    ) = copy_rows(width, height),
        Ends::new(End::array(dst, x, y), End::pitched(src, pitch), direction);

    [cudaMemcpy2DFromArray, cudaMemcpy2DFromArrayAsync](
        dst: DevicePtr, pitch: usize, src: Array, x: usize, y: usize, width: usize, height: usize,
        direction: Direction
    ) = copy_rows(width, height),
        Ends::new(End::pitched(dst, pitch), End::array(src, x, y), direction);

    [cudaMemcpy2DArrayToArray](
        dst: Array, dst_x: usize, dst_y: usize, src: Array, src_x: usize, src_y: usize,
        width: usize, height: usize, direction: Direction
    ) = copy_rows(width, height),
        Ends::new(End::array(dst, dst_x, dst_y), End::array(src, src_x, src_y), direction);

    [cudaMemcpyToArray, cudaMemcpyToArrayAsync](
        dst: Array, x: usize, y: usize, src: DevicePtr, bytes: usize, direction: Direction
    ) = copy_bytes(bytes),
        Ends::new(End::array(dst, x, y), End::pitched(src, 0), direction);

    [cudaMemcpyFromArray, cudaMemcpyFromArrayAsync](
        dst: DevicePtr, src: Array, x: usize, y: usize, bytes: usize, direction: Direction
    ) = copy_bytes(bytes),
        Ends::new(End::pitched(dst, 0), End::array(src, x, y), direction);

    [cudaMemcpyArrayToArray](
        dst: Array, dst_x: usize, dst_y: usize, src: Array, src_x: usize, src_y: usize,
        bytes: usize, direction: Direction
    ) = copy_bytes(bytes),
        Ends::new(End::array(dst, dst_x, dst_y), End::array(src, src_x, src_y), direction);
}
