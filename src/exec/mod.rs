//! Runs steps: their cache keys, the sandbox, and the choice between this machine and a cluster. It knows nothing of CUDA.

mod action;
mod alias;
mod artifact;
mod budget;
mod cluster;
mod command;
mod dispatch;
mod engine;
mod executor;
mod history;
mod installed;
mod label;
pub mod limits;
mod local;
mod log;
mod needs;
mod records;
mod request;
pub mod sandbox;
mod step;
#[cfg(test)]
pub mod testing;
mod toolchain_files;

pub use alias::Alias;
pub use artifact::{Artifact, Outputs};
pub use command::UserCommand;
pub use engine::{Engine, Options, Shortcuts};
pub use history::{History, Run};
pub use installed::{Installed, InstalledFile};
pub use label::Label;
pub use needs::Needs;
pub use records::{Answers, CacheQuery, Trace, TracedRecord};
pub use sandbox::ROOT;
pub use step::{Keep, Mount, Step, StepResult, request_key};
