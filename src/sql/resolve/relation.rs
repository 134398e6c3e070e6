//! The parts of a FROM clause that DataFusion parses, but then rejects or ignores.

use std::sync::Arc;

use datafusion::common::{DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr as SqlExpr, FunctionArg, FunctionArgExpr, TableFactor,
};

use crate::error::bail;
use crate::provider::Table;
use crate::semantics::exact_series;
use crate::settings::Settings;
use crate::sql::functions::{is_lake_function, named};

/// Passes named arguments to Weir's table functions, as `'name=value'`. It also refuses a version,
/// partition or sample that DataFusion would drop, reading every row.
#[derive(Debug)]
pub(crate) struct LakeRelations;

impl LakeRelations {
    /// Whether the statement is strict, and no planner of the host's is left to take a relation.
    fn is_last_and_strict(&self, context: &dyn RelationPlannerContext) -> bool {
        let provider = context.context_provider();
        let last = provider.get_relation_planners().last();
        Settings::of(provider.options()).strict_all_queries
            && last.is_some_and(|last| std::ptr::addr_eq(Arc::as_ptr(last), self))
    }
}

/// Whether a relation has a clause that DataFusion's planner would ignore, such as a sample.
pub(super) fn has_modifier(relation: &TableFactor) -> bool {
    match relation {
        TableFactor::Table { version, sample, partitions, with_ordinality, json_path, .. } => {
            version.is_some()
                || sample.is_some()
                || json_path.is_some()
                || *with_ordinality
                || !partitions.is_empty()
        }
        TableFactor::Derived { sample, .. } => sample.is_some(),
        _ => false,
    }
}

impl RelationPlanner for LakeRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match relation {
            TableFactor::Table {
                name,
                alias,
                args: Some(args),
                sample: None,
                with_ordinality: false,
                ..
            } if is_lake_function(&name.to_string().to_ascii_lowercase()) => {
                let name = name.to_string().to_ascii_lowercase();
                let arguments = arguments(&name, args.args, constants(context))?;
                let source =
                    context.context_provider().get_table_function_source(&name, arguments)?;
                let name = TableReference::bare(format!("{name}()"));
                let plan = LogicalPlanBuilder::scan(name, source, None)?.build()?;
                Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
            }
            TableFactor::Table { ref name, ref version, ref partitions, ref sample, .. }
                if (version.is_some() || sample.is_some() || !partitions.is_empty())
                    && let Ok(table) = context.object_name_to_table_reference(name.clone())
                    && let Ok(source) = context.context_provider().get_table_source(table)
                    && Table::behind(&source).is_some() =>
            {
                if version.is_some() {
                    bail!(
                        Unsupported,
                        "to read an earlier version of {name}, use lake_scan('{name}', version => \
                         n), or VERSION AS OF in datafusion_weir::sql"
                    );
                }
                bail!(Unsupported, "Weir does not implement {relation}; choose rows with WHERE")
            }
            TableFactor::Table { ref name, ref alias, args: Some(ref args), .. }
                if let name @ ("generate_series" | "range") = &*name.to_string().to_lowercase()
                    && !has_modifier(&relation)
                    && self.is_last_and_strict(context)
                    && let arguments = arguments(name, args.args.clone(), constants(context))?
                    && let options = context.context_provider().options()
                    && let Some(plan) = exact_series(name, arguments, options)? =>
            {
                Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
            }
            _ if has_modifier(&relation) && self.is_last_and_strict(context) => {
                bail!(Unsupported, "Weir does not implement {relation}; choose rows with WHERE")
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

/// Plans expressions that can use no column.
fn constants(context: &mut dyn RelationPlannerContext) -> impl FnMut(SqlExpr) -> Result<Expr> {
    |value| context.sql_expr_to_logical_expr(value, &DFSchema::empty())
}

/// The arguments of a call, with each `name => value` or `name = value` as `'name=' || value`.
pub(super) fn arguments(
    function: &str,
    arguments: Vec<FunctionArg>,
    mut plan_expr: impl FnMut(SqlExpr) -> Result<Expr>,
) -> Result<Vec<Expr>> {
    let plan = |argument| {
        let (key, value) = match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(SqlExpr::BinaryOp {
                ref left,
                op: BinaryOperator::Eq,
                ref right,
            })) if let SqlExpr::Identifier(name) = &**left => {
                (Some(name.value.clone()), SqlExpr::clone(right))
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
            | FunctionArg::ExprNamed {
                name: SqlExpr::Identifier(name),
                arg: FunctionArgExpr::Expr(value),
                ..
            } => (Some(name.value), value),
            FunctionArg::ExprNamed { name, arg: FunctionArgExpr::Expr(value), .. } => {
                (Some(name.to_string()), value)
            }
            other => bail!(InvalidInput, "{function} cannot take the argument {other}"),
        };
        let value = plan_expr(value)?;
        Ok(match key {
            Some(key) => named(&key, value),
            None => value,
        })
    };
    arguments.into_iter().map(plan).collect()
}
