//! A depth-first search that can finish, since it bounds how unusual a schedule may be.
//!
//! The usual schedule runs a thread until it blocks or yields, and then the next in turn. This tries
//! every schedule that departs from that at most a given number of times, as in "Delay-bounded
//! scheduling" (Emmi, Qadeer and Rakamarić, 2011). Shuttle's own search, when cut short, varies
//! only the last few steps.

use shuttle::scheduler::{Schedule, Scheduler, Task, TaskId};

struct Choice {
    /// 0 is the usual one.
    taken: usize,
    options: usize,
}

pub struct Departures {
    bound: usize,
    path: Vec<Choice>,
    step: usize,
    has_started: bool,
}

impl Departures {
    pub fn at_most(bound: usize) -> Self {
        Self { bound, path: Vec::new(), step: 0, has_started: false }
    }

    /// Moves to the next path, if there is one.
    fn backtrack(&mut self) -> Option<()> {
        let mut departures = self.path.iter().filter(|choice| choice.taken > 0).count();
        loop {
            let Choice { taken, options } = self.path.pop()?;
            departures -= usize::from(taken > 0);
            if taken + 1 < options && departures < self.bound {
                self.path.push(Choice { taken: taken + 1, options });
                return Some(());
            }
        }
    }
}

impl Scheduler for Departures {
    fn new_execution(&mut self) -> Option<Schedule> {
        if std::mem::replace(&mut self.has_started, true) {
            self.backtrack()?;
        }
        self.step = 0;
        Some(Schedule::new(0))
    }

    fn next_task(
        &mut self,
        runnable: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        if self.step == self.path.len() {
            self.path.push(Choice { taken: 0, options: runnable.len() });
        }
        let from = current.map_or(0, usize::from) + usize::from(is_yielding);
        let usual = runnable.iter().position(|task| usize::from(task.id()) >= from).unwrap_or(0);
        let choice = &self.path[self.step];
        assert_eq!(choice.options, runnable.len(), "the test depends on more than its schedule");
        self.step += 1;
        Some(runnable[(usual + choice.taken) % runnable.len()].id())
    }

    fn next_u64(&mut self) -> u64 {
        panic!("a search cannot cover random data")
    }
}
