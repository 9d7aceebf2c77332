//! Masked credentials: what a cell holds in place of each, and which hosts get the real value.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;

use crate::network::{Destination, HostPattern};
use crate::secrets::public_start_of;

/// A shorter value would be found all over a host's replies.
const MIN_BYTES: usize = 4;
/// From this length on, a value is masked wherever it stands in its file.
const UNMISTAKABLE_BYTES: usize = 8;
/// Tells a reader what it is looking at, where there is room.
const MARK: &str = "masked";
const MIN_MADE_UP_LETTERS: usize = 10;

/// The settings about credentials, and about ending TLS for them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Credentials {
    /// Highest first.
    pub masks: Vec<Mask>,
    /// Whether real values also go into plain HTTP.
    pub allows_plaintext: bool,
    /// `sandbox.network.tlsTerminate`.
    pub tls: Option<TlsSettings>,
}

/// `sandbox.network.tlsTerminate`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsSettings {
    /// The files with the certificate and the key of the authority to sign with.
    pub authority: Option<[PathBuf; 2]>,
    /// Files with more certificates to trust.
    pub extra_roots: Vec<PathBuf>,
    /// Whether TLS is ended only for hosts with a credential, or with a rule on their requests.
    pub only_where_needed: bool,
    pub(crate) excluded: Vec<HostPattern>,
}

impl TlsSettings {
    /// Whether connections to this host are left untouched.
    pub fn excludes(&self, to: &Destination) -> bool {
        self.excluded.iter().any(|pattern| pattern.allows(to))
    }
}

/// Where a credential is kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CredentialSource {
    /// In the variable of this name.
    Variable(String),
    /// In this file.
    File(PathBuf),
}

impl fmt::Display for CredentialSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => name.fmt(formatter),
            Self::File(path) => path.display().fmt(formatter),
        }
    }
}

/// What `onExtractNoMatch` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnNoMatch {
    /// Leave it as it would be without the entry, with a warning.
    Warn,
    /// Keep it from the cell.
    Deny,
    /// Fail the open.
    Error,
}

/// An entry of `sandbox.credentials` with the mode `mask`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mask {
    /// What is masked.
    pub source: CredentialSource,
    /// The settings that hold the entry.
    pub settings: String,
    /// A JavaScript regular expression, whose first group is the secret.
    pub(crate) extract: Option<String>,
    pub(crate) on_no_match: OnNoMatch,
    pub(crate) masks_duplicates: bool,
    /// With the text of each. `None` until the allowed domains have been filled in.
    pub(crate) hosts: Option<Vec<(String, HostPattern)>>,
}

/// A text with placeholders in it.
#[non_exhaustive]
pub struct Masked {
    /// What the cell gets.
    pub text: String,
    /// Each placeholder, with the real value. The two have the same length in bytes.
    pub values: Vec<(String, String)>,
}

/// Why a text cannot be masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MaskError {
    /// `extract` finds nothing.
    #[error("its extract pattern matches nothing")]
    NoMatch(OnNoMatch),
    /// A value could not be told from ordinary text.
    #[error("the value in its line {line} is shorter than {MIN_BYTES} bytes")]
    TooShort {
        /// From 1.
        line: usize,
    },
}

impl Mask {
    /// Whether requests to this host get the real value.
    pub fn is_for(&self, to: &Destination) -> bool {
        self.hosts.iter().flatten().any(|(_, pattern)| pattern.allows(to))
    }

    /// Those hosts, as they were written.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().flatten().map(|(text, _)| text.as_str())
    }

    /// Whether the whole variable or file is the secret.
    pub fn is_whole(&self) -> bool {
        self.extract.is_none()
    }

    /// Puts a placeholder in place of each secret in `text`. `earlier` are the placeholders that other
    /// entries have put there, which stay as they are.
    pub fn apply(&self, text: &str, earlier: &[&str]) -> Result<Masked, MaskError> {
        let mut masked = Masked { text: text.into(), values: Vec::new() };
        for place in self.places_in(text) {
            let real = &text[place.clone()];
            if earlier.contains(&real) {
                continue;
            } else if real.len() < MIN_BYTES {
                let line = text[..place.start].matches('\n').count() + 1;
                return Err(MaskError::TooShort { line });
            }
            let known = masked.values.iter().position(|(_, other)| other == real);
            let number = known.unwrap_or(masked.values.len());
            let placeholder = placeholder_for(real, (&self.source, &self.extract, number));
            masked.text.replace_range(place, &placeholder);
            masked.values.extend(known.is_none().then(|| (placeholder, real.into())));
        }
        for (placeholder, real) in &masked.values {
            if self.masks_duplicates || real.len() >= UNMISTAKABLE_BYTES {
                masked.text = masked.text.replace(real, placeholder);
            }
        }
        if masked.values.is_empty() {
            Err(MaskError::NoMatch(self.on_no_match))
        } else {
            Ok(masked)
        }
    }

    /// Without the line end and the byte order mark that an editor may have added.
    fn places_in(&self, text: &str) -> Vec<Range<usize>> {
        let trimmed = |place: Range<usize>| {
            let is_padding = |letter: char| letter.is_whitespace() || letter == '\u{feff}';
            let rest = text[place.clone()].trim_start_matches(is_padding);
            let start = place.end - rest.len();
            start..start + rest.trim_end_matches(is_padding).len()
        };
        let Some(pattern) = &self.extract else { return vec![trimmed(0..text.len())] };
        let start = text.len() - text.trim_start_matches('\u{feff}').len();
        let Ok(pattern) = extraction(pattern) else { return Vec::new() };
        let found = pattern.find_iter(&text[start..]).filter_map(|found| found.group(1));
        let places = found.map(|place| trimmed(start + place.start..start + place.end));
        places.filter(|place| !place.is_empty()).collect()
    }
}

/// `^` and `$` stand for the ends of a line. The error is the end of a sentence.
pub(crate) fn extraction(pattern: &str) -> Result<regress::Regex, String> {
    let regex = regress::Regex::with_flags(pattern, "m").map_err(|error| error.to_string())?;
    // With an empty alternative it matches anything, and so shows its groups.
    let probe = regress::Regex::new(&format!("|{pattern}")).ok().and_then(|probe| probe.find(""));
    let has_group = probe.is_some_and(|found| !found.captures.is_empty());
    has_group.then_some(regex).ok_or_else(|| "it has no group".into())
}

/// As long as `real`, so that no length changes on the way. It is made from `seed` alone, so it tells
/// nothing of the value, and a copy that a tool has saved still works in the next cell.
fn placeholder_for(real: &str, seed: impl Hash) -> String {
    const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    let mut text = String::new();
    for part in [public_start_of(real), MARK] {
        if text.len() + part.len() + MIN_MADE_UP_LETTERS <= real.len() {
            text.push_str(part);
        }
    }
    let mut hasher = DefaultHasher::new();
    while text.len() < real.len() {
        seed.hash(&mut hasher);
        text.push(LETTERS[(hasher.finish() % LETTERS.len() as u64) as usize].into());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(extract: Option<&str>) -> Mask {
        Mask {
            source: CredentialSource::Variable("TOKEN".into()),
            settings: String::new(),
            extract: extract.map(Into::into),
            on_no_match: OnNoMatch::Deny,
            masks_duplicates: false,
            hosts: None,
        }
    }

    #[test]
    fn a_placeholder_keeps_the_length_and_the_public_start_and_nothing_else() {
        let [one, other] = ["ghp_made0up0made0up0made0up", "ghp_another0value0as0long00"]
            .map(|real| mask(None).apply(real, &[]).unwrap().text);
        assert_eq!((&one, one.len()), (&other, 27));
        assert!(one.starts_with("ghp_masked"));
    }

    #[test]
    fn a_file_as_people_save_it_gives_the_same_secret() {
        for (extract, clean) in [(None, "made-up-é"), (Some("^token=([^\\n]*)"), "token=made-up-é")]
        {
            let plain = mask(extract).apply(clean, &[]).unwrap();
            let saved = mask(extract).apply(&format!("\u{feff}{clean}\r\n"), &[]).unwrap();
            assert_eq!((&saved.values, saved.values[0].1.as_str()), (&plain.values, "made-up-é"));
            assert_eq!(saved.text, format!("\u{feff}{}\r\n", plain.text));
        }
    }

    #[test]
    fn each_match_and_each_copy_is_masked() {
        let masked =
            mask(Some("=(.*)")).apply("a=first-one\nb=second\nc=first-one\n# first-one\nd=", &[]);
        let Masked { text, values } = masked.unwrap();
        let [(first, _), (second, _)] = &values[..] else { panic!("{text}") };
        assert_eq!(text, format!("a={first}\nb={second}\nc={first}\n# {first}\nd="));
        assert_eq!(
            mask(Some("(x)y")).apply("z", &[]).err(),
            Some(MaskError::NoMatch(OnNoMatch::Deny))
        );
        assert_eq!(mask(None).apply("abc", &[]).err(), Some(MaskError::TooShort { line: 1 }));
        assert!(extraction("no group").is_err() && extraction("(").is_err());
    }
}
