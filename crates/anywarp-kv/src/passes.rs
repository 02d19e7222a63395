//! Divides a transfer between caches with a page format into one pass for each field.

use smallvec::{SmallVec, smallvec};

use crate::engine::{CopyJob, Extent, Side};
use crate::layout::{Field, Page, SWIZZLED_TOKENS};
use crate::{Error, Result};

/// Jobs that together make one transfer.
pub(crate) type Passes = SmallVec<[CopyJob; 1]>;

impl CopyJob {
    /// Calls `visit` with each of [`CopyJob::passes`]. Most jobs are their own only pass, and are
    /// then not copied.
    pub(crate) fn for_each_pass(&self, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        match (self.src.page, self.dst.page) {
            (None, None) => visit(self),
            _ => self.passes()?.iter().try_for_each(visit),
        }
    }

    /// The jobs that move this one's rows, or an error if that would part values from their scales.
    /// The sides must have their slots. Scales come first, since they are the smaller field.
    pub(crate) fn passes(&self) -> Result<Passes> {
        let (src, dst) = match (self.src.page, self.dst.page) {
            (None, None) => return Ok(smallvec![*self]),
            (Some(src), Some(dst)) => (src, dst),
            _ if self.wide_side_of_int8().is_some() => return Ok(smallvec![*self]),
            (Some(_), None) | (None, Some(_)) => {
                let rule = "only one of the caches has a page format; give both theirs with \
                            `Layout::with_format`, so that the scales stay with their values";
                return Err(Error::Layout(rule.into()));
            }
        };
        if src.width(Field::Scales) != dst.width(Field::Scales) {
            return Err(Error::Mismatch {
                what: "bytes of scales in a head",
                src: src.width(Field::Scales),
                dst: dst.width(Field::Scales),
            });
        }
        self.check_swizzle(&src, &dst)?;
        if (src.has_whole_rows() && dst.has_whole_rows()) || self.copies_whole_pages(&src, &dst) {
            return Ok(smallvec![*self]);
        }
        let pass = |field| Self {
            src: self.src.field(&src, field),
            dst: self.dst.field(&dst, field),
            extent: Extent {
                head_dim: src.width(field),
                ..self.extent
            },
            ..*self
        };
        Ok(smallvec![pass(Field::Scales), pass(Field::Values)])
    }

    /// A swizzle only reorders bytes within a group of tokens, so whole groups move as plain rows.
    fn check_swizzle(&self, src: &Page, dst: &Page) -> Result<()> {
        let rule = if src.is_swizzled() != dst.is_swizzled() {
            "only one of the caches has swizzled scales, and a transfer cannot change that"
        } else if src.is_swizzled() && !self.has_whole_groups_of(SWIZZLED_TOKENS) {
            "swizzled scales move in groups of 4 tokens, so choose blocks, or a range of tokens \
             that starts and ends at a multiple of 4, and no slots"
        } else {
            return Ok(());
        };
        Err(Error::Layout(rule.into()))
    }

    /// Whether each page goes to a page just like it, so that no byte changes its place in one.
    fn copies_whole_pages(&self, src: &Page, dst: &Page) -> bool {
        let heads = [self.src.first.head, self.dst.first.head, self.extent.heads];
        let has_same_order = |part: usize| self.src.parts[part].token == self.dst.parts[part].token;
        src == dst
            && self.has_whole_groups_of(src.tokens)
            && heads.iter().all(|count| count.is_multiple_of(src.heads))
            && (0..self.extent.parts).all(has_same_order)
    }

    fn has_whole_groups_of(&self, tokens: usize) -> bool {
        let starts_group =
            |side: &Side| !side.slots.exists() && side.first.token.is_multiple_of(tokens);
        starts_group(&self.src)
            && starts_group(&self.dst)
            && self.extent.tokens.is_multiple_of(tokens)
    }
}

impl Side {
    /// One field of this side, as a cache of plain bytes.
    fn field(self, page: &Page, field: Field) -> Self {
        Self {
            parts: self.parts.map(|rows| page.strides(field, rows)),
            page: None,
            ..self
        }
    }
}
