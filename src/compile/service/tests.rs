use async_trait::async_trait;

use super::*;
use crate::base::Digest;
use crate::compile::Compiled;
use crate::compiler::nvcc::Wire;
use crate::exec::testing::{Act, Machine, step};
use crate::exec::{CacheQuery, Keep, Label, Options, Step, StepResult};
use crate::plan::{PlannedStep, Role, StepGraph};

/// `cudafe++`, and then a host compile of its output.
#[derive(Clone, Copy)]
struct TwoPhases {
    host: &'static str,
    may_have_record: bool,
}

const PLAIN: TwoPhases = TwoPhases { host: "gcc", may_have_record: true };

#[async_trait]
impl Site for TwoPhases {
    fn query(&self) -> Result<CacheQuery<'_>> {
        Ok(CacheQuery { label: Label::default(), base: Digest::of(self.host), view: None, is_intermediate: false })
    }

    fn plan(&self) -> Result<StepGraph> {
        let wire = |step| Wire { step, output: "out".to_owned() };
        let planned = |kind, program, inputs| {
            let step = step(program, Keep::Stored);
            PlannedStep { role: Role::Plain, kind, arch: None, step, inputs, stand_ins: Vec::new() }
        };
        let host = planned(PhaseKind::Host, self.host, vec![("in".to_owned(), wire(0))]);
        Ok(StepGraph { steps: vec![planned(PhaseKind::Cudafe, "cudafe++", Vec::new()), host], output: wire(1) })
    }

    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, _: PhaseKind, step: Step) -> Result<StepResult> {
        engine.run(task, step).await
    }

    async fn record(&self, task: &mut Task, engine: &Engine, compiled: Compiled) -> Result<Result<TracedRecord>> {
        let record = ObjectResult::of_plan(task, engine, None, compiled, "out").await?.into_record();
        Ok(if self.may_have_record { Ok(record) } else { Err(failed!("it uses the time")) })
    }
}

/// With the record that a new build then finds.
async fn serve(machine: &Arc<Machine>, site: TwoPhases) -> (Result<Served>, Option<TracedRecord>) {
    let service = Service::new(machine.engine(Options::default()));
    let run = async |task: &mut Task| service.serve(task, Arc::new(site), Duration::ZERO).await;
    let served = service.engine.schedule(false, run).await;
    (served, machine.engine(Options::default()).records.lookup_with_outputs(&site.query().unwrap()).await.unwrap())
}

#[tokio::test]
async fn a_record_holds_the_last_output_and_every_phases_messages() {
    let (served, found) = serve(&Machine::new([]), PLAIN).await;
    let object = ObjectResult::from_record(found.unwrap()).unwrap();
    assert_eq!(object.file.digest, Digest::of("gcccudafe++"));
    assert!(object.log.contains("cudafe++ ran") && object.log.contains("gcc ran") && !served.unwrap().has_reused);
}

#[tokio::test]
async fn an_unchanged_phase_is_reused() {
    let machine = Machine::new([]);
    serve(&machine, PLAIN).await.0.unwrap();
    assert!(serve(&machine, TwoPhases { host: "clang", ..PLAIN }).await.0.unwrap().has_reused);
    assert_eq!(machine.runs(), ["cudafe++", "gcc", "clang"]);
}

#[tokio::test]
async fn neither_a_failure_nor_a_result_that_its_site_doubts_has_a_record() {
    let machine = Machine::new([Act::Copy, Act::Fail]);
    assert!(matches!(serve(&machine, PLAIN).await, (Err(_), None)));
    let (served, found) = serve(&machine, TwoPhases { may_have_record: false, ..PLAIN }).await;
    assert!(served.unwrap().record.is_err() && found.is_none());
    assert_eq!(machine.runs(), ["cudafe++", "gcc", "gcc"]);
}
