//! Partial aggregates.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_plan::aggregates::PhysicalGroupBy;
use serde::{Deserialize, Serialize};

use super::expr::{Expr, ExprSpec};
use crate::engine::exec::{Plan, Run};
use crate::engine::stand_ins::PartialAggregate;
use crate::semantics::AggregateSpec;

/// The fields are those of [`PartialAggregate`] and [`PhysicalGroupBy`].
#[derive(Serialize, Deserialize)]
pub(super) struct AggregateStep {
    keys: Vec<(ExprSpec, String)>,
    nulls: Vec<(ExprSpec, String)>,
    groups: Vec<Vec<bool>>,
    has_grouping_set: bool,
    calls: Vec<CallSpec>,
    counts_rows_once: bool,
    is_stock: bool,
}

#[derive(Serialize, Deserialize)]
struct CallSpec {
    function: AggregateSpec,
    name: String,
    arguments: Vec<ExprSpec>,
    ignores_nulls: bool,
    filter: Option<ExprSpec>,
}

impl AggregateStep {
    pub(super) fn of(partial: PartialAggregate, input: &SchemaRef) -> Result<Self> {
        let PartialAggregate { group_by, calls, counts_rows_once, is_stock } = partial;
        let named = |keys: &[(Expr, String)]| {
            let key = |(key, name): &(Expr, String)| Ok((ExprSpec::of(key, input)?, name.clone()));
            keys.iter().map(key).collect::<Result<_>>()
        };
        let calls = calls.iter().map(|(call, filter)| CallSpec::of(call, filter.as_ref(), input));
        Ok(Self {
            keys: named(group_by.expr())?,
            nulls: named(group_by.null_expr())?,
            groups: group_by.groups().to_vec(),
            has_grouping_set: group_by.has_grouping_set(),
            calls: calls.collect::<Result<_>>()?,
            counts_rows_once,
            is_stock,
        })
    }

    pub(super) fn build(self, input: Plan, run: &Run) -> Result<Plan> {
        let Self { groups, has_grouping_set, counts_rows_once, is_stock, .. } = self;
        let schema = input.schema();
        let named = |keys: Vec<(ExprSpec, String)>| {
            let key = |(key, name): (ExprSpec, String)| Ok((key.build(&schema, run)?, name));
            keys.into_iter().map(key).collect::<Result<_>>()
        };
        let call = |own: &CallSpec| {
            let call = own.call_on(ExprSpec::build_all(&own.arguments, &schema, run)?, &schema)?;
            let filter = own.filter.as_ref().map(|filter| filter.build(&schema, run));
            Ok((Arc::new(call), filter.transpose()?))
        };
        PartialAggregate {
            group_by: PhysicalGroupBy::new(
                named(self.keys)?,
                named(self.nulls)?,
                groups,
                has_grouping_set,
            ),
            calls: self.calls.iter().map(call).collect::<Result<_>>()?,
            counts_rows_once,
            is_stock,
        }
        .over(input)
    }
}

impl CallSpec {
    fn of(call: &AggregateFunctionExpr, filter: Option<&Expr>, input: &SchemaRef) -> Result<Self> {
        if call.is_distinct() || call.is_reversed() || !call.order_bys().is_empty() {
            return not_impl_err!(
                "{} depends on the order of its rows, or on all of them",
                call.name()
            );
        }
        let spec = Self {
            function: AggregateSpec::of(call.fun())?,
            name: call.name().to_owned(),
            arguments: ExprSpec::of_all(&call.expressions(), input)?,
            ignores_nulls: call.ignore_nulls(),
            filter: filter.map(|filter| ExprSpec::of(filter, input)).transpose()?,
        };
        match spec.call_on(call.expressions(), input)?.state_fields()? == call.state_fields()? {
            true => Ok(spec),
            false => not_impl_err!("{} would have another state", call.name()),
        }
    }

    fn call_on(&self, arguments: Vec<Expr>, input: &SchemaRef) -> Result<AggregateFunctionExpr> {
        AggregateExprBuilder::new(self.function.make()?, arguments)
            .schema(Arc::clone(input))
            .alias(&self.name)
            .with_ignore_nulls(self.ignores_nulls)
            .build()
    }
}
