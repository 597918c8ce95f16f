//! `window.fill` of the JSON form.

use super::Lowering;
use super::group::{GroupWindow, Groups};
use crate::plan::graph::Rows;
use crate::plan::spec::{FillMethod, FillSettings, FillSpec, OutputKind};
use crate::plan::{Filling, Options};
use crate::time::Duration;

const FIELD: &str = "window.fill";

impl Lowering<'_> {
    /// Call right after grouping.
    pub(super) fn fill(&mut self, rows: &mut Rows, groups: Option<&Groups>, is_ranked: bool) {
        let spec = self.context.spec;
        let fill = spec.window.as_ref().and_then(|window| window.fill.as_ref());
        let Some(fill) = fill.filter(|_| spec.sql.is_none() && self.view.is_none()) else { return };
        let Some(groups) = groups else {
            return self.faults.add(FIELD, "needs an aggregate to fill, such as count(*)");
        };
        // Any other kind of window has been refused.
        let Some((GroupWindow::Time { windows, .. }, _)) = &groups.own_window else { return };
        let Some((_, step)) = windows.usual_lengths() else { return };
        let (method, lasting) = match fill {
            FillSpec::Method(method) => (*method, &None),
            FillSpec::Settings(FillSettings { with, lasting }) => {
                (with.unwrap_or(FillMethod::Null), lasting)
            }
        };
        match spec.output {
            Some(OutputKind::Complete) => {
                self.faults.add(FIELD, "is not used by `complete` output, where no window closes");
            }
            Some(OutputKind::Update) if is_ranked => {
                self.faults.add(FIELD, "ranks a window only when it closes: use `append` output");
            }
            _ => {}
        }
        let has_keys = spec.group_by.as_ref().is_some_and(|keys| !keys.is_empty());
        if lasting.is_none() && (has_keys || method == FillMethod::Linear) {
            let message = "must say how long after a key's last event its windows are filled, as \
                           in {\"with\": \"previous\", \"for\": \"1h\"}";
            self.faults.add(FIELD, message);
        }
        // This is what keeps one wild time from making rows without end.
        let most = self.context.limits.max_windows_per_event;
        let longest = step.millis().saturating_mul(most.try_into().unwrap_or(i64::MAX));
        let longest = Duration::from_millis(longest).min(Duration::MAX);
        let mut options = Options::new(FIELD, &mut self.faults);
        let reach = options.positive_duration("for", lasting).unwrap_or(longest);
        if reach > longest {
            let limit = format!("the {most} that --max-windows-per-event allows");
            options.fault(
                "for",
                format!("fills more windows than {limit}: make it {longest} or less"),
            );
        }
        self.graph.fill(rows, windows.clone(), Filling { method, reach, is_ranked });
    }
}
