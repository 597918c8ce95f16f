//! Functions of text. Lengths and positions count characters, and positions start at 1.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::{
    ANY_NUMBER, Arguments, Function, Outcome, Reads, Returns, append, check_size, part, sees_null,
    strict,
};
use crate::expr::{BadValue, Value};
use crate::unchecked::short_text;

pub(super) const FUNCTIONS: &[Function] = &[
    strict("UPPER", (1, 1), Returns::Text, |call| {
        recased(call.text(0), u8::is_ascii_lowercase, str::to_uppercase)
    }),
    strict("LOWER", (1, 1), Returns::Text, |call| {
        recased(call.text(0), u8::is_ascii_uppercase, str::to_lowercase)
    }),
    strict("INITCAP", (1, 1), Returns::Text, capitalize),
    strict("REVERSE", (1, 1), Returns::Text, |call| owned(call.text(0).chars().rev().collect())),
    strict("CHAR_LENGTH", (1, 1), Returns::Number, |call| Ok(length(&call.text(0)).into())),
    strict("CHARACTER_LENGTH", (1, 1), Returns::Number, |call| Ok(length(&call.text(0)).into())),
    strict("LENGTH", (1, 1), Returns::Number, |call| Ok(length(&call.text(0)).into())),
    strict("CONCAT", (1, ANY_NUMBER), Returns::Text, |call| join("", call.0.drain(..)))
        .reading(Reads::Text),
    sees_null("CONCAT_WS", (2, ANY_NUMBER), Returns::Text, |call| match call.take(0).into_text() {
        Some(separator) => join(&separator, call.0.drain(..)),
        None => Ok(Value::Null),
    })
    .reading(Reads::Text),
    strict("SUBSTRING", (2, 3), Returns::Text, substring),
    strict("SUBSTR", (2, 3), Returns::Text, substring),
    strict("LEFT", (2, 2), Returns::Text, |call| {
        let count = call.integer(1)?;
        part(call.text(0), |text| Some(split(text, count).0))
    }),
    strict("RIGHT", (2, 2), Returns::Text, |call| {
        let count = call.integer(1)?;
        part(call.text(0), |text| Some(split(text, length(text).saturating_sub(count)).1))
    }),
    strict("TRIM", (1, 2), Returns::Text, |call| trim(call, true, true)),
    strict("BTRIM", (1, 2), Returns::Text, |call| trim(call, true, true)),
    strict("LTRIM", (1, 2), Returns::Text, |call| trim(call, true, false)),
    strict("RTRIM", (1, 2), Returns::Text, |call| trim(call, false, true)),
    strict("LPAD", (2, 3), Returns::Text, |call| {
        pad(call, |text, padding| [padding, text].concat())
    }),
    strict("RPAD", (2, 3), Returns::Text, |call| {
        pad(call, |text, padding| [text, padding].concat())
    }),
    strict("REPEAT", (2, 2), Returns::Text, |call| {
        let (text, times) = (call.text(0), count(call.integer(1)?));
        check_size(text.len().saturating_mul(times))?;
        owned(text.repeat(times))
    }),
    strict("REPLACE", (3, 3), Returns::Text, replace),
    strict("OVERLAY", (3, 4), Returns::Text, overlay),
    strict("POSITION", (2, 2), Returns::Number, |call| locate(&call.text(0), &call.text(1), 1)),
    strict("LOCATE", (2, 3), Returns::Number, |call| {
        locate(&call.text(0), &call.text(1), call.integer_or(2, 1)?)
    }),
    strict("INSTR", (2, 4), Returns::Number, occurrence),
    strict("STARTSWITH", (2, 2), Returns::Boolean, |call| {
        Ok(Value::Bool(call.text(0).starts_with(&*call.text(1))))
    }),
    strict("ENDSWITH", (2, 2), Returns::Boolean, |call| {
        Ok(Value::Bool(call.text(0).ends_with(&*call.text(1))))
    }),
    strict("SPLIT_INDEX", (3, 3), Returns::Text, split_index),
    strict("SPLIT", (2, 2), Returns::Array, |call| {
        let (text, separator) = (call.text(0), call.text(1));
        super::array::array(pieces(&text, &separator).map(|piece| Value::Text(piece.into())))
    }),
    strict("ASCII", (1, 1), Returns::Number, |call| {
        Ok(i64::from(call.text(0).chars().next().map_or(0, u32::from)).into())
    }),
    strict("CHR", (1, 1), Returns::Text, |call| {
        let code = call.integer(0)?;
        match u32::try_from(code).ok().and_then(char::from_u32) {
            Some(character) => owned(character.into()),
            None if code < 0 => owned(String::new()),
            None => Ok(Value::Null),
        }
    }),
    strict("TRANSLATE", (3, 3), Returns::Text, translate).seeing_null_from(1),
    strict("ELT", (2, ANY_NUMBER), Returns::Text, |call| {
        let index = usize::try_from(call.integer(0)?).ok().filter(|index| *index > 0);
        Ok(index.and_then(|index| call.take(index).into_text()).map_or(Value::Null, Value::Text))
    })
    .seeing_null_from(1)
    .reading(Reads::Text),
    sees_null("IS_ALPHA", (1, 1), Returns::Boolean, |call| {
        static LETTERS: Shape = LazyLock::new(|| Regex::new(r"^\p{L}+$").ok());
        Ok(Value::Bool(has_shape(call.get(0), &LETTERS)))
    }),
    sees_null("IS_DIGIT", (1, 1), Returns::Boolean, |call| {
        static DIGITS: Shape = LazyLock::new(|| Regex::new(r"^\d+$").ok());
        let is_integer = matches!(call.get(0), Value::Number(number) if number.to_i64().is_some());
        Ok(Value::Bool(is_integer || has_shape(call.get(0), &DIGITS)))
    }),
    sees_null("IS_DECIMAL", (1, 1), Returns::Boolean, |call| {
        Ok(Value::Bool(call.get(0).spelled_number().is_some()))
    }),
];

pub(super) fn owned(text: String) -> Outcome<'static> {
    Ok(Value::Text(text.into()))
}

/// Text that is in that case already is not copied.
#[inline]
fn recased(
    text: Cow<'_, str>,
    is_other: fn(&u8) -> bool,
    change: fn(&str) -> String,
) -> Outcome<'_> {
    let stays = text.bytes().all(|byte| byte.is_ascii() && !is_other(&byte));
    if stays { Ok(Value::Text(text)) } else { owned(change(&text)) }
}

pub(super) fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// A negative count is none.
fn count(signed: i64) -> usize {
    usize::try_from(signed.max(0)).unwrap_or(usize::MAX)
}

fn split(text: &str, characters: i64) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count(characters)).map_or(text.len(), |(at, _)| at))
}

/// Empty text has none, and an empty separator gives each character.
fn pieces<'a>(text: &'a str, separator: &str) -> impl Iterator<Item = &'a str> {
    let keeps_empty = !text.is_empty() && !separator.is_empty();
    text.split(separator).filter(move |piece| keeps_empty || !piece.is_empty())
}

/// As in Flink, a number is the code of the separator, and an empty separator is any white space.
fn split_index<'a>(call: &mut Arguments<'a>) -> Outcome<'a> {
    let index = usize::try_from(call.integer(2)?).ok();
    let separator = match call.get(1) {
        Value::Number(_) => match u8::try_from(call.integer(1)?) {
            Ok(code @ 1..) => char::from(code).to_string().into(),
            _ => return Ok(Value::Null),
        },
        _ => call.text(1),
    };
    part(call.text(0), |text| match &*separator {
        "" if !text.is_empty() => text.split(char::is_whitespace).nth(index?),
        // A search for text takes longer to set up than this takes.
        one if one.len() == 1 && !text.is_empty() => {
            short_text(text.as_bytes().split(|byte| *byte == one.as_bytes()[0]).nth(index?)?)
        }
        _ => pieces(text, &separator).nth(index?),
    })
}

pub(super) fn join<'a>(separator: &str, values: impl Iterator<Item = Value<'a>>) -> Outcome<'a> {
    let mut out = String::new();
    for (index, piece) in values.filter_map(Value::into_text).enumerate() {
        append(&mut out, if index == 0 { "" } else { separator })?;
        append(&mut out, &piece)?;
    }
    owned(out)
}

fn capitalize<'a>(call: &mut Arguments<'a>) -> Outcome<'a> {
    let (mut out, mut in_word) = (String::new(), false);
    for character in call.text(0).chars() {
        match in_word {
            true => out.extend(character.to_lowercase()),
            false => out.extend(character.to_uppercase()),
        }
        in_word = character.is_alphanumeric();
    }
    owned(out)
}

/// As in Flink, position 0 is 1, a negative one counts from the end, and a negative length is NULL.
fn substring<'a>(call: &mut Arguments<'a>) -> Outcome<'a> {
    let (from, wanted) = (call.integer(1)?, call.integer_or(2, i64::MAX)?);
    part(call.text(0), |text| {
        let skipped = if from < 0 { length(text) + from } else { (from - 1).max(0) };
        (wanted >= 0)
            .then(|| if skipped < 0 { "" } else { split(split(text, skipped).1, wanted).0 })
    })
}

fn trim<'a>(call: &mut Arguments<'a>, start: bool, end: bool) -> Outcome<'a> {
    // Sorted, so that a long set against a long text is not quadratic.
    let mut unwanted: smallvec::SmallVec<[char; 8]> = text_or_space(call, 1).chars().collect();
    unwanted.sort_unstable();
    let is_unwanted = |character| unwanted.binary_search(&character).is_ok();
    part(call.text(0), |text| {
        let text = if start { text.trim_start_matches(is_unwanted) } else { text };
        Some(if end { text.trim_end_matches(is_unwanted) } else { text })
    })
}

fn text_or_space<'a>(call: &mut Arguments<'a>, index: usize) -> Cow<'a, str> {
    call.take(index).into_text().unwrap_or(" ".into())
}

fn pad<'a>(call: &mut Arguments<'a>, arrange: fn(&str, &str) -> String) -> Outcome<'a> {
    let (text, wanted, filler) = (call.text(0), call.integer(1)?, text_or_space(call, 2));
    if wanted < 0 || filler.is_empty() {
        return Ok(Value::Null);
    }
    check_size(count(wanted))?;
    let padding: String = filler.chars().cycle().take(count(wanted - length(&text))).collect();
    owned(arrange(split(&text, wanted).0, &padding))
}

fn replace<'a>(call: &mut Arguments<'a>) -> Outcome<'a> {
    let (text, old, new) = (call.text(0), call.text(1), call.text(2));
    if !text.contains(&*old) {
        return Ok(Value::Text(text));
    }
    let mut out = String::new();
    for (index, piece) in text.split(&*old).enumerate() {
        append(&mut out, if index == 0 { "" } else { &new })?;
        append(&mut out, piece)?;
    }
    owned(out)
}

fn overlay<'a>(call: &mut Arguments<'a>) -> Outcome<'a> {
    let (text, new) = (call.text(0), call.text(1));
    let (from, covered) = (call.integer(2)?, call.integer_or(3, length(&new))?);
    if !(1..=length(&text)).contains(&from) {
        return Ok(Value::Text(text));
    }
    let (before, rest) = split(&text, from - 1);
    owned([before, &new, split(rest, covered).1].concat())
}

/// As in Flink, empty text is at 1 wherever the search starts.
fn locate(wanted: &str, text: &str, from: i64) -> Outcome<'static> {
    let (before, rest) = split(text, if wanted.is_empty() { 0 } else { from.saturating_sub(1) });
    Ok(rest.find(wanted).map_or(0, |at| length(&text[..before.len() + at]) + 1).into())
}

/// Occurrences may overlap. A negative position counts from the end, and the search goes backwards.
fn occurrence<'a>(call: &mut Arguments<'a>) -> Outcome<'a> {
    const MOST_COMPARED_BYTES: usize = 1 << 26;
    let (from, nth) = (call.integer_or(2, 1)?, count(call.integer_or(3, 1)?));
    let (mut text, mut wanted) = (call.text(0), call.text(1));
    if nth == 0 || nth.min(text.len()).saturating_mul(wanted.len()) > MOST_COMPARED_BYTES {
        return Err(BadValue::new("the number of the occurrence must be above zero, and not huge"));
    } else if from == 0 {
        return Ok(0.into());
    } else if from < 0 {
        [text, wanted] = [text, wanted].map(|it| it.chars().rev().collect());
    }
    let mut at = 0;
    if let Some(first) = wanted.chars().next() {
        let mut start = split(&text, from.saturating_abs() - 1).0.len();
        for _ in 0..nth {
            let Some(skipped) = text[start..].find(&*wanted) else { return Ok(0.into()) };
            at = start + skipped;
            start = at + first.len_utf8();
        }
    }
    let before = if from < 0 { &text[at + wanted.len()..] } else { &text[..at] };
    Ok((length(before) + 1).into())
}

/// A character that is listed twice goes by its first place. One with no counterpart is dropped.
fn translate<'a>(call: &mut Arguments<'a>) -> Outcome<'a> {
    let (text, old, new) = (call.text(0), call.text(1), call.text(2));
    let counterparts = new.chars().map(Some).chain(std::iter::repeat(None));
    let mut pairs: smallvec::SmallVec<[_; 16]> = old.chars().zip(counterparts).collect();
    pairs.sort_by_key(|(old, _)| *old);
    pairs.dedup_by_key(|(old, _)| *old);
    let translated = |character| {
        let found = pairs.binary_search_by_key(&character, |(old, _)| *old);
        found.map_or(Some(character), |index| pairs[index].1)
    };
    owned(text.chars().filter_map(translated).collect())
}

type Shape = LazyLock<Option<Regex>>;

fn has_shape(value: &Value<'_>, shape: &Shape) -> bool {
    matches!((value, &**shape), (Value::Text(text), Some(shape)) if shape.is_match(text))
}
