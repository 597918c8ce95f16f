//! A table as it was at one moment, and how such views are stored.

use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::run::{Medium, Pages, Reuse, Run, Summary};
use super::stack::{self, Layer, Layers};
use super::{Fault, File, Space};

/// Any thread may read it. It keeps its runs, and their files, from being removed.
#[derive(Clone)]
pub struct Frozen {
    pub(super) layers: Layers,
    pub(super) space: Space,
}

/// The small runs of some views, one to a part, then a list of all. The large ones are the files.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub parts: Vec<Vec<u8>>,
    pub files: Vec<Arc<dyn File>>,
}

/// For each view its layers: the cut, the summary, and whether the run is a file.
type Listing = Vec<Vec<(Vec<u8>, Summary, bool)>>;

impl Frozen {
    /// It caches no block, since it is for keys that are seldom asked for twice.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Fault> {
        self.space.note(stack::get(&self.layers, key, xxh3_64(key), Reuse::Never))
    }

    /// Reads every byte of its runs.
    pub fn verify(&self) -> Result<(), Fault> {
        for layer in self.layers.iter() {
            let mut cursor = layer.run.seek(&[], Reuse::Never)?;
            while cursor.entry().is_some() {
                cursor.advance()?;
            }
        }
        Ok(())
    }
}

impl Stored {
    pub fn bytes(&self) -> u64 {
        let parts = self.parts.iter().map(|part| part.len() as u64);
        parts.chain(self.files.iter().map(|file| file.length())).sum()
    }

    /// Writes and syncs the runs that are new. A failure is also a fault of the view's space.
    pub fn of(views: &[Frozen]) -> Result<Self, Fault> {
        let (mut stored, mut listing) = (Self::default(), Listing::new());
        for Frozen { layers, space } in views {
            space.check()?;
            let listed = layers.iter().map(|Layer { run, cut }| {
                let pages = run.write()?;
                Ok((cut.to_vec(), pages.summary.clone(), stored.add(&pages.medium)?))
            });
            listing.push(space.note(listed.collect())?);
        }
        stored.parts.push(postcard::to_stdvec(&listing).unwrap_or_default());
        Ok(stored)
    }

    /// Says whether it is a file.
    fn add(&mut self, medium: &Medium) -> Result<bool, Fault> {
        match medium {
            Medium::Memory { bytes, .. } => self.parts.push(bytes.to_vec()),
            Medium::File(file) => file.keep().map(|()| self.files.push(Arc::clone(file)))?,
        }
        Ok(matches!(medium, Medium::File(_)))
    }

    /// Gives the views back, after any other parts that were put first. It reads no file. `None` if
    /// the list does not fit the runs.
    pub fn open(self, space: &Space) -> Option<(Vec<Vec<u8>>, Vec<Frozen>)> {
        let (Self { mut parts, files }, pool) = (self, space.pool());
        let listing: Listing = postcard::from_bytes(&parts.pop()?).ok()?;
        let small_runs = listing.iter().flatten().filter(|(.., is_file)| !is_file).count();
        let mut small_runs = parts.split_off(parts.len().checked_sub(small_runs)?).into_iter();
        let mut files = files.into_iter();
        let mut open = |(cut, summary, is_file): (Vec<u8>, Summary, bool)| {
            let medium = match is_file {
                true => Medium::File(files.next().filter(|it| it.length() == summary.length)?),
                false => {
                    let bytes = small_runs.next().filter(|it| it.len() as u64 == summary.length)?;
                    Medium::memory(pool, &bytes)
                }
            };
            (summary.entries <= summary.length && summary.tombstones <= summary.entries).then(
                || Layer {
                    run: Run::of(Pages::new(pool.clone(), medium, summary)),
                    cut: cut.into(),
                },
            )
        };
        let views = listing.into_iter().map(|layers| {
            let layers = layers.into_iter().map(&mut open).collect::<Option<_>>()?;
            Some(Frozen { layers: Arc::new(layers), space: space.clone() })
        });
        Some((parts, views.collect::<Option<_>>()?))
    }
}
