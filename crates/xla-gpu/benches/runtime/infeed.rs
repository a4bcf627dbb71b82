//! Items from a producer to a consumer, beside bare threads that make the same copies.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use criterion::Criterion;
use crossbeam::channel::bounded;
use se_memory::Device;
use xla_gpu::{InfeedManager, InfeedProducer, QueueOptions};
use xla_literal::{Literal, Shape};

const DEPTH: usize = 8;
const SMALL_BYTES: usize = 4 << 10;
const LARGE_BYTES: usize = 4 << 20;

/// A copy between buffers that are not aligned alike can be several times slower.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4096))]
struct Page([u8; 4096]);

/// Times `items` calls of `send` until the last item is on the device, and checks its last byte.
fn feed(
    device: &Device,
    items: u64,
    mut send: impl FnMut(&InfeedProducer) -> xla_gpu::Result<()> + Send,
    last_byte: u8,
) -> Result<Duration> {
    let (producer, infeed) = InfeedManager::open(device, QueueOptions::new().max_items(DEPTH));
    let stream = device.create_stream()?;
    let started = Instant::now();
    let last = thread::scope(|scope| {
        scope.spawn(move || producer.finish_with(|it| (0..items).try_for_each(|_| send(it))));
        (1..items).try_for_each(|_| infeed.recv().map(drop))?;
        infeed.recv()
    })?;
    let last = last.context("the feed ended early")?;
    let bytes = last.leaf::<u8>(0)?;
    let end = bytes.len();
    assert_eq!(stream.download(bytes.slice(end - 1..end)?)?, [last_byte]);
    Ok(started.elapsed())
}

/// Staging memory, and "device" memory.
type Slot = [Vec<Page>; 2];

fn slots(bytes: usize) -> Vec<Slot> {
    vec![[(); 2].map(|()| vec![Page([1; 4096]); bytes / size_of::<Page>()]); DEPTH]
}

fn copy([staging, on_device]: &mut Slot) {
    black_box(on_device).copy_from_slice(black_box(staging));
}

/// A producer fills each item's staging, a second thread copies it, and a third takes it. The buffers
/// are warm, and go round.
fn bare_pipeline(slots: &mut [Slot], items: u64, fill: impl Fn(&mut [u8]) + Send) -> Duration {
    let [(free, empty), (stage, staged), (deliver, delivered)] = [(); 3].map(|()| bounded(DEPTH));
    slots.iter_mut().for_each(|slot| free.send(slot).expect("room for every slot"));
    let started = Instant::now();
    thread::scope(|scope| {
        let empty = &empty;
        scope.spawn(move || {
            empty.iter().take(items as usize).try_for_each(|slot: &mut Slot| {
                fill(bytemuck::cast_slice_mut(&mut slot[0]));
                stage.send(slot)
            })
        });
        scope.spawn(move || {
            staged.into_iter().try_for_each(|slot| {
                copy(slot);
                deliver.send(slot)
            })
        });
        delivered.into_iter().for_each(|slot| free.send(slot).expect("an open channel"));
    });
    started.elapsed()
}

pub fn small(criterion: &mut Criterion) -> Result<()> {
    let (device, item) = (crate::host_device()?, Literal::from(vec![7u8; SMALL_BYTES]));
    let ours = |items| feed(&device, items, |producer| producer.send(&item), 7).expect("a feed");
    let (mut slots, source) = (slots(SMALL_BYTES), item.as_bytes()?);
    let mut bare = |items| bare_pipeline(&mut slots, items, |to| to.copy_from_slice(source));
    criterion
        .benchmark_group("infeed_small")
        .bench_function("ours", |bencher| bencher.iter_custom(ours))
        .bench_function("baseline", |bencher| bencher.iter_custom(&mut bare));
    Ok(())
}

pub fn large(criterion: &mut Criterion) -> Result<()> {
    let (device, shape) = (crate::host_device()?, Shape::array::<u8>(&[LARGE_BYTES])?);
    let fill = |bytes: &mut [u8]| bytes.fill(black_box(7));
    let send = |producer: &InfeedProducer| {
        producer.reserve(&shape)?.commit_with(|slot| {
            slot.leaf_writer(0)?.extend(std::iter::repeat_n(black_box(7u8), LARGE_BYTES))
        })
    };

    let mut slots = slots(LARGE_BYTES);
    criterion
        .benchmark_group("infeed_large")
        .sampling_mode(criterion::SamplingMode::Flat)
        .bench_function("ours", |bencher| {
            bencher.iter_custom(|items| feed(&device, items, send, 7).expect("a feed"));
        })
        .bench_function("baseline", |bencher| {
            bencher.iter_custom(|items| bare_pipeline(&mut slots, items, fill));
        })
        .bench_function("one thread", |bencher| {
            bencher.iter(|| {
                fill(bytemuck::cast_slice_mut(&mut slots[0][0]));
                copy(&mut slots[0]);
            });
        });
    Ok(())
}
