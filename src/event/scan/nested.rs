//! Validates an array or object inside an event, with a stack in place of recursion.

use std::ops::Range;

use smallvec::SmallVec;

use super::layout::Layout;
use super::token::{self, skip_space};
use super::{Fault, Problem, usual};

/// The values of this many names have a layout.
const NAMES_WITH_LAYOUTS: usize = 64;
/// A longer value is mostly a list, whose length varies.
const LONGEST_LEARNED: usize = 2 << 10;

#[derive(Debug)]
pub struct Nested {
    max_depth: usize,
    /// By the number of the field's name.
    layouts: Vec<Layout>,
}

impl Nested {
    pub fn new(max_depth: usize) -> Self {
        Self { max_depth, layouts: Vec::new() }
    }

    /// Gives the offset just after the value that starts at `at`.
    pub fn skip(&self, bytes: &[u8], at: usize, line_break: &mut bool) -> Result<usize, Fault> {
        walk(bytes, at, self.max_depth, line_break, |_| {})
    }

    /// The same, by the layout of that field's last value. `None` if it is bad or spans lines.
    #[inline(never)]
    pub fn skip_usual(&mut self, name: u32, bytes: &[u8], at: usize) -> Option<usize> {
        let followed = self.layouts.get_mut(name as usize).and_then(|layout| {
            layout
                .follow(bytes, at, |_, at, ahead, start| usual::scalar_end(bytes, at, ahead, start))
        });
        followed.or_else(|| self.skip_and_learn(name as usize, bytes, at))
    }

    #[inline(never)]
    fn skip_and_learn(&mut self, name: usize, bytes: &[u8], at: usize) -> Option<usize> {
        if (self.layouts.len()..NAMES_WITH_LAYOUTS).contains(&name) {
            self.layouts.resize_with(name + 1, Layout::default);
        }
        let mut line_break = false;
        let end = self.skip(bytes, at, &mut line_break).ok().filter(|_| !line_break)?;
        if let Some(layout) = self.layouts.get_mut(name)
            && layout.wants_to_learn()
            && end - at <= LONGEST_LEARNED
        {
            let mut scalars = Vec::new();
            walk(bytes, at, self.max_depth, &mut false, |span| scalars.push((0, span))).ok()?;
            layout.learn(bytes, at..end, scalars.into_iter());
        }
        Some(end)
    }
}

fn walk(
    bytes: &[u8],
    mut at: usize,
    max_depth: usize,
    line_break: &mut bool,
    mut on_scalar: impl FnMut(Range<usize>),
) -> Result<usize, Fault> {
    let mut closers = SmallVec::<[u8; 64]>::new();
    loop {
        if let Some(&opener @ (b'{' | b'[')) = bytes.get(at) {
            if closers.len() >= max_depth {
                return Err(Problem::TooDeep.at(at));
            }
            let closer = if opener == b'{' { b'}' } else { b']' };
            closers.push(closer);
            at = skip_space(bytes, at + 1, line_break);
            if bytes.get(at) != Some(&closer) {
                at = start_member(bytes, at, closer, line_break)?;
                continue;
            }
        } else {
            let end = token::scalar(bytes, at)?.1;
            on_scalar(at..end);
            at = end;
        }
        // A value has ended. Close all that ends with it, up to the start of the next.
        loop {
            let Some(&closer) = closers.last() else { return Ok(at) };
            at = skip_space(bytes, at, line_break);
            match bytes.get(at) {
                Some(b',') => {
                    at = skip_space(bytes, at + 1, line_break);
                    at = start_member(bytes, at, closer, line_break)?;
                    break;
                }
                Some(&byte) if byte == closer => {
                    closers.pop();
                    at += 1;
                }
                _ if closer == b'}' => return Err(Problem::ExpectedCommaOrBrace.at(at)),
                _ => return Err(Problem::ExpectedCommaOrBracket.at(at)),
            }
        }
    }
}

/// Gives the offset of a member's value, which in an object comes after its name.
#[inline(always)]
fn start_member(
    bytes: &[u8],
    at: usize,
    closer: u8,
    line_break: &mut bool,
) -> Result<usize, Fault> {
    if closer == b']' {
        return Ok(at);
    }
    let (_, end) = token::name(bytes, at)?;
    Ok(skip_space(bytes, token::colon(bytes, end, line_break)?, line_break))
}
