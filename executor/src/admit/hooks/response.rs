//! A tool's result in Claude Code's shapes: as a hook's `tool_response`, and back from its
//! `updatedToolOutput`.

use std::time::Duration;

use serde_json::{Map, Value, json};
use toolcell_guest::FileDetails;

use crate::model::{Content, ImageSource, ToolResult};

/// A call that has run.
pub(super) struct Done<'a> {
    pub result: &'a ToolResult,
    pub file: FileDetails,
    pub took: Duration,
}

impl Done<'_> {
    /// The result's `data`, with the fields that Claude Code has for `tool`.
    pub fn response(&self, tool: &str, input: &Value) -> Value {
        let data = &self.result.data;
        let fields = match tool {
            "Bash" => json!({ "interrupted": data["cancelled"] == true, "isImage": false }),
            "Read" => self.of_read(),
            "Write" | "Edit" | "MultiEdit" => self.of_change(tool, input),
            "NotebookEdit" => self.of_notebook(input),
            "Glob" | "Grep" => self.of_search(tool, input),
            "TaskStop" => json!({
                "message": self.result.text(), "task_id": data["job_id"], "task_type": "local_bash",
            }),
            _ => json!({ "task_id": data["job_id"] }),
        };
        let mut response = data.as_object().cloned().unwrap_or_default();
        response.extend(fields.as_object().cloned().unwrap_or_default());
        for (ours, theirs) in [
            ("file_path", "filePath"),
            ("job_id", "backgroundTaskId"),
            ("output_file", "persistedOutputPath"),
        ] {
            response.extend(data[ours].as_str().map(|text| (theirs.into(), text.into())));
        }
        if !response.contains_key("filePath") {
            response.entry("interrupted").or_insert(false.into());
        }
        response.into()
    }

    fn of_read(&self) -> Value {
        let data = &self.result.data;
        if let Some(Content::Image { source }) = self.result.content.first() {
            let file = json!({
                "base64": source.data, "type": source.media_type, "originalSize": self.file.bytes,
            });
            return json!({ "type": "image", "file": file });
        }
        let (text, count) = (self.result.text(), data["lines"].as_u64().unwrap_or_default());
        let numbered = text.split('\n').take(count as usize);
        let lines: Vec<&str> = numbered.filter_map(|line| Some(line.split_once('\t')?.1)).collect();
        let has_last_line = data["truncated"] != true && count > 0;
        let end = if has_last_line && self.file.ends_in_newline { "\n" } else { "" };
        json!({ "type": "text", "file": {
            "filePath": data["file_path"],
            "content": lines.join("\n") + end,
            "numLines": count,
            "startLine": data["start_line"],
            "totalLines": self.file.lines,
        }})
    }

    fn of_change(&self, tool: &str, input: &Value) -> Value {
        let mut fields = match tool {
            "Write" => json!({
                "type": if self.file.was_there { "update" } else { "create" },
                "content": input["content"],
            }),
            "Edit" => json!({
                "oldString": input["old_string"],
                "newString": input["new_string"],
                "replaceAll": input["replace_all"] == true,
            }),
            _ => json!({ "edits": input["edits"] }),
        };
        fields["originalFile"] = json!(self.file.before);
        fields["structuredPatch"] = json!(self.file.hunks);
        fields["userModified"] = false.into();
        fields
    }

    fn of_notebook(&self, input: &Value) -> Value {
        let [before, after] =
            [&self.file.before, &self.file.after].map(|text| text.as_deref().unwrap_or_default());
        let notebook: Value = serde_json::from_str(before).unwrap_or_default();
        let id = input["cell_id"].as_str();
        let by_id =
            notebook["cells"].as_array().into_iter().flatten().find(|it| it["id"].as_str() == id);
        let by_number = || notebook["cells"].get(id?.strip_prefix("cell-")?.parse::<usize>().ok()?);
        let old_type = by_id.or_else(by_number).and_then(|cell| cell["cell_type"].as_str());
        json!({
            "notebook_path": self.result.data["file_path"],
            "new_source": input["new_source"],
            "cell_id": id,
            "cell_type": input["cell_type"].as_str().or(old_type).unwrap_or("code"),
            "language": notebook["metadata"]["language_info"]["name"].as_str().unwrap_or("python"),
            "edit_mode": input["edit_mode"].as_str().unwrap_or("replace"),
            "original_file": before,
            "updated_file": after,
        })
    }

    fn of_search(&self, tool: &str, input: &Value) -> Value {
        let data = &self.result.data;
        let (files, lines) = (texts(&data["files"]), texts(&data["lines"]));
        let mut fields = json!({ "numFiles": files.len(), "filenames": files });
        if tool == "Glob" {
            fields["durationMs"] = (self.took.as_millis() as u64).into();
            fields["totalMatches"] =
                data["total_files"].as_u64().unwrap_or(files.len() as u64).into();
            return fields;
        }
        let mode = input["output_mode"].as_str().unwrap_or("files_with_matches");
        fields["mode"] = mode.into();
        fields["totalFiles"] = data["total_files"].clone();
        if data["lines"].is_array() {
            fields["numFiles"] = data["total_files"].clone();
            fields["numLines"] = lines.len().into();
            fields["content"] = lines.join("\n").into();
        }
        if mode == "count" {
            let counts =
                lines.iter().filter_map(|line| line.rsplit(':').next()?.parse::<u64>().ok());
            fields["numMatches"] = counts.sum::<u64>().into();
        }
        fields
    }
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Puts a hook's `output` in place of what the tool said. The hook may be hiding a secret, so of the
/// old `data` only what cannot repeat it is kept.
pub(super) fn replace_output(result: &mut ToolResult, output: &Value) {
    let kept = ["job_id", "exit_code", "signal"]
        .into_iter()
        .filter_map(|name| Some((name.into(), result.data.get(name)?.clone())));
    let streams = ["stdout", "stderr"]
        .into_iter()
        .filter_map(|name| Some((name.into(), output[name].as_str()?.into())));
    result.data = Map::from_iter(kept.chain(streams)).into();
    let text = || Content::Text { text: text_of(output).unwrap_or_else(|| output.to_string()) };
    result.content = vec![image_of(&output["file"]).unwrap_or_else(text)];
}

fn image_of(file: &Value) -> Option<Content> {
    let media_type = file["type"].as_str()?.into();
    Some(Content::Image {
        source: ImageSource { media_type, data: file["base64"].as_str()?.into() },
    })
}

/// What the model is to read, if `output` is a string or has the shape of some tool's response.
fn text_of(output: &Value) -> Option<String> {
    if let Some(content) = output["file"]["content"].as_str() {
        let first = output["file"]["startLine"].as_u64().unwrap_or(1);
        let numbered = |(index, line)| format!("{:>6}\t{line}\n", first.saturating_add(index));
        return Some((0..).zip(content.lines()).map(numbered).collect());
    }
    if output["stdout"].is_string() || output["stderr"].is_string() {
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|it| output[it].as_str().unwrap_or_default());
        let is_joined = stdout.is_empty() || stderr.is_empty() || stdout.ends_with('\n');
        return Some([stdout, stderr].join(if is_joined { "" } else { "\n" }));
    }
    if let Some(path) = output["filePath"].as_str() {
        let hunks = output["structuredPatch"].as_array().filter(|_| output["type"].is_null());
        let lines = hunks.into_iter().flatten().flat_map(|hunk| texts(&hunk["lines"]));
        return Some(lines.fold(format!("Changed {path}."), |text, line| text + "\n" + line));
    }
    if let Some(blocks) = output.as_array().or(output["content"].as_array()) {
        let texts: Option<Vec<&str>> = blocks.iter().map(|block| block["text"].as_str()).collect();
        return Some(texts?.join("\n"));
    }
    let mut plain = [output, &output["content"], &output["output"], &output["message"]].into_iter();
    let files = || output["filenames"].is_array().then(|| texts(&output["filenames"]).join("\n"));
    plain.find_map(Value::as_str).map(String::from).or_else(files)
}
