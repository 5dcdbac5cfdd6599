use super::*;
use crate::exec::testing::{Act, Machine, step};
use crate::exec::{Alias, Options, Shortcuts};
use crate::store::{Provenance, Reuse};

/// Runs each step on the output of the one before, and gives the last one's text.
async fn chain(engine: &Arc<Engine>, steps: &[Step]) -> Result<String> {
    let run = async |task: &mut Task| {
        let mut last = Artifact::inline("");
        for step in steps {
            last = engine.run(task, step.with_input("in", last)).await?.output("out")?;
        }
        engine.with_bytes(task, &last, |bytes| Ok(String::from_utf8(bytes)?)).await
    };
    engine.schedule(false, run).await
}

async fn build(machine: &Arc<Machine>, steps: &[Step]) -> Result<String> {
    chain(&machine.engine(Options::default()), steps).await
}

fn stored(program: &str) -> [Step; 1] {
    [step(program, Keep::Stored)]
}

#[tokio::test]
async fn a_step_runs_once_however_many_builds_want_it() {
    let (machine, steps) = (Machine::new([]), stored("a"));
    let (one, other) = tokio::join!(build(&machine, &steps), build(&machine, &steps));
    assert_eq!([one.unwrap(), other.unwrap(), build(&machine, &steps).await.unwrap()], ["a"; 3]);
    assert_eq!(machine.runs(), ["a"]);
}

#[tokio::test]
async fn a_failure_has_no_record() {
    let machine = Machine::new([Act::Fail]);
    assert_eq!(build(&machine, &stored("a")).await.unwrap_err().to_string(), "it refuses");
    assert_eq!(build(&machine, &stored("a")).await.unwrap(), "a");
}

#[tokio::test]
async fn a_step_gets_one_more_try_for_memory_and_one_for_each_new_file() {
    let machine = Machine::new([Act::RunOutOfMemory, Act::AskForAFile]);
    assert_eq!((build(&machine, &stored("a")).await.unwrap(), machine.runs().len()), ("a".to_owned(), 3));
    for (twice, error) in [
        ([Act::RunOutOfMemory, Act::RunOutOfMemory], "it was killed"),
        ([Act::AskForAFile, Act::AskForAFile], "a of k.cu cannot be given the files that it reads"),
    ] {
        assert_eq!(build(&Machine::new(twice), &stored("a")).await.unwrap_err().to_string(), error);
    }
}

#[tokio::test]
async fn a_transient_output_is_made_again_only_for_a_step_that_must_run() {
    let (machine, first) = (Machine::new([]), step("a", Keep::Transient));
    for (second, runs) in [("b", &["a", "b"][..]), ("b", &[]), ("c", &["a", "c"])] {
        assert_eq!(build(&machine, &[first.clone(), step(second, Keep::Stored)]).await.unwrap(), format!("{second}a"));
        assert_eq!(machine.runs(), runs);
    }
}

#[tokio::test]
async fn an_output_that_comes_out_differently_is_never_passed_on() {
    let (machine, first) = (Machine::new([Act::Write("x"), Act::Copy, Act::Write("y")]), step("a", Keep::Transient));
    build(&machine, &[first.clone(), step("b", Keep::Stored)]).await.unwrap();
    assert_eq!(build(&machine, &[first, step("c", Keep::Stored)]).await.unwrap_err().kind(), Kind::Stale);
}

#[tokio::test]
async fn a_check_runs_again_and_leaves_the_record() {
    let machine = Machine::new([Act::Copy, Act::Write("other")]);
    build(&machine, &stored("a")).await.unwrap();
    let checking = machine.engine(Options { check: true, ..Options::default() });
    assert_eq!(chain(&checking, &stored("a")).await.unwrap(), "other");
    assert_eq!(guard(&checking.records.differences).len(), 1);
    assert_eq!(build(&machine, &stored("a")).await.unwrap(), "a");
}

#[tokio::test]
async fn what_no_key_covers_is_never_reused_nor_is_what_is_made_from_it() {
    let machine = Machine::new([]);
    let provenance = Provenance { reuse: Reuse::Never, ..Provenance::default() };
    let steps = [Step { provenance, ..step("a", Keep::Stored) }, step("b", Keep::Stored)];
    for _ in 0..2 {
        build(&machine, &steps).await.unwrap();
        assert_eq!(machine.runs(), ["a", "b"]);
    }
}

#[tokio::test]
async fn an_alias_gives_one_steps_result_to_another_with_the_same_meaning() {
    let engine = Machine::new([]).engine(Options { shortcuts: Shortcuts::Always, ..Options::default() });
    let with = |text: &str| step("a", Keep::Stored).with_input("in", Artifact::inline(text));
    let alias = |text, meaning| Alias::new(&with(text), "in", "its meaning", crate::base::Digest::of(meaning)).unwrap();
    let run = async |task: &mut Task| {
        let result = engine.run(task, with("1")).await?;
        engine.remember(task, &alias("1", "one"), result).await
    };
    let made = engine.schedule(false, run).await.unwrap().output("out").unwrap().file;
    let recalled = engine.recall(&alias("01", "one"), &with("01")).await.unwrap().unwrap();
    assert_eq!(recalled.output("out").unwrap().file, made);
    assert!(engine.recall(&alias("2", "two"), &with("2")).await.unwrap().is_none());
}

#[tokio::test]
async fn builds_on_one_machine_share_its_memory() {
    let machine = Machine::new([]);
    let [first, second] = [(); 2].map(|()| machine.engine(Options::default()));
    let everything = first.budget.admit(ALONE).await.unwrap();
    let steps = stored("a");
    let mut waiting = Box::pin(chain(&second, &steps));
    assert!(tokio::time::timeout(std::time::Duration::from_millis(50), &mut waiting).await.is_err());
    assert!(machine.runs().is_empty());
    drop(everything);
    assert_eq!(waiting.await.unwrap(), "a");
}
