//! Random updates, made in each of the three ways, against a model that has the rows' ids.

use std::collections::BTreeMap;

use crate::support::{AMPLE_MEMORY, Lake, NO_MEMORY, cells};

const KEYS: u64 = 60;

#[derive(Debug, Clone, PartialEq)]
struct Row {
    p: u64,
    v: Option<u64>,
    note: String,
    /// None until the table has shown it.
    id: Option<i64>,
    version: u64,
}

/// The rows by their key `k`, and the version that a change would get.
#[derive(Default)]
struct Model {
    rows: BTreeMap<u64, Row>,
    next_version: u64,
    highest_id: i64,
}

impl Model {
    fn insert(&mut self, k: u64) {
        let row = Row {
            p: k % 2,
            v: Some(k),
            note: format!("n{k}"),
            id: None,
            version: self.next_version,
        };
        self.rows.entry(k).or_insert(row);
    }

    fn update(&mut self, chosen: impl Fn(u64) -> bool, change: impl Fn(u64, &mut Row)) {
        for (&k, row) in self.rows.iter_mut().filter(|(k, _)| chosen(**k)) {
            change(k, row);
            row.version = self.next_version;
        }
    }

    /// Does something at random, and returns the statement that should do the same.
    fn step(&mut self, random: &mut fastrand::Rng) -> String {
        let (every, low) = (random.u64(1..5), random.u64(0..KEYS));
        let high = random.u64(low..=KEYS);
        let (filter, chosen) =
            (format!("k >= {low} AND k < {high} AND k % {every} = 0"), |k: u64| {
                (low..high).contains(&k) && k.is_multiple_of(every)
            });
        let source = format!("(SELECT * FROM all_rows WHERE {filter} ORDER BY k * 7 % 11) s");
        match random.u8(0..10) {
            0 => {
                self.rows.retain(|&k, _| !(chosen(k) && k % 3 == 0));
                format!("DELETE FROM t WHERE {filter} AND k % 3 = 0")
            }
            1 | 2 => {
                self.update(chosen, |k, row| row.v = row.v.map(|v| v + k).filter(|v| v % 7 > 0));
                format!("UPDATE t SET v = CASE WHEN (v + k) % 7 > 0 THEN v + k END WHERE {filter}")
            }
            3 => {
                self.update(chosen, |k, row| {
                    (row.p, row.note) = (k / 40, format!("{}!", row.note))
                });
                format!("UPDATE t SET p = k / 40, note = note || '!' WHERE {filter}")
            }
            4 | 5 => {
                let absent: Vec<_> =
                    (0..KEYS).filter(|&k| chosen(k) && !self.rows.contains_key(&k)).collect();
                self.rows.retain(|&k, _| !(chosen(k) && k % 5 == 0));
                self.update(|k| chosen(k) && k % 5 == 1, |_, row| row.note = "merged".to_owned());
                self.update(|k| chosen(k) && k % 5 > 1, |k, row| row.v = Some(k));
                absent.into_iter().for_each(|k| self.insert(k));
                format!(
                    "MERGE INTO t USING {source} ON t.k = s.k WHEN MATCHED AND s.k % 5 = 0 THEN DELETE
                     WHEN MATCHED AND s.k % 5 = 1 THEN UPDATE SET note = 'merged'
                     WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT *"
                )
            }
            6 => {
                self.update(chosen, |k, row| {
                    (row.p, row.v, row.note) = (k % 2, Some(k), format!("n{k}"))
                });
                (0..KEYS).filter(|&k| chosen(k)).for_each(|k| self.insert(k));
                format!(
                    "MERGE INTO t USING {source} ON t.k = s.k WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
                )
            }
            7 => {
                self.update(chosen, |k, row| row.v = Some(2 * k));
                format!(
                    "MERGE INTO t USING (SELECT _row_id, 2 * k AS v FROM t WHERE {filter}) s
                     ON t._row_id = s._row_id WHEN MATCHED THEN UPDATE SET v = s.v"
                )
            }
            _ => {
                let calls = [
                    "OPTIMIZE t",
                    "OPTIMIZE t ZORDER BY (v, note)",
                    "REORG TABLE t APPLY (PURGE)",
                    "SELECT * FROM lake_checkpoint('t')",
                ];
                random.choice(calls).unwrap().to_owned()
            }
        }
    }

    async fn check(&mut self, lake: &Lake, case: &str) {
        let highest_before = self.highest_id;
        for found in cells(&lake.batches("SELECT k, _row_id FROM t").await.unwrap()) {
            let row = self.rows.get_mut(&found[0].parse().unwrap()).expect(case);
            let id = found[1].parse().unwrap();
            assert!(row.id.is_some() || id > highest_before, "{case}");
            row.id.get_or_insert(id);
            self.highest_id = self.highest_id.max(id);
        }
        let text = |(k, Row { p, v, note, id, version }): (&u64, &Row)| {
            format!(
                "{k} {p} {} {note} {} {version}",
                v.map_or("NULL".to_owned(), |v| v.to_string()),
                id.expect(case)
            )
        };
        let mut expected: Vec<_> = self.rows.iter().map(text).collect();
        expected.sort();
        assert_eq!(lake.rows_with_ids().await, expected, "{case}");

        // Bounds on the hidden columns must hide no row, and no id may be given twice.
        let (middle, version) = (self.highest_id / 2, self.next_version.saturating_sub(2));
        let passes = |row: &&Row| row.id <= Some(middle) || row.version > version;
        let query = format!(
            "SELECT count(DISTINCT _row_id) FROM t WHERE _row_id <= {middle} OR _row_commit_version > {version}"
        );
        assert_eq!(
            lake.number(&query).await,
            self.rows.values().filter(passes).count() as u64,
            "{case}"
        );
        self.next_version = lake.version().await + 1;
    }
}

/// Returns the ids of the first rows, which are the same whatever the way.
async fn run(seed: u64, method: &str) -> Vec<Option<i64>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let lake = Lake::with_budget(if seed % 3 == 2 { NO_MEMORY } else { AMPLE_MEMORY });
    lake.run(&format!(
        "SET lake.update_method = '{method}';
         CREATE VIEW all_rows AS SELECT value AS k, value % 2 AS p, value AS v, 'n' || value AS note FROM range({KEYS});
         CREATE TABLE t (k BIGINT, p BIGINT, v BIGINT, note STRING) {} LOCATION '$DIR/t' TBLPROPERTIES (
           'delta.enableRowTracking' = 'true', 'delta.enableDeletionVectors' = '{}',
           'delta.columnMapping.mode' = '{}', 'delta.enableChangeDataFeed' = '{}')",
        if seed.is_multiple_of(2) { "PARTITIONED BY (p)" } else { "" },
        seed % 4 != 3,
        random.choice(["none", "name", "id"]).unwrap(),
        random.bool(),
    ))
    .await;
    let mut model = Model { next_version: 1, highest_id: -1, ..Model::default() };
    for p in 0..2 {
        lake.run(&format!(
            "INSERT INTO t SELECT * FROM all_rows WHERE k < 40 AND p = {p} ORDER BY k"
        ))
        .await;
        (p..40).step_by(2).for_each(|k| model.insert(k));
        model.check(&lake, "the first rows").await;
    }
    let first_ids = model.rows.values().map(|row| row.id).collect();
    for _ in 0..8 {
        let sql = model.step(&mut random);
        lake.run(&sql).await;
        model.check(&lake, &format!("seed {seed}, {method}: {sql}")).await;
    }
    first_ids
}

#[tokio::test]
async fn every_way_gives_the_same_rows_and_ids() {
    for seed in 0..std::env::var("PROPTEST_CASES").map_or(6, |cases| cases.parse().unwrap()) {
        let ids = run(seed, "patch").await;
        assert_eq!(run(seed, "vector").await, ids);
        assert_eq!(run(seed, "rewrite").await, ids);
    }
}
