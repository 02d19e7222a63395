//! The methods of slices that take ranges, make arrays, search and select.

fn digest(words: &[u64]) -> u64 {
    words.iter().fold(words.len() as u64, |sum, word| sum * 31 + word)
}

/// Up to 16 small numbers, of which many are equal.
fn digits(x: &[u64]) -> ([u64; 16], usize) {
    let digits = std::array::from_fn(|at| x[at % 3] >> (3 * (at / 3)) & 7);
    (digits, x[3] as usize % 17)
}

fn halved(word: u64) -> Result<u64, u64> {
    if word % 2 == 0 { Ok(word / 2) } else { Err(word) }
}

fn quartered(word: u64) -> Result<u64, u64> {
    Ok(halved(halved(word)?)? + 1)
}

pub fn ranges_are_got(x: &[u64], out: &mut [u64]) {
    let (a, b) = (x[0] as usize, x[1] as usize);
    out[0] = x.get(a..).map_or(1, digest);
    out[1] = x.get(..b).map_or(1, digest);
    out[2] = x.get(a..=b).map_or(1, digest);
    out[3] = x.get(..=b).map_or(1, digest);
    out[4] = x.get(..).map_or(1, digest);
    if let Some(part) = out[8..12].get_mut(a..) {
        part.fill_with(|| 5);
    }
    out[5] = x.split_at_checked(a).map_or(1, |(left, right)| digest(left) ^ digest(right));
    out[6] = x.iter().rposition(|word| word % 3 == 0).map_or(9, |at| at as u64);
    out[7] = x.starts_with(&x[2..][..a % 3]) as u64 + 2 * x.ends_with(&x[..b % 5]) as u64;
}

pub fn slices_become_arrays(x: &[u64], out: &mut [u64]) {
    let (digits, len) = digits(x);
    let digits = &digits[..len];
    let (triples, rest) = digits.as_chunks::<3>();
    out[0] = triples.iter().map(|[a, b, c]| a * 64 + b * 8 + c).sum::<u64>() + digest(rest);
    out[1] = digest(triples.as_flattened());
    let (rest, pairs) = digits.as_rchunks::<2>();
    out[2] = pairs.first().map_or(1, |pair| digest(pair)) + digest(rest);
    out[3] = digits.first_chunk::<4>().map_or(1, |&[a, .., d]| a * 8 + d);
    out[4] = digits.last_chunk::<5>().map_or(1, |chunk| digest(chunk));
    if let Some((&[a, b], rest)) = digits.split_first_chunk::<2>() {
        out[5] = a * 8 + b + digest(rest);
    }
    out[6] = digits.split_last_chunk::<3>().map_or(1, |(rest, last)| digest(rest) + last[1]);
    let chunks = digits.chunks_exact(x[0] as usize % 4 + 1);
    out[7] = digest(chunks.remainder()) + chunks.len() as u64;
    out[8] = digits.rchunks(3).map(digest).fold(0, |sum, it| sum * 3 + it);
    let (pairs, rest) = out[16..16 + len].as_chunks_mut::<2>();
    pairs.fill([x[0], x[1]]);
    pairs.as_flattened_mut().reverse();
    rest.fill(3);
    if let Some(first) = out[40..40 + len].first_chunk_mut() {
        *first = [1, 2, 3];
    }
    let mut grid = [[0; 2]; 3];
    grid.as_flattened_mut()[x[2] as usize % 6] = 1;
    out[9] = digest(&grid[1]);
}

pub fn sorted_slices_are_searched(x: &[u64], out: &mut [u64]) {
    let (mut digits, len) = digits(x);
    let digits = &mut digits[..len];
    out[0] = digits.is_sorted() as u64 + 2 * digits.is_sorted_by_key(|it| it / 7) as u64;
    digits.sort_unstable_by_key(|it| *it);
    let wanted = x[0] % 9;
    out[1] = match digits.binary_search(&wanted) {
        Ok(at) => at as u64,
        Err(at) => 100 + at as u64,
    };
    let mut seen = 0;
    let found = digits.binary_search_by(|it| {
        seen = seen * 8 + it;
        it.cmp(&wanted)
    });
    out[2] = seen + found.is_ok() as u64;
    let at = digits.binary_search_by_key(&(wanted / 2), |it| it / 2).unwrap_or_else(|at| at);
    out[3] = at as u64;
    out[4] = digits.is_sorted_by(|a, b| a < b) as u64;
}

pub fn results_have_errors(x: &[u64], out: &mut [u64]) {
    out[0] = quartered(x[0]).map_or_else(|error| error ^ 1, |it| it * 3);
    out[1] = halved(x[1]).map_err(|error| error as u8).err().map_or(300, u64::from);
    out[2] = halved(x[2]).or_else(|error| halved(error / 2)).and(halved(x[0])).unwrap_or_default();
    out[3] = (x.get(x[0] as usize).ok_or(4u8) == Err(4)) as u64;
    out[4] = halved(x[3]).expect("an even word");
}

pub fn elements_are_moved(x: &[u64], out: &mut [u64]) {
    let (digits, _) = digits(x);
    out[..16].copy_from_slice(&digits);
    let (left, right) = out.split_at_mut(8);
    left[..3].swap_with_slice(&mut right[..3]);
    if let Some((first, rest)) = out.split_first_mut() {
        *first += rest[0];
    }
    out[..16].copy_within(..=2, 13);
    out[..16].copy_within(x[0] as usize % 6..x[1] as usize % 18, x[2] as usize % 8);
}

pub fn the_nth_is_selected(x: &[u64], out: &mut [u64]) {
    let (mut digits, len) = digits(x);
    let (less, nth, greater) = digits[..len].select_nth_unstable(x[0] as usize % 9);
    less.sort();
    greater.sort();
    out[..3].copy_from_slice(&[digest(less), *nth, digest(greater)]);
    out[3] = *digits.select_nth_unstable_by(5, |a, b| b.cmp(a)).1;
    out[4] = *digits.select_nth_unstable_by_key(15, |it| it ^ 5).1;
}
