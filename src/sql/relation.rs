//! The parts of a FROM clause that DataFusion parses, but then rejects or ignores.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Operator, binary_expr, cast, lit};
use datafusion::sql::sqlparser::ast::{Expr as SqlExpr, FunctionArg, FunctionArgExpr, TableFactor};

use super::Table;
use super::functions::is_lake_function;
use crate::error::bail;

/// Passes named arguments to Weir's table functions, as `'name=value'`. It also refuses a version,
/// partition or sample on one of Weir's tables, which DataFusion would drop, reading it all.
#[derive(Debug)]
pub(crate) struct LakeRelations;

impl RelationPlanner for LakeRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match relation {
            TableFactor::Table { name, alias, args: Some(args), .. }
                if is_lake_function(&name.to_string().to_ascii_lowercase()) =>
            {
                let name = name.to_string().to_ascii_lowercase();
                let arguments = arguments(&name, args.args, context)?;
                let source =
                    context.context_provider().get_table_function_source(&name, arguments)?;
                let plan = LogicalPlanBuilder::scan(
                    TableReference::bare(format!("{name}()")),
                    source,
                    None,
                )?;
                Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan.build()?, alias))))
            }
            TableFactor::Table { ref name, ref version, ref partitions, ref sample, .. }
                if (version.is_some() || sample.is_some() || !partitions.is_empty())
                    && let Ok(table) = context.object_name_to_table_reference(name.clone())
                    && let Ok(source) = context.context_provider().get_table_source(table)
                    && Table::behind(&source).is_some() =>
            {
                match version {
                    Some(_) => bail!(
                        Unsupported,
                        "to read an earlier version of {name}, use lake_scan('{name}', version => \
                         n), or VERSION AS OF in datafusion_weir::sql"
                    ),
                    None => bail!(
                        Unsupported,
                        "Weir does not implement {relation}; choose rows with WHERE"
                    ),
                }
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

/// The arguments of a call, with each that is named as `'name=' || value`.
pub(super) fn arguments(
    function: &str,
    arguments: Vec<FunctionArg>,
    context: &mut dyn RelationPlannerContext,
) -> Result<Vec<Expr>> {
    let plan = |argument| {
        let (key, value) = match argument {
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
        let value = context.sql_expr_to_logical_expr(value, &DFSchema::empty())?;
        Ok(match key {
            Some(key) => {
                binary_expr(lit(key + "="), Operator::StringConcat, cast(value, DataType::Utf8))
            }
            None => value,
        })
    };
    arguments.into_iter().map(plan).collect()
}
