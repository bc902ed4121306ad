//! One object in place of a choice between objects, for formats that write each argument in a tag of its own.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

/// Takes a simplified schema. The result has every property of any alternative, and requires what all of them do.
pub(super) fn of_alternatives(schema: &Value) -> Option<Value> {
    schema.get("anyOf")?;
    let (mut objects, mut properties) = (Vec::new(), IndexMap::<_, IndexSet<_>>::new());
    add_alternatives(schema, &mut objects);
    for (name, property) in objects.iter().filter_map(|object| object["properties"].as_object()).flatten() {
        properties.entry(name).or_default().insert(property);
    }
    let requires =
        |object: &&Value, name: &str| object["required"].as_array().is_some_and(|all| all.contains(&name.into()));
    let required = Vec::from_iter(properties.keys().filter(|name| objects.iter().all(|object| requires(object, name))));
    let united = properties.iter().map(|(&name, forms)| {
        (name.clone(), if forms.len() == 1 { forms[0].clone() } else { json!({"anyOf": Vec::from_iter(forms)}) })
    });
    Some(
        json!({"type": "object", "properties": Value::from_iter(united), "required": required, "$defs": schema["$defs"]}),
    )
}

fn add_alternatives<'a>(schema: &'a Value, objects: &mut Vec<&'a Value>) {
    match schema["anyOf"].as_array() {
        Some(alternatives) => alternatives.iter().for_each(|alternative| add_alternatives(alternative, objects)),
        None => objects.push(schema),
    }
}
