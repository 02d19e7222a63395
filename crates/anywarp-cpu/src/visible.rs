//! Which devices `cuInit` lists, given `ANYWARP_CPU_DEVICES` and `CUDA_VISIBLE_DEVICES`.

use anywarp_sys::{Device, Status, Uuid, VisibleDevice};

use crate::{Result, require};

/// The physical number of each device to list, in order. Without a `count`, the variable is
/// probably meant for the machine's real GPUs, so one device stands for whichever it names.
pub(crate) fn list(count: Option<u32>, visible: Option<&[VisibleDevice]>) -> Result<Vec<Device>> {
    let all = 0..count.unwrap_or(1) as Device;
    let listed: Vec<_> = match (count, visible) {
        (_, Some([])) => Vec::new(),
        (None, _) | (_, None) => all.collect(),
        (Some(_), Some(entries)) => entries
            .iter()
            .map_while(|entry| {
                let mut named = all.clone().filter(|&device| names(entry, device));
                named.next().filter(|_| named.next().is_none())
            })
            .collect(),
    };
    require(!listed.is_empty(), Status::NO_DEVICE)?;
    let is_repeat = |index: usize| listed[..index].contains(&listed[index]);
    require(!(0..listed.len()).any(is_repeat), Status::INVALID_DEVICE)?;
    Ok(listed)
}

fn names(entry: &VisibleDevice, physical: Device) -> bool {
    match entry {
        &VisibleDevice::Ordinal(ordinal) => ordinal == physical as u32,
        VisibleDevice::Uuid(start) => format!("GPU-{}", uuid(physical)).starts_with(start),
    }
}

pub(crate) fn uuid(physical: Device) -> Uuid {
    let mut bytes = *b"anywarp cpu ....";
    bytes[12..].copy_from_slice(&physical.to_be_bytes());
    Uuid { bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(count: Option<u32>, visible: &str) -> Result<Vec<Device>> {
        list(count, Some(&VisibleDevice::parse_list(visible)))
    }

    #[test]
    fn the_variable_picks_and_orders_devices() {
        assert_eq!(list(Some(3), None), Ok(vec![0, 1, 2]));
        assert_eq!(listed(Some(4), "2"), Ok(vec![2]));
        assert_eq!(listed(Some(4), "3,0,4,1"), Ok(vec![3, 0]));
        let third = "GPU-616e7977-6172-7020-6370-752000000002";
        assert_eq!(listed(Some(4), third), Ok(vec![2]));
        assert_eq!(listed(Some(4), "1,1"), Err(Status::INVALID_DEVICE));
    }

    #[test]
    fn with_none_left_the_driver_finds_no_device() {
        assert_eq!(list(Some(0), None), Err(Status::NO_DEVICE));
        for hidden in ["", "-1", "4", "GPU-616e"] {
            assert_eq!(listed(Some(4), hidden), Err(Status::NO_DEVICE));
        }
        assert_eq!(listed(None, ""), Err(Status::NO_DEVICE));
    }

    #[test]
    fn a_choice_among_real_gpus_leaves_the_default_device() {
        assert_eq!(listed(None, "3,5"), Ok(vec![0]));
        assert_eq!(listed(None, "GPU-8932f937"), Ok(vec![0]));
    }
}
