//! Checks the module structure that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module path relative to the crate root, such as `["agent", "turn"]`.
type Module = Vec<String>;

#[test]
fn modules_depend_only_on_lower_layers() {
    let sources = read_sources();
    // `lib.rs` declares each layer in one block, separated by blank lines.
    let get_layer_index = |module: &Module| {
        let declaration = format!("mod {};", module[0]);
        let mut layers = sources[&Module::new()].split("\n\n");
        layers
            .position(|layer| layer.contains(&declaration))
            .unwrap()
    };
    for (importer, imported) in find_dependencies(&sources) {
        if !importer.is_empty() && !imported.is_empty() && importer[0] != imported[0] {
            assert!(
                get_layer_index(&imported) < get_layer_index(&importer),
                "{importer:?} uses {imported:?}"
            );
        }
    }
}

#[test]
fn sibling_modules_have_no_dependency_cycle() {
    let mut edges = BTreeSet::new();
    for (importer, imported) in find_dependencies(&read_sources()) {
        // Map both modules to their ancestors directly under the deepest common directory.
        let depth = importer
            .iter()
            .zip(&imported)
            .take_while(|(a, b)| a == b)
            .count();
        let entry = |module: &Module| module[..module.len().min(depth + 1)].join("::");
        edges.insert((entry(&importer), entry(&imported)));
    }
    // Remove edges that have no predecessor or no successor; those that remain form cycles.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|edge| edge.1 == *from) && before.iter().any(|edge| edge.0 == *to)
        });
        if edges == before {
            break;
        }
    }
    assert!(edges.is_empty(), "{edges:#?}");
}

fn read_sources() -> BTreeMap<Module, String> {
    let mut sources = BTreeMap::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    sources.insert(
        Module::new(),
        fs::read_to_string(root.join("lib.rs")).unwrap(),
    );
    add_children(&root, &[], &mut sources);
    sources
}

fn add_children(directory: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    let source = sources[parent].clone();
    for line in source.lines() {
        let declared = line.trim_start_matches("pub ").strip_prefix("mod ");
        let Some(name) = declared.and_then(|rest| rest.strip_suffix(';')) else {
            continue;
        };
        let module = [parent, &[name.into()]].concat();
        let text = fs::read_to_string(directory.join(format!("{name}.rs")))
            .or_else(|_| fs::read_to_string(directory.join(name).join("mod.rs")));
        sources.insert(module.clone(), text.unwrap());
        add_children(&directory.join(name), &module, sources);
    }
}

/// Returns each (importer, imported) pair of modules, ignoring comments and tests.
fn find_dependencies(sources: &BTreeMap<Module, String>) -> BTreeSet<(Module, Module)> {
    let mut dependencies = BTreeSet::new();
    for (importer, source) in sources {
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        // `$crate` occurs in macros, whose paths count as dependencies of the caller.
        let is_code =
            |line: &&str| !line.trim_start().starts_with("//") && !line.contains("$crate");
        let lines = code.lines().filter(is_code);
        for path in extract_paths(&lines.collect::<Vec<_>>().join("\n")) {
            dependencies.insert((importer.clone(), resolve_path(importer, &path, sources)));
        }
    }
    dependencies.retain(|(importer, imported)| importer != imported);
    assert!(
        dependencies.len() > sources.len(),
        "too few paths were found"
    );
    dependencies
}

/// Returns every `a::b` path in `code`. `a::{b, c}` expands to `a::b` and `a::c`.
fn extract_paths(code: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut prefixes = Vec::<String>::new();
    let is_separator = |c: char| !(c.is_alphanumeric() || c == '_' || c == ':');
    for token in code.split_inclusive(is_separator) {
        let segment = token.trim_end_matches(is_separator);
        let path = prefixes.concat() + segment;
        if token.ends_with("::{") {
            prefixes.push(segment.into());
        } else if !segment.is_empty() && path.contains("::") {
            paths.push(path);
        }
        if token.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

/// Resolves `path` relative to `importer`. A name imported with `use` resolves to `importer`.
fn resolve_path(importer: &Module, path: &str, sources: &BTreeMap<Module, String>) -> Module {
    let mut module = importer.clone();
    for segment in path.split("::") {
        match segment {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            name => {
                module.push(name.into());
                if !sources.contains_key(&module) {
                    module.pop();
                    break;
                }
            }
        }
    }
    module
}
