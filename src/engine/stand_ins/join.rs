//! The stand-in for DataFusion's joins, which may hold all of one side in memory.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, lit, not};
use datafusion::physical_plan::joins::utils::{
    ColumnIndex, JoinFilter, JoinOnRef, build_join_schema,
};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};

use super::filter::BoundedFilterExec;
use crate::engine::exec::{Operator, Plan, estimates_of};
use crate::engine::join::{JoinExec, JoinKey, JoinKind, OutputColumns, renumber};

/// The join to replace, in the terms that DataFusion's join operators have in common.
struct OriginalJoin<'a> {
    kind: JoinType,
    on: JoinOnRef<'a>,
    filter: Option<&'a JoinFilter>,
    projection: Option<&'a [usize]>,
    nulls_equal: bool,
    /// Whether it is `NOT IN`, which is unknown where either side has a null.
    is_not_in: bool,
}

const CROSS: OriginalJoin = OriginalJoin {
    kind: JoinType::Inner,
    on: &[],
    filter: None,
    projection: None,
    nulls_equal: false,
    is_not_in: false,
};

pub(super) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let original = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let is_plain_not_in =
            join.join_type == JoinType::LeftAnti && join.on.len() == 1 && join.filter.is_none();
        if plan.fetch().is_some() || (join.null_aware && !is_plain_not_in) {
            return Ok(None);
        }
        OriginalJoin {
            kind: join.join_type,
            on: &join.on,
            filter: join.filter(),
            projection: join.projection.as_deref(),
            nulls_equal: join.null_equality == NullEquality::NullEqualsNull && !join.null_aware,
            is_not_in: join.null_aware,
        }
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        OriginalJoin {
            kind: *join.join_type(),
            filter: join.filter(),
            projection: join.projection().as_deref(),
            ..CROSS
        }
    } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
        OriginalJoin {
            kind: join.join_type,
            on: &join.on,
            filter: join.filter.as_ref(),
            nulls_equal: join.null_equality == NullEquality::NullEqualsNull,
            ..CROSS
        }
    } else if plan.is::<CrossJoinExec>() {
        CROSS
    } else {
        return Ok(None);
    };
    original.replace(plan, config)
}

impl OriginalJoin<'_> {
    /// Plans a join. One that marks rows has a filter above it, which also chooses the columns.
    fn replace(&self, plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
        use JoinType::*;
        let [left, right] = plan.children()[..] else { return Ok(None) };
        let partitions = config.execution.target_partitions;
        // A semi, anti or mark join builds on the side that it only tests for matches, unless
        // that side is the larger.
        let marks_left = matches!(self.kind, LeftSemi | LeftAnti | LeftMark);
        let rows = |side| estimates_of(side)?.num_rows.get_value().copied();
        let marks_build = marks_left
            && !self.is_not_in
            && !self.on.is_empty()
            && rows(left).zip(rows(right)).is_some_and(|(left, right)| left < right);
        let probes_left = marks_left && !marks_build;
        let (probe, build) = if probes_left { (left, right) } else { (right, left) };
        let width = probe.schema().fields().len();
        let mark = if marks_build { left.schema().fields().len() } else { width };
        let position = |column: &ColumnIndex| match column.side {
            JoinSide::None => mark,
            side if (side == JoinSide::Left) == probes_left => column.index,
            _ => width + column.index,
        };

        let mut keys = vec![];
        for (left_key, right_key) in self.on.iter().cloned() {
            if left_key.data_type(&left.schema())? != right_key.data_type(&right.schema())? {
                return Ok(None);
            }
            let (probe, build) =
                if probes_left { (left_key, right_key) } else { (right_key, left_key) };
            keys.push(JoinKey { probe, build, nulls_equal: self.nulls_equal });
        }
        let filter = self.filter.map(|filter| {
            renumber(filter.expression(), |at| position(&filter.column_indices()[at]))
        });
        let kind = match self.kind {
            Inner | Left | Right | Full => JoinKind::Pairs {
                keep_probe: matches!(self.kind, Right | Full),
                keep_build: matches!(self.kind, Left | Full),
            },
            _ if self.is_not_in => JoinKind::In,
            _ if marks_build => JoinKind::BuildExists,
            _ => JoinKind::Exists,
        };
        let output_position = |column: &ColumnIndex| match column.side {
            JoinSide::Left if marks_build => column.index,
            _ => position(column),
        };
        let (_, all) = build_join_schema(&left.schema(), &right.schema(), &self.kind);
        let columns = match self.projection {
            Some(projection) => projection.iter().map(|&at| output_position(&all[at])).collect(),
            None => all.iter().map(output_position).collect(),
        };
        let join = JoinExec {
            kind,
            keys,
            filter: filter.transpose()?,
            probe_schema: probe.schema(),
            build_schema: build.schema(),
            output: None,
            partitions,
            dynamic_filters: config.optimizer.enable_join_dynamic_filter_pushdown
                && (marks_build || matches!(self.kind, Inner | Left | LeftSemi | RightSemi)),
        };
        let inputs = vec![Arc::clone(probe), Arc::clone(build)];
        let mark = Arc::new(Column::new("mark", mark));
        let wanted = match self.kind {
            Inner | Left | Right | Full => {
                let output = Some(OutputColumns { columns, schema: plan.schema() });
                return Ok(Some(JoinExec { output, ..join }.equal_to(plan, inputs)));
            }
            LeftSemi | RightSemi => mark,
            LeftAnti | RightAnti => not(mark)?,
            LeftMark | RightMark => lit(true),
        };
        let filter =
            BoundedFilterExec::new(wanted, plan.schema(), partitions).with_columns(columns);
        Ok(Some(filter.equal_to(plan, vec![join.over(inputs)])))
    }
}
