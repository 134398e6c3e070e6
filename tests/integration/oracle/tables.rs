//! Three small tables with the same columns, full of nulls, duplicates and edge values.

use fastrand::Rng;

use super::grammar::Type;
use super::tree::Dialect;

pub struct Table {
    pub name: &'static str,
    /// A clause of Weir's `CREATE TABLE`.
    layout: &'static str,
    files: usize,
    /// Only one table has the values that overflow, so that most arithmetic succeeds.
    has_extremes: bool,
}

pub const TABLES: [Table; 3] = [
    Table { name: "a", layout: "", files: 4, has_extremes: false },
    Table { name: "b", layout: "PARTITIONED BY (k)", files: 2, has_extremes: false },
    Table { name: "c", layout: "", files: 2, has_extremes: true },
];

const ROWS_PER_FILE: usize = 5;

/// A column after `id`, which numbers the rows from 0.
pub struct Column {
    pub name: &'static str,
    pub of: Type,
    declaration: &'static str,
    /// The text of its values, separated by `|`.
    values: &'static str,
    extremes: &'static str,
}

const fn column(
    name: &'static str,
    of: Type,
    declaration: &'static str,
    values: &'static str,
    extremes: &'static str,
) -> Column {
    Column { name, of, declaration, values, extremes }
}

const FLOATS: &str = "0|-0.0|1|0.1|-2.5|129.99|16777216|NaN|inf|-inf";
const DOUBLES: &str = "0|-0.0|1|0.1|-2.5|4.4|129.99|1.005|9007199254740992|NaN|inf|-inf";
const TEXTS: &str = r"|a|a|A|ab|AB12|a%|a_b|a\b|a.b| a |é|12|007|-3|1.5";
const DATES: &str = "0001-01-03|1969-12-31|1970-01-01|2024-01-31|2024-02-29|2024-03-10|2024-11-03|\
    9999-12-31";
/// In New York, 02:30 on March 10 does not exist, and 01:30 on November 3 happens twice.
const TIMESTAMPS: &str = "0001-01-03 00:00:00|1969-12-31 23:59:59.999999|1970-01-01 00:00:00|\
    2024-02-29 00:00:00|2024-03-09 02:30:00|2024-03-10 02:30:00|2024-03-10 07:00:00|\
    2024-11-03 01:30:00|2024-01-31 12:34:56.789|9999-12-31 00:00:00";
const INSTANTS: &str = "0001-01-03 00:00:00Z|1969-12-31 23:59:59.999999Z|2024-02-28 15:00:00Z|\
    2024-03-09 17:00:00Z|2024-03-10 06:59:59.5Z|2024-03-10 07:00:00Z|2024-11-03 05:30:00Z|\
    2024-11-03 06:30:00Z|9999-12-31 00:00:00Z";
const WIDE_DECIMALS: &str = "0|1|0.1|-2.5|4.4|129.99|1000.123456789012345678|0.000000000000000001";

pub const COLUMNS: [Column; 18] = [
    column("k", Type::Int, "INT", "0|1|2|3", ""),
    column("flag", Type::Boolean, "BOOLEAN", "true|false", ""),
    column("small", Type::Int, "SMALLINT", "-7|-1|0|1|2|100", "32767|-32768"),
    column("i", Type::Int, "INT", "-3|0|1|2|5|129|40000", "16777217|2147483647|-2147483648"),
    column("big", Type::Int, "BIGINT", "-1|0|1|2|7|16777217", BIG_EXTREMES),
    column("f", Type::Float, "FLOAT", FLOATS, ""),
    column("d", Type::Double, "DOUBLE", DOUBLES, "1e300"),
    column("e", Type::Dyadic, "DOUBLE", "0|-0.0|1|2|-2.5|0.25|100|NaN|inf|-inf", ""),
    column("price", Type::Money, "DECIMAL(10,2)", "0|1|-2.5|4.4|10.25|19.49|129.99", "99999999.99"),
    column("qty", Type::Decimal, "DECIMAL(6,3) NOT NULL", "0|1|2.5|-0.005|3|129.99", ""),
    column("whole", Type::Decimal, "DECIMAL(10,0)", "0|1|-3|5|130", "9999999999"),
    column("wide", Type::Decimal, "DECIMAL(38,18)", WIDE_DECIMALS, ""),
    column("s", Type::Text, "STRING", TEXTS, ""),
    column("dt", Type::Date, "DATE", DATES, ""),
    column("ts", Type::Timestamp, "TIMESTAMP", TIMESTAMPS, ""),
    column("tz", Type::Instant, "TIMESTAMPTZ", INSTANTS, ""),
    column("st", Type::Struct, "STRUCT<n INT, s STRING>", STRUCTS, ""),
    column("ar", Type::Array, "ARRAY<INT>", "[]|[1]|[1, 2, 2]|[0, NULL]|[NULL, 2, 3]", ""),
];

const BIG_EXTREMES: &str = "8000000000|9007199254740993|9223372036854775807";
const STRUCTS: &str = "{n: 1, s: 'a'}|{n: 2, s: NULL}|{n: NULL, s: 'ab'}|{n: 0, s: ''}";

impl Table {
    /// The statements that create and fill the table. Each `INSERT` writes files of its own.
    pub fn script(&self, dialect: Dialect) -> Vec<String> {
        let Self { name, layout, .. } = self;
        let columns = COLUMNS.map(|column| match dialect {
            Dialect::Weir => format!("{} {}", column.name, column.declaration),
            Dialect::DuckDb => format!("{} {}", column.name, column.of.in_duckdb()),
        });
        let columns = columns.join(", ");
        let mut script = vec![match dialect {
            Dialect::Weir => format!(
                "CREATE TABLE {name} (id INT NOT NULL, {columns}) {layout} \
                 LOCATION 'memory://lake/{name}'"
            ),
            Dialect::DuckDb => format!("CREATE TABLE {name} (id HUGEINT, {columns})"),
        }];

        let ids = 0..self.files * ROWS_PER_FILE;
        let mut random = Rng::with_seed(name.bytes().map(u64::from).sum());
        let columns = COLUMNS.map(|column| self.values(&column, ids.len(), &mut random));
        let row = |id: usize| format!("({id}, {})", columns.each_ref().map(|c| &*c[id]).join(", "));
        for rows in Vec::from_iter(ids.map(row)).chunks(ROWS_PER_FILE) {
            script.push(format!("INSERT INTO {name} VALUES {}", rows.join(", ")));
        }
        script
    }

    /// A column's values as SQL. None is repeated until each has been used.
    fn values(&self, column: &Column, rows: usize, random: &mut Rng) -> Vec<String> {
        let extremes = column.extremes.split_terminator('|').filter(|_| self.has_extremes);
        let literal = |text: &str| match column.of {
            Type::Struct | Type::Array => text.to_owned(),
            _ => format!("'{text}'"),
        };
        let mut values = Vec::from_iter(column.values.split('|').chain(extremes).map(literal));
        if !column.declaration.ends_with("NOT NULL") {
            values.extend(vec!["NULL".to_owned(); values.len().div_ceil(5)]);
        }
        random.shuffle(&mut values);
        let mut values = Vec::from_iter(values.iter().cycle().take(rows).cloned());
        random.shuffle(&mut values);
        values
    }
}
