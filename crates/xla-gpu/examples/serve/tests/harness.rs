//! A server whose execution starts behind a gate, and a client that is only a socket.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use classifier::model::{Classifier, Model};
use se_memory::Device;
use serde_json::{Value, json};
use test_support::{Rig, eventually};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, SetOnce};
use tokio::task::JoinHandle;
use xla_gpu::QueueStats;
use xla_literal::npy;
use xla_service::{DeviceValue, Executable, RunContext, Signature};

use crate::batcher::{Batcher, Limits};
use crate::http::{self, PIXELS};

const CLASSES: usize = 10;

/// Embedded, since these tests also run where there is no checkout.
macro_rules! digits {
    ($name:literal) => {{
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(include_bytes!(concat!("../../data/digits/", $name)))?;
        file
    }};
}

/// The classifier, once the test has said whether it runs or fails.
struct Gated(Classifier, Arc<SetOnce<xla_gpu::Result<()>>>);

impl Executable for Gated {
    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn run(
        &self,
        context: &RunContext<'_>,
        arguments: &mut [DeviceValue],
    ) -> xla_gpu::Result<DeviceValue> {
        context.block_on(async { self.1.wait().await.clone() })?;
        self.0.run(context, arguments)
    }
}

pub struct Server {
    address: SocketAddr,
    gate: Arc<SetOnce<xla_gpu::Result<()>>>,
    shutdown: Arc<Notify>,
    images: Vec<f32>,
    logits: Vec<f32>,
    serving: JoinHandle<Result<QueueStats>>,
    runtime: Runtime,
}

impl Server {
    pub fn start(rig: &Rig, limits: Limits, grace: Duration) -> Result<Self> {
        let model = Model::load(digits!("model.safetensors").path())?;
        let devices = [Device::new(rig.executor(0).clone())];
        let (gate, shutdown) = (Arc::new(SetOnce::new()), Arc::new(Notify::new()));
        let gated = Arc::new(Gated(Classifier::new(&model, 1.0 / 16.0, &devices)?, gate.clone()));
        let (batcher, running) = Batcher::start(devices[0].clone(), gated, &model.weights, limits)?;

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let (address, running) = (listener.local_addr()?, runtime.spawn(running));
        let serving = http::serve(listener, batcher, shutdown.clone().notified_owned(), grace);
        let serving = runtime.spawn(async {
            serving.await?;
            Ok(running.await??)
        });
        let images = npy::read(digits!("images.npy"))?.to_f32_vec()?;
        let logits = npy::read(digits!("logits.npy"))?.to_f32_vec()?;
        Ok(Self { address, gate, shutdown, images, logits, serving, runtime })
    }

    pub fn open_gate(&self, outcome: xla_gpu::Result<()>) {
        self.gate.set(outcome).expect("the gate opens once");
    }

    pub fn begin_shutdown(&self) {
        self.shutdown.notify_one();
    }

    pub fn stop(self) -> Result<QueueStats> {
        self.begin_shutdown();
        self.join()
    }

    pub fn join(self) -> Result<QueueStats> {
        self.runtime.block_on(self.serving)?
    }

    pub fn connect(&self) -> Result<TcpStream> {
        Ok(TcpStream::connect(self.address)?)
    }

    pub fn post(&self, body: &str) -> Result<TcpStream> {
        post(self.address, body)
    }

    pub fn expect_own_result(&self, row: usize) -> Result<()> {
        self.check_reply(row, &self.post_image(row)?)
    }

    /// With the gate closed, sends `extra` requests more than there is `room` for. Their refusals prove
    /// that all the others have been admitted.
    pub fn overfill(&self, room: usize, extra: usize) -> Result<Admitted<'_>> {
        let sent = (0..room + extra).map(|row| Ok((row, self.post_image(row)?)));
        let (mut requests, mut refused) = (sent.collect::<Result<Vec<_>>>()?, Vec::new());
        let were_refused = eventually(|| {
            refused.extend(requests.extract_if(.., |(_, socket)| has_reply(socket)));
            refused.len() >= extra
        });
        ensure!(were_refused && refused.len() == extra, "{} were refused", refused.len());
        for (_, socket) in refused {
            let (status, reply) = read_reply(&socket)?;
            ensure!(status == 503 && reply.contains("retry-after"), "{reply}");
        }
        Ok(Admitted { server: self, requests })
    }

    fn post_image(&self, row: usize) -> Result<TcpStream> {
        self.post(&json!({ "pixels": self.images[row * PIXELS..][..PIXELS] }).to_string())
    }

    fn check_reply(&self, row: usize, socket: &TcpStream) -> Result<()> {
        let (status, reply) = read_reply(socket)?;
        ensure!(status == 200, "{reply}");
        let body: Value = serde_json::from_str(reply.split_once("\r\n\r\n").context("no body")?.1)?;
        let logits: [f32; CLASSES] = serde_json::from_value(body["logits"].clone())?;
        let reference = &self.logits[row * CLASSES..][..CLASSES];
        let agree = logits.iter().zip(reference).all(|(got, wanted)| (got - wanted).abs() < 1e-4);
        ensure!(agree, "row {row} gave {logits:?}, not {reference:?}");
        let digit = body["digit"].as_u64().context("no digit")? as usize;
        ensure!(
            reference.iter().all(|&logit| logit <= reference[digit]),
            "row {row} is no {digit}"
        );
        Ok(())
    }
}

/// Requests that wait behind the gate, each with the row of its image.
pub struct Admitted<'a> {
    server: &'a Server,
    requests: Vec<(usize, TcpStream)>,
}

impl Admitted<'_> {
    pub fn disconnect_every_other(&mut self) {
        self.requests.retain(|(row, _)| row % 2 == 1);
    }

    pub fn expect_own_results(self) -> Result<()> {
        self.requests.iter().try_for_each(|(row, socket)| self.server.check_reply(*row, socket))
    }

    pub fn statuses(self) -> Result<Vec<u16>> {
        self.requests.iter().map(|(_, socket)| Ok(read_reply(socket)?.0)).collect()
    }

    pub fn into_sockets(self) -> Vec<TcpStream> {
        self.requests.into_iter().map(|(_, socket)| socket).collect()
    }
}

pub fn post(address: SocketAddr, body: &str) -> Result<TcpStream> {
    let (mut socket, length) = (TcpStream::connect(address)?, body.len());
    let head = "POST /classify HTTP/1.1\r\nhost: localhost\r\nconnection: close";
    socket.write_all(format!("{head}\r\ncontent-length: {length}\r\n\r\n{body}").as_bytes())?;
    Ok(socket)
}

fn has_reply(socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    let is_silent = socket.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    socket.set_nonblocking(false).unwrap();
    !is_silent
}

/// The status, and the whole reply.
pub fn read_reply(mut socket: &TcpStream) -> Result<(u16, String)> {
    let mut reply = String::new();
    socket.read_to_string(&mut reply)?;
    Ok((reply.split(' ').nth(1).context("no status")?.parse()?, reply))
}
