//! Parameters of the user's own types, and instances that are chosen at run time.

use anywarp::kernel::SliceTable;
use anywarp::prelude::*;
use anywarp::{Error, Result};

use self::kernels::*;

#[gpu_kernel]
#[expect(unreachable_pub, reason = "the module stands for another crate")]
mod kernels {
    use anywarp::prelude::*;
    use bytemuck::{Pod, Zeroable};

    /// Rust reorders its fields, and one of them has a type that nobody else can name.
    #[derive(Clone, Copy)]
    pub struct Config {
        pub flag: bool,
        scale: Scale,
        pub count: u16,
        pub bias: (i8, [f16; 2]),
    }

    #[derive(Clone, Copy)]
    struct Scale(f64);

    impl Config {
        pub fn new(scale: f64, count: u16) -> Self {
            Self {
                flag: true,
                scale: Scale(scale),
                count,
                bias: (-3, [f16::ZERO, f16::ONE]),
            }
        }

        pub fn apply(&self, x: f64) -> f64 {
            let bias = f64::from(self.bias.0) + self.bias.1[1].to_f64();
            x * self.scale.0 + if self.flag { bias } else { 0.0 }
        }
    }

    #[derive(Clone, Copy)]
    pub enum Activation {
        Identity,
        Leaky(f64),
        Clamp { low: i8, high: Option<u8> },
    }

    impl Activation {
        pub fn apply(self, x: f64) -> f64 {
            match self {
                Self::Identity => x,
                Self::Leaky(slope) => x.max(x * slope),
                Self::Clamp { low, high } => x.clamp(low.into(), high.unwrap_or(99).into()),
            }
        }
    }

    #[derive(Clone, Copy)]
    pub enum Sign {
        Minus = -1,
        Plus = 1,
    }

    #[gpu_kernel(block_size = 1, blocks = config.count)]
    pub fn transform(config: Config, (activation, sign): (Activation, Sign), x: &mut [f64]) {
        let x = &mut x[block_idx_x()];
        *x = activation.apply(config.apply(*x)) * sign as i32 as f64;
    }

    pub struct Matrix<'a, T: Number> {
        pub data: &'a [T],
        pub columns: usize,
    }

    pub enum Sink<'a, 'b> {
        Both(&'a mut [f32], &'b mut [f32]),
        One { to: &'a mut [f32] },
        Nowhere,
    }

    pub struct Layer<'a, T: Number> {
        pub weights: [Matrix<'a, T>; 2],
        pub bias: Option<&'a [f32]>,
    }

    #[gpu_kernel(
        block_size = 1,
        blocks = layer.weights[0].data.len() / layer.weights[0].columns,
        instances = [<f16>, <u8>],
    )]
    pub fn row_sums<'k, T: Number>(layer: self::Layer<'k, T>, sink: Sink) {
        let row = block_idx_x() as usize;
        let mut sum = layer.bias.map_or(0.0, |bias| bias[row]);
        for matrix in &layer.weights {
            for &element in &matrix.data[row * matrix.columns..][..matrix.columns] {
                sum += element.cast::<f32>();
            }
        }
        match sink {
            Sink::Both(first, second) => (first[row], second[row]) = (sum, -sum),
            Sink::One { to } => to[row] = sum,
            Sink::Nowhere => {}
        }
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    pub fn relay(from: Option<&[u32]>, (to, step): (Option<&mut [u32]>, u32)) {
        if let Some(to) = to {
            to[0] = from.map_or(0, |from| from[0]) + step;
        }
    }

    /// GGUF's Q4_0.
    #[repr(C)]
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    pub struct Block {
        pub scale: f16,
        pub nibbles: [u8; 16],
    }

    impl Block {
        pub fn value(&self, at: usize) -> f32 {
            let nibble = self.nibbles[at % 16] >> (4 * (at / 16)) & 15;
            (f32::from(nibble) - 8.0) * self.scale.to_f32()
        }
    }

    #[repr(C, align(16))]
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    pub struct Summary {
        pub sum: f32,
        pub index: u16,
        pub copy: Block,
        pub unused: u64,
    }

    #[gpu_kernel(block_size = 32, blocks = blocks.len())]
    pub fn summarise(blocks: &[Block], summaries: &mut [Summary]) {
        let i = block_idx_x();
        let sum = warp_reduce_sum(blocks[i].value(lane_idx() as usize));
        if lane_idx() == 0 {
            summaries[i] = Summary {
                sum,
                index: i as u16,
                copy: blocks[i],
                ..summaries[i]
            };
        }
    }

    #[gpu_kernel(block_size = 1, blocks = 1, instances = [<Block>, <u8>])]
    pub fn put<T: Copy>(value: T, x: &mut [T]) {
        x[1] = value;
    }

    #[gpu_kernel(block_size = 1, blocks = outputs.len())]
    pub fn route(experts: &[&[u32]], choice: &[u8], outputs: &mut [&mut [u32]]) {
        let i = block_idx_x();
        let total: usize = experts.iter().map(|expert| expert.len()).sum();
        for (to, from) in outputs[i].iter_mut().zip(experts[choice[i]]) {
            *to = from + 100 * total as u32;
        }
    }

    #[gpu_kernel(
        block_size = WIDTH,
        threads = x.len(),
        shared_bytes = 4 * WIDTH,
        instances = [<f32, 1, 2, false>, <f32, 1, 4, true>, <i32, 1, 4, false>, <f32, 2, 4, true>],
    )]
    pub fn describe<T: Number, const N: usize, const WIDTH: u32, const NEGATE: bool>(
        x: &mut [[T; N]],
    ) {
        let width = (block_dim_x() + 10 * dynamic_shared_mem![u32].len() as u32).cast::<T>();
        x[block_idx_x() * WIDTH + thread_idx_x()] =
            [if NEGATE { T::ZERO - width } else { width }; N];
    }
}

#[anywarp::test]
fn structs_enums_and_tuples_are_passed_by_value(device: Device) -> Result<()> {
    let input = [-7.0, 0.5, 200.0];
    let config = Config::new(2.5, 3);
    let activations = [
        Activation::Identity,
        Activation::Leaky(0.25),
        Activation::Clamp {
            low: -4,
            high: None,
        },
        Activation::Clamp {
            low: 0,
            high: Some(7),
        },
    ];
    for activation in activations {
        for sign in [Sign::Minus, Sign::Plus] {
            let mut x = device.alloc_from(&input)?;
            transform::launch(&device, config, (activation, sign), &mut x)?;
            let expected = input.map(|x| activation.apply(config.apply(x)) * sign as i32 as f64);
            assert_eq!(x.to_host()?, expected);
        }
    }
    Ok(())
}

#[anywarp::test]
fn structs_and_enums_hold_slices(device: Device) -> Result<()> {
    let data = device.alloc_from(&[1u8, 2, 3, 4, 10, 20])?;
    let bias = device.alloc_from(&[0.5, 0.25])?;
    let (mut first, mut second) = (device.alloc_zeros(2)?, device.alloc_zeros(2)?);
    let mut layer = Arg::<Layer<_>> {
        weights: [
            Arg::<Matrix<_>> {
                data: &data.slice(..4),
                columns: 2,
            },
            Arg::<Matrix<_>> {
                data: &data.slice(4..),
                columns: 1,
            },
        ],
        bias: None,
    };
    row_sums::launch(&device, layer, Arg::<Sink>::Both(&mut first, &mut second))?;
    assert_eq!(first.to_host()?, [13.0, 27.0]);
    layer.bias = Some(&bias);
    row_sums::launch(&device, layer, Arg::<Sink>::One { to: &mut first })?;
    row_sums::launch(&device, layer, Arg::<Sink>::Nowhere)?;
    assert_eq!(first.to_host()?, [13.5, 27.25]);
    assert_eq!(second.to_host()?, [-13.0, -27.0]);
    Ok(())
}

#[anywarp::test(schedules = 8)]
fn slices_inside_parameters_order_streams(device: Device) -> Result<()> {
    let (a, b) = (&mut device.alloc_zeros(1)?, &mut device.alloc_zeros(1)?);
    let streams = [device.new_stream()?, device.new_stream()?];
    relay::launch(&streams[1], None, (Some(a), 5))?;
    for _ in 0..4 {
        relay::launch(&streams[0], Some(a), (Some(b), 1))?;
        relay::launch(&streams[1], Some(b), (Some(a), 10))?;
    }
    relay::launch(&device, Some(a), (None, 0))?;
    assert_eq!([a.to_host()?, b.to_host()?], [[49], [39]]);
    Ok(())
}

fn block(seed: u8) -> Block {
    Block {
        scale: f16::from_f32(0.5 + f32::from(seed)),
        nibbles: std::array::from_fn(|at| (at as u8).wrapping_mul(37).wrapping_add(seed)),
    }
}

#[anywarp::test]
fn slices_hold_plain_structs(device: Device) -> Result<()> {
    let blocks = [0, 1, 2].map(block);
    let summary = |index: u16, copy: Block| Summary {
        sum: (0..32).map(|at| copy.value(at)).sum(),
        index,
        copy,
        unused: u64::MAX - 1,
    };
    let mut on_device = device.alloc_from(&[blocks[0], block(9), blocks[2]])?;
    let mut summaries = device.alloc_from(&[summary(7, block(7)); 3])?;
    put::launch(&device, blocks[1], &mut on_device)?;
    summarise::launch(&device, &on_device, &mut summaries)?;
    let expected = [0, 1, 2].map(|index| summary(index, blocks[usize::from(index)]));
    assert_eq!(summaries.to_host()?, expected);
    assert_eq!(summarise::ptx().matches("st.global.v4").count(), 2);
    Ok(())
}

#[anywarp::test(schedules = 8)]
fn slices_hold_slices(device: Device) -> Result<()> {
    let (mut short, long) = (device.alloc_zeros(1)?, device.alloc_from(&[2, 3, 4])?);
    relay::launch(&device.new_stream()?, None, (Some(&mut short), 1))?;
    let experts = SliceTable::new(&device, [&short, &long])?;
    let mut pool = device.alloc_zeros(4)?;
    let mut outputs = SliceTable::new(&device, pool.slice_mut(..).chunks_mut(2))?;
    let choice = device.alloc_from(&[1, 0])?;
    route::launch(&device.new_stream()?, &experts, &choice, &mut outputs)?;
    drop(outputs);
    assert_eq!(pool.to_host()?, [402, 403, 401, 0]);

    let mut outputs = SliceTable::new(&device, [pool])?;
    route::launch(&device, &experts, &device.alloc_from(&[2])?, &mut outputs)?;
    let error = device.synchronize().unwrap_err().to_string();
    assert!(error.contains("the len is 2 but the index is 2"), "{error}");
    Ok(())
}

#[anywarp::test]
fn run_time_values_choose_an_instance(device: Device) -> Result<()> {
    // This needs no `Listed` bound.
    fn run<T: Number, const N: usize>(device: &Device, width: u32, negate: bool) -> Result<[T; N]> {
        let mut x = device.alloc_from(&[[T::ZERO; N]; 8])?;
        describe::select(width, negate).launch(device, &mut x)?;
        Ok(x.to_host()?[7])
    }

    assert_eq!(run::<f32, 1>(&device, 2, false)?, [22.0]);
    assert_eq!(run::<f32, 1>(&device, 4, true)?, [-44.0]);
    assert_eq!(run::<f32, 2>(&device, 4, true)?, [-44.0; 2]);
    assert_eq!(run::<i32, 1>(&device, 4, false)?, [44]);
    let error = run::<f32, 1>(&device, 4, false).unwrap_err();
    assert!(matches!(error, Error::NoSuchInstance { .. }));
    assert_eq!(
        error.to_string(),
        "kernel `describe` is not compiled for <f32, 1, 4, false>; its `instances` are \
         <f32, 1, 2, false>, <f32, 1, 4, true>, <i32, 1, 4, false>, <f32, 2, 4, true>"
    );

    let mut x = device.alloc_zeros::<[i32; 1]>(5)?;
    describe::select(4, false).launch_on(device.stream(), 1, &mut x)?;
    assert_eq!(x.to_host()?, [[44], [44], [44], [44], [0]]);
    Ok(())
}

mod random {
    use anywarp::Result;
    use anywarp::prelude::*;

    #[allow(warnings, clippy::all)]
    mod generated {
        use super::*;
        include!(concat!(env!("OUT_DIR"), "/parameters.rs"));
    }

    fn compare(
        device: &Device,
        seed: u64,
        on_host: impl FnOnce(&mut [u64]),
        launch: impl FnOnce(&mut Buffer<u64>) -> Result<()>,
    ) -> Result<()> {
        let mut expected = vec![0; 4096];
        let mut out = device.alloc_from(&expected)?;
        on_host(&mut expected);
        launch(&mut out)?;
        assert!(out.to_host()? == expected, "seed {seed} differs");
        Ok(())
    }

    #[anywarp::test]
    fn any_type_arrives_as_the_host_has_it(device: Device) -> Result<()> {
        generated::check(&device)
    }
}
