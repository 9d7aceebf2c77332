//! Settings files as JSON with line numbers. Comments, trailing commas and a BOM are accepted.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::cst::CstRootNode;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ast};
use serde_json::Value;

use crate::problem::{Problem, ProblemKind};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;

const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// Absent in settings that did not come from a file.
    pub line: Option<usize>,
    pub value: Json,
}

#[derive(Clone, Debug)]
pub(crate) enum Json {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Node>),
    /// In order, with any repeated keys.
    Object(Vec<(String, Node)>),
}

impl Node {
    pub fn fields(&self) -> &[(String, Node)] {
        if let Json::Object(fields) = &self.value { fields } else { &[] }
    }

    /// A null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let found = self.fields().iter().rfind(|(name, _)| name == key);
        found.map(|(_, node)| node).filter(|node| !matches!(node.value, Json::Null))
    }

    pub fn text(&self) -> Option<&str> {
        if let Json::Text(text) = &self.value { Some(text) } else { None }
    }

    /// Every string in it, at any depth.
    pub fn all_texts(&self) -> Vec<&str> {
        match &self.value {
            Json::Text(text) => vec![text],
            Json::List(items) => items.iter().flat_map(Self::all_texts).collect(),
            Json::Object(fields) => fields.iter().flat_map(|(_, node)| node.all_texts()).collect(),
            Json::Null | Json::Bool(_) | Json::Number(_) => Vec::new(),
        }
    }

    /// Whether it asks for anything, which null, false and an empty list do not.
    pub fn is_set(&self) -> bool {
        match &self.value {
            Json::Null | Json::Bool(false) => false,
            Json::List(items) => !items.is_empty(),
            _ => true,
        }
    }

    pub fn from_value(value: &Value) -> Self {
        let value = match value {
            Value::Null => Json::Null,
            Value::Bool(flag) => Json::Bool(*flag),
            Value::Number(number) => Json::Number(number.as_f64().unwrap_or_default()),
            Value::String(text) => Json::Text(text.clone()),
            Value::Array(items) => Json::List(items.iter().map(Self::from_value).collect()),
            Value::Object(fields) => Json::Object(
                fields.iter().map(|(key, value)| (key.clone(), Self::from_value(value))).collect(),
            ),
        };
        Self { line: None, value }
    }

    fn from_ast(value: &ast::Value<'_>, newlines: &[usize]) -> Self {
        let line = Some(newlines.partition_point(|&newline| newline < value.start()) + 1);
        let convert = |inner| Self::from_ast(inner, newlines);
        let value = match value {
            ast::Value::NullKeyword(_) => Json::Null,
            ast::Value::BooleanLit(flag) => Json::Bool(flag.value),
            ast::Value::NumberLit(number) => Json::Number(number.value.parse().unwrap_or_default()),
            ast::Value::StringLit(text) => Json::Text(text.value.to_string()),
            ast::Value::Array(array) => Json::List(array.elements.iter().map(convert).collect()),
            ast::Value::Object(object) => {
                let fields = object.properties.iter();
                Json::Object(
                    fields.map(|it| (it.name.as_str().into(), convert(&it.value))).collect(),
                )
            }
        };
        Self { line, value }
    }
}

/// The text of a settings file, or `None` if there is none.
pub fn read_settings_file(path: &Path) -> Result<Option<String>, Problem> {
    let broken = |line, cause: &str| {
        Problem::new(ProblemKind::BrokenFile, &path.display().to_string(), line, cause)
    };
    let read = || {
        // A checkout can put a FIFO here, or a link to a device.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    match read() {
        Err(error) if is_absence(&error) => Ok(None),
        Err(error) => Err(broken(None, &format!("cannot read it: {error}"))),
        Ok(bytes) if bytes.len() > MAX_FILE_BYTES => {
            Err(broken(None, "a settings file may be at most 1 MiB"))
        }
        Ok(bytes) => String::from_utf8(bytes).map(Some).map_err(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = before.split(|&byte| byte == b'\n').count();
            broken(Some(line), "it is not UTF-8; save it in that encoding")
        }),
    }
}

/// Whether the error shows that nothing is there, and so that no setting is being missed.
pub(super) fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Reads and parses a settings file. `None` if it does not exist.
pub(crate) fn read(path: &Path) -> Result<Option<Node>, Problem> {
    read_settings_file(path)?.map(|text| parse(&path.display().to_string(), &text)).transpose()
}

pub(crate) fn missing(path: &Path) -> Problem {
    let name = path.display().to_string();
    Problem::new(ProblemKind::BrokenFile, &name, None, "there is no such file")
}

/// An empty file is an empty object.
pub(crate) fn parse(name: &str, text: &str) -> Result<Node, Problem> {
    let broken = |line, cause: &str| Problem::new(ProblemKind::BrokenFile, name, line, cause);
    let text = text.trim_start_matches('\u{feff}');
    if let Some(offset) = too_deep_at(text) {
        let line = text[..offset].split('\n').count();
        return Err(broken(Some(line), "it is nested more than 32 levels deep"));
    }
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &OPTIONS);
    let parsed = parsed.map_err(|error| {
        let cause = format!("invalid JSON at column {}: {}", error.column_display(), error.kind());
        broken(Some(error.line_display()), &cause)
    })?;
    let newlines: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    Ok(parsed.value.map_or(Node { line: Some(1), value: Json::Object(Vec::new()) }, |value| {
        Node::from_ast(&value, &newlines)
    }))
}

fn too_deep_at(text: &str) -> Option<usize> {
    let mut scanner = Scanner::new(text, &Default::default());
    let mut depth = 0_usize;
    while depth <= MAX_DEPTH {
        match scanner.scan().ok()?? {
            Token::OpenBrace | Token::OpenBracket => depth += 1,
            Token::CloseBrace | Token::CloseBracket => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Some(scanner.token_start())
}

/// `text` with `rule` added to `permissions.allow`. Its comments, order and layout are kept.
pub fn with_allow_rule(name: &str, text: &str, rule: &str) -> Result<String, Problem> {
    let allowed = parse(name, text)?;
    let allowed = allowed.get("permissions").and_then(|permissions| permissions.get("allow"));
    if matches!(allowed, Some(Node { value: Json::List(rules), .. }) if rules.iter().any(|other| other.text() == Some(rule)))
    {
        return Ok(text.into());
    }
    let body = text.trim_start_matches('\u{feff}');
    let added = CstRootNode::parse(body, &OPTIONS).ok().and_then(|root| {
        root.object_value_or_create()?
            .object_value_or_create("permissions")?
            .array_value_or_create("allow")?
            .append(rule.into());
        Some(format!("{}{root}", &text[..text.len() - body.len()]))
    });
    added.ok_or_else(|| {
        Problem::new(ProblemKind::BrokenFile, name, None, "permissions.allow is not a list")
    })
}
