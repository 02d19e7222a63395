//! Argmax, and sampling with top-k and top-p.

use anywarp::Result;
use anywarp::ops::{self, Matrix, Sampling};
use anywarp::prelude::*;

use crate::reference::{cpu_as, in_each_way, random, widened};

fn greatest<T: Float>(device: &Device) -> Result<()> {
    for (rows, columns) in [(2, 1), (3, 7), (3, 1001), (2, 50_257)] {
        // Rounding to a half makes many ties.
        let logits = random::<T>(1, rows * columns);
        let first_greatest = |row: &[f64]| {
            let peak = row.iter().copied().fold(f64::MIN, f64::max);
            row.iter().position(|&it| it == peak).unwrap() as u32
        };
        let expected: Vec<_> = widened(&logits)
            .chunks(columns)
            .map(first_greatest)
            .collect();
        let logits = device.alloc_from(&logits)?;
        let results = in_each_way(device, &vec![u32::MAX; rows], |stream, tokens| {
            Ok(ops::argmax(
                stream,
                Matrix::new(&logits, rows, columns)?,
                tokens,
            )?)
        })?;
        assert_eq!(results, [(); 3].map(|()| expected.clone()));
    }
    Ok(())
}

#[anywarp::test]
fn argmax_gives_the_first_greatest(device: Device) -> Result<()> {
    greatest::<f32>(&device)?;
    greatest::<f16>(&device)?;
    greatest::<bf16>(&device)
}

/// The probability of each token, by sorting.
fn distribution(logits: &[f64], sampling: Sampling) -> Vec<f64> {
    let odds = |logit: f64| (logit / f64::from(sampling.temperature)).exp();
    let mut sorted = logits.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let total_from = |least: f64| -> f64 {
        let kept = logits.iter().filter(|&&it| it >= least);
        kept.map(|&it| odds(it)).sum()
    };
    let k = sampling
        .top_k
        .map_or(logits.len(), |k| logits.len().min(k as usize));
    let mut least = sorted[k - 1];
    if sampling.top_p < 1.0 {
        let mut missing = f64::from(sampling.top_p) * total_from(least);
        let enough = sorted.into_iter().find(|&logit| {
            missing -= odds(logit);
            missing <= 0.0
        });
        least = enough.unwrap();
    }
    let total = total_from(least);
    let probability = |&logit: &f64| {
        if logit >= least {
            odds(logit) / total
        } else {
            0.0
        }
    };
    logits.iter().map(probability).collect()
}

/// Samples the same logits once for each draw.
fn tokens_for<T: Float>(
    device: &Device,
    logits: &[T],
    draws: &[f32],
    sampling: Sampling,
) -> Result<Vec<u32>> {
    // Each row starts one element past a vector's boundary.
    let stride = logits.len().next_multiple_of(8) + 8;
    let mut row = vec![T::INFINITY; stride];
    row[1..][..logits.len()].copy_from_slice(logits);
    let rows = device.alloc_from(&row.repeat(draws.len()))?;
    let rows = Matrix::with_stride(rows.slice(1..), draws.len(), logits.len(), stride)?;
    let mut tokens = device.alloc_zeros(draws.len())?;
    ops::sample(
        device,
        rows,
        &device.alloc_from(draws)?,
        &mut tokens,
        sampling,
    )?;
    tokens.to_host()
}

/// Draws that are evenly spread must hit each token as often as its probability says, within one.
fn frequencies<T: Float>(device: &Device, columns: usize, sampling: Sampling) -> Result<()> {
    const DRAWS: usize = 24;
    // A few likely tokens, some of them close together, stand among many unlikely ones.
    let mut logits: Vec<f64> = random::<f64>(2, columns)
        .iter()
        .map(|it| it - 12.0)
        .collect();
    for (i, logit) in [1.5, 0.5, 0.500_01, 0.0, -0.25, -0.25, -1.0]
        .into_iter()
        .enumerate()
    {
        logits[(i * (columns - 1)) / 6] = logit;
    }
    let logits: Vec<T> = logits.into_iter().map(|it| it.cast()).collect();
    let draws = std::array::from_fn::<_, DRAWS, _>(|i| (i as f32 + 0.5) / DRAWS as f32);
    let tokens = tokens_for(device, &logits, &draws, sampling)?;
    for (token, probability) in (0..).zip(distribution(&widened(&logits), sampling)) {
        let hits = tokens.iter().filter(|&&it| it == token).count() as f64;
        assert!(
            (hits - probability * DRAWS as f64).abs() < 1.0,
            "{sampling:?} chose token {token} of probability {probability} {hits} times"
        );
    }
    Ok(())
}

#[anywarp::test]
fn tokens_follow_the_narrowed_distribution(device: Device) -> Result<()> {
    let with = |temperature, top_k, top_p| Sampling {
        temperature,
        top_k,
        top_p,
    };
    frequencies::<f32>(&device, 7, with(1.0, Some(100), 1.0))?;
    frequencies::<f32>(&device, 100, with(2.0, Some(2), 1.0))?;
    frequencies::<f32>(&device, 4500, with(0.7, None, 0.9))?;
    frequencies::<bf16>(&device, 100, with(1.0, Some(2), 1.0))?;
    frequencies::<bf16>(&device, 9001, with(1.5, Some(5), 0.7))?;
    frequencies::<f16>(&device, 300, with(3.0, Some(5), 0.95))
}

#[test]
fn sm_75_gives_the_same() -> Result<()> {
    let device = cpu_as("sm_75")?;
    let sampling = Sampling {
        temperature: 1.5,
        top_k: Some(5),
        top_p: 0.7,
    };
    greatest::<bf16>(&device)?;
    frequencies::<bf16>(&device, 300, sampling)
}

#[anywarp::test]
fn odd_logits_and_draws_give_a_possible_token(device: Device) -> Result<()> {
    const MASKED: f32 = f32::NEG_INFINITY;
    let narrow = Sampling {
        top_k: Some(3),
        top_p: 0.99,
        ..Sampling::default()
    };
    let greedy = Sampling {
        temperature: 0.0,
        ..narrow
    };
    let draws = [0.0, 1.0];
    for (logits, sampling, expected) in [
        ([MASKED, f32::NAN, 1.0, MASKED], narrow, [2, 2]),
        ([0.0, f32::INFINITY, 1e38, 0.0], narrow, [1, 1]),
        (
            [-1.0, -0.0, 0.0, -1.0],
            Sampling {
                top_k: Some(1),
                ..narrow
            },
            [1, 2],
        ),
        ([f32::NAN, -0.0, 0.0, MASKED], greedy, [1, 1]),
        ([MASKED; 4], greedy, [0, 0]),
    ] {
        let mut tokens = tokens_for(&device, &logits, &draws, sampling)?;
        tokens.sort_unstable();
        assert_eq!(tokens, expected, "{logits:?}");
    }
    let tokens = tokens_for(&device, &[MASKED; 4], &draws, narrow)?;
    assert!(tokens.iter().all(|&token| token < 4), "{tokens:?}");
    Ok(())
}

#[anywarp::test]
fn sampling_works_in_a_capture_and_in_a_task(device: Device) -> Result<()> {
    let (logits, draws) = (
        device.alloc_from(&[0.0f32, 9.0, 1.0])?,
        device.alloc_from(&[0.5])?,
    );
    let results = in_each_way(&device, &[7], |stream, tokens| {
        let logits = Matrix::new(&logits, 1, 3)?;
        Ok(ops::sample(
            stream,
            logits,
            &draws,
            tokens,
            Sampling::default(),
        )?)
    })?;
    assert_eq!(results, [[1]; 3]);
    Ok(())
}

#[anywarp::test]
fn bad_options_are_refused(device: Device) -> Result<()> {
    let (data, mut tokens) = (device.alloc_zeros::<f32>(2)?, device.alloc_zeros(2)?);
    let logits = Matrix::new(&data, 2, 1)?;
    let plain = Sampling::default();
    let refusals = [
        (
            logits,
            Sampling {
                temperature: -1.0,
                ..plain
            },
        ),
        (
            logits,
            Sampling {
                top_k: Some(0),
                ..plain
            },
        ),
        (
            logits,
            Sampling {
                top_p: 0.0,
                ..plain
            },
        ),
        (logits.block(0..1, 0..1), plain),
        (logits.block(0..2, 0..0), plain),
    ];
    let refuse = |(logits, sampling)| ops::sample(&device, logits, &data, &mut tokens, sampling);
    assert_eq!(
        refusals.map(refuse).map(|it| it.unwrap_err().to_string()),
        [
            "sample: the temperature must be finite and not negative, but is -1",
            "sample: top_k must be at least 1; `None` keeps every token",
            "sample: top_p must be above 0 and at most 1, but is 0",
            "sample: the number of tokens must be 1, but is 2",
            "sample: a row must have from 1 to 2^31 - 1 logits, but has 0",
        ]
    );
    Ok(())
}
