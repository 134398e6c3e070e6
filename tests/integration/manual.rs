//! The examples in the README and in `docs/`. Blocks that only show a form are marked `text`.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::files_under;
use crate::support::program::{csv, weir};

/// What the pages take for granted.
const GIVEN: &str = "
    CREATE TABLE t AS SELECT value AS id, 'open' AS status FROM range(3);
    CREATE TABLE batch_42 AS SELECT 42 AS id, 'new' AS status;
    CREATE TABLE reviews AS SELECT 'well made' AS body;
    COPY (SELECT 0 AS _row_id, 1 AS seen, 0.5 AS score) TO 'scores.parquet';
    COPY (SELECT 1 AS id, '01234' AS zip, 9.5 AS amount, DATE '2025-01-31' AS day) TO 'orders/1.csv';
    COPY 'orders/1.csv' TO 'changes.json';
    COPY 'orders/1.csv' TO 'export.txt' STORED AS CSV OPTIONS ('format.delimiter' ';')";

fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks.filter(|(own, _)| *own == language).map(|(_, code)| code.to_owned()).collect()
}

#[test]
fn the_sql_of_each_page_runs() {
    let mut pages = files_under(Path::new("docs"));
    pages.extend(["README.md".into()]);
    pages.retain(|page| {
        page.extension().is_some_and(|own| own == "md") && !blocks(page, "sql").is_empty()
    });
    assert!(pages.len() > 5);
    for page in pages {
        let (folder, script) = (TempDir::new().unwrap(), blocks(&page, "sql").concat());
        assert!(!script.contains("://"), "{page:?} would reach for a server");
        csv(folder.path(), GIVEN);
        for (recipe, name) in [("events-1.jsonl", "events.jsonl"), ("sales.csv", "sales.csv")] {
            std::fs::copy(Path::new("sql/recipes").join(recipe), folder.path().join(name)).unwrap();
        }
        let (status, _, errors) = weir(folder.path(), &["--warehouse", "lake"], &script);
        assert_eq!(status, 0, "{page:?}: {errors}");
    }
}

#[test]
fn the_commands_of_the_readme_run() {
    let mut script = blocks(Path::new("README.md"), "sh");
    script.retain(|block| !block.contains("cargo "));
    assert!(!script.concat().contains("://"), "it would reach for a server");
    let (folder, bin) =
        (TempDir::new().unwrap(), Path::new(env!("CARGO_BIN_EXE_weir")).parent().unwrap());
    let output = Command::new("sh")
        .args(["-ec", &script.concat()])
        .env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()))
        .current_dir(folder.path())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    assert_eq!(csv(folder.path(), "SELECT count(*) AS n FROM orders"), "n\n3\n");
}

#[test]
fn links_lead_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let pages = files_under(Path::new("docs"))
        .into_iter()
        .chain(["README.md", "CONTRIBUTING.md"].map(Into::into));
    for page in pages.filter(|page| page.extension().is_some_and(|own| own == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (path, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_part = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(
                link.contains("://") || target.exists() && (part.is_empty() || has_part()),
                "{link} in {page:?}"
            );
        }
    }
}
