//! Buffers that move between streams and threads.

use se_memory::{Code, Device, HostKernel, HostOptions, LaunchDims, Platform, StreamPool};

use crate::explore::explore;
use crate::support::{Log, device, failure, filled, race, streams};

#[test]
fn a_read_on_another_stream_lies_between_the_writes() {
    explore(|| {
        let ([writer, reader], log) = (streams(&device()), Log::default());
        let mut buffer = filled(&writer, 1);
        log.queue_read(&reader, &buffer);
        writer.fill(&mut buffer, 2).unwrap();
        reader.block_host_until_done().unwrap();
        assert_eq!(log.entries(), [1]);
    });
}

#[test]
fn a_write_follows_reads_that_two_threads_queued() {
    explore(|| {
        let ([writer, first, second], log) = (streams(&device()), Log::default());
        let mut buffer = filled(&writer, 1);
        race(|| log.queue_read(&first, &buffer), || log.queue_read(&second, &buffer));
        writer.fill(&mut buffer, 2).unwrap();
        assert_eq!(writer.download(&buffer).unwrap(), [2]);
        assert_eq!(log.entries(), [1, 1]);
    });
}

#[test]
fn two_streams_can_wait_for_each_other_from_two_threads() {
    explore(|| {
        let [left, right] = streams(&device());
        let (one, two) = (filled(&left, 1), filled(&right, 2));
        let read = race(|| right.download(&one).unwrap(), || left.download(&two).unwrap());
        assert_eq!(read, (vec![1], vec![2]));
    });
}

#[test]
fn a_dropped_buffer_is_reused_only_after_its_reader() {
    explore(|| {
        let ([writer, reader], log) = (streams(&device()), Log::default());
        let buffer = filled(&writer, 1);
        let (_, reused) = race(
            || {
                log.queue_read(&reader, &buffer);
                drop(buffer);
            },
            || [filled(&writer, 2), filled(&writer, 3)],
        );
        reader.block_host_until_done().unwrap();
        assert_eq!(log.entries(), [1]);
        assert_eq!(reader.download(&reused[0]).unwrap(), [2]);
    });
}

#[test]
fn the_parts_of_a_buffer_free_it_only_after_both_their_readers() {
    explore(|| {
        let (device, log) = (device(), Log::default());
        let [left, right] = streams(&device);
        let mut front = left.upload(&[1, 2]).unwrap();
        let back = front.split_off(1).unwrap();
        let use_and_reuse = |stream, part| {
            log.queue_read(stream, &part);
            drop(part);
            stream.upload(&[100, 100]).unwrap()
        };
        race(|| use_and_reuse(&left, front), || use_and_reuse(&right, back));
        device.executor().synchronize().unwrap();
        assert_eq!(log.entries().iter().sum::<i32>(), 3);
    });
}

#[test]
fn a_failed_write_reaches_its_readers_and_spares_earlier_results() {
    explore(|| {
        let [writer, first, second] = streams(&device());
        let (good, mut spoilt) = (filled(&writer, 1), filled(&writer, 2));
        let fail = HostKernel::new("fail", |_: &mut [i32]| Err(failure()));
        writer.launch_host(&fail, LaunchDims::single(), &mut spoilt).unwrap();
        let (spoilt, good) = race(|| first.download(&spoilt), || second.download(&good));
        assert_eq!(spoilt.unwrap_err().code(), Code::Internal);
        assert_eq!(good.unwrap(), [1]);
    });
}

#[test]
fn a_borrowed_stream_has_no_work_left_from_its_last_borrower() {
    explore(|| {
        let (pool, log) = (StreamPool::new(device()), Log::default());
        let first = pool.borrow().unwrap();
        first.set_name("used");
        log.queue(&first, 1);
        let (_, second) = race(|| drop(first), || pool.borrow().unwrap());
        assert!(log.has(1) || !format!("{second:?}").contains("used"));
    });
}

#[test]
fn a_failure_on_another_device_reaches_every_reader_whoever_hears_of_it_first() {
    explore(|| {
        let platform = Platform::host_with(HostOptions::new().devices(2));
        let [[writer], [reader]] =
            [0, 1].map(|index| streams(&Device::new(platform.executor(index).unwrap())));
        let (mut source, mut copy) = (filled(&writer, 1), filled(&reader, 0));
        let broken = HostKernel::new("broken", |_: &mut [i32]| Err(failure()));
        writer.launch_host(&broken, LaunchDims::single(), &mut source).unwrap();
        let (written, read) = race(
            || writer.block_host_until_done(),
            || reader.copy(&source, &mut copy).and_then(|()| reader.download(&copy)),
        );
        assert_eq!([written.unwrap_err().code(), read.unwrap_err().code()], [Code::Internal; 2]);
    });
}
