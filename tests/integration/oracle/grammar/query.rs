//! Queries: select lists, joins, groups, set operations and subqueries.
//!
//! Every query is deterministic. One with a `LIMIT` is ordered by all of its columns.

use super::{Generator, Scope, Type};
use crate::oracle::tables::{COLUMNS, TABLES};
use crate::oracle::tree::{Node, Role};

/// A statement with this many tables gets no further join, derived table or subquery.
const MAX_TABLES: usize = 4;
const JOINS: [&str; 5] = ["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
const SET_OPERATORS: [&str; 6] =
    ["UNION", "UNION ALL", "EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"];

/// A column that a query is to return.
#[derive(Clone, Copy)]
struct Output {
    name: &'static str,
    of: Type,
    /// Whether nothing depends on it, so that the shrinker may drop it.
    is_optional: bool,
}

impl Generator<'_> {
    /// A query that stands by itself.
    pub fn statement(&mut self) -> Node {
        let mut outputs = self.outputs();
        if self.chance(25) {
            return self.derived_query(&outputs);
        }
        outputs[1..].iter_mut().for_each(|output| output.is_optional = true);
        self.select(&outputs, None).with_role(Role::Query)
    }

    /// A condition on the rows of a table whose alias is `t0`.
    pub fn condition(&mut self) -> Node {
        let columns = table_columns(&self.alias());
        let depth = self.random.u8(1..=3);
        self.expand("boolean", &Scope { columns, outer: vec![], allows_subqueries: true }, depth)
    }

    /// A query of one column and any number of rows.
    pub(super) fn subquery(&mut self, of: Type, outer: &Scope) -> Node {
        let outputs = [Output { name: "v", of, is_optional: false }];
        let query = if self.chance(15) {
            self.derived_query(&outputs)
        } else {
            let select = self.select(&outputs, Some(outer));
            Node::list([select, self.maybe(15, |this| this.limit(&outputs))], "")
        };
        Node::list([query], "").with_role(Role::Subquery)
    }

    /// A query of one column and at most one row.
    pub(super) fn scalar_subquery(&mut self, of: Type, outer: &Scope) -> Node {
        let (from, scope) = self.filtered_tables(Some(outer));
        let scope = Scope { allows_subqueries: false, ..scope };
        let (item, end) = if self.chance(75) {
            (self.expand_as(of, "summary", &scope, 1), self.having(&scope))
        } else {
            (
                self.expand_as(of, "", &scope, 1),
                Node::new(" {0}", [self.expand("first", &scope, 0)]),
            )
        };
        Node::new("SELECT {0} AS v {1}{2}", [item, from, end]).with_role(Role::Subquery)
    }

    pub(super) fn has_room(&self) -> bool {
        self.aliases < MAX_TABLES
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases - 1)
    }

    /// One to three columns. Some are named as the tables' are, to catch a mix-up of the two.
    fn outputs(&mut self) -> Vec<Output> {
        let mut names = ["x", "y", "z", "i", "price", "st"];
        self.random.shuffle(&mut names);
        let count = self.random.usize(1..=3);
        let output = |&name| {
            let nested = self.chance(8).then(|| self.pick(&[Type::Struct, Type::Array]));
            Output { name, of: nested.unwrap_or_else(|| self.scalar_type()), is_optional: false }
        };
        names[..count].iter().map(output).collect()
    }

    /// A query that refers to no outer column, and always has exactly these outputs.
    fn derived_query(&mut self, outputs: &[Output]) -> Node {
        let query = match self.random.u8(..10) {
            _ if !are_scalar(outputs) => self.select(outputs, None),
            0..4 => self.set_operation(outputs),
            4 => self.values(outputs),
            5..7 => {
                let select = self.select(outputs, None);
                Node::list([select, self.maybe(100, |this| this.limit(outputs))], "")
            }
            _ => self.select(outputs, None),
        };
        query.with_role(Role::Query)
    }

    fn select(&mut self, outputs: &[Output], outer: Option<&Scope>) -> Node {
        if are_scalar(outputs) && self.chance(25) {
            return self.grouped_select(outputs, outer);
        }
        if are_scalar(outputs) && outer.is_none() && self.chance(12) {
            return self.windowed_select(outputs);
        }
        let (from, scope) = self.filtered_tables(outer);
        let depth = if outer.is_some() { 1 } else { 2 };
        let items = outputs.iter().map(|output| self.expand_as(output.of, "", &scope, depth));
        let items = select_list(outputs, items.collect());
        let distinct =
            self.maybe(if are_scalar(outputs) { 12 } else { 0 }, |_| Node::text("DISTINCT"));
        Node::new("SELECT{0} {1} {2}", [distinct, items, from])
    }

    fn grouped_select(&mut self, outputs: &[Output], outer: Option<&Scope>) -> Node {
        let (from, scope) = self.filtered_tables(outer);
        let scope = Scope { allows_subqueries: false, ..scope };
        let (mut items, mut keys) = (vec![], vec![]);
        for output in outputs {
            let column = self.column(output.of, &scope.columns);
            if scope.columns.iter().any(|own| own.weir == column.weir) && self.chance(35) {
                keys.push(column.weir.clone());
                items.push(column);
            } else {
                items.push(self.expand_as(output.of, "summary", &scope, 1));
            }
        }
        let unselected = self.pick(&scope.columns);
        if matches!(unselected.role, Role::Value(of) if of.is_scalar()) && self.chance(40) {
            keys.push(unselected.weir);
        }
        keys.sort();
        keys.dedup();
        let group_by = match keys.join(", ") {
            keys if keys.is_empty() => keys,
            keys if outer.is_none() && self.chance(20) => format!(" GROUP BY ROLLUP ({keys})"),
            keys => format!(" GROUP BY {keys}"),
        };
        let parts = [select_list(outputs, items), from, Node::text(group_by), self.having(&scope)];
        Node::new("SELECT {0} {1}{2}{3}", parts)
    }

    /// Window functions over one table, whose `id` breaks ties.
    fn windowed_select(&mut self, outputs: &[Output]) -> Node {
        let (table, columns) = self.table();
        let scope = Scope { columns, ..Scope::default() };
        let items = outputs.iter().map(|output| self.expand_as(output.of, "window", &scope, 1));
        let items = select_list(outputs, items.collect());
        let filter = self.maybe(30, |this| this.expand("where", &scope, 1));
        Node::new("SELECT {0} FROM {1}{2}", [items, table, filter])
    }

    fn set_operation(&mut self, outputs: &[Output]) -> Node {
        let branches = self.unlike_rows(outputs, 2, |this, forms| {
            let (from, scope) = this.filtered_tables(None);
            let items = outputs.iter().zip(forms).map(|(o, f)| this.expand_as(o.of, f, &scope, 1));
            Node::new("SELECT {0} {1}", [select_list(outputs, items.collect()), from])
        });
        Node::list(branches, &format!(" {} ", self.pick(&SET_OPERATORS)))
    }

    fn values(&mut self, outputs: &[Output]) -> Node {
        let rows = self.unlike_rows(outputs, 3, |this, forms| {
            let scope = Scope::default();
            let items = outputs.iter().zip(forms).map(|(o, f)| this.expand_as(o.of, f, &scope, 0));
            Node::new("({0})", [Node::list(Vec::from_iter(items), ", ")])
        });
        let names = Vec::from_iter(outputs.iter().map(|output| output.name)).join(", ");
        let template = format!("SELECT * FROM (VALUES {{0}}) AS {} ({names})", self.alias());
        Node::new(template, [Node::list(rows, ", ")])
    }

    /// Rows or branches of which, for each output, one has its type and the others convert to it.
    /// `row` gets the form of each of its values.
    fn unlike_rows(
        &mut self,
        outputs: &[Output],
        count: usize,
        row: impl Fn(&mut Self, Vec<&str>) -> Node,
    ) -> Vec<Node> {
        let typed = Vec::from_iter(outputs.iter().map(|_| self.random.usize(..count)));
        let forms = |index| typed.iter().map(move |&at| if at == index { "" } else { "operand" });
        (0..count).map(|index| row(self, forms(index).collect())).collect()
    }

    /// `FROM` and `WHERE`, mostly correlated if there is an `outer` query.
    fn filtered_tables(&mut self, outer: Option<&Scope>) -> (Node, Scope) {
        let (tables, columns) = self.joins(if outer.is_some() { 10 } else { 35 });
        let scope = Scope { columns, outer: vec![], allows_subqueries: true };
        let filter = match outer {
            Some(outer) if self.chance(70) => {
                // The inner table would capture a name that has no qualifier.
                let qualified = outer.columns.iter().filter(|column| column.weir.contains('.'));
                let scope = Scope { outer: qualified.cloned().collect(), ..scope.clone() };
                self.maybe(100, |this| Node::new("WHERE {0}", [this.link(&scope)]))
            }
            _ => self.maybe(55, |this| this.expand("where", &scope, 2)),
        };
        (Node::new("FROM {0}{1}", [tables, filter]), scope)
    }

    /// Up to three tables, each further one with this chance, and their columns.
    fn joins(&mut self, percent: u8) -> (Node, Vec<Node>) {
        let key = self.chance(20).then(|| self.pick(&[("k", Type::Int), ("s", Type::Text)]));
        let source = |this: &mut Self| if key.is_some() { this.table() } else { this.source() };
        let (first, mut columns) = source(self);
        let mut parts = vec![first];
        while parts.len() < 3 && self.has_room() && self.chance(percent) {
            let (table, own) = source(self);
            let condition = match key {
                Some((name, _)) => Node::text(format!("USING ({name})")),
                None => {
                    let (columns, outer) = (own.clone(), columns.clone());
                    let scope = Scope { columns, outer, allows_subqueries: false };
                    Node::new("ON {0}", [self.link(&scope)])
                }
            };
            let template = format!(" {} {{0}} {{1}}", self.pick(&JOINS));
            parts.push(Node::new(template, [table, condition]).with_role(Role::Optional));
            columns.extend(own);
        }
        if let Some((name, of)) = key.filter(|_| parts.len() > 1) {
            // The merged key is listed several times, so that it is often chosen.
            columns.extend(vec![Node::text(name).with_role(Role::Value(of)); 6]);
        }
        (Node::list(parts, ""), columns)
    }

    /// A condition between a scope's own columns and its outer ones.
    fn link(&mut self, scope: &Scope) -> Node {
        let mut rest = scope.clone();
        if self.chance(40) {
            rest.columns.extend(scope.outer.iter().cloned());
        }
        let link = self.expand("link", scope, 0);
        Node::list([link, self.maybe(40, |this| this.expand("conjunct", &rest, 1))], "")
    }

    /// A table or a derived table, and its columns.
    fn source(&mut self) -> (Node, Vec<Node>) {
        if !(self.has_room() && self.chance(20)) {
            return self.table();
        }
        let (alias, outputs) = (self.alias(), self.outputs());
        let columns = outputs.iter().flat_map(|output| columns_of(&alias, output.name, output.of));
        let query = self.derived_query(&outputs);
        (Node::new(format!("({{0}}) AS {alias}"), [query]), columns.collect())
    }

    fn table(&mut self) -> (Node, Vec<Node>) {
        let (name, alias) = (self.pick(&TABLES.map(|table| table.name)), self.alias());
        (Node::text(format!("{name} AS {alias}")), table_columns(&alias))
    }

    fn having(&mut self, scope: &Scope) -> Node {
        self.maybe(25, |this| this.expand("having", scope, 0))
    }

    fn limit(&mut self, outputs: &[Output]) -> Node {
        let key =
            |n| format!("{n}{}", self.pick(&["", " DESC", " NULLS FIRST", " DESC NULLS LAST"]));
        let keys = Vec::from_iter((1..=outputs.len()).map(key)).join(", ");
        let range = ["LIMIT 1", "LIMIT 3", "LIMIT 0", "LIMIT 2 OFFSET 1", "OFFSET 1", "OFFSET 4"];
        Node::text(format!("ORDER BY {keys} {}", self.pick(&range)))
    }

    /// With this chance, a space and a clause that the shrinker may drop.
    fn maybe(&mut self, percent: u8, clause: impl FnOnce(&mut Self) -> Node) -> Node {
        let node =
            if self.chance(percent) { Node::new(" {0}", [clause(self)]) } else { Node::text("") };
        node.with_role(Role::Optional)
    }
}

fn are_scalar(outputs: &[Output]) -> bool {
    outputs.iter().all(|output| output.of.is_scalar())
}

fn select_list(outputs: &[Output], items: Vec<Node>) -> Node {
    let item = |(index, (output, item)): (usize, (&Output, Node))| {
        let comma = if index == 0 { "" } else { ", " };
        let role = if output.is_optional { Role::Optional } else { Role::Fragment };
        Node::new(format!("{comma}{{0}} AS {}", output.name), [item]).with_role(role)
    };
    Node::list(Vec::from_iter(outputs.iter().zip(items).enumerate().map(item)), "")
}

fn table_columns(alias: &str) -> Vec<Node> {
    let columns = COLUMNS.iter().map(|column| (column.name, column.of)).chain([("id", Type::Int)]);
    columns.flat_map(|(name, of)| columns_of(alias, name, of)).collect()
}

/// A column, and its fields if it is a struct.
fn columns_of(alias: &str, name: &str, of: Type) -> Vec<Node> {
    let mut paths = vec![("", of)];
    if of == Type::Struct {
        paths.extend([("['n']", Type::Int), (".s", Type::Text)]);
    }
    let column =
        |(path, of)| Node::text(format!("{alias}.{name}{path}")).with_role(Role::Value(of));
    paths.into_iter().map(column).collect()
}
