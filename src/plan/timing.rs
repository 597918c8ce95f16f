//! Checks `time` and `watermark`, as far as that needs no row to bind their expressions to.

use sqlparser::ast;

use super::options::Options;
use super::spec::{EmitKind, IdleKind, ScopeKind, StrategyKind, TimeSpec, WatermarkSpec};
use super::{Emit, Faults, SourceColumn, Strategy, WatermarkRule};
use crate::expr::Expr;
use crate::expr::syntax::{self, Resolver, SqlError};
use crate::time::{Duration, TimeFormat, Zone};

const DEFAULT_MAX_FUTURE: Duration = Duration::from_seconds(3600);
const DEFAULT_MAX_LAG: Duration = Duration::from_seconds(86_400);
const DEFAULT_PERIOD: Duration = Duration::from_millis(200);
const DEFAULT_COMPLETENESS: f64 = 0.999;

/// An expression of the JSON form, and the field that held it.
pub struct Parsed {
    pub path: String,
    pub syntax: ast::Expr,
}

impl Parsed {
    pub fn new(path: String, text: &str, faults: &mut Faults) -> Option<Self> {
        let syntax = faults.take_sql(&path, syntax::parse_expression(text))?;
        Some(Self { path, syntax })
    }
}

/// The column of a name that hides the event's own field.
pub fn envelope_column(name: &str) -> Option<SourceColumn> {
    Some(match name.to_ascii_lowercase().as_str() {
        "_timestamp" => SourceColumn::Timestamp,
        "_append_time" => SourceColumn::AppendTime,
        "_partition" => SourceColumn::Partition,
        "_key" => SourceColumn::Key,
        "_offset" => SourceColumn::Offset,
        _ => return None,
    })
}

pub struct Time {
    /// The path of `time.field`. Empty with `time.expr`.
    pub field: Vec<String>,
    pub expression: Option<Parsed>,
    /// `None` after a fault.
    pub format: Option<TimeFormat>,
    pub label: String,
}

impl Time {
    pub fn is_field(&self, name: &str) -> bool {
        matches!(self.field.as_slice(), [field] if field.eq_ignore_ascii_case(name))
    }
}

pub fn time(spec: &TimeSpec, path: &str, faults: &mut Faults) -> Time {
    let TimeSpec { field, expr, format, timezone } = spec;
    let mut options = Options::new(path, faults);
    let zone = timezone.as_deref().and_then(|name| options.take("timezone", Zone::named(name)));
    let format =
        TimeFormat::new(format.as_deref().unwrap_or("auto"), zone.unwrap_or_else(Zone::utc));
    let format = options.take("format", format);
    if let Some(text) = expr {
        if field.is_some() {
            options.fault("expr", "takes the place of `field`: give only one of them");
        }
        let expression = Parsed::new(options.path("expr"), text, options.faults);
        return Time { field: Vec::new(), expression, format, label: text.clone() };
    }
    let label = field.clone().unwrap_or_else(|| "_timestamp".to_owned());
    let field = field_path(&label);
    if field.iter().any(String::is_empty) || field.len() > 64 {
        options.fault("field", "is no path into an event: write one like `ts` or `meta.created`");
        return Time { field: Vec::new(), expression: None, format, label };
    }
    Time { field, expression: None, format, label }
}

/// Splits at the dots that are not between backticks. Any other character is part of a name.
fn field_path(text: &str) -> Vec<String> {
    let (mut path, mut name, mut is_quoted) = (Vec::new(), String::new(), false);
    for character in text.chars() {
        match character {
            '`' => is_quoted = !is_quoted,
            '.' if !is_quoted => path.push(std::mem::take(&mut name)),
            _ => name.push(character),
        }
    }
    path.push(name);
    path
}

/// The `time.field` that names a top-level field.
pub fn field_text(name: &str) -> String {
    if name.contains('.') { format!("`{name}`") } else { name.to_owned() }
}

pub struct Watermark {
    /// A punctuated strategy is still `Never` here; `when` and `at`, or `generator`, make it.
    pub rule: WatermarkRule,
    pub when: Option<Parsed>,
    pub at: Option<Parsed>,
    pub generator: Option<Parsed>,
}

impl WatermarkSpec {
    pub(super) fn strategy(&self) -> Option<StrategyKind> {
        let generated = self.generator.as_ref().map(|_| StrategyKind::Punctuated);
        self.strategy.or(generated).or(self.delay.as_ref().map(|_| StrategyKind::Bounded))
    }

    /// A spec with a strategy stands alone. One without only changes options of the one `below`.
    pub(super) fn over(self, below: Self) -> Self {
        if self.strategy().is_some() {
            return self;
        }
        Self {
            strategy: below.strategy,
            delay: below.delay,
            scope: self.scope.or(below.scope),
            generator: below.generator,
            when: self.when.or(below.when),
            at: self.at.or(below.at),
            max_delay: self.max_delay.or(below.max_delay),
            completeness: self.completeness.or(below.completeness),
            interval: self.interval.or(below
                .interval
                .filter(|_| self.emit.is_none_or(|emit| emit == EmitKind::Periodic))),
            emit: self.emit.or(below.emit),
            idle_timeout: self.idle_timeout.or(below.idle_timeout),
            on_idle: self.on_idle.or(below.on_idle),
            cap_at_clock: self.cap_at_clock.or(below.cap_at_clock),
            max_future: self.max_future.or(below.max_future),
            max_drift: self.max_drift.or(below.max_drift),
            max_lag: self.max_lag.or(below.max_lag),
        }
    }
}

impl TimeSpec {
    pub(super) fn names_time(&self) -> bool {
        self.field.is_some() || self.expr.is_some()
    }

    /// A spec that names the time stands alone. Another only changes how the one `below` reads it.
    pub(super) fn over(self, below: Self) -> Self {
        if self.names_time() {
            return self;
        }
        Self {
            format: self.format.or(below.format),
            timezone: self.timezone.or(below.timezone),
            ..below
        }
    }
}

pub fn watermark(spec: &WatermarkSpec, path: &str, faults: &mut Faults) -> Watermark {
    let mut options = Options::new(path, faults);
    let is_by_key = spec.scope == Some(ScopeKind::Key);
    let spec = &if is_by_key { for_keys(spec, &mut options) } else { spec.clone() };
    refuse_unused(spec, &mut options);
    let advances_when_idle = spec.on_idle == Some(IdleKind::Advance);
    if advances_when_idle {
        let is_given = spec.idle_timeout.is_some();
        options.require("\"on_idle\": \"advance\"", "idle_timeout", is_given, "\"1m\"");
    }
    let rule = WatermarkRule {
        strategy: match strategy(spec, &mut options) {
            Strategy::Bounded { delay } if is_by_key => Strategy::ByKey { delay },
            strategy => strategy,
        },
        emit: emit(spec, &mut options),
        idle_timeout: options.positive_duration("idle_timeout", &spec.idle_timeout),
        advances_when_idle,
        cap_at_clock: spec.cap_at_clock.unwrap_or(true),
        max_future: bound(&mut options, "max_future", &spec.max_future, DEFAULT_MAX_FUTURE),
        max_lag: bound(&mut options, "max_lag", &spec.max_lag, DEFAULT_MAX_LAG),
        max_drift: options.positive_duration("max_drift", &spec.max_drift),
    };
    let mut parse = |field, text: &Option<String>| {
        Parsed::new(options.path(field), text.as_ref()?, options.faults)
    };
    let generator = parse("generator", &spec.generator);
    Watermark { rule, when: parse("when", &spec.when), at: parse("at", &spec.at), generator }
}

/// Refuses what scope `key` has no use for, and fills in its defaults. A clock that is far ahead
/// harms no other key there, so its events need not be rejected. A backlog may come in any order.
fn for_keys(spec: &WatermarkSpec, options: &mut Options<'_>) -> WatermarkSpec {
    let strategy = spec.strategy().unwrap_or(StrategyKind::Monotonous);
    if !matches!(strategy, StrategyKind::Bounded | StrategyKind::Monotonous) {
        options.fault("scope", "`key` needs the strategy `bounded` or `monotonous`");
    }
    if spec.emit == Some(EmitKind::Periodic) {
        options.fault("emit", "is `per_event` or `per_batch` with scope `key`");
    }
    if spec.on_idle == Some(IdleKind::Hold) {
        let message = "cannot be `hold` with scope `key`, where `idle_timeout` closes a silent key's \
                       windows: leave both out to have them wait";
        options.fault("on_idle", message);
    }
    options.refuse(
        "scope `key`, where no key waits for another",
        &[("max_drift", spec.max_drift.is_some())],
    );
    let max_future = spec.max_future.clone().or_else(|| Some("off".to_owned()));
    let emit = spec.emit.or(Some(EmitKind::PerBatch));
    WatermarkSpec { strategy: Some(strategy), max_future, emit, ..spec.clone() }
}

/// `None` if it is `off`.
fn bound(
    options: &mut Options<'_>,
    field: &str,
    text: &Option<String>,
    default: Duration,
) -> Option<Duration> {
    match text.as_deref() {
        None => Some(default),
        Some("off") => None,
        Some(_) => options.duration(field, text),
    }
}

/// The rule of a batch: no event is late, or from the future, and only the drain closes windows.
pub fn unmoving() -> WatermarkRule {
    let rule = watermark(&WatermarkSpec::default(), "", &mut Faults::default()).rule;
    WatermarkRule { max_future: None, ..rule }
}

fn strategy(spec: &WatermarkSpec, options: &mut Options<'_>) -> Strategy {
    let delay = options.duration("delay", &spec.delay).unwrap_or_default();
    match spec.strategy() {
        None | Some(StrategyKind::None) => Strategy::Never,
        Some(StrategyKind::Monotonous) => Strategy::Bounded { delay: Duration::ZERO },
        Some(StrategyKind::Source) => Strategy::Heartbeats,
        Some(StrategyKind::ProcessingTime) => Strategy::ProcessingTime { delay },
        Some(StrategyKind::Bounded) => {
            options.require("the bounded strategy", "delay", spec.delay.is_some(), "\"10s\"");
            Strategy::Bounded { delay }
        }
        Some(StrategyKind::Punctuated) if spec.generator.is_some() => {
            let marks = [("when", spec.when.is_some()), ("at", spec.at.is_some())];
            options.refuse("a watermark with a `generator`", &marks);
            Strategy::Never
        }
        Some(StrategyKind::Punctuated) => {
            let example = "\"type = 'mark'\"";
            options.require("the punctuated strategy", "when", spec.when.is_some(), example);
            Strategy::Never
        }
        Some(StrategyKind::Adaptive) => {
            let is_given = spec.max_delay.is_some();
            options.require("the adaptive strategy", "max_delay", is_given, "\"10m\"");
            let completeness = spec.completeness.unwrap_or(DEFAULT_COMPLETENESS);
            if completeness <= 0.0 || completeness > 1.0 {
                options.fault("completeness", "must be above 0 and at most 1, such as 0.99");
            }
            let max_delay = options.positive_duration("max_delay", &spec.max_delay);
            Strategy::Adaptive { max_delay: max_delay.unwrap_or_default(), completeness }
        }
    }
}

fn emit(spec: &WatermarkSpec, options: &mut Options<'_>) -> Emit {
    if spec.interval.is_some() && spec.emit != Some(EmitKind::Periodic) {
        options.fault("interval", "belongs to \"emit\": \"periodic\": set that, or leave it out");
    }
    match spec.emit.unwrap_or(EmitKind::PerEvent) {
        EmitKind::PerEvent => Emit::PerEvent,
        EmitKind::PerBatch => Emit::PerBatch,
        EmitKind::Periodic => Emit::Periodic(
            options.positive_duration("interval", &spec.interval).unwrap_or(DEFAULT_PERIOD),
        ),
    }
}

fn refuse_unused(spec: &WatermarkSpec, options: &mut Options<'_>) {
    use StrategyKind::{Adaptive, Bounded, Monotonous, ProcessingTime, Punctuated, Source};
    let by_partition = &[Bounded, Monotonous, Punctuated, Adaptive, Source][..];
    let users: [(&str, bool, &[StrategyKind]); 12] = [
        ("delay", spec.delay.is_some(), &[Bounded, ProcessingTime]),
        ("when", spec.when.is_some(), &[Punctuated]),
        ("at", spec.at.is_some(), &[Punctuated]),
        ("generator", spec.generator.is_some(), &[Punctuated]),
        ("max_delay", spec.max_delay.is_some(), &[Adaptive]),
        ("completeness", spec.completeness.is_some(), &[Adaptive]),
        ("emit", spec.emit.is_some(), &[by_partition, &[ProcessingTime]].concat()),
        ("idle_timeout", spec.idle_timeout.is_some(), by_partition),
        ("on_idle", spec.on_idle.is_some(), by_partition),
        ("max_drift", spec.max_drift.is_some(), by_partition),
        ("max_lag", spec.max_lag.is_some(), by_partition),
        ("cap_at_clock", spec.cap_at_clock.is_some(), &[Bounded, Monotonous, Punctuated, Adaptive]),
    ];
    for (field, _, users) in users.iter().filter(|(_, is_given, _)| *is_given) {
        match spec.strategy() {
            Some(strategy) if users.contains(&strategy) => {}
            Some(strategy) => {
                let name = serde_json::to_string(&strategy).unwrap_or_default();
                options.refuse(&format!("strategy {name}"), &[(field, true)]);
            }
            None => options.fault(field, "needs a watermark: set `delay` or `strategy`"),
        }
    }
}

/// Finds wrong calls of built-in functions in a stream's defaults, before any query copies them.
pub fn check_expression(parsed: Option<&Parsed>, faults: &mut Faults) {
    struct AnyField;

    impl Resolver for AnyField {
        fn intercept(&mut self, node: &ast::Expr) -> Result<Option<Expr>, SqlError> {
            super::calls::any_call(node, self)
        }

        fn column(&mut self, _: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
            Ok((Expr::Column(0), 1))
        }
    }

    if let Some(parsed) = parsed {
        faults.take_sql(&parsed.path, syntax::bind(&parsed.syntax, &mut AnyField));
    }
}
