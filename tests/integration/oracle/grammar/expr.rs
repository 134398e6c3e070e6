//! Expands the symbols of `rules.txt` into trees.

use super::{Generator, Rule, Scope, Type};
use crate::oracle::tree::{Node, Role, fill};

impl Generator<'_> {
    /// Expands a symbol, such as `int`, `int literal` or `comparison`. Expressions nest at most
    /// `depth` deep.
    pub(super) fn expand(&mut self, symbol: &str, scope: &Scope, depth: u8) -> Node {
        let (first, form) = symbol.split_once(' ').unwrap_or((symbol, ""));
        let Some(of) = Type::named(first) else {
            return self.apply_rule(symbol, None, scope, depth);
        };
        match form {
            "" => self.value(of, scope, depth),
            "column" => self.column(of, &scope.columns),
            "outer" => self.column(of, &scope.outer),
            "subquery" => self.subquery(of, scope),
            "scalar subquery" => self.scalar_subquery(of, scope),
            "summary" | "window" => Node {
                substitutes: vec![self.literal(of)],
                ..self.apply_rule(symbol, Some(of), scope, depth)
            },
            _ => self.apply_rule(symbol, Some(of), scope, depth),
        }
    }

    pub(super) fn expand_as(&mut self, of: Type, form: &str, scope: &Scope, depth: u8) -> Node {
        self.expand(format!("{} {form}", of.name()).trim_end(), scope, depth)
    }

    fn value(&mut self, of: Type, scope: &Scope, depth: u8) -> Node {
        let (column, literal) = (self.column(of, &scope.columns), self.literal(of));
        let mut node = if depth > 0 && (of == Type::Boolean || self.chance(60)) {
            self.apply_rule(of.name(), Some(of), scope, depth - 1)
        } else if self.chance(85) {
            column.clone()
        } else {
            literal.clone()
        };
        node.substitutes = vec![column, literal];
        node.with_role(Role::Value(of))
    }

    /// One of `columns` that has this type, or a literal if there is none.
    pub(super) fn column(&mut self, of: Type, columns: &[Node]) -> Node {
        let fitting = Vec::from_iter(columns.iter().filter(|column| column.is_value_of(of)));
        if fitting.is_empty() { self.literal(of) } else { self.pick(&fitting).clone() }
    }

    fn literal(&mut self, of: Type) -> Node {
        self.expand_as(of, "literal", &Scope::default(), 0).with_role(Role::Value(of))
    }

    fn apply_rule(&mut self, symbol: &str, of: Option<Type>, scope: &Scope, depth: u8) -> Node {
        let rules = self.rules;
        let generic = of.filter(|of| of.is_scalar()).map(|of| symbol.replacen(of.name(), "T", 1));
        let candidates = rules.of(symbol).iter().chain(rules.of(&generic.unwrap_or_default()));
        let allows_subqueries = scope.allows_subqueries && self.has_room();
        let is_allowed = |rule: &&Rule| allows_subqueries || !rule.weir.contains("subquery");
        let candidates = Vec::from_iter(candidates.filter(is_allowed));
        assert!(!candidates.is_empty(), "there is no rule for {symbol}");
        let rule = self.pick(&candidates);

        let (own, other) = (of.map_or("", Type::name), self.scalar_type().name());
        let mut children = vec![];
        let weir = fill(&rule.weir, |hole| {
            if hole.starts_with(char::is_numeric) {
                return format!("{{{hole}}}");
            }
            children.push(self.expand(&hole.replace('T', own).replace('U', other), scope, depth));
            format!("{{{}}}", children.len() - 1)
        });
        let mut duckdb = rule.duckdb.clone().unwrap_or_else(|| weir.clone());
        if let Some(of) = of {
            duckdb = format!("({duckdb})::{}", of.in_duckdb());
        }
        Node { duckdb, ..Node::new(weir, children) }
    }
}
