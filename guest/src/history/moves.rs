//! Where a path that an op names lies at the end of its step, after the folders above it have moved.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Fed with a journal's moves of folders, from the last to the first.
///
/// A move counts as a swap of all that lies below its two paths. So no two paths ever end as one, even
/// if a folder is removed and another takes its name.
#[derive(Default)]
pub(super) struct LaterMoves(BTreeMap<PathBuf, PathBuf>);

impl LaterMoves {
    /// Where the entries of the folder `dir` end.
    pub fn place_below<'a>(&self, dir: &'a Path) -> Cow<'a, Path> {
        let moved = dir.ancestors().take_while(|_| !self.0.is_empty()).find_map(|above| {
            Some(self.0.get(above)?.iter().chain(dir.strip_prefix(above).ok()?).collect())
        });
        moved.map_or(dir.into(), Cow::Owned)
    }

    /// Where the name `path` ends. A move of that very entry is an op on the name, and does not count.
    pub fn place_of(&self, path: PathBuf) -> PathBuf {
        match path.parent().map(|dir| self.place_below(dir)).zip(path.file_name()) {
            Some((Cow::Owned(dir), name)) => dir.join(name),
            _ => path,
        }
    }

    pub fn add_earlier(&mut self, one: &Path, other: &Path) {
        let mut swapped = Vec::new();
        for (from, to) in [(one, other), (other, one)] {
            swapped.push((from.into(), self.place_below(to).into_owned()));
            let below = self.0.range(to.to_owned()..).take_while(|(dir, _)| dir.starts_with(to));
            swapped.extend(below.map(|(dir, place)| {
                (from.iter().chain(dir.iter().skip(to.iter().count())).collect(), place.clone())
            }));
        }
        for top in [one, other] {
            let below = self.0.range(top.to_owned()..).map(|(dir, _)| dir);
            let below: Vec<_> = below.take_while(|dir| dir.starts_with(top)).cloned().collect();
            below.iter().for_each(|dir| drop(self.0.remove(dir)));
        }
        self.0.extend(swapped);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_follows_every_later_move_of_a_folder_above_it() {
        let mut moves = LaterMoves::default();
        for (from, to) in [("a", "b"), ("b/x", "c"), ("b", "d/e")].into_iter().rev() {
            moves.add_earlier(from.as_ref(), to.as_ref());
        }
        for (path, end) in [("a/f", "d/e/f"), ("a/x/f", "c/f"), ("b/gone", "a/gone"), ("a", "a")] {
            assert_eq!(moves.place_of(path.into()), Path::new(end), "{path}");
        }
    }
}
