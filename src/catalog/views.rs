//! Views that are stored in a warehouse, as the text of their queries.
//!
//! Each statement reads a view again and plans it again, so it sees another process's change to
//! the view or to its tables.

use std::collections::HashMap;
use std::env::current_dir;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::internal_err;
use datafusion::datasource::{ViewTable, source_as_provider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use glob::Pattern;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::names::check_name;
use crate::engine::memory::{Budget, InputLimit};
use crate::error::{Error, ErrorKind, bail, error};
use crate::provider::{Deferred, any_node};
use crate::semantics::Semantics;
use crate::storage::{Publish, Store, is_url};
use crate::types::is_same_name;

pub(super) const FOLDER: &str = "_views";
const EXTENSION: &str = ".json";
/// How deeply views may be nested.
const MAX_DEPTH: usize = 32;

/// The views that one statement has planned, keyed by schema folder and name. A view that is still
/// being planned maps to `None`.
type PlannedViews = Arc<Mutex<HashMap<String, Option<Arc<dyn TableProvider>>>>>;

tokio::task_local! {
    /// Task-local, because DataFusion calls `SchemaProvider::table` without any context, and
    /// several times for one statement.
    static PLANNED: PlannedViews;
}

/// Runs `planning` with the current statement's planned views, or with none outside a statement.
pub(crate) fn in_statement<F: Future>(planning: F) -> impl Future<Output = F::Output> {
    PLANNED.scope(PLANNED.try_with(Arc::clone).unwrap_or_default(), planning)
}

/// A session extension: the function that plans the query of a stored view.
pub(crate) struct ViewPlanner(
    pub for<'a> fn(&'a mut SessionState, &'a str) -> BoxFuture<'a, Result<LogicalPlan>>,
);

/// What a view's file holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredView {
    /// The query, as it was written.
    pub sql: String,
    /// The view's column names, if `CREATE VIEW` listed them.
    pub columns: Vec<String>,
    /// The names that the query itself gave those columns, when the view was made.
    pub query_columns: Vec<String>,
    /// The default schema, time zone and working folder of the session that created the view.
    pub default_schema: String,
    pub time_zone: Option<String>,
    pub working_folder: Option<PathBuf>,
}

impl StoredView {
    /// Projects a query to the columns that the view renames. Fails if any has changed position, as
    /// the columns of a `*` may after an `ALTER TABLE`.
    fn renamed_part(&self, query: LogicalPlan) -> Result<LogicalPlan> {
        let columns = query.schema().columns();
        for (at, name) in self.query_columns.iter().enumerate() {
            if !columns.get(at).is_some_and(|own| is_same_name(&own.name, name)) {
                bail!(
                    InvalidInput,
                    "column {} of its query is no longer {name}; CREATE OR REPLACE the view",
                    at + 1
                );
            }
        }
        if self.query_columns.is_empty() || self.query_columns.len() == columns.len() {
            return Ok(query);
        }
        let kept = columns.into_iter().take(self.query_columns.len()).map(Expr::from);
        LogicalPlanBuilder::from(query).project(kept)?.build()
    }
}

/// A session extension that is present while a stored view is being planned.
pub(crate) struct StoredViewContext {
    /// The base of the view's relative paths, unless it is this process's working folder.
    folder: Option<PathBuf>,
}

impl StoredViewContext {
    pub(crate) fn of(state: &SessionState) -> Option<Arc<Self>> {
        state.config().get_extension()
    }

    /// Resolves a path or URL in the view's text as it was resolved when the view was created.
    pub(crate) fn locate(&self, location: String) -> String {
        let Some(folder) = self.folder.as_ref().filter(|_| !is_url(&location)) else {
            return location;
        };
        let path = match folder.join(&location) {
            path if path.exists() => path,
            // The path will be read as a glob, so the folder's name is escaped.
            _ => Path::new(&Pattern::escape(&folder.to_string_lossy())).join(location),
        };
        path.display().to_string()
    }

    pub(crate) fn refuse_temporary(name: impl Display) -> DataFusionError {
        error!(
            InvalidInput,
            "{name} is temporary, so a view that is kept cannot read it; make the view TEMP too, \
             or DROP {name}"
        )
    }
}

/// The views of one schema.
#[derive(Clone, Copy)]
pub(crate) struct Views<'a> {
    pub folder: &'a Store,
    pub budget: &'a Budget,
}

fn path(name: &str) -> String {
    format!("{FOLDER}/{name}{EXTENSION}")
}

impl<'a> Views<'a> {
    pub(crate) async fn names(self) -> Result<Vec<String>> {
        let mut names = vec![];
        let visit = |file: &str, _| {
            let name = file.strip_suffix(EXTENSION).filter(|name| check_name(name).is_ok());
            names.extend(name.map(str::to_owned));
            ControlFlow::Continue(())
        };
        let _ = self.folder.list(FOLDER, "", visit).await?;
        Ok(names)
    }

    /// Checks that a view plans as a later reader will plan it, and then stores it. Returns false
    /// if the name was taken.
    pub(crate) async fn store(
        self,
        name: &str,
        view: &StoredView,
        publish: Publish,
        state: SessionState,
    ) -> Result<bool> {
        check_name(name)?;
        in_statement(self.plan(name, view.clone(), state)).await?;
        let text = serde_json::to_vec_pretty(view).map_err(std::io::Error::from)?;
        self.folder.put(&path(name), &text, publish, self.budget).await
    }

    pub(crate) async fn delete(self, name: &str) -> Result<()> {
        self.folder.delete(stream::iter([path(name)]).boxed()).await?;
        self.folder.remove_if_empty(FOLDER);
        Ok(())
    }

    /// The view of this name, if there is one. Outside Weir's planner a view that no longer plans
    /// is only a warning, so that it does not stop `information_schema` from listing the others.
    pub(super) async fn open(
        self,
        name: &str,
        state: impl FnOnce() -> SessionState,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let open = async {
            let Ok(file) = check_name(name).and_then(|()| self.folder.object(&path(name))) else {
                return Ok(None);
            };
            match PLANNED.get().lock().get(&self.key(name)) {
                Some(Some(planned)) => return Ok(Some(Arc::clone(planned))),
                Some(None) => bail!(InvalidInput, "the view {name} is defined by way of itself"),
                None => {}
            }
            let Some(info) = file.head().await? else { return Ok(None) };
            self.budget.admit(
                InputLimit::Statement,
                info.size as usize,
                format_args!("'{file}'"),
            )?;
            let view =
                serde_json::from_slice(&file.read(0..info.size).await?).map_err(|cause| {
                    error!(
                        Damaged,
                        "'{file}' is not a view ({cause}); CREATE OR REPLACE it, or DROP it"
                    )
                })?;
            self.plan(name, view, state()).await.map(Some).map_err(|cause| {
                let kind = ErrorKind::of(&cause).unwrap_or(ErrorKind::InvalidInput);
                let cause =
                    Error::find(&cause).map_or_else(|| cause.message().into(), Error::to_string);
                Error::new(kind, format!("cannot read the view {name}: {cause}")).into()
            })
        };
        if PLANNED.try_get().is_ok() {
            return open.await;
        }
        Ok(in_statement(open).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "a view is passed over");
            None
        }))
    }

    fn key(self, name: &str) -> String {
        format!("{}/{name}", self.folder.name())
    }

    fn plan(
        self,
        name: &str,
        view: StoredView,
        mut state: SessionState,
    ) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
        let (key, name) = (self.key(name), name.to_owned());
        let plan = async move {
            let planned = PLANNED.get();
            if planned.lock().values().filter(|own| own.is_none()).count() >= MAX_DEPTH {
                bail!(
                    TooLarge,
                    "more than {MAX_DEPTH} views are inside one another; store one as a table"
                );
            }
            let folder =
                view.working_folder.clone().filter(|own| current_dir().ok().as_ref() != Some(own));
            state.config_mut().set_extension(Arc::new(StoredViewContext { folder }));
            let options = state.config_mut().options_mut();
            options.catalog.default_schema.clone_from(&view.default_schema);
            options.execution.time_zone.clone_from(&view.time_zone);
            update_functions(&mut state)?;
            let Some(planner) = state.config().get_extension::<ViewPlanner>() else {
                return internal_err!("the session has no planner of views");
            };
            planned.lock().insert(key.clone(), None);
            let definition = format!("CREATE VIEW {name} AS {}", view.sql);
            let provider = planner.0(&mut state, &view.sql).await.and_then(|query| {
                check_no_effects(&query)?;
                to_provider(view.renamed_part(query)?, &view.columns, definition, &state)
            });
            match &provider {
                Ok(provider) => planned.lock().insert(key, Some(Arc::clone(provider))),
                Err(_) => planned.lock().remove(&key),
            };
            provider
        };
        plan.boxed()
    }
}

/// Updates functions such as `to_timestamp` with the session's current options, as `SET` does.
fn update_functions(state: &mut SessionState) -> Result<()> {
    let functions = state.scalar_functions().values();
    let updated =
        functions.filter_map(|own| own.inner().with_updated_config(state.config_options()));
    Vec::from_iter(updated)
        .into_iter()
        .try_for_each(|own| state.register_udf(Arc::new(own)).map(drop))
}

/// A view of a query, with its columns renamed if `columns` has any names.
pub(crate) fn to_provider(
    mut query: LogicalPlan,
    columns: &[String],
    definition: String,
    state: &SessionState,
) -> Result<Arc<dyn TableProvider>> {
    let own = query.schema().columns();
    if !columns.is_empty() {
        if columns.len() != own.len() {
            let (named, found) = (columns.len(), own.len());
            bail!(InvalidInput, "the view names {named} columns, but its query has {found}");
        }
        let renamed = own.into_iter().zip(columns).map(|(own, name)| Expr::from(own).alias(name));
        query = LogicalPlanBuilder::from(query).project(renamed)?.build()?;
    }
    let query = Semantics::of(state.config_options())?.analyze_view(query)?;
    Ok(Arc::new(ViewTable::new(query, Some(definition))))
}

/// Refuses a query that calls a table function that writes, as every read of the view would run it.
fn check_no_effects(query: &LogicalPlan) -> Result<()> {
    let is_effect = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        source_as_provider(&scan.source)
            .is_ok_and(|table| table.downcast_ref::<Deferred>().is_some_and(|own| own.is_effect))
    };
    if any_node(query, is_effect)? {
        bail!(InvalidInput, "a view that is kept cannot call a function that writes; make it TEMP");
    }
    Ok(())
}
