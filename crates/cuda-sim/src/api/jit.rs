//! The options of the calls that load or link code. Only the two logs have an effect.

use super::call::Call;
use super::header::*;
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::image::Rejection;

#[derive(Clone, Copy)]
pub struct JitOptions {
    count: u32,
    options: In<u32>,
    values: Out<usize>,
}

impl JitOptions {
    pub const NONE: Self = Self { count: 0, options: In::NULL, values: Out::NULL };

    pub fn new(count: u32, options: In<u32>, values: Out<usize>) -> Result<Self> {
        valid(count == 0 || !options.is_null() && !values.is_null())?;
        Ok(Self { count, options, values })
    }

    pub fn addresses(self) -> (u32, u64, u64) {
        (self.count, self.options.address(), self.values.input().address())
    }

    /// # Safety
    ///
    /// They must come from [`Self::addresses`], and the program must still keep the arrays.
    pub unsafe fn from_addresses((count, options, values): (u32, u64, u64)) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self { count, options: Out::at(options).input(), values: Out::at(values) } }
    }

    fn value(self, option: u32) -> Option<Out<usize>> {
        let position = (0..self.count as usize).find(|&at| self.options.at(at) == Ok(option));
        position.map(|at| self.values.add(at))
    }

    /// Ends the logs. Each one's size comes back as the length used.
    pub fn write_logs(self, errors: &str) {
        for (log, log_size, text) in [
            (CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, ""),
            (CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, errors),
        ] {
            if let (Some(buffer), Some(size)) = (self.value(log), self.value(log_size))
                && let (Ok(buffer), Ok(capacity)) =
                    (buffer.cast::<Out<u8>>().input().get(), size.input().get())
            {
                size.put_if_wanted(buffer.put_text(text, capacity as u32 as usize).unwrap_or(0));
            }
        }
    }
}

impl Call<'_> {
    /// Gives the reason to the error log as well as to the warnings.
    pub(super) fn reject(
        &mut self,
        Rejection { code, reason }: Rejection,
        jit: JitOptions,
    ) -> Code {
        let message = format!("{}: {reason}", self.name);
        self.log.warn(message);
        jit.write_logs(&reason);
        code
    }
}
