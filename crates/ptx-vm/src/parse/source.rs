//! The `.file` and `.loc` directives, which tie instructions to the source that they came from.

use std::collections::HashMap;
use std::num::NonZeroU32;

use super::Parser;
use super::lexer::Token;
use crate::error::Parsed;
use crate::ir::SourceLine;

/// A file's number, a line and a column.
type Position = [u32; 3];

/// Within one function.
#[derive(Default)]
pub struct Locations {
    pub current: Option<SourceLine>,
    /// What each inlined position was last reported as.
    inlined: HashMap<Position, Position>,
}

impl<'a> Parser<'a> {
    /// The numbers and strings up to the end of the line.
    fn rest_of_line(&mut self) -> Parsed<(Vec<u32>, Option<&'a str>)> {
        let (line, mut numbers, mut text) = (self.lexer.line(), Vec::new(), None);
        while self.lexer.line() == line {
            match self.lexer.advance()? {
                Token::Number(number) => numbers.extend(number.parse::<u32>()),
                Token::Text(found) => text = Some(found),
                Token::End => break,
                _ => {}
            }
        }
        Ok((numbers, text))
    }

    pub(super) fn file(&mut self) -> Parsed<()> {
        if let (numbers, Some(name)) = self.rest_of_line()?
            && let Some(&number) = numbers.first()
        {
            self.program.files.insert(number, name.to_owned());
        }
        Ok(())
    }

    /// Code inlined from another file, such as a toolkit's header, is put down to its caller's line.
    pub(super) fn location(&mut self) -> Parsed<()> {
        let (numbers, _) = self.rest_of_line()?;
        let locations = &mut self.locals.locations;
        let Some((&own, rest)) = numbers.split_first_chunk::<3>() else { return Ok(()) };
        let caller =
            rest.last_chunk().map(|caller| *locations.inlined.get(caller).unwrap_or(caller));
        let position @ [file, line, _] = caller.filter(|caller| caller[0] != own[0]).unwrap_or(own);
        if caller.is_some() {
            locations.inlined.insert(own, position);
        }
        locations.current =
            NonZeroU32::new(line).map(|line| SourceLine { file, line }).or(locations.current);
        Ok(())
    }
}
