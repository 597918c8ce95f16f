//! Functions that users write, and the call of a process function in the JSON form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::expr::FunctionKind;

/// A function in JavaScript. A query copies it when it is registered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FunctionSpec {
    /// By default, `scalar`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<FunctionKind>,
    /// `javascript`, which is also the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    /// Its arguments, in order. By default, none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Vec<TypedName>>,
    /// `scalar`, `aggregate`: the SQL type that its value is cast to. By default, it stays as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returns: Option<String>,
    /// `process`: the columns of the rows that it emits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<TypedName>>,
    /// Required. The body of a scalar function, or the functions that another kind declares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// What it does, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

/// A parameter of a function, or a column of its rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TypedName {
    /// Required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The SQL type that its values are cast to. By default, they stay as they are.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

/// Takes the events that pass `where` through a process function, in the order of their times.
/// `window`, `group_by` and `select` then read the rows that it emits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ProcessSpec {
    /// The name of a function of the kind `process`. Required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// Fields or expressions. Each key has a state and timers of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_by: Option<Vec<String>>,
    /// An expression for each parameter, by its name. By default, the field of that name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<BTreeMap<String, String>>,
}
