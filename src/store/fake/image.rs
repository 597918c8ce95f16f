//! A real data folder, to be put on a fake disk.

use std::fs;
use std::path::{Path, PathBuf};

use super::{FakeDisk, FakeFile, Node, Values};
use crate::store::CHECKPOINTS_FOLDER;
use crate::store::checkpoint::{KeyValues, Sled};

#[derive(Default)]
pub struct Image {
    /// By their paths on a fake disk.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// What sled holds.
    pub values: Values,
}

impl Image {
    pub fn of(folder: &Path) -> Self {
        let mut image = Self::default();
        image.add_files(folder, Path::new("/data"));
        let mut sled = Sled::copy_of(&folder.join(CHECKPOINTS_FOLDER)).unwrap();
        for key in sled.keys(&[]).unwrap() {
            let value = sled.get(&key).unwrap().unwrap();
            image.values.insert(key, value);
        }
        image
    }

    fn add_files(&mut self, from: &Path, to: &Path) {
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.is_file() {
                self.files.push((to, fs::read(from).unwrap()));
            } else if entry.file_name() != CHECKPOINTS_FOLDER {
                self.add_files(&from, &to);
            }
        }
        self.files.sort();
    }

    /// All of it is synced.
    pub fn to_disk(&self, seed: u64) -> FakeDisk {
        let disk = FakeDisk::new(seed);
        let mut machine = disk.0.lock();
        for (path, bytes) in &self.files {
            let folders = path.ancestors().skip(1).filter(|folder| folder.parent().is_some());
            machine.entries.extend(folders.map(|folder| (folder.to_owned(), Node::Folder)));
            let (mut file, node) = (FakeFile::default(), Node::File(machine.files.len()));
            file.write(0, bytes);
            file.sync();
            machine.files.push(file);
            machine.entries.insert(path.clone(), node);
        }
        machine.synced_entries = machine.entries.clone();
        machine.values.clone_from(&self.values);
        drop(machine);
        disk
    }
}
