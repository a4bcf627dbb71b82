//! Cuts PTX text into tokens.

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%')
}

pub(super) fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| is_word_character(c) && !c.is_ascii_digit())
}

/// Words, directives with their dot, whole strings and single marks. Comments are dropped.
#[derive(Clone)]
pub(super) struct Tokens<'a>(pub(super) &'a str);

impl<'a> Tokens<'a> {
    pub(super) fn next_if(&mut self, accept: impl FnOnce(&str) -> bool) -> Option<&'a str> {
        let mut ahead = self.clone();
        ahead.next().filter(|token| accept(token)).inspect(|_| *self = ahead)
    }

    /// Takes the next token if it is `expected`.
    pub(super) fn eat(&mut self, expected: &str) -> bool {
        self.next_if(|token| token == expected).is_some()
    }

    pub(super) fn skip_line(&mut self) {
        self.0 = self.0.split_once('\n').map_or("", |(_, rest)| rest);
    }
}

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
