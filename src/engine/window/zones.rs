//! Where windows lie in each of the zones that rows name.

use std::sync::{Mutex, PoisonError};

use super::Layout;
use crate::expr::{BadValue, Value};
use crate::plan::Windows;
use crate::time::Zone;

pub struct ZoneLayouts {
    in_utc: Windows,
    /// By a zone's own spelling of its name, so a few hundred at most.
    known: Mutex<foldhash::HashMap<Box<str>, Layout>>,
}

impl ZoneLayouts {
    pub fn new(in_utc: Windows) -> Self {
        Self { in_utc, known: Mutex::default() }
    }

    pub fn of(&self, name: &Value) -> Result<Layout, BadValue> {
        let bad =
            |cause: &dyn std::fmt::Display| BadValue::new(format!("window.timezone: {cause}"));
        let zone = match name {
            Value::Text(name) => Zone::named(name).map_err(|unknown| bad(&unknown))?,
            Value::Null => {
                return Err(bad(&"there is none; give a default, with COALESCE(…, 'UTC')"));
            }
            other => return Err(bad(&format!("{} is not the name of a zone", other.excerpt()))),
        };
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(layout) = known.get(zone.name()) {
            return Ok(layout.clone());
        }
        let layout =
            Layout::of(&self.in_utc.in_zone(&zone)).map_err(|_| bad(&"sessions have none"))?;
        known.insert(zone.name().into(), layout.clone());
        Ok(layout)
    }
}
