//! The tree of a generated statement, which prints as Weir's SQL or as DuckDB's.

use super::grammar::Type;

#[derive(Clone, Copy)]
pub enum Dialect {
    Weir,
    DuckDb,
}

/// What the shrinker may do with a node.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// An expression, which any other of its type can replace.
    Value(Type),
    /// A clause that can be left out.
    Optional,
    /// A query that could be a statement by itself.
    Query,
    /// A query in an expression. Its columns mean nothing outside it.
    Subquery,
    /// Any other piece of syntax.
    Fragment,
}

#[derive(Clone)]
pub struct Node {
    pub role: Role,
    /// The text in each dialect, where `{0}` stands for the first child.
    pub weir: String,
    pub duckdb: String,
    pub children: Vec<Node>,
    /// Columns and literals that would be valid in this node's place.
    pub substitutes: Vec<Node>,
}

impl Node {
    /// A fragment that is the same in both dialects.
    pub fn new(template: impl Into<String>, children: impl Into<Vec<Self>>) -> Self {
        let (weir, children) = (template.into(), children.into());
        Self { role: Role::Fragment, duckdb: weir.clone(), weir, children, substitutes: vec![] }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new(text, [])
    }

    pub fn list(children: impl Into<Vec<Self>>, separator: &str) -> Self {
        let children = children.into();
        let holes = Vec::from_iter((0..children.len()).map(|index| format!("{{{index}}}")));
        Self::new(holes.join(separator), children)
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn is_value_of(&self, wanted: Type) -> bool {
        matches!(self.role, Role::Value(own) if own.is_a(wanted))
    }

    pub fn sql(&self, dialect: Dialect) -> String {
        let template = match dialect {
            Dialect::Weir => &self.weir,
            Dialect::DuckDb => &self.duckdb,
        };
        fill(template, |hole| self.children[hole.parse::<usize>().unwrap()].sql(dialect))
    }

    /// Weir's SQL without its leaves, which is often the same for two cases of one fault.
    pub fn shape(&self) -> String {
        if self.children.is_empty() || self.weir.is_empty() {
            return String::new();
        }
        let shape = fill(&self.weir, |hole| self.children[hole.parse::<usize>().unwrap()].shape());
        shape.replace(char::is_numeric, "")
    }
}

/// Replaces each `{hole}` in a template.
pub fn fill(template: &str, mut replacement: impl FnMut(&str) -> String) -> String {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (hole, rest) = piece.split_once('}').expect(template);
        text += &replacement(hole);
        text += rest;
    }
    text
}
