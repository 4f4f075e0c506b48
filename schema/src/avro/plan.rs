//! Avro's schema resolution, worked out once for a pair of schemas.

use std::collections::BTreeMap;
use std::mem::discriminant;

use super::from_json::default_bytes;
use super::graph::{Field, Graph, Kind, Node, NodeId};
use super::logical::{Decimal, Logical};
use crate::error::{Error, Result};
use crate::limits::check_schema;

/// Of steps, and of names compared to find them.
const MAX_WORK: usize = 5_000_000;
const MAX_STEPS: usize = 200_000;

/// Serde's side has strings for decimals: the target when reading, and the source when writing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Reading,
    Writing,
}

pub(super) type StepId = usize;

/// The first step is the root's.
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) changes_bytes: bool,
}

pub(super) enum Step {
    Varint,
    /// So many bytes, or those after a length.
    Copy(Option<usize>),
    VarintToFloat,
    VarintToDouble,
    FloatToDouble,
    /// With the size of a `fixed`.
    DecimalToText(Decimal, Option<usize>),
    TextToDecimal(Decimal, Option<usize>),
    Enum(Vec<Result<i64>>),
    Array(StepId),
    Map(StepId),
    FromUnion(Vec<StepId>),
    IntoUnion(i64, StepId),
    Record(Vec<Part>),
    /// A record whose fields change places, with the index of the part that fills each.
    Shuffled(Vec<Part>, Vec<usize>),
    /// Avro refuses a branch or a symbol that cannot be read only when a value has it.
    Fail(Error),
}

pub(super) enum Part {
    Keep(StepId),
    Drop(StepId),
    Default(Vec<u8>),
}

struct Planner<'a> {
    source: &'a Graph,
    target: &'a Graph,
    direction: Direction,
    /// Each step's source and target. A value that is dropped has no target.
    pairs: Vec<(NodeId, Option<NodeId>)>,
    known: BTreeMap<(NodeId, Option<NodeId>), StepId>,
    changes_bytes: bool,
    work: usize,
}

impl Plan {
    pub(super) fn new(source: &Graph, target: &Graph, direction: Direction) -> Result<Self> {
        let (pairs, known) = (Vec::new(), BTreeMap::new());
        let mut planner =
            Planner { source, target, direction, pairs, known, changes_bytes: false, work: 0 };
        planner.step_for(source.root, Some(target.root));
        let mut steps = Vec::new();
        while let Some(&(from, to)) = planner.pairs.get(steps.len()) {
            check_schema("the work of resolving it", planner.work, MAX_WORK)?;
            check_schema(
                "the number of pairs of types to resolve",
                planner.pairs.len(),
                MAX_STEPS,
            )?;
            let step = match to {
                Some(to) => planner.resolve(from, to).unwrap_or_else(Step::Fail),
                None => planner.pass_over(from),
            };
            planner.changes_bytes |= !matches!(
                step,
                Step::Varint
                    | Step::Copy(_)
                    | Step::Enum(_)
                    | Step::Array(_)
                    | Step::Map(_)
                    | Step::FromUnion(_)
                    | Step::IntoUnion(..)
                    | Step::Record(_)
            );
            steps.push(step);
        }
        let mut plan = Self { steps, changes_bytes: planner.changes_bytes };
        plan.changes_bytes |= !plan.keeps_branches();
        Ok(plan)
    }

    /// Whether each branch of a union goes to the branch of the same index, and nothing else to a union.
    fn keeps_branches(&self) -> bool {
        let enters = |id: &StepId| match self.steps[*id] {
            Step::IntoUnion(index, _) => Some(index),
            _ => None,
        };
        let is_plain = |id: &StepId| enters(id).is_none();
        is_plain(&0)
            && self.steps.iter().all(|step| match step {
                Step::FromUnion(branches) => {
                    branches.iter().zip(0..).all(|(id, at)| enters(id) == Some(at))
                }
                Step::Array(id) | Step::Map(id) => is_plain(id),
                Step::Record(parts) => {
                    parts.iter().all(|it| matches!(it, Part::Keep(id) if is_plain(id)))
                }
                Step::Enum(symbols) => {
                    symbols.iter().zip(0..).all(|(to, at)| to.as_ref().is_ok_and(|to| *to == at))
                }
                _ => true,
            })
    }
}

impl Planner<'_> {
    fn step_for(&mut self, from: NodeId, to: Option<NodeId>) -> StepId {
        *self.known.entry((from, to)).or_insert_with(|| {
            self.pairs.push((from, to));
            self.pairs.len() - 1
        })
    }

    fn resolve(&mut self, from: NodeId, to: NodeId) -> Result<Step> {
        let (source, target) = (&self.source[from], &self.target[to]);
        let mismatch = || {
            Error::incompatible(format_args!(
                "{} cannot be read as {}",
                source.label(),
                target.label()
            ))
        };
        match (&source.kind, &target.kind) {
            (Kind::Union(branches), _) => {
                return Ok(Step::FromUnion(
                    branches.iter().map(|&it| self.step_for(it, Some(to))).collect(),
                ));
            }
            (_, Kind::Union(branches)) => {
                self.work += branches.len();
                let ranks = branches
                    .iter()
                    .enumerate()
                    .filter_map(|(at, &it)| Some((fit(source, &self.target[it])?, at)));
                let (_, at) = ranks.min().ok_or_else(mismatch)?;
                return Ok(Step::IntoUnion(at as i64, self.step_for(from, Some(branches[at]))));
            }
            _ => fit(source, target).ok_or_else(mismatch)?,
        };
        match (self.direction, source.logical, target.logical) {
            (_, Some(from @ Logical::Time(..)), Some(to @ Logical::Time(..))) if from != to => {
                return Err(Error::incompatible(
                    "a time has changed its logical type, and so its meaning",
                ));
            }
            (_, Some(Logical::Decimal(_)), None) if matches!(target.kind, Kind::String) => {
                return Err(Error::incompatible("a decimal's bytes are not its text"));
            }
            (Direction::Reading, Some(Logical::Decimal(decimal)), Some(Logical::Decimal(_)))
            | (Direction::Reading, _, Some(Logical::Decimal(decimal))) => {
                return Ok(Step::DecimalToText(decimal, size(source)));
            }
            (Direction::Writing, Some(Logical::Decimal(_)), Some(Logical::Decimal(decimal)))
            | (Direction::Writing, Some(Logical::Decimal(decimal)), _) => {
                return Ok(Step::TextToDecimal(decimal, size(target)));
            }
            _ => {}
        }
        Ok(match (&source.kind, &target.kind) {
            (Kind::Int | Kind::Long, Kind::Float) => Step::VarintToFloat,
            (Kind::Int | Kind::Long, Kind::Double) => Step::VarintToDouble,
            (Kind::Float, Kind::Double) => Step::FloatToDouble,
            (Kind::Array(from), Kind::Array(to)) => Step::Array(self.step_for(*from, Some(*to))),
            (Kind::Map(from), Kind::Map(to)) => Step::Map(self.step_for(*from, Some(*to))),
            (Kind::Enum { symbols, .. }, Kind::Enum { symbols: known, default }) => {
                self.work += symbols.len() + known.len();
                let known = BTreeMap::from_iter(known.iter().zip(0..));
                let default =
                    default.filter(|_| self.direction == Direction::Reading).map(|it| it as i64);
                let lacks = |symbol| {
                    Error::incompatible(format_args!("{} has no symbol {symbol}", target.label()))
                };
                Step::Enum(
                    symbols
                        .iter()
                        .map(|it| known.get(it).copied().or(default).ok_or_else(|| lacks(it)))
                        .collect(),
                )
            }
            (Kind::Record(from), Kind::Record(to)) => {
                self.record(from, to).map_err(|it| it.about(target.label()))?
            }
            _ => self.pass_over(from),
        })
    }

    fn record(&mut self, from: &[Field], to: &[Field]) -> Result<Step> {
        self.work += from.len() + to.len();
        let places = BTreeMap::from_iter(from.iter().enumerate().map(|(at, it)| (&it.name, at)));
        let mut sources = Vec::from_iter(to.iter().map(|it| places.get(&it.name).copied()));
        let mut targets = vec![None; from.len()];
        sources
            .iter()
            .zip(to)
            .for_each(|(at, field)| at.iter().for_each(|&at| targets[at] = Some(field)));
        for (source, field) in sources.iter_mut().zip(to).filter(|(source, _)| source.is_none()) {
            *source = field
                .aliases
                .iter()
                .filter_map(|it| places.get(it).copied())
                .find(|&at| targets[at].is_none());
            source.iter().for_each(|&at| targets[at] = Some(field));
        }
        let mut parts = Vec::new();
        for (field, target) in from.iter().zip(targets) {
            parts.push(match target {
                Some(target) => Part::Keep(self.step_for(field.node, Some(target.node))),
                None if self.direction == Direction::Reading => {
                    Part::Drop(self.step_for(field.node, None))
                }
                None => {
                    return Err(Error::incompatible(format_args!(
                        "it lacks the field {}, which would be lost",
                        field.name
                    )));
                }
            });
        }
        let mut order = Vec::new();
        for (source, field) in sources.into_iter().zip(to) {
            order.push(source.unwrap_or(parts.len()));
            if source.is_none() {
                let bytes = default_bytes(self.target, field, self.direction)?;
                self.work += bytes.len();
                parts.push(Part::Default(bytes));
            }
        }
        Ok(if order.is_sorted() { Step::Record(parts) } else { Step::Shuffled(parts, order) })
    }

    /// Copies a value as it is, though for a dropped one only its end matters.
    fn pass_over(&mut self, from: NodeId) -> Step {
        match &self.source[from].kind {
            Kind::Null => Step::Copy(Some(0)),
            Kind::Boolean => Step::Copy(Some(1)),
            Kind::Float => Step::Copy(Some(4)),
            Kind::Double => Step::Copy(Some(8)),
            Kind::Fixed(size) => Step::Copy(Some(*size)),
            Kind::Bytes | Kind::String => Step::Copy(None),
            Kind::Int | Kind::Long | Kind::Enum { .. } => Step::Varint,
            Kind::Array(items) => Step::Array(self.step_for(*items, None)),
            Kind::Map(values) => Step::Map(self.step_for(*values, None)),
            Kind::Union(branches) => {
                Step::FromUnion(branches.iter().map(|&it| self.step_for(it, None)).collect())
            }
            Kind::Record(fields) => Step::Record(
                fields.iter().map(|it| Part::Keep(self.step_for(it.node, None))).collect(),
            ),
        }
    }
}

pub(super) fn size(node: &Node) -> Option<usize> {
    match node.kind {
        Kind::Fixed(size) => Some(size),
        _ => None,
    }
}

/// Whether `target` reads `source`, and how well: the lower the better.
fn fit(source: &Node, target: &Node) -> Option<u8> {
    let is_same_kind =
        discriminant(&source.kind) == discriminant(&target.kind) && size(source) == size(target);
    if let (Some(from), Some(to)) = (&source.name, &target.name) {
        let short = |name: &'_ str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let is_akin = to.aliases.iter().chain([&to.full]).any(|it| short(it) == short(&from.full));
        return (is_same_kind && is_akin).then_some(u8::from(from.full != to.full));
    }
    let is_promoted = matches!(
        (&source.kind, &target.kind),
        (Kind::Int, Kind::Long)
            | (Kind::Int | Kind::Long, Kind::Float)
            | (Kind::Int | Kind::Long | Kind::Float, Kind::Double)
            | (Kind::String, Kind::Bytes)
            | (Kind::Bytes, Kind::String)
    );
    if is_same_kind { Some(0) } else { is_promoted.then_some(2) }
}
