//! A program's steps as copies among devices and pinned memory, while one of the devices faults.
//!
//! Whatever can still be read must be right, and what never depended on that device must be readable.
//! The simulator's checker sees to it that nothing races meanwhile.

use se_memory::allocator::AllocatorOptions;
use se_memory::{Code, Device, DeviceBuffer, DeviceOptions, PinnedBuffer, Result, Stream};
use test_support::{Gate, Rig};

use super::program::{DEVICES, Program, STREAMS, Step};
use crate::support::*;

const BUFFERS: usize = 3;

/// What a buffer would hold if no work failed.
#[derive(Clone, Copy)]
struct Expected {
    value: u32,
    /// Whether a stream that may have failed wrote it.
    may_fail: bool,
}

struct Run<'a> {
    rig: &'a Rig,
    faulty: usize,
    streams: [[Stream; STREAMS]; DEVICES],
    /// Whether each stream is of the faulty device, or has read what may fail.
    may_fail: [[bool; STREAMS]; DEVICES],
    on_device: [[(DeviceBuffer<u32>, Expected); BUFFERS]; DEVICES],
    pinned: [(PinnedBuffer<u32>, Expected); BUFFERS],
    gates: Vec<Gate>,
}

/// Small pools are quick to make. The device's is warm, since it must not grow behind a gate.
fn small_device(rig: &Rig, index: usize) -> Device {
    let small = || AllocatorOptions::new().limit(256 << 10);
    let options = DeviceOptions::new().memory(small()).pinned(small()).downloads(small());
    let device = Device::with_options(rig.executor(index).clone(), options);
    device.allocator().warm_up(1).expect("one small region");
    device
}

pub fn execute(rig: &Rig, program: &Program) -> Result<()> {
    let faulty = program.blocks % DEVICES;
    let streams: [[Stream; STREAMS]; DEVICES] =
        std::array::from_fn(|at| streams(&small_device(rig, at)));
    let zero = |device| Expected { value: 0, may_fail: device == faulty };
    let mut run = Run {
        rig,
        faulty,
        may_fail: std::array::from_fn(|device| [device == faulty; STREAMS]),
        on_device: std::array::from_fn(|device| {
            std::array::from_fn(|_| (streams[device][0].zeros(1).unwrap(), zero(device)))
        }),
        pinned: std::array::from_fn(|at| {
            (streams[at % DEVICES][0].device().pinned_from_slice(&[0]).unwrap(), zero(DEVICES))
        }),
        streams,
        gates: Vec::new(),
    };
    for (to, from) in (0..DEVICES).flat_map(|to| (0..DEVICES).map(move |from| (to, from))) {
        link(&run.streams[to][0], &run.streams[from][0])?;
    }
    run.streams.as_flattened().iter().try_for_each(Stream::block_host_until_done)?;

    let steps = program.rounds.iter().flat_map(|round| round.threads.iter().flatten());
    steps.for_each(|step| run.step(step));
    run.gates.clear();
    for (device, buffers) in run.on_device.iter().enumerate() {
        for (buffer, expected) in buffers {
            let reader = run.streams[device][0].device().create_stream();
            expected.check(reader.and_then(|reader| reader.download(buffer)).as_deref());
        }
    }
    run.pinned.iter().for_each(|(pinned, expected)| expected.check(pinned.as_slice().as_deref()));
    Ok(())
}

impl Expected {
    #[track_caller]
    fn check(self, outcome: Result<&[u32], &se_memory::Error>) {
        match outcome {
            Ok(values) => assert_eq!(values, [self.value]),
            Err(error) => assert!(self.may_fail && error.code() == Code::Internal, "{error:?}"),
        }
    }
}

impl Run<'_> {
    fn step(&mut self, step: &Step) {
        let [a, b, c] = step.buffers;
        let (device, other) = (a % DEVICES, b % DEVICES);
        let (stream, may_fail) =
            (&self.streams[device][step.stream], &mut self.may_fail[device][step.stream]);
        let (own, pinned) = (a / DEVICES % BUFFERS, &mut self.pinned[c % BUFFERS]);
        // Notes a write of what `source` holds. One that is refused leaves the target as it was.
        let mut wrote = |outcome: Result<()>, source: Expected, target: &mut Expected| {
            *may_fail |= source.may_fail;
            match outcome {
                Ok(()) => *target = Expected { value: source.value, may_fail: *may_fail },
                Err(error) => assert!(*may_fail && error.code() == Code::Internal, "{error:?}"),
            }
        };
        let constant = Expected { value: step.value, may_fail: false };

        match step.value % 32 {
            0..4 => {
                let (buffer, expected) = &mut self.on_device[device][own];
                wrote(iota(self.rig, stream, buffer, step.value), constant, expected);
            }
            4..10 => {
                let places = [device * BUFFERS + own, other * BUFFERS + c % BUFFERS];
                if let Ok([to, from]) = self.on_device.as_flattened_mut().get_disjoint_mut(places) {
                    let source =
                        Expected { may_fail: from.1.may_fail || other == self.faulty, ..from.1 };
                    wrote(stream.copy(&from.0, &mut to.0), source, &mut to.1);
                }
            }
            10..17 => {
                let (buffer, expected) = &self.on_device[device][own];
                wrote(stream.copy(buffer, &mut pinned.0), *expected, &mut pinned.1);
            }
            17..22 => {
                let (buffer, expected) = &mut self.on_device[device][own];
                wrote(stream.copy(&pinned.0, buffer), pinned.1, expected);
            }
            // The old block may be handed out again only once every device is done with it.
            22..24 => match self.streams[other][0].device().pinned_from_slice(&[step.value]) {
                Ok(fresh) => *pinned = (fresh, constant),
                Err(error) => assert_eq!(other, self.faulty, "{error:?}"),
            },
            24..27 => {
                // SAFETY: a gate touches no buffer.
                let gate = unsafe { stream.foreign((), |raw, _| self.rig.try_stall(raw)) };
                self.gates.extend(gate.inspect_err(|error| assert!(*may_fail, "{error:?}")));
            }
            // A fault that the runtime hears of only later, and one that it is soon told of.
            27 => _ = fault(self.rig, &self.streams[self.faulty][step.stream]),
            28 => {
                if let Ok(doomed) = self.streams[self.faulty][0].device().create_stream() {
                    let _ = fault(self.rig, &doomed).and_then(|()| doomed.is_idle());
                }
            }
            29 => _ = stream.is_idle().inspect_err(|error| assert!(*may_fail, "{error:?}")),
            // The host takes the memory back if it is told that the last write is over.
            30 => {
                if poll(Box::pin(pinned.0.ready()).as_mut(), &waker(|| ())).is_ready() {
                    pinned.1.check(pinned.0.as_slice().as_deref());
                }
            }
            _ => {
                self.gates.clear();
                pinned.0.overwrite().unwrap().fill(step.value);
                pinned.1 = constant;
            }
        }
    }
}
