//! One key's figures, ready to be shown.

use super::keys::Key;

pub struct Row {
    pub key: &'static Key,
    pub ours: String,
    pub baseline: String,
    pub ratio: f64,
    /// What else did the same work: each one's name and figure.
    pub others: Vec<(String, String)>,
    /// Ours and the baseline's.
    pub calls: Option<[u64; 2]>,
    pub is_met: bool,
}

impl Row {
    pub fn new(key: &'static Key, ours: String, baseline: String, ratio: f64) -> Self {
        let is_met = key.target.is_met_by(ratio);
        Self { key, ours, baseline, ratio, others: Vec::new(), calls: None, is_met }
    }
}
