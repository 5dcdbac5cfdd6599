//! The settings of pip, uv and conda that choose where packages come from, and the tokens in them.

use std::io::Write;

use sha2::Digest;

use crate::server::{Reply, Request, Server};
use crate::support::*;

/// Files with their texts. A name that starts with `$` is a variable.
type Settings<'a> = &'a [(&'a str, &'a str)];

fn nccl(patch: &str) -> (String, Vec<u8>) {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::DEFAULT;
    archive.start_file("nccl.dist-info/METADATA", options).unwrap();
    write!(archive, "Metadata-Version: 2.1\nVersion: 2.27.{patch}\n").unwrap();
    (format!("nvidia_nccl_cu12-2.27.{patch}-py3-none-any.whl"), archive.finish().unwrap().into_inner())
}

/// The index at `/N/` has only NCCL 2.27.N, the one at `/403/` refuses, and any other is empty.
fn answer(request: &Request) -> Reply {
    let first = request.path.split('/').nth(1).unwrap();
    let (name, bytes) = nccl(first);
    match first.parse() {
        Ok(403) => Reply::status(403),
        Ok(_) if request.path.ends_with(".whl") => Reply::bytes(bytes),
        Ok(_) => Reply::bytes(format!("<a href='{name}#sha256={}'></a>", hex::encode(sha2::Sha256::digest(bytes)))),
        Err(_) => Reply::status(404),
    }
}

/// With these settings and none of this machine's. `URL` stands for the server, and `HOME` for the project's parent.
fn with_settings(server: &Server, settings: Settings, libraries: &str) -> Project {
    let mut project = Project::with("12.9", "8.0", &format!("[libraries]\n{libraries}\n"));
    let home = project.home.path().display().to_string();
    for (name, _) in
        std::env::vars().filter(|(name, _)| ["PIP_", "UV_", "CONDA"].iter().any(|one| name.starts_with(one)))
    {
        project.set(&name, "");
    }
    for (name, folder) in
        [("HOME", ""), ("XDG_CONFIG_HOME", "/xdg"), ("XDG_CONFIG_DIRS", "/etc"), ("VIRTUAL_ENV", "/venv")]
    {
        project.set(name, &format!("{home}{folder}"));
    }
    project.write("../wheels/".to_owned() + &nccl("9").0, nccl("9").1);
    for (name, text) in settings {
        let text = text.replace("URL", &server.url).replace("HOME", &home);
        match name.strip_prefix('$') {
            Some(variable) => project.set(variable, &text),
            None => project.write(name, text),
        }
    }
    project
}

const NCCL: &str = "nccl.source = 'pypi'";
const PIP: &str = "../xdg/pip/pip.conf";
const UV: &str = "../xdg/uv/uv.toml";

#[test]
fn wheels_come_from_where_pip_or_uv_would_take_them() {
    let server = Server::start(answer);
    let member = "[tool.uv]\nindex-url = 'URL/1'";
    let sources =
        "[tool.uv]\nsources.nvidia_NCCL_cu12.index = 'a'\nindex = [{ name = 'a', url = 'URL/2', explicit = true }]";
    let cases: [(Settings, u32); 15] = [
        (&[(PIP, "[install]\nindex_url: URL/2\n[global]\nindex-url = URL/1\n")], 2),
        (&[(PIP, "[global]\n  timeout = 6\n  --Index-Url =\n    URL/2\n[install]\nindex-url =\n")], 2),
        (
            &[
                (PIP, "[DEFAULT]\nindex-url = URL/1\n[global]"),
                ("../venv/pip.conf", "[global]\npypi-url = URL/3\nindex-url = URL/2"),
            ],
            2,
        ),
        (&[("$PIP_CONFIG_FILE", "HOME/named"), ("../named", "[DEFAULT]\nindex-url = URL/2\n[install]")], 2),
        (&[("$PIP_INDEX_URL", "URL/1"), (PIP, "[global]\nextra-index-url = URL/403\n  URL/3 URL/2")], 3),
        (&[("$PIP_INDEX_URL", "URL/1"), ("$PIP_FIND_LINKS", "HOME/nothing URL/4/")], 4),
        (&[("$PIP_INDEX_URL", "URL/10"), (PIP, "[global]\nno-index = yes\nfind-links = ~/wheels")], 9),
        (&[(UV, "[[index]]\nurl = 'URL/none'\n[[index]]\nurl = 'URL/2'\ndefault = true")], 2),
        (&[("../uv.toml", "index-url = 'URL/1'\npip.index-url = 'URL/2'"), ("pyproject.toml", "[project]")], 2),
        (
            &[
                ("pyproject.toml", member),
                ("../pyproject.toml", "[tool.uv]\nindex-url = 'URL/2'\nworkspace.members = ['my*']"),
            ],
            2,
        ),
        (&[("pyproject.toml", member), ("../uv.toml", "index-url = 'URL/2'")], 1),
        (&[("$UV_INDEX", "a=URL/1"), ("uv.toml", "index-url = 'URL/3'\nextra-index-url = ['URL/2']")], 1),
        (
            &[
                ("$UV_DEFAULT_INDEX", "URL/3"),
                (UV, "index-strategy = 'unsafe-best-match'\nindex = [{ url = 'URL/2' }]"),
            ],
            3,
        ),
        (&[("../uv.toml", "no-index = true\nfind-links = ['wheels']")], 9),
        (&[("$UV_DEFAULT_INDEX", "URL/3"), ("pyproject.toml", sources)], 2),
    ];
    for (settings, patch) in cases {
        let said = with_settings(&server, settings, NCCL).run(&["lock"]).stderr;
        assert!(said.contains(&format!("nccl 2.27.{patch},")), "{settings:?}: {said}");
    }
}

#[test]
fn a_setting_that_cannot_be_followed_is_named() {
    let server = Server::start(answer);
    let cases: [(Settings, &str); 9] = [
        (&[("$PIP_NO_INDEX", "1")], "PIP_NO_INDEX leaves no default index"),
        (&[(PIP, "index-url = URL/1")], "pip.conf:1: pip cannot read"),
        (&[(PIP, "[global]\nindex-url = host/simple")], "pip.conf:2) is not a URL"),
        (&[("$UV_INDEX", "URL/403"), ("$UV_INDEX_URL", "URL/1")], "UV_INDEX: http"),
        (&[("$UV_INDEX", "URL/1"), ("$UV_INDEX_STRATEGY", "unsafe-first-match")], "`index-strategy`"),
        (
            &[("pyproject.toml", "[tool.uv.sources]\nnvidia-nccl-cu12.path = 'a'")],
            "pyproject.toml:2: cudabuild cannot follow",
        ),
        (&[("../.condarc", "channels: [URL/all]")], "cannot tell from conda's `channels`"),
        (&[("../.condarc", "denylist_channels: [conda-forge]")], "does not allow conda-forge"),
        (&[("../.condarc", "a: b\nchannels: ]")], ".condarc:2: conda cannot read"),
    ];
    for (settings, words) in cases {
        let ran = with_settings(&server, settings, NCCL).run(&["lock"]).says(&[words]);
        assert_ne!(ran.code, Some(0), "{settings:?}");
    }
}

#[test]
fn conda_forge_is_where_condas_settings_put_it() {
    let cases: [(Settings, &str); 6] = [
        (&[("../.condarc", "channel_alias: URL/a\nchannels: [defaults]")], "/a/conda-forge/"),
        (&[("../.condarc", "channel_alias: URL/a"), ("$CONDA_CHANNEL_ALIAS", "URL/b/")], "/b/conda-forge/"),
        (
            &[("../.conda/condarc.d/a.yml", "channel_alias: URL/a #!final"), ("../.condarc", "channel_alias: URL/b")],
            "/a/conda-forge/",
        ),
        (
            &[
                ("../rc", "channel_alias: URL/a\ncustom_channels:\n  conda-forge: URL/t/${T}"),
                ("$CONDARC", "~/rc"),
                ("$T", "hunter2"),
            ],
            "/t/hunter2/conda-forge/",
        ),
        (&[("../xdg/conda/.condarc", "channels:\n- nvidia\n- URL/c/conda-forge")], "/c/conda-forge/"),
        (&[("../.condarc", "custom_multichannels: { conda-forge: [URL/all] }")], "/all/"),
    ];
    for (settings, path) in cases {
        let server = Server::start(|_| Reply::status(404));
        let said =
            with_settings(&server, settings, "zlib = '*'").run(&["lock"]).fails(1, &["conda-forge's index"]).stderr;
        let asked = server.paths();
        assert!(!asked.is_empty() && asked.iter().all(|one| one.starts_with(path)), "{settings:?}: {asked:?}");
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[test]
fn an_indexs_tokens_reach_no_file_and_no_line() {
    let server = Server::start(|request| match request.headers.get("authorization") {
        Some(login) if login == "Basic bWU6aHVudGVyMg==" => answer(request),
        _ => Reply::status(401),
    });
    let index = |first: &str| format!("{}/{first}/hunter3/simple", server.url.replace("://", "://me:hunter2@"));
    let mut project = with_settings(&server, &[("$PIP_INDEX_URL", &index("403"))], NCCL);
    let mut runs = vec![project.run(&["lock", "-v"]).fails(1, &["PIP_INDEX_URL", "403 Forbidden"])];
    project.set("PIP_INDEX_URL", &index("7"));
    runs.push(project.run(&["lock", "-v", "--json"]).ok());
    runs.push(project.run(&["sbom"]).ok());
    runs.push(project.run(&["flake", "export", "--no-builder"]).ok().says(&["no address for nvidia-nccl-cu12"]));
    let signed = format!("inputs.a.url='{}/a.tar?private_token=hunter4'", server.url);
    runs.push(project.run(&["lock", "--set", &signed]).fails(2, &["contains a credential"]));
    let cache = format!("caches=[{{ url = '{}' }}]", index("7").replace("hunter3", "c"));
    runs.push(project.run(&["show", "--json", "--set", &cache]).ok());
    let files = project.files("").into_values().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    for text in runs.into_iter().flat_map(|ran| [ran.stdout, ran.stderr]).chain(files) {
        assert!(!text.contains("hunter"), "{text}");
    }
}
