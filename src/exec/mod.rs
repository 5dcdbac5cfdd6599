//! Runs steps: keys, the scheduler and the sandbox. Nothing here knows of CUDA.

mod action;
mod budget;
mod cluster;
mod distant;
mod engine;
mod freeform;
mod history;
pub mod limits;
mod log;
mod memo;
mod reads;
mod run;
pub mod sandbox;
mod step;
mod track;
mod view;
mod workspace;

pub use budget::Budget;
pub use engine::{Done, Engine, Options};
pub use history::{History, Run};
pub use memo::{Found, Question};
pub use reads::names_in_flag;
pub use step::{Artifact, FlagUse, Freeform, Keep, Label, Mount, ROOT, Step};
pub use view::View;
pub use workspace::{INPUTS, Kinds, PROJECT, SourceFile, Workspace};
