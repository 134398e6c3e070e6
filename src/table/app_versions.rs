//! Application versions, which make a write safe to repeat.

use std::collections::BTreeMap;

use datafusion::error::Result;
use itertools::Itertools;

use crate::error::bail;
use crate::settings::{AppVersion, Settings};

/// The versions that one write records, by application id.
#[derive(Debug, Clone, Default)]
pub(crate) struct AppVersions(pub BTreeMap<String, i64>);

/// A version taken from `lake.app_version`. It is put back on drop, unless the write consumed it.
#[derive(Default)]
pub(crate) struct VersionGuard(Option<(AppVersion, i64)>);

impl VersionGuard {
    pub(crate) fn consume(mut self) {
        self.0 = None;
    }
}

impl Drop for VersionGuard {
    fn drop(&mut self) {
        if let Some((setting, version)) = &self.0 {
            *setting.0.lock() = Some(*version);
        }
    }
}

impl AppVersions {
    /// The versions of a starting write. The session's is taken, so no concurrent write gets it.
    pub(crate) fn take(own: Option<&Self>, settings: &Settings) -> Result<(Self, VersionGuard)> {
        if let Some(own) = own {
            if own.0.contains_key("") {
                bail!(InvalidInput, "an application id cannot be empty");
            }
            return Ok((own.clone(), VersionGuard::default()));
        }
        let Some(version) = settings.app_version.0.lock().take() else {
            return Ok(Default::default());
        };
        let guard = VersionGuard(Some((settings.app_version.clone(), version)));
        if settings.app_id.is_empty() {
            bail!(InvalidInput, "lake.app_version is set, so SET lake.app_id too");
        }
        Ok((Self([(settings.app_id.clone(), version)].into()), guard))
    }

    /// Whether a table has `recorded` all of these versions. To have only some is an error, since
    /// writing would repeat some rows and skipping would lose others.
    pub(crate) fn are_repeated(&self, recorded: &BTreeMap<String, i64>) -> Result<bool> {
        let (old, new): (Vec<&str>, Vec<_>) =
            self.0.keys().map(String::as_str).partition(|id| self.is_in(id, recorded));
        if let (Some(old), Some(new)) = (old.first(), new.first()) {
            bail!(
                InvalidInput,
                "it has version {} of application '{old}' already, but not version {} of '{new}'; \
                 resume from what lake_transactions shows, and give only the ids that advance",
                self.0[*old],
                self.0[*new]
            );
        }
        Ok(new.is_empty() && !old.is_empty())
    }

    /// Whether `recorded` has all of these versions, or later ones.
    pub(crate) fn are_among(&self, recorded: &BTreeMap<String, i64>) -> bool {
        !self.0.is_empty() && self.0.keys().all(|id| self.is_in(id, recorded))
    }

    fn is_in(&self, id: &str, recorded: &BTreeMap<String, i64>) -> bool {
        recorded.get(id) >= self.0.get(id)
    }

    pub(crate) fn warn_of_skip(&self, table: &str) {
        let versions =
            self.0.iter().map(|(id, version)| format!("version {version} of '{id}'")).join(" and ");
        tracing::warn!("skipped a write to '{table}', which has {versions} or later");
    }
}
