//! Writes a path pattern back in the syntax of a gitignore file.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{PathPattern, Segment};

/// A line that matches `path`, which is relative to the work tree, and nothing else.
pub(crate) fn exact_line(path: &Path) -> Vec<u8> {
    [b"/", &escaped(path.as_os_str().as_bytes())[..], b"\n"].concat()
}

fn escaped(name: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        // No line can hold these.
        b'\n' | b'\r' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', byte],
        _ => vec![byte],
    };
    name.iter().flat_map(escape).collect()
}

impl Segment {
    pub(super) fn in_gitignore(&self) -> Vec<u8> {
        match self {
            Self::AnyDepth => b"**".into(),
            Self::Name(name) => escaped(name.as_bytes()),
            Self::Stars(wildcard) => {
                let parts: Vec<_> = wildcard.parts().map(|part| escaped(part.as_bytes())).collect();
                parts.join(&b'*')
            }
            // The two agree, except that a backslash is plain to the `glob` crate.
            Self::Glob(glob) => {
                let escaped = glob.0.as_str().replace('\\', "\\\\").replace(' ', "\\ ");
                escaped.replace(['\n', '\r'], "?").into()
            }
        }
    }
}

impl PathPattern {
    /// The lines that match what this matches inside the work tree `root`.
    pub fn in_gitignore(&self, root: &Path) -> Vec<u8> {
        let mut lines = self.lines_below(root, b"");
        for exemption in &self.exemptions {
            lines.extend(exemption.lines_below(root, b"!"));
        }
        lines.extend(self.spared_in_gitignore());
        lines
    }

    /// Whether [`PathPattern::in_gitignore`] is exact. git cannot bring back what lies in an ignored folder.
    pub fn fits_gitignore(&self) -> bool {
        self.reopened.is_empty() && !self.exemptions.iter().any(|exemption| exemption.dir_only)
    }

    fn lines_below(&self, root: &Path, sign: &[u8]) -> Vec<u8> {
        let (start, states) = match self.states_inside(root) {
            Some(states) => (Path::new(""), states),
            None => (self.base.strip_prefix(root).unwrap_or(&self.base), 1),
        };
        let mut lines = Vec::new();
        for first in (0..=self.segments.len()).filter(|first| states >> first & 1 == 1) {
            let names = start.iter().map(|name| escaped(name.as_bytes()));
            let names: Vec<_> =
                names.chain(self.segments[first..].iter().map(Segment::in_gitignore)).collect();
            let end: &[u8] = if self.dir_only { b"/\n" } else { b"\n" };
            lines.extend([sign, b"/", &names.join(&b'/'), end].concat());
        }
        lines
    }
}
