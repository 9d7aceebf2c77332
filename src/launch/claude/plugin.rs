//! Writes the plugin and the settings that Claude Code is started with. The user's own files stay as they are.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use toolcell_executor::{Error, quote};

use super::routes::{IN_CELL, ON_HOST};
use crate::launch::{own_binary, text_of};

const ROUTE: &str = include_str!("route.js");
/// Each event that the gate hears of, with its matcher.
const GATED: [(&str, &str); 3] =
    [("UserPromptSubmit", "*"), ("PreToolUse", "*"), ("PostToolUse", "EnterPlanMode|ExitPlanMode")];

pub(super) struct Plugin {
    /// What the user has given Claude Code's `--settings`, of which it takes only one.
    pub users_settings: Option<Value>,
    pub hooks_on_host: bool,
    /// For `--print`: the flags with which the plugin opens the cell itself.
    pub own_flags: Option<Vec<String>>,
}

/// `given` is a file's name, or JSON.
pub(super) fn read_settings(given: Option<String>) -> Result<Option<Value>, Error> {
    let invalid = |cause: String| Error::InvalidOption { name: "--settings", cause };
    let read = |given: String| {
        let text = if given.trim_start().starts_with('{') {
            given
        } else {
            std::fs::read_to_string(&given).map_err(|it| invalid(format!("{given}: {it}")))?
        };
        let settings: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| invalid(error.to_string()))?;
        let is_object = |value: &Value| value.is_object() || value.is_null();
        let is_sound =
            settings.is_object() && is_object(&settings["env"]) && is_object(&settings["hooks"]);
        is_sound
            .then_some(settings)
            .ok_or_else(|| invalid("it, its env and its hooks must be objects".into()))
    };
    given.map(read).transpose()
}

impl Plugin {
    /// Returns Claude Code's flags for the plugin, and for the settings.
    pub fn write(&self, dir: &Path) -> io::Result<[OsString; 2]> {
        let (binary, dir_name) = (own_binary()?, text_of(dir)?);
        let write = |name: &str, text: String| {
            let path = dir.join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(dir))?;
            std::fs::write(&path, text).map(|()| path)
        };
        let server = self.own_flags.as_ref().map(|flags| {
            let mut argv = [
                &[binary.clone(), "claude".into(), "--serve-parent".into(), dir_name.clone()],
                &flags[..],
            ]
            .concat();
            argv.extend(
                self.users_settings.iter().flat_map(|it| ["--".into(), format!("--settings={it}")]),
            );
            io::Result::Ok(json!({ "argv": argv, "cwd": text_of(&std::env::current_dir()?)? }))
        });
        let launch = json!({
            "bridge": [binary, "bridge", dir_name],
            "server": server.transpose()?,
            "decoys": format!("{dir_name}/decoys"),
            "inCell": IN_CELL,
            "onHost": ON_HOST[..],
            "hooksOnHost": self.hooks_on_host,
        });
        let manifest =
            json!({ "name": "toolcell", "description": "Runs Bash and the file tools in a cell" });
        write("plugin/.claude-plugin/plugin.json", manifest.to_string())?;
        write("plugin/hooks/hooks.json", json!({ "modules": ["./route.js"] }).to_string())?;
        write("plugin/hooks/route.js", format!("const LAUNCH = {launch};\n{ROUTE}"))?;
        let cell = json!({ "cell_type": "code", "id": "decoy", "metadata": {}, "source": "", "outputs": [] });
        let notebook =
            json!({ "cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5 });
        write("decoys/notebook.ipynb", notebook.to_string())?;

        let flag = if self.hooks_on_host { " --hooks-on-host" } else { "" };
        let script =
            format!("exec {} bridge {} shell{flag} -- \"$1\"", quote(&binary), quote(&dir_name));
        let shell = write("shell", format!("#!/bin/sh\n{script}\n"))?;
        std::fs::set_permissions(&shell, PermissionsExt::from_mode(0o700))?;

        let mut settings = self.users_settings.clone().unwrap_or_else(|| json!({}));
        settings["disableAllHooks"] = false.into();
        settings["env"]["CLAUDE_CODE_SHELL_PREFIX"] = text_of(&shell)?.into();
        let gate = json!({ "type": "command", "command": binary, "args": ["bridge", dir_name, "gate"], "onFailure": "block" });
        for (event, matcher) in GATED {
            let mut groups = settings["hooks"][event].as_array().cloned().unwrap_or_default();
            groups.push(json!({ "matcher": matcher, "hooks": [gate] }));
            settings["hooks"][event] = groups.into();
        }
        let settings = write("settings.json", format!("{settings:#}\n"))?;
        Ok([
            format!("--plugin-dir={dir_name}/plugin"),
            format!("--settings={}", text_of(&settings)?),
        ]
        .map(Into::into))
    }
}
