//! The buffers of one run.

use std::mem;
use std::sync::Arc;

use se_memory::{DeviceBuffer, Stream, TemporaryDeviceMemory};
use se_platform::Access;
use smallvec::SmallVec;
use xla_literal::Shape;
use xla_service::{DeviceValue, Passing};

use super::Program;
use super::thunk::{Role, Slot, Touch};
use crate::Result;

type Bytes = DeviceBuffer<u8>;

enum Cell {
    /// Gets its memory when a step first uses it.
    Empty,
    /// Unshared if the slot can be written.
    Held(Arc<Bytes>),
    Temporary(TemporaryDeviceMemory<u8>),
}

pub(super) struct Frame<'a> {
    program: &'a Program,
    stream: &'a Stream,
    cells: SmallVec<[Cell; 8]>,
}

impl<'a> Frame<'a> {
    #[inline]
    pub(super) fn new(program: &'a Program, stream: &'a Stream) -> Self {
        Self { program, stream, cells: SmallVec::new() }
    }

    /// Shares the constants and the arguments that are only read, and moves the other arguments in.
    pub(super) fn take_inputs(
        &mut self,
        arguments: &mut [DeviceValue],
        constants: &[DeviceValue],
    ) -> Result<()> {
        let program = self.program;
        self.cells.resize_with(program.slots.len(), || Cell::Empty);
        for (constant, (_, slots)) in constants.iter().zip(&program.constants) {
            self.put(slots.iter().copied(), constant.leaves().iter().cloned());
        }
        let parameters = program.signature.parameters().iter().zip(&program.parameters);
        for (argument, (parameter, slots)) in arguments.iter_mut().zip(parameters) {
            let slots = slots.iter().copied();
            if parameter.passing == Passing::Shared {
                self.put(slots, argument.leaves().iter().cloned());
            } else {
                argument.make_unique(self.stream)?;
                self.put(slots, mem::replace(argument, DeviceValue::unit()).into_leaves());
            }
        }
        Ok(())
    }

    /// Moves the arguments that were updated in place back out.
    pub(super) fn give_back(&mut self, arguments: &mut [DeviceValue]) -> Result<()> {
        let parameters = self.program.signature.parameters().iter().zip(&self.program.parameters);
        for (argument, (parameter, slots)) in arguments.iter_mut().zip(parameters) {
            if parameter.passing == Passing::InPlace {
                *argument = self.share(&parameter.shape, slots.iter().copied())?;
            }
        }
        Ok(())
    }

    pub(super) fn take_result(&mut self) -> Result<DeviceValue> {
        self.share(self.program.signature.result(), self.program.results.iter().copied())
    }

    pub(super) fn put(
        &mut self,
        slots: impl Iterator<Item = usize>,
        leaves: impl Iterator<Item = Arc<Bytes>>,
    ) {
        slots.zip(leaves).for_each(|(slot, leaf)| self.cells[slot] = Cell::Held(leaf));
    }

    /// The value must be dropped before a step writes any of these slots.
    pub(super) fn share(
        &mut self,
        shape: &Shape,
        slots: impl Iterator<Item = usize>,
    ) -> Result<DeviceValue> {
        let mut leaves = SmallVec::<[_; 4]>::new();
        for slot in slots {
            match self.cells[slot].allocated(&self.program.slots[slot], self.stream)? {
                Cell::Held(leaf) => leaves.push(leaf.clone()),
                _ => unreachable!("a slot that leaves the run is no stream temporary"),
            }
        }
        DeviceValue::from_leaves(shape.clone(), leaves)
    }

    pub(super) fn release(&mut self, slots: &[usize]) {
        slots.iter().for_each(|&slot| self.cells[slot] = Cell::Empty);
    }

    /// Borrows all that a step touches at once.
    #[inline]
    pub(super) fn lend(&mut self, touches: &[Touch]) -> Result<Loans<'_>> {
        let mut loans = Loans(SmallVec::new());
        let (mut cells, mut passed) = (self.cells.iter_mut(), 0);
        for &Touch { slot, access } in touches {
            let cell = cells.nth(slot - passed).expect("touches are in rising order");
            passed = slot + 1;
            loans.0.push(match (cell.allocated(&self.program.slots[slot], self.stream)?, access) {
                (Cell::Held(buffer), Access::Read) => Loan::Shared(buffer),
                (Cell::Temporary(buffer), Access::Read) => Loan::Shared(buffer),
                (Cell::Held(buffer), _) => Arc::get_mut(buffer).map_or(Loan::Spent, Loan::Unique),
                (Cell::Temporary(buffer), _) => Loan::Unique(buffer),
                (Cell::Empty, _) => Loan::Spent,
            });
        }
        Ok(loans)
    }
}

impl Cell {
    #[inline]
    fn allocated(&mut self, slot: &Slot, stream: &Stream) -> Result<&mut Self> {
        if let Self::Empty = self {
            let allocation = if slot.role == Role::Temporary && !slot.is_sent {
                stream.temporaries().allocate_array(slot.bytes).map(Self::Temporary)
            } else {
                stream.allocate(slot.bytes).map(|buffer| Self::Held(Arc::new(buffer)))
            };
            *self = allocation
                .map_err(|error| error.context(format_args!("allocating {}", slot.label)))?;
        }
        Ok(self)
    }
}

enum Loan<'a> {
    Shared(&'a Bytes),
    Unique(&'a mut Bytes),
    Spent,
}

/// A step's buffers, in the order of its touches. Building has made sure that each is asked for as it
/// was lent, and a written one only once.
pub(super) struct Loans<'a>(SmallVec<[Loan<'a>; 16]>);

impl<'a> Loans<'a> {
    #[inline]
    pub(super) fn read(&self, touch: usize) -> &'a Bytes {
        match self.0[touch] {
            Loan::Shared(buffer) => buffer,
            _ => unreachable!("a buffer that is read is not also written"),
        }
    }

    #[inline]
    pub(super) fn write(&mut self, touch: usize) -> &'a mut Bytes {
        match mem::replace(&mut self.0[touch], Loan::Spent) {
            Loan::Unique(buffer) => buffer,
            _ => unreachable!("a written buffer is unshared and passed once"),
        }
    }

    /// Looks at a buffer of either kind without taking it.
    pub(super) fn peek(&self, touch: usize) -> &Bytes {
        match &self.0[touch] {
            Loan::Unique(buffer) => buffer,
            _ => self.read(touch),
        }
    }
}
