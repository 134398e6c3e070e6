//! Opening everything that a statement names, before it is planned.
//!
//! DataFusion's planner cannot wait for storage, and the spelling of a name depends on relations
//! that the planner has yet to reach. So the relations are opened first, and then handed to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::catalog::TableProvider;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    ExprWithAlias, Ident, ObjectName, ObjectNamePart, TableFactor,
};
use tokio::runtime::Handle;

use super::marks::{mark, mark_of};
use super::mentions::Mentions;
use super::names::Names;
use super::relation;
use super::row_ids::RowIds;
use crate::catalog::{
    AttachedCatalog, SchemaFolder, Warehouse, check_name, in_statement, table_names,
};
use crate::engine::exec::joined;
use crate::iceberg::AsOf;
use crate::load::{Expectations, FileTable};
use crate::provider::{IcebergProvider, StatementSnapshots, Table, Target, budget};
use crate::semantics::{Semantics, forget_dependencies};
use crate::settings::Settings;
use crate::sql::files::{FileRelations, Reader};
use crate::sql::functions::{HostRuntime, is_lake_function};
use crate::sql::parse::Statement;
use crate::sql::syntax::{Node, name_parts, quoted_path, select_all, table_reference};

/// The opened relations of one statement, which it gives to DataFusion as a [`RelationPlanner`].
#[derive(Debug)]
pub(crate) struct Scope {
    pub names: Names,
    pub row_ids: RowIds,
    pub files: FileRelations,
    /// The table of Weir's whose rows the statement changes.
    pub target: Option<Target>,
    /// A `TEMP` table or view that the statement reads.
    pub temporary: Option<TableReference>,
    /// The plans of functions, files and tables that show row ids, by their [marks](mark_of).
    plans: BTreeMap<usize, LogicalPlan>,
    /// Set while a relation is handed back to DataFusion, which offers it to this planner again.
    is_delegating: AtomicBool,
}

impl Scope {
    /// Opens the relations of a statement, and respells its names. It has row ids if it names them,
    /// and `may_show_row_ids`.
    pub(crate) async fn resolve(
        statement: &mut Statement,
        files: FileRelations,
        may_show_row_ids: bool,
        state: &SessionState,
    ) -> Result<Self> {
        let mentions = Mentions::of(statement)?;
        if let Some(warehouse) = Warehouse::of(state) {
            look_up(&warehouse, statement, &mentions, state).await?;
        }
        if mentions.lists_tables() {
            AttachedCatalog::list(state).await?;
        }
        let Mentions { tables, relations, target, spellings, mut expected, .. } = mentions;
        let catalog = state.catalog_list().catalog(&state.config_options().catalog.default_catalog);
        let mut known = table_names(state);
        known.extend(catalog.iter().flat_map(|catalog| catalog.schema_names()));
        known.extend(["information_schema", "tables", "columns", "views"].map(str::to_owned));
        let row_ids =
            RowIds::new(may_show_row_ids && spellings.keys().any(|name| RowIds::is_column(name)));
        known.extend(AttachedCatalog::names(state));
        let mut names = Names::new(&tables, spellings, &known);
        let is_attached = |name: &&ObjectName| {
            table_reference(name).is_ok_and(|own| AttachedCatalog::of(&own, state).is_some())
        };
        tables.iter().filter(is_attached).for_each(|name| names.keep(name));
        let is_delegating = AtomicBool::new(false);
        let mut this = Self {
            names,
            row_ids,
            files,
            target: None,
            temporary: None,
            plans: BTreeMap::new(),
            is_delegating,
        };

        // The target's columns cannot be renamed, so their spelling comes first.
        if let Some(target) = target
            && let Some(provider) =
                open_name_or_path(this.names.table(target.clone())?, &target, state).await?
        {
            this.names.add_columns(provider.schema().fields());
            this.target = Target::of(&*provider);
            this.row_ids.is_needed =
                provider.downcast_ref().and_then(Table::with_row_ids).is_some();
            expected.target = this.target.as_ref().map(|table| table.schema().fields().clone());
        }
        expected.adds_columns =
            expected.target.is_none() || Settings::of(state.config_options()).merge_schema;
        for (number, relation) in relations {
            let TableFactor::Table { name, args, .. } = &relation else {
                this.files.is_repeatable = false;
                continue;
            };
            let registered = Box::pin(this.open_registered(name, args.is_some(), state)).await?;
            let other = match registered {
                None => Box::pin(this.open_other(relation, &expected, state)).await?,
                Some(_) => None,
            };
            if let Some(plan) = registered.as_ref().or(other.as_ref()) {
                let shown = this.row_ids.show(number, plan)?;
                this.names.add_columns(shown.as_ref().unwrap_or(plan).schema().fields());
                this.plans.extend(shown.or(other).map(|plan| (number, plan)));
            }
        }
        let mut number = 0;
        statement.walk(&mut |node| {
            if let Node::Relation(relation) = node {
                number += 1;
                this.plans.get(&number).into_iter().for_each(|plan| mark(relation, number, plan));
            }
            Ok(())
        })?;
        this.names.respell(statement).map(|()| this)
    }

    /// A scan of the session's table or view of this name, if there is one.
    async fn open_registered(
        &mut self,
        name: &ObjectName,
        is_call: bool,
        state: &SessionState,
    ) -> Result<Option<LogicalPlan>> {
        let Some(name) = self.names.table(name.clone()).ok().filter(|_| !is_call) else {
            return Ok(None);
        };
        let Some(provider) = open_table(name.clone(), state).await? else { return Ok(None) };
        if SchemaFolder::of(state, &name).is_none()
            && name.schema() != Some("information_schema")
            && Table::is_temporary(&*provider)
        {
            self.temporary = Some(name.clone());
        }
        self.files.is_repeatable &= provider.is::<Table>() || provider.is::<IcebergProvider>();
        let plan = LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?.build()?;
        self.files.has_view |= plan.exists(|own| Ok(FileTable::scanned_by(own).is_some()))?;
        Ok(Some(plan))
    }

    /// The plan of a path or a table function. Anything else is left to DataFusion's planner.
    async fn open_other(
        &mut self,
        mut relation: TableFactor,
        expected: &Expectations,
        state: &SessionState,
    ) -> Result<Option<LogicalPlan>> {
        let is_plain = !relation::has_modifier(&relation);
        let TableFactor::Table { name, args, alias, .. } = &mut relation else { return Ok(None) };
        let ([ObjectNamePart::Identifier(name)], true) = (&name.0[..], is_plain) else {
            return Ok(None);
        };
        let Some(args) = args else {
            let is_path = name.quote_style == Some('\'');
            return match is_path {
                true => self.files.open(name.value.clone(), None, expected, state).await.map(Some),
                false => Ok(None),
            };
        };
        if let Some(reader) = Reader::named(&name.value, state) {
            let plan = |expr| {
                let expr = ExprWithAlias { expr, alias: None };
                state.create_logical_expr_from_sql_expr(expr, &DFSchema::empty())
            };
            let (location, options) =
                reader.parse(&relation::arguments(reader.name, args.args.clone(), plan)?, state)?;
            return self.files.open(location, Some(options), expected, state).await.map(Some);
        }
        let is_weirs = is_lake_function(&name.value.to_ascii_lowercase());
        (self.files.is_repeatable, *alias) = (false, None);
        let query = Box::new(ast::Statement::Query(select_all(relation)?));
        let (mut state, runtime) = (state.clone(), Handle::current());
        if is_weirs {
            state.config_mut().set_extension(Arc::new(HostRuntime(runtime.clone())));
        }
        let plan = in_statement(async move {
            state.statement_to_plan(DataFusionStatement::Statement(query)).await
        });
        let planned = match is_weirs {
            // The function blocks while its table opens, so it must not run on a runtime thread.
            true => {
                Some(joined(SpawnedTask::spawn_blocking(move || runtime.block_on(plan)).await)?)
            }
            // A host's planner may need the rest of the statement.
            false => plan.await.ok(),
        };
        Ok(planned.and_then(|select| select.inputs().pop().cloned()))
    }
}

/// The session's table or view of this name. One of Weir's is brought up to date.
pub(crate) async fn open_table(
    name: TableReference,
    state: &SessionState,
) -> Result<Option<Arc<dyn TableProvider>>> {
    if let Some((catalog, name)) = AttachedCatalog::of(&name, state) {
        let provide =
            |table| Ok(Arc::new(IcebergProvider::of_catalog(&table, AsOf::Current)?) as _);
        return catalog.open(&name, state).await?.map(provide).transpose();
    }
    let provider = match state.schema_for_ref(name.clone()) {
        Ok(schema) if schema.table_exist(name.table()) => schema.table(name.table()).await?,
        _ => None,
    };
    if let Some(table) = provider.as_ref().and_then(|provider| provider.downcast_ref::<Table>()) {
        // An error is left for the scan to report, since CREATE OR REPLACE need not read the table.
        let snapshots = state.config().get_extension::<StatementSnapshots>().unwrap_or_default();
        let _ = snapshots.refresh(&table.log, &budget(state)).await;
    }
    Ok(provider)
}

/// Like [`open_table`], but a name that was `written` in single quotes may be a Delta table's path.
pub(crate) async fn open_name_or_path(
    name: TableReference,
    written: &ObjectName,
    state: &SessionState,
) -> Result<Option<Arc<dyn TableProvider>>> {
    match (open_table(name, state).await?, quoted_path(written)) {
        (None, Some(path)) => Ok(Some(Arc::new(Table::load(state, path).await?))),
        (registered, _) => Ok(registered),
    }
}

/// Finds, in the warehouse, the schemas, tables and views that a statement may mean.
async fn look_up(
    warehouse: &Warehouse,
    statement: &Statement,
    mentions: &Mentions,
    state: &SessionState,
) -> Result<()> {
    if mentions.lists_tables() {
        warehouse
            .list_all()
            .await?
            .iter()
            .for_each(|error| tracing::warn!(%error, "a folder is not listed"));
        return Ok(());
    }
    let mut by_schema = BTreeMap::<&str, Vec<&str>>::new();
    for name in &mentions.tables {
        let mut parts = name_parts(name).rev();
        let is_name =
            |own: &&Ident| own.quote_style != Some('\'') || check_name(&own.value).is_ok();
        let Some(table) = parts.next().filter(is_name) else { continue };
        let schema =
            parts.next().map_or(&state.config_options().catalog.default_schema, |own| &own.value);
        by_schema.entry(schema).or_default().push(&table.value);
    }
    for (schema, tables) in by_schema {
        match warehouse.schema(schema).await? {
            Some((_, schema)) if statement.changes_names() => schema.refresh(&tables).await?,
            Some((_, schema)) => schema.look_for(&tables).await?,
            None => {}
        }
    }
    Ok(())
}

impl RelationPlanner for Scope {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let planned = |plan, alias| {
            Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
        };
        let is_named = matches!(relation, TableFactor::Table { .. } | TableFactor::Derived { .. });
        if self.is_delegating.swap(false, Ordering::Relaxed) || !is_named {
            return match &relation {
                TableFactor::Table { alias, .. }
                    if !relation::has_modifier(&relation)
                        && let Some(plan) =
                            mark_of(&relation).and_then(|own| self.plans.get(&own)) =>
                {
                    planned(self.files.fitted(plan)?, alias.clone())
                }
                _ => Ok(RelationPlanning::Original(Box::new(relation))),
            };
        }
        self.is_delegating.store(true, Ordering::Relaxed);
        let plan = self.names.respell_columns(context.plan(relation)?)?;
        let plan =
            Semantics::of(context.context_provider().options())?.with_settled_columns(plan)?;
        // A table's declared key lets a query select the other columns of its group.
        let is_table = plan.inputs().iter().all(|input| matches!(input, LogicalPlan::TableScan(_)));
        planned(if is_table { plan } else { forget_dependencies(plan)? }, None)
    }
}
