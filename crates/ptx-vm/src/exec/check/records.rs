//! Short lists of the accesses to 64 units of memory: the bytes of a line, or the lines of a page.
//!
//! A unit needs at most two records of each kind. A plain write replaces all earlier ones, and of two
//! blocks' accesses any third block meets one that is not its own.

use super::Touch;

/// Ends a list. Record 0 is never used.
const END: u32 = 0;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Record {
    /// A bit for each unit.
    pub units: u64,
    /// Which block made it, and between which of its fences.
    pub interval: u32,
    /// The instruction, above three bits for the kind.
    action: u32,
    next: u32,
}

impl Record {
    pub fn new(units: u64, interval: u32, pc: usize, touch: Touch) -> Self {
        Self { units, interval, action: (pc as u32) << 3 | touch as u32, next: END }
    }

    pub fn pc(self) -> usize {
        self.action as usize >> 3
    }

    #[inline]
    pub fn touch(self) -> Touch {
        Touch::ALL.get(self.action as usize % 8).copied().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct List {
    /// The units that were read before they were written.
    pub inputs: u64,
    first: u32,
}

/// Holds the records of every list.
pub struct Records {
    all: Vec<Record>,
    first_free: u32,
}

impl Default for Records {
    fn default() -> Self {
        Self { all: vec![Record::new(0, 0, 0, Touch::Read)], first_free: END }
    }
}

impl Records {
    pub fn of(&self, list: List) -> impl Iterator<Item = Record> {
        let at = |position: u32| (position != END).then(|| self.all[position as usize]);
        std::iter::successors(at(list.first), move |record| at(record.next))
    }

    #[inline]
    pub fn push(&mut self, list: &mut List, record: Record) {
        let record = Record { next: list.first, ..record };
        list.first = match self.first_free {
            END => {
                self.all.push(record);
                self.all.len() as u32 - 1
            }
            free => {
                self.first_free = std::mem::replace(&mut self.all[free as usize], record).next;
                free
            }
        };
    }

    /// Adds an access, and shows `meet` each earlier one of another interval that may race with it,
    /// cut to the units that both touch. Returns how many records it passed.
    #[inline]
    pub fn add(&mut self, list: &mut List, new: Record, mut meet: impl FnMut(Record)) -> usize {
        let (touch, mut passed, mut own) = (new.touch(), 0, END);
        let (mut written, mut recorded_once, mut redundant) = (0, 0, 0);
        let (mut previous, mut position) = (END, list.first);
        while position != END {
            let record = &mut self.all[position as usize];
            let (earlier, overlap, next) = (record.touch(), record.units & new.units, record.next);
            let is_same_interval = record.interval == new.interval;
            if overlap != 0 {
                if !is_same_interval && touch.races_with(earlier) {
                    meet(Record { units: overlap, ..*record });
                }
                written |= if earlier.writes() { overlap } else { 0 };
                if touch == Touch::Write {
                    record.units &= !overlap;
                } else if earlier == touch || earlier == Touch::Write && is_same_interval {
                    redundant |= if is_same_interval { overlap } else { overlap & recorded_once };
                    recorded_once |= overlap;
                }
            }
            if is_same_interval && record.action == new.action {
                own = position;
            } else if record.units == 0 {
                record.next = std::mem::replace(&mut self.first_free, position);
                match previous {
                    END => list.first = next,
                    _ => self.all[previous as usize].next = next,
                }
                position = next;
                continue;
            }
            (previous, position, passed) = (position, next, passed + 1);
        }

        if touch.reads() {
            list.inputs |= new.units & !written;
        }
        let units = new.units & !redundant;
        if own != END {
            self.all[own as usize].units |= units;
        } else if units != 0 {
            self.push(list, Record { units, ..new });
        }
        passed
    }
}
