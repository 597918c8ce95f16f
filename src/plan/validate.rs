//! Checks a plan that was read from disk, so that nothing which runs or describes it can panic.

use super::changes::Changes;
use super::{
    Checked, Emit, Grouping, Origin, OutputMode, Plan, Schedule, Source, Start, Step, Strategy,
};
use crate::expr::Expr;
use crate::time::{Duration, Timestamp};

/// Each node of a graph gives at most a few. Some walks over the steps are recursive.
const MOST_STEPS: usize = 1024;

/// What is wrong with a plan.
pub type Invalid = &'static str;

pub fn ensure(holds: bool, otherwise: Invalid) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn at_least(least: Duration, length: Duration) -> Result<(), Invalid> {
    // A window of weeks is counted from a Monday, which adds to its offset.
    let most = Duration::MAX + Duration::from_seconds(7 * 86_400);
    ensure(
        (least.max(Duration::ZERO - most)..=most).contains(&length),
        "a duration is out of range",
    )
}

pub fn signed(length: Duration) -> Result<(), Invalid> {
    at_least(Duration::from_millis(i64::MIN), length)
}

pub fn unsigned(length: Duration) -> Result<(), Invalid> {
    at_least(Duration::ZERO, length)
}

pub fn positive(length: Duration) -> Result<(), Invalid> {
    at_least(Duration::MILLISECOND, length)
}

/// How many columns some rows have.
#[derive(Clone, Copy)]
pub struct Width(pub usize);

impl Width {
    pub fn is(self, width: usize) -> Result<(), Invalid> {
        ensure(self.0 == width, "a step has the wrong number of columns")
    }

    pub fn has(self, columns: impl IntoIterator<Item = usize>) -> Result<(), Invalid> {
        ensure(columns.into_iter().all(|column| column < self.0), "a column is out of range")
    }

    /// Whether the rows have all that these read.
    pub fn fits<'a>(self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<(), Invalid> {
        let mut last = None;
        exprs.into_iter().for_each(|it| it.visit_columns(&mut |read| last = last.max(Some(read))));
        self.has(last)
    }
}

impl Checked {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let Plan { sources, output, .. } = &*self.plan;
        self.plan.validate()?;
        self.window_shape.iter().try_for_each(|shape| shape.validate())?;
        self.retention.max_age.into_iter().try_for_each(positive)?;
        let starts_well = match self.start {
            Start::Earliest | Start::Latest => true,
            Start::Offset(_) => sources.len() == 1,
            Start::Time(time) => Timestamp::checked(time.0.millis()).is_some(),
        };
        let has_paths = self.fields.read.iter().flatten().all(|path| !path.is_empty());
        let is_whole =
            (self.fields.read.len(), self.columns.len()) == (sources.len(), output.columns.len());
        ensure(
            starts_well && has_paths && is_whole,
            "its start, fields or columns are not the plan's",
        )
    }
}

impl Plan {
    fn validate(&self) -> Result<(), Invalid> {
        ensure(self.steps.len() <= MOST_STEPS, "it has too many steps")?;
        self.sources.iter().try_for_each(validate_source)?;
        // A step's entry is taken by the one step that reads it.
        let mut unread: Vec<Option<Width>> = Vec::new();
        for step in &self.steps {
            let inputs = step.inputs().into_iter().map(|input| unread.get_mut(input)?.take());
            let inputs = inputs.collect::<Option<Vec<_>>>().ok_or("the steps are not a tree")?;
            unread.push(Some(step.validate(&inputs, self)?));
        }
        let last = unread.pop().flatten().filter(|_| unread.iter().all(Option::is_none));
        self.validate_output(last.ok_or("the steps are not a tree")?)?;
        self.validate_changes()?;
        if let Schedule::Interval(every) = self.trigger.schedule {
            positive(every)?;
        }
        self.state_ttl.into_iter().try_for_each(positive)?;
        ensure(![self.trigger.max_events, self.trigger.max_bytes].contains(&Some(0)), "a cap is 0")
    }

    fn validate_output(&self, width: Width) -> Result<(), Invalid> {
        let output = &self.output;
        let columns = output.columns.iter().map(|(_, column)| *column);
        let window = output.window.into_iter().flat_map(|window| window.both());
        width
            .has(columns.chain(output.spreads.iter().copied()).chain(window).chain(output.time))?;
        let is_sound = match self.last_aggregate() {
            Some(last) if matches!(last.grouping, Grouping::Count { .. }) => {
                output.key.is_none() && output.mode == OutputMode::Append
            }
            Some(last) => output.key.as_ref().is_some_and(|key| key.len() == last.keys.len()),
            None => output.mode != OutputMode::Complete,
        };
        ensure(is_sound, "its output does not fit its last step")
    }

    fn validate_changes(&self) -> Result<(), Invalid> {
        let changes = self.changes().map_err(|_| "a step cannot read its rows, which change")?;
        let is_unprepared = |step: &Step| {
            matches!(step, Step::Aggregate(it)
                if it.reads_changes != (changes[it.input] != Changes::Appended))
        };
        ensure(!self.steps.iter().any(is_unprepared), "an aggregate mistakes how its rows change")?;
        let has_key = match changes.last() {
            Some(Changes::Appended) => true,
            Some(Changes::Upserted { .. }) => self.output.key.is_some(),
            Some(Changes::Retracted { .. }) | None => false,
        };
        ensure(has_key, "its results change and have no key")
    }
}

fn validate_source(source: &Source) -> Result<(), Invalid> {
    let (width, rule) = (Width(source.columns.len()), &source.watermark);
    width.fits([&source.time])?;
    match &rule.strategy {
        Strategy::Bounded { delay }
        | Strategy::ByKey { delay }
        | Strategy::ProcessingTime { delay } => unsigned(*delay)?,
        Strategy::Punctuated { when, at } => width.fits(at.iter().chain([when]))?,
        Strategy::Adaptive { max_delay, completeness } => {
            positive(*max_delay)?;
            ensure(*completeness > 0.0 && *completeness <= 1.0, "a share is out of range")?;
        }
        Strategy::Heartbeats
        | Strategy::Carried
        | Strategy::CarriedByKey { .. }
        | Strategy::Never => {}
    }
    let period = if let Emit::Periodic(period) = rule.emit { Some(period) } else { None };
    [period, rule.idle_timeout, rule.max_drift].into_iter().flatten().try_for_each(positive)?;
    let lateness = source.changelog.map(|changelog| changelog.lateness);
    [lateness, rule.max_future, rule.max_lag].into_iter().flatten().try_for_each(unsigned)?;
    let is_query = matches!(source.origin, Origin::Query(_));
    let fits_origin = match rule.strategy {
        Strategy::Carried | Strategy::CarriedByKey { .. } => is_query,
        Strategy::ProcessingTime { .. } | Strategy::ByKey { .. } => is_query || lateness.is_none(),
        _ => !is_query && lateness.is_none(),
    };
    ensure(fits_origin, "a source mistakes a stream for a query")
}
