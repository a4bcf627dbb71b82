//! What the timelines of one device share, and naming the kernels that may have ruined it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use se_base::sync::{Mutex, OnceLock};
use se_platform::{Error, StreamExecutor};

use super::StreamTimeline;
use super::event_pool::EventPool;

/// How many kernels of each stream an error names.
const KERNELS_NAMED: usize = 16;

pub(crate) struct DeviceTimelines {
    pub(super) executor: StreamExecutor,
    pub(super) events: Arc<EventPool>,
    timelines: Mutex<Vec<Weak<StreamTimeline>>>,
    /// Made once, so that every waiter gets the same error.
    loss: OnceLock<Error>,
}

impl DeviceTimelines {
    pub(crate) fn new(executor: StreamExecutor) -> Arc<Self> {
        let (events, timelines) = (EventPool::new(), Mutex::default());
        Arc::new(Self { executor, events, timelines, loss: OnceLock::new() })
    }

    pub(super) fn add(&self, timeline: &Arc<StreamTimeline>) {
        let mut timelines = self.timelines.lock();
        if timelines.len() == timelines.capacity() {
            timelines.retain(|timeline| timeline.strong_count() > 0);
        }
        timelines.push(Arc::downgrade(timeline));
    }

    /// A lost device gives everybody the same error, whatever they were doing.
    pub(crate) fn explain(&self, error: Error) -> Error {
        self.loss().cloned().unwrap_or(error)
    }

    /// The fault that ruined the device, if one has been seen. A driver does not say what caused it.
    pub(super) fn loss(&self) -> Option<&Error> {
        let fault = self.executor.loss()?;
        Some(self.loss.get_or_init(|| {
            let timelines: Vec<_> = self.timelines.lock().iter().filter_map(Weak::upgrade).collect();
            let suspects: Vec<_> = timelines.iter().filter_map(|it| it.unsettled_kernels()).collect();
            let (Some(driver_code), false) = (fault.driver_code(), suspects.is_empty()) else {
                return fault.clone();
            };
            let message = format_args!(
                "{fault}, while these could have been running: {}. To find the one, run under \
                 compute-sanitizer, or set CUDA_LAUNCH_BLOCKING=1, which makes it the last of its stream",
                suspects.join("; ")
            );
            Error::new(fault.code(), message).with_driver_code(driver_code)
        }))
    }
}

/// The kernels that a stream has launched, each with the number of its latest launch.
#[derive(Default)]
pub(super) struct Launches(HashMap<Box<str>, u64>);

impl StreamTimeline {
    /// Notes that operation `number` runs GPU code of this name.
    pub(crate) fn note_launch(&self, name: &str, number: u64) {
        let Launches(latest) = &mut *self.launches.lock();
        if let Some(known) = latest.get_mut(name) {
            *known = number;
            return;
        }
        if latest.len() >= 1024 && latest.len() == latest.capacity() {
            latest.retain(|_, number| *number > self.settled());
        }
        latest.insert(name.into(), number);
    }

    fn unsettled_kernels(&self) -> Option<String> {
        let title = self.label.title();
        let launches = self.launches.lock();
        let mut kernels = Vec::from_iter(launches.0.iter().filter(|it| *it.1 > self.settled()));
        kernels.sort_unstable_by_key(|(_, number)| **number);
        let omitted = kernels.len().saturating_sub(KERNELS_NAMED);
        let names: Vec<_> =
            kernels[omitted..].iter().map(|(name, _)| format!("`{name}`")).collect();
        let earlier = if omitted > 0 { format!("{omitted} more, then ") } else { String::new() };
        (!names.is_empty()).then(|| format!("{earlier}{} on {title}", names.join(", ")))
    }
}
