//! Files that are awkward to load.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use super::files::duplicate;
use super::{Found, Shape, Size, in_order, orders};

pub fn shapes(size: Size) -> Vec<Shape> {
    vec![
        late_change(size.of(8_000_000, 20_000)),
        one_line(size.of(5_000_000, 10_000)),
        long_rows(size.of(150, 3), size.of(5_000_000, 100_000)),
        many_files(size.of(100_000, 300)),
    ]
}

fn late_change(rows: usize) -> Shape {
    let table = orders(&in_order(rows), 3, 'a');
    let table = format!(
        "SELECT *, CASE WHEN id < {rows} - 1 THEN concat(id) ELSE 'x' END AS code FROM ({table})"
    );
    Shape::new("Load: 1 GB of CSV in which a type changes in the last row")
        .given(format!("COPY ({table} ORDER BY id) TO '$DIR/s.csv'"))
        .work("CREATE TABLE t LOCATION '$DIR/t' AS SELECT * FROM '$DIR/s.csv'")
        .expect(Found::Table("t"), table)
}

fn one_line(rows: usize) -> Shape {
    let write = move |table: &std::path::Path| {
        let mut file = BufWriter::new(File::create(table.with_file_name("s.json")).unwrap());
        for id in 0..rows {
            write!(file, r#"{}{{"id":{id},"note":"{id:x<100}"}}"#, if id == 0 { '[' } else { ',' })
                .unwrap();
        }
        write!(file, "]").and_then(|()| file.flush()).unwrap();
    };
    Shape::new("Load: a MERGE from a JSON array of 600 MB on one line")
        .given_table("t", &format!("SELECT value AS id, '' AS note FROM range(0, {rows}, 2)"))
        .given_files(write)
        .work(
            "MERGE INTO t USING '$DIR/s.json' ON t.id = s.id
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        )
        .expect(
            Found::Table("t"),
            format!("SELECT value, rpad(concat(value), 100, 'x') FROM range({rows})"),
        )
}

fn long_rows(rows: usize, bytes: usize) -> Shape {
    let table = orders(&in_order(rows), bytes / 32, 'a');
    Shape::new("Load: rows of 5 MB, from CSV and from compressed Parquet")
        .given(format!("COPY ({table}) TO '$DIR/in/s.csv'"))
        .given(format!(
            "COPY ({table}) TO '$DIR/in/s.parquet' OPTIONS ('format.write_batch_size' 1)"
        ))
        .given_files(|table| {
            let path = table.with_file_name("in").join("s.parquet");
            fs::write(&path, zstd::encode_all(File::open(&path).unwrap(), 1).unwrap()).unwrap();
            fs::rename(&path, path.with_extension("parquet.zst")).unwrap();
        })
        .work("CREATE TABLE t LOCATION '$DIR/t' AS SELECT * FROM '$DIR/in'")
        .expect(Found::Table("t"), format!("{table} UNION ALL {table}"))
}

fn many_files(files: usize) -> Shape {
    let write = move |table: &std::path::Path| {
        let (original, folder) = (table.with_file_name("original"), table.with_file_name("in"));
        fs::write(&original, "id,note\n1,a\n").and_then(|()| fs::create_dir(&folder)).unwrap();
        duplicate(&original, (0..files).map(|number| folder.join(format!("{number:0>200}.csv"))));
    };
    Shape::new("Load: a glob of 100,000 files")
        .given_files(write)
        .work("CREATE TABLE t LOCATION '$DIR/t' AS SELECT * FROM '$DIR/in/*.csv'")
        .expect(Found::Table("t"), format!("SELECT 1, 'a' FROM range({files})"))
}
