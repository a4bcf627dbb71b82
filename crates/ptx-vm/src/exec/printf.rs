//! Formats the text of a device-side `printf`.

use super::{Outcome, stop};
use crate::FaultKind;
use crate::bits::{ones, sign_extend};

/// Strings are cut off here, and so are widths and precisions.
const LONGEST_TEXT: usize = 1 << 14;
/// CUDA prints no more arguments than this.
const MOST_ARGUMENTS: i32 = 32;

/// Reads a number of the given size from a generic address.
pub type Read<'a> = dyn FnMut(u64, usize) -> Outcome<u64> + 'a;

/// The bytes before the NUL at `address`, up to `limit` of them.
pub fn string(read: &mut Read<'_>, address: u64, limit: usize) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < limit.min(LONGEST_TEXT) {
        match read(address.wrapping_add(bytes.len() as u64), 1)? {
            0 => break,
            byte => bytes.push(byte as u8),
        }
    }
    Ok(bytes)
}

/// The text, and what `printf` returns: the number of arguments used.
pub fn format(
    read: &mut Read<'_>,
    format: u64,
    arguments: u64,
    thread: usize,
) -> Outcome<(String, i32)> {
    if format == 0 {
        return Ok((String::new(), -1));
    }
    let format = string(read, format, usize::MAX)?;
    let mut printer = Printer { read, rest: &format, next_argument: arguments, count: 0, thread };
    let mut text = Vec::new();
    while let Some((&byte, rest)) = printer.rest.split_first() {
        printer.rest = rest;
        if byte != b'%' || printer.eat(b"%").is_some() || printer.count >= MOST_ARGUMENTS {
            text.push(byte);
        } else {
            text.extend(printer.conversion()?);
        }
    }
    Ok((String::from_utf8_lossy(&text).into_owned(), printer.count))
}

struct Printer<'a, 'r> {
    read: &'a mut Read<'r>,
    rest: &'a [u8],
    next_argument: u64,
    count: i32,
    thread: usize,
}

impl Printer<'_, '_> {
    fn eat(&mut self, among: &[u8]) -> Option<u8> {
        let (&byte, rest) = self.rest.split_first().filter(|(byte, _)| among.contains(byte))?;
        self.rest = rest;
        Some(byte)
    }

    fn argument(&mut self, size: usize) -> Outcome<u64> {
        let padding = self.next_argument.wrapping_neg() % size as u64;
        let address = self.next_argument.wrapping_add(padding);
        self.next_argument = address.wrapping_add(size as u64);
        self.count += 1;
        (self.read)(address, size)
    }

    /// A width or precision.
    fn number(&mut self) -> Outcome<i64> {
        let most = LONGEST_TEXT as i64;
        if self.eat(b"*").is_some() {
            return Ok(sign_extend(self.argument(4)?, 32).clamp(-most, most));
        }
        let digits = std::iter::from_fn(|| self.eat(b"0123456789"));
        Ok(digits.fold(0, |number, digit| (number * 10 + i64::from(digit - b'0')).min(most)))
    }

    /// Formats what follows a `%`.
    fn conversion(&mut self) -> Outcome<Vec<u8>> {
        let flags: Vec<u8> = std::iter::from_fn(|| self.eat(b"-+ #0")).collect();
        let has = |flag| flags.contains(&flag);
        let width = self.number()?;
        let precision =
            if self.eat(b".").is_some() { usize::try_from(self.number()?).ok() } else { None };
        let bits = std::iter::from_fn(|| self.eat(b"hlzjt")).fold(32, |bits, size| match size {
            b'h' => (bits / 2).max(8),
            _ => 64,
        });
        let Some(kind) = self.eat(b"diuoxXpcsfFeEgGaA") else {
            let found = self
                .rest
                .first()
                .copied()
                .map_or(String::new(), |byte| byte.escape_ascii().to_string());
            return Err(stop(
                FaultKind::Unsupported,
                self.thread,
                format!("`%{found}` in a printf is not supported"),
            ));
        };
        let sign = |negative| match negative {
            true => "-",
            false if has(b'+') => "+",
            false if has(b' ') => " ",
            false => "",
        };

        let (mut prefix, mut body, pads_with_zeros) = match kind {
            b'c' => (String::new(), vec![self.argument(4)? as u8], false),
            b's' => match self.argument(8)? {
                0 => (String::new(), b"(null)".to_vec(), false),
                address => (
                    String::new(),
                    string(self.read, address, precision.unwrap_or(usize::MAX))?,
                    false,
                ),
            },
            b'p' => ("0x".to_owned(), format!("{:x}", self.argument(8)?).into_bytes(), true),
            b'd' | b'i' => {
                let value = sign_extend(self.argument(if bits == 64 { 8 } else { 4 })?, bits);
                let digits = integer(value.unsigned_abs(), kind, precision);
                (sign(value < 0).to_owned(), digits.into_bytes(), precision.is_none())
            }
            b'u' | b'o' | b'x' | b'X' => {
                let value = self.argument(if bits == 64 { 8 } else { 4 })? & ones(bits);
                let digits = integer(value, kind, precision);
                let prefix = match kind {
                    b'o' if has(b'#') && !digits.starts_with('0') => "0",
                    b'x' | b'X' if has(b'#') && value != 0 => "0x",
                    _ => "",
                };
                (prefix.to_owned(), digits.into_bytes(), precision.is_none())
            }
            _ => {
                let value = f64::from_bits(self.argument(8)?);
                let kind = kind.to_ascii_lowercase();
                let radix = if kind == b'a' && value.is_finite() { "0x" } else { "" };
                let digits = float(value.abs(), kind, precision, has(b'#'));
                (
                    sign(value.is_sign_negative()).to_owned() + radix,
                    digits.into_bytes(),
                    value.is_finite(),
                )
            }
        };
        if kind.is_ascii_uppercase() {
            prefix.make_ascii_uppercase();
            body.make_ascii_uppercase();
        }
        let padding = (width.unsigned_abs() as usize).saturating_sub(prefix.len() + body.len());
        let (prefix, spaces) = (prefix.into_bytes(), vec![b' '; padding]);
        Ok(if has(b'-') || width < 0 {
            [prefix, body, spaces].concat()
        } else if has(b'0') && pads_with_zeros {
            [prefix, vec![b'0'; padding], body].concat()
        } else {
            [spaces, prefix, body].concat()
        })
    }
}

fn integer(value: u64, kind: u8, precision: Option<usize>) -> String {
    let least = precision.unwrap_or(1);
    match kind {
        _ if value == 0 && least == 0 => String::new(),
        b'o' => format!("{value:0least$o}"),
        b'x' | b'X' => format!("{value:0least$x}"),
        _ => format!("{value:0least$}"),
    }
}

/// `value`, which is not negative, as `%f`, `%e`, `%g` or `%a` writes it.
fn float(value: f64, kind: u8, precision: Option<usize>, keeps_point: bool) -> String {
    if !value.is_finite() {
        return if value.is_nan() { "nan" } else { "inf" }.to_owned();
    }
    let scientific = |decimals: usize| {
        let text = format!("{value:.decimals$e}");
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        (digits.to_owned(), exponent.parse::<i32>().unwrap_or(0))
    };
    let with_exponent = |(digits, exponent): (String, i32)| (digits, format!("e{exponent:+03}"));
    let decimals = precision.unwrap_or(6);
    let (mut digits, suffix) = match kind {
        b'f' => (format!("{value:.decimals$}"), String::new()),
        b'e' => with_exponent(scientific(decimals)),
        b'a' => hexadecimal(value, precision),
        _ => match scientific(decimals.max(1) - 1) {
            (_, exponent) if (-4..decimals.max(1) as i32).contains(&exponent) => (
                format!("{value:.*}", (decimals.max(1) as i32 - 1 - exponent) as usize),
                String::new(),
            ),
            parts => with_exponent(parts),
        },
    };
    let trims = (kind == b'g' && !keeps_point) || (kind == b'a' && precision.is_none());
    if trims && digits.contains('.') {
        digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
    }
    if keeps_point && !digits.contains('.') {
        digits.push('.');
    }
    digits + &suffix
}

fn hexadecimal(value: f64, precision: Option<usize>) -> (String, String) {
    let (biased, wanted) = ((value.to_bits() >> 52) as i32, precision.unwrap_or(13));
    let exponent = if value == 0.0 { 0 } else { biased.max(1) - 1023 };
    let significand = value.to_bits() & ones(52) | u64::from(biased != 0) << 52;
    let kept = wanted.min(13);
    let rounded = (significand as f64 / (1u64 << (52 - 4 * kept)) as f64).round_ties_even() as u64;
    let mut digits = format!("{rounded:0width$x}", width = kept + 1) + &"0".repeat(wanted - kept);
    if wanted > 0 {
        digits.insert(1, '.');
    }
    (digits, format!("p{exponent:+}"))
}
