//! Which table features Weir honours. The rest are refused by name, before any read or write.

use datafusion::error::Result;
use itertools::Itertools;

use super::action::Protocol;
use crate::error::bail;

pub(crate) const CHANGE_DATA_FEED: &str = "changeDataFeed";
pub(crate) const CHECK_CONSTRAINTS: &str = "checkConstraints";
pub(crate) const CHECKPOINT_PROTECTION: &str = "checkpointProtection";
pub(crate) const CLUSTERING: &str = "clustering";
pub(crate) const COLUMN_DEFAULTS: &str = "allowColumnDefaults";
pub(crate) const COLUMN_MAPPING: &str = "columnMapping";
pub(crate) const DELETION_VECTORS: &str = "deletionVectors";
pub(crate) const DOMAIN_METADATA: &str = "domainMetadata";
pub(crate) const GENERATED_COLUMNS: &str = "generatedColumns";
pub(crate) const IDENTITY_COLUMNS: &str = "identityColumns";
pub(crate) const IN_COMMIT_TIMESTAMP: &str = "inCommitTimestamp";
pub(crate) const INVARIANTS: &str = "invariants";
pub(crate) const ROW_TRACKING: &str = "rowTracking";
pub(crate) const TIMESTAMP_NTZ: &str = "timestampNtz";
pub(crate) const TYPE_WIDENING: &str = "typeWidening";
pub(crate) const V2_CHECKPOINT: &str = "v2Checkpoint";
pub(crate) const VARIANT: &str = "variantType";
pub(crate) const VARIANT_SHREDDING: &str = "variantShredding";

/// The features that Weir implements, and that bind readers as well as writers.
const READ_AND_WRITE: [&str; 8] = [
    COLUMN_MAPPING,
    DELETION_VECTORS,
    TIMESTAMP_NTZ,
    TYPE_WIDENING,
    V2_CHECKPOINT,
    "vacuumProtocolCheck",
    VARIANT,
    VARIANT_SHREDDING,
];

/// The implemented features that bind only writers, and that no legacy protocol version implies.
const WRITE_ONLY: [&str; 6] = [
    CHECKPOINT_PROTECTION,
    CLUSTERING,
    COLUMN_DEFAULTS,
    DOMAIN_METADATA,
    IN_COMMIT_TIMESTAMP,
    ROW_TRACKING,
];

/// The writer features that legacy protocol versions imply, and the version that brought each.
const LEGACY_WRITER: [(&str, i32); 7] = [
    ("appendOnly", 2),
    (INVARIANTS, 2),
    (CHECK_CONSTRAINTS, 3),
    (CHANGE_DATA_FEED, 4),
    (GENERATED_COLUMNS, 4),
    (COLUMN_MAPPING, 5),
    (IDENTITY_COLUMNS, 6),
];

/// Writer features that Weir does not implement, each with the property that enables it. While the
/// property is off, the feature asks nothing of writers.
pub(super) const SWITCHED: [(&str, &str); 7] = [
    ("coordinatedCommits-preview", "delta.coordinatedCommits.commitCoordinator-preview"),
    ("icebergCompatV1", "delta.enableIcebergCompatV1"),
    ("icebergCompatV2", "delta.enableIcebergCompatV2"),
    ("icebergCompatV3", "delta.enableIcebergCompatV3"),
    ("icebergWriterCompatV1", "delta.enableIcebergWriterCompatV1"),
    ("icebergWriterCompatV3", "delta.enableIcebergWriterCompatV3"),
    ("redirectWriterOnly-preview", "delta.redirectWriterOnly-preview"),
];

/// A feature's name without `-preview`, if the preview has the same requirements as the release.
fn released(name: &str) -> &str {
    let is_alike = |name: &&str| {
        [IN_COMMIT_TIMESTAMP, TYPE_WIDENING, VARIANT, VARIANT_SHREDDING].contains(name)
    };
    name.strip_suffix("-preview").filter(is_alike).unwrap_or(name)
}

/// The feature of this name, in any letter case, if Weir implements it.
pub(crate) fn implemented(name: &str) -> Option<&'static str> {
    let mut all = READ_AND_WRITE.into_iter().chain(WRITE_ONLY).chain(LEGACY_WRITER.map(|(n, _)| n));
    all.find(|known| known.eq_ignore_ascii_case(released(name)))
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

    pub(crate) fn versions(&self) -> (i32, i32) {
        (self.min_reader_version, self.min_writer_version)
    }

    /// The writer features that the protocol lists, or that its writer version implies.
    pub(crate) fn features(&self) -> Vec<&str> {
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
        self.features().into_iter().any(|name| released(name) == feature)
            || self.binds_readers_to(feature)
    }

    fn binds_readers_to(&self, feature: &str) -> bool {
        self.reader_features.iter().flatten().any(|name| released(name) == feature)
            || (feature == COLUMN_MAPPING && self.min_reader_version == 2)
    }

    /// Adds a feature, keeping all that were supported. Only a reader-writer feature binds readers.
    pub(crate) fn require(&mut self, feature: &str) {
        let binds_readers = READ_AND_WRITE.contains(&feature);
        // Writer version 5 or 6 implies column mapping, which version 7's list may not inherit.
        if binds_readers && !self.binds_readers_to(feature) {
            self.raise_to(3, 7);
        }
        if !self.features().into_iter().any(|name| released(name) == feature) {
            self.raise_to(1, 7);
            self.writer_features.get_or_insert_default().push(feature.to_owned());
        }
        if binds_readers && !self.binds_readers_to(feature) {
            self.reader_features.get_or_insert_default().push(feature.to_owned());
        }
        match feature {
            CLUSTERING | ROW_TRACKING => self.require(DOMAIN_METADATA),
            VARIANT_SHREDDING => self.require(VARIANT),
            _ => {}
        }
    }

    /// Removes a feature from `readerFeatures` and `writerFeatures`.
    pub(crate) fn remove(&mut self, feature: &str) {
        for list in [&mut self.reader_features, &mut self.writer_features].into_iter().flatten() {
            list.retain(|name| name != feature);
        }
    }

    /// Lowers the versions as far as the protocol's features allow, but not below the given ones.
    pub(crate) fn lower_to(&mut self, (least_reader, least_writer): (i32, i32)) {
        let needs_list = self.reader_features.iter().flatten().any(|name| name != COLUMN_MAPPING);
        if self.min_reader_version == 3 && least_reader < 3 && !needs_list {
            let version = if self.binds_readers_to(COLUMN_MAPPING) { 2 } else { least_reader };
            (self.min_reader_version, self.reader_features) = (version, None);
        }
        let since =
            |name: &str| LEGACY_WRITER.iter().find(|own| own.0 == name).map_or(7, |own| own.1);
        let writer = self.features().into_iter().map(since).fold(least_writer, i32::max);
        if self.min_writer_version == 7 && self.min_reader_version < 3 && writer < 7 {
            (self.min_writer_version, self.writer_features) = (writer, None);
        }
    }

    /// Raises the versions to at least these. Reader version 3 and writer version 7 list the
    /// features that the old versions implied.
    pub(crate) fn raise_to(&mut self, reader: i32, writer: i32) {
        let writer = writer.max([1, 5, 7][reader.clamp(1, 3) as usize - 1]);
        if self.min_writer_version < 7 {
            if writer >= 7 {
                // Writer version 5 or 6 has column mapping only with reader version 2 or above.
                let is_real = |name: &&str| *name != COLUMN_MAPPING || self.min_reader_version >= 2;
                let implied = self.features().into_iter().filter(is_real);
                self.writer_features = Some(implied.map(Into::into).collect());
            }
            self.min_writer_version = self.min_writer_version.max(writer);
        }
        let shared = self.features().into_iter().filter(|name| READ_AND_WRITE.contains(name));
        let shared: Vec<_> = shared.map(str::to_owned).collect();
        if reader >= 3 && self.min_reader_version < 3 {
            (self.min_reader_version, self.reader_features) = (3, Some(shared));
        } else if reader == 2 && !shared.is_empty() {
            self.min_reader_version = self.min_reader_version.max(2);
        }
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
        refuse("reading", names.filter(|name| !READ_AND_WRITE.contains(&released(name))))
    }

    /// Fails unless Weir can write to a table with this protocol. A feature that Weir does not
    /// implement is allowed if it `is_switched_off`.
    pub(super) fn check_write(&self, is_switched_off: impl Fn(&str) -> bool) -> Result<()> {
        let version = self.min_writer_version;
        if !(1..=7).contains(&version) {
            bail!(Unsupported, "it needs writer version {version}; Weir writes versions 1 to 7");
        }
        if version == 7 && self.writer_features.is_none() {
            bail!(Damaged, "its protocol has writer version 7, but no list of writer features");
        }
        let unknown =
            |name: &&str| implemented(name) != Some(released(name)) && !is_switched_off(name);
        refuse("writing", self.features().into_iter().filter(unknown))
    }
}

fn refuse<'a>(doing: &str, mut features: impl Iterator<Item = &'a str>) -> Result<()> {
    let features = features.join(", ");
    if !features.is_empty() {
        bail!(
            Unsupported,
            "Weir does not implement {doing} a table that uses {features}; use another engine \
             for this, or drop the feature with one"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn required(reader: i32, writer: i32, feature: &str) -> String {
        let mut protocol = Protocol {
            min_reader_version: reader,
            min_writer_version: writer,
            ..Protocol::basic()
        };
        protocol.require(feature);
        protocol.lower_to((reader, writer));
        let readers = protocol.reader_features.iter().flatten().cloned().collect::<Vec<_>>();
        let writers = protocol.writer_features.as_ref().map_or(0, Vec::len);
        format!(
            "{} {} {readers:?} {writers}",
            protocol.min_reader_version, protocol.min_writer_version
        )
    }

    #[test]
    fn a_feature_binds_no_more_than_it_must() {
        assert_eq!(required(1, 4, CHANGE_DATA_FEED), "1 4 [] 0");
        assert_eq!(required(2, 5, COLUMN_MAPPING), "2 5 [] 0");
        assert_eq!(required(1, 2, CHANGE_DATA_FEED), "1 4 [] 0");
        assert_eq!(required(2, 5, CLUSTERING), "2 7 [] 8");
        assert_eq!(required(1, 2, COLUMN_MAPPING), "2 5 [] 0");
        assert_eq!(required(1, 6, COLUMN_MAPPING), "2 6 [] 0");
        assert_eq!(required(1, 6, CLUSTERING), "1 7 [] 8");
        assert_eq!(required(2, 5, VARIANT), r#"3 7 ["columnMapping", "variantType"] 7"#);
    }
}
