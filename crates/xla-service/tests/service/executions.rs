//! Launching, waiting, cancelling, detaching and resetting.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_lite::future::block_on;
use test_support::{Rig, eventually, on_every_platform};
use xla_service::*;

use crate::support::*;

const BRIEFLY: Duration = Duration::from_millis(1);

/// Everything about it panics.
struct Hostile(Signature);

impl Executable for Hostile {
    fn signature(&self) -> &Signature {
        &self.0
    }

    fn run(&self, _: &RunContext<'_>, _: &mut [DeviceValue]) -> Result<DeviceValue> {
        panic!("out of cheese")
    }

    fn name(&self) -> &str {
        panic!("no name")
    }
}

on_every_platform!(
    fn running_from_literals_leaves_no_handle_whatever_fails(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (one, plain, invalid) = (number(1), ExecuteOptions::new, Code::InvalidArgument);
        assert_eq!(site.execute_and_transfer(increment(rig), &[&one], plain())?, number(2));

        let surplus = site.execute_and_transfer(increment(rig), &[&one, &one], plain());
        assert_refused(surplus, invalid, &["1 argument, not 2"]);
        let failing = Script::new(unary(), false, |_, _| Err(disk_full()));
        assert!(site.execute_and_transfer(failing, &[&one], plain()).is_err());

        let told = Told::default();
        let replicated = plain().devices([0, 0]).extension(0, told.clone());
        let refused = site.execute_and_transfer(increment(rig), &[&one], replicated);
        assert_refused(refused, invalid, &["1 device, not 2"]);
        assert_refused(told.outcome().unwrap(), invalid, &["1 device, not 2"]);
        assert!(site.allocation_tracker().is_empty());
        Ok(())
    }

    fn execution_handles_count_apart_from_data_and_a_wait_consumes_one(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (x, increment) = (site.put(1), increment(rig));
        for expected in 1..=3 {
            let execution = site.start(&increment, &[x]);
            assert_eq!(execution.get(), expected);
            let result = site.wait(execution)?.result;
            let fact = format!("execution handle {expected}");
            assert_refused(site.wait(execution), Code::NotFound, &[&fact]);
            assert_refused(
                site.execution_tracker().unregister(execution),
                Code::NotFound,
                &[&fact],
            );
            assert_eq!(site.get(result)?, 2);
        }
        let unknown = ExecutionHandle::new(-7);
        assert_refused(site.execution_tracker().resolve(unknown), Code::NotFound, &["-7"]);
        assert_refused(site.cancel(unknown), Code::NotFound, &["-7"]);
        assert_refused(site.detach(unknown), Code::NotFound, &["-7"]);
        Ok(())
    }

    #[with(devices(2))]
    fn a_refused_launch_names_the_mistake_and_changes_nothing(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        let (x, freed) = (site.put(1), site.put(2));
        let elsewhere = site.transfer_to_device(&number(3), 1)?;
        let vector = site.transfer_to_device(&vec![1u32].into(), 0)?;
        site.unregister(freed)?;
        let signature = Signature::new().parameter_passed(scalar(), Passing::Donated);
        let script = Script::new(signature.parameter(scalar()), false, |_, _| unreachable!());
        let launch =
            |arguments: &[_], options| site.execute_async(script.clone(), arguments, options);
        let (plain, invalid) = (ExecuteOptions::new, Code::InvalidArgument);

        assert_refused(launch(&[x], plain()), invalid, &["`script`", "2 arguments, not 1"]);
        assert_refused(launch(&[x, freed], plain()), invalid, &["argument 1", "freed"]);
        assert_refused(launch(&[x, GlobalDataHandle::new(99)], plain()), Code::NotFound, &["99"]);
        assert_refused(launch(&[x, vector], plain()), invalid, &["u32[1]{0}", "u32[]"]);
        assert_refused(launch(&[x, elsewhere], plain()), invalid, &["replica 0 runs on"]);
        assert_refused(launch(&[x, x], plain().devices([0, 1])), invalid, &["no replica 1"]);
        assert_refused(launch(&[x, x], plain().devices([])), invalid, &["at least 1"]);
        assert_refused(launch(&[x, x], plain().devices([2])), invalid, &["device 2"]);

        let told = Told::default();
        let refusal = launch(&[x, x], plain().extension(1, told.clone())).unwrap_err();
        assert_eq!(refusal.code(), Code::FailedPrecondition);
        assert_fails_with(told.outcome().unwrap(), &refusal);
        assert_eq!((site.get(x)?, site.allocation_tracker().len()), (1, 3));
        assert!(site.execution_tracker().is_empty());
        Ok(())
    }

    #[with(overtaking)]
    fn waits_give_up_harmlessly_and_a_freed_argument_lives_on(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (x, gate) = site.put_behind_gate(rig, 41);
        let execution = site.start(&increment(rig), &[x]);
        site.unregister(x)?;
        site.put(7);
        assert!(site.try_wait(execution)?.is_none());
        for timeout in [Duration::ZERO, BRIEFLY] {
            assert_refused(site.wait_timeout(execution, timeout), Code::DeadlineExceeded, &[]);
        }
        drop(waiting(site.wait_async(execution)));
        gate.open();
        assert_eq!(site.get(site.wait_timeout(execution, Duration::MAX)?.result)?, 42);

        let execution = site.start(&increment(rig), &[site.put(1)]);
        assert!(eventually(|| site.try_wait(execution).unwrap().is_some()));
        assert_refused(site.try_wait(execution), Code::NotFound, &[]);
        Ok(())
    }

    fn simultaneous_waiters_all_get_the_one_answer(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (x, gate) = site.put_behind_gate(rig, 1);
        let execution = site.start(&increment(rig), &[x]);
        let record = site.execution_tracker().resolve(execution)?;
        let [first, second] = [(); 2].map(|()| waiting(site.wait_async(execution)));
        let (first, second) = thread::scope(|scope| {
            let blocked = scope.spawn(|| record.block_until_done());
            let first = scope.spawn(|| block_on(first));
            gate.open();
            blocked.join().unwrap().unwrap();
            (first.join().unwrap().unwrap(), block_on(second).unwrap())
        });
        assert_eq!((first.result, &first.profile), (second.result, &second.profile));
        assert_eq!(record.profile(), &first.profile);
        assert_eq!(site.get(first.result)?, 2);
        Ok(())
    }

    fn profiles_have_measured_times_after_either_kind_of_launch(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (x, (latched, latch)) = (site.put(1), latched_increment(rig));
        let execution = site.start(&latched, &[x]);
        assert_eq!(site.execution_tracker().resolve(execution)?.profile().compute_time_ns, 0);
        latch.open();
        let synchronous = site.execute(increment(rig), &[x], ExecuteOptions::new())?;
        for Finished { profile, .. } in [site.wait(execution)?, synchronous] {
            assert!(profile.compute_time_ns > 0);
            assert!(profile.compute_and_transfer_time_ns > profile.compute_time_ns);
        }
        Ok(())
    }

    fn a_record_holds_its_streams_until_their_work_has_stopped(rig: &Rig) -> Result<()> {
        let (backend, tracker) = (Backend::new([device(rig)])?, ExecutionTracker::new());
        let streams = [backend.borrow_stream(0)?, backend.borrow_stream(0)?];
        streams[0].on_complete(|_| Err(disk_full()))?;
        let gate = stall(rig, &streams[1]);
        let result = GlobalDataHandle::new(5);
        let handle = tracker.register(AsyncExecution::new(streams, Default::default(), result));
        let record = tracker.resolve(handle)?;
        assert_eq!(record.result(), result);
        let early = record.block_until_done_timeout(BRIEFLY);
        assert_refused(early, Code::DeadlineExceeded, &[]);
        assert_eq!(backend.stream_pool(0)?.spare_count(), 0);
        gate.open();
        assert_fails_with(record.block_until_done(), &disk_full());
        assert_eq!(backend.stream_pool(0)?.spare_count(), 1, "the failed one is discarded");
        Ok(())
    }

    fn a_failed_wait_leaves_no_handle_and_the_device_usable(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        for is_hosted in [false, true] {
            let run = |script| site.wait(site.start(&script, &[]));
            let gives_number = || Signature::new().returning(scalar());
            let failing = Script::new(gives_number(), is_hosted, |_, _| Err(disk_full()));
            assert_fails_with(run(failing), &disk_full());
            let panicking = Script::new(gives_number(), is_hosted, |_, _| panic!("out of cheese"));
            assert_refused(run(panicking), Code::Internal, &["`script`", "out of cheese"]);
            let lying = Script::new(gives_number(), is_hosted, |_, _| Ok(DeviceValue::unit()));
            assert_refused(run(lying), Code::InvalidArgument, &["()", "u32[]"]);
        }
        let hostile = site.execute(Arc::new(Hostile(Signature::new())), &[], ExecuteOptions::new());
        assert_refused(hostile, Code::Internal, &["panicked"]);
        assert!(site.execution_tracker().is_empty() && site.allocation_tracker().is_empty());
        assert_eq!(site.answer(site.start(&increment(rig), &[site.put(1)]))?, 2);
        Ok(())
    }

    #[with(overtaking)]
    fn cancelling_ends_a_wait_on_the_host_but_not_queued_work(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (x, gate) = site.put_behind_gate(rig, 1);
        let queued = site.start(&increment(rig), &[x]);
        let (script, latch) = latched_increment(rig);
        let latched = site.start(&script, &[x]);
        latch.wait_until_reached();
        site.cancel(queued)?;
        site.cancel(latched)?;
        assert_refused(site.wait(latched), Code::Cancelled, &[]);
        gate.open();
        assert_eq!(site.answer(queued)?, 2);
        Ok(())
    }

    fn detached_executions_run_on_and_leave_nothing_behind(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let (x, gate) = site.put_behind_gate(rig, 1);
        let (latched, latch) = latched_increment(rig);
        for script in [&increment(rig), &latched] {
            (0..5).try_for_each(|_| site.detach(site.start(script, &[x])))?;
        }
        site.unregister(x)?;
        assert!(site.execution_tracker().is_empty() && site.allocation_tracker().is_empty());
        latch.open();
        gate.open();
        assert!(eventually(|| Arc::strong_count(&latched) == 1 && site.live_bytes() == 0));
        assert_eq!(site.device.allocator().stats().allocations, 11, "each made its result");
        Ok(())
    }

    #[with(devices(2))]
    fn replicas_have_their_own_arguments_and_results(rig: &Rig) -> Result<()> {
        let site = Site::with_devices(rig, 2);
        for is_hosted in [false, true] {
            let x = site.transfer_to_replicas([(&number(10), 1), (&number(20), 0)])?;
            let kernels = [rig.kernels(1).clone(), rig.kernels(0).clone()];
            let script = Script::new(unary(), is_hosted, move |run, x| {
                let addend = run.replica_count() + run.replica();
                plus(&kernels[run.replica()], run.stream(), &x[0], addend as u32)
            });
            let result = site.execute(script, &[x], ExecuteOptions::new().devices([1, 0]))?.result;
            assert_eq!(site.transfer_from_device(result, 0)?, number(12));
            assert_eq!(site.transfer_from_device(result, 1)?, number(23));
        }
        Ok(())
    }
);
