//! Loading modules, and finding their kernels and variables.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::call::{Bound, Call, Via, enter, global};
use super::device::SHARED_PER_BLOCK;
use super::header::*;
use super::memory::ALIGNMENT;
use super::pointer::{In, Out};
use crate::Mode;
use crate::code::{Code, Result, valid};
use crate::engine::{Function, Module};
use crate::handle::Handle;
use crate::image::{self, Image, Rejection};
use crate::memory::{Class, Region, Span};

/// The bytes of an image that is given by its address alone.
fn extent(image: In<u8>) -> Result<Vec<u8>> {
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

impl Call<'_> {
    /// Loads an image. The text of a refusal goes to `log` as well as to the warnings.
    fn load(&mut self, module: Out<Handle>, bytes: &[u8], log: &mut String) -> Result {
        let device = self.current()?.device;
        module.check()?;
        self.block_in_mode(Mode::BlockingLoad, device);
        let image = MutexGuard::unlocked(&mut self.state.state, || Image::read(bytes));
        let image = image.map_err(|Rejection { code, reason }| {
            let message = format!("{}: {reason}", self.name);
            self.log.warn(message);
            *log = reason;
            code
        })?;

        let owner = self.current()?;
        let variables = self.place_variables(owner, &image)?;
        let (handle, made_by) = (self.new_handle(), self.name);
        let kernels = image.kernels.into_iter().map(Arc::new).collect();
        let loaded = Module {
            context: owner.context,
            made_by,
            kernels,
            variables,
            functions: BTreeMap::new(),
        };
        self.modules.insert(handle, loaded);
        module.put(handle)
    }

    fn place_variables(
        &mut self,
        owner: Bound,
        image: &Image,
    ) -> Result<Vec<(String, Arc<Region>)>> {
        let mut placed = Vec::new();
        for variable in &image.variables {
            match self.allocate(
                owner,
                variable.size.max(1),
                variable.align.max(ALIGNMENT),
                Class::Variable,
            ) {
                Ok(region) => placed.push((variable.name.clone(), region)),
                Err(code) => {
                    self.remove_variables(&placed);
                    return Err(code);
                }
            }
        }
        let addresses: Vec<_> = placed.iter().map(|(_, region)| region.start).collect();
        for (variable, (_, region)) in image.variables.iter().zip(&placed) {
            let mut contents = variable.contents(&addresses);
            contents.resize(region.len as usize, 0);
            Span([region.whole()].into()).write(&contents);
            region.whole().set_written(true);
        }
        Ok(placed)
    }

    fn remove_variables(&mut self, variables: &[(String, Arc<Region>)]) {
        let name = self.name;
        for (_, region) in variables {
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
}

fn load_data(name: &'static str, module: Out<Handle>, image: In<u8>) -> Code {
    enter(name, Via::Context, |call| call.load(module, &extent(image)?, &mut String::new()))
}

pub extern "C" fn cuModuleLoadData(module: Out<Handle>, image: In<u8>) -> Code {
    load_data("cuModuleLoadData", module, image)
}

pub extern "C" fn cuModuleLoadFatBinary(module: Out<Handle>, image: In<u8>) -> Code {
    load_data("cuModuleLoadFatBinary", module, image)
}

pub extern "C" fn cuModuleLoad(module: Out<Handle>, path: In<u8>) -> Code {
    enter("cuModuleLoad", Via::Context, |call| {
        let bytes =
            std::fs::read(OsStr::from_bytes(path.text()?)).map_err(|_| Code::FILE_NOT_FOUND)?;
        call.load(module, &bytes, &mut String::new())
    })
}

/// Of the options only the two logs have an effect.
pub extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: In<u8>,
    count: u32,
    options: In<u32>,
    values: Out<usize>,
) -> Code {
    enter("cuModuleLoadDataEx", Via::Context, |call| {
        let options = (0..count as usize).map(|at| options.at(at)).collect::<Result<Vec<_>>>()?;
        if count > 0 {
            values.check()?;
        }
        let mut errors = String::new();
        let result = call.load(module, &extent(image)?, &mut errors);
        let value_of =
            |option| options.iter().position(|&given| given == option).map(|at| values.add(at));
        for (log, log_size, text) in [
            (CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, ""),
            (CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, errors.as_str()),
        ] {
            // The size comes back as the length used.
            if let (Some(buffer), Some(size)) = (value_of(log), value_of(log_size)) {
                let capacity = size.input().get()? as u32 as usize;
                let used = buffer.cast::<Out<u8>>().input().get()?.put_text(text, capacity);
                size.put(used.unwrap_or(0))?;
            }
        }
        result
    })
}

pub extern "C" fn cuModuleUnload(handle: Handle) -> Code {
    enter("cuModuleUnload", Via::Handle(handle), |call| {
        let module = call.modules.remove(&handle).ok_or_else(|| call.stale("module", handle))?;
        for function in module.functions.values() {
            call.functions.remove(function);
        }
        call.remove_variables(&module.variables);
        let device = call.bound(module.context)?.device;
        call.block_in_mode(Mode::BlockingFree, device);
        Ok(())
    })
}

pub extern "C" fn cuModuleGetFunction(function: Out<Handle>, handle: Handle, name: In<u8>) -> Code {
    enter("cuModuleGetFunction", Via::Handle(handle), |call| {
        let (new, module, name) = (call.new_handle(), call.module(handle)?, name.name()?);
        if let Some(&known) = module.functions.get(name) {
            return function.put(known);
        }
        let signature =
            module.kernels.iter().find(|kernel| kernel.name == name).ok_or(Code::NOT_FOUND)?;
        function.put(new)?;
        let found = Function {
            context: module.context,
            signature: Arc::clone(signature),
            variable_addresses: module.variables.iter().map(|(_, region)| region.start).collect(),
            max_dynamic_shared: SHARED_PER_BLOCK.saturating_sub(signature.static_shared),
        };
        module.functions.insert(name.to_owned(), new);
        let device = call.device_of(found.context)?;
        call.functions.insert(new, found);
        call.block_in_mode(Mode::BlockingLoad, device);
        Ok(())
    })
}

pub extern "C" fn cuModuleGetGlobal_v2(
    address: Out<u64>,
    bytes: Out<u64>,
    module: Handle,
    name: In<u8>,
) -> Code {
    enter("cuModuleGetGlobal", Via::Handle(module), |call| {
        let (variables, name) = (&call.module(module)?.variables, name.name()?);
        let (_, region) = variables.iter().find(|(own, _)| own == name).ok_or(Code::NOT_FOUND)?;
        valid(!(address.is_null() && bytes.is_null()))?;
        address.put_if_wanted(region.start);
        bytes.put_if_wanted(region.len);
        Ok(())
    })
}

pub extern "C" fn cuModuleGetLoadingMode(mode: Out<u32>) -> Code {
    global("cuModuleGetLoadingMode", || mode.put(CU_MODULE_LAZY_LOADING))
}
