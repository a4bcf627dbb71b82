//! Lists the kernels of PTX files that the interpreter cannot run, and fails if there are any.

use std::error::Error;
use std::process::ExitCode;
use std::{env, fs};

use ptx_vm::Module;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut status = ExitCode::SUCCESS;
    for path in env::args().skip(1) {
        let text = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        let module = Module::parse(&text).map_err(|error| format!("{path}: {error}"))?;
        println!("{path} has {} kernels", module.kernels().len());
        for kernel in module.kernels() {
            if let Some(reason) = kernel.unsupported() {
                println!("  {}: {reason}", kernel.name());
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
