mod batch;
mod fields;
mod like_serde;

use super::{Envelope, Events, EventsBuilder};

fn events_of(lines: &[&str]) -> Events {
    let mut builder = EventsBuilder::new();
    for line in lines {
        builder.push(line, Envelope::default()).unwrap();
    }
    builder.finish()
}
