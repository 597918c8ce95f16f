//! What each fuzz target checks. The modules under test are private to tidegate, so they are
//! compiled in here, which also leaves out the server and its dependencies.
#![allow(dead_code, unused_imports, reason = "the targets use only a part of these modules")]

#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/event/mod.rs"]
mod event;
#[path = "../../src/expr/mod.rs"]
mod expr;
#[path = "../../src/paged/mod.rs"]
mod paged;
#[path = "../../src/plan/mod.rs"]
mod plan;
#[path = "../../src/store/mod.rs"]
mod store;
#[path = "../../src/time/mod.rs"]
mod time;
#[path = "../../src/unchecked/mod.rs"]
mod unchecked;

pub mod checkpoints;
mod damage;
pub mod durations;
pub mod events;
pub mod frames;
pub mod times;
