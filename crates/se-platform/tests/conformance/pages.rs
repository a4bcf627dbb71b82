//! Address ranges.

use se_platform::{Code, Result};
use test_support::cuda_sim::Call;
use test_support::{Rig, on_every_platform, on_simulator};

use crate::support::*;

on_every_platform!(
    fn pages_come_and_go_one_by_one(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let page = device.description().page_size.unwrap();
        let mut range = device.reserve_addresses(3 * page + 1)?;
        assert_eq!((range.page_count(), range.address().get() % page as u64), (4, 0));
        range.commit(0..3)?;
        let seam = range.address().offset(2 * page - 2);
        write(&stream, seam, &[1u8, 2, 3, 4])?;
        unsafe { range.decommit(0) }?;
        assert_eq!(read::<u8>(&stream, seam, 4)?, [1, 2, 3, 4]);
        unsafe { range.decommit(1) }?;
        range.commit(0..2)?;
        write(&stream, seam, &[8u8, 9])?;
        assert_eq!(read::<u8>(&stream, seam, 4)?, [8, 9, 3, 4]);

        refused(range.commit(2..4), Code::FailedPrecondition, &["page 2"]);
        refused(range.commit(3..5), Code::OutOfRange, &["3..5"]);
        refused(unsafe { range.decommit(3) }, Code::FailedPrecondition, &["page 3"]);
        Ok(())
    }

    fn a_group_of_pages_goes_back_whole(rig: &Rig) -> Result<()> {
        let (device, stream) = (rig.executor(0), new_stream(rig, 0)?);
        let page = device.description().page_size.unwrap();
        let mut range = device.reserve_addresses(6 * page)?;
        range.commit_grouped(1..6, 3)?;
        let seam = range.address().offset(4 * page - 1);
        write(&stream, seam, &[1u8, 2])?;
        refused(range.commit(2..3), Code::FailedPrecondition, &["page 2"]);
        refused(unsafe { range.decommit(2) }, Code::FailedPrecondition, &["page 2"]);
        unsafe { range.decommit(1) }?;
        range.commit(0..4)?;
        assert_eq!(read::<u8>(&stream, seam.offset(1), 1)?, [2]);
        Ok(())
    }

    /// A device of a fixed size is the test's own, so its free memory is exact.
    #[with(memory(16 << 20))]
    fn a_commit_that_does_not_fit_takes_nothing(rig: &Rig) -> Result<()> {
        let device = rig.executor(0);
        let (free, mut range) = (device.free_memory()?, device.reserve_addresses(1 << 30)?);
        refused(range.commit(0..9), Code::ResourceExhausted, &["16777216"]);
        assert_eq!(device.free_memory()?, free);
        range.commit(0..4)?;
        unsafe { range.decommit(2) }?;
        assert_eq!(device.free_memory()?, free - 3 * range.page_size());
        drop(range);
        assert_eq!(device.free_memory()?, free);
        Ok(())
    }

    /// The second page is mapped after the devices have met.
    #[with(devices(2))]
    fn peers_copy_between_mapped_ranges(rig: &Rig) -> Result<()> {
        copy_between_ranges(rig)
    }

    #[with(devices(2), simulator(|options| options.peer_access(false)))]
    fn mapped_ranges_need_no_direct_link(rig: &Rig) -> Result<()> {
        copy_between_ranges(rig)
    }
);

fn copy_between_ranges(rig: &Rig) -> Result<()> {
    let (near, far) = (new_stream(rig, 0)?, new_stream(rig, 1)?);
    let size = 2 * rig.executor(0).description().page_size.unwrap();
    let mut here = rig.executor(0).reserve_addresses(size)?;
    let mut there = rig.executor(1).reserve_addresses(size)?;
    for page in 0..2 {
        here.commit(page..page + 1)?;
        there.commit(page..page + 1)?;
        let [from, to] = [&here, &there].map(|range| range.address().offset(page * size / 2));
        write(&near, from, &[page + 70])?;
        unsafe { far.copy_from_device(rig.executor(0), from, to, size_of::<usize>()) }?;
        assert_eq!(read::<usize>(&far, to, 1)?, [page + 70]);
    }
    Ok(())
}

on_simulator!(
    /// The first refusal comes as the devices meet, and the second when a later page is mapped.
    #[with(devices(2))]
    fn a_peer_that_is_refused_access_stops_neither_copies_nor_growth(rig: &Rig) -> Result<()> {
        let (near, far) = (new_stream(rig, 0)?, new_stream(rig, 1)?);
        let (mut here, mut there) =
            (rig.executor(0).reserve_addresses(1)?, rig.executor(1).reserve_addresses(1)?);
        let (ours, theirs) = (rig.executor(0).allocate(1)?, rig.executor(1).allocate(1)?);
        here.commit(0..1)?;
        write(&near, ours.address(), &[9u8])?;
        let refusal = rig.lease().fail(Call::named("cuMemSetAccess"), 101);
        unsafe { far.copy_from_device(rig.executor(0), ours.address(), theirs.address(), 1) }?;
        assert!(refusal.fired() && read::<u8>(&far, theirs.address(), 1)? == [9]);

        unsafe { near.copy_from_device(rig.executor(1), theirs.address(), ours.address(), 1) }?;
        near.synchronize()?;
        let refusal = rig.lease().fail(Call::named("cuMemSetAccess"), 101);
        rig.lease().reset_calls();
        there.commit(0..1)?;
        assert!(refusal.fired() && rig.lease().calls().count("cuMemCreate") == 1);
        Ok(())
    }

    #[with(simulator(|options| options.virtual_memory(false)))]
    fn a_device_without_virtual_memory_says_so(rig: &Rig) {
        assert_eq!(rig.executor(0).description().page_size, None);
        refused(rig.executor(0).reserve_addresses(1), Code::Unimplemented, &["virtual memory"]);
    }
);
