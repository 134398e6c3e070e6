//! Weir against DuckDB, which runs in a Python process.

use std::env;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Deserialize;
use serde_json::json;

use super::properties::{both, query};
use super::rows::{Row, Rows};
use super::session::{error_failure, gist};
use super::tables::TABLES;
use super::tree::Dialect;
use super::{Stop, read, run};
use crate::support::skip;

#[test]
fn queries_give_the_same_rows() {
    let Some(python) = env::var_os("WEIR_DUCKDB_PYTHON") else {
        return skip("because WEIR_DUCKDB_PYTHON is not set");
    };
    let mut duckdb = DuckDb::start(&python);
    run(300, query, |session, query, _| {
        duckdb.set_up(&format!("SET TimeZone = '{}'", session.zone()));
        let ours = session.run(&query.sql(Dialect::Weir));
        let (ours, theirs) = both(ours, duckdb.run(&query.sql(Dialect::DuckDb)))?;
        ours.expect_same(&theirs.with_note("DuckDB"))
    });
}

#[derive(Deserialize)]
enum Reply {
    Rows(Vec<Row>),
    /// An error that a valid statement may give.
    Skip(String),
    Error(String),
}

struct DuckDb {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl DuckDb {
    fn start(python: &OsStr) -> Self {
        let mut process = Command::new(python)
            .args(["-c", &read("duckdb_server.py")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("WEIR_DUCKDB_PYTHON names a program");
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut duckdb = Self { process, replies };
        duckdb.set_up(&read("duckdb_setup.sql"));
        for table in TABLES {
            duckdb.set_up(&table.script(Dialect::DuckDb).join(";"));
        }
        duckdb
    }

    fn set_up(&mut self, sql: &str) {
        if let Reply::Skip(message) | Reply::Error(message) = self.ask(sql) {
            panic!("{sql}: {message}");
        }
    }

    fn run(&mut self, sql: &str) -> Result<Rows, Stop> {
        match self.ask(sql) {
            Reply::Rows(rows) => Ok(Rows { source: sql.to_owned(), rows }),
            Reply::Skip(message) => Err(Stop::Skip(format!("DuckDB: {}", gist(&message)))),
            Reply::Error(message) => Err(error_failure(sql, &format!("DuckDB: {message}"))),
        }
    }

    fn ask(&mut self, sql: &str) -> Reply {
        writeln!(self.process.stdin.as_ref().unwrap(), "{}", json!(sql)).unwrap();
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{sql}: {error}: {line}"))
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        // Waiting closes the server's input, which ends it.
        _ = self.process.wait();
    }
}
