use serde_json::Value;

use crate::server::*;
use crate::support::*;

/// Real Nix, with a store of its own and no network but what a test starts.
fn nix(project: &Project, arguments: &[&str]) -> Ran {
    // Nix takes no link on the way to its store.
    let (home, mut command) = (&project.home.path().canonicalize().unwrap(), project.program("nix"));
    let settings = "experimental-features = nix-command flakes\nsubstituters =\nflake-registry =\nsandbox = false\nbuild-users-group =";
    command.env("NIX_CONFIG", settings).env("HOME", home).env("XDG_CACHE_HOME", home.join("cache"));
    for (name, folder) in [("NIX_STORE_DIR", "store"), ("NIX_STATE_DIR", "state"), ("NIX_LOG_DIR", "log")] {
        command.env(name, home.join("nix").join(folder));
    }
    run(command.args(arguments))
}

fn evaluate(project: &Project, expression: &str) -> Ran {
    nix(project, &["eval", "--offline", "--impure", "--json", "--expr", expression])
}

fn flags(project: &Project, arguments: &[&str]) -> Value {
    project.run(&[&["flags", "--json"], arguments].concat()).ok().json()
}

#[test]
fn an_exported_flake_gives_our_flags_and_keeps_a_name_as_text() {
    needs!("python3");
    let project = Project::example("saxpy");
    let name = r#"a "b" ${throw "c"} \ ''"#;
    project.edit("cudabuild.toml", "name = \"saxpy\"", &format!("name = {name:?}"));
    project.run(&["flake", "export", "--check"]).fails(1, &["flake.nix"]);
    project.run(&["flake", "export", "--no-builder"]).ok();
    project.run(&["flake", "export", "--check"]).ok();
    needs!("nix");
    // Nix 2.8 takes no space in a flake's path.
    let flake = project.home.path().join("flake");
    run(project.program("cp").arg("-r").arg(".").arg(&flake)).ok();
    let output = |path: &str| {
        nix(&project, &["eval", "--offline", "--json", &format!("path:{}#{path}", flake.display())]).ok().json()
    };
    assert_eq!(output("lib.flags.x86_64-linux"), flags(&project, &[]));
    assert_eq!(output("lib.config.x86_64-linux")["cudaCapabilities"], flags(&project, &[])["cudaCapabilities"]);
    assert!(output("packages.x86_64-linux.cuda-cudart.version").as_str().unwrap().starts_with("12.6"));
    assert!(evaluate(&project, "(import ./flake.nix).description").ok().json().as_str().unwrap().starts_with(name));
    let orin = evaluate(&project, "(import ./nix/cudabuild { variant = \"orin\"; }).flags").ok().json();
    assert_eq!(orin, flags(&project, &["--variant", "orin"]));
    // No nixpkgs can be fetched offline, so a set with its names stands in.
    let overlay =
        |set: &str| evaluate(&project, &format!("(import ./nix/cudabuild {{ }}).overlay {{ {set} = 1; }} {{ }}"));
    assert_eq!(overlay("cudaPackages_12_6").ok().json()["cudaPackages"], 1);
    overlay("cudaPackages_12_4").fails(1, &["no cudaPackages_12_6"]);

    project.write("flake.nix", "{ mine = 1; }");
    for list in ["8.6+PTX,75-virtual,9.0a", "12.0f,5.0", "all"] {
        project.write("cudabuild.toml", format!("[cuda]\nversion = '12.9'\ncapabilities = '{list}'"));
        project.run(&["flake", "export", "--no-builder"]).ok();
        assert_eq!(
            evaluate(&project, "(import ./nix/cudabuild { }).flags").ok().json(),
            flags(&project, &[]),
            "{list}"
        );
    }
    assert_eq!(project.text("flake.nix"), "{ mine = 1; }");
}

#[test]
fn the_overlay_holds_cudnn_to_the_lock_or_says_why_it_cannot() {
    needs!("nix", "python3");
    let project = Project::example("cudnn-version");
    project.run(&["flake", "export", "--no-builder"]).ok();
    let cudnn = |variant: &str, packages: &str| {
        let scope = "scope = make: let self = make self; in \
                     self // { overrideScope = more: scope (final: make final // more final (make final)); };";
        let overlay = format!("(import ./nix/cudabuild {{ variant = \"{variant}\"; }}).overlay");
        let nixpkgs = format!("{{ cudaPackages_12_9 = scope (self: {{ {packages} torch = self.cudnn.version; }}); }}");
        evaluate(&project, &format!("let {scope} in ({overlay} {nixpkgs} {{ }}).cudaPackages.torch"))
    };
    let both = r#"cudnn.version = "9.10.2.22"; cudnn_8_9 = self.cudnn // { version = "8.9.7.29"; };"#;
    assert_eq!(cudnn("default", both).ok().json(), "9.10.2.22");
    assert_eq!(cudnn("cudnn8", both).ok().json(), "8.9.7.29");
    cudnn("default", r#"cudnn.version = "9.13.0.50"; cudnn_9_10 = throw "removed";"#)
        .fails(1, &["cudabuild.lock has cuDNN 9.10.2.21", "cudaPackages_12_9 has cuDNN 9.13.0.50"]);
}

#[test]
fn a_flake_names_every_target_and_keeps_the_archives_names() {
    needs!("nix", "python3");
    let project = Project::example("saxpy");
    project.add_to_manifest("[targets.libgcc]\nkind = 'object'\nsources = ['main.cu']\n");
    project.run(&["flake", "export", "--no-builder"]).ok();
    let of = |path: &str| evaluate(&project, &format!("((import ./flake.nix).outputs {{ self = null; }}).{path}"));
    let name = |path: &str| of(&format!("{path}.name")).ok().json().as_str().unwrap().to_owned();
    assert!(name("packages.x86_64-linux.libgcc").ends_with(".conda"));
    assert_eq!(name("legacyPackages.x86_64-linux.targets.libgcc"), "libgcc");
    assert_eq!(name("packages.x86_64-linux.orin-saxpy"), "orin-saxpy");
    of("packages.x86_64-linux.saxpy.drvPath").fails(1, &["no cudabuild for x86_64-linux", "flake export"]);
    for (package, subdir) in [("libgcc", "/linux-64/"), ("libgcc-aarch64-linux", "/linux-aarch64/")] {
        let url =
            evaluate(&project, &format!("(import ./nix/cudabuild {{ variant = \"arm\"; }}).packages.{package}.url"));
        assert!(url.ok().json().as_str().unwrap().contains(subdir), "{package}");
    }
}

#[test]
fn the_first_releases_flake_is_replaced_unless_it_was_edited() {
    let project = Project::with("12.9", "8.0", "");
    let released = include_str!("../fixtures/e80a25f-flake.nix");
    for (old, is_replaced) in [(released.to_owned(), true), (released.replace("lib = ", "mine = 1; lib = "), false)] {
        project.write("flake.nix", &old);
        project.run(&["flake", "export", "--no-builder"]).ok();
        assert_eq!(project.text("flake.nix") != old, is_replaced);
    }
}

#[test]
fn nix_builds_a_locked_package_from_a_mirror_and_checks_its_hash() {
    needs!("nix");
    let project = Project::with("12.9", "8.0", "");
    project.fetched("runtime");
    let lock = project.lock();
    let package =
        lock["packages"].as_object().unwrap().values().find(|one| one["name"] == "cuda-cudart").unwrap().clone();
    let bytes = std::fs::read(shared("downloads").join(package["sha256"].as_str().unwrap())).unwrap();
    let served = bytes.clone();
    let server = Server::start(move |request| match request.path.strip_prefix("/good/") {
        Some(path) if package["path"] == path => Reply::bytes(served.clone()),
        _ => Reply::bytes("something else"),
    });
    let entry = format!(
        "import {:?} {{ lockFile = ./cudabuild.lock; cudaCapabilities = [ \"8.0\" ];",
        repository().join("flake-compat")
    );
    let build = |folder: &str| {
        let expression =
            format!("({entry} mirrors.conda-forge = \"{}/{folder}\"; }}).packages.cuda-cudart", server.url);
        nix(&project, &["build", "--impure", "--out-link", "archive", "--expr", &expression])
    };
    assert!(build("bad").stderr.contains("hash mismatch"));
    build("good").ok();
    assert!(std::fs::read(project.path("archive")).unwrap() == bytes);
    assert_eq!(evaluate(&project, &format!("({entry} }}).flags")).ok().json(), flags(&project, &[]));
}

#[test]
fn import_carries_settings_and_inputs_over_and_lists_the_rest() {
    let project = Project::empty();
    project.run(&["flake", "import"]).fails(2, &["no flake.nix"]);
    project.write("flake.nix", "{\n  outputs = _: { a = ; };\n}");
    project.run(&["flake", "import"]).fails(2, &["flake.nix:2"]);
    let flake = r#"{
  outputs = { nixpkgs, ... }: let
    # cudaCapabilities = [ "3.5" ]; cudaPackages_10
    pkgs = import nixpkgs { system = "x86_64-linux"; config.cudaCapabilities = [ "8.6" "9.0" ]; config.cudaForwardCompat = false; };
    other = { cudaCapabilities = map toString [ 1 ]; };
  in { packages.default = pkgs.gcc13Stdenv.mkDerivation {
    buildInputs = with pkgs.cudaPackages_12_4; [ cuda_nvcc libcublas cudnn_8_9 cuda_nvtx_other ];
  }; };
}"#;
    project.write("flake.nix", flake);
    let lock = serde_json::json!({ "root": "root", "version": 7, "nodes": {
        "root": { "inputs": { "nixpkgs": "nixpkgs", "cutlass": "cutlass_2" } },
        "nixpkgs": { "locked": { "type": "github", "owner": "NixOS", "repo": "nixpkgs", "rev": "1" } },
        "cutlass_2": { "flake": false, "locked": { "type": "gitlab", "host": "example.org", "owner": "a", "repo": "b\"", "rev": "2f" } },
    }});
    project.write("flake.lock", lock.to_string());
    project.write("k.cu", KERNEL);
    let left = project.run(&["flake", "import"]).ok().stdout;
    for word in ["flake.nix:5", "the input nixpkgs", "mkDerivation", "cuda_nvtx_other"] {
        assert!(left.contains(word), "{left}");
    }
    let manifest: toml::Table = project.text("cudabuild.toml").parse().unwrap();
    let expected = toml::toml! {
        project = { name = "my-project", platforms = ["x86_64-linux"] }
        cuda = { version = "12.4", capabilities = ["8.6", "9.0"], forward-compat = false }
        host = { gcc = "13" }
        libraries = { cublas = "*", cudnn = "8.9" }
        inputs = { cutlass = { git = "https://example.org/a/b\"", rev = "2f" } }
        targets = { my-project = { kind = "static-library", sources = ["k.cu"] } }
    };
    assert_eq!(manifest, expected);
    project.run(&["show"]).ok();
    project.run(&["flake", "import"]).fails(2, &["already exists"]);
}
