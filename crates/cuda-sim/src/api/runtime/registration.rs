//! The calls that nvcc generates, by which a program tells the runtime its kernels and variables.
//! Each binary is loaded when something in it is first used.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CString;

use parking_lot::Mutex;

use super::call::{Needs, enter};
use super::errors::{INVALID_DEVICE_FUNCTION, INVALID_SYMBOL, MISSING_CONFIGURATION};
use super::launch::Dim3;
use crate::api::Entry;
use crate::api::call::{RUNTIME_FUNCTION, guard};
use crate::api::pointer::{In, Out};
use crate::code::{Code, Result};
use crate::image;
use crate::process::REGISTRATION;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    binaries: BTreeMap::new(),
    kernels: BTreeMap::new(),
    variables: BTreeMap::new(),
    stubs: BTreeMap::new(),
});

thread_local! {
    /// What stands between `<<<` and `>>>`, while the arguments, which may launch too, are evaluated.
    static CONFIGURATIONS: RefCell<Vec<(Dim3, Dim3, u64, u64)>> = const { RefCell::new(Vec::new()) };
}

struct Registry {
    /// By the address of its [`Wrapper`], which is also its handle.
    binaries: BTreeMap<u64, Binary>,
    /// By the address of the host's stub.
    kernels: BTreeMap<u64, Item>,
    /// By the address of the host's shadow.
    variables: BTreeMap<u64, Item>,
    /// The stub of each `CUfunction` that was handed to the driver.
    stubs: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct Binary {
    library: Option<u64>,
    /// Each managed variable's name, and where the host keeps its address.
    managed: Vec<(CString, u64)>,
}

#[derive(Clone)]
struct Item {
    binary: u64,
    name: CString,
}

/// `__fatBinC_Wrapper_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    fat_binary: In<u8>,
    /// In version 2, those that went into the device link, and then null.
    parts: In<In<u8>>,
}

fn place<T: Copy>(address: u64) -> Out<T> {
    // SAFETY: the program registered the address, and has not unregistered its binary.
    unsafe { Out::at(address) }
}

/// The device link of `-rdc=true` leaves only machine code, so the PTX of its parts is linked anew.
fn load(wrapper: Wrapper) -> Result<u64> {
    const CU_JIT_INPUT_FATBINARY: u32 = 2;
    if wrapper.version < 2 || wrapper.parts.is_null() {
        return get!(u64, cuLibraryLoadData(wrapper.fat_binary));
    }
    let mut linker = 0_u64;
    cu!(cuLinkCreate_v2(0, 0, 0, &raw mut linker))?;
    let link = || {
        for index in 0.. {
            let part = wrapper.parts.at(index)?;
            if part.is_null() {
                break;
            }
            let len =
                image::fatbin_len(part.bytes(image::FATBIN_HEADER)?).ok_or(Code::INVALID_IMAGE)?;
            cu!(cuLinkAddData_v2(linker, CU_JIT_INPUT_FATBINARY, part, len as u64))?;
        }
        let (mut linked, mut len) = (0_u64, 0_u64);
        cu!(cuLinkComplete(linker, &raw mut linked, &raw mut len))?;
        get!(u64, cuLibraryLoadData(linked))
    };
    let library = link();
    cu!(cuLinkDestroy(linker)).and(library)
}

impl Registry {
    fn library(&mut self, handle: u64) -> Result<u64> {
        let binary = self.binaries.get_mut(&handle).ok_or(Code::INVALID_HANDLE)?;
        if let Some(library) = binary.library {
            return Ok(library);
        }
        let caller = RUNTIME_FUNCTION.replace(Some(REGISTRATION));
        let library = load(place(handle).input().get()?);
        RUNTIME_FUNCTION.set(caller);
        let library = *binary.library.insert(library?);
        for (name, pointer) in &binary.managed {
            let address = get!(u64, cuLibraryGetManaged(0, library, name.as_ptr()))?;
            place(*pointer).put(address)?;
            self.variables.insert(address, Item { binary: handle, name: name.clone() });
        }
        Ok(library)
    }
}

/// The `CUkernel` of a host stub. Anything else is taken to be one already.
pub fn kernel(stub: u64) -> Result<u64> {
    let mut registry = REGISTRY.lock();
    let Some(Item { binary, name }) = registry.kernels.get(&stub).cloned() else {
        return get!(u64, cuKernelGetLibrary(stub))
            .map(|_| stub)
            .map_err(|_| INVALID_DEVICE_FUNCTION);
    };
    get!(u64, cuLibraryGetKernel(registry.library(binary)?, name.as_ptr()))
}

/// The `CUfunction` of a host stub in the current context.
pub fn function(stub: u64) -> Result<u64> {
    let function = get!(u64, cuKernelGetFunction(kernel(stub)?))?;
    REGISTRY.lock().stubs.insert(function, stub);
    Ok(function)
}

/// What the program knows a `CUfunction` by.
pub fn stub(function: u64) -> u64 {
    REGISTRY.lock().stubs.get(&function).copied().unwrap_or(function)
}

/// The address and the size of a variable on the current device.
pub fn variable(shadow: u64) -> Result<(u64, u64)> {
    let mut registry = REGISTRY.lock();
    let Item { binary, name } = registry.variables.get(&shadow).cloned().ok_or(INVALID_SYMBOL)?;
    let mut bytes = 0_u64;
    let address =
        get!(u64, cuLibraryGetGlobal(&raw mut bytes, registry.library(binary)?, name.as_ptr()))?;
    Ok((address, bytes))
}

fn item(binary: u64, name: In<u8>) -> Item {
    Item { binary, name: CString::new(name.text().unwrap_or_default()).unwrap_or_default() }
}

extern "C" fn __cudaRegisterFatBinary(wrapper: u64) -> u64 {
    REGISTRY.lock().binaries.entry(wrapper).or_default();
    wrapper
}

extern "C" fn nothing_to_do() {}

/// The library stays loaded, since queued work may use it.
extern "C" fn __cudaUnregisterFatBinary(binary: u64) {
    // A forked child may have inherited the lock.
    if let Some(mut registry) = REGISTRY.try_lock_for(std::time::Duration::from_secs(1)) {
        registry.binaries.remove(&binary);
        registry.kernels.retain(|_, item| item.binary != binary);
        registry.variables.retain(|_, item| item.binary != binary);
    }
}

extern "C" fn __cudaRegisterFunction(binary: u64, stub: u64, name: In<u8>) {
    REGISTRY.lock().kernels.insert(stub, item(binary, name));
}

extern "C" fn __cudaRegisterVar(binary: u64, shadow: u64, _: u64, name: In<u8>) {
    REGISTRY.lock().variables.insert(shadow, item(binary, name));
}

extern "C" fn __cudaRegisterManagedVar(binary: u64, pointer: u64, _: u64, name: In<u8>) {
    REGISTRY
        .lock()
        .binaries
        .entry(binary)
        .or_default()
        .managed
        .push((item(binary, name).name, pointer));
}

/// Comes before the host first uses a managed variable.
extern "C" fn __cudaInitModule(binary: u64) -> bool {
    let load = || REGISTRY.lock().library(binary).map(drop);
    enter(REGISTRATION, Needs::Context, false, &load) == Code::SUCCESS
}

/// The handle goes only to `__cudaLaunchKernel`, which is the one to report a failure to load.
extern "C" fn __cudaGetKernel(kernel: Out<u64>, stub: u64) -> Code {
    guard(|| kernel.put(stub))
}

extern "C" fn __cudaPushCallConfiguration(
    grid: Dim3,
    block: Dim3,
    shared_bytes: u64,
    stream: u64,
) -> Code {
    let push = |all: &RefCell<Vec<_>>| all.borrow_mut().push((grid, block, shared_bytes, stream));
    CONFIGURATIONS.try_with(push).map_or(Code::DEINITIALIZED, |()| Code::SUCCESS)
}

extern "C" fn __cudaPopCallConfiguration(
    grid: Out<Dim3>,
    block: Out<Dim3>,
    shared_bytes: Out<u64>,
    stream: Out<u64>,
) -> Code {
    enter("cudaLaunchKernel", Needs::Nothing, false, &|| {
        let top = CONFIGURATIONS.try_with(|all| all.borrow_mut().pop());
        let top = top.ok().flatten().ok_or(MISSING_CONFIGURATION)?;
        grid.put(top.0).and(block.put(top.1)).and(shared_bytes.put(top.2)).and(stream.put(top.3))
    })
}

pub fn find(name: &str) -> Option<Entry> {
    Some(Entry(match name {
        "__cudaRegisterFatBinary" => __cudaRegisterFatBinary as *const (),
        "__cudaRegisterFatBinaryEnd" | "__cudaRegisterHostVar" => nothing_to_do as *const (),
        "__cudaUnregisterFatBinary" => __cudaUnregisterFatBinary as *const (),
        "__cudaRegisterFunction" => __cudaRegisterFunction as *const (),
        "__cudaRegisterVar" => __cudaRegisterVar as *const (),
        "__cudaRegisterManagedVar" => __cudaRegisterManagedVar as *const (),
        "__cudaInitModule" => __cudaInitModule as *const (),
        "__cudaGetKernel" => __cudaGetKernel as *const (),
        "__cudaPushCallConfiguration" => __cudaPushCallConfiguration as *const (),
        "__cudaPopCallConfiguration" => __cudaPopCallConfiguration as *const (),
        _ => return None,
    }))
}
