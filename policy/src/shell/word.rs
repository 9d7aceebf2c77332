//! One word of a command, with its quotes removed.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Word {
    /// As it was written.
    pub raw: String,
    /// Without quotes. Expansions stay as they were written.
    pub text: String,
    /// Its value depends on a variable, a substitution or braces.
    pub expands: bool,
    /// It has an unquoted `*`, `?` or `[`.
    pub globs: bool,
}

impl Word {
    pub fn new(raw: &str) -> Self {
        let mut word =
            Self { raw: raw.into(), text: String::with_capacity(raw.len()), ..Self::default() };
        let mut characters = raw.chars().peekable();
        let mut quote = None;
        while let Some(character) = characters.next() {
            match (quote, character) {
                (Some(open), _) if character == open => quote = None,
                (Some('\''), _) => word.text.push(character),
                (None, '\'' | '"') => quote = Some(character),
                (_, '\\') => match characters.next() {
                    Some('\n') => {}
                    Some(next) if quote.is_none() || "$`\"\\".contains(next) => {
                        word.text.push(next);
                    }
                    next => word.text.extend(['\\'].into_iter().chain(next)),
                },
                (None, '$') if characters.next_if_eq(&'\'').is_some() => {
                    let mut quoted = String::new();
                    take_ansi_c(&mut characters, &mut quoted);
                    // Bash drops the rest of it after a NUL.
                    word.text.extend(quoted.split('\0').next());
                }
                (None, '$') if characters.peek() == Some(&'"') => {}
                _ => {
                    let is_bare = quote.is_none();
                    let starts_braces =
                        is_bare && character == '{' && characters.peek() != Some(&'}');
                    let starts_variable = character == '$'
                        && characters
                            .peek()
                            .is_some_and(|next| !next.is_whitespace() && *next != '"');
                    word.expands |= starts_variable
                        || starts_braces
                        || character == '`'
                        || (is_bare && character == '(');
                    word.globs |= is_bare && "*?[".contains(character);
                    word.text.push(character);
                }
            }
        }
        word
    }

    /// A word that no shell will look at again.
    pub fn exact(text: &str) -> Self {
        Self { raw: text.into(), text: text.into(), ..Self::default() }
    }

    /// Many words as one, which reads the same in a command's spellings and takes far less room.
    pub(super) fn folded<'a>(raw_words: impl Iterator<Item = &'a str>) -> Self {
        let mut all = Self::default();
        for word in raw_words.map(Self::new) {
            let space = if all.raw.is_empty() { "" } else { " " };
            all.raw.extend([space, &word.raw]);
            all.text.extend([space, &word.text]);
            all.expands |= word.expands;
            all.globs |= word.globs;
        }
        all
    }

    pub fn is_fixed(&self) -> bool {
        !self.expands && !self.globs
    }

    /// The program that this word names, without its folder.
    pub fn program(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }
}

/// The rest of `$'...'`.
fn take_ansi_c(characters: &mut std::iter::Peekable<std::str::Chars<'_>>, text: &mut String) {
    while let Some(character) = characters.next().filter(|character| *character != '\'') {
        if character != '\\' {
            text.push(character);
            continue;
        }
        let (radix, most_digits) = match characters.next_if(|next| !next.is_digit(8)) {
            None => (8, 3),
            Some('x') => (16, 2),
            Some('u') => (16, 4),
            Some('U') => (16, 8),
            Some(other) => {
                let named =
                    "n\nt\tr\r".as_bytes().chunks(2).find(|pair| char::from(pair[0]) == other);
                text.push(named.map_or(other, |pair| pair[1].into()));
                continue;
            }
        };
        let digits: String = std::iter::from_fn(|| characters.next_if(|next| next.is_digit(radix)))
            .take(most_digits)
            .collect();
        text.extend(u32::from_str_radix(&digits, radix).ok().and_then(char::from_u32));
    }
}

pub(crate) fn join<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().collect::<Vec<_>>().join(" ")
}
