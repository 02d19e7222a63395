//! The answers to `txq` and `suq`, which are an H100's. Layers count along the axis that follows the
//! texture's own.

use super::{ChannelKind, Texture, TextureShape};
use crate::ir::TextureQuery;

impl Texture {
    pub(crate) fn query(&self, query: TextureQuery, level: u32) -> u32 {
        let Some(level) = self.levels.get(level as usize) else {
            return 0;
        };
        let [width, rows, planes] = level.size;
        let is_surface = self.sampler.is_none();
        match (query, self.shape) {
            (TextureQuery::IsSigned, _) => (self.format.kind == ChannelKind::Signed).into(),
            (TextureQuery::Width, _) => width,
            (TextureQuery::Height, TextureShape::Line) if self.is_layered => planes,
            (TextureQuery::Height, TextureShape::Line) if is_surface => 0,
            (TextureQuery::Height, _) => rows,
            (TextureQuery::Depth, TextureShape::Line) => 0,
            (TextureQuery::Depth, TextureShape::Volume) => planes,
            (TextureQuery::Depth, TextureShape::Cubemap) if is_surface => planes,
            (TextureQuery::Depth, _) if self.is_layered => self.layers(),
            (TextureQuery::Depth, _) => 0,
        }
    }
}
