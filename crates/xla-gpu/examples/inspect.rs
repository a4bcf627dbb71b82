//! Sends a file's values to a device, reads them back and prints them.

use std::fmt::Write as _;
use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use se_memory::{Device, Platform, PlatformKind};
use serde_json::{Map, Value, json};
use xla_literal::{
    ArrayView, Complex32, Complex64, Contents, ElementType, Literal, NativeType, Pred, ReadOptions,
    Shape,
};
use xla_service::{Backend, Service};

/// How many of an array's values are shown without `--json`.
const SHOWN: usize = 24;

/// Send the values of a .npy, .npz, .safetensors or LiteralProto file to a device and back.
#[derive(Parser)]
struct Flags {
    /// The file. Its format is told by its content.
    #[arg(required_unless_present = "shape")]
    file: Option<PathBuf>,
    /// Print every value exactly, as row-major little-endian hex.
    #[arg(long)]
    json: bool,
    /// The element type of NumPy arrays that were saved as opaque bytes, such as bf16.
    #[arg(long = "type", value_name = "TYPE")]
    untyped_as: Option<ElementType>,
    /// host or cuda [default: cuda if there is a GPU]
    #[arg(long)]
    platform: Option<PlatformKind>,
    /// Print the canonical form of a shape instead.
    #[arg(long, value_name = "TEXT", conflicts_with = "file", allow_hyphen_values = true)]
    shape: Option<String>,
}

fn main() -> ExitCode {
    match inspect(Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn inspect(flags: Flags) -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    let Some(file) = flags.file else {
        writeln!(out, "{}", flags.shape.unwrap_or_default().parse::<Shape>()?)?;
        return Ok(out.flush()?);
    };
    let options =
        flags.untyped_as.map_or_else(ReadOptions::new, |kind| ReadOptions::new().untyped_as(kind));
    let contents = xla_literal::load_with(file, &options)?;

    let platform =
        flags.platform.map_or_else(|| Ok(Platform::discover().platform), Platform::new)?;
    let service = Service::new(Backend::new([Device::new(platform.executor(0)?)])?);
    let there_and_back = |literal: Literal| -> Result<Literal> {
        let handle = service.transfer_to_device(&literal, 0)?;
        drop(literal);
        let returned = service.transfer_from_device(handle, 0)?;
        service.unregister(handle)?;
        Ok(returned)
    };

    match contents {
        Contents::Value(literal) if flags.json => {
            writeln!(out, "{}", to_json(there_and_back(literal)?)?)?
        }
        Contents::Value(literal) => print(&mut out, "", there_and_back(literal)?, 0)?,
        Contents::Named(mut arrays) if flags.json => {
            let unsupported = arrays.take_unsupported().into_iter();
            let mut members: Map<_, _> = unsupported
                .map(|(name, why)| (name, json!({ "error": why.to_string() })))
                .collect();
            for (name, array) in arrays {
                members.insert(name, to_json(there_and_back(array)?)?);
            }
            writeln!(out, "{}", json!({ "members": members }))?;
        }
        Contents::Named(mut arrays) => {
            let unsupported = arrays.take_unsupported();
            for (name, array) in arrays {
                print(&mut out, &format!("{}: ", name.escape_debug()), there_and_back(array)?, 0)?;
            }
            unsupported.iter().try_for_each(|(_, why)| writeln!(out, "{why}"))?;
        }
        other => anyhow::bail!("the file holds {other:?}, which cannot be shown"),
    }
    Ok(out.flush()?)
}

fn to_json(literal: Literal) -> Result<Value> {
    Ok(match literal.shape().clone() {
        Shape::Array(shape) => {
            let mut hex = String::with_capacity(2 * shape.byte_size());
            literal
                .into_row_major()?
                .as_bytes()?
                .iter()
                .try_for_each(|byte| write!(hex, "{byte:02x}"))?;
            json!({ "type": shape.element_type().name(), "dims": shape.dims(), "row_major_le_hex": hex })
        }
        Shape::Tuple(_) => {
            json!({ "elements": literal.into_elements()?.into_iter().map(to_json).collect::<Result<Vec<_>>>()? })
        }
        _ => json!({ "type": "token", "dims": [], "row_major_le_hex": "" }),
    })
}

fn print(out: &mut impl Write, label: &str, literal: Literal, depth: usize) -> Result<()> {
    write!(out, "{:indent$}{label}{}", "", literal.shape(), indent = 2 * depth)?;
    match literal.shape() {
        Shape::Array(shape) => {
            let more = if shape.element_count() > SHOWN { ", ..." } else { "" };
            writeln!(
                out,
                " = [{}{more}]",
                first_values(literal.into_row_major()?.view()?)?.join(", ")
            )?;
        }
        Shape::Tuple(_) => {
            writeln!(out)?;
            for (index, element) in literal.into_elements()?.into_iter().enumerate() {
                print(out, &format!("{index}: "), element, depth + 1)?;
            }
        }
        _ => writeln!(out)?,
    }
    Ok(())
}

fn first_values(array: ArrayView<'_>) -> Result<Vec<String>> {
    fn each<T: NativeType>(array: &ArrayView<'_>, show: fn(&T) -> String) -> Result<Vec<String>> {
        Ok(array.as_slice()?.iter().take(SHOWN).map(show).collect())
    }
    match array.shape().element_type() {
        ElementType::Pred => each::<Pred>(&array, |&value| bool::from(value).to_string()),
        ElementType::S8 => each(&array, i8::to_string),
        ElementType::S16 => each(&array, i16::to_string),
        ElementType::S32 => each(&array, i32::to_string),
        ElementType::S64 => each(&array, i64::to_string),
        ElementType::U8 => each(&array, u8::to_string),
        ElementType::U16 => each(&array, u16::to_string),
        ElementType::U32 => each(&array, u32::to_string),
        ElementType::U64 => each(&array, u64::to_string),
        ElementType::F64 => each::<f64>(&array, |value| format!("{value:?}")),
        ElementType::C64 => each(&array, Complex32::to_string),
        ElementType::C128 => each(&array, Complex64::to_string),
        // Every other type is a float that f32 holds exactly.
        _ => Ok(array.to_f32_vec()?.iter().take(SHOWN).map(|value| format!("{value:?}")).collect()),
    }
}
