//! Where an access to a surface goes.

use super::{Texture, TextureShape};
use crate::ReportKind;
use crate::ir::{Boundary, SurfaceAccess};

impl Texture {
    /// The address of an access, or `None` if it is left out. The faces of a cubemap count as layers.
    pub(crate) fn surface_address(
        &self,
        access: SurfaceAccess,
        layer: u32,
        [x, y, z]: [i32; 3],
    ) -> Result<Option<u64>, (ReportKind, String)> {
        let level = &self.levels[0];
        let [width, rows, planes] = level.size.map(i64::from);
        let row_bytes = width * i64::from(self.format.bytes());
        let size = i64::from(access.size.map_or(self.format.bytes(), u32::from));
        let byte = i64::from(x) * if access.counts_texels { size } else { 1 };
        let plane = match self.shape {
            TextureShape::Volume => i64::from(z),
            _ => i64::from(layer),
        };
        let describe = || format!("{size}-byte access at byte {byte}, row {y}, plane {plane}");
        if byte % size != 0 {
            let message = format!(
                "{} of a surface, which is not aligned to {size}",
                describe()
            );
            return Err((ReportKind::Misaligned, message));
        }
        let wanted = [byte / size, y.into(), plane];
        let counts = [row_bytes / size, rows, planes];
        let nearest: [i64; 3] =
            std::array::from_fn(|axis| wanted[axis].min(counts[axis] - 1).max(0));
        let has_room = size <= row_bytes;
        match access.boundary {
            _ if nearest == wanted && has_room => {}
            Boundary::Clamp if has_room => {}
            Boundary::Clamp | Boundary::Zero => return Ok(None),
            Boundary::Trap => {
                let message = format!(
                    "{} of a surface of {row_bytes} bytes by {rows} by {planes}",
                    describe()
                );
                return Err((ReportKind::OutOfBounds, message));
            }
        }
        let [column, row, plane] = nearest;
        let byte = (column * size) as u64;
        Ok(Some(level.address_of(byte, row as u32, plane as u32)))
    }
}
