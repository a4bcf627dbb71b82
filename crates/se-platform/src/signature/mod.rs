//! Reads what PTX text says about each kernel's parameters.
//!
//! Unlike `ptx-vm`'s parser, this refuses nothing, since the driver accepts more than that does. A
//! kernel that it cannot make sense of is left out, and the driver is asked about it instead.

mod accesses;
mod check;
mod tokens;

use std::collections::HashMap;
use std::sync::OnceLock;

pub(crate) use self::check::check_sizes;
use self::tokens::{Tokens, is_name};
use crate::{Error, Result};

/// The text of a module. It has no NUL, and no driver takes it for a binary image.
pub(crate) struct PtxText {
    text: Box<str>,
    signatures: OnceLock<HashMap<String, Signature>>,
}

struct Signature {
    parameters: Vec<PtxParameter>,
    /// Where in the text the parameter list ends.
    body: usize,
}

struct PtxParameter {
    name: Box<str>,
    /// Such as `.u32`. For an array, that of its elements.
    ty: Box<str>,
    size: usize,
    alignment: usize,
    /// Compilers write a struct as an array of bytes.
    is_array: bool,
    /// Whether it is marked `.ptr`. Not every pointer is.
    is_pointer: bool,
}

impl PtxText {
    pub(crate) fn new(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        if text.is_empty() {
            return Err(Error::invalid("the module is empty"));
        }
        // The driver would follow a binary header's offsets past the end of the text.
        if text.starts_with(|c: char| c.is_control() && !c.is_whitespace()) {
            return Err(Error::invalid("that is a binary image, such as a cubin, not PTX text"));
        }
        match text.find('\0') {
            Some(at) => Err(Error::invalid(format_args!("the PTX text has a NUL at byte {at}"))),
            None => Ok(Self { text: text.into(), signatures: OnceLock::new() }),
        }
    }

    #[cfg(feature = "ptx")]
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    #[cfg(any(feature = "cuda", test))]
    pub(crate) fn parameter_sizes(&self, kernel: &str) -> Option<Vec<usize>> {
        Some(self.signature(kernel)?.parameters.iter().map(|it| it.size).collect())
    }

    fn signature(&self, kernel: &str) -> Option<&Signature> {
        self.signatures.get_or_init(|| signatures(&self.text)).get(kernel)
    }
}

fn signatures(ptx: &str) -> HashMap<String, Signature> {
    let (mut tokens, mut signatures) = (Tokens(ptx), HashMap::new());
    while tokens.any(|token| token == ".entry") {
        if let Some(name) = tokens.next_if(is_name)
            && let Some(parameters) = parameters(&mut tokens)
        {
            let body = ptx.len() - tokens.0.len();
            signatures.insert(name.to_owned(), Signature { parameters, body });
        }
    }
    signatures
}

fn parameters(tokens: &mut Tokens<'_>) -> Option<Vec<PtxParameter>> {
    let mut all = Vec::new();
    if !tokens.eat("(") {
        // With no list, the body or a directive such as `.maxntid` comes next.
        return tokens.clone().next()?.starts_with(['{', '.']).then_some(all);
    }
    if tokens.eat(")") {
        return Some(all);
    }
    loop {
        all.push(parameter(tokens)?);
        if tokens.next_if(|token| matches!(token, "," | ")"))? == ")" {
            return Some(all);
        }
    }
}

fn parameter(tokens: &mut Tokens<'_>) -> Option<PtxParameter> {
    tokens.eat(".param").then_some(())?;
    let (mut ty, mut alignment, mut is_pointer) = (None, None, false);
    while let Some(qualifier) = tokens.next_if(|token| token.starts_with('.') && token != ".entry")
    {
        match qualifier {
            // After `.ptr`, it is the alignment of what is pointed at.
            ".align" => alignment = Some(number(tokens)?).filter(|_| !is_pointer),
            ".ptr" => is_pointer = true,
            ".global" | ".shared" | ".const" | ".local" => {}
            _ if ty.is_none() => ty = Some(qualifier),
            _ => return None,
        }
    }
    let (name, ty) = (tokens.next_if(is_name)?, ty?);
    let (element, is_array) = (type_size(ty)?, tokens.eat("["));
    let count = if is_array { number(tokens).filter(|_| tokens.eat("]"))? } else { 1 };
    let (size, alignment) = (element.checked_mul(count)?, alignment.unwrap_or(element));
    Some(PtxParameter { name: name.into(), ty: ty.into(), size, alignment, is_array, is_pointer })
}

fn type_size(name: &str) -> Option<usize> {
    Some(match name {
        ".b8" | ".u8" | ".s8" => 1,
        ".b16" | ".u16" | ".s16" | ".f16" => 2,
        ".b32" | ".u32" | ".s32" | ".f32" | ".f16x2" => 4,
        ".b64" | ".u64" | ".s64" | ".f64" => 8,
        ".b128" => 16,
        _ => return None,
    })
}

fn number(tokens: &mut Tokens<'_>) -> Option<usize> {
    let token = tokens.next_if(|token| token.starts_with(|c: char| c.is_ascii_digit()))?;
    let digits = token.strip_suffix('U').unwrap_or(token);
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    usize::from_str_radix(digits, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const AWKWARD: &str = r#"
        .version 8.0 .target sm_75 .address_size 64
        .file 1 "/src/*/.entry in_a_string(.param .u8 a)"
        // .entry in_a_comment(.param .u8 a)
        /* .entry in_a_block(.param .u8 a) */
        .func (.param .b32 out) helper(.param .b64 in) { ret; }
        .visible .entry /* é */ scalars(.param .u8 a, .param .s16 b, // .param .u64 gone,
            .param .f32 c, .param .f64 d) { ret; }
        .entry pointers(.param .u64 .ptr .global .align 16 a, .param.u64.ptr.align 1 b) { ret; }
        .entry $arrays(.param .align 8 .b8 a[24], .param .u32 b[0x10], .param .b16 c[020U]) { ret; }
        .entry none() { ret; }
        .entry bare .maxntid 1, 1, 1 { ret; }
        .entry opaque(.param .texref a) { ret; }
    "#;

    fn read(ptx: &str) -> HashMap<String, Vec<usize>> {
        let text = PtxText { text: ptx.into(), signatures: OnceLock::new() };
        let sizes = |name: String| {
            // Reading the body must not panic either.
            text.check_types(&name, &[]).unwrap();
            (name.clone(), text.parameter_sizes(&name).unwrap())
        };
        signatures(ptx).into_keys().map(sizes).collect()
    }

    fn expected() -> HashMap<String, Vec<usize>> {
        let kernels: [(&str, &[usize]); 5] = [
            ("scalars", &[1, 2, 4, 8]),
            ("pointers", &[8, 8]),
            ("$arrays", &[24, 64, 32]),
            ("none", &[]),
            ("bare", &[]),
        ];
        kernels.into_iter().map(|(name, sizes)| (name.into(), sizes.into())).collect()
    }

    #[test]
    fn reads_every_form_of_parameter() {
        assert_eq!(read(AWKWARD), expected());
    }

    #[test]
    fn a_size_that_overflows_is_unknown() {
        assert!(read(".entry k(.param .u64 a[0x4000000000000000]) {}").is_empty());
    }

    #[test]
    fn truncated_text_never_gives_a_short_signature() {
        for end in (0..AWKWARD.len()).filter(|&end| AWKWARD.is_char_boundary(end)) {
            for (name, sizes) in read(&AWKWARD[..end]) {
                assert_eq!(Some(&sizes), expected().get(&name), "{name}, cut at {end}");
            }
        }
    }

    #[test]
    fn damage_neither_panics_nor_spreads_to_other_kernels() {
        let pieces: Vec<_> =
            Tokens(AWKWARD).chain(["/*", "//", "\"", "\0", "é", "0x", "\n"]).collect();
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = AWKWARD.to_owned();
            for _ in 0..random.usize(1..8) {
                let start = text.floor_char_boundary(random.usize(..=text.len()));
                let end = text.floor_char_boundary(start + random.usize(..12));
                text.replace_range(start..end, pieces[random.usize(..pieces.len())]);
            }
            // The lines between close whatever comment or string the damage opened.
            let text = format!(
                ".entry before(.param .u16 a) {{}}\n{text}\n*/\n.entry after(.param .u8 a[3])"
            );
            let signatures = read(&text);
            assert_eq!(
                (&signatures["before"][..], &signatures["after"][..]),
                (&[2][..], &[3][..]),
                "seed {seed}"
            );
        }
    }
}
