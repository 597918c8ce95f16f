//! Functions that users have defined.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::FunctionSpec;

/// A function in JavaScript.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "name": "celsius",
    "spec": {
        "kind": "scalar", "language": "javascript", "parameters": [{"name": "f", "type": "DOUBLE"}],
        "returns": "DOUBLE", "code": "return (f - 32) / 1.8"
    },
    "defined": "2026-01-01T12:00:00.000Z",
    "queries": ["warm_rooms"]
})))]
pub struct Function {
    /// In lower case. A call may spell it in any.
    pub name: String,
    #[serde(deserialize_with = "crate::plan::spec::known_part_of")]
    pub spec: FunctionSpec,
    /// When it was created, or last replaced.
    pub defined: String,
    /// Those that call a function of this name. Each runs the code that it was registered with.
    pub queries: Vec<String>,
}

/// All functions that users have defined.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"functions": []})))]
pub struct FunctionList {
    pub functions: Vec<Function>,
}
