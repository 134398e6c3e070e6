//! Cuts a failing tree down to a smallest one that still fails.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::tree::{Dialect, Node, Role};

/// Simplifies one node at a time, from the root down, until no change fails or time is up.
pub fn shrink(mut tree: Node, time: Duration, mut fails: impl FnMut(&Node) -> bool) -> Node {
    let deadline = Instant::now() + time;
    let mut tried = HashSet::new();
    loop {
        let length_before = tree.sql(Dialect::Weir).len();
        let mut paths = vec![vec![]];
        while let Some(path) = paths.pop() {
            let length = tree.sql(Dialect::Weir).len();
            for replacement in replacements(node_at(&mut tree, &path), path.is_empty()) {
                if Instant::now() > deadline {
                    return tree;
                }
                let mut smaller = tree.clone();
                *node_at(&mut smaller, &path) = replacement;
                let sql = smaller.sql(Dialect::Weir);
                if sql.len() < length
                    && has_its_tables(&sql)
                    && tried.insert(sql)
                    && fails(&smaller)
                {
                    tree = smaller;
                    break;
                }
            }
            let children = 0..node_at(&mut tree, &path).children.len();
            paths.extend(children.map(|child| [&path[..], &[child]].concat()));
        }
        if tree.sql(Dialect::Weir).len() == length_before {
            return tree;
        }
    }
}

fn node_at<'a>(tree: &'a mut Node, path: &[usize]) -> &'a mut Node {
    path.iter().fold(tree, |node, &child| &mut node.children[child])
}

/// What could stand in a node's place, shortest first.
fn replacements(node: &Node, is_root: bool) -> Vec<Node> {
    let mut found = node.substitutes.clone();
    match node.role {
        Role::Value(own) => found.extend(descendants(node, &|below| below.is_value_of(own))),
        Role::Query if is_root => {
            found.extend(descendants(node, &|below| below.role == Role::Query))
        }
        Role::Optional => found.push(Node::text("")),
        _ => {}
    }
    found.sort_by_cached_key(|node| node.sql(Dialect::Weir).len());
    found
}

/// The wanted nodes below this one, other than those in subqueries.
fn descendants(node: &Node, is_wanted: &impl Fn(&Node) -> bool) -> Vec<Node> {
    let mut found = vec![];
    for child in node.children.iter().filter(|child| child.role != Role::Subquery) {
        found.extend(is_wanted(child).then(|| child.clone()));
        found.extend(descendants(child, is_wanted));
    }
    found
}

/// Whether each alias that a column names is still declared, as it may not be once a join is
/// dropped. A condition's own table, `t0`, is declared outside the tree.
fn has_its_tables(sql: &str) -> bool {
    let words: HashSet<_> = sql.split(|c: char| !c.is_alphanumeric() && c != '.').collect();
    let mut qualifiers = words.iter().filter_map(|word| Some(word.split_once('.')?.0));
    qualifiers.all(|name| !name.starts_with('t') || name == "t0" || words.contains(name))
}
