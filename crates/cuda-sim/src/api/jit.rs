//! The options of the calls that load or link code. Only the two logs have an effect.

use super::call::Call;
use super::header::*;
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::engine::{JitLog, JitOptions};
use crate::image::Rejection;

impl JitOptions {
    pub(super) const NONE: Self = Self { info: None, errors: None };

    pub(super) fn new(count: u32, options: In<u32>, values: Out<usize>) -> Result<Self> {
        valid(count == 0 || !values.is_null())?;
        let options = options.list(count as usize)?;
        let value = |option| Some(values.add(options.iter().position(|&it| it == option)?).input());
        let log = |buffer, size| {
            let (buffer, size) = (value(buffer)?.get().ok()? as u64, value(size)?);
            Some(JitLog { buffer, capacity: size.get().ok()?, size_at: size.address() })
        };
        Ok(Self {
            info: log(CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES),
            errors: log(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES),
        })
    }

    /// Ends the logs. Each one's size comes back as the length used.
    pub(super) fn write_logs(self, errors: &str) {
        for (log, text) in [(self.info, ""), (self.errors, errors)] {
            let Some(JitLog { buffer, capacity, size_at }) = log else { continue };
            // SAFETY: the caller of the C API keeps the buffer and the values until the link ends.
            let (buffer, size) = unsafe { (Out::<u8>::at(buffer), Out::<usize>::at(size_at)) };
            let used = buffer.put_text(text, capacity as u32 as usize).unwrap_or(0);
            // Some clients free the values earlier, so one that has changed is left alone.
            if size.input().get() == Ok(capacity) {
                size.put_if_wanted(used);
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
