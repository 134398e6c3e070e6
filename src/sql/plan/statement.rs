//! Choosing who plans a statement: Weir, or DataFusion.

use std::path::Path;

use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, Prepare, Statement as Command};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ObjectName, ShowCreateObject, TableFactor};

use super::catalog::CatalogStatement;
use super::create::Create;
use super::iceberg::{Command as IcebergCommand, CreateIceberg, to_alteration};
use super::planner::SqlPlanner;
use super::{changes, insert, inspect, stores};
use crate::catalog::{AttachedCatalog, nearest_table};
use crate::delta::log::LOG_FOLDER;
use crate::error::{Error, bail, in_table};
use crate::iceberg::TableFolder;
use crate::provider::Target;
use crate::sql::functions::plan_rewrite;
use crate::sql::parse::{Aspect, Body, CatalogAction, ChangeSyntax, Inspection, Statement};
use crate::sql::resolve::open_table;
use crate::sql::syntax::{Node, last_part, table_reference, target, target_relation, walk};
use crate::storage::{Store, StoreOptions, is_url};

/// A statement, ready to run.
pub(crate) enum Planned {
    Logical(LogicalPlan),
    /// The rows of a `DESCRIBE`, for which samples of files will do.
    Description(LogicalPlan),
    Create(Box<Create>),
    CreateIceberg(Box<CreateIceberg>),
    Iceberg(Box<IcebergCommand>),
    Catalog(Box<CatalogStatement>),
    /// Plans that define something, and so run at once, one after another.
    Commands(Vec<LogicalPlan>),
}

impl SqlPlanner {
    /// Plans a statement. For a write that reads files, a trial plan first shows where each of
    /// their columns goes, and so which type to read it as.
    pub(crate) async fn statement(&self, statement: Statement) -> Result<Planned> {
        if !self.scope.files.is_empty() {
            let trial = Box::pin(self.body(statement.clone())).await;
            if self.scope.files.uses().is_none() {
                return trial;
            }
        }
        Box::pin(self.body(statement)).await
    }

    async fn body(&self, statement: Statement) -> Result<Planned> {
        let catalog = |statement| Planned::Catalog(Box::new(statement));
        let iceberg = |command| Planned::Iceberg(Box::new(command));
        if let Some(command) = IcebergCommand::of(&statement, &self.state)? {
            return Ok(iceberg(command));
        } else if let Some(action) = statement.as_plain().and_then(CatalogAction::of)
            && let Some(planned) = CatalogStatement::plan(action, self).await?
        {
            return Ok(catalog(planned));
        }
        Ok(match statement.body {
            Body::Attach(attach) => iceberg(IcebergCommand::Attach(attach)),
            Body::Detach(name) => iceberg(IcebergCommand::Detach(name)),
            Body::CreateTable(create)
                if !create.is_unnamed
                    && let Some(place) =
                        AttachedCatalog::of(&table_reference(&create.name)?, &self.state) =>
            {
                Planned::CreateIceberg(Box::new(CreateIceberg::plan(*create, place, self).await?))
            }
            Body::CreateTable(create) => {
                Planned::Create(Box::new(Create::plan(*create, self).await?))
            }
            Body::CreateView(view, query) => {
                catalog(CatalogStatement::view(view, self.query(query).await?, self)?)
            }
            Body::Undrop(name) => catalog(CatalogStatement::Undrop(name)),
            Body::Rename(old, new) => catalog(CatalogStatement::Rename(old, new)),
            Body::Inspect(Inspection::Columns(query)) => {
                Planned::Description(inspect::describe(self.query(query).await?, self)?)
            }
            Body::Inspect(Inspection::Table(name, aspect)) => {
                Planned::Logical(self.show(name, aspect).await?)
            }
            Body::Alter(alter) => match self.target(&alter.name).await? {
                Some(Target::Delta(table)) => Planned::Commands(alter.plan(&table, self)?),
                Some(Target::Iceberg(_, table)) => {
                    let alteration = alter.into_alteration(self).and_then(to_alteration);
                    let alteration =
                        alteration.map_err(|error| in_table(error, &table.name().to_string()))?;
                    iceberg(IcebergCommand::Alter(table, alteration))
                }
                None => bail!(
                    NotFound,
                    "{} is not the name of a Delta table; attach it first",
                    alter.name
                ),
            },
            Body::Rewrite(rewrite) => Planned::Logical(plan_rewrite(*rewrite)?),
            Body::Change(change) => Planned::Logical(self.change(*change).await?),
            Body::DataFusion(statement) => Planned::Logical(self.by_datafusion(*statement).await?),
        })
    }

    async fn show(&self, name: ObjectName, aspect: Aspect) -> Result<LogicalPlan> {
        match (self.target(&name).await?, aspect) {
            (Some(Target::Delta(table)), aspect) => {
                inspect::show(&name, aspect, table, &self.state)
            }
            (Some(Target::Iceberg(table, _)), aspect) => inspect::show_iceberg(aspect, &table),
            // DataFusion has the definitions of views and external tables.
            (None, Aspect::Definition) => {
                let show = ast::Statement::ShowCreate {
                    obj_type: ShowCreateObject::Table,
                    obj_name: name,
                };
                self.by_datafusion(DataFusionStatement::Statement(Box::new(show))).await
            }
            (None, _) => {
                let last = last_part(&name).unwrap_or_default();
                bail!(
                    NotFound,
                    unknown = last,
                    "there is no Delta table {name}{}",
                    nearest_table(last, &self.state).await
                )
            }
        }
    }

    async fn change(&self, mut change: ChangeSyntax) -> Result<LogicalPlan> {
        if let Some(TableFactor::Table { args: Some(_), .. }) = target_relation(&change.statement) {
            bail!(
                InvalidInput,
                "a statement changes the newest version of a table, given by its name"
            );
        }
        let plain =
            |statement| self.by_datafusion(DataFusionStatement::Statement(Box::new(statement)));
        let Some(name) = target(&change.statement) else {
            bail!(Unsupported, "a statement changes one table, given by its name");
        };
        let Some(table) = self.pinned_target.clone().or_else(|| self.scope.target.clone()) else {
            let Some(clause) = change.weir_clause() else { return plain(change.statement).await };
            let last = last_part(name).unwrap_or_default();
            let hint = nearest_table(last, &self.state).await;
            let hint = if self.state.schema_for_ref(last)?.table_exist(last) { "" } else { &hint };
            bail!(
                NotFound,
                unknown = last,
                "there is no Delta table {name}, which {clause} needs{hint}"
            );
        };
        if !matches!(change.statement, ast::Statement::Insert(_)) {
            return changes::plan(change, table, self).await;
        }
        // DataFusion's own plan of an INSERT is needed only to take parameters.
        let mut has_parameters = false;
        walk(&mut change.statement, &mut |node| {
            has_parameters |= matches!(node, Node::Expr(ast::Expr::Value(own))
                if matches!(own.value, ast::Value::Placeholder(_)));
            Ok(())
        })?;
        if !has_parameters
            || change.weir_clause().is_some()
            || self.merges_schema()
            || !self.scope.files.is_empty()
        {
            return insert::plan(change, table, self).await;
        }
        match plain(change.statement.clone()).await {
            // If the INSERT's columns do not match the table's, Weir can say how.
            Err(error) => match insert::plan(change, table, self).await {
                Err(own) if Error::find(&own).is_some() => Err(own),
                _ => Err(error),
            },
            planned => planned,
        }
    }

    async fn by_datafusion(&self, mut statement: DataFusionStatement) -> Result<LogicalPlan> {
        stores::connect(&mut statement, &self.state)?;
        if let DataFusionStatement::CopyTo(copy) = &statement
            && !is_url(&copy.target)
            && Path::new(&copy.target).is_dir()
        {
            if Path::new(&copy.target).join(LOG_FOLDER).is_dir() {
                bail!(
                    InvalidInput,
                    "'{}' is a Delta table, which would ignore the files of a COPY; use INSERT INTO",
                    copy.target
                );
            }
            let folder = Store::try_new(&copy.target, &StoreOptions::default(), &self.state)?;
            TableFolder::check_none(
                &folder,
                "would ignore the files of a COPY; choose another folder",
            )
            .await?;
        }
        // SHOW COLUMNS and its like name a table outside any FROM clause.
        for name in self.state.resolve_table_references(&statement)? {
            open_table(name, &self.state).await?;
        }
        Ok(match self.plan(statement).await.map_err(stores::hide_options)? {
            // Declared types have become casts. Cast to an inferred type, 1.5 would equal 1.
            LogicalPlan::Statement(Command::Prepare(prepare)) => {
                LogicalPlan::Statement(Command::Prepare(Prepare { fields: vec![], ..prepare }))
            }
            plan => plan,
        })
    }
}
