//! The protocol as an OpenRPC document, made from the types that it is served with.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};
use toolcell_executor::{
    Approval, CellOptions, Decision, FileInfo, FilePiece, FileRead, FileWrite, JobOutput,
    JobStatus, ModeChange, OutputChunk, PermissionRequest, ProcessOutput, ProcessRequest,
    ToolResult,
};

use super::shapes::*;

/// What a client sends is described as it is read, and what the server sends as it is written.
struct Document {
    read: SchemaGenerator,
    written: SchemaGenerator,
    methods: Vec<Value>,
}

fn params<P: JsonSchema>(generator: &mut SchemaGenerator) -> Vec<Value> {
    let schema = P::json_schema(generator).to_value();
    let is_required = |name: &String| {
        schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)))
    };
    let fields = schema["properties"].as_object().into_iter().flatten();
    let mut params = Vec::new();
    for (name, field) in fields {
        params.push(json!({ "name": name, "required": is_required(name), "schema": field }));
    }
    // OpenRPC wants the optional ones last.
    params.sort_by_key(|param| param["required"] == false);
    params
}

impl Document {
    fn add(
        &mut self,
        name: &str,
        summary: &str,
        params: Vec<Value>,
        result: Option<schemars::Schema>,
        sender: &str,
    ) {
        let mut method = json!({ "name": name, "summary": summary, "paramStructure": "by-name", "params": params, "x-sender": sender });
        if let Some(schema) = result {
            method["result"] = json!({ "name": "result", "schema": schema });
        }
        self.methods.push(method);
    }

    fn request<P: JsonSchema, R: JsonSchema>(&mut self, name: &str, summary: &str) {
        let params = params::<P>(&mut self.read);
        let result = R::json_schema(&mut self.written);
        self.add(name, summary, params, Some(result), "client");
    }

    fn event<P: JsonSchema>(
        &mut self,
        name: &str,
        summary: &str,
        result: Option<schemars::Schema>,
    ) {
        let params = params::<P>(&mut self.written);
        self.add(name, summary, params, result, "server");
    }
}

pub fn document() -> Value {
    let settings = || SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut all = Document {
        read: settings().for_deserialize().into_generator(),
        written: settings().for_serialize().into_generator(),
        methods: Vec::new(),
    };
    all.request::<Nothing, ServerInfo>(
        "server/info", "The versions of the server and the protocol",
    );
    let mut options = params::<CellOptions>(&mut all.read);
    options.retain(|param| param["name"] != "limits");
    options.extend(params::<LimitParams>(&mut all.read));
    let opened = Opened::json_schema(&mut all.written);
    all.add("cell/open", "Builds a cell", options, Some(opened), "client");
    all.request::<SetModeParams, ModeChange>("cell/set_mode", "Changes the permission mode");
    all.request::<CellParams, Nothing>("cell/close", "Ends a cell and all its processes");
    all.request::<ListParams, Tools>("tool/list", "The tools, ready to hand to a model");
    all.request::<CallParams, ToolResult>("tool/call", "Runs a tool call");
    all.request::<CheckParams, Decision>("policy/check", "Decides a call without running it");
    all.request::<JobOutputParams, JobOutput>("job/output", "A stretch of a job's output");
    all.request::<JobInputParams, Nothing>("job/input", "Writes to a job's input");
    all.request::<JobResizeParams, Nothing>("job/resize", "Changes the size of a job's terminal");
    all.request::<JobParams, JobStatus>("job/stop", "Ends a job and all that it started");
    all.request::<CellParams, Jobs>("job/list", "The running jobs and the latest finished ones");
    all.request::<OfCell<ProcessRequest>, ProcessOutput>("process/run", "Runs a program by argv");
    all.request::<OfCell<FileRead>, FilePiece>("file/read", "Reads a piece of a file");
    all.request::<OfCell<FileWrite>, Written>("file/write", "Replaces a file, or adds to it");
    all.request::<OfCell<PathParams>, FileInfo>("file/stat", "What a path leads to");
    all.request::<OfCell<PathParams>, Entries>("file/list", "A folder's entries");
    all.request::<OfCell<TreeParams>, Nothing>("file/mkdir", "Makes a folder");
    all.request::<OfCell<TreeParams>, Nothing>("file/remove", "Removes a file or a folder");
    all.request::<CellParams, Steps>(
        "history/list", "The steps that changed the working directory",
    );
    all.request::<DiffParams, Diff>("history/diff", "What a step changed");
    all.request::<UndoParams, Undone>("history/undo", "Takes steps back");
    all.request::<RedoParams, Redone>("history/redo", "Reverses the last undo");
    let id = params::<OfRequest<Nothing>>(&mut all.written);
    all.add("$/cancelRequest", "Withdraws a request", id, None, "either");
    all.event::<OfCell<OfRequest<OutputChunk>>>(
        "tool/output", "A piece of a running command's output", None,
    );
    all.event::<OfCell<JobStatus>>("job/exited", "A job has ended", None);
    let answer = Approval::json_schema(&mut all.read);
    all.event::<OfCell<PermissionRequest>>("permission/request", "Asks the user", Some(answer));
    json!({ "openrpc": "1.3.2", "info": { "title": "toolcell", "version": env!("CARGO_PKG_VERSION") }, "methods": all.methods })
}
