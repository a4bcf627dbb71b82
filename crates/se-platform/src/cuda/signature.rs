//! Reads the parameter sizes of each kernel from PTX text.
//!
//! The driver judges whether the text is valid. A kernel that this cannot make sense of is left
//! out, and the driver is asked about it instead.

use std::collections::HashMap;
use std::iter::Peekable;

pub(super) fn read(ptx: &str) -> HashMap<String, Vec<usize>> {
    let mut tokens = Tokens(ptx).peekable();
    let mut signatures = HashMap::new();
    while tokens.any(|token| token == ".entry") {
        if let Some(name) = tokens.next_if(|token| is_name(token))
            && let Some(sizes) = parameters(&mut tokens)
        {
            signatures.insert(name.to_owned(), sizes);
        }
    }
    signatures
}

fn parameters(tokens: &mut Peekable<Tokens<'_>>) -> Option<Vec<usize>> {
    let mut sizes = Vec::new();
    if tokens.next_if_eq(&"(").is_none() {
        // With no list, the body or a directive such as `.maxntid` comes next.
        return tokens.peek()?.starts_with(['{', '.']).then_some(sizes);
    }
    if tokens.next_if_eq(&")").is_some() {
        return Some(sizes);
    }
    loop {
        sizes.push(parameter(tokens)?);
        if tokens.next_if(|token| matches!(*token, "," | ")"))? == ")" {
            return Some(sizes);
        }
    }
}

fn parameter(tokens: &mut Peekable<Tokens<'_>>) -> Option<usize> {
    tokens.next_if_eq(&".param")?;
    let (mut element, mut count) = (None, 1usize);
    while let Some(qualifier) = tokens.next_if(|token| token.starts_with('.') && *token != ".entry")
    {
        match qualifier {
            ".align" => _ = number(tokens)?,
            ".ptr" | ".global" | ".shared" | ".const" | ".local" => {}
            _ if element.is_none() => element = Some(type_size(qualifier)?),
            _ => return None,
        }
    }
    tokens.next_if(|token| is_name(token))?;
    if tokens.next_if_eq(&"[").is_some() {
        count = number(tokens)?;
        tokens.next_if_eq(&"]")?;
    }
    element?.checked_mul(count)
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

fn number(tokens: &mut Peekable<Tokens<'_>>) -> Option<usize> {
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

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%')
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| is_word_character(c) && !c.is_ascii_digit())
}

/// Words, directives with their dot, whole strings and single marks. Comments are dropped.
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let mut text = self.0.trim_start();
        while let Some(end) = [("//", "\n"), ("/*", "*/")]
            .into_iter()
            .find_map(|(start, end)| text.starts_with(start).then_some(end))
        {
            text = text[2..].split_once(end).map_or("", |(_, rest)| rest).trim_start();
        }
        self.0 = text;
        let first = text.chars().next()?;
        let rest = &text[first.len_utf8()..];
        let rest = match first {
            '"' => rest.split_once(['"', '\n']).map_or("", |(_, rest)| rest),
            _ if first == '.' || is_word_character(first) => {
                rest.trim_start_matches(is_word_character)
            }
            _ => rest,
        };
        self.0 = rest;
        Some(&text[..text.len() - rest.len()])
    }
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
