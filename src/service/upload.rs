//! Appends that are too large for memory. The body waits on disk, is read piece by piece, and its
//! frames wait there too until the committer stores them all at once.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::ingest::{Appended, Attempt, Checks, store};
use super::memory::UPLOAD_BYTES;
use super::waiting::blocking;
use super::{Sender, Service};
use crate::base::spool::{Spool, Spools};
use crate::base::{Error, names};
use crate::event::file::Extent;
use crate::event::{DecodeError, DecodeOptions, Decoded, Events, UploadReader, decompress_upload};
use crate::ingest::{self, Part};
use crate::runtime::admission::Cancellation;
use crate::stream::frame::{self, RequestId};

pub struct Upload {
    pub body: Spool,
    pub idempotency_key: Option<String>,
    /// As in an `Append`.
    pub variant: String,
    pub is_backfill: bool,
    pub sender: Option<Arc<Sender>>,
}

/// Turns an upload's body into frames.
pub struct Uploader<'a> {
    checks: &'a Checks,
    spools: &'a Spools,
    body: Spool,
    cancellation: Cancellation,
    max_partitions: usize,
    frames: Spool,
    named: HashSet<String>,
    upload: &'a mut ingest::Upload,
}

impl Service {
    /// Adds bytes of a body to its spool, which is made if there is none.
    pub async fn spool(&self, spool: Option<Spool>, bytes: Bytes) -> Result<Spool, Error> {
        let spools = self.0.memory.spools.clone();
        let append = move || {
            let mut spool = spool.map_or_else(|| spools.create(), Ok)?;
            spool.append(&bytes).map(|_| spool)
        };
        self.0.memory.move_piece(append).await
    }

    /// As `append`, when its turn has come. `decode` gives any text about what it skipped.
    pub async fn upload<E: From<Error> + Send + 'static>(
        &self,
        name: &str,
        Upload { body, idempotency_key, variant, is_backfill, sender }: Upload,
        decode: impl FnOnce(Uploader<'_>) -> Result<String, E> + Send + 'static,
    ) -> Result<Appended, E> {
        names::check_stream(name)?;
        let (parts, memory) = (self.parts()?, &self.0.memory);
        let (_interest, cancellation) = parts.unless_closing(memory.uploads.admit()).await?;
        let (checks, spools) =
            (Checks::of(&parts, name, is_backfill, sender), memory.spools.clone());
        let max_partitions = parts.runtime.limits.max_partitions;
        let reservation = memory.pool.reserve(UPLOAD_BYTES as u64);
        let prepare = move || {
            let _reservation = reservation;
            let request = idempotency_key.map(|key| RequestId::of_spooled(&key, &variant, &body));
            let mut upload = Box::<ingest::Upload>::default();
            let mut attempt = checks.prepare(request.transpose()?, |checks| {
                let uploader = Uploader {
                    checks,
                    spools: &spools,
                    body,
                    cancellation,
                    max_partitions,
                    frames: spools.create()?,
                    named: HashSet::new(),
                    upload: &mut upload,
                };
                Ok::<_, E>((Events::default(), decode(uploader)?))
            })?;
            if let Attempt::First(prepared) = &mut attempt {
                prepared.upload = Some(upload);
            }
            Ok::<_, E>(attempt)
        };
        let attempt = blocking(prepare).await?.inspect_err(|_| parts.runtime.cleaner.raise())?;
        let _alone = memory.storing_upload.lock().await;
        Ok(store(&parts, name, attempt).await?)
    }
}

impl<'a> Uploader<'a> {
    pub fn partition_field(&self) -> Option<&'a str> {
        self.checks.partition_field()
    }

    /// Takes all of the body. `inspect` gets each piece first, and may leave events out.
    pub fn read<E: From<Error> + From<DecodeError>>(
        mut self,
        options: &DecodeOptions<'_>,
        mut inspect: impl FnMut(&mut Decoded) -> Result<(), E>,
    ) -> Result<(), E> {
        let spools = self.spools;
        let failure = |error| E::from(spools.failure(error));
        let mut plain = spools.create()?;
        let put = |bytes: &[u8]| Ok(plain.append(bytes).map(drop)?);
        if decompress_upload(extent(&self.body), options, failure, put)? {
            self.body = plain;
        }
        let mut reader = UploadReader::new(extent(&self.body), options)?;
        while let Some(mut piece) = reader.next_piece().map_err(failure)?? {
            // No one hears this refusal.
            self.cancellation.check().map_err(|_| Error::ShuttingDown)?;
            inspect(&mut piece)?;
            if piece.events.len() > 0 {
                self.add(piece.events)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, mut events: Events) -> Result<(), Error> {
        let ingest::Upload { parts, partitions, events: before } = self.upload;
        self.checks.require_rules(&mut events, *before as usize)?;
        let (known, count) = (partitions.len(), events.len() as u32);
        let content = self.checks.content(events);
        let names = frame::partitions(&content).iter();
        partitions.extend(names.filter(|name| self.named.insert((*name).clone())).cloned());
        if partitions.len() > self.max_partitions {
            return Err(Error::too_many_partitions(self.max_partitions));
        }
        *before = before.checked_add(count).ok_or(Error::LimitExceeded {
            what: "events in one request",
            limit: u32::MAX as usize,
            flag: "--max-body-bytes",
        })?;
        let file = self.frames.file().clone();
        let payload = frame::encode(&content, "")?;
        let payload = payload.into_part(file, |bytes| self.frames.append(bytes))?;
        parts.push(Part { payload, events: count, first_named: known..partitions.len() });
        Ok(())
    }
}

fn extent(spool: &Spool) -> Extent {
    Extent::new(spool.file().clone(), 0..spool.bytes())
}
