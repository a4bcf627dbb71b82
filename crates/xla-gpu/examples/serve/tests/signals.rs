//! The example as a program.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use clap::Parser;
use serde_json::json;
use test_support::watchdog;

use super::harness::{post, read_reply};
use crate::Flags;

/// Has a copy of this test run the server instead.
const AS_SERVER: &str = "SERVE_TEST_AS_SERVER";

/// A failed test leaves no server running.
struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn an_interrupt_or_a_termination_drains_the_server() {
    if std::env::var_os(AS_SERVER).is_some() {
        let flags = Flags::parse_from(["serve", "--port", "0", "--platform", "host"]);
        return crate::serve(flags).unwrap();
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["tests::signals::", "--nocapture"])
            .env(AS_SERVER, "1")
            .stdout(Stdio::piped());
        let mut server = Killed(command.spawn().unwrap());
        let (pid, output) = (server.0.id() as i32, server.0.stdout.take().unwrap());

        let last_lines = watchdog(move || {
            let mut lines = BufReader::new(output).lines().map(Result::unwrap);
            let greeting = lines.find(|line| line.contains("serving http://")).unwrap();
            let address = greeting.split('/').nth(2).unwrap().parse().unwrap();
            let request = post(address, &json!({ "pixels": vec![0; 64] }).to_string()).unwrap();
            assert_eq!(read_reply(&request).unwrap().0, 200);
            // SAFETY: the process is our child, and has not been waited for.
            assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
            lines.collect::<Vec<_>>()
        });
        assert_eq!(last_lines[0], "drained; batches run: 1");
        assert!(server.0.wait().unwrap().success());
    }
}
