//! Directions, and the places on a cubemap's faces that they point at.

pub(super) const FACES: u32 = 6;

/// A direction as a GPU takes it: a NaN counts as zero, and so does all of an infinite direction.
pub(super) fn finite(direction: [f32; 3]) -> [f32; 3] {
    let is_infinite = direction.iter().any(|part| part.is_infinite());
    direction.map(|part| {
        if is_infinite || part.is_nan() {
            0.0
        } else {
            part
        }
    })
}

/// The face that a direction points at.
pub(super) fn face_of(direction: [f32; 3]) -> u32 {
    let [x, y, z] = direction.map(f32::abs);
    let axis = if x > y && x > z {
        0
    } else if y > z {
        1
    } else {
        2
    };
    2 * axis as u32 + u32::from(direction[axis] < 0.0)
}

/// Where a direction meets the plane of a face. The face runs from 0 to 1, and a direction of
/// no length meets its centre.
pub(super) fn project(face: u32, [x, y, z]: [f32; 3]) -> [f32; 2] {
    let [s, t, major] = match face {
        0 => [-z, -y, x],
        1 => [z, -y, -x],
        2 => [x, z, y],
        3 => [x, -z, -y],
        4 => [x, -y, z],
        _ => [-x, -y, -z],
    };
    if major == 0.0 {
        return [0.5; 2];
    }
    [s, t].map(|minor| (minor / major + 1.0) / 2.0)
}

/// The column, row and face of a texel, which may be given as just past the edge of another face.
pub(super) fn across_edges(face: u32, texel: [i64; 2], size: u32) -> [u32; 3] {
    let size = size as f32;
    let [s, t] = texel.map(|index| (2.0 * index as f32 + 1.0) / size - 1.0);
    let direction = match face {
        0 => [1.0, -t, -s],
        1 => [-1.0, -t, s],
        2 => [s, 1.0, t],
        3 => [s, -1.0, -t],
        4 => [s, -t, 1.0],
        _ => [-s, -t, -1.0],
    };
    let face = face_of(direction);
    let [column, row] = project(face, direction).map(|at| (at * size).min(size - 1.0) as u32);
    [column, row, face]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_texel_inside_a_face_stays_there() {
        for face in 0..FACES {
            assert_eq!(across_edges(face, [3, 1], 4), [3, 1, face]);
        }
    }

    #[test]
    fn a_texel_past_an_edge_is_on_the_next_face() {
        // To the right of +x is -z, and above +z is +y.
        assert_eq!(across_edges(0, [4, 3], 4), [0, 3, 5]);
        assert_eq!(across_edges(4, [0, -1], 4), [0, 3, 2]);
    }
}
