//! Linking. What comes out in place of a cubin is PTX, which only the simulator takes for one.

use std::ffi::{CString, c_void};

use parking_lot::MutexGuard;

use super::call::{Call, Via, enter};
use super::header::*;
use super::module::read_file;
use super::pointer::{In, Out};
use crate::code::{Code, Result};
use crate::engine::{JitOptions, Link};
use crate::handle::Handle;
use crate::image;

impl Call<'_> {
    fn link(&mut self, handle: Handle) -> Result<(&mut Link, JitOptions)> {
        if !self.links.contains_key(&handle) {
            return Err(self.stale("link", handle));
        }
        let link = self.links.get_mut(&handle).ok_or(Code::INVALID_HANDLE)?;
        let options = link.options;
        Ok((link, options))
    }

    fn add_input(&mut self, link: Handle, sort: u32, bytes: &[u8], name: In<u8>) -> Result {
        let (_, jit) = self.link(link)?;
        let name = name.text().map_or("an input".into(), String::from_utf8_lossy).into_owned();
        let (text, what) = match sort {
            CU_JIT_INPUT_CUBIN | CU_JIT_INPUT_PTX | CU_JIT_INPUT_FATBINARY => {
                (image::ptx_of(bytes).map_err(|why| self.reject(why, jit))?, "machine code")
            }
            CU_JIT_INPUT_LIBRARY => (image::ptx_of_archive(bytes).map(Into::into), "a library"),
            CU_JIT_INPUT_OBJECT => (None, "an object file"),
            CU_JIT_INPUT_NVVM => (None, "NVVM IR"),
            _ => return Err(Code::INVALID_VALUE),
        };
        let text = text.ok_or_else(|| self.lacks(format_args!("linking {what} ({name})")))?;
        self.link(link)?.0.inputs.push((name, text));
        Ok(())
    }
}

pub extern "C" fn cuLinkCreate_v2(
    count: u32,
    options: Out<u32>,
    values: Out<usize>,
    link: Out<Handle>,
) -> Code {
    enter("cuLinkCreate", Via::Context, |call| {
        call.current()?;
        let (options, handle) =
            (JitOptions::new(count, options.input(), values)?, call.new_handle());
        link.put(handle)?;
        call.links.insert(handle, Link { options, ..Link::default() });
        Ok(())
    })
}
pub use cuLinkCreate_v2 as cuLinkCreate;

pub extern "C" fn cuLinkAddData_v2(
    link: Handle,
    sort: u32,
    data: In<u8>,
    len: usize,
    name: In<u8>,
    _count: u32,
    _options: In<u32>,
    _values: In<c_void>,
) -> Code {
    enter("cuLinkAddData", Via::Handle(link), |call| {
        call.add_input(link, sort, data.bytes(len)?, name)
    })
}
pub use cuLinkAddData_v2 as cuLinkAddData;

pub extern "C" fn cuLinkAddFile_v2(
    link: Handle,
    sort: u32,
    path: In<u8>,
    _count: u32,
    _options: In<u32>,
    _values: In<c_void>,
) -> Code {
    enter("cuLinkAddFile", Via::Handle(link), |call| {
        call.add_input(link, sort, &read_file(path)?, path)
    })
}
pub use cuLinkAddFile_v2 as cuLinkAddFile;

pub extern "C" fn cuLinkComplete(handle: Handle, output: Out<u64>, len: Out<usize>) -> Code {
    enter("cuLinkComplete", Via::Handle(handle), |call| {
        let (link, jit) = call.link(handle)?;
        let inputs = link.inputs.clone();
        let linked = MutexGuard::unlocked(&mut call.state.state, || {
            let text = image::link(&inputs)?;
            image::Image::read(text.as_bytes()).map(|_| text)
        });
        let text = linked.map_err(|why| call.reject(why, jit))?;
        jit.write_logs("");
        let (link, _) = call.link(handle)?;
        link.output = CString::new(text).map_err(|_| Code::INVALID_PTX)?;
        len.put_if_wanted(link.output.as_bytes_with_nul().len());
        output.put(link.output.as_ptr().expose_provenance() as u64)
    })
}

pub extern "C" fn cuLinkDestroy(link: Handle) -> Code {
    enter("cuLinkDestroy", Via::Handle(link), |call| {
        call.links.remove(&link).map(drop).ok_or_else(|| call.stale("link", link))
    })
}
