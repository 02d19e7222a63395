//! Which elements of a matrix each lane holds, and the moves between registers and panels.

use super::tile::{BY_COLUMN, BY_ROW};
use super::{BAND, Column, Element, WarpRegister};
use crate::simd::{Simd, WARP};

/// The row and column of one element of each lane.
type Places = [(u8, u16); WARP];

/// Which elements of a matrix each lane holds.
#[derive(Debug)]
pub(crate) struct Fragment {
    pub element: Element,
    /// The places of each of a lane's elements, in register order.
    pub places: Vec<Places>,
    /// The columns of the matrix.
    pub(super) width: usize,
    /// For each of a lane's elements, the indices in the panels of the four columns that the warp's
    /// lanes fill. It is empty if they do not fill whole columns.
    columns: Vec<[u16; 4]>,
}

impl Fragment {
    pub(crate) fn new(
        element: Element,
        count: usize,
        place: impl Fn(usize, usize) -> (usize, usize),
    ) -> Self {
        let narrow = |(row, column): (usize, usize)| (row as u8, column as u16);
        let places: Vec<Places> = (0..count)
            .map(|index| std::array::from_fn(|lane| narrow(place(lane, index))))
            .collect();
        let last_column = places.iter().flatten().map(|place| place.1).max();
        let mut fragment = Self {
            element,
            places,
            width: last_column.map_or(0, |last| usize::from(last) + 1),
            columns: Vec::new(),
        };
        let columns = fragment.places.iter();
        let columns = columns.map(|places| fragment.whole_columns(places));
        fragment.columns = columns.collect::<Option<_>>().unwrap_or_default();
        fragment
    }

    /// The usual layout: tiles of 8 rows, in which each group of four lanes holds a row, and each
    /// lane a `run` of adjacent elements. Tiles go down the matrix first, or else across.
    pub(crate) fn tiled(
        element: Element,
        [rows, columns]: [usize; 2],
        run: usize,
        down_first: bool,
    ) -> Self {
        let down = rows / BAND;
        let across = columns / (4 * run);
        Self::new(element, rows * columns / WARP, |lane, index| {
            let tile = index / run;
            let (y, x) = if down_first {
                (tile % down, tile / down)
            } else {
                (tile / across, tile % across)
            };
            (BAND * y + lane / 4, (4 * x + lane % 4) * run + index % run)
        })
    }

    pub(crate) fn transposed(&self) -> Self {
        Self::new(self.element, self.places.len(), |lane, index| {
            let (row, column) = self.places[index][lane];
            (column.into(), row.into())
        })
    }

    /// The registers that it takes in PTX.
    pub(crate) fn registers(&self) -> usize {
        self.places.len() / self.element.per_register()
    }

    /// The places of the elements in each of those.
    pub(crate) fn register_places(&self) -> impl Iterator<Item = &[Places]> {
        self.places.chunks(self.element.per_register())
    }

    /// The [`WarpRegister`]s that it takes.
    pub(crate) fn words(&self) -> usize {
        self.places.len() * self.element.bits() as usize / 32
    }

    /// The index in the panels of an element's column, and its row there.
    fn locate(&self, (row, column): (u8, u16)) -> (usize, usize) {
        let row = usize::from(row);
        (row / BAND * self.width + usize::from(column), row % BAND)
    }

    fn whole_columns(&self, places: &Places) -> Option<[u16; 4]> {
        let columns: [_; 4] = std::array::from_fn(|lane| self.locate(places[lane]).0);
        let is_regular = |lane: usize| self.locate(places[lane]) == (columns[lane % 4], lane / 4);
        (0..WARP)
            .all(is_regular)
            .then(|| columns.map(|index| index as u16))
    }

    /// Decodes the matrix that `registers` hold.
    #[inline(never)]
    pub(super) fn read(&self, simd: Simd, registers: &[WarpRegister], panels: &mut Vec<Column>) {
        let len = self.places.len() * WARP / BAND;
        if panels.len() < len {
            panels.resize(len, Column::default());
        }
        if self.columns.is_empty() || self.element == Element::F64 {
            return self.read_by_lane(simd, registers, panels);
        }
        simd.run(
            panels.as_mut_slice(),
            #[inline(always)]
            |simd, panels| match self.element {
                // The commonest types get a loop each.
                Element::F16 => self.read_as(Element::F16, simd, registers, panels),
                Element::BF16 => self.read_as(Element::BF16, simd, registers, panels),
                Element::F32 => self.read_as(Element::F32, simd, registers, panels),
                other => self.read_as(other, simd, registers, panels),
            },
        );
    }

    #[inline(always)]
    fn read_as(
        &self,
        element: Element,
        simd: Simd,
        registers: &[WarpRegister],
        panels: &mut [Column],
    ) {
        let parts = self.columns.chunks_exact(element.per_register());
        for (register, parts) in registers.iter().zip(parts) {
            let lanes = simd.permute(register, &BY_COLUMN);
            for (columns, part) in parts.iter().zip(0..) {
                let values = element.decode(simd, &lanes, part * element.bits());
                for (&column, values) in columns.iter().zip(values.as_chunks().0) {
                    panels[usize::from(column)].0 = *values;
                }
            }
        }
    }

    #[inline(never)]
    fn read_by_lane(&self, simd: Simd, registers: &[WarpRegister], panels: &mut [Column]) {
        let count = self.element.per_register();
        for (index, places) in self.places.iter().enumerate() {
            let values = if self.element == Element::F64 {
                let [low, high] = &registers.as_chunks().0[index];
                let bits = |lane: usize| u64::from(high[lane]) << 32 | u64::from(low[lane]);
                std::array::from_fn(|lane| f64::from_bits(bits(lane)))
            } else {
                let shift = (index % count) as u32 * self.element.bits();
                self.element.decode(simd, &registers[index / count], shift)
            };
            for (&place, value) in places.iter().zip(values) {
                let (column, row) = self.locate(place);
                panels[column].0[row] = value;
            }
        }
    }

    /// Rounds a matrix of sums into `registers`.
    #[inline(never)]
    pub(super) fn write(
        &self,
        simd: Simd,
        panels: &[Column],
        saturate: bool,
        registers: &mut [WarpRegister],
    ) {
        if self.columns.is_empty() || self.element == Element::F64 {
            return self.write_by_lane(panels, saturate, registers);
        }
        simd.run(
            registers,
            #[inline(always)]
            |simd, registers| match self.element {
                Element::F32 => self.write_as(Element::F32, simd, panels, false, registers),
                other => self.write_as(other, simd, panels, saturate, registers),
            },
        );
    }

    #[inline(always)]
    fn write_as(
        &self,
        element: Element,
        simd: Simd,
        panels: &[Column],
        saturate: bool,
        registers: &mut [WarpRegister],
    ) {
        let parts = self.columns.chunks_exact(element.per_register());
        for (register, parts) in registers.iter_mut().zip(parts) {
            let mut lanes = [0; WARP];
            for (columns, part) in parts.iter().zip(0..) {
                let mut sums = [0.0; WARP];
                for (&column, sums) in columns.iter().zip(sums.as_chunks_mut().0) {
                    *sums = panels[usize::from(column)].0;
                }
                element.encode(&sums, saturate, part, &mut lanes);
            }
            *register = simd.permute(&lanes, &BY_ROW);
        }
    }

    #[inline(never)]
    fn write_by_lane(&self, panels: &[Column], saturate: bool, registers: &mut [WarpRegister]) {
        let count = self.element.per_register();
        registers.fill([0; WARP]);
        for (index, places) in self.places.iter().enumerate() {
            let sums = places.map(|place| {
                let (column, row) = self.locate(place);
                panels[column].0[row]
            });
            if self.element == Element::F64 {
                let half = |shift: u32| sums.map(|sum| (sum.to_bits() >> shift) as u32);
                registers.as_chunks_mut().0[index] = [half(0), half(32)];
            } else {
                let part = (index % count) as u32;
                self.element
                    .encode(&sums, saturate, part, &mut registers[index / count]);
            }
        }
    }
}
