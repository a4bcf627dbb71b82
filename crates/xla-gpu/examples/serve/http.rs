//! The HTTP side: one route, and an orderly end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use super::batcher::{Batcher, Refusal};

pub const PIXELS: usize = 64;
const BRIGHTEST: f32 = 16.0;
const MOST_BODY_BYTES: usize = 16 << 10;

/// Serves until `shutdown` completes or the execution fails, then answers the requests that it has
/// begun. A client that is still dawdling after `grace` is an error.
pub async fn serve(
    listener: TcpListener,
    batcher: Batcher,
    shutdown: impl Future<Output = ()>,
    grace: Duration,
) -> Result<()> {
    let app = Router::new()
        .route("/classify", post(classify))
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .with_state(batcher.clone());
    let drain = Arc::new(Notify::new());
    let server = axum::serve(listener, app).with_graceful_shutdown(drain.clone().notified_owned());
    let out_of_grace = async {
        tokio::select! {
            () = shutdown => {}
            () = batcher.stopped() => {}
        }
        drain.notify_one();
        tokio::time::sleep(grace).await;
    };
    tokio::select! {
        drained = server => Ok(drained?),
        () = out_of_grace => bail!("requests were still unanswered {grace:?} after the shutdown began"),
    }
}

/// If the client disconnects, this future is dropped, which the batcher allows.
async fn classify(State(batcher): State<Batcher>, body: Bytes) -> Response {
    let pixels = match parse_image(&body) {
        Ok(pixels) => pixels,
        Err(mistake) => return failure(StatusCode::BAD_REQUEST, mistake),
    };
    match batcher.run(pixels).await {
        Ok(logits) => {
            let digit = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
            Json(json!({ "digit": digit, "logits": logits })).into_response()
        }
        Err(Refusal::Overloaded) => {
            let busy = failure(StatusCode::SERVICE_UNAVAILABLE, "the queue is full");
            ([(RETRY_AFTER, "1")], busy).into_response()
        }
        Err(Refusal::Stopped) => {
            failure(StatusCode::INTERNAL_SERVER_ERROR, "the model has stopped")
        }
    }
}

fn parse_image(body: &[u8]) -> Result<Vec<f32>> {
    #[derive(Deserialize)]
    struct Image {
        pixels: Vec<f32>,
    }

    let Image { pixels } = serde_json::from_slice(body)?;
    if pixels.len() != PIXELS {
        bail!("an image has {PIXELS} pixels, not {}", pixels.len());
    }
    if let Some(index) = pixels.iter().position(|pixel| !(0.0..=BRIGHTEST).contains(pixel)) {
        bail!("pixel {index} is {}, which is not from 0 to {BRIGHTEST}", pixels[index]);
    }
    Ok(pixels)
}

fn failure(status: StatusCode, why: impl ToString) -> Response {
    (status, Json(json!({ "error": why.to_string() }))).into_response()
}
