//! A typed grammar of SQL. `rules.txt` has its expressions, and [`query`] puts them in queries.

mod expr;
mod query;

use std::collections::HashMap;

use fastrand::Rng;

use super::tree::Node;

/// The type of an expression. Some stand for several of SQL's types, and some for part of one.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Boolean,
    /// An integer of any width.
    Int,
    Float,
    Double,
    /// A `DOUBLE` of few binary digits, whose sums are the same in any order.
    Dyadic,
    /// A decimal of any precision and scale.
    Decimal,
    /// A `DECIMAL(10,2)`, for operations whose results depend on the scale.
    Money,
    Text,
    Date,
    Timestamp,
    /// A `TIMESTAMPTZ`.
    Instant,
    Struct,
    Array,
}

impl Type {
    /// Each type, with its name in the rules and the type that DuckDB computes it in.
    ///
    /// DuckDB's integers and decimals are the widest, so that it has the right number where Weir
    /// might wrap or round.
    const ALL: [(Self, &str, &str); 13] = [
        (Self::Boolean, "boolean", "BOOLEAN"),
        (Self::Int, "int", "HUGEINT"),
        (Self::Float, "float", "FLOAT"),
        (Self::Double, "double", "DOUBLE"),
        (Self::Dyadic, "dyadic", "DOUBLE"),
        (Self::Decimal, "decimal", "DECIMAL(38,18)"),
        (Self::Money, "money", "DECIMAL(38,18)"),
        (Self::Text, "text", "VARCHAR"),
        (Self::Date, "date", "DATE"),
        (Self::Timestamp, "timestamp", "TIMESTAMP"),
        (Self::Instant, "instant", "TIMESTAMPTZ"),
        (Self::Struct, "struct", "STRUCT(n HUGEINT, s VARCHAR)"),
        (Self::Array, "array", "HUGEINT[]"),
    ];

    fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(_, own, _)| *own == name).map(|(of, ..)| *of)
    }

    fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn in_duckdb(self) -> &'static str {
        Self::ALL[self as usize].2
    }

    pub fn is_a(self, other: Self) -> bool {
        self == other
            || matches!((self, other), (Self::Dyadic, Self::Double) | (Self::Money, Self::Decimal))
    }

    fn is_scalar(self) -> bool {
        !matches!(self, Self::Struct | Self::Array)
    }
}

#[derive(Clone)]
struct Rule {
    weir: String,
    duckdb: Option<String>,
}

/// The rules of each symbol. A rule is listed as many times as its weight.
pub struct Rules(HashMap<String, Vec<Rule>>);

impl Rules {
    /// Reads the format that the head of `rules.txt` describes.
    pub fn parse(text: &str) -> Self {
        let (mut rules, mut symbol) = (HashMap::<_, Vec<_>>::new(), "");
        let text = text.replace("\n    =>", " =>");
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some(heading) = line.strip_suffix(':') {
                symbol = heading;
                continue;
            }
            let line = line.trim();
            let weighted =
                line.split_once("x ").and_then(|(n, rest)| Some((n.parse().ok()?, rest)));
            let (weight, line) = weighted.unwrap_or((1, line));
            let (weir, duckdb) =
                line.split_once(" => ").map_or((line, None), |(a, b)| (a, Some(b)));
            let rule = Rule { weir: weir.to_owned(), duckdb: duckdb.map(str::to_owned) };
            rules.entry(symbol.to_owned()).or_default().extend(vec![rule; weight]);
        }
        Self(rules)
    }

    fn of(&self, symbol: &str) -> &[Rule] {
        self.0.get(symbol).map_or(&[], Vec::as_slice)
    }
}

/// What an expression may refer to.
#[derive(Clone, Default)]
struct Scope {
    columns: Vec<Node>,
    /// The columns of the enclosing query, or of a join's left side.
    outer: Vec<Node>,
    allows_subqueries: bool,
}

/// Generates one statement.
pub struct Generator<'a> {
    rules: &'a Rules,
    random: Rng,
    /// How many tables have been given an alias, which also bounds the statement's size.
    aliases: usize,
}

impl<'a> Generator<'a> {
    pub fn new(rules: &'a Rules, seed: u64) -> Self {
        Self { rules, random: Rng::with_seed(seed), aliases: 0 }
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Any scalar type, and more often one that others are converted to.
    fn scalar_type(&mut self) -> Type {
        let scalars = Type::ALL.into_iter().map(|(of, ..)| of).filter(|of| of.is_scalar());
        let favorites = [Type::Int, Type::Int, Type::Decimal, Type::Decimal, Type::Double];
        self.pick(&Vec::from_iter(scalars.chain(favorites)))
    }
}
