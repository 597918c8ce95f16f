//! The members of objects and the elements of arrays.

use super::expression::call_alike;
use super::term::{Term, Type};
use super::{Written, refuse};

/// The value at a path of names, where a member's own name may hold some of the dots.
pub fn at(root: &Term, names: &[&str]) -> Written<Term> {
    if root.kind == Type::Null {
        return Ok(Term::null());
    }
    match forms(root, names).as_slice() {
        [] => refuse(format_args!(
            "the member `{}` needs a type: store an event that has it",
            names.join(".")
        )),
        [only] => Ok(only.clone()),
        several => call_alike("COALESCE", several),
    }
}

fn forms(of: &Term, names: &[&str]) -> Vec<Term> {
    if names.is_empty() {
        return vec![of.clone()];
    }
    let members =
        (1..=names.len()).filter_map(|used| Some((of.member(&names[..used].join("."))?, used)));
    members.flat_map(|(member, used)| forms(&member, &names[used..])).collect()
}

/// `of[key]`, with any key but constant text.
pub fn element(of: &Term, key: &Term) -> Written<Term> {
    match &of.kind {
        Type::Array(element) => {
            let position = format!("CAST({} AS INT)", key.to_number()?);
            let sql = format!("{of}[CASE WHEN {position} > 0 THEN {position} END]");
            let known = key.constant.as_ref().and_then(|key| key.to_number().ok()??.to_i64());
            let known = known.filter(|position| (1..=i32::MAX.into()).contains(position));
            let sql = known.map_or(sql, |position| format!("{of}[{position}]"));
            Ok(Term::new(sql, (**element).clone()))
        }
        Type::Row(_) => refuse("the name of an object's member must be constant text"),
        _ => of.misused("an array"),
    }
}
