//! Integer arithmetic.

use super::{Decoder, INTEGERS, WORDS};
use crate::bits::{ones, sign_extend};
use crate::error::Parsed;
use crate::ir::{Law, Src};
use crate::parse::operand::Operand;
use crate::types::{Class, Type};

/// The upper half of the product.
#[inline]
fn high_product(ty: Type, a: u64, b: u64) -> u64 {
    if ty.bits < 64 {
        return ty.extend(a).wrapping_mul(ty.extend(b)) >> ty.bits;
    }
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits) as u64
}

impl Decoder<'_, '_> {
    pub(super) fn add_or_subtract(&mut self) -> Parsed<()> {
        let saturating = self.flag("sat");
        let ty = self.ty(if saturating { "s32" } else { INTEGERS })?;
        match (self.opcode, saturating) {
            ("add", false) => self.obeying(Law::SUM).map(ty, [ty; 2], |[a, b]| a.wrapping_add(b)),
            (_, false) => self.obeying(Law::SUM).map(ty, [ty; 2], |[a, b]| a.wrapping_sub(b)),
            ("add", true) => {
                self.map_rare(ty, [ty; 2], move |[a, b]| ty.saturate(ty.integer(a) + ty.integer(b)))
            }
            (_, true) => {
                self.map_rare(ty, [ty; 2], move |[a, b]| ty.saturate(ty.integer(a) - ty.integer(b)))
            }
        }
    }

    /// Finishes a multiplication, which adds a third source if its opcode starts with `mad`.
    fn product(
        &mut self,
        result: Type,
        ty: Type,
        law: Law,
        f: impl Fn([u64; 3]) -> u64 + Send + Sync + 'static,
    ) -> Parsed<()> {
        let (dst, sources) = if self.opcode.starts_with("mad") {
            self.signature(result, [ty, ty, result])?
        } else {
            let (dst, [a, b]) = self.signature(result, [ty; 2])?;
            (dst, [a, b, Src::ZERO])
        };
        self.obeying(law).compute(dst, sources, f);
        Ok(())
    }

    pub(super) fn multiply(&mut self) -> Parsed<()> {
        let part = self.one_of("lo hi wide")?;
        let ty = self.ty(if part == "wide" { "u16 u32 s16 s32" } else { INTEGERS })?;
        match part {
            "lo" => self.product(ty, ty, Law::Product { extends: None }, |[a, b, c]| {
                a.wrapping_mul(b).wrapping_add(c)
            }),
            "wide" => {
                let extend = ty.extender();
                self.product(
                    ty.doubled(),
                    ty,
                    Law::Product { extends: Some(ty) },
                    move |[a, b, c]| extend(a).wrapping_mul(extend(b)).wrapping_add(c),
                )
            }
            _ if self.opcode == "mad" && ty.is_signed() && ty.bits == 32 && self.flag("sat") => {
                self.product(ty, ty, Law::Index, move |[a, b, c]| {
                    ty.saturate(ty.integer(high_product(ty, a, b)) + ty.integer(c))
                })
            }
            _ => self.product(ty, ty, Law::Index, move |[a, b, c]| {
                high_product(ty, a, b).wrapping_add(c)
            }),
        }
    }

    pub(super) fn multiply_24(&mut self) -> Parsed<()> {
        let shift = if self.one_of("lo hi")? == "hi" { 16 } else { 0 };
        let ty = self.ty("u32 s32")?;
        let narrow = Type { bits: 24, ..ty };
        self.product(ty, ty, Law::Index, move |[a, b, c]| {
            (narrow.extend(a).wrapping_mul(narrow.extend(b)) >> shift).wrapping_add(c)
        })
    }

    /// `add`, `sub` and `mad` that read the carry flag, write it, or both.
    pub(super) fn with_carry(&mut self) -> Parsed<()> {
        let (writes, ty) = (self.flag("cc"), self.ty(WORDS)?);
        let carry = self.parser.locals.carry();
        // Subtraction adds the complement, so the flag then means "no borrow". The ISA manual hides
        // this, but nvcc's own 128-bit division reads a subtraction's flag with `addc`.
        let subtracts = self.opcode.starts_with("sub");
        let carry_in = match self.opcode {
            "addc" | "subc" | "madc" => carry.into(),
            _ => self.parser.constant(subtracts.into()),
        };
        let (dst, [a, b]) = if self.opcode.starts_with("mad") {
            let high = self.one_of("lo hi")? == "hi";
            let (dst, [a, b, c]) = self.signature(ty, [ty; 3])?;
            let product = self.scratch(ty.bits);
            self.compute(product, [a, b], move |[a, b]| {
                if high { high_product(ty, a, b) } else { a.wrapping_mul(b) }
            });
            (dst, [product.into(), c])
        } else {
            self.signature(ty, [ty; 2])?
        };
        let flip = if subtracts { ones(ty.bits) } else { 0 };
        let exact =
            move |[a, b, carry]: [u64; 3]| u128::from(a) + u128::from(b ^ flip) + u128::from(carry);
        // The destination may be a source, which the flag still needs.
        let result = self.scratch(ty.bits);
        self.compute(result, [a, b, carry_in], move |sources| exact(sources) as u64);
        if writes {
            self.compute(carry, [a, b, carry_in], move |sources| {
                (exact(sources) >> ty.bits) as u64
            });
        }
        self.copy(dst, result.into());
        Ok(())
    }

    pub(super) fn integer_binary(&mut self) -> Parsed<()> {
        let relu = matches!(self.opcode, "min" | "max") && self.flag("relu");
        let ty = self.ty(if relu { "s32" } else { INTEGERS })?;
        let floor = if relu { 0 } else { i64::MIN };
        let extend = ty.extender();
        let signed = move |value| extend(value) as i64;
        let chooses = matches!(self.opcode, "min" | "max") && !relu;
        self.obeying(if chooses { Law::Choice(ty) } else { Law::Index });
        // PTX leaves the result of dividing by zero to the machine. Here it is all ones.
        match (self.opcode, ty.is_signed()) {
            ("div", false) => self.map(ty, [ty; 2], |[a, b]| a.checked_div(b).unwrap_or(u64::MAX)),
            ("rem", false) => self.map(ty, [ty; 2], |[a, b]| a.checked_rem(b).unwrap_or(u64::MAX)),
            ("min", false) => self.map(ty, [ty; 2], |[a, b]| a.min(b)),
            (_, false) => self.map(ty, [ty; 2], |[a, b]| a.max(b)),
            ("div", true) => self.map(ty, [ty; 2], move |[a, b]| {
                if b == 0 { u64::MAX } else { signed(a).wrapping_div(signed(b)) as u64 }
            }),
            ("rem", true) => self.map(ty, [ty; 2], move |[a, b]| {
                if b == 0 { u64::MAX } else { signed(a).wrapping_rem(signed(b)) as u64 }
            }),
            ("min", true) => {
                self.map(ty, [ty; 2], move |[a, b]| signed(a).min(signed(b)).max(floor) as u64)
            }
            (_, true) => {
                self.map(ty, [ty; 2], move |[a, b]| signed(a).max(signed(b)).max(floor) as u64)
            }
        }
    }

    pub(super) fn integer_sign(&mut self) -> Parsed<()> {
        let ty = self.ty("s16 s32 s64")?;
        match self.opcode {
            "abs" => self.map(ty, [ty], move |[a]| sign_extend(a, ty.bits).unsigned_abs()),
            _ => self.obeying(Law::SUM).map(ty, [ty], |[a]| a.wrapping_neg()),
        }
    }

    pub(super) fn sum_of_difference(&mut self) -> Parsed<()> {
        let ty = self.ty(INTEGERS)?;
        self.map_rare(ty, [ty; 3], move |[a, b, c]| {
            c.wrapping_add(ty.integer(a).abs_diff(ty.integer(b)) as u64)
        })
    }

    pub(super) fn integer_pairs(&mut self) -> Parsed<()> {
        let class =
            if self.one_of("u16x2 s16x2")? == "s16x2" { Class::Signed } else { Class::Unsigned };
        let relu = self.opcode != "add" && class == Class::Signed && self.flag("relu");
        let (ty, floor) = (Type { class, bits: 16 }, if relu { 0 } else { i128::MIN });
        let f: fn(i128, i128) -> i128 = match self.opcode {
            "add" => i128::wrapping_add,
            "min" => i128::min,
            _ => i128::max,
        };
        let half = move |a, b| f(ty.integer(a), ty.integer(b)).max(floor) as u64 & ones(16);
        self.map_rare(Type::B32, [Type::B32; 2], move |[a, b]| {
            half(a >> 16, b >> 16) << 16 | half(a, b)
        })
    }

    /// The forms of `vabsdiff2` and `vabsdiff4` that work on all parts in place.
    pub(super) fn part_differences(&mut self) -> Parsed<()> {
        let bits = if self.opcode == "vabsdiff2" { 16 } else { 8 };
        self.ty("u32 s32")?;
        let [left, right] =
            [self.ty("u32 s32")?, self.ty("u32 s32")?].map(|ty| Type { bits, ..ty });
        let sums = self.flag("add");
        let operands = self.operands::<4>()?;
        let selects =
            |operand: &Operand<'_>| matches!(operand, Operand::Name { component: Some(_), .. });
        self.require(!operands.iter().any(selects))?;
        let [dst, a, b, c] = &operands;
        let sources = [self.src(a, Type::B32)?, self.src(b, Type::B32)?, self.src(c, Type::B32)?];
        let dst = self.dst(dst, Type::B32)?;
        self.compute_rare(dst, sources, move |[a, b, c]| {
            let parts = (0..32 / bits).map(|nth| nth * bits);
            let parts =
                parts.map(|at| left.integer(a >> at).abs_diff(right.integer(b >> at)) as u64);
            if sums {
                c + parts.sum::<u64>()
            } else {
                parts.rfold(0, |word, part| word << bits | part & ones(bits))
            }
        });
        Ok(())
    }

    pub(super) fn dot_product(&mut self) -> Parsed<()> {
        let (terms, first_byte) = match self.opcode {
            "dp4a" => (4, 0),
            _ => (2, if self.one_of("lo hi")? == "hi" { 2 } else { 0 }),
        };
        let left = Type { bits: 32 / terms, ..self.ty("u32 s32")? };
        let right = Type { bits: 8, ..self.ty("u32 s32")? };
        // In 32 bits and without a branch, so that it vectorizes. Parts beyond a word are zero.
        let part = |ty: Type| {
            let (mask, sign) = (ones(ty.bits) as u32, u32::from(ty.is_signed()) << (ty.bits - 1));
            move |word: u64, nth: u32| {
                ((word as u32).unbounded_shr(nth * ty.bits) & mask ^ sign).wrapping_sub(sign)
            }
        };
        let (left, right) = (part(left), part(right));
        self.map(
            Type::B32,
            [Type::B32; 3],
            #[inline(always)]
            move |[a, b, c]| {
                let term = |nth| left(a, nth).wrapping_mul(right(b, first_byte + nth));
                let sum = term(0).wrapping_add(term(1)).wrapping_add(term(2)).wrapping_add(term(3));
                sum.wrapping_add(c as u32).into()
            },
        )
    }
}
