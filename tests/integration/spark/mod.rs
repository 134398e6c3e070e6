//! A table's expressions give what a real Spark gave, which `record.py` keeps in `answers.jsonl`.
//!
//! Spark has two meanings for many expressions, with ANSI mode off and on, and a table does not say
//! which it wants. So a generated column must store what one of them gives. It may fail only where
//! one of them does, unless its whole expression is refused, as those in `refused.txt` are.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::util::display::array_value_to_string;
use itertools::Itertools;
use serde::Deserialize;

use crate::support::Lake;

/// The answer of a Spark that refused an expression, or failed on a row.
const FAILS: &str = "!";

/// Expressions that fail on a NaN, an infinity or an overflow, of which Spark makes some value.
const STRICTER: [&str; 7] = [
    "CAST(single AS DECIMAL(5,2))",
    "CAST(x AS DECIMAL(5,2))",
    "ceil(single)",
    "ceil(x)",
    "floor(single)",
    "floor(x)",
    "pmod(n, big)",
];

type Value = Option<String>;

#[derive(Deserialize)]
struct Header {
    /// The type and the values of each column.
    columns: BTreeMap<String, (String, Vec<Value>)>,
}

#[derive(Deserialize)]
struct Case {
    sql: String,
    columns: Vec<String>,
    /// `None` if Spark refuses the expression in both modes.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// One for each combination of the columns' values.
    answers: Vec<Answer>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Answer {
    Always(Value),
    ByMode([Value; 2]),
}

impl Answer {
    fn values(&self) -> &[Value] {
        match self {
            Self::Always(value) => std::slice::from_ref(value),
            Self::ByMode(values) => values,
        }
    }

    fn may_fail(&self) -> bool {
        self.values().iter().any(|value| value.as_deref() == Some(FAILS))
    }
}

fn weir_type(spark_type: &str) -> &str {
    match spark_type {
        "TIMESTAMP" => "TIMESTAMPTZ",
        "TIMESTAMP_NTZ" => "TIMESTAMP",
        other => other,
    }
}

/// Whether a row of `stored` is a recorded value, in which a time counts days or microseconds.
fn is_same(stored: &ArrayRef, row: usize, recorded: &Value) -> bool {
    let Some(recorded) = recorded else { return stored.is_null(row) };
    let text = || array_value_to_string(stored, row).unwrap();
    stored.is_valid(row)
        && match stored.data_type() {
            DataType::Float64 => {
                // Both zeros are equal in Spark, as all NaNs are.
                let canonical = |text: &str| (text.parse::<f64>().unwrap() + 0.0).to_string();
                canonical(&text()) == canonical(recorded)
            }
            kind if kind.is_temporal() => {
                let counts = cast(stored, &DataType::Int64).unwrap();
                counts.as_primitive::<Int64Type>().value(row).to_string() == *recorded
            }
            _ => text() == *recorded,
        }
}

/// A table `t` that generates the column `answer`, or has a constraint if Spark gave no type.
fn create_table(header: &Header, case: &Case) -> String {
    let declare = |name| format!("{name} {}, ", weir_type(&header.columns[name].0));
    let (columns, sql) = (case.columns.iter().map(declare).join(""), &case.sql);
    let rule = match case.kind.as_deref().map(weir_type) {
        // In an expression, `TIMESTAMP` would be Spark's, which has a zone.
        Some("TIMESTAMP") => format!("answer TIMESTAMP GENERATED ALWAYS AS ({sql})"),
        Some(kind) => format!("answer {kind} GENERATED ALWAYS AS (CAST({sql} AS {kind}))"),
        None => format!("CHECK (({sql}) IS NULL)"),
    };
    format!("CREATE TABLE t (id INT, {columns}{rule}) LOCATION '$DIR/t'")
}

/// Inserts a case's rows, and returns how Weir departs from their answers.
async fn differences(lake: &Lake, header: &Header, case: &Case) -> Vec<String> {
    let literals = case.columns.iter().map(|name| {
        let (kind, values) = &header.columns[name];
        values.iter().map(|value| {
            let text = value.as_ref().map_or("NULL".to_owned(), |text| format!("'{text}'"));
            format!(", CAST({text} AS {})", weir_type(kind))
        })
    });
    let rows = Vec::from_iter(literals.multi_cartesian_product().map(|row| row.concat()));
    let insert = async |ids: &[usize]| {
        let names = case.columns.iter().map(|name| format!(", {name}")).format("");
        let values = ids.iter().map(|id| format!("({id}{})", rows[*id])).format(", ");
        let sql = format!("INSERT INTO t (id{names}) VALUES {values}");
        lake.batches(&sql).await
    };

    let mut found = vec![];
    let (mut alone, sure): (Vec<_>, Vec<_>) =
        (0..rows.len()).partition(|id| case.answers[*id].may_fail());
    if sure.is_empty() || insert(&sure).await.is_err() {
        alone.extend(sure);
    }
    for id in alone {
        // Beside a null, Spark does not evaluate an operand that would fail.
        let is_skipped = case.columns.len() > 1 && rows[id].contains("NULL");
        if let Err(error) = insert(&[id]).await
            && !case.answers[id].may_fail()
            && !is_skipped
            && !STRICTER.contains(&&*case.sql)
        {
            found.push(format!("{:?}: {error}; Spark has {:?}", rows[id], case.answers[id]));
        }
    }
    for batch in lake.batches("SELECT CAST(id AS BIGINT), answer FROM t").await.unwrap() {
        for (row, id) in batch.column(0).as_primitive::<Int64Type>().values().iter().enumerate() {
            let (given, answer) = (&rows[*id as usize], &case.answers[*id as usize]);
            if !answer.values().iter().any(|value| is_same(batch.column(1), row, value)) {
                let stored = array_value_to_string(batch.column(1), row).unwrap();
                found.push(format!("{given:?}: stores {stored:?}; Spark has {answer:?}"));
            }
        }
    }
    found
}

#[tokio::test]
async fn generated_columns_store_what_spark_would() {
    let mut lines = include_str!("answers.jsonl").lines();
    let header: Header = serde_json::from_str(lines.next().unwrap()).unwrap();
    let mut faults = vec![];
    for line in lines {
        let case: Case = serde_json::from_str(line).unwrap();
        let is_listed = include_str!("refused.txt").lines().any(|sql| sql == case.sql);
        let lake = Lake::new();
        let found = match lake.batches(&create_table(&header, &case)).await {
            Err(_) if is_listed || case.kind.is_none() => continue,
            Err(error) => vec![format!("is refused: {error}")],
            Ok(_) if is_listed || case.kind.is_none() => vec!["is not refused".to_owned()],
            Ok(_) => differences(&lake, &header, &case).await,
        };
        faults.extend(found.iter().map(|fault| format!("{} {fault}", case.sql)));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
