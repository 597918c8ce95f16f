//! `window.fill` of the JSON form, and the arguments `fill` and `fill_for` of a window in SQL.

use super::Lowering;
use super::block::Block;
use super::group::Groups;
use crate::plan::graph::{Rows, Variable};
use crate::plan::spec::{FillMethod, FillSettings, FillSpec, OutputKind};
use crate::plan::{Fault, Filling, Options, Windows};
use crate::time::Duration;

const FIELD: &str = "window.fill";

/// It waits for the rows of its windows to be grouped.
pub struct AskedFill {
    pub time: Variable,
    pub windows: Windows,
    pub method: FillMethod,
    pub reach: Option<Duration>,
    pub place: Fault,
}

impl Lowering<'_> {
    pub(super) fn ask_json_fill(&mut self, time: Variable, windows: &Windows) {
        let fill = self.context.spec.window.as_ref().and_then(|window| window.fill.as_ref());
        // A fill of sessions has been refused.
        let (method, lasting) = match fill.filter(|_| !windows.is_session()) {
            None => return,
            Some(FillSpec::Method(method)) => (*method, &None),
            Some(FillSpec::Settings(FillSettings { with, lasting })) => {
                (with.unwrap_or(FillMethod::Null), lasting)
            }
        };
        let reach = Options::new(FIELD, &mut self.faults).positive_duration("for", lasting);
        let reach = reach.or(lasting.as_ref().map(|_| Duration::MILLISECOND));
        let (windows, place) = (windows.clone(), Fault::new(FIELD, ""));
        self.fills.push(AskedFill { time, windows, method, reach, place });
    }

    /// Call right after grouping.
    pub(super) fn fill(&mut self, rows: &mut Rows, groups: &Groups, block: &Block<'_>) {
        let shape = rows.window.as_ref().and_then(|window| window.shape.as_ref());
        let is_own =
            |it: &AskedFill| (Some(it.time), Some(&it.windows)) == (groups.input.time, shape);
        let Some(at) = self.fills.iter().position(is_own) else { return };
        let AskedFill { windows, method, reach, place, .. } = self.fills.remove(at);
        let mut refuse = |message: &str| self.faults.push(place.clone().saying(message));
        let (spec, is_ranked) = (self.context.spec, block.order.is_some());
        match spec.output {
            Some(OutputKind::Complete) => refuse("`complete` output closes no window to fill"),
            Some(OutputKind::Update) if is_ranked => {
                refuse("filled windows are ranked only when they close: use `append` output");
            }
            _ => {}
        }
        // Besides the window's start and end.
        let has_keys = rows.key.as_ref().is_some_and(|key| key.len() > 2);
        if reach.is_none() && (has_keys || method == FillMethod::Linear) {
            let example = match spec.sql {
                Some(_) => "fill_for => INTERVAL '1' HOUR",
                None => r#"{"with": "previous", "for": "1h"}"#,
            };
            refuse(&format!("say how long after a key's last event to fill, as in {example}"));
        }
        // This is what keeps one wild time from making rows without end.
        let most = self.context.limits.max_windows_per_event;
        let (_, step) = windows.usual_lengths().unwrap_or_default();
        let longest = step.millis().saturating_mul(most.try_into().unwrap_or(i64::MAX));
        let longest = Duration::from_millis(longest).min(Duration::MAX);
        if reach > Some(longest) {
            refuse(&format!(
                "--max-windows-per-event allows a fill of {most} windows: fill for {longest} or less"
            ));
        }
        let reach = reach.unwrap_or(longest);
        self.graph.fill(rows, windows, Filling { method, reach, is_ranked });
    }

    pub(super) fn refuse_unused_fills(&mut self) {
        for AskedFill { place, .. } in std::mem::take(&mut self.fills) {
            self.faults
                .push(place.saying("a fill needs an aggregate by its windows, such as count(*)"));
        }
    }
}
