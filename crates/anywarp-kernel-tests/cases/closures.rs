//! Closures, iterators, and functions as values.

use std::cmp::Ordering;

fn twice(step: impl Fn(u64) -> u64, value: u64) -> u64 {
    step(step(value))
}

fn repeat<F>(count: u64, mut visit: F)
where
    F: FnMut(u64),
{
    for i in 0..count {
        visit(i);
    }
}

fn adder(amount: u64) -> impl Fn(u64) -> u64 {
    move |value| value + amount
}

fn odd_words(words: &[u64]) -> impl Iterator<Item = u64> {
    words.iter().copied().filter(|word| word % 2 == 1)
}

fn halved(value: u64) -> u64 {
    value / 2
}

pub fn closures_are_called(x: &[u64], out: &mut [u64]) {
    let columns = x[0] as usize % 3;
    let at = |row, column| row * columns + column;
    out[at(2, 1)] = 1;
    out[8] = twice(|value| value * x[1] + 1, x[2]) + twice(halved, x[3]);
    out[9] = adder(x[0])(adder(3)(x[1])) + (|| x[2])();
    let sign = |value: i8| -> u64 {
        if value < 0 {
            return 7;
        }
        value as u64
    };
    out[10] = sign(x[0] as i8) + twice(&adder(2), 1);
    let by_pointer: fn(u64) -> u64 = halved;
    out[11] = by_pointer(x[1]);
}

pub fn closures_change_what_they_borrow(x: &[u64], out: &mut [u64]) {
    let (mut total, mut seen) = (0, [0u64; 4]);
    repeat(x[0] % 7, |i| {
        total += i * x[1];
        seen[(i * x[2]) as usize % 4] += 1;
    });
    let mut cursor = 0;
    let mut push = |value| {
        out[cursor] = value;
        cursor += 1;
    };
    push(total);
    for value in seen {
        if value > 0 {
            push(value);
        }
    }
    out[10] = cursor as u64;
}

pub fn what_a_closure_captures(x: &[u64], out: &mut [u64]) {
    let mut value = x[0];
    let early = move || value;
    value += 1;
    out[0] = early() * 3 + value;

    let mut words = &x[..2];
    let first = || words[0];
    words = &x[2..];
    out[1] = first() * 3 + words[0];

    let mut pair = (x[0], x[1]);
    let mut bump = || pair.0 += 5;
    pair.1 ^= 9;
    bump();
    out[2] = pair.0 * 3 + pair.1;

    let mut rest = x;
    let mut next = || {
        let word = rest[0];
        rest = &rest[1..];
        word
    };
    out[3] = next() - next();
    out[4] = rest.len() as u64;
}

pub fn iterators_are_used_up(x: &[u64], out: &mut [u64]) {
    let words = &x[..x[0] as usize % 5];
    out[0] = words.iter().sum();
    out[1] = words.iter().map(|&word| word as u8).product::<u8>() as u64;
    out[2] = f32_word(words.iter().map(|&word| word as f32 * -0.0).sum());
    let products = words.iter().zip(x.iter().rev()).map(|(a, b)| a * b);
    out[3] = products.clone().fold(1, |total, it| total * 31 + it);
    out[4] = products.rev().fold(1, |total, it| total * 31 + it);
    out[5] = odd_words(x).count() as u64 + odd_words(words).sum::<u64>();
    out[6] = words.iter().any(|&word| word > 9) as u64 + 2 * words.iter().all(|word| word % 3 != 0) as u64;
    out[7] = words.iter().position(|&word| word > 5).map_or(99, |at| at as u64);
    out[8] = *words.iter().find(|word| **word % 2 == 0).unwrap_or(&77);
    out[9] = f32_word(words.iter().map(|&word| word as i8 as f32).fold(f32::MIN, f32::max));
    out[10] = (1..5).sum::<u64>() + (0..x[1] % 9).filter(|i| i % 3 != 1).map(halved).sum::<u64>();
    out[11] = words.iter().map(|&word| f16::from_f32(word as u16 as f32 / 64.0)).sum::<f16>().to_bits() as u64;
    out[20..24].iter_mut().zip(words).for_each(|(to, from)| *to = !from);
}

pub fn extremes_break_ties_as_rust_does(x: &[u64], out: &mut [u64]) {
    let words = &x[..x[0] as usize % 5];
    out[0] = words.iter().max().copied().unwrap_or(1) ^ *words.iter().min().unwrap_or(&2);
    out[1] = words.iter().copied().max_by_key(|word| word % 3).unwrap_or_default();
    out[2] = words.iter().copied().min_by_key(|word| word % 3).unwrap_or_default();
    let scores = [x[0], x[1], x[2], x[3]].map(|word| f32::from_bits((word as u32) << 29));
    let ranked = scores.into_iter().enumerate();
    out[3] = ranked.clone().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0 as u64;
    out[4] = ranked.min_by(|a, b| a.1.partial_cmp(&b.1).unwrap_or(Ordering::Equal)).unwrap().0 as u64;
    out[5] = words.iter().copied().reduce(|a, b| a * 7 - b).unwrap_or(5);
    out[6] = x[0].cmp(&x[1]).then(x[2].cmp(&x[3]).reverse()) as i8 as u64;
    out[7] = ((scores[0], x[0]) < (scores[1], x[1])) as u64 + 2 * ([x[0] % 2, x[1]] >= [x[2] % 2, x[3]]) as u64;
    out[8] = std::cmp::max((x[0] % 2, x[1]), (x[2] % 2, x[3])).1;
}

pub fn chunks_and_windows(x: &[u64], out: &mut [u64]) {
    let size = x[0] as usize % 6;
    for (i, chunk) in out[..11].chunks_mut(size.max(1)).enumerate() {
        chunk.fill((i * 100 + chunk.len()) as u64);
    }
    for (to, pair) in out[11..].iter_mut().zip(x.chunks_exact(2).rev()) {
        *to = pair[0] - pair[1];
    }
    out[20] = x.windows(size).map(|window| window[0] ^ window[size - 1]).sum();
    out[21] = x.chunks(3).skip(1).map(|chunk| chunk.len() as u64).sum();
    out[22] = [1, 3, 3, 7, 20].partition_point(|&it| it <= x[1] % 25) as u64;
}

pub fn arrays_from_closures(x: &[u64], out: &mut [u64]) {
    let mut calls = 0;
    let squares: [u64; 5] = std::array::from_fn(|i| {
        calls += x[i % 4];
        calls * calls
    });
    out[..5].copy_from_slice(&squares.map(halved));
    let pair: [u64; 2] = x[x[0] as usize % 3..].try_into().unwrap_or([1, 2]);
    out[5] = pair.clone()[1] + size_of::<[u16; 3]>() as u64;
    out[6] = [1.5, 2.5].map(f64::floor).iter().sum::<f64>() as u64;
}

pub fn a_closure_runs_only_as_far_as_rust_runs_it(x: &[u64], out: &mut [u64]) {
    out[0] = x.iter().map(|word| 100 / (word % 8)).any(|it| it > 30) as u64;
    for (i, quotient) in x.iter().map(|word| 100 / (word % 9)).enumerate() {
        out[i + 1] = quotient;
    }
}

fn widened(value: impl Into<u64>, others: &[impl Integer]) -> u64 {
    value.into() + others[0].cast::<u64>()
}

pub fn short_arrays_are_sorted_and_rotated(x: &[u64], out: &mut [u64]) {
    let mut words = [x[0], x[1], x[2], x[3]];
    words.sort_by_key(|word| word % 3);
    out[..4].copy_from_slice(&words);
    words.sort_unstable_by(|a, b| b.cmp(a));
    words.rotate_left(1);
    out[4..8].copy_from_slice(&words);
    out[..x[0] as usize % 8].sort();
    out[..x[1] as usize % 8].rotate_right(x[2] as usize % 5);
}

pub fn a_range_with_no_end_wraps(x: &[u64], out: &mut [u64]) {
    for (byte, word) in (x[0] as u8..).zip(x) {
        out[0] = out[0] * 3 + byte as u64 * word;
    }
    out[1] = (x[1] as i8..).map(|it| it as u64).find(|it| it % 50 == 49).unwrap();
    out[2] = x.iter().filter_map(|word| word.checked_sub(9)).last().unwrap_or(1);
    out[3] = *x.iter().fold(&5, |a, b| a.max(b)) + widened(x[0] as u8, &[x[1] as i16]);
}
