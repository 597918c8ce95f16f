//! Validates an array or object inside an event, with a stack in place of recursion.

use smallvec::SmallVec;

use super::token::{self, skip_space};
use super::{Fault, Problem};

/// Gives the offset just after the value that starts at `at`.
pub fn skip(
    bytes: &[u8],
    mut at: usize,
    max_depth: usize,
    line_break: &mut bool,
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
            at = token::scalar(bytes, at)?.1;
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
#[inline]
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
