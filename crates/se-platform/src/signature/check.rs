//! Holding a declaration against what a kernel's PTX shows.

use super::accesses::{self, MemoryAccess, OTHER, Origins, origin};
use super::{PtxParameter, PtxText, type_size};
use crate::parameter::Class;
use crate::{Access, Error, Parameter, Result};

fn mismatch(index: usize, declared: &Parameter, reason: &str) -> Error {
    Error::invalid(format_args!("parameter {index} is declared as `{declared}`, but {reason}"))
}

/// All that a binary image shows.
pub(crate) fn check_sizes(declared: &[Parameter], sizes: &[usize]) -> Result<()> {
    let (given, taken) = (declared.len(), sizes.len());
    let counts = format!("the kernel has {taken} parameters and its declaration has {given}");
    let mut pairs = declared.iter().zip(sizes).enumerate();
    let error = match pairs.find(|(_, (declared, size))| declared.passed().size != **size) {
        Some((index, (parameter, size))) => {
            let ours = parameter.passed().size;
            mismatch(index, parameter, &format!("the kernel's has {size} bytes, not {ours}"))
        }
        None if given > taken => mismatch(taken, &declared[taken], "the kernel has none there"),
        None if given < taken => Error::invalid(format_args!(
            "parameter {given}, of {} bytes, is not declared",
            sizes[given]
        )),
        None => return Ok(()),
    };
    Err(if given == taken { error } else { error.context(counts) })
}

impl PtxText {
    /// The declaration has passed [`check_sizes`].
    pub(crate) fn check_types(&self, kernel: &str, declared: &[Parameter]) -> Result<()> {
        let Some(signature) = self.signature(kernel) else { return Ok(()) };
        for (index, (declared, actual)) in declared.iter().zip(&signature.parameters).enumerate() {
            if let Some(reason) = type_mismatch(declared, actual) {
                return Err(mismatch(index, declared, &reason));
            }
        }

        let accesses = accesses::find(&self.text[signature.body..], &signature.parameters);
        let addresses =
            declared.iter().enumerate().filter(|it| it.1.passed().class != Class::Integer);
        let addresses = addresses.fold(OTHER, |all, (index, _)| all | origin(index));
        for (index, parameter) in declared.iter().enumerate().filter(|it| origin(it.0) != OTHER) {
            if let Some((what, access)) = misuse(parameter, origin(index), addresses, &accesses) {
                let line = self.line_of(access.opcode);
                return Err(mismatch(index, parameter, &format!("{what} (PTX line {line})")));
            }
        }
        Ok(())
    }

    fn line_of(&self, part: &str) -> usize {
        let offset = part.as_ptr().addr() - self.text.as_ptr().addr();
        self.text[..offset].matches('\n').count() + 1
    }
}

fn type_mismatch(declared: &Parameter, actual: &PtxParameter) -> Option<String> {
    let passed = declared.passed();
    let is_float = actual.ty.starts_with(".f");
    let is_integer = actual.ty.starts_with(".u") || actual.ty.starts_with(".s");
    let what = match passed.class {
        Class::Aggregate if actual.is_array && actual.alignment != passed.alignment => {
            let (theirs, ours) = (actual.alignment, passed.alignment);
            return Some(format!("the kernel's is aligned to {theirs} bytes, not {ours}"));
        }
        // `__half` and `__nv_bfloat16` are structs.
        Class::Float if actual.is_array && passed.size == 2 => return None,
        Class::Float | Class::Integer | Class::Address if actual.is_array => "a struct",
        Class::Float | Class::Integer | Class::Aggregate if actual.is_pointer => "a pointer",
        Class::Integer | Class::Address if is_float => "a float",
        Class::Float if is_integer && passed.size == 8 => "an integer or a pointer",
        Class::Float if is_integer => "an integer",
        _ => return None,
    };
    Some(format!("the kernel's is {what} (`{}`)", actual.ty))
}

/// An access that contradicts the parameter's declaration. Only one whose address can come from no
/// other parameter among `addresses` counts.
fn misuse<'a>(
    declared: &Parameter,
    own: Origins,
    addresses: Origins,
    accesses: &'a [MemoryAccess<'a>],
) -> Option<(String, &'a MemoryAccess<'a>)> {
    let Some(declared_access) = declared.access else {
        let through = accesses.iter().find(|it| it.origins == own && own & addresses == 0)?;
        return Some(("the kernel uses it as an address".into(), through));
    };
    let mut certain = accesses.iter().filter(|access| access.origins & addresses == own);
    if declared_access == Access::Read
        && let Some(write) = certain.clone().find(|access| access.writes)
    {
        return Some(("the kernel writes through it".into(), write));
    }

    // Kernels move elements as integers or vectors of any size, so those say nothing.
    let element = declared.ty;
    let contradicts = |access: &MemoryAccess<'_>| match (access.scalar, element.class) {
        (Some(ty @ (".f32" | ".f64")), Class::Float) => type_size(ty) != Some(element.size),
        (Some(".f32" | ".f64"), Class::Integer) => element.size > 1,
        (Some(ty), Class::Float) => type_size(ty) < Some(element.size),
        _ => false,
    };
    let mut possible = accesses.iter().filter(|access| access.origins & own != 0);
    let first = certain.next().filter(|_| possible.all(contradicts))?;
    Some((format!("the kernel uses its elements as `{}`", first.scalar?), first))
}
