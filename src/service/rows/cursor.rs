//! Where a listing stands, as its client keeps it. It tells of no row but the last that was given.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Listing;
use crate::base::{Error, codec};
use crate::rows::Lookup;

#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub query: u64,
    /// Once that is gone, the listing goes on in the present.
    pub moment: u64,
    fingerprint: u32,
    seq: u64,
    count: u64,
    caught_up: bool,
    after: Option<Vec<u8>>,
}

fn fingerprint(lookup: &Lookup) -> u32 {
    xxh3_64(&codec::to_bytes(lookup)) as u32
}

impl Cursor {
    pub fn write(listing: &Listing) -> String {
        let Listing { query, ref moment, seq, count, caught_up, ref after, .. } = *listing;
        let (fingerprint, after) = (fingerprint(&moment.lookup), after.clone());
        let cursor = Self { query, moment: moment.id, fingerprint, seq, count, caught_up, after };
        URL_SAFE_NO_PAD.encode(codec::to_bytes(&cursor))
    }

    pub fn read(text: &str, lookup: &Lookup) -> Result<Self, Error> {
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| Error::BadCursor)?;
        let cursor: Self = codec::take(&mut &*bytes).ok_or(Error::BadCursor)?;
        (cursor.fingerprint == fingerprint(lookup)).then_some(cursor).ok_or(Error::CursorOfOthers)
    }

    pub fn resume(self, listing: &mut Listing) {
        (listing.seq, listing.count, listing.after) = (self.seq, self.count, self.after);
        listing.caught_up &= self.caught_up;
    }
}
