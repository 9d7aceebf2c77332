"""The steps of the day, and their comparison. `run` beside this file starts it."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import toolcell

SET_UP = """export PIP_NO_INDEX=1 PIP_FIND_LINKS=$PWD/offline/wheels VIRTUALENV_NO_PERIODIC_UPDATE=1
    set -eo pipefail"""
EDIT_UNSTAGED = """sed -i 's/The end/An unstaged edit/' packages/web/sum.js; echo Unstaged >>NOTES.md"""
HAS_UNSTAGED = "grep -q 'An unstaged edit' packages/web/sum.js; grep -q Unstaged NOTES.md"
STEPS = {
    "npm install": "npm install",
    "npm install, again": "npm install",
    "pip install": "python3 -m venv .venv; .venv/bin/pip install -qr requirements.txt",
    "test": "npm test --workspaces; .venv/bin/pytest -q",
    "build": "npm run build --workspaces; rm -r packages/web/dist",
    "dev server": """cd packages/web; npx vite --host 127.0.0.1 --port 5199 >dev.log & server=$!
        fetch() { for _ in {1..150}; do curl -fs --noproxy '*' 127.0.0.1:5199/sum.js | grep "$1" && return; sleep .2; done; false; }
        fetch 'a + b'; sed -i 's/a + b/b + a/' sum.js; fetch 'b + a'
        pkill -P $server; pkill -f '[b]in/vite --host'""",
    "branch": "git switch -c feature; seq 7000 >icon.png; git add -A; git commit -m Feature",
    "the image is a pointer": "git show HEAD:icon.png | grep git-lfs",
    "a commit that eslint fails": f"""sed -i '1i missing()' packages/web/sum.js; git add -u
        {EDIT_UNSTAGED}; if git commit -m Broken; then false; fi; {HAS_UNSTAGED}""",
    "a commit that ruff fails": f"""sed -i '1s/.*/export const one = 1/' packages/web/sum.js
        git stash -q; git stash pop -q; git reset -q; echo 'import os' >packages/api/new.py; git add packages/api
        if git commit -m Broken; then false; fi; {HAS_UNSTAGED}""",
    "a commit that eslint mends": f"""echo 'ONE = 1' >packages/api/new.py; git add packages/api
        git show :packages/web/sum.js | sed '1i export const one = 1' | git hash-object -w --stdin |
            xargs -I% git update-index --cacheinfo 100644,%,packages/web/sum.js
        git commit -m Mended; {HAS_UNSTAGED}; git show HEAD:packages/web/sum.js | grep 'one = 1;'""",
    "stash": "echo new >untracked; git stash -u",
    "switch": "git switch colleague; test $(wc -l <logo.png) = 6000; git switch main",
    "merge": "git merge colleague; git merge --no-edit feature; test $(wc -l <icon.png) = 7000",
    "rebase": "git switch feature; git rebase colleague; git switch main",
    "worktree": "git worktree add .claude/worktrees/a colleague; git worktree remove -f .claude/worktrees/a",
    "stash pop": f"git stash pop; {HAS_UNSTAGED}",
    "npm ci": "npm ci; npm test --workspaces; .venv/bin/pre-commit run --all-files",
}
# What the host sees after each step.
STATE = """git status --porcelain=v2 --branch | grep -v branch.oid; git stash list --format=%gd; git diff
    git log --format='%T %an %s'; git config --local --list; cat .env packages/web/.env; ls .husky/_"""
# husky's first run changes what the host's git will run, so it asks once.
EXPECTED_QUESTIONS = ["npm install"]

Isolation = Literal["namespaces", "landlock"]
# Runs a step, and returns what went wrong.
Runner = Callable[[str], str | None]


def on_the_host(script: str, project: Path) -> subprocess.CompletedProcess[str]:
    command = ["bash", "-c", script]
    return subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)


def make_project(downloads: Path, home: Path) -> Path:
    project = home / "shop"
    project.mkdir(parents=True)
    os.environ["HOME"] = str(home)
    subprocess.run([Path(__file__).with_name("make-project"), downloads], cwd=project, check=True)
    return project


def live_the_day(place: str, project: Path, run: Runner) -> list[str]:
    """Returns the host's view after each step."""
    states = []
    for name, script in STEPS.items():
        if failure := run(name):
            sys.exit(f"{place}: {name} failed\n$ {script}\n{failure}")
        states.append(on_the_host(STATE, project).stdout)
    return states


def outside(project: Path) -> list[str]:
    def run(name: str) -> str | None:
        result = on_the_host(f"{SET_UP}\n{STEPS[name]}", project)
        return result.stdout + result.stderr if result.returncode else None

    return live_the_day("outside", project, run)


def inside(project: Path, isolation: Isolation) -> list[str]:
    started: list[str] = []
    questions: list[tuple[str, str]] = []

    def approve(question: toolcell.PermissionRequest) -> bool:
        questions.append((started[-1], question.reason))
        return True

    with toolcell.Cell(project, isolation=isolation, approve=approve) as cell:

        def run(name: str) -> str | None:
            started.append(name)
            script = f"(cd {project}; {SET_UP}\n{STEPS[name]}\n)"
            result = cell.call("Bash", {"command": script, "timeout": 600_000})
            is_refused = any("read as blank" not in denial.reason for denial in result.denials)
            return result.text if result.is_error or is_refused else None

        states = live_the_day(isolation, project, run)
        if "made-up" in cell.call("Bash", {"command": "cat .e*v packages/web/.e*v"}).text:
            sys.exit(f"{isolation}: a secret was read")
    if [step for step, _ in questions] != EXPECTED_QUESTIONS:
        sys.exit(f"{isolation}: the questions were {questions}")
    return states


def main(downloads: Path, scratch: Path) -> None:
    expected = outside(make_project(downloads, scratch / "outside"))
    isolations: list[Isolation] = ["namespaces", "landlock"]
    for isolation in isolations:
        found = inside(make_project(downloads, scratch / isolation), isolation)
        for name, theirs, ours in zip(STEPS, expected, found, strict=True):
            if theirs != ours:
                sys.exit(f"{isolation}: after {name}, the host sees\n{ours}\nand not\n{theirs}")
        print(f"{isolation}: all {len(STEPS)} steps ended as outside, with one question")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
