//! A fragment as data, from which a worker builds the same operators.
//!
//! What cannot be described is refused here, and so stays on the coordinator. That includes any
//! operator that needs all of its input, and any that a host has added.

mod aggregate;
mod expr;
mod join;
mod schema;
mod table;
mod write;

use std::sync::Arc;

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use serde::{Deserialize, Serialize};

use self::aggregate::AggregateStep;
use self::expr::ExprSpec;
use self::join::JoinStep;
pub(super) use self::schema::SchemaSpec;
use self::table::ReaderSpec;
use self::write::WriteStep;
use super::feed::{FILES, FeedExec};
use super::fragment::{Fragment, Reader};
use crate::dml::ApplyExec;
use crate::engine::exec::{Operator, Plan, Run, operator_of};
use crate::engine::join::JoinExec;
use crate::engine::stand_ins::{BoundedFilterExec, PartialAggregate, ProjectExec, RoundRobinExec};
use crate::storage::Store;

#[derive(Serialize, Deserialize)]
pub(super) struct FragmentSpec {
    /// The schema of each input.
    pub inputs: Vec<SchemaSpec>,
    /// The input that is the build side of a join that keeps its unmatched build rows.
    pub kept_build: Option<usize>,
    reader: ReaderSpec,
    /// One for each node above the reader.
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
enum Step {
    /// A node that only moves rows between partitions.
    PassOn,
    Filter {
        predicate: ExprSpec,
        columns: Option<Vec<usize>>,
        schema: SchemaSpec,
    },
    Project {
        exprs: Vec<ExprSpec>,
        schema: SchemaSpec,
    },
    Join(JoinStep),
    Aggregate(AggregateStep),
    Write(Box<WriteStep>),
}

impl FragmentSpec {
    /// Fails, with the reason, if workers cannot run the fragment.
    pub(super) fn of(fragment: &Fragment) -> Result<Self> {
        let is_target = matches!(fragment.reader, Reader::Scan(scan) if scan.request.is_target);
        if is_target && fragment.find::<ApplyExec>().is_none() {
            return not_impl_err!("a target's rows name their files by position in one task");
        }
        let step = |&node: &&Plan| Step::of(node, fragment);
        // The top is the likeliest to be refused.
        let mut steps = fragment.nodes[1..].iter().rev().map(step).collect::<Result<Vec<_>>>()?;
        steps.reverse();
        let kept_build = match fragment.joins_keeping_build()[..] {
            [] => None,
            [join] => Some(FILES + 1 + join),
            _ => return not_impl_err!("two joins keep their unmatched build rows"),
        };
        let builds = fragment.joins().into_iter().map(|(node, _)| node.children()[1].schema());
        let inputs =
            [fragment.files().schema()].into_iter().chain(builds).map(SchemaSpec).collect();
        Ok(Self { inputs, kept_build, reader: ReaderSpec::of(fragment.reader)?, steps })
    }

    /// Builds the plan of a task that reads from `source`. Also returns the node that stands for
    /// each of the fragment's, if any does.
    pub(super) fn build(self, source: Store, run: &Run) -> Result<(Plan, Vec<Option<Plan>>)> {
        let feed = |(input, schema): (usize, SchemaSpec)| {
            FeedExec { input, schema: schema.0 }.over(vec![])
        };
        let feeds = Vec::from_iter(self.inputs.into_iter().enumerate().map(feed));
        let (files, mut builds) = (&feeds[FILES], feeds[FILES + 1..].iter());
        let (mut plan, table) = self.reader.build(source, Arc::clone(files), run)?;
        let mut nodes = vec![Some(Arc::clone(&plan))];
        for step in self.steps {
            let (input, partitions) = (plan.schema(), plan.output_partitioning().partition_count());
            plan = match step {
                Step::PassOn => {
                    nodes.push(None);
                    continue;
                }
                Step::Filter { predicate, columns, schema } => {
                    let all =
                        BoundedFilterExec::new(predicate.build(&input, run)?, schema.0, partitions);
                    BoundedFilterExec { columns, ..all }.over(vec![plan])
                }
                Step::Project { exprs, schema: SchemaSpec(schema) } => {
                    let named =
                        ExprSpec::build_all(&exprs, &input, run)?.into_iter().zip(schema.fields());
                    let exprs = named
                        .map(|(expr, field)| ProjectionExpr::new(expr, field.name()))
                        .collect();
                    ProjectExec { exprs, schema, partitions }.over(vec![plan])
                }
                Step::Join(join) => join.build(plan, builds.next(), run)?,
                Step::Aggregate(aggregate) => aggregate.build(plan, run)?,
                Step::Write(write) => write.build(plan, files, table.as_ref(), run)?,
            };
            nodes.push(Some(Arc::clone(&plan)));
        }
        Ok((plan, nodes))
    }
}

impl Step {
    fn of(node: &Plan, fragment: &Fragment) -> Result<Self> {
        let (input, schema) = (node.children()[0].schema(), SchemaSpec(node.schema()));
        let only_moves_rows = node.is::<CoalescePartitionsExec>()
            || node.is::<CooperativeExec>()
            || operator_of::<RoundRobinExec>(node).is_some();
        let projection = (node.downcast_ref().map(ProjectionExec::expr))
            .or_else(|| operator_of::<ProjectExec>(node).map(|own| &own.exprs[..]));
        if only_moves_rows && node.fetch().is_none() {
            Ok(Self::PassOn)
        } else if let Some(columns) = projection {
            let exprs = ExprSpec::of_all(columns.iter().map(|column| &column.expr), &input)?;
            Ok(Self::Project { exprs, schema })
        } else if let Some(BoundedFilterExec { predicate, columns, fetch: None, .. }) =
            operator_of(node)
        {
            let predicate = ExprSpec::of(predicate, &input)?;
            Ok(Self::Filter { predicate, columns: columns.clone(), schema })
        } else if let Some(join) = operator_of::<JoinExec>(node) {
            JoinStep::of(join).map(Self::Join)
        } else if let Some(partial) = PartialAggregate::of(node) {
            AggregateStep::of(partial, &input).map(Self::Aggregate)
        } else if let Some(write) = WriteStep::of(node, fragment.reader)? {
            Ok(Self::Write(Box::new(write)))
        } else {
            not_impl_err!("{} cannot be split by files", node.name())
        }
    }
}
