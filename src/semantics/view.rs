//! Views, which keep the time zone of the session that made them, as Spark's do.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, SubqueryAlias};
use itertools::Itertools;

use super::analyzer::Analyzer;
use super::context::Semantics;
use crate::error::bail;

/// The alias around a view's analyzed query, which DataFusion copies into each query that uses the
/// view. The name has two parts, so no SQL alias can equal it.
fn boundary() -> TableReference {
    TableReference::partial("weir", "view")
}

pub(super) fn is_boundary(alias: &SubqueryAlias) -> bool {
    alias.alias == boundary()
}

impl Semantics {
    /// Analyzes the query of a view that is being made, and marks where it starts.
    pub(crate) fn analyze_view(&self, query: LogicalPlan) -> Result<LogicalPlan> {
        let query = self.analyze(query)?;
        if let Some(name) = query.schema().fields().iter().map(|own| own.name()).duplicates().next()
        {
            bail!(InvalidInput, "two columns of the view are named '{name}'; rename one");
        }
        SubqueryAlias::try_new(Arc::new(query), boundary()).map(LogicalPlan::SubqueryAlias)
    }
}

impl Analyzer<'_> {
    /// Analyzes a view's query again. Any zone but UTC has been written into its functions.
    pub(super) fn view(&self, view: SubqueryAlias) -> Result<LogicalPlan> {
        let in_utc = Analyzer { semantics: &Semantics::utc(), ..*self };
        let query = in_utc.plan(Arc::unwrap_or_clone(view.input))?;
        SubqueryAlias::try_new(Arc::new(query), view.alias).map(LogicalPlan::SubqueryAlias)
    }
}
