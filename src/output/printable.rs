//! Text from files and commands stays text. Printed raw, it could steer a terminal, hide or reorder
//! what a reader sees, or pass for a CI runner's command.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// Controls, and what is not drawn: direction marks, zero-width characters, tags and the like.
static UNSEEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]").expect("it is valid")
});

/// `text` on one line, with such characters as `\n` or `\u{202e}`.
pub fn printable(text: &str) -> String {
    escaped(text, |character| match character {
        '#' | ':' => character.escape_unicode().to_string(),
        _ => character.escape_default().to_string(),
    })
}

/// `value` on one line, with such characters as `\u202e`, so that it parses to the same value.
pub fn printable_json(value: &Value) -> String {
    // Outside its strings, compact JSON has nothing to escape.
    escaped(&value.to_string(), |character| {
        character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
    })
}

fn escaped(text: &str, escape: fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let is_unseen = character.is_control()
            || (!character.is_ascii() && UNSEEN.is_match(character.encode_utf8(&mut [0; 4])));
        if is_unseen || starts_a_command(text.split_at(at)) {
            safe.push_str(&escape(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Runners obey `##[error]`, `##vso[` and `##teamcity[` anywhere in a line, and `::warning::` at its
/// start, where a log viewer's wrapping may bring any word. `std::io` is left alone.
fn starts_a_command((before, rest): (&str, &str)) -> bool {
    let is_letter = |character: char| character.is_ascii_alphabetic();
    match rest.split_at_checked(2) {
        Some(("##", name)) => name.trim_start_matches(is_letter).starts_with('['),
        Some(("::", name)) => {
            before.trim_end().is_empty()
                || (name.starts_with(is_letter)
                    && before.ends_with([' ', '"', '\'', '`', '(', '/']))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ODD: &str =
        "::a::b ###[c] ##vso[d] \u{202e}\u{200b}\u{feff}\u{e0041}\u{3164}\u{85}\x1b\n";

    #[test]
    fn what_could_act_or_hide_is_escaped() {
        assert_eq!(
            printable(ODD),
            r"\u{3a}:a::b #\u{23}#[c] \u{23}#vso[d] \u{202e}\u{200b}\u{feff}\u{e0041}\u{3164}\u{85}\u{1b}\n"
        );
        let plain = "std::io [::1] ## title café 日本語 😀 ‰";
        assert_eq!(printable(plain), plain);
    }

    #[test]
    fn json_keeps_its_value() {
        let value = serde_json::json!({ ODD: [format!("\\{ODD}")] });
        let text = printable_json(&value);
        assert!(text.is_ascii() && !text.contains("##["), "{text}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
