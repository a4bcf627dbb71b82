//! Asks the driver about each behaviour that the simulator models.
//!
//! A question holds no expected answer: the simulator's is the one that a card's is compared with.
//! Each runs in a process of its own, which it may ruin.

/// Answers with the code that a call gives, and evaluates to its [`Reply`].
macro_rules! ask {
    ($label:expr, $($call:tt)*) => {
        $crate::questions::code(&$label, $crate::driver::cu!($($call)*))
    };
}

mod blocking;
mod capture;
mod contexts;
mod copies;
mod faults;
mod kernels;
mod memory;
mod pages;
mod streams;

use anyhow::{Context, Result};

use crate::driver::Reply;
use crate::machine::Setting;
use crate::report::answer;
use crate::run::Job;

pub const PART: &str = "driver";

/// Ends the label of an answer that NVIDIA does not promise.
pub const UNSPECIFIED: &str = "(unspecified)";

const TOPICS: [&[Question]; 9] = [
    contexts::QUESTIONS,
    memory::QUESTIONS,
    pages::QUESTIONS,
    copies::QUESTIONS,
    streams::QUESTIONS,
    kernels::QUESTIONS,
    capture::QUESTIONS,
    blocking::QUESTIONS,
    faults::QUESTIONS,
];

/// How far a driver may depart from the simulator's default answers.
#[derive(Clone, Copy, PartialEq)]
pub enum Latitude {
    None,
    /// It may answer as the simulator does with this variable at this value.
    Mode(&'static str, &'static str),
    /// It may answer anything, or crash.
    Unspecified,
}

#[derive(Clone, Copy)]
pub struct Question {
    name: &'static str,
    ask: fn() -> Result<()>,
    pub latitude: Latitude,
    alone: bool,
}

const fn question(name: &'static str, ask: fn() -> Result<()>) -> Question {
    Question { name, ask, latitude: Latitude::None, alone: false }
}

impl Question {
    const fn or_in_mode(self, mode: &'static str) -> Self {
        Self { latitude: Latitude::Mode("CUDA_SIM_MODES", mode), ..self }
    }

    const fn unspecified(self) -> Self {
        Self { latitude: Latitude::Unspecified, ..self }
    }

    /// For a question that could disturb other processes on the device, or be disturbed by them.
    const fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    pub fn job(&self, setting: &Setting) -> Job {
        // Questions break rules, which the simulator would report.
        let job =
            setting.own_job(self.name, "ask", 30).args([self.name]).env("CUDA_SIM_STRICT", "0");
        Job { alone: self.alone, may_crash: self.latitude == Latitude::Unspecified, ..job }
    }
}

fn all() -> impl Iterator<Item = &'static Question> {
    TOPICS.into_iter().flatten()
}

pub fn named(name: &str) -> Option<&'static Question> {
    all().find(|question| question.name == name)
}

pub fn jobs(setting: &Setting) -> Vec<Job> {
    all().map(|question| question.job(setting)).collect()
}

pub fn ask(name: &str) -> Result<()> {
    (named(name).with_context(|| format!("there is no question `{name}`"))?.ask)()
}

fn code(label: &str, reply: Reply) -> Reply {
    answer(label, reply.code);
    reply
}

#[test]
fn each_question_has_a_name_of_its_own() {
    let names: std::collections::BTreeSet<_> = all().map(|question| question.name).collect();
    assert_eq!(names.len(), all().count());
}
