//! Launching a one-kernel executable and waiting, beside a round trip between two awake threads.

use std::sync::Arc;

use anyhow::Result;
use criterion::{Bencher, Criterion};
use crossbeam::channel::bounded;
use se_memory::HostKernel;
use xla_gpu::{InfeedManager, ProgramBuilder, QueueOptions};
use xla_literal::Literal;
use xla_service::{Backend, ExecuteOptions, Service};

pub fn bench(criterion: &mut Criterion) -> Result<()> {
    let increment = HostKernel::new("increment", |x: &[f32], y: &mut [f32]| y[0] = x[0] + 1.0);
    let mut builder = ProgramBuilder::new("increment");
    let (x, y) = (builder.parameter::<f32>([]), builder.result::<f32>([]));
    builder.host_kernel(&increment, (x, y.output()));
    let program = Arc::new(builder.build()?);
    let service = Service::new(Backend::new([crate::host_device()?])?);
    let x = service.transfer_to_device(&Literal::scalar(1.0f32), 0)?;

    let execute = || service.execute(program.clone(), &[x], ExecuteOptions::new());
    assert_eq!(service.transfer_from_device(execute()?.result, 0)?.to_scalar::<f32>()?, 2.0);
    let execute_and_free = || service.unregister(execute()?.result);
    criterion
        .benchmark_group("execute")
        .bench_function("ours", |bencher| bencher.iter(|| execute_and_free().expect("a result")))
        .bench_function("baseline", round_trip);
    hosted(criterion, &service, &increment, || execute_and_free().expect("a result"))
}

/// The same kernel with its input from an infeed. Sending the item is part of the time.
fn hosted(
    criterion: &mut Criterion,
    service: &Service,
    increment: &HostKernel,
    inline: impl Fn(),
) -> Result<()> {
    let mut builder = ProgramBuilder::new("increment");
    let (x, y) = (builder.temporary::<f32>([]), builder.result::<f32>([]));
    builder.infeed(x);
    builder.host_kernel(increment, (x, y.output()));
    let (program, item) = (Arc::new(builder.build()?), Literal::scalar(1.0f32));
    let (producer, infeed) = InfeedManager::open(service.backend().device(0)?, QueueOptions::new());

    let launch = || {
        let options = ExecuteOptions::new().extension(0, infeed.clone());
        service.execute_async(program.clone(), &[], options)
    };
    let item_first = || producer.send(&item).and_then(|()| service.wait(launch()?));
    let item_last = || launch().and_then(|run| producer.send(&item).and(service.wait(run)));
    assert_eq!(service.transfer_from_device(item_first()?.result, 0)?.to_scalar::<f32>()?, 2.0);

    let mut group = criterion.benchmark_group("execute_hosted");
    group.bench_function("baseline", |bencher| bencher.iter(&inline));
    for (side, run) in [("ours", &item_first as &dyn Fn() -> _), ("item sent last", &item_last)] {
        let run_and_free = || service.unregister(run()?.result);
        group.bench_function(side, |bencher| bencher.iter(|| run_and_free().expect("a result")));
    }
    Ok(())
}

/// Both sides poll, so neither ever sleeps.
fn round_trip(bencher: &mut Bencher<'_>) {
    let ((ask, questions), (answer, answers)) = (bounded(1), bounded(1));
    let poll = |channel: &crossbeam::channel::Receiver<u64>| loop {
        match channel.try_recv() {
            Err(error) if error.is_empty() => std::hint::spin_loop(),
            outcome => break outcome.ok(),
        }
    };
    let echo = std::thread::spawn(move || {
        std::iter::from_fn(|| poll(&questions)).try_for_each(|number| answer.send(number))
    });
    bencher.iter(|| ask.send(1).map(|()| poll(&answers)));
    drop(ask);
    echo.join().expect("no panic").expect("an open channel");
}
