//! One key's figures, ready to be shown.

use super::keys::Key;

pub struct Row {
    pub key: &'static Key,
    pub ours: String,
    pub baseline: String,
    pub ratio: f64,
    pub others: Vec<Other>,
    /// Ours and the baseline's.
    pub calls: Option<[f64; 2]>,
    pub is_met: bool,
}

/// Something else that did the same work.
pub struct Other {
    pub name: String,
    pub figure: String,
    /// Its time over the baseline's.
    pub ratio: f64,
}

impl Row {
    pub fn new(key: &'static Key, ours: String, baseline: String, ratio: f64) -> Self {
        let is_met = key.target.is_met_by(ratio);
        Self { key, ours, baseline, ratio, others: Vec::new(), calls: None, is_met }
    }
}
