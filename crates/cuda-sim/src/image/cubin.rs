//! Reads a cubin's kernel names, parameters and variables, so that stand-ins can run in its place.

use std::ffi::CString;
use std::ops::Range;

use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use super::{Image, Initializer, Rejection, Signature, Variable, invalid, number};

pub const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
pub const ELF_HEADER: usize = 64;
const EM_CUDA: usize = 190;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// The file's length according to its header: the section and program tables come last.
pub fn cubin_len(header: &[u8]) -> Option<usize> {
    let table_end = |offset, entry_size| {
        let size = number(header, entry_size, 2)? * number(header, entry_size + 2, 2)?;
        number(header, offset, 8)?.checked_add(size)
    };
    let end = table_end(32, 54)?.max(table_end(40, 58)?);
    is_for_gpu(header).then_some(end.max(ELF_HEADER))
}

fn is_for_gpu(header: &[u8]) -> bool {
    number(header, 18, 2) == Some(EM_CUDA)
}

pub fn read(bytes: &[u8]) -> Result<Image, Rejection> {
    let elf = Elf::parse(bytes).map_err(invalid)?;
    if !is_for_gpu(bytes) {
        return Err(invalid("the ELF file is not for a GPU"));
    }
    let mut image = Image { kernels: Vec::new(), variables: Vec::new() };
    for symbol in elf.symbols() {
        const ENTRY: u8 = 0x10;
        let name = symbol.name().map_err(invalid)?;
        if symbol.elf_symbol().st_other.0 & ENTRY != 0 {
            let signature = signature(&elf, name).map(Into::into);
            image
                .kernels
                .push(signature.ok_or_else(|| invalid(format!("{name} has damaged attributes")))?);
        } else {
            image.variables.extend(variable(&elf, &symbol, name));
        }
    }
    Ok(image)
}

/// A kernel's attributes are records of a format byte, an id and 16 bits, which for the format
/// `SIZED` count the bytes that follow.
fn signature(elf: &Elf<'_>, name: &str) -> Option<Signature> {
    const SIZED: u8 = 4;
    const MAX_THREADS: u8 = 0x05;
    const PARAMETER: u8 = 0x17;
    const LARGE_PARAMETER: u8 = 0x45;
    let mut records = elf.section_by_name(&format!(".nv.info.{name}"))?.data().ok()?;
    let mut parameters: Vec<(usize, Range<usize>)> = Vec::new();
    let mut max_threads = None;
    while let [format, id, low, high, rest @ ..] = records {
        let len = if *format == SIZED { u16::from_le_bytes([*low, *high]) } else { 0 };
        let value;
        (value, records) = rest.split_at_checked(len.into())?;
        match *id {
            PARAMETER | LARGE_PARAMETER => {
                let (position, offset, packed) =
                    (number(value, 4, 2)?, number(value, 6, 2)?, number(value, 8, 4)?);
                let size = if *id == PARAMETER { packed >> 18 } else { packed & 0xffff };
                parameters.push((position, offset..offset + size));
            }
            MAX_THREADS => {
                let threads = (0..3).try_fold(1_usize, |product, axis| {
                    product.checked_mul(number(value, axis * 4, 4)?)
                });
                max_threads = Some(u32::try_from(threads?).ok().filter(|&threads| threads > 0)?);
            }
            _ => {}
        }
    }
    parameters.sort_by_key(|(position, _)| *position);
    let shared =
        elf.section_by_name(&format!(".nv.shared.{name}")).map_or(0, |section| section.size());
    Some(Signature {
        name: name.to_owned(),
        c_name: CString::new(name).ok()?,
        constant_bytes: elf.section_by_name(".nv.constant3").map_or(0, |section| section.size()),
        target: None,
        layout: parameters.into_iter().map(|(_, place)| place).collect(),
        static_shared: u16::try_from(shared).ok()?.into(),
        max_threads,
        required_block: None,
        code: None,
    })
}

fn variable(
    elf: &Elf<'_>,
    symbol: &ElfSymbol64<'_, '_, LittleEndian>,
    name: &str,
) -> Option<Variable> {
    let section = elf.section_by_index(symbol.section_index()?).ok()?;
    let holds_variables =
        [".nv.global", ".nv.global.init", ".nv.constant3"].contains(&section.name().ok()?);
    (holds_variables && symbol.size() > 0).then(|| {
        let data = section.data().unwrap_or_default().iter();
        let bytes =
            data.skip(symbol.address() as usize).take(symbol.size() as usize).copied().collect();
        Variable {
            name: name.to_owned(),
            size: symbol.size(),
            align: 1,
            is_managed: false,
            initializer: Initializer::Bytes(bytes),
        }
    })
}
