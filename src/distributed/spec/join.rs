//! Joins, whose probe side is split among the tasks, and whose build side goes whole to each.

use std::sync::Arc;

use datafusion::common::{internal_err, not_impl_err};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use super::expr::ExprSpec;
use super::schema::SchemaSpec;
use crate::distributed::matches;
use crate::engine::exec::{Operator, Plan, Run};
use crate::engine::join::{JoinExec, JoinKey, JoinKind, OutputColumns, pair_schema};

#[derive(Serialize, Deserialize)]
pub(super) struct JoinStep {
    kind: KindSpec,
    /// The probe side and the build side of each key, and whether its nulls are equal.
    keys: Vec<(ExprSpec, ExprSpec, bool)>,
    filter: Option<ExprSpec>,
    probe_schema: SchemaSpec,
    build_schema: SchemaSpec,
    output: Option<(Vec<usize>, SchemaSpec)>,
    dynamic_filters: bool,
}

#[derive(Serialize, Deserialize)]
enum KindSpec {
    Pairs { keep_probe: bool, keep_build: bool },
    Single,
    Exists,
    In,
    Any(ExprSpec),
}

impl JoinStep {
    pub(super) fn of(join: &JoinExec) -> Result<Self> {
        let JoinExec { probe_schema, build_schema, dynamic_filters, .. } = join;
        let pair = pair_schema(probe_schema, build_schema);
        let kind = match &join.kind {
            &JoinKind::Pairs { keep_probe, keep_build } => {
                KindSpec::Pairs { keep_probe, keep_build }
            }
            JoinKind::Single => KindSpec::Single,
            JoinKind::Exists => KindSpec::Exists,
            JoinKind::In => KindSpec::In,
            JoinKind::Any(test) => KindSpec::Any(ExprSpec::of(test, &pair)?),
            JoinKind::BuildExists => return not_impl_err!("the join gives only build rows"),
        };
        let key = |JoinKey { probe, build, nulls_equal }: &JoinKey| {
            Ok((
                ExprSpec::of(probe, probe_schema)?,
                ExprSpec::of(build, build_schema)?,
                *nulls_equal,
            ))
        };
        let output =
            |own: &OutputColumns| (own.columns.clone(), SchemaSpec(Arc::clone(&own.schema)));
        Ok(Self {
            kind,
            keys: join.keys.iter().map(key).collect::<Result<_>>()?,
            filter: join.filter.as_ref().map(|filter| ExprSpec::of(filter, &pair)).transpose()?,
            probe_schema: SchemaSpec(Arc::clone(probe_schema)),
            build_schema: SchemaSpec(Arc::clone(build_schema)),
            output: join.output.as_ref().map(output),
            dynamic_filters: *dynamic_filters,
        })
    }

    pub(super) fn build(self, probe: Plan, build: Option<&Plan>, run: &Run) -> Result<Plan> {
        let Some(build) = build.cloned() else { return internal_err!("a join has no build side") };
        let (probe_schema, build_schema) = (self.probe_schema.0, self.build_schema.0);
        let pair = pair_schema(&probe_schema, &build_schema);
        let kind = match self.kind {
            KindSpec::Pairs { keep_probe, keep_build } => {
                JoinKind::Pairs { keep_probe, keep_build }
            }
            KindSpec::Single => JoinKind::Single,
            KindSpec::Exists => JoinKind::Exists,
            KindSpec::In => JoinKind::In,
            KindSpec::Any(test) => JoinKind::Any(test.build(&pair, run)?),
        };
        let key = |(probe, build, nulls_equal): (ExprSpec, ExprSpec, bool)| {
            let (probe, build) =
                (probe.build(&probe_schema, run)?, build.build(&build_schema, run)?);
            Ok(JoinKey { probe, build, nulls_equal })
        };
        let join = JoinExec {
            kind,
            keys: self.keys.into_iter().map(key).collect::<Result<_>>()?,
            filter: self.filter.map(|filter| filter.build(&pair, run)).transpose()?,
            probe_schema,
            build_schema,
            output: self
                .output
                .map(|(columns, schema)| OutputColumns { columns, schema: schema.0 }),
            partitions: run.task.session_config().target_partitions(),
            dynamic_filters: self.dynamic_filters,
        };
        Ok(match join.kind {
            JoinKind::Pairs { keep_probe, keep_build: true } => {
                matches::plan_in_task(join, keep_probe, probe, build)
            }
            _ => join.over(vec![probe, build]),
        })
    }
}
