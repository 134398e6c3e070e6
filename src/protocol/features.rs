//! Which table features Weir honours. The rest are refused by name, before any read or write.

use datafusion::error::Result;

use super::action::Protocol;
use super::definition::Definition;
use super::properties::{APPEND_ONLY, CHANGE_DATA_FEED};
use crate::error::bail;

pub(crate) const COLUMN_MAPPING: &str = "columnMapping";
pub(crate) const DELETION_VECTORS: &str = "deletionVectors";
pub(crate) const TIMESTAMP_NTZ: &str = "timestampNtz";

/// Features that bind readers and writers, and that Weir implements for both.
const READ_AND_WRITE: [&str; 4] =
    [COLUMN_MAPPING, DELETION_VECTORS, TIMESTAMP_NTZ, "vacuumProtocolCheck"];

/// The writer features that numbered protocols imply, and the version that brought each.
const LEGACY_WRITER: [(&str, i32); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    (COLUMN_MAPPING, 5),
    ("identityColumns", 6),
];

/// Features that a column turns on, by the start of a key in its metadata.
const COLUMN_FEATURES: [(&str, &str); 3] = [
    ("invariants", "delta.invariants"),
    ("generatedColumns", "delta.generationExpression"),
    ("identityColumns", "delta.identity."),
];

/// What a write does to the table's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Effect {
    pub adds_rows: bool,
    pub removes_rows: bool,
}

impl Effect {
    /// Compaction and checkpoints.
    pub(crate) const NONE: Self = Self { adds_rows: false, removes_rows: false };
    pub(crate) const APPEND: Self = Self { adds_rows: true, removes_rows: false };
    pub(crate) const DELETE: Self = Self { adds_rows: false, removes_rows: true };
    pub(crate) const REPLACE: Self = Self { adds_rows: true, removes_rows: true };
}

impl Protocol {
    /// The protocol of a new table that needs no feature.
    pub(crate) fn basic() -> Self {
        Self {
            min_reader_version: 1,
            min_writer_version: 2,
            reader_features: None,
            writer_features: None,
        }
    }

    fn writer_feature_names(&self) -> Vec<&str> {
        match &self.writer_features {
            Some(names) if self.min_writer_version >= 7 => names.iter().map(|n| &**n).collect(),
            _ => {
                let implied = |(_, since): &&(_, i32)| *since <= self.min_writer_version;
                LEGACY_WRITER.iter().filter(implied).map(|(name, _)| *name).collect()
            }
        }
    }

    /// Whether the protocol names or implies `feature`.
    pub(crate) fn supports(&self, feature: &str) -> bool {
        self.writer_feature_names().contains(&feature)
            || self.reader_features.iter().flatten().any(|name| name == feature)
            || (feature == COLUMN_MAPPING && self.min_reader_version == 2)
    }

    /// Adds a feature that binds readers and writers, keeping all that were supported.
    pub(crate) fn require(&mut self, feature: &str) {
        if self.supports(feature) {
            return;
        }
        let mut writer = self.writer_feature_names();
        writer.push(feature);
        let reader = writer.iter().filter(|name| READ_AND_WRITE.contains(name));
        *self = Self {
            min_reader_version: 3,
            min_writer_version: 7,
            reader_features: Some(reader.map(|name| name.to_string()).collect()),
            writer_features: Some(writer.iter().map(|name| name.to_string()).collect()),
        };
    }

    /// Fails unless Weir can read a table with this protocol.
    pub(crate) fn check_read(&self) -> Result<()> {
        let version = self.min_reader_version;
        if !(1..=3).contains(&version) {
            bail!(Unsupported, "it needs reader version {version}; Weir reads versions 1 to 3");
        }
        if version == 3 && self.reader_features.is_none() {
            bail!(Damaged, "its protocol has reader version 3, but no list of reader features");
        }
        let names = self.reader_features.iter().flatten().map(|name| &**name);
        refuse("reading", names.filter(|name| !READ_AND_WRITE.contains(name)))
    }
}

impl Definition {
    /// Fails unless Weir can honour all that the table asks of a write with this effect.
    pub(crate) fn check_write(&self, effect: Effect) -> Result<()> {
        let (protocol, properties) = (&self.protocol, self.properties());
        let version = protocol.min_writer_version;
        if !(1..=7).contains(&version) {
            bail!(Unsupported, "it needs writer version {version}; Weir writes versions 1 to 7");
        }
        if version == 7 && protocol.writer_features.is_none() {
            bail!(Damaged, "its protocol has writer version 7, but no list of writer features");
        }
        let known = |name: &&str| {
            READ_AND_WRITE.contains(name) || LEGACY_WRITER.iter().any(|(known, _)| known == name)
        };
        refuse("writing", protocol.writer_feature_names().into_iter().filter(|n| !known(n)))?;

        if effect.removes_rows {
            if properties.is_on(APPEND_ONLY)? {
                bail!(
                    InvalidInput,
                    "rows cannot be changed or removed while {APPEND_ONLY} is true"
                );
            }
            let feed = properties.is_on(CHANGE_DATA_FEED)?.then_some("changeDataFeed");
            refuse("changing rows of", feed.into_iter())?;
        }
        if effect.adds_rows {
            let on_a_column = COLUMN_FEATURES.iter().filter(|(_, prefix)| {
                let has_key = |key: &String| key.starts_with(prefix);
                self.schema.delta.find_field(&|field| field.metadata.keys().any(has_key)).is_some()
            });
            let checks = properties.0.keys().any(|key| key.starts_with("delta.constraints."));
            let checks = checks.then_some("checkConstraints");
            refuse("adding rows to", on_a_column.map(|(name, _)| *name).chain(checks))?;
        }
        Ok(())
    }
}

fn refuse<'a>(doing: &str, features: impl Iterator<Item = &'a str>) -> Result<()> {
    let features = features.collect::<Vec<_>>().join(", ");
    if !features.is_empty() {
        bail!(
            Unsupported,
            "Weir does not implement {doing} a table that uses {features}; use another engine \
             for this, or drop the feature with one"
        );
    }
    Ok(())
}
