//! The text around the values of an event or of a nested value, which the next one mostly repeats.
//!
//! A layout is learned from JSON that the general scan has accepted. The same text around other
//! valid values is valid too, so comparing it replaces reading names, colons and brackets.

use std::ops::Range;

use super::usual::{Lookahead, lanes, lookahead};
use crate::unchecked::lanes::{LANES, Lanes, equal};

/// A longer layout is not worth keeping.
const MOST_STEPS: usize = 1024;
/// Learning costs about what this many uses save.
const USES_THAT_REPAY: u32 = 4;

#[derive(Debug, Default)]
pub struct Layout {
    /// None while nothing is known.
    steps: Vec<Step>,
    uses: u32,
    /// How many it has passed over since it failed, and how many it is to. That doubles with each
    /// layout that does not repay, so text with no pattern is not slowed.
    passed: u32,
    pause: u32,
}

/// Up to sixteen fixed bytes, and perhaps a value after them.
#[derive(Debug)]
struct Step {
    text: Lanes,
    lanes: u32,
    length: u8,
    /// The number by which the caller knows the value.
    value: Option<u32>,
}

impl Layout {
    /// Gives the offset after the text at `at`, if that has this layout. `take_value` gets a value's
    /// number, the offset of a lookahead, the lookahead and where the value starts in it, and gives
    /// the offset after the value.
    #[inline(always)]
    pub fn follow(
        &mut self,
        bytes: &[u8],
        mut at: usize,
        mut take_value: impl FnMut(u32, usize, &Lookahead, usize) -> Option<usize>,
    ) -> Option<usize> {
        if self.steps.is_empty() {
            return None;
        }
        for step in &self.steps {
            let ahead = lookahead(bytes, at)?;
            if step.lanes & !equal(&step.text, lanes(ahead, 0)?) != 0 {
                return None;
            }
            let length = usize::from(step.length) % (2 * LANES);
            at = match step.value {
                Some(number) => take_value(number, at, ahead, length)?,
                None => at + length,
            };
        }
        self.uses = self.uses.saturating_add(1);
        Some(at)
    }

    /// Notes that some text did not follow it, and says whether to learn from that text.
    #[inline]
    pub fn wants_to_learn(&mut self) -> bool {
        if !self.steps.is_empty() && self.uses >= USES_THAT_REPAY {
            (self.passed, self.pause) = (0, 0);
        }
        self.steps.clear();
        self.passed += 1;
        self.passed > self.pause.max(1)
    }

    /// From valid JSON, and the numbers and places of values in it, in order.
    #[cold]
    pub fn learn(
        &mut self,
        bytes: &[u8],
        span: Range<usize>,
        values: impl Iterator<Item = (u32, Range<usize>)>,
    ) {
        (self.uses, self.passed, self.pause) = (0, 0, self.pause.max(1).saturating_mul(2));
        let (values, mut at) = (values.map(|(number, value)| (Some(number), value)), span.start);
        for (number, value) in values.chain([(None, span.end..span.end)]) {
            let mut pieces = bytes[at..value.start].chunks(LANES).peekable();
            while let Some(piece) = pieces.next() {
                // The general scan must see a line break.
                if self.steps.len() == MOST_STEPS || piece.iter().any(|it| b"\r\n".contains(it)) {
                    return self.steps.clear();
                }
                let mut text = [0; LANES];
                text[..piece.len()].copy_from_slice(piece);
                let (lanes, length) = ((1 << piece.len()) - 1, piece.len() as u8);
                let value = number.filter(|_| pieces.peek().is_none());
                self.steps.push(Step { text, lanes, length, value });
            }
            at = value.end;
        }
    }
}
