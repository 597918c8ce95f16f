//! What a watermark generator keeps for each partition. It goes when the partition does.

use super::{PartitionId, Partitions};
use crate::engine::codec::{Reader, Unreadable, Writer};

impl Partitions {
    pub fn generated(&self, id: PartitionId) -> &[u8] {
        &self.all[id].generated
    }

    pub fn set_generated(&mut self, id: PartitionId, state: Vec<u8>) {
        self.bytes += state.len();
        self.bytes -= std::mem::replace(&mut self.all[id].generated, state.into()).len();
    }

    pub fn save_generated(&self, writer: &mut Writer) {
        self.all.iter().for_each(|partition| writer.put_bytes(&partition.generated));
    }

    pub fn load_generated(&mut self, reader: &mut Reader) -> Result<(), Unreadable> {
        for id in 0..self.all.len() {
            self.set_generated(id, reader.take_bytes()?.to_vec());
        }
        Ok(())
    }
}
