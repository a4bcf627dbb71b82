//! Ranks in processes of their own.
//!
//! The ignored tests are one process's part. `cargo xtask check-collectives` runs them under `mpirun`,
//! and the others here start them with the variables of launchers that need no MPI.

#![cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports))]

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use se_memory::{Code, Collective, Communicator, CommunicatorOptions, Error, Result};
use test_support::{Rig, Setup, eventually, on_host, on_simulator};

use super::{Rank, assert_says, checks, connect, sum};
use crate::support::device;

/// For a case in which a rank never comes. Joining it must fit in this on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(5);

fn join(rig: &Rig, options: &CommunicatorOptions) -> Result<Rank> {
    // SAFETY: these run on the host and on the simulated NCCL, which both compare the ranks' calls.
    let communicator = unsafe { Communicator::from_launcher(&[device(rig)], options) }?.remove(0);
    assert!(communicator.size() > 1, "this test needs a launcher");
    Ok(Rank { stream: communicator.device().create_stream()?, communicator })
}

fn finish_sum(rank: &Rank, len: usize) -> Result<()> {
    rank.submit(sum(&mut rank.stream.zeros(len)?))?;
    rank.stream.block_host_until_done()
}

fn results(rig: &Rig) -> Result<()> {
    let rank = join(rig, &CommunicatorOptions::new())?;
    checks::everything(&rank)?;
    let Rank { communicator, stream } = &rank;
    let mut graph =
        stream.capture(stream.upload(&[1])?, |stream, x| communicator.submit(stream, sum(x)))?;
    (0..3).try_for_each(|_| stream.replay(&mut graph))?;
    assert_eq!(stream.download(graph.buffers())?, [(communicator.size() as u32).pow(3)]);
    Ok(())
}

/// In each case the last rank lets the others down. A second communicator keeps them in step.
fn failures(rig: &Rig) -> Result<()> {
    let gate = join(rig, &CommunicatorOptions::new())?;
    let last = gate.communicator.size() - 1;
    let is_last = gate.communicator.rank() == last;
    let connected = |options: &_| -> Result<_> {
        finish_sum(&gate, 1)?;
        let ranks = [join(rig, options)?];
        connect(&ranks)?;
        finish_sum(&gate, 1).map(|()| ranks)
    };

    let [late] = connected(&CommunicatorOptions::new().timeout(TIMEOUT))?;
    if !is_last {
        let error = finish_sum(&late, 3).unwrap_err();
        let message = error.to_string();
        // A rank may hear that another has given up before its own time is over.
        assert!(message.contains("all-reduce #2 (sum of 3 u32)"), "{error}");
        assert!(
            message.contains("within 5s") || !rig.is_host() && error.code() == Code::Aborted,
            "{error}"
        );
    }
    finish_sum(&gate, 1)?;

    let [aborted] = connected(&CommunicatorOptions::new())?;
    if is_last {
        aborted.communicator.abort(Error::new(Code::Cancelled, "out of data"));
    } else if rig.is_host() {
        assert_says(finish_sum(&aborted, 1), Code::Cancelled, &["#2", "gave up: out of data"]);
    } else {
        assert_says(finish_sum(&aborted, 1), Code::Aborted, &["all-reduce #2", "has gone"]);
    }

    let [dropped] = connected(&CommunicatorOptions::new())?;
    if !is_last {
        let mut values = dropped.stream.allocate::<f32>(1)?;
        let received = dropped.submit(Collective::receive(&mut values, last));
        let received = received.and_then(|()| dropped.stream.download(&values));
        assert_says(received, Code::Aborted, &["receive #2", &format!("rank {last}")]);
    }
    drop(dropped);

    let [mistaken] = connected(&CommunicatorOptions::new())?;
    assert_says(
        finish_sum(&mistaken, 2 + usize::from(is_last)),
        Code::InvalidArgument,
        &["disagree"],
    );

    // In a ring with one bad edge, the good ones must not be left half started.
    for _ in 0..if rig.is_host() { 8 } else { 0 } {
        let [ring] = connected(&CommunicatorOptions::new())?;
        let own = ring.communicator.rank();
        let sent = ring.stream.zeros::<u8>((1 << 16) + usize::from(is_last))?;
        let mut received = ring.stream.allocate::<u8>(1 << 16)?;
        Communicator::submit_group([
            ring.part(Collective::send(&sent, (own + 1) % (last + 1))),
            ring.part(Collective::receive(&mut received, (own + last) % (last + 1))),
        ])?;
        let outcome = ring.stream.block_host_until_done();
        if is_last || own == 0 {
            assert_says(outcome, Code::InvalidArgument, &["disagree"]);
        }
    }
    rig.simulator().map(|lease| lease.take_findings());
    finish_sum(&gate, 1)
}

macro_rules! as_one_process {
    ($($name:ident)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs a launcher"]
            fn host() {
                test_support::run_on_host(super::Setup::new(), super::$name);
            }

            #[cfg(feature = "cuda")]
            #[test]
            #[ignore = "needs a launcher"]
            fn cuda() {
                test_support::run_on_simulator(super::Setup::new().seeds(1), super::$name);
            }
        }
    )*};
}

as_one_process!(results failures);

/// Rank 0 stops rank 1 after it has agreed to receive, and then sends. That ends rank 0's process.
#[test]
#[ignore = "needs a launcher"]
fn a_transfer_that_stalls() {
    const LEN: usize = 1 << 20;
    test_support::run_on_host(Setup::new(), |rig| -> Result<()> {
        finish_sum(&join(rig, &CommunicatorOptions::new())?, 1)?;
        let rank = join(rig, &CommunicatorOptions::new().timeout(TIMEOUT))?;
        let (mut large, mut process) =
            (rank.stream.zeros::<u8>(LEN)?, rank.stream.upload(&[std::process::id()])?);
        if rank.communicator.rank() == 1 {
            let group = [Collective::receive(&mut large, 0), Collective::send(&process, 0)];
            Communicator::submit_group(group.map(|it| rank.part(it)))?;
        } else {
            rank.submit(Collective::receive(&mut process, 1))?;
            let process = rank.stream.download(&process)?[0];
            // SAFETY: `kill` has no preconditions, and the process is this job's other rank.
            unsafe { libc::kill(process as i32, libc::SIGSTOP) };
            let threads = || std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
            let status =
                |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("status"));
            assert!(eventually(|| threads().flat_map(status).all(|it| it.contains("(stopped)"))));
            rank.submit(Collective::send(&large, 1))?;
        }
        rank.stream.block_host_until_done()
    });
}

/// Starts an ignored test, with only the variables that `environment` lists.
fn start(test: &str, environment: &str) -> Child {
    let mut command = Command::new(std::env::current_exe().expect("this program"));
    command.args(["--ignored", "--exact", &format!("collectives::launched::{test}")]).env_clear();
    command.envs(environment.split(' ').filter_map(|variable| variable.split_once('=')));
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("a process")
}

/// Waits for a process, and gives its output if it failed.
fn complaint(process: Child) -> Option<String> {
    let output = process.wait_with_output().expect("the process");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(text.contains("running 1 test"), "{text}");
    (!output.status.success()).then_some(text)
}

fn assert_all_pass(processes: impl IntoIterator<Item = Child>) {
    let complaints: Vec<_> = processes.into_iter().filter_map(complaint).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

/// Answers one client as torchrun's store does, for a job that sets one key. Says if it deleted that.
fn serve_as_torchrun(mut client: TcpStream, stored: &OnceLock<[Vec<u8>; 2]>) -> io::Result<bool> {
    fn take<const N: usize>(client: &mut TcpStream) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        client.read_exact(&mut bytes).map(|()| bytes)
    }
    fn field(client: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; u64::from_ne_bytes(take(client)?) as usize];
        client.read_exact(&mut bytes).map(|()| bytes)
    }
    assert_eq!((take(&mut client)?, take(&mut client)?), ([0], 0x3c85_f7ce_u32.to_ne_bytes()));
    let value_of = |key: Vec<u8>| stored.get().filter(|it| it[0] == key).map(|it| &it[1]);
    while let Ok([request]) = take(&mut client) {
        match request {
            1 => stored.set([field(&mut client)?, field(&mut client)?]).expect("one key"),
            3 => {
                let value = value_of(field(&mut client)?).expect("a key that is set");
                client.write_all(&[&(value.len() as u64).to_ne_bytes(), &value[..]].concat())?;
            }
            5 => {
                assert_eq!(take(&mut client)?, 1u64.to_ne_bytes());
                let is_missing = value_of(field(&mut client)?).is_none();
                client.write_all(&[is_missing.into()])?;
            }
            8 => {
                assert!(value_of(field(&mut client)?).is_some());
                return client.write_all(&1u64.to_ne_bytes()).map(|()| true);
            }
            other => panic!("request {other}"),
        }
    }
    Ok(false)
}

on_simulator!(
    #[with(seeds(1))]
    fn processes_meet_through_a_store_that_holds_master_port(_: &Rig) {
        let (store, stored) = (TcpListener::bind("127.0.0.1:0").unwrap(), OnceLock::new());
        let port = store.local_addr().unwrap().port();
        let job = "WORLD_SIZE=2 TORCHELASTIC_USE_AGENT_STORE=True MASTER_ADDR=127.0.0.1";
        std::thread::scope(|scope| {
            let processes = [1, 0].map(|rank| {
                let process =
                    start("results::cuda", &format!("RANK={rank} {job} MASTER_PORT={port}"));
                let (client, stored) = (store.accept().unwrap().0, &stored);
                scope.spawn(move || {
                    assert_eq!(serve_as_torchrun(client, stored).unwrap(), rank == 0)
                });
                process
            });
            assert_all_pass(processes);
        });
    }

    #[with(seeds(1))]
    fn processes_meet_at_master_port_whatever_else_calls_there(_: &Rig) {
        let address = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).unwrap();
        let master = format!("WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={}", address.port());
        let first = start("results::cuda", &format!("RANK=0 {master}"));
        assert!(eventually(|| TcpStream::connect(address).is_ok()), "process 0 does not listen");
        assert_all_pass([first, start("results::cuda", &format!("RANK=1 {master}"))]);
    }

    #[with(seeds(1))]
    fn processes_under_srun_meet_through_a_file_and_remove_it(_: &Rig) {
        let folder = tempfile::tempdir().unwrap();
        let step =
            format!("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_SUBMIT_DIR={}", folder.path().display());
        let task = |rank| {
            start("results::cuda", &format!("SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=3 {step}"))
        };
        assert_all_pass([2, 1, 0].map(task));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[with(seeds(1))]
    fn a_launcher_that_cannot_be_followed_is_named(_: &Rig) {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let taken =
            format!("MASTER_ADDR=127.0.0.1 MASTER_PORT={}", taken.local_addr().unwrap().port());
        for (variables, message) in [
            ("", "MASTER_ADDR: environment variable not found"),
            ("MASTER_ADDR=127.0.0.1 MASTER_PORT=http", "MASTER_PORT is \"http\""),
            (&taken, "cannot listen at [127.0.0.1:"),
        ] {
            let said =
                complaint(start("results::cuda", &format!("RANK=0 WORLD_SIZE=2 {variables}")));
            assert!(said.as_ref().is_some_and(|it| it.contains(message)), "{said:?}");
        }
    }
);

on_host!(
    /// On CUDA, NCCL works under any launcher.
    fn torchrun_is_refused_as_it_starts_no_mpi_job(_: &Rig) {
        let said = complaint(start("results::host", "RANK=0 WORLD_SIZE=2"));
        assert!(
            said.as_ref().is_some_and(|it| it.contains("torchrun starts no MPI job")),
            "{said:?}"
        );
    }
);
