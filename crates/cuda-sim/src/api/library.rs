//! Libraries and their kernels, which belong to no context.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::call::{Bound, Call, Via, enter};
use super::header::*;
use super::module::{extent, put_variable, read_file};
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::engine::{JitOptions, Library, LibraryKernel, Settings};
use crate::handle::Handle;
use crate::image::Signature;
use crate::memory::Class;

impl Call<'_> {
    fn load_library(&mut self, library: Out<Handle>, bytes: &[u8], jit: JitOptions) -> Result {
        library.check()?;
        let (image, handle) = (self.read_image(bytes, jit)?, self.new_handle());
        let (owner, mut managed) = (Bound { context: Handle::NULL, device: 0 }, BTreeMap::new());
        for (at, variable) in image.variables.iter().enumerate().filter(|(_, it)| it.is_managed) {
            managed.insert(
                at,
                self.allocate_on_host(owner, variable.size.max(1), Class::ManagedVariable, 0)?,
            );
        }
        let kernels = Vec::from_iter((0..image.kernels.len()).map(|position| {
            let (kernel, settings) =
                (self.new_handle(), vec![Settings::default(); self.devices.len()]);
            self.library_kernels
                .insert(kernel, LibraryKernel { library: handle, position, settings });
            kernel
        }));
        let address = |at| managed.get(&at).map_or(0, |region| region.start);
        let addresses = Vec::from_iter((0..image.variables.len()).map(address));
        for (&at, region) in &managed {
            region.initialize(&image.variables[at].contents(&addresses));
        }
        let (made_by, modules) = (self.name, BTreeMap::new());
        self.libraries.insert(handle, Library { made_by, image, kernels, managed, modules });
        library.put(handle)
    }

    fn library(&mut self, handle: Handle) -> Result<&Library> {
        if !self.libraries.contains_key(&handle) {
            return Err(self.stale("library", handle));
        }
        Ok(&self.libraries[&handle])
    }

    fn library_kernel(&mut self, handle: Handle) -> Result<(&mut LibraryKernel, Arc<Signature>)> {
        let Some(kernel) = self.library_kernels.get(&handle) else {
            return Err(self.stale("kernel", handle));
        };
        let signature = Arc::clone(&self.libraries[&kernel.library].image.kernels[kernel.position]);
        Ok((self.library_kernels.get_mut(&handle).ok_or(Code::INVALID_HANDLE)?, signature))
    }

    /// Loads the library into a context, unless it is there.
    fn module_of_library(&mut self, handle: Handle, owner: Bound) -> Result<Handle> {
        let library = self.library(handle)?;
        let (image, managed) = (Arc::clone(&library.image), library.managed.clone());
        let known = library.modules.get(&owner.context).copied();
        if let Some(module) = known.filter(|module| self.modules.contains_key(module)) {
            return Ok(module);
        }
        let module = self.add_module(owner, image, None, &managed)?;
        self.libraries.entry(handle).and_modify(|it| it.modules.extend([(owner.context, module)]));
        Ok(module)
    }

    /// The instance of a library's kernel in a context.
    pub(super) fn function_of_kernel(&mut self, kernel: Handle, context: Handle) -> Result<Handle> {
        let LibraryKernel { library, position, .. } = *self.library_kernel(kernel)?.0;
        let module = self.module_of_library(library, self.bound(context)?)?;
        let function = self.function_at(module, position)?;
        self.functions.entry(function).and_modify(|function| function.kernel = Some(kernel));
        Ok(function)
    }
}

/// The library options say what the driver may assume, and it assumes nothing.
pub extern "C" fn cuLibraryLoadData(
    library: Out<Handle>,
    image: In<u8>,
    options: Out<u32>,
    values: Out<usize>,
    count: u32,
    _library_options: In<u32>,
    _library_values: In<c_void>,
    _library_count: u32,
) -> Code {
    enter("cuLibraryLoadData", Via::Anything, |call| {
        call.load_library(
            library,
            &extent(image)?,
            JitOptions::new(count, options.input(), values)?,
        )
    })
}

pub extern "C" fn cuLibraryLoadFromFile(
    library: Out<Handle>,
    path: In<u8>,
    options: Out<u32>,
    values: Out<usize>,
    count: u32,
    _library_options: In<u32>,
    _library_values: In<c_void>,
    _library_count: u32,
) -> Code {
    enter("cuLibraryLoadFromFile", Via::Anything, |call| {
        let jit = JitOptions::new(count, options.input(), values)?;
        call.load_library(library, &read_file(path)?, jit)
    })
}

pub extern "C" fn cuLibraryUnload(handle: Handle) -> Code {
    enter("cuLibraryUnload", Via::Handle(handle), |call| {
        let library =
            call.libraries.remove(&handle).ok_or_else(|| call.stale("library", handle))?;
        library.kernels.iter().for_each(|kernel| drop(call.library_kernels.remove(kernel)));
        library.modules.values().for_each(|&module| call.remove_module(module));
        call.remove_variables(library.managed.values());
        Ok(())
    })
}

pub extern "C" fn cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: In<u8>) -> Code {
    enter("cuLibraryGetKernel", Via::Handle(library), |call| {
        let library = call.library(library)?;
        kernel.put(library.kernels[library.image.kernel(name.name()?)?])
    })
}

pub extern "C" fn cuLibraryGetKernelCount(count: Out<u32>, library: Handle) -> Code {
    enter("cuLibraryGetKernelCount", Via::Handle(library), |call| {
        count.put(call.library(library)?.kernels.len() as u32)
    })
}

pub extern "C" fn cuLibraryEnumerateKernels(
    kernels: Out<Handle>,
    room: u32,
    library: Handle,
) -> Code {
    enter("cuLibraryEnumerateKernels", Via::Handle(library), |call| {
        let all = &call.library(library)?.kernels;
        kernels.put_all(&all[..all.len().min(room as usize)])
    })
}

pub extern "C" fn cuLibraryGetModule(module: Out<Handle>, library: Handle) -> Code {
    enter("cuLibraryGetModule", Via::Handle(library), |call| {
        module.put(call.module_of_library(library, call.current()?)?)
    })
}

pub extern "C" fn cuLibraryGetGlobal(
    address: Out<u64>,
    bytes: Out<u64>,
    library: Handle,
    name: In<u8>,
) -> Code {
    enter("cuLibraryGetGlobal", Via::Handle(library), |call| {
        let module = call.module_of_library(library, call.current()?)?;
        let module = &call.modules[&module];
        put_variable(address, bytes, &module.variables[module.image.variable(name.name()?)?])
    })
}

pub extern "C" fn cuLibraryGetManaged(
    address: Out<u64>,
    bytes: Out<u64>,
    library: Handle,
    name: In<u8>,
) -> Code {
    enter("cuLibraryGetManaged", Via::Handle(library), |call| {
        let library = call.library(library)?;
        let region = library.managed.get(&library.image.variable(name.name()?)?);
        put_variable(address, bytes, region.ok_or(Code::NOT_FOUND)?)
    })
}

pub extern "C" fn cuKernelGetFunction(function: Out<Handle>, kernel: Handle) -> Code {
    enter("cuKernelGetFunction", Via::Handle(kernel), |call| {
        function.put(call.function_of_kernel(kernel, call.current()?.context)?)
    })
}

pub extern "C" fn cuKernelGetLibrary(library: Out<Handle>, kernel: Handle) -> Code {
    enter("cuKernelGetLibrary", Via::Handle(kernel), |call| {
        library.put(call.library_kernel(kernel)?.0.library)
    })
}

pub extern "C" fn cuKernelGetName(name: Out<*const c_char>, kernel: Handle) -> Code {
    enter("cuKernelGetName", Via::Handle(kernel), |call| {
        name.put(call.library_kernel(kernel)?.1.c_name.as_ptr())
    })
}

pub extern "C" fn cuKernelGetParamInfo(
    kernel: Handle,
    index: usize,
    offset: Out<usize>,
    size: Out<usize>,
) -> Code {
    enter("cuKernelGetParamInfo", Via::Handle(kernel), |call| {
        call.library_kernel(kernel)?.1.put_parameter(index, offset, size)
    })
}

pub extern "C" fn cuKernelGetAttribute(
    value: Out<i32>,
    attribute: u32,
    kernel: Handle,
    device: i32,
) -> Code {
    enter("cuKernelGetAttribute", Via::Handle(kernel), |call| {
        let (device, (kernel, signature)) = (call.device(device)?, call.library_kernel(kernel)?);
        value.put(signature.attribute(kernel.settings[device], attribute)?)
    })
}

pub extern "C" fn cuKernelSetAttribute(
    attribute: u32,
    value: i32,
    handle: Handle,
    device: i32,
) -> Code {
    enter("cuKernelSetAttribute", Via::Handle(handle), |call| {
        let (device, (kernel, signature)) = (call.device(device)?, call.library_kernel(handle)?);
        let settings = kernel.settings[device];
        let settings = call.with_attribute(&signature, settings, attribute, value)?;
        call.library_kernel(handle)?.0.settings[device] = settings;
        Ok(())
    })
}

/// The preference is a hint, and the simulator has no cache.
pub extern "C" fn cuKernelSetCacheConfig(kernel: Handle, preference: u32, device: i32) -> Code {
    enter("cuKernelSetCacheConfig", Via::Handle(kernel), |call| {
        call.library_kernel(kernel)?;
        call.device(device).and(valid(preference <= CU_FUNC_CACHE_PREFER_EQUAL))
    })
}
