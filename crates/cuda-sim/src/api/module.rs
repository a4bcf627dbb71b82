//! Loading modules, and finding their kernels and variables.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::call::{Bound, Call, Via, enter, global};
use super::header::*;
use super::memory::ALIGNMENT;
use super::pointer::{In, Out};
use crate::Mode;
use crate::code::{Code, Result, valid};
use crate::engine::{Function, JitOptions, Module, Settings};
use crate::handle::Handle;
use crate::image::{self, Image};
use crate::memory::{Class, Region};

/// The bytes of an image that is given by its address alone.
pub(super) fn extent(image: In<u8>) -> Result<Vec<u8>> {
    // Byte by byte, since text may end anywhere. No magic number has a NUL in it.
    let has_magic = |magic: [u8; 4]| (0..4).all(|at| image.at(at) == Ok(magic[at]));
    let len = if has_magic(image::WRAPPER_MAGIC) {
        return extent(image.cast::<In<u8>>().at(1)?);
    } else if has_magic(image::FATBIN_MAGIC) {
        image::fatbin_len(image.bytes(image::FATBIN_HEADER)?)
    } else if has_magic(image::ELF_MAGIC) {
        image::cubin_len(image.bytes(image::ELF_HEADER)?)
    } else {
        Some(image.text()?.len())
    };
    Ok(image.bytes(len.ok_or(Code::INVALID_IMAGE)?)?.to_vec())
}

pub(super) fn read_file(path: In<u8>) -> Result<Vec<u8>> {
    std::fs::read(OsStr::from_bytes(path.text()?)).map_err(|_| Code::FILE_NOT_FOUND)
}

pub(super) fn put_variable(address: Out<u64>, bytes: Out<u64>, region: &Region) -> Result {
    address.put_if_wanted(region.start);
    bytes.put_if_wanted(region.len);
    valid(!(address.is_null() && bytes.is_null()))
}

impl Call<'_> {
    /// Releases the lock meanwhile.
    pub(super) fn read_image(&mut self, bytes: &[u8], jit: JitOptions) -> Result<Arc<Image>> {
        let image = MutexGuard::unlocked(&mut self.state.state, || Image::read(bytes));
        let image = image.map_err(|why| self.reject(why, jit))?;
        jit.write_logs("");
        Ok(Arc::new(image))
    }

    fn load(&mut self, module: Out<Handle>, bytes: &[u8], jit: JitOptions) -> Result {
        let device = self.current()?.device;
        module.check()?;
        self.block_in_mode(Mode::BlockingLoad, device);
        let image = self.read_image(bytes, jit)?;
        let (owner, name) = (self.current()?, self.name);
        module.put(self.add_module(owner, image, Some(name), &BTreeMap::new())?)
    }

    /// `shared` are the variables that exist already, by their position in the image.
    pub(super) fn add_module(
        &mut self,
        owner: Bound,
        image: Arc<Image>,
        made_by: Option<&'static str>,
        shared: &BTreeMap<usize, Arc<Region>>,
    ) -> Result<Handle> {
        let mut variables = Vec::new();
        for (at, variable) in image.variables.iter().enumerate() {
            let (bytes, align) = (variable.size.max(1), variable.align.max(ALIGNMENT));
            let region = match (shared.get(&at), variable.is_managed) {
                (Some(region), _) => Ok(Arc::clone(region)),
                (None, true) => self.allocate_on_host(owner, bytes, Class::ManagedVariable, 0),
                (None, false) => self.allocate(owner, bytes, align, Class::Variable),
            };
            let region = region.inspect_err(|_| self.remove_own_variables(&variables))?;
            variables.push(region);
        }
        let addresses = Vec::from_iter(variables.iter().map(|region| region.start));
        for (at, region) in variables.iter().enumerate().filter(|(at, _)| !shared.contains_key(at))
        {
            region.initialize(&image.variables[at].contents(&addresses));
        }
        let (handle, functions) = (self.new_handle(), BTreeMap::new());
        let module = Module { context: owner.context, made_by, image, variables, functions };
        self.modules.insert(handle, module);
        Ok(handle)
    }

    pub(super) fn remove_module(&mut self, handle: Handle) {
        if let Some(module) = self.modules.remove(&handle) {
            module.functions.values().for_each(|function| drop(self.functions.remove(function)));
            self.remove_own_variables(&module.variables);
        }
    }

    /// Leaves those that a library shares among contexts.
    fn remove_own_variables(&mut self, variables: &[Arc<Region>]) {
        self.remove_variables(variables.iter().filter(|region| region.context != Handle::NULL));
    }

    pub(super) fn remove_variables<'a>(
        &mut self,
        variables: impl Iterator<Item = &'a Arc<Region>>,
    ) {
        let name = self.name;
        for region in variables {
            self.refund(region);
            self.bury(region, name, false);
        }
    }

    fn module(&mut self, handle: Handle) -> Result<&mut Module> {
        let Some(module) = self.modules.get(&handle) else {
            return Err(self.stale("module", handle));
        };
        self.bound(module.context)?;
        self.modules.get_mut(&handle).ok_or(Code::INVALID_HANDLE)
    }

    /// The handle of a module's kernel, by its position in the image.
    pub(super) fn function_at(&mut self, handle: Handle, position: usize) -> Result<Handle> {
        if let Some(&known) = self.module(handle)?.functions.get(&position) {
            return Ok(known);
        }
        let (new, module) = (self.new_handle(), self.module(handle)?);
        let function = Function {
            context: module.context,
            module: handle,
            signature: Arc::clone(&module.image.kernels[position]),
            variable_addresses: module.variables.iter().map(|region| region.start).collect(),
            kernel: None,
            settings: Settings::default(),
        };
        module.functions.insert(position, new);
        self.functions.insert(new, function);
        Ok(new)
    }
}

fn load_data(name: &'static str, module: Out<Handle>, image: In<u8>) -> Code {
    enter(name, Via::Context, |call| call.load(module, &extent(image)?, JitOptions::NONE))
}

pub extern "C" fn cuModuleLoadData(module: Out<Handle>, image: In<u8>) -> Code {
    load_data("cuModuleLoadData", module, image)
}

pub extern "C" fn cuModuleLoadFatBinary(module: Out<Handle>, image: In<u8>) -> Code {
    load_data("cuModuleLoadFatBinary", module, image)
}

pub extern "C" fn cuModuleLoad(module: Out<Handle>, path: In<u8>) -> Code {
    enter("cuModuleLoad", Via::Context, |call| {
        call.load(module, &read_file(path)?, JitOptions::NONE)
    })
}

pub extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: In<u8>,
    count: u32,
    options: In<u32>,
    values: Out<usize>,
) -> Code {
    enter("cuModuleLoadDataEx", Via::Context, |call| {
        call.load(module, &extent(image)?, JitOptions::new(count, options, values)?)
    })
}

pub extern "C" fn cuModuleUnload(handle: Handle) -> Code {
    enter("cuModuleUnload", Via::Handle(handle), |call| {
        let Some(module) = call.modules.get(&handle) else {
            return Err(call.stale("module", handle));
        };
        let context = module.context;
        if module.made_by.is_none() {
            return Err(call.violation(Code::NOT_PERMITTED, "the module belongs to a library"));
        }
        call.remove_module(handle);
        let device = call.bound(context)?.device;
        call.block_in_mode(Mode::BlockingFree, device);
        Ok(())
    })
}

pub extern "C" fn cuModuleGetFunction(function: Out<Handle>, handle: Handle, name: In<u8>) -> Code {
    enter("cuModuleGetFunction", Via::Handle(handle), |call| {
        let module = call.module(handle)?;
        let (context, position) = (module.context, module.image.kernel(name.name()?)?);
        let is_new = !module.functions.contains_key(&position);
        function.put(call.function_at(handle, position)?)?;
        if is_new {
            let device = call.device_of(context)?;
            call.block_in_mode(Mode::BlockingLoad, device);
        }
        Ok(())
    })
}

pub extern "C" fn cuModuleGetFunctionCount(count: Out<u32>, module: Handle) -> Code {
    enter("cuModuleGetFunctionCount", Via::Handle(module), |call| {
        count.put(call.module(module)?.image.kernels.len() as u32)
    })
}

pub extern "C" fn cuModuleEnumerateFunctions(
    functions: Out<Handle>,
    room: u32,
    module: Handle,
) -> Code {
    enter("cuModuleEnumerateFunctions", Via::Handle(module), |call| {
        let count = call.module(module)?.image.kernels.len().min(room as usize);
        let all = (0..count).map(|position| call.function_at(module, position));
        functions.put_all(&all.collect::<Result<Vec<_>>>()?)
    })
}

pub extern "C" fn cuModuleGetGlobal_v2(
    address: Out<u64>,
    bytes: Out<u64>,
    module: Handle,
    name: In<u8>,
) -> Code {
    enter("cuModuleGetGlobal", Via::Handle(module), |call| {
        let module = call.module(module)?;
        put_variable(address, bytes, &module.variables[module.image.variable(name.name()?)?])
    })
}

pub extern "C" fn cuModuleGetLoadingMode(mode: Out<u32>) -> Code {
    global("cuModuleGetLoadingMode", || mode.put(CU_MODULE_LAZY_LOADING))
}
