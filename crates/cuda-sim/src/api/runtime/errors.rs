//! The last error of each thread, and the names of errors.

use std::cell::Cell;
use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use crate::api::Entry;
use crate::code::Code;

// The errors that only the runtime has.
pub const INVALID_CONFIGURATION: Code = Code(9);
pub const INVALID_PITCH_VALUE: Code = Code(12);
pub const INVALID_SYMBOL: Code = Code(13);
pub const INVALID_MEMCPY_DIRECTION: Code = Code(21);
pub const MISSING_CONFIGURATION: Code = Code(52);
pub const INVALID_DEVICE_FUNCTION: Code = Code(98);

thread_local! {
    static LAST: Cell<Code> = const { Cell::new(Code::SUCCESS) };
}

/// Each error's number, name and description.
static TEXTS: LazyLock<Vec<(Code, [CString; 2])>> = LazyLock::new(|| {
    let parse = |line: &str| {
        let (name, rest) = line.split_once(' ')?;
        let (number, description) = rest.split_once(' ').unwrap_or((rest, name));
        Some((
            Code(number.parse().ok()?),
            [CString::new(name).ok()?, CString::new(description).ok()?],
        ))
    };
    include_str!("errors.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(parse)
        .collect()
});

pub fn remember(code: Code) -> Code {
    if ![Code::SUCCESS, Code::NOT_READY].contains(&code) {
        LAST.set(code);
    }
    code
}

extern "C" fn cudaGetLastError() -> Code {
    LAST.replace(Code::SUCCESS)
}

extern "C" fn cudaPeekAtLastError() -> Code {
    LAST.get()
}

extern "C" fn text<const WHICH: usize>(code: Code) -> *const c_char {
    let texts = TEXTS.iter().find(|(known, _)| *known == code);
    texts.map_or(c"unrecognized error code", |(_, texts)| &texts[WHICH]).as_ptr()
}

pub fn find(name: &str) -> Option<Entry> {
    Some(Entry(match name {
        "cudaGetLastError" => cudaGetLastError as *const (),
        "cudaPeekAtLastError" => cudaPeekAtLastError as *const (),
        "cudaGetErrorName" => text::<0> as *const (),
        "cudaGetErrorString" => text::<1> as *const (),
        _ => return None,
    }))
}
