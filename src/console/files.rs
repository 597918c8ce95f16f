//! The files of `assets`. A test fails if one is missing here.

pub struct File {
    pub path: &'static str,
    pub bytes: &'static [u8],
}

impl File {
    pub fn media_type(&self) -> &'static str {
        match self.path.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        }
    }
}

macro_rules! embed {
    ($path:literal) => {
        File { path: $path, bytes: include_bytes!(concat!("assets/", $path)) }
    };
}

pub static PAGE: File = embed!("index.html");

/// Served under `/console/`.
pub static PARTS: &[File] = &[
    embed!("connectors/controls.js"),
    embed!("connectors/editing.js"),
    embed!("connectors/form.js"),
    embed!("connectors/input.js"),
    embed!("connectors/lists.js"),
    embed!("connectors/page.js"),
    embed!("connectors/rejects.js"),
    embed!("connectors/texts.js"),
    embed!("connectors/types.js"),
    embed!("editor/answers.js"),
    embed!("editor/code.js"),
    embed!("editor/completions.js"),
    embed!("editor/drafts.js"),
    embed!("editor/editor.js"),
    embed!("editor/form.js"),
    embed!("editor/languages.js"),
    embed!("editor/look.js"),
    embed!("editor/page.js"),
    embed!("editor/places.js"),
    embed!("editor/replacing.js"),
    embed!("editor/script.js"),
    embed!("editor/statements.js"),
    embed!("file/card.js"),
    embed!("file/draft.js"),
    embed!("file/sample.js"),
    embed!("file/spellings.js"),
    embed!("file/start.js"),
    embed!("file/timing.js"),
    embed!("file/upload.js"),
    embed!("icon.svg"),
    embed!("lib/access.js"),
    embed!("lib/api.js"),
    embed!("lib/catalog.js"),
    embed!("lib/csv.js"),
    embed!("lib/dom.js"),
    embed!("lib/format.js"),
    embed!("lib/health.js"),
    embed!("lib/json.js"),
    embed!("lib/kept.js"),
    embed!("lib/once.js"),
    embed!("lib/paths.js"),
    embed!("lib/scan.js"),
    embed!("lib/theme.js"),
    embed!("lib/times.js"),
    embed!("lib/token.js"),
    embed!("main.js"),
    embed!("pages/alerts.js"),
    embed!("pages/events.js"),
    embed!("pages/flow.js"),
    embed!("pages/functions.js"),
    embed!("pages/overview.js"),
    embed!("pages/resources.js"),
    embed!("pages/stream.js"),
    embed!("parts/chart.js"),
    embed!("parts/dialog.js"),
    embed!("parts/events.js"),
    embed!("parts/finder.js"),
    embed!("parts/layout.js"),
    embed!("parts/sender.js"),
    embed!("parts/sidebar.js"),
    embed!("parts/status.js"),
    embed!("parts/suggestion.js"),
    embed!("parts/table.js"),
    embed!("query/delays.js"),
    embed!("query/history.js"),
    embed!("query/lookup.js"),
    embed!("query/page.js"),
    embed!("query/painter.js"),
    embed!("query/panels.js"),
    embed!("query/rejects.js"),
    embed!("query/repair.js"),
    embed!("query/results.js"),
    embed!("query/rows.js"),
    embed!("query/scene.js"),
    embed!("query/timeplot.js"),
    embed!("styles/charts.css"),
    embed!("styles/editor.css"),
    embed!("styles/forms.css"),
    embed!("styles/layout.css"),
    embed!("styles/parts.css"),
    embed!("styles/theme.css"),
    embed!("vendor/codemirror.LICENSE"),
    embed!("vendor/codemirror.js"),
    embed!("vendor/uPlot.LICENSE"),
    embed!("vendor/uPlot.esm.js"),
    embed!("vendor/uPlot.min.css"),
];
