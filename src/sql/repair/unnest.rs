//! The name of the column of `FROM unnest(tags) AS tag`, which is the alias, as in PostgreSQL.

use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::{
    FunctionArg, FunctionArgExpr, Ident, TableAliasColumnDef, TableFactor,
};

use crate::sql::syntax::table_alias;

/// The column of an alias by which a relation is handed to [`UnnestColumns`].
const MARK: &str = "__weir_unnested";

/// Leaves out the word of `LATERAL unnest(…)`, with which it is parsed as a table function.
pub(super) fn drop_lateral(relation: &mut TableFactor) {
    let TableFactor::Function { name, args, alias, with_ordinality: false, .. } = relation else {
        return;
    };
    let expr = |own: &FunctionArg| match own {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    if name.to_string().eq_ignore_ascii_case("unnest")
        && let Some(array_exprs) = args.iter().map(expr).collect()
    {
        let alias = alias.take();
        *relation = TableFactor::UNNEST {
            alias,
            array_exprs,
            with_offset: false,
            with_offset_alias: None,
            with_ordinality: false,
        };
    }
}

/// Marks an `unnest` whose columns have no names. `unaliased` counts those with no alias either,
/// which become `unnest`, `unnest_1` and so on.
pub(crate) fn mark_unnest(relation: &mut TableFactor, unaliased: &mut usize) {
    let TableFactor::UNNEST { alias, .. } = relation else { return };
    let alias = alias.get_or_insert_with(|| {
        *unaliased += 1;
        table_alias(Ident::new(match *unaliased - 1 {
            0 => "unnest".to_owned(),
            number => format!("unnest_{number}"),
        }))
    });
    if alias.columns.is_empty() {
        alias.columns.push(TableAliasColumnDef::from_name(MARK));
    }
}

/// Plans the relations that [`mark_unnest`] has marked. One of a struct has several columns, which
/// keep their names.
#[derive(Debug)]
pub(crate) struct UnnestColumns;

impl RelationPlanner for UnnestColumns {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let alias = match &mut relation {
            TableFactor::UNNEST { alias, .. } => {
                alias.take_if(|own| own.columns.iter().any(|column| column.name.value == MARK))
            }
            _ => None,
        };
        let Some(mut alias) = alias else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let plan = context.plan(relation)?;
        match plan.schema().fields().len() {
            1 => alias.columns[0].name = alias.name.clone(),
            _ => alias.columns.clear(),
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, Some(alias)))))
    }
}
