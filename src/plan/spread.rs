//! The names that the members of whole events get in a row.

use std::borrow::Cow;

use super::Output;

impl Output {
    /// Takes the members of each spread, and gives those that the row shows, under its names for them.
    pub fn spread_members<'a, T>(
        &'a self,
        spreads: impl Iterator<Item = Vec<(Cow<'a, str>, T)>>,
    ) -> Vec<(Cow<'a, str>, T)> {
        // Each name, with the last spread that had it.
        let mut taken: foldhash::HashMap<Cow<'a, str>, Option<usize>> =
            self.columns.iter().map(|(name, _)| (name.into(), None)).collect();
        let mut shown = Vec::new();
        for (spread, members) in spreads.enumerate() {
            let (start, listed) = (shown.len(), self.listed.get(spread));
            // Of a field that one event repeats the last counts, so names are claimed from the end.
            for (name, value) in members.into_iter().rev() {
                let is_numbered = || listed.is_some_and(|it| !it.iter().any(|it| *it == name));
                match taken.insert(name.clone(), Some(spread)) {
                    None => shown.push((name, value, false)),
                    Some(by) if by != Some(spread) && is_numbered() => {
                        shown.push((name, value, true));
                    }
                    Some(_) => {}
                }
            }
            shown[start..].reverse();
        }
        let named = shown.into_iter().map(|(name, value, is_repeat)| {
            if !is_repeat {
                return (name, value);
            }
            let mut numbered = (0_usize..).map(|number| Cow::from(format!("{name}{number}")));
            let free = numbered.find(|it| taken.insert(it.clone(), None).is_none());
            (free.unwrap_or_default(), value)
        });
        named.collect()
    }
}
