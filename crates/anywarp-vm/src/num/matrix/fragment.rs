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

    /// Makes `panels` as long as this matrix needs.
    pub(super) fn size(&self, panels: &mut Vec<Column>) {
        panels.resize(self.places.len() * WARP / BAND, Column::default());
    }

    /// Decodes the matrix that `registers` hold.
    #[inline(never)]
    pub(super) fn read(&self, simd: Simd, registers: &[WarpRegister], panels: &mut Vec<Column>) {
        self.size(panels);
        if self.element == Element::F64 {
            for (index, [low, high]) in registers.as_chunks().0.iter().enumerate() {
                let bits = |lane: usize| u64::from(high[lane]) << 32 | u64::from(low[lane]);
                let values = std::array::from_fn(|lane| f64::from_bits(bits(lane)));
                self.scatter(index, &values, panels);
            }
            return;
        }
        simd.run(
            panels.as_mut_slice(),
            #[inline(always)]
            |simd, panels| {
                let count = self.element.per_register();
                let bits = self.element.bits();
                for (number, register) in registers.iter().enumerate() {
                    let lanes = simd.permute(register, &BY_COLUMN);
                    for part in 0..count {
                        let index = number * count + part;
                        let values = self.element.decode(simd, &lanes, part as u32 * bits);
                        let Some(columns) = self.columns.get(index) else {
                            self.scatter(index, &reorder(values, &BY_ROW), panels);
                            continue;
                        };
                        for (&column, values) in columns.iter().zip(values.as_chunks().0) {
                            panels[usize::from(column)].0 = *values;
                        }
                    }
                }
            },
        );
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
        if self.element == Element::F64 {
            for (index, [low, high]) in registers.as_chunks_mut().0.iter_mut().enumerate() {
                let bits = self.gather(index, panels).map(f64::to_bits);
                *low = bits.map(|bits| bits as u32);
                *high = bits.map(|bits| (bits >> 32) as u32);
            }
            return;
        }
        simd.run(
            registers,
            #[inline(always)]
            |simd, registers| {
                let count = self.element.per_register();
                for (number, register) in registers.iter_mut().enumerate() {
                    let mut lanes = [0; WARP];
                    for part in 0..count {
                        let index = number * count + part;
                        let mut sums = [0.0; WARP];
                        if let Some(columns) = self.columns.get(index) {
                            for (&column, sums) in columns.iter().zip(sums.as_chunks_mut().0) {
                                *sums = panels[usize::from(column)].0;
                            }
                        } else {
                            sums = reorder(self.gather(index, panels), &BY_COLUMN);
                        }
                        let encoded = self.element.encode(&sums, saturate);
                        for lane in 0..WARP {
                            lanes[lane] |= encoded[lane] << (16 * part);
                        }
                    }
                    *register = simd.permute(&lanes, &BY_ROW);
                }
            },
        );
    }

    /// Puts element `index` of each lane in its place.
    #[inline(never)]
    fn scatter(&self, index: usize, values: &[f64; WARP], panels: &mut [Column]) {
        for (&place, &value) in self.places[index].iter().zip(values) {
            let (column, row) = self.locate(place);
            panels[column].0[row] = value;
        }
    }

    /// Element `index` of each lane.
    #[inline(never)]
    fn gather(&self, index: usize, panels: &[Column]) -> [f64; WARP] {
        self.places[index].map(|place| {
            let (column, row) = self.locate(place);
            panels[column].0[row]
        })
    }
}

#[inline(never)]
fn reorder(values: [f64; WARP], order: &[u32; WARP]) -> [f64; WARP] {
    order.map(|lane| values[lane as usize])
}
