//! Rewords a spec of release 0.1 where its words have come to mean something else.
//!
//! Both releases give the new text the plan that 0.1 gave the old, so its checkpoints still fit.

use sqlparser::ast;
use sqlparser::tokenizer::{Location, Token, Word};

use crate::expr::syntax::{self, MAX_DEPTH};
use crate::plan::spec::{QuerySpec, WindowSize};
use crate::time::Length;

const AGGREGATES: &str = "count sum avg min max stddev_pop stddev_samp stddev var_pop var_samp \
    variance first_value last_value min_by max_by array_agg approx_count_distinct approx_percentile";
/// With `_start` and the like, these also name a group's bounds.
const WINDOWS: &str = "tumble hop cumulate session window session_window";
/// No length takes more tokens, even with the name of its parameter.
const LONGEST_LENGTH: usize = 600;

pub fn keep_meaning(spec: &mut QuerySpec) {
    weeks_as_days(spec);
    bounds_as_fields(spec);
}

/// With no zone, weeks were counted from 1970 as days are, and so began on a Thursday.
fn weeks_as_days(spec: &mut QuerySpec) {
    if let Some(window) = spec.window.as_mut().filter(|window| window.timezone.is_none()) {
        for length in [&mut window.size, &mut window.slide] {
            if let Some(WindowSize::Duration(text)) = length
                && let Some(days) = Length::parse(text).ok().and_then(days_of_weeks)
            {
                *text = format!("{days}d");
            }
        }
    }
    if let Some(sql) = &mut spec.sql {
        let mut text = Text::new(sql);
        for call in text.calls().into_iter().filter(Call::is_window) {
            for argument in call.ends.windows(2) {
                text.rewrite_weeks(argument[0] + 1, argument[1]);
            }
        }
        *sql = text.finish();
    }
}

fn days_of_weeks(length: Length) -> Option<u64> {
    let Length::Weeks(weeks) = length else { return None };
    Some(u64::from(weeks) * 7)
}

/// In what is computed for each event, `window_end` and its kin were fields. In backticks they
/// still are. All are quoted or none, since a key is found again by its spelling.
fn bounds_as_fields(spec: &mut QuerySpec) {
    let gap = spec.window.as_mut().map(|window| &mut window.gap_expr);
    let has_window = gap.is_some();
    let per_event = spec.filter.iter_mut().chain(spec.group_by.iter_mut().flatten());
    let per_event = Vec::from_iter(per_event.chain(gap.into_iter().flatten()));
    let per_group = spec.select.iter_mut().flat_map(|select| select.values_mut());
    let per_group = per_group.chain(&mut spec.having).chain(spec.order_by.iter_mut().flatten());
    let per_group = Vec::from_iter(per_group);
    let is_affected = has_window
        && (per_event.iter().any(|text| !Text::new(text).bounds().is_empty())
            || per_group.iter().any(|text| Text::new(text).aggregates_a_bound()));
    let clauses = per_event.into_iter().chain(per_group).filter(|_| is_affected);
    let sql = spec.sql.as_mut().filter(|sql| Text::new(sql).groups_a_bound());
    for clause in clauses.chain(sql).chain(spec.dedupe.iter_mut().flatten()) {
        let mut text = Text::new(clause);
        for (place, name) in text.bounds() {
            text.pieces[place].text = format!("`{name}`");
        }
        *clause = text.finish();
    }
}

/// SQL as tokens that keep their spelling.
struct Text {
    pieces: Vec<Piece>,
    /// What follows the last of them.
    rest: String,
}

struct Piece {
    /// The space and comments before it.
    space: String,
    token: Token,
    text: String,
}

/// A name and its brackets.
struct Call {
    name: String,
    /// The places of both brackets, and of the commas between them.
    ends: Vec<usize>,
}

impl Call {
    fn is_window(&self) -> bool {
        let mut kinds = ["_start", "_end", "_rowtime"].iter();
        let name = kinds.find_map(|bound| self.name.strip_suffix(bound)).unwrap_or(&self.name);
        WINDOWS.split(' ').any(|known| known == name)
    }

    fn holds(&self, place: usize) -> bool {
        self.ends.first() < Some(&place) && Some(&place) < self.ends.last()
    }
}

impl Text {
    /// A stored text was once accepted. One that is not SQL all the same stays as it is.
    fn new(sql: &str) -> Self {
        let (mut pieces, mut space) = (Vec::new(), String::new());
        let (mut rest, mut at) = (sql.chars(), Location::new(1, 1));
        for token in syntax::tokenize(sql, MAX_DEPTH).unwrap_or_default() {
            let mut text = String::new();
            while at < token.span.end
                && let Some(character) = rest.next()
            {
                text.push(character);
                at = match character {
                    '\n' => Location::new(at.line + 1, 1),
                    _ => Location::new(at.line, at.column + 1),
                };
            }
            match token.token {
                Token::Whitespace(_) => space += &text,
                token => pieces.push(Piece { space: std::mem::take(&mut space), token, text }),
            }
        }
        Self { pieces, rest: space + rest.as_str() }
    }

    fn finish(self) -> String {
        self.pieces.into_iter().flat_map(|it| [it.space, it.text]).chain([self.rest]).collect()
    }

    fn word(&self, place: usize) -> Option<&Word> {
        match &self.pieces.get(place)?.token {
            Token::Word(word) => Some(word),
            _ => None,
        }
    }

    fn is(&self, place: usize, token: &Token) -> bool {
        self.pieces.get(place).is_some_and(|piece| piece.token == *token)
    }

    fn calls(&self) -> Vec<Call> {
        let (mut open, mut calls) = (Vec::<Call>::new(), Vec::new());
        for (place, piece) in self.pieces.iter().enumerate() {
            match (&piece.token, open.last_mut()) {
                (Token::LParen, _) => {
                    let name = self.word(place.wrapping_sub(1)).map(|it| it.value.to_lowercase());
                    open.push(Call { name: name.unwrap_or_default(), ends: vec![place] });
                }
                (Token::Comma, Some(call)) => call.ends.push(place),
                (Token::RParen, Some(call)) => {
                    call.ends.push(place);
                    calls.extend(open.pop());
                }
                _ => {}
            }
        }
        calls
    }

    /// If the argument from `start` to before `end` is a number of weeks.
    fn rewrite_weeks(&mut self, start: usize, end: usize) {
        let start = if self.is(start + 1, &Token::RArrow) { start + 2 } else { start };
        let Some(pieces) = self.pieces.get_mut(start..end).filter(|it| it.len() <= LONGEST_LENGTH)
        else {
            return;
        };
        let text = Vec::from_iter(pieces.iter().map(|piece| piece.text.as_str())).join(" ");
        let length = syntax::parse_expression(&text).ok().and_then(|length| match length {
            ast::Expr::Value(text) => Length::parse(&text.value.into_string()?).ok(),
            interval => syntax::interval(&interval).ok(),
        });
        if let (Some(days), [first, others @ ..]) = (length.and_then(days_of_weeks), pieces) {
            first.text = format!("INTERVAL '{days}' DAY");
            for piece in others {
                (piece.space, piece.text) = (String::new(), String::new());
            }
        }
    }

    /// The names that can now be a window's bound, with their places.
    fn bounds(&self) -> Vec<(usize, String)> {
        let bound = |place: usize| {
            let word = self.word(place).filter(|word| word.quote_style != Some('`'))?;
            let is_bound = match word.value.to_lowercase().as_str() {
                "window_start" | "window_end" | "window_time" => {
                    !self.is(place + 1, &Token::LParen)
                }
                "window" | "session_window" => self.is(place + 1, &Token::Period),
                _ => false,
            };
            let is_member = self.is(place.wrapping_sub(1), &Token::Period);
            (is_bound && !is_member).then(|| (place, word.value.clone()))
        };
        (0..self.pieces.len()).filter_map(bound).collect()
    }

    fn aggregates_a_bound(&self) -> bool {
        let bounds = self.bounds();
        let is_aggregate = |name: &str| AGGREGATES.split_whitespace().any(|known| known == name);
        self.calls().iter().filter(|call| call.name == "filter" || is_aggregate(&call.name)).any(
            |call| {
                let next = bounds.partition_point(|(place, _)| Some(place) < call.ends.first());
                bounds.get(next).is_some_and(|(place, _)| call.holds(*place))
            },
        )
    }

    /// Whether a `GROUP BY` makes a window, and an aggregate or a key may name a bound.
    fn groups_a_bound(&self) -> bool {
        let is_word = |place: usize, text: &str| {
            self.word(place).is_some_and(|word| word.value.eq_ignore_ascii_case(text))
        };
        // A table function has DESCRIPTOR(…) among its arguments.
        let is_descriptor =
            |end: &usize| is_word(end + 1, "descriptor") || is_word(end + 3, "descriptor");
        let mut calls = self.calls().into_iter();
        let makes_window =
            calls.any(|call| call.is_window() && !call.ends.iter().any(is_descriptor));
        let first_key =
            (0..self.pieces.len()).find(|&at| is_word(at, "group") && is_word(at + 1, "by"));
        let last_bound = self.bounds().last().map(|(place, _)| *place);
        makes_window && (self.aggregates_a_bound() || last_bound > first_key)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[track_caller]
    fn check(stored: &Value, expected: &Value) {
        let mut spec: QuerySpec = serde_json::from_value(stored.clone()).unwrap();
        for _ in 0..2 {
            keep_meaning(&mut spec);
            assert_eq!(&serde_json::to_value(&spec).unwrap(), expected);
        }
    }

    #[test]
    fn weeks_of_windows_become_days_and_nothing_else_does() {
        let sliding = |size, slide| json!({"window": {"size": size, "slide": slide}});
        check(&sliding("2 weeks", "P1W"), &sliding("14d", "7d"));
        let zoned = json!({"window": {"size": "1w", "timezone": "UTC"}});
        check(&zoned, &zoned);
        let sql = |slide: &str, size: &str| {
            json!({"sql": format!(
                "SELECT 'é''1w', ts + INTERVAL '1' WEEK -- 1 week\r\nFROM HOP(DATA => (SELECT f(a, \
                 '1w') FROM s), TIMECOL => DESCRIPTOR(ts), SLIDE => {slide}, SIZE =>{size}) "
            )})
        };
        check(&sql("INTERVAL '1' WEEK", "'2w'"), &sql("INTERVAL '7' DAY", "INTERVAL '14' DAY"));
    }

    #[test]
    fn bounds_that_were_read_as_fields_get_backticks() {
        let spec = |filter: &str, late: &str, end: &str| json!({"window": {}, "where": filter, "select": {"late": late, "end": end}});
        let untouched = spec("a.window_end > 0", "max(`window_end`)", "window_end");
        check(&untouched, &untouched);
        check(
            &spec("a", "count(*) FILTER (WHERE t < \"Window_End\")", "window_end"),
            &spec("a", "count(*) FILTER (WHERE t < `Window_End`)", "`window_end`"),
        );
        check(&spec("window_time > t", "1", "2"), &spec("`window_time` > t", "1", "2"));
        let spark = |end: &str| json!({"sql": format!("SELECT max({end}) FROM s GROUP BY window(ts, '1m')")});
        check(&spark("window.end"), &spark("`window`.end"));
        let table = json!({"sql": "SELECT max(window_end) FROM TUMBLE(TABLE s, DESCRIPTOR(ts), '1m') \
                                   GROUP BY window_start"});
        check(&table, &table);
    }
}
