//! The loop of an operator whose keys wait for the log's clock.

use super::{Context, Flow, Operator};

/// Has it `finish` the work under way, and then `begin` that of each alarm which is due.
pub fn serve_alarms<O: Operator>(
    operator: &mut O,
    context: &mut Context,
    finish: impl Fn(&mut O, &mut Context) -> Flow,
    begin: impl Fn(&mut O, &mut Context),
) -> Flow {
    while finish(operator, context) == Flow::Done {
        if operator.alarm().is_none_or(|alarm| alarm > context.times.clock) {
            return Flow::Done;
        } else if context.must_pause() {
            break;
        } else if operator.holds_too_much() {
            operator.page_out();
        }
        begin(operator, context);
    }
    Flow::Paused
}
