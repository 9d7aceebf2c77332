//! Text patterns in which `*` stands for anything.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Wildcard {
    /// The text before the first star.
    start: String,
    /// The text after each star.
    after_stars: Vec<String>,
}

impl Wildcard {
    /// `\*` is a plain star.
    pub fn new(pattern: &str) -> Self {
        let mut parts = vec![String::new()];
        for piece in pattern.split_inclusive('*') {
            let last = parts.len() - 1;
            match (piece.strip_suffix("\\*"), piece.strip_suffix('*')) {
                (Some(text), _) => parts[last].extend([text, "*"]),
                (None, Some(text)) => {
                    parts[last].push_str(text);
                    parts.push(String::new());
                }
                (None, None) => parts[last].push_str(piece),
            }
        }
        Self { start: parts.remove(0), after_stars: parts }
    }

    pub fn is_exact(&self) -> bool {
        self.after_stars.is_empty()
    }

    /// The text before the first star, and then the text after each.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        [&self.start].into_iter().chain(&self.after_stars).map(String::as_str)
    }

    /// Takes time linear in `text`: the earliest place for each part is never a wrong one.
    pub fn matches(&self, text: &str) -> bool {
        let Some(rest) = text.strip_prefix(&self.start) else { return false };
        let Some((end, middle)) = self.after_stars.split_last() else { return rest.is_empty() };
        // Comparing one byte is much cheaper than calling out to compare all.
        if end.as_bytes().last().is_some_and(|last| Some(last) != rest.as_bytes().last()) {
            return false;
        }
        let rest = rest.strip_suffix(end);
        rest.and_then(|rest| {
            middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
    }
}

/// The pattern of a `Bash(...)` rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CommandPattern(Wildcard);

impl CommandPattern {
    pub fn new(pattern: &str) -> Self {
        let spelled_out =
            pattern.strip_suffix(":*").map(|prefix| format!("{} *", prefix.trim_end()));
        Self(Wildcard::new(spelled_out.as_deref().unwrap_or(pattern)))
    }

    pub fn is_exact(&self) -> bool {
        self.0.is_exact()
    }

    pub fn matches(&self, command: &str) -> bool {
        let Wildcard { start, after_stars } = &self.0;
        // Most rules are for another program, and their first byte says so.
        if start.as_bytes().first().is_some_and(|first| Some(first) != command.as_bytes().first()) {
            return false;
        }
        // `ls *` also stands for `ls` alone.
        self.0.matches(command)
            || (after_stars == &[""] && start.strip_suffix(' ') == Some(command))
    }

    /// Whether its first word is `program`, with or without a star after it.
    pub fn names_program(&self, program: &str) -> bool {
        self.0.start.split(' ').next() == Some(program)
    }

    /// Whether this matches all that `other` does. It may miss that it does, but never claims it wrongly.
    pub fn covers(&self, other: &Self) -> bool {
        let Wildcard { start, after_stars } = &other.0;
        // No pattern holds a NUL, so only a star can match one.
        let general =
            after_stars.iter().fold(start.clone(), |text, part| format!("{text}\0{part}"));
        let bare = start.strip_suffix(' ').filter(|_| after_stars == &[""]);
        self.matches(&general) && bare.is_none_or(|bare| self.matches(bare))
    }
}
