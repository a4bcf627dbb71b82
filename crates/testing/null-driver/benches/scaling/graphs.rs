//! Many live graphs of one stream, which share their weights and their scratch.

use anyhow::Result;
use se_memory::{Device, DeviceBuffer, Graph, Stream};

use crate::Round;

pub struct Model {
    stream: Stream,
    weights: DeviceBuffer<u32>,
    output: DeviceBuffer<u32>,
}

impl Model {
    pub fn new(device: &Device) -> Result<Self> {
        let stream = device.create_stream()?;
        Ok(Self { weights: stream.zeros(64)?, output: stream.zeros(64)?, stream })
    }

    /// Captures a graph and replays it once.
    pub fn graph(&mut self) -> Result<Graph> {
        let mut graph = self.stream.capture_shared(|stream| {
            let mut temporary = stream.allocate(64)?;
            stream.copy(&self.weights, &mut temporary)?;
            stream.copy(&temporary, &mut self.output)
        })?;
        self.replay(&mut graph).map(|()| graph)
    }

    fn replay(&mut self, graph: &mut Graph) -> Result<()> {
        Ok(self.stream.replay_shared(graph, (&self.weights, &mut self.output))?)
    }
}

pub fn replay(device: &Device, count: usize) -> Result<Round> {
    let mut model = Model::new(device)?;
    let mut graphs = (0..count).map(|_| model.graph()).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move || graphs.iter_mut().try_for_each(|it| model.replay(it)).map(|()| count)))
}

/// Replaces each graph in turn.
pub fn capture(device: &Device, count: usize) -> Result<Round> {
    let mut model = Model::new(device)?;
    let mut graphs = (0..count).map(|_| model.graph()).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move || {
        model.stream.block_host_until_done()?;
        for graph in &mut graphs {
            *graph = model.graph()?;
        }
        Ok(count)
    }))
}
