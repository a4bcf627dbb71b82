//! The memory that a kernel shares with the program that runs it.

/// Whether an access may meet others without being a data race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// An ordinary load or store.
    Plain,
    /// A `volatile`, `relaxed`, `acquire` or `release` load or store. Like
    /// [`GlobalMemory::update`], it does not race with other atomic accesses.
    Atomic,
}

/// The answer of a [`GlobalMemory`] to an access that touches bytes it does not own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("illegal address")]
pub struct IllegalAddress;

/// Global and constant memory, supplied by the program that runs a kernel.
///
/// It sees exactly the bytes that the kernel touches. Threads of a warp that touch the same or
/// adjacent bytes make one call, which may therefore span neighbouring allocations. When such a call
/// is refused it is repeated thread by thread, to find the culprit. So a refusal must change
/// nothing, and only the refusal that ends the launch, the last one, is the kernel's error.
///
/// Alignment is checked before the call. Addresses from `0xffff_0000_0000_0000` up stand for shared,
/// local and parameter memory and for functions: do not place anything there.
pub trait GlobalMemory {
    /// Fills `bytes` from `address`.
    ///
    /// # Errors
    /// If any of the bytes may not be read.
    fn read(
        &mut self,
        address: u64,
        bytes: &mut [u8],
        access: Access,
    ) -> Result<(), IllegalAddress>;

    /// Stores `bytes` at `address`.
    ///
    /// # Errors
    /// If any of the bytes may not be written.
    fn write(&mut self, address: u64, bytes: &[u8], access: Access) -> Result<(), IllegalAddress>;

    /// Lets `change` rewrite the `len` bytes at `address`, for an atomic read-modify-write.
    /// Threads of a warp share a call only where they update the same address, so `len` is at most 8.
    ///
    /// The default is an [`Access::Atomic`] read followed by such a write. Override it if kernels
    /// on several threads share the memory.
    ///
    /// # Errors
    /// If any of the bytes may not be read or written.
    fn update(
        &mut self,
        address: u64,
        len: usize,
        change: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), IllegalAddress> {
        let mut buffer = [0; 16];
        let bytes = buffer.get_mut(..len).ok_or(IllegalAddress)?;
        self.read(address, bytes, Access::Atomic)?;
        change(bytes);
        self.write(address, bytes, Access::Atomic)
    }

    /// Receives the text of one thread's `printf`. The default prints it to standard output.
    fn print(&mut self, text: &str) {
        print!("{text}");
    }
}
