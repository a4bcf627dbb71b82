//! Giving back the memory of an idle model, while its addresses and so its graphs stay.

use se_platform::Result;

use super::{BufferSet, BufferVisitor};
use crate::Stream;
use crate::storage::{self, Storage, Target};

impl Stream {
    /// Returns to the driver the memory of `buffers`, of the scratch of the graphs captured on this
    /// stream, and of the allocator's idle cache. Gives how many bytes that was.
    ///
    /// It waits for their work. The buffers lose their contents and keep their addresses, so graphs
    /// that use them stay good. Until [`Self::take_back`], every use of them is refused.
    ///
    /// Memory goes back in whole mappings, so one that other buffers share stays. Read-only, pinned
    /// and adopted buffers are left as they are. Where the allocator has no pages, the buffers are
    /// refused all the same, but keep their memory.
    ///
    /// # Errors
    /// `InvalidArgument` for another [`Device`](crate::Device)'s buffer, `FailedPrecondition` during a
    /// capture, or the driver's error, after which the buffers may have lost their contents.
    pub fn give_back(&self, mut buffers: impl BufferSet) -> Result<usize> {
        self.raw_unless_capturing("giving memory back")?;
        let bytes = storage::give_back(self.device(), writable(&mut buffers))?;
        self.scratch().give_back()?;
        Ok(bytes + self.device().allocator().trim())
    }

    /// Puts memory behind buffers that were [given back](Self::give_back), and behind this stream's
    /// scratch. The buffers cannot be read until they have been written again.
    ///
    /// # Errors
    /// `ResourceExhausted`, with the allocator's figures, and as [`Self::give_back`]. The buffers then
    /// stay given back, and the call can be made again.
    pub fn take_back(&self, mut buffers: impl BufferSet) -> Result<()> {
        self.raw_unless_capturing("taking memory back")?;
        let (scratch, mut was_mapped) = (self.scratch(), false);
        let map_scratch = || scratch.take_back().map(|is_new| was_mapped = is_new);
        let outcome = storage::take_back(self.device(), writable(&mut buffers), map_scratch);
        if outcome.is_err() && was_mapped {
            scratch.give_back()?;
        }
        outcome
    }
}

fn writable(set: &mut impl BufferSet) -> Vec<&mut Storage> {
    let storage = |target| if let Target::Write(storage) = target { Some(storage) } else { None };
    BufferVisitor::list(set).into_iter().filter_map(storage).collect()
}
