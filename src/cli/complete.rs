//! What Tab offers at the prompt.

use itertools::Itertools;
use rustyline::completion::{FilenameCompleter, Pair};

use super::failure::Failure;
use super::shell::Shell;

const KEYWORDS: &str = "\
    ADD ALL ALTER ANALYZE AND APPLY AS ASC BETWEEN BIGINT BINARY BOOLEAN BY CASE CAST CHECK \
    CLUSTER COLUMN COLUMNS COMMENT CONSTRAINT COPY CREATE CROSS DATE DECIMAL DEFAULT DELETE \
    DELTA DESC DESCRIBE DETAIL DISTINCT DOUBLE DROP DRY ELSE END EXCEPT EXISTS EXPLAIN EXTERNAL \
    FALSE FEATURE FLOAT FROM FULL GENERATED GROUP HAVING HISTORY HOURS IDENTITY IF IN INNER \
    INSERT INT INTERSECT INTERVAL INTO IS JOIN LEFT LIKE LIMIT LOCATION MATCHED MERGE NAME NOT \
    NULL OF OFFSET ON OPTIMIZE OPTIONS OR ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED PURGE \
    QUALIFY RENAME REORG REPLACE RESTORE RETAIN RIGHT RUN SCHEMA SELECT SET SHOW SOURCE STORED \
    STRING TABLE TABLES TBLPROPERTIES TEMP THEN TIMESTAMP TO TRUE TRUNCATE TYPE UNDROP UNION \
    UNSET UPDATE USING VACUUM VALUES VERSION VIEW WHEN WHERE WITH ZORDER";
const BEFORE_TABLES: [&str; 7] = ["DESCRIBE", "FROM", "INTO", "JOIN", "TABLE", "UPDATE", "USING"];
const READERS: [&str; 3] = ["read_csv", "read_json", "read_parquet"];

/// Where the word before the cursor starts, and what it could become.
pub(super) type Candidates = (usize, Vec<Pair>);

/// Completes the word before `at`. In a string, that is a path or a table.
pub(super) fn candidates(shell: &Shell, entry: &str, at: usize) -> rustyline::Result<Candidates> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (tables, columns) =
        shell.work(names(shell, entry.split(|c| !is_word(c)))).unwrap_or_default();
    let before = &entry[..at];
    if before.matches('\'').count() % 2 == 1 {
        let (start, mut paths) = FilenameCompleter::new().complete_path(entry, at)?;
        paths.extend(matching(tables, &before[start..]));
        return Ok((start, paths));
    }
    let start = before.trim_end_matches(is_word).len();
    let word = &before[start..];
    let is_lower = word.contains(char::is_lowercase);
    let previous = before[..start].split_whitespace().next_back().unwrap_or_default();
    let wants_table = BEFORE_TABLES.iter().any(|keyword| keyword.eq_ignore_ascii_case(previous))
        && !matching(tables.clone(), word).is_empty();
    let keywords = KEYWORDS.split(' ').filter(|_| !wants_table);
    let keywords = keywords.map(|k| if is_lower { k.to_lowercase() } else { k.to_owned() });
    let state = shell.context.state();
    let functions = (state.table_functions().keys().map(String::as_str).chain(READERS))
        .chain(state.scalar_functions().keys().map(String::as_str))
        .chain(state.aggregate_functions().keys().map(String::as_str))
        .chain(state.window_functions().keys().map(String::as_str));
    // After a dot, and where nothing is typed, the language's own words would bury the names.
    let is_open = !word.is_empty() && !before[..start].ends_with('.');
    let language = keywords.chain(functions.map(str::to_owned)).filter(|_| is_open);
    Ok((start, matching(tables.into_iter().chain(columns).chain(language), word)))
}

fn matching(names: impl IntoIterator<Item = String>, word: &str) -> Vec<Pair> {
    let word = word.to_lowercase();
    let names = names.into_iter().filter(|name| name.to_lowercase().starts_with(&word));
    let names = names.unique_by(|name| name.to_lowercase()).sorted_by_key(|n| n.to_lowercase());
    names.map(|name| Pair { display: name.clone(), replacement: name }).collect()
}

/// The tables, and the columns of those that are among some words.
async fn names<'a>(
    shell: &Shell,
    words: impl Iterator<Item = &'a str> + Clone,
) -> Result<(Vec<String>, Vec<String>), Failure> {
    // Planning this brings a warehouse's names up to date.
    crate::sql(&shell.context, "SHOW TABLES").await?;
    let (schema, mut columns) = (shell.context.state().schema_for_ref("")?, vec![]);
    let tables = schema.table_names();
    let is_named = |name: &&String| words.clone().any(|word| word.eq_ignore_ascii_case(name));
    for name in tables.iter().filter(is_named) {
        if let Ok(Some(table)) = schema.table(name).await {
            columns.extend(table.schema().fields().iter().map(|field| field.name().clone()));
        }
    }
    Ok((tables, columns))
}
