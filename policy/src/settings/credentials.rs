//! The `sandbox.credentials` setting.

use super::entry::{Entry, Shape};
use super::filesystem::path_rules;
use super::json::Node;
use super::keys;
use super::layer::Layer;
use super::reader::Reader;
use crate::credentials::{CredentialSource, Mask, OnNoMatch, extraction};
use crate::network::HostPattern;
use crate::obstacle::MASK_RULE;
use crate::problem::ProblemKind::{BrokenRestriction, Ignored, Misleading, NotEnforced};
use crate::rule::PathPattern;
use crate::secrets::redact;

const MASK_FIELDS: &[(&str, Shape)] = &[
    ("mode", Shape::Text),
    ("extract", Shape::Text),
    ("onExtractNoMatch", Shape::OneOf(&["warn", "deny", "error"])),
    ("maskDuplicates", Shape::Flag),
    ("injectHosts", Shape::OneOrMany),
];
/// Requests are signed with these, so no header holds a placeholder to replace.
const AWS_VARIABLES: [&str; 3] =
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const NO_SIGNING: &str = "toolcell does not sign requests anew (SigV4)";

impl Layer {
    pub(super) fn read_credentials(&mut self, reader: &mut Reader<'_>, credentials: &Node) {
        reader.check_keys(credentials, &keys::CREDENTIALS);
        if let Some(node) = credentials.get("preset") {
            match node.text() {
                Some("standard") => self.hides_credential_stores = Some(true),
                Some("none") if self.is_project() => {
                    let message =
                        "ignored credentials.preset: a project's files cannot choose none";
                    reader.note(Ignored, node, message);
                }
                Some("none") => self.hides_credential_stores = Some(false),
                _ => {
                    let message = "credentials.preset must be \"standard\" or \"none\"";
                    reader.note(BrokenRestriction, node, message);
                }
            }
        }
        for entry in reader.list(credentials, "files", BrokenRestriction) {
            reader.check_keys(entry, &keys::CREDENTIAL_FILE);
            self.read_credential_file(reader, entry);
        }
        for entry in reader.list(credentials, "envVars", BrokenRestriction) {
            reader.check_keys(entry, &keys::CREDENTIAL_VARIABLE);
            self.read_credential_variable(reader, entry);
        }
        for pair in reader.list(credentials, "awsPairs", BrokenRestriction) {
            let names = pair.all_texts();
            reader.note(NotEnforced, pair, format!("commands do not get {names:?}: {NO_SIGNING}"));
            self.restrictions.withheld_env.extend(names.into_iter().map(Into::into));
        }
        if self.unless_from_project(reader, credentials, "allowPlaintextInject").is_some() {
            self.widenings.allows_plaintext = reader.flag(credentials, "allowPlaintextInject");
        }
    }

    fn read_credential_file(&mut self, reader: &mut Reader<'_>, entry: &Node) {
        let Some(path) = subject_of(reader, entry, "files", "path") else { return };
        let pattern = PathPattern::parse_sandbox_path(path, reader.anchors).ok();
        let source = pattern.as_ref().and_then(PathPattern::as_literal);
        let source = source.map(|path| CredentialSource::File(path.into()));
        let mask = mask_of(reader, entry, "path", source.ok_or("it is no single file"));
        let rule = if mask.is_some() { MASK_RULE } else { "credentials" };
        let rules = path_rules(reader, format!("{rule}: {path}"), path, entry);
        self.restrictions.deny.reads.list_mut().extend(rules);
        self.widenings.masks.extend(mask);
    }

    fn read_credential_variable(&mut self, reader: &mut Reader<'_>, entry: &Node) {
        let Some(name) = subject_of(reader, entry, "envVars", "name") else { return };
        if name.contains(['*', '$', '%', '=', ',', ' ']) {
            let message = format!(
                "no variable is named {name:?}; write one plain name, such as API_KEY, in each entry"
            );
            reader.note(Misleading, entry, message);
        }
        let source = CredentialSource::Variable(name.into());
        let source = if AWS_VARIABLES.contains(&name) { Err(NO_SIGNING) } else { Ok(source) };
        match mask_of(reader, entry, "name", source) {
            Some(mask) => {
                self.restrictions.masked_env.push(name.into());
                self.widenings.masks.push(mask);
            }
            None => self.restrictions.withheld_env.push(name.into()),
        }
    }
}

fn subject_of<'n>(
    reader: &mut Reader<'_>,
    entry: &'n Node,
    list: &str,
    field: &str,
) -> Option<&'n str> {
    let name = entry.get(field).and_then(Node::text);
    if name.is_none() {
        let message = format!("each entry of credentials.{list} needs a {field}");
        reader.note(BrokenRestriction, entry, message);
    }
    name
}

/// `None` if the entry is a deny, or has to count as one.
fn mask_of(
    reader: &mut Reader<'_>,
    entry: &Node,
    field: &str,
    source: Result<CredentialSource, &str>,
) -> Option<Mask> {
    let name = entry.get(field)?.text()?;
    let (kind, message) = match entry.get("mode").map(Node::text) {
        None | Some(Some("deny")) => return None,
        Some(Some("mask")) => match read_mask(reader.file, entry, field, source) {
            Ok(mask) => return Some(mask),
            Err(why) => {
                (NotEnforced, format!("cannot mask {name:?}, so commands do not get it: {why}"))
            }
        },
        Some(_) => (
            Misleading,
            format!("the mode of {name:?} is neither deny nor mask, and counts as deny"),
        ),
    };
    reader.note(kind, entry, message);
    None
}

fn read_mask(
    settings: &str,
    entry: &Node,
    field: &str,
    source: Result<CredentialSource, &str>,
) -> Result<Mask, String> {
    if ["decode", "maskClaims"].iter().any(|key| entry.get(key).is_some()) {
        return Err("toolcell does not make up JWTs or their claims".into());
    }
    // A misspelt injectHosts would send it to every allowed domain.
    Entry::read(entry, field, MASK_FIELDS).flaw.map_or(Ok(()), Err)?;
    let extract = entry.get("extract").and_then(Node::text);
    extract.map(extraction).transpose().map_err(|why| format!("extract is not valid, as {why}"))?;
    let host = |text: &str| match HostPattern::parse(text) {
        Ok(pattern) if !pattern.domain.is_for_every_host() => Ok((text.trim().into(), pattern)),
        _ => Err(format!("{:?} in injectHosts names no host", redact(text))),
    };
    let hosts = entry.get("injectHosts").map(|it| it.all_texts().into_iter().map(host).collect());
    Ok(Mask {
        source: source?,
        settings: settings.into(),
        extract: extract.map(Into::into),
        on_no_match: match entry.get("onExtractNoMatch").and_then(Node::text) {
            Some("deny") => OnNoMatch::Deny,
            Some("error") => OnNoMatch::Error,
            _ => OnNoMatch::Warn,
        },
        masks_duplicates: entry.get("maskDuplicates").is_some_and(Node::is_set),
        hosts: Option::transpose(hosts).map_err(|why: String| why)?,
    })
}
