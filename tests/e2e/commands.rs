use crate::support::*;

const GENERATOR: &str = r##"
[targets.made]
kind = "command"
run = ["./gen.sh", "a $(b) 'c'"]
sources = ["gen.sh", "*.npy"]
env = { NAME = "$HOME" }
outputs = ["*.cpp", "include/*.h"]

[targets.show]
kind = "executable"
sources = ["main.cpp", "made:*.cpp"]
include = ["made:include"]
"##;

fn generating() -> Project {
    let project = Project::with("12.9", "8.0", &format!("[tools]\ncoreutils = '*'\n{GENERATOR}"));
    project.edit("cudabuild.toml", "env =", "tools = ['coreutils']\nenv =");
    let script = r##"#!/usr/bin/env bash
mkdir "$OUT/include"
echo "#define SAID \"$1 $NAME\"" >"$OUT/include/said.h"
for file in *.npy; do echo "int value() { return $(cat "$file"); }" >"$OUT/${file%.npy}.cpp"; done
echo chatter | tee "$OUT/unlisted"
"##;
    project.write("gen.sh", script);
    run(project.program("chmod").args(["+x", "gen.sh"])).ok();
    project.write("n.npy", "1");
    project.write(
        "main.cpp",
        "#include <cstdio>\n#include <said.h>\nint value();\nint main() { printf(SAID \" %d\", value()); }",
    );
    project
}

#[test]
fn a_command_makes_sources_and_headers_in_both_modes() {
    let results = modes().into_iter().map(|mode| {
        let mut project = generating();
        project.set("CUDABUILD_SANDBOX", mode);
        assert_eq!(project.realize(&["--dry-run"]).json()["pending"], serde_json::json!(["made", "show"]));
        let first = project.run(&["run"]).ok();
        assert_eq!((&*first.stdout, first.stderr.contains("chatter")), ("a $(b) 'c' $HOME 1", false));
        assert_eq!(project.realize(&[]).ran(""), 0);
        assert_eq!(Vec::from_iter(project.files("result/gen/made").into_keys()), ["include/said.h", "n.cpp"]);
        assert!(project.run(&["log", "made"]).ok().stdout.contains("chatter"));
        project.write("n.npy", "2");
        let again = project.realize(&[]);
        assert_eq!((again.ran("command"), again.ran("compile")), (1, 1));
        assert!(project.run(&["run"]).ok().stdout.ends_with('2'));
        project.result()
    });
    assert!(results.collect::<Vec<_>>().windows(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn a_command_sees_only_what_it_declares() {
    for mode in modes() {
        for (script, words) in [
            ("read x <secret.txt", "`sources`"),
            ("read x </etc/passwd", "`sources`"),
            ("/usr/bin/uname", "`tools`"),
            ("true", "wrote no output"),
        ] {
            let mut project = Project::with("12.9", "8.0", &format!("[targets.c]\nkind = 'command'\nrun = '{script}'"));
            project.write("secret.txt", "1\n");
            project.set("CUDABUILD_SANDBOX", mode);
            project.run(&["realize"]).fails(1, &[words]);
        }
    }
}

#[test]
fn a_bad_command_points_at_its_line() {
    for (old, new, code, words) in [
        ("tools = ['coreutils']", "tools = ['perl']", 2, "add perl"),
        ("\"gen.sh\", \"*.npy\"", "\"made:x\"", 2, "cycle: made -> made"),
        ("env =", "deps = ['cudnn']\nenv =", 2, "[libraries]"),
        ("include = [\"made:include\"]", "run = 'x'", 2, "only a command"),
        ("\"include/*.h\"", "\"*.hpp\"", 1, "wrote nothing that matches"),
    ] {
        let project = generating();
        project.edit("cudabuild.toml", old, new);
        project.run(&["realize"]).fails(code, &[words, "cudabuild.toml:"]);
    }
}

#[test]
fn a_cmake_project_is_a_library_for_other_targets() {
    for mode in modes() {
        let mut project = Project::example("cmake");
        project.set("CUDABUILD_SANDBOX", mode);
        project.write("extra.c", "int extra(void) { return 7; }");
        project.write("user.cpp", "#include <scale.h>\nextern \"C\" int extra();\nint main(int n, char **) { return n > 1 ? scale(0, 1, 1) : extra(); }");
        let targets = r#"
[tools]
cmake = "*"
ninja = "*"

[targets.scale]
kind = "command"
run = """
cmake -G Ninja -B $TMPDIR/build -DCMAKE_ARCHIVE_OUTPUT_DIRECTORY=$OUT
cmake --build $TMPDIR/build --target kernels
cmake -E copy_directory include $OUT/include
cc -shared -fPIC extra.c -o $OUT/libextra.so
"""
sources = ["CMakeLists.txt", "scale.cu", "main.cpp", "extra.c", "include/*"]
tools = ["cmake", "ninja"]
public-include = ["scale:include"]

[targets.user]
kind = "executable"
sources = ["user.cpp"]
deps = ["scale"]
"#;
        project.add_to_manifest(targets);
        assert_eq!(project.run(&["run"]).code, Some(7), "{}", project.run(&["realize"]).stderr);
        assert_eq!(images(&project.path("result/bin/user")), (vec!["80".to_owned()], vec!["80".to_owned()]));
    }
}

#[test]
fn another_projects_command_runs_on_a_locked_python() {
    needs!("find");
    let project = Project::with(
        "12.9",
        "8.0",
        "[inputs]\ncommon.path = 'common'\n[targets.p]\nkind = 'executable'\nsources = ['common:made:*.c']",
    );
    let theirs = "[tools]\npython = '3.13'\n[targets.made]\nkind = 'command'\nrun = ['python', 'gen.py']\nsources = ['gen.py']\ntools = ['python']";
    project.write("common/cudabuild.toml", theirs);
    project.write(
        "common/gen.py",
        "import os, json\nopen(os.environ['OUT'] + '/m.c', 'w').write('int main() { return 5; }')",
    );
    assert_eq!(project.run(&["run"]).code, Some(5), "{}", project.run(&["realize"]).stderr);
    assert_eq!(
        project.realize(&[]).json()["inputs"][0].as_str().map(|path| path.ends_with("common/gen.py")),
        Some(true)
    );
    // Running it, or asking pip to, leaves the store's files alone.
    let script = "touch before; python -c 'import json, decimal'; find $CUDA_HOME/../lib -newer before; cat $CUDA_HOME/../lib/python3.13/EXTERNALLY-MANAGED";
    assert!(project.run(&["develop", "--", "sh", "-ec", script]).ok().stdout.starts_with("[externally-managed]"));
}

#[test]
fn a_tool_finds_its_own_files_and_a_python_tool_gets_its_program() {
    let rest = "[tools]\nbison = '*'\nmeson = '*'\n[targets.g]\nkind = 'command'\nsources = ['g.y']\n\
        tools = ['bison', 'meson']\nrun = 'bison -l -o $OUT/g.c g.y; meson --version >$OUT/version'\n";
    let mut project = Project::with("12.9", "8.0", rest);
    project.write("g.y", "%%\ns: ;\n");
    for mode in modes() {
        project.set("CUDABUILD_SANDBOX", mode);
        assert_eq!(project.realize(&[]).ran("command"), 1);
        assert!(project.text("result/gen/g/g.c").contains("yyparse"));
        let locked = project.lock()["resolutions"][0]["tools"]["meson"]["version"].clone();
        assert_eq!(project.text("result/gen/g/version").trim(), locked);
    }
}
