//! Converts between a file's byte order and the host's.

use std::borrow::Cow;

use crate::ElementType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// Converts from this order to the host's, or back: the two are the same swap.
    pub fn convert(self, element_type: ElementType, bytes: &mut [u8]) {
        match element_type.word_size() {
            _ if self == Self::NATIVE => {}
            2 => swap_each(bytes, |word| u16::from_be_bytes(word).to_le_bytes()),
            4 => swap_each(bytes, |word| u32::from_be_bytes(word).to_le_bytes()),
            8 => swap_each(bytes, |word| u64::from_be_bytes(word).to_le_bytes()),
            _ => {}
        }
    }

    /// Native elements in this order, borrowed if it is the host's.
    pub fn encode(self, element_type: ElementType, bytes: &[u8]) -> Cow<'_, [u8]> {
        let mut bytes = Cow::Borrowed(bytes);
        if self != Self::NATIVE {
            self.convert(element_type, bytes.to_mut());
        }
        bytes
    }
}

fn swap_each<const N: usize>(bytes: &mut [u8], swap: impl Fn([u8; N]) -> [u8; N]) {
    for word in bytes.as_chunks_mut().0 {
        *word = swap(*word);
    }
}
