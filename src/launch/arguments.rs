//! Looks into an agent's own arguments, as far as a launcher must.

use std::ffi::OsString;

use toolcell_executor::Error;

// Why both launchers refuse some flags.
pub(super) const ELSEWHERE: &str = "the session would run where toolcell cannot confine it";
pub(super) const WORKTREE: &str = "make the worktree with git, and start toolcell in it";

pub(super) struct AgentArguments(pub Vec<OsString>);

impl AgentArguments {
    /// The words before any `--`, after which all is the prompt.
    fn options(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--")
    }

    pub fn has(&self, flag: &str) -> bool {
        self.options().any(|word| word.split('=').next() == Some(flag))
    }

    /// Fails for the first of `flags` that is there. Each comes with the reason.
    pub fn refuse(&self, flags: &[(&'static str, &str)]) -> Result<(), Error> {
        match flags.iter().find(|(flag, _)| self.has(flag)) {
            Some(&(name, why)) => Err(Error::InvalidOption { name, cause: why.into() }),
            None => Ok(()),
        }
    }

    /// The values of a flag that takes all the words up to the next one.
    pub fn lists(&self, names: &[&str]) -> Vec<&str> {
        let (mut values, mut is_listing) = (Vec::new(), false);
        for word in self.options() {
            if word.starts_with('-') {
                let (name, value) =
                    word.split_once('=').map_or((word, None), |(name, it)| (name, Some(it)));
                is_listing = names.contains(&name) && value.is_none();
                values.extend(value.filter(|_| names.contains(&name)));
            } else if is_listing {
                values.push(word);
            }
        }
        values
    }

    /// Removes each use of a flag that takes a value, under any of its `names`, and returns the values.
    pub fn take(&mut self, names: &[&str]) -> Vec<String> {
        let (mut values, mut at) = (Vec::new(), 0);
        while let Some(word) = self.0.get(at).map(|word| word.to_string_lossy().into_owned()) {
            let joined = names.iter().find_map(|name| {
                let rest = word.strip_prefix(name)?;
                rest.strip_prefix('=').or((name.len() == 2 && !rest.is_empty()).then_some(rest))
            });
            if word == "--" {
                break;
            } else if let Some(value) = joined {
                values.push(value.into());
                self.0.remove(at);
            } else if names.contains(&word.as_str()) && at + 1 < self.0.len() {
                values
                    .extend(self.0.drain(at..at + 2).nth(1).map(|it| it.to_string_lossy().into()));
            } else {
                at += 1;
            }
        }
        values
    }
}

/// toolcell's own flags of this launch, without `--print`. The last `of_agent` words are the agent's.
pub(super) fn own_flags(of_agent: usize) -> Vec<String> {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let own = words.take(std::env::args_os().len() - of_agent).skip(2);
    own.filter(|word| word != "--print" && word != "--").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_found_in_each_spelling_and_not_in_the_prompt() {
        let words = "-c a exec -cb --config=c --configure --config d -c=e -- -c f --bare";
        let mut arguments = AgentArguments(words.split(' ').map(Into::into).collect());
        assert!(arguments.has("--config") && !arguments.has("--bare"));
        assert_eq!(arguments.lists(&["-c"]), ["a", "exec", "e"]);
        assert_eq!(arguments.take(&["-c", "--config"]), ["a", "b", "c", "d", "e"]);
        assert_eq!(arguments.0, ["exec", "--configure", "--", "-c", "f", "--bare"]);
    }
}
