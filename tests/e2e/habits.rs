use serde_json::Value;

use crate::support::*;

/// Each command's words and its help, a parent first.
fn commands(project: &Project, path: &[&str]) -> Vec<(String, String)> {
    let help = run(project.command(&[path, &["--help"]].concat()).env("COLUMNS", "100")).ok().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let below = names.flat_map(|name| commands(project, &[path, &[name]].concat()));
    [(path.join(" "), help.clone())].into_iter().chain(below).collect()
}

#[test]
fn help() {
    // The options of every command are held once.
    let own = |(path, help): &(String, String)| {
        let Some((before, rest)) = help.split_once("Options for every command:").filter(|_| !path.is_empty()) else {
            return format!("$ cudabuild --help\n{help}\n");
        };
        let after = rest.lines().skip(1).skip_while(|line| line.is_empty() || line.starts_with(' '));
        format!("$ cudabuild {path} --help\n{before}{}\n\n", Vec::from_iter(after).join("\n"))
    };
    insta::assert_snapshot!(String::from_iter(commands(&Project::isolated(), &[]).iter().map(own)));
}

#[test]
fn every_command_has_examples_completions_and_a_part_of_the_man_page() {
    let project = Project::empty();
    let (man, bash) =
        (project.run(&["man"]).ok().stdout.replace('\\', ""), project.run(&["completions", "bash"]).ok().stdout);
    let all = commands(&project, &[]);
    assert!(all.len() > 25 && !bash.contains("nvcc)"));
    for (path, help) in all {
        assert!(help.contains("Example"), "`{path}` has no example");
        assert!(path.is_empty() || man.contains(&format!("CUDABUILD {}\"", path.to_uppercase())), "{path}");
    }
    needs!("bash");
    let script = format!(
        "{bash}\nCOMP_WORDS=(cudabuild dev); COMP_CWORD=1; _cudabuild cudabuild dev cudabuild; echo $COMPREPLY"
    );
    project.write("script", script);
    assert_eq!(run(project.program("bash").arg("script")).ok().stdout, "develop\n");
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    needs!("script");
    let project = Project::empty();
    let on_terminal = |no_color: &str| {
        let mut script = project.program("script");
        run(script
            .args(["-qc", "\"$BINARY\" realize", "/dev/null"])
            .env("BINARY", binary())
            .env("TERM", "xterm")
            .env("NO_COLOR", no_color))
        .stdout
    };
    assert!(on_terminal("").contains('\x1b'));
    for plain in [on_terminal("1"), project.run(&["realize"]).stderr] {
        assert!(plain.contains("error: there is no cudabuild.toml") && !plain.contains('\x1b'), "{plain:?}");
    }
}

fn accepts(schema: &Value, document: &Value) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("schema.json", schema.clone()).unwrap();
    let index = compiler.compile("schema.json", &mut schemas).unwrap();
    schemas.validate(document, index).map_err(|error| format!("{error:#}"))
}

#[test]
fn the_schemas_accept_our_files_and_know_the_same_keys_as_the_parser() {
    let project = Project::empty();
    let [manifest, lock] = ["manifest", "lock"].map(|name| project.run(&["schema", name]).ok().json());
    let files = ["examples", "overlays"]
        .iter()
        .flat_map(|folder| walkdir::WalkDir::new(repository().join(folder)).max_depth(3));
    let mut count = 0;
    for path in files.flatten().map(|entry| entry.into_path()).filter(|path| path.is_file()) {
        let (name, text) = (path.file_name().unwrap().to_str().unwrap(), || std::fs::read_to_string(&path).unwrap());
        let verdict = match name {
            "cudabuild.lock" => accepts(&lock, &serde_json::from_str(&text()).unwrap()),
            _ if name.ends_with(".toml") && !["Cargo.toml", "pyproject.toml"].contains(&name) => {
                accepts(&manifest, &toml::from_str(&text()).unwrap())
            }
            _ => continue,
        };
        verdict.unwrap_or_else(|why| panic!("{}: {why}", path.display()));
        count += 1;
    }
    assert!(count > 30 && accepts(&lock, &serde_json::json!({ "version": 1 })).is_err());
    let each = |name: &str| format!("/properties/{name}/additionalProperties");
    for (table, pointer) in [
        ("", String::new()),
        ("[project]", "/properties/project".to_owned()),
        ("[cuda]", "/properties/cuda".to_owned()),
        ("[host]", "/properties/host".to_owned()),
        ("[wheel]", "/properties/wheel".to_owned()),
        ("[targets.t]", each("targets")),
        ("[inputs.i]", each("inputs")),
        ("[libraries.l]", each("libraries") + "/anyOf/1"),
    ] {
        let text = format!("{table}\nqqq = 1");
        assert!(accepts(&manifest, &toml::from_str(&text).unwrap()).is_err());
        project.write("cudabuild.toml", text);
        let said = project.run(&["show"]).fails(2, &["choose from: "]).stderr;
        let mut offered: Vec<&str> = said.rsplit("choose from: ").next().unwrap().trim().split(", ").collect();
        offered.sort();
        let mut known: Vec<&String> =
            manifest.pointer(&pointer).unwrap()["properties"].as_object().unwrap().keys().collect();
        known.sort();
        assert_eq!(known, offered, "{table}");
    }
}
