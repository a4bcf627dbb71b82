//! The calls into `libnvrtc`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::thread;

use super::CudaSource;
use super::compiled::Output;
use super::includes::Stamp;
use super::installation::matches;
use crate::{Code, Error, Result};

/// The compiler recurses deeply on templates. Only the pages that it touches cost memory.
const STACK_BYTES: usize = 256 << 20;

type Status = c_int;
type Program = *mut c_void;
type Text = *const c_char;

const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 1;
const INVALID_INPUT: Status = 3;
const INVALID_OPTION: Status = 5;
const COMPILATION: Status = 6;

macro_rules! functions {
    ($($name:ident($($Parameter:ty),*) -> $Return:ty;)*) => {
        #[expect(non_snake_case, reason = "they are NVRTC's names")]
        struct Functions {
            $($name: unsafe extern "C" fn($($Parameter),*) -> $Return,)*
        }

        impl Functions {
            /// # Safety
            /// The library is NVRTC, and is never unloaded.
            unsafe fn find(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of nvrtc.h.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    nvrtcVersion(*mut c_int, *mut c_int) -> Status;
    nvrtcGetErrorString(Status) -> Text;
    nvrtcGetNumSupportedArchs(*mut c_int) -> Status;
    nvrtcGetSupportedArchs(*mut c_int) -> Status;
    nvrtcCreateProgram(*mut Program, Text, Text, c_int, *const Text, *const Text) -> Status;
    nvrtcDestroyProgram(*mut Program) -> Status;
    nvrtcAddNameExpression(Program, Text) -> Status;
    nvrtcCompileProgram(Program, c_int, *const Text) -> Status;
    nvrtcGetProgramLogSize(Program, *mut usize) -> Status;
    nvrtcGetProgramLog(Program, *mut c_char) -> Status;
    nvrtcGetPTXSize(Program, *mut usize) -> Status;
    nvrtcGetPTX(Program, *mut c_char) -> Status;
    nvrtcGetLoweredName(Program, Text, *mut Text) -> Status;
}

pub(super) struct Library {
    functions: Functions,
    pub(super) version: (u32, u32),
    /// Such as 80, for `compute_80`.
    pub(super) architectures: Vec<u32>,
    /// Tells apart two builds of one version.
    pub(super) files: Vec<Option<Stamp>>,
}

fn unavailable(reason: impl std::error::Error) -> Error {
    match reason.source() {
        Some(source) => Error::new(Code::Unavailable, source),
        None => Error::new(Code::Unavailable, reason),
    }
}

impl Library {
    pub(super) fn open(path: &Path) -> Result<Self> {
        // SAFETY: NVRTC is made to be loaded this way. It has threads and exit handlers, so it stays.
        let load = |path: &Path| unsafe { libloading::Library::new(path) }.map(ManuallyDrop::new);
        // NVRTC asks for this one by name alone, which not every release can find in a pip package.
        let builtins = matches(path.parent().unwrap_or(path), "libnvrtc-builtins.so.*");
        builtins.iter().for_each(|path| _ = load(path));
        // SAFETY: the library is never unloaded, and one with these names is NVRTC.
        let functions = load(path).and_then(|it| unsafe { Functions::find(&it) });
        let functions = functions.map_err(unavailable)?;

        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each call writes numbers, and the last as many as the one before said.
        let architectures = unsafe {
            functions.check((functions.nvrtcVersion)(&mut major, &mut minor))?;
            functions.check((functions.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut all = vec![0; count.try_into().unwrap_or(0)];
            functions.check((functions.nvrtcGetSupportedArchs)(all.as_mut_ptr()))?;
            all.into_iter().map(c_int::cast_unsigned).collect()
        };
        if major < 12 {
            let message =
                format_args!("it is version {major}.{minor}, and 12 is the oldest that works");
            return Err(Error::new(Code::Unavailable, message));
        }
        let files = builtins.iter().map(|it| it.as_path()).chain([path]).map(Stamp::of).collect();
        let version = (major.cast_unsigned(), minor.cast_unsigned());
        Ok(Self { functions, version, architectures, files })
    }

    pub(super) fn compile(&self, source: &CudaSource, options: &[String]) -> Result<Output> {
        thread::scope(|scope| {
            let thread = thread::Builder::new().name("se-nvrtc".into()).stack_size(STACK_BYTES);
            let compiler = thread.spawn_scoped(scope, || self.functions.compile(source, options));
            let compiler = compiler.map_err(|error| {
                Error::new(Code::ResourceExhausted, format_args!("cannot start a thread: {error}"))
            })?;
            compiler.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))
        })
    }
}

/// C strings, and the array of pointers to them.
struct Texts {
    _owned: Vec<CString>,
    pointers: Vec<Text>,
}

impl Texts {
    fn new<'a>(what: &str, texts: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let owned = texts.into_iter().map(|text| CString::new(text.as_str()));
        let owned: Vec<_> = owned.collect::<Result<_, _>>().map_err(|error| {
            Error::invalid(format_args!("{what} has a NUL at byte {}", error.nul_position()))
        })?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }

    fn count(&self) -> c_int {
        self.pointers.len().try_into().unwrap_or(c_int::MAX)
    }
}

impl Functions {
    fn check(&self, status: Status) -> Result<()> {
        let code = match status {
            SUCCESS => return Ok(()),
            OUT_OF_MEMORY => Code::ResourceExhausted,
            INVALID_INPUT | INVALID_OPTION | COMPILATION => Code::InvalidArgument,
            _ => Code::Internal,
        };
        // SAFETY: there is a static string for every number.
        let name = unsafe { CStr::from_ptr((self.nvrtcGetErrorString)(status)) };
        Err(Error::new(code, name.to_string_lossy()))
    }

    fn compile(&self, source: &CudaSource, options: &[String]) -> Result<Output> {
        let main = Texts::new("the source", [&source.text, &source.name])?;
        let names = Texts::new("a header's name", source.headers.iter().map(|it| &it.0))?;
        let headers = Texts::new("a header", source.headers.iter().map(|it| &it.1))?;
        let symbols = Texts::new("an expression", &source.symbols)?;
        let options = Texts::new("an option", options)?;

        let mut program = null_mut();
        // SAFETY: the strings outlive the program, and both arrays have the length given.
        self.check(unsafe {
            (self.nvrtcCreateProgram)(
                &mut program,
                main.pointers[0],
                main.pointers[1],
                headers.count(),
                headers.pointers.as_ptr(),
                names.pointers.as_ptr(),
            )
        })?;
        // SAFETY: the program is ours, and is not used after it is destroyed.
        unsafe {
            let output = self.run(program, &symbols, &options);
            (self.nvrtcDestroyProgram)(&mut program);
            output
        }
    }

    /// # Safety
    /// The program is live, and has not been compiled.
    unsafe fn run(&self, program: Program, symbols: &Texts, options: &Texts) -> Result<Output> {
        // SAFETY: the caller's contract. A text is copied to as many bytes as NVRTC asks for, and a
        // name is a C string that lasts as long as the program.
        unsafe {
            let read = |size: unsafe extern "C" fn(_, _) -> _,
                        copy: unsafe extern "C" fn(_, _) -> _| {
                let mut bytes = 0;
                self.check(size(program, &raw mut bytes))?;
                let mut text = vec![0u8; bytes + 1];
                self.check(copy(program, text.as_mut_ptr().cast()))?;
                Ok(CStr::from_bytes_until_nul(&text)
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned())
            };
            let mangle = |&symbol: &Text| {
                let mut name = null();
                self.check((self.nvrtcGetLoweredName)(program, symbol, &mut name))?;
                Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
            };

            for &symbol in &symbols.pointers {
                self.check((self.nvrtcAddNameExpression)(program, symbol))?;
            }
            let status =
                (self.nvrtcCompileProgram)(program, options.count(), options.pointers.as_ptr());
            let log: Result<String> = read(self.nvrtcGetProgramLogSize, self.nvrtcGetProgramLog);
            let log = log?.trim().to_owned();
            self.check(status).map_err(|error| match log.is_empty() {
                true => error,
                false => Error::new(error.code(), &log),
            })?;
            let ptx = read(self.nvrtcGetPTXSize, self.nvrtcGetPTX)?;
            Ok(Output {
                ptx,
                log,
                mangled: symbols.pointers.iter().map(mangle).collect::<Result<_>>()?,
            })
        }
    }
}
