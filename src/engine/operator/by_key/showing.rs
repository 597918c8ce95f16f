//! What is held, for those who ask: the table of windows, and where one key stands.

use super::KeyedWindows;
use super::state::{KeyState, NextRow};
use super::turn::{Then, mark_of};
use super::waits::Wait;
use super::walk::Walk;
use crate::engine::codec::{Reader, Writer};
use crate::engine::inspect::{KeyView, KeysView};
use crate::engine::keying::{decode_values, identity, key_of, spelling};
use crate::engine::keys::Key;
use crate::engine::ordered::{TableKey, take_window};
use crate::engine::render::Renderer;
use crate::engine::row::Row;
use crate::engine::stages::run_row;
use crate::engine::{TableCursor, TablePage, TableRow, Window};
use crate::expr::{Scope, Value};
use crate::paged::Table;
use crate::time::Watermark;

/// The table goes by window and state by key, so its rows are sorted once for all its pages.
pub struct Sorted {
    /// By window and identity, the key and the row.
    rows: Table,
    /// Where the last page ended: the window, the position in it, and the entry there.
    bookmark: Option<(Window, usize, TableKey)>,
}

impl KeyedWindows {
    pub(super) fn fill(&mut self, page: &mut TablePage, renderer: &Renderer, scope: &Scope) {
        let known = self.sorted.take().filter(|_| page.from != TableCursor::default());
        let Some(Sorted { rows, bookmark }) = known.or_else(|| self.sort(page, scope)) else {
            return;
        };
        let near = |(window, at, _): &(_, _, _)| {
            page.from == TableCursor { window: Some(*window), skip: *at }
        };
        let (mut current, mut position, from) = bookmark.filter(near).unwrap_or_else(|| {
            let window = page.from.window;
            let from = window.map_or(TableKey::default(), |it| TableKey::default().window(it));
            (window.unwrap_or(Window::ALL_TIME), 0, from)
        });
        let (mut entries, mut bookmark) = (rows.scan(&from), None);
        while bookmark.is_none()
            && let Some((entry, bytes)) = entries.next_entry()
            && let Some(window) = take_window(&mut { entry })
            && let Ok((key, values)) = postcard::take_from_bytes(bytes)
        {
            if std::mem::replace(&mut current, window) != window {
                position = 0;
            }
            if position >= page.skip_in(window) {
                page.offer(window, position, || {
                    let row = Row::from_iter(decode_values(values));
                    TableRow::of(renderer, Some(window), Some(key), &row)
                });
            }
            bookmark = page.is_over().then(|| (window, position, TableKey::default().rest(entry)));
            position += 1;
        }
        drop(entries);
        self.sorted = bookmark.is_some().then_some(Sorted { rows, bookmark });
    }

    /// `None` if that takes more effort than the page may have.
    fn sort(&mut self, page: &mut TablePage, scope: &Scope) -> Option<Sorted> {
        let mut walk = match page.sought_keys() {
            Some(keys) => Walk::through(keys),
            None => {
                (0..self.totals.keys).all(|_| page.may_go_on()).then(|| Walk::new(&self.slots))?
            }
        };
        let (mut rows, mut writer) = (self.space.table(), Writer::default());
        let stages = self.later_stages.clone();
        while !page.is_over()
            && let Some((slot, was_paged)) = walk.next(&mut self.slots, &mut self.groups)
        {
            if !was_paged {
                self.take_out(slot);
            }
            let mut after = Window::bound(Watermark::Unknown);
            while let Some(window) = self.shape.next_window(&self.slots[slot].value.panes, after)
                && page.may_go_on()
            {
                let state = &self.slots[slot].value;
                let scope = Scope { watermark: mark_of(state, window).shown().0, ..*scope };
                if !self.shape.is_sealed(&state.time, window) {
                    self.visit(slot, (window, &scope), |_, key, row| {
                        run_row(&stages, row, &scope, &mut |row| {
                            writer.buffer().clear();
                            writer.put_bytes(key);
                            row.iter().for_each(|value| value.write_exact(writer.buffer()));
                            let entry = TableKey::default().window(window).rest(identity(key));
                            rows.put_in_bulk(&entry, writer.buffer());
                        });
                    });
                }
                after = window;
            }
            self.put_away(slot, if was_paged { Then::PageOut } else { Then::Stay });
        }
        (!page.is_over()).then_some(Sorted { rows, bookmark: None })
    }

    /// With no `values`, of the key that it heard last.
    pub(super) fn view(&self, values: Option<&[Value]>) -> KeysView {
        let key = values.map_or_else(
            || self.last_key.clone(),
            |values| {
                let mut spelled = Vec::new();
                values.iter().for_each(|value| value.write_key(&mut spelled));
                key_of(&self.keys, &spelled)
            },
        );
        let view = match self.slots.find(Key::new(&key)) {
            Some(slot) => Some(self.view_of(&key, &self.slots[slot].value)),
            None => self.slots.paged_value(&key).and_then(|bytes| {
                let state = KeyState::read_outline(&mut Reader::new([&*bytes])).ok()?;
                Some(self.view_of(&key, &state))
            }),
        };
        KeysView { count: self.totals.keys, parts: self.keys.len(), key: view }
    }

    fn view_of(&self, key: &[u8], state: &KeyState) -> KeyView {
        let (time, shape) = (&state.time, &self.shape);
        let current = time.stretches.get(time.current);
        let waits = |window: &Window| {
            let is_given = |at: usize| state.given()[at].next == NextRow::Late;
            !time.has_closed(window.end, window.end)
                && !state.find_given(*window).is_ok_and(is_given)
        };
        let first_after = |after| shape.windows(&state.panes, after).find(waits);
        let own = current.and_then(|current| first_after(current.closed));
        let own = own.filter(|window| window.end <= time.limit(time.current));
        let silence = self.silences[Wait::Idle as usize].as_ref();
        let text = |value: Value| {
            let mut json = Vec::new();
            value.write_json(&mut json);
            String::from_utf8_lossy(&json).into_owned()
        };
        KeyView {
            values: decode_values(spelling(key)).map(text).collect(),
            watermark: current.map(|current| current.closed),
            highest: current.map(|current| current.highest).filter(|_| self.rule.is_some()),
            last_seen: state.heard,
            idle_from: silence.and_then(|silence| silence.ends(state.heard)),
            is_idle: silence.is_some() && !state.is_queued[Wait::Idle as usize],
            next_window: own,
            other_window: shape
                .windows(&state.panes, Window::ALL_TIME.start)
                .find(waits)
                .filter(|first| Some(*first) != own),
            sealed: Vec::from_iter(
                time.stretches.iter().map(|it| it.since..it.closed - shape.lateness),
            ),
        }
    }
}
