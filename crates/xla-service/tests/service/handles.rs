//! The backend's devices and streams, and data handles.

use se_memory::{Device, Platform};
use test_support::{Rig, on_every_platform};
use xla_literal::Literal;
use xla_service::*;

use crate::support::*;

fn nested() -> Result<Literal> {
    Literal::tuple([number(1), Literal::tuple([number(2), Literal::token(), number(3)])?])
}

on_every_platform!(
    #[with(devices(2))]
    fn each_device_lends_its_last_returned_stream_or_a_new_one(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let backend = site.backend();
        let streams = (0..20).map(|_| backend.borrow_stream(0)).collect::<Result<Vec<_>>>()?;
        assert!(streams.windows(2).all(|pair| *pair[0] != *pair[1]));
        let generation = |stream: &PooledStream| -> Result<u64> {
            Ok(stream.temporaries().allocate_array::<u8>(1)?.key().generation())
        };
        let marked = generation(&streams[19])?;
        drop(streams);
        assert_eq!(backend.stream_pool(0)?.spare_count(), 20);
        assert_eq!(backend.stream_pool(1)?.spare_count(), 0);
        assert_eq!(generation(&backend.borrow_stream(0)?)?, marked + 1);
        assert_eq!(backend.borrow_stream(1)?.device(), backend.device(1)?);
        Ok(())
    }

    fn nobody_borrows_a_failed_or_a_busy_stream(rig: &Rig) -> Result<()> {
        let backend = Backend::new([device(rig)])?;
        let (failed, busy) = (backend.borrow_stream(0)?, backend.borrow_stream(0)?);
        failed.on_complete(|_| Err(disk_full()))?;
        assert!(failed.block_host_until_done().is_err());
        let _gate = stall(rig, &busy);
        drop((failed, busy));
        assert_eq!(backend.stream_pool(0)?.spare_count(), 1);
        assert!(backend.borrow_stream(0)?.is_idle()?);
        Ok(())
    }

    #[with(devices(2))]
    fn device_numbers_and_counts_are_checked(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let backend = site.backend();
        assert_refused(backend.borrow_stream(2), Code::InvalidArgument, &["device 2", "has 2"]);
        assert_refused(site.reset_device(usize::MAX), Code::InvalidArgument, &[]);
        assert_eq!(backend.assign_devices(1, 2)?, [[0, 1]]);
        assert_eq!(backend.assign_devices(2, 1)?, [[0], [1]]);
        assert_refused(backend.assign_devices(2, 2), Code::ResourceExhausted, &["2 devices"]);
        assert_refused(backend.assign_devices(usize::MAX, 2), Code::ResourceExhausted, &[]);
        assert_refused(backend.assign_devices(1, 0), Code::InvalidArgument, &[]);
        assert_refused(Backend::new([]), Code::InvalidArgument, &[]);
        assert_refused(Backend::new([device(rig), device(rig)]), Code::InvalidArgument, &["twice"]);
        Ok(())
    }

    fn handles_count_from_one_and_freed_ones_are_told_from_unknown_ones(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (first, second) = (site.put(10), site.put(20));
        assert_eq!((first.get(), second.get()), (1, 2));
        assert_eq!((site.get(first)?, site.get(first)?), (10, 10));
        site.unregister(second)?;
        assert_eq!(site.put(30).get(), 3);
        assert_refused(site.get(second), Code::InvalidArgument, &["handle 2", "freed"]);
        assert_refused(site.unregister(second), Code::InvalidArgument, &["handle 2", "freed"]);
        for unknown in [0, -1, 4, i64::MAX] {
            let (handle, fact) = (GlobalDataHandle::new(unknown), unknown.to_string());
            assert_refused(site.get(handle), Code::NotFound, &[&fact]);
            assert_refused(site.unregister(handle), Code::NotFound, &[&fact]);
        }
        assert_eq!(site.allocation_tracker().len(), 2, "nothing is kept for a freed handle");
        Ok(())
    }

    fn elements_share_a_tuples_memory_until_the_last_handle_goes(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let tuple = site.transfer_to_device(&nested()?, 0)?;
        let allocations = site.device.allocator().stats().allocations;
        let (outer, again) = (site.deconstruct_tuple(tuple)?, site.deconstruct_tuple(tuple)?);
        assert!(outer.iter().all(|handle| !again.contains(handle)));
        let inner = site.deconstruct_tuple(outer[1])?;
        assert_eq!(site.device.allocator().stats().allocations, allocations);
        assert_refused(site.deconstruct_tuple(outer[0]), Code::InvalidArgument, &["not a tuple"]);

        site.unregister(again[0])?;
        assert_eq!(site.transfer_from_device(tuple, 0)?, nested()?);
        [tuple, outer[1], again[1]].into_iter().try_for_each(|handle| site.unregister(handle))?;
        assert_eq!((site.get(outer[0])?, site.get(inner[0])?), (1, 2));
        assert_eq!(site.transfer_from_device(inner[1], 0)?, Literal::token());
        [outer[0], inner[0], inner[1]]
            .into_iter()
            .try_for_each(|handle| site.unregister(handle))?;
        assert_eq!(site.get(inner[2])?, 3);
        assert!(site.live_bytes() > 0);
        site.unregister(inner[2])?;
        assert_eq!(site.live_bytes(), 0);

        let empty = site.transfer_to_device(&Literal::tuple([])?, 0)?;
        assert_eq!(site.deconstruct_tuple(empty)?, []);
        Ok(())
    }

    #[with(devices(2))]
    fn element_handles_cover_every_replica(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let (first, second) = (Literal::tuple([number(1)])?, Literal::tuple([number(2)])?);
        let tuple = site.transfer_to_replicas([(&first, 0), (&second, 1)])?;
        let element = site.deconstruct_tuple(tuple)?[0];
        assert_eq!(site.transfer_from_device(element, 1)?, number(2));
        assert_refused(
            site.transfer_from_device(element, 2),
            Code::InvalidArgument,
            &["replica 2"],
        );
        let unlike = site.transfer_to_replicas([(&first, 0), (&number(2), 1)]);
        assert_refused(unlike, Code::InvalidArgument, &["(u32[])"]);
        assert_refused(site.transfer_to_replicas([]), Code::InvalidArgument, &[]);
        Ok(())
    }

    fn another_platforms_value_gets_no_handle(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let stranger = Device::new(Platform::host().executor(0)?);
        let value = upload(&stranger.create_stream()?, &number(1))?;
        let registered = site.allocation_tracker().register(&[value]);
        assert_refused(registered, Code::InvalidArgument, &["another platform"]);
        let mixed = Backend::new([device(rig), stranger]);
        assert_refused(mixed, Code::InvalidArgument, &["another platform"]);
        Ok(())
    }
);
