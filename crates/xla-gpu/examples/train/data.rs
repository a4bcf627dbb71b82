//! The digits, and each rank's share of them.

use std::ops::Range;

use se_memory::{Communicator, Result};
use xla_gpu::InfeedProducer;
use xla_literal::{Shape, npy};

pub const PIXELS: usize = 64;

/// One row in this many is held out.
const HELD_OUT_EVERY: usize = 5;

pub struct Digit {
    pixels: [f32; PIXELS],
    pub label: u8,
}

pub struct Digits {
    pub training: Vec<Digit>,
    pub held_out: Vec<Digit>,
}

/// How the training rows make up global batches. It does not depend on the number of ranks.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub epochs: usize,
    pub batch_rows: usize,
    pub seed: u64,
}

impl Digits {
    /// They are built in, so that the program runs from anywhere.
    pub fn load() -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        classify::digits::unpack_into(folder.path())?;
        let images = npy::read(folder.path().join("images.npy"))?;
        let labels = npy::read(folder.path().join("labels.npy"))?;
        let rows = images.as_slice::<u8>()?.as_chunks::<PIXELS>().0.iter().zip(labels.as_slice()?);

        let mut digits = Self { training: Vec::new(), held_out: Vec::new() };
        for (row, (pixels, &label)) in rows.enumerate() {
            let is_held_out = (row + 1).is_multiple_of(HELD_OUT_EVERY);
            let part = if is_held_out { &mut digits.held_out } else { &mut digits.training };
            part.push(Digit { pixels: pixels.map(|pixel| f32::from(pixel) / 16.0), label });
        }
        Ok(digits)
    }

    /// Rows that do not fill a last batch are left out of that epoch.
    pub fn steps_per_epoch(&self, schedule: Schedule) -> usize {
        self.training.len() / schedule.batch_rows
    }

    /// Sends this rank's rows of every batch, as `(f32[rows, 64], u8[rows])`. Every rank shuffles alike.
    pub fn feed(
        &self,
        schedule: Schedule,
        share: Range<usize>,
        infeed: &InfeedProducer,
    ) -> Result<()> {
        let rows = share.len();
        let shape =
            Shape::tuple([Shape::array::<f32>(&[rows, PIXELS])?, Shape::array::<u8>(&[rows])?])?;
        let (mut order, mut random) =
            (Vec::from_iter(&self.training), fastrand::Rng::with_seed(schedule.seed));
        for _ in 0..schedule.epochs {
            random.shuffle(&mut order);
            for batch in order.chunks_exact(schedule.batch_rows) {
                let (own, mut slot) = (&batch[share.clone()], infeed.reserve(&shape)?);
                let pixel = |index: usize| own[index / PIXELS].pixels[index % PIXELS];
                slot.leaf_writer(0)?.extend((0..rows * PIXELS).map(pixel))?;
                slot.leaf_writer(1)?.extend(own.iter().map(|digit| digit.label))?;
                slot.commit()?;
            }
        }
        Ok(())
    }
}

pub fn pixels(digits: &[Digit]) -> Vec<f32> {
    digits.iter().flat_map(|digit| digit.pixels).collect()
}

/// A rank's run of `items`. The runs differ in length by at most one.
pub fn share_of(items: usize, communicator: &Communicator) -> Range<usize> {
    let start = |rank: usize| items * rank / communicator.size();
    start(communicator.rank())..start(communicator.rank() + 1)
}
