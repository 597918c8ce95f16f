//! Says why SQL cannot be read, and names the construct. sqlparser's own words are never shown.
//!
//! Text in quotes is never repeated either, since it may be a password.

use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, TokenizerError};

use super::{Dialect, SqlError};

/// Constructs that sqlparser stumbles over, by their first tokens, each with a remedy if it has one.
const CONSTRUCTS: &[(&str, &str)] = &[
    ("AS INTERVAL", "count in a unit with TIMESTAMPDIFF"),
    ("AS OF", "write FOR SYSTEM_TIME AS OF a time, right after the name of a joined table"),
    ("ASOF JOIN", "write JOIN table FOR SYSTEM_TIME AS OF time"),
    ("AT LOCAL", "use CONVERT_TZ"),
    ("CONTAINS PERIOD", "compare the bounds"),
    ("EMIT", "set the query's `output` and `trigger`"),
    ("EXCLUDE CURRENT ROW", ""),
    ("EXCLUDE GROUP", ""),
    ("EXCLUDE NO OTHERS", ""),
    ("EXCLUDE TIES", ""),
    ("EXTEND (", "add the columns with ALTER TABLE"),
    ("FOR SYSTEM_TIME", "write JOIN table FOR SYSTEM_TIME AS OF time AS alias"),
    ("FROM FIRST", ""),
    ("FROM LAST", ""),
    ("IMMEDIATELY PRECEDES", "compare the bounds"),
    ("IMMEDIATELY SUCCEEDS", "compare the bounds"),
    ("IS A SET", ""),
    ("IS EMPTY", "use CARDINALITY"),
    ("IS NOT A SET", ""),
    ("IS NOT EMPTY", "use CARDINALITY"),
    ("LATERAL TABLE", "UNNEST gives a row for each element"),
    ("MEMBER OF", "use ARRAY_CONTAINS"),
    ("MODEL", ""),
    ("MULTISET", "use an ARRAY"),
    ("ON CONFLICT", "a later row replaces the one with its PRIMARY KEY"),
    ("PRECEDES", "compare the bounds"),
    ("SELECT STREAM", "leave STREAM out"),
    ("SUBMULTISET", ""),
    ("SUCCEEDS", "compare the bounds"),
    ("TABLESAMPLE", ""),
    ("WITH DRAIN", "drain the job's query first"),
    ("WITH SAVEPOINT", "leave it out"),
    ("WITH LOCAL TIME ZONE", "write TIMESTAMP_LTZ"),
    ("WITHIN DISTINCT", ""),
];

/// What sqlparser says that it wanted, by how that begins, and the same in our words.
const WANTED: [(&str, &str); 12] = [
    ("identifier", "a name"),
    ("an identifier", "a name"),
    ("a concrete value", "a value"),
    ("a value", "a value"),
    ("literal string", "text in single quotes"),
    ("literal int", "a whole number"),
    ("a data type name", "a type"),
    ("joined table", "a table or a subquery"),
    ("SELECT, VALUES", "a SELECT"),
    ("end of statement", "the end"),
    ("date/time field", "a unit of time"),
    ("[NOT] NULL", "NULL, TRUE, FALSE or DISTINCT FROM"),
];

pub(super) fn unreadable(error: &TokenizerError) -> SqlError {
    let has = |word| error.message.contains(word);
    let message = if has("comment") {
        "a comment is never closed: end it with */"
    } else if has("delimiter") {
        "this quoted name is never closed: end it with the quote that it begins with"
    } else if has("Unterminated") {
        "this text is never closed: end it with a single quote, and double any within it"
    } else {
        "these characters are not SQL: put text in single quotes, and an unusual name in backticks"
    };
    SqlError::new(error.location, message)
}

/// `end` is where an error with no place of its own is reported.
pub(super) fn explain(error: ParserError, parser: &Parser<'_>, end: Location) -> SqlError {
    let all = (0..).map(|index| parser.token_at(index)).take_while(|it| it.token != Token::EOF);
    let tokens = Vec::from_iter(all.filter(|it| !matches!(it.token, Token::Whitespace(_))));
    let Some(mut stop) = Stumble::of(error, end) else {
        let message = "the SQL is too deeply nested to read; check its brackets, or simplify it";
        return SqlError::new(Location::new(1, 1), message);
    };
    let mut searched = 0;
    while let Some((start, within)) = stop.within_subquery(&tokens, searched, end) {
        (searched, stop) = (start + 1, within);
    }
    let place = stop.place(&tokens);
    // `MULTISET[…]` is taken for a subscript, and fails only within its brackets.
    let bracket = tokens[..place]
        .iter()
        .rposition(|it| matches!(it.token, Token::LBracket | Token::RBracket));
    let bracket = bracket.filter(|at| tokens[*at].token == Token::LBracket);
    // `ASOF JOIN` fails only after its table.
    let join = tokens[..place].iter().rposition(|it| is(&it.token, "ASOF"));
    let mut places = [Some(place), bracket, join].into_iter().flatten();
    places.find_map(|place| construct_at(&tokens, place)).unwrap_or_else(|| {
        SqlError::new(stop.at, stop.in_words(tokens.get(place).map(|it| &it.token)))
    })
}

/// Where sqlparser stopped, and what it said.
struct Stumble {
    at: Location,
    text: String,
}

impl Stumble {
    fn of(error: ParserError, end: Location) -> Option<Self> {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return None;
        };
        let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, at) = placed.unwrap_or((&text, end));
        Some(Self { at, text: message.to_owned() })
    }

    fn place(&self, tokens: &[&TokenWithSpan]) -> usize {
        tokens.partition_point(|token| token.span.start < self.at)
    }

    /// When a subquery fails, sqlparser tries it as something else and reports that failure. This
    /// gives the subquery's own, with where it starts. Only those from `searched` on are tried.
    fn within_subquery(
        &self,
        tokens: &[&TokenWithSpan],
        searched: usize,
        end: Location,
    ) -> Option<(usize, Self)> {
        let mut open = Vec::new();
        for (index, token) in tokens.iter().enumerate().take(self.place(tokens)) {
            match token.token {
                Token::LParen => open.push(index + 1),
                Token::RParen => _ = open.pop(),
                _ => {}
            }
        }
        let starts_query = |start: &usize| {
            tokens.get(*start).is_some_and(|it| is(&it.token, "SELECT") || is(&it.token, "WITH"))
        };
        let start = open.into_iter().filter(|start| *start >= searched).rfind(starts_query)?;
        let rest = Vec::from_iter(tokens[start..].iter().copied().cloned());
        let dialect = Dialect::for_tokens(&rest);
        let mut parser = dialect.parser(rest);
        let error = parser.parse_query().and_then(|_| parser.expect_token(&Token::RParen)).err()?;
        Some((start, Self::of(error, end)?))
    }

    fn in_words(&self, found: Option<&Token>) -> String {
        let clause =
            ["GROUP", "ORDER"].into_iter().find(|word| found.is_some_and(|it| is(it, word)));
        let found = found.map(|token| match token {
            Token::Word(word) => format!("`{}`", String::from_iter(word.value.chars().take(64))),
            Token::Number(..) => "a number".to_owned(),
            _ if token.to_string().contains(['\'', '"', '$']) => "text in quotes".to_owned(),
            _ => format!("`{token}`"),
        });
        let wanted = self.text.strip_prefix("Expected: ").and_then(|it| it.split_once(", found: "));
        match (wanted.map(|(wanted, _)| in_our_words(wanted)), found) {
            // The dialect's own refusals.
            (None, _) if self.text.contains("is not supported") && self.text.contains(':') => {
                self.text.clone()
            }
            (Some(wanted), None) => format!("the SQL ends too soon: {wanted} must follow"),
            (Some(wanted), Some(_))
                if wanted.starts_with("the end")
                    && let Some(word) = clause =>
            {
                format!(
                    "{word} is not supported here: write {word} BY, in the order of SQL's clauses"
                )
            }
            (Some(_), Some(found)) if found == "`-`" => {
                format!("{found} is not supported here: put a name that holds one in backticks")
            }
            (Some(wanted), Some(found)) if wanted.starts_with("the end") => {
                format!("{found} is not supported here: what stands before it is complete")
            }
            (Some(wanted), Some(found)) => {
                format!("{found} is not supported here: {wanted} must come next")
            }
            (None, Some(found)) => format!("{found} is not supported here"),
            (None, None) => "the SQL is not complete, or its last part is not supported".to_owned(),
        }
    }
}

fn in_our_words(wanted: &str) -> String {
    match WANTED.iter().find(|(theirs, _)| wanted.starts_with(theirs)) {
        Some((_, ours)) => (*ours).to_owned(),
        None if !wanted.contains(char::is_alphabetic) => format!("`{wanted}`"),
        None => wanted.trim_start_matches("one of ").to_owned(),
    }
}

fn is(token: &Token, part: &str) -> bool {
    match token {
        Token::Word(word) => word.quote_style.is_none() && word.value.eq_ignore_ascii_case(part),
        Token::LParen => part == "(",
        _ => false,
    }
}

/// The construct that holds the token at `place`, or ends right before it: its last word may have
/// been taken for an alias.
fn construct_at(tokens: &[&TokenWithSpan], place: usize) -> Option<SqlError> {
    CONSTRUCTS.iter().find_map(|(construct, remedy)| {
        let starts_at = |start: &usize| {
            let mut parts = construct.split(' ').enumerate();
            parts.all(|(at, part)| tokens.get(start + at).is_some_and(|it| is(&it.token, part)))
        };
        let start = (place.saturating_sub(construct.split(' ').count())..=place).find(starts_at)?;
        let name = construct.replace(" (", "");
        let colon = if remedy.is_empty() { "" } else { ": " };
        let message = format!("{name} is not supported here{colon}{remedy}");
        Some(SqlError::new(tokens[start].span.start, message))
    })
}
