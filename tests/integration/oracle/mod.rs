//! A randomized oracle: statements from one typed grammar are checked against [`properties`] that
//! hold for all of them, and against [`duckdb`].
//!
//! | Variable | Meaning |
//! |---|---|
//! | `WEIR_ORACLE_STATEMENTS` | The number of cases for each test |
//! | `WEIR_ORACLE_SEED` | The first case's seed. Each further case has the next number |
//! | `WEIR_DUCKDB_PYTHON` | A Python that has `duckdb`. Without it, that test is skipped |
//!
//! To replay a failure, run its test with its seed and `WEIR_ORACLE_STATEMENTS=1`.

mod duckdb;
mod grammar;
mod properties;
mod rows;
mod session;
mod shrink;
mod tables;
mod tree;

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::time::Duration;
use std::{env, fs, thread};

use self::grammar::{Generator, Rules};
use self::session::Session;
use self::tree::Node;

const ZONES: [&str; 3] = ["UTC", "Asia/Tokyo", "America/New_York"];
/// A run ends early once it has this many distinct failures.
const MAX_FAILURES: usize = 15;
const MAX_SHRINK_TIME: Duration = Duration::from_secs(10);
/// A run that compares less than this share of its cases proves too little, and fails.
const MIN_COMPARED: f64 = 0.6;
/// Unoptimized builds need more than a test's stack to plan nested queries.
const STACK_BYTES: usize = 64 << 20;

/// Why a case did not end in agreement.
enum Stop {
    /// A statement was refused, or met a value that it may fail on. Holds the reason.
    Skip(String),
    Fail(Failure),
}

struct Failure {
    /// What kind of failure it is. Shrinking keeps this the same.
    symptom: String,
    /// The statements and their results.
    details: String,
}

/// The symptom of every failure in which the statements ran, and disagreed.
const DIFFERENT_ROWS: &str = "different rows";

/// Checks a property for many generated trees, and reports the smallest form of each failure.
///
/// `check` also gets the case's seed, for any choices of its own.
fn run(
    default_cases: u64,
    generate: impl Fn(&mut Generator) -> Node + Send,
    mut check: impl FnMut(&Session, &Node, u64) -> Result<(), Stop> + Send,
) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    let first = number_from_env("WEIR_ORACLE_SEED").unwrap_or(0);
    let cases = number_from_env("WEIR_ORACLE_STATEMENTS").unwrap_or(default_cases);
    // Each test has trees of its own for a seed, so that a run covers more of the grammar.
    let salt = u64::from(crc32fast::hash(test.as_bytes())) << 32;

    let run_cases = move || {
        let (rules, session) = (Rules::parse(&read("grammar/rules.txt")), Session::new());
        let mut tally = Tally::default();
        for seed in first..first + cases {
            let zone = ZONES[fastrand::Rng::with_seed(!seed).usize(..ZONES.len())];
            let tree = generate(&mut Generator::new(&rules, seed ^ salt));
            session.set_zone(zone);
            let mut check = |tree: &Node| check(&session, tree, seed);
            tally.cases += 1;
            match check(&tree) {
                Ok(()) => tally.agreed += 1,
                Err(Stop::Skip(reason)) => *tally.skipped.entry(reason).or_default() += 1,
                Err(Stop::Fail(failure)) => {
                    if let Some(Failure { symptom, details }) = tally.fail(tree, failure, check) {
                        print(&format!("\n{test}: seed {seed}, zone {zone}: {symptom}\n{details}"));
                    }
                }
            }
            if tally.distinct.len() >= MAX_FAILURES {
                break;
            }
        }
        print(&format!("\n{test}: {}", tally.summary(session.statements())));
        tally
    };
    let tally = thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        builder.spawn_scoped(scope, run_cases).unwrap().join().unwrap()
    });
    assert_eq!(tally.failed, 0, "cases failed, and are printed above");
    assert!(tally.agreed >= (cases as f64 * MIN_COMPARED) as u64, "too few cases were compared");
}

#[derive(Default)]
struct Tally {
    cases: u64,
    agreed: u64,
    failed: u64,
    skipped: BTreeMap<String, u64>,
    /// The symptoms of the errors so far, and the shapes of the trees that gave different rows.
    distinct: HashSet<String>,
}

impl Tally {
    /// Counts a failure, and returns its smallest form unless one like it has been seen.
    fn fail(
        &mut self,
        tree: Node,
        mut failure: Failure,
        mut check: impl FnMut(&Node) -> Result<(), Stop>,
    ) -> Option<Failure> {
        self.failed += 1;
        if self.distinct.contains(&failure.symptom) {
            return None;
        }
        let tree = shrink::shrink(tree, MAX_SHRINK_TIME, |smaller| match check(smaller) {
            Err(Stop::Fail(same)) if same.symptom == failure.symptom => {
                failure = same;
                true
            }
            _ => false,
        });
        let is_error = failure.symptom != DIFFERENT_ROWS;
        let key = if is_error { failure.symptom.clone() } else { tree.shape() };
        self.distinct.insert(key).then_some(failure)
    }

    fn summary(&self, statements: u64) -> String {
        let Self { cases, agreed, failed, skipped, distinct } = self;
        let reasons =
            skipped.iter().map(|(reason, count)| format!("\n  {count} skipped: {reason}"));
        format!(
            "{cases} cases, {statements} statements run, {agreed} compared and agreed, \
             {failed} failed ({} distinct){}",
            distinct.len(),
            String::from_iter(reasons)
        )
    }
}

fn number_from_env(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().expect(name))
}

/// Reads a file of this folder when the test runs, so that a change to it needs no build.
fn read(name: &str) -> String {
    fs::read_to_string(format!("tests/integration/oracle/{name}")).expect(name)
}

/// Prints at once. `cargo test` would hold back what `eprintln!` prints.
fn print(text: &str) {
    std::io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}
