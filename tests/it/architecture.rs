//! Holds the source against the table of parts in `docs/architecture.md`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// The parts of each row, from the top.
fn rows() -> Vec<Vec<String>> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("The parts")).unwrap();
    let cells = section.lines().filter(|line| line.starts_with("| `"));
    let cells = cells.map(|line| line.split('|').nth(1).unwrap());
    cells.map(|cell| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect()).collect()
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.to_owned()] };
    entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect()
}

/// The module's path and the code of each file, but for the roots of the crates.
fn modules() -> Vec<(Vec<String>, String)> {
    let module = |file: PathBuf| {
        let path = file.to_str()?.strip_prefix("src/")?.strip_suffix(".rs")?;
        let path = path.strip_suffix("/mod").unwrap_or(path);
        let code = fs::read_to_string(&file).unwrap();
        (!["lib", "main"].contains(&path))
            .then(|| (path.split('/').map(str::to_owned).collect(), code))
    };
    files_in(Path::new("src")).into_iter().filter_map(module).collect()
}

/// What a module that lies `depth` below the crate's root names in that root.
fn imports(code: &str, depth: usize) -> BTreeSet<String> {
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^\s*//.*").unwrap());
    static PREFIX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b(crate::|(super::)+)").unwrap());
    let code = COMMENT.replace_all(code, "");
    let tests_start = code.find("\nmod tests {").unwrap_or(code.len());
    let mut names = BTreeSet::new();
    for prefix in PREFIX.find_iter(&code) {
        let depth = depth + usize::from(prefix.start() > tests_start);
        if prefix.as_str() == "crate::" || prefix.as_str() == "super::".repeat(depth) {
            names.extend(first_names(&code[prefix.end()..]));
        }
    }
    names
}

/// Of the path that `text` begins with, or of each in a group such as `{a::b, c::{d, e}}`.
fn first_names(text: &str) -> Vec<String> {
    let name = |path: &str| {
        let is_in_name = |it: &char| it.is_alphanumeric() || "_*".contains(*it);
        path.trim_start().chars().take_while(is_in_name).collect::<String>()
    };
    if !text.starts_with('{') {
        return vec![name(text)];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, character) in text.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => names.push(name(&text[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn the_table_lists_each_part_once() {
    let mut listed = rows().concat();
    listed.sort();
    let parts = BTreeSet::from_iter(modules().into_iter().map(|(path, _)| path[0].clone()));
    assert_eq!(listed, Vec::from_iter(parts));
}

#[test]
fn imports_go_only_down_the_table() {
    let rows = rows();
    let row = |part: &String| rows.iter().position(|parts| parts.contains(part));
    let mut wrong = Vec::new();
    for (path, code) in modules() {
        for import in imports(&code, path.len()) {
            if import != path[0] && row(&import) <= row(&path[0]) {
                wrong.push(format!("`{}` imports `{import}`", path.join("::")));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn only_the_migration_reads_format_1() {
    let uses_it = Regex::new(r"\bformat_1::|(::|[{,]\s*)format_1\b").unwrap();
    let mut users = modules();
    users.retain(|(path, code)| {
        uses_it.is_match(code) && !path.iter().any(|name| name == "format_1" || name == "tests")
    });
    let parts = BTreeSet::from_iter(users.iter().map(|(path, _)| path[0].as_str()));
    assert_eq!(parts, BTreeSet::from(["migration"]));
}

#[test]
fn an_import_is_found_however_it_is_spelled() {
    let code = "use crate::a::X;\nuse crate::{b::{Y, Z}, c,\n};\nuse super::super::d;\n\
        use super::sibling;\n/// See [`crate::doc`].\nfn f() { crate::e::g(); }\n\
        mod tests {\nuse super::super::sibling;\nuse super::super::super::f;\n}";
    assert_eq!(Vec::from_iter(imports(code, 2)), ["a", "b", "c", "d", "e", "f"]);
}
