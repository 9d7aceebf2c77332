//! `Walls`: the deny rules, ask rules and guards that hold for every process. They are sent into the cell.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::Access;
use crate::guard::{Guard, is_git_control_file};
use crate::obstacle::{GUARDED_PATH, Obstacle};
use crate::rule::{PathPattern, Rules};
use crate::shell::{Word, exec_forms};
use crate::verdict::Verdict;

/// Deny rules, ask rules and guarded paths: the part of a policy that the cell's walls enforce.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Walls {
    pub(crate) deny: Rules,
    pub(crate) ask: Rules,
    pub(crate) guard: Guard,
    pub(crate) is_strict: bool,
    /// Denied files of which processes read a copy with placeholders.
    #[serde(default)]
    pub(crate) masked: Vec<(PathBuf, String)>,
}

impl Walls {
    pub(crate) fn rules(&self, verdict: Verdict) -> &Rules {
        if verdict == Verdict::Deny { &self.deny } else { &self.ask }
    }

    /// The rule of this verdict for a path. What may not be read may not be written either.
    pub(crate) fn path_rule(
        &self,
        verdict: Verdict,
        access: Access,
        path: &Path,
        is_dir: bool,
    ) -> Option<Obstacle> {
        let rules = self.rules(verdict);
        let unreadable = || {
            (access == Access::Write && verdict == Verdict::Deny)
                .then(|| rules.for_path(Access::Read, path, is_dir))?
        };
        let label = rules.for_path(access, path, is_dir).or_else(unreadable)?;
        Some(Obstacle::rule(verdict, label, path.display()))
    }

    /// The deny or else the ask rule on changing a path.
    pub fn rule_on_write(&self, path: &Path, is_dir: bool) -> Option<Obstacle> {
        [Verdict::Deny, Verdict::Ask]
            .into_iter()
            .find_map(|verdict| self.path_rule(verdict, Access::Write, path, is_dir))
    }

    /// The deny rule on reading a path.
    pub fn deny_on_read(&self, path: &Path, is_dir: bool) -> Option<Obstacle> {
        self.path_rule(Verdict::Deny, Access::Read, path, is_dir)
    }

    /// The deny or else the ask rule on starting a program that is known by any of `names`.
    pub fn rule_on_exec(&self, names: &[OsString], arguments: &[OsString]) -> Option<Obstacle> {
        let words = |name: &OsString| {
            let argv = [name].into_iter().chain(arguments);
            argv.map(|word| Word::exact(&word.to_string_lossy())).collect::<Vec<_>>()
        };
        let forms: Vec<String> = names.iter().flat_map(|name| exec_forms(&words(name))).collect();
        [Verdict::Deny, Verdict::Ask].into_iter().find_map(|verdict| {
            // The shortest form, so that every spelling of a command is one question.
            let rules = self.rules(verdict);
            let matches = forms.iter().filter_map(|form| Some((form, rules.for_command(form)?)));
            let (form, label) = matches.min_by_key(|(form, _)| form.len())?;
            Some(Obstacle::rule(verdict, label, &form[..form.floor_char_boundary(2000)]))
        })
    }

    /// What restricts a path that leads through `dir` by its name, such as `dir/file`.
    pub fn restriction_below(&self, dir: &Path) -> Option<Obstacle> {
        let lists = [
            (Verdict::Deny, &self.deny.writes),
            (Verdict::Deny, &self.deny.reads),
            (Verdict::Ask, &self.ask.writes),
        ];
        let ruled = lists.into_iter().find_map(|(verdict, rules)| {
            Some(Obstacle::rule(verdict, &rules.first_leading_through(dir)?.label, dir.display()))
        });
        ruled.or_else(|| {
            let file = self.guard.in_use.iter().find(|file| file.starts_with(dir))?;
            self.guard_outside_git(file)
        })
    }

    /// Whether each name meets the same rules and guards inside both folders, git's own files apart.
    pub fn is_alike_inside(&self, one: &Path, other: &Path) -> bool {
        let lists = [&self.deny.reads, &self.deny.writes, &self.ask.reads, &self.ask.writes];
        let guarded = || self.guard.in_use.iter().chain(&self.guard.roots);
        let mut rules = lists.into_iter().flat_map(|rules| rules.iter());
        rules.all(|rule| rule.pattern.is_alike_inside(one, other))
            && !guarded().any(|path| path.starts_with(one) || path.starts_with(other))
    }

    /// Whether a deny rule matches a path whose folder no deny rule matches, and so all inside it.
    pub fn denies_from_here(&self, access: Access, path: &Path, is_dir: bool) -> bool {
        let denies = |pattern: &PathPattern| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            pattern.may_end_at(&name) && pattern.matches_whole(path, is_dir)
        };
        self.deny.paths(access).first_for(path, denies).is_some()
    }

    /// Whether a deny rule could match something inside a folder.
    pub fn may_deny_inside(&self, access: Access, dir: &Path) -> bool {
        self.deny.paths(access).may_match_inside(dir)
    }

    /// The first rule of this verdict on paths, as it was written.
    pub fn first_path_rule(&self, verdict: Verdict, access: Access) -> Option<&str> {
        self.rules(verdict).paths(access).first().map(|rule| rule.label.text.as_str())
    }

    /// The first deny or ask rule on commands, as it was written.
    pub fn first_command_rule(&self) -> Option<&str> {
        let rule = self.deny.commands.first().or(self.ask.commands.first())?;
        Some(&rule.label.text)
    }

    /// The working directories.
    pub fn roots(&self) -> &[PathBuf] {
        &self.guard.roots
    }

    /// The guarded paths that can be named without a walk.
    pub fn guarded_paths(&self) -> Vec<PathBuf> {
        self.guard.paths()
    }

    pub(crate) fn guarded(&self, path: &Path) -> Option<Obstacle> {
        self.guard_outside_git(path)
            .or_else(|| is_git_control_file(path).then(|| self.git_guard(path))?)
    }

    /// The guard on a path, git's own files apart.
    pub fn guard_outside_git(&self, path: &Path) -> Option<Obstacle> {
        self.guard_for(path, self.guard.reason(path)?)
    }

    /// Whether making or removing an empty folder here needs no guard.
    pub fn is_harmless_folder(&self, path: &Path) -> bool {
        self.guard.is_harmless_folder(path)
    }

    /// Whether git may put a version from the repository's history at `path` unasked, although a guard or an
    /// ask rule covers it.
    pub fn may_check_out(&self, path: &Path) -> bool {
        !self.is_strict && !self.guard.is_too_sensitive_to_check_out(path)
    }

    /// The folder of hooks that git's config names, if `path` is that or lies in it.
    pub fn hook_dir_of(&self, path: &Path) -> Option<&Path> {
        self.guard.hook_dirs.iter().map(PathBuf::as_path).find(|dir| path.starts_with(dir))
    }

    /// The guard on a path that is known to be a repository's hook or config, or to lead to one.
    pub fn git_guard(&self, path: &Path) -> Option<Obstacle> {
        self.guard_for(path, "git on the host runs what it names")
    }

    fn guard_for(&self, path: &Path, why: &str) -> Option<Obstacle> {
        let reason = format!("{} is guarded, because {why}", path.display());
        let hint = format!(
            "The user must approve it, or list \"/{}\" under toolcell.unguard in trusted settings.",
            crate::rule::escape(path)
        );
        (!self.guard.is_lifted(path))
            .then(|| Obstacle::built_in(Verdict::Ask, GUARDED_PATH, reason, hint).about(path))
    }

    /// Whether a search of `root` must leave `path` out. An ask rule that `root` itself matches
    /// has been approved, or the search would not run.
    pub fn hides_from_search(&self, root: &Path, path: &Path, is_dir: bool) -> bool {
        let hides = |pattern: &PathPattern| pattern.matches_whole(path, is_dir);
        let asks = |pattern: &PathPattern| hides(pattern) && !pattern.matches(root, true);
        self.deny.reads.first_for(path, hides).is_some()
            || self.ask.reads.first_for(path, asks).is_some()
    }

    /// Only what [`Walls::hides_from_search`] needs.
    pub fn for_search(&self) -> Self {
        let reads = |rules: &Rules| Rules { reads: rules.reads.clone(), ..Rules::default() };
        Self { deny: reads(&self.deny), ask: reads(&self.ask), ..Self::default() }
    }
}
