//! The server, in process, on a loopback port of its own.

mod harness;
mod signals;

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use test_support::{Rig, on_every_platform, on_host};
use xla_gpu::{Code, Error};

use self::harness::{Server, read_reply};
use crate::batcher::Limits;

const LONG_GRACE: Duration = Duration::from_secs(50);

on_every_platform!(
    #[with(seeds(1))]
    fn concurrent_requests_are_batched_and_each_gets_its_own_result(rig: &Rig) -> Result<()> {
        let server = Server::start(rig, Limits { batch: 8, queue: 24 }, LONG_GRACE)?;
        let admitted = server.overfill(24, 1)?;
        server.open_gate(Ok(()));
        admitted.expect_own_results()?;

        // Three batches form at once. The requests that wait behind them fill theirs.
        let infeed = server.stop()?;
        assert!((3..=6).contains(&infeed.received), "{infeed:?}");
        Ok(())
    }

    #[with(seeds(1))]
    fn a_full_queue_sheds_load_and_recovers(rig: &Rig) -> Result<()> {
        let server = Server::start(rig, Limits { batch: 2, queue: 4 }, LONG_GRACE)?;
        let admitted = server.overfill(4, 6)?;
        server.open_gate(Ok(()));
        admitted.expect_own_results()?;
        (20..26).try_for_each(|row| server.expect_own_result(row))?;
        server.stop().map(drop)
    }

    #[with(seeds(1))]
    fn a_shutdown_answers_what_was_admitted(rig: &Rig) -> Result<()> {
        let server = Server::start(rig, Limits { batch: 1, queue: 6 }, LONG_GRACE)?;
        let mut idle = server.connect()?;
        let admitted = server.overfill(6, 1)?;
        server.begin_shutdown();
        assert_eq!(idle.read(&mut [0])?, 0, "the drain begins by closing idle connections");

        server.open_gate(Ok(()));
        admitted.expect_own_results()?;
        assert_eq!(server.stop()?.received, 6);
        Ok(())
    }

    #[with(seeds(1))]
    fn clients_that_disconnect_disturb_nobody(rig: &Rig) -> Result<()> {
        let server = Server::start(rig, Limits { batch: 2, queue: 10 }, LONG_GRACE)?;
        let mut admitted = server.overfill(10, 1)?;
        admitted.disconnect_every_other();
        server.connect()?.write_all(b"POST /classify HTTP/1.1\r\ncontent-length: 99\r\n\r\n{")?;
        server.open_gate(Ok(()));
        admitted.expect_own_results()?;
        server.expect_own_result(30)?;
        server.stop().map(drop)
    }
);

on_host!(
    fn a_bad_body_gets_400_and_the_reason(rig: &Rig) -> Result<()> {
        let server = Server::start(rig, Limits { batch: 2, queue: 1 }, LONG_GRACE)?;
        server.open_gate(Ok(()));
        for (body, reason) in [
            (String::new(), "EOF"),
            (json!({ "image": [] }).to_string(), "missing field `pixels`"),
            (json!({ "pixels": ["dark"] }).to_string(), "invalid type"),
            (json!({ "pixels": vec![0; 63] }).to_string(), "64 pixels, not 63"),
            (json!({ "pixels": vec![17; 64] }).to_string(), "pixel 0 is 17"),
            (json!({ "pixels": vec![1e300; 64] }).to_string(), "pixel 0 is inf"),
        ] {
            let (status, reply) = read_reply(&server.post(&body)?)?;
            assert!(status == 400 && reply.contains(reason), "{status} {reply}");
        }
        assert_eq!(read_reply(&server.post(&" ".repeat((16 << 10) + 1))?)?.0, 413);
        server.expect_own_result(0)?;
        server.stop().map(drop)
    }

    fn a_failed_execution_answers_500_and_stops_the_server(rig: &Rig) -> Result<()> {
        let server = Server::start(rig, Limits { batch: 1, queue: 5 }, LONG_GRACE)?;
        let admitted = server.overfill(5, 1)?;
        server.open_gate(Err(Error::new(Code::Internal, "the device is lost")));
        assert_eq!(admitted.statuses()?, [500; 5]);
        assert!(server.join().unwrap_err().to_string().contains("the device is lost"));
        Ok(())
    }

    fn a_shutdown_gives_up_after_its_grace(rig: &Rig) -> Result<()> {
        let server = Server::start(rig, Limits { batch: 1, queue: 1 }, Duration::ZERO)?;
        let _stuck = server.overfill(1, 1)?.into_sockets();
        assert!(server.stop().unwrap_err().to_string().contains("still unanswered"));
        Ok(())
    }
);
