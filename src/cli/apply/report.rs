//! Prints what was changed, or would be. The changes go to stdout, and the rest to stderr.

use crate::cli::Failure;
use crate::cli::output::{Format, Printer, counted, tell, warn};
use crate::wire::{Applied, DefinitionChange, Difference, Replacement};

/// The server's parameters, as this command spells them.
const FLAGS: [(&str, &str); 4] = [
    ("pass accept_loss=true", "add --accept-loss"),
    ("pass delete_events=true", "add --delete-events"),
    ("pass refresh=true", "add --refresh"),
    ("reset=false", "--no-reset"),
];
const MOST_OTHERS: usize = 10;

pub fn with_flags(message: &str) -> String {
    FLAGS
        .iter()
        .fold(message.to_owned(), |message, (parameter, flag)| message.replace(parameter, flag))
}

pub fn print(applied: &Applied, is_plan: bool, as_json: bool) -> Result<(), Failure> {
    let mut printer = Printer::new(Format::Table);
    if as_json {
        printer.line(&serde_json::to_string(applied)?)?;
    } else {
        applied.changes.iter().flat_map(lines).try_for_each(|line| printer.remark(&line))?;
    }
    printer.flush()?;
    applied.warnings.iter().for_each(|warning| warn(with_flags(warning)));
    if !applied.others.is_empty() {
        let (shown, rest) = applied.others.split_at(applied.others.len().min(MOST_OTHERS));
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        tell(format_args!(
            "Not in the files, and left alone without --prune: {}{more}.",
            shown.join(", ")
        ));
    }
    let (changes, unchanged) = (counted(applied.changes.len() as u64, "change"), applied.unchanged);
    if applied.changes.is_empty() {
        tell(format_args!(
            "Nothing to change: the server matches {}.",
            counted(unchanged, "definition")
        ));
    } else if is_plan {
        tell(format_args!("Plan: {changes}, {unchanged} unchanged. Nothing was changed."));
        let needs = String::from_iter(
            applied.needs.iter().map(|it| format!(" --{}", it.replace('_', "-"))),
        );
        let etag = applied.etag.trim_matches('"');
        tell(format_args!("To apply just this plan, replace --plan with{needs} --if-match {etag}"));
    } else {
        tell(format_args!("Applied {changes}, {unchanged} unchanged."));
    }
    Ok(())
}

fn lines(change: &DefinitionChange) -> Vec<String> {
    let DefinitionChange { action, kind, name, .. } = change;
    let mut head = format!("{action} {kind} {name}");
    match (change.deleted_events, kind.as_str()) {
        (Some(0), _) => head += ", which holds no events",
        (Some(count), _) => head += &format!(", with its {}", counted(count, "stored event")),
        (None, "query") if action == "delete" => head += ", with its results",
        _ => {}
    }
    head.extend(
        change.file.as_ref().zip(change.line).map(|(file, line)| format!(" ({file}:{line})")),
    );
    let follows = action == "replace" && change.differences.is_empty();
    let details = (follows.then(|| "what it reads or calls has changed".to_owned()).into_iter())
        .chain(change.differences.iter().flat_map(difference))
        .chain(change.replacement.iter().flat_map(replacement))
        .chain(change.warnings.iter().map(|warning| format!("warning: {warning}")));
    [head].into_iter().chain(details.map(|line| format!("  {line}"))).collect()
}

fn difference(Difference { field, before, after, hidden }: &Difference) -> Vec<String> {
    if *hidden {
        return vec![format!("{field}: changes (not shown)")];
    }
    let [before, after] = [before, after].map(|value| value.as_deref().unwrap_or("(not set)"));
    if !before.contains('\n') && !after.contains('\n') && before.len() + after.len() <= 80 {
        return vec![format!("{field}: {before} -> {after}")];
    }
    let [old, new] = [before, after].map(|text| Vec::from_iter(text.lines()));
    let same_start = old.iter().zip(&new).take_while(|(one, other)| one == other).count();
    let [old, new] = [&old[same_start..], &new[same_start..]];
    let same_end =
        old.iter().rev().zip(new.iter().rev()).take_while(|(one, other)| one == other).count();
    let changed = [('-', old), ('+', new)].into_iter().flat_map(|(sign, lines)| {
        lines[..lines.len() - same_end].iter().map(move |line| format!("  {sign} {line}"))
    });
    [format!("{field}:")].into_iter().chain(changed).collect()
}

fn replacement(account: &Replacement) -> Vec<String> {
    let mut lines = vec![match &account.reason {
        Some(reason) => format!("computes its results again, since {reason}"),
        None => "goes on in place".to_owned(),
    }];
    for (fate, all) in
        [("kept", &account.kept), ("rebuilt", &account.rebuilt), ("lost", &account.lost)]
    {
        lines.extend(all.iter().map(|what| format!("{fate}: {what}")));
    }
    let renewed = account.readers.iter().filter(|reader| reader.reset);
    lines.extend(renewed.map(|it| format!("query `{}` computes its results again too", it.name)));
    lines.extend(
        account.paused_sinks.iter().map(|it| format!("sink `{it}` pauses until it is resumed")),
    );
    lines
}
