//! Declaring a program's buffers, and building it.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use xla_literal::{Literal, Shape};
use xla_service::{Passing, Signature};

use super::check::Checker;
use super::steps::Draft;
use super::thunk::{Action, Array, ArrayKind, SizeRule, flatten, join_updates};
use super::var::{SizedShape, VarId, check_element};
use super::{Dynamic, Element, Program, ShapeOf, Size, Var, liveness, replay};
use crate::{Error, Result};

/// Declares a [`Program`]'s buffers and appends its steps.
///
/// No call fails: [`Self::build`] reports the first mistake. Parameters and results are numbered in
/// the order of their declarations. With one result the program returns that, and otherwise a tuple.
pub struct ProgramBuilder {
    name: String,
    vars: Vars,
    arrays: Vec<Array>,
    sizes: Vec<SizeRule>,
    parameters: Vec<(Declared, Passing)>,
    constants: Vec<(Literal, Vec<usize>)>,
    results: Vec<Declared>,
    temporaries: usize,
    /// The steps of the innermost loop that is open.
    pub(super) drafts: Vec<Draft>,
    bad_declaration: Option<Error>,
}

/// What a [`Var`] stands for.
#[derive(Clone)]
pub(super) struct Declared {
    pub(super) shape: Shape,
    pub(super) arrays: Vec<usize>,
}

pub(super) struct Vars {
    builder: u64,
    declared: Vec<Declared>,
}

impl Vars {
    pub(super) fn get(&self, id: VarId) -> Result<&Declared> {
        let declared = self.declared.get(id.index).filter(|_| id.builder == self.builder);
        declared.ok_or_else(|| Error::invalid("the handle is from another builder"))
    }

    pub(super) fn check_size(&self, size: Size) -> Result<()> {
        if size.id.builder == self.builder {
            return Ok(());
        }
        Err(Error::invalid(format_args!("{size:?} is from another builder")))
    }

    fn add<T>(&mut self, declared: Declared) -> Var<T> {
        self.declared.push(declared);
        Var::new(VarId { builder: self.builder, index: self.declared.len() - 1 })
    }
}

impl ProgramBuilder {
    /// Starts a program, with a name for messages.
    pub fn new(name: impl Into<String>) -> Self {
        static BUILDERS: AtomicU64 = AtomicU64::new(0);
        Self {
            name: name.into(),
            vars: Vars { builder: BUILDERS.fetch_add(1, Ordering::Relaxed), declared: Vec::new() },
            arrays: Vec::new(),
            sizes: Vec::new(),
            parameters: Vec::new(),
            constants: Vec::new(),
            results: Vec::new(),
            temporaries: 0,
            drafts: Vec::new(),
            bad_declaration: None,
        }
    }

    /// Declares the next parameter, which is only read.
    pub fn parameter<T>(&mut self, shape: impl ShapeOf<T>) -> Var<T> {
        let declared = self.declare_parameter(shape.into_shape(), Passing::Shared);
        self.vars.add(declared)
    }

    /// Declares the next parameter, which steps may write. The argument's handle names the new value.
    pub fn in_place<T>(&mut self, shape: impl ShapeOf<T>) -> Var<T> {
        let declared = self.declare_parameter(shape.into_shape(), Passing::InPlace);
        self.vars.add(declared)
    }

    /// Declares the next parameter, which steps may write and which becomes the next result without a
    /// copy. The launch frees the argument's handle.
    pub fn donated<T>(&mut self, shape: impl ShapeOf<T>) -> Var<T> {
        let declared = self.declare_parameter(shape.into_shape(), Passing::Donated);
        self.results.push(declared.clone());
        self.vars.add(declared)
    }

    /// Declares a value that is uploaded once to each device and shared by every run.
    pub fn constant<T: Element>(&mut self, value: Literal) -> Var<T> {
        let shape = check_element::<T>(value.shape()).map(|()| (value.shape().clone(), Vec::new()));
        let name = format!("constant {}", self.constants.len());
        let declared = self.declare(&name, shape, ArrayKind::ReadOnly);
        self.constants.push((value, declared.arrays.clone()));
        self.vars.add(declared)
    }

    /// Declares the next result, which a step must write.
    pub fn result<T>(&mut self, shape: impl ShapeOf<T>) -> Var<T> {
        let name = format!("result {}", self.results.len());
        let declared = self.declare(&name, shape.into_shape(), ArrayKind::Result);
        self.results.push(declared.clone());
        self.vars.add(declared)
    }

    /// Declares scratch memory, which a run holds from each write to the last read of what was written.
    pub fn temporary<T>(&mut self, shape: impl ShapeOf<T>) -> Var<T> {
        let name = format!("temporary {}", self.temporaries);
        self.temporaries += 1;
        let declared = self.declare(&name, shape.into_shape(), ArrayKind::Temporary);
        self.vars.add(declared)
    }

    /// Names several buffers as one tuple. Nothing is copied.
    pub fn tuple(&mut self, elements: impl IntoIterator<Item = Var>) -> Var {
        let elements: Result<Vec<_>> =
            elements.into_iter().map(|element| self.vars.get(element.id).cloned()).collect();
        let tuple = elements.and_then(|elements| Declared::tuple(&elements));
        let declared = self.accept("a tuple", tuple);
        self.vars.add(declared)
    }

    /// Names one array of a buffer, counting depth first. An array is its own leaf 0.
    pub fn leaf<T: Element>(&mut self, of: Var, index: usize) -> Var<T> {
        let leaf = self.vars.get(of.id).and_then(|Declared { shape, arrays }| {
            let missing = || Error::invalid(format_args!("{shape} has {} leaves", arrays.len()));
            let leaf = Shape::from(shape.leaves().nth(index).ok_or_else(missing)?.clone());
            check_element::<T>(&leaf)
                .map(|()| Declared { shape: leaf, arrays: vec![arrays[index]] })
        });
        let declared = self.accept(&format!("leaf {index}"), leaf);
        self.vars.add(declared)
    }

    /// Declares a size from 0 to `bound`, for the dimensions of any number of buffers.
    ///
    /// A run takes it from the arguments, if a parameter has it. Otherwise it comes from each item or
    /// copy into the first buffer that has it and receives one, or from [`Self::set_size`]. Wherever
    /// else it arrives, it must agree. When it changes, the buffers that have it lose their contents.
    pub fn size(&mut self, bound: usize) -> Size {
        self.declare_size(bound, None)
    }

    /// Declares a size that follows from others, such as `rows.map(|rows| rows + 1)`. Its bound is its
    /// value at theirs.
    pub fn derived_size(&mut self, from: Dynamic<usize>) -> Size {
        let known = from.inputs.iter().try_for_each(|&input| self.vars.check_size(input));
        match known.and_then(|()| from.evaluate(Size::bound)) {
            Ok(bound) => self.declare_size(bound, Some(from)),
            Err(error) => self.refuse_size(error),
        }
    }

    /// The size of one dimension of an array. Each dynamic dimension of a [`Shape`] has one of its own.
    pub fn dimension_size<T>(&mut self, of: Var<T>, dimension: usize) -> Size {
        let array = match self.array_with(of.id, dimension) {
            Ok(array) => &self.arrays[array],
            Err(error) => return self.refuse_size(error),
        };
        let fixed = array.shape.dims()[dimension];
        match array.sizes.iter().find(|it| it.0 == dimension) {
            Some(&(_, size)) => self.sizes[size].size,
            None => self.derived_size(Dynamic::new([], move |[]| fixed)),
        }
    }

    /// Says that a dynamic dimension of an array that was declared by a [`Shape`] has `size`, in place
    /// of one of its own. Their bounds must be equal.
    pub fn set_dimension_size<T>(&mut self, of: Var<T>, dimension: usize, size: Size) {
        let array = self.vars.check_size(size).and_then(|()| self.array_with(of.id, dimension));
        let tied = array.and_then(|array| {
            let Array { shape, sizes, label, .. } = &mut self.arrays[array];
            let own = sizes.iter_mut().find(|it| it.0 == dimension);
            let own = own.filter(|_| shape.dims()[dimension] == size.bound).ok_or_else(|| {
                Error::invalid(format_args!(
                    "dimension {dimension} of {label} cannot have {size:?}"
                ))
            })?;
            own.1 = size.id.index;
            Ok(())
        });
        tied.unwrap_or_else(|error| self.refuse("a dimension's size", error));
    }

    /// Checks the steps and makes the program. It touches no device.
    ///
    /// # Errors
    /// `InvalidArgument` for the first mistake, naming the declaration or the step. Steps are numbered
    /// from 1, and step 3.2 is the second in the loop that is step 3.
    pub fn build(self) -> Result<Program> {
        let label = format!("building program `{}`", self.name);
        self.assemble().map_err(|error| error.context(label))
    }

    fn assemble(self) -> Result<Program> {
        if let Some(error) = self.bad_declaration {
            return Err(error);
        }
        let mut thunks = Checker::check(&self.vars, &self.arrays, &self.sizes, self.drafts)?;
        liveness::plan_releases(&mut thunks, &self.arrays);
        replay::plan_stretches(&mut thunks, &self.arrays, &mut 0);
        join_updates(&mut thunks, false, &|array| self.arrays[array].kind == ArrayKind::InPlace);

        let result = match &self.results[..] {
            [only] => only.clone(),
            all => Declared::tuple(all)?,
        };
        let mut signature = Signature::new().returning(result.shape);
        for (parameter, passing) in &self.parameters {
            signature = signature.parameter_passed(parameter.shape.clone(), *passing);
        }
        for thunk in flatten(&thunks) {
            if thunk.action.reads_infeed() {
                signature = signature.with_infeed();
            } else if let Action::Outfeed = thunk.action {
                signature = signature.with_outfeed();
            }
        }
        Ok(Program {
            name: self.name,
            signature,
            waits_on_host: thunks.iter().any(|thunk| thunk.action.waits_on_host()),
            arrays: self.arrays,
            sizes: self.sizes,
            parameters: self
                .parameters
                .into_iter()
                .map(|(parameter, _)| parameter.arrays)
                .collect(),
            constants: self.constants,
            results: result.arrays,
            thunks,
            loaded: Default::default(),
            caches: replay::Caches::new(),
        })
    }

    /// A temporary with the shape and the sizes of another buffer.
    pub(super) fn temporary_like<T>(&mut self, model: Var<T>) -> Var<T> {
        let shape = self.vars.get(model.id).map(|Declared { shape, arrays }| {
            let sizes = arrays.iter().flat_map(|&array| &self.arrays[array].sizes);
            (shape.clone(), sizes.map(|&(_, size)| self.sizes[size].size).collect())
        });
        let declared = self.declare("what was sent", shape, ArrayKind::Temporary);
        self.vars.add(declared)
    }

    fn declare_parameter(&mut self, shape: Result<SizedShape>, passing: Passing) -> Declared {
        let kind = match passing {
            Passing::InPlace => ArrayKind::InPlace,
            Passing::Donated => ArrayKind::Donated,
            _ => ArrayKind::ReadOnly,
        };
        let declared = self.declare(&format!("parameter {}", self.parameters.len()), shape, kind);
        self.parameters.push((declared.clone(), passing));
        declared
    }

    fn declare(&mut self, name: &str, shape: Result<SizedShape>, kind: ArrayKind) -> Declared {
        let declared = shape.and_then(|(shape, sizes)| {
            sizes.iter().try_for_each(|&size| self.vars.check_size(size))?;
            let (first, mut given) = (self.arrays.len(), sizes.into_iter());
            for (index, leaf) in shape.leaves().enumerate() {
                let label = match shape.as_array() {
                    Some(_) => format!("{name} ({leaf})"),
                    None => format!("leaf {index} of {name} ({leaf})"),
                };
                let with_size = |dimension: usize| {
                    let size = given.next().unwrap_or_else(|| self.size(leaf.dims()[dimension]));
                    (dimension, size.id.index)
                };
                let sizes = leaf.dynamic_dimensions().map(with_size).collect();
                self.arrays.push(Array { shape: leaf.clone(), sizes, kind, label });
            }
            Ok(Declared { shape, arrays: (first..self.arrays.len()).collect() })
        });
        self.accept(name, declared)
    }

    fn declare_size(&mut self, bound: usize, derivation: Option<Dynamic<usize>>) -> Size {
        let size =
            Size { id: VarId { builder: self.vars.builder, index: self.sizes.len() }, bound };
        self.sizes.push(SizeRule { size, derivation });
        size
    }

    /// The array that a handle names, which must have this dimension.
    fn array_with(&self, id: VarId, dimension: usize) -> Result<usize> {
        let Declared { shape, arrays } = self.vars.get(id)?;
        match shape.as_array() {
            Some(array) if dimension < array.rank() => Ok(arrays[0]),
            _ => Err(Error::invalid(format_args!("{shape} has no dimension {dimension}"))),
        }
    }

    fn refuse(&mut self, name: &str, error: Error) {
        self.bad_declaration.get_or_insert(error.context(format_args!("declaring {name}")));
    }

    fn refuse_size(&mut self, error: Error) -> Size {
        self.refuse("a size", error);
        self.size(0)
    }

    /// A bad declaration stands for a token, which is never looked at since building fails first.
    fn accept(&mut self, name: &str, declared: Result<Declared>) -> Declared {
        declared.unwrap_or_else(|error| {
            self.refuse(name, error);
            Declared { shape: Shape::Token, arrays: Vec::new() }
        })
    }
}

impl Declared {
    fn tuple(elements: &[Self]) -> Result<Self> {
        Ok(Self {
            shape: Shape::tuple(elements.iter().map(|element| element.shape.clone()))?,
            arrays: elements.iter().flat_map(|element| &element.arrays).copied().collect(),
        })
    }
}

impl fmt::Debug for ProgramBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgramBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
