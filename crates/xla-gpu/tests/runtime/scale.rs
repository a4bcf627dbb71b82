//! Hundreds of senders and receivers, and thousands of parameters.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use futures_lite::future::block_on;
use test_support::{Rig, on_every_platform};
use xla_gpu::program::Dynamic;
use xla_gpu::{Code, ProgramBuilder};
use xla_service::{ExecuteOptions, Result};

use crate::support::*;

struct Task(usize, mpsc::Sender<usize>);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

/// Runs futures to their ends as an executor would, and counts the polls.
fn count_polls(futures: Vec<Pin<Box<dyn Future<Output = Result<()>> + '_>>>) -> Result<usize> {
    let (wakes, woken) = mpsc::channel();
    let wakers =
        Vec::from_iter((0..futures.len()).map(|it| Waker::from(Arc::new(Task(it, wakes.clone())))));
    wakers.iter().for_each(Waker::wake_by_ref);
    let (mut left, mut polls) = (futures.len(), 0);
    let mut futures = Vec::from_iter(futures.into_iter().map(Some));
    while left > 0 {
        let index = woken.recv().unwrap();
        let Some(future) = &mut futures[index] else { continue };
        polls += 1;
        if future.as_mut().poll(&mut Context::from_waker(&wakers[index]))?.is_ready() {
            (futures[index], left) = (None, left - 1);
        }
    }
    Ok(polls)
}

on_every_platform!(
    #[with(seeds(1))]
    fn each_of_many_async_senders_is_polled_a_few_times(rig: &Rig) -> Result<()> {
        const SENDERS: u32 = 500;
        let (producer, infeed) = infeed_of(&device(rig), 2);
        let (producer, mut sum) = (&producer, 0);
        let mut futures: Vec<Pin<Box<dyn Future<Output = _>>>> = Vec::new();
        for value in 0..SENDERS {
            futures.push(Box::pin(async move { producer.send_async(&number(value)).await }));
        }
        futures.push(Box::pin(async {
            let mut items = Vec::new();
            for _ in 0..SENDERS {
                items.push(infeed.recv_async().await?.unwrap());
            }
            let stream = infeed.device().create_stream()?;
            for item in items {
                sum += stream.download(item.leaf::<u32>(0)?)?[0];
            }
            Ok(())
        }));
        let polls = count_polls(futures)?;
        assert_eq!(sum, (0..SENDERS).sum::<u32>());
        // Waking them all for each pair of items would take over 125 polls for each.
        assert!(polls < 50 * SENDERS as usize, "{polls} polls");
        Ok(())
    }

    #[with(seeds(1))]
    fn senders_in_line_get_past_those_that_nobody_polls_and_hear_of_the_end(
        rig: &Rig,
    ) -> Result<()> {
        let ((producer, infeed), item) = (infeed_of(&device(rig), 1), number(1));
        producer.send(&item)?;
        let neglected = Vec::from_iter((0..20).map(|_| waiting(producer.send_async(&item))));
        let last = waiting(producer.send_async(&item));
        infeed.recv()?;
        block_on(last)?;

        let wakes = Wakes::new();
        let more = Vec::from_iter((0..40).map(|_| wakes.waiting(producer.send_async(&item))));
        producer.close();
        assert!(wakes.count() >= 40);
        for sender in neglected.into_iter().chain(more) {
            assert_refused(block_on(sender), Code::FailedPrecondition, &["is closed"]);
        }
        Ok(())
    }

    #[with(seeds(1))]
    fn a_turn_is_woken_only_when_it_is_the_first(rig: &Rig) -> Result<()> {
        let ((producer, infeed), item) = (infeed_of(&device(rig), 2), number(1));
        let (first, second) = (producer.take_turn(), producer.take_turn());
        let mut later = Vec::from_iter((0..40).map(|_| producer.take_turn()));
        let (wakes, shape) = (Wakes::new(), item.shape());
        let later =
            Vec::from_iter(later.iter_mut().map(|it| wakes.waiting(it.reserve_async(shape))));
        producer.send(&item)?;
        infeed.recv()?;
        second.skip();
        assert_eq!(wakes.count(), 0);
        first.skip();
        assert_eq!(wakes.count(), 1);

        producer.close();
        assert_eq!(wakes.count(), 40);
        for turn in later {
            assert_refused(block_on(turn), Code::FailedPrecondition, &["is closed"]);
        }
        Ok(())
    }

    #[with(seeds(1))]
    fn each_of_many_async_receivers_is_polled_a_few_times(rig: &Rig) -> Result<()> {
        const RECEIVERS: usize = 500;
        let (producer, infeed) = infeed_of(&device(rig), 1);
        let mut futures: Vec<Pin<Box<dyn Future<Output = _>>>> = Vec::new();
        for _ in 0..RECEIVERS {
            futures.push(Box::pin(async { infeed.recv_async().await.map(|it| drop(it.unwrap())) }));
        }
        futures.push(Box::pin(async {
            for _ in 0..RECEIVERS {
                producer.send_async(&number(1)).await?;
            }
            Ok(())
        }));
        let polls = count_polls(futures)?;
        // Waking them all for each item would take 250 polls for each.
        assert!(polls < 100 * RECEIVERS, "{polls} polls");
        Ok(())
    }

    #[with(seeds(1))]
    fn receivers_in_line_get_past_those_that_nobody_polls_and_hear_of_the_end(
        rig: &Rig,
    ) -> Result<()> {
        let ((producer, infeed), wakes) = (infeed_of(&device(rig), 2), Wakes::new());
        let neglected = Vec::from_iter((0..32).map(|_| wakes.waiting(infeed.recv_async())));
        let next = waiting(infeed.recv_async());
        producer.send(&number(1))?;
        assert_eq!(wakes.count(), 32);
        assert!(block_on(next)?.is_some());

        let line = Vec::from_iter((0..40).map(|_| wakes.waiting(infeed.recv_async())));
        producer.finish();
        assert_eq!(wakes.count(), 32 + 40);
        for receiver in neglected.into_iter().chain(line) {
            assert!(block_on(receiver)?.is_none());
        }
        Ok(())
    }

    #[with(seeds(1))]
    fn thousands_of_parameters_are_updated_in_place(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let mut builder = ProgramBuilder::new("wide");
        let parameters = Vec::from_iter((0..3000).map(|_| builder.in_place::<u32>([])));
        builder.fill(parameters[2999], 7);
        let program = Arc::new(builder.build()?);
        let zeros = xla_literal::Literal::tuple(vec![number(0); 3000])?;
        let tuple = site.transfer_to_device(&zeros, 0)?;
        let mut handles = site.deconstruct_tuple(tuple)?;
        site.unregister(tuple)?;

        site.execute(program.clone(), &handles, ExecuteOptions::new())?;
        assert_eq!((site.get(handles[0])?, site.get(handles[2999])?), (0, 7));
        (handles[2500], handles[2000]) = (handles[5], handles[1999]);
        let twice = site.execute(program, &handles, ExecuteOptions::new());
        assert_refused(
            twice,
            Code::InvalidArgument,
            &["argument 2000", "updated or donated twice"],
        );
        Ok(())
    }
);

/// Following each path to the first size would take 2^60 steps.
#[test]
fn a_size_may_be_derived_from_another_along_many_paths() -> Result<()> {
    let mut builder = ProgramBuilder::new("derived");
    let mut size = builder.size(4);
    builder.parameter::<u32>([size]);
    for _ in 0..60 {
        size = builder.derived_size(Dynamic::new([size, size], |[a, b]| a.max(b)));
    }
    let result = builder.result::<u32>([size]);
    builder.fill(result, 1);
    builder.build().map(drop)
}
