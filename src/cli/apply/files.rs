//! A folder of definitions on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use crate::cli::Failure;
use crate::cli::definition::Text;
use crate::cli::output::warn;

/// By its path within the folder, each file's text.
pub fn read(folder: &Path) -> Result<BTreeMap<String, String>, Failure> {
    let files =
        list(folder)?.into_iter().map(|(name, path)| Ok((name, Text::of_file(&path)?.text)));
    files.collect()
}

/// Links are followed, as a mounted configuration needs, but no folder is entered twice.
fn list(root: &Path) -> Result<BTreeMap<String, PathBuf>, Failure> {
    let (mut found, mut entered) = (BTreeMap::new(), BTreeSet::new());
    let mut pending = BTreeMap::from([(String::new(), root.to_owned())]);
    while let Some((prefix, folder)) = pending.pop_first() {
        let unreadable =
            |cause: io::Error| format!("cannot read the folder {}: {cause}", folder.display());
        if !entered.insert(folder.canonicalize().map_err(unreadable)?) {
            continue;
        }
        for entry in fs::read_dir(&folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            // Editors mark their locks and backups in these ways, or give them another ending.
            if name.starts_with(['.', '#', '~']) || name.ends_with('~') {
                continue;
            } else if path.is_dir() {
                pending.insert(format!("{prefix}{name}/"), path);
            } else if is_definition(&name) {
                found.insert(format!("{prefix}{name}"), path);
            } else if name.strip_suffix(".txt").is_some_and(is_definition) {
                warn(format_args!("{} is left out: remove .txt from its name", path.display()));
            }
        }
    }
    Ok(found)
}

fn is_definition(name: &str) -> bool {
    [".sql", ".json"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
}

/// It overwrites nothing.
pub fn write(folder: &Path, files: &BTreeMap<String, String>) -> Result<(), Failure> {
    let unwritable =
        |path: &Path, cause: io::Error| format!("cannot write {}: {cause}", path.display());
    fs::create_dir_all(folder).map_err(|cause| unwritable(folder, cause))?;
    if let Some(name) = list(folder)?.into_keys().next() {
        let folder = folder.display();
        return Err(
            format!("{folder} already has definitions, such as {name}: name a new folder").into()
        );
    }
    for (name, text) in files {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err("the answer names a file outside the folder; check that the URL is a tidegate server".into());
        }
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
            .map_err(|cause| unwritable(&path, cause))?;
    }
    Ok(())
}
