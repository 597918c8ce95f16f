//! The files of a table. Like all under the root, they are opened without following a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;

use percent_encoding::percent_decode_str;
use rustix::fs::{AtFlags, linkat, renameat, unlinkat};
use rustix::io::Errno;

use crate::connectors::driver::AttemptError;
use crate::connectors::root::{Folder, RootedPath};

const LOG: &str = "_delta_log";

pub struct Table<'a> {
    path: &'a RootedPath,
    folder: Folder,
    log: Folder,
}

/// Tells a file from another one of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileIdentity {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl FileIdentity {
    pub fn of(file: &File) -> io::Result<Self> {
        let entry = file.metadata()?;
        let modified = (entry.mtime(), entry.mtime_nsec());
        Ok(Self { inode: entry.ino(), size: entry.size(), modified })
    }
}

impl<'a> Table<'a> {
    pub fn open(path: &'a RootedPath, creates: bool) -> Result<Self, AttemptError> {
        let (folder, name) = (path.open(creates)?, OsStr::new(LOG));
        let log = match folder.folder(name) {
            Err(error) if creates && error.kind() == ErrorKind::NotFound => {
                folder.create_folder(name)
            }
            opened => opened,
        };
        let log = log.map_err(|error| path.trouble("open the Delta log of", &error))?;
        Ok(Self { path, folder, log })
    }

    pub fn trouble(&self, action: &str, error: impl Into<io::Error>) -> AttemptError {
        self.path.trouble(action, &error.into())
    }

    pub fn log_names(&self) -> io::Result<impl Iterator<Item = io::Result<String>>> {
        Ok(self.log.names()?.map(|name| Ok(name?.to_string_lossy().into_owned())))
    }

    pub fn log_file(&self, name: &str) -> io::Result<Option<File>> {
        regular(self.log.read_file(OsStr::new(name)))
    }

    /// `path` is one that [`relative_path`] gave.
    pub fn data_file(&self, path: &str) -> io::Result<Option<File>> {
        let mut steps = path.split('/').map(OsStr::new);
        let name = steps.next_back().unwrap_or_default();
        let inner = steps.try_fold(None, |inner: Option<Folder>, step| {
            inner.as_ref().unwrap_or(&self.folder).folder(step).map(Some)
        });
        regular(inner.and_then(|inner| inner.as_ref().unwrap_or(&self.folder).read_file(name)))
    }

    /// It replaces a file of that name, which a delivery that was cut short has left.
    pub fn write_data_file(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let hidden = format!(".{name}.tmp");
        write_anew(&self.folder, &hidden, bytes)?;
        renameat(&self.folder, &hidden, &self.folder, name)?;
        self.folder.sync()
    }

    /// Makes the file appear whole, or says `false` if another writer has taken the name. Only a
    /// hard link does both on every file system. `writer` names the hidden file.
    pub fn write_log_file(&self, name: &str, writer: &str, bytes: &[u8]) -> io::Result<bool> {
        let hidden = hidden_name(writer);
        write_anew(&self.log, &hidden, bytes)?;
        let linked = linkat(&self.log, &hidden, &self.log, name, AtFlags::empty());
        self.settle_log(writer)?;
        match linked {
            Err(Errno::EXIST) => Ok(false),
            linked => Ok(linked.map(|()| true)?),
        }
    }

    /// Makes a writer's last commit durable, and removes its hidden file.
    pub fn settle_log(&self, writer: &str) -> io::Result<()> {
        self.log.sync()?;
        remove(&self.log, &hidden_name(writer))
    }
}

/// The path that a URI of the log means. `None` if it could lead out of the table's folder.
pub fn relative_path(uri: &str) -> Option<String> {
    let of_scheme = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    let has_scheme = uri.split_once(':').is_some_and(|(start, _)| start.bytes().all(of_scheme));
    let path = percent_decode_str(uri).decode_utf8().ok()?;
    let stays_inside = path.split('/').all(|step| !matches!(step, "" | ".."));
    (stays_inside && !has_scheme).then(|| path.into_owned())
}

fn hidden_name(writer: &str) -> String {
    format!(".tidegate-{writer}.tmp")
}

fn regular(opened: io::Result<File>) -> io::Result<Option<File>> {
    match opened {
        Ok(file) if file.metadata()?.is_file() => Ok(Some(file)),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// What a crash left under the name may be linked to a commit, so it is never written over.
fn write_anew(folder: &Folder, name: &str, bytes: &[u8]) -> io::Result<()> {
    let create = || folder.create_file(OsStr::new(name));
    let mut file = match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            remove(folder, name).and_then(|()| create())
        }
        created => created,
    }?;
    file.write_all(bytes)?;
    file.sync_data()
}

fn remove(folder: &Folder, name: &str) -> io::Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
