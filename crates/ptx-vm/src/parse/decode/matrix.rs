//! The instructions for tensor cores whose fragments have a documented layout.

use super::Decoder;
use crate::error::Parsed;
use crate::float::Format;
use crate::ir::{Access, Late, Law, Op, Reg, Src, WarpFn, WarpWide};
use crate::matrix::{self, Element, Fragment, Layout, Product};
use crate::types::{Class, Type};

const ELEMENTS: &str = "f16 bf16 tf32 f32 f64 e4m3 e5m2 u4 s4 u8 s8 s32";
pub const HALF: Element = Element::Float(Format::F16);
pub const DOUBLE: Element = Element::Float(Format::F64);

/// The sizes of a product: `a` is `m` × `k`, and `b` is `k` × `n`.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Shape {
    pub fn a(self, element: Element) -> Fragment {
        let layout = Layout::TilesDown { run: element.per_register() };
        Fragment { element, rows: self.m, columns: self.k, layout }
    }

    pub fn b(self, element: Element) -> Fragment {
        let layout = Layout::TilesAcross { run: element.per_register() };
        Fragment { element, rows: self.n, columns: self.k, layout }
    }

    pub fn sum(self, element: Element) -> Fragment {
        Fragment { element, rows: self.m, columns: self.n, layout: Layout::TilesDown { run: 2 } }
    }
}

/// Whether `d = a × b + c` exists for these types.
fn types_agree([d, a, b, c]: [Element; 4]) -> bool {
    use Format::{Bf16, E4m3, E5m2, F16, F32, F64, Tf32};
    let sum_suits = |sum| match (a, sum) {
        (Element::Float(a), Element::Float(sum)) => {
            matches!((a, sum), (F16 | E4m3 | E5m2, F16 | F32) | (Bf16 | Tf32, F32) | (F64, F64))
        }
        (Element::Integer(a), Element::Integer(sum)) => a.bits <= 8 && sum.bits == 32,
        _ => false,
    };
    let factors_agree = match (a, b) {
        (Element::Integer(a), Element::Integer(b)) => a.bits == b.bits,
        (Element::Float(E4m3 | E5m2), Element::Float(E4m3 | E5m2)) => true,
        _ => a == b,
    };
    factors_agree && sum_suits(c) && sum_suits(d)
}

pub fn register_type(element: Element) -> Type {
    match element {
        Element::Float(Format::F32) => Type::F32,
        DOUBLE => Type::B64,
        _ => Type::B32,
    }
}

impl Decoder<'_, '_> {
    pub(super) fn matrix_shape(&mut self, list: &str) -> Parsed<Shape> {
        self.one_of("sync")?;
        self.take("aligned");
        let mut sizes = self.one_of(list)?.split(['m', 'n', 'k']).flat_map(str::parse);
        let [m, n, k] = [(); 3].map(|()| sizes.next().unwrap_or(0));
        Ok(Shape { m, n, k })
    }

    pub(super) fn matrix_element(&mut self) -> Option<Element> {
        let name = self.take(ELEMENTS)?;
        Some(match (name, Type::named(name)) {
            (_, Some(ty)) => ty.format().map_or(Element::Integer(ty), Element::Float),
            ("tf32", _) => Element::Float(Format::Tf32),
            ("e4m3", _) => Element::Float(Format::E4m3),
            ("e5m2", _) => Element::Float(Format::E5m2),
            ("u4", _) => Element::Integer(Type { class: Class::Unsigned, bits: 4 }),
            _ => Element::Integer(Type { class: Class::Signed, bits: 4 }),
        })
    }

    /// The types of `d`, `a`, `b` and `c`. `wmma` leaves out factors that are halves.
    pub(super) fn product_elements(&mut self) -> Parsed<[Element; 4]> {
        let elements = match [(); 4].map(|()| self.matrix_element()) {
            [Some(d), Some(a), Some(b), Some(c)] => [d, a, b, c],
            [Some(d), Some(c), None, None] if self.opcode == "wmma" => [d, HALF, HALF, c],
            _ => return Err(self.unsupported()),
        };
        self.require(types_agree(elements))?;
        Ok(elements)
    }

    pub(super) fn mma(&mut self) -> Parsed<()> {
        let shape =
            self.matrix_shape("m8n8k4 m8n8k16 m8n8k32 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64")?;
        let [d, a, b, c] = self.product_elements()?;
        let along_k = [self.one_of("row col")? == "row", self.one_of("row col")? == "col"];
        let mut fragments = [shape.sum(d), shape.a(a), shape.b(b), shape.sum(c)];
        if (shape.m, shape.k, a) == (8, 4, HALF) {
            let factor = |along_k| if along_k { Layout::QuadRows } else { Layout::QuadColumns };
            let sum = |element| if element == HALF { Layout::QuadRows } else { Layout::QuadPairs };
            let layouts = [sum(d), factor(along_k[0]), factor(along_k[1]), sum(c)];
            for (fragment, layout) in fragments.iter_mut().zip(layouts) {
                (fragment.rows, fragment.layout) = (4 * 8, layout);
            }
        } else {
            let exists = match (shape.m, a) {
                (8, DOUBLE) => shape.k == 4,
                (_, DOUBLE) => shape.k <= 16,
                (8, _) => matches!(a, Element::Integer(_)) && shape.k * a.bits() == 128,
                _ => matches!(shape.k * a.bits(), 128 | 256),
            };
            self.require(exists && along_k == [true; 2])?;
        }
        self.multiply_fragments(fragments, 0)
    }

    /// Finishes a product. Each factor lists `padded_to` registers, if that is more than it needs.
    pub(super) fn multiply_fragments(
        &mut self,
        [d, a, b, c]: [Fragment; 4],
        padded_to: usize,
    ) -> Parsed<()> {
        let saturates = matches!(d.element, Element::Integer(_)) && self.flag("satfinite");
        if d.element == DOUBLE {
            self.take("rn");
        }
        let operands = self.operands::<4>()?;
        let mut inputs = Vec::new();
        for (operand, (fragment, least)) in
            operands[1..].iter().zip([(a, padded_to), (b, padded_to), (c, 0)])
        {
            let listed = fragment.registers().max(least);
            let sources = self.sources(operand, listed, register_type(fragment.element))?;
            inputs.extend(&sources[..fragment.registers()]);
        }
        let outputs = self.destinations(&operands[0], d.registers(), register_type(d.element))?;
        let product = Product { a, b, c, d, saturates };
        self.gather_warp();
        self.warp_wide(&inputs, &outputs, Box::new(move |from, to| product.apply(from, to)));
        Ok(())
    }

    fn warp_wide(&mut self, inputs: &[Src], outputs: &[Reg], f: WarpFn) {
        let (inputs, outputs) = (inputs.into(), outputs.into());
        self.emit(Op::WarpWide(Box::new(WarpWide { f, inputs, outputs })));
    }

    /// Scratch registers with what `f` makes of `inputs`.
    fn rearranged(&mut self, inputs: &[Src], count: usize, f: WarpFn) -> Vec<Src> {
        let outputs: Vec<_> = (0..count).map(|_| self.scratch(32)).collect();
        self.warp_wide(inputs, &outputs, f);
        outputs.into_iter().map(Src::from).collect()
    }

    pub(super) fn transpose_matrix(&mut self) -> Parsed<()> {
        self.matrix_shape("m8n8")?;
        self.one_of("trans")?;
        self.ty("b16")?;
        let (dst, [src]) = self.signature(Type::B32, [Type::B32])?;
        self.gather_warp();
        self.warp_wide(&[src], &[dst], Box::new(matrix::transpose));
        Ok(())
    }

    /// `ldmatrix` and `stmatrix`. Each lane that gives an address moves that whole row.
    pub(super) fn load_or_store_matrices(&mut self) -> Parsed<()> {
        self.matrix_shape("m8n8")?;
        self.ty("b16")?;
        let count = match self.one_of("x1 x2 x4")? {
            "x1" => 1,
            "x2" => 2,
            _ => 4,
        };
        let (transposes, space) = (self.flag("trans"), self.space("shared shared::cta"));
        let [first, second] = self.operands()?;
        let stores = self.opcode == "stmatrix";
        let (address, tiles) = if stores { (first, second) } else { (second, first) };

        self.gather_warp();
        let place = self.place(&address, space, 16, Access::Plain)?;
        let (lane, has_row) = (self.fetch(Late::Lane, 32), self.scratch(1));
        self.obeying(Law::Index)
            .compute_rare(has_row, [lane], move |[lane]| (lane < 8 * count as u64).into());
        if stores {
            let mut tiles = self.sources(&tiles, count, Type::B32)?;
            if transposes {
                tiles = self.rearranged(&tiles, count, Box::new(matrix::transpose));
            }
            let values = self.rearranged(&tiles, 4, Box::new(matrix::tiles_to_rows)).into();
            self.only_where(has_row, |it| it.emit(Op::Store { place, values }));
        } else {
            let outputs = self.destinations(&tiles, count, Type::B32)?;
            let row = [(); 4].map(|()| self.scratch(32));
            // Being written whole first lets these share their storage with others.
            row.into_iter().for_each(|word| self.copy(word, Src::ZERO));
            self.only_where(has_row, |it| it.emit(Op::Load { place, dsts: row.into() }));
            let row = row.map(Src::from);
            if transposes {
                let tiles = self.rearranged(&row, count, Box::new(matrix::rows_to_tiles));
                self.warp_wide(&tiles, &outputs, Box::new(matrix::transpose));
            } else {
                self.warp_wide(&row, &outputs, Box::new(matrix::rows_to_tiles));
            }
        }
        self.gather_warp();
        Ok(())
    }
}
