//! Many streams and executions on the simulator, whose own time counts. An operation is one stream's
//! part in a round, or one execution.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use cuda_sim::Lease;
use se_memory::{Device, DeviceBuffer, Platform, Stream};
use xla_gpu::Program;
use xla_service::ExecuteOptions;

use crate::Round;
use crate::programs::{copying, service, updating};

/// Each is another style of scheduling.
const SEEDS: u64 = 4;

pub struct Site {
    device: Device,
    lease: Rc<Lease>,
}

pub fn mean_over_seeds(measure: impl Fn(&Site) -> Result<f64>) -> Result<f64> {
    let mut sum = 0.0;
    for seed in 0..SEEDS {
        let lease = Rc::new(Lease::builder().seed(seed).build()?);
        let site =
            Site { device: Device::new(Platform::cuda()?.executor(lease.ordinal())?), lease };
        sum += measure(&site)?;
        site.lease.assert_clean();
        // The work that was measured still has its streams there.
        std::mem::forget(site);
    }
    Ok(sum / SEEDS as f64)
}

/// Streams that each copy the input of a main stream, which then reads every copy.
struct Gather {
    main: Stream,
    input: DeviceBuffer<u32>,
    lanes: Vec<(Stream, DeviceBuffer<u32>)>,
}

impl Gather {
    fn new(device: &Device, count: usize) -> Result<Self> {
        let lane = |_| {
            let stream = device.create_stream()?;
            let part = stream.allocate(64)?;
            Ok((stream, part))
        };
        let (main, lanes) = (device.create_stream()?, (0..count).map(lane).collect::<Result<_>>()?);
        Ok(Self { input: main.zeros(64)?, main, lanes })
    }

    fn scatter(&mut self) -> Result<()> {
        Ok(self.lanes.iter_mut().try_for_each(|(stream, part)| stream.copy(&self.input, part))?)
    }

    fn round(&mut self) -> Result<usize> {
        self.scatter()?;
        self.lanes.iter().try_for_each(|(_, part)| self.main.copy(part, &mut self.input))?;
        self.main.block_host_until_done()?;
        Ok(self.lanes.len())
    }
}

pub fn gather(site: &Site, count: usize) -> Result<Round> {
    let mut gather = Gather::new(&site.device, count)?;
    Ok(Box::new(move || gather.round()))
}

/// As many other streams are held up meanwhile.
pub fn gather_past_stalled(site: &Site, count: usize) -> Result<Round> {
    let (mut free, mut held) =
        (Gather::new(&site.device, count)?, Gather::new(&site.device, count)?);
    let lease = site.lease.clone();
    Ok(Box::new(move || {
        // SAFETY: it queues nothing.
        let handle = unsafe { held.main.foreign((), |raw, _| Ok(raw.native_handle())) }?;
        let gate = lease.stall(handle.context("the stream is not CUDA's")?)?;
        held.main.fill(&mut held.input, 1)?;
        held.scatter()?;
        held.lanes.iter().try_for_each(|(stream, _)| stream.is_idle().map(drop))?;
        free.round()?;
        gate.open();
        held.lanes.iter().try_for_each(|(stream, _)| stream.block_host_until_done())?;
        Ok(count)
    }))
}

/// Each stream uploads and downloads pinned memory, and the host waits for each.
pub fn gather_on_host(site: &Site, count: usize) -> Result<Round> {
    let mut gather = Gather::new(&site.device, count)?;
    let pinned = (0..count).map(|_| site.device.pinned_from_slice(&[0u32; 64]));
    let pinned = pinned.collect::<Result<Vec<_>, _>>()?;
    Ok(Box::new(move || {
        let mut downloads = Vec::new();
        for ((stream, part), from) in gather.lanes.iter_mut().zip(&pinned) {
            stream.copy(from, &mut *part)?;
            downloads.push(stream.download_pinned(&*part)?);
        }
        gather.lanes.iter().try_for_each(|(stream, _)| stream.block_host_until_done())?;
        Ok(count)
    }))
}

pub fn executions(site: &Site, count: usize) -> Result<Round> {
    queue_executions(site, count, copying()?)
}

/// Each updates in place what the one before did.
pub fn chained_executions(site: &Site, count: usize) -> Result<Round> {
    queue_executions(site, count, updating(1)?)
}

/// All are launched while the device is held up, and then waited for.
fn queue_executions(site: &Site, count: usize, program: Arc<Program>) -> Result<Round> {
    let (lease, (service, x)) = (site.lease.clone(), service(&site.device, 1)?);
    Ok(Box::new(move || {
        let gate = lease.stall_all();
        let launch = |_| service.execute_async(program.clone(), &x, ExecuteOptions::new());
        let executions = (0..count).map(launch).collect::<Result<Vec<_>, _>>()?;
        gate.open();
        for execution in executions {
            service.unregister(service.wait(execution)?.result)?;
        }
        Ok(count)
    }))
}
