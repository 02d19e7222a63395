//! Converts lines between f16 or bf16 and fp8 or int8.
//!
//! Elements are gathered into small arrays, converted there by way of f32, and scattered. So the
//! arithmetic sees no strides or misaligned addresses, and the compiler can vectorise it.

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::walk::Line;
use super::{fp8, int8};
use crate::engine::CopyJob;
use crate::host_copy::{Stores, copy_here};
use crate::rows::Rows;
use crate::{Dtype, Groups};

/// The most elements of fp8 that are converted at once.
const BATCH: usize = 1024;

/// What a job does to its elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Conversion {
    /// f16 or bf16.
    wide: Dtype,
    narrow: Narrow,
    /// Whether the wide side is the source.
    is_narrowing: bool,
}

#[derive(Clone, Copy, Debug)]
enum Narrow {
    Fp8(Dtype),
    Int8(WideHead),
}

/// Where the elements of an f16 or bf16 head are.
#[derive(Clone, Copy, Debug)]
struct WideHead {
    elements: usize,
    step: usize,
    groups: Groups,
}

impl Conversion {
    pub(super) fn of(job: &CopyJob, part: usize) -> Option<Self> {
        let is_narrowing = job.src.dtype.size() > job.dst.dtype.size();
        let (wide, narrow) = match is_narrowing {
            true => (&job.src, &job.dst),
            false => (&job.dst, &job.src),
        };
        let head = WideHead {
            elements: wide.head_dim,
            step: wide.parts[part].dim,
            groups: wide.element_groups(part),
        };
        (wide.dtype != narrow.dtype).then(|| Self {
            wide: wide.dtype,
            narrow: match narrow.dtype.is_fp8() {
                true => Narrow::Fp8(narrow.dtype),
                false => Narrow::Int8(head),
            },
            is_narrowing,
        })
    }
}

/// A conversion, with one thread's arrays.
pub(super) struct Converter {
    conversion: Conversion,
    bits: Vec<u16>,
    values: Vec<f32>,
    codes: Vec<u8>,
}

impl Converter {
    pub(super) fn new(conversion: Conversion) -> Self {
        let len = match conversion.narrow {
            Narrow::Fp8(_) => BATCH,
            Narrow::Int8(head) => head.elements,
        };
        Self {
            conversion,
            bits: vec![0; len],
            values: vec![0.0; len],
            codes: vec![0; len],
        }
    }

    /// # Safety
    ///
    /// The line's runs and scales must be valid, and nothing else may be using its destination.
    pub(super) unsafe fn convert(&mut self, line: Line) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature, and the contract is otherwise the same.
            return unsafe { self.convert_with_avx2(line) };
        }
        // SAFETY: the contract is the same.
        unsafe { self.convert_line(line) }
    }

    /// All the arithmetic is inlined here, and so is compiled again with wider vectors.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn convert_with_avx2(&mut self, line: Line) {
        // SAFETY: the contract is that of `convert`.
        unsafe { self.convert_line(line) }
    }

    #[inline(always)]
    unsafe fn convert_line(&mut self, line: Line) {
        // SAFETY: the contract is that of `convert`, and each part lies within the line.
        unsafe {
            match self.conversion.narrow {
                Narrow::Fp8(dtype) => {
                    let runs_per_batch = match line.step.scale {
                        0 => (BATCH / line.run).max(1),
                        _ => 1,
                    };
                    for first in (0..line.count).step_by(runs_per_batch) {
                        let mut batch = line.skip(first);
                        batch.count = batch.count.min(runs_per_batch);
                        for start in (0..line.run).step_by(BATCH) {
                            self.convert_fp8(dtype, batch, start);
                        }
                    }
                }
                Narrow::Int8(head) => {
                    for first in 0..line.count {
                        let Line { src, dst, .. } = line.skip(first);
                        self.convert_int8(head, src, dst);
                    }
                }
            }
        }
    }

    /// Converts up to [`BATCH`] elements with one scale: those from `start` on in each run.
    #[inline(always)]
    unsafe fn convert_fp8(&mut self, dtype: Dtype, line: Line, start: usize) {
        let width = BATCH.min(line.run - start);
        let len = width * line.count;
        let bits = &mut self.bits[..len];
        let values = &mut self.values[..len];
        let codes = &mut self.codes[..len];
        let runs = |address: u64, pitch: usize, size: usize| Scattered {
            address: address + (start * size) as u64,
            pitch,
            width: width * size,
        };
        // SAFETY: the caller vouches for the runs and the scale.
        unsafe {
            let scale = (line.scale as *const f32).read();
            if self.conversion.is_narrowing {
                runs(line.src, line.step.src.bytes, 2).gather(bits);
                widen(self.conversion.wide, bits, values);
                fp8::encode(dtype, values, scale, codes);
                runs(line.dst, line.step.dst.bytes, 1).scatter(codes);
            } else {
                runs(line.src, line.step.src.bytes, 1).gather(codes);
                fp8::decode(dtype, codes, scale, bits, values);
                narrow(self.conversion.wide, values, bits);
                runs(line.dst, line.step.dst.bytes, 2).scatter(bits);
            }
        }
    }

    /// Converts the head at `src` into the head at `dst`.
    #[inline(always)]
    unsafe fn convert_int8(&mut self, head: WideHead, src: u64, dst: u64) {
        let len = head.elements;
        // SAFETY: the caller vouches for both heads. One of int8 is `len` codes and then a scale.
        unsafe {
            if self.conversion.is_narrowing {
                for (group, bits) in self.bits.chunks_mut(head.groups.size).enumerate() {
                    head.group(src, group).gather(bits);
                }
                widen(self.conversion.wide, &self.bits, &mut self.values);
                let scale = int8::quantize(&self.values, &mut self.codes);
                (dst as *mut u8).copy_from_nonoverlapping(self.codes.as_ptr(), len);
                ((dst + len as u64) as *mut f32).write_unaligned(scale);
            } else {
                let codes = std::slice::from_raw_parts(src as *const i8, len);
                let scale = ((src + len as u64) as *const f32).read_unaligned();
                int8::dequantize(codes, scale, &mut self.values);
                narrow(self.conversion.wide, &mut self.values, &mut self.bits);
                for (group, bits) in self.bits.chunks(head.groups.size).enumerate() {
                    head.group(dst, group).scatter(bits);
                }
            }
        }
    }
}

impl WideHead {
    fn group(&self, head: u64, group: usize) -> Scattered {
        let size = size_of::<u16>();
        Scattered {
            address: head + (group * self.groups.stride.bytes) as u64,
            pitch: self.step,
            width: match self.step == size {
                true => self.groups.size * size,
                false => size,
            },
        }
    }
}

/// Evenly spaced runs of `width` bytes, as many as make up some array.
struct Scattered {
    address: u64,
    pitch: usize,
    width: usize,
}

impl Scattered {
    fn to_array(&self, array: u64, bytes: usize) -> Rows {
        Rows {
            from: self.address,
            to: array,
            from_pitch: self.pitch,
            to_pitch: self.width,
            width: self.width,
            count: bytes / self.width,
        }
    }

    /// # Safety
    ///
    /// The runs must be valid.
    #[inline(always)]
    unsafe fn gather<T: bytemuck::Pod>(self, array: &mut [T]) {
        let rows = self.to_array(array.as_mut_ptr() as u64, size_of_val(array));
        // SAFETY: the rows fit the array, and the caller vouches for the runs.
        unsafe { copy_here(rows, Stores::Cached) }
    }

    /// # Safety
    ///
    /// The runs must be valid, and nothing else may be using them.
    #[inline(always)]
    unsafe fn scatter<T: bytemuck::Pod>(self, array: &[T]) {
        let rows = self.to_array(array.as_ptr() as u64, size_of_val(array));
        let reversed = Rows {
            from: rows.to,
            to: rows.from,
            from_pitch: rows.to_pitch,
            to_pitch: rows.from_pitch,
            ..rows
        };
        // SAFETY: the rows fit the array, and the caller vouches for the runs.
        unsafe { copy_here(reversed, Stores::Cached) }
    }
}

#[inline(always)]
pub(super) fn widen(dtype: Dtype, bits: &[u16], values: &mut [f32]) {
    if dtype == Dtype::F16 {
        return bits.reinterpret_cast::<f16>().convert_to_f32_slice(values);
    }
    for (value, &bits) in values.iter_mut().zip(bits) {
        *value = f32::from_bits(u32::from(bits) << 16);
    }
}

/// Rounds to the nearest, ties to even. Like the kernels, it makes every NaN the same one.
#[inline(always)]
fn narrow(dtype: Dtype, values: &mut [f32], bits: &mut [u16]) {
    const NAN: u32 = 0x7fff_ffff;
    if dtype == Dtype::F16 {
        for value in &mut *values {
            *value = f32::from_bits(if value.is_nan() { NAN } else { value.to_bits() });
        }
        return bits
            .reinterpret_cast_mut::<f16>()
            .convert_from_f32_slice(values);
    }
    for (bits, value) in bits.iter_mut().zip(values) {
        let exact = value.to_bits();
        let rounded = exact.wrapping_add(0x7fff + (exact >> 16 & 1));
        *bits = (if value.is_nan() { NAN } else { rounded } >> 16) as u16;
    }
}
