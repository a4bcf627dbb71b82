//! Integers that are narrower than the 64 bits that hold them.

/// A mask of the low `bits` bits, up to 64.
#[inline]
pub fn ones(bits: u32) -> u64 {
    !u64::MAX.unbounded_shl(bits)
}

/// The low `bits` bits of `value`, from 1 to 64, as a signed number.
#[inline]
pub fn sign_extend(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}
