//! Recognises credentials that are written out.

use std::ops::Range;

/// How well-known tokens start, and the least number of characters that follow.
const TOKEN_PREFIXES: [(&str, usize); 17] = [
    ("sk-", 20),
    ("sk_live_", 16),
    ("rk_live_", 16),
    ("ghp_", 20),
    ("gho_", 20),
    ("ghu_", 20),
    ("ghs_", 20),
    ("ghr_", 20),
    ("github_pat_", 20),
    ("glpat-", 16),
    ("xoxb-", 16),
    ("xoxp-", 16),
    ("AKIA", 16),
    ("AIza", 30),
    ("npm_", 30),
    ("hf_", 30),
    ("eyJ", 40),
];
const SECRET_WORDS: [&str; 8] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "APIKEY", "KEY", "AUTHORIZATION", "PAT"];

/// The start of a token that says what kind it is, and that its programs may check.
pub(crate) fn public_start_of(token: &str) -> &'static str {
    let longer = ["sk-ant-api03-", "sk-ant-oat01-", "sk-proj-", "pypi-"];
    let mut starts = longer.into_iter().chain(TOKEN_PREFIXES.map(|(start, _)| start));
    starts.find(|start| token.starts_with(start)).unwrap_or_default()
}

/// Whether a variable, key or flag of this name holds a secret, as `GITHUB_TOKEN` and `apiKey` do.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let camel_hump = name.rfind(char::is_uppercase).filter(|_| name.ends_with(char::is_lowercase));
    let last_word = name[camel_hump.unwrap_or(0)..].rsplit(['_', '-']).next().unwrap_or_default();
    // The long words are unmistakable even with letters before them, as in `PGPASSWORD`.
    SECRET_WORDS.iter().any(|word| {
        word.eq_ignore_ascii_case(last_word) || (word.len() > 3 && last_word.ends_with(word))
    })
}

/// Whether a value is the thing itself, and not a reference, a path or a placeholder.
pub(crate) fn is_literal(value: &str) -> bool {
    let value = value.strip_prefix("Bearer ").unwrap_or(value);
    let lower = value.to_ascii_lowercase();
    value.len() >= 8
        && !value.starts_with(['/', '~', '.', '<', '-'])
        && !value.contains(['$', '*', '{'])
        && !["your", "xxxx", "changeme", "placeholder"].iter().any(|sign| lower.contains(sign))
}

/// Where `text` holds a known token, a password in a URL, or a value given to a secret's name.
pub(crate) fn find(text: &str) -> Vec<Range<usize>> {
    if text.contains("PRIVATE KEY-----") {
        return std::iter::once(0..text.len()).collect();
    }
    find_words(text)
}

fn find_words(text: &str) -> Vec<Range<usize>> {
    let is_separator =
        |character: char| character.is_whitespace() || "\"'`=:,;()@&?".contains(character);
    let mut found = Vec::new();
    let (mut start, mut previous) = (0, "");
    let mut is_assigned = false;
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        if !word.is_empty() {
            let is_url_password =
                piece.ends_with('@') && previous.starts_with("//") && !word.contains(['$', '/']);
            let is_named = previous == "Bearer"
                || (is_secret_name(previous) && (is_assigned || previous.starts_with("--")));
            if is_token(word) || is_url_password || (is_named && is_literal(word)) {
                found.push(start..start + word.len());
            }
            previous = word;
            is_assigned = false;
        }
        // The sign may come after a quote or a space, as in JSON.
        is_assigned |= piece.ends_with(['=', ':']);
        start += piece.len();
    }
    found
}

fn is_token(word: &str) -> bool {
    TOKEN_PREFIXES.iter().any(|(prefix, least)| {
        let body = word.strip_prefix(prefix).unwrap_or_default();
        body.bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
            .count()
            >= *least
    })
}

pub(crate) fn redact(text: &str) -> String {
    replace(text, find(text))
}

/// `text` without what looks like a token or a password. Only single words go, so that no command can
/// hide from a log by looking like a secret.
pub fn redact_tokens(text: &str) -> String {
    replace(text, find_words(text))
}

fn replace(text: &str, secrets: Vec<Range<usize>>) -> String {
    let mut redacted = String::with_capacity(text.len());
    let mut taken = 0;
    for secret in
        secrets.into_iter().filter(|secret| !text[secret.clone()].starts_with("[redacted"))
    {
        redacted.extend([&text[taken..secret.start], "[secret]"]);
        taken = secret.end;
    }
    redacted + &text[taken..]
}
