//! The bodies of requests and answers, for the server and its clients alike.
//!
//! Doc comments here become the OpenAPI document, so they address the API's user. Answers may gain
//! fields, and words such as `kind` and `state` may gain values, so both are left open.

mod connector;
mod connector_settings;
mod definitions;
mod erasure;
mod export;
mod feed;
mod function;
mod lateness;
mod object;
mod preview;
mod problem;
mod progress;
mod query;
mod repair;
mod replacement;
mod rows;
mod server;
mod sql;
mod stream;
mod token;
mod watermark;

pub use self::connector::*;
pub use self::connector_settings::*;
pub use self::definitions::*;
pub use self::erasure::*;
pub use self::export::*;
pub use self::feed::*;
pub use self::function::*;
pub use self::lateness::*;
pub use self::object::JsonObject;
pub use self::preview::*;
pub use self::problem::*;
pub use self::progress::*;
pub use self::query::*;
pub use self::repair::*;
pub use self::replacement::*;
pub use self::rows::*;
pub use self::server::*;
pub use self::sql::*;
pub use self::stream::*;
pub use self::token::*;
pub use self::watermark::*;
pub use crate::plan::spec::{
    AsOf, ChangeFormat, ColumnSpec, EmitKind, FunctionKind, FunctionSpec, IdleKind, JoinSpec,
    JoinType, LateRowsKind, MetadataKey, OutputKind, ProcessSpec, QuerySpec, RepairSpec,
    RetentionSpec, SourceSpec, StartKind, StrategyKind, StreamSettings, TimeSpec, TimestampType,
    TriggerKind, TriggerSpec, TypedName, WatermarkSpec, WindowKind, WindowSize, WindowSpec,
};
