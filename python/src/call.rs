//! One request of a session: a statement, or an operation on a table's definition.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_weir::{
    AsOf, CommitOptions, DefinitionChange, DeltaSchema, IcebergTable, Options, WriteResult, cli,
    register_with,
};
use pyo3::prelude::*;

use crate::caller::Caller;
use crate::engine::Owned;
use crate::error::{explain, failure};
use crate::rows::Rows;
use crate::session::Session;
use crate::source::Source;
use crate::table::{Opened, Table};
use crate::values::to_parameters;

/// The catalog, and its one schema, of the tables that only one call can name.
pub(crate) const PRIVATE: &str = "python";

type Pairs = Vec<(String, String)>;
/// The members of a [`WriteResult`], in the order of Python's.
type Counts = (u64, u64, u64, u64, u64, u64, u64, bool);

/// One statement of a script.
#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Statement(pub cli::Statement);

#[pymethods]
impl Statement {
    #[getter]
    fn verb(&self) -> String {
        self.0.verb()
    }
}

#[pyfunction]
pub(crate) fn split(script: &str) -> Vec<Statement> {
    cli::Statement::split(script).into_iter().map(Statement).collect()
}

/// The options of a commit.
#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Commit(CommitOptions);

#[pymethods]
impl Commit {
    #[new]
    fn new(
        app_versions: Vec<(String, i64)>,
        info: &str,
        allows_repeats: bool,
        commits_if_empty: bool,
    ) -> PyResult<Self> {
        let options = CommitOptions::default().with_info(info).map_err(failure)?;
        let record = |options: CommitOptions, (id, version)| options.with_app_version(id, version);
        let options = app_versions.into_iter().fold(options, record);
        Ok(Self(options.with_repeats(allows_repeats).with_empty_commit(commits_if_empty)))
    }
}

#[derive(FromPyObject)]
enum Relation<'py> {
    Source(PyRef<'py, Source>),
    Table(PyRef<'py, Table>),
}

#[derive(FromPyObject)]
enum When {
    Version(u64),
    Time(SystemTime),
}

/// What a new table is given, besides its columns.
#[derive(FromPyObject)]
struct NewTable {
    partition_by: Vec<String>,
    name: Option<String>,
    description: Option<String>,
    properties: Pairs,
    replaces: bool,
}

/// A copy of a session, with the settings, tables and caller of one request.
#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Call {
    context: Owned<SessionContext>,
    session: Arc<Owned<SessionContext>>,
    caller: Arc<Caller>,
}

/// Adds tables that no other copy of the session sees. The catalogs that it had are still shared.
pub(crate) fn add_private_tables(
    state: &mut SessionState,
    tables: impl IntoIterator<Item = (String, Arc<dyn TableProvider>)>,
) -> Result<()> {
    let (schema, catalog) = (MemorySchemaProvider::new(), MemoryCatalogProvider::new());
    for (name, table) in tables {
        schema.register_table(name, table)?;
    }
    catalog.register_schema(PRIVATE, Arc::new(schema))?;
    let (shared, catalogs) = (state.catalog_list(), MemoryCatalogProviderList::new());
    for name in shared.catalog_names() {
        shared.catalog(&name).map(|own| catalogs.register_catalog(name, own));
    }
    catalogs.register_catalog(PRIVATE.to_owned(), Arc::new(catalog));
    state.register_catalog_list(Arc::new(catalogs));
    Ok(())
}

fn counts(done: WriteResult) -> Counts {
    let WriteResult { version, rows_inserted, rows_updated, rows_deleted, rows_copied, .. } = done;
    let WriteResult { files_added, files_removed, skipped, .. } = done;
    (
        version,
        rows_inserted,
        rows_updated,
        rows_deleted,
        rows_copied,
        files_added,
        files_removed,
        skipped,
    )
}

impl Call {
    fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(SessionContext) -> F,
    ) -> PyResult<T> {
        self.caller.wait(py, work(self.context.clone()))?.map_err(failure)
    }
}

#[pymethods]
impl Call {
    #[new]
    fn new(
        session: &Session,
        tables: HashMap<String, Relation>,
        settings: HashMap<String, String>,
        on_progress: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let (session, shows_progress) = (session.context()?, on_progress.is_some());
        let (mut state, caller) = (session.state(), Caller::new(&session.engine, on_progress));
        state.config_mut().set_extension(Arc::new(caller.requests()));
        for (name, value) in settings {
            state.config_mut().options_mut().set(&name, &value).map_err(failure)?;
        }
        if !tables.is_empty() {
            let tables = tables.into_iter().map(|(name, relation)| match relation {
                Relation::Source(source) => (name, source.table()),
                Relation::Table(table) => (name, table.table()),
            });
            add_private_tables(&mut state, tables).map_err(failure)?;
        }
        let context = SessionContext::new_with_state(state);
        if shows_progress {
            let steps = Arc::clone(&caller.steps);
            let options = Options::new().with_statement_progress(move |now| {
                drop(steps.lock().insert(now.step, now.clone()))
            });
            register_with(&context, options).map_err(failure)?;
        }
        Ok(Self { context: session.engine.own(context), session, caller: Arc::new(caller) })
    }

    /// Starts a statement. One that `changes_session`, as SET does, runs in that and not in the copy.
    fn sql(
        &self,
        py: Python,
        statement: Py<Statement>,
        parameters: Option<&Bound<PyAny>>,
        commit: Option<&Commit>,
        changes_session: bool,
    ) -> PyResult<Rows> {
        let context: &SessionContext = if changes_session { &self.session } else { &self.context };
        let mut run = datafusion_weir::Statement::new(context, &statement.get().0.text);
        if let Some(values) = parameters {
            run = run.with_parameters(to_parameters(values)?);
        }
        if let Some(Commit(options)) = commit {
            run = run.with_commit_options(options.clone());
        }
        let stream = self.caller.wait(py, async { run.await?.execute_stream().await })?;
        let stream = stream.map_err(|error| explain(error, Some(&statement.get().0)))?;
        Ok(Rows::new(self.session.engine.own(stream), Arc::clone(&self.caller), statement))
    }

    /// Fails if any statement of a script cannot be parsed.
    fn check_syntax(
        &self,
        py: Python,
        script: Vec<Py<Statement>>,
        parameters: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let (copy, values) = (
            SessionContext::new_with_state(self.context.state()),
            parameters.map(to_parameters).transpose()?,
        );
        for statement in script.iter().map(|own| &own.get().0) {
            let unbound = datafusion_weir::Statement::new(&copy, &statement.text);
            let bound =
                values.iter().cloned().fold(unbound, |own, values| own.with_parameters(values));
            self.caller
                .wait(py, bound.check_syntax())?
                .map_err(|error| explain(error, Some(statement)))?;
        }
        Ok(())
    }

    /// Runs an INSERT, UPDATE, DELETE or MERGE.
    fn write(
        &self,
        py: Python,
        text: String,
        parameters: &Bound<PyAny>,
        commit: &Commit,
    ) -> PyResult<Counts> {
        let run = datafusion_weir::Statement::new(&self.context, text);
        let run =
            run.with_parameters(to_parameters(parameters)?).with_commit_options(commit.0.clone());
        self.run(py, |_| run.write()).map(counts)
    }

    /// Opens a location with these options or, given none, finds a name or a location.
    fn open(&self, py: Python, name: String, options: Option<Pairs>) -> PyResult<Table> {
        let table = self.run(py, |context| async move {
            if let Some(options) = options {
                datafusion_weir::Table::open_with(&context, &name, options).await.map(Opened::Delta)
            } else if let Some(table) = IcebergTable::find(&context, &name).await? {
                Ok(Opened::Iceberg(table))
            } else {
                datafusion_weir::Table::find(&context, &name).await.map(Opened::Delta)
            }
        })?;
        Ok(Table(self.session.engine.own(table)))
    }

    /// The number of a version, and its protocol and metadata as JSON.
    fn info(
        &self,
        py: Python,
        table: &Table,
        when: Option<When>,
    ) -> PyResult<(u64, String, String)> {
        let as_of = match when {
            None => AsOf::Now,
            Some(When::Version(version)) => AsOf::Version(version),
            Some(When::Time(time)) => AsOf::Time(time),
        };
        let table = table.delta()?.clone();
        let info = self.run(py, |context| async move { table.info(&context, as_of).await })?;
        Ok((info.version, info.protocol, info.metadata))
    }

    fn version(&self, py: Python, table: &Table) -> PyResult<u64> {
        let table = table.0.clone();
        self.run(py, |context| async move {
            match table {
                Opened::Delta(table) => Ok(table.info(&context, AsOf::Now).await?.version),
                Opened::Iceberg(table) => table.version().await,
            }
        })
    }

    fn app_version(&self, py: Python, table: &Table, app_id: String) -> PyResult<Option<i64>> {
        let table = table.0.clone();
        self.run(py, |context| async move {
            match table {
                Opened::Delta(table) => table.app_version(&context, &app_id).await,
                Opened::Iceberg(table) => table.app_version(&app_id).await,
            }
        })
    }

    fn create(
        &self,
        py: Python,
        place: (String, Pairs),
        columns: &str,
        table: NewTable,
        rows: Option<&Source>,
        commit: &Commit,
    ) -> PyResult<Counts> {
        let (columns, rows) =
            (DeltaSchema::from_json(columns).map_err(failure)?, rows.map(Source::table));
        let create = datafusion_weir::Table::create(&self.context, &place.0, columns)
            .with_store_options(place.1)
            .with_partition_by(table.partition_by)
            .with_labels(table.name, table.description)
            .with_properties(table.properties)
            .with_replace(table.replaces)
            .with_commit_options(commit.0.clone());
        let done = self.run(py, |context| async move {
            match rows {
                Some(rows) => create.with_rows(context.read_table(rows)?).await,
                None => create.await,
            }
        });
        done.map(counts)
    }

    /// Sets the `name` or `description` to `text`, adds the `columns` that it gives as JSON, or else
    /// gives the column that it names some `metadata`.
    fn alter(
        &self,
        py: Python,
        table: &Table,
        part: &str,
        text: String,
        metadata: Pairs,
        commit: &Commit,
    ) -> PyResult<Counts> {
        let change = match part {
            "name" => DefinitionChange::Name(text),
            "description" => DefinitionChange::Description(text),
            "columns" => {
                DefinitionChange::AddColumns(DeltaSchema::from_json(&text).map_err(failure)?)
            }
            _ => DefinitionChange::ColumnMetadata(text, metadata),
        };
        let (table, options) = (table.delta()?.clone(), commit.0.clone());
        self.run(py, |context| async move { table.alter(&context, change, options).await })
            .map(counts)
    }
}
