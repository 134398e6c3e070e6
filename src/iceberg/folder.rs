//! Finding and loading the metadata file of a table that is opened by its path.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;

use super::metadata_file::{MetadataFile, MetadataText};
use super::paths::Paths;
use crate::engine::memory::Budget;
use crate::error::{bail, error};
use crate::storage::{
    METADATA_ENDINGS, Store, StoreOptions, is_metadata_file, table_of_metadata_file,
};

const METADATA_FOLDER: &str = "metadata";
const VERSION_HINT: &str = "metadata/version-hint.text";
const MAX_HINT_BYTES: u64 = 1 << 10;

/// A table's folder, and the metadata file in it that the user has named, if any.
#[derive(Debug, Clone)]
pub(crate) struct TableFolder {
    pub store: Arc<Store>,
    pub named_file: Option<String>,
}

impl TableFolder {
    /// The table whose metadata file `location` names, if it is spelt like one.
    pub(crate) fn of_file(location: &str, session: &dyn Session) -> Result<Option<Self>> {
        if !is_metadata_file(location) {
            return Ok(None);
        }
        let folder_of = |path: &str| path.rfind('/').map_or(0, |slash| slash + 1);
        let folder = &location[..folder_of(location)];
        let root = folder_of(folder.trim_end_matches('/'));
        let is_standard = folder[root..].trim_end_matches('/') == METADATA_FOLDER;
        let (folder, file) = location.split_at(if is_standard { root } else { folder.len() });
        let folder = if folder.is_empty() { "." } else { folder };
        let store = Arc::new(Store::try_new(folder, &StoreOptions::default(), session)?);
        Ok(Some(Self { store, named_file: Some(file.to_owned()) }))
    }

    /// The table in a folder, if that has metadata files.
    pub(crate) async fn of_store(store: &Store) -> Result<Option<Self>> {
        let stop =
            |name: &str, _| match table_of_metadata_file(&format!("{METADATA_FOLDER}/{name}")) {
                Some(_) => ControlFlow::Break(()),
                None => ControlFlow::Continue(()),
            };
        let is_table = store.list(METADATA_FOLDER, "", stop).await?.is_break();
        Ok(is_table.then(|| Self { store: Arc::new(store.same()), named_file: None }))
    }

    /// The table whose metadata file, or whose folder, is at `location`, which `store` is of.
    pub(crate) async fn at(
        location: &str,
        store: &Store,
        session: &dyn Session,
    ) -> Result<Option<Self>> {
        match Self::of_file(location, session)? {
            None => Self::of_store(store).await,
            named => Ok(named),
        }
    }

    /// Fails if a location is a table's. `harm` is what the statement would then do.
    pub(crate) async fn check_none(store: &Store, harm: &str) -> Result<()> {
        if table_of_metadata_file(store.name()).is_some() || Self::of_store(store).await?.is_some()
        {
            bail!(InvalidInput, "'{}' is an Iceberg table, and {harm}", store.name());
        }
        Ok(())
    }

    /// Reads the named metadata file, or else the current one, unless that is the `known` one.
    pub(crate) async fn load(
        &self,
        known: Option<&Arc<MetadataFile>>,
        budget: &Budget,
    ) -> Result<Arc<MetadataFile>> {
        let file = match &self.named_file {
            Some(file) => file.clone(),
            None => self.current_file().await?,
        };
        let object = self.store.object(&file)?;
        let Some(info) = object.head().await? else {
            bail!(NotFound, "it has no metadata file '{file}'")
        };
        // A table that is made again in one folder has the same names.
        let identity = format!("{file} at {}", info.modified);
        if let Some(known) = known.filter(|own| own.identity.as_ref() == Some(&identity)) {
            return Ok(Arc::clone(known));
        }
        let text = MetadataText::read(object, budget).await?;
        let location = text.table.location_of_metadata().filter(|_| file.starts_with("metadata/"));
        let paths = Paths::new(Arc::clone(&self.store), location);
        Ok(MetadataFile::new(text, paths, Some(identity)))
    }

    /// The file that the version hint leads to. A listing cannot say which file is current: it may
    /// show one whose commit then failed.
    async fn current_file(&self) -> Result<String> {
        let object = self.store.object(VERSION_HINT)?;
        let Some(info) = object.head().await? else {
            bail!(
                InvalidInput,
                "it is an Iceberg table with no {VERSION_HINT}, so only its catalog knows its \
                 current state; name its metadata file, as in '{}/metadata/….metadata.json'",
                self.store.name()
            );
        };
        let hint = object.read(0..info.size.min(MAX_HINT_BYTES)).await?;
        let hint = String::from_utf8_lossy(&hint).trim().to_owned();
        let found = match hint.parse::<u32>().map(u64::from) {
            // The hint is written after a commit, so later versions may exist.
            Ok(first) => {
                let mut newest = None;
                for version in first.. {
                    let Some(file) = self.find(&format!("v{version}")).await? else { break };
                    newest = Some(file);
                }
                newest
            }
            Err(_) if hint.contains(['/', '\\']) => None,
            Err(_) if is_metadata_file(&hint) => Some(format!("{METADATA_FOLDER}/{hint}")),
            Err(_) => self.find(&hint).await?,
        };
        found.ok_or_else(|| {
            error!(
                Damaged,
                "its {VERSION_HINT} leads to no metadata file; name the file in place of the folder"
            )
        })
    }

    /// The path of the metadata file with this stem, if there is one.
    async fn find(&self, stem: &str) -> Result<Option<String>> {
        for ending in METADATA_ENDINGS {
            let path = format!("{METADATA_FOLDER}/{stem}{ending}");
            if self.store.object(&path)?.head().await?.is_some() {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}
