//! Many threads, long runs, refusals, a lack of memory, and handles dropped under their work.

use std::any::Any;

use anywarp::kv::{self, Cache, Dtype, Layout, Memory, Mover, Shape, raw};
use anywarp::place::Place;
use anywarp::{Buffer, Device, Error, PageableBuffer, PinnedBuffer, Stream};
use anywarp_stress::{DriverProxy, ObjectKind, drop_in_every_order, refuse_each_call, stays_flat};
use fastrand::Rng;

/// This takes the zero-copy route over the bus.
const WIDE: Shape = Shape {
    layers: 2,
    parts: 2,
    heads: 2,
    block_size: 2,
    head_dim: 64,
    dtype: Dtype::F16,
};
/// This is staged, with as many bytes in a block.
const NARROW: Shape = Shape {
    heads: 16,
    head_dim: 8,
    ..WIDE
};
const BLOCKS: usize = 4;
const BYTES: usize = BLOCKS * 2048;
/// Two chunks to a transfer.
const STAGING: usize = 3 * BYTES / 2;

fn engine<'a, M: Memory<'a>>(shape: Shape, memory: M) -> kv::Result<Cache<'a, M::Access>> {
    Cache::new(Layout::VLLM_LBNHC, shape, BLOCKS, [memory])
}

fn stored<'a, M: Memory<'a>>(shape: Shape, memory: M) -> kv::Result<Cache<'a, M::Access>> {
    Ok(Cache::new(Layout::BLOCKS_HND, shape, BLOCKS, [memory])?.blocks(&[2, 0, 3, 1]))
}

/// A cache that goes out and comes back in every way, and is checked at the end.
struct Tour {
    mover: Mover,
    pools: Pools,
    pinned: PinnedBuffer<u8>,
    pageable: PageableBuffer<u8>,
}

struct Pools {
    data: Vec<u8>,
    /// The first has the data.
    buffers: [Buffer<u8>; 2],
    slots: Buffer<i32>,
}

impl Tour {
    const WAYS: usize = 6;

    fn new(device: &Device, seed: u64) -> kv::Result<Self> {
        let mut data = vec![0; BYTES];
        Rng::with_seed(seed).fill(&mut data);
        let pools = Pools {
            buffers: [device.alloc_from(&data)?, device.alloc_zeros(BYTES)?],
            slots: device.alloc_from(&Vec::from_iter(0..8))?,
            data,
        };
        Ok(Self {
            mover: Mover::with_staging(device, STAGING)?,
            pools,
            pinned: device.alloc_pinned(BYTES)?,
            pageable: device.pageable(vec![0; BYTES]),
        })
    }

    /// Moves the data to the other pool, with no wait. It can be tried again if it fails.
    fn go(&mut self, stream: &Stream, way: usize) -> kv::Result<()> {
        let Self {
            mover,
            pools,
            pinned,
            pageable,
        } = self;
        stream.fill(&mut pools.buffers[1], 0)?;
        match way % Self::WAYS {
            0 => pools.by_way_of(pinned, mover, stream, WIDE, false)?,
            1 => pools.by_way_of(pinned, mover, stream, NARROW, false)?,
            2 => pools.by_way_of(pinned, mover, stream, NARROW, true)?,
            3 => pools.by_way_of(pageable, mover, stream, WIDE, false)?,
            4 => {
                let [from, to] = &mut pools.buffers;
                mover.copy(stream, engine(WIDE, &*from)?, engine(WIDE, to)?)?;
            }
            _ => {
                // So many that their list is uploaded.
                let starts = Vec::from_iter((0..BYTES).step_by(32).map(|at| (at, at)));
                let [from, to] = &mut pools.buffers;
                kv::copy_ranges(stream, &*from, to, 32, &starts)?;
            }
        }
        pools.buffers.reverse();
        Ok(())
    }

    /// There and back by `memcpy_batch`, which waits.
    fn go_in_batches(&mut self, stream: &Stream) -> kv::Result<()> {
        let [from, to] = &mut self.pools.buffers;
        stream.fill(&mut *to, 0)?;
        self.pageable.write()?.fill(0);
        from.to_host()?;
        let pieces = |start: u64| Vec::from_iter((start..).step_by(32).take(BYTES / 32));
        let stops = [from.address(), self.pageable.address(), to.address()].map(pieces);
        // SAFETY: the pieces make up three buffers that only this stream is using, and it is waited
        // for whatever happens.
        let queue = |sides: &[Vec<u64>]| unsafe {
            raw::copy_batch(stream, &sides[0], &sides[1], 32, raw::Order::Any)
        };
        let queued = stops.windows(2).try_for_each(queue);
        stream.synchronize().or_else(|_| stream.synchronize())?;
        queued.map(|()| self.pools.buffers.reverse())
    }

    fn go_everywhere(&mut self, stream: &Stream) -> kv::Result<()> {
        (0..Self::WAYS).try_for_each(|way| self.go(stream, way))?;
        self.go_in_batches(stream)?;
        self.check()
    }

    fn check(&self) -> kv::Result<()> {
        assert!(self.pools.buffers[0].to_host()? == self.pools.data);
        Ok(())
    }
}

impl Pools {
    fn by_way_of<P: Place>(
        &mut self,
        far: &mut Buffer<u8, P>,
        mover: &mut Mover,
        stream: &Stream,
        shape: Shape,
        by_slot: bool,
    ) -> kv::Result<()> {
        let [from, to] = &mut self.buffers;
        let src = engine(shape, &*from)?;
        let src = if by_slot { src.slots(&self.slots) } else { src };
        mover.copy(stream, src, stored(shape, &mut *far)?)?;
        mover.copy(stream, stored(shape, &*far)?, engine(shape, to)?)?;
        Ok(())
    }
}

#[anywarp::test]
fn any_refusal_is_survived_by_the_same_mover(device: Device) {
    let calls = refuse_each_call(&device, |device| {
        let mut tour = Tour::new(device, 0)?;
        tour.go_everywhere(device.stream())
            .or_else(|_| tour.go_everywhere(device.stream()))
    });
    assert!(calls > 200);
}

#[anywarp::test]
fn transfers_go_on_after_any_resource_has_run_out(device: Device) -> kv::Result<()> {
    let proxy = DriverProxy::new(&device);
    for kind in [
        ObjectKind::DeviceMemory,
        ObjectKind::PinnedMemory,
        ObjectKind::Event,
        ObjectKind::Module,
    ] {
        let twin = proxy.open(&device)?;
        let mut tour = Tour::new(&twin, 0)?;
        proxy.refuse_to_create(&[kind]);
        let error = tour.go_everywhere(twin.stream()).unwrap_err();
        if matches!(kind, ObjectKind::DeviceMemory | ObjectKind::PinnedMemory) {
            assert!(error.to_string().contains("out of"), "{error}");
        }
        proxy.refuse_to_create(&[]);
        tour.go_everywhere(twin.stream())?;
        drop((tour, twin));
        proxy.assert_released(&format!("for want of a {kind:?}"));
    }
    let too_much = Mover::with_staging(&device, 1 << 50).unwrap_err();
    assert!(matches!(
        too_much,
        kv::Error::Runtime(Error::OutOfMemory { .. })
    ));
    Tour::new(&device, 0)?.go_everywhere(device.stream())
}

#[anywarp::test]
fn a_mover_takes_no_memory_as_it_goes(device: Device) {
    stays_flat(&device, 2400, |device, steps| {
        let mut tour = Tour::new(device, 0)?;
        for step in steps {
            tour.go(device.stream(), step)?;
        }
        tour.check()
    });
}

#[anywarp::test]
fn sixteen_threads_share_a_device(device: Device) -> kv::Result<()> {
    let proxy = DriverProxy::new(&device);
    let twin = proxy.open(&device)?;
    let work = |seed: u64| {
        let mut rng = Rng::with_seed(seed);
        let mut tour = Tour::new(&twin, seed)?;
        let streams = [twin.stream().clone(), twin.new_stream()?];
        for _ in 0..30 {
            let stream = &streams[rng.usize(..2)];
            match rng.u8(..8) {
                0 => tour.go_in_batches(stream)?,
                _ => tour.go(stream, rng.usize(..))?,
            }
        }
        tour.check()
    };
    std::thread::scope(|scope| {
        for seed in 0..16 {
            scope.spawn(move || work(seed).unwrap());
        }
    });
    drop(twin);
    proxy.assert_released("by the threads");
    Ok(())
}

/// What arrives is checked when it is dropped, whatever has been dropped before it.
struct Expectation(Buffer<u8>, Vec<u8>);

impl Drop for Expectation {
    fn drop(&mut self) {
        assert!(self.0.to_host().unwrap() == self.1);
    }
}

#[anywarp::test]
fn handles_can_be_dropped_in_any_order_under_a_transfer(device: Device) {
    drop_in_every_order(&device, |device| -> kv::Result<[Box<dyn Any>; 5]> {
        let mut tour = Tour::new(device, 0)?;
        let stream = device.new_stream()?;
        (0..4).try_for_each(|way| tour.go(&stream, way))?;
        let Tour {
            mut mover,
            pools,
            pinned,
            pageable,
        } = tour;
        let [full, mut spare] = pools.buffers;
        stream.fill(&mut spare, 0)?;
        let arrival = mover.copy(&stream, stored(WIDE, &pageable)?, engine(WIDE, &mut spare)?)?;
        Ok([
            Box::new(mover),
            Box::new((arrival, stream)),
            Box::new((pinned, pageable)),
            Box::new((full, pools.slots)),
            Box::new(Expectation(spare, pools.data)),
        ])
    });
}
