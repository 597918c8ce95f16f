//! The query string. A parameter that a route does not take is refused.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use smallvec::SmallVec;

use super::problem::Refusal;
use crate::base::wording::whole_numbers;

/// The parameters of a route.
pub trait ReadParams: Sized {
    /// Must ask for every parameter that the route takes, whatever the others are.
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal>;
}

impl ReadParams for () {
    fn read(_: &mut Pairs<'_>) -> Result<(), Refusal> {
        Ok(())
    }
}

pub struct Params<T = ()>(pub T);

impl<T: ReadParams> Params<T> {
    pub fn of(uri: &Uri) -> Result<Self, Refusal> {
        let unread = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
        let mut pairs = Pairs { unread, known: SmallVec::new() };
        let params = T::read(&mut pairs)?;
        pairs.finish().map(|()| Self(params))
    }
}

impl<T: ReadParams, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Self::of(&parts.uri)
    }
}

pub struct Pairs<'a> {
    unread: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    known: SmallVec<[&'static str; 8]>,
}

impl Pairs<'_> {
    /// Every value of a parameter that may be repeated.
    pub fn all(&mut self, name: &'static str) -> Result<Vec<String>, Refusal> {
        self.known.push(name);
        let values = self.unread.extract_if(.., |(given, _)| given == name);
        let values: Vec<_> = values.map(|(_, value)| value.into_owned()).collect();
        // The parser puts this character in place of bytes that are not UTF-8.
        if values.iter().any(|value| value.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(bad_parameter(name, "it is not percent-encoded UTF-8"));
        }
        Ok(values)
    }

    /// The values between commas. Some generated clients repeat the parameter instead.
    pub fn list(&mut self, name: &'static str, most: usize) -> Result<Vec<String>, Refusal> {
        let given = self.all(name)?;
        let values = || given.iter().flat_map(|values| values.split(','));
        if values().count() > most {
            return Err(bad_parameter(name, format!("give at most {most}")));
        }
        Ok(values().map(str::to_owned).collect())
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<String>, Refusal> {
        let mut values = self.all(name)?;
        if values.len() > 1 {
            return Err(bad_parameter(name, "give it only once"));
        }
        Ok(values.pop())
    }

    pub fn parsed<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Refusal> {
        let parsed = self.text(name)?.map(|text| parse(&text)).transpose();
        parsed.map_err(|remedy| bad_parameter(name, remedy))
    }

    pub fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        name: &'static str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Refusal> {
        self.parsed(name, |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number
                .ok_or_else(|| whole_numbers(&range.start().to_string(), &range.end().to_string()))
        })
    }

    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Refusal> {
        self.parsed(name, |text| {
            let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            chosen.map(|(_, value)| *value).ok_or_else(|| {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                format!("give `{}`", words.join("` or `"))
            })
        })
    }

    pub fn flag(&mut self, name: &'static str) -> Result<bool, Refusal> {
        Ok(self.switch(name)?.unwrap_or(false))
    }

    /// A flag for which `false` is not the same as none.
    pub fn switch(&mut self, name: &'static str) -> Result<Option<bool>, Refusal> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    /// For a route whose caller was already identified by this parameter.
    pub fn allow_access_token(&mut self) -> Result<(), Refusal> {
        self.text("access_token").map(drop)
    }

    fn finish(self) -> Result<(), Refusal> {
        let Some((name, _)) = self.unread.first() else { return Ok(()) };
        let name: String = name.chars().take(64).collect();
        let distance = |known: &&str| strsim::damerau_levenshtein(&name, known);
        let remedy = match self.known.iter().copied().min_by_key(distance) {
            None => "this route takes none".to_owned(),
            Some(nearest) if distance(&nearest) <= 2 => format!("did you mean `{nearest}`?"),
            Some(_) => format!("this route takes `{}`", self.known.join("`, `")),
        };
        let detail = format!("unknown query parameter `{name}`; {remedy}");
        Err(Refusal::bad_request("unknown_parameter", detail))
    }
}

pub fn bad_parameter(name: &str, remedy: impl Display) -> Refusal {
    Refusal::bad_request("bad_parameter", format!("`{name}` is wrong: {remedy}"))
}
