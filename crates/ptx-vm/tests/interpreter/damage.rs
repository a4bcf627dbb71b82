//! Damaged PTX gets an error with its line, or runs within its budget. It never panics.
//!
//! `PTX_VM_MUTANTS` sets how many seeds are tried.

use fastrand::Rng;
use ptx_vm::{FlatMemory, Module};

use crate::harness::{HEADER, line, ptx};

const MODULES: [&str; 9] = [
    ptx!("numeric_sm90"),
    ptx!("parallel"),
    ptx!("parallel_debug"),
    ptx!("language"),
    ptx!("language_debug"),
    ptx!("libraries"),
    ptx!("faults"),
    ptx!("matrices"),
    ptx!("allocation"),
];

const NUMBERS: [&str; 10] = [
    "0",
    "1",
    "-1",
    "33",
    "64",
    "255",
    "2147483648",
    "4294967295",
    "-9223372036854775808",
    "0xffff000200000000",
];

/// Splits before each character that cannot be part of a word.
fn pieces(text: &str) -> Vec<&str> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_%$".contains(byte);
    let chunks = text.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b));
    chunks.map(|chunk| str::from_utf8(chunk).unwrap()).collect()
}

/// Most changes swap a piece for one of its own kind, so that the mutant often gets as far as running.
fn mutate(pieces: &mut Vec<&str>, rng: &mut Rng) {
    let any_word = |rng: &mut Rng, like: &dyn Fn(usize) -> bool| {
        (0..500)
            .map(|_| rng.usize(1..pieces.len()))
            .find(|&at| pieces[at].len() > 1 && like(at))
            .unwrap_or(1)
    };
    let at = any_word(rng, &|_| true);
    let stem =
        |at: usize| (pieces[at - 1], pieces[at].trim_end_matches(|c: char| c.is_ascii_digit()));
    let line_at = |at: usize| {
        let start = pieces[..at].iter().rposition(|&piece| piece == "\n").unwrap_or(0);
        start..at + pieces[at..].iter().position(|&piece| piece == "\n").unwrap_or(0)
    };
    match rng.u8(..12) {
        0 => drop(pieces.remove(rng.usize(..pieces.len()))),
        1 => pieces.insert(at, pieces[rng.usize(..pieces.len())]),
        2 => pieces.truncate(at + 1),
        3 => drop(pieces.drain(line_at(at))),
        4 => {
            let (copy, to) =
                (pieces[line_at(at)].to_vec(), line_at(any_word(rng, &|_| true)).start);
            pieces.splice(to..to, copy);
        }
        5 | 6 => {
            let number = any_word(rng, &|at| pieces[at].as_bytes()[0].is_ascii_digit());
            pieces[number] = NUMBERS[rng.usize(..NUMBERS.len())];
        }
        7 | 8 => {
            let other = any_word(rng, &|other| pieces[other - 1] == pieces[at - 1]);
            pieces[at] = pieces[other];
        }
        _ => {
            let other = any_word(rng, &|other| stem(other) == stem(at));
            pieces[at] = pieces[other];
        }
    }
}

/// Loads `text` and runs each kernel with every argument pointing at one buffer. Says whether it parsed.
fn exercise(text: &str) -> bool {
    let lines = 1..=text.lines().count() as u32 + 1;
    let module = match Module::parse(text) {
        Ok(module) => module,
        Err(error) => {
            assert!(lines.contains(&error.line()), "{error}");
            return false;
        }
    };
    let mut memory = FlatMemory::new();
    let variables = memory.load(&module);
    let buffer = memory.allocate((0..1 << 13).map(|n: u32| (n * n / 7) as u8).collect::<Vec<_>>());
    for kernel in module.kernels() {
        let mut params = vec![0; kernel.param_bytes()];
        for param in kernel.params().iter().filter(|param| param.size() > 0) {
            let value = if param.size() == 8 { buffer } else { 3 }.to_le_bytes();
            let len = param.size().min(8);
            params[param.offset()..][..len].copy_from_slice(&value[..len]);
        }
        let launch = line(1, 40).dynamic_shared_bytes(256).instruction_budget(1500);
        if let Err(fault) =
            kernel.run(&launch.params(&params).variable_addresses(&variables), &mut memory)
        {
            assert!(lines.contains(&fault.line()), "{fault}");
        }
    }
    true
}

#[test]
fn mutants_never_panic() {
    let mutants = std::env::var("PTX_VM_MUTANTS").map_or(700, |count| count.parse().unwrap());
    let originals = MODULES.map(pieces);
    let survives = |&seed: &u64| {
        let mut rng = Rng::with_seed(seed);
        let mut pieces = originals[seed as usize % originals.len()].clone();
        for _ in 0..rng.u8(1..4) {
            if pieces.len() > 8 {
                mutate(&mut pieces, &mut rng);
            }
        }
        let text = pieces.concat();
        std::panic::catch_unwind(|| exercise(&text))
            .unwrap_or_else(|_| panic!("seed {seed} panicked"))
    };
    let parsed = (0..mutants).filter(survives).count() as u64;
    assert!(
        (mutants / 5..mutants * 4 / 5).contains(&parsed),
        "{parsed} of {mutants} mutants parsed"
    );
}

#[test]
fn every_prefix_of_a_module_is_handled() {
    let text = format!(
        "{HEADER}.global .u64 g[2] = {{0xFF(generic(g)+1), 0}}; /* é */ .file 1 \"a\"
         .func (.param .b32 r) f(.param .b8 a[2]) {{ ret; }}
         .entry k() .maxntid 64 {{ .reg .f32 %f<2>; L: add.f32 %f0, 1.5e-3, 0f3F800000; ld.v2.f32 {{%f0, _}}, [g+-8]; }}"
    );
    let parsed = text.char_indices().filter(|&(end, _)| exercise(&text[..end])).count();
    assert!(exercise(&text) && parsed < text.len() / 2);
}
