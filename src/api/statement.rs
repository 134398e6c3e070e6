//! A statement of SQL with parameters, or with options for its commit.

use std::sync::Arc;

use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::writes::{REPORT, WriteResult};
use crate::table::{CommitOptions, report_schema};

/// One statement, which is planned as [`sql()`](crate::sql()) does when it is awaited.
///
/// ```
/// use datafusion_weir::datafusion::scalar::ScalarValue;
/// use datafusion_weir::{Options, SessionBuilder, Statement};
///
/// # #[tokio::main]
/// # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let location = folder.path().to_str().unwrap();
/// let context = SessionBuilder::new(Options::new().with_warehouse(location)).build()?;
/// datafusion_weir::sql(&context, "CREATE TABLE t AS SELECT * FROM range(500)").await?;
/// let result = Statement::new(&context, "DELETE FROM t WHERE value < $1")
///     .with_parameters(vec![ScalarValue::from(20)])
///     .write()
///     .await?;
/// assert_eq!((result.version, result.rows_deleted), (1, 20));
/// # Ok(())
/// # }
/// ```
#[must_use = "a statement does nothing until it is awaited"]
pub struct Statement {
    context: SessionContext,
    text: String,
    parameters: Option<ParamValues>,
    options: Option<CommitOptions>,
}

impl Statement {
    /// A statement for a session that has been given to [`register`](crate::register).
    pub fn new(context: &SessionContext, text: impl Into<String>) -> Self {
        Self { context: context.clone(), text: text.into(), parameters: None, options: None }
    }

    /// Binds values to `?`, `$1` or `$name`. Each stands for a literal, wherever one can be. A
    /// list that is alone in `IN (…)` stands for its items.
    pub fn with_parameters(mut self, values: impl Into<ParamValues>) -> Self {
        self.parameters = Some(values.into());
        self
    }

    /// The options of the statement's commit. It then runs in a copy of the session, which has the
    /// same tables, so a `SET` would be lost.
    pub fn with_commit_options(mut self, options: CommitOptions) -> Self {
        self.options = Some(options);
        self
    }

    /// Runs an `INSERT`, `UPDATE`, `DELETE`, `MERGE` or `FROM lake_merge(…)`, and returns all of its
    /// counts. The session's `lake.app_version` does not apply. Any other statement is refused unrun.
    pub async fn write(mut self) -> Result<WriteResult> {
        self.options.get_or_insert_default().report = Some(REPORT);
        let (context, report) = (self.session(), report_schema(REPORT));
        let plan = crate::sql::plan_write(&context, &self.text, self.parameters, &report);
        WriteResult::of(plan.await?).await
    }

    /// Fails if the statement cannot be parsed, or lacks a value for a parameter. It looks at no table.
    ///
    /// A `SET` of one of the parser's settings is run, so that the statements after it can be checked
    /// too. To check a script, give its statements a copy of the session.
    pub async fn check_syntax(self) -> Result<()> {
        crate::sql::check_syntax(&self.context, &self.text, self.parameters).await
    }

    /// The session to run in, which carries any options of the commit.
    fn session(&self) -> SessionContext {
        let Some(options) = &self.options else { return self.context.clone() };
        let mut state = self.context.state();
        state.config_mut().set_extension(Arc::new(options.clone()));
        SessionContext::new_with_state(state)
    }
}

impl IntoFuture for Statement {
    type Output = Result<DataFrame>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let context = self.session();
        async move { crate::sql::run(&context, &self.text, self.parameters).await }.boxed()
    }
}

/// The text and the values may be secret.
impl std::fmt::Debug for Statement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Statement").finish_non_exhaustive()
    }
}
