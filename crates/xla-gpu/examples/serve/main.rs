//! An HTTP server that classifies handwritten digits, batching concurrent requests.
//!
//! Start at `batcher.rs`, which joins async callers to an execution's queues. `http.rs` has the route
//! and the shutdown, and the model is that of the `classify` example.

mod batcher;
mod http;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use classifier::model::{Classifier, Model};
use se_memory::{Device, Platform, PlatformKind};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::batcher::{Batcher, Limits};
use self::http::PIXELS;

const DIGITS_MODEL: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/digits/model.safetensors");

/// Classify 8x8 images over HTTP, on loopback.
///
/// POST {"pixels": [64 numbers from 0 to 16]} to /classify. Ctrl-C or SIGTERM drains and stops.
#[derive(Parser)]
struct Flags {
    /// 0 takes any free port.
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The arrays w1, b1, w2 and b2 of max(x / 16 @ w1 + b1, 0) @ w2 + b2.
    #[arg(long, value_name = "F.safetensors", default_value = DIGITS_MODEL)]
    model: PathBuf,
    /// The most images in a batch.
    #[arg(long, default_value = "256")]
    batch: NonZeroU16,
    /// The most unanswered requests. Further ones get 503.
    #[arg(long, default_value = "1024")]
    queue: NonZeroU16,
    /// How long a shutdown waits for requests that have begun.
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    grace: u64,
    /// host or cuda [default: cuda if there is a GPU]
    #[arg(long)]
    platform: Option<PlatformKind>,
}

fn main() -> Result<()> {
    serve(Flags::parse())
}

#[tokio::main]
async fn serve(flags: Flags) -> Result<()> {
    let model = Model::load(&flags.model)?;
    ensure!(model.inputs == PIXELS, "the model takes {} values, not {PIXELS}", model.inputs);
    let platform = match flags.platform {
        Some(kind) => Platform::new(kind)?,
        None => Platform::discover().platform,
    };
    let device = Device::new(platform.executor(0)?);
    let classifier = Arc::new(Classifier::new(&model, 1.0 / 16.0, std::slice::from_ref(&device))?);
    let limits = Limits { batch: flags.batch.get().into(), queue: flags.queue.get().into() };
    let (batcher, running) = Batcher::start(device.clone(), classifier, &model.weights, limits)?;
    let running = tokio::spawn(running);

    let shutdown = interrupt_or_terminate()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, flags.port))
        .await
        .with_context(|| format!("listening on port {}", flags.port))?;
    println!("serving http://{}/classify on {device}", listener.local_addr()?);
    http::serve(listener, batcher, shutdown, Duration::from_secs(flags.grace)).await?;

    let infeed = running.await??;
    println!("drained; batches run: {}", infeed.received);
    Ok(())
}

/// Listens from this call on, and not only once the future is polled.
fn interrupt_or_terminate() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
