//! A buffer beside what it would hold if every operation ran at once, in program order.

use std::ops::Range;

use se_memory::{Code, DeviceBuffer, Graph, Result, TemporaryDeviceMemory};

#[derive(Debug)]
pub enum Holder {
    Plain(DeviceBuffer<u32>),
    Reserved(DeviceBuffer<u32>),
    Temporary(TemporaryDeviceMemory<u32>),
    /// A graph that adds the numbers from this one upwards to the buffer.
    Graph(Graph<DeviceBuffer<u32>>, u32),
}

impl Holder {
    pub fn buffer(&self) -> &DeviceBuffer<u32> {
        match self {
            Self::Plain(buffer) | Self::Reserved(buffer) => buffer,
            Self::Temporary(temporary) => temporary,
            Self::Graph(graph, _) => graph.buffers(),
        }
    }

    pub fn buffer_mut(&mut self) -> &mut DeviceBuffer<u32> {
        match self {
            Self::Plain(buffer) | Self::Reserved(buffer) => buffer,
            Self::Temporary(temporary) => temporary,
            Self::Graph(graph, _) => graph.buffers_mut(),
        }
    }
}

#[derive(Debug)]
pub struct Tracked {
    pub device: usize,
    pub holder: Holder,
    pub model: Model,
}

impl Tracked {
    pub fn new(device: usize, holder: Holder) -> Self {
        Self {
            device,
            model: Model {
                len: holder.buffer().len(),
                elements: vec![None; holder.buffer().len()],
            },
            holder,
        }
    }
}

#[derive(Debug)]
pub struct Model {
    pub len: usize,
    /// `None` where nothing has written.
    elements: Vec<Option<u32>>,
}

impl Model {
    /// `None` if reading it must be refused.
    pub fn read(&self, range: Range<usize>) -> Option<Vec<u32>> {
        self.elements[range].iter().copied().collect()
    }

    /// Each run of written elements, with where it starts.
    pub fn runs(&self) -> Vec<(usize, Vec<u32>)> {
        let mut start = 0;
        let runs = self.elements.split(Option::is_none).map(|run| {
            start += run.len() + 1;
            (start - run.len() - 1, Vec::from_iter(run.iter().flatten().copied()))
        });
        runs.filter(|(_, run)| !run.is_empty()).collect()
    }

    pub fn write(&mut self, start: usize, values: &[u32]) {
        self.elements.splice(start..start + values.len(), values.iter().copied().map(Some));
    }

    /// Checks that an operation was refused just if it had no `values` to write, and writes them.
    #[track_caller]
    pub fn expect(&mut self, outcome: Result<()>, start: usize, values: Option<Vec<u32>>) {
        if let Some(((), values)) = agree(outcome, values) {
            self.write(start, &values);
        }
    }

    pub fn resize(&mut self, len: usize) {
        self.elements.resize(len, None);
        self.len = len;
    }

    pub fn forget_contents(&mut self) {
        self.elements.fill(None);
    }

    pub fn split_off(&mut self, at: usize) -> Self {
        Self {
            len: std::mem::replace(&mut self.len, at) - at,
            elements: self.elements.split_off(at),
        }
    }

    pub fn append(&mut self, next: Self) {
        self.elements.extend(next.elements);
        self.len += next.len;
    }
}

/// The runtime's result and the model's, unless both refuse to read unwritten memory.
#[track_caller]
pub fn agree<T, U>(outcome: Result<T>, expected: Option<U>) -> Option<(T, U)> {
    match (outcome, expected) {
        (Ok(actual), Some(expected)) => Some((actual, expected)),
        (Err(error), None) if error.code() == Code::FailedPrecondition => None,
        (Err(error), _) => panic!("the model expects no such error: {error:?}"),
        (Ok(_), None) => panic!("unwritten memory was read"),
    }
}

pub fn sum(a: Option<Vec<u32>>, b: Option<Vec<u32>>) -> Option<Vec<u32>> {
    Some(a?.into_iter().zip(b?).map(|(a, b)| a.wrapping_add(b)).collect())
}
