//! Splits PTX into its top-level declarations and definitions, without decoding them.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Extern,
    /// `.weak` or `.common`: any other definition may take its place.
    Weak,
    Visible,
    Private,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Kernel,
    Function,
    Variable,
    /// Anything else, such as `.version`, `.file` or `.section`.
    Directive,
}

pub struct Item<'a> {
    pub sort: Sort,
    pub linkage: Linkage,
    /// A directive's is its own, with the dot.
    pub name: &'a str,
    /// Its text, with the space and comments that come before it.
    pub tokens: Vec<&'a str>,
}

impl Item<'_> {
    pub fn is_definition(&self) -> bool {
        match self.sort {
            Sort::Kernel | Sort::Function => self.tokens.last() == Some(&"}"),
            Sort::Variable => self.linkage != Linkage::Extern,
            Sort::Directive => false,
        }
    }
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_$%".contains(letter)
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|letter| is_word(letter) && !char::is_ascii_digit(&letter))
}

pub fn is_blank(token: &str) -> bool {
    token.starts_with(char::is_whitespace) || token.starts_with("//") || token.starts_with("/*")
}

/// Words, with their leading dot if any, strings, comments, runs of space, and single characters.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let (skip, rest) = (first.len_utf8(), &text[first.len_utf8()..]);
        let len = match first {
            '/' if rest.starts_with('/') => rest.find('\n'),
            '/' if rest.starts_with('*') => rest[1..].find("*/").map(|at| at + 3),
            '"' => rest.find('"').map(|at| at + 1),
            _ if first == '.' || is_word(first) => rest.find(|letter| !is_word(letter)),
            _ if first.is_whitespace() => rest.find(|letter: char| !letter.is_whitespace()),
            _ => Some(0),
        };
        let token;
        (token, text) = text.split_at(skip + len.unwrap_or(rest.len()));
        Some(token)
    })
}

/// Malformed text gives items too, which the interpreter then refuses.
pub fn items(text: &str) -> Vec<Item<'_>> {
    let (mut items, mut tokens) = (Vec::new(), tokens(text).peekable());
    while tokens.peek().is_some() {
        let mut item =
            Item { sort: Sort::Directive, linkage: Linkage::Private, name: "", tokens: Vec::new() };
        let mut depth = 0_usize;
        while let Some(token) = tokens.next() {
            item.tokens.push(token);
            match token {
                "(" | "{" => depth += 1,
                ")" | "}" => depth = depth.saturating_sub(1),
                _ if depth > 0 || !item.name.is_empty() => {}
                ".extern" => item.linkage = Linkage::Extern,
                ".weak" | ".common" => item.linkage = Linkage::Weak,
                ".visible" => item.linkage = Linkage::Visible,
                ".entry" => item.sort = Sort::Kernel,
                ".func" => item.sort = Sort::Function,
                ".global" | ".const" | ".shared" | ".tex" => item.sort = Sort::Variable,
                _ if item.sort == Sort::Directive && !is_blank(token) => item.name = token,
                _ if is_name(token) => item.name = token,
                _ => {}
            }
            let has_ended = match item.name {
                // These have no semicolon, so they end where the next item begins.
                ".version" | ".target" | ".address_size" | ".file" => {
                    let is_next = |next: &&str| {
                        next.strip_prefix('.').is_some_and(|it| it.starts_with(char::is_alphabetic))
                    };
                    tokens.peek().is_some_and(is_next)
                }
                _ => depth == 0 && (token == ";" || token == "}" && item.sort != Sort::Variable),
            };
            if has_ended {
                break;
            }
        }
        items.push(item);
    }
    items
}

pub fn managed_variables(text: &str) -> BTreeSet<&str> {
    let items = if text.contains(".managed") { items(text) } else { Vec::new() };
    let is_managed = |it: &&Item<'_>| it.sort == Sort::Variable && it.tokens.contains(&".managed");
    items.iter().filter(is_managed).map(|item| item.name).collect()
}
