//! Waiting for, cancelling, detaching and resetting executions.

use std::sync::Arc;
use std::time::Duration;

use se_memory::HostKernel;
use xla_gpu::{GpuTransferManager, InfeedManager, ProgramBuilder, QueueOptions, Queues};
use xla_literal::Literal;
use xla_service::{
    Backend, Code, DeviceValue, Executable, ExecuteOptions, ExecutionHandle, Finished, Result,
    Service, Signature,
};

use crate::explore::explore;
use crate::support::{
    block_on, device, failure, hosted, number, poll_and_drop, race, scalar, service, straight,
    value,
};

fn launch(service: &Service, executable: Arc<dyn Executable>) -> ExecutionHandle {
    service.execute_async(executable, &[], ExecuteOptions::new()).unwrap()
}

fn giving_seven() -> Arc<dyn Executable> {
    hosted(Signature::new().returning(scalar()), |context, _| Ok(value(context.stream(), 7)))
}

fn until_cancelled() -> Arc<dyn Executable> {
    hosted(Signature::new().returning(scalar()), |context, _| {
        context.block_on(std::future::pending())
    })
}

fn giving_an_item() -> Arc<dyn Executable> {
    hosted(Signature::new().with_infeed().returning(scalar()), |context, _| {
        Ok(context.recv_infeed()?.ok_or_else(failure)?.into_value())
    })
}

fn result(service: &Service, waited: Result<Finished>) -> Result<i32, Code> {
    let finished = waited.map_err(|error| error.code())?;
    Ok(number(&service.transfer_from_device(finished.result, 0).unwrap()))
}

/// How many data handles and executions are live.
fn live(service: &Service) -> (usize, usize) {
    (service.allocation_tracker().len(), service.execution_tracker().len())
}

#[test]
fn two_waiters_agree_whether_a_cancellation_came_in_time() {
    explore(|| {
        let service = service(&device());
        let handle = launch(&service, giving_seven());
        let (_, waits) = race(
            || service.cancel(handle),
            || race(|| service.wait(handle), || block_on(service.wait_async(handle))),
        );
        let mut answers = Vec::from([waits.0, waits.1].map(|waited| result(&service, waited)));
        // One may have come after the other had freed the handle.
        answers.retain(|answer| *answer != Err(Code::NotFound));
        answers.dedup();
        assert!(matches!(answers[..], [Ok(7) | Err(Code::Cancelled)]), "{answers:?}");
        assert_eq!(live(&service), (usize::from(answers[0].is_ok()), 0));
    });
}

#[test]
fn waits_that_give_up_leave_the_execution_to_be_waited_for() {
    explore(|| {
        let service = service(&device());
        let handle = launch(&service, giving_seven());
        let waited = poll_and_drop(service.wait_async(handle))
            .or_else(|| service.try_wait(handle).transpose())
            .or_else(|| service.wait_timeout(handle, Duration::from_secs(1)).ok().map(Ok))
            .unwrap_or_else(|| service.wait(handle));
        assert_eq!((result(&service, waited), live(&service)), (Ok(7), (1, 0)));
    });
}

#[test]
fn cancelling_and_detaching_at_once_free_everything() {
    explore(|| {
        let service = service(&device());
        let handle = launch(&service, until_cancelled());
        let execution = service.execution_tracker().resolve(handle).unwrap();
        let (_, (detached, waited)) = race(
            || execution.cancel(),
            || race(|| service.detach(handle), || result(&service, service.wait(handle))),
        );
        assert!(
            waited == Err(Code::Cancelled) || (waited == Err(Code::NotFound) && detached.is_ok())
        );
        assert_eq!(live(&service), (0, 0));
    });
}

#[test]
fn dropping_the_service_ends_a_detached_execution() {
    explore(|| {
        let service = service(&device());
        let handle = launch(&service, until_cancelled());
        let execution = service.execution_tracker().resolve(handle).unwrap();
        service.detach(handle).unwrap();
        let (_, waited) = race(|| drop(service), || execution.block_until_done());
        assert_eq!(waited.unwrap_err().code(), Code::Cancelled);
    });
}

#[test]
fn a_reset_releases_an_execution_its_waiter_and_its_producer() {
    explore(|| {
        let backend = Backend::new([device()]).unwrap();
        let service =
            Service::new(backend.with_transfer_manager(Arc::new(GpuTransferManager::new())));
        let handle = launch(&service, giving_an_item());
        let (reset, (sent, waited)) = race(
            || service.reset_device(0),
            || race(|| service.transfer_to_infeed(&Literal::scalar(7), 0), || service.wait(handle)),
        );
        reset.unwrap();
        match (sent.map_err(|error| error.code()), result(&service, waited)) {
            (Ok(()), Ok(7)) | (Ok(()) | Err(Code::Cancelled), Err(Code::Cancelled)) => {}
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn a_cancelled_execution_either_takes_an_item_or_leaves_it() {
    explore(|| {
        let device = device();
        let (service, (producer, queue)) =
            (service(&device), InfeedManager::open(&device, QueueOptions::new()));
        let options = ExecuteOptions::new().extension(0, queue.clone());
        let handle = service.execute_async(giving_an_item(), &[], options).unwrap();
        race(
            move || producer.finish_with(|it| it.send(&Literal::scalar(7))).unwrap(),
            || service.cancel(handle).unwrap(),
        );
        let outcome = (result(&service, service.wait(handle)), queue.recv().unwrap().is_some());
        assert!(matches!(outcome, (Ok(7), false) | (Err(Code::Cancelled), true)), "{outcome:?}");
    });
}

fn updating(wait: fn(&mut ProgramBuilder)) -> Arc<dyn Executable> {
    let mut builder = ProgramBuilder::new("update");
    let x = builder.in_place::<i32>([]);
    builder.host_kernel(&HostKernel::new("increment", |x: &mut [i32]| x[0] += 1), x.updated());
    wait(&mut builder);
    Arc::new(builder.build().unwrap())
}

/// The model has one stream, which the first must give up.
#[test]
fn a_waiting_program_gives_its_stream_to_the_execution_that_feeds_it() {
    explore(|| {
        let device = device();
        let (service, (producer, queue)) =
            (service(&device), InfeedManager::open(&device, QueueOptions::new()));
        let mut builder = ProgramBuilder::new("item");
        let item = builder.result::<i32>([]);
        builder.infeed(item);
        let options = ExecuteOptions::new().extension(0, queue);
        let first =
            service.execute_async(Arc::new(builder.build().unwrap()), &[], options).unwrap();
        let second =
            straight(Signature::new().returning(scalar()), |it, _| Ok(value(it.stream(), 7)));
        let seven = result(&service, service.wait(launch(&service, second))).unwrap();
        producer.finish_with(|producer| producer.send(&Literal::scalar(seven))).unwrap();
        assert_eq!(result(&service, service.wait(first)), Ok(7));
    });
}

#[test]
fn a_cancelled_update_is_made_or_not_and_the_next_one_always_is() {
    explore(|| {
        let service = service(&device());
        let x = service.transfer_to_device(&Literal::scalar(0), 0).unwrap();
        let [first, second] = [updating(|it| _ = it.repeat(0, |_| {})), updating(|_| {})]
            .map(|program| service.execute_async(program, &[x], ExecuteOptions::new()).unwrap());
        let (_, waited) = race(|| service.cancel(first).unwrap(), || service.wait(second));
        waited.unwrap();
        let total = number(&service.transfer_from_device(x, 0).unwrap());
        let outcome = (total, service.wait(first).map(drop).map_err(|error| error.code()));
        assert!(matches!(outcome, (2, Ok(())) | (1 | 2, Err(Code::Cancelled))), "{outcome:?}");
    });
}

#[test]
fn an_execution_inherits_the_fate_of_an_unissued_argument() {
    explore(|| {
        let service = service(&device());
        let first = launch(&service, giving_seven());
        let pass_on = straight(Signature::new().parameter(scalar()).returning(scalar()), |_, x| {
            Ok(DeviceValue::clone(&x[0]))
        });
        let argument = [service.result_of(first).unwrap()];
        let (_, second) = race(
            || service.cancel(first).unwrap(),
            || service.execute(pass_on, &argument, ExecuteOptions::new()),
        );
        assert_eq!(result(&service, second), result(&service, service.wait(first)));
    });
}
