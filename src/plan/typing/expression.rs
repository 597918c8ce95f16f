//! Tells each operation in an expression how to read its operands.

use super::Facts;
use crate::expr::{
    Asked, Collation, DataType, Expr, Function, Reads, Returns, Shift, TimeReading, Value,
};
use crate::time::calendar::MILLIS_PER_DAY;
use crate::time::{Spelling, TimeFormat, Zone};

/// The facts of each column of the rows that an expression reads, and the query's time zone.
#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a [Facts], pub(super) Option<&'a Zone>);

/// An operand that has been annotated.
pub struct Operand<'e, 'a> {
    pub expr: &'e mut Expr,
    pub facts: Facts,
    pub(super) row: Row<'a>,
}

impl<'a> Row<'a> {
    pub(super) fn zone(self) -> Option<&'a Zone> {
        self.1
    }

    pub fn operand<'e>(self, expr: &'e mut Expr) -> Operand<'e, 'a> {
        Operand { facts: self.annotate(expr), expr, row: self }
    }

    pub(super) fn operands<'e>(
        self,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
    ) -> Vec<Operand<'e, 'a>> {
        exprs.into_iter().map(|expr| self.operand(expr)).collect()
    }

    pub fn annotate_all<'e>(self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Vec<Facts> {
        exprs.into_iter().map(|expr| self.annotate(expr)).collect()
    }

    /// For values that tell groups of rows apart.
    pub fn annotate_keys(self, keys: &mut [Expr]) -> Vec<Facts> {
        let mut keys = self.operands(keys);
        keys.iter_mut().for_each(Operand::make_key);
        keys.into_iter().map(|key| key.facts.detached()).collect()
    }

    pub fn annotate(self, expr: &mut Expr) -> Facts {
        match expr {
            Expr::Column(column) => self.0.get(*column).cloned().unwrap_or_default(),
            Expr::Literal(Value::Time(_)) | Expr::Watermark | Expr::Now => Facts::timestamp(),
            Expr::Member { of, key } => self.member(of, key),
            Expr::Compare { operator, left, right } => {
                self.comparison([&mut **left, right], operator.orders())
            }
            Expr::Between { value, low, high } => self.comparison([&mut **value, low, high], true),
            Expr::In { value, list } => {
                self.comparison([&mut **value].into_iter().chain(list), false)
            }
            Expr::Shift { time, by } => {
                let mut time = self.operand(time);
                let is_date = time.facts.is_date && keeps_dates(*by);
                if !is_date {
                    time.start_day();
                }
                time.read_as_time(Asked::Instant);
                Facts { is_date, ..Facts::timestamp() }
            }
            Expr::Cast { value, to, or_null } => self.cast(value, to, *or_null),
            Expr::Coalesce(values) => self.any_of(values),
            Expr::Case { operand, branches, otherwise } => self.case(operand, branches, otherwise),
            Expr::Call(_) => self.call_in_zone(expr).unwrap_or_else(|| self.call(expr)),
            Expr::Script(call) => {
                self.annotate_all(&mut call.arguments);
                Facts::of_type(call.data_type())
            }
            Expr::Literal(_)
            | Expr::Arithmetic { .. }
            | Expr::And(_)
            | Expr::Or(_)
            | Expr::Not(_)
            | Expr::IsNull(_)
            | Expr::Collate { .. }
            | Expr::ReadTime { .. } => {
                expr.for_each_operand_mut(&mut |operand| drop(self.annotate(operand)));
                Facts::default()
            }
        }
    }

    fn member(self, of: &mut Expr, key: &mut Expr) -> Facts {
        self.annotate(key);
        match (self.annotate(of), key) {
            (of, Expr::Literal(Value::Text(name))) => of.member(name),
            (of, _) => of.derived(),
        }
    }

    fn comparison<'e>(self, exprs: impl IntoIterator<Item = &'e mut Expr>, orders: bool) -> Facts {
        make_comparable(&mut self.operands(exprs), orders);
        Facts::default()
    }

    fn cast(self, value: &mut Expr, to: &DataType, or_null: bool) -> Facts {
        let mut value = self.operand(value);
        match to {
            DataType::Timestamp => {
                value.start_day();
                value.read_as_time(Asked::Instant);
            }
            DataType::Date => value.read_on_calendar(or_null),
            DataType::Text => value.spell_date(),
            _ => {}
        }
        value.facts.cast(to)
    }

    fn any_of<'e>(self, values: impl IntoIterator<Item = &'e mut Expr>) -> Facts {
        let values = values.into_iter().filter(|value| **value != Expr::Literal(Value::Null));
        values.map(|value| self.annotate(value)).reduce(Facts::either).unwrap_or_default()
    }

    fn case(
        self,
        operand: &mut Option<Box<Expr>>,
        branches: &mut [[Expr; 2]],
        otherwise: &mut Expr,
    ) -> Facts {
        let whens = branches.iter_mut().map(|[when, _]| when);
        match operand {
            Some(operand) => {
                drop(self.comparison([&mut **operand].into_iter().chain(whens), false))
            }
            None => drop(self.operands(whens)),
        }
        self.any_of(branches.iter_mut().map(|[_, then]| then).chain([otherwise]))
    }

    fn call(self, expr: &mut Expr) -> Facts {
        let Expr::Call(call) = expr else { return Facts::default() };
        let Function { reads, returns, .. } = call.function();
        let mut arguments = self.operands(call.arguments_mut());
        let all = arguments.iter().map(|argument| argument.facts.clone());
        let any = all.reduce(Facts::either).unwrap_or_default();
        match (reads, arguments.as_mut_slice()) {
            (Reads::Values, _) => {}
            (Reads::Compared, all) => make_selectable(all),
            (Reads::Text, all) => all.iter_mut().for_each(Operand::spell_date),
            (Reads::Times(positions, asked), all) => {
                let times = all.iter_mut().take(positions.end).skip(positions.start);
                times.for_each(|time| time.read_as_time(*asked));
            }
            (Reads::TimeOrPattern(asked), [time]) => time.read_as_time(*asked),
            (Reads::TimeOrPattern(asked), _) => {
                if let (Asked::Instant, Some(zone)) = (asked, any.zone.clone().or(self.1.cloned()))
                {
                    call.set_zone(zone);
                    if *returns == Returns::Timestamp {
                        let mut read = Operand { expr, facts: any.derived(), row: self };
                        read.read_as_time(Asked::Instant);
                    }
                }
            }
        }
        match returns {
            Returns::Argument => any,
            Returns::Date => any.cast(&DataType::Date),
            Returns::Timestamp => Facts::timestamp(),
            Returns::Boolean | Returns::UtcText => Facts::default(),
            Returns::Number | Returns::Object => any.derived(),
            Returns::Text | Returns::Array | Returns::Any => {
                Facts { is_text: any.is_text, ..any.derived() }
            }
        }
    }
}

fn keeps_dates(shift: Shift) -> bool {
    !matches!(shift, Shift::Fixed(by) if by.millis() % MILLIS_PER_DAY != 0)
}

impl Operand<'_, '_> {
    pub(super) fn wrap(&mut self, wrapper: impl FnOnce(Box<Expr>) -> Expr) {
        let value = std::mem::replace(self.expr, Expr::Literal(Value::Null));
        *self.expr = wrapper(Box::new(value));
    }

    pub fn collate(&mut self, collation: Collation) {
        if collation != Collation::Natural {
            self.wrap(|value| Expr::Collate { value, collation });
        }
    }

    /// For a value that is ordered, and returned as it is.
    pub fn make_ordered(&mut self) {
        self.collate(self.facts.collation());
    }

    /// For a value that tells rows apart, and is returned as it is.
    pub fn make_key(&mut self) {
        if let collation @ Collation::Time(_) = self.facts.collation() {
            self.collate(collation);
        }
    }

    /// For a value that is never returned, so that the time field can be the event's time.
    pub fn unspell(&mut self) {
        if matches!(self.facts.collation(), Collation::Time(_)) {
            self.read_as_time(Asked::Instant);
        }
    }

    /// For an operation that makes text of it.
    fn spell_date(&mut self) {
        if self.facts.is_date {
            self.wrap(|date| date.date_as_text());
        }
    }

    /// For an operation that would read it as `auto` does in UTC.
    pub(super) fn read_as_time(&mut self, asked: Asked) {
        let of_query = self.row.1.filter(|_| !self.facts.is_timestamp);
        let in_zone = || self.facts.zone.as_ref().or(of_query).cloned().map(TimeFormat::auto_in);
        let format = self.facts.spelling().cloned().or_else(in_zone);
        if let Some(format) = format.filter(|format| format != TimeFormat::auto()) {
            self.read_in(format, asked);
        }
    }

    fn read_in(&mut self, format: TimeFormat, asked: Asked) {
        self.facts.may_be_timestamp = true;
        if let Expr::Literal(value) = self.expr {
            *value = Collation::Time(Box::new(format)).read(std::mem::take(value));
            return;
        }
        let is_its_time = |facts: &Facts| facts.is_event_time && facts.scan == self.facts.scan;
        let near = self.row.0.iter().position(is_its_time);
        let near = Box::new(near.map_or(Expr::Literal(Value::Null), Expr::Column));
        let reading = Box::new(TimeReading { format, keeps_dates: asked == Asked::Calendar });
        self.wrap(|value| Expr::ReadTime { value, near, reading });
    }
}

/// The time field's format, if it is among operands that can all be read as times.
fn shared_spelling(operands: &[Operand]) -> Option<TimeFormat> {
    let format = operands.iter().find_map(|operand| operand.facts.spelling())?;
    let is_no_time = |operand: &Operand| match &*operand.expr {
        Expr::Literal(value) => !value.is_null() && value.read_instant(format).is_none(),
        _ => false,
    };
    let is_count = |operand: &Operand| {
        operand.facts.spelling() == Some(format)
            || matches!(operand.expr, Expr::Literal(Value::Number(_)))
    };
    let are_counts =
        matches!(format.spelling(), Spelling::Epoch(_)) && operands.iter().all(is_count);
    (!are_counts && !operands.iter().any(is_no_time)).then(|| format.clone())
}

/// For operands that are compared, the first with each of the others.
pub fn make_comparable(operands: &mut [Operand], orders: bool) {
    let is_literal = |operand: &Operand| matches!(operand.expr, Expr::Literal(Value::Text(_)));
    let is_text = operands.iter().any(|it| it.facts.is_text) || operands.iter().all(is_literal);
    super::zone::start_days(operands);
    if let Some(format) = shared_spelling(operands) {
        for operand in operands.iter_mut().filter(|operand| !operand.facts.is_timestamp) {
            let own = operand.facts.spelling().unwrap_or(&format);
            operand.read_in(own.clone(), Asked::Instant);
        }
    } else if operands.iter().any(|operand| operand.facts.is_timestamp) {
        operands.iter_mut().for_each(|operand| operand.read_as_time(Asked::Instant));
    } else if let [first, ..] = operands
        && orders
        && is_text
    {
        first.collate(Collation::Text);
    }
}

/// For operands that are compared, and one of which may be the result.
fn make_selectable(operands: &mut [Operand]) {
    match (shared_spelling(operands), operands) {
        (Some(format), [first, ..]) => first.collate(Collation::Time(Box::new(format))),
        (_, operands) => make_comparable(operands, true),
    }
}
