//! Temporaries, their generations and their states.

use std::collections::BTreeSet;
use std::thread;

use se_memory::allocator::AllocatorOptions;
use se_memory::{Code, Device, DeviceAddress, DeviceOptions, Result, Stream, TemporaryKey};
use test_support::{Rig, on_every_platform};

use crate::support::*;

/// Allocated, then finalized.
type State = (bool, bool);
const NEW: State = (true, false);
const FINALIZED: State = (true, true);
const RECLAIMED: State = (false, true);

fn state(stream: &Stream, key: TemporaryKey) -> State {
    (stream.temporaries().has_allocated(key), stream.temporaries().is_finalized(key))
}

fn small_device(rig: &Rig) -> Device {
    let options = DeviceOptions::new().memory(AllocatorOptions::new().limit(16 << 10));
    Device::with_options(rig.executor(0).clone(), options)
}

on_every_platform!(
    fn generations_count_each_streams_successes_from_one(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&small_device(rig));
        let manager = stream.temporaries();
        let first = manager.allocate_array::<f64>(100)?;
        assert_eq!((first.len(), first.as_view().cast::<u8>()?.len()), (100, 800));

        let too_large = manager.allocate_array::<u32>(250_000).unwrap_err();
        assert_eq!(too_large.code(), Code::ResourceExhausted);
        assert!(too_large.to_string().contains("1000000"), "{too_large}");
        assert_eq!(
            code(manager.allocate_array::<u64>(usize::MAX / 8 + 2)),
            Code::ResourceExhausted
        );
        assert_eq!(code(manager.allocate_array::<u8>(usize::MAX)), Code::ResourceExhausted);

        let (empty, also_empty) =
            (manager.allocate_array::<u8>(0)?, manager.allocate_array::<u8>(0)?);
        let elsewhere = other.temporaries().allocate_array::<u8>(1)?;
        let keys = [first.key(), empty.key(), also_empty.key(), elsewhere.key()];
        assert_eq!(keys.map(TemporaryKey::generation), [1, 2, 3, 1]);
        assert_eq!(keys.map(|key| state(&stream, key)), [NEW, NEW, NEW, RECLAIMED]);
        Ok(())
    }

    fn a_host_wait_reclaims_the_finalized_and_leaves_the_rest(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let manager = stream.temporaries();
        let [mut marked, dropped, live] = [(); 3].map(|()| manager.allocate_array(4).unwrap());
        let keys = [marked.key(), dropped.key(), live.key()];
        let states = || keys.map(|key| state(&stream, key));
        assert_eq!(states(), [NEW; 3]);
        let gate = stall(rig, &stream);
        iota(rig, &stream, &mut marked, 0)?;
        assert_eq!(manager.mark_finalized(marked), keys[0]);
        drop(dropped);

        let mut done = Box::pin(stream.done());
        assert!(poll(done.as_mut(), &waker(|| ())).is_pending());
        assert_eq!(states(), [FINALIZED, FINALIZED, NEW], "nothing goes before the wait is over");
        gate.open();
        run(done)?;
        assert_eq!(states(), [RECLAIMED, RECLAIMED, NEW]);
        assert!(live.is_allocated() && !live.is_finalized());
        live.finalize();
        stream.block_host_until_done()?;
        assert_eq!(states(), [RECLAIMED; 3]);
        Ok(())
    }

    fn a_key_needs_both_its_address_and_its_generation(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let temporary = stream.temporaries().allocate_array::<u32>(4)?;
        let address = temporary.address();
        assert_eq!(state(&stream, TemporaryKey::new(address, 1)), NEW);
        assert_eq!(state(&stream, TemporaryKey::new(address, 2)), RECLAIMED);
        assert_eq!(state(&stream, TemporaryKey::new(DeviceAddress::new(256), 1)), RECLAIMED);

        let old = temporary.finalize();
        let new = stream.temporaries().allocate_array::<u32>(4)?;
        assert_eq!(new.key(), TemporaryKey::new(address, 2));
        assert_eq!((state(&stream, old), state(&stream, new.key())), (RECLAIMED, NEW));
        Ok(())
    }

    fn a_stale_handle_dropped_after_its_address_was_reused_is_harmless(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let mut stale = stream.temporaries().allocate_array::<u32>(4)?;
        stream.temporaries().force_deallocate_all();
        // A live handle keeps its memory, so the address has to be taken from it.
        *stale = stream.allocate(0)?;
        let mut new = stream.temporaries().allocate_array::<u32>(4)?;
        assert_eq!(new.address(), stale.key().address());
        iota(rig, &stream, &mut new, 1)?;
        drop(stale);
        stream.block_host_until_done()?;
        assert_eq!(state(&stream, new.key()), NEW);
        let _other = stream.zeros::<u32>(4)?;
        assert_eq!(stream.download(&new)?, [1, 2, 3, 4]);
        Ok(())
    }

    fn forcing_voids_every_key_but_takes_no_memory_from_a_handle(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let manager = stream.temporaries();
        let mut kept = manager.allocate_array::<u32>(4)?;
        let finalized = manager.allocate_array::<u32>(4)?.finalize();
        iota(rig, &stream, &mut kept, 1)?;
        manager.force_deallocate_all();
        manager.force_deallocate_all();
        assert_eq!((state(&stream, kept.key()), state(&stream, finalized)), (RECLAIMED, RECLAIMED));
        assert!(kept.is_finalized() && !kept.is_allocated());
        let _others = [stream.zeros::<u32>(4)?, stream.zeros(4)?];
        assert_eq!(stream.download(&kept)?, [1, 2, 3, 4]);
        assert_eq!(state(&stream, manager.mark_finalized(kept)), RECLAIMED);
        assert_eq!(stream.device().allocator().stats().live_allocations, 2);
        Ok(())
    }

    fn queued_work_keeps_a_reclaimed_temporarys_memory(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device(rig));
        let mut temporary = stream.temporaries().allocate_array::<u32>(4)?;
        iota(rig, &stream, &mut temporary, 1)?;
        let gate = stall(rig, &stream);
        let (copy, key) = (stream.download_pinned(&temporary)?, temporary.finalize());
        stream.temporaries().deallocate_finalized_temporaries();
        assert_eq!(state(&stream, key), RECLAIMED);
        let _others = [other.zeros::<u32>(4)?, stream.zeros(4)?];
        gate.open();
        assert_eq!(copy.as_slice()?, [1, 2, 3, 4]);
        Ok(())
    }

    fn a_stream_that_is_never_waited_on_stays_bounded(rig: &Rig) -> Result<()> {
        let [stream] = streams(&small_device(rig));
        let mut total = stream.zeros::<u32>(1)?;
        let gate = stall(rig, &stream);
        for _ in 0..200 {
            let mut temporary = stream.temporaries().allocate_array::<u32>(2048)?;
            stream.copy(&total, temporary.view_mut(..1)?)?;
            add_constant(rig, &stream, temporary.view_mut(..1)?, 1)?;
            stream.copy(temporary.view(..1)?, &mut total)?;
        }
        let records = format!("{:?}", stream.temporaries());
        assert_eq!(records, "TemporaryMemoryManager(0 live, 1 finalized)");
        gate.open();
        assert_eq!(stream.download(&total)?, [200]);
        Ok(())
    }

    fn a_failed_stream_reclaims_too(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&small_device(rig));
        let mut temporary = stream.temporaries().allocate_array::<u8>(16 << 10)?;
        stream.fill(&mut temporary, 0)?;
        let key = temporary.finalize();
        fail_by_callback(&stream);
        assert_eq!(state(&stream, key), RECLAIMED);
        other.zeros::<u8>(16 << 10).map(drop)
    }

    fn a_handle_outlives_its_stream_and_then_frees_its_memory(rig: &Rig) -> Result<()> {
        let [stream, other] = streams(&device(rig));
        let mut kept = stream.temporaries().allocate_array::<u32>(2)?;
        let mut finalized = stream.temporaries().allocate_array::<u32>(2)?;
        let gate = stall(rig, &stream);
        iota(rig, &stream, &mut finalized, 1)?;
        stream.copy(&finalized, &mut kept)?;
        drop((finalized, stream));
        drop(other.zeros::<u32>(2)?);
        gate.open();
        assert_eq!(other.download(&kept)?, [1, 2]);
        drop(kept);
        assert_eq!(other.device().allocator().stats().live_bytes, 0);
        Ok(())
    }

    fn threads_share_one_manager(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        let round = |value: u32| -> Result<u64> {
            let mut temporary = stream.temporaries().allocate_array(4)?;
            stream.fill(&mut temporary, value)?;
            match value % 3 {
                0 => stream.temporaries().force_deallocate_all(),
                1 => stream.temporaries().deallocate_finalized_temporaries(),
                _ => stream.block_host_until_done()?,
            }
            assert_eq!(stream.download(&temporary)?, [value; 4]);
            Ok(temporary.finalize().generation())
        };
        let generations: BTreeSet<_> = thread::scope(|scope| {
            let rounds =
                move |first: u32| (first..first + 25).map(round).collect::<Result<Vec<_>>>();
            let threads = [0, 25, 50, 75].map(|first| scope.spawn(move || rounds(first).unwrap()));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        assert!(generations.into_iter().eq(1..=100));
        Ok(())
    }
);
