//! Marking a relation in a syntax tree, so that it is known again when DataFusion plans it.
//!
//! A relation's position would not do, since sqlparser keeps none for a path in single quotes.

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectNamePart, TableFactor};

use crate::sql::syntax::{last_part, quoted, string, table_alias};
use crate::types::is_same_name;

const MARK: &str = "__weir_opened_";

/// Notes, among its hints, that a relation has been opened as `plan`.
pub(super) fn mark(relation: &mut TableFactor, number: usize, plan: &LogicalPlan) {
    let TableFactor::Table { name, alias, args, with_hints, .. } = relation else { return };
    with_hints.push(string(format!("{MARK}{number}")));
    // Files go by the stem of their path, which the rest of the statement must be able to see.
    if let LogicalPlan::TableScan(scan) = plan
        && let stem = scan.table_name.table()
        && !stem.ends_with("()")
        && (args.is_some() || !last_part(name).is_some_and(|own| is_same_name(own, stem)))
    {
        alias.get_or_insert(table_alias(quoted(stem)));
    }
    // A schema that does not exist keeps DataFusion from looking for a table of the call's name.
    if args.is_some() {
        name.0.insert(0, ObjectNamePart::Identifier(Ident::new(MARK)));
    }
}

/// The number that [`mark`] gave a relation.
pub(super) fn mark_of(relation: &TableFactor) -> Option<usize> {
    let TableFactor::Table { with_hints, .. } = relation else { return None };
    let Expr::Value(hint) = with_hints.last()? else { return None };
    hint.value.clone().into_string()?.strip_prefix(MARK)?.parse().ok()
}
