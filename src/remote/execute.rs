//! Actions: asking the server's cache for one, and having a worker run one.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bazel_remote_apis::google::longrunning::{Operation, operation};
use bazel_remote_apis::google::rpc;
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status, Streaming};
use tonic_types::StatusExt;

use super::api::action_cache_client::ActionCacheClient;
use super::api::execution_client::ExecutionClient;
use super::api::execution_stage::Value as Stage;
use super::connections::Line;
use super::fault::{ANSWER, Fault, given_up, within};
use super::tree::{Tree, add_message};
use super::{Answer, Blob, Client, Content, Folder, Function, api};
use crate::base::{guard, ui};

const ABOUT: &str = "build.bazel.remote.execution.v2.requestmetadata-bin";
/// How often a wait checks whether the cluster has stalled.
const TICK: Duration = Duration::from_secs(1);
/// A step of unknown stage may be a long compile, so it gets this many times `patience`.
const UNKNOWN_STAGE: u32 = 30;
const LONG: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Command {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Where in the input root it starts. `outputs` are relative to that.
    pub directory: String,
    pub outputs: Vec<String>,
}

pub struct Action {
    pub id: Blob,
    /// The `Action` and `Command` messages, and those of its inputs that this machine has.
    pub blobs: BTreeMap<Blob, Content>,
}

pub struct ActionOutcome {
    pub status: i32,
    /// Each with whether it is executable.
    pub files: BTreeMap<String, (Blob, bool)>,
    pub log: String,
    /// How long it ran. `None` if it came from the server's cache.
    pub duration: Option<Duration>,
}

/// What is known of an operation that has not ended.
#[derive(Default)]
struct Waiting {
    name: String,
    /// `Unknown` if the server does not say, as BuildBox does not.
    stage: Option<Stage>,
}

/// Whether a refusal says, in the form that the protocol prescribes, that an input is not in the server's storage.
pub fn names_missing_blob(status: &Status) -> bool {
    let failure = status.get_details_precondition_failure();
    failure.is_some_and(|failure| failure.violations.iter().any(|violation| violation.r#type == "MISSING"))
}

fn refusal(status: rpc::Status) -> Status {
    Status::with_details(status.code.into(), status.message.clone(), status.encode_to_vec().into())
}

fn result_of(operation: Operation) -> Answer<api::ExecuteResponse> {
    let response = match operation.result {
        Some(operation::Result::Response(any)) => api::ExecuteResponse::decode(&any.value[..]).ok(),
        Some(operation::Result::Error(status)) => return Err(refusal(status)),
        None => None,
    };
    let mut response = response.ok_or_else(|| Status::data_loss("it sent an invalid result"))?;
    response.status.take().filter(|status| status.code != 0).map_or(Ok(response), |status| Err(refusal(status)))
}

impl Action {
    pub fn new(function: Function, command: Command, inputs: Folder, properties: &BTreeMap<String, String>) -> Self {
        let (Command { argv, env, directory, mut outputs }, Tree { root, mut blobs }) =
            (command, inputs.finish(function));
        let property =
            |(name, value): (&String, &String)| api::platform::Property { name: name.clone(), value: value.clone() };
        let variable = |(name, value): (&String, &String)| api::command::EnvironmentVariable {
            name: name.clone(),
            value: value.clone(),
        };
        let platform = Some(api::Platform { properties: properties.iter().map(property).collect() });
        outputs.sort();
        outputs.dedup();
        // Servers of the protocol's version 2.0 read the older fields.
        #[allow(deprecated)]
        let command = api::Command {
            arguments: argv,
            working_directory: directory,
            environment_variables: env.iter().map(variable).collect(),
            output_files: outputs.clone(),
            output_paths: outputs,
            platform: platform.clone(),
            ..Default::default()
        };
        let command_digest = Some(add_message(function, &command, &mut blobs).digest());
        let action =
            api::Action { command_digest, input_root_digest: Some(root.digest()), platform, ..Default::default() };
        Self { id: add_message(function, &action, &mut blobs), blobs }
    }
}

impl Client {
    pub(super) async fn result(&self, action: Blob) -> Answer<Option<api::ActionResult>> {
        let session = self.session().await?;
        let request = api::GetActionResultRequest {
            instance_name: self.config.instance.clone(),
            action_digest: Some(action.digest()),
            digest_function: session.function.number(),
            ..Default::default()
        };
        let ask =
            |line| within(ANSWER, async { ActionCacheClient::new(line).get_action_result(request.clone()).await });
        match self.retried(ask).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            answer => Ok(Some(answer?.into_inner())),
        }
    }

    async fn outcome(&self, result: api::ActionResult, duration: Option<Duration>) -> Answer<ActionOutcome> {
        let mut log = Vec::new();
        for (raw, digest) in [(result.stdout_raw, result.stdout_digest), (result.stderr_raw, result.stderr_digest)] {
            match digest {
                Some(digest) if raw.is_empty() => log.extend(self.download(Blob::named_by(Some(&digest))?).await?),
                _ => log.extend(raw),
            }
        }
        let file = |file: api::OutputFile| Ok((file.path, (Blob::named_by(file.digest.as_ref())?, file.is_executable)));
        let files = result.output_files.into_iter().map(file).collect::<Answer<_>>()?;
        Ok(ActionOutcome { status: result.exit_code, files, log: String::from_utf8_lossy(&log).into_owned(), duration })
    }

    /// A successful result from the server's action cache.
    pub async fn cached(&self, action: &Action) -> Answer<Option<ActionOutcome>> {
        let Some(result) = self.result(action.id).await?.filter(|result| result.exit_code == 0) else {
            return Ok(None);
        };
        self.outcome(result, None).await.map(Some)
    }

    /// Whether actions may still be sent.
    pub async fn executes(&self) -> bool {
        if self.session().await.is_ok_and(|session| !session.executes) {
            self.stop_executing("it is only a cache");
        }
        !self.was_given_up()
    }

    /// Whether it has failed in a way that the next build would meet too.
    pub fn was_given_up(&self) -> bool {
        self.is_down() || self.has_stopped.load(Relaxed)
    }

    pub fn stop_executing(&self, why: &str) {
        if !self.has_stopped.swap(true, Relaxed) && !self.is_down() {
            let warning = failed!("steps run on this machine, and not on the cluster {self}: {why}");
            ui::warn(warning.help("check its workers, and `properties` and `patience` under [remote]"));
        }
    }

    fn observe(&self, operation: &Operation, waiting: &Mutex<Waiting>) {
        let stage =
            operation.metadata.as_ref().and_then(|any| api::ExecuteOperationMetadata::decode(&any.value[..]).ok());
        let stage = stage.unwrap_or_default().stage();
        let mut waiting = guard(waiting);
        if waiting.stage == Some(Stage::Executing) && stage == Stage::Queued {
            ui::warn(failed!("the cluster {self} lost a worker, and runs its step again"));
        }
        *waiting = Waiting { name: operation.name.clone(), stage: Some(stage) };
    }

    /// Follows an operation to its end.
    async fn follow(
        &self,
        mut news: Streaming<Operation>,
        waiting: &Mutex<Waiting>,
        since: Instant,
    ) -> Answer<Operation> {
        loop {
            if let Ok(operation) = tokio::time::timeout(TICK, news.message()).await {
                let operation = operation?.ok_or_else(|| Status::aborted("its stream ended early"))?;
                self.observe(&operation, waiting);
                if operation.done {
                    return Ok(operation);
                }
            }
            let stage = guard(waiting).stage;
            let is_unknown = stage == Some(Stage::Unknown);
            let patience = self.config.patience * if is_unknown { UNKNOWN_STAGE } else { 1 };
            if stage == Some(Stage::Executing) {
                self.progress.note();
            } else if self.was_given_up() {
                return Err(given_up());
            } else if self.progress.stalled(since) > patience {
                self.stop_executing(&format!("no worker took one for {} s", patience.as_secs()));
            } else if self.progress.stalled(since) > LONG && !is_unknown {
                ui::waiting(format!("a worker of the cluster {self}"));
            }
        }
    }

    /// Starts an operation, or takes up the one whose stream was cut. `None` if it must be taken up again.
    async fn attend(
        &self,
        line: Line,
        request: tonic::Request<api::ExecuteRequest>,
        waiting: &Mutex<Waiting>,
        since: Instant,
    ) -> Answer<Option<Answer<api::ExecuteResponse>>> {
        let (mut client, name) = (ExecutionClient::new(line), guard(waiting).name.clone());
        let news = if !name.is_empty() {
            within(ANSWER, client.wait_execution(api::WaitExecutionRequest { name })).await
        } else if self.was_given_up() {
            Err(given_up())
        } else {
            within(ANSWER, client.execute(request)).await
        };
        let attached = Instant::now();
        match self.follow(news?.into_inner(), waiting, since).await.map(result_of) {
            Ok(Err(status)) if Fault::of(&status) == Fault::Busy => {
                *guard(waiting) = Waiting::default();
                Err(status)
            }
            Ok(result) => Ok(Some(result)),
            // A proxy may close every long-lived stream, which does not mean that the server failed.
            Err(status) if Fault::of(&status) != Fault::Refused && attached.elapsed() > LONG => Ok(None),
            Err(status) => Err(status),
        }
    }

    /// `kind` and `subject` go into the request metadata. `is_again` skips the server's cache lookup.
    pub async fn execute(
        &self,
        action: &Action,
        (kind, subject): (&str, &str),
        is_again: bool,
    ) -> Answer<ActionOutcome> {
        let session = self.session().await?;
        let since = Instant::now();
        let waiting = Mutex::<Waiting>::default();
        let request = api::ExecuteRequest {
            instance_name: self.config.instance.clone(),
            action_digest: Some(action.id.digest()),
            digest_function: session.function.number(),
            skip_cache_lookup: is_again,
            ..Default::default()
        };
        let tool =
            api::ToolDetails { tool_name: "cudabuild".to_owned(), tool_version: env!("CARGO_PKG_VERSION").to_owned() };
        let about = api::RequestMetadata {
            tool_details: Some(tool),
            tool_invocation_id: self.invocation.clone(),
            action_id: action.id.hash.to_string(),
            action_mnemonic: kind.to_owned(),
            target_id: subject.to_owned(),
            ..Default::default()
        };
        let described = || {
            let mut request = tonic::Request::new(request.clone());
            request.metadata_mut().insert_bin(ABOUT, MetadataValue::from_bytes(&about.encode_to_vec()));
            request
        };
        let response = loop {
            match self.tried(|line| self.attend(line, described(), &waiting, since)).await {
                Ok(Some(response)) => break response?,
                Ok(None) => {}
                // Its queue may be full of this build's own steps.
                Err(status) if Fault::of(&status) == Fault::Busy => {
                    if self.progress.stalled(since) > self.config.patience {
                        let seconds = self.config.patience.as_secs();
                        self.stop_executing(&format!("it was busy for {seconds} s ({})", self.explain(&status)));
                        return Err(status);
                    }
                }
                Err(status) => {
                    self.blame(&status);
                    return Err(status);
                }
            }
        };
        self.progress.note();
        let result = response.result.ok_or_else(|| Status::data_loss("it sent no result"))?;
        let ran = result.execution_metadata.as_ref().and_then(|times| {
            let (start, end) = times.execution_start_timestamp.zip(times.execution_completed_timestamp)?;
            let seconds =
                end.seconds.checked_sub(start.seconds)? as f64 + (f64::from(end.nanos) - f64::from(start.nanos)) / 1e9;
            Duration::try_from_secs_f64(seconds).ok()
        });
        self.outcome(result, (!response.cached_result).then(|| ran.unwrap_or(since.elapsed()))).await
    }
}
