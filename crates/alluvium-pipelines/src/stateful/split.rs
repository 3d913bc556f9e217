//! Cuts a streaming query at the nodes that need state.

use arrow::datatypes::Schema;
use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_engine::table;
use alluvium_spark::Timing;
use datafusion::datasource::empty::EmptyTable;
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, EmptyRelation, Expr, LogicalPlan, TableScan};

use super::aggregate::Windows;
use super::distinct::Deduplicate;
use super::event_time::{self, Clock, EventTime, EventTimes};
use super::join::StreamJoin;
use super::operator::Operator;
use super::session::Sessions;
use super::update::Update;
use super::{Step, StreamPlan, lineage};
use crate::errors;
use crate::plans::SCAN_PREFIX;
use crate::plans::{self, Needed, linearity};
use crate::summary::Summary;

/// Starts the name of a scan that stands for the rows of an operator. Its number follows.
const STEP_PREFIX: &str = "STEP ";

/// `None` unless `node` scans a stream. Then the number of its operator, or `None` for a source.
pub(super) fn source_of(node: &LogicalPlan) -> Option<Option<usize>> {
    match node {
        LogicalPlan::TableScan(scan) => stream_of(scan),
        _ => None,
    }
}

fn stream_of(scan: &TableScan) -> Option<Option<usize>> {
    let name = scan.table_name.table();
    match name.strip_prefix(STEP_PREFIX) {
        Some(number) => number.parse().ok().map(Some),
        None => name.starts_with(SCAN_PREFIX).then_some(None),
    }
}

pub(super) fn no_rows(like: &LogicalPlan) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema: Arc::clone(like.schema()),
    })
}

/// A part of the query, with scans in place of the operators below it.
pub(super) struct Part {
    pub plan: LogicalPlan,
    pub times: EventTimes,
    pub needed: Needed,
    is_stream: bool,
    has_state: bool,
}

pub(super) struct Splitter<'a> {
    context: &'a Context<'a>,
    steps: Vec<Step>,
    clocks: Vec<Clock>,
    lineage: Vec<u64>,
    /// An aggregation that no watermark ends, its input, and the scan that stands for it.
    update: Option<(Summary, LogicalPlan, usize)>,
}

impl<'a> Splitter<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self {
            context,
            steps: Vec::new(),
            clocks: Vec::new(),
            lineage: Vec::new(),
            update: None,
        }
    }

    pub fn split(mut self, query: &LogicalPlan) -> Result<StreamPlan> {
        let mut top = self.part(query, Needed::all_of(query), false)?.plan;
        let update = match self.update {
            Some((summary, input, number)) => Some(Update::new(
                summary,
                std::mem::replace(&mut top, input),
                number,
            )?),
            None => None,
        };
        for part in self
            .steps
            .iter()
            .flat_map(|step| &step.inputs)
            .chain([&top])
        {
            match linearity::check(part, &|scan| stream_of(scan).is_some()) {
                Ok(true) => {}
                Ok(false) => return Err(errors::cannot_stream("The query reads no STREAM").into()),
                Err(obstacle) => {
                    return Err(errors::cannot_stream(format!(
                        "The query puts a stream through {obstacle}"
                    ))
                    .into());
                }
            }
        }
        Ok(StreamPlan {
            steps: self.steps,
            top,
            update,
            clocks: self.clocks,
            lineage: self.lineage,
        })
    }

    /// `feeds_state` says whether an operator takes the rows of `node`.
    #[recursive::recursive]
    fn part(&mut self, node: &LogicalPlan, needed: Needed, feeds_state: bool) -> Result<Part> {
        let timings = &self.context.env.timings;
        let session = defined_columns(node).find_map(|(_, name)| match timings.of(name)? {
            Timing::Session(session) => Some((name, session)),
            _ => None,
        });
        let (needed, holds_rows) = match (&session, node) {
            (Some((name, session)), _) => (
                needed.with([*name, &session.key, &session.since, &session.till]),
                true,
            ),
            (_, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::All(_))) => {
                (needed, true)
            }
            (_, LogicalPlan::Join(join)) => (
                needed,
                reads_stream(&join.left)? && reads_stream(&join.right)?,
            ),
            _ => (needed, false),
        };
        let mut inputs = Vec::new();
        for input in node.inputs() {
            inputs.push(self.part(input, needed.below(node, input)?, feeds_state || holds_rows)?);
        }
        let is_stream = source_of(node).is_some() || inputs.iter().any(|input| input.is_stream);
        let has_state = inputs.iter().any(|input| input.has_state);
        let mut part = Part {
            plan: node.clone(),
            times: EventTimes::new(),
            needed,
            is_stream,
            has_state,
        };
        if !is_stream || inputs.is_empty() {
            return Ok(part);
        }
        part.plan = plans::with_inputs(
            node,
            inputs.iter().map(|input| input.plan.clone()).collect(),
        )?;
        let times: Vec<_> = inputs.iter().map(|input| &input.times).collect();
        part.times = event_time::passed_through(node, &times, timings);
        if !holds_rows {
            return if feeds_state {
                self.with_clocks(part)
            } else {
                Ok(part)
            };
        } else if self.update.is_some() {
            return Err(errors::cannot_stream(UNENDING).into());
        }

        let (plan, times) = (&part.plan, &mut part.times);
        let mut feeds: Vec<_> = inputs.iter().map(|input| input.plan.clone()).collect();
        let mut held: Vec<_> = inputs
            .iter()
            .flat_map(|input| input.needed.columns_of(&input.plan))
            .collect();
        let operator: Option<Box<dyn Operator>> = match (session, plan) {
            (Some((name, session)), _) => {
                let sessions = Sessions::new(plan, name, &session, &part.needed, times)?;
                (feeds, held) = (
                    vec![sessions.input.clone()],
                    part.needed.columns_of(&sessions.input),
                );
                Some(Box::new(sessions))
            }
            (_, LogicalPlan::Aggregate(aggregate)) => {
                let summary = Summary::new(aggregate)?
                    .ok_or_else(|| errors::cannot_stream("The query has grouping sets"))?;
                match EventTime::among(
                    times,
                    aggregate.group_expr.iter().filter_map(Expr::try_as_col),
                ) {
                    Some(time) => {
                        times.retain(|name, _| *name == time.column.name);
                        Some(Box::new(Windows::new(summary, time)?))
                    }
                    None if feeds_state => return Err(errors::cannot_stream(UNENDING).into()),
                    None => {
                        self.update = Some((summary, feeds[0].clone(), self.steps.len()));
                        None
                    }
                }
            }
            (_, LogicalPlan::Join(join)) => Some(Box::new(StreamJoin::new(
                self.context,
                join,
                &inputs,
                times,
            )?)),
            _ => Some(Box::new(Deduplicate::new(&feeds[0], times))),
        };
        self.lineage.push(lineage::of(node, &held)?);
        let mut scan = table::scan(
            format!("{STEP_PREFIX}{}", self.steps.len()),
            Arc::new(EmptyTable::new(Arc::new(Schema::empty()))),
        )?
        .build()?;
        if let LogicalPlan::TableScan(scan) = &mut scan {
            scan.projected_schema = Arc::clone(part.plan.schema());
        }
        self.steps.extend(operator.map(|operator| Step {
            operator,
            inputs: feeds,
        }));
        Ok(Part {
            plan: scan,
            has_state: true,
            ..part
        })
    }

    /// `part`, in which a `WATERMARK` that it defines notes the times that pass.
    fn with_clocks(&mut self, mut part: Part) -> Result<Part> {
        let mut values = part.plan.expressions();
        for (index, name) in defined_columns(&part.plan) {
            if let Some(Timing::Watermark(delay)) = self.context.env.timings.of(name)
                && part.needed.has(name)
            {
                if part.has_state {
                    return Err(errors::cannot_stream(
                        "A WATERMARK comes after an aggregation, a DISTINCT or a join of streams",
                    )
                    .into());
                }
                let clock = Clock::new(delay);
                values[index] = clock.watching(values[index].clone().unalias()).alias(name);
                self.clocks.push(clock);
            }
        }
        if let LogicalPlan::Projection(projection) = &part.plan {
            part.plan = plans::select(projection.input.as_ref().clone(), values)?;
        }
        Ok(part)
    }
}

pub(super) const UNENDING: &str = "An aggregation that is not grouped by an event time with a WATERMARK never ends, so its rows cannot meet another stream or be aggregated again";

/// The columns that a projection computes or renames, with their positions.
fn defined_columns(node: &LogicalPlan) -> impl Iterator<Item = (usize, &String)> {
    let values = match node {
        LogicalPlan::Projection(projection) => projection.expr.as_slice(),
        _ => &[],
    };
    values
        .iter()
        .enumerate()
        .filter_map(|(index, value)| match value {
            Expr::Alias(alias) => Some((index, &alias.name)),
            _ => None,
        })
}

pub(crate) fn reads_stream(plan: &LogicalPlan) -> Result<bool> {
    alluvium_spark::has_node(plan, |node| source_of(node).is_some())
}
