//! Runs every PTX instruction form that `ptx-vm` implements, and compares two sets of results.
//!
//! The report holds the results whole, so that it can judge later versions of `ptx-vm` too. Operands
//! are made again from the seed.

mod forms;
mod kernel;
mod operands;
mod tolerance;
mod types;

use std::collections::HashMap;
use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, slice};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::forms::Form;
use self::forms::Section;
use self::operands::CASES;
use self::types::Type;
use crate::driver::{OUT, address_of, cu};
use crate::gpu;
use crate::machine::Setting;
use crate::report::answer;
use crate::run::Job;

pub const PART: &str = "instructions";

/// Four results of 8 bytes.
const MOST_RESULT_BYTES: usize = 32 * CASES;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    /// `operands` is their CRC-32, and `results` their columns in base64.
    Ran { operands: u32, results: String },
    /// The code with which the driver refused to load the form.
    Refused(u32),
    /// Running it failed in this way.
    Faulted(String),
    /// The form is of this later architecture.
    Needs(u64),
}

pub fn jobs(setting: &Setting, seed: u64) -> Vec<Job> {
    let mut groups: Vec<_> = forms::sections().iter().map(|section| section.group).collect();
    groups.dedup();
    let job = |group: &str| {
        let job = setting.own_job(group, "instructions", 45).args([group, &seed.to_string()]);
        job.env("CUDA_CACHE_DISABLE", "1")
    };
    groups.into_iter().map(job).collect()
}

fn sections(group: &str) -> impl Iterator<Item = Section> {
    forms::sections().into_iter().filter(move |section| section.group == group)
}

pub fn forms(group: &str) -> Vec<Form> {
    sections(group).flat_map(|section| section.forms()).collect()
}

pub fn write_ptx(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("questions.ptx"), gpu::KERNELS)?;
    for section @ Section { group, target, .. } in &forms::sections() {
        let ptx = kernel::module(&section.forms(), *target, *target);
        fs::write(folder.join(format!("{group}-sm_{target}.ptx")), ptx)?;
    }
    Ok(())
}

/// The operands of a form, and the bytes that they are uploaded as.
fn operands_of(form: &Form, seed: u64) -> (Vec<Vec<u64>>, Vec<u8>) {
    let columns = operands::generate(&Vec::from_iter(form.operands().into_values()), seed);
    let bytes = columns.iter().flatten().flat_map(|value| value.to_le_bytes()).collect();
    (columns, bytes)
}

#[derive(clap::Args)]
pub struct Options {
    group: String,
    seed: u64,
    /// How many of the group's forms have been answered already.
    #[arg(default_value_t = 0)]
    done: usize,
}

struct Tester {
    options: Options,
    architecture: u64,
    results: u64,
    scratch: u64,
    /// The address and checksum of the operands for each list of types.
    operands: HashMap<Vec<Type>, (u64, u32)>,
}

pub fn run(options: Options) -> Result<()> {
    let (group, mut to_skip) = (options.group.clone(), options.done);
    ensure!(sections(&group).next().is_some(), "there is no group `{group}`");
    gpu::bind(0)?;
    let mut tester = Tester {
        options,
        architecture: gpu::architecture()?,
        results: gpu::allocate(MOST_RESULT_BYTES as u64)?,
        scratch: gpu::allocate(kernel::SCRATCH_BYTES as u64)?,
        operands: HashMap::new(),
    };
    for section in sections(&group) {
        let forms = section.forms();
        let skipped = to_skip.min(forms.len());
        to_skip -= skipped;
        tester.load_and_run(&forms[skipped..], section.target)?;
    }
    Ok(())
}

impl Tester {
    /// Forms of a later architecture are tried all the same, since the simulator runs them. If the
    /// driver refuses several forms together, each is tried alone.
    fn load_and_run(&mut self, forms: &[Form], needed: u64) -> Result<()> {
        let module = gpu::load(&kernel::module(forms, needed.min(self.architecture), needed));
        match (module.ok(), forms) {
            (Ok(module), _) => {
                for (index, form) in forms.iter().enumerate() {
                    match self.launch(module, index, form) {
                        Ok(outcome) => self.answer(form, outcome),
                        Err(error) => {
                            self.answer(form, Outcome::Faulted(error.to_string()));
                            return self.go_on_in_a_new_process();
                        }
                    }
                }
            }
            (_, [form]) if needed > self.architecture => self.answer(form, Outcome::Needs(needed)),
            (_, [form]) => self.answer(form, Outcome::Refused(module.code)),
            _ => forms
                .iter()
                .try_for_each(|form| self.load_and_run(slice::from_ref(form), needed))?,
        }
        Ok(())
    }

    fn answer(&mut self, form: &Form, outcome: Outcome) {
        answer(&form.text, outcome);
        self.options.done += 1;
    }

    /// A fault ruins the process, and must not cost the forms after it. This returns only to fail.
    fn go_on_in_a_new_process(&self) -> Result<()> {
        let Options { group, seed, done } = &self.options;
        let mut command = Command::new(env::current_exe()?);
        let error =
            command.args(["instructions", group, &seed.to_string(), &done.to_string()]).exec();
        Err(error).context("cannot start again after a fault")
    }

    fn upload_operands(&mut self, form: &Form) -> Result<(u64, u32)> {
        let types = Vec::from_iter(form.operands().into_values());
        if !self.operands.contains_key(&types) {
            let (_, bytes) = operands_of(form, self.options.seed);
            let address = gpu::allocate(bytes.len().max(1) as u64)?;
            cu!(cuMemcpyHtoD_v2(address, &bytes[..], bytes.len())).ok()?;
            self.operands.insert(types.clone(), (address, crc32fast::hash(&bytes)));
        }
        Ok(self.operands[&types])
    }

    fn launch(&mut self, module: u64, index: usize, form: &Form) -> Result<Outcome> {
        const DYNAMIC_SHARED_BYTES: u32 = 256;
        const WORD: u64 = 0x80f1_e2d3;
        let name = CString::new(format!("form{index}"))?;
        let function = cu!(cuModuleGetFunction(OUT, module, name.as_c_str())).ok()?;
        let (address, operands) = self.upload_operands(form)?;
        let mut results =
            vec![0u8; CASES * form.results().values().map(|ty| ty.bytes()).sum::<usize>()];
        let values = [address, self.results, self.scratch, WORD];
        let arguments = values.each_ref().map(address_of);
        let ([x, y, z], [width, height, depth]) = (kernel::GRID, kernel::BLOCK);

        // A thread that exits early leaves these bytes.
        cu!(cuMemsetD8_v2(self.results, 0x5a, results.len())).ok()?;
        cu!(cuLaunchKernel(
            function,
            x,
            y,
            z,
            width,
            height,
            depth,
            DYNAMIC_SHARED_BYTES,
            0,
            &arguments,
            0
        ))
        .ok()?;
        let bytes = results.len();
        cu!(cuMemcpyDtoH_v2(&mut results[..], self.results, bytes)).ok()?;
        Ok(Outcome::Ran { operands, results: BASE64_STANDARD.encode(results) })
    }
}

/// How two outcomes of a form compare.
pub enum Verdict {
    Agree,
    Differ(String),
    /// The card is too old for the form.
    NotRun,
}

/// # Errors
/// If the outcomes cannot be compared.
pub fn compare(form: &Form, seed: u64, card: &Value, simulator: &Value) -> Result<Verdict> {
    let [card, simulator] = match [Outcome::deserialize(card)?, Outcome::deserialize(simulator)?] {
        [Outcome::Needs(_), _] => return Ok(Verdict::NotRun),
        [Outcome::Refused(code), _] => {
            return Ok(Verdict::Differ(format!("the card refuses it with {code}")));
        }
        [Outcome::Faulted(how), _] => return Ok(Verdict::Differ(format!("on the card, {how}"))),
        [_, Outcome::Faulted(how)] => return Ok(Verdict::Differ(format!("simulated, {how}"))),
        [_, Outcome::Needs(_) | Outcome::Refused(_)] => {
            return Ok(Verdict::Differ("the simulator refuses it".into()));
        }
        [Outcome::Ran { operands: theirs, results: card }, Outcome::Ran { operands, results }] => {
            ensure!(theirs == operands, "the probe's operands have changed since the report");
            if card == results {
                return Ok(Verdict::Agree);
            }
            [BASE64_STANDARD.decode(card)?, BASE64_STANDARD.decode(results)?]
        }
    };
    let (found, wanted) = (card.len(), simulator.len());
    ensure!(found == wanted, "the report has {found} bytes of results, not {wanted}");

    let (columns, _) = operands_of(form, seed);
    let (mut start, mut mismatches) = (0, Vec::new());
    for (name, ty) in form.results() {
        for case in 0..CASES {
            let [card, simulator] = [&card, &simulator].map(|bytes| {
                let bytes = &bytes[start + case * ty.bytes()..][..ty.bytes()];
                bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
            });
            let first_two = [0, 1].map(|at| columns.get(at).map_or(0, |column| column[case]));
            if !form.tolerance.allows(ty, first_two, card, simulator) {
                mismatches.push((case, name, card, simulator));
            }
        }
        start += CASES * ty.bytes();
    }
    let describe = |&(case, name, card, simulator): &(usize, &str, u64, u64)| {
        let operands = form.operands().into_keys().zip(&columns);
        let operands: String =
            operands.map(|(name, column)| format!(" {name}={:#x}", column[case])).collect();
        format!(
            "\n    thread {case}{operands}: {name} is {card:#x} on the card, {simulator:#x} simulated"
        )
    };
    let examples: String = mismatches.iter().take(3).map(describe).collect();
    Ok(match mismatches.len() {
        0 => Verdict::Agree,
        count => Verdict::Differ(format!("in {count} of its results, such as{examples}")),
    })
}
