//! Takes some keys' groups out of all windows, and leaves no trace of them in the tables.

use super::Tumbling;
use super::paged::PagedGroups;
use crate::engine::aggregate::Groups;
use crate::engine::keying::spelling;
use crate::engine::size::BYTES_PER_PAGED_ENTRY;
use crate::engine::window::WindowStore;
use crate::engine::{StateSize, Window};
use crate::paged::Space;
use crate::time::Watermark;

impl Tumbling {
    /// The others are copied to new tables, in their order. `goes` is given a key's spelling.
    pub(super) fn copy_without(
        &mut self,
        groups: &mut Groups,
        goes: &dyn Fn(&[u8]) -> bool,
        space: &Space,
    ) {
        self.page_out(groups);
        let old = std::mem::replace(&mut self.tables, PagedGroups::new(space));
        self.paged = StateSize::default();
        let mut next = old.next_window(Window::bound(Watermark::Unknown));
        while let Some(window) = next {
            let mut size = StateSize::default();
            old.by_arrival(window, 0, |identity| {
                let entry = old.get(window, identity);
                let Some((key, group)) = entry.as_ref().and_then(|it| it.open(groups, identity))
                else {
                    return true;
                };
                if goes(spelling(key)) {
                    groups.close(&[group]);
                } else {
                    self.tables.put_arrival(window, size.rows, key);
                    let bytes = self.tables.put(window, key, groups, group);
                    size.add(1, bytes + 2 * (key.len() + BYTES_PER_PAGED_ENTRY));
                    groups.release(&[group]);
                }
                true
            });
            if size.rows > 0 {
                self.tables.set_size(window, size);
            }
            (self.paged, next) = (self.paged + size, old.next_window(window));
        }
    }
}
