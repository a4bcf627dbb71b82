//! What a timeline shows.

use std::time::Instant;

use se_memory::recording::Recording;
use se_memory::{Code, Device, Result};
use test_support::{Rig, on_every_platform, on_host};

use super::Trace;
use crate::support::*;

on_every_platform!(
    // Behind a shared queue the wait would take no time, and tie with the copy.
    #[with(overtaking)]
    fn every_kind_of_work_is_on_its_streams_track(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [uploads, compute] = streams(&device);
        uploads.set_name("uploads");
        compute.set_name("compute");
        let unrecorded = compute.zeros::<u32>(4)?;
        let mut graph = compute.capture(unrecorded, |on, y| add_constant(rig, on, y, 1))?;

        let recording = Recording::start([&device])?;
        let gate = stall(rig, &uploads);
        let x = uploads.upload(&[1u32, 2, 3, 4])?;
        let mut y = compute.zeros::<u32>(4)?;
        compute.copy(&x, &mut y)?;
        add_constant(rig, &compute, &mut y, 1)?;
        compute.replay(&mut graph)?;
        assert_eq!(
            code(compute.copy(&compute.allocate::<u32>(4)?, &mut y)),
            Code::FailedPrecondition
        );
        let result = compute.download_pinned(&y)?;
        gate.open();
        let timeline = recording.finish();
        launch_empty(rig, &compute)?;

        assert_eq!(result.as_slice()?, [2, 3, 4, 5]);
        assert_eq!(timeline.lost(), 0);
        let trace = Trace::of(&timeline);
        assert_eq!(trace.names_on("uploads"), ["foreign work", "upload"]);
        let expected = ["fill", "wait for uploads", "copy", "add_constant", "replay", "download"];
        assert_eq!(trace.names_on("compute"), expected);
        assert_eq!(trace.slice("upload").bytes, Some(16));
        assert_eq!(trace.counter("device memory", "in use")[..3], [256, 512, 768]);
        assert_eq!(trace.counter("download memory", "in use"), [0, 256]);
        Ok(())
    }

    fn a_stall_shows_in_the_wait_behind_it(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let [writer, reader] = streams(&device);
        writer.set_name("writer");
        let (mut x, mut y) = (writer.allocate::<u32>(1)?, reader.allocate::<u32>(1)?);
        let (began, recording) = (Instant::now(), Recording::start([&device])?);
        let gate = stall(rig, &writer);
        iota(rig, &writer, &mut x, 1)?;
        reader.copy(&x, &mut y)?;
        let held = Instant::now();
        assert_eq!(code(reader.record_event()?.wait_timeout(STALL)), Code::DeadlineExceeded);
        let held = held.elapsed().as_nanos() as u64;
        gate.open();

        let trace = Trace::of(&recording.finish());
        let (kernel, wait) = (trace.slice("iota"), trace.slice("wait for writer"));
        assert!(kernel.start >= held / 2 && wait.end >= held / 2, "{kernel:?} {wait:?} {held}");
        assert!(kernel.end <= trace.slice("copy").start + ROUNDING);
        assert!(wait.end <= 2 * began.elapsed().as_nanos() as u64);
        Ok(())
    }

    #[with(devices(2))]
    fn several_devices_share_one_file(rig: &Rig) -> Result<()> {
        let devices = [0, 1].map(|index| Device::new(rig.executor(index).clone()));
        let recording = Recording::start(&devices)?;
        // These streams come after the start, and are gone before the end.
        let x = new_iota(rig, &devices[0].create_stream()?, 1, 2)?;
        let second = devices[1].create_stream()?;
        second.copy(&x, &mut second.allocate(2)?)?;
        drop(second);

        let trace = Trace::of(&recording.finish());
        assert!(trace.slice("iota").process.starts_with(&devices[0].to_string()));
        assert!(trace.slice("copy").process.starts_with(&devices[1].to_string()));
        assert!(trace.slice("copy").thread.starts_with("stream "));
        Ok(())
    }

    fn threads_that_share_a_stream_leave_slices_that_nest(rig: &Rig) -> Result<()> {
        let device = device(rig);
        let ([stream], recording) = (streams(&device), Recording::start([&device])?);
        let work = || {
            for _ in 0..50 {
                // SAFETY: no buffer is touched.
                unsafe { stream.foreign((), |_, _| launch_empty(rig, &stream)) }.unwrap();
                stream.zeros::<u8>(1).unwrap();
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
        let slices = Trace::of(&recording.finish()).slices();
        assert_eq!(slices.iter().filter(|slice| !slice.name.starts_with("wait")).count(), 450);
        Ok(())
    }

    fn a_device_has_one_recording_at_a_time(rig: &Rig) -> Result<()> {
        let (device, other) = (device(rig), device(rig));
        let [stream] = streams(&device);
        let first = Recording::start([&device])?;
        assert_eq!(code(Recording::start([&other, &device])), Code::FailedPrecondition);
        launch_empty(rig, &stream)?;
        assert_eq!(Trace::of(&first.finish()).slices().len(), 1);

        // Dropping one waits for nothing, and the next starts empty.
        let (dropped, gate) = (Recording::start([&other, &device])?, stall(rig, &stream));
        drop(dropped);
        gate.open();
        assert_eq!(Trace::of(&Recording::start([&device])?.finish()).slices().len(), 0);
        Ok(())
    }
);

const STALL: std::time::Duration = std::time::Duration::from_millis(20);

/// In nanoseconds.
const ROUNDING: u64 = 2000;

on_host!(
    fn any_name_survives_the_file(rig: &Rig) -> std::io::Result<()> {
        let (device, name) = (device(rig), "a \"quoted\\\" name\n\u{1}é");
        let ([stream], recording) = (streams(&device), Recording::start([&device]).unwrap());
        stream.set_name(name);
        launch_empty(rig, &stream).unwrap();
        assert!(format!("{stream:?}").contains("quoted"));

        let (timeline, folder) = (recording.finish(), tempfile::tempdir()?);
        timeline.save(folder.path().join("trace.json"))?;
        let trace =
            Trace(serde_json::from_slice(&std::fs::read(folder.path().join("trace.json"))?)?);
        assert_eq!(trace.names_on(name), ["empty"]);
        let refused = timeline.save(folder.path().join("missing/trace.json")).unwrap_err();
        assert!(refused.to_string().contains("missing/trace.json"), "{refused}");
        Ok(())
    }
);
