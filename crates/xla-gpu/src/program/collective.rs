//! Steps that exchange buffers among replicas.

use std::fmt;
use std::sync::Arc;

use se_memory::se_platform::Element;
use se_memory::{Collective, Event, Reduction, Stream, View, ViewMut, bf16, f16};
use xla_literal::ElementType;
use xla_service::{AsyncRunContext, CollectivePart};

use super::frame::{Buffer, Frame, writable};
use super::thunk::{Exchange, Thunk};
use crate::{Error, Result};

/// The ranks that send to `rank`, and those that it sends to. There is at most one of each.
fn partners(pairs: &[(usize, usize)], rank: usize) -> (Option<usize>, Option<usize>) {
    let source = pairs.iter().find(|pair| pair.1 == rank).map(|pair| pair.0);
    (source, pairs.iter().find(|pair| pair.0 == rank).map(|pair| pair.1))
}

type Reduce = for<'a> fn(
    &Exchange,
    Option<View<'a, u8>>,
    ViewMut<'a, u8>,
    Reduction,
) -> Result<Collective<'a>>;

fn reducer_of(element: ElementType) -> Result<Reduce> {
    fn reduce<'a, T: Element>(
        exchange: &Exchange,
        from: Option<View<'a, u8>>,
        to: ViewMut<'a, u8>,
        by: Reduction,
    ) -> Result<Collective<'a>> {
        Ok(match (exchange, from.map(View::cast::<T>).transpose()?, to.cast::<T>()?) {
            (Exchange::ReduceScatter(_), Some(from), to) => {
                Collective::reduce_scatter(from, to, by)
            }
            (_, Some(from), to) => Collective::all_reduce(from, to, by),
            (_, None, values) => Collective::all_reduce_in_place(values, by),
        })
    }
    Ok(match element {
        ElementType::S8 => reduce::<i8>,
        ElementType::U8 => reduce::<u8>,
        ElementType::S32 => reduce::<i32>,
        ElementType::U32 => reduce::<u32>,
        ElementType::S64 => reduce::<i64>,
        ElementType::U64 => reduce::<u64>,
        ElementType::F16 => reduce::<f16>,
        ElementType::Bf16 => reduce::<bf16>,
        ElementType::F32 => reduce::<f32>,
        ElementType::F64 => reduce::<f64>,
        _ => return Err(Error::invalid(format_args!("elements of {element} cannot be reduced"))),
    })
}

/// What can be told before the number of replicas is known.
pub(super) fn check(thunk: &Thunk, exchange: &Exchange) -> Result<()> {
    let (from, to) = (&thunk.binding(0).shape, &thunk.last_binding().shape);
    let is_multiple = |large: usize, small: usize| large >= small && large.is_multiple_of(small);
    let suits = from.leaves().len() == to.leaves().len()
        && from.leaves().zip(to.leaves()).all(|(from, to)| match exchange {
            _ if from.element_type() != to.element_type() => false,
            Exchange::AllGather => is_multiple(to.element_count(), from.element_count()),
            Exchange::ReduceScatter(_) => is_multiple(from.element_count(), to.element_count()),
            _ => from == to,
        });
    if !suits {
        return Err(Error::invalid(format_args!("no number of replicas makes {to} of {from}")));
    }
    match exchange {
        Exchange::AllReduce(_) | Exchange::ReduceScatter(_) => {
            from.leaves().try_for_each(|leaf| reducer_of(leaf.element_type()).map(drop))
        }
        Exchange::Permute(pairs) => {
            let clashes = |(index, a): (usize, &(_, _))| {
                pairs[..index].iter().any(|b| a.0 == b.0 || a.1 == b.1)
            };
            match pairs.iter().enumerate().any(clashes) {
                true => {
                    Err(Error::invalid(format_args!("{pairs:?} names a source or a target twice")))
                }
                false => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

struct Leaf {
    element: ElementType,
    /// There is none if it is in place.
    from: Option<Buffer>,
    to: Buffer,
}

impl Leaf {
    fn input(&self) -> &Buffer {
        self.from.as_ref().unwrap_or(&self.to)
    }

    fn signature(&self) -> (ElementType, usize, usize) {
        let size = self.element.byte_size();
        (self.element, self.input().len() / size, self.to.len() / size)
    }
}

/// One replica's side of a step. It has the buffers that it writes to itself.
struct Part {
    exchange: Arc<Exchange>,
    rank: usize,
    leaves: Vec<Leaf>,
}

impl Part {
    /// Checks what depends on the number of ranks, and queues what needs no other rank.
    fn prepare(&mut self, stream: &Stream, ranks: usize) -> Result<()> {
        let highest = match &*self.exchange {
            Exchange::Broadcast(root) => Some(*root),
            Exchange::Permute(pairs) => pairs.iter().map(|pair| pair.0.max(pair.1)).max(),
            _ => None,
        };
        if let Some(rank) = highest.filter(|&rank| rank >= ranks) {
            return Err(Error::invalid(format_args!(
                "it names replica {rank}, but there are {ranks}"
            )));
        }
        for leaf in &mut self.leaves {
            let (element, from, to) = leaf.signature();
            let fits = match &*self.exchange {
                Exchange::AllGather => from.checked_mul(ranks) == Some(to),
                Exchange::ReduceScatter(_) => to.checked_mul(ranks) == Some(from),
                Exchange::AllToAll => from == to && from.is_multiple_of(ranks),
                _ => from == to,
            };
            if !fits {
                return Err(Error::invalid(format_args!(
                    "{ranks} replicas cannot make {to} elements of {element} of {from} each"
                )));
            }
            let source = match &*self.exchange {
                Exchange::Permute(pairs) => partners(pairs, self.rank).0,
                _ if ranks == 1 => Some(self.rank),
                _ => continue,
            };
            match (source, &leaf.from) {
                (None, _) => stream.fill(writable(&mut leaf.to), 0)?,
                (Some(source), Some(from)) if source == self.rank => {
                    stream.copy(&**from, writable(&mut leaf.to))?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl CollectivePart for Part {
    fn check_agrees(&self, other: &Self) -> Result<()> {
        let signatures = other.leaves.iter().map(Leaf::signature);
        if self.exchange == other.exchange && self.leaves.iter().map(Leaf::signature).eq(signatures)
        {
            return Ok(());
        }
        Err(Error::invalid(format_args!("one has {self}, and the other {other}")))
    }

    fn writers(&self) -> Vec<Event> {
        self.leaves.iter().flat_map(|leaf| leaf.input().last_writes()).collect()
    }

    fn collectives(&mut self) -> Result<Vec<Collective<'_>>> {
        let (exchange, rank, mut group) = (&*self.exchange, self.rank, Vec::new());
        for Leaf { element, from, to } in &mut self.leaves {
            let (from, to) = (from.as_deref().map(View::from), writable(to).as_view_mut());
            match (exchange, from) {
                (Exchange::AllReduce(by) | Exchange::ReduceScatter(by), from) => {
                    group.push(reducer_of(*element)?(exchange, from, to, *by)?);
                }
                (Exchange::Broadcast(root), None) => {
                    group.push(Collective::broadcast_in_place(to, *root))
                }
                (Exchange::Broadcast(root), Some(from)) => {
                    group.push(Collective::broadcast(from, to, *root))
                }
                (Exchange::AllGather, Some(from)) => group.push(Collective::all_gather(from, to)),
                (Exchange::AllToAll, Some(from)) => group.push(Collective::all_to_all(from, to)),
                (Exchange::Permute(pairs), Some(from)) => {
                    let (source, target) = partners(pairs, rank);
                    group.extend(
                        target.filter(|&it| it != rank).map(|it| Collective::send(from, it)),
                    );
                    group.extend(
                        source.filter(|&it| it != rank).map(|it| Collective::receive(to, it)),
                    );
                }
                (_, None) => unreachable!("only an all-reduce or a broadcast is in place"),
            }
        }
        Ok(group)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths = self.leaves.iter().map(Leaf::signature);
        let lengths = Vec::from_iter(lengths.map(|(element, len, _)| format!("{len} {element}")));
        write!(f, "{} of {}", self.exchange, lengths.join(", "))
    }
}

pub(super) async fn run(
    thunk: &Thunk,
    exchange: &Arc<Exchange>,
    context: &mut AsyncRunContext<'_>,
    frame: &mut Frame<'_>,
) -> Result<()> {
    let ((rank, ranks), stream) = (context.rank(), context.stream().await?);
    let (from, to) = (thunk.binding(0), thunk.last_binding());
    let mut leaves = Vec::new();
    for ((&from, &to), shape) in from.arrays.iter().zip(&to.arrays).zip(to.shape.leaves()) {
        let from = (from != to).then(|| frame.get(from, stream).cloned()).transpose()?;
        leaves.push(Leaf {
            element: shape.element_type(),
            from,
            to: frame.get(to, stream)?.clone(),
        });
    }
    frame.release(&to.arrays);
    let mut part = Part { exchange: exchange.clone(), rank, leaves };
    let queued = match part.prepare(stream, ranks) {
        Ok(()) if ranks > 1 => {
            let queued;
            (part, queued) = context.collective(part).await;
            queued
        }
        alone => alone.map(|()| None),
    };
    frame.put(&to.arrays, part.leaves.into_iter().map(|leaf| leaf.to));
    frame.unjoined.extend(queued?);
    Ok(())
}
