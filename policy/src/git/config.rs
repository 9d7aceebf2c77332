//! Reads a config file to the very bytes that git reads. A guard is only as good as that agreement, so
//! the tests compare this with `git config --list -z` on generated files.

/// One setting, as `git config --list` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GitEntry {
    /// Section, any subsection, and key, joined by dots. All but a quoted subsection is in lower case.
    pub name: Vec<u8>,
    /// `None` for a key without `=`, which means true.
    pub value: Option<Vec<u8>>,
}

/// One `key = value`, as text. [`GitEntry`] has the exact bytes.
#[derive(Debug, PartialEq, Eq)]
pub struct GitSetting {
    /// In lower case.
    pub section: String,
    /// As it was written.
    pub subsection: Option<String>,
    /// In lower case.
    pub key: String,
    /// Without its quotes.
    pub value: String,
}

impl GitEntry {
    /// Section, subsection and key. git splits a name at its first and last dot, however it was written.
    pub fn parts(&self) -> (&[u8], Option<&[u8]>, &[u8]) {
        let dots = || self.name.iter().enumerate().filter(|(_, byte)| **byte == b'.');
        match dots().next().zip(dots().next_back()) {
            Some(((first, _), (last, _))) => {
                (&self.name[..first], self.name.get(first + 1..last), &self.name[last + 1..])
            }
            None => (&[], None, &self.name),
        }
    }

    /// Whether it has one of these names, which are apart by white space and in lower case. `*` stands
    /// for any subsection or key, as in `remote.*.url` and `color.*`.
    pub fn is_one_of(&self, names: &str) -> bool {
        let (section, subsection, key) = self.parts();
        let mut rests = names.split_whitespace().filter_map(|name| {
            name.as_bytes().strip_prefix(section).and_then(|rest| rest.strip_prefix(b"."))
        });
        rests.any(|rest| {
            let (middle, last) = match rest.iter().position(|&byte| byte == b'.') {
                Some(dot) => (Some(&rest[..dot]), &rest[dot + 1..]),
                None => (None, rest),
            };
            (middle == subsection || (middle == Some(b"*") && subsection.is_some()))
                && (last == key || last == b"*")
        })
    }
}

/// The settings of one file, without following its includes. `None` if git would refuse it, and for a
/// file with a NUL, at which git cuts names and values short.
pub fn parse_git_entries(bytes: &[u8]) -> Option<Vec<GitEntry>> {
    if bytes.contains(&0) {
        return None;
    }
    let mut input = Input(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes));
    let (mut entries, mut header, mut room) = (Vec::new(), Vec::new(), MAX_NAME_BYTES);
    while let Some(&next) = input.0.first() {
        match next {
            b'#' | b';' => while input.next() != b'\n' {},
            b'[' => header = input.header()?,
            _ if is_space(next) => drop(input.next()),
            _ if next.is_ascii_alphabetic() => {
                room = room.checked_sub(header.len())?;
                entries.push(input.entry(header.clone())?);
            }
            _ => return None,
        }
    }
    Some(entries)
}

/// As [`parse_git_entries`], with U+FFFD for what is not UTF-8.
pub fn parse_git_config(bytes: &[u8]) -> Option<Vec<GitSetting>> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let setting = |entry: GitEntry| {
        let (section, subsection, key) = entry.parts();
        GitSetting {
            section: text(section),
            subsection: subsection.map(text),
            key: text(key),
            value: entry.value.as_deref().map_or("true".into(), text),
        }
    };
    Some(parse_git_entries(bytes)?.into_iter().map(setting).collect())
}

/// Each key repeats its header, so a small file could otherwise take any amount of memory.
const MAX_NAME_BYTES: usize = 32 << 20;

/// git's own idea, which is narrower than C's.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

fn is_in_key(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    /// CRLF reads as a newline, and so does the end.
    fn next(&mut self) -> u8 {
        self.0 =
            self.0.strip_prefix(b"\r").filter(|rest| rest.starts_with(b"\n")).unwrap_or(self.0);
        self.0.split_off_first().copied().unwrap_or(b'\n')
    }

    fn next_in_line(&mut self) -> Option<u8> {
        Some(self.next()).filter(|&byte| byte != b'\n')
    }

    /// `[section]`, `[section.subsection]` or `[section "subsection"]`, as the start of a name.
    fn header(&mut self) -> Option<Vec<u8>> {
        self.next();
        let mut name = Vec::new();
        loop {
            match self.next_in_line()? {
                b']' if !name.is_empty() => break,
                byte if is_space(byte) => {
                    self.quoted_subsection(&mut name)?;
                    break;
                }
                byte if is_in_key(byte) || byte == b'.' => name.push(byte.to_ascii_lowercase()),
                _ => return None,
            }
        }
        name.push(b'.');
        Some(name)
    }

    fn quoted_subsection(&mut self, name: &mut Vec<u8>) -> Option<()> {
        let opening = std::iter::from_fn(|| self.next_in_line()).find(|&byte| !is_space(byte));
        opening.filter(|&byte| byte == b'"')?;
        name.push(b'.');
        loop {
            match self.next_in_line()? {
                b'"' => return (self.next() == b']').then_some(()),
                b'\\' => name.push(self.next_in_line()?),
                byte => name.push(byte),
            }
        }
    }

    fn entry(&mut self, mut name: Vec<u8>) -> Option<GitEntry> {
        let mut byte = self.next();
        while is_in_key(byte) {
            name.push(byte.to_ascii_lowercase());
            byte = self.next();
        }
        while matches!(byte, b' ' | b'\t') {
            byte = self.next();
        }
        match byte {
            b'\n' => Some(GitEntry { name, value: None }),
            b'=' => Some(GitEntry { name, value: Some(self.value()?) }),
            _ => None,
        }
    }

    /// Before 2.45, git makes a space of each tab inside a value. Values that are equal here are equal there too.
    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut is_quoted) = (Vec::new(), false);
        // White space at the end counts only if something follows it, be that just a quote.
        let mut settled = 0;
        while let Some(byte) = self.next_in_line() {
            match byte {
                _ if is_space(byte) && !is_quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'#' | b';' if !is_quoted => {
                    while self.next() != b'\n' {}
                    break;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    plain @ (b'\\' | b'"') => value.push(plain),
                    _ => return None,
                },
                _ => value.push(byte),
            }
            settled = value.len();
        }
        value.truncate(settled);
        (!is_quoted).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_split_as_git_splits_it() {
        let entries = parse_git_entries(b"[A.B \"C.d\"]\nKey\n[a.B]\nkey\n[a]\nkey\n").unwrap();
        let subsections: Vec<_> = entries.iter().map(|entry| entry.parts().1).collect();
        assert_eq!(subsections, [Some(&b"b.C.d"[..]), Some(b"b"), None]);
        let matching =
            |names| entries.iter().map(|entry| entry.is_one_of(names)).collect::<Vec<_>>();
        assert_eq!(matching("a.*.key"), [true, true, false]);
        assert_eq!(matching("ab.* a.b.key"), [false, true, false]);
        assert_eq!(matching("a.*"), [false, false, true]);
    }
}
