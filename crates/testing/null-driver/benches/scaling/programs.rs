//! Programs with many parameters. An operation is one parameter's share.

use std::sync::Arc;

use anyhow::Result;
use se_memory::Device;
use xla_gpu::{Program, ProgramBuilder};
use xla_literal::Literal;
use xla_service::{Backend, ExecuteOptions, GlobalDataHandle, Service};

use crate::Round;

pub fn item() -> Literal {
    Literal::from(vec![0u32; 64])
}

/// Fills each of `count` parameters in place.
pub fn updating(count: usize) -> Result<Arc<Program>> {
    let mut builder = ProgramBuilder::new("update");
    for _ in 0..count {
        let parameter = builder.in_place::<u32>([64]);
        builder.fill(parameter, 1);
    }
    Ok(Arc::new(builder.build()?))
}

pub fn copying() -> Result<Arc<Program>> {
    let mut builder = ProgramBuilder::new("copy");
    let (from, to) = (builder.parameter::<u32>([64]), builder.result::<u32>([64]));
    builder.copy(from, to);
    Ok(Arc::new(builder.build()?))
}

/// A service, with `count` items on its device.
pub fn service(device: &Device, count: usize) -> Result<(Service, Vec<GlobalDataHandle>)> {
    let service = Service::new(Backend::new([device.clone()])?);
    let handles = (0..count).map(|_| service.transfer_to_device(&item(), 0));
    let handles = handles.collect::<Result<_, _>>()?;
    Ok((service, handles))
}

pub fn build(_: &Device, count: usize) -> Result<Round> {
    Ok(Box::new(move || updating(count).map(|_| count)))
}

/// Each parameter has a loop of its own, over items of a size of its own.
pub fn build_loops(_: &Device, count: usize) -> Result<Round> {
    Ok(Box::new(move || {
        let mut builder = ProgramBuilder::new("loops");
        for _ in 0..count {
            let (parameter, rows) = (builder.in_place::<u32>([64]), builder.size(64));
            let batch = builder.temporary::<u32>([rows]);
            builder.for_each_infeed(batch, |body| _ = body.fill(parameter, 1));
        }
        builder.build()?;
        Ok(count)
    }))
}

pub fn run(device: &Device, count: usize) -> Result<Round> {
    let (program, (service, handles)) = (updating(count)?, service(device, count)?);
    let run = move || {
        let finished = service.execute(program.clone(), &handles, ExecuteOptions::new())?;
        service.unregister(finished.result)?;
        Ok(count)
    };
    // Past the run that captures the steps as a graph.
    (0..3).try_for_each(|_| run().map(drop))?;
    Ok(Box::new(run))
}
