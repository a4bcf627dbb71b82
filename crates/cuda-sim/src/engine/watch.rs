//! Notices the host changing pinned memory under a pending copy.
//!
//! A driver cannot see the host's writes, so it compares the bytes at submission with those at
//! execution: all of them up to 64 KiB, and evenly spread samples of a longer copy.

use super::Work;
use super::stream::Op;
use super::world::State;
use crate::Kind;
use crate::log::{by_host, describe};
use crate::memory::{Class, Piece};

const SAMPLES: usize = 64;
const SAMPLE_BYTES: usize = 1024;

pub struct Watch {
    piece: Piece,
    sample: Vec<u8>,
}

impl Watch {
    pub fn of(work: &Work) -> Option<Self> {
        let Work::Copy(copy) = work else { return None };
        let piece = copy.from.0.iter().chain(&copy.to.0).find(|piece| {
            matches!(piece.region.class, Class::Pinned | Class::Registered)
                && piece.region.is_live()
        })?;
        Some(Self { piece: piece.clone(), sample: sample(piece) })
    }
}

fn sample(piece: &Piece) -> Vec<u8> {
    let mut bytes = Vec::new();
    if piece.len() <= SAMPLES * SAMPLE_BYTES {
        piece.append_to(&mut bytes);
    } else {
        for index in 0..SAMPLES {
            let skip = (piece.len() - SAMPLE_BYTES) * index / (SAMPLES - 1);
            piece.part(skip, SAMPLE_BYTES).append_to(&mut bytes);
        }
    }
    bytes
}

impl State {
    /// Whether the host changed the bytes of `op`'s watch. Changes that the device or a host
    /// function may have made are not held against it.
    pub(super) fn host_interfered(&self, op: &Op) -> Option<Piece> {
        let Watch { piece, sample: before } = op.watch.as_ref()?;
        let is_explained = self.scheduler.host_calls_running > 0
            || self.scheduler.last_host_call >= op.tick
            || self.scheduler.exiting
            || self.checker.device_wrote_since(piece, op.tick);
        (piece.region.is_live() && !is_explained && sample(piece) != *before).then(|| piece.clone())
    }

    pub(super) fn report_interference(&mut self, copy: crate::Operation, piece: Piece) {
        let bytes = describe(&piece.range);
        let message = format!("the host wrote to the pinned {bytes} while {copy} was pending");
        self.log.report(Kind::Race, message, vec![copy, by_host("host write")], Some(piece.range));
    }
}
