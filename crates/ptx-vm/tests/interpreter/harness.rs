//! A small typed device over [`FlatMemory`].

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::marker::PhantomData;
use std::path::Path;
use std::{env, fs, thread};

use bytemuck::Pod;
use ptx_vm::{
    Fault, FlatMemory, Kernel, Launch, Module, ParseError, ParseErrorKind, Report, Stats,
};

/// The text of a file in tests/kernels.
macro_rules! ptx {
    ($name:literal) => {
        include_str!(concat!("../kernels/", $name, ".ptx"))
    };
}
pub(crate) use ptx;

pub const HEADER: &str = ".version 8.8\n.target sm_90\n.address_size 64\n";

/// A module whose one kernel, `k`, takes a pointer and has `body` on line 5.
pub fn kernel_with(body: &str) -> String {
    format!("{HEADER}.entry k(.param .u64 out) {{\n{body}\n}}")
}

/// [`Module::parse`]. If `PTX_VM_DUMP` names a folder, the text is also left there under a name that
/// gives our verdict, for `cargo xtask check-nvidia` to compare with that of `ptxas`.
pub fn parse(text: &str) -> Result<Module, ParseError> {
    let parsed = Module::parse(text);
    // Of a text that the interpreter does not support, it says neither.
    let extension = match &parsed {
        Ok(module) => module.kernels().iter().all(|it| it.unsupported().is_none()).then_some("ptx"),
        Err(error) => (error.kind() != ParseErrorKind::Unsupported).then_some("invalid.ptx"),
    };
    if let (Some(folder), Some(extension)) = (env::var_os("PTX_VM_DUMP"), extension) {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(text);
        let name = format!("{}-{hash:x}.{extension}", thread::current().name().unwrap_or("test"));
        fs::write(Path::new(&folder).join(name), text.trim_end_matches('\0')).unwrap();
    }
    parsed
}

#[derive(Clone, Copy)]
pub struct Buffer<T>(pub u64, PhantomData<T>);

pub trait Argument {
    fn bytes(&self) -> &[u8];
}

impl<T: Pod> Argument for T {
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

impl<T> Argument for Buffer<T> {
    fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

pub fn line(blocks: u32, threads: u32) -> Launch<'static> {
    Launch::new([blocks, 1, 1], [threads, 1, 1]).instruction_budget(20_000_000)
}

pub struct Device {
    pub module: Module,
    pub memory: FlatMemory,
    pub variables: Vec<u64>,
}

impl Device {
    pub fn new(ptx: &str) -> Self {
        Self::of(parse(ptx).unwrap_or_else(|error| panic!("{error}")))
    }

    pub fn of(module: Module) -> Self {
        let mut memory = FlatMemory::new();
        let variables = memory.load(&module);
        Self { module, memory, variables }
    }

    pub fn upload<T: Pod>(&mut self, values: &[T]) -> Buffer<T> {
        Buffer(self.memory.allocate(bytemuck::cast_slice(values)), PhantomData)
    }

    pub fn zeros<T: Pod>(&mut self, len: usize) -> Buffer<T> {
        self.upload(&vec![T::zeroed(); len])
    }

    pub fn download<T: Pod>(&self, buffer: Buffer<T>) -> Vec<T> {
        let bytes = self.memory.bytes(buffer.0).unwrap();
        bytes.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
    }

    fn pack(&self, name: &str, arguments: &[&dyn Argument]) -> (Kernel, Vec<u8>) {
        let kernel = self.module.kernel(name).unwrap();
        assert_eq!(arguments.len(), kernel.params().len());
        let mut packed = vec![0; kernel.param_bytes()];
        for (param, argument) in kernel.params().iter().zip(arguments) {
            packed[param.offset()..][..param.size()].copy_from_slice(argument.bytes());
        }
        (kernel.clone(), packed)
    }

    pub fn try_run(
        &mut self,
        name: &str,
        launch: Launch<'_>,
        arguments: &[&dyn Argument],
    ) -> Result<Stats, Fault> {
        let (kernel, packed) = self.pack(name, arguments);
        kernel.run(&launch.params(&packed).variable_addresses(&self.variables), &mut self.memory)
    }

    pub fn check(&mut self, name: &str, launch: Launch<'_>, arguments: &[&dyn Argument]) -> Report {
        let (kernel, packed) = self.pack(name, arguments);
        kernel.check(&launch.params(&packed).variable_addresses(&self.variables), &mut self.memory)
    }

    /// The kernel must succeed, and the checker must find nothing.
    pub fn run(&mut self, name: &str, launch: Launch<'_>, arguments: &[&dyn Argument]) {
        let report = self.check(name, launch, arguments);
        report.outcome.unwrap_or_else(|fault| panic!("{fault}"));
        assert!(report.hazards.is_empty(), "`{name}` has {}", report.hazards[0]);
    }

    /// Runs one block with a thread for each input. The kernel's last parameter is its output.
    pub fn map<T: Pod, U: Pod>(&mut self, name: &str, inputs: &[&[T]]) -> Vec<U> {
        let buffers: Vec<_> = inputs.iter().map(|input| self.upload(input)).collect();
        let out = self.zeros::<U>(inputs[0].len());
        let mut arguments: Vec<&dyn Argument> = buffers.iter().map(|buffer| buffer as _).collect();
        arguments.push(&out);
        self.run(name, line(1, inputs[0].len() as u32), &arguments);
        self.download(out)
    }

    /// Runs one block of a kernel whose only parameter is an output for each thread.
    pub fn generate<T: Pod>(&mut self, name: &str, threads: u32) -> Vec<T> {
        let out = self.zeros(threads as usize);
        self.run(name, line(1, threads), &[&out]);
        self.download(out)
    }
}

/// The same numbers on every run.
pub fn random<T>(len: usize, mut draw: impl FnMut(&mut fastrand::Rng) -> T) -> Vec<T> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| draw(&mut rng)).collect()
}

/// Runs `instruction` once for each row of operands, at most 1024 of them.
///
/// It reads registers `a`, `b` and `c` and writes `d`. `widths` gives the bits of `d` and then of
/// each source, where 1 means a predicate.
pub fn evaluate(instruction: &str, widths: &[u32], rows: &[[u64; 3]]) -> Vec<u64> {
    let mut body = ".reg .b64 row, t; .reg .b32 i; ld.param.u64 row, [out];".to_owned();
    body += "mov.u32 i, %tid.x; mad.wide.u32 row, i, 24, row;";
    for (name, (offset, bits)) in ["a", "b", "c"].iter().zip((0..).step_by(8).zip(&widths[1..])) {
        body += &match bits {
            1 => format!(".reg .pred {name}; ld.u64 t, [row+{offset}]; setp.ne.u64 {name}, t, 0;"),
            _ => format!(".reg .b{bits} {name}; ld.b{bits} {name}, [row+{offset}];"),
        };
    }
    body += &match widths[0] {
        1 => format!(".reg .pred d; {instruction}; selp.u64 t, 1, 0, d;"),
        bits => format!(".reg .b{bits} d; {instruction}; cvt.u64.u{bits} t, d;"),
    };
    let mut device = Device::new(&kernel_with(&(body + "st.u64 [row], t;")));
    let table = device.upload(rows);
    device.run("k", line(1, rows.len() as u32), &[&table]);
    device.download(table).iter().map(|row| row[0]).collect()
}
