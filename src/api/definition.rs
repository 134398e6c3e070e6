//! Reading, making and changing a table's definition, in the terms of the Delta protocol.

use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::json;

use super::schema::DeltaSchema;
use super::writes::{REPORT, WriteResult};
use crate::delta::log::{Log, version_at};
use crate::delta::protocol::alter::{Alteration, ColumnChange, NewColumn};
use crate::delta::protocol::draft::NewTable;
use crate::error::{bail, in_table};
use crate::provider::{Table, Write, budget, plan_creation};
use crate::semantics::Semantics;
use crate::storage::{Store, StoreOptions};
use crate::table::CommitOptions;

/// Which version of a table is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AsOf {
    /// The newest.
    Now,
    /// The one with this number.
    Version(u64),
    /// The newest that had been committed by then.
    Time(SystemTime),
}

/// What a table's log says of it, at one version.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableInfo {
    /// The version's number.
    pub version: u64,
    /// The `protocol` action, as JSON.
    pub protocol: String,
    /// The `metaData` action, as JSON.
    pub metadata: String,
}

/// A change to a table's definition that `ALTER TABLE` has no words for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum DefinitionChange {
    /// Sets the name in the table's metadata. No catalog goes by it.
    Name(String),
    /// Sets its description.
    Description(String),
    /// Adds columns after the others.
    AddColumns(DeltaSchema),
    /// Sets some keys of a column's metadata. Those that start with `delta.` are refused.
    ColumnMetadata(String, Vec<(String, String)>),
}

impl Table {
    /// Reads the protocol and metadata of one version, and none of its list of files.
    pub async fn info(&self, context: &SessionContext, as_of: AsOf) -> Result<TableInfo> {
        let (log, budget) = (&self.log, budget(&context.state()));
        let snapshot = match as_of {
            AsOf::Now => log.latest(&budget).await?,
            AsOf::Version(version) => log.at(version, &budget).await?,
            AsOf::Time(time) => {
                let millis = DateTime::<Utc>::from(time).timestamp_millis();
                let version = version_at(&*log.latest(&budget).await?, millis).await;
                log.at(version.map_err(|error| in_table(error, log.name()))?, &budget).await?
            }
        };
        Ok(TableInfo {
            version: snapshot.version(),
            protocol: json!(snapshot.definition.protocol).to_string(),
            metadata: json!(snapshot.definition.metadata).to_string(),
        })
    }

    /// Commits a change to the table's definition.
    pub async fn alter(
        &self,
        context: &SessionContext,
        change: DefinitionChange,
        options: CommitOptions,
    ) -> Result<WriteResult> {
        let alteration = match change {
            DefinitionChange::Name(name) => Alteration::Name(name),
            DefinitionChange::Description(text) => Alteration::Description(text),
            DefinitionChange::AddColumns(DeltaSchema(fields)) => {
                let columns = fields.into_iter().map(|field| NewColumn { parent: vec![], field });
                Alteration::AddColumns { columns: columns.collect(), if_not_exists: false }
            }
            DefinitionChange::ColumnMetadata(column, pairs) => {
                Alteration::Change(vec![column], ColumnChange::Metadata(pairs))
            }
        };
        let plan = Write::Alter(alteration).into_plan_with(self, REPORT, Some(options))?;
        WriteResult::of(DataFrame::new(context.state(), plan)).await
    }

    /// Makes a table at a path or URL, when awaited.
    ///
    /// Unlike `CREATE TABLE`, this sets no property that it is not given. So the table has no deletion
    /// vectors unless it asks for them, and has the lowest protocol that its columns allow.
    ///
    /// ```
    /// use datafusion_weir::datafusion::prelude::SessionContext;
    /// use datafusion_weir::{AsOf, DeltaSchema, Table};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let location = folder.path().to_str().unwrap();
    /// # let context = SessionContext::new();
    /// # datafusion_weir::register(&context)?;
    /// let rows = context.sql("SELECT value AS id FROM range(10)").await?;
    /// let columns = DeltaSchema::from_arrow(rows.schema().as_arrow())?;
    /// Table::create(&context, location, columns).with_rows(rows).await?;
    /// let info = Table::open(&context, location).await?.info(&context, AsOf::Now).await?;
    /// assert!(info.protocol.contains(r#""minWriterVersion":2"#));
    /// # Ok(())
    /// # }
    /// ```
    pub fn create(context: &SessionContext, location: &str, columns: DeltaSchema) -> Create {
        Create {
            state: context.state(),
            location: location.to_owned(),
            store_options: StoreOptions::default(),
            table: NewTable { columns: columns.0, is_bare: true, ..NewTable::default() },
            rows: None,
            replaces: false,
            options: CommitOptions::default(),
        }
    }
}

/// The making of a table, from [`Table::create`].
#[derive(Debug)]
#[must_use = "no table is made until this is awaited"]
pub struct Create {
    state: SessionState,
    location: String,
    store_options: StoreOptions,
    table: NewTable,
    rows: Option<LogicalPlan>,
    replaces: bool,
    options: CommitOptions,
}

impl Create {
    /// How to reach the location's store, as `OPTIONS` says in SQL.
    pub fn with_store_options(mut self, options: Vec<(String, String)>) -> Self {
        self.store_options = StoreOptions(options);
        self
    }

    /// The columns to partition by.
    pub fn with_partition_by(mut self, columns: Vec<String>) -> Self {
        self.table.partition_by = columns;
        self
    }

    /// The name and the description in the table's metadata.
    pub fn with_labels(mut self, name: Option<String>, description: Option<String>) -> Self {
        (self.table.name, self.table.comment) = (name, description);
        self
    }

    /// The table's properties.
    pub fn with_properties(mut self, properties: Vec<(String, String)>) -> Self {
        self.table.properties = properties;
        self
    }

    /// The first rows, whose columns are matched by name.
    pub fn with_rows(mut self, rows: DataFrame) -> Self {
        self.rows = Some(rows.into_unoptimized_plan());
        self
    }

    /// Whether to take the place of a table that is there, as its next version. With
    /// [rows](Self::with_rows), that is an overwrite, which keeps the table's other properties.
    pub fn with_replace(mut self, replaces: bool) -> Self {
        self.replaces = replaces;
        self
    }

    /// The options of the commit.
    pub fn with_commit_options(mut self, options: CommitOptions) -> Self {
        self.options = options;
        self
    }

    async fn run(self) -> Result<WriteResult> {
        let Self { state, location, store_options, mut table, rows, replaces, options } = self;
        let log = Log::new(Store::try_new(&location, &store_options, &state)?);
        let existing = log.try_latest(&budget(&state)).await?;
        table.keeps_properties = rows.is_some();
        let operation = rows.is_some().then_some("WRITE");
        let options = CommitOptions { operation, report: Some(REPORT), ..options };
        let plan = || {
            if existing.is_some() && !replaces {
                bail!(
                    AlreadyExists,
                    "it exists; append to it, overwrite it, or use another location"
                );
            }
            let definition = table.define(existing.as_ref().map(|old| &*old.definition))?;
            let semantics = Semantics::of(state.config_options())?;
            let rows = rows.map(|rows| semantics.analyze(rows)).transpose()?;
            plan_creation(Arc::clone(&log), existing, Arc::new(definition), rows, Some(options))
        };
        let plan = plan().map_err(|error| in_table(error, log.name()))?;
        WriteResult::of(DataFrame::new(state, plan)).await
    }
}

impl IntoFuture for Create {
    type Output = Result<WriteResult>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}
