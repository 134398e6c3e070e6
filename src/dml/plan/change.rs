//! Planning DELETE, UPDATE and MERGE, which are one plan with or without a source.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, DFSchemaRef, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;

use super::pipeline::{Pipeline, nullable, without_dictionaries};
use super::replace::Replacement;
use crate::dml::exec::{
    ApplyExec, MatchExec, PartialUpdate, SourceKeysExec, changed_columns, plan_removal, upsert,
};
use crate::dml::expr::{
    BoundClause, Clause, MergeAction, Planner, Rules, Scopes, When, columns_of, is_within, used_in,
};
use crate::engine::exec::{Distributor, Operator, distributed};
use crate::engine::join::JoinKind;
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::scan::{FileChooser, ScanRequest, is_partition_filter};
use crate::semantics::{check_shared_by_parts, has_subquery};
use crate::settings::UpdateMethod;
use crate::table::{
    Effect, Footprint, Operation, PlannedWrite, ReplayExec, TableDefinition, TableSnapshot,
};

/// A column of the source that is never null, and so shows which joined rows have a source row.
const SOURCE_MARKER: &str = "__weir_source";

/// How much of the condition the table's history keeps.
const MAX_PREDICATE_CHARS: usize = 1 << 20;

/// The statement that a [`Change`] came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangeKind {
    Delete,
    Update,
    Merge,
    /// `INSERT … REPLACE WHERE`, whose source is its new rows.
    Replace,
}

/// A statement that changes rows.
#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub kind: ChangeKind,
    /// What the expressions call the table.
    pub target: TableReference,
    pub source: Option<LogicalPlan>,
    /// MERGE's ON, or the WHERE of the others.
    pub on: Expr,
    pub clauses: Vec<Clause>,
}

impl Change {
    /// A DELETE or an UPDATE.
    pub(crate) fn of_rows(
        target: TableReference,
        source: Option<LogicalPlan>,
        filter: Option<Expr>,
        action: MergeAction,
    ) -> Self {
        let kind =
            if action == MergeAction::Delete { ChangeKind::Delete } else { ChangeKind::Update };
        let clauses = vec![Clause { when: When::Matched, condition: None, action }];
        Self { kind, target, source, on: filter.unwrap_or_else(|| lit(true)), clauses }
    }

    /// Plans `replay → scan → join → match → apply`. `whole_table` is a query of all the table's rows.
    pub(crate) async fn plan(
        self,
        whole_table: LogicalPlan,
        base: &Arc<TableSnapshot>,
        planner: Planner<'_>,
    ) -> Result<PlannedWrite> {
        let (operation, bound) = self.bind(base, planner)?;
        bound.plan(operation, whole_table).await
    }

    /// The columns that the statement's expressions can name, after any schema evolution.
    fn scopes(
        &self,
        table: &Arc<dyn TableDefinition>,
        new_rows: Option<&LogicalPlan>,
        planner: Planner,
    ) -> Result<Scopes> {
        let (merges_schema, semantics) = (planner.merges_schema(), planner.semantics);
        let source = self.source.as_ref().map_or_else(DFSchema::empty, |s| (**s.schema()).clone());
        let scopes =
            |table| Scopes::try_new(table, &self.target, &source, merges_schema, semantics);
        let old = scopes(Arc::clone(table))?;
        let written = match (self.kind, new_rows) {
            _ if !merges_schema => return Ok(old),
            (ChangeKind::Merge, _) => {
                let each = self.clauses.iter().map(|clause| clause.written(&old));
                each.collect::<Result<Vec<_>>>()?.concat().into()
            }
            (_, Some(rows)) => rows.schema().fields().clone(),
            (_, None) => return Ok(old),
        };
        table.evolved(&written)?.map_or(Ok(old), scopes)
    }

    fn bind<'a>(
        mut self,
        base: &Arc<TableSnapshot>,
        planner: Planner<'a>,
    ) -> Result<(Operation, BoundChange<'a>)> {
        let exprs = self.clauses.iter().flat_map(Clause::expressions).chain([&self.on]);
        check_shared_by_parts(self.source.as_ref(), exprs)?;
        let source =
            self.source.map(|source| without_dictionaries(planner.semantics.analyze(source)?));
        self.source = source.transpose()?;
        let new_rows = self.source.take_if(|_| self.kind == ChangeKind::Replace);
        let scopes = self.scopes(&base.definition, new_rows.as_ref(), planner)?;
        let predicate: String =
            self.on.human_display().to_string().chars().take(MAX_PREDICATE_CHARS).collect();
        let on = scopes.condition(self.on, &scopes.both)?;
        let clauses = self.clauses.into_iter().map(|clause| clause.bind(&scopes));
        let clauses = clauses.collect::<Result<Vec<_>>>()?;
        if clauses.is_empty() {
            bail!(InvalidInput, "a merge needs at least one clause");
        }

        let effect = Effect {
            adds_rows: new_rows.is_some() || clauses.iter().any(|clause| clause.values.is_some()),
            removes_rows: clauses.iter().any(|clause| clause.when != When::NotMatched),
        };
        let name = match self.kind {
            ChangeKind::Delete => "DELETE",
            ChangeKind::Update => "UPDATE",
            ChangeKind::Merge => "MERGE",
            ChangeKind::Replace => "WRITE",
        };
        let parameters = vec![("predicate", serde_json::json!([predicate]).to_string())];
        let mut operation = Operation { name, parameters };
        operation.parameters.extend(new_rows.as_ref().map(|_| ("mode", "Overwrite".to_owned())));
        base.definition.check_write(effect)?;
        let base = base.index.under(Arc::clone(&scopes.tracked))?;
        let (kind, source) = (self.kind, self.source);
        Ok((
            operation,
            BoundChange { kind, base, planner, scopes, source, new_rows, on, predicate, clauses },
        ))
    }
}

/// A change that has been checked against the table.
struct BoundChange<'a> {
    kind: ChangeKind,
    base: Arc<TableSnapshot>,
    planner: Planner<'a>,
    scopes: Scopes,
    source: Option<LogicalPlan>,
    new_rows: Option<LogicalPlan>,
    on: Expr,
    /// The condition as it was written.
    predicate: String,
    clauses: Vec<BoundClause<Expr>>,
}

/// The conjuncts of the condition, by where they are evaluated.
struct Conditions {
    in_scan: Vec<Arc<dyn PhysicalExpr>>,
    /// About the target alone, but with a subquery or a volatile function.
    after_scan: Vec<Expr>,
    /// The source, and the conjuncts that join it. With no source, none can be left for a join.
    join: Option<(LogicalPlan, Vec<Expr>)>,
}

impl BoundChange<'_> {
    fn has(&self, when: When) -> bool {
        self.clauses.iter().any(|clause| clause.when == when)
    }

    /// The statement's footprint. Call this only once all of its queries have been planned.
    fn footprint(&self) -> Footprint {
        // A match that changes nothing still keeps its source row from being inserted.
        let takes_every_match =
            |c: &BoundClause<Expr>| c.when == When::Matched && c.condition.is_none();
        if self.planner.queries.read_target()
            || (self.has(When::NotMatched) && !self.clauses.iter().any(takes_every_match))
        {
            Footprint::Query
        } else if self.kind == ChangeKind::Delete {
            Footprint::Deletes
        } else {
            Footprint::RowChanges
        }
    }

    async fn plan(
        mut self,
        operation: Operation,
        whole_table: LogicalPlan,
    ) -> Result<PlannedWrite> {
        let Conditions { in_scan, after_scan, join } = self.split_condition()?;
        let definition = &Arc::clone(&self.base.definition);
        let replacement = match self.new_rows.take() {
            Some(rows) => Some(
                Replacement::plan(rows, &self.on, &self.predicate, &self.scopes, self.planner)
                    .await?,
            ),
            None => None,
        };
        let (table, config) = (Arc::clone(&self.scopes.table), self.planner.state.config());
        let work = |footprint, removal, has_feed| {
            let write = replacement.map(|rows| rows.write(&table, has_feed)).transpose()?;
            let inputs = write.into_iter().chain([removal]).map(|own| distributed(own, config));
            let inputs = inputs.collect::<Result<_>>()?;
            Ok(PlannedWrite {
                definition: table,
                operation,
                footprint,
                takes_app_versions: true,
                inputs,
            })
        };

        if join.is_none()
            && self.clauses[0].values.is_none()
            && after_scan.is_empty()
            && in_scan.iter().all(|filter| is_partition_filter(filter, definition.schema()))
        {
            let filter = FileChooser::try_new(definition, &in_scan, &[])?.into_filter();
            let removal = plan_removal(ReplayExec { filter, ..ReplayExec::of(&self.base) }, true);
            return work(self.footprint(), removal, false);
        }

        let writes_rows = self.clauses.iter().any(|clause| clause.values.is_some());
        let rules = writes_rows.then(|| Rules::try_new(&**definition, self.planner)).transpose()?;
        let mut partial =
            rules.as_ref().map(|rules| self.partial_update(rules)).transpose()?.flatten();
        partial.iter().for_each(|update| update.narrow(&mut self.clauses));

        let exprs = self.clauses.iter().flat_map(BoundClause::exprs);
        let used = columns_of(exprs.chain(&after_scan).chain(join.iter().flat_map(|(_, on)| on)))?;
        let projection = used_in(&self.scopes.target, &used);
        let mut rows =
            Pipeline::of_table(self.planner, &self.scopes.target, whole_table, &projection)?;
        let file_column = projection.len();
        for conjunct in after_scan {
            rows.filter(conjunct).await?;
        }

        let (mut source_marker, mut upsert) = (None, None);
        if let Some((source, on)) = join {
            let columns = used_in(&self.scopes.source, &used).into_iter();
            let columns =
                columns.map(|at| Expr::from(Column::from(self.scopes.source.qualified_field(at))));
            let marker = self.has(When::NotMatchedBySource).then(|| lit(true).alias(SOURCE_MARKER));
            let source =
                LogicalPlanBuilder::from(source).project(columns.chain(marker))?.build()?;
            let is_upsert = partial.is_none() && self.is_upsert(rules.as_ref())?;
            upsert = self.join(&mut rows, source, on, is_upsert).await?;
            source_marker = rows.schema.index_of_column_by_name(None, SOURCE_MARKER);
        }
        for expr in self.clauses.iter_mut().flat_map(BoundClause::exprs_mut) {
            *expr = rows.lower_subqueries(expr.clone()).await?;
        }

        let footprint = self.footprint();
        let key_columns = used_in(&self.scopes.target, &columns_of([&self.on])?);
        // Where whole files or deletion vectors show just what changed, no change file is needed.
        let has_feed = definition.has_change_feed()?
            && (self.has(When::Matched) || self.has(When::NotMatchedBySource))
            && (writes_rows || !definition.writes_deletion_vectors()?);
        let is_in_order = partial.is_some() && rows.is_bare();
        partial.iter_mut().for_each(|update| update.is_in_order = is_in_order);
        let method = self.method();
        let scope = upsert.as_ref().map_or(&rows.schema, |(_, schema)| schema);
        let clauses = self.clauses.into_iter().map(|c| c.try_map(|e| self.planner.expr(e, scope)));
        let clauses = clauses.collect::<Result<_>>()?;
        let apply = ApplyExec {
            definition: Arc::clone(&self.scopes.table),
            base: Arc::clone(&self.base),
            clauses: Arc::clone(&clauses),
            file_column,
            key_columns,
            rules,
            has_feed,
            partial,
            method,
            is_upsert: upsert.is_some(),
        };
        let scan = ScanRequest {
            snapshot: self.base,
            projection,
            filters: in_scan,
            limit: None,
            is_target: true,
            keeps_files_whole: is_in_order,
            partitions: self.planner.partitions(),
        };
        let scan = scan.plan()?;
        let (files, rows) = (Arc::clone(scan.children()[0]), rows.plan(scan)?);
        let inputs = match upsert {
            Some((source, _)) => vec![rows, files, source],
            None => vec![MatchExec::plan(rows, &clauses, file_column, source_marker), files],
        };
        work(footprint, apply.over(inputs), has_feed)
    }

    /// Whether each source row is written as the same row, with a match or without, and nothing
    /// but the target's rows decides which it has.
    fn is_upsert(&self, rules: Option<&Rules>) -> Result<bool> {
        let [first, second] = &self.clauses[..] else { return Ok(false) };
        for expr in first.exprs().chain([&self.on]) {
            if has_subquery(expr)? || expr.is_volatile() {
                return Ok(false);
            }
        }
        Ok(self.has(When::Matched)
            && self.has(When::NotMatched)
            && (&first.condition, &second.condition) == (&None, &None)
            && first.values == second.values
            && !rules.is_some_and(Rules::numbers_rows)
            && !self.base.definition.partitioner_needs_old_files()
            && !self.base.definition.has_change_feed()?)
    }

    fn method(&self) -> UpdateMethod {
        match self.clauses.iter().any(BoundClause::is_update) {
            true => self.planner.update_method(),
            false => UpdateMethod::Vector,
        }
    }

    /// Decides whether updates compute only the columns that they change. Values that come through
    /// a join must then be sorted, which does not pay if the condition reads all the others anyway.
    fn partial_update(&self, rules: &Rules) -> Result<Option<PartialUpdate>> {
        let (Scopes { target, .. }, table) = (&self.scopes, &self.base.definition.schema());
        let mut changed = changed_columns(&self.clauses, target);
        changed.extend(table.row_ids.filter(|_| !changed.is_empty()));
        changed.sort_unstable();
        let read = match self.source.is_some() && self.method() != UpdateMethod::Patch {
            true => used_in(target, &columns_of([&self.on])?),
            false => vec![],
        };
        let is_spared = |column: &usize| !changed.contains(column) && !read.contains(column);
        let pays = !changed.is_empty() && table.stored_columns().iter().any(is_spared);
        pays.then(|| PartialUpdate::try_new(changed, rules, table)).transpose()
    }

    fn split_condition(&self) -> Result<Conditions> {
        let join = self.source.clone().map(|source| (source, vec![]));
        let mut conditions = Conditions { in_scan: vec![], after_scan: vec![], join };
        let target = Arc::new(self.scopes.target.clone());
        // A target row that fails the condition is still wanted by NOT MATCHED BY SOURCE.
        let may_drop_target_rows = !self.has(When::NotMatchedBySource);
        for conjunct in split_conjunction_owned(self.on.clone()) {
            if let Some((_, on)) = &mut conditions.join
                && (!may_drop_target_rows || !is_within(&conjunct, &target)?)
            {
                on.push(conjunct);
            } else if has_subquery(&conjunct)? || conjunct.is_volatile() {
                conditions.after_scan.push(conjunct);
            } else {
                conditions.in_scan.push(self.planner.predicate(conjunct, &target)?);
            }
        }
        Ok(conditions)
    }

    /// Joins the target's rows with the source, which is the side that is held or spilled. Of
    /// an [`upsert`]'s large source it joins only the keys, and returns the source and its schema.
    async fn join(
        &self,
        target: &mut Pipeline<'_>,
        source: LogicalPlan,
        on: Vec<Expr>,
        is_upsert: bool,
    ) -> Result<Option<(Arc<dyn ExecutionPlan>, DFSchemaRef)>> {
        let mut source_rows = Pipeline::new(self.planner, source.schema(), "source")?;
        let mut lowered = vec![];
        for conjunct in on {
            let conjunct = source_rows.lower_subqueries_within(conjunct).await?;
            let conjunct = target.lower_subqueries_within(conjunct).await?;
            if has_subquery(&conjunct)? {
                bail!(
                    Unsupported,
                    "a subquery in the join condition may use columns of the target or of the \
                     source, but not of both; move it to a clause's condition"
                );
            }
            lowered.push(conjunct);
        }
        let kind = JoinKind::Pairs {
            keep_probe: self.has(When::NotMatchedBySource),
            keep_build: self.has(When::NotMatched),
        };
        let schema: DFSchemaRef = Arc::clone(&source_rows.schema);
        let plan = source_rows.plan(self.planner.query(source).await?)?;
        let (state, on) = (self.planner.state, conjunction(lowered));
        let budget = Budget::of_session(state.config(), state.runtime_env());
        let has_workers = Distributor::of(state.config()).is_some();
        if !is_upsert
            || !upsert::pays(&plan, &budget)
            || has_workers && upsert::is_slower_than_workers(&plan, &self.base, &budget).await
        {
            return target
                .join(plan, &schema, on, kind, !self.has(When::NotMatchedBySource))
                .map(|()| None);
        }
        let (keys, number) =
            (used_in(&schema, &columns_of(&on)?), Arc::new(SourceKeysExec::field()));
        let fields = keys.iter().map(|&at| schema.qualified_field(at)).chain([(None, &number)]);
        let key_schema = Arc::new(nullable(fields)?);
        target.join(SourceKeysExec::plan(&plan, keys)?, &key_schema, on, kind, true)?;
        Ok(Some((plan, schema)))
    }
}
