//! Functions that choose among their arguments.

use super::{ANY_NUMBER, Arguments, Function, Outcome, Reads, Returns, sees_null, strict};
use crate::expr::{Comparison, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    sees_null("NULLIF", (2, 2), Returns::Argument, |call| {
        match Comparison::Equal.apply_in(call.collation(), call.get(0), call.get(1))? {
            Some(true) => Ok(Value::Null),
            _ => Ok(call.take(0)),
        }
    })
    .reading(Reads::Compared),
    sees_null("IS DISTINCT FROM", (2, 2), Returns::Boolean, |call| {
        let (left, right) = (call.get(0), call.get(1));
        let differ = Comparison::NotEqual.apply_in(call.collation(), left, right)?;
        Ok(Value::Bool(differ.unwrap_or(left.is_null() != right.is_null())))
    })
    .reading(Reads::Compared),
    strict("GREATEST", (1, ANY_NUMBER), Returns::Argument, |call| {
        extreme(call, Comparison::Greater)
    })
    .reading(Reads::Compared),
    strict("LEAST", (1, ANY_NUMBER), Returns::Argument, |call| extreme(call, Comparison::Less))
        .reading(Reads::Compared),
];

fn extreme<'a>(call: &mut Arguments<'a>, beats: Comparison) -> Outcome<'a> {
    let (collation, mut best) = (call.collation(), call.take(0));
    for candidate in call.0.drain(..).skip(1) {
        match beats.apply_in(collation, &candidate, &best)? {
            Some(true) => best = candidate,
            Some(false) => {}
            None => return Ok(Value::Null),
        }
    }
    Ok(best)
}
