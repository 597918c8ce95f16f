//! The flags that say how a query or a view is replaced, and what came of that.

use clap::Args;

use super::output::{tell, warn};
use crate::client::ReplaceOptions;
use crate::wire::Replacement;

#[derive(Args)]
pub struct ReplaceFlags {
    /// Replace it even if the logs cannot rebuild what it holds
    #[arg(long)]
    accept_loss: bool,

    /// Have a replacement compute all results again, even if its state could be kept
    #[arg(long)]
    reset: bool,

    /// Refuse a replacement that cannot go on in place
    #[arg(long, conflicts_with = "reset")]
    no_reset: bool,
}

impl ReplaceFlags {
    pub fn options(&self) -> ReplaceOptions {
        let reset = (self.reset || self.no_reset).then_some(self.reset);
        ReplaceOptions { accept_loss: self.accept_loss, reset, ..ReplaceOptions::default() }
    }
}

pub fn report(name: &str, replacement: &Replacement) {
    match &replacement.reason {
        Some(reason) => tell(format_args!("`{name}` computes its results again, since {reason}.")),
        None => tell(format_args!("`{name}` goes on in place.")),
    }
    replacement.kept.iter().for_each(|it| tell(format_args!("  kept: {it}")));
    replacement.rebuilt.iter().for_each(|it| tell(format_args!("  rebuilt: {it}")));
    for reader in &replacement.readers {
        let fate = if reader.reset { "computes its results again too" } else { "goes on" };
        tell(format_args!("  reader: `{}` {fate}", reader.name));
    }
    replacement.lost.iter().for_each(|it| warn(format_args!("lost: {it}")));
    let paused = replacement.paused_sinks.iter();
    paused.for_each(|it| warn(format_args!("sink `{it}` pauses until it is resumed")));
}
