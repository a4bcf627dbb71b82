//! Parses XLA's shape text.

use std::str::FromStr;

use super::{ArrayShape, Layout, MAX_SIZE, Shape, layout::check_rank, tuple::check_nesting};
use crate::{
    ElementType, Error, Result,
    error::{Excerpt, invalid_shape, unsupported},
};

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { text, rest: text, nodes: 0 };
        parser.skip_blanks()?;
        let shape = parser.shape(0)?;
        if !parser.rest.is_empty() {
            return Err(parser.expected("the end of the text"));
        }
        Ok(shape)
    }
}

impl FromStr for ArrayShape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<Shape>()?.try_into()
    }
}

/// Between calls, `rest` starts at an item: blanks and comments are skipped after each one.
struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    nodes: usize,
}

impl<'a> Parser<'a> {
    fn shape(&mut self, depth: usize) -> Result<Shape> {
        if self.eat("(")? {
            return self.tuple(depth + 1);
        }
        match self.take_while(|c| c.is_ascii_alphanumeric() || c == '_')? {
            "" => Err(self.expected("an element type or '('")),
            "opaque" => Err(unsupported("opaque shapes are not supported")),
            "token" => {
                self.require("[")?;
                self.require("]")?;
                Ok(Shape::Token)
            }
            name => self.array(name.parse()?).map(Shape::Array),
        }
    }

    fn tuple(&mut self, depth: usize) -> Result<Shape> {
        check_nesting(depth, self.nodes)?;
        let mut elements = Vec::new();
        while !self.eat(")")? {
            if !elements.is_empty() && !self.eat(",")? {
                return Err(self.expected("',' or ')'"));
            }
            self.nodes += 1;
            check_nesting(depth, self.nodes)?;
            elements.push(self.shape(depth)?);
        }
        Shape::tuple(elements)
    }

    fn array(&mut self, element_type: ElementType) -> Result<ArrayShape> {
        self.require("[")?;
        let (dims, is_dynamic): (Vec<_>, Vec<_>) =
            self.list(Self::dimension, &[']'])?.into_iter().unzip();
        self.require("]")?;
        let mut shape = ArrayShape::new(element_type, &dims)?;
        for dimension in (0..dims.len()).filter(|&dimension| is_dynamic[dimension]) {
            shape = shape.with_dynamic_dimension(dimension)?;
        }
        let before_layout = self.rest;
        if !self.eat("{")? {
            return Ok(shape);
        }
        let order = self.list(|parser| parser.number("a dimension number"), &['}', ':'])?;
        if self.eat(":")? && !self.rest.starts_with('}') {
            return Err(unsupported(format!(
                "layout attributes such as tiles are not supported: {}",
                Excerpt(before_layout)
            )));
        }
        self.require("}")?;
        if dims.is_empty() {
            self.rest = before_layout;
            return Err(self.expected("no layout after a scalar"));
        }
        if order.len() != dims.len() {
            // Reports the rank, which says more than a range error would.
            return shape.with_layout(Layout::row_major(order.len())?);
        }
        shape.with_layout(Layout::new(&order)?)
    }

    /// One item for each dimension.
    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>, ends: &[char]) -> Result<Vec<T>> {
        let mut items = Vec::new();
        let mut more = !self.rest.starts_with(ends);
        while more {
            items.push(item(self)?);
            check_rank(items.len())?;
            more = self.eat(",")?;
        }
        Ok(items)
    }

    /// Its size or bound, and whether it is dynamic.
    fn dimension(&mut self) -> Result<(usize, bool)> {
        if self.rest.starts_with('?') {
            return Err(unsupported(format!(
                "dimensions without a bound are not supported, so write `<=N` for `?`: {}",
                Excerpt(self.text)
            )));
        }
        let is_dynamic = self.eat("<=")?;
        Ok((self.number("a dimension")?, is_dynamic))
    }

    fn number(&mut self, what: &str) -> Result<usize> {
        if self.rest.starts_with('-') {
            return Err(self.expected(&format!("{what} that is not negative")));
        }
        match self.take_while(|c| c.is_ascii_digit())? {
            "" => Err(self.expected(what)),
            digits => digits.parse().map_err(|_| {
                invalid_shape(format!("{} overflows: the most is {MAX_SIZE}", Excerpt(digits)))
            }),
        }
    }

    fn take_while(&mut self, wanted: fn(char) -> bool) -> Result<&'a str> {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        self.skip_blanks()?;
        Ok(taken)
    }

    fn eat(&mut self, symbol: &str) -> Result<bool> {
        let Some(rest) = self.rest.strip_prefix(symbol) else { return Ok(false) };
        self.rest = rest;
        self.skip_blanks()?;
        Ok(true)
    }

    fn require(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol)? { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            if let Some(comment) = self.rest.strip_prefix("/*") {
                let end = comment.split_once("*/");
                self.rest = end.ok_or_else(|| self.expected("a comment that ends with '*/'"))?.1;
            } else if let Some(comment) = self.rest.strip_prefix("//") {
                self.rest = comment.trim_start_matches(|c| c != '\n' && c != '\r');
            } else {
                return Ok(());
            }
        }
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.rest {
            "" => "the end of the text".to_owned(),
            rest => Excerpt(rest).to_string(),
        };
        let offset = self.text.len() - self.rest.len();
        invalid_shape(format!(
            "expected {what} at byte {offset} of {}, found {found}",
            Excerpt(self.text)
        ))
    }
}
