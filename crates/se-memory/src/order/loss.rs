//! What the timelines of one device share, and naming the kernels that may have ruined it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use se_base::sync::atomic::{AtomicU64, Ordering};
use se_base::sync::{Mutex, OnceLock};
use se_platform::{Error, Kernel, StreamExecutor};

use super::StreamTimeline;
use super::event_pool::EventPool;

/// How many kernels of each stream an error names.
const KERNELS_NAMED: usize = 16;

/// How many kernels a stream remembers before it forgets those that have settled.
const KERNELS_KEPT: usize = 1024;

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

    /// Whether all work on every stream is known to be done. This asks no driver.
    pub(crate) fn have_all_settled(&self) -> bool {
        self.live().iter().all(|timeline| timeline.settled() >= timeline.issued())
    }

    fn live(&self) -> Vec<Arc<StreamTimeline>> {
        self.timelines.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// A lost device gives everybody the same error, whatever they were doing.
    pub(crate) fn explain(&self, error: Error) -> Error {
        self.loss().cloned().unwrap_or(error)
    }

    /// The fault that ruined the device, if one has been seen. A driver does not say what caused it.
    pub(super) fn loss(&self) -> Option<&Error> {
        let fault = self.executor.loss()?;
        Some(self.loss.get_or_init(|| {
            let suspects: Vec<_> = self.live().iter().filter_map(|it| it.unsettled_kernels()).collect();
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

/// The number of a kernel's latest launch on one stream.
type Latest = Arc<AtomicU64>;

/// The GPU code that a stream has launched, by name.
#[derive(Default)]
pub(super) struct Launches(HashMap<Box<str>, Latest>);

/// A stream's way into its [`Launches`] with neither their lock nor a hash. Sorted by kernel id.
#[derive(Default)]
pub(crate) struct KnownKernels(Vec<(u64, Latest)>);

impl KnownKernels {
    /// Notes that operation `number` launches this kernel.
    pub(crate) fn note(&mut self, timeline: &StreamTimeline, kernel: &Kernel, number: u64) {
        match self.0.binary_search_by_key(&kernel.id(), |known| known.0) {
            Ok(index) => self.0[index].1.store(number, Ordering::Release),
            Err(_) if self.0.len() >= KERNELS_KEPT => {
                self.0.clear();
                timeline.note_launch(kernel.name(), number);
            }
            Err(index) => {
                self.0.insert(index, (kernel.id(), timeline.latest(kernel.name(), number)))
            }
        }
    }
}

impl StreamTimeline {
    /// Notes that operation `number` runs GPU code of this name.
    pub(crate) fn note_launch(&self, name: &str, number: u64) {
        self.latest(name, number);
    }

    fn latest(&self, name: &str, number: u64) -> Latest {
        let Launches(all) = &mut *self.launches.lock();
        if let Some(known) = all.get(name) {
            known.store(number, Ordering::Release);
            return known.clone();
        }
        if all.len() >= KERNELS_KEPT && all.len() == all.capacity() {
            let is_unsettled = |latest: &Latest| latest.load(Ordering::Acquire) > self.settled();
            all.retain(|_, latest| Arc::strong_count(latest) > 1 || is_unsettled(latest));
        }
        all.entry(name.into()).or_insert(Arc::new(AtomicU64::new(number))).clone()
    }

    fn unsettled_kernels(&self) -> Option<String> {
        let title = self.label.title();
        let launches = self.launches.lock();
        let kernels =
            launches.0.iter().map(|(name, latest)| (name, latest.load(Ordering::Acquire)));
        let mut kernels = Vec::from_iter(kernels.filter(|it| it.1 > self.settled()));
        kernels.sort_unstable_by_key(|(_, number)| *number);
        let omitted = kernels.len().saturating_sub(KERNELS_NAMED);
        let names: Vec<_> =
            kernels[omitted..].iter().map(|(name, _)| format!("`{name}`")).collect();
        let earlier = if omitted > 0 { format!("{omitted} more, then ") } else { String::new() };
        (!names.is_empty()).then(|| format!("{earlier}{} on {title}", names.join(", ")))
    }
}
