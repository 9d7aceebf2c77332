//! Keeps the values of a cell's secrets out of all that it reports.
//!
//! This guards against accidents, such as a build that prints its environment. A command that wants to
//! get a secret out can encode it in a way that is not looked for.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;

use crate::model::{Change, Content, Denial, Error, ToolResult};

/// A shorter value would be found all over ordinary output.
const MIN_BYTES: usize = 4;
/// A line of a longer secret, such as a key file, counts by itself from this length on.
const MIN_LINE_BYTES: usize = 8;

/// Replaces secret values with `[redacted:NAME]`.
#[derive(Clone, Debug, Default)]
pub struct Redactor(Option<Arc<Patterns>>);

struct Patterns {
    finder: AhoCorasick,
    /// Each form of a secret, with its marker.
    forms: Vec<(String, String)>,
}

impl std::fmt::Debug for Patterns {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("[redacted]")
    }
}

/// Redacts a stream, in which a secret may arrive in pieces.
#[derive(Debug)]
pub struct RedactingStream {
    redactor: Redactor,
    held: Vec<u8>,
}

/// The ways in which `value` may be written, in a fixed order. Those that are too short to count are empty.
fn forms_of(value: &str) -> Vec<String> {
    let in_json = Value::from(value).to_string();
    let in_url = |plain: &[u8]| -> String {
        let encoded = value.bytes().map(|byte| match byte {
            _ if byte.is_ascii_alphanumeric() || plain.contains(&byte) => char::from(byte).into(),
            _ => format!("%{byte:02X}"),
        });
        encoded.collect()
    };
    // Whole groups only, since those at the ends depend on what is around, such as a user's name.
    let in_base64 = |skipped: usize| {
        let rest = &value.as_bytes()[skipped..];
        STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3])
    };
    let in_urls = [
        in_url(b"-_.~"),
        in_url(b"-_.~").replace("%20", "+"),
        in_url(b"-_.~/"),
        in_url(b"-_.~!*'()"),
    ];
    let whole = [value.into(), in_json[1..in_json.len() - 1].into()].into_iter().chain(in_urls);
    // In lower case is how it would show in a host's name.
    let lines = value.lines().map(|line| line.trim().to_owned());
    let parts = [0, 1, 2].map(in_base64).into_iter().chain([value.to_lowercase()]).chain(lines);
    let parts = parts.map(|part| if part.len() >= MIN_LINE_BYTES { part } else { String::new() });
    whole.chain(parts).collect()
}

impl Redactor {
    pub(crate) fn new(secrets: &BTreeMap<String, String>) -> Result<Self, Error> {
        let invalid = |cause| Error::InvalidOption { name: "secrets", cause };
        let mut forms = Vec::new();
        for (name, value) in secrets.iter().filter(|(_, value)| !value.is_empty()) {
            if value.len() < MIN_BYTES {
                return Err(invalid(format!(
                    "{name} is shorter than {MIN_BYTES} bytes, too short to redact; pass it as a plain variable"
                )));
            }
            forms.extend(
                forms_of(value).into_iter().map(|form| (form, format!("[redacted:{name}]"))),
            );
        }
        Self::replacing(forms).map_err(|error| invalid(error.to_string()))
    }

    /// Each form of `real`, with the same form of `placeholder`, which is as long. So no length changes.
    pub(crate) fn swaps(placeholder: &str, real: &str) -> impl Iterator<Item = (String, String)> {
        let ours = forms_of(placeholder).into_iter().chain(std::iter::repeat(String::new()));
        forms_of(real).into_iter().zip(ours).map(|(form, ours)| {
            let padded = ours.chars().chain(std::iter::repeat('x')).take(form.len()).collect();
            (form, padded)
        })
    }

    /// Replaces the first text of each pair with the second.
    pub(crate) fn replacing(mut forms: Vec<(String, String)>) -> Result<Self, BuildError> {
        forms.retain(|(form, _)| !form.is_empty());
        forms.sort_by(|(one, _), (other, _)| one.cmp(other));
        forms.dedup_by(|(one, _), (other, _)| one == other);
        if forms.is_empty() {
            return Ok(Self(None));
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(forms.iter().map(|(form, _)| form))?;
        Ok(Self(Some(Arc::new(Patterns { finder, forms }))))
    }

    /// Whether there is anything to redact.
    pub fn is_active(&self) -> bool {
        self.0.is_some()
    }

    /// `text` without any secret.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(patterns) = self.0.as_ref().filter(|patterns| patterns.finder.is_match(text))
        else {
            return text.into();
        };
        String::from_utf8_lossy(&patterns.replace(text.as_bytes(), text.len()).0)
            .into_owned()
            .into()
    }

    /// A redactor for one stream.
    pub fn stream(&self) -> RedactingStream {
        RedactingStream { redactor: self.clone(), held: Vec::new() }
    }

    /// The marker that `text` holds, if it was copied from redacted output.
    pub(crate) fn marker_in(&self, text: &[u8]) -> Option<&str> {
        let mut markers = self.0.as_ref()?.forms.iter().map(|(_, marker)| marker.as_str());
        markers.find(|marker| memchr::memmem::find(text, marker.as_bytes()).is_some())
    }

    /// How far a secret can reach beyond a piece of a file.
    pub(crate) fn reach(&self) -> u64 {
        self.0.as_ref().map_or(0, |patterns| patterns.finder.max_pattern_len() as u64)
    }

    /// `window[piece]` without any secret. One that crosses a border belongs to the piece that it starts in.
    pub(crate) fn redact_piece(&self, mut window: Vec<u8>, piece: Range<usize>) -> Vec<u8> {
        let Some(patterns) = &self.0 else {
            window.truncate(piece.end);
            return window;
        };
        let (_, start) = patterns.replace(&window, piece.start.min(window.len()));
        patterns.replace(&window[start..], piece.end.min(window.len()).saturating_sub(start)).0
    }

    pub(crate) fn clean(&self, text: &mut String) {
        if let Cow::Owned(redacted) = self.redact(text) {
            *text = redacted;
        }
    }

    pub(crate) fn clean_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.clean(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.clean_json(field)),
            _ => {}
        }
    }

    pub(crate) fn clean_report(&self, denials: &mut [Denial], changes: &mut [Change]) {
        let in_denials = denials
            .iter_mut()
            .flat_map(|denial| [&mut denial.target, &mut denial.reason, &mut denial.hint]);
        for text in in_denials.chain(changes.iter_mut().map(|change| &mut change.path)) {
            self.clean(text);
        }
    }

    pub(crate) fn clean_result(&self, result: &mut ToolResult) {
        for block in &mut result.content {
            if let Content::Text { text } = block {
                self.clean(text);
            }
        }
        self.clean_json(&mut result.data);
        self.clean_report(&mut result.denials, &mut result.changes);
    }
}

impl Patterns {
    /// Redacts what starts before `limit`, and returns that with the number of bytes that it took.
    fn replace(&self, bytes: &[u8], limit: usize) -> (Vec<u8>, usize) {
        let (mut redacted, mut taken) = (Vec::with_capacity(limit), 0);
        for found in self.finder.find_iter(bytes).take_while(|found| found.start() < limit) {
            redacted.extend(&bytes[taken..found.start()]);
            redacted.extend(self.forms[found.pattern()].1.bytes());
            taken = found.end();
        }
        redacted.extend(bytes.get(taken..limit).unwrap_or_default());
        (redacted, taken.max(limit))
    }

    /// Where the end of `bytes` could be the start of a secret.
    fn undecided_from(&self, bytes: &[u8]) -> usize {
        let could_start = |&start: &usize| {
            let rest = &bytes[start..];
            let mut forms = self.forms.iter().map(|(form, _)| form.as_bytes());
            forms
                .any(|form| form[0] == rest[0] && form.len() > rest.len() && form.starts_with(rest))
        };
        (bytes.len().saturating_sub(self.finder.max_pattern_len())..bytes.len())
            .find(could_start)
            .unwrap_or(bytes.len())
    }
}

impl RedactingStream {
    /// What can be passed on so far.
    pub fn push<'a>(&mut self, bytes: impl Into<Cow<'a, [u8]>>) -> Cow<'a, [u8]> {
        let bytes = bytes.into();
        let is_affected = |patterns: &&Arc<Patterns>| {
            !self.held.is_empty()
                || patterns.undecided_from(&bytes) < bytes.len()
                || patterns.finder.is_match(&*bytes)
        };
        let Some(patterns) = self.redactor.0.as_ref().filter(is_affected) else { return bytes };
        self.held.extend_from_slice(&bytes);
        let (redacted, taken) = patterns.replace(&self.held, patterns.undecided_from(&self.held));
        self.held.drain(..taken);
        redacted.into()
    }

    /// What is held back, since it could be the start of a secret.
    pub(crate) fn held(&self) -> &[u8] {
        &self.held
    }

    /// What was held back, once the stream has ended.
    pub fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        let Some(patterns) = &self.redactor.0 else { return Vec::new() };
        patterns.replace(&held, held.len()).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_or_a_file_is_redacted_alike_wherever_it_is_cut() {
        let secrets = [("A", "made-up"), ("B", "made-up-longer")]
            .map(|(name, value)| (name.into(), value.into()));
        let redactor = Redactor::new(&secrets.into()).unwrap();
        let text = b"mmade-up made-up-longer made-up-long made-";
        for size in 1..=text.len() {
            let mut stream = redactor.stream();
            let mut seen: Vec<u8> =
                text.chunks(size).flat_map(|chunk| stream.push(chunk).into_owned()).collect();
            seen.extend(stream.finish());
            assert_eq!(seen, b"m[redacted:A] [redacted:B] [redacted:A]-long made-");
            let pieces = (0..text.len())
                .step_by(size)
                .flat_map(|start| redactor.redact_piece(text.into(), start..start + size));
            assert_eq!(Vec::from_iter(pieces), seen);
        }
    }
}
