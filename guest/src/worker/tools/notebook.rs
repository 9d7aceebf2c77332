//! The NotebookEdit tool. Only the one cell's text is rewritten, so all else keeps its bytes.

use std::io;
use std::ops::Range;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use toolcell_policy::path_to_text;

use super::FileTool;
use crate::result::ToolResult;
use crate::tool::{Tool, ToolEffect};
use crate::worker::change::{load, open_original, store};
use crate::worker::{Failure, Reply, Request};

#[derive(Deserialize)]
struct Notebook<'a> {
    #[serde(borrow)]
    cells: &'a RawValue,
    nbformat: u32,
    #[serde(default)]
    nbformat_minor: u32,
}

#[derive(Deserialize)]
struct Named {
    id: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum CellType {
    Code,
    Markdown,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum EditMode {
    #[default]
    Replace,
    Insert,
    Delete,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct NotebookInput {
    /// The notebook to change.
    notebook_path: String,
    /// The cell's new source; empty to delete.
    new_source: String,
    /// The cell's id, or cell-0 for the first. A new cell goes after it, or without it at the top.
    cell_id: Option<String>,
    /// Needed to insert. Default: as it is.
    cell_type: Option<CellType>,
    /// Default: replace.
    edit_mode: Option<EditMode>,
}

impl Tool for NotebookInput {
    const NAME: &str = "NotebookEdit";
    const DESCRIPTION: &str =
        "Replaces, inserts or deletes one cell of a Jupyter notebook that you have read.";
    const EFFECT: ToolEffect = ToolEffect::CHANGES;
}

impl FileTool for NotebookInput {
    fn path(&self) -> &str {
        &self.notebook_path
    }

    fn new_texts(&self) -> Vec<&str> {
        vec![&self.new_source]
    }

    fn run(self, path: &Path, request: Request) -> Reply {
        let file = open_original(path).and_then(|file| Ok(file.ok_or(io::ErrorKind::NotFound)?));
        let file = file.map_err(|error| Failure::from_io(&error, "edit", path))?;
        let (original, before) = load(path, file, &request)?;
        let text = String::from_utf8(before)
            .map_err(|_| "The file is not UTF-8, and so no notebook.".to_owned());
        let (after, done) = text.and_then(|text| edit(&text, &self)).map_err(Failure::Other)?;
        let result = ToolResult::success(format!("{done} in {}.", path_to_text(path)), json!({}));
        store(path, &request, after.as_bytes(), Some(&original), result)
    }
}

/// Returns the new text, and what was done.
fn edit(text: &str, input: &NotebookInput) -> Result<(String, String), String> {
    let not_one = |error: serde_json::Error| {
        format!("The file is not a Jupyter notebook of format 4: {error}.")
    };
    let json = text.trim_start_matches('\u{feff}');
    let notebook: Notebook<'_> = serde_json::from_str(json).map_err(not_one)?;
    let cells: Vec<&RawValue> = serde_json::from_str(notebook.cells.get()).map_err(not_one)?;
    let span = |part: &RawValue| {
        let start = part.get().as_ptr().addr() - text.as_ptr().addr();
        start..start + part.get().len()
    };
    let spans: Vec<Range<usize>> = cells.iter().map(|cell| span(cell)).collect();
    let index = input.cell_id.as_deref().map(|id| find(&cells, id)).transpose()?;
    let (range, replacement, done) = match (input.edit_mode.unwrap_or_default(), index) {
        (EditMode::Insert, _) => {
            let kind =
                input.cell_type.ok_or("Give cell_type, code or markdown, to insert a cell.")?;
            // Cells have had ids since format 4.5.
            let id = ((notebook.nbformat, notebook.nbformat_minor) >= (4, 5))
                .then(|| crate::random_id()[..8].to_owned());
            let mut cell = Map::from_iter([("metadata".into(), json!({}))]);
            cell.extend(id.clone().map(|id| ("id".into(), id.into())));
            let cell = render(cell, Some(kind), &input.new_source);
            let (at, added) = match index {
                Some(index) => (spans[index].end, format!(",\n  {cell}")),
                None => (
                    span(notebook.cells).start + 1,
                    format!("\n  {cell}{}", if cells.is_empty() { "\n " } else { "," }),
                ),
            };
            let name = id.unwrap_or_else(|| format!("cell-{}", index.map_or(0, |index| index + 1)));
            (at..at, added, format!("Inserted cell {name}"))
        }
        (_, None) => return Err("Give cell_id: a cell's id, or cell-0 for the first.".into()),
        (EditMode::Replace, Some(index)) => {
            let cell = serde_json::from_str(cells[index].get()).map_err(not_one)?;
            let cell = render(cell, input.cell_type, &input.new_source);
            (spans[index].clone(), cell, format!("Replaced cell {index}"))
        }
        (EditMode::Delete, Some(index)) => {
            // With the comma on one side of it.
            let range = match (index.checked_sub(1), spans.get(index + 1)) {
                (_, Some(next)) => spans[index].start..next.start,
                (Some(previous), None) => spans[previous].end..spans[index].end,
                (None, None) => span(notebook.cells).start + 1..span(notebook.cells).end - 1,
            };
            (range, String::new(), format!("Deleted cell {index}"))
        }
    };
    // JSON has line breaks only between its values, so this changes no source.
    let replacement =
        if text.contains("\r\n") { replacement.replace('\n', "\r\n") } else { replacement };
    Ok(([&text[..range.start], &replacement, &text[range.end..]].concat(), done))
}

fn find(cells: &[&RawValue], id: &str) -> Result<usize, String> {
    let has_id = |cell: &&RawValue| {
        serde_json::from_str(cell.get()).is_ok_and(|cell: Named| cell.id.as_deref() == Some(id))
    };
    let by_position =
        || id.strip_prefix("cell-").unwrap_or(id).parse().ok().filter(|index| *index < cells.len());
    cells.iter().position(has_id).or_else(by_position).ok_or_else(|| {
        format!("There is no cell {id:?} among the notebook's {}. Give a cell's id, or cell-0 for the first.", cells.len())
    })
}

/// As Jupyter would write it. Old output goes, since it no longer belongs to the source.
fn render(mut cell: Map<String, Value>, kind: Option<CellType>, source: &str) -> String {
    cell.extend(kind.map(|kind| ("cell_type".into(), json!(kind))));
    cell.insert("source".into(), source.split_inclusive('\n').collect());
    cell.retain(|key, _| key != "outputs" && key != "execution_count");
    if cell.get("cell_type").is_some_and(|kind| kind == "code") {
        cell.remove("attachments");
        cell.extend([("execution_count".into(), Value::Null), ("outputs".into(), json!([]))]);
    }
    cell.sort_keys();
    let formatter = serde_json::ser::PrettyFormatter::with_indent(b" ");
    let mut writer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    // Writing to memory cannot fail.
    let _ = cell.serialize(&mut writer);
    String::from_utf8_lossy(&writer.into_inner()).replace('\n', "\n  ")
}
