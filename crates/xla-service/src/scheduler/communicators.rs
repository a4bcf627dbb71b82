//! The communicators that a service's executions share, one for each list of devices.
//!
//! Making one takes NCCL seconds, and two that run at once on the same cards can deadlock. Sharing is
//! safe because a collective is queued for all its ranks in one call, so every rank has the same order.

use std::sync::Arc;

use se_base::sync::Mutex;
use se_memory::{Communicator, CommunicatorOptions, Device, Stream};

use crate::Result;

/// Each rank with the stream for its collectives, which so overlap the work that does not need them.
pub(crate) type Ranks = Arc<[(Communicator, Stream)]>;

#[derive(Default)]
pub(crate) struct Communicators {
    made: Mutex<Vec<Ranks>>,
    /// Held while one is made, so that executions that start together make it once.
    making: Mutex<()>,
}

impl Communicators {
    /// The one for these devices, unless there is none or it has failed.
    pub(crate) fn find(&self, devices: &[Device]) -> Option<Ranks> {
        let ranks = self.made.lock().iter().find(|ranks| are_on(ranks, devices)).cloned()?;
        let works =
            |(rank, stream): &(Communicator, Stream)| rank.health().and(stream.health()).is_ok();
        ranks.iter().all(works).then_some(ranks)
    }

    /// This blocks.
    pub(crate) fn find_or_make(&self, devices: &[Device]) -> Result<Ranks> {
        let _alone = self.making.lock();
        if let Some(ranks) = self.find(devices) {
            return Ok(ranks);
        }
        self.forget(|ranks| are_on(ranks, devices));
        let with_stream = |rank: Communicator| {
            let stream = rank.device().create_stream()?;
            stream.set_name("collectives");
            Ok((rank, stream))
        };
        let ranks = Communicator::local(devices, &CommunicatorOptions::new())?;
        let ranks: Ranks = ranks.into_iter().map(with_stream).collect::<Result<_>>()?;
        self.made.lock().push(ranks.clone());
        Ok(ranks)
    }

    /// Lets go of those that have a rank on a device. Their queued collectives still run.
    pub(crate) fn clear(&self, device: &Device) {
        self.forget(|ranks| ranks.iter().any(|(rank, _)| rank.device() == device));
    }

    fn forget(&self, which: impl Fn(&Ranks) -> bool) {
        let forgotten = Vec::from_iter(self.made.lock().extract_if(.., |ranks| which(ranks)));
        drop(forgotten);
    }
}

fn are_on(ranks: &Ranks, devices: &[Device]) -> bool {
    ranks.iter().map(|(rank, _)| rank.device()).eq(devices)
}
