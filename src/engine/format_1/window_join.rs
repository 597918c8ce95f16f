//! A window join: each window, with the rows of its left side and then of its right.

use super::{Old, rows};
use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::operator::Operator;
use crate::engine::operator::tables::WindowJoin;
use crate::engine::state::OwnSaver;
use crate::plan;

pub fn convert(
    old: &mut Old,
    step: &plan::WindowJoin,
    tables: &mut OwnSaver,
) -> Result<(), Unreadable> {
    let mut join = WindowJoin::new(step.clone(), &old.space);
    for _ in 0..old.reader.take_count()? {
        let window = Window::load(&mut old.reader)?;
        for side in 0..2 {
            rows::take(&mut old.reader)?.into_iter().for_each(|row| join.adopt(side, window, row));
        }
    }
    join.save(tables);
    Ok(())
}
