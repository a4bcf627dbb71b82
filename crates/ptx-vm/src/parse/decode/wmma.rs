//! `wmma`. PTX leaves the layout of its fragments open: here they are tiles like those of `mma`.

use super::Decoder;
use super::matrix::{DOUBLE, HALF, Shape, register_type};
use crate::error::Parsed;
use crate::float::Format;
use crate::ir::{Access, Late, Law, Op, Place, Src};
use crate::matrix::{Element, Fragment};
use crate::types::Type;

/// A factor of halves always has this many registers, and repeats its elements to fill them.
const HALF_FACTOR_REGISTERS: usize = 8;

fn has_factors_of(shape: Shape, element: Element) -> bool {
    match (shape.k, element) {
        (4, _) => element == DOUBLE,
        (8, _) => element == Element::Float(Format::Tf32),
        (16, Element::Float(format)) => format.bits() == 16,
        (k, Element::Integer(ty)) => k * ty.bits as usize == 128,
        _ => false,
    }
}

fn has_sums_of(shape: Shape, element: Element) -> bool {
    match element {
        Element::Float(format) => {
            matches!(
                (shape.k, format),
                (4, Format::F64) | (8 | 16, Format::F32) | (16, Format::F16)
            )
        }
        Element::Integer(ty) => shape.k >= 16 && ty.bits == 32,
    }
}

/// Where the elements of a fragment lie in memory.
#[derive(Clone, Copy)]
struct Stored {
    fragment: Fragment,
    /// Whether the fragment's rows, and not its columns, are contiguous.
    is_by_rows: bool,
    /// Of the first element.
    start: Place,
    /// In elements.
    stride: Src,
    lane: Src,
}

impl Stored {
    /// How many accesses it takes to move one register.
    fn parts(self) -> usize {
        if self.is_by_rows { 1 } else { self.fragment.element.per_register() }
    }
}

impl Decoder<'_, '_> {
    pub(super) fn wmma(&mut self) -> Parsed<()> {
        let operation = self.one_of("load store mma")?;
        let shape = self.matrix_shape("m16n16k16 m8n32k16 m32n8k16 m16n16k8 m8n8k4 m8n8k32")?;
        if operation != "mma" {
            return self.load_or_store_fragment(shape, operation == "store");
        }
        // Loading has already put each factor in the one layout.
        self.one_of("row col")?;
        self.one_of("row col")?;
        let [d, a, b, c] = self.product_elements()?;
        self.require(has_factors_of(shape, a))?;
        let fragments = [shape.sum(d), shape.a(a), shape.b(b), shape.sum(c)];
        self.multiply_fragments(fragments, if a == HALF { HALF_FACTOR_REGISTERS } else { 0 })
    }

    fn load_or_store_fragment(&mut self, shape: Shape, stores: bool) -> Parsed<()> {
        let role = self.one_of(if stores { "d" } else { "a b c" })?;
        let element = self.matrix_element().ok_or_else(|| self.unsupported())?;
        let (fragment, is_factor) = match role {
            "a" => (shape.a(element), true),
            "b" => (shape.b(element), true),
            _ => (shape.sum(element), false),
        };
        let is_by_rows = (self.one_of("row col")? == "row") != (role == "b");
        let exists = if is_factor { has_factors_of } else { has_sums_of };
        self.require(exists(shape, element) && (is_by_rows || element.bits() >= 8))?;
        let space = self.space("global shared shared::cta");
        let operands = self.operand_list()?;
        let ([first, second], stride) = match &operands[..] {
            [first, second] => {
                let packed = if is_by_rows { fragment.columns } else { fragment.rows };
                ([first, second], self.parser.constant(packed as u64))
            }
            [first, second, stride] => ([first, second], self.src(stride, Type::B32)?),
            _ => return Err(self.wrong_operand_count(operands.len())),
        };
        let (address, registers) = if stores { (first, second) } else { (second, first) };

        self.gather_warp();
        let start = self.place(address, space, 1, Access::Plain)?;
        let stored =
            Stored { fragment, is_by_rows, start, stride, lane: self.fetch(Late::Lane, 32) };
        let (count, ty) = (fragment.registers(), register_type(element));
        if stores {
            for (nth, value) in self.sources(registers, count, ty)?.into_iter().enumerate() {
                self.store_register(stored, nth, value);
            }
        } else {
            let listed = if is_factor && element == HALF { HALF_FACTOR_REGISTERS } else { count };
            let dsts = self.destinations(registers, listed, ty)?;
            // A destination may also be the address or the stride.
            let loaded: Vec<_> = (0..count).map(|nth| self.load_register(stored, nth)).collect();
            dsts.into_iter()
                .zip(loaded.into_iter().cycle())
                .for_each(|(to, from)| self.copy(to, from));
        }
        self.gather_warp();
        Ok(())
    }

    /// The memory of one part of a lane's `nth` register.
    fn place_of_part(&mut self, stored: Stored, nth: usize, part: usize) -> Place {
        let Stored { fragment, is_by_rows, start, stride, lane } = stored;
        let (element, offset) = (fragment.element, self.scratch(start.address_mask.count_ones()));
        self.obeying(Law::Index).compute_rare(offset, [stride, lane], move |[stride, lane]| {
            let first = nth * element.per_register() + part;
            let [row, column] = fragment.position(lane as usize % 32, first).map(|it| it as u64);
            let index = if is_by_rows { row * stride + column } else { column * stride + row };
            index * element.bits() as u64 / 8
        });
        let size = register_type(element).bytes() / stored.parts();
        Place { size, ..self.displaced(start, offset) }
    }

    fn load_register(&mut self, stored: Stored, nth: usize) -> Src {
        let bits = register_type(stored.fragment.element).bits;
        let load = |part| {
            let (place, dst) = (self.place_of_part(stored, nth, part), self.scratch(bits));
            self.emit(Op::Load { place, dsts: [dst].into() });
            dst.into()
        };
        let parts: Vec<Src> = (0..stored.parts()).map(load).collect();
        if let [whole] = parts[..] {
            return whole;
        }
        let whole = self.scratch(bits);
        self.pack(whole, &parts, bits / parts.len() as u32);
        whole.into()
    }

    fn store_register(&mut self, stored: Stored, nth: usize, whole: Src) {
        for part in 0..stored.parts() {
            let (place, mut value) = (self.place_of_part(stored, nth, part), whole);
            if stored.parts() > 1 {
                let (half, ty) = (self.scratch(16), Type { bits: 16, ..Type::B32 });
                self.extract(half, whole, 32, 16 * part as u32, ty);
                value = half.into();
            }
            self.emit(Op::Store { place, values: [value].into() });
        }
    }
}
