//! A module of the library uses only those before it. `docs/architecture.md` gives each one's job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::files_under;

/// A folder that is not listed belongs to the nearest one above it that is.
const LAYERS: &[&str] = &[
    "error",
    "settings",
    "pause",
    "zone",
    "types",
    "engine::memory",
    "engine::exec",
    "engine::join",
    "engine::join_order",
    "engine::reuse",
    "engine::stand_ins",
    "semantics",
    "storage",
    "load",
    "table",
    "scan",
    "write",
    "dml::expr",
    "dml::exec",
    "dml::plan",
    "dml",
    "maintain",
    "delta::protocol",
    "delta::files",
    "delta::log",
    "delta::transaction",
    "delta::lease",
    "delta::conflict",
    "delta::checkpoint",
    "delta::commit",
    "delta::commands",
    "delta::change_feed",
    "delta::maintenance",
    "iceberg",
    "provider",
    "catalog",
    "sql",
    "distributed",
    "api",
    "fuzz",
    "cli",
];

fn layer_of(path: &str) -> Option<usize> {
    let holds = |layer: &&str| format!("{path}::").starts_with(&format!("{layer}::"));
    LAYERS.iter().position(holds)
}

/// The paths that some source code names from the crate's root, outside its comments and tests.
fn paths_in(source: &str) -> impl Iterator<Item = &str> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines
        .flat_map(|line| line.split("crate::").skip(1))
        .map(|rest| rest.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).next().unwrap())
}

#[test]
fn each_module_uses_only_those_before_it() {
    let (mut checked, mut faults) = (0, vec![]);
    for file in files_under(Path::new("src")) {
        let name = file.strip_prefix("src").unwrap().with_extension("");
        let module = Vec::from_iter(name.iter().map(|part| part.to_str().unwrap())).join("::");
        if module.starts_with("bin::") || ["lib", "engine::mod", "delta::mod"].contains(&&*module) {
            continue;
        }
        let own = layer_of(&module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for path in paths_in(&std::fs::read_to_string(&file).unwrap()) {
            checked += 1;
            // What the root of the crate exports comes after the library, and is all that the shell uses.
            let layer = layer_of(path);
            // `crate::sql` alone is the function.
            let is_inside = path.contains("::") && layer.is_some_and(|layer| layer != own);
            let is_private = LAYERS[own] == "cli" && is_inside;
            if layer.unwrap_or(LAYERS.len() - 2) > own || is_private {
                faults.push(format!("{module} uses {path}"));
            }
        }
    }
    assert!(checked > 1000 && faults.is_empty(), "{faults:#?}");
}

/// The modules that a file imports from, each as the longest start of a path that is in `modules`.
/// What a module only re-exports does not count.
fn imports_of(module: &str, source: &str, modules: &BTreeMap<String, String>) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let imported = |line: &str| {
        let mut path = Vec::from_iter(module.split("::"));
        let parts = line.strip_prefix("use ")?.trim_end_matches(';').split("::");
        for (at, part) in parts.enumerate() {
            match part {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ if at == 0 => return None,
                _ => path.push(part),
            }
        }
        let starts = (1..=path.len()).rev().map(|length| path[..length].join("::"));
        starts.into_iter().find(|start| modules.contains_key(start))
    };
    code.lines().filter_map(imported).filter(|other| other != module).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let module = |file: PathBuf| {
        let name = file.strip_prefix("src").unwrap().with_extension("");
        let parts = name.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod");
        (Vec::from_iter(parts).join("::"), std::fs::read_to_string(&file).unwrap())
    };
    let modules = BTreeMap::from_iter(files_under(Path::new("src")).into_iter().map(module));
    let imports =
        |(name, source): (&String, &String)| (name.clone(), imports_of(name, source, &modules));
    let mut left = BTreeMap::from_iter(modules.iter().map(imports));
    assert!(left.values().flatten().count() > 1000);
    // Taking away the files that import none of the rest leaves the circles, and their users.
    while let Some(leaf) =
        left.iter().find(|(_, used)| used.iter().all(|name| !left.contains_key(name)))
    {
        left.remove(&leaf.0.clone());
    }
    assert!(left.is_empty(), "{:#?}", left.keys());
}
