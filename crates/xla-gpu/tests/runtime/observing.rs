//! What recordings and `tracing` subscribers see of queues and executions.

use std::fmt::{Debug, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use se_memory::recording::Recording;
use serde_json::Value;
use test_support::{Rig, on_every_platform, on_host};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use xla_gpu::{OutfeedManager, QueueOptions};
use xla_service::{DeviceValue, Result, Signature};

use crate::support::*;

fn filling() -> Arc<Script> {
    Script::new(Signature::new().returning(scalar()), false, |context, _| {
        Ok(DeviceValue::from_buffer(context.stream().zeros::<u32>(1)?, &[])?)
    })
}

on_every_platform!(
    fn a_timeline_names_queues_and_executions(rig: &Rig) -> Result<()> {
        let site = Site::new(rig);
        let recording = Recording::start([&site.device])?;
        let (producer, infeed) = infeed_of(&site.device, 4);
        let (results, outfeed) = OutfeedManager::open(&site.device, QueueOptions::new());
        (1..=2).try_for_each(|value| producer.send(&number(value)))?;
        results.send(&infeed.recv()?.unwrap())?;
        outfeed.recv()?;
        assert_eq!(site.answer(site.start(&filling(), &[]))?, 0);

        let mut json = Vec::new();
        recording.finish().write_json(&mut json).unwrap();
        let trace: Value = serde_json::from_slice(&json).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let named = |name: &'static str| events.iter().filter(move |event| event["name"] == name);
        let depths =
            |queue| Vec::from_iter(named(queue).map(|event| event["args"]["items"].clone()));
        assert_eq!(depths("infeed 1"), [1, 2, 1]);
        assert_eq!(depths("outfeed 2"), [1, 0]);
        let on_track = |track: &str| {
            let label = named("thread_name").find(|label| label["args"]["name"] == track).unwrap();
            let slices =
                events.iter().filter(|event| event["ph"] == "X" && event["tid"] == label["tid"]);
            Vec::from_iter(slices.map(|slice| slice["name"].as_str().unwrap()))
        };
        assert_eq!(on_track("infeed 1"), ["upload", "upload"]);
        assert_eq!(on_track("outfeed 2").last(), Some(&"download"));
        assert_eq!(on_track("executions")[..2], ["script", "fill"]);
        Ok(())
    }
);

/// Keeps a line for each span and event.
#[derive(Clone, Default)]
struct Transcript(Arc<Mutex<String>>);

impl Transcript {
    fn note(&self, name: &str, record: impl FnOnce(&mut dyn tracing::field::Visit)) {
        let mut line = name.to_owned();
        record(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
        writeln!(self.0.lock(), "{line}").unwrap();
    }
}

impl Subscriber for Transcript {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.note(span.metadata().name(), |visitor| span.record(visitor));
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        self.note(event.metadata().level().as_str(), |visitor| event.record(visitor));
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

on_host!(
    fn a_subscriber_hears_of_launches_waits_memory_and_queues(rig: &Rig) -> Result<()> {
        let (site, transcript) = (Site::new(rig), Transcript::default());
        // With a single subscriber, `tracing` lets another test's thread decide what is wanted.
        let _second = tracing::Dispatch::new(Transcript::default());
        tracing::subscriber::with_default(transcript.clone(), || {
            site.answer(site.start(&filling(), &[]))?;
            site.device.trim();
            let (producer, infeed) = infeed_of(&site.device, 1);
            producer.send(&number(1))?;
            producer.close();
            producer.close();
            infeed.recv()?;
            drop(infeed);
            let (_producer, abandoned) = infeed_of(&site.device, 1);
            drop(abandoned);
            Result::<()>::Ok(())
        })?;

        let transcript = transcript.0.lock();
        let count = |start| transcript.lines().filter(|line| line.starts_with(start)).count();
        for once in [
            r#"launch executable="script""#,
            r#"execute executable="script" replica=0 device=host:0"#,
            "block_until_done result=",
            r#"DEBUG message=queue closed queue="infeed 1""#,
            "WARN",
            r#"WARN message=queue failed queue="infeed 2""#,
        ] {
            assert_eq!(count(once), 1, "{once} in\n{transcript}");
        }
        for some in [
            r#"block_host_until_done stream=Stream(host:0, "executions""#,
            "queue_wait",
            "DEBUG message=allocator grew requested=4",
            "DEBUG message=allocator trimmed",
        ] {
            assert!(count(some) > 0, "{some} in\n{transcript}");
        }
        Ok(())
    }
);
