//! The library of scalar functions, with a file for each subject, and how a call is made.

mod array;
mod conditional;
mod encoding;
mod json;
mod json_path;
mod map;
mod math;
mod naming;
mod network;
mod pattern;
mod printf;
mod random;
mod registry;
mod similar;
mod text;
mod time;
mod time_digits;
mod time_text;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

pub(super) use self::json::{JsonClauses, Wrapper};
pub use self::naming::RowNames;
pub use self::registry::{Asked, Function, Reads, Returns, names};
use self::registry::{Body, sees_null, staged, strict};
pub(super) use self::time_text::WITH_PATTERNS;
use super::{BadValue, Collation, Expr, Number, Scope, Value};
use crate::time::{Instant, TimeFormat, Timestamp, Zone};

/// No function gives more text than the largest event holds by default.
const MOST_TEXT_BYTES: usize = 1 << 20;
const ANY_NUMBER: usize = usize::MAX;

type Outcome<'a> = Result<Value<'a>, BadValue>;
type Prepared = Arc<dyn for<'a> Fn(&mut Arguments<'a>) -> Outcome<'a> + Send + Sync>;

fn prepared(
    body: impl for<'a> Fn(&mut Arguments<'a>) -> Outcome<'a> + Send + Sync + 'static,
) -> Result<Prepared, BadValue> {
    Ok(Arc::new(body))
}

#[derive(Clone)]
pub struct Call {
    function: &'static Function,
    pub(super) arguments: Vec<Expr>,
    /// That of the times with no offset that it reads by a pattern.
    zone: Zone,
    prepared: Option<Prepared>,
}

impl Call {
    pub fn name(&self) -> &'static str {
        self.function.name
    }

    pub fn function(&self) -> &'static Function {
        self.function
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    pub fn arguments(&self) -> &[Expr] {
        &self.arguments
    }

    pub fn arguments_mut(&mut self) -> &mut [Expr] {
        &mut self.arguments
    }

    pub(super) fn new(function: &'static Function, arguments: Vec<Expr>) -> Result<Self, BadValue> {
        Self::prepare(function, arguments, Zone::utc())
    }

    pub fn set_zone(&mut self, zone: Zone) {
        // Its settings were sound before, and no zone makes them less so.
        if let Ok(call) = Self::prepare(self.function, self.arguments.clone(), zone) {
            *self = call;
        }
    }

    pub(super) fn prepare(
        function: &'static Function,
        arguments: Vec<Expr>,
        zone: Zone,
    ) -> Result<Self, BadValue> {
        let mut prepared = None;
        if let Body::Staged { settings, prepare } = &function.body {
            let constants = arguments.iter().map(|argument| match argument {
                Expr::Literal(value) => value.borrowed(),
                _ => Value::Null,
            });
            let mut constants = Arguments(constants.collect(), &zone, &Collation::Natural);
            if !constants.0.iter().take(settings.end).skip(settings.start).any(Value::is_null) {
                prepared = Some(prepare(&mut constants)?);
            }
        }
        Ok(Self { function, arguments, zone, prepared })
    }

    pub(super) fn eval<'a>(&'a self, row: &'a [Value<'a>], scope: &Scope) -> Outcome<'a> {
        let mut arguments = self.no_arguments();
        let mut computed_bytes = 0;
        for argument in &self.arguments {
            let value = argument.eval(row, scope)?;
            if let Value::Text(Cow::Owned(text)) | Value::Json(Cow::Owned(text)) = &value {
                computed_bytes += text.len();
                check_size(computed_bytes / 4)?;
            }
            arguments.0.push(value);
        }
        self.settle(self.apply(&mut arguments))
    }

    /// Gives `take` the result for each of so many rows, until one fails or `take` refuses it.
    /// `argument` is given the numbers of an argument and of a row.
    #[inline]
    pub fn apply_to_rows<'a>(
        &'a self,
        rows: usize,
        argument: impl Fn(usize, usize) -> Value<'a>,
        mut take: impl FnMut(&Value<'a>) -> Option<()>,
    ) -> Option<()> {
        let mut arguments = self.no_arguments();
        for row in 0..rows {
            if arguments.0.len() != self.arguments.len() {
                arguments.0.resize(self.arguments.len(), Value::Null);
            }
            // Values are made and read where they lie, since moving one stalls the processor.
            for (number, value) in arguments.0.iter_mut().enumerate() {
                value.set(|| argument(number, row));
            }
            let result = self.apply(&mut arguments);
            match &result {
                Ok(value) if value.heap_bytes() <= MOST_TEXT_BYTES => take(value)?,
                _ => take(&self.settle(result).ok()?)?,
            }
        }
        Some(())
    }

    fn no_arguments(&self) -> Arguments<'_> {
        let collation = self.arguments.first().map_or(&Collation::Natural, Expr::collation);
        Arguments(SmallVec::new(), &self.zone, collation)
    }

    #[inline]
    fn apply<'a>(&self, arguments: &mut Arguments<'a>) -> Outcome<'a> {
        match (&self.function.body, &self.prepared) {
            _ if arguments.0.iter().take(self.function.strict).any(Value::is_null) => {
                Ok(Value::Null)
            }
            (Body::Plain(body), _) => body(arguments),
            (Body::Staged { .. }, Some(body)) => body(arguments),
            (Body::Staged { prepare, .. }, None) => {
                prepare(arguments).and_then(|body| body(arguments))
            }
        }
    }

    #[inline]
    fn settle<'a>(&self, result: Outcome<'a>) -> Outcome<'a> {
        match result.and_then(|value| check_size(value.heap_bytes()).map(|()| value)) {
            Err(bad) if bad.is_missing_number() => Ok(Value::Null),
            result => result.map_err(|bad| bad.within(self.function.name)),
        }
    }
}

impl Expr {
    /// The latest of the times at `path` within this value. The path may lead through arrays.
    pub fn latest_time(self, path: &[String], format: &TimeFormat) -> Self {
        let texts = std::iter::once(format.name()).chain(path.iter().cloned());
        let texts = texts.map(|text| Self::Literal(Value::Text(text.into())));
        let arguments = std::iter::once(self).chain(texts).collect();
        Self::call_of("LATEST TIME", arguments, format.zone().clone())
    }

    /// This date as `2024-05-17`.
    pub fn date_as_text(self) -> Self {
        let arguments = vec![self, Self::Literal(Value::Text("yyyy-MM-dd".into()))];
        Self::call_of("DATE_FORMAT", arguments, Zone::utc())
    }

    pub fn array_of(values: Vec<Self>) -> Self {
        Self::call_of("JSON_ARRAY", values, Zone::utc())
    }

    /// A hash of the values, as text.
    pub fn digest(values: impl Iterator<Item = Self>) -> Self {
        Self::call_of("UUID of a row", values.collect(), Zone::utc())
    }

    /// For arguments that are known to be sound.
    fn call_of(name: &str, arguments: Vec<Self>, zone: Zone) -> Self {
        let call = Function::named(name).and_then(|it| Call::prepare(it, arguments, zone).ok());
        call.map_or(Self::Literal(Value::Null), |call| Self::Call(Box::new(call)))
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), &self.arguments, &self.zone) == (other.name(), &other.arguments, &other.zone)
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple(self.function.name).field(&self.arguments).finish()
    }
}

/// The values of one call, by position. One that is absent reads as NULL.
struct Arguments<'a>(SmallVec<[Value<'a>; 4]>, &'a Zone, &'a Collation);

impl<'a> Arguments<'a> {
    fn zone(&self) -> &'a Zone {
        self.1
    }

    /// How the arguments order.
    fn collation(&self) -> &'a Collation {
        self.2
    }

    fn has(&self, index: usize) -> bool {
        index < self.0.len()
    }

    fn get(&self, index: usize) -> &Value<'a> {
        self.0.get(index).unwrap_or(&Value::Null)
    }

    fn take(&mut self, index: usize) -> Value<'a> {
        self.0.get_mut(index).map(std::mem::take).unwrap_or_default()
    }

    /// Takes the value as text, and may leave NULL. An absent one is empty.
    #[inline]
    fn text(&mut self, index: usize) -> Cow<'a, str> {
        match self.0.get(index) {
            Some(Value::Text(Cow::Borrowed(text))) => Cow::Borrowed(text),
            _ => self.take(index).into_text().unwrap_or_default(),
        }
    }

    fn number(&self, index: usize) -> Result<Number, BadValue> {
        self.get(index).to_number()?.ok_or_else(BadValue::missing_number)
    }

    fn integer(&self, index: usize) -> Result<i64, BadValue> {
        self.number(index)?
            .to_i64()
            .ok_or_else(|| BadValue::expected("a whole number", self.get(index)))
    }

    fn integer_or(&self, index: usize, absent: i64) -> Result<i64, BadValue> {
        if self.has(index) { self.integer(index) } else { Ok(absent) }
    }

    fn time(&self, index: usize) -> Result<Timestamp, BadValue> {
        self.instant(index).map(Instant::timestamp)
    }

    fn instant(&self, index: usize) -> Result<Instant, BadValue> {
        Ok(self.get(index).to_timestamp()?.unwrap_or(Timestamp::EPOCH.into()))
    }
}

/// Functions that can multiply their input ask before they allocate.
fn check_size(bytes: usize) -> Result<(), BadValue> {
    if bytes > MOST_TEXT_BYTES {
        return Err(BadValue::new("the text would be longer than 1 MiB; make it shorter"));
    }
    Ok(())
}

fn append(out: &mut String, piece: &str) -> Result<(), BadValue> {
    check_size(out.len() + piece.len()).map(|()| out.push_str(piece))
}

/// A part of some text, still borrowed from the event if the text was.
fn part<'a>(text: Cow<'a, str>, select: impl FnOnce(&str) -> Option<&str>) -> Outcome<'a> {
    let selected = match text {
        Cow::Borrowed(text) => select(text).map(Cow::Borrowed),
        Cow::Owned(text) => select(&text).map(|part| part.to_owned().into()),
    };
    Ok(selected.map_or(Value::Null, Value::Text))
}
