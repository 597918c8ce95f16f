//! Each link within the manual leads to a file, and to a heading that the file has.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// The page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
}

#[test]
fn none_is_broken() {
    let link = Regex::new(r"\]\(([^)#:\s]*)(?:#([^)]+))?\)").unwrap();
    let docs = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let mut broken = Vec::new();
    for page in pages.chain(["README.md", "CHANGELOG.md"].map(PathBuf::from)) {
        for found in link.captures_iter(&prose(&page)) {
            let file = Some(&found[1]).filter(|file| !file.is_empty());
            let target = file.map_or_else(|| page.clone(), |file| page.with_file_name(file));
            let has = |name: &str| {
                prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == name)
            };
            if !target.exists() || found.get(2).is_some_and(|name| !has(name.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
