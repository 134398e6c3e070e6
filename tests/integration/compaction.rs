//! Which files are rewritten, what they become, and commits on the way.

use std::collections::HashSet;

use datafusion_weir::ErrorKind;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY};

/// Rows of about 20 bytes once stored.
pub fn rows(ids: std::ops::Range<u64>) -> String {
    format!("SELECT value AS id, md5(value::STRING) AS text FROM range({}, {})", ids.start, ids.end)
}

/// A table with a file for each range of ids.
pub async fn table(
    lake: Lake,
    properties: &str,
    files: impl IntoIterator<Item = std::ops::Range<u64>>,
) -> Lake {
    lake.run(&format!(
        "CREATE TABLE t (id BIGINT, text STRING) LOCATION '$DIR/t' TBLPROPERTIES ('owner' = 'us' {properties})"
    ))
    .await;
    for ids in files {
        lake.run(&format!("INSERT INTO t {}", rows(ids))).await;
    }
    lake
}

/// Asserts that the commits after a version change no rows, and remove no file that they added.
pub async fn assert_only_rearranged(lake: &Lake, after: u64) {
    let mut added = HashSet::new();
    for version in after + 1..=lake.version().await {
        let [adds, removes] = ["add", "remove"].map(|kind| lake.actions(version, kind));
        assert!(adds.iter().chain(&removes).all(|action| action["dataChange"] == false));
        assert!(removes.iter().all(|remove| !added.contains(&remove["path"].to_string())));
        added.extend(adds.iter().map(|add| add["path"].to_string()));
    }
    if !added.is_empty() {
        let changes =
            format!("SELECT count(*) FROM lake_changes('t', from_version => {})", after + 1);
        assert_eq!(lake.number(&changes).await, 0);
    }
}

const BACKLOGS: &str = "SELECT deleted_rows FROM lake_files('t') WHERE deleted_rows > 0";

#[tokio::test]
async fn the_worst_files_go_first() {
    let lake = table(Lake::new(), "", (0..4).map(|n| 100 * n..100 * n + 100)).await;
    lake.run("DELETE FROM t WHERE id % 100 < CASE id / 100 WHEN 0 THEN 20 WHEN 1 THEN 60 WHEN 2 THEN 9 ELSE 40 END").await;
    let rewrite = "SELECT * FROM lake_rewrite_deletes('t', max_files => 1)";
    for expected in ["1 129 69", "1 69 29", "1 29 9", "0 9 9"] {
        assert_eq!(lake.run(rewrite).await, [expected]);
    }
}

#[tokio::test]
async fn a_cap_is_reached_by_the_cheapest_files() {
    for budget in [AMPLE_MEMORY, NO_MEMORY] {
        let lake =
            table(Lake::with_budget(budget), "", [0..10_000, 10_000..11_000, 11_000..12_000]).await;
        lake.run("DELETE FROM t WHERE id < 900 OR id BETWEEN 10000 AND 10049 OR id >= 11980").await;
        let (before, version) = (lake.rows().await, lake.version().await);
        let to = async |cap| {
            lake.run(&format!("SELECT * FROM lake_rewrite_deletes('t', max_pending => {cap})"))
                .await
        };
        assert_eq!(to(970).await, ["0 970 970 NULL"]);
        // The large file has the worst share, but a small one is enough.
        assert_eq!(to(930).await, ["1 970 920 NULL"]);
        assert_eq!(lake.run(BACKLOGS).await, ["20", "900"]);
        assert_eq!(to(0).await, ["2 920 0 NULL"]);
        assert_only_rearranged(&lake, version).await;
        assert_eq!(lake.rows().await, before);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_small_files_join_their_neighbours_by_key() {
    for budget in [AMPLE_MEMORY, NO_MEMORY] {
        let shuffled = (0..40).map(|n| n * 17 % 40 * 250).map(|start| start..start + 250);
        let lake = table(Lake::with_budget(budget), "", shuffled).await;
        assert_eq!(
            lake.number("SELECT files_in FROM lake_compact('t', target_size => '30kb')").await,
            40
        );
        let overlaps = "SELECT count(*) FROM lake_files('t') a, lake_files('t') b
                        WHERE a.path < b.path AND a.min.id <= b.max.id AND b.min.id <= a.max.id";
        assert!(lake.number("SELECT files FROM lake_health('t')").await >= 4);
        assert_eq!(lake.number(overlaps).await, 0);
    }
}

#[tokio::test]
async fn a_full_file_with_deletes_keeps_its_bounds() {
    let lake = table(Lake::new(), "", (0..3).map(|n| 5000 * n..5000 * n + 5000)).await;
    lake.run("DELETE FROM t WHERE id % 5 = 1 AND id / 5000 <> 1 OR id = 7000").await;
    let compact = "SELECT files_in, files_out, deleted_rows_before, deleted_rows_after FROM lake_compact('t', target_size => '70kb')";
    assert_eq!(lake.run(compact).await, ["2 2 2001 1"]);
    assert_eq!(
        lake.run("SELECT min.id, max.id FROM lake_files('t')").await,
        ["0 4999", "10000 14999", "5000 9999"]
    );
    assert_eq!(lake.run(compact).await, ["0 0 1 1"]);
}

#[tokio::test]
async fn files_that_cannot_grow_are_not_compacted_for_ever() {
    // Under this budget the footer of so many columns fills long before the target size.
    let lake = Lake::with_budget(NO_MEMORY);
    let columns = String::from_iter((0..300).map(|n| format!(", value * 0 AS c{n}")));
    lake.run(&format!(
        "CREATE TABLE t LOCATION '$DIR/t' AS SELECT value{columns} FROM range(1000)"
    ))
    .await;
    lake.run("INSERT INTO t SELECT * FROM t LIMIT 1; INSERT INTO t SELECT * FROM t LIMIT 1; SELECT * FROM lake_compact('t')").await;
    assert_eq!(lake.run("SELECT files > 2, advice FROM lake_health('t')").await, ["true NULL"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn commits_on_the_way_leave_no_more_small_files() {
    let lake = table(Lake::new(), "", (0..60).map(|n| 400 * n..400 * n + 400)).await;
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('delta.targetFileSize' = '20kb'); SET lake.maintenance_commit_seconds = 0").await;
    let (before, version) = (lake.rows().await, lake.version().await);
    assert_eq!(lake.number("SELECT files_in FROM lake_compact('t')").await, 60);
    assert!(lake.version().await >= version + 4);
    assert_eq!(
        lake.run("SELECT small_files <= 1, advice FROM lake_health('t')").await,
        ["true NULL"]
    );
    assert_only_rearranged(&lake, version).await;
    assert_eq!(lake.rows().await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_call_that_runs_out_of_time_goes_on_from_the_last() {
    for options in ["", ", sort_by => 'text'", ", zorder_by => 'text, id'"] {
        let lake = table(Lake::new(), "", (0..24).map(|n| 400 * n..400 * n + 400)).await;
        lake.run("DELETE FROM t WHERE id % 3 = 0").await;
        let before = lake.rows().await;
        let call = format!(
            "SELECT sum(files), max(note) FROM lake_maintain('t', steps => 'compact', target_size => '20kb', max_seconds => 0 {options})"
        );
        let mut calls = 0;
        while lake.run(&call).await != ["0 nothing to do"] {
            calls += 1;
            assert!(calls < 40, "{options}");
        }
        assert!(calls > 3, "{options}");
        assert_eq!(lake.run(BACKLOGS).await, [""; 0]);
        assert_eq!(lake.rows().await, before);
    }
}

#[tokio::test]
async fn a_change_between_two_commits_is_not_undone() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '$DIR/t' AS SELECT value AS k, value / 10 AS p FROM range(40);
         DELETE FROM t WHERE k % 2 = 0; SET lake.maintenance_commit_seconds = 0",
    )
    .await;
    let rewrite = lake.plan("SELECT * FROM lake_rewrite_deletes('t')").await;
    lake.run("INSERT INTO t VALUES (99, 0); DELETE FROM t WHERE k IN (1, 11, 21, 31)").await;
    assert_eq!(lake.execute(&rewrite).await.unwrap(), ["4 24 0"]);
    assert_eq!(lake.rows().await.len(), 17);
}

#[tokio::test]
async fn a_damaged_log_is_an_error_and_no_empty_backlog() {
    let lake = table(Lake::new(), "", [0..10, 10..20]).await;
    lake.run("DELETE FROM t WHERE id = 1").await;
    std::fs::write(lake.commit_path(1), "{\"add\": {").unwrap();
    for function in ["health", "maintain", "compact", "rewrite_deletes", "vacuum"] {
        lake.refuses(
            &format!("SELECT * FROM lake_{function}('t')"),
            ErrorKind::Damaged,
            "commit 1",
        )
        .await;
    }
}
