//! Reads the command line. clap tells of a bad number in Rust's words, which are replaced here.

use std::error::Error;
use std::num::{IntErrorKind, ParseIntError};

use clap::Parser;
use clap::error::ErrorKind;

use crate::base::wording::whole_numbers;

/// Prints the help or the mistake and exits, unless the command line is one to run.
pub fn parse<T: Parser>() -> T {
    T::try_parse().unwrap_or_else(|error| {
        let cause = error.source().filter(|_| error.kind() == ErrorKind::ValueValidation);
        let Some((theirs, ours)) = cause.and_then(|it| Some((it.to_string(), remedy(it)?))) else {
            error.exit()
        };
        super::output::tell(error.to_string().replace(&theirs, &ours));
        std::process::exit(error.exit_code())
    })
}

fn remedy(cause: &(dyn Error + 'static)) -> Option<String> {
    if let Some(cause) = cause.downcast_ref::<ParseIntError>() {
        let remedy = match cause.kind() {
            IntErrorKind::PosOverflow => "give a smaller number",
            IntErrorKind::Zero => "give a whole number of 1 or more",
            _ => "give a whole number that is not negative",
        };
        return Some(remedy.to_owned());
    }
    let cause = cause.to_string();
    let (least, most) = cause.split_once(" is not in ")?.1.split_once("..")?;
    Some(whole_numbers(least, most.trim_start_matches('=')))
}
