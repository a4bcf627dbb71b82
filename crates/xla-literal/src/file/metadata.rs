//! The free-form text of a safetensors file.

use std::{collections::BTreeMap, fmt, sync::OnceLock};

/// Ends each key and each value. UTF-8 never has this byte.
const END: u8 = 0xff;

/// A map takes ten times the room of short entries, so it is built only for a caller who asks.
#[derive(Clone, Default)]
pub(crate) struct Metadata {
    packed: Vec<u8>,
    map: OnceLock<BTreeMap<String, String>>,
}

impl Metadata {
    #[cfg(feature = "safetensors")]
    pub fn push(&mut self, key: &str, value: &str) {
        self.packed.reserve(key.len() + value.len() + 2);
        for text in [key, value] {
            self.packed.extend_from_slice(text.as_bytes());
            self.packed.push(END);
        }
    }

    pub fn as_map(&self) -> &BTreeMap<String, String> {
        self.map.get_or_init(|| {
            let mut texts = self.packed.split(|&byte| byte == END).map(String::from_utf8_lossy);
            let mut map = BTreeMap::new();
            while let (Some(key), Some(value)) = (texts.next(), texts.next()) {
                map.insert(key.into(), value.into());
            }
            map
        })
    }
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        self.as_map() == other.as_map()
    }
}

impl Eq for Metadata {}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_map().fmt(f)
    }
}
