//! Writing device memory with no staging, where it is the process's own.

use std::thread;

use se_base::sync::Mutex;
use se_platform::{PlatformKind, Result};

use super::{Activity, Mode, Stream};
use crate::ViewMut;
use crate::storage::Use;

/// Short enough to stay in a core's cache between being zeroed and being filled.
const PIECE_BYTES: usize = 256 << 10;

/// A thread takes a huge page at a time, since two that fault on one would each have it cleared.
const SHARE_BYTES: usize = 2 << 20;

impl Stream {
    /// Has `fill` write `to` now and where it lies, if that is possible, and says whether it was. It is
    /// on the host platform, while neither this stream nor the buffer has work.
    ///
    /// Up to `threads` threads call `fill`, with an offset into `to` and the bytes from there on. Offsets
    /// are multiples of 256. Unless all of `to` had been written, by work that succeeded, the bytes are zero.
    ///
    /// # Errors
    /// Those of `fill`, after which `to` counts as unwritten, and as [`Self::fill`].
    pub fn try_write_in_place(
        &self,
        to: ViewMut<'_, u8>,
        threads: usize,
        fill: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<bool> {
        let is_host = self.device().executor().platform().kind() == PlatformKind::Host;
        let is_live = matches!(self.0.mode, Mode::Live { .. });
        if !is_host || !is_live || to.is_empty() || !self.is_idle()? {
            return Ok(false);
        }
        let (start, len) = (to.address(), to.len());
        let mut is_stale = !to.storage.written.gaps(&to.range).is_empty();
        let (mut uses, mut is_free) = ([Use::filling(to.storage, to.range)], true);
        uses[0].try_each_dependency(|fence, _| {
            is_free &= fence.timeline.query(fence.number)?;
            // A write that failed or was skipped left whatever was there.
            is_stale |= fence.outcome().is_err();
            Ok(())
        })?;
        if !is_free {
            return Ok(false);
        }
        self.submit_many(Activity::Upload { bytes: len }, &mut uses, |_| {
            // SAFETY: `submit_many` has checked that the host device has this memory, which is
            // initialized. All work on it is over, and more needs the borrow that we hold.
            let bytes = unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), len) };
            for_each_piece(bytes, threads, |offset, piece| {
                if is_stale {
                    piece.fill(0);
                }
                fill(offset, piece)
            })
        })?;
        Ok(true)
    }
}

fn for_each_piece(
    bytes: &mut [u8],
    threads: usize,
    visit: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    let first_len = (bytes.as_ptr().addr().wrapping_neg() % SHARE_BYTES) & !255;
    let (first, rest) = bytes.split_at_mut(first_len.min(bytes.len()));
    let rest = rest.chunks_mut(SHARE_BYTES).zip((first_len..).step_by(SHARE_BYTES));
    let shares = Mutex::new([(first, 0)].into_iter().chain(rest));
    let outcome = Mutex::new(Ok(()));
    let work = || {
        let visited = std::iter::from_fn(|| shares.lock().next())
            .flat_map(|(bytes, at)| bytes.chunks_mut(PIECE_BYTES).zip((at..).step_by(PIECE_BYTES)))
            .try_for_each(|(piece, offset)| visit(offset, piece));
        if visited.is_err() {
            *outcome.lock() = visited;
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system refuses a thread, the others take its pages.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    outcome.into_inner()
}
