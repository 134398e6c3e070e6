//! The statements about Iceberg catalogs that read and write no rows.

use std::sync::Arc;

use datafusion::catalog::MemoryCatalogProvider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::sql::sqlparser::ast::ObjectName;

use crate::catalog::AttachedCatalog;
use crate::error::{bail, in_table};
use crate::iceberg::{Alteration, CatalogTable, TableName, connect};
use crate::settings::Settings;
use crate::sql::parse::{Attach, Body, CatalogAction, Statement};
use crate::sql::syntax::{name_parts, table_reference};

pub(crate) enum Command {
    Attach(Attach),
    Detach(String),
    CreateNamespace { catalog: AttachedCatalog, name: String, if_not_exists: bool },
    DropNamespace { catalog: AttachedCatalog, name: String, if_exists: bool },
    DropTable { catalog: AttachedCatalog, name: TableName, if_exists: bool },
    Rename { catalog: AttachedCatalog, old: TableName, new: TableName },
    Alter(Arc<CatalogTable>, Alteration),
}

fn table_of(name: &ObjectName, state: &SessionState) -> Option<(AttachedCatalog, TableName)> {
    AttachedCatalog::of(&table_reference(name).ok()?, state)
}

fn namespace_of(name: &ObjectName, state: &SessionState) -> Option<(AttachedCatalog, String)> {
    let (catalog, namespace) = match name_parts(name).collect::<Vec<_>>()[..] {
        [namespace] => (&state.config_options().catalog.default_catalog, namespace),
        [catalog, namespace] => (&catalog.value, namespace),
        _ => return None,
    };
    Some((AttachedCatalog::named(catalog, state)?, namespace.value.clone()))
}

impl Command {
    /// What a statement does, if it creates, drops or renames something in an attached catalog.
    pub(crate) fn of(statement: &Statement, state: &SessionState) -> Result<Option<Self>> {
        Ok(Some(match (&statement.body, statement.as_plain().and_then(CatalogAction::of)) {
            (Body::Rename(old, new), _) if let Some((catalog, old)) = table_of(old, state) => {
                let new =
                    match (name_parts(new).collect::<Vec<_>>().as_slice(), table_of(new, state)) {
                        ([name], _) => TableName { name: name.value.clone(), ..old.clone() },
                        ([namespace, name], _) => TableName {
                            namespace: namespace.value.clone(),
                            name: name.value.clone(),
                        },
                        (_, Some((other, new)))
                            if Arc::ptr_eq(&other.catalog, &catalog.catalog) =>
                        {
                            new
                        }
                        _ => bail!(
                            Unsupported,
                            "{old} cannot leave its catalog; copy it with CREATE TABLE … AS"
                        ),
                    };
                Self::Rename { catalog, old, new }
            }
            (Body::CreateView(view, _), _) if table_of(&view.name, state).is_some() => {
                bail!(
                    Unsupported,
                    "Weir does not implement Iceberg's views; make the view in another catalog"
                )
            }
            (_, Some(CatalogAction::CreateSchema { name, if_not_exists }))
                if let Some((catalog, name)) = namespace_of(&name, state) =>
            {
                Self::CreateNamespace { catalog, name, if_not_exists }
            }
            (_, Some(CatalogAction::DropSchema { name, if_exists, cascade }))
                if let Some((catalog, name)) = namespace_of(&name, state) =>
            {
                if cascade {
                    bail!(
                        Unsupported,
                        "Weir does not implement CASCADE in an Iceberg catalog; DROP each table first"
                    );
                }
                Self::DropNamespace { catalog, name, if_exists }
            }
            (_, Some(CatalogAction::Drop { name, kind, if_exists, purge, is_temporary }))
                if let Some((catalog, name)) = table_of(&name, state) =>
            {
                if purge || is_temporary || kind != TableType::Base {
                    bail!(
                        Unsupported,
                        "an Iceberg catalog takes only DROP TABLE, with no PURGE, and the table's files stay"
                    );
                }
                Self::DropTable { catalog, name, if_exists }
            }
            _ => return Ok(None),
        }))
    }

    pub(crate) async fn run(self, state: &SessionState) -> Result<()> {
        let settings = Settings::of(state.config_options());
        if !matches!(self, Self::Attach(_) | Self::Detach(_)) {
            settings.check_writes()?;
        }
        match self {
            Self::Attach(attach) => return self::attach(attach, state).await,
            Self::Detach(name) => {
                if AttachedCatalog::named(&name, state).is_none() {
                    bail!(NotFound, "no Iceberg catalog is attached as {name}");
                }
                // DataFusion cannot remove a catalog, so an empty one takes its place.
                state.catalog_list().register_catalog(name, Arc::new(MemoryCatalogProvider::new()));
            }
            Self::CreateNamespace { catalog, name, if_not_exists } => {
                if !catalog.catalog.create_namespace(&name).await? && !if_not_exists {
                    bail!(
                        AlreadyExists,
                        "the namespace {name} exists; add IF NOT EXISTS, or choose another name"
                    );
                }
            }
            Self::DropNamespace { catalog, name, if_exists } => {
                if !catalog.catalog.drop_namespace(&name).await? && !if_exists {
                    bail!(
                        NotFound,
                        "there is no namespace {name}; SHOW TABLES lists those that have tables"
                    );
                }
            }
            Self::DropTable { catalog, name, if_exists } => {
                if !catalog.catalog.drop_table(&name).await? && !if_exists {
                    bail!(
                        NotFound,
                        "there is no table {name} in its catalog; SHOW TABLES lists them"
                    );
                }
            }
            Self::Rename { catalog, old, new } => {
                if catalog.refresh(&old).await?.is_none() {
                    bail!(
                        NotFound,
                        "there is no table {old} in its catalog; SHOW TABLES lists them"
                    );
                }
                catalog
                    .catalog
                    .rename(&old, &new)
                    .await
                    .map_err(|error| in_table(error, &old.to_string()))?;
            }
            Self::Alter(table, alteration) => {
                let altered = table.alter(&alteration, settings.max_commit_attempts.0).await;
                altered.map_err(|error| in_table(error, &table.name().to_string()))?;
            }
        }
        Ok(())
    }
}

async fn attach(
    Attach { url, name, options, if_not_exists }: Attach,
    state: &SessionState,
) -> Result<()> {
    let is_attached = AttachedCatalog::named(&name, state).is_some();
    let has_schemas =
        state.catalog_list().catalog(&name).is_some_and(|own| !own.schema_names().is_empty());
    if is_attached && if_not_exists {
        return Ok(());
    } else if is_attached || has_schemas {
        bail!(AlreadyExists, "the session has a catalog {name}; DETACH it, or choose another name");
    }
    let catalog = AttachedCatalog::new(connect(&url, options, state).await?);
    state.catalog_list().register_catalog(name, Arc::new(catalog));
    Ok(())
}
