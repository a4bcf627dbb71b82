//! An idle runtime uses no CPU: its threads sleep, and nothing wakes them.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use se_memory::{Device, Platform};
use xla_gpu::{InfeedManager, OutfeedManager, ProgramBuilder, QueueOptions};
use xla_literal::Literal;
use xla_service::{Backend, ExecuteOptions, Service};

use crate::alone;

/// A thread that polled even a few times a second would be switched to within this long.
const WATCH: Duration = Duration::from_millis(400);
const WATCHES: usize = 50;

/// The name, state and context switches of each of the runtime's threads.
fn runtime_threads() -> Result<Vec<String>> {
    let mut threads = Vec::new();
    for task in fs::read_dir("/proc/self/task")? {
        // A thread may end meanwhile.
        let Ok(status) = fs::read_to_string(task?.path().join("status")) else { continue };
        if ["Name:\tse-", "Name:\txla-"].iter().any(|ours| status.starts_with(ours)) {
            let tells =
                |line: &&str| ["Name:", "State:", "switches:"].iter().any(|key| line.contains(key));
            threads.push(status.lines().filter(tells).collect::<Vec<_>>().join(" "));
        }
    }
    Ok(threads)
}

/// An earlier test's threads call the driver as they clean up.
pub fn outwait_runtime_threads() {
    let deadline = Instant::now() + Duration::from_secs(60);
    while let left @ [_, ..] = &runtime_threads().unwrap()[..] {
        assert!(Instant::now() < deadline, "threads outlive their runtime: {left:#?}");
        std::thread::yield_now();
    }
}

/// The runtime's threads, once all have slept through a whole watch.
fn threads_at_rest() -> Result<Vec<String>> {
    let mut before = runtime_threads()?;
    for _ in 0..WATCHES {
        std::thread::sleep(WATCH);
        let after = runtime_threads()?;
        if after == before && after.iter().all(|thread| thread.contains("(sleeping)")) {
            return Ok(after);
        }
        before = after;
    }
    anyhow::bail!("the runtime never came to rest: {before:#?}")
}

fn an_execution_that_waits_for_input_sleeps(platform: Platform, threads: &[&str]) -> Result<()> {
    let device = Device::new(platform.executor(0)?);
    let (producer, infeed) = InfeedManager::open(&device, QueueOptions::new());
    let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
    let mut builder = ProgramBuilder::new("echo");
    let item = builder.temporary::<i32>([]);
    builder.for_each_infeed(item, |body| _ = body.outfeed(item));
    let stream = device.create_stream()?;
    stream.on_complete(|status| status)?;

    let service = Service::new(Backend::new([device])?);
    let options = ExecuteOptions::new().extension(0, infeed).extension(0, results);
    let execution = service.execute_async(Arc::new(builder.build()?), &[], options)?;
    producer.send(&Literal::scalar(1))?;
    assert!(outfeed.recv_timeout(Duration::from_secs(60))?.is_some());

    let resting = threads_at_rest()?;
    for name in threads {
        assert!(resting.iter().any(|thread| thread.contains(name)), "no {name} in {resting:#?}");
    }
    producer.finish();
    service.wait_timeout(execution, Duration::from_secs(60))?;
    Ok(())
}

#[test]
fn an_execution_whose_item_is_there_starts_no_thread() -> Result<()> {
    let _alone = alone();
    let device = Device::new(Platform::cuda()?.executor(0)?);
    let (producer, infeed) = InfeedManager::open(&device, QueueOptions::new());
    let mut builder = ProgramBuilder::new("take");
    let item = builder.result::<i32>([]);
    builder.infeed(item);
    let (program, service) = (Arc::new(builder.build()?), Service::new(Backend::new([device])?));
    producer.send(&Literal::scalar(1))?;
    let run = service.execute_async(program, &[], ExecuteOptions::new().extension(0, infeed))?;
    assert!(service.try_wait(run)?.is_some(), "the launch queued all of it");
    assert_eq!(runtime_threads()?, [""; 0]);
    Ok(())
}

#[test]
fn on_the_host_platform() -> Result<()> {
    let _alone = alone();
    let threads = ["se-host-stream", "se-completion", "xla-execution"];
    an_execution_that_waits_for_input_sleeps(Platform::host(), &threads)
}

#[test]
fn on_the_cuda_backend() -> Result<()> {
    let _alone = alone();
    an_execution_that_waits_for_input_sleeps(Platform::cuda()?, &["se-completion", "xla-execution"])
}
