//! Gives a value its setting's type, since variables and quoted values are text whatever that type is.

use serde_json::Value;

/// Converts `value` to the type of `default`. The error says what that type allows.
pub fn coerce(value: &Value, default: &Value) -> Result<Value, &'static str> {
    match default {
        Value::Bool(_) => to_bool(value).ok_or("true or false"),
        // A fraction is a share, which may be spelt `8%`.
        Value::Number(number) if !number.is_f64() => to_number(value).ok_or("a whole number"),
        Value::Array(_) => to_list(value).ok_or("a list of names"),
        _ => to_single_text(value).ok_or("a single value"),
    }
}

fn to_bool(value: &Value) -> Option<Value> {
    match text_of(value).to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true.into()),
        "false" | "no" | "off" | "0" => Some(false.into()),
        _ => None,
    }
}

fn to_number(value: &Value) -> Option<Value> {
    let number: u32 = text_of(value).parse().ok()?;
    Some(number.into())
}

fn to_list(value: &Value) -> Option<Value> {
    match value {
        Value::Array(items) if items.iter().all(Value::is_string) => Some(value.clone()),
        Value::String(text) => {
            let items = text.split(',').map(str::trim);
            Some(items.filter(|item| !item.is_empty()).collect())
        }
        _ => None,
    }
}

fn to_single_text(value: &Value) -> Option<Value> {
    let text = text_of(value);
    if value.is_array() || value.is_object() || text.is_empty() {
        return None;
    }
    Some(text.into())
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    }
}
