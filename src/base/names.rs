//! What streams and queries may be called. A name never becomes a path: files are named by id.

use super::Error;

const LONGEST: usize = 128;

pub fn check_query(name: &str) -> Result<(), Error> {
    let is_valid = name.len() <= LONGEST
        && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    let rule = "use at most 128 letters, digits, `_`, `.` and `-`, and begin with a letter or `_`";
    if is_valid { Ok(()) } else { Err(refusal(name, rule)) }
}

pub fn check_stream(name: &str) -> Result<(), Error> {
    if name.starts_with("queries.") {
        return Err(refusal(
            name,
            "`queries.` stands for a query's results, so begin it otherwise",
        ));
    }
    check_query(name)
}

/// As the catalog spells it.
pub fn of_function(name: &str) -> Result<String, Error> {
    crate::plan::function_name(name).map_err(|rule| refusal(name, rule))
}

fn refusal(name: &str, rule: &'static str) -> Error {
    Error::BadName { name: name.chars().take(LONGEST + 1).collect(), rule }
}
