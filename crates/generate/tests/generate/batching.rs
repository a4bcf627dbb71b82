//! Requests that join, leave, fail and wait while others run.

use anyhow::Result;
use generate::{Limits, Request};
use llama_reference::Dtype;
use serde_json::json;
use test_support::{Rig, on_every_platform, on_simulator};
use xla_gpu::se_memory::allocator::AllocatorOptions;
use xla_gpu::se_memory::{Device, DeviceOptions};

use crate::support::*;

on_every_platform!(
    fn requests_join_and_leave_a_running_batch(rig: &Rig) -> Result<()> {
        let (model, limits) = (plain(), Limits { batch: 2, ..LIMITS });
        let (mut client, mut engine) = open(&saved(&model)?, &devices(rig, 1), limits)?;
        // One prompt takes two steps, and the last two wait for a slot.
        let requests =
            [(3, 18), (35, 3), (1, 2), (2, 1)].map(|(len, new)| greedy(&prompt(len), new));
        let mut replies = Vec::new();
        for request in &requests {
            replies.push(client.submit(request)?);
            engine.step()?;
        }
        assert_eq!(replies[0].next().transpose()?, Some(model.generate(&prompt(3), 1)[0]));
        while engine.step()? {}
        let mut expected = expected(&model, &requests);
        expected[0].remove(0);
        assert_eq!(
            replies.into_iter().map(Iterator::collect).collect::<Result<Vec<Vec<_>>>>()?,
            expected
        );
        Ok(())
    }

    #[with(seeds(1))]
    fn attention_reaches_past_one_pass_of_its_threads(rig: &Rig) -> Result<()> {
        let model = tiny(Dtype::BF16, json!({"num_hidden_layers": 1, "num_attention_heads": 1}));
        let (requests, limits) = ([greedy(&prompt(270), 4)], Limits { batch: 1, context: 300 });
        let found = answers(open(&saved(&model)?, &devices(rig, 1), limits)?, &requests)?;
        assert_eq!(found, expected(&model, &requests));
        Ok(())
    }

    #[with(seeds(1))]
    fn cancelled_and_bad_requests_harm_no_other(rig: &Rig) -> Result<()> {
        let (model, devices) = (plain(), devices(rig, 1));
        let (mut client, mut engine) =
            open(&saved(&model)?, &devices, Limits { batch: 2, ..LIMITS })?;
        let running = client.submit(&greedy(&prompt(4), 60))?;
        let survivor = client.submit(&greedy(&prompt(3), 6))?;
        let waiting = client.submit(&greedy(&prompt(6), 50))?;
        let successor = client.submit(&greedy(&prompt(2), 4))?;
        engine.step()?;
        engine.step()?;
        drop((running, waiting));
        for (request, cause) in [
            (greedy(&[], 3), "the prompt is empty"),
            (greedy(&[1, 40], 3), "token 40 is outside the vocabulary of 40"),
            (greedy(&prompt(65), 3), "the prompt has 65 tokens, but the context holds 64"),
            (Request { temperature: f32::NAN, ..greedy(&[1], 3) }, "the temperature is NaN"),
        ] {
            assert_eq!(client.submit(&request).unwrap_err().to_string(), cause);
        }
        assert_eq!(client.submit(&greedy(&[1], 0))?.count(), 0);

        let mut steps = 0;
        while engine.step()? {
            steps += 1;
        }
        assert!(steps < 10, "the cancelled requests went on for {steps} steps");
        assert_eq!(survivor.collect::<Result<Vec<_>>>()?, model.generate(&prompt(3), 6));
        assert_eq!(successor.collect::<Result<Vec<_>>>()?, model.generate(&prompt(2), 4));
        Ok(())
    }

    #[with(seeds(1))]
    fn a_reply_ends_when_the_context_is_full(rig: &Rig) -> Result<()> {
        let (model, limits) = (plain(), Limits { batch: 2, context: 4 });
        let requests = [2, 4].map(|len| greedy(&prompt(len), usize::MAX));
        let found = answers(open(&saved(&model)?, &devices(rig, 1), limits)?, &requests)?;
        assert_eq!(found, [model.generate(&prompt(2), 3), model.generate(&prompt(4), 1)]);
        Ok(())
    }

    /// A block of this model's cache is 128 KiB, and one page of the device is left for the cache.
    #[with(seeds(1), seconds(180))]
    fn when_memory_is_short_requests_wait(rig: &Rig) -> Result<()> {
        const PAGE: usize = 2 << 20;
        let model = tiny(
            Dtype::BF16,
            json!({"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 256, "num_hidden_layers": 1}),
        );
        let options = DeviceOptions::new().memory(AllocatorOptions::new().limit(8 * PAGE));
        let device = [Device::with_options(rig.executor(0).clone(), options)];
        let (mut client, mut engine) =
            open(&saved(&model)?, &device, Limits { batch: 20, context: 300 })?;
        device[0].trim();
        let mut ballast = device[0].reserve::<u8>(8 * PAGE)?;
        ballast.resize(7 * PAGE - device[0].allocator().stats().reserved_bytes)?;

        let mut requests = vec![greedy(&[1], 18)];
        let mut replies = vec![client.submit(&requests[0])?];
        (0..15).try_for_each(|_| engine.step().map(drop))?;
        // Fifteen of these get a block. A step later the first request needs a second, and takes one back.
        requests.extend((2..18).map(|token| greedy(&[token], 2)));
        for request in &requests[1..] {
            replies.push(client.submit(request)?);
        }
        let mut too_long = client.submit(&greedy(&prompt(260), 1))?;
        requests.push(greedy(&[19], 1));
        replies.push(client.submit(&requests[17])?);
        engine.step()?;
        assert_eq!(format!("{engine:?}"), "Engine(19 requests, 16 blocks)");

        while engine.step()? {}
        let found = replies.into_iter().map(Iterator::collect).collect::<Result<Vec<Vec<_>>>>()?;
        assert_eq!(found, expected(&model, &requests));
        let error = format!("{:#}", too_long.next().unwrap().unwrap_err());
        assert!(error.starts_with("the request does not fit even alone: "), "{error}");
        assert_eq!(format!("{engine:?}"), "Engine(0 requests, 0 blocks)");
        Ok(())
    }

    #[with(seeds(1))]
    fn samples_follow_the_softmax_and_their_seeds(rig: &Rig) -> Result<()> {
        const DRAWS: u32 = 320;
        let model = tiny(
            Dtype::F32,
            json!({"vocab_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}),
        );
        let (mut client, mut engine) =
            open(&saved(&model)?, &devices(rig, 1), Limits { batch: 32, context: 1 })?;
        let mut draw = |seeds: std::ops::Range<u32>| {
            let request = |seed| Request { temperature: 0.7, seed, ..greedy(&[1], 1) };
            let replies =
                seeds.map(|seed| client.submit(&request(seed))).collect::<Result<Vec<_>>>()?;
            while engine.step()? {}
            replies.into_iter().flatten().collect::<Result<Vec<_>>>()
        };
        let batches = (0..DRAWS).step_by(32).map(|first| draw(first..first + 32));
        let drawn = batches.collect::<Result<Vec<_>>>()?.concat();
        assert_eq!(draw(5..13)?, drawn[5..13]);

        let odds: Vec<_> = model.logits(&[1]).iter().map(|logit| (logit / 0.7).exp()).collect();
        for (token, own) in (0..).zip(&odds) {
            let (share, draws) = (own / odds.iter().sum::<f64>(), f64::from(DRAWS));
            let count = drawn.iter().filter(|&&it| it == token).count() as f64;
            let deviation = (draws * share * (1.0 - share)).sqrt();
            assert!(
                (count - draws * share).abs() < 3.5 * deviation,
                "{count} of {token} at {share}"
            );
        }
        Ok(())
    }
);

on_simulator!(
    #[with(seeds(1))]
    fn a_device_that_faults_ends_every_reply_with_an_error(rig: &Rig) -> Result<()> {
        const ILLEGAL_ADDRESS: u32 = 700;
        let (mut client, mut engine) =
            open(&saved(&plain())?, &devices(rig, 1), Limits { batch: 1, ..LIMITS })?;
        let replies = [client.submit(&greedy(&[1], 50))?, client.submit(&greedy(&[2], 50))?];
        engine.step()?;
        rig.lease().fault(ILLEGAL_ADDRESS);
        let failure = (0..3).try_for_each(|_| engine.step().map(drop)).unwrap_err();
        assert_eq!(failure.downcast::<xla_gpu::Error>()?.driver_code(), Some(ILLEGAL_ADDRESS));
        assert_eq!(engine.step().unwrap_err().to_string(), "the engine has failed");
        drop(engine);
        assert!(replies.into_iter().all(|reply| reply.last().unwrap().is_err()));
        assert!(client.submit(&greedy(&[1], 1)).is_err());
        Ok(())
    }
);
