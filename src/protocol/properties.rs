//! The table properties that Weir acts on.

use std::time::Duration;

use datafusion::error::Result;
use datafusion::parquet::basic::Compression;

use super::action::StringMap;
use super::schema::ColumnMapping;
use crate::error::{bail, error};

pub(crate) const APPEND_ONLY: &str = "delta.appendOnly";
pub(crate) const CHANGE_DATA_FEED: &str = "delta.enableChangeDataFeed";
pub(crate) const COLUMN_MAPPING: &str = "delta.columnMapping.mode";
pub(crate) const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub(crate) const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub(crate) const STATS_AS_JSON: &str = "delta.checkpoint.writeStatsAsJson";
pub(crate) const STATS_AS_STRUCT: &str = "delta.checkpoint.writeStatsAsStruct";
const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
const CODEC: &str = "delta.parquet.compression.codec";
const INDEXED_COLUMNS: &str = "delta.dataSkippingNumIndexedCols";
const ISOLATION_LEVEL: &str = "delta.isolationLevel";
const LOG_RETENTION: &str = "delta.logRetentionDuration";
const STATS_COLUMNS: &str = "delta.dataSkippingStatsColumns";
const TARGET_FILE_SIZE: &str = "delta.targetFileSize";
const TOMBSTONE_RETENTION: &str = "delta.deletedFileRetentionDuration";

/// The `delta.*` properties that a new table may be given.
const SETTABLE: [&str; 11] = [
    APPEND_ONLY,
    CHECKPOINT_INTERVAL,
    CODEC,
    COLUMN_MAPPING,
    DELETION_VECTORS,
    INDEXED_COLUMNS,
    ISOLATION_LEVEL,
    LOG_RETENTION,
    STATS_COLUMNS,
    TARGET_FILE_SIZE,
    TOMBSTONE_RETENTION,
];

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
    /// The first so many leaves.
    First(usize),
    /// These paths, and all that is under them.
    Named(Vec<Vec<String>>),
}

/// Typed access to a table's configuration. A malformed value is an error when it is needed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Properties<'a>(pub &'a StringMap);

impl Properties<'_> {
    fn get<T>(self, key: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(Some(text)) = self.0.get(key) else { return Ok(None) };
        let value = parse(text.trim()).ok_or_else(|| {
            error!(InvalidInput, "table property '{key}' is '{text}', but must be {expected}")
        });
        value.map(Some)
    }

    /// A property that is true or false.
    pub(crate) fn flag(self, key: &str) -> Result<Option<bool>> {
        self.get(key, "true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    /// Whether a property is set, and true.
    pub(crate) fn is_on(self, key: &str) -> Result<bool> {
        Ok(self.flag(key)? == Some(true))
    }

    pub(crate) fn column_mapping(self) -> Result<Option<ColumnMapping>> {
        self.get(COLUMN_MAPPING, "none, name or id", |text| match &*text.to_ascii_lowercase() {
            "none" => Some(ColumnMapping::None),
            "name" => Some(ColumnMapping::Name),
            "id" => Some(ColumnMapping::Id),
            _ => None,
        })
    }

    /// Whether a statement conflicts with a blind append of rows that it would have read.
    pub(crate) fn is_serializable(self) -> Result<bool> {
        let parse = |text: &str| match &*text.to_ascii_lowercase() {
            "serializable" => Some(true),
            "writeserializable" | "snapshotisolation" => Some(false),
            _ => None,
        };
        Ok(self.get(ISOLATION_LEVEL, "Serializable or WriteSerializable", parse)? == Some(true))
    }

    pub(crate) fn max_column_id(self) -> Result<u32> {
        Ok(self.get(MAX_COLUMN_ID, "a number", |text| text.parse().ok())?.unwrap_or(0))
    }

    pub(crate) fn checkpoint_interval(self) -> Result<u64> {
        let parse = |text: &str| {
            u64::try_from(text.parse::<i32>().ok()?).ok().filter(|&commits| commits > 0)
        };
        Ok(self.get(CHECKPOINT_INTERVAL, "a positive number", parse)?.unwrap_or(100))
    }

    pub(crate) fn target_file_size(self) -> Result<u64> {
        Ok(self.get(TARGET_FILE_SIZE, "a size such as 128mb", parse_size)?.unwrap_or(128 << 20))
    }

    pub(crate) fn tombstone_retention(self) -> Result<Duration> {
        Ok(self.interval(TOMBSTONE_RETENTION)?.unwrap_or(Duration::from_secs(7 * DAY)))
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

/// Checks the properties that a user gives a new table, and spells Delta's as other engines do.
pub(crate) fn validate(given: impl IntoIterator<Item = (String, String)>) -> Result<StringMap> {
    let mut checked = StringMap::new();
    for (key, mut value) in given {
        let key = match SETTABLE.iter().find(|known| known.eq_ignore_ascii_case(&key)) {
            Some(&known) => known.to_owned(),
            None if key.to_ascii_lowercase().starts_with("delta.") => bail!(
                Unsupported,
                "Weir does not implement the table property '{key}'; it knows {}",
                SETTABLE.join(", ")
            ),
            None => key,
        };
        if [APPEND_ONLY, COLUMN_MAPPING, DELETION_VECTORS].contains(&&*key) {
            value = value.trim().to_ascii_lowercase();
        }
        if let Some(interval) = parse_interval(value.trim())
            .filter(|_| [LOG_RETENTION, TOMBSTONE_RETENTION].contains(&&*key))
        {
            // Given any other form, delta-rs falls back on its default, and vacuums too soon.
            let whole =
                |(_, unit): &&(_, Duration)| interval.as_micros().is_multiple_of(unit.as_micros());
            let (name, unit) = UNITS.iter().rfind(whole).unwrap_or(&UNITS[0]);
            value = format!("interval {} {name}s", interval.as_micros() / unit.as_micros());
        }
        checked.insert(key, Some(value));
    }
    let properties = Properties(&checked);
    for key in [APPEND_ONLY, DELETION_VECTORS] {
        properties.flag(key)?;
    }
    properties.interval(LOG_RETENTION)?;
    properties.tombstone_retention()?;
    properties.checkpoint_interval()?;
    properties.column_mapping()?;
    properties.compression()?;
    properties.stats_columns()?;
    properties.target_file_size()?;
    // Spark takes no other value, and no other spelling.
    match properties.is_serializable()? {
        true => checked.insert(ISOLATION_LEVEL.to_owned(), Some("Serializable".to_owned())),
        false => checked.remove(ISOLATION_LEVEL),
    };
    Ok(checked)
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
