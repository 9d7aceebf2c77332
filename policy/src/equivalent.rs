//! Calls that do the same thing under another tool's name or another input, so that a rule or a
//! hook on one holds for the other.

use std::borrow::Cow;

use serde_json::{Map, Value};

/// A call of another tool that does what a call does, or one step of it.
#[derive(Clone, Debug)]
pub struct Equivalent {
    /// That tool's name.
    pub tool: &'static str,
    /// Its input.
    pub input: Value,
    sources: Vec<Source>,
}

/// Where a field of an [`Equivalent`] comes from.
#[derive(Clone, Debug)]
struct Source {
    name: &'static str,
    /// A JSON pointer to an object in the original input.
    object: String,
    field: &'static str,
}

impl Equivalent {
    /// `path` is the original's field for the file. `fields` pairs the equivalent's names with those
    /// in the original's `object`.
    fn new(
        tool: &'static str,
        original: &Value,
        path: &'static str,
        object: &str,
        fields: &[(&'static str, &'static str)],
    ) -> Self {
        let file = Source { name: "file_path", object: String::new(), field: path };
        let others =
            fields.iter().map(|&(name, field)| Source { name, object: object.into(), field });
        let sources: Vec<Source> = [file].into_iter().chain(others).collect();
        let present = sources.iter().filter_map(|Source { name, object, field }| {
            Some((name.to_string(), original.pointer(object)?.get(field)?.clone()))
        });
        Self { tool, input: Map::from_iter(present).into(), sources }
    }

    /// Makes the `original` input say what `changed`, a replacement for [`Self::input`], says.
    pub fn carry_back(&self, changed: &Value, original: &mut Value) {
        for Source { name, object, field } in &self.sources {
            let Some(Value::Object(object)) = original.pointer_mut(object) else { continue };
            match changed.get(name) {
                Some(value) => object.insert(field.to_string(), value.clone()),
                None => object.remove(*field),
            };
        }
    }
}

/// Each step of a MultiEdit is an Edit, and so is a NotebookEdit. An edit that makes its file is a Write.
pub(crate) fn equivalents<'a>(
    tool: &str,
    input: &'a Value,
) -> impl Iterator<Item = Equivalent> + use<'a> {
    const REPLACEMENT: [(&str, &str); 3] = [
        ("old_string", "old_string"),
        ("new_string", "new_string"),
        ("replace_all", "replace_all"),
    ];
    let steps = input["edits"].as_array().filter(|_| tool == "MultiEdit").map_or(0, Vec::len);
    let edits = (0..steps).map(move |step| {
        Equivalent::new("Edit", input, "file_path", &format!("/edits/{step}"), &REPLACEMENT)
    });
    let of_cell = (tool == "NotebookEdit").then(|| {
        let mut edit =
            Equivalent::new("Edit", input, "notebook_path", "", &[("new_string", "new_source")]);
        edit.input["old_string"] = "".into();
        edit
    });
    let first_edit = match tool {
        "Edit" => Some(""),
        "MultiEdit" => Some("/edits/0"),
        _ => None,
    };
    let makes_file = |edit: &Value| edit["old_string"] == "" && edit["insert_line"].is_null();
    let write =
        first_edit.filter(|object| input.pointer(object).is_some_and(makes_file)).map(|object| {
            Equivalent::new("Write", input, "file_path", object, &[("content", "new_string")])
        });
    edits.chain(of_cell).chain(write)
}

/// `input`, with the fields that its others imply: a command on a terminal runs in the background,
/// and Grep's `-C` and `context` are one.
pub fn with_implied_inputs<'a>(tool: &str, input: &'a Value) -> Cow<'a, Value> {
    let mut implied = Cow::Borrowed(input);
    if tool == "Bash" && input["pty"] == true {
        implied.to_mut()["run_in_background"] = true.into();
    } else if tool == "Grep"
        && let Some(lines) = [&input["-C"], &input["context"]].into_iter().find(|it| !it.is_null())
    {
        implied.to_mut()["-C"] = lines.clone();
        implied.to_mut()["context"] = lines.clone();
    }
    implied
}
