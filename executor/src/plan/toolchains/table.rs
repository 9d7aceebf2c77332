//! The toolchains and package caches that a cell is given. To support another, add a row.

/// A kind of installation.
pub(super) struct Toolchain {
    /// The variable that names its root. It is set in the cell too.
    pub variable: Option<&'static str>,
    /// Where it is otherwise. `~/` is the home folder.
    pub usual: &'static [&'static str],
    /// Whether the parent of a folder on `PATH` can be its root.
    pub is_found_on_path: bool,
    /// What a root must hold to be one, so that no stray variable or link shows something else.
    pub marker: &'static str,
    /// What is shown of the root; `""` is all of it.
    pub shown: &'static [&'static str],
    /// Files in what is shown that can hold credentials. They appear empty.
    pub private: &'static [&'static str],
}

const fn at(
    variable: Option<&'static str>,
    usual: &'static [&'static str],
    marker: &'static str,
    shown: &'static [&'static str],
) -> Toolchain {
    Toolchain { variable, usual, is_found_on_path: false, marker, shown, private: &[] }
}

const fn on_path(
    variable: Option<&'static str>,
    marker: &'static str,
    shown: &'static [&'static str],
    private: &'static [&'static str],
) -> Toolchain {
    Toolchain { variable, usual: &[], is_found_on_path: true, marker, shown, private }
}

const ALL: &[&str] = &[""];

#[rustfmt::skip]
pub(super) const TOOLCHAINS: &[Toolchain] = &[
    at(Some("RUSTUP_HOME"), &["~/.rustup"], "toolchains", ALL),
    on_path(None, "lib/rustlib", &["bin", "lib", "libexec"], &[]),
    // cargo's own folder is on PATH; where it lies in a system folder, its tokens would show.
    on_path(None, "bin/cargo", &["bin"], &["credentials", "credentials.toml"]),

    at(Some("PYENV_ROOT"), &["~/.pyenv"], "versions", ALL),
    at(Some("UV_PYTHON_INSTALL_DIR"), &["~/.local/share/uv/python"], "", ALL),
    at(Some("UV_TOOL_DIR"), &["~/.local/share/uv/tools"], "", ALL),
    at(Some("PIPX_HOME"), &["~/.local/share/pipx", "~/.local/pipx"], "venvs", &["venvs", "shared"]),
    at(Some("PYTHONUSERBASE"), &["~/.local"], "lib", &["lib"]),
    on_path(Some("VIRTUAL_ENV"), "pyvenv.cfg", &["bin", "lib", "lib64", "include", "pyvenv.cfg"], &[]),
    on_path(Some("CONDA_PREFIX"), "conda-meta", ALL, &[".condarc", "condarc", "conda-meta/state", "pkgs/urls.txt", "pkgs/urls", "pip.conf"]),

    at(Some("NVM_DIR"), &["~/.nvm"], "versions", &["versions", "alias", "nvm.sh"]),
    at(Some("VOLTA_HOME"), &["~/.volta"], "tools", &["bin", "tools"]),
    on_path(None, "bin/node", &["bin", "lib", "include"], &["etc/npmrc", "lib/node_modules/npm/npmrc"]),
    on_path(None, "lib/node_modules", &["bin", "lib"], &[]),

    on_path(Some("GOROOT"), "pkg/tool", ALL, &[]),
    on_path(Some("JAVA_HOME"), "lib/modules", ALL, &[]),
    on_path(Some("JAVA_HOME"), "jre/lib/rt.jar", ALL, &[]),
    at(Some("SDKMAN_DIR"), &["~/.sdkman"], "candidates", &["candidates"]),
    at(Some("RBENV_ROOT"), &["~/.rbenv"], "versions", ALL),
    at(Some("ASDF_DATA_DIR"), &["~/.asdf"], "installs", &["bin", "lib", "shims", "installs", "plugins"]),
    at(Some("MISE_DATA_DIR"), &["~/.local/share/mise"], "installs", &["shims", "installs"]),

    // The store itself is a system folder.
    at(None, &["/nix/var/nix"], "profiles", &["profiles"]),
    at(Some("HOMEBREW_PREFIX"), &["/home/linuxbrew/.linuxbrew", "~/.linuxbrew"], "Cellar", &["bin", "sbin", "lib", "opt", "include", "share", "Cellar", "Homebrew", "etc/openssl@3", "etc/ca-certificates"]),

    // `~/.local/bin/claude` is a link into this.
    at(None, &["~/.local/share/claude"], "versions", &["versions"]),
];

/// Any folder on `PATH` with one of these names is shown.
pub(super) const PROGRAM_DIRS: [&str; 4] = ["bin", "sbin", "shims", "condabin"];

/// Passed through, since they choose a version and hold no secret.
pub(super) const VERSION_VARIABLES: [&str; 7] = [
    "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "CONDA_DEFAULT_ENV", "RBENV_VERSION", "GOTOOLCHAIN",
    "NIX_LD", "NIX_LD_LIBRARY_PATH",
];

/// Passed through, and the certificates that they name are shown.
pub(in crate::plan) const CERTIFICATE_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
    "PIP_CERT", "NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CAFILE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
];

/// A package manager's downloads.
pub(super) struct PackageCache {
    pub name: &'static str,
    /// Its usual place in the home folder, which is where a cell has it.
    pub path: &'static str,
    /// Variables that move the host's, each with what follows its value.
    pub moved_by: &'static [(&'static str, &'static str)],
    /// How the names start of what the tool keeps there besides downloads. A cell never sees the host's.
    pub private: &'static [&'static str],
    /// Whether it holds its own absolute path, and so works nowhere else.
    pub records_its_path: bool,
    /// A file of a project whose installed packages remember where this cache was.
    pub remembered_beside: Option<&'static str>,
}

pub(super) const POETRY_CACHE: &str = ".cache/pypoetry";
pub(super) const PNPM_STORE: &str = ".local/share/pnpm/store";

const fn cache(
    name: &'static str,
    path: &'static str,
    moved_by: &'static [(&'static str, &'static str)],
) -> PackageCache {
    PackageCache {
        name,
        path,
        moved_by,
        private: &[],
        records_its_path: false,
        remembered_beside: None,
    }
}

#[rustfmt::skip]
pub(super) const CACHES: &[PackageCache] = &[
    cache("cargo-registry", ".cargo/registry", &[("CARGO_HOME", "registry")]),
    cache("cargo-git", ".cargo/git", &[("CARGO_HOME", "git")]),
    cache("pip", ".cache/pip", &[("PIP_CACHE_DIR", ""), ("XDG_CACHE_HOME", "pip")]),
    cache("uv", ".cache/uv", &[("UV_CACHE_DIR", ""), ("XDG_CACHE_HOME", "uv")]),
    cache("npm", ".npm/_cacache", &[("npm_config_cache", "_cacache"), ("NPM_CONFIG_CACHE", "_cacache")]),
    cache("yarn", ".cache/yarn", &[("YARN_CACHE_FOLDER", ""), ("XDG_CACHE_HOME", "yarn")]),
    cache("corepack", ".cache/node/corepack", &[("COREPACK_HOME", ""), ("XDG_CACHE_HOME", "node/corepack")]),
    cache("go-modules", "go/pkg/mod", &[("GOMODCACHE", ""), ("GOPATH", "pkg/mod")]),
    cache("go-build", ".cache/go-build", &[("GOCACHE", ""), ("XDG_CACHE_HOME", "go-build")]),
    cache("maven", ".m2/repository", &[]),
    cache("gradle", ".gradle/caches/modules-2", &[("GRADLE_USER_HOME", "caches/modules-2")]),
    cache("gradle-wrapper", ".gradle/wrapper", &[("GRADLE_USER_HOME", "wrapper")]),
    PackageCache { remembered_beside: Some("pnpm-lock.yaml"), ..cache("pnpm", PNPM_STORE, &[("PNPM_HOME", "store"), ("XDG_DATA_HOME", "pnpm/store")]) },
    cache("pnpm-metadata", ".cache/pnpm", &[("XDG_CACHE_HOME", "pnpm")]),
    cache("bun", ".bun/install/cache", &[("BUN_INSTALL_CACHE_DIR", ""), ("BUN_INSTALL", "install/cache")]),
    cache("puppeteer", ".cache/puppeteer", &[("PUPPETEER_CACHE_DIR", "")]),
    cache("cypress", ".cache/Cypress", &[("CYPRESS_CACHE_FOLDER", ""), ("XDG_CACHE_HOME", "Cypress")]),
    // Its virtual environments are there too.
    PackageCache { records_its_path: true, remembered_beside: Some("poetry.lock"), ..cache("poetry", POETRY_CACHE, &[]) },
    // Browser profiles, with their cookies.
    PackageCache { private: &["mcp-", "daemon"], ..cache("playwright", ".cache/ms-playwright", &[("PLAYWRIGHT_BROWSERS_PATH", ""), ("XDG_CACHE_HOME", "ms-playwright")]) },
    // The unstaged edits of any project, and a log.
    PackageCache { private: &["patch", "pre-commit.log", ".lock", "db.db-"], records_its_path: true, ..cache("pre-commit", ".cache/pre-commit", &[]) },
];
