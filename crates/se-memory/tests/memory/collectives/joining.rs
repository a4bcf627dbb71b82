//! Making a communicator from an id.

use std::time::Duration;

use se_memory::{Code, Communicator, CommunicatorId, CommunicatorOptions, Device, Result};
use test_support::{Rig, on_every_platform, on_host};

use super::{assert_says, require_nccl, sum};
use crate::support::{device, warm_device};

fn join_here(
    device: &Device,
    id: &CommunicatorId,
    rank: usize,
    size: usize,
    options: &CommunicatorOptions,
) -> Result<Communicator> {
    // SAFETY: no rank is in another process.
    unsafe { Communicator::join(device, id, rank, size, options) }
}

on_every_platform!(
    #[with(devices(2))]
    fn ranks_find_each_other_by_an_id(rig: &Rig) -> Result<()> {
        require_nccl(rig);
        let bytes = CommunicatorId::new(rig.platform())?.to_bytes();
        let run = |rank: usize| -> Result<Vec<u32>> {
            let (device, id) = (warm_device(rig, 1 - rank), CommunicatorId::from_bytes(bytes));
            let communicator = join_here(&device, &id, rank, 2, &Default::default())?;
            assert_eq!((communicator.rank(), communicator.size()), (rank, 2));
            let stream = device.create_stream()?;
            let mut values = stream.upload(&[rank as u32 + 1])?;
            communicator.submit(&stream, sum(&mut values))?;
            stream.download(&values)
        };
        std::thread::scope(|scope| {
            let other = scope.spawn(|| run(1));
            assert_eq!([run(0)?, other.join().expect("the other rank")?], [[3], [3]]);
            // NCCL may use a peer's buffers directly, so each device has been opened to the other.
            let links = rig.simulator().map(|lease| lease.calls().count("cuCtxEnablePeerAccess"));
            assert!(links.is_none_or(|count| count == 2), "{links:?}");
            Ok(())
        })
    }

    #[with(devices(2), seeds(1))]
    fn ranks_that_join_apart_are_compared_too(rig: &Rig) -> Result<()> {
        require_nccl(rig);
        let id = CommunicatorId::new(rig.platform())?;
        let run = |rank: usize| -> Result<()> {
            let device = warm_device(rig, rank);
            let communicator = join_here(&device, &id, rank, 2, &Default::default())?;
            let stream = device.create_stream()?;
            let queued = communicator.submit(&stream, sum(&mut stream.zeros(1 + rank)?));
            let finished = queued.and_then(|()| stream.block_host_until_done());
            assert_says(finished, Code::InvalidArgument, &["disagree", "of 1 u32", "of 2 u32"]);
            Ok(())
        };
        std::thread::scope(|scope| {
            let other = scope.spawn(|| run(1));
            run(0).and(other.join().expect("the other rank"))
        })
    }

    #[with(seeds(1))]
    fn joining_alone_times_out(rig: &Rig) -> Result<()> {
        require_nccl(rig);
        let (id, timeout) = (CommunicatorId::new(rig.platform())?, Duration::from_millis(100));
        let options = CommunicatorOptions::new().timeout(timeout);
        let joined = join_here(&device(rig), &id, 1, 3, &options);
        assert_says(joined, Code::DeadlineExceeded, &["joining as rank 1 of 3", "within 100ms"]);
        Ok(())
    }

    #[with(seeds(1))]
    fn numbers_that_cannot_be_right_are_refused(rig: &Rig) -> Result<()> {
        require_nccl(rig);
        let (id, options) = (CommunicatorId::new(rig.platform())?, CommunicatorOptions::new());
        for (rank, size) in [(0, 0), (2, 2), (0, usize::MAX)] {
            let joined = join_here(&device(rig), &id, rank, size, &options);
            assert_says(joined, Code::InvalidArgument, &[&format!("no rank {rank} of {size}")]);
        }
        assert_says(Communicator::local(&[], &options), Code::InvalidArgument, &["needs a device"]);
        let twice = Communicator::local(&[device(rig), device(rig)], &options);
        assert_eq!(twice.is_ok(), rig.is_host());
        Ok(())
    }
);

on_host!(
    /// NCCL's ids are opaque, and it checks its ranks' numbers itself.
    fn an_id_that_does_not_fit_is_refused(rig: &Rig) -> Result<()> {
        let join = |bytes, rank, size| {
            let id = CommunicatorId::from_bytes(bytes);
            join_here(&device(rig), &id, rank, size, &Default::default())
        };
        let mut bytes = CommunicatorId::new(rig.platform())?.to_bytes();
        std::thread::scope(|scope| {
            let other = scope.spawn(|| join(bytes, 1, 3));
            for joined in [join(bytes, 0, 2), other.join().expect("the other rank")] {
                assert_says(joined, Code::InvalidArgument, &["another rank says that there are"]);
            }
        });
        assert_says(join([0; 128], 0, 1), Code::InvalidArgument, &["not made for the host"]);
        bytes[16] ^= 1;
        assert_says(join(bytes, 0, 1), Code::InvalidArgument, &["from another process"]);
        Ok(())
    }
);
