//! How far a card's result may lie from the simulator's, by the PTX ISA.

use std::f64::consts::PI;

use super::types::{Format, Type, ones};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    Exact,
    Ulps(u64),
    /// An error of up to 2 to this power, times the result.
    Relative(f64),
    /// An error of up to 2 to this power.
    Absolute(f64),
    /// That of `sin` and `cos`, which widens with the angle.
    Sine,
    Logarithm,
    /// An integer division by zero, or of the least integer by -1, may give anything. For floats it
    /// is two ulps, unless the divisor is subnormal.
    Quotient,
    /// The value belongs to the machine, as a clock's does.
    Any,
}

impl Tolerance {
    pub fn named(text: &str) -> Option<Self> {
        Some(match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => Self::Exact,
            ["ulps", count] => Self::Ulps(count.parse().ok()?),
            ["relative", exponent] => Self::Relative(exponent.parse().ok()?),
            ["absolute", exponent] => Self::Absolute(exponent.parse().ok()?),
            ["sine"] => Self::Sine,
            ["logarithm"] => Self::Logarithm,
            ["quotient"] => Self::Quotient,
            ["any"] => Self::Any,
            _ => return None,
        })
    }

    /// Whether two results of type `ty` agree, where the first two operands were `operands`.
    pub fn allows(self, ty: Type, operands: [u64; 2], card: u64, simulator: u64) -> bool {
        match (self, ty) {
            (Self::Any, _) => true,
            (_, Type::Float { format, lanes }) => (0..lanes).all(|lane| {
                let part = |bits: u64| bits >> (16 * lane) & ones(format.bits);
                self.allows_float(format, operands.map(part), part(card), part(simulator))
            }),
            (Self::Quotient, Type::Integer { bits }) => {
                card == simulator || operands[1] == 0 || operands == [1 << (bits - 1), ones(bits)]
            }
            _ => card == simulator,
        }
    }

    fn allows_float(self, format: Format, [a, b]: [u64; 2], card: u64, simulator: u64) -> bool {
        let (found, wanted, input) = (format.value(card), format.value(simulator), format.value(a));
        let is_subnormal = |bits: u64| bits & format.infinity() == 0 && bits & !format.sign() != 0;
        let (ulps, error) = match self {
            _ if card == simulator || found.is_nan() && wanted.is_nan() => return true,
            Self::Exact | Self::Any => return false,
            Self::Ulps(ulps) => (ulps, 0.0),
            Self::Relative(exponent) => (0, exponent.exp2() * wanted.abs()),
            Self::Absolute(exponent) => (0, exponent.exp2()),
            Self::Sine if input.is_finite() && input.abs() > 100.0 * PI => return true,
            Self::Sine => (0, if input.abs() <= 2.0 * PI { -20.5f64 } else { -14.7 }.exp2()),
            Self::Logarithm => (0, (-22f64).exp2() * wanted.abs().max(1.0)),
            Self::Quotient if is_subnormal(b) => return true,
            Self::Quotient => (2, 0.0),
        };
        // The ISA's tables give NaNs and the signs of zeros exactly.
        if found.is_nan() || wanted.is_nan() || found == wanted {
            return false;
        }
        // The bounds are on the distance from the true value, which the simulator has to round.
        let magnitude = simulator & !format.sign();
        let rounding = (format.value(magnitude + 1) - wanted.abs()) / 2.0;
        let is_near = (card ^ simulator) & format.sign() == 0 && card.abs_diff(simulator) <= ulps;
        is_near || rounding.is_finite() && (found - wanted).abs() <= error + rounding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(tolerance: &str, operands: [f32; 2], card: f32, simulator: f32) -> bool {
        let (ty, bits) = (Type::named("f32").unwrap(), |value: f32| u64::from(value.to_bits()));
        let tolerance = Tolerance::named(tolerance).unwrap();
        tolerance.allows(ty, operands.map(bits), bits(card), bits(simulator))
    }

    #[test]
    fn an_exact_result_may_differ_only_in_which_nan_it_is() {
        assert!(allows("", [0.0; 2], f32::from_bits(0x7fff_ffff), -f32::NAN));
        assert!(!allows("", [0.0; 2], 0.0, -0.0));
        assert!(!allows("", [0.0; 2], 1f32.next_up(), 1.0));
        let [pair, bits] = ["f16x2", "b32"].map(|name| Type::named(name).unwrap());
        assert!(Tolerance::Exact.allows(pair, [0; 2], 0x7fff_3c00, 0x7e00_3c00));
        assert!(!Tolerance::Exact.allows(pair, [0; 2], 0x3c01_7fff, 0x3c00_7e00));
        assert!(!Tolerance::Exact.allows(bits, [0; 2], 0x7fff_ffff, 0x7fc0_0000));
    }

    #[test]
    fn an_approximate_result_may_differ_by_its_bound_and_no_more() {
        let above_one = |ulps| f32::from_bits(1f32.to_bits() + ulps);
        for (tolerance, input, ulps) in [
            ("ulps 2", 1.0, 2),
            ("quotient", 1.0, 2),
            ("relative -11", 1.0, 4096),
            ("absolute -8", 1.0, 32768),
            ("logarithm", 2.0, 2),
            ("sine", 1.5, 6),
            ("sine", 300.0, 315),
        ] {
            assert!(allows(tolerance, [input; 2], above_one(ulps), 1.0), "{tolerance}");
            assert!(!allows(tolerance, [input; 2], above_one(ulps + 1), 1.0), "{tolerance}");
            assert!(!allows(tolerance, [input; 2], f32::NAN, 1.0), "{tolerance}");
            assert!(!allows(tolerance, [input; 2], 1.0, f32::INFINITY), "{tolerance}");
            assert!(!allows(tolerance, [input; 2], 1.0, f32::MAX), "{tolerance}");
        }
    }

    #[test]
    fn what_the_isa_leaves_open_may_be_anything() {
        assert!(allows("sine", [400.0; 2], 0.0, 1.0));
        let word = Type::named("s32").unwrap();
        assert!(Tolerance::Quotient.allows(word, [5, 0], 1, 2));
        assert!(!Tolerance::Quotient.allows(word, [5, 2], 1, 2));
    }
}
