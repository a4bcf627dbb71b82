//! Prints, as JSON, what a driver answers before `cuInit`: the functions that it exports, its error
//! names, and what `cuGetProcAddress` picks. `cargo xtask check-nvidia` compares two such reports.
//!
//! Usage: `describe_driver (simulator | PATH_OF_LIBCUDA) SYMBOL...`

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::ffi::{CStr, CString, c_char};
use std::mem::transmute;
use std::{env, ptr};

use cuda_sim::__private::{ENTRIES, Entry, SYMBOLS};
use serde_json::json;

/// Default, legacy stream, per-thread stream, both, and one that does not exist.
const FLAGS: [u64; 5] = [0, 1, 2, 3, 4];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The address of each function.
type Exports = BTreeMap<String, usize>;

fn simulator() -> Exports {
    // SAFETY: an entry is a transparent pointer.
    let address = |entry| unsafe { transmute::<Entry, *const ()>(entry) }.expose_provenance();
    SYMBOLS.into_iter().map(str::to_owned).zip(ENTRIES.map(address)).collect()
}

fn library(path: &str, symbols: &[String]) -> Result<Exports> {
    // SAFETY: the user names a driver, which is made to be loaded this way.
    let library = unsafe { libc::dlopen(CString::new(path)?.as_ptr(), libc::RTLD_NOW) };
    if library.is_null() {
        // SAFETY: a failed `dlopen` leaves a message.
        return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into());
    }
    let mut exports = Exports::new();
    for symbol in symbols {
        // SAFETY: the library is open, and the name is a C string.
        let address = unsafe { libc::dlsym(library, CString::new(&**symbol)?.as_ptr()) };
        exports.extend((!address.is_null()).then(|| (symbol.clone(), address.expose_provenance())));
    }
    Ok(exports)
}

struct Driver {
    version: extern "C" fn(&mut i32) -> u32,
    error_name: extern "C" fn(u32, &mut *const c_char) -> u32,
    find: extern "C" fn(*const c_char, &mut usize, i32, u64, &mut u32) -> u32,
    find_before_cuda_12: extern "C" fn(*const c_char, &mut usize, i32, u64) -> u32,
}

/// What the two forms of `cuGetProcAddress` returned and wrote.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Answer {
    results: [u32; 2],
    addresses: [usize; 2],
    status: u32,
}

/// The value of an output that the driver has not written.
const UNWRITTEN: u32 = 12_345;

impl Driver {
    fn new(exports: &Exports) -> Self {
        let function = |name: &str| ptr::with_exposed_provenance::<()>(exports[name]);
        // SAFETY: each field has the signature of its function.
        #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
        unsafe {
            Self {
                version: transmute(function("cuDriverGetVersion")),
                error_name: transmute(function("cuGetErrorName")),
                find: transmute(function("cuGetProcAddress_v2")),
                find_before_cuda_12: transmute(function("cuGetProcAddress")),
            }
        }
    }

    fn error_name(&self, code: u32) -> Option<String> {
        let mut name = ptr::null();
        let is_known = (self.error_name)(code, &mut name) == 0;
        // SAFETY: the driver gave a static C string.
        is_known.then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }

    fn look_up(&self, name: &CStr, version: i32, flags: u64) -> Answer {
        let ([mut new, mut old], mut status) = ([UNWRITTEN as usize; 2], UNWRITTEN);
        let results = [
            (self.find)(name.as_ptr(), &mut new, version, flags, &mut status),
            (self.find_before_cuda_12)(name.as_ptr(), &mut old, version, flags),
        ];
        Answer { results, addresses: [new, old], status }
    }
}

impl Answer {
    /// Every name of the function that was picked, or else what was wrong.
    fn describe(self, exports: &Exports) -> Vec<String> {
        const NOT_FOUND: u32 = 500;
        let is_absent = self.results == [0, NOT_FOUND] && self.addresses == [0, UNWRITTEN as usize];
        match self {
            Self { results: [0, 0], addresses: [new, old], status: 0 } if new == old => {
                let picked = exports.iter().filter(|(_, address)| **address == new);
                picked.map(|(name, _)| name.clone()).collect()
            }
            Self { status: 1, .. } if is_absent => {
                vec!["CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND".into()]
            }
            Self { status: 2, .. } if is_absent => {
                vec!["CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT".into()]
            }
            _ => vec![format!("{self:?}")],
        }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let (exports, symbols) = match arguments.split_first() {
        Some((which, symbols)) if which == "simulator" => (simulator(), symbols),
        Some((path, symbols)) => (library(path, symbols)?, symbols),
        None => return Err("usage: describe_driver (simulator | PATH) SYMBOL...".into()),
    };
    let (driver, mut newest) = (Driver::new(&exports), 0);
    (driver.version)(&mut newest);
    let releases = (0..).flat_map(|major| (0..10).map(move |minor| major * 1000 + minor * 10));
    let versions: Vec<_> = releases.take_while(|&version| version <= newest).collect();

    // Only the versions at which the answer changes are listed.
    let mut lookups = BTreeMap::new();
    for name in BTreeSet::from_iter(symbols.iter().filter_map(|symbol| symbol.split('_').next())) {
        let c_name = CString::new(name)?;
        let by_flags = FLAGS.map(|flags| {
            let answers = versions.iter().map(|&it| (it, driver.look_up(&c_name, it, flags)));
            let mut answers: Vec<_> = answers.collect();
            answers.dedup_by_key(|(_, answer)| *answer);
            BTreeMap::from_iter(answers.iter().map(|(it, answer)| (*it, answer.describe(&exports))))
        });
        lookups.insert(name, by_flags);
    }
    let error_names: BTreeMap<_, _> =
        (0..2000).filter_map(|code| Some((code, driver.error_name(code)?))).collect();
    let report = json!({
        "version": newest,
        "exports": Vec::from_iter(exports.keys()),
        "error_names": error_names,
        "lookups": lookups,
    });
    println!("{report}");
    Ok(())
}
