//! The warehouse: a folder in which tables, schemas and views outlast the session.
//!
//! ```text
//! orders/             a table of the default schema
//! _views/recent.json  a view
//! _dropped/…-orders/  a table that can still be undropped
//! bronze/             a schema, which has the same three, and the object _schema
//! ```

mod dropped;
mod schema;
mod statements;
mod views;

use std::sync::{Arc, Weak};

use datafusion::catalog::{CatalogProvider, MemorySchemaProvider};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use futures::{StreamExt, stream};
use parking_lot::RwLock;

pub(super) use self::schema::SchemaFolder;
pub(super) use self::statements::{CatalogStatement, CatalogSyntax, parse, take_over};
pub(super) use self::views::{KeptView, in_statement};
use super::functions::is_lake_function;
use super::roles::{Role, roles};
use super::table::budget;
use crate::error::bail;
use crate::memory::Budget;
use crate::protocol::types::is_same_name;
use crate::storage::{Store, StoreOptions, is_hidden};

/// The object that marks a folder as a schema, even while it has no table.
const SCHEMA_MARKER: &str = "_schema";
/// How many folders are looked into at once.
const CHECKED_AT_ONCE: usize = 16;

/// A session's warehouse, which the session has as an extension.
///
/// DataFusion asks for the names of schemas and tables without waiting, so it knows only those that
/// have been looked for. Each statement first looks for those that it may need.
pub(crate) struct Warehouse {
    folder: Store,
    catalog: Arc<dyn CatalogProvider>,
    /// The name of the schema that is the warehouse's own folder.
    root: String,
    /// What stored views are planned in.
    session: Weak<RwLock<SessionState>>,
    budget: Budget,
}

impl Warehouse {
    /// Puts a folder behind the default schema, in place of any earlier warehouse.
    pub(crate) fn install(
        location: &str,
        state: &mut SessionState,
        session: Weak<RwLock<SessionState>>,
    ) -> Result<()> {
        let folder = Store::try_new(location, &StoreOptions::default(), state)?;
        folder.share();
        let names = &state.config_options().catalog;
        let catalog = state.catalog_list().catalog(&names.default_catalog);
        let catalog = catalog.ok_or_else(|| plan_datafusion_err!("there is no default catalog"))?;
        for (name, earlier) in folders_of(&*catalog) {
            catalog.register_schema(&name, earlier.attached())?;
        }
        let root = names.default_schema.clone();
        let this = Self { folder, catalog, root, session, budget: budget(state) };
        this.add_schema(&this.root, this.folder.same())?;
        state.config_mut().set_extension(Arc::new(this));
        Ok(())
    }

    pub(super) fn of(state: &SessionState) -> Option<Arc<Self>> {
        state.config().get_extension()
    }

    /// Gives the session a schema, which keeps any names that were attached to one of that name.
    fn add_schema(&self, name: &str, folder: Store) -> Result<()> {
        let attached = self.catalog.schema(name);
        if !attached.as_ref().is_some_and(|known| known.is::<SchemaFolder>()) {
            let attached = attached.unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
            let schema = SchemaFolder::new(folder, attached, self, name == self.root);
            self.catalog.register_schema(name, Arc::new(schema))?;
        }
        Ok(())
    }

    /// Finds the schemas whose names are wanted. A folder of tables that another engine made has no
    /// marker, and is taken for a schema only if it `is_named`.
    async fn find_schemas(&self, is_wanted: impl Fn(&str) -> bool, is_named: bool) -> Result<()> {
        let mut names = self.folder.folders().await?;
        names.retain(|name| !is_hidden(name) && !is_same_name(name, &self.root) && is_wanted(name));
        let check = |name: String| async move {
            let folder = self.folder.child(&name)?;
            let is_schema = folder.object(SCHEMA_MARKER)?.head().await?.is_some()
                || is_named
                    && !folder.has_log().await?
                    && folder.folders().await?.iter().any(|inner| !is_hidden(inner));
            if is_schema { self.add_schema(&name, folder) } else { Ok(()) }
        };
        let mut checks = stream::iter(names).map(check).buffer_unordered(CHECKED_AT_ONCE).boxed();
        while let Some(checked) = checks.next().await {
            // The listing of tables warns of a folder that cannot be read.
            checked.or_else(|error| if is_named { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }

    /// The schema of this name in any letter case, and its own spelling.
    pub(super) async fn schema(&self, name: &str) -> Result<Option<(String, Arc<SchemaFolder>)>> {
        let known =
            || folders_of(&*self.catalog).into_iter().find(|own| is_same_name(&own.0, name));
        if known().is_none() && !is_same_name(name, "information_schema") {
            self.find_schemas(|own| is_same_name(own, name), true).await?;
        }
        Ok(known())
    }

    /// Finds the schemas, tables and views that a statement may mean.
    pub(super) async fn look_for(
        &self,
        tokens: &[TokenWithSpan],
        defining: usize,
        default_schema: &str,
    ) -> Result<()> {
        let word = |at: usize| match &tokens.get(at)?.token {
            Token::Word(word) => Some(&*word.value),
            _ => None,
        };
        let is_word =
            |at: usize, wanted: &str| word(at).is_some_and(|own| is_same_name(own, wanted));
        if is_word(0, "show") || (0..tokens.len()).any(|at| is_word(at, "information_schema")) {
            self.find_schemas(|_| true, false).await?;
            for (_, schema) in folders_of(&*self.catalog) {
                schema.list().await?;
            }
            return Ok(());
        }
        let is_period = |at: usize| tokens.get(at).is_some_and(|token| *token == Token::Period);
        let mut named: Vec<(&str, Vec<&str>)> = vec![];
        for (at, role) in roles(tokens, defining).into_iter().enumerate() {
            let is_target = at == 1 && is_word(0, "merge") && !is_word(1, "into");
            let Some(table) = word(at).filter(|_| role == Role::Table || is_target) else {
                continue;
            };
            if is_period(at + 1) || is_lake_function(table) {
                continue;
            }
            let schema = at.checked_sub(2).filter(|_| is_period(at - 1)).and_then(word);
            let schema = schema.unwrap_or(default_schema);
            match named.iter_mut().find(|(own, _)| *own == schema) {
                Some((_, tables)) => tables.push(table),
                None => named.push((schema, vec![table])),
            }
        }
        let changes_names = ["create", "drop", "undrop"].iter().any(|verb| is_word(0, verb));
        for (schema, tables) in named {
            match self.schema(schema).await? {
                Some((_, schema)) if changes_names => schema.refresh(&tables).await?,
                Some((_, schema)) => schema.look_for(&tables).await?,
                None => {}
            }
        }
        Ok(())
    }
}

/// Those of a catalog's schemas that are a warehouse's.
fn folders_of(catalog: &dyn CatalogProvider) -> Vec<(String, Arc<SchemaFolder>)> {
    let folder =
        |name: String| Some(SchemaFolder::behind(catalog.schema(&name)?)?).map(|own| (name, own));
    catalog.schema_names().into_iter().filter_map(folder).collect()
}

/// Refuses a name that could not be that of a folder or file in a warehouse.
fn check_name(name: &str) -> Result<()> {
    if name.is_empty()
        || is_hidden(name)
        || name.contains(|c: char| "/\\".contains(c) || c.is_control())
    {
        bail!(
            InvalidInput,
            "'{name}' cannot be a name in a warehouse, where none has a slash or starts with a dot \
             or underscore; choose another"
        );
    }
    Ok(())
}
