//! `LIKE` and regular expressions. Both run on an automaton, so no pattern backtracks.

use regex::{Regex, RegexBuilder};

use super::text::owned;
use super::{Arguments, Function, Prepared, Returns, append, part, prepared, staged};
use crate::expr::{BadValue, Value};

const MOST_PATTERN_BYTES: usize = 8 << 10;
const MOST_COMPILED_BYTES: usize = 1 << 20;

pub(super) const FUNCTIONS: &[Function] = &[
    staged("LIKE", (2, 3), Returns::Boolean, 1..3, |call| like(call, "(?s)")),
    staged("ILIKE", (2, 3), Returns::Boolean, 1..3, |call| like(call, "(?si)")),
    staged("REGEXP", (2, 2), Returns::Boolean, 1..2, |call| matches(compile(&call.text(1))?)),
    staged("REGEXP_EXTRACT", (2, 3), Returns::Text, 1..3, extract),
    staged("REGEXP_REPLACE", (3, 3), Returns::Text, 1..2, replace),
];

fn compile(pattern: &str) -> Result<Regex, BadValue> {
    let too_large = || BadValue::new("the pattern is too large; shorten it, or repeat less");
    if pattern.len() > MOST_PATTERN_BYTES {
        return Err(too_large());
    }
    let mut builder = RegexBuilder::new(pattern);
    builder.size_limit(MOST_COMPILED_BYTES).dfa_size_limit(MOST_COMPILED_BYTES).nest_limit(32);
    builder.build().map_err(|error| match error {
        // The message draws the pattern over several lines, and ends with the reason.
        regex::Error::Syntax(drawing) => {
            let reason = drawing.lines().last().unwrap_or_default().trim_start_matches("error: ");
            BadValue::new(format_args!("correct the regular expression: {reason}"))
        }
        _ => too_large(),
    })
}

fn matches(regex: Regex) -> Result<Prepared, BadValue> {
    prepared(move |call| Ok(Value::Bool(regex.is_match(&call.text(0)))))
}

fn like(call: &mut Arguments<'_>, flags: &str) -> Result<Prepared, BadValue> {
    let escape = call.take(2).into_text().map(|escape| escape.parse::<char>()).transpose();
    let escape = escape.map_err(|_| BadValue::new("ESCAPE takes exactly one character"))?;
    let (pattern, mut regex) = (call.text(1), format!("{flags}^"));
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let literal = |character: char| regex::escape(character.encode_utf8(&mut [0; 4]));
        regex += &match character {
            _ if Some(character) == escape => characters.next().map(literal).ok_or_else(|| {
                BadValue::new("the pattern ends in its ESCAPE character; double it to match it")
            })?,
            '%' => ".*".into(),
            '_' => ".".into(),
            _ => literal(character),
        };
    }
    matches(compile(&(regex + "$"))?)
}

fn extract(call: &mut Arguments<'_>) -> Result<Prepared, BadValue> {
    let regex = compile(&call.text(1))?;
    let groups = regex.captures_len();
    let group = usize::try_from(call.integer_or(2, 0)?).ok().filter(|group| *group < groups);
    let group = group.ok_or_else(|| {
        BadValue::new(format_args!(
            "the pattern has no such group; choose from 0 to {}",
            groups - 1
        ))
    })?;
    prepared(move |call| {
        part(call.text(0), |text| Some(regex.captures(text)?.get(group)?.as_str()))
    })
}

/// Each search is linear, but with some patterns each reads to the end of the text. This bounds
/// what all the searches of one replacement could read.
const MOST_SEARCHED_BYTES: usize = 1 << 28;

fn replace(call: &mut Arguments<'_>) -> Result<Prepared, BadValue> {
    let regex = compile(&call.text(1))?;
    prepared(move |call| {
        let (text, template) = (call.text(0), call.text(2));
        let (mut out, mut copied, mut searched) = (String::new(), 0, 0);
        for groups in regex.captures_iter(&text) {
            searched += text.len() - copied + template.len();
            if searched > MOST_SEARCHED_BYTES {
                return Err(BadValue::new(
                    "too many matches in too long a text; use REPLACE, or shorten it",
                ));
            }
            let found = groups.get_match();
            append(&mut out, &text[copied..found.start()])?;
            expand(&template, &groups, &mut out)?;
            copied = found.end();
        }
        append(&mut out, &text[copied..])?;
        owned(out)
    })
}

/// `$1` to `$9` stand for those groups that the pattern has. All else is plain text, as in Flink.
fn expand(template: &str, groups: &regex::Captures<'_>, out: &mut String) -> Result<(), BadValue> {
    let mut characters = template.chars().peekable();
    while let Some(character) = characters.next() {
        let digit = characters.peek().and_then(|next| next.to_digit(10));
        match digit.map(|group| group as usize) {
            Some(group @ 1..) if character == '$' && group < groups.len() => {
                characters.next();
                append(out, groups.get(group).map_or("", |found| found.as_str()))?;
            }
            _ => out.push(character),
        }
    }
    Ok(())
}
