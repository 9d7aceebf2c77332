//! toolcell's tools, results and questions in MCP's shapes.

use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ElicitRequest, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolcell_executor::{Approval, Content, ToolDefinition, ToolResult, effect_of};

/// By way of the wire format, which is steadier than the library's types.
pub fn from_wire<T: DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value)
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
}

pub fn tool(
    ToolDefinition { name, description, input_schema }: ToolDefinition,
) -> Result<Tool, ErrorData> {
    let effect = effect_of(name);
    from_wire(json!({
        "name": name,
        "description": description,
        "inputSchema": input_schema,
        "annotations": {
            "readOnlyHint": effect.only_reads,
            "destructiveHint": !effect.only_reads,
            "idempotentHint": effect.is_idempotent,
            "openWorldHint": effect.reaches_network,
        },
        "_meta": { "anthropic/alwaysLoad": true },
    }))
}

/// What is for programs goes into `_meta`, since clients show `structuredContent` in place of the text.
pub fn result(result: ToolResult) -> Result<CallToolResult, ErrorData> {
    let block = |block: Content| match block {
        Content::Text { text } => json!({ "type": "text", "text": text }),
        Content::Image { source } => {
            json!({ "type": "image", "data": source.data, "mimeType": source.media_type })
        }
    };
    let details = json!({ "data": result.data, "denials": result.denials, "changes": result.changes, "changes_truncated": result.changes_truncated, "step": result.step });
    let content: Value = result.content.into_iter().map(block).collect();
    let meta = json!({ "toolcell": details });
    from_wire(json!({ "content": content, "isError": result.is_error, "_meta": meta }))
}

pub fn elicitation(message: &str) -> Result<ElicitRequest, ErrorData> {
    // Some clients fill an empty answer with the defaults.
    let allow = json!({ "type": "boolean", "title": "Allow", "default": false });
    from_wire(json!({
        "method": "elicitation/create",
        "params": { "mode": "form", "message": message, "requestedSchema": { "type": "object", "properties": { "allow": allow }, "required": ["allow"] } },
    }))
}

/// Only a ticked box is a yes, since a client may accept a form that nobody has seen. A headless client
/// declines without asking anybody, so that is no word of the user's.
pub fn approval(answer: &Value) -> Option<Approval> {
    match (answer["action"].as_str(), &answer["content"]["allow"]) {
        (Some("accept"), Value::Bool(true)) => Some(Approval::Allow { remember: None }),
        (Some("accept"), Value::Bool(false)) => Some(Approval::Deny { message: None }),
        _ => None,
    }
}
