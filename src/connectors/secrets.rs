//! The settings that no answer shows, and how a change of the others can keep them.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::status::target;
use crate::plan::{Fault, Faults};
use crate::wire::Secret;

/// The other settings, and the names of the secrets that are set.
pub fn hide<T: DeserializeOwned + Default>(settings: &Value) -> (T, Vec<String>) {
    let mut settings = settings.clone();
    let mut remove = |path: &str| match path.split_once('.') {
        Some((object, field)) => settings.get_mut(object)?.as_object_mut()?.remove(field),
        None => settings.as_object_mut()?.remove(path),
    };
    let secrets =
        Secret::FIELDS.into_iter().filter(|path| remove(path).is_some()).map(str::to_owned);
    let secrets = secrets.collect();
    (serde_json::from_value(settings).unwrap_or_default(), secrets)
}

/// Copies the secrets at `paths` from the `old` settings.
pub fn keep(paths: &[String], old: &Value, mut new: Value) -> Result<Value, Faults> {
    let mut faults = Vec::new();
    for path in paths {
        faults.extend(copy(path, old, &mut new).err().map(|cause| Fault::new(path, cause)));
    }
    let diverted = paths.iter().filter(|path| is_diverted(path, old, &new));
    faults.extend(diverted.map(|path| {
        Fault::new(path, "is kept only for the destination that it was given for: give it again")
    }));
    Faults(faults).or(new)
}

fn copy(path: &str, old: &Value, new: &mut Value) -> Result<(), &'static str> {
    if !Secret::FIELDS.contains(&path) {
        return Err("is not a secret, so give it in the body and not in `keep`");
    }
    let secret = path.split('.').fold(old, |holder, name| &holder[name]);
    if secret.is_null() {
        return Err("is not set, so it cannot be kept");
    }
    let mut place = new;
    for name in path.split('.') {
        if place.is_null() {
            *place = Value::Object(Default::default());
        }
        let holder = place.as_object_mut().ok_or("can be kept only within an object")?;
        place = holder.entry(name).or_insert(Value::Null);
    }
    if !place.is_null() {
        return Err("is given and also kept: choose one");
    }
    *place = secret.clone();
    Ok(())
}

/// These two are sent as they are, so whoever could point them elsewhere could read them.
fn is_diverted(path: &str, old: &Value, new: &Value) -> bool {
    let differs = |pointer| old.pointer(pointer) != new.pointer(pointer);
    match path {
        "authorization" => target(old) != target(new),
        "security.password" => {
            ["/brokers", "/security/protocol", "/security/mechanism", "/security/ca"]
                .into_iter()
                .any(differs)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_password_is_kept_for_the_same_brokers_only() {
        let settings = |broker, security| json!({"brokers": [broker], "security": security});
        let old = settings("a:1", json!({"username": "u", "password": "p"}));
        let kept = |new| keep(&["security.password".to_owned()], &old, new);
        assert_eq!(
            kept(settings("a:1", json!({"username": "v"}))).unwrap(),
            settings("a:1", json!({"username": "v", "password": "p"})),
        );
        for refused in [settings("b:1", json!({})), settings("a:1", json!(7)), json!([])] {
            assert_eq!(kept(refused).unwrap_err().0[0].path, "security.password");
        }
    }
}
