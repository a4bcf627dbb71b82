//! Buffers that grow and shrink at a fixed address.

use std::pin::pin;
use std::time::Duration;

use se_memory::allocator::{AllocatorOptions, BlockState, Exhaustion, Growth};
use se_memory::{Code, Device, DeviceBuffer, DeviceOptions, Result, Stream};
use test_support::{Rig, eventually, on_every_platform};

use crate::support::*;

/// Elements in a page.
const PER_PAGE: usize = PAGE / 4;

fn pages(device: &Device, count: usize) -> Result<DeviceBuffer<u32>> {
    let mut buffer = device.reserve(1 << 28)?;
    buffer.resize(count * PER_PAGE).map(|()| buffer)
}

/// Behaves alike with and without pages.
fn grow_and_shrink(rig: &Rig, stream: &Stream) -> Result<()> {
    let mut x = stream.device().reserve::<u32>(3 * PER_PAGE)?;
    let address = x.address();
    assert_eq!((x.len(), x.capacity()), (0, 3 * PER_PAGE));
    x.resize(4)?;
    iota(rig, stream, &mut x, 1)?;
    x.resize(2 * PER_PAGE + 2)?;
    assert_eq!(code(stream.download(x.view(3..5)?)), Code::FailedPrecondition);
    iota(rig, stream, x.view_mut(2 * PER_PAGE - 2..)?, 7)?;
    assert_eq!(stream.download(x.view(2 * PER_PAGE - 2..)?)?, [7, 8, 9, 10]);

    x.resize(2)?;
    assert_eq!(code(x.view(..3)), Code::OutOfRange);
    x.resize(4)?;
    assert_eq!(code(stream.download(&x)), Code::FailedPrecondition, "what was cut off is gone");
    assert_eq!((stream.download(x.view(..2)?)?, x.address()), (vec![1, 2], address));
    Ok(())
}

fn takes_its_capacity_at_once(rig: &Rig, device: &Device) -> Result<()> {
    grow_and_shrink(rig, &device.create_stream()?)?;
    let _whole = device.reserve::<u8>(3 * PAGE)?;
    assert_eq!(device.allocator().stats().live_bytes, 3 * PAGE);
    assert_eq!(code(device.reserve::<u8>(1 << 40)), Code::ResourceExhausted);
    Ok(())
}

on_every_platform!(
    fn the_address_and_the_elements_that_remain_are_kept(rig: &Rig) -> Result<()> {
        grow_and_shrink(rig, &device(rig).create_stream()?)
    }

    fn an_arena_has_no_pages_to_grow_by(rig: &Rig) -> Result<()> {
        let arena = AllocatorOptions::new().limit(8 * PAGE).growth(Growth::Arena);
        takes_its_capacity_at_once(rig, &device_with(rig, arena))
    }

    fn misuse_is_refused_and_changes_nothing(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let (mut x, mut plain) = (stream.device().reserve::<u32>(8)?, stream.zeros::<u32>(8)?);
        x.resize(8)?;
        assert_eq!(code(x.resize(9)), Code::OutOfRange);
        assert_eq!(code(x.split_off(4)), Code::FailedPrecondition);
        assert_eq!(code(plain.resize(4)), Code::FailedPrecondition);
        assert_eq!([x.len(), plain.len(), plain.capacity()], [8; 3]);
        stream.device().reserve::<u32>(0)?.resize(0)?;
        for capacity in [usize::MAX, usize::MAX / 4, 1 << 59] {
            assert_eq!(code(stream.device().reserve::<u32>(capacity)), Code::ResourceExhausted);
        }
        Ok(())
    }

    fn pages_show_in_the_figures_and_go_back_like_any_cache(rig: &Rig) -> Result<()> {
        let (device, free) = (device_of(rig, 64 * PAGE), rig.executor(0).free_memory()?);
        let mut x = pages(&device, 0)?.with_label("cache");
        assert_eq!(live_and_held(&device), [0, 0]);
        x.resize(4 * PER_PAGE + 1)?;
        assert_eq!(live_and_held(&device), [5 * PAGE; 2]);
        let info = device.allocator().allocation_at(x.address().offset(PAGE)).unwrap();
        assert_eq!((info.size, info.label()), (5 * PAGE, Some("cache")));

        x.resize(PER_PAGE)?;
        let snapshot = device.allocator().snapshot();
        let mapped = snapshot.blocks().filter(|block| block.state != BlockState::Unmapped);
        let mapped = Vec::from_iter(mapped.map(|block| (block.state, block.size as usize)));
        assert_eq!(mapped, [(BlockState::Live, PAGE), (BlockState::Cached, 4 * PAGE)]);
        x.resize(3 * PER_PAGE)?;
        assert_eq!(snapshot.stats.maps, device.allocator().stats().maps, "its own cache serves it");
        assert_eq!(device.trim(), 2 * PAGE);

        drop(x);
        assert_eq!((device.trim(), live_and_held(&device)), (3 * PAGE, [0, 0]));
        assert_eq!(device.allocator().snapshot().segments.len(), 1, "the addresses went too");
        if rig.is_host() || rig.simulator().is_some() {
            assert_eq!(rig.executor(0).free_memory()?, free);
        }
        Ok(())
    }

    fn a_trace_shows_each_change_of_pages_as_an_allocation(rig: &Rig) -> Result<()> {
        let device = device_of(rig, 64 * PAGE);
        device.allocator().start_recording();
        let mut x = pages(&device, 1)?;
        [1, PER_PAGE + 1].into_iter().try_for_each(|len| x.resize(len))?;
        drop(x);
        let trace = device.allocator().stop_recording().unwrap().to_string();
        let events = Vec::from_iter(trace.lines().filter(|line| !line.starts_with('#')));
        assert_eq!(events, ["a 1 2097152", "f 1", "a 2 4194304", "f 2"]);
        Ok(())
    }

    fn growing_past_the_limit_fails_cleanly_until_memory_is_freed(rig: &Rig) -> Result<()> {
        let device = device_of(rig, 8 * PAGE);
        let [stream] = streams(&device);
        let (mut x, mut other) = (pages(&device, 2)?, pages(&device, 4)?.with_label("other"));
        iota(rig, &stream, x.view_mut(..2)?, 1)?;
        let mut freed = pin!(device.allocator().next_free());
        let error = x.resize(5 * PER_PAGE).unwrap_err();
        let account = error.detail::<Exhaustion>().unwrap();
        assert_eq!((account.requested_bytes(), account.never_fits()), (3 * PAGE, false));
        assert_eq!(account.largest_allocations()[0].label(), Some("other"));
        let error = x.resize(9 * PER_PAGE).unwrap_err();
        assert!(error.detail::<Exhaustion>().unwrap().never_fits());
        assert_eq!((x.len(), live_and_held(&device)), (2 * PER_PAGE, [6 * PAGE; 2]));
        assert_eq!(code(stream.allocate::<u8>(3 * PAGE)), Code::ResourceExhausted);

        assert!(poll(freed.as_mut(), &waker(|| ())).is_pending());
        other.resize(0)?;
        run(freed);
        x.resize(5 * PER_PAGE)?;
        drop(stream.allocate::<u8>(3 * PAGE)?);
        x.resize(8 * PER_PAGE)?;
        assert_eq!(stream.download(x.view(..2)?)?, [1, 2]);
        assert_eq!(device.allocator().stats().peak_reserved_bytes, 8 * PAGE);
        Ok(())
    }

    #[with(memory(16 << 20))]
    fn a_device_that_runs_out_below_the_limit_gets_the_cache_back_first(rig: &Rig) -> Result<()> {
        let (device, _theirs) = (device_of(rig, 8 * PAGE), rig.executor(0).allocate(3 * PAGE)?);
        device.allocator().warm_up(3 * PAGE)?;
        let mut x = pages(&device, 5)?;
        let error = x.resize(6 * PER_PAGE).unwrap_err();
        assert!(error.detail::<Exhaustion>().unwrap().refusal().is_some(), "{error}");
        assert_eq!((x.len(), live_and_held(&device)), (5 * PER_PAGE, [5 * PAGE; 2]));
        Ok(())
    }

    fn growing_trades_in_idle_cache_but_not_a_warm_up(rig: &Rig) -> Result<()> {
        let device = device_of(rig, 64 * PAGE);
        device.allocator().warm_up(PAGE)?;
        drop(device.allocator().allocate(5 * PAGE, 1)?);
        let mut x = pages(&device, 4)?;
        assert_eq!(device.allocator().stats().peak_reserved_bytes, 5 * PAGE);
        x.resize(6 * PER_PAGE)?;
        assert_eq!(live_and_held(&device), [6 * PAGE, 7 * PAGE]);
        Ok(())
    }

    fn growing_leaves_the_cache_of_a_pool_that_only_grows(rig: &Rig) -> Result<()> {
        let options = AllocatorOptions::new().release_before_growing(false);
        let device =
            Device::with_options(rig.executor(0).clone(), DeviceOptions::new().memory(options));
        drop(device.allocator().allocate(5 * PAGE, 1)?);
        let _x = pages(&device, 4)?;
        assert_eq!(live_and_held(&device), [4 * PAGE, 9 * PAGE]);
        Ok(())
    }

    fn shrinking_does_not_wait_and_leaves_the_pages_to_queued_work(rig: &Rig) -> Result<()> {
        let device = device_of(rig, 4 * PAGE);
        let [writer, reader] = streams(&device);
        let (mut x, mut y) = (pages(&device, 3)?, pages(&device, 0)?);
        let mut seen = reader.zeros::<u32>(2)?;
        let gate = stall(rig, &writer);
        iota(rig, &writer, x.view_mut(3 * PER_PAGE - 2..)?, 5)?;
        reader.copy(x.view(3 * PER_PAGE - 2..)?, &mut seen)?;
        x.resize(1)?;
        assert_eq!((device.trim(), device.allocator().stats().pending_bytes), (0, 2 * PAGE));
        gate.open();
        // At the limit, this has to wait for that work.
        y.resize(2 * PER_PAGE)?;
        assert_eq!(reader.download(&seen)?, [5, 6]);
        Ok(())
    }

    fn pages_that_are_taken_again_are_written_after_their_old_readers(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [reader, writer] = streams(&device);
        let (mut x, mut seen) = (pages(&device, 1)?, reader.allocate::<u32>(2)?);
        iota(rig, &writer, x.view_mut(..2)?, 5)?;
        let gate = stall(rig, &reader);
        reader.copy(x.view(..2)?, &mut seen)?;
        [0, 2].into_iter().try_for_each(|len| x.resize(len))?;
        writer.fill(&mut x, 0)?;
        assert!(!writer.is_idle()?);
        drop(x);
        gate.open();
        assert_eq!(reader.download(&seen)?, [5, 6]);
        Ok(())
    }

    #[with(seeds(1))]
    fn pages_that_go_unused_return_by_themselves(rig: &Rig) -> Result<()> {
        let soon = AllocatorOptions::new().release_after(Some(Duration::from_millis(5)));
        let device = device_with(rig, soon);
        let mut x = pages(&device, 16)?;
        device.create_stream()?.fill(x.view_mut(..1)?, 0)?;
        x.resize(1)?;
        assert!(eventually(|| live_and_held(&device) == [PAGE; 2]));
        Ok(())
    }
);

// The host platform always has virtual memory, and no driver to fail.
#[cfg(feature = "cuda")]
test_support::on_simulator!(
    #[with(simulator(|options| options.virtual_memory(false)))]
    fn a_device_without_virtual_memory_takes_the_capacity_at_once(rig: &Rig) -> Result<()> {
        takes_its_capacity_at_once(rig, &device_of(rig, 64 * PAGE))
    }

    #[with(simulator(|it| it.mapping_quirk(test_support::cuda_sim::MappingQuirk::RefusesAll)))]
    fn so_does_one_that_advertises_pages_and_refuses_them(rig: &Rig) -> Result<()> {
        takes_its_capacity_at_once(rig, &device_of(rig, 64 * PAGE))
    }

    fn a_page_that_the_driver_will_not_take_back_stays_cached(rig: &Rig) -> Result<()> {
        let device = device_of(rig, 64 * PAGE);
        let mut x = pages(&device, 3)?;
        x.resize(0)?;
        rig.lease().fail(test_support::cuda_sim::Call::named("cuMemUnmap").nth(2), 1);
        assert_eq!((device.trim(), live_and_held(&device)), (PAGE, [0, 2 * PAGE]));
        x.resize(3 * PER_PAGE)?;
        assert_eq!(live_and_held(&device), [3 * PAGE; 2]);
        Ok(())
    }
);
