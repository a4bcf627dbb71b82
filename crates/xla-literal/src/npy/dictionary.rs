//! The Python dictionary in a `.npy` header. NumPy allows these three keys, and no other.

use crate::error::{Excerpt, unsupported};
use crate::shape::check_rank;
use crate::{Error, Result};

pub(super) struct Dictionary<'a> {
    pub descr: &'a str,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

impl<'a> Dictionary<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let text = text.trim();
        let malformed =
            |fault: &str| Error::invalid(format!("the .npy header {fault}: {}", Excerpt(text)));
        let no_dictionary = || malformed("is not a Python dictionary");
        let invalid = |key: &str| malformed(&format!("has no valid '{key}'"));

        let entries = text.strip_prefix('{').and_then(|text| text.strip_suffix('}'));
        let mut rest = Cursor(entries.ok_or_else(no_dictionary)?);
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        while !rest.is_at_end() {
            let key = rest.string().filter(|_| rest.take(":")).ok_or_else(no_dictionary)?;
            let invalid = || invalid(key);
            match key {
                "descr" if rest.0.trim_start().starts_with('[') => {
                    let fields = rest.0.rfind(']').map_or(rest.0, |end| &rest.0[..=end]);
                    return Err(unsupported(format!(
                        "the structured dtype {} has no XLA element type: save each field as an array",
                        Excerpt(fields.trim_start())
                    )));
                }
                "descr" => descr = Some(rest.string().ok_or_else(invalid)?),
                "fortran_order" => fortran_order = Some(rest.boolean().ok_or_else(invalid)?),
                "shape" => {
                    let dims = rest.between('(', ')').ok_or_else(invalid)?.trim();
                    check_rank(dims.split_terminator(',').count())?;
                    let is_tuple = dims.is_empty() || dims.contains(',');
                    let dims: Option<_> = dims.split_terminator(',').map(dimension).collect();
                    shape = Some(dims.filter(|_| is_tuple).ok_or_else(invalid)?);
                }
                _ => return Err(malformed("holds more than a dtype, an order and a shape")),
            }
            if !rest.take(",") && !rest.is_at_end() {
                return Err(no_dictionary());
            }
        }
        Ok(Self {
            descr: descr.ok_or_else(|| invalid("descr"))?,
            fortran_order: fortran_order.ok_or_else(|| invalid("fortran_order"))?,
            shape: shape.ok_or_else(|| invalid("shape"))?,
        })
    }
}

/// Python 2 wrote dimensions as `3L`, and NumPy still reads those files.
fn dimension(text: &str) -> Option<usize> {
    let text = text.trim();
    text.strip_suffix('L').unwrap_or(text).parse().ok()
}

/// The text that is left. Each method skips blanks first.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn is_at_end(&self) -> bool {
        self.0.trim_start().is_empty()
    }

    fn take(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn between(&mut self, open: char, close: char) -> Option<&'a str> {
        let inside;
        (inside, self.0) = self.0.trim_start().strip_prefix(open)?.split_once(close)?;
        Some(inside)
    }

    fn string(&mut self) -> Option<&'a str> {
        self.between('\'', '\'').or_else(|| self.between('"', '"'))
    }

    fn boolean(&mut self) -> Option<bool> {
        self.take("True").then_some(true).or_else(|| self.take("False").then_some(false))
    }
}
