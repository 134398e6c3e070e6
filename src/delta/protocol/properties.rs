//! The table properties that Weir acts on.

use std::borrow::Cow;
use std::time::Duration;

use datafusion::error::Result;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterVersion;
use itertools::Itertools;

use super::features;
use super::types::ColumnMapping;
use crate::error::{bail, error, nearest};
use crate::table::{StringMap, millis_ago};

pub(crate) const APPEND_ONLY: &str = "delta.appendOnly";
pub(crate) const CHANGE_DATA_FEED: &str = "delta.enableChangeDataFeed";
pub(crate) const COLUMN_MAPPING: &str = "delta.columnMapping.mode";
pub(crate) const COMMIT_TIMESTAMPS: &str = "delta.enableInCommitTimestamps";
/// The start of the key of each CHECK constraint.
pub(crate) const CONSTRAINTS: &str = "delta.constraints.";
pub(crate) const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub(crate) const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub(crate) const PROTECTED_BEFORE: &str = "delta.requireCheckpointProtectionBeforeVersion";
pub(crate) const ROW_TRACKING: &str = "delta.enableRowTracking";
pub(crate) const STATS_AS_JSON: &str = "delta.checkpoint.writeStatsAsJson";
pub(crate) const STATS_AS_STRUCT: &str = "delta.checkpoint.writeStatsAsStruct";
pub(crate) const STATS_COLUMNS: &str = "delta.dataSkippingStatsColumns";
/// The properties that name the materialised row id and row commit version columns.
pub(crate) const STORED_ID_COLUMNS: [&str; 2] = [
    "delta.rowTracking.materializedRowIdColumnName",
    "delta.rowTracking.materializedRowCommitVersionColumnName",
];
pub(crate) const SYMLINK_MANIFESTS: &str = "delta.compatibility.symlinkFormatManifest.enabled";
/// The version and the time at which in-commit timestamps were enabled, if not at creation.
pub(crate) const TIMESTAMPS_SINCE: [&str; 2] =
    ["delta.inCommitTimestampEnablementVersion", "delta.inCommitTimestampEnablementTimestamp"];
pub(crate) const TYPE_WIDENING: &str = "delta.enableTypeWidening";
pub(crate) const VARIANT_SHREDDING: &str = "delta.enableVariantShredding";
/// Weir's own property: the most deleted rows that a write leaves in the table's files.
pub(crate) const MAX_PENDING: &str = "lake.maxPendingDeletes";
/// Weir's own property: the columns that get Bloom filters.
pub(crate) const BLOOM_FILTER_COLUMNS: &str = "lake.bloomFilterColumns";
pub(crate) const AUTO_COMPACT: &str = "delta.autoOptimize.autoCompact";
pub(crate) const TOMBSTONE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub(crate) const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";
const AUTO_COMPACT_FILES: &str = "lake.autoCompactMinFiles";
const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
const CHECKPOINT_POLICY: &str = "delta.checkpointPolicy";
const CODEC: &str = "delta.parquet.compression.codec";
const INDEXED_COLUMNS: &str = "delta.dataSkippingNumIndexedCols";
const ISOLATION_LEVEL: &str = "delta.isolationLevel";
const LOG_RETENTION: &str = "delta.logRetentionDuration";
const PARQUET_VERSION: &str = "delta.parquet.format.version";
const READER_VERSION: &str = "delta.minReaderVersion";
const TARGET_FILE_SIZE: &str = "delta.targetFileSize";
const WRITER_VERSION: &str = "delta.minWriterVersion";

/// The `delta.*` properties that a user may set to true or false.
const FLAGS: [&str; 10] = [
    APPEND_ONLY,
    CHANGE_DATA_FEED,
    COMMIT_TIMESTAMPS,
    DELETION_VECTORS,
    LOG_CLEANUP,
    ROW_TRACKING,
    STATS_AS_JSON,
    STATS_AS_STRUCT,
    TYPE_WIDENING,
    VARIANT_SHREDDING,
];

/// The other properties that a user may set.
const SETTABLE: [&str; 17] = [
    AUTO_COMPACT,
    AUTO_COMPACT_FILES,
    BLOOM_FILTER_COLUMNS,
    CHECKPOINT_INTERVAL,
    CHECKPOINT_POLICY,
    CODEC,
    COLUMN_MAPPING,
    INDEXED_COLUMNS,
    ISOLATION_LEVEL,
    LOG_RETENTION,
    MAX_PENDING,
    PARQUET_VERSION,
    READER_VERSION,
    STATS_COLUMNS,
    TARGET_FILE_SIZE,
    TOMBSTONE_RETENTION,
    WRITER_VERSION,
];

/// Spark's tuning, which is stored for Spark and changes nothing that Weir does.
const SPARK_FLAGS: [&str; 5] = [
    "delta.autoOptimize",
    "delta.autoOptimize.optimizeWrite",
    "delta.enableFullRetentionRollback",
    "delta.randomizeFilePrefixes",
    "delta.tuneFileSizesForRewrites",
];
const SPARK_NUMBERS: [&str; 2] =
    ["delta.dataSkippingStringPrefixLength", "delta.randomPrefixLength"];
const SPARK_DURATIONS: [&str; 4] = [
    "delta.checkpointRetentionDuration",
    "delta.dropFeatureTruncateHistory.retentionDuration",
    "delta.sampleRetentionDuration",
    "delta.setTransactionRetentionDuration",
];

/// The suffix that the in-commit timestamp properties had while that feature was in preview.
const PREVIEW: &str = "-preview";

const DAY: u64 = 24 * 60 * 60;
const UNITS: [(&str, Duration); 7] = [
    ("microsecond", Duration::from_micros(1)),
    ("millisecond", Duration::from_millis(1)),
    ("second", Duration::from_secs(1)),
    ("minute", Duration::from_secs(60)),
    ("hour", Duration::from_secs(60 * 60)),
    ("day", Duration::from_secs(DAY)),
    ("week", Duration::from_secs(7 * DAY)),
];

/// The columns that get statistics in the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum StatsColumns {
    /// The first N leaf columns.
    First(usize),
    /// These paths, and all that is under them.
    Named(Vec<Vec<String>>),
}

/// Typed access to a table's configuration. A malformed value is an error when it is needed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Properties<'a>(pub &'a StringMap);

impl Properties<'_> {
    fn get<T>(self, key: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(Some(text)) = self.0.get(&*self.stored_key(key)) else { return Ok(None) };
        match parse(text.trim()) {
            None => bail!(
                InvalidInput,
                unknown = key,
                "table property '{key}' is '{text}', but must be {expected}"
            ),
            value => Ok(value),
        }
    }

    /// `key` as this table spells it, which for in-commit timestamps may end in `-preview`.
    pub(crate) fn stored_key(self, key: &str) -> Cow<'_, str> {
        let is_preview = is_commit_timestamp_key(key)
            && !self.0.contains_key(COMMIT_TIMESTAMPS)
            && self.0.contains_key(&format!("{COMMIT_TIMESTAMPS}{PREVIEW}"));
        if is_preview { format!("{key}{PREVIEW}").into() } else { key.into() }
    }

    /// Whether a property of any kind is absent, or false.
    pub(super) fn is_off(self, key: &str) -> bool {
        matches!(self.flag(key), Ok(None | Some(false)))
    }

    /// A property that is true or false.
    pub(crate) fn flag(self, key: &str) -> Result<Option<bool>> {
        self.get(key, "true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    /// Whether a property is set, and true.
    pub(crate) fn is_on(self, key: &str) -> Result<bool> {
        Ok(self.flag(key)? == Some(true))
    }

    /// Fails if a value is malformed. Durations, versions and the isolation level are left out.
    fn check(self) -> Result<()> {
        FLAGS.into_iter().chain(SPARK_FLAGS).try_for_each(|key| self.flag(key).map(drop))?;
        for key in SPARK_NUMBERS {
            self.get(key, "a number", |text| text.parse::<u16>().ok())?;
        }
        self.parquet_version()?;
        self.auto_compaction()?;
        self.max_pending()?;
        self.bloom_filter_columns()?;
        self.checkpoint_interval()?;
        self.column_mapping()?;
        self.compression()?;
        self.has_v2_checkpoints()?;
        self.stats_columns()?;
        self.target_file_size().map(drop)
    }

    pub(crate) fn column_mapping(self) -> Result<Option<ColumnMapping>> {
        self.get(COLUMN_MAPPING, "none, name or id", |text| match &*text.to_ascii_lowercase() {
            "none" => Some(ColumnMapping::None),
            "name" => Some(ColumnMapping::Name),
            "id" => Some(ColumnMapping::Id),
            _ => None,
        })
    }

    /// Whether the isolation level is Serializable, under which a statement conflicts with a blind
    /// append of rows that it would have read.
    pub(crate) fn is_serializable(self) -> Result<bool> {
        let parse = |text: &str| match &*text.to_ascii_lowercase() {
            "serializable" => Some(true),
            "writeserializable" | "snapshotisolation" => Some(false),
            _ => None,
        };
        Ok(self.get(ISOLATION_LEVEL, "Serializable or WriteSerializable", parse)? == Some(true))
    }

    pub(crate) fn has_v2_checkpoints(self) -> Result<bool> {
        let parse =
            |text: &str| ["classic", "v2"].iter().position(|name| name.eq_ignore_ascii_case(text));
        Ok(self.get(CHECKPOINT_POLICY, "classic or v2", parse)? == Some(1))
    }

    /// The version and the time at which in-commit timestamps were enabled, if not at creation.
    pub(crate) fn timestamps_since(self) -> Result<Option<(u64, i64)>> {
        let [version, time] = TIMESTAMPS_SINCE;
        let version = self.get(version, "a version", |text| text.parse().ok())?;
        Ok(version.zip(self.get(time, "a number", |text| text.parse().ok())?))
    }

    pub(super) fn protected_before(self) -> Result<u64> {
        Ok(self.get(PROTECTED_BEFORE, "a version", |text| text.parse().ok())?.unwrap_or(0))
    }

    pub(super) fn parquet_version(self) -> Result<Option<WriterVersion>> {
        self.get(PARQUET_VERSION, "1.0.0, or a version such as 2.12.0", |text| {
            let numbers = text.split('.').map(|part| part.parse().ok());
            match numbers.collect::<Option<Vec<u16>>>()?[..] {
                [1, 0, 0] => Some(WriterVersion::PARQUET_1_0),
                [2, _, _] => Some(WriterVersion::PARQUET_2_0),
                _ => None,
            }
        })
    }

    pub(crate) fn max_column_id(self) -> Result<u32> {
        Ok(self.get(MAX_COLUMN_ID, "a number", |text| text.parse().ok())?.unwrap_or(0))
    }

    pub(crate) fn checkpoint_interval(self) -> Result<u64> {
        let parse = |text: &str| u64::try_from(text.parse::<i32>().ok()?).ok().filter(|&n| n > 0);
        Ok(self.get(CHECKPOINT_INTERVAL, "a positive number", parse)?.unwrap_or(100))
    }

    pub(crate) fn target_file_size(self) -> Result<u64> {
        Ok(self.get(TARGET_FILE_SIZE, "a size such as 128mb", parse_size)?.unwrap_or(128 << 20))
    }

    /// How many small files in a partition trigger auto compaction, or `None` if it is off.
    pub(crate) fn auto_compaction(self) -> Result<Option<u64>> {
        let parse = |text: &str| match &*text.to_ascii_lowercase() {
            "true" | "auto" | "legacy" => Some(true),
            "false" => Some(false),
            _ => None,
        };
        let is_on = self.get(AUTO_COMPACT, "true or false", parse)?;
        let files =
            self.get(AUTO_COMPACT_FILES, "2 or more", |t| t.parse().ok().filter(|&n| n > 1))?;
        Ok((is_on == Some(true)).then_some(files.unwrap_or(16)))
    }

    pub(crate) fn max_pending(self) -> Result<Option<u64>> {
        self.get(MAX_PENDING, "a number of rows", |text| text.parse().ok())
    }

    /// How long a data file is kept after it has been removed from the table.
    pub(crate) fn file_retention(self) -> Result<Duration> {
        Ok(self.interval(TOMBSTONE_RETENTION)?.unwrap_or(Duration::from_secs(7 * DAY)))
    }

    /// The time, in milliseconds, up to which tombstones have now expired.
    pub(crate) fn tombstone_expiry(self) -> Result<i64> {
        self.file_retention().map(millis_ago)
    }

    /// How long commits are kept, or `None` if log cleanup is disabled.
    pub(crate) fn log_retention(self) -> Result<Option<Duration>> {
        let retention = self.interval(LOG_RETENTION)?.unwrap_or(Duration::from_secs(30 * DAY));
        Ok((self.flag(LOG_CLEANUP)? != Some(false)).then_some(retention))
    }

    fn interval(self, key: &str) -> Result<Option<Duration>> {
        self.get(key, "a duration such as 'interval 7 days'", parse_interval)
    }

    pub(crate) fn compression(self) -> Result<Compression> {
        let expected = "zstd, snappy, gzip, lz4, lz4_raw or none";
        let codec = self.get(CODEC, expected, |text| match &*text.to_ascii_lowercase() {
            "none" | "uncompressed" => Some(Compression::UNCOMPRESSED),
            "snappy" => Some(Compression::SNAPPY),
            "gzip" => Some(Compression::GZIP(Default::default())),
            "lz4" => Some(Compression::LZ4),
            "lz4_raw" => Some(Compression::LZ4_RAW),
            "zstd" => Some(Compression::ZSTD(Default::default())),
            _ => None,
        })?;
        Ok(codec.unwrap_or(Compression::ZSTD(Default::default())))
    }

    /// The columns that get Bloom filters, if the table names them. An empty value names none.
    pub(crate) fn bloom_filter_columns(self) -> Result<Option<Vec<String>>> {
        self.get(BLOOM_FILTER_COLUMNS, "a list of top-level columns, or empty", |text| {
            let paths = if text.is_empty() { vec![] } else { parse_paths(text)? };
            paths.into_iter().map(|path| path.into_iter().exactly_one().ok()).collect()
        })
    }

    pub(crate) fn stats_columns(self) -> Result<StatsColumns> {
        if let Some(paths) = self.get(STATS_COLUMNS, "a list of columns", parse_paths)? {
            return Ok(StatsColumns::Named(paths));
        }
        let count = self.get(INDEXED_COLUMNS, "a number, or -1 for all", |text| match text {
            "-1" => Some(usize::MAX),
            _ => text.parse().ok(),
        })?;
        Ok(StatsColumns::First(count.unwrap_or(32)))
    }
}

/// What a user asks for by giving a property.
pub(crate) enum PropertyChange {
    Set(String, String),
    Unset(&'static str),
    Feature(&'static str),
    /// The least reader and writer versions.
    Versions(i32, i32),
}

impl PropertyChange {
    /// Validates a property, and spells a Delta property's key and value as other engines do.
    pub(crate) fn try_new(key: String, value: String) -> Result<Self> {
        let (folded, word) = (key.to_ascii_lowercase(), value.trim().to_ascii_lowercase());
        let is_key = |known: &&str| known.eq_ignore_ascii_case(&key);
        if let Some(name) = folded.strip_prefix("delta.feature.") {
            return match features::implemented(name) {
                Some(feature) if ["supported", "enabled"].contains(&&*word) => {
                    Ok(Self::Feature(feature))
                }
                Some(_) => bail!(InvalidInput, "table property '{key}' must be 'supported'"),
                None => bail!(Unsupported, "Weir does not implement the feature in '{key}'"),
            };
        }
        let switches = features::SWITCHED.into_iter().map(|(_, switch)| switch);
        if let Some(switch) = switches.chain([SYMLINK_MANIFESTS]).find(is_key) {
            return match &*word {
                "false" => Ok(Self::Unset(switch)),
                _ => bail!(
                    Unsupported,
                    "Weir does not implement '{switch}', which can only be false"
                ),
            };
        }
        let known = || FLAGS.into_iter().chain(SETTABLE);
        let sparks = SPARK_FLAGS.into_iter().chain(SPARK_NUMBERS).chain(SPARK_DURATIONS);
        let Some(key) = known().chain(sparks).find(is_key) else {
            check_removable(&key)?;
            if folded.starts_with("delta.") {
                let (hint, known) = (nearest(&key, known()), known().join(", "));
                bail!(
                    Unsupported,
                    unknown = &key,
                    "Weir does not implement the table property '{key}'; it knows {known}{hint}"
                );
            }
            if folded.starts_with("lake.") {
                tracing::warn!(
                    "the property '{key}' has no effect; Weir's own are {MAX_PENDING}, \
                     {AUTO_COMPACT_FILES} and {BLOOM_FILTER_COLUMNS}"
                );
            }
            return Ok(Self::Set(key, value));
        };
        let alone = StringMap::from([(key.to_owned(), Some(value.clone()))]);
        let alone = Properties(&alone);
        alone.check()?;
        let version = |most: i32| match word.parse::<i32>() {
            Ok(version) if (1..=most).contains(&version) => Ok(version),
            _ => Err(error!(InvalidInput, "table property '{key}' must be from 1 to {most}")),
        };
        let value = match key {
            READER_VERSION => return Ok(Self::Versions(version(3)?, 1)),
            WRITER_VERSION => return Ok(Self::Versions(1, version(7)?)),
            // Spark takes no other value, and no other spelling.
            ISOLATION_LEVEL if !alone.is_serializable()? => return Ok(Self::Unset(key)),
            ISOLATION_LEVEL => "Serializable".to_owned(),
            // Given any other form, delta-rs falls back on its default, and vacuums too soon.
            _ if [LOG_RETENTION, TOMBSTONE_RETENTION].contains(&key)
                || SPARK_DURATIONS.contains(&key) =>
            {
                format_interval(alone.interval(key)?.unwrap_or_default())
            }
            _ if FLAGS.contains(&key)
                || SPARK_FLAGS.contains(&key)
                || [AUTO_COMPACT, CHECKPOINT_POLICY, COLUMN_MAPPING].contains(&key) =>
            {
                word
            }
            _ => value,
        };
        Ok(Self::Set(key.to_owned(), value))
    }
}

/// Whether a key is one of the three in-commit timestamp properties, with or without `-preview`.
pub(super) fn is_commit_timestamp_key(key: &str) -> bool {
    let key = key.trim_end_matches(PREVIEW);
    key == COMMIT_TIMESTAMPS || TIMESTAMPS_SINCE.contains(&key)
}

/// Whether a property is managed by writers, so that a user may not set it.
pub(super) fn is_writer_managed(key: &str) -> bool {
    let mut own =
        [MAX_COLUMN_ID, PROTECTED_BEFORE].iter().chain(&TIMESTAMPS_SINCE).chain(&STORED_ID_COLUMNS);
    own.any(|own| own.eq_ignore_ascii_case(key.trim_end_matches(PREVIEW)))
}

/// Refuses a property that only another statement may change.
pub(super) fn check_removable(key: &str) -> Result<()> {
    if key.to_ascii_lowercase().starts_with(CONSTRAINTS) {
        bail!(InvalidInput, "'{key}' is a constraint; use ADD CONSTRAINT or DROP CONSTRAINT");
    }
    if is_writer_managed(key) || key.eq_ignore_ascii_case(COLUMN_MAPPING) {
        bail!(InvalidInput, "table property '{key}' describes its files, and cannot be changed so");
    }
    Ok(())
}

pub(crate) fn format_interval(interval: Duration) -> String {
    let whole = |(_, unit): &&(_, Duration)| interval.as_micros().is_multiple_of(unit.as_micros());
    let (name, unit) = UNITS.iter().rfind(whole).unwrap_or(&UNITS[0]);
    format!("interval {} {name}s", interval.as_micros() / unit.as_micros())
}

/// Reads a positive size such as `1048576`, `64kb` or `1.5GiB`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * (1u64 << shift) as f64;
    (bytes >= 1.0).then_some(bytes as u64)
}

/// Reads Spark's intervals of fixed length, such as `interval 1 week 2 days`.
fn parse_interval(text: &str) -> Option<Duration> {
    let text = text.to_ascii_lowercase();
    let words: Vec<_> = text.strip_prefix("interval").unwrap_or(&text).split_whitespace().collect();
    let term = |pair: &[&str]| {
        let [count, unit] = pair else { return None };
        let (_, unit) = UNITS.iter().find(|(name, _)| *name == unit.trim_end_matches('s'))?;
        unit.checked_mul(count.parse().ok()?)
    };
    words.first()?;
    words.chunks(2).try_fold(Duration::ZERO, |total, pair| total.checked_add(term(pair)?))
}

/// Reads column paths such as ``a, b.c, `d.e` ``.
fn parse_paths(text: &str) -> Option<Vec<Vec<String>>> {
    let (mut paths, mut path, mut name) = (vec![], vec![], String::new());
    let mut quoted = false;
    let mut characters = text.chars().chain([',']).peekable();
    while let Some(character) = characters.next() {
        match character {
            '`' if quoted && characters.next_if_eq(&'`').is_some() => name.push('`'),
            '`' => quoted = !quoted,
            _ if quoted => name.push(character),
            '.' | ',' => {
                path.push(std::mem::take(&mut name));
                if character == ',' {
                    paths.push(std::mem::take(&mut path));
                }
            }
            _ if character.is_whitespace() => {}
            _ => name.push(character),
        }
    }
    (!quoted).then_some(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_intervals_and_paths() {
        assert_eq!(parse_size("1.5 KiB"), Some(1536));
        assert_eq!(["0", "-1", "1x", "", "nan"].map(parse_size), [None; 5]);
        let nine_days = Duration::from_secs(9 * DAY);
        assert_eq!(parse_interval("INTERVAL 1 week 2 days"), Some(nine_days));
        assert_eq!(["", "1 month", "-1 day", "3"].map(parse_interval), [None; 4]);
        assert_eq!(parse_paths("a, b.`c.``d`").unwrap(), [vec!["a"], vec!["b", "c.`d"]]);
    }
}
