//! The files that one statement reads.

use std::sync::{Arc, OnceLock};

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use parking_lot::Mutex;

use super::destination::Uses;
use super::samples::is_within_sample;
use crate::catalog::StoredViewContext;
use crate::delta::log::{LOG_FOLDER, has_log};
use crate::engine::exec::Meter;
use crate::error::bail;
use crate::iceberg::{AsOf, TableFolder};
use crate::load::{Expectations, FileSource, FileTable, Files, ReadOptions, Survey};
use crate::provider::{IcebergProvider, Table, budget};
use crate::sql::syntax::name_of_path;
use crate::storage::{FileSet, table_of_metadata_file};
use crate::zone::Zone;

#[derive(Debug)]
pub(crate) struct FileRelations {
    /// Whether the statement's other relations would give the same rows again, as a stream may not.
    pub is_repeatable: bool,
    /// Whether the statement reads a temporary view of files, which has settled their types.
    pub has_view: bool,
    may_sample: bool,
    /// The surveys of this plan and of earlier ones, whose listings are used again, since a pipe
    /// can be opened only once.
    surveys: Vec<Arc<Survey>>,
    tables: Vec<FileTable>,
    /// The tables again, with the types that a write stores their columns as.
    fitted: OnceLock<Vec<FileTable>>,
    /// What the write that was last planned does with the columns.
    uses: Mutex<Option<Arc<Uses>>>,
}

impl FileRelations {
    pub(crate) fn new() -> Self {
        Self {
            is_repeatable: true,
            has_view: false,
            may_sample: true,
            surveys: vec![],
            tables: vec![],
            fitted: OnceLock::new(),
            uses: Mutex::default(),
        }
    }

    /// The state for planning the statement again. Without `may_sample`, every value is surveyed.
    pub(crate) fn again(&self, may_sample: bool) -> Self {
        let may_sample = may_sample && self.may_sample;
        Self { may_sample, surveys: self.surveys.clone(), ..Self::new() }
    }

    /// Surveys some files, and returns a scan of them. A bare path, which has no `options`, may
    /// also be that of a table.
    pub(crate) async fn open(
        &mut self,
        mut location: String,
        options: Option<ReadOptions>,
        expected: &Expectations,
        state: &SessionState,
    ) -> Result<LogicalPlan> {
        let name = TableReference::bare(name_of_path(&location));
        let scan = |table: Arc<dyn TableProvider>| {
            LogicalPlanBuilder::scan(name, provider_as_source(table), None)?.build()
        };
        if let Some(view) = StoredViewContext::of(state) {
            location = view.locate(location);
        }
        let is_bare = options.is_none();
        let iceberg = |folder| IcebergProvider::open(folder, AsOf::Current, state);
        if is_bare
            && table_of_metadata_file(&location).is_some()
            && let Some(folder) = TableFolder::of_file(&location, state)?
        {
            return scan(Arc::new(iceberg(folder).await?));
        }
        let target_columns = expected.target.iter().flatten().map(|field| field.name().clone());
        let options = ReadOptions {
            zone: Zone::of(state.config_options())?,
            target_columns: target_columns.collect(),
            ..options.unwrap_or_default()
        };
        let is_same = |table: &&FileTable| {
            table.survey.source.location == location && table.survey.source.options == options
        };
        if let Some(table) = self.tables.iter().find(is_same) {
            return scan(Arc::new(table.clone()));
        }
        if let Some(path) = &options.rejects
            && self
                .tables
                .iter()
                .any(|other| other.survey.source.options.rejects == options.rejects)
        {
            bail!(
                InvalidInput,
                "two loads would list their rejects in '{path}'; give each a file of its own"
            );
        }
        let budget = budget(state);
        let files = match self.surveys.iter().find(|survey| survey.source.location == location) {
            Some(survey) => Arc::clone(&survey.source.files),
            None => match FileSet::try_new(&location, LOG_FOLDER, state).await? {
                set if is_bare && set.is_folder() && has_log(&set.folder).await? => {
                    return scan(Arc::new(Table::load(state, &location).await?));
                }
                set if is_bare
                    && set.is_folder()
                    && let Some(folder) = TableFolder::of_store(&set.folder).await? =>
                {
                    return scan(Arc::new(iceberg(folder).await?));
                }
                set => Arc::new(Files::list(set, &location, &budget).await?),
            },
        };
        let meter = Meter::start(state.config(), "survey", &location);
        let source = Arc::new(FileSource { location, files, options });
        let survey =
            Arc::new(Survey::take(source, self.may_sample, expected, &budget, meter).await?);
        self.surveys.push(Arc::clone(&survey));
        scan(Arc::new(self.tables.push_mut(FileTable::new(survey)).clone()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tables.is_empty() && !self.has_view
    }

    pub(crate) fn is_sampled(&self) -> bool {
        self.tables.iter().any(|table| table.survey.sampled_rows.is_some())
    }

    /// What the statement does with the files' columns, if it writes them to a table.
    pub(crate) fn uses(&self) -> Option<Arc<Uses>> {
        self.uses.lock().clone()
    }

    /// What a query does with the files' columns, if it may fail on some line.
    pub(crate) fn uses_of_query(&self, plan: &LogicalPlan) -> Result<Option<Arc<Uses>>> {
        use LogicalPlan::{Analyze, Ddl, DescribeTable, Explain, Statement};
        let is_query =
            !matches!(plan, Analyze(_) | Ddl(_) | DescribeTable(_) | Explain(_) | Statement(_));
        if self.is_empty() || !is_query || !plan.get_parameter_names()?.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(Uses::of_rows(plan, [], false)?)).filter(|uses| uses.may_fail))
    }

    /// Notes the `uses` of a write. Its next plan reads text as the types that it is stored as.
    pub(crate) fn fit(&self, uses: Uses) -> Result<()> {
        if self.fitted.get().is_none() {
            let _ = self.fitted.set(uses.fitted_tables(&self.tables)?);
        }
        *self.uses.lock() = Some(Arc::new(uses));
        Ok(())
    }

    /// The plan of a relation, with the types from [`Self::fit`] if it is a scan of files.
    pub(crate) fn fitted(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        if let (LogicalPlan::TableScan(scan), Some(scanned)) = (plan, FileTable::scanned_by(plan))
            && let Some(fitted) = self.fitted.get()
            && let Some(table) = fitted.iter().find(|table| table.is_same(&scanned))
        {
            let table = provider_as_source(Arc::new(table.clone()));
            return LogicalPlanBuilder::scan(scan.table_name.clone(), table, None)?.build();
        }
        Ok(plan.clone())
    }

    /// Whether a statement that was planned from samples can run so. `query` is its plan.
    ///
    /// A write that fails has changed nothing, so it can start again, provided that it checks every
    /// value. A query cannot take back its rows or their types, so it must read only the sample.
    pub(crate) fn allow_samples(&self, query: Option<&LogicalPlan>, state: &SessionState) -> bool {
        match self.uses() {
            Some(uses) => self.is_repeatable && !uses.may_stop_early(state),
            None => query.is_some_and(|query| is_within_sample(query, None)),
        }
    }
}
