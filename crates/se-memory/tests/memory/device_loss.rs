//! One device of several faults, while the others go on.

use se_memory::{Code, Device, PinnedBuffer, Result, Stream};
use test_support::{Gate, Rig, on_cuda, on_every_platform};

use crate::support::*;

fn stream_on(rig: &Rig, device: usize) -> Stream {
    let [stream] = streams(&warm_device(rig, device));
    stream
}

/// Ruins a GPU now, whatever its streams are waiting for. On the host it fails one new stream.
fn lose(rig: &Rig, device: &Device) {
    let [doomed] = streams(device);
    fault(rig, &doomed).unwrap();
    assert_eq!(code(doomed.block_host_until_done()), Code::Internal);
}

/// A pinned buffer that a stalled device is yet to write 1s to, and after it a faulty device 2s.
fn written_by_two(rig: &Rig, faulty: &Stream) -> Result<(PinnedBuffer<u32>, Stream, Gate)> {
    let busy = stream_on(rig, 0);
    let (ones, twos) = (busy.upload(&[1u32; 4])?, faulty.upload(&[2u32; 4])?);
    let mut pinned = busy.device().allocate_pinned(4)?;
    busy.block_host_until_done()?;
    let gate = stall(rig, &busy);
    busy.copy(&ones, &mut pinned)?;
    faulty.copy(&twos, &mut pinned)?;
    Ok((pinned, busy, gate))
}

on_every_platform!(
    #[with(devices(2), overtaking)]
    fn a_lost_write_is_not_over_until_what_it_waited_for_is(rig: &Rig) -> Result<()> {
        let faulty = stream_on(rig, 1);
        let (mut pinned, busy, gate) = written_by_two(rig, &faulty)?;
        lose(rig, faulty.device());
        assert!(poll(Box::pin(pinned.ready()).as_mut(), &waker(|| ())).is_pending());
        assert!(!faulty.is_idle()?);

        gate.open();
        pinned.overwrite()?.fill(7);
        busy.block_host_until_done()?;
        assert_eq!(pinned.as_slice()?, [7; 4]);
        Ok(())
    }

    #[with(devices(2), overtaking)]
    fn memory_dropped_behind_a_lost_write_is_not_reused_early(rig: &Rig) -> Result<()> {
        let faulty = stream_on(rig, 1);
        let (pinned, busy, gate) = written_by_two(rig, &faulty)?;
        lose(rig, faulty.device());
        let address = pinned.address();
        drop(pinned);
        let _ = faulty.is_idle();
        let others = [(); 8].map(|()| busy.device().pinned_from_slice(&[7u32; 4]).unwrap());
        assert!(others.iter().all(|other| other.address() != address));
        gate.open();
        Ok(())
    }

    /// The third device's wait for the second ends when that one is lost, with the first still busy.
    #[with(devices(3), overtaking)]
    fn order_through_a_lost_device_still_holds(rig: &Rig) -> Result<()> {
        for is_lost_first in [false, true] {
            rig.with_fresh(|rig| -> Result<()> {
                let (faulty, last) = (stream_on(rig, 1), stream_on(rig, 2));
                let threes = last.upload(&[3u32; 4])?;
                let (mut pinned, busy, gate) = written_by_two(rig, &faulty)?;
                is_lost_first.then(|| lose(rig, faulty.device()));
                last.copy(&threes, &mut pinned)?;
                (!is_lost_first).then(|| lose(rig, faulty.device()));
                assert!(!last.is_idle()?);

                gate.open();
                busy.block_host_until_done()?;
                assert_eq!(pinned.as_slice()?, [3; 4]);
                Ok(())
            })?;
            rig.require(rig.is_host() || rig.simulator().is_some(), "a device to lose twice");
        }
        Ok(())
    }

    #[with(devices(2))]
    fn a_wait_for_order_alone_does_not_hide_a_lost_write(rig: &Rig) -> Result<()> {
        let (faulty, other) = (stream_on(rig, 0), stream_on(rig, 1));
        let (mut input, mut spoiled) = (other.upload(&[1u32, 2])?, faulty.zeros::<u32>(2)?);
        let mut copy = other.allocate(2)?;
        link(&other, &faulty)?;
        let gate = stall(rig, &faulty);
        fault(rig, &faulty)?;
        faulty.copy(&input, &mut spoiled)?;
        other.fill(&mut input, 0)?;
        other.copy(&spoiled, &mut copy)?;
        let [second_hand] = streams(other.device());
        let download = second_hand.download_pinned(&copy)?;
        gate.open();
        assert_eq!(code(download.as_slice()), Code::Internal);
        assert_eq!(code(run(copy.ready())), Code::Internal);
        Ok(())
    }

    #[with(devices(2))]
    fn a_lost_device_fails_only_what_read_its_work(rig: &Rig) -> Result<()> {
        let (faulty, other) = (stream_on(rig, 0), stream_on(rig, 1));
        let (early, mut copy) = (faulty.upload(&[5u32, 6])?, other.allocate(2)?);
        other.copy(&early, &mut copy)?;
        other.block_host_until_done()?;

        let (mut input, mut spoiled) = (other.upload(&[1u32, 2])?, faulty.allocate(2)?);
        let gate = stall(rig, &faulty);
        fault(rig, &faulty)?;
        faulty.copy(&input, &mut spoiled)?;
        add_constant(rig, &other, &mut input, 1)?;
        gate.open();
        assert_eq!(code(faulty.block_host_until_done()), Code::Internal);
        assert_eq!((other.download(&input)?, other.download(&copy)?), (vec![2, 3], vec![5, 6]));
        Ok(())
    }
);

// The host's error names the one kernel.
on_cuda!(
    fn a_fault_names_the_kernels_that_could_have_been_running(rig: &Rig) -> Result<()> {
        let [stream] = streams(&device(rig));
        stream.set_name("decode");
        let x = new_iota(rig, &stream, 0, 4)?;
        stream.block_host_until_done()?;
        let mut graph = stream.capture(x, |stream, x| add_constant(rig, stream, x, 1))?;

        let gate = stall(rig, &stream);
        stream.replay(&mut graph)?;
        fault(rig, &stream)?;
        launch_empty(rig, &stream)?;
        gate.open();
        let message = stream.download(graph.buffers()).unwrap_err().to_string();
        for part in
            ["`a graph of add_constant`, `fault`, `empty` on decode", "CUDA_LAUNCH_BLOCKING=1"]
        {
            assert!(message.contains(part), "{message}");
        }
        assert!(!message.contains("iota"), "it was known to have finished: {message}");
        Ok(())
    }
);
