//! The order of values whose type does not give it: text that spells a number, and a time field
//! that keeps its spelling.

use super::script::Notes;
use super::term::{Term, Type};
use super::{Written, time};
use crate::expr::Collation;

/// The length of the text that [`sortable`] gives.
pub const SORTABLE_LENGTH: usize = 38;

/// Whether it is text that orders as a number if it spells one.
pub fn is_natural_text(value: &Term) -> bool {
    value.kind == Type::Text && value.collation == Collation::Natural
}

/// The time that a spelled time field stands for. Any other value is itself.
pub fn unspelled(value: &Term) -> Written<Term> {
    match &value.collation {
        Collation::Time(format) => time::read_loosely(value, format),
        _ => Ok(value.clone()),
    }
}

fn is_marker(text: &Term) -> String {
    format!(r"REGEXP({text}, '(?i)^\s*(-|NA|#?N/A|NaN|null)?\s*$')")
}

/// The text, if it is neither a number nor a missing marker.
fn word(text: &Term) -> Written<Term> {
    let is_word = format!("{} IS NULL AND NOT {}", text.to_number()?, is_marker(text));
    Ok(Term::new(format!("CASE WHEN {is_word} THEN {text} END"), Type::Text))
}

/// `left sign right`, for two natural texts.
pub fn compare_texts(left: &Term, sign: &str, right: &Term) -> Written<String> {
    let as_text = format!("{left} {sign} {right}");
    let mut constants = [left, right].into_iter().filter_map(|side| side.constant.as_ref());
    if constants.any(|known| known.spelled_number().is_none() && !known.is_missing_marker()) {
        return Ok(as_text);
    }
    let (one, other) = (left.to_number()?, right.to_number()?);
    let lacks_number = format!(
        "({one} IS NOT NULL AND {}) OR ({other} IS NOT NULL AND {})",
        is_marker(right),
        is_marker(left)
    );
    Ok(format!("COALESCE({one} {sign} {other}, CASE WHEN NOT ({lacks_number}) THEN {as_text} END)"))
}

/// What to sort by, each with NULL last, in place of `value`.
pub fn sort_keys(value: &Term, is_descending: bool, notes: &Notes) -> Written<Vec<Term>> {
    if !is_natural_text(value) {
        return Ok(vec![unspelled(value)?]);
    }
    notes.differs(
        "Where undeclared text is sorted, Flink can give a missing marker such as `NA` another \
         place among the words and NULLs. Declare the column to avoid that.",
    );
    let words_first = is_descending.then(|| word(value)).transpose()?;
    Ok(words_first.into_iter().chain([value.to_number()?, value.clone()]).collect())
}

/// `MIN` or `MAX` of `value`. `aggregate` applies that function to some SQL.
pub fn extreme(aggregate: &dyn Fn(&str) -> String, is_max: bool, value: &Term) -> Written<Term> {
    let own = aggregate(&value.typed().sql);
    let ranked_by = |rank: &str| {
        let chosen = aggregate(&format!("CONCAT({}, CAST({value} AS STRING))", sortable(rank)));
        format!("SUBSTR({chosen}, {})", SORTABLE_LENGTH + 1)
    };
    let sql = if is_natural_text(value) {
        // Numbers come before words, and markers count only where there is no number.
        let number = ranked_by(&value.to_number()?.sql);
        match is_max {
            true => format!(
                "CASE WHEN {number} IS NULL THEN {own} ELSE COALESCE({}, {number}) END",
                aggregate(&word(value)?.sql)
            ),
            false => format!("COALESCE({number}, {own})"),
        }
    } else if matches!(value.collation, Collation::Time(_)) && value.kind != Type::Timestamp {
        let spelled = ranked_by(&time::to_millis(&unspelled(value)?.sql));
        format!("TRY_CAST({spelled} AS {})", value.kind)
    } else {
        own
    };
    Ok(Term::new(sql, value.kind.clone()))
}

/// A number of up to 27 digits and 9 places, as text of one length that sorts as it does.
pub fn sortable(number: &str) -> String {
    let bias = format!("CAST('2{:027}' AS DECIMAL(28, 0))", 0);
    format!("CAST(CAST({number} AS DECIMAL(36, 9)) + {bias} AS STRING)")
}
