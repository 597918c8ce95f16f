//! A Bloom filter that reads one cache line for a key, and is wrong about 1 key in 200.

const BITS_PER_KEY: usize = 12;
const SALTS: [u32; 8] = [
    0x47b6_137b,
    0x4497_4d91,
    0x8824_ad5b,
    0xa2b7_289d,
    0x7054_95c7,
    0x2df1_424b,
    0x9efc_4947,
    0x5c6b_fb31,
];

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Bucket([u32; 8]);

pub struct Filter(Box<[Bucket]>);

#[inline]
fn bits(hash: u64) -> [u32; 8] {
    SALTS.map(|salt| 1 << ((hash as u32).wrapping_mul(salt) >> 27))
}

impl Filter {
    pub fn of(hashes: &[u64]) -> Self {
        let buckets = (hashes.len() * BITS_PER_KEY).div_ceil(8 * size_of::<Bucket>());
        let mut filter = Self(vec![Bucket::default(); buckets].into());
        for &hash in hashes {
            let words = &mut filter.0[filter.bucket(hash)].0;
            words.iter_mut().zip(bits(hash)).for_each(|(word, bit)| *word |= bit);
        }
        filter
    }

    pub fn read(bytes: &[u8]) -> Self {
        let words = bytes.as_chunks::<4>().0.as_chunks::<8>().0;
        Self(words.iter().map(|words| Bucket(words.map(u32::from_le_bytes))).collect())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        for bucket in &self.0 {
            out.extend_from_slice(bucket.0.map(u32::to_le_bytes).as_flattened());
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    #[inline]
    pub fn may_hold(&self, hash: u64) -> bool {
        self.0.get(self.bucket(hash)).is_some_and(|Bucket(words)| {
            words.iter().zip(bits(hash)).fold(0, |missing, (word, bit)| missing | bit & !word) == 0
        })
    }

    #[inline]
    fn bucket(&self, hash: u64) -> usize {
        (((hash >> 32) * self.0.len() as u64) >> 32) as usize
    }
}
