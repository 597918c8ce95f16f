//! `--connector-root`, and folders under it.
//!
//! Below the root every name is opened relative to its open folder, and no symbolic link is
//! followed. So nothing leads outside, even if a link is put in place between a check and its use.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, fsync, mkdirat, openat, statat};
use rustix::io::Errno;

use super::Environment;
use super::driver::AttemptError;
use crate::plan::Options;

pub const NO_ROOT: &str = "the server has no folder for connectors: start it with --connector-root";

#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    /// The data folder holds secrets and must not be written to, so the two must lie apart.
    pub fn new(folder: &Path, data_folder: &Path) -> Result<Self, String> {
        let shown = folder.display();
        let root = folder.canonicalize().ok().filter(|root| root.is_dir());
        let root = root.ok_or_else(|| format!("{shown} is not a folder; create it first"))?;
        let data = std::path::absolute(data_folder).unwrap_or_else(|_| data_folder.to_owned());
        let real = data.ancestors().find_map(|known| {
            Some(known.canonicalize().ok()?.join(data.strip_prefix(known).ok()?))
        });
        if real.is_some_and(|data| data.starts_with(&root) || root.starts_with(&data)) {
            return Err(format!("{shown} overlaps the data folder; choose one beside it"));
        }
        Ok(Self(root))
    }
}

/// A checked `path` setting.
#[derive(Clone, Debug)]
pub struct RootedPath {
    root: PathBuf,
    relative: PathBuf,
}

impl RootedPath {
    pub fn check(
        path: &Option<String>,
        environment: &Environment,
        options: &mut Options<'_>,
    ) -> Option<Self> {
        options.require("this type", "path", path.is_some(), "\"events\"");
        let Root(root) = options.take("path", environment.root.clone().ok_or(NO_ROOT))?;
        let path = path.as_deref()?;
        let stays_inside = |step| matches!(step, Component::Normal(_) | Component::CurDir);
        if path.is_empty() || path.contains('\0') || !Path::new(path).components().all(stays_inside)
        {
            options.fault("path", "must be relative to --connector-root, with no `..` in it");
            return None;
        }
        Some(Self { root, relative: path.into() })
    }

    pub fn open(&self, creates: bool) -> Result<Folder, AttemptError> {
        let open = || {
            let mut steps = self.relative.iter().filter(|step| *step != ".");
            steps.try_fold(Folder(File::open(&self.root)?.into()), |folder, name| {
                match folder.folder(name) {
                    Err(error) if creates && error.kind() == io::ErrorKind::NotFound => {
                        folder.create_folder(name)
                    }
                    opened => opened,
                }
            })
        };
        open().map_err(|error| self.trouble("open", &error))
    }

    pub fn trouble(&self, action: &str, error: &io::Error) -> AttemptError {
        let path = self.relative.display();
        AttemptError::retry(format!("cannot {action} `{path}` under --connector-root: {error}"))
    }
}

/// An open folder under the root. Each `name` is that of one of its entries.
pub struct Folder(OwnedFd);

impl Folder {
    pub fn folder(&self, name: &OsStr) -> io::Result<Self> {
        self.open(name, OFlags::RDONLY | OFlags::DIRECTORY).map(Self)
    }

    /// It does not wait if the entry is a pipe.
    pub fn read_file(&self, name: &OsStr) -> io::Result<File> {
        self.open(name, OFlags::RDONLY | OFlags::NONBLOCK).map(File::from)
    }

    pub fn create_file(&self, name: &OsStr) -> io::Result<File> {
        self.open(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL).map(File::from)
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        let entries = rustix::fs::Dir::read_from(self)?;
        Ok(entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned())))
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(fsync(self)?)
    }

    pub fn create_folder(&self, name: &OsStr) -> io::Result<Self> {
        match mkdirat(self, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.sync().and_then(|()| self.folder(name)),
            Err(error) => Err(error.into()),
        }
    }

    fn open(&self, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat(self, name, flags, Mode::from_raw_mode(0o666)).map_err(|error| {
            match statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(entry) if FileType::from_raw_mode(entry.st_mode) == FileType::Symlink => {
                    let name = name.display();
                    io::Error::other(format!("`{name}` is a symbolic link, and none is followed"))
                }
                _ => error.into(),
            }
        })
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
