//! The driver's names for the formats of texels.

use std::sync::Once;

use anywarp_sys::ArrayFormat as F;
use anywarp_vm::{ChannelKind, TexelFormat};

use crate::{Result, valid};

/// A format in which integers are read as integers.
pub(crate) fn texel_format(format: F, channels: u32) -> Result<TexelFormat> {
    let Some(bytes) = format.channel_bytes() else {
        // The block-compressed, planar and packed formats come after `FLOAT`.
        valid(format.0 > F::FLOAT.0)?;
        static TOLD: Once = Once::new();
        let what = "block-compressed, planar and packed texels";
        return Err(crate::unserved::refuse(what, &TOLD));
    };
    let kind = match format {
        F::UNSIGNED_INT8 | F::UNSIGNED_INT16 | F::UNSIGNED_INT32 => ChannelKind::Unsigned,
        F::SIGNED_INT8 | F::SIGNED_INT16 | F::SIGNED_INT32 => ChannelKind::Signed,
        F::HALF | F::FLOAT => ChannelKind::Float,
        _ if format.0 < F::SNORM_INT8X1.0 => ChannelKind::UnsignedNormalised,
        _ => ChannelKind::SignedNormalised,
    };
    // Normalised formats come in threes, for 1, 2 and 4 channels.
    let implied = (format.0.checked_sub(F::UNORM_INT8X1.0)).map(|index| 1 << (index % 3));
    valid(matches!(channels, 1 | 2 | 4) && implied.is_none_or(|implied| implied == channels))?;
    Ok(TexelFormat {
        kind,
        bits: 8 * bytes as u32,
        channels,
    })
}
